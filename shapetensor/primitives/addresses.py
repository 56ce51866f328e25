"""Reading and writing values at any mix of ranges and index arrays, through `gather` and `scatter`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..shapes.varying import VaryingRange, extents, interval, length, typical
from .elementwise import BOOL, Binary, joint_shape, scalar, select
from .indexing import gather, scatter, scatter_extreme
from .layout import Region, assemble, broadcast, embed, full, iota, reshape, sliced, whole
from .values import LARGE, Sizes, Value

RANGES: tuple[type[range], ...] = (range, VaryingRange)  # type: ignore[assignment]
_LONGEST_STEP = 4  # beyond it, copying the whole and then scattering is quicker than copying what lies between


@dataclass(slots=True, eq=False)
class Run:
    """Positions along one axis that make an axis of their own in the result, as a range does."""

    positions: Value


def read(x: Value, spans: Sequence[range | Run | Value], arrays_first: bool = False) -> Value:
    """The elements at one span for each axis: a range, a `Run`, or an array of trusted positions.

    The arrays broadcast together, and their axes stand where the first of them does, or in front.
    """
    depth = _depth([type(span) not in RANGES for span in spans])
    if depth:
        x = gather(x, *_grid(spans[:depth], arrays_first))
    region: Any = (*whole(x.shape[: x.ndim - len(spans) + depth]), *spans[depth:])
    return x if region == whole(x.shape) else sliced(x, region=region)


def write(x: Value, spans: Sequence[range | Run | Value], arrays_first: bool, new: Value, accumulate: bool) -> Value:
    """A copy with `new` added to, or in place of, what `read` gives; `new` has as many elements as that."""
    if all(type(span) in RANGES for span in spans):
        region: Region = tuple(spans)  # type: ignore[arg-type]
        new = reshape(new, extents(region))
        if new.shape == x.shape:  # at most reversed
            return x + sliced(new, region) if accumulate else select(np.True_, sliced(new, region), x)
        if typical(x.size) < LARGE:  # the fewest steps, but with temporaries as large as `x`
            placed = embed(new, region, x.shape)
            return x + placed if accumulate else select(embed(full(new.shape, True, BOOL), region, x.shape), placed, x)
        if all(abs(span.step) <= _LONGEST_STEP or length(span) < 2 for span in region):
            around = tuple(_around(region, x.shape))
            pieces = [sliced(x, region) + new if accumulate else new, *(sliced(x, part) for part in around)]
            return assemble(*pieces, regions=(region, *around), shape=x.shape, overlap=False)
    return scatter(x, *_updates(x, spans, arrays_first, new), accumulate=accumulate)


def write_extreme(
    x: Value, spans: Sequence[range | Run | Value], arrays_first: bool, new: Value, extreme: Binary
) -> Value:
    """As `write`, with the `maximum` or `minimum` of each element and all that is written to it."""
    if all(type(span) in RANGES for span in spans):
        old = read(x, spans)
        return write(x, spans, False, extreme(old, reshape(new, old.shape)), accumulate=False)
    return scatter_extreme(x, *_updates(x, spans, arrays_first, new), combine=extreme.name)


def _updates(x: Value, spans: Sequence[range | Run | Value], arrays_first: bool, new: Value) -> list[Value]:
    """The operands of a scatter after its first."""
    depth = _depth([type(span) not in RANGES or span != interval(0, size) for span, size in zip(spans, x.shape)])
    indices = _grid(spans[:depth], arrays_first)
    return [reshape(new, (*joint_shape(*indices), *x.shape[depth:])), *indices]


def _around(region: Region, shape: Sizes) -> Iterator[Region]:
    """Regions that together hold each element outside one, once."""
    if 0 in extents(region):
        yield whole(shape)
        return
    for axis, (span, size) in enumerate(zip(region, shape)):
        (first, last), step = sorted((span[0], span[-1])), abs(span.step)
        between = [interval(first + offset, last, step) for offset in range(1, step)]
        for gap in (interval(0, first), *between, interval(last + 1, size)):
            if gap:
                yield (*region[:axis], gap, *whole(shape[axis + 1 :]))


def take(x: Value, positions: Value, axis: int) -> Value:
    """NumPy's `take`, of trusted positions."""
    if not axis:
        return gather(x, positions)
    return read(x, [positions if at == axis else interval(0, size) for at, size in enumerate(x.shape)])


def along(x: Value, positions: Value, axis: int) -> list[Value]:
    """The indices of NumPy's `take_along_axis`. Axes that the positions lack at the end are taken whole."""
    rank = positions.ndim
    return [positions if at == axis else counted(x.shape[at], at, rank) for at in range(max(rank, axis + 1))]


def counted(size: int, axis: int, rank: int) -> Value:
    """0, 1, ... along one of `rank` axes, ready to broadcast over the others."""
    return _placed(iota(size), axis, rank)


def spread(x: Value, shape: Sizes, axis: int) -> Value:
    """A broadcast to `shape`, which has one more axis, at `axis`."""
    return broadcast(reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])), shape)


def _placed(x: Value, axis: int, rank: int) -> Value:
    return reshape(x, (*x.shape, *(1,) * (rank - axis - x.ndim)))


def _depth(needed: list[bool]) -> int:
    return max((axis + 1 for axis, flag in enumerate(needed) if flag), default=0)


def _grid(spans: Sequence[Any], arrays_first: bool) -> list[Value]:
    """An index for every span. Counting the leading axes, not permuting them away, keeps cotangents sparse."""
    is_array = [type(span) not in (*RANGES, Run) for span in spans]
    if all(is_array):
        return list(spans)
    block = len(joint_shape(*(span for span, flag in zip(spans, is_array) if flag)))
    start = is_array.index(True) if any(is_array) and not arrays_first else 0
    rank, indices, axis = block + is_array.count(False), [], 0
    for span in spans:
        if isinstance(span, Run) or type(span) in RANGES:
            positions = span.positions if isinstance(span, Run) else _positions(span)
            indices.append(_placed(positions, axis + (block if axis >= start else 0), rank))
            axis += 1
        else:
            indices.append(_placed(span, start + block - span.ndim, rank) if span.ndim else span)
    return indices


def _positions(span: range) -> Value:
    steps = iota(count := length(span))
    if span == interval(0, count):
        return steps
    return steps * scalar(span.step if count > 1 else 0, steps) + scalar(span.start, steps)
