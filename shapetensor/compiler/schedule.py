"""Ordering the steps, and fusing each with those that become ready behind it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from heapq import heappop, heappush

from ..shapes.varying import assumed, typical
from .fusion import Group
from .ir import Buffer, Kernel, Role, Step

_MOST_SIBLINGS = 16
_LARGE_STATE = 1 << 16  # elements
_MINOR = 4096  # iterations


def schedule(
    steps: Sequence[Step], results: Collection[Buffer], replaces: Mapping[Buffer, Buffer], atomic: bool
) -> list[Step]:
    """Fused steps that compute the results. `replaces` maps a state's new value to the state."""
    queue = _Queue(steps, replaces, atomic)
    writers = Counter(buffer for step in steps for buffer in set(step.writes()))
    in_pieces = {buffer for buffer, count in writers.items() if count > 1}
    fused: list[Step] = []
    while (number := queue.next()) is not None:
        step = steps[number]
        candidates = queue.finish(number)
        if not isinstance(step, Kernel):
            fused.append(step)
            continue
        group, numbers = Group(step, in_pieces), {number}
        candidates += queue.siblings(step)
        for candidate in candidates:
            other = steps[candidate]
            if candidate in queue.ready and isinstance(other, Kernel) and group.try_to_add(other):
                numbers.add(candidate)
                candidates += queue.finish(candidate) + queue.siblings(other)
        needed = {
            buffer
            for member in group.members
            for buffer in member.writes()
            if buffer in results or buffer in in_pieces or not numbers.issuperset(queue.readers[buffer])
        }
        kernel = group.joined(needed)
        if kernel.stores or kernel.may_raise:
            fused.append(kernel)
    return fused


class _Queue:
    """The steps whose operands are there, in the order in which the program made them.

    Minor work comes first, so that it never holds back a step that could join the one before it. So does the
    update of a large state, which finds its gradient still in the cache and frees it. A step
    that computes a state's new value is held, if anything else can run, until the old value has been read
    and, if states are `atomic`, nothing can raise any more: it can then write in place.
    """

    def __init__(self, steps: Sequence[Step], replaces: Mapping[Buffer, Buffer], atomic: bool) -> None:
        self.steps = steps
        self.readers: dict[Buffer, list[int]] = defaultdict(list)
        self.ready: set[int] = set()
        self._heap: list[tuple[bool, int]] = []
        self._held: list[int] = []
        self._done: set[int] = set()
        self._followers: list[list[int]] = [[] for _ in steps]
        self._courtesies: list[list[int]] = [[] for _ in steps]
        self._waiting, self._yielding = [0] * len(steps), [0] * len(steps)

        writers: dict[Buffer, list[int]] = defaultdict(list)
        for number, step in enumerate(steps):
            reads = dict.fromkeys(step.reads())
            for earlier in {writer for buffer in (*reads, *step.after) for writer in writers[buffer]}:
                self._followers[earlier].append(number)
                self._waiting[number] += 1
            for buffer in reads:
                self.readers[buffer].append(number)
            for buffer in set(step.writes()):
                writers[buffer].append(number)
        large = [new for new in replaces if atomic and typical(new.size) >= _LARGE_STATE]
        self._updates = {number for new in large for number in writers[new]}
        last_risks = [number for number, step in enumerate(steps) if atomic and step.may_raise][-_MOST_SIBLINGS:]
        for new, state in replaces.items():
            # A carry's two buffers can take turns, so waiting pays only if it spares a copy of the old value.
            for number in (first for first in writers[new][:1] if atomic or steps[first].reads() == [state]):
                for other in {*self.readers[state], *last_risks} - {number}:
                    self._courtesies[other].append(number)
                    self._yielding[number] += 1
        for number in range(len(steps)):
            self._consider(number)

    def _consider(self, number: int) -> bool:
        if self._waiting[number] or number in self._done or number in self.ready:
            return False
        if self._yielding[number]:
            heappush(self._held, number)
            return False
        self.ready.add(number)
        heappush(self._heap, (not (number in self._updates or _is_minor(self.steps[number])), number))
        return True

    def next(self) -> int | None:
        while self._heap:
            if (number := heappop(self._heap)[1]) in self.ready:
                return number
        while self._held:
            if (number := heappop(self._held)) not in self._done:
                return number
        return None

    def finish(self, number: int) -> list[int]:
        """Mark a step as placed, and return those that it makes ready."""
        self.ready.discard(number)
        self._done.add(number)
        for follower in self._followers[number]:
            self._waiting[follower] -= 1
        for follower in self._courtesies[number]:
            self._yielding[follower] -= 1
        return [other for other in (*self._followers[number], *self._courtesies[number]) if self._consider(other)]

    def siblings(self, kernel: Kernel) -> list[int]:
        """Ready steps that read what this one reads or writes; for scalar work, any other scalar work."""
        if assumed(kernel.size, 0) == 1:
            return [number for large, number in self._heap[: 4 * _MOST_SIBLINGS] if not large]
        buffers = [buffer for buffer in (*kernel.reads(), *kernel.writes()) if assumed(buffer.size, 2) > 1]
        found = (number for buffer in buffers for number in self.readers[buffer][:_MOST_SIBLINGS])
        return [number for number in dict.fromkeys(found) if number in self.ready]


def _is_minor(step: Step) -> bool:
    """Whether a step works on scalars, or on a little state such as an optimizer's step counts."""
    if not isinstance(step, Kernel):
        return False
    roles = {buffer.role for buffer in step.reads() if assumed(buffer.size, 2) > 1}
    return assumed(step.size, 0) == 1 or (
        assumed(step.size, _MINOR + 1) <= _MINOR and Role.STATE in roles and roles <= {Role.STATE, Role.CONSTANT}
    )
