"""Scatters that accumulate whole rows, as a sum over segments does.

If the indices turn out to be sorted, no row comes back later: threads share the work, and a row's updates meet in
registers. If not, one thread does it all. Either way a row takes its updates in their order.
"""

from collections.abc import Callable

from ....compiler.costs import total_cost
from ....compiler.ir import Kernel
from ....compiler.rows import variations
from ....shapes.varying import typical
from ...llvm import memory
from ...llvm.code import I64, Integer, Register, Variable, dot
from ...llvm.loop_shapes import ceiling, vectors
from ...llvm.memory import Lanes
from ...llvm.operations import apply, fold_lanes
from .chunks import chunk_count
from .frame import SCRATCH_HEADER, CpuFrame, Emitted
from .streams import native_width, prefetching_scope

_LONGEST_RUN = 16  # updates, whose rows are read side by side


def accumulates_rows(kernel: Kernel, frame: CpuFrame) -> bool:
    """Whether a kernel that is not tiled is one for this module: a loop over indices, and one along long rows."""
    if not kernel.scatters or kernel.may_raise or kernel.unrolled or len(kernel.extents) != 2:
        return False
    store, varies = kernel.stores[0], variations(kernel)
    is_row = store.access.strides == (0, 1) and not any(varies[at] >> 1 & 1 for at, _ in store.access.indirect)
    return bool(store.accumulate) and is_row and typical(kernel.extents[1]) >= 4 * native_width(kernel, frame)


def emit_scatter(kernel: Kernel, frame: CpuFrame, threads: int) -> Emitted:
    """Write a kernel that `accumulates_rows`."""
    writer, code = _Writer(kernel, frame), frame.code
    cycles = typical(kernel.size) * (total_cost(kernel.code) + 3) / 2 / writer.native
    chunks, count = min(chunk_count(cycles, threads), threads), writer.count  # each reads all the indices
    chunk, part = frame.parameter("chunk", I64), frame.passed(ceiling(kernel.extents[0], chunks))
    is_sorted = writer.first_break(1, count, Register.__ge__) >= count
    with code.when(is_sorted):
        cuts = (chunk > 0).select(chunk * part, 1), (chunk + 1) * part
        first, last = (writer.first_break(code.minimum(cut, count), count, Register.equals) for cut in cuts)
        writer.in_runs((chunk > 0).select(first, 0), last)
    with code.when(~is_sorted & chunk.equals(0)):
        writer.one_by_one()
    return Emitted(frame.finish(), chunks, SCRATCH_HEADER)


class _Writer:
    def __init__(self, kernel: Kernel, frame: CpuFrame) -> None:
        self.kernel, self.frame, self.code, self.store = kernel, frame, frame.code, kernel.stores[0]
        self.count, self.along = map(frame.size, kernel.extents)
        self.native, self.everything = native_width(kernel, frame), range(len(kernel.code))
        self.root = prefetching_scope(kernel, frame)
        self.root.hoist(self.everything)

    def _row(self, update: Integer, lanes: Lanes) -> Register:
        scope, indirect = self.root.inside(0, update, lanes), self.store.access.indirect
        positions, strides = [scope.value(at) for at, _ in indirect], [self.frame.size(by) for _, by in indirect]
        return self.code.integer(dot(positions, strides))

    def first_break(self, start: Integer, stop: Integer, follows: Callable[[Register, Register], Register]) -> Register:
        """The first update from `start` on whose row does not follow that of the one before it, or `stop`."""
        code, position = self.code, Variable(self.code.integer(start))
        with code.repeat() as leave:
            leave((at := position.get()) >= stop)
            lanes = Lanes(self.native, code.minimum(code.integer(stop) - at, self.native))
            breaks = ~(follows(self._row(at, lanes), self._row(at - 1, lanes)) & lanes.mask(code))
            with code.when(found := code.any(breaks)):
                position.set(at + fold_lanes("min", breaks.select(code.vector(range(self.native), I64), self.native)))
            leave(found)
            position.set(at + self.native)
        return position.get()

    def in_runs(self, begin: Register, end: Register) -> None:
        code, store, dtype = self.code, self.store, self.kernel.code[self.store.value].dtype
        position = Variable(begin)
        with code.repeat() as leave:
            leave((top := position.get()) >= end)
            bottom = self.first_break(top + 1, code.minimum(top + _LONGEST_RUN, end), Register.equals)
            for column, lanes in vectors(code, 0, self.along, self.along, 4 * self.native):
                pointer, _, _ = self.root.inside(0, top).inside(1, column, lanes).address(store.access, dtype)
                total = Variable(memory.load(pointer, dtype, lanes))
                with code.loop(top, bottom) as update:
                    term = self.root.inside(0, update).inside(1, column, lanes).value(store.value)
                    total.set(apply(store.accumulate, dtype, [total.get(), term]))
                memory.store(pointer, dtype, total.get(), lanes)
            position.set(bottom)

    def one_by_one(self) -> None:
        with self.code.loop(0, self.count) as update:
            (scope := self.root.inside(0, update)).hoist(self.everything)
            for column, lanes in vectors(self.code, 0, self.along, self.along, self.native):
                scope.inside(1, column, lanes).store([self.store])
