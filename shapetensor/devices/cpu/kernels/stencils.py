"""Stencils. A block of neighbouring sums stays in registers, and each vector is loaded once for all that need it."""

from contextlib import ExitStack
from itertools import product
from math import prod

from ....compiler.costs import total_cost
from ....compiler.ir import Access, Kernel
from ....shapes.varying import assumed, divides, typical, varies
from ...llvm import memory
from ...llvm.code import BOOL, Integer, Register, Variable, dot
from ...llvm.conversions import convert
from ...llvm.loop_shapes import ceiling, lanes_for, vectors
from ...llvm.memory import Lanes
from ...llvm.scope import Scope
from ...llvm.transcendental import fma
from .chunks import Units, chunk_count
from .frame import SCRATCH_HEADER, CpuFrame, Emitted
from .streams import long_width

_MOST_SUMS = 14
_MOST_TAPS = 7  # of the last summed loop, that are written out
_LONG_FORMULA = 30
_LONGEST_CHAIN = 256  # terms that are added one after the other


def emit_stencil(
    kernel: Kernel, frame: CpuFrame, threads: int, windows: Access, factors: Access, total: int
) -> Emitted:
    """Write a kernel that has `stencil_operands`."""
    writer = _Writer(kernel, frame, windows, factors, total)
    chunks = writer.write(threads)
    return Emitted(frame.finish(), chunks, SCRATCH_HEADER + _MOST_SUMS * writer.width * writer.dtype.itemsize)


class _Writer:
    def __init__(self, kernel: Kernel, frame: CpuFrame, windows: Access, factors: Access, total: int) -> None:
        self.kernel, self.frame, self.code = kernel, frame, frame.code
        self.windows, self.factors, self.total = windows, factors, total
        self.dtype = kernel.code[kernel.code[total].arguments[0]].dtype
        self.whole = Lanes(frame.target.vector_bytes // self.dtype.itemsize)
        *self.outer, self.along = kernel.kept_loops
        *self.slow, self.inner = kernel.reduced_loops
        self.taps = kernel.extents[self.inner] if kernel.extents[self.inner] <= _MOST_TAPS else _MOST_TAPS // 2 + 1
        self.block = self._block()
        self.cells = list(product(*map(range, self.block.values())))
        self.sums = memory.advance(frame.parameter("scratch"), BOOL, SCRATCH_HEADER)
        self.root, self.width = Scope(frame, kernel), self.whole.width  # in which the rest of the kernel runs
        if frame.specialize and (cost := total_cost(kernel.code)) >= _LONG_FORMULA:
            wide = long_width(self.root, self.along, cost, self.width)
            self.width = wide if assumed(kernel.extents[self.along], 1) % wide == 0 else self.width

    def _block(self) -> dict[int, int]:
        """How many results along each loop share the factors: some of one loop, and perhaps all of another."""
        extents, strides = self.kernel.extents, self.windows.strides
        most = min(_MOST_SUMS, self.frame.target.vector_registers - 1 - self.taps)
        free = [loop for loop in self.outer if not self.factors.strides[loop]]
        if not free:
            return {}
        down = min(
            free, key=lambda loop: (not divides(strides[self.inner] or 1, strides[loop]), typical(strides[loop]))
        )
        if varies(extents[down]):
            return {down: 4 if extents[down] >= 4 else 1}
        if not self.frame.specialize and extents[down] > most:  # one height saves compilations
            return {down: min(most, 8)}
        count = ceiling(extents[down], ceiling(extents[down], most))
        across = [loop for loop in free if loop != down and assumed(extents[loop], most + 1) * count <= most][-1:]
        return {**{loop: extents[loop] for loop in across}, down: count}

    def write(self, threads: int) -> int:
        """Write the kernel, and return the number of chunks."""
        kernel, code, size, width = self.kernel, self.code, self.frame.size, self.width
        extents, lines = kernel.extents, [loop for loop in self.outer if loop not in self.block]
        results = prod(extents[loop] for loop in kernel.kept_loops)
        wanted = chunk_count((kernel.size + results * total_cost(kernel.code)) / 2 / self.whole.width, threads)
        blocks = [ceiling(extents[loop], count) for loop, count in self.block.items()]
        parts = ceiling(wanted, prod(blocks) * prod(extents[loop] for loop in lines))
        run = ceiling(extents[self.along], parts * width) * width
        units = Units([extents[loop] for loop in lines], [*blocks, ceiling(extents[self.along], run)], wanted)

        scope = self.root
        scope.hoist(store.value for store in kernel.stores)
        with units.of_this_chunk(self.frame) as (*positions, part):
            for loop, position in zip(lines, positions):
                scope = scope.inside(loop, position)
            firsts = {loop: at * self.block[loop] for loop, at in zip(self.block, positions[len(lines) :])}
            # The last block moves back to end with the last result, and so repeats a few sums.
            corner = {
                loop: code.minimum(first, size(extents[loop]) - self.block[loop]) for loop, first in firsts.items()
            }
            start = part * (length := self.frame.passed(run))
            stop = code.minimum(start + length, size(extents[self.along]))
            for column, lanes in vectors(code, start, stop, size(extents[self.along]), width):
                inner = scope.inside(self.along, column, lanes)
                with code.loop(0, width, self.whole.width) as offset:
                    at = {**inner.positions, **corner, self.along: column + offset}
                    self._add_up(at, lanes if width == self.whole.width else self.whole, offset)
                self._finish(inner, firsts, corner)
        return units.chunks

    def _add_up(self, at: dict[int, Integer], lanes: Lanes, offset: Integer) -> None:
        """Leave one vector of a block's sums in scratch memory."""
        kernel, code, size = self.kernel, self.code, self.frame.size
        zero = code.constant(0, self.dtype).spread(self.whole.width)
        totals, first_place = [Variable(zero) for _ in self.cells], memory.advance(self.sums, self.dtype, offset)
        places = [memory.advance(first_place, self.dtype, cell * self.width) for cell in range(len(totals))]
        is_long = prod(kernel.extents[loop] for loop in kernel.reduced_loops) > _LONGEST_CHAIN
        for place in places * is_long:
            memory.store(place, self.dtype, zero, self.whole)

        def put_away() -> None:
            for total, place in zip(totals, places):
                earlier = memory.load(place, self.dtype, self.whole) if is_long else None
                memory.store(place, self.dtype, total.get() if earlier is None else earlier + total.get(), self.whole)
                total.set(zero)

        rest = kernel.extents[self.inner] % self.taps
        even = size(kernel.extents[self.inner] - rest)
        with ExitStack() as loops:
            at = at | {loop: loops.enter_context(code.loop(0, size(kernel.extents[loop]))) for loop in self.slow}
            chain = max(_LONGEST_CHAIN // self.taps, 1) * self.taps
            with code.loop(0, even, chain) as first:
                with code.loop(first, code.minimum(first + chain, even), self.taps) as tap:
                    self._multiply(totals, at | {self.inner: tap}, self.taps, lanes)
                if is_long:
                    put_away()
            if varies(rest):
                with code.loop(even, size(kernel.extents[self.inner]), may_be_empty=True) as tap:
                    self._multiply(totals, at | {self.inner: tap}, 1, lanes)
            elif rest:
                self._multiply(totals, at | {self.inner: even}, rest, lanes)
        put_away()

    def _multiply(self, totals: list[Variable], at: dict[int, Integer], taps: int, lanes: Lanes) -> None:
        """Add so many terms to each sum, in their order."""
        size, strides = self.frame.size, self.windows.strides

        def load(operand: Access, start: Register, offset: int) -> Register:
            place = memory.advance(start, self.dtype, size(offset))
            if not operand.strides[self.along]:
                return memory.load(place, self.dtype).spread(lanes.width)
            return memory.load(place, self.dtype, lanes, size(operand.strides[self.along]))

        windows, factors = (self._element(operand, at) for operand in (self.windows, self.factors))
        weights = [load(self.factors, factors, tap * self.factors.strides[self.inner]) for tap in range(taps)]
        uses: dict[int, list[tuple[Variable, Register]]] = {}
        for tap, (cell, total) in product(range(taps), zip(self.cells, totals)):
            offset = tap * strides[self.inner] + sum(place * strides[loop] for loop, place in zip(self.block, cell))
            uses.setdefault(offset, []).append((total, weights[tap]))
        for offset in sorted(uses, key=typical):
            vector = load(self.windows, windows, offset)
            for total, weight in uses[offset]:
                total.set(fma(vector, weight, total.get()))

    def _finish(self, scope: Scope, firsts: dict[int, Integer], corner: dict[int, Integer]) -> None:
        """Run the rest of the kernel on the block's sums."""
        scope.hoist(store.value for store in self.kernel.stores)
        number: Integer = 0
        with ExitStack() as loops:
            for loop, count in self.block.items():
                position = loops.enter_context(self.code.loop(firsts[loop], corner[loop] + count))
                scope, number = scope.inside(loop, position), number * count + position - corner[loop]
            total = memory.load(
                memory.advance(self.sums, self.dtype, number * self.width), self.dtype, lanes_for(self.width)
            )
            scope.values[self.total] = convert(total, self.kernel.code[self.total].dtype)
            scope.store(self.kernel.stores)

    def _element(self, operand: Access, at: dict[int, Integer]) -> Register:
        offset = dot(list(at.values()), [self.frame.size(operand.strides[loop]) for loop in at])
        return memory.advance(self.frame.pointer(operand), self.dtype, offset)
