"""Reading images at arbitrary points, whose coordinates run from -1 to 1 and name the last axis first."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product
from math import prod
from operator import add, mul
from typing import Literal, TypeAlias

from ..autodiff.tape import Shares, joint_derivative
from ..dtypes import Float, i32
from ..primitives import elementwise as op
from ..primitives.addresses import counted
from ..primitives.indexing import INDEX, gather, scatter
from ..primitives.layout import concatenate, full, iota, move_axis, narrow, reshape, row_major
from ..primitives.primitive import composite
from ..primitives.reductions import reduce_sum
from ..primitives.values import Value, detached, without_gradient
from ..shapes.dims import Size
from ..shapes.options import one_of
from ..shapes.rules import spatial as rules
from ..tensor.declaration import operation
from ..tensor.operands import sizes_of
from ..tensor.operations.arrays.joins import stacked
from ..tensor.tensor import AnyTensor, result
from .arguments import float_values

Padding: TypeAlias = Literal["zeros", "border", "reflection"]
# Whole positions along one axis, each with its weight.
_Taps: TypeAlias = list[tuple[Value, Value]]

_FEW_CHANNELS = 4
_SHARPNESS = -0.75  # of the cubic kernel


def _nearest(position: Value) -> _Taps:
    return [(op.rint(without_gradient(position)), op.where(position == position, 1, position))]


def _linear(position: Value) -> _Taps:
    below = op.floor(without_gradient(position))
    return [(below, 1 - (position - below)), (below + 1, position - below)]


def _cubic(position: Value) -> _Taps:
    (below, back), (above, ahead) = _linear(position)
    near = [((gap * (_SHARPNESS + 2) - (_SHARPNESS + 3)) * gap) * gap + 1 for gap in (ahead, back)]
    far = [ahead * back * gap * _SHARPNESS for gap in (back, ahead)]
    return [(below - 1, far[0]), (below, near[0]), (above, near[1]), (above + 1, far[1])]


_KERNELS: dict[str, Callable[[Value], _Taps]] = {"bilinear": _linear, "nearest": _nearest, "bicubic": _cubic}


def _brought_inside(position: Value, size: int, padding_mode: Padding, align_corners: bool) -> Value:
    """The position in the image that the padding repeats."""
    if padding_mode == "zeros":
        return position
    if padding_mode == "reflection" and size > 1:
        margin, period = (0.0, 2 * size - 2) if align_corners else (0.5, 2 * size)
        from_mirror = position + margin
        position = abs(from_mirror - op.rint(without_gradient(from_mirror) / period) * period) - margin
    return op.where(position <= 0, 0, op.where(position >= size - 1, size - 1, position))


def _taps(coordinate: Value, size: int, mode: str, padding_mode: Padding, align_corners: bool) -> _Taps:
    """Indices that can be trusted, with a weight of 0 for those that stand for a position outside."""
    position = (coordinate + 1) * 0.5 * (size - 1) if align_corners else ((coordinate + 1) * size - 1) * 0.5
    padding = size, padding_mode, align_corners
    if mode == "bicubic":  # it reaches past the border even from inside
        taps = [(_brought_inside(at, *padding), weight) for at, weight in _cubic(position)]
    else:
        taps = _KERNELS[mode](_brought_inside(position, *padding))
    return [
        (op.minimum(op.maximum(op.cast(at, i32.numpy), 0), size - 1), op.where((at < 0) | (at > size - 1), 0, weight))
        for at, weight in taps
    ]


def _in_parts(planes: Value) -> list[Value]:
    """(batch, channels, pixels) with the channels last. A few do not fill a vector, and so go one by one."""
    pixels = move_axis(planes, 1, 2)
    if 0 < (channels := pixels.shape[2]) <= _FEW_CHANNELS:
        return [narrow(pixels, 2, range(at, at + 1)) for at in range(channels)]
    return [row_major(pixels)]


def _read(planes: Value, corners: Sequence[Value]) -> list[list[Value]]:
    """For each part of the channels, its pixels at each corner's places."""
    images = counted(planes.shape[0], 0, 2)
    return [[gather(part, images, places) for places in corners] for part in _in_parts(planes)]


@composite
def _blended(planes: Value, *corners: Value) -> Value:
    """The channels at each corner's places, summed by its weights. All places come first, and then all weights."""
    places, weights = corners[: len(corners) // 2], corners[len(corners) // 2 :]
    sums = [reduce(add, map(op.chain, weights, pixels)) for pixels in _read(planes, places)]
    return concatenate([move_axis(one, 2, 1) for one in sums], 1)


@joint_derivative(_blended)
def _through_blend(wanted: list[bool], g: Value, out: Value, planes: Value, *corners: Value) -> Shares:
    """All corners in one scatter with the batch outermost, which stores nothing for each and which threads share."""
    places, weights = [*map(detached, corners[: len(corners) // 2])], corners[len(corners) // 2 :]
    (batch, channels, count), parts = g.shape, _in_parts(g)
    to_weights = [
        reduce(add, [reduce_sum(op.chain(part, one), (2,), True) for part, one in zip(parts, pixels)])
        for pixels in zip(*_read(planes, places))
    ]
    shares = op.chain(reshape(concatenate(parts, 2), (batch, 1, count, channels)), stacked(weights, 1))
    nothing = full((batch, planes.shape[2], channels), 0, g.dtype)
    to_planes = (
        scatter(nothing, shares, counted(batch, 0, 3), stacked(places, 1), accumulate=True) if wanted[0] else None
    )
    return [to_planes if to_planes is None else move_axis(to_planes, 2, 1), *[None] * len(places), *to_weights]


@operation(rules.grid_sample, accepts=Float, exposure="function")
def grid_sample(
    x: AnyTensor,
    grid: AnyTensor,
    mode: Literal["bilinear", "nearest", "bicubic"] = "bilinear",
    padding_mode: Padding = "zeros",
    align_corners: bool = False,
) -> AnyTensor:
    """(batch, channels, height, width) at the points (x, y) of a grid of (batch, rows, columns, 2).

    Signals and volumes work alike, with 1 and 3 coordinates. -1 and 1 are the outer edges of the outer pixels, or
    with `align_corners` their centres. A point with a NaN gives NaN.

    >>> nn.grid_sample(dev.tensor([[[2.0, 4.0]]]), dev.tensor([[[-0.5], [0.0], [1.0]]])).tolist()
    [[[2.0, 3.0, 2.0]]]
    """
    image, points = float_values("grid_sample", x, grid)
    shape = rules.grid_sample(x.shape, grid.shape)
    one_of("mode", mode, *_KERNELS)
    one_of("padding_mode", padding_mode, "zeros", "border", "reflection")
    (batch, channels, *space), count = image.shape, prod(points.shape[1:-1])
    points = reshape(op.widen(points), (batch, count, len(space)))
    by_axis = [
        _taps(reshape(narrow(points, 2, range(at, at + 1)), (batch, count)), size, mode, padding_mode, align_corners)
        for at, size in zip(reversed(range(len(space))), space)
    ]
    places, weights = [], []
    for corner in product(*by_axis):
        places.append(
            op.cast(reduce(add, [at * prod(space[axis + 1 :]) for axis, (at, _) in enumerate(corner)]), INDEX)
        )
        weights.append(reshape(reduce(mul, [weight for _, weight in corner]), (batch, count, 1)))
    sampled = _blended(reshape(op.widen(image), (batch, channels, prod(space))), *places, *weights)
    return result(op.cast(reshape(sampled, sizes_of(shape)), image.dtype), shape, x)


@operation(rules.affine_grid, accepts=Float, exposure="function")
def affine_grid(theta: AnyTensor, size: tuple[Size, ...], align_corners: bool = False) -> AnyTensor:
    """The grid for `grid_sample` that maps each point (x, y) of an image to theta @ (x, y, 1).

    `theta` is (batch, 2, 3), and `size` is the image's shape, (batch, channels, height, width). Volumes work alike.

    >>> nn.affine_grid(dev.tensor([[[1.0, 0.0, 0.25], [0.0, 1.0, 0.0]]]), (1, 3, 1, 2)).tolist()
    [[[[-0.25, 0.0], [0.75, 0.0]]]]
    """
    (value,) = float_values("affine_grid", theta)
    shape = rules.affine_grid(theta.shape, size)
    wide, (batch, *space, spatial) = op.widen(value), sizes_of(shape)
    *factors, points = (
        reshape(narrow(wide, 2, range(at, at + 1)), (batch, *[1] * spatial, spatial)) for at in range(spatial + 1)
    )
    for after, (factor, length) in enumerate(zip(factors, space[::-1]), 1):
        steps = (iota(length, wide.dtype) * 2 + 1 - length) / max(length - bool(align_corners), 1)
        points = points + factor * reshape(steps, (length, *[1] * after))
    return result(op.cast(points, value.dtype), shape, theta)
