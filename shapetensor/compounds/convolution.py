"""Convolution of values, over any number of spatial axes.

A convolution is linear in its input and its weight. With the two maps that carry a cotangent back to them it
makes three, each of whose derivatives is the other two: so at no order is anything window-sized stored.
"""

from itertools import product
from math import gcd, prod
from typing import NamedTuple

from ..primitives.contraction import contract
from ..primitives.layout import assemble, full, move_axis, reshape, row_major, sliced, whole
from ..primitives.values import Value
from ..shapes.varying import extents, interval, length
from .compound import Compound
from .geometry import Geometry, cover, unfold


def _labels(geometry: Geometry) -> tuple[str, str, str]:
    """The labels of the input's windows, the weight and the output."""
    group, places, taps = "g" * (geometry.groups > 1), "xyz"[: len(geometry.kernel)], "uvw"[: len(geometry.kernel)]
    return f"n{group}c{places}{taps}", f"{group}oc{taps}", f"n{group}o{places}"


def _grouped(x: Value, axis: int, groups: int) -> Value:
    return x if groups == 1 else reshape(x, (*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :]))


def _merged(x: Value, axis: int, groups: int) -> Value:
    return x if groups == 1 else reshape(x, (*x.shape[:axis], prod(x.shape[axis : axis + 2]), *x.shape[axis + 2 :]))


def _patches(x: Value, geometry: Geometry) -> Value:
    padded = cover(_grouped(x, 1, geometry.groups), geometry.spans())
    return unfold(padded, geometry.kernel, geometry.stride, geometry.dilation)


@Compound
def convolve(x: Value, weight: Value, /, *, geometry: Geometry) -> Value:
    """(batch, in, *inputs) and (out, in / groups, *kernel) to (batch, out, *outputs)."""
    patches, filters, output = _labels(geometry)
    grouped = _grouped(weight, 0, geometry.groups)
    return _merged(contract(_patches(x, geometry), grouped, spec=f"{patches},{filters}->{output}"), 1, geometry.groups)


@Compound
def correlate(x: Value, y: Value, /, *, geometry: Geometry) -> Value:
    """A convolution's input and the cotangent of its output, to the cotangent of its weight."""
    patches, filters, output = _labels(geometry)
    grouped = _grouped(y, 1, geometry.groups)
    found = contract(_patches(x, geometry), grouped, spec=f"{patches},{output}->{filters}")
    # An optimizer that turned it as it read would have only the few taps to fill its vectors with.
    return _merged(row_major(found) if prod(geometry.kernel) > 1 else found, 0, geometry.groups)


class _Phase(NamedTuple):
    """Every stride-th position of one input axis: the taps that reach them, last first, and the outputs read."""

    positions: range
    taps: range
    reads: range
    dilation: int


def phases(size: int, kernel: int, stride: int, dilation: int, before: int) -> list[_Phase]:
    """Those of one axis that any tap reaches."""
    found, shared = [], gcd(stride, dilation)
    for first in range(min(stride, size)):
        reaching = [tap for tap in range(kernel) if (first + before - tap * dilation) % stride == 0]
        if reaching:
            positions, gap = interval(first, size, stride), dilation // shared
            start = (first + before - reaching[-1] * dilation) // stride
            reads = interval(start, start + length(positions) + gap * (len(reaching) - 1))
            found.append(_Phase(positions, range(reaching[0], kernel, stride // shared)[::-1], reads, gap))
    return found


@Compound
def convolve_transposed(y: Value, weight: Value, /, *, geometry: Geometry) -> Value:
    """The transpose of `convolve` in its input: (batch, out, *outputs) to (batch, in, *inputs).

    With a stride, each phase of the input is a stride-1 convolution of its own, so no zeros are multiplied.
    """
    groups, spatial = geometry.groups, len(geometry.kernel)
    patches, filters, output = _labels(geometry)
    places, taps = output[-spatial:], filters[-spatial:]
    y, weight = _grouped(y, 1, groups), _grouped(weight, 0, groups)
    leading = (*y.shape[: -spatial - 1], weight.shape[-spatial - 1])

    # With the channels last, the result has them last too, and each phase reads only its own taps.
    if prod(geometry.kernel) > 1 and max(geometry.stride) > 1 and groups == 1:
        weight = move_axis(row_major(move_axis(weight, -spatial - 1, -1)), -1, weight.ndim - spatial - 1)

    if geometry.kernel == geometry.stride and max(geometry.dilation) == 1:  # the windows tile the input
        interleaved = patches[: -2 * spatial] + "".join(map(str.__add__, places, taps))
        tiles = contract(y, weight, spec=f"{output},{filters}->{interleaved}")
        padded = reshape(tiles, (*leading, *extents(geometry.spans())))
        return _merged(
            cover(padded, [interval(pad, pad + n) for pad, n in zip(geometry.before, geometry.inputs)]), 1, groups
        )

    by_axis = list(map(phases, geometry.inputs, geometry.kernel, geometry.stride, geometry.dilation, geometry.before))
    shape = (*leading, *geometry.inputs)
    if not all(by_axis):
        return _merged(full(shape, 0, y.dtype), 1, groups)
    spans = [interval(min(one.reads.start for one in axis), max(one.reads.stop for one in axis)) for axis in by_axis]
    padded, pieces, regions = cover(y, spans), [], []
    for phase in product(*by_axis):
        positions, flipped, reads, dilation = zip(*phase)
        part = cover(
            padded, [interval(read.start - span.start, read.stop - span.start) for read, span in zip(reads, spans)]
        )
        kernel = sliced(weight, region=(*whole(weight.shape[:-spatial]), *flipped))
        unfolded = unfold(part, kernel.shape[-spatial:], (1,) * spatial, dilation)
        pieces.append(contract(unfolded, kernel, spec=f"{output}{taps},{filters}->{patches[:-spatial]}"))
        regions.append((*whole(leading), *positions))
    if pieces[0].shape == shape:
        return _merged(pieces[0], 1, groups)
    return _merged(assemble(*pieces, regions=tuple(regions), shape=shape, overlap=False), 1, groups)
