"""The innermost routine of a product, which multiplies one tile."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from math import prod

from ....primitives.values import NumpyDtype, Sizes
from ...llvm import memory
from ...llvm.code import I64, Integer, Variable, dot
from ...llvm.loop_shapes import ceiling, power_of_two_from
from ...llvm.memory import Lanes
from ...llvm.transcendental import fma
from ..target import Target
from .factors import Factor, add_dot
from .frame import CpuFrame, Routine
from .wishes import grant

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
            # The second-level cache, which has the panel, gives less than a vector in a cycle.
            step = max(height * count / 2, (height + count) / 2, 4, count * 1.25) + (height + count) / 16 + 0.25
            options.append((ceiling(rows, height) * ceiling(columns, count * lanes) * step, -count, height))
    cycles, count, height = min(options)
    return Tile(dtype, height, -count, lanes), cycles


def panel_strides(tile: Tile, inner: Sizes) -> Sizes:
    """The strides of a packed panel along the summed loops, given the extents of all but the first."""
    return tuple(tile.columns * prod(inner[depth:]) for depth in range(len(inner) + 1))


@contextmanager
def summed_loops(frame: CpuFrame, extents: Sequence[Integer]) -> Iterator[list[Integer]]:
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
    factors: tuple[Factor, Factor],
    column_stride: int,
    paired: bool,
    to_write: tuple[bool, ...] = (),
    looks_down: bool = False,
) -> Routine:
    """`(scalars, panel, sums, pitch, terms, resume, columns, *lists)`: one tile's sums.

    They run over `terms` steps of the first summed loop, and are written to rows `pitch` apart, added to what is
    there if `resume`. `left` and `right` are the two operands' strides along the summed loops. Of a `ragged`
    panel, only the first `columns` may be read. The cells of the `factors` may be `paired`.

    At each term it prefetches an entry of each list of wishes, to read or `to_write`, and if it `looks_down` a
    scalar of the next rows.
    """
    frame, dtype, whole = CpuFrame(target, specialize), tile.dtype, Lanes(tile.lanes)
    code, size = frame.code, frame.size
    firsts = range(0, tile.columns, tile.lanes)
    used = [Lanes(tile.lanes, frame.parameter("columns", I64) - first) if ragged else whole for first in firsts]
    add_product = partial(add_dot, target) if paired else fma
    cells = [(row, vector) for row in range(tile.rows) for vector in range(tile.vectors)]
    totals = {cell: Variable(code.constant(0, dtype).spread(tile.lanes)) for cell in cells}
    between_rows = size(row_stride)
    progress = [Variable(code.constant(0)) for _ in to_write]
    with summed_loops(frame, [frame.parameter("terms", I64), *map(size, inner)]) as positions:
        scalars = factors[0].advance(frame.parameter("scalars"), dot(positions, [*map(size, left)]))
        for at, own in enumerate(progress):
            grant(frame.parameter(f"wish{at}"), frame.parameter(f"pace{at}", I64), own, to_write[at])
        if looks_down:
            below = (code.integer(positions[-1]) & power_of_two_from(tile.rows) - 1) + tile.rows
            memory.prefetch(factors[0].advance(scalars, below * between_rows), 1, soon=False)
        strides = [*map(size, right[:-1]), right[-1] if right[-1] == tile.columns else size(right[-1])]
        panel = factors[1].advance(frame.parameter("panel"), dot(positions, strides))
        starts = [factors[1].advance(panel, first * column_stride) for first in firsts]
        columns = [factors[1].across(frame, start, lanes, column_stride) for start, lanes in zip(starts, used)]
        for row in range(tile.rows):
            factor = memory.load(factors[0].advance(scalars, dot([row], [between_rows])), dtype).spread(tile.lanes)
            for vector, column in enumerate(columns):
                totals[row, vector].set(add_product(factor, column, totals[row, vector].get()))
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
    operands = "ptr %scalars, ptr %panel, ptr %sums, i64 %pitch, i64 %terms, i64 %resume, i64 %columns"
    return frame.finish(operands + "".join(f", ptr %wish{at}, i64 %pace{at}" for at in range(len(to_write))))
