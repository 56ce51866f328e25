"""A loop, with the loops and branches inside it, as one routine.

Small kernels are written into it, and small buffers are its own variables, so a round on a few numbers stays in
registers. It calls the other steps, through a table that points to their buffers.
"""

from collections.abc import Mapping, Sequence
from math import ceil, prod

from ....compiler.costs import cost_of, total_cost
from ....compiler.ir import Access, Buffer, Kernel, Loop, Role, Window
from ....compiler.loops import vector_loop
from ....compiler.memory import ALIGNMENT, Work
from ....compiler.rows import variations
from ....primitives.elementwise import real_dtype
from ....shapes.varying import assumed, larger, typical, varies
from ...llvm import memory
from ...llvm.code import BOOL, I64, POINTER, Integer, Register, Variable, dot
from ...llvm.loop_shapes import power_of_two_from
from ...table import ARENA, AXIS_SIZE, FAILED, WILD_INDEX
from ..target import Target
from .batches import is_batch
from .frame import SCRATCH_HEADER, CpuFrame, Emitted, Routine, buffers_of
from .running_totals import is_scan
from .streams import write_streaming

_MOST_INLINE = 512  # iterations
_MOST_UNROLLED = 256  # the cost of what is written more than once
_SHORT = 8  # a loop below this gains less from vectors than it loses by keeping its operands in memory
_LARGEST_VARIABLE = 256  # bytes
_MOST_VARIABLES = 256
_PATIENCE = 1 << 26  # cycles between two looks for Ctrl-C


class Pause:
    """A step that calls Python for nothing, since Python handles signals whenever it runs a function."""

    may_raise = True

    def reads(self) -> list[Buffer]:
        return []

    writes = reads


def cycles_of(step: Work) -> float:
    """A rough time for one step. Of a loop it leaves out the rounds."""
    if not isinstance(step, Kernel):
        return sum(map(cycles_of, getattr(step, "members", ()))) + 100
    return step.size * (1 if step.tiled else total_cost(step.code) + 2) / 32 + 4


def is_tiny(kernel: Kernel) -> bool:
    """Whether a kernel in a loop is best `unrolled`."""
    if varies(kernel.size) and not any(kernel.reduced):  # only a sum could tell
        return False
    is_short = not kernel.extents or kernel.extents[vector_loop(kernel)] < _SHORT
    repeats = [prod(n for loop, n in enumerate(kernel.extents) if bits >> loop & 1) for bits in variations(kernel)]
    cost = sum(cost_of(one.operation) * count for one, count in zip(kernel.code, repeats) if count > 1)
    return is_short and kernel.size > 0 and cost + kernel.size <= _MOST_UNROLLED


def emit_loop(loop: Loop, bodies: Mapping[Loop, Sequence[Work]], target: Target, *, attends: bool) -> Emitted:
    """Write a loop, given the steps of each body. One that `attends` to signals must run on Python's thread."""
    frame = _Frame(loop, bodies, target, attends)
    frame.write(loop)
    return Emitted(frame.finished(), 1, frame.scratch_bytes)


class _Frame(CpuFrame):
    def __init__(self, loop: Loop, bodies: Mapping[Loop, Sequence[Work]], target: Target, attends: bool) -> None:
        super().__init__(target, True, {(buffer, 0): 0 for buffer in buffers_of(loop)})
        self._bodies, self._attends = bodies, attends
        self._places = {one: (CpuFrame.pointer(self, Access(one, 0, ())), 0) for one in buffers_of(loop)}
        self._end, self._spent = self.code.label(), Variable(self.code.constant(0))
        self._table, self._most_slots = Register(self.code, "%inner", POINTER), 0
        self._variables: set[Buffer] = set()
        self.scratch_bytes = SCRATCH_HEADER

    def finished(self) -> Routine:
        code = self.code
        code.line(f"br label %{self._end}")
        code.start(self._end)
        with code.at_entry():
            code.line(f"{self._table.name} = alloca [{ARENA + self._most_slots} x i64], align {ALIGNMENT}")
            memory.store(memory.advance(self._table, I64, FAILED), I64, code.constant(0))
        return self.finish()

    def _address(self, buffer: Buffer, offset: Integer = 0) -> Register:
        base, start = self._places[buffer.alias or buffer]
        return memory.advance(base, BOOL, offset * buffer.dtype.itemsize + self.size(start))

    def pointer(self, access: Access) -> Register:
        assert access.buffer is not None
        return memory.advance(self._address(access.buffer), real_dtype(access.buffer.dtype), self.size(access.offset))

    def report_index(self, index: Register, size: Integer) -> None:
        super().report_index(index, size)
        self.code.leave(self._end)

    def _variable(self, buffer: Buffer) -> Register | None:
        """Room on the stack for a small buffer, which LLVM turns into registers where it can."""
        if varies(buffer.size) or buffer.bytes > _LARGEST_VARIABLE or len(self._variables) == _MOST_VARIABLES:
            return None
        self._variables.add(buffer)
        with self.code.at_entry():
            alignment = ALIGNMENT if buffer.bytes >= ALIGNMENT // 2 else 16
            return self.code.emit(
                f"alloca [{power_of_two_from(buffer.size) * buffer.dtype.itemsize} x i8], align {alignment}", POINTER
            )

    def write(self, loop: Loop) -> None:
        code, steps, places = self.code, self._bodies[loop], self._places
        arena, start = places[loop.arena]
        for buffer in dict.fromkeys(one for step in steps for one in buffers_of(step) if one not in loop.windows):
            variable = self._variable(buffer)
            places[buffer] = (variable, 0) if variable else (arena, start + buffer.address)
        carries = [own for own, window in loop.windows.items() if own.role is Role.CARRY and not window.other]
        variables = {own: variable for own in carries if (variable := self._variable(own))}
        for own, variable in variables.items():
            places[own] = variable, 0
            memory.copy(variable, self._address(loop.windows[own].buffer), own.bytes)

        counter = Variable(code.constant(0))
        limit = None if loop.rounds is None else 1 if loop.is_single else self.passed(loop.rounds)
        with code.repeat() as leave:
            number = counter.get()
            if limit is not None:
                leave(number.equals(limit))
            for own, window in loop.windows.items():
                if own not in variables:
                    places[own] = self._in_round(window, number), 0
            if loop.flag:
                leave(memory.load(self._address(loop.flag), BOOL).differs(loop.runs_if))
            for step in steps:
                self._step(step)
            counter.set(number + 1)
            if self._attends:
                self._spent.set(self._spent.get() + self.size(ceil(sum(map(cycles_of, steps))) + 1))
            if self._attends and loop.may_pause:
                with code.when(self._spent.get() > _PATIENCE, rarely=True):
                    self._spent.set(code.constant(0))
                    self._call(Pause())

        for own, window in loop.windows.items():
            if own in variables:
                memory.copy(self._address(window.buffer), variables[own], own.bytes)
            elif own.role is Role.CARRY and window.other:
                with code.when((counter.get() & 1).differs(0)):
                    memory.copy(self._address(window.buffer), self._address(window.other), self.size(own.bytes))

    def _in_round(self, window: Window, number: Register) -> Register:
        if window.other:
            return (number & 1).equals(0).select(self._address(window.buffer), self._address(window.other))
        # Going back, it starts at the last row, and the code should not depend on how many there are.
        start = self.passed(window.offset) if typical(window.step) < 0 else self.size(window.offset)
        return self._address(window.buffer, dot([number], [self.size(window.step)]) + start)

    def _step(self, step: Work) -> None:
        if isinstance(step, Loop):
            self.write(step)
        elif isinstance(step, Kernel) and (step.unrolled or _is_inline(step)):
            self.scratch_bytes = larger(self.scratch_bytes, write_streaming(step, self, self._variables))
        else:
            self._call(step)

    def _call(self, step: Work) -> None:
        code, table, scratch, buffers = self.code, self._table, self.parameter("scratch"), buffers_of(step)
        self._most_slots = max(self._most_slots, len(buffers))
        for slot, buffer in enumerate(buffers, ARENA):
            memory.store(memory.advance(table, I64, slot), I64, self._address(buffer).cast("ptrtoint", I64))
        self.run_entry(self.passed(step).cast("inttoptr", POINTER), table, scratch)
        if getattr(step, "may_raise", False):
            with code.when(self.word(table, FAILED).differs(0), rarely=True):
                self.report_index(self.word(table, WILD_INDEX), self.word(table, AXIS_SIZE))


def _is_inline(kernel: Kernel) -> bool:
    return 0 < assumed(kernel.size, 0) <= _MOST_INLINE and not (kernel.tiled or is_scan(kernel) or is_batch(kernel))
