"""Repeating, padding and rotating."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from ....primitives import elementwise as op
from ....primitives.addresses import RANGES, spread, take
from ....primitives.indexing import INDEX
from ....primitives.layout import Region, assemble, broadcast, concatenate, embed, full, iota, narrow, reshape, whole
from ....primitives.values import Value, hold
from ....shapes.axes import position, positions
from ....shapes.dims import Axes, Axis, ShapeError, Size
from ....shapes.options import one_of
from ....shapes.rules import arrangements as rules
from ....shapes.rules.parametric import over_axes
from ....shapes.sizes import show
from ....shapes.varying import as_size, interval, is_exported, larger
from ...declaration import operation
from ...operands import operands, shape_of, sizes_of
from ...tensor import AnyTensor, result

_PAD_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def _repeated(x: Value, axis: int, count: int, each: bool) -> Value:
    """An axis made `count` times as long: `each` element at a time, or all of it at a time."""
    at = axis + each
    copies = spread(x, (*x.shape[:at], count, *x.shape[at:]), at)
    return reshape(copies, (*x.shape[:axis], x.shape[axis] * count, *x.shape[axis + 1 :]))


@operation(rules.repeat)
def repeat(x: AnyTensor, repeats: Size | Sequence[int], axis: Axis | None = None) -> AnyTensor:
    """Each element several times, along an axis or of the flattened tensor; with a list, each by its own count.

    >>> dev.tensor([1, 2]).repeat(2).tolist(), dev.tensor([1, 2]).repeat([0, 3]).tolist()
    ([1, 1, 2, 2], [2, 2, 2])
    """
    counts = list(map(as_size, repeats)) if isinstance(repeats, Sequence) else as_size(repeats)
    dims, at = rules.repeat(x.shape, counts, axis), 0 if axis is None else position(x.shape, axis)
    value = reshape(x._value, sizes_of(rules.along_or_flat(x.shape, axis)))
    if isinstance(counts, list):
        return result(take(value, hold(np.arange(len(counts)).repeat(counts)), at), dims, x)
    return result(_repeated(value, at, counts, each=True), dims, x)


@operation(rules.tile)
def tile(x: AnyTensor, reps: Size | tuple[Size, ...]) -> AnyTensor:
    """The whole tensor several times along each of the last axes.

    >>> dev.tensor([1, 2]).tile((2, 2)).tolist()
    [[1, 2, 1, 2], [1, 2, 1, 2]]
    """
    counts = tuple(map(as_size, reps if isinstance(reps, Sequence) else (reps,)))
    dims = rules.tile(x.shape, counts)
    value = reshape(x._value, (1,) * (len(dims) - x.ndim) + x.sizes)
    for at, count in enumerate(counts, len(dims) - len(counts)):
        value = value if count == 1 else _repeated(value, at, count, each=False)
    return result(value, dims, x)


@lru_cache(maxsize=64)
def _sources(size: int, before: int, after: int, mode: Any) -> list[range | Value]:
    """The positions that each side repeats: a range, where they are neighbours."""
    skip = mode == "reflect"
    if mode != "edge" and not is_exported(size) and max(before, after) + skip <= size:
        if mode == "wrap":
            return [interval(size - before, size), interval(0, after)]
        return [interval(before - 1 + skip, skip - 1, -1), interval(size - 1 - skip, size - 1 - skip - after, -1)]
    if mode == "edge":
        return [full((before,), 0, INDEX), full((after,), size - 1, INDEX)]
    period = size if mode == "wrap" else larger(2 * (size - skip), 1)
    sides = [op.remainder(op.add(iota(count), start), period) for start, count in ((-before, before), (size, after))]
    return [side if mode == "wrap" else op.minimum(side, op.subtract(period - (not skip), side)) for side in sides]


def _side(x: Value, axis: int, sources: range | Value) -> Value:
    return narrow(x, axis, sources) if isinstance(sources, RANGES) else take(x, sources, axis)


@operation(rules.pad)
def pad(
    x: AnyTensor,
    pad_width: Any,
    mode: Literal["constant", "edge", "reflect", "symmetric", "wrap"] = "constant",
    *,
    constant_values: AnyTensor | complex = 0,
    axis: Axes = None,
) -> AnyTensor:
    """NumPy's `pad`, of all axes or of those in `axis`.

    `pad_width` is a number, a pair (before, after), or a pair for each padded axis.

    >>> dev.tensor([[1, 2, 3]]).pad((2, 1), "reflect", axis=-1).tolist()
    [[3, 2, 1, 2, 3, 2]]
    """
    one_of("the mode of pad", mode, *_PAD_MODES)
    if shape_of(constant_values):
        raise ShapeError(f"pad fills with a scalar, not {show(shape_of(constant_values))}")
    dims = rules.pad(x.shape, pad_width, axis)
    _, (value, fill) = operands("pad", x, constant_values)
    margins = [(at, as_size(before), as_size(after)) for at, before, after in rules.margins(x.shape, pad_width, axis)]
    if mode == "constant" and isinstance(fill, np.generic) and not any(fill.tobytes()):
        region = list(whole(value.shape))
        for at, before, _ in margins:
            region[at] = interval(before, before + value.shape[at])
        return result(embed(value, tuple(region), sizes_of(dims)), dims, x)

    def with_sides(piece: Value, region: Region, at: int, before: int, after: int) -> Iterator[tuple[Value, Region]]:
        size = piece.shape[at]
        if mode == "constant":
            sides = [broadcast(fill, (*piece.shape[:at], n, *piece.shape[at + 1 :])) for n in (before, after)]
        elif not size and before + after:
            raise ShapeError(f"cannot pad the empty axis {at} of {show(x.shape)} with its own elements")
        else:
            sides = [_side(piece, at, sources) for sources in _sources(size, before, after, mode)]
        for part, start in (
            [(sides[0], 0)] * bool(before) + [(piece, before)] + [(sides[1], before + size)] * bool(after)
        ):
            yield part, (*region[:at], interval(start, start + part.shape[at]), *region[at + 1 :])

    margins = [margin for margin in margins if margin[1] or margin[2]]
    for first in range(0, len(margins), 2):  # one copy serves two axes; more would make too many corners
        parts, shape = [(value, whole(value.shape))], list(value.shape)
        for at, before, after in margins[first : first + 2]:
            parts = [one for part in parts for one in with_sides(*part, at, before, after)]
            shape[at] += before + after
        pieces, regions = zip(*parts)
        value = assemble(*pieces, regions=regions, shape=tuple(shape), overlap=False)
    return result(value, dims, x)


@operation(over_axes)
def roll(x: AnyTensor, shift: int | tuple[int, ...], axis: Axes = None) -> AnyTensor:
    """The elements moved toward higher positions, the last coming round; without `axis`, as if flattened.

    >>> dev.arange(4).roll(1).tolist()
    [3, 0, 1, 2]
    """
    value = x._value
    value, axes = (reshape(value, (value.size,)), (0,)) if axis is None else (value, positions(x.shape, axis))
    shifts = shift if isinstance(shift, Sequence) else (shift,) * len(axes)
    if len(shifts) != len(axes):
        raise ShapeError(f"cannot roll {len(axes)} axes of {show(x.shape)} by {len(shifts)} shifts")
    for at, distance in zip(axes, map(as_size, shifts)):
        size = value.shape[at]
        if size and (cut := -distance % size):
            value = concatenate([narrow(value, at, interval(cut, size)), narrow(value, at, interval(0, cut))], at)
    return result(reshape(value, x.sizes), x.shape, x)
