"""The compiler's own language: loop nests of straight-line code over strided buffers."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from math import prod
from typing import Any, NamedTuple, TypeAlias

from ..primitives.values import NumpyDtype, Operation, Sizes
from ..shapes.varying import divides, varies

# Only while profiling: the `serial` of each node that a step computes, and its arithmetic.
Costs: TypeAlias = tuple[tuple[int, int], ...]


class Role(Enum):
    """Who owns a buffer's memory. Only the body of a loop has `CARRY`, and `SHARED`, which no round changes."""

    INPUT = auto()
    STATE = auto()
    CONSTANT = auto()
    OUTPUT = auto()
    TEMPORARY = auto()
    CARRY = auto()
    SHARED = auto()


@dataclass(eq=False, slots=True)
class Buffer:
    """A block of memory. A temporary one lies at `address` in the arena, unless it is the `alias` of a state."""

    size: int
    dtype: NumpyDtype
    role: Role = Role.TEMPORARY
    array: Any = None
    address: int = 0
    alias: Buffer | None = None

    @property
    def bytes(self) -> int:
        return self.size * self.dtype.itemsize


class View(NamedTuple):
    """Where an array's elements are. Offset and strides count elements."""

    buffer: Buffer
    offset: int
    shape: Sizes
    strides: Sizes


class Access(NamedTuple):
    """An element for each iteration: at `offset`, plus a stride for each loop, plus computed positions.

    `indirect` pairs instructions that give positions with their strides. Without a buffer, the address
    itself is the value.
    """

    buffer: Buffer | None
    offset: int
    strides: Sizes
    indirect: tuple[tuple[int, int], ...] = ()


class Instruction(NamedTuple):
    """One value. `arguments` are earlier instructions, by position.

    `operation` is an element-wise primitive's name (`detail` is True if its node has one element), or one of:
    "multiply_add", "constant" (the number), "size" (one that varies, in a tuple),
    "load" and "position" (an `Access`), "check" (an axis's size, and
    whether negative indices wrap), and "reduce" (the reduction's name), which folds its argument over the reduced
    loops. The CPU's scans are named after their primitives.
    """

    operation: str
    dtype: NumpyDtype
    arguments: tuple[int, ...] = ()
    detail: Any = None


class Store(NamedTuple):
    """Write an instruction's value. One with an indirect access may instead `accumulate`, by the operation so named.

    A `streamed` one writes whole, aligned cache lines that will not be read soon.
    """

    access: Access
    value: int
    accumulate: str = ""
    streamed: bool = False


@dataclass(eq=False, slots=True)
class Kernel:
    """A loop nest, outermost loop first. Iterations of the loops that are not `reduced` are independent,
    unless a store is indirect: then iterations that may write one place must keep their order.

    A store that has no stride on the reduced loops happens once, outside them. In a `tiled` kernel the only
    reduction is a sum over the product of two loads, of which the second runs along the last kept loop. It may
    leave out the terms at which the position `needed` is negative.
    """

    extents: Sizes
    reduced: tuple[bool, ...]
    code: list[Instruction]
    stores: list[Store]
    tiled: bool = False
    after: list[Buffer] = field(default_factory=list)  # waited for although not read
    whole_size: int = 0  # of the nest that a device cut this one from
    unrolled: bool = False  # a device is to write it as straight-line code on scalars
    idle: int = 0  # 1 at those run-time sizes at which nothing reads what it writes
    nodes: Costs = field(default=(), repr=False)
    needed: Access | None = None

    @property
    def size(self) -> int:
        return prod(self.extents)

    @property
    def has_varying_sizes(self) -> bool:
        numbers = (one.detail[0] for one in self.code if one.operation in ("size", "check"))
        return varies(*self.extents, *numbers) or any(
            varies(one.offset, *one.strides, one.buffer and one.buffer.size) for one in self.accesses()
        )

    @property
    def kept_loops(self) -> list[int]:
        return [loop for loop, reduced in enumerate(self.reduced) if not reduced]

    @property
    def reduced_loops(self) -> list[int]:
        return [loop for loop, reduced in enumerate(self.reduced) if reduced]

    @property
    def inner_stores(self) -> list[Store]:
        """Those that happen inside the reduced loops."""
        loops = self.reduced_loops
        return [store for store in self.stores if any(store.access.strides[loop] for loop in loops)]

    @property
    def outer_stores(self) -> list[Store]:
        inner = self.inner_stores
        return [store for store in self.stores if store not in inner]

    @property
    def scatters(self) -> bool:
        return any(store.access.indirect for store in self.stores)

    @property
    def checks(self) -> list[int]:
        """The instructions that must run although no store may need them."""
        return [position for position, one in enumerate(self.code) if one.operation == "check"]

    @property
    def may_raise(self) -> bool:
        return bool(self.checks)

    def loads(self) -> list[Access]:
        return [instruction.detail for instruction in self.code if instruction.operation == "load"]

    def accesses(self) -> Iterator[Access]:
        yield from (store.access for store in self.stores)
        yield from (instruction.detail for instruction in self.code if type(instruction.detail) is Access)
        if self.needed:
            yield self.needed

    def reads(self) -> list[Buffer]:
        return [access.buffer for access in self.loads() if access.buffer]

    def writes(self) -> list[Buffer]:
        return [store.access.buffer for store in self.stores if store.access.buffer]

    def with_accesses(self, change: Callable[[Access], Access], **fields: Any) -> Kernel:
        """A copy with every access changed."""
        code = [
            Instruction(one.operation, one.dtype, one.arguments, change(one.detail))
            if type(one.detail) is Access
            else one
            for one in self.code
        ]
        stores = [Store(change(store.access), store.value, store.accumulate) for store in self.stores]
        return replace(self, code=code, stores=stores, needed=self.needed and change(self.needed), **fields)

    def with_loops(self, loops: Sequence[tuple[int, int | None, int]], reduced: Sequence[bool]) -> Kernel:
        """A copy over new loops, each an (extent, old loop or None, steps of that loop for each of its own)."""

        def change(access: Access) -> Access:
            strides = tuple([0 if old is None else access.strides[old] * step for _, old, step in loops])
            return Access(access.buffer, access.offset, strides, access.indirect)

        return self.with_accesses(change, extents=tuple([loop[0] for loop in loops]), reduced=tuple(reduced))


@dataclass(eq=False, slots=True)
class Call:
    """A primitive that is run by its own kernel, on arrays in host memory."""

    primitive: Operation
    params: dict[str, Any]
    operands: list[View]
    results: list[View]
    after: list[Buffer] = field(default_factory=list)
    nodes: Costs = ()
    may_raise = True

    def reads(self) -> list[Buffer]:
        return [view.buffer for view in self.operands]

    def writes(self) -> list[Buffer]:
        return [view.buffer for view in self.results]


class Window(NamedTuple):
    """Where a buffer of a loop's body lies: in this one, `offset` elements in, and `step` further in each round.

    In odd rounds it lies in the `other`, if there is one. A carry that ends there is then copied back.
    """

    buffer: Buffer
    offset: int = 0
    step: int = 0
    other: Buffer | None = None


@dataclass(eq=False, slots=True)
class Loop:
    """Steps that run for so many `rounds`, or without limit, but only while a `flag` among them is `runs_if`.

    They have buffers of their own: the `windows` on those outside, and temporaries, which lie in the `arena`.
    """

    steps: list[Step]
    windows: dict[Buffer, Window]
    arena: Buffer
    rounds: int | None
    flag: Buffer | None = None
    runs_if: bool = True
    after: list[Buffer] = field(default_factory=list)
    nodes: Costs = ()
    is_brief: bool = False  # it takes no longer than one kernel might, so Ctrl-C waits for its end

    @property
    def is_single(self) -> bool:
        """Whether it has one round at most, as a branch has."""
        return not varies(self.rounds) and self.rounds == 1

    @property
    def may_pause(self) -> bool:
        """Whether Ctrl-C may come between two rounds."""
        return not (self.is_single or self.is_brief)

    @property
    def may_raise(self) -> bool:
        return self.may_pause or any(step.may_raise for step in self.steps)

    def reads(self) -> list[Buffer]:
        return [window.buffer for own, window in self.windows.items() if own.role is not Role.OUTPUT]

    def writes(self) -> list[Buffer]:
        written = (window.buffer for own, window in self.windows.items() if own.role in (Role.CARRY, Role.OUTPUT))
        return [*written, self.arena]


Step = Kernel | Call | Loop


@dataclass(frozen=True)
class Plan:
    """What a device has to run: steps in order, over these buffers and an arena of temporaries.

    A device may set `steady` kernels apart, which it runs only when a state that they depend on has changed.
    """

    steps: list[Step]
    inputs: list[Buffer]
    states: list[Buffer]
    outputs: list[View]
    arena_bytes: int
    steady: Sequence[Kernel] = ()

    @property
    def results(self) -> list[Buffer]:
        """The buffers that the outputs are views of."""
        return list(dict.fromkeys(view.buffer for view in self.outputs))

    @property
    def constants(self) -> list[Buffer]:
        read = (one for step in (*self.steady, *self.steps) for one in step.reads())
        return list(dict.fromkeys(one for one in read if one.role is Role.CONSTANT))

    @property
    def steady_results(self) -> list[Buffer]:
        return list(dict.fromkeys(one for kernel in self.steady for one in kernel.writes()))


def copying(extents: Sizes, dtype: NumpyDtype, source: Access, target: Access) -> Kernel:
    """The kernel that copies."""
    return Kernel(extents, (False,) * len(extents), [Instruction("load", dtype, (), source)], [Store(target, 0)])


def span(shape: Sizes, strides: Sizes, itemsize: int = 1) -> tuple[int, int]:
    """How much memory an array covers before its first element, and in all, in the unit of its strides."""
    if 0 in shape:
        return 0, 0
    reaches = [stride * (extent - 1) for stride, extent in zip(strides, shape)]
    return -sum(reach for reach in reaches if reach < 0), sum(map(abs, reaches)) + itemsize


def dense_strides(shape: Sizes, order: Sequence[int] | None = None) -> Sizes:
    """The strides of a gapless array whose axes lie in memory in `order`, outermost first."""
    strides, stride = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = stride
        stride *= shape[axis]
    return tuple(strides)


def spaced_view(shape: Sizes, dtype: NumpyDtype, order: Sequence[int], apart: Collection[int]) -> View:
    """A new buffer like a gapless one, except that neighbours along the axes `apart` share no cache set."""
    strides, stride = [0] * len(shape), 1
    for axis in reversed(order):
        if axis in apart and divides(1024, stride * dtype.itemsize):
            stride += 64 // dtype.itemsize
        strides[axis] = stride
        stride *= shape[axis]
    return View(Buffer(stride, dtype), 0, shape, tuple(strides))


def sources(instruction: Instruction) -> Sequence[int]:
    """The instructions whose values this one uses."""
    if type(instruction.detail) is Access:
        return [position for position, _ in instruction.detail.indirect]
    return instruction.arguments
