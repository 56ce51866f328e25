"""Winograd's method for 3×3 convolutions of stride 1, which takes up to four times fewer multiplications.

The image is cut into overlapping tiles. Along each axis, a tile and a filter are polynomials: they are evaluated
at a few points, multiplied there with one matrix product for each pair of points, and interpolated back.
"""

from functools import cache
from math import ceil, prod
from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyfromroots, polyval

from ...compounds.compound import Formula
from ...compounds.geometry import Geometry, cover, unfold
from ...primitives.contraction import contract
from ...primitives.elementwise import F32
from ...primitives.layout import narrow, permute, reshape, row_major
from ...primitives.tile_transforms import mix
from ...primitives.values import Array, Sizes, Value
from ...shapes.varying import cheapest

# By the outputs along a tile's side; infinity is the last point. Those near 1 and -1 keep rounding errors small.
_POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}
_FEWEST_CHANNELS = 16
_BLOCK = 32  # output channels


class _Transforms(NamedTuple):
    """To the values at the points: from a tile of the input, from a filter, and from a tile of the output."""

    inputs: Array
    filters: Array
    outputs: Array


@cache
def _transforms(side: int) -> _Transforms:
    points = _POINTS[side]
    others = [polyfromroots([other for other in points if other != point]) for point in points]
    scales = np.array([[*map(polyval, points, others), 1]]).T

    def powers(count: int) -> Array:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    inputs = np.array([*(np.append(row, 0) for row in others), polyfromroots(points)])
    return _Transforms(inputs, powers(3) / scales, powers(side))


def _tile_count(x: Value, outputs: Sizes, side: int) -> int:
    return x.shape[0] * prod(ceil(size / side) for size in outputs)


def _tile_side(x: Value, weight_shape: Sizes, geometry: Geometry) -> int:
    """The outputs along the side of the fastest tile, or 0 where the direct sum is faster or is the only way."""
    plain = (geometry.kernel, geometry.stride, geometry.dilation, geometry.groups) == ((3, 3), (1, 1), (1, 1), 1)
    if not plain or x.dtype != F32 or min(weight_shape[:2]) < _FEWEST_CHANNELS or not (x.size and all(geometry.inputs)):
        return 0
    sides = 0, *_POINTS
    return sides[cheapest(*(_cycles(x, weight_shape, geometry.outputs, side) for side in sides))]


def _cycles(x: Value, weight_shape: Sizes, outputs: Sizes, side: int) -> float:
    """A rough time with tiles of this side, or for 0 of the direct sum."""
    pairs, channels, points = prod(weight_shape[:2]), sum(weight_shape[:2]), (side + 2) ** 2
    if not side:
        return x.shape[0] * prod(outputs) * 9 * pairs / 32
    return _tile_count(x, outputs, side) * points * (pairs / 28 + channels * 0.5) + points * pairs + 100_000


def _mixed(x: Value, labels: str, order: str, matrix: Array) -> Value:
    """`x` with its labelled axes in another order, and the matrix applied along `i` and `j`."""
    constant = tuple(map(tuple, matrix.tolist()))
    return mix(permute(x, [*map(labels.index, order)]), matrix=constant, axes=(order.index("i"), order.index("j")))


def _layout(outputs: Sizes, side: int) -> str:
    """The axes of transformed tiles: image, points, and row and column of tiles. Long rows each stay together."""
    return "nxijy" if outputs[1] > 6 * side else "nijxy"


def _tiles(x: Value, before: Sizes, outputs: Sizes, side: int, matrix: Array) -> Value:
    """The transformed tiles of (batch, channels, height, width), with the channels last."""
    size = matrix.shape[1]
    spans = [range(-pad, (ceil(count / side) - 1) * side + size - pad) for pad, count in zip(before, outputs)]
    padded = cover(permute(row_major(permute(x, (0, 2, 3, 1))), (0, 3, 1, 2)), spans)
    tiles = unfold(padded, (size, size), (side, side), (1, 1))
    return _mixed(tiles, "ncxyij", _layout(outputs, side) + "c", matrix)


def _convolve(x: Value, weight: Value, before: Sizes, outputs: Sizes, side: int, *, flipped: bool = False) -> Value:
    """(batch, in, height, width) and (out, in, 3, 3) to (batch, out, *outputs)."""
    transforms, (count, channels) = _transforms(side), weight.shape[:2]

    def filters(blocks: int) -> Value:
        by_output = permute(reshape(weight, (blocks, count // blocks, channels, 3, 3)), (0, 2, 3, 4, 1))
        return _mixed(row_major(by_output), "bcijo", "bijco", transforms.filters[:, :: -1 if flipped else 1])

    # The larger factor is made last, and in parts, so that each part is used while it is still in the cache.
    if count % _BLOCK == 0 and _tile_count(x, outputs, side) < count:
        tiles, weights = _tiles(x, before, outputs, side, transforms.inputs), filters(count // _BLOCK)
    else:
        weights, tiles = filters(1), _tiles(x, before, outputs, side, transforms.inputs)
    layout = _layout(outputs, side)
    products = contract(tiles, weights, spec=f"{layout}c,bijco->b{layout}o")
    image = _mixed(products, f"b{layout}o", "bnxiyjo", transforms.outputs.T)
    blocks, batch, rows, _, columns, _, width = image.shape
    image = reshape(image, (blocks, batch, rows * side, columns * side, width))
    image = narrow(narrow(image, 2, range(outputs[0])), 3, range(outputs[1]))
    return permute(reshape(permute(image, (1, 2, 3, 0, 4)), (batch, *outputs, count)), (0, 3, 1, 2))


def _correlate(x: Value, y: Value, before: Sizes, side: int) -> Value:
    """The cotangent of a `flipped` convolution's weight as (in, out, 3, 3), from its input and output's cotangent."""
    transforms, outputs = _transforms(side), y.shape[2:]
    layout = _layout(outputs, side)
    inputs = _tiles(x, before, outputs, side, transforms.inputs)
    cotangents = _tiles(y, (0, 0), outputs, side, transforms.outputs)
    products = contract(inputs, cotangents, spec=f"{layout}c,{layout}o->ijco")
    return permute(_mixed(products, "ijco", "cijo", transforms.filters[:, ::-1].T), (0, 3, 1, 2))


def _turned_padding(geometry: Geometry) -> Sizes:
    return tuple(taps - 1 - pad for taps, pad in zip(geometry.kernel, geometry.before))


def convolution_form(x: Value, weight: Value, geometry: Geometry) -> Formula | None:
    """`convolve` by tiles, where that is faster."""
    if not (side := _tile_side(x, weight.shape, geometry)):
        return None
    return lambda x, weight, geometry: _convolve(x, weight, geometry.before, geometry.outputs, side)


def transposed_form(y: Value, weight: Value, geometry: Geometry) -> Formula | None:
    """`convolve_transposed` by tiles, where that is faster."""
    if not (side := _tile_side(y, weight.shape, geometry)):
        return None
    return lambda y, weight, geometry: _convolve(
        y, permute(weight, (1, 0, 2, 3)), _turned_padding(geometry), geometry.inputs, side, flipped=True
    )


def correlation_form(x: Value, y: Value, geometry: Geometry) -> Formula | None:
    """`correlate` by tiles, where that is faster: as the transposed convolution's, to share the tiles of `y`."""
    if not (side := _tile_side(x, (y.shape[1], x.shape[1]), geometry)):
        return None
    return lambda x, y, geometry: _correlate(y, x, _turned_padding(geometry), side)
