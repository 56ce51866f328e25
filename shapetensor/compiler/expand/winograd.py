"""Winograd's method for 1-D and 2-D convolutions of stride 1, which takes up to four times fewer multiplications.

The image is cut into overlapping tiles. Along each axis, a tile and a filter are polynomials: they are evaluated
at a few points, multiplied there with one matrix product for each pair of points, and interpolated back. With a
dilation, each phase of an axis has tiles of its own.

In labels, `n` is the batch, `x` and `y` count tiles, `p` and `q` phases, and `i` and `j` run through a tile. A line
has no `i` or `p`, and its `x` counts runs of tiles. `c` and `o` are channels in and out, and `b` counts blocks of them.
"""

from functools import cache
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyfromroots, polyval

from ...compounds.compound import Formula
from ...compounds.geometry import Geometry, cover
from ...primitives.contraction import contract
from ...primitives.elementwise import F32
from ...primitives.layout import move_axis, narrow, permute, reshape, row_major, windows
from ...primitives.tile_transforms import mix
from ...primitives.values import Array, Sizes, Value
from ...shapes.varying import interval, of_sizes

# By the length of a tile; infinity is the last point. Those near 1 and -1 keep rounding errors small.
_POINTS = {4: (0, 1, -1), 6: (0, 0.625, -0.625, 1.5, -1.5), 8: (0, 1, -1, 0.5, -0.5, 2, -2)}
_LONGEST_SQUARE = 6  # errors multiply over the axes
_FEWEST_CHANNELS = 16
_BLOCK = 32  # output channels
_CACHED = 1 << 19  # elements
_RUN = 32  # tiles of a line


class _Transforms(NamedTuple):
    """To the values at the points: from a tile of the input, from a filter, and from a tile of the output."""

    inputs: Array
    filters: Array
    outputs: Array


@cache
def _transforms(side: int, taps: int) -> _Transforms:
    points = _POINTS[side + taps - 1]
    others = [polyfromroots([other for other in points if other != point]) for point in points]
    scales = np.array([[*map(polyval, points, others), 1]]).T

    def powers(count: int) -> Array:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    inputs = np.array([*(np.append(row, 0) for row in others), polyfromroots(points)])
    return _Transforms(inputs, powers(taps) / scales, powers(side))


def _ceiling(number: int, divisor: int) -> int:
    return -(-number // divisor)


class _Tiling(NamedTuple):
    """How a convolution of `taps` along each axis gives its `outputs`, `side` by `side`."""

    outputs: Sizes
    before: Sizes
    dilation: Sizes
    taps: int
    side: int

    def counts(self) -> Sizes:
        """The extents of `x` and `y`."""
        counts = [_ceiling(size, self.side * gap) for size, gap in zip(self.outputs, self.dilation)]
        if len(counts) == 2:
            return tuple(counts)
        run = _ceiling(_RUN, self.dilation[0])
        return (1, counts[0]) if counts[0] < 8 * run else (_ceiling(counts[0], run), run)

    def covered(self) -> Sizes:
        """The outputs that the tiles have along each axis."""
        counts = self.counts() if self.outputs[1:] else [prod(self.counts())]
        return tuple([count * self.side * gap for count, gap in zip(counts, self.dilation)])

    def tile_count(self, batch: int) -> int:
        return batch * prod(self.counts()) * prod(self.dilation)

    def labels(self, text: str) -> str:
        return text if self.outputs[1:] else text.replace("i", "").replace("p", "")

    def layout(self) -> str:
        """The axes of transformed tiles, but for their channels. Long rows each stay together."""
        return self.labels("nijxpyq" if self.outputs[1:] and self.outputs[1] <= 6 * self.side else "nxijpyq")

    def mixed(self, x: Value, labels: str, order: str, matrix: Array) -> Value:
        """`x` with its labelled axes in another order, and the matrix applied along `i` and `j`."""
        labels, order = self.labels(labels), self.labels(order)
        axes = tuple([axis for axis, label in enumerate(order) if label in "ij"])
        return mix(permute(x, [*map(labels.index, order)]), matrix=tuple(map(tuple, matrix.tolist())), axes=axes)

    def tiles(self, x: Value, before: Sizes, matrix: Array) -> Value:
        """The transformed tiles of (batch, channels, ...), with the channels last."""
        size, covered = matrix.shape[1], self.covered()
        lengths = [count // gap + size - self.side for count, gap in zip(covered, self.dilation)]
        spans = [interval(-pad, length * gap - pad) for pad, length, gap in zip(before, lengths, self.dilation)]
        padded = cover(move_axis(row_major(move_axis(x, 1, -1)), -1, 1), spans)
        tiles = reshape(padded, (*x.shape[:2], *(one for pair in zip(lengths, self.dilation) for one in pair)))
        for axis in range(2, 2 * x.ndim - 2, 2):
            tiles = windows(tiles, axis=axis, size=size, step=self.side, dilation=1)
        if x.ndim == 3:
            tiles = reshape(tiles, (*x.shape[:2], *self.counts(), *self.dilation, size))
        return self.mixed(tiles, "ncxpyqij", self.layout() + "c", matrix)


def _tiling(x: Value, channels: Sizes, geometry: Geometry, *, turned: bool = False) -> _Tiling | None:
    """The fastest, unless the direct sum is faster or is the only way. A `turned` one is the transposed map's."""
    taps, spatial = geometry.kernel[0], len(geometry.kernel)
    is_plain = geometry.groups == 1 == max(geometry.stride) and spatial <= 2 and {*geometry.kernel} == {taps} != {1}
    if not is_plain or x.dtype != F32 or min(channels) < _FEWEST_CHANNELS or not (x.size and all(geometry.inputs)):
        return None
    # All three maps choose alike, so that they share tiles.
    if not (
        side := int(_best_side(x.shape[0], min(channels), max(channels), taps, geometry.dilation, *geometry.outputs))
    ):
        return None
    geometry = geometry.turned() if turned else geometry
    return _Tiling(geometry.outputs, geometry.before, geometry.dilation, taps, side)


@of_sizes
def _best_side(batch: int, first: int, second: int, taps: int, dilation: Sizes, *outputs: int) -> int:
    lengths = [length for length in _POINTS if length > taps and (length <= _LONGEST_SQUARE or not outputs[1:])]
    tilings = [_Tiling(outputs, (), dilation, taps, side) for side in (0, *(length + 1 - taps for length in lengths))]
    return min(tilings, key=lambda tiling: _cycles(tiling, batch, first, second)).side


def _cycles(tiling: _Tiling, batch: int, first: int, second: int) -> float:
    """A rough time, or for a side of 0 that of the direct sum."""
    pairs, spatial = first * second, len(tiling.outputs)
    if not tiling.side:
        return float(batch * prod(tiling.outputs) * tiling.taps**spatial * pairs / 32)
    points: int = (tiling.side + tiling.taps - 1) ** spatial
    is_cut = spatial == 1 and tiling.covered() != tiling.outputs  # then what follows cannot share a line's slices
    trimming = batch * prod(tiling.outputs) * (first + second) / 4 if is_cut else 0
    tiles = tiling.tile_count(batch) * points * (pairs / 28 + (first + second) * spatial / 4)
    return tiles + trimming + points * pairs + 100_000


def _convolve(x: Value, weight: Value, tiling: _Tiling, *, flipped: bool = False) -> Value:
    """(batch, in, *inputs) and (out, in, *kernel) to (batch, out, *outputs)."""
    transforms, (count, *rest) = _transforms(tiling.side, tiling.taps), weight.shape

    def filters(blocks: int) -> Value:
        by_output = row_major(move_axis(reshape(weight, (blocks, count // blocks, *rest)), 1, -1))
        return tiling.mixed(by_output, "bcijo", "bijco", transforms.filters[:, :: -1 if flipped else 1])

    # The larger factor is made last, and in parts, so that each part is used while it is still in the cache.
    if count % _BLOCK == 0 and tiling.tile_count(x.shape[0]) < count:
        tiles, weights = tiling.tiles(x, tiling.before, transforms.inputs), filters(count // _BLOCK)
    else:
        weights, tiles = filters(1), tiling.tiles(x, tiling.before, transforms.inputs)
    layout = tiling.layout()
    products = contract(tiles, weights, spec=tiling.labels(f"{layout}c,bijco->b{layout}o"))
    image = tiling.mixed(products, f"b{layout}o", "bnxipyjqo", transforms.outputs.T)
    image = reshape(image, (*image.shape[:2], *tiling.covered(), image.shape[-1]))
    for axis, size in enumerate(tiling.outputs, 2):
        image = narrow(image, axis, interval(0, size))
    return move_axis(reshape(move_axis(image, 0, -2), (x.shape[0], *tiling.outputs, count)), -1, 1)


def _correlate(x: Value, y: Value, tiling: _Tiling) -> Value:
    """The cotangent of a `flipped` convolution's weight as (in, out, *kernel), from its input and its cotangent."""
    transforms, layout = _transforms(tiling.side, tiling.taps), tiling.layout()
    inputs = tiling.tiles(x, tiling.before, transforms.inputs)
    cotangents = tiling.tiles(y, (0,) * len(tiling.before), transforms.outputs)
    # A result that is far larger than its factors is made in blocks, which are done with while they are in the cache.
    count, points, blocks = x.shape[1], len(transforms.inputs) ** len(tiling.before), 1
    while count * y.shape[1] * points > blocks * _CACHED and count % (2 * blocks * _BLOCK) == 0:
        blocks *= 2
    blocks = blocks if blocks > 1 and 4 * tiling.tile_count(x.shape[0]) <= count else 1
    inputs = move_axis(reshape(inputs, (*inputs.shape[:-1], blocks, count // blocks)), -2, 0)
    inputs = row_major(inputs) if blocks > 1 else inputs
    products = contract(inputs, cotangents, spec=tiling.labels(f"b{layout}c,{layout}o->bijco"))
    filters = tiling.mixed(products, "bijco", "bcijo", transforms.filters[:, ::-1].T)
    return row_major(move_axis(reshape(filters, (count, *filters.shape[2:])), -1, 1))


def convolution_form(x: Value, weight: Value, geometry: Geometry) -> Formula | None:
    """`convolve` by tiles, where that is faster."""
    if tiling := _tiling(x, weight.shape[:2], geometry):
        return lambda x, weight, geometry: _convolve(x, weight, tiling)
    return None


def transposed_form(y: Value, weight: Value, geometry: Geometry) -> Formula | None:
    """`convolve_transposed` by tiles, where that is faster."""
    if tiling := _tiling(y, weight.shape[:2], geometry, turned=True):
        return lambda y, weight, geometry: _convolve(y, move_axis(weight, 0, 1), tiling, flipped=True)
    return None


def correlation_form(x: Value, y: Value, geometry: Geometry) -> Formula | None:
    """`correlate` by tiles, where that is faster: as the transposed convolution's, to share the tiles of `y`."""
    if tiling := _tiling(x, (y.shape[1], x.shape[1]), geometry, turned=True):
        return lambda x, y, geometry: _correlate(y, x, tiling)
    return None
