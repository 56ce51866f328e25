"""Tiled kernels: matrix products and convolutions, with the element-wise work behind them.

For each unit of the result, the vector operand's block is packed into the thread's scratch memory, some terms at
a time; each tile of rows is multiplied against it; and the kernel's other instructions run on the finished rows
while they are still in the nearest cache.
"""

from dataclasses import replace
from functools import partial
from math import gcd, prod
from typing import NamedTuple

from ....compiler.contractions import dtype_of
from ....compiler.costs import total_cost
from ....compiler.ir import Access, Kernel, dense_strides
from ....primitives.values import Sizes
from ....shapes.varying import assumed, larger, varies
from ...llvm import memory
from ...llvm.code import BOOL, I64, Integer, Register, Variable, dot
from ...llvm.loop_shapes import lanes_for, unravel, vectors
from ...llvm.memory import SCALAR, Lanes
from ...llvm.scope import Scope
from .errands import WORTH_ERRANDS, Errands
from .factors import Factor
from .frame import SCRATCH_HEADER, CpuFrame, Emitted
from .lookahead import Lookahead
from .panels import Terms, packer, row_copier
from .product_blocks import Blocking
from .tiles import Tile, multiplier, panel_strides
from .wishes import Wishes

_LONG_FORMULA = 20


def emit_product(kernel: Kernel, frame: CpuFrame, threads: int, resident: bool, prefetches: bool) -> Emitted:
    """Write a tiled kernel."""
    blocking = Blocking(kernel, frame.target, frame.specialize, threads, resident)
    writer = _Writer(kernel, frame, blocking, Lookahead(kernel, blocking, prefetches, resident))
    writer.write()
    return Emitted(frame.finish(), blocking.chunks, blocking.scratch_bytes, blocking.calls if writer.errands else 0)


class _Block(NamedTuple):
    """Some columns and terms of the vector operand, and where to read them."""

    source: Register
    first_column: Integer
    columns: Integer
    step: Integer
    steps: Integer


class _Writer:
    def __init__(self, kernel: Kernel, frame: CpuFrame, blocking: Blocking, ahead: Lookahead) -> None:
        self.kernel, self.frame, self.code, self.cut = kernel, frame, frame.code, blocking
        self.dtype, self.tile, self.ahead = blocking.dtype, blocking.tile, ahead
        has_errands = frame.specialize and not kernel.has_varying_sizes and kernel.size >= WORTH_ERRANDS
        has_errands = has_errands and frame.target.vector_bytes != 32  # with AVX2 they cost more than they save
        self.errands = Errands(frame, blocking.calls, blocking.chunks) if has_errands else None
        self.pitch = self._number(blocking.block)
        self.all_steps = self._number(blocking.core.extents[blocking.first_sum])
        self.strip_start = Variable(frame.code.constant(0))
        self.loop = partial(frame.code.loop, is_slow=True)
        self.root = Scope(frame, kernel)
        self.wanted = [*(store.value for store in kernel.stores), *kernel.checks]

    def write(self) -> None:
        cut, frame, code, ahead = self.cut, self.frame, self.code, self.ahead
        self.root.hoist(store.value for store in self.kernel.stores)
        with self.loop(*self._share(frame.parameter("chunk", I64), cut.chunks, cut.units)) as unit:
            block_number, group = code.divide(unit, self._number(cut.groups))
            at, first_column, stop = self._locate(block_number)
            columns = code.minimum(stop, self._extents([cut.along])[0]) - first_column
            first_tile, last_tile = self._share(group, cut.groups, cut.tiles)
            with self.loop(0, self.all_steps, per_block := self._number(cut.steps)) as step:
                source = self._element(cut.vectors, {**at, cut.along: first_column, cut.first_sum: step})
                block = _Block(source, first_column, columns, step, code.minimum(per_block, self.all_steps - step))
                following = self._following(unit, block) if ahead.next_block else source
                if cut.packs:
                    block = self._pack(block, block_number * self.all_steps + step)
                self.strip_start.set(code.constant(-cut.strip))
                with self.loop(first_tile, last_tile) as tile:
                    sums = memory.advance(frame.parameter("scratch"), BOOL, self._number(cut.sums_start))
                    sums = memory.advance(sums, self.dtype, dot([tile - first_tile], [self._number(cut.tile_spacing)]))
                    lists = {}
                    if patch := ahead.next_block:
                        lists[False] = Wishes(frame, patch.length, ahead.calls)
                        lists[False].add(patch, following, tile - first_tile)
                    self._multiply(at, tile, block, sums, lists)

    def _locate(self, block_number: Integer) -> tuple[dict[int, Integer], Integer, Integer]:
        """A block's positions in the batch loops, its first column, and where its last panel ends."""
        cut = self.cut
        *positions, number = unravel(self.code, block_number, [*self._extents(cut.batches), self._number(cut.blocks)])
        first, stop = (panel * self.tile.columns for panel in self._share(number, cut.blocks, cut.panels))
        return dict(zip(cut.batches, positions)), first, stop

    def _following(self, unit: Integer, block: _Block) -> Register:
        """Where the block starts that is read after this one."""
        cut, code = self.cut, self.code
        number = code.minimum(unit + 1, self._number(cut.units - 1))
        at, first_column, _ = self._locate(code.divide(number, self._number(cut.groups))[0])
        further = cut.right.advance(
            block.source, dot([block.steps], [self.frame.size(cut.vectors.strides[cut.first_sum])])
        )
        return self._is_last(block).select(self._element(cut.vectors, {**at, cut.along: first_column}), further)

    def _is_last(self, block: _Block) -> Register:
        return self.code.integer(block.step + block.steps).equals(self.all_steps)

    def _number(self, number: int) -> Integer:
        """A size whose being small does not change the code."""
        return self.frame.size(number) if self.frame.specialize else self.frame.passed(number)

    def _share(self, part: Integer, parts: int, count: int) -> tuple[Integer, Integer]:
        """The start and stop of one of so many nearly equal parts."""
        if assumed(parts, 0) == 1 and self.frame.specialize:
            return 0, self._number(count)
        whole, divisor = self.code.integer(self._number(count)), self._number(parts)
        return whole * part // divisor, whole * (part + 1) // divisor

    def _extents(self, loops: list[int]) -> list[Integer]:
        return [self.frame.size(self.cut.core.extents[loop]) for loop in loops]

    def _element(self, operand: Access, at: dict[int, Integer]) -> Register:
        offset = dot(list(at.values()), [self.frame.size(operand.strides[loop]) for loop in at])
        return memory.advance(self.frame.pointer(operand), dtype_of(operand), offset)

    def _inside(self, scope: Scope, loop: int | None, position: Integer, lanes: Lanes = SCALAR) -> Scope:
        """The kernel's scope at one position of a loop of the core."""
        run = [] if loop is None else self.cut.runs[loop]
        extents = [self.frame.size(self.kernel.extents[own]) for own in run]
        for own, place in zip(run, unravel(self.code, position, extents)):
            scope = scope.inside(own, place, lanes if own == run[-1] else SCALAR)
        return scope

    def _pack(self, block: _Block, identity: Integer) -> _Block:
        """Pack a block, unless this thread's scratch memory still holds it."""
        cut, frame, code, tile = self.cut, self.frame, self.code, self.tile
        across = cut.vectors.strides[cut.along]
        pack = frame.link(packer(frame.target, frame.specialize, tile, cut.right, across, self._terms(cut.vectors)))
        header = frame.parameter("scratch")
        packed = memory.advance(header, BOOL, SCRATCH_HEADER)
        with code.when(memory.load(header, I64).differs(identity)):
            memory.store(header, I64, code.integer(identity))
            with self.loop(0, block.columns, tile.columns) as column:
                start = cut.right.advance(block.source, dot([column], [frame.size(across)]))
                frame.call(pack, start, self._panel(packed, column), block.columns - column, self._count(block))
        return block._replace(source=packed)

    def _terms(self, operand: Access) -> Terms:
        return Terms(self.cut.inner, operand.strides[self.cut.first_sum :], self.cut.odd)

    def _count(self, block: _Block) -> Integer:
        """The elements that a block has along the first summed loop."""
        if self.cut.inner or not self.cut.paired:
            return block.steps
        if self.cut.odd is None:
            return block.steps * 2
        return self.code.minimum(block.steps * 2, self._number(self.cut.odd) - block.step * 2)

    def _panel(self, source: Register, column: Integer) -> Register:
        cut = self.cut
        if not cut.packs:
            return cut.right.advance(source, dot([column], [cut.vectors.strides[cut.along]]))
        return memory.advance(source, self.dtype, dot([column], [self._number(cut.panel_size // self.tile.columns)]))

    def _copy_rows(self, source: Register, rows: int, row_stride: int, block: _Block) -> tuple[Register, int, Sizes]:
        """Copy a tile's scalars as cells, in the order that they have. Gives their place, and their strides there."""
        cut, frame, terms = self.cut, self.frame, self._terms(self.cut.scalars)
        settings = frame.target, frame.specialize, replace(cut.row_tile, rows=rows), cut.left, row_stride, terms
        if cut.left.is_contiguous(terms.strides[-1]) and row_stride != 1:
            routine, strides = row_copier(*settings, cut.row_pitch), (cut.row_pitch, dense_strides((1, *cut.inner)))
        else:
            routine, strides = packer(*settings, rows), (1, panel_strides(cut.row_tile, cut.inner))
        copy = memory.advance(frame.parameter("scratch"), BOOL, self._number(cut.rows_start))
        frame.call(frame.link(routine), source, copy, rows, self._count(block))
        return copy, *strides

    def _in_strip(self, source: Register, top: Integer, block: _Block) -> tuple[Register, int, Sizes]:
        """The same, from a copy that the tiles above may have made. The last strip ends with the last row."""
        cut, frame, code, start = self.cut, self.frame, self.code, self.strip_start
        pack = frame.link(packer(frame.target, True, cut.row_tile, cut.left, 1, self._terms(cut.scalars), cut.strip))
        copy = memory.advance(frame.parameter("scratch"), BOOL, self._number(cut.rows_start))
        with code.when(code.integer(top).equals(0) | (start.get() + (cut.strip - cut.tile.rows) < top)):
            start.set(code.integer(code.minimum(top, cut.rows - cut.strip)))
            frame.call(pack, cut.left.advance(source, start.get() - top), copy, cut.strip, self._count(block))
        return memory.advance(copy, self.dtype, top - start.get()), 1, panel_strides(cut.row_tile, cut.inner)

    def _multiply(
        self, at: dict[int, Integer], number: Integer, block: _Block, sums: Register, lists: dict[bool, Wishes]
    ) -> None:
        """One tile of rows against a block, and after the last terms the rest of the kernel.

        Its `lists` of wishes go by whether they are to be written.
        """
        cut, frame, code, tile, ahead = self.cut, self.frame, self.code, self.tile, self.ahead
        *positions, down = unravel(code, number, [*self._extents(cut.repeats), self._number(cut.tiles_down)])
        at, scope = {**at, **dict(zip(cut.repeats, positions))}, self.root
        for loop, position in at.items():
            scope = self._inside(scope, loop, position)
        # The last tile moves up to end with the last row, and so repeats a few.
        first_row = down * tile.rows
        top = code.minimum(first_row, self._number(larger(cut.rows - tile.rows, 0)))
        bottom = code.minimum(top + tile.rows, self._number(cut.rows)) if varies(cut.rows) else top + tile.rows
        corner = {**at, cut.first_sum: block.step} | ({} if cut.down is None else {cut.down: top})
        scalars = self._element(cut.scalars, corner)
        left = cut.scalars.strides[cut.first_sum :]
        right = panel_strides(tile, cut.inner) if cut.packs else cut.vectors.strides[cut.first_sum :]
        row_stride = 0 if cut.down is None else cut.scalars.strides[cut.down]
        cells = Factor(self.dtype, self.dtype)
        factors = cells if cut.copies_rows else cut.left, cells if cut.packs else cut.right
        reading = cut.ragged, factors, 1 if cut.packs else cut.vectors.strides[cut.along], cut.paired
        if ahead.behind:
            lists[True] = self._wishes_behind(self._inside(scope, cut.down, top), block)
        prefetching = tuple(lists), ahead.looks_down

        def multiply(tile: Tile, scalars: Register, sums: Register) -> None:
            between, strides = row_stride, left
            if cut.strip > cut.tile.rows:
                scalars, between, strides = self._in_strip(scalars, top, block)
            elif cut.copies_rows:
                scalars, between, strides = self._copy_rows(scalars, tile.rows, row_stride, block)
            routine = frame.link(
                multiplier(
                    frame.target, frame.specialize, tile, between, cut.inner, strides, right, *reading, *prefetching
                )
            )
            with self.loop(0, block.columns, tile.columns) as column:
                panel, place = self._panel(block.source, column), memory.advance(sums, self.dtype, column)
                first, steps = self._needed_steps(corner, block, column)
                skipped = [dot([first], [frame.size(own[0])]) if cut.core.needed else 0 for own in (strides, right)]
                operands = map(Factor.advance, factors, (scalars, panel), skipped)
                sizes = self.pitch, steps, block.step, block.columns - column
                terms = dot([steps], [frame.size(prod(cut.inner))]) if lists else 0
                wishes = [word for one in lists.values() for word in one.of_call(column // tile.columns, terms)]
                if self.errands:
                    self.errands.run()
                frame.call(routine, *operands, place, *sizes, *wishes)

        if varies(cut.rows):  # they may be fewer than a tile's
            with code.when(code.integer(bottom) >= tile.rows):
                multiply(tile, scalars, sums)
            with code.when(code.integer(bottom) < tile.rows), self.loop(0, bottom) as row:
                own = cut.left.advance(scalars, dot([row], [frame.size(row_stride)]))
                multiply(replace(tile, rows=1), own, memory.advance(sums, self.dtype, row * self.pitch))
        else:
            multiply(tile, scalars, sums)
        with (
            code.when(self._is_last(block)),
            self.loop(first_row, bottom) as row,
        ):
            line = memory.advance(sums, self.dtype, (row - top) * self.pitch - block.first_column)
            self._finish(self._inside(scope, cut.down, row), line, block)

    def _needed_steps(self, corner: dict[int, Integer], block: _Block, column: Integer) -> tuple[Integer, Integer]:
        """The first of a block's steps that a tile needs, and their number. That is never 0, so that it has sums."""
        cut, code, size = self.cut, self.code, self.frame.size
        if (needed := cut.core.needed) is None:
            return 0, block.steps
        corner, slope = {**corner, cut.along: block.first_column + column}, needed.strides[cut.first_sum]
        spans = {cut.down: cut.tile.rows, cut.along: cut.tile.columns}
        spans.update(enumerate(cut.inner, cut.first_sum + 1))
        rises = [larger(stride, 0) * (spans.get(loop, 1) - 1) for loop, stride in enumerate(needed.strides)]
        highest = code.integer(size(needed.offset + sum(rises) + cut.paired))  # at the block's first step
        highest += dot(list(corner.values()), [size(needed.strides[loop]) for loop in corner])
        if slope > 0:
            first = code.minimum((highest < 0).select(-highest // size(slope), 0), block.steps - 1)
            return first, block.steps - first
        steps = code.minimum(highest // size(-slope) + 1, block.steps) if slope else block.steps
        return 0, (highest < 0).select(1, steps)

    def _wishes_behind(self, top_row: Scope, block: _Block) -> Wishes:
        """What the rest of the kernel touches for one tile. No other thread does, so all of it is fetched to write."""
        behind = self.ahead.behind
        wishes = Wishes(self.frame, sum(patch.length for patch in behind.values()), self.ahead.calls)
        with self.code.when(self._is_last(block)):
            corner = self._inside(top_row, self.cut.along, block.first_column)
            for access, patch in behind.items():
                wishes.add(patch, corner.address(access, dtype_of(access))[0])
        return wishes

    def _finish(self, scope: Scope, line: Register, block: _Block) -> None:
        """Run the rest of the kernel on one row of sums."""
        cut, start = self.cut, block.first_column
        scope.hoist(self.wanted)
        # A long formula waits on its own results, unless it works on several registers at once.
        width = self.tile.lanes
        if total_cost(self.kernel.code) > _LONG_FORMULA and self.frame.specialize:
            even = gcd(self.tile.columns, assumed(self.kernel.extents[cut.runs[cut.along][-1]], 1))
            width = max(width, even if even % width == 0 and not varies(*self.kernel.extents) else gcd(4 * width, even))
        for column, lanes in vectors(self.code, start, start + block.columns, self._extents([cut.along])[0], width):
            inner = self._inside(scope, cut.along, column, lanes)
            inner.values[cut.total] = memory.load(
                memory.advance(line, self.dtype, column), self.dtype, lanes_for(width)
            )
            for position in self.wanted:
                inner.value(position)
            inner.store(self.kernel.stores)
