"""How native routines on the CPU receive their arguments.

A kernel is `void (arguments, table, chunk, scratch)`. `arguments` are 64-bit words: a slot of the table and a
byte offset for each of its pointers, then run-time sizes and the addresses of the routines that it calls, or
of the entries of the steps that it calls.
`table` holds the addresses of the program's buffers. `scratch` is memory of the thread that runs the chunk.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from ....compiler.ir import Access, Buffer, Kernel
from ....compiler.memory import Work
from ....primitives.elementwise import real_dtype
from ....primitives.values import NumpyDtype
from ....shapes.varying import Varying, typical, varies
from ...llvm import memory
from ...llvm.code import I64, POINTER, Code, Integer, Register
from ...table import AXIS_SIZE, FAILED, WILD_INDEX
from ..target import Target

# The scratch memory's first word says what the rest holds, and is -1 at the start of each kernel. The second is the
# dispatcher's.
SCRATCH_HEADER = 64

_ALWAYS_COMPILED_IN = 4  # sizes this small shape the code, and are too few to cause many compilations
_MOST_POINTERS = 8

Anchors: TypeAlias = dict[tuple[Buffer, int], int]


@dataclass(frozen=True)
class Routine:
    """A function's IR after its name, what it declares, and the words that follow its pointers."""

    text: str
    declarations: frozenset[str]
    words: tuple[int | Routine | Work, ...]


def anchors(kernel: Kernel) -> Anchors:
    """For each buffer and offset at which an access starts, the offset of the pointer that it is reached from.

    Each gets a pointer of its own, so that kernels on different parts of a buffer share code, unless there are
    too many for the registers, or stores so near each other that the code may join them. They come in the order of the
    accesses, which kernels that share code agree on.
    """
    starts = dict.fromkeys((access.buffer, access.offset) for access in kernel.accesses() if access.buffer)
    offsets: dict[Buffer, list[int]] = {}
    for buffer, offset in starts:
        offsets.setdefault(buffer, []).append(offset)
    stored = {(store.access.buffer, store.access.offset) for store in kernel.stores if not varies(store.access.offset)}
    gaps = range(1, memory.WIDEST_SHUFFLED_STRIDE)
    near = {buffer for buffer, offset in stored for gap in gaps if (buffer, offset + gap) in stored}
    shared = [buffer for buffer, own in offsets.items() if len(own) > _MOST_POINTERS or buffer in near]
    lowest = {buffer: min(offsets[buffer], key=typical) for buffer in shared}
    return {(buffer, offset): lowest.get(buffer, offset) for buffer, offset in starts}


def pointers_of(starts: Anchors) -> list[tuple[Buffer, int]]:
    """The buffer and offset of each pointer that a kernel is given."""
    return list(dict.fromkeys((buffer, anchor) for (buffer, _), anchor in starts.items()))


def buffers_of(step: Work) -> list[Buffer]:
    """All that a step touches, each once."""
    return list(dict.fromkeys(buffer.alias or buffer for buffer in (*step.reads(), *step.writes())))


class CpuFrame:
    """A routine that is being written."""

    def __init__(self, target: Target, specialize: bool, starts: Anchors | None = None) -> None:
        self.code = Code(converts_f16=target.converts_f16, has_avx512=target.vector_bytes == 64)
        self.target, self.specialize = target, specialize
        self.arguments = self.parameter("arguments")
        self._anchors = starts or {}
        self._pointers = pointers_of(self._anchors)
        self._loaded: dict[tuple[Buffer, int], Register] = {}
        self._varying: dict[Varying, Register] = {}
        self._words: list[int | Routine | Work] = []

    def parameter(self, name: str, dtype: NumpyDtype = POINTER) -> Register:
        return Register(self.code, f"%{name}", dtype)

    def word(self, base: Register, number: Integer) -> Register:
        return memory.load(memory.advance(base, I64, number), I64)

    def pointer(self, access: Access) -> Register:
        assert access.buffer is not None
        start = access.buffer, self._anchors[access.buffer, access.offset]
        if start not in self._loaded:
            first = 2 * self._pointers.index(start)
            with self.code.at_entry():
                base = self.word(self.parameter("table"), self.word(self.arguments, first))
                self._loaded[start] = (base + self.word(self.arguments, first + 1)).cast("inttoptr", POINTER)
        return memory.advance(self._loaded[start], real_dtype(access.buffer.dtype), self.size(access.offset - start[1]))

    def size(self, number: int) -> Integer:
        if isinstance(number, Varying):
            if number not in self._varying:
                self._varying[number] = self.passed(number)
            return self._varying[number]
        return number if self.specialize or abs(number) <= _ALWAYS_COMPILED_IN else self.passed(number)

    def passed(self, word: int | Routine | Work) -> Register:
        """A number, or the address of a routine or of a step's entry, that arrives at run time.

        Equal numbers get words of their own: sharing one would make the code depend on their being equal.
        """
        self._words.append(word)
        with self.code.at_entry():
            return self.word(self.arguments, 2 * len(self._pointers) + len(self._words) - 1)

    def link(self, routine: Routine) -> tuple[Register, Register]:
        """What a call needs: the routine's address, and its `arguments`."""
        address = self.passed(routine)
        first = 2 * len(self._pointers) + len(self._words)
        self._words += routine.words
        with self.code.at_entry():
            return address.cast("inttoptr", POINTER), memory.advance(self.arguments, I64, first)

    def call(self, link: tuple[Register, Register], *arguments: Integer) -> None:
        listed = ", ".join(str(self.code.integer(argument)) for argument in (link[1], *arguments))
        self.code.line(f"call void {link[0].name}({listed})")

    def run_entry(self, entry: Register, table: Register, scratch: Register) -> None:
        """Run a step, whose entry is two words: the addresses of a routine and of its arguments."""
        memory.store(scratch, I64, self.code.constant(-1))
        routine, arguments = (self.word(entry, word).cast("inttoptr", POINTER) for word in (0, 1))
        self.call((routine, arguments), table, 0, scratch)

    def report_index(self, index: Register, size: Integer) -> None:
        for slot, value in ((WILD_INDEX, index), (AXIS_SIZE, size), (FAILED, 1)):
            memory.store(memory.advance(self.parameter("table"), I64, slot), I64, self.code.integer(value))

    def finish(self, parameters: str = "ptr %table, i64 %chunk, ptr %scratch") -> Routine:
        text = f"(ptr %arguments, {parameters}) #0 {self.code.body()}"
        return Routine(text, frozenset(self.code.declarations), tuple(self._words))


class Stretch(NamedTuple):
    """A run of a buffer's bytes."""

    buffer: Buffer
    start: int
    length: int


@dataclass(frozen=True)
class Emitted:
    """A kernel's routine, how many chunks it is run in, and the scratch memory that each needs.

    Before each of its `tiles`, a product fetches a share of its `errands`.
    """

    routine: Routine
    chunks: int
    scratch_bytes: int = 0
    tiles: int = 0
    errands: tuple[Stretch, ...] = ()
