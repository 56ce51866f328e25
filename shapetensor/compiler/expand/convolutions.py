"""Choosing a convolution's form; and the forms for those that mostly meet padding, or make too few channels."""

from collections.abc import Callable
from functools import partial, reduce
from math import prod
from operator import add

from ...compounds.compound import Compound, Formula
from ...compounds.convolution import convolve, convolve_transposed, correlate, phases
from ...compounds.geometry import Geometry, cover
from ...primitives.contraction import contract
from ...primitives.elementwise import cast, widen
from ...primitives.layout import assemble, embed, full, move_axis, narrow, reshape, row_major, sliced, whole
from ...primitives.values import Value
from ...shapes.varying import interval, length, of_sizes
from . import winograd
from .groups import in_lanes

_FEW_CHANNELS = 4
_MANY_CHANNELS = 12
_MOST_GROWTH = 3  # of the terms for all taps, over the operand that they are made from


def form(compound: Compound, first: Value, second: Value, geometry: Geometry) -> Formula | None:
    """For any of the three maps, the first form that suits."""
    others = (one(first, second, geometry) for one in _FORMS[compound])
    return _trimmed(compound, geometry) or next(filter(None, others), None)


def _expanded(compound: Compound, first: Value, second: Value, geometry: Geometry) -> Value:
    found: Value = (form(compound, first, second, geometry) or compound.kernel)(first, second, geometry=geometry)
    return found


@of_sizes
def _live_taps(size: int, count: int, taps: int, step: int, gap: int, before: int) -> range:
    """Those of one axis that ever meet the input. On an image of one pixel, all but one meet only padding."""
    return range(max(-(((count - 1) * step - before) // gap), 0), min((size - 1 + before) // gap + 1, taps))


def _trimmed(compound: Compound, geometry: Geometry) -> Formula | None:
    """The form for any of the three maps that leaves out the other taps."""
    live = list(map(_live_taps, *geometry[:-1]))
    if not all(live) or tuple(map(len, live)) == geometry.kernel:
        return None
    before = tuple([pad - taps.start * gap for pad, taps, gap in zip(geometry.before, live, geometry.dilation)])
    smaller = geometry._replace(kernel=tuple(map(len, live)), before=before)

    def formula(first: Value, second: Value, geometry: Geometry) -> Value:
        if compound is not correlate:
            return _expanded(compound, first, sliced(second, region=(*whole(second.shape[:2]), *live)), smaller)
        found = _expanded(correlate, first, second, smaller)
        return embed(found, (*whole(found.shape[:2]), *live), (*found.shape[:2], *geometry.kernel))

    return formula


def _taps_as_channels(axis: int, y: Value, weight: Value, geometry: Geometry) -> Value:
    """`convolve_transposed` where an axis has one window, so that each of its taps has a place of its own."""
    taps, span = geometry.kernel[axis], geometry.spans()[axis]

    def only(sizes: tuple[int, ...], size: int = 1) -> tuple[int, ...]:
        return (*sizes[:axis], size, *sizes[axis + 1 :])

    flat = geometry._replace(
        inputs=only(geometry.inputs), kernel=only(geometry.kernel), before=only(geometry.before, 0)
    )
    filters = reshape(move_axis(weight, 2 + axis, 2), (weight.shape[0], weight.shape[1] * taps, *flat.kernel))
    found = _expanded(convolve_transposed, y, filters, flat)
    others = flat.inputs[:axis] + flat.inputs[axis + 1 :]
    found = move_axis(reshape(found, (found.shape[0], found.shape[1] // taps, taps, *others)), 2, -1)
    return move_axis(cover(found, [interval(-span.start, geometry.inputs[axis] - span.start)]), -1, 2 + axis)


def _overlapped(terms: Value, axis: int, geometry: Geometry) -> Value:
    """Add each tap's terms, along the second axis, at the positions of one spatial axis that it reaches."""
    size, _, *settings = (one[axis] for one in geometry[:-1])
    at, found = terms.ndim - len(geometry.kernel) + axis, phases(size, *settings)
    shape = (terms.shape[0], *terms.shape[2:at], size, *terms.shape[at + 1 :])
    if not found:
        return full(shape, 0, terms.dtype)
    span = interval(min(one.reads.start for one in found), max(one.reads.stop for one in found))
    padded, pieces = cover(terms, [span, *whole(terms.shape[at + 1 :])]), []
    for positions, taps, reads, gap in found:
        starts = (reads.start - span.start + number * gap for number in range(len(taps)))
        rows = (narrow(padded, 1, range(tap, tap + 1)) for tap in taps)
        total = reduce(add, [narrow(row, at, interval(n, n + length(positions))) for row, n in zip(rows, starts)])
        pieces.append(reshape(total, total.shape[:1] + total.shape[2:]))
    if pieces[0].shape == shape:
        return pieces[0]
    regions = tuple([(*whole(shape[: at - 1]), one.positions, *whole(shape[at:])) for one in found])
    return assemble(*pieces, regions=regions, shape=shape, overlap=False)


def _scattered(y: Value, weight: Value, geometry: Geometry) -> Value:
    """`convolve_transposed` as one product for all taps, whose results are then added where they fall."""
    places, taps = "xyz"[: len(geometry.kernel)], "uvw"[: len(geometry.kernel)]
    terms = contract(widen(y), widen(weight), spec=f"no{places},oc{taps}->n{taps}c{places}")
    for axis in range(len(places)):
        terms = _overlapped(terms, axis, geometry)
    return cast(terms, y.dtype)


def _flipped(weight: Value) -> Value:
    """The weight of the convolution that has the `turned` geometry."""
    backwards = [range(taps)[::-1] for taps in weight.shape[2:]]
    return move_axis(sliced(weight, region=(*whole(weight.shape[:2]), *backwards)), 0, 1)


def _narrows(channels: int, results: int, geometry: Geometry) -> bool:
    """Whether many channels make a few, as in the last layer of a network that draws or segments images."""
    is_plain = geometry.groups == 1 and prod(geometry.kernel) > 1
    return is_plain and 0 < results <= _FEW_CHANNELS and channels >= _MANY_CHANNELS


def _scatters(channels: int, results: int, geometry: Geometry) -> bool:
    return _narrows(channels, results, geometry) and results * prod(geometry.kernel) <= _MOST_GROWTH * channels


def _convolution_form(x: Value, weight: Value, geometry: Geometry) -> Formula | None:
    """`convolve` to a few channels, as the transpose of the convolution that goes the other way."""
    if _scatters(x.shape[1], weight.shape[0], geometry) and max(geometry.stride) == 1:
        return lambda x, weight, geometry: _scattered(x, _flipped(weight), geometry.turned())
    return None


def _transposed_form(y: Value, weight: Value, geometry: Geometry) -> Formula | None:
    """`convolve_transposed` from a single window, or to a few channels."""
    if geometry.kernel == geometry.stride:
        return None
    for axis, (count, taps, gap) in enumerate(zip(geometry.outputs, geometry.kernel, geometry.dilation)):
        if taps > 1 and gap == 1 and count == 1:
            return partial(_taps_as_channels, axis)
    return _scattered if _scatters(y.shape[1], weight.shape[1], geometry) else None


def _correlation_form(x: Value, y: Value, geometry: Geometry) -> Formula | None:
    """`correlate` with a few outputs, through windows of those rather than of the many inputs."""
    if _narrows(x.shape[1], y.shape[1], geometry) and max(geometry.stride) == 1:
        return lambda x, y, geometry: row_major(_flipped(correlate.kernel(y, x, geometry=geometry.turned())))
    return None


_FORMS: dict[Compound, tuple[Callable[..., Formula | None], ...]] = {
    convolve: (_convolution_form, winograd.convolution_form, in_lanes(convolve.kernel, 0, 1)),
    convolve_transposed: (_transposed_form, winograd.transposed_form, in_lanes(convolve_transposed.kernel, 0, 1)),
    correlate: (_correlation_form, winograd.correlation_form, in_lanes(correlate.kernel, 1, 0)),
}
