"""The two inner routines of a product: copying a panel of the vector operand, and multiplying one tile."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache
from math import prod

from ....primitives.values import NumpyDtype, Sizes
from ...llvm import memory
from ...llvm.code import I64, Integer, Register, Variable, dot
from ...llvm.loop_shapes import ceiling, vectors
from ...llvm.memory import Lanes
from ...llvm.transcendental import fma
from ..target import Target
from .frame import CpuFrame, Routine

# What a product is taken to have where the number varies. All heights of a tile up to 8 divide it.
USUAL_ROWS = 840


@dataclass(frozen=True)
class Tile:
    """A block of sums that stays in registers: `rows` by `vectors` vectors of `lanes`."""

    dtype: NumpyDtype
    rows: int
    vectors: int
    lanes: int

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes


def choose_tile(target: Target, dtype: NumpyDtype, rows: int, columns: int, specialize: bool) -> tuple[Tile, float]:
    """The tile that covers a result soonest, and the cycles that each term of the sums then takes."""
    lanes = target.vector_bytes // dtype.itemsize
    options = []
    for count in range(1, min(4, ceiling(columns, lanes)) + 1):
        most = min((target.vector_registers - 1 - count) // count, 14 if specialize else 8)
        # Without compiled-in sizes, one height for all long operands saves compilations.
        for height in range(1, min(most, rows) + 1) if specialize or rows < 64 else [most]:
            # Two multiply-adds and two loads go in a cycle, and a multiply-add takes four.
            step = max(height * count / 2, (height + count) / 2, 4) + (height + count) / 16 + 0.25
            options.append((ceiling(rows, height) * ceiling(columns, count * lanes) * step, -count, height))
    cycles, count, height = min(options)
    return Tile(dtype, height, -count, lanes), cycles


def panel_strides(tile: Tile, inner: Sizes) -> Sizes:
    """The strides of a packed panel along the summed loops, given the extents of all but the first."""
    return tuple(tile.columns * prod(inner[depth:]) for depth in range(len(inner) + 1))


@contextmanager
def _summed_loops(frame: CpuFrame, extents: Sequence[Integer]) -> Iterator[list[Integer]]:
    with ExitStack() as loops:
        yield [loops.enter_context(frame.code.loop(0, extent)) for extent in extents]


@lru_cache(maxsize=512)
def multiplier(
    target: Target,
    specialize: bool,
    tile: Tile,
    row_stride: int,
    inner: Sizes,
    left: Sizes,
    right: Sizes,
    ragged: bool,
) -> Routine:
    """`(scalars, panel, sums, pitch, terms, resume, columns)`: one tile's sums.

    They run over `terms` steps of the first summed loop, and are written to rows `pitch` apart, added to what is
    there if `resume`. `left` and `right` are the two operands' strides along the summed loops. Of a `ragged`
    panel, only the first `columns` may be read.
    """
    frame, dtype, whole = CpuFrame(target, specialize), tile.dtype, Lanes(tile.lanes)
    code, size = frame.code, frame.size
    masks = [
        Lanes(tile.lanes, frame.parameter("columns", I64) - at * tile.lanes).mask(code) if ragged else None
        for at in range(tile.vectors)
    ]
    cells = [(row, vector) for row in range(tile.rows) for vector in range(tile.vectors)]
    totals = {cell: Variable(code.constant(0, dtype).spread(tile.lanes)) for cell in cells}
    between_rows = size(row_stride)
    with _summed_loops(frame, [frame.parameter("terms", I64), *map(size, inner)]) as positions:
        scalars = memory.advance(frame.parameter("scalars"), dtype, dot(positions, [*map(size, left)]))
        strides = [*map(size, right[:-1]), right[-1] if right[-1] == tile.columns else size(right[-1])]
        panel = memory.advance(frame.parameter("panel"), dtype, dot(positions, strides))
        starts = [memory.advance(panel, dtype, at * tile.lanes) for at in range(tile.vectors)]
        columns = [
            memory.load(start, dtype, whole) if mask is None else memory.load_where(mask, start, dtype)
            for start, mask in zip(starts, masks)
        ]
        for row in range(tile.rows):
            factor = memory.load(memory.advance(scalars, dtype, dot([row], [between_rows])), dtype).spread(tile.lanes)
            for vector, column in enumerate(columns):
                totals[row, vector].set(fma(factor, column, totals[row, vector].get()))
    rows = [
        memory.advance(frame.parameter("sums"), dtype, dot([row], [frame.parameter("pitch", I64)]))
        for row in range(tile.rows)
    ]
    places = {(row, vector): memory.advance(rows[row], dtype, vector * tile.lanes) for row, vector in cells}
    with code.when(frame.parameter("resume", I64).differs(0)):
        for cell, total in totals.items():
            total.set(total.get() + memory.load(places[cell], dtype, whole))
    for cell, total in totals.items():
        memory.store(places[cell], dtype, total.get(), whole)
    return frame.finish("ptr %scalars, ptr %panel, ptr %sums, i64 %pitch, i64 %terms, i64 %resume, i64 %columns")


@lru_cache(maxsize=512)
def packer(target: Target, specialize: bool, tile: Tile, column_stride: int, inner: Sizes, strides: Sizes) -> Routine:
    """`(source, panel, columns, terms)`: lay out up to a tile's width of columns, one term after another.

    It may write up to a vector's worth of terms past the panel's end, and junk in the columns that are missing.
    """
    frame, dtype, whole = CpuFrame(target, specialize), tile.dtype, Lanes(tile.lanes)
    code, size = frame.code, frame.size
    source, panel, columns = frame.parameter("source"), frame.parameter("panel"), frame.parameter("columns", I64)
    extents, steps = [frame.parameter("terms", I64), *map(size, inner)], list(strides)
    packed = list(panel_strides(tile, inner))
    while len(steps) > 1 and steps[-2] == steps[-1] * inner[len(steps) - 2]:  # runs that only the scalars break
        extents[-2:] = [extents[-2] * extents[-1]]
        inner = (*inner[: len(steps) - 3], prod(inner[max(len(steps) - 3, 0) :])) if len(steps) > 2 else ()
        del steps[-2], packed[-2]
    reads, writes, across = [*map(size, steps)], [*map(size, packed[:-1]), tile.columns], size(column_stride)

    if column_stride != 1 and steps[-1] == 1:
        turn = frame.link(_turner(target, dtype))
        with code.loop(0, tile.columns, tile.lanes) as first, _summed_loops(frame, extents[:-1]) as positions:
            start = memory.advance(source, dtype, dot([*positions, first], [*reads[:-1], across]))
            place = memory.advance(panel, dtype, dot(positions, writes) + first)
            frame.call(turn, start, across, columns - first, place, tile.columns, extents[-1])
    else:
        with _summed_loops(frame, extents) as positions:
            for first in range(0, tile.columns, tile.lanes):
                start = memory.advance(source, dtype, dot([*positions, first], [*reads, across]))
                vector = memory.load(start, dtype, Lanes(tile.lanes, columns - first), across)
                memory.store(memory.advance(panel, dtype, dot(positions, writes) + first), dtype, vector, whole)
    return frame.finish("ptr %source, ptr %panel, i64 %columns, i64 %terms")


@cache
def _turner(target: Target, dtype: NumpyDtype) -> Routine:
    """`(source, across, columns, panel, pitch, terms)`: a vector for each term, from columns that lie `across` apart.

    Its shuffles are slow to compile, so one routine serves all sizes.
    """
    frame, width = CpuFrame(target, specialize=False), target.vector_bytes // dtype.itemsize
    across, columns, pitch, terms = (frame.parameter(name, I64) for name in ("across", "columns", "pitch", "terms"))
    offsets = (frame.code.minimum(lane, columns - 1) * across for lane in range(width))
    starts = [memory.advance(frame.parameter("source"), dtype, offset) for offset in offsets]
    for term, lanes in vectors(frame.code, 0, terms, terms, width):
        place = memory.advance(frame.parameter("panel"), dtype, pitch * term)
        for vector in _transposed([memory.load(memory.advance(one, dtype, term), dtype, lanes) for one in starts]):
            memory.store(place, dtype, vector, Lanes(width))
            place = memory.advance(place, dtype, pitch)
    return frame.finish("ptr %source, i64 %across, i64 %columns, ptr %panel, i64 %pitch, i64 %terms")


def _transposed(rows: list[Register]) -> list[Register]:
    """A square block turned about its diagonal, by interleaving its halves log2(n) times."""
    count = len(rows)
    half = count // 2
    low = [lane // 2 + count * (lane % 2) for lane in range(count)]
    for _ in range(count.bit_length() - 1):
        pairs = zip(rows[:half], rows[half:])
        rows = [one.shuffle(picks, other) for one, other in pairs for picks in (low, [lane + half for lane in low])]
    return rows
