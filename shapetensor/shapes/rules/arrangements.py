"""Merging, moving, repeating and extending axes."""

from collections.abc import Sequence
from math import prod
from typing import Any

from ..axes import position, positions
from ..dims import ShapeError
from ..sizes import (
    Dims,
    is_constant,
    is_unsized_name,
    resized,
    show,
    smaller,
    surely_differ,
    surely_less,
    unnamed,
    within_limits,
)
from ..symbols import LOOSE, RESIZED
from .indexing import cut, has_runtime_name, with_size
from .reductions import without


def replaced(x: Dims, at: int, size: Any, slack: int = RESIZED) -> Dims:
    """The shape with another size along one axis."""
    return within_limits((*x[:at], resized(x[at], size, slack), *x[at + 1 :]))


def flatten(x: Dims, start: Any = 0, end: Any = -1) -> Dims:
    """The axes from `start` to `end` merged into one."""
    shape = x or (1,)
    first, last = position(shape, start), position(shape, end)
    if first > last:
        raise ShapeError(f"cannot flatten {show(x)} from axis {first} back to axis {last}")
    return shape if first == last else (*shape[:first], unnamed(prod(shape[first : last + 1])), *shape[last + 1 :])


def along_or_flat(x: Dims, axis: Any = None) -> Dims:
    """The shape unchanged if it has the axis, and flattened for None."""
    if axis is None:
        return flatten(x)
    position(x, axis)
    return x


def squeeze(x: Dims, axis: Any = None) -> Dims:
    """The shape without some axes of size 1: by default all, but for those that have a run-time name."""
    if axis is None:
        named = [has_runtime_name(size) if is_constant(size) else is_unsized_name(size) for size in x]
        return tuple(size for size, kept in zip(x, named) if kept or size > 1 or size < 1)
    gone = positions(x, axis)
    for at in gone:
        if surely_differ(x[at], 1):
            raise ShapeError(f"cannot squeeze axis {at} of {show(x)}: its size is not 1")
    return without(x, gone)


def swapped(x: Dims, axis1: Any, axis2: Any) -> list[int]:
    """The order of the axes after two change places."""
    order, first, second = list(range(len(x))), position(x, axis1), position(x, axis2)
    order[first], order[second] = second, first
    return order


def swapaxes(x: Dims, axis1: Any, axis2: Any) -> Dims:
    """The shape with two axes exchanged."""
    return tuple(x[at] for at in swapped(x, axis1, axis2))


def moveaxis(x: Dims, source: Any, destination: Any) -> Dims:
    """The shape with one axis moved."""
    result = list(x)
    result.insert(position(x, destination), result.pop(position(x, source)))
    return tuple(result)


def repeat(x: Dims, repeats: Any, axis: Any = None) -> Dims:
    """One axis made longer, after flattening if it is None. It then matches any name, as key heads do the queries'."""
    shape = along_or_flat(x, axis)
    at = 0 if axis is None else position(x, axis)
    if not isinstance(repeats, (tuple, list)):
        return replaced(shape, at, shape[at] * _count("repeat", repeats), LOOSE)
    if surely_differ(shape[at], len(repeats)):
        raise ShapeError(f"cannot repeat axis {at} of {show(shape)} by {len(repeats)} counts: give one for each")
    return replaced(shape, at, sum(_count("repeat", count) for count in repeats), LOOSE)


def tile(x: Dims, reps: Any) -> Dims:
    """The last axes multiplied, with new ones in front where there are more counts than axes."""
    counts = tuple(reps) if isinstance(reps, (tuple, list)) else (reps,)
    shape = (1,) * (len(counts) - len(x)) + x
    for at, count in enumerate(counts, len(shape) - len(counts)):
        if not (is_constant(count) and count == 1):
            shape = replaced(shape, at, shape[at] * _count("tile", count), LOOSE)
    return within_limits(shape)


def diff(x: Dims, n: Any = 1, axis: Any = -1) -> Dims:
    """One axis made shorter by `n`, as a slice would."""
    at = position(x, axis)
    return (*x[:at], cut(x[at], slice(_count("diff", n), None)), *x[at + 1 :])


def meshgrid(tensors: Sequence[Dims], indexing: str = "xy") -> list[Dims]:
    """An axis for each vector. With "xy" the first two change places."""
    if any(len(one) != 1 for one in tensors):
        raise ShapeError(f"meshgrid takes vectors, not {' and '.join(map(show, tensors))}: flatten() them")
    sizes = tuple(one[0] for one in tensors)
    return [within_limits(sizes[1::-1] + sizes[2:] if indexing == "xy" else sizes)] * len(sizes)


def pad(x: Dims, pad_width: Any, axis: Any = None) -> Dims:
    """The padded axes made longer."""
    for at, before, after in margins(x, pad_width, axis):
        if not (is_constant(before + after) and before + after == 0):
            x = replaced(x, at, x[at] + before + after)
    return x


def margins(x: Dims, pad_width: Any, axis: Any) -> list[tuple[int, Any, Any]]:
    """Each padded axis, with what goes before and after it."""
    axes = positions(x, axis)
    pairs = pad_width if isinstance(pad_width, (tuple, list)) else (pad_width, pad_width)
    if pairs and not any(isinstance(pair, (tuple, list)) for pair in pairs):
        pairs = [pairs] * len(axes)
    if len(pairs) != len(axes) or not all(isinstance(pair, (tuple, list)) and len(pair) == 2 for pair in pairs):
        raise ShapeError(
            f"cannot pad {len(axes)} axes of {show(x)} by {pad_width}: give a number, (before, after), "
            "or such a pair for each axis"
        )
    return [(at, _count("pad", before), _count("pad", after)) for at, (before, after) in zip(axes, pairs)]


def _count(operation: str, count: Any) -> Any:
    if isinstance(count, (float, str, tuple, list)):
        raise TypeError(f"{operation} counts in ints, not {count!r}")
    if surely_less(count, 0):
        raise ShapeError(f"cannot {operation} by the negative number {count}")
    return count


def matrices(operation: str, x: Dims) -> Dims:
    """The shape unchanged, if it has at least two axes."""
    if len(x) < 2:
        raise ShapeError(f"{operation} needs a matrix or a batch of them, not {show(x)}")
    return x


def diagonal(x: Dims, offset: Any = 0) -> Dims:
    """The last two axes replaced by their diagonal, which has their name if they are the same axis."""
    *batch, rows, columns = matrices("diagonal", x)
    if not offset:
        return (*batch, smaller(rows, columns))
    length = smaller(
        unnamed(cut(rows, slice(max(-offset, 0), None))), unnamed(cut(columns, slice(max(offset, 0), None)))
    )
    return (*batch, with_size(smaller(rows, columns), length))


def diag(x: Dims, k: Any = 0) -> Dims:
    """A square matrix for a vector, and a vector for a matrix."""
    if len(x) == 2:
        return diagonal(x, k)
    if len(x) != 1:
        raise ShapeError(f"diag takes a vector or a matrix, not {show(x)}: diagonal() takes a batch of matrices")
    size = resized(x[0], x[0] + max(k, -k)) if k else x[0]
    return within_limits((size, size))


def topk(x: Dims, k: Any, axis: Any = -1) -> list[Dims]:
    """The shape of the values and of the indices: `k` along the axis."""
    at = position(x, axis)
    if surely_less(x[at], _count("topk", k)):
        raise ShapeError(f"cannot take the top {k} along axis {at} of {show(x)}, of size {unnamed(x[at])}")
    return [replaced(x, at, k)] * 2
