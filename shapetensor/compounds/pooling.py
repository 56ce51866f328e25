"""Pools on values. `fold` is `reduce_mean`, `reduce_max` or `reduce_min`, and the spatial axes are the last."""

from functools import lru_cache, reduce

import numpy as np

from ..primitives import elementwise as op
from ..primitives.addresses import counted, take
from ..primitives.layout import iota, reshape
from ..primitives.reductions import Fold, padded_extreme, reduce_max, reduce_mean, reduce_min, reduce_sum
from ..primitives.values import Node, NumpyDtype, Sizes, Value, hold
from ..shapes.varying import length, of_sizes
from .compound import Compound
from .geometry import Geometry, cover, unfold

# What a fold does not notice.
_NEUTRAL = {reduce_max: -np.inf, reduce_min: np.inf, reduce_mean: 0.0}


def _windows(padded: Value, geometry: Geometry) -> tuple[Value, Sizes]:
    """A view of the windows, and the axes that run through each."""
    first = padded.ndim - len(geometry.kernel)
    if geometry.kernel == geometry.stride and max(geometry.dilation) == 1:
        tiles = [size for pair in zip(geometry.outputs, geometry.kernel) for size in pair]
        tiled = reshape(padded, (*padded.shape[:first], *tiles))
        return tiled, tuple(range(first + 1, tiled.ndim, 2))
    unfolded = unfold(padded, geometry.kernel, geometry.stride, geometry.dilation)
    return unfolded, tuple(range(padded.ndim, unfolded.ndim))


def _within(positions: Value, low: int, high: int) -> Value:
    return op.is_at_most(low, positions) & op.is_less(positions, high)


def _joint(combine: op.Binary, rows: list[Value]) -> Value:
    """The outer combination of a row for each axis."""
    return reduce(combine, [reshape(row, (row.size, *[1] * later)) for later, row in enumerate(rows[::-1])])


def _is_padded(geometry: Geometry, margins: Sizes) -> bool:
    """Whether any window reaches further outside the input than these margins."""
    sides = zip(geometry.spans(), geometry.inputs, margins)
    return any(span.start < -margin or span.stop > size + margin for span, size, margin in sides)


def _members(geometry: Geometry, margins: Sizes) -> Value:
    """How many elements of each window lie in the input, or within these margins around it."""
    counts = []
    for axis, (span, size, margin) in enumerate(zip(geometry.spans(), geometry.inputs, margins)):
        starts = op.multiply(counted(geometry.outputs[axis], 0, 2), geometry.stride[axis])
        taps = op.add(starts + op.multiply(iota(geometry.kernel[axis]), geometry.dilation[axis]), span.start)
        counts.append(reduce_sum(op.cast(_within(taps, -margin, size + margin), taps.dtype), (1,), False))
    return _joint(op.multiply, counts)


@lru_cache(maxsize=64)  # as one array, so that the derivative shares the forward pass's work on it
def _padding(geometry: Geometry, number: float, dtype: NumpyDtype) -> Value:
    """Zero in the input, and the number around it."""
    sides = zip(geometry.spans(), geometry.inputs)
    inside = [_within(iota(length(span)), -span.start, size - span.start) for span, size in sides]
    return _held(op.where(_joint(op.bitwise_and, inside), op.constant(0, dtype), number))


def _held(value: Value) -> Value:
    return value if type(value) is Node else hold(value)


def _folded(fold: Fold, windows: Value, axes: Sizes, members: Value | None) -> Value:
    """The fold of windows in which `members` elements count, and the others are neutral. None stands for all."""
    if members is None:
        return fold(windows, axes, False)
    if fold is reduce_mean:
        return reduce_sum(windows, axes, False) / _held(op.cast(members, windows.dtype))
    return padded_extreme(windows, _held(op.cast(members, op.F32)), fold, axes)


@Compound
def pool(x: Value, /, *, fold: Fold, geometry: Geometry, margins: Sizes) -> Value:
    """The fold of each window. Padding is left out, but for a mean's zeros within `margins` of the input."""
    windows, axes = _windows(cover(op.widen(x) if fold is reduce_mean else x, geometry.spans()), geometry)
    if fold is not reduce_mean and _is_padded(geometry, (0,) * len(margins)):
        windows = windows + _windows(_padding(geometry, _NEUTRAL[fold], x.dtype), geometry)[0]
    members = _members(geometry, margins) if _is_padded(geometry, margins) else None
    return op.cast(_folded(fold, windows, axes, members), x.dtype)


@Compound
def global_pool(x: Value, /, *, fold: Fold, spatial: int) -> Value:
    """The fold of the spatial axes, which it removes."""
    return op.cast(fold(op.widen(x), tuple(range(x.ndim - spatial, x.ndim)), False), x.dtype)


@Compound
def adaptive_pool(x: Value, /, *, fold: Fold, outputs: Sizes) -> Value:
    """The fold of each of `outputs` windows, which cover the spatial axes and may differ in size by one."""
    first, windows, members = x.ndim - len(outputs), op.widen(x), list[Value]()
    if all(count == 1 for count in outputs):
        return op.cast(fold(windows, tuple(range(first, x.ndim)), True), x.dtype)
    is_uneven = any(size % count for size, count in zip(x.shape[first:], outputs))
    for axis, count in reversed(list(enumerate(outputs, first))):
        size = x.shape[axis]
        longest = _longest_window(size, count) if is_uneven else size // count
        if is_uneven:
            ends = op.multiply(counted(count, 0, 2), size)
            positions = op.floor_divide(ends, count) + iota(longest)
            members.insert(0, op.is_less(op.multiply(positions, count), op.add(ends, size)))
            windows = take(windows, _held(reshape(op.minimum(positions, size - 1), (count * longest,))), axis)
        windows = reshape(windows, (*windows.shape[:axis], count, longest, *windows.shape[axis + 1 :]))
    axes, counts = tuple(range(first + 1, windows.ndim, 2)), None
    if is_uneven:
        spread = (reshape(one, (*one.shape, *[1, 1] * later)) for later, one in enumerate(members[::-1]))
        windows = op.where(_held(reduce(op.bitwise_and, spread)), windows, _NEUTRAL[fold])
        counts = _joint(op.multiply, [reduce_sum(op.cast(one, op.F32), (1,), False) for one in members])
    return op.cast(_folded(fold, windows, axes, counts), x.dtype)


@of_sizes
def _longest_window(size: int, count: int) -> int:
    return max(-(-(at + 1) * size // count) - at * size // count for at in range(count))
