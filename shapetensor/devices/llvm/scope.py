"""Evaluating a kernel's instructions at some depth of its loops."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from copy import copy
from typing import NamedTuple, Protocol

import numpy as np

from ...compiler.ir import Access, Buffer, Kernel, Store, sources
from ...compiler.rows import as_bits, variations
from ...primitives.values import NumpyDtype
from ...shapes.varying import of_sizes, varies
from . import memory
from .code import BOOL, F64, I64, Code, Integer, Register, Variable, dot
from .conversions import convert, in_registers
from .memory import SCALAR, Lanes
from .operations import apply, fold_lanes

_U64 = np.dtype(np.uint64)  # as which a negative index is too large


class Frame(Protocol):
    """How a device passes a kernel what is not compiled into it."""

    code: Code

    def pointer(self, access: Access) -> Register:
        """The address of the access's first element."""

    def size(self, number: int) -> Integer:
        """An extent or a stride: the number itself, or a run-time value."""

    def report_index(self, index: Register, size: Integer) -> None:
        """Note that an index was out of range."""


@of_sizes
def _word_of(number: float, dtype: NumpyDtype) -> int:
    """The 64 bits of a number as this dtype has it."""
    return int(np.array(number, dtype).astype(I64 if dtype.kind in "biu" else F64).view(I64))


class _Write(NamedTuple):
    """A value that is ready to be stored. `place` is its offset in the first iteration of the open loops."""

    place: int
    scope: Scope
    store: Store
    value: Register


class Scope:
    """The positions of the loops that are open, and the values computed so far.

    At most one open loop is a vector loop, in which a position is that of the first lane.
    """

    def __init__(self, frame: Frame, kernel: Kernel) -> None:
        self.frame, self.kernel = frame, kernel
        self.positions: dict[int, Integer] = {}
        self.values: dict[int, Register] = {}
        self.vector_loop: int | None = None
        self.lanes = SCALAR
        self.ahead: dict[int, Integer] = {}  # for some loads, how many bytes further on to prefetch
        self.picking: set[int] = set()  # the loads whose lanes pick from one row, and which prefetch the next
        self.padded: Collection[Buffer] = ()  # which have room for a power of two of elements
        self.varies = variations(kernel)

    def inside(self, loop: int, position: Integer, lanes: Lanes = SCALAR) -> Scope:
        """The scope of one iteration of a loop."""
        inner = copy(self)
        inner.positions, inner.values = {**self.positions, loop: position}, dict(self.values)
        if lanes.width > 1:
            inner.vector_loop, inner.lanes = loop, lanes
        return inner

    def missing(self, wanted: Iterable[int]) -> list[int]:
        """The instructions still to be computed for these, in order. Reductions are the caller's to compute."""
        found: set[int] = set()
        unvisited = list(wanted)
        while unvisited:
            position = unvisited.pop()
            if position not in found and position not in self.values:
                found.add(position)
                if self.kernel.code[position].operation != "reduce":
                    unvisited += sources(self.kernel.code[position])
        return sorted(found)

    def hoist(self, wanted: Iterable[int]) -> None:
        """Compute whatever these need that does not vary with a loop that is still to be opened."""
        closed = ~as_bits(self.positions)
        for position in self.missing(wanted):
            instruction = self.kernel.code[position]
            ready = all(source in self.values for source in sources(instruction))
            if ready and not self.varies[position] & closed and instruction.operation != "reduce":
                self.values[position] = self._evaluate(position)

    def value(self, wanted: int) -> Register:
        for position in self.missing([wanted]):
            self.values[position] = self._evaluate(position)
        return self.values[wanted]

    def store(self, stores: Iterable[Store], short_loop: int | None = None) -> None:
        """Write values, after all are computed: a store may overwrite what another's value loads.

        With a `short_loop`, which is not open, that is done for each of its iterations.
        """
        rounds = range(1 if short_loop is None else self.kernel.extents[short_loop])
        scopes = [self if short_loop is None else self.inside(short_loop, at) for at in rounds]
        groups: dict[Buffer | None, list[_Write]] = {}
        for store in stores:
            step = 0 if short_loop is None else store.access.strides[short_loop]
            for at, scope in enumerate(scopes):
                write = _Write(store.access.offset + at * step, scope, store, scope.value(store.value))
                groups.setdefault(store.access.buffer, []).append(write)
        for writes in groups.values():
            if self._take_turns(writes):
                writes.sort(key=lambda write: write.place)
                first = writes[0]
                dtype = self.kernel.code[first.store.value].dtype
                pointer, lanes, _ = first.scope.address(first.store.access, dtype)
                memory.store_interleaved(pointer, dtype, [write.value for write in writes], lanes)
            else:
                for _, scope, store, value in writes:
                    scope._write(store, value)

    def _take_turns(self, writes: list[_Write]) -> bool:
        """Whether the strided vectors of these writes to one buffer fill each other's gaps."""
        if self.vector_loop is None or not 1 < len(writes) <= memory.WIDEST_SHUFFLED_STRIDE:
            return False
        accesses, places = [write.store.access for write in writes], [write.place for write in writes]
        if any(one.indirect or varies(one.offset, *one.strides) for one in accesses):
            return False
        are_alike = len({one.strides for one in accesses}) == 1 and accesses[0].strides[self.vector_loop] == len(writes)
        return are_alike and sorted(places) == [*range(min(places), min(places) + len(writes))]

    def _write(self, store: Store, value: Register) -> None:
        dtype = self.kernel.code[store.value].dtype
        if store.accumulate:
            value = apply(store.accumulate, dtype, [self._load(store.access, dtype), value])
        pointer, lanes, stride = self.address(store.access, dtype)
        if store.streamed and stride == 1 and lanes.width > 1 and lanes.used is None:
            memory.stream(pointer, value.spread(lanes.width))
        else:
            memory.store(pointer, dtype, value, Lanes(lanes.width) if self._runs_on(store.access) else lanes, stride)

    def _runs_on(self, access: Access) -> bool:
        """Whether the unused lanes fall in padding. A load waits long for a masked store, and not for a whole one."""
        buffer, loop = access.buffer, self.vector_loop
        if buffer is None or loop is None or self.lanes.used is None or (buffer.alias or buffer) not in self.padded:
            return False
        is_line = access.strides[loop] == 1 == sum(map(abs, access.strides)) and not access.indirect
        return is_line and self.kernel.extents[loop] == buffer.size and buffer.dtype.kind != "c"

    def offset(self, access: Access) -> Integer:
        """How far the access is from its first element, by the open loops alone."""
        strides = [self.frame.size(access.strides[loop]) for loop in self.positions]
        return dot(list(self.positions.values()), strides)

    def address(self, access: Access, dtype: NumpyDtype) -> tuple[Register, Lanes, Integer]:
        """A pointer with the lanes and stride to use it with; or one for each lane, if they look up their own."""
        stride = self.frame.size(0 if self.vector_loop is None else access.strides[self.vector_loop])
        pointer = memory.advance(self.frame.pointer(access), dtype, self.offset(access))
        looked_up = self._looked_up(access)
        if isinstance(looked_up, Register) and looked_up.lanes > 1:
            return memory.advance(pointer, dtype, looked_up + self._across_lanes(stride)), self.lanes, 1
        return memory.advance(pointer, dtype, looked_up), SCALAR if stride == 0 else self.lanes, stride

    def _looked_up(self, access: Access) -> Integer:
        return dot([self.value(at) for at, _ in access.indirect], [self.frame.size(by) for _, by in access.indirect])

    def _across_lanes(self, stride: Integer) -> Integer:
        return 0 if stride == 0 else self.frame.code.vector(range(self.lanes.width), I64) * stride

    def _load(self, access: Access, dtype: NumpyDtype, ahead: Integer | None = None) -> Register:
        pointer, lanes, stride = self.address(access, dtype)
        if ahead is not None and pointer.lanes == 1 and lanes.width > 1:
            memory.prefetch(memory.advance(pointer, BOOL, ahead), lanes.width * dtype.itemsize)
        if self._runs_on(access):
            return lanes.mask(pointer.code).select(memory.load(pointer, dtype, Lanes(lanes.width)), 0)
        return memory.load(pointer, dtype, lanes, stride)

    def _evaluate(self, position: int) -> Register:
        operation, dtype, arguments, detail = self.kernel.code[position]
        frame = self.frame
        if operation == "constant":
            return frame.code.constant(detail, in_registers(dtype))
        if operation == "size":
            word = frame.code.integer(frame.size(_word_of(detail[0], dtype)))
            return convert(word if dtype.kind in "biu" else word.viewed_as(F64), dtype)
        if operation == "load":
            if position in self.picking and self.vector_loop == len(detail.strides) - 1:
                ahead = self.offset(detail) + self.positions[self.vector_loop] + frame.size(detail.strides[-2])
                memory.prefetch(memory.advance(frame.pointer(detail), dtype, ahead), self.lanes.width * dtype.itemsize)
            return self._load(detail, dtype, self.ahead.get(position))
        if operation == "position":
            stride = frame.size(0 if self.vector_loop is None else detail.strides[self.vector_loop])
            first = self.offset(detail) + frame.size(detail.offset)
            return frame.code.integer(first + self._looked_up(detail) + self._across_lanes(stride))
        if operation == "check":
            return self._check(self.values[arguments[0]], frame.size(detail[0]), detail[1])
        return apply(operation, dtype, [self.values[argument] for argument in arguments], alone=bool(detail))

    def _check(self, given: Register, size: Integer, wrap: bool) -> Register:
        """A position that is safe to use, whether or not the index was in range."""
        code, index = self.frame.code, convert(given, I64)
        safe = Variable(index)
        with code.when(code.any(index.viewed_as(_U64) >= code.integer(size).viewed_as(_U64)), rarely=True):
            position = (index < 0).select(index + size, index) if wrap and given.dtype.kind == "i" else index
            wild = (position < 0) | (position >= size)
            reported = wild & self.lanes.mask(code) if wild.lanes > 1 and self.lanes.used is not None else wild
            with code.when(code.any(reported)):
                self.frame.report_index(fold_lanes("max", reported.select(index, -(2**63))), size)
            safe.set(wild.select(0, position))
        return safe.get()
