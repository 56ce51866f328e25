"""Reductions down long columns. Memory is read row by row, into a row of totals in scratch memory."""

from collections.abc import Iterator
from contextlib import ExitStack
from math import prod

from ....compiler.costs import total_cost
from ....compiler.ir import Kernel
from ....compiler.loops import RUN, has_long_columns
from ....compiler.rows import plan_row
from ....dtypes import FLOATS
from ....primitives.values import NumpyDtype
from ....shapes.varying import assumed, larger, smaller
from ...llvm import memory
from ...llvm.code import BOOL, F64, Integer, Register, Variable
from ...llvm.conversions import convert, in_registers
from ...llvm.loop_shapes import ceiling, lanes_for, vectors
from ...llvm.operations import fold, identity
from ...llvm.scope import Scope
from .chunks import Units, chunk_count
from .frame import SCRATCH_HEADER, CpuFrame, Emitted
from .streams import LIGHT, distant_loads, long_width, native_width

_WIDEST_BLOCK = 2048  # columns, whose totals then stay in the nearest cache
_NARROWEST_BLOCK = 256
_LONG = 30  # a cheaper formula waits on memory
_AHEAD = 4096  # bytes, at least
_TOTALS_BYTES = 8 * _WIDEST_BLOCK


def folds_rows(kernel: Kernel) -> bool:
    """Whether a kernel that is not tiled is one for this module."""
    plain = not (kernel.may_raise or kernel.scatters)
    return plain and has_long_columns(kernel.extents, kernel.reduced) and len(plan_row(kernel).passes) <= 1


def emit_columns(kernel: Kernel, frame: CpuFrame, threads: int) -> Emitted:
    """Write a kernel that `folds_rows`."""
    code, extents, cost = frame.code, kernel.extents, total_cost(kernel.code)
    *outer, along = kernel.kept_loops
    native, lines = native_width(kernel, frame), [extents[loop] for loop in outer]
    scope, down = Scope(frame, kernel), kernel.reduced_loops[-1]
    is_light = cost <= LIGHT and assumed(extents[along], _WIDEST_BLOCK) >= 16 * native
    width = 4 * native if is_light else long_width(scope, along, cost, native) if cost >= _LONG else native
    wanted = chunk_count(kernel.size * (cost + 2) / 2 / native, threads)
    block = ceiling(extents[along], ceiling(smaller(wanted, threads), prod(lines)))
    narrowest = _NARROWEST_BLOCK // 4 if outer else _NARROWEST_BLOCK
    block = ceiling(smaller(larger(block, narrowest), _WIDEST_BLOCK), width) * width
    units = Units(lines, [ceiling(extents[along], block)], wanted)

    for at in distant_loads(kernel):  # what is asked for ahead is the same place in the next rows
        run = RUN * kernel.code[at].detail.strides[down] * kernel.code[at].dtype.itemsize
        scope.ahead[at] = frame.size(run * ceiling(_AHEAD, max(abs(assumed(run, _AHEAD)), 1)))
    scope.hoist(range(len(kernel.code)))
    with units.of_this_chunk(frame) as (*positions, number):
        for loop, position in zip(outer, positions):
            scope = scope.inside(loop, position)
        left = number * (length := frame.passed(block))
        totals = _Totals(kernel, frame, left, code.minimum(left + length, frame.size(extents[along])), width)
        totals.clear()
        totals.fold_all_rows(scope)
        totals.finish(scope)
    return Emitted(frame.finish(), units.chunks, SCRATCH_HEADER + _TOTALS_BYTES * len(totals.folds))


class _Totals:
    """For the columns from `left` to `right`, a row of totals for each of a kernel's reductions."""

    def __init__(self, kernel: Kernel, frame: CpuFrame, left: Integer, right: Integer, width: int) -> None:
        self.kernel, self.frame, self.code = kernel, frame, frame.code
        self.left, self.right, self.whole = left, right, lanes_for(width)
        self.width = width
        self.folds = {at: one for at, one in enumerate(kernel.code) if one.operation == "reduce"}
        self.terms = {at: in_registers(kernel.code[one.arguments[0]].dtype) for at, one in self.folds.items()}
        self.dtypes = {
            at: F64 if self.folds[at].detail == "sum" and dtype in FLOATS else dtype for at, dtype in self.terms.items()
        }

    def clear(self) -> None:
        with self.code.loop(0, self.right - self.left, self.width) as offset:
            for at, place in self._places(offset).items():
                memory.store(place, self.dtypes[at], self._identity(at, self.dtypes[at]), self.whole)

    def fold_all_rows(self, scope: Scope) -> None:
        *slow, down = self.kernel.reduced_loops
        code, size, extents = self.code, self.frame.size, self.kernel.extents
        with ExitStack() as loops:
            for loop in slow:
                scope = scope.inside(loop, loops.enter_context(code.loop(0, size(extents[loop]))))
            top = loops.enter_context(code.loop(0, size(extents[down]), RUN))
            bottom = code.minimum(top + RUN, size(extents[down]))
            for inner, places in self._each_vector(scope):
                partial = self._folded(inner, down, top, bottom)
                for at, place in places.items():
                    dtype = self.dtypes[at]
                    total = memory.load(place, dtype, self.whole)
                    total = fold(self.folds[at].detail, total, convert(partial[at].get(), dtype))
                    memory.store(place, dtype, total, self.whole)

    def finish(self, scope: Scope) -> None:
        """Run the rest of the kernel on the totals."""
        for inner, places in self._each_vector(scope):
            for at, place in places.items():
                inner.values[at] = convert(memory.load(place, self.dtypes[at], self.whole), self.folds[at].dtype)
            inner.store(self.kernel.outer_stores)

    def _folded(self, scope: Scope, down: int, top: Integer, bottom: Integer) -> dict[int, Variable]:
        """One vector of a few rows, folded in registers."""
        stores = self.kernel.inner_stores
        scope.hoist([*(one.arguments[0] for one in self.folds.values()), *(store.value for store in stores)])
        partial = {at: Variable(self._identity(at, dtype).spread(self.whole.width)) for at, dtype in self.terms.items()}
        with self.code.loop(top, bottom) as row:
            element = scope.inside(down, row)
            for at, one in self.folds.items():
                partial[at].set(fold(one.detail, partial[at].get(), element.value(one.arguments[0])))
            element.store(stores)
        return partial

    def _identity(self, at: int, dtype: NumpyDtype) -> Register:
        return self.code.constant(identity(self.folds[at].detail, dtype), dtype)

    def _places(self, offset: Integer) -> dict[int, Register]:
        starts = (SCRATCH_HEADER + _TOTALS_BYTES * number for number in range(len(self.folds)))
        rows = (memory.advance(self.frame.parameter("scratch"), BOOL, start) for start in starts)
        return {at: memory.advance(row, self.dtypes[at], offset) for at, row in zip(self.folds, rows)}

    def _each_vector(self, scope: Scope) -> Iterator[tuple[Scope, dict[int, Register]]]:
        along = self.kernel.kept_loops[-1]
        extent = self.frame.size(self.kernel.extents[along])
        for column, lanes in vectors(self.code, self.left, self.right, extent, self.width):
            yield scope.inside(along, column, lanes), self._places(column - self.left)
