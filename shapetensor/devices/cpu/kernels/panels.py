"""Copying parts of a product's operands into scratch memory, as the cells that tiles multiply.

Each routine is told how many `terms` the first summed loop has. That counts elements, not cells.
"""

from functools import cache, lru_cache
from math import prod
from typing import NamedTuple

from ....compiler.ir import dense_strides
from ....primitives.values import Sizes
from ...llvm import memory
from ...llvm.code import I64, Integer, Register, dot
from ...llvm.loop_shapes import vectors
from ...llvm.memory import Lanes
from ..target import Target
from .factors import Factor
from .frame import CpuFrame, Routine
from .tiles import Tile, panel_strides, summed_loops


class Terms(NamedTuple):
    """The extents of all summed loops but the first, and an operand's strides along all. They count cells.

    If the last loop may end with half a pair, `odd` is its number of elements.
    """

    inner: Sizes
    strides: Sizes
    odd: int | None


class _Walk:
    """The summed loops of a routine, joined where only the other operand breaks a run. `last` counts elements."""

    def __init__(self, frame: CpuFrame, factor: Factor, terms: Terms, packed: Sizes) -> None:
        (inner, strides, odd), given = terms, frame.parameter("terms", I64)
        first = given if inner else (given + (factor.terms - 1)) // factor.terms
        self.extents: list[Integer] = [first, *map(frame.size, inner)]
        self.strides, self.packed, sizes = list(strides), list(packed), [1, *inner]
        while len(sizes) > 1 and odd is None and self.strides[-2] == self.strides[-1] * sizes[-1]:
            self.extents[-2:], sizes[-2:] = [self.extents[-2] * self.extents[-1]], [prod(sizes[-2:])]
            del self.strides[-2], self.packed[-2]
        self.reads = [*map(frame.size, self.strides)]
        self.writes = [*map(frame.size, self.packed[:-1]), self.packed[-1]]
        self.last = given if not inner else self.extents[-1] * factor.terms if odd is None else frame.size(odd)


@lru_cache(maxsize=512)
def packer(
    target: Target,
    specialize: bool,
    tile: Tile,
    factor: Factor,
    column_stride: int,
    terms: Terms,
    known: int | None = None,
) -> Routine:
    """`(source, panel, columns, terms)`: lay out up to a tile's width of columns, one cell after another.

    It may write up to a vector's worth of cells past the panel's end, and junk in the columns that are missing.
    The number of columns may be `known` already.
    """
    frame, dtype, whole = CpuFrame(target, specialize), tile.dtype, Lanes(tile.lanes)
    code, source, panel = frame.code, frame.parameter("source"), frame.parameter("panel")
    columns = frame.parameter("columns", I64)
    walk, across = _Walk(frame, factor, terms, panel_strides(tile, terms.inner)), frame.size(column_stride)

    def copy(used: "Integer | None") -> None:
        with summed_loops(frame, walk.extents) as positions:
            has_both = None if terms.odd is None else code.integer(positions[-1] * 2 + 1) < walk.last
            for first in range(0, tile.columns, tile.lanes):
                start = factor.advance(source, dot([*positions, first], [*walk.reads, across]))
                lanes = whole if used is None else Lanes(tile.lanes, used - first)
                vector = factor.across(frame, start, lanes, column_stride, has_both)
                memory.store(memory.advance(panel, dtype, dot(positions, walk.writes) + first), dtype, vector, whole)

    if column_stride != 1 and factor.is_contiguous(walk.strides[-1]):
        turn = frame.link(_turner(target, factor))
        with code.loop(0, tile.columns, tile.lanes) as first, summed_loops(frame, walk.extents[:-1]) as positions:
            start = factor.advance(source, dot([*positions, first], [*walk.reads[:-1], across]))
            place = memory.advance(panel, dtype, dot(positions, walk.writes) + first)
            frame.call(turn, start, across, columns - first, place, tile.columns, walk.last)
    elif known or target.vector_bytes == 64 or factor.stored.itemsize >= 4:
        copy(known or columns)
    else:  # narrow elements cannot be masked but one by one
        with code.when(columns >= tile.columns):
            copy(None)
        with code.when(columns < tile.columns):
            copy(columns)
    return frame.finish("ptr %source, ptr %panel, i64 %columns, i64 %terms")


@lru_cache(maxsize=512)
def row_copier(
    target: Target, specialize: bool, tile: Tile, factor: Factor, row_stride: int, terms: Terms, pitch: int
) -> Routine:
    """`(source, rows, _, terms)`: a tile's rows, whose terms are contiguous, `pitch` cells apart with room to spare."""
    frame, dtype = CpuFrame(target, specialize), tile.dtype
    walk = _Walk(frame, factor, terms, dense_strides((1, *terms.inner)))
    with frame.code.loop(0, tile.rows) as row, summed_loops(frame, walk.extents[:-1]) as positions:
        start = factor.advance(frame.parameter("source"), dot([row, *positions], [frame.size(row_stride), *walk.reads]))
        line = memory.advance(frame.parameter("rows"), dtype, dot([row, *positions], [frame.size(pitch), *walk.writes]))
        for term, lanes in vectors(frame.code, 0, walk.last, walk.last, tile.lanes * factor.terms):
            cells = factor.along(factor.advance(start, term), tile.lanes, lanes.used)
            memory.store(memory.advance(line, dtype, term // factor.terms), dtype, cells, Lanes(tile.lanes))
    return frame.finish("ptr %source, ptr %rows, i64 %columns, i64 %terms")


@cache
def _turner(target: Target, factor: Factor) -> Routine:
    """`(source, across, columns, panel, pitch, terms)`: a vector for each cell, from columns that lie `across` apart.

    Its shuffles are slow to compile, so one routine serves all sizes.
    """
    frame, dtype = CpuFrame(target, specialize=False), factor.cell
    width = target.vector_bytes // dtype.itemsize
    across, columns, pitch, terms = (frame.parameter(name, I64) for name in ("across", "columns", "pitch", "terms"))
    offsets = (frame.code.minimum(lane, columns - 1) * across for lane in range(width))
    starts = [factor.advance(frame.parameter("source"), offset) for offset in offsets]
    for term, lanes in vectors(frame.code, 0, terms, terms, width * factor.terms):
        place = memory.advance(frame.parameter("panel"), dtype, pitch * (term // factor.terms))
        for one in starts:  # the processor does not foresee the next columns, in so many short streams
            memory.prefetch(factor.advance(one, term + across * width), 1)
        for vector in transposed([factor.along(factor.advance(one, term), width, lanes.used) for one in starts]):
            memory.store(place, dtype, vector, Lanes(width))
            place = memory.advance(place, dtype, pitch)
    return frame.finish("ptr %source, i64 %across, i64 %columns, ptr %panel, i64 %pitch, i64 %terms")


def transposed(rows: list[Register]) -> list[Register]:
    """A square block turned about its diagonal, by interleaving its halves log2(n) times."""
    count = len(rows)
    half = count // 2
    low = [lane // 2 + count * (lane % 2) for lane in range(count)]
    for _ in range(count.bit_length() - 1):
        pairs = zip(rows[:half], rows[half:])
        rows = [one.shuffle(picks, other) for one, other in pairs for picks in (low, [lane + half for lane in low])]
    return rows
