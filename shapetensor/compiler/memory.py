"""Giving buffers their memory: new states over the old where that is safe, and the rest in one arena."""

from bisect import insort
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Protocol

from ..primitives.elementwise import real_dtype
from ..shapes.varying import of_sizes, typical, varies
from .borrowed_states import borrowing
from .ir import Access, Buffer, Kernel, Role, Step, Store, copying

ALIGNMENT = 64
_PAGE = 4096


class Work(Protocol):
    """A step, or several that a device runs as one."""

    def reads(self) -> list[Buffer]: ...

    def writes(self) -> list[Buffer]: ...


def commit_states(steps: Sequence[Step], replaces: Mapping[Buffer, Buffer], atomic: bool) -> list[Step]:
    """The steps, changed so that each new value ends up in its state: if `atomic`, after the last that may raise."""
    steps = borrowing(steps, replaces) if atomic else steps
    last_risk = max((number for number, step in enumerate(steps) if atomic and step.may_raise), default=-1)
    last_read = {buffer: number for number, step in enumerate(steps) for buffer in step.reads()}
    first_write = {buffer: number for number, step in reversed(list(enumerate(steps))) for buffer in step.writes()}
    copies: list[Step] = []
    for new, state in replaces.items():
        number = first_write[new]
        in_place = new.role is Role.TEMPORARY and number > last_risk and last_read.get(state, -1) <= number
        if in_place and _reads_only_what_it_writes(steps[number], new, state):
            new.alias = state
        elif new.alias is None:
            copies.append(whole_copy(new, state))
    kept = (_without_idle_stores(step) if isinstance(step, Kernel) else step for step in steps)
    return [step for step in kept if step.writes() or step.may_raise] + copies


def _reads_only_what_it_writes(step: Step, new: Buffer, state: Buffer) -> bool:
    if not isinstance(step, Kernel):
        return False
    loads = [access for access in step.loads() if access.buffer is state]
    written = {store.access._replace(buffer=state) for store in step.stores if store.access.buffer is new}
    # Inside reduced loops, a later pass may read an element again.
    again = any(access.strides[loop] for access in loads for loop in step.reduced_loops)
    return not again and written.issuperset(loads) and not step.scatters


def whole_copy(source: Buffer, target: Buffer) -> Kernel:
    """The kernel that copies one buffer to another."""
    dtype = real_dtype(source.dtype)
    return copying((source.bytes // dtype.itemsize,), dtype, Access(source, 0, (1,)), Access(target, 0, (1,)))


def _without_idle_stores(kernel: Kernel) -> Kernel:
    """Drop copies of a state onto itself, such as the one that starts an update of a few of its elements."""

    def is_idle(store: Store) -> bool:
        value, buffer = kernel.code[store.value], store.access.buffer
        alias = buffer.alias if buffer else None
        return alias is not None and value.operation == "load" and value.detail == store.access._replace(buffer=alias)

    kernel.stores = [store for store in kernel.stores if not is_idle(store)]
    return kernel


def plan_arena(steps: Sequence[Work]) -> int:
    """Give each temporary an address, reusing those of buffers that are finished with. Returns the bytes used."""
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}
    for number, step in enumerate(steps):
        for buffer in (*step.writes(), *step.reads()):
            if buffer.role is Role.TEMPORARY and buffer.alias is None:
                first.setdefault(buffer, number)
                last[buffer] = number
    ending = defaultdict(list)
    for buffer, number in last.items():
        ending[number].append(buffer)

    if varies(*(buffer.size for buffer in first)):
        return _in_slots(first, last)

    gaps: list[tuple[int, int]] = []  # start and size, by start
    top, released = 0, 0
    for buffer, number in first.items():
        for done in range(released, number):
            for finished in ending.pop(done, ()):
                _release(gaps, finished.address, _padded(finished.bytes))
        released = number
        size = _padded(buffer.bytes)
        gap = min((gap for gap in gaps if gap[1] >= size), key=lambda gap: gap[1], default=None)
        if gap is None and gaps and sum(gaps[-1]) == top:
            gap = gaps[-1]
        if gap is not None:
            gaps.remove(gap)
            if gap[1] > size:
                insort(gaps, (gap[0] + size, gap[1] - size))
        buffer.address = top if gap is None else gap[0]
        top = max(top, buffer.address + size)
    return top


def _in_slots(first: Mapping[Buffer, int], last: Mapping[Buffer, int]) -> int:
    """Addresses that hold at all sizes: buffers take turns in slots, each of which is as large as its largest."""
    slots: list[list[Buffer]] = []
    for buffer, number in first.items():
        size = typical(buffer.bytes)
        free = (slot for slot in slots if last[slot[-1]] < number and size <= typical(slot[0].bytes) <= 4 * size)
        if (slot := min(free, key=lambda slot: (typical(slot[0].bytes), -last[slot[-1]]), default=None)) is None:
            slots.append(slot := [])
        slot.append(buffer)
    top = 0
    for slot in slots:
        for buffer in slot:
            buffer.address = top
        top = _after(top, *dict.fromkeys(buffer.bytes for buffer in slot))
    return top


@of_sizes
def _after(address: int, *sizes: int) -> int:
    return address + _padded(max(sizes))


def _padded(size: int) -> int:
    size = -(-max(size, 1) // ALIGNMENT) * ALIGNMENT
    # Streams that are whole pages apart compete for the same cache sets.
    return size + 5 * ALIGNMENT if size % _PAGE == 0 else size


def _release(gaps: list[tuple[int, int]], start: int, size: int) -> None:
    for gap in [gap for gap in gaps if sum(gap) == start or gap[0] == start + size]:
        gaps.remove(gap)
        start, size = min(start, gap[0]), size + gap[1]
    insort(gaps, (start, size))
