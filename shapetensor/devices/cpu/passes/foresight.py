"""Giving products errands: the memory that the kernels after them need, and that is in no cache.

A product leaves the memory idle, and those kernels leave the multipliers idle. With errands the two overlap.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from ....compiler.ir import Access, Buffer, Kernel, Loop, Role, Step, span
from ....compiler.loops import footprint
from ..kernels.frame import Emitted, Stretch
from .bands import Band

_SHORTEST = 4096  # bytes
_CACHED_BYTES = 12 << 20  # that may be touched before a buffer has left the last cache
_MOST_BYTES = 4 << 20  # that a thread fetches in one step
_TILE_BYTES = 6 << 10  # that one tile fetches
_WORK_PER_BYTE = 4  # multiply-adds


def give_errands(steps: Sequence[Step | Band], emitted: dict[Kernel | Loop, Emitted], threads: int) -> None:
    """Add errands to what was emitted for the steps, and to their bands the windows that those need."""
    if any(one.tiles for one in emitted.values()):
        _Foresight(emitted, threads).give(steps, None, (), [])


class _Foresight:
    def __init__(self, emitted: dict[Kernel | Loop, Emitted], threads: int) -> None:
        self._emitted, self._threads = emitted, threads
        self._touched: dict[Step | Band, list[Stretch]] = {}

    def give(
        self, steps: Sequence[Step | Band], band: Band | None, warm: Collection[Buffer], later: list[Stretch]
    ) -> None:
        """The steps are the program's, or one task of a band. `later` is their share of what follows the band."""
        rooms = [min(self._room(step), _MOST_BYTES * (1 if band else self._threads)) for step in steps]
        products = [number for number, room in enumerate(rooms) if room]
        if not products:
            return
        errands: dict[int, list[Stretch]] = {number: [] for number in products}

        def assign(stretch: Stretch, user: int) -> None:
            """To one of the last two products before its user, which in a band may be those of the task before."""
            earlier = [number for number in products if number < user]
            for number in reversed([*products[len(earlier) :] * bool(band), *earlier][-2:]):
                if stretch.length <= rooms[number]:
                    step = _task_step(band, stretch.buffer) if band and number >= user else 0
                    errands[number].append(stretch._replace(start=stretch.start + step))
                    rooms[number] -= stretch.length
                    return

        clock, seen, recent = 0, dict[Buffer, int](), dict[int, set[Buffer]]()
        for number, step in enumerate(steps):
            touched = self._stretches(step)
            recent[number] = {one for one, *_ in touched if clock - seen.get(one, -_CACHED_BYTES) < _CACHED_BYTES}
            for stretch in touched:
                is_cold = stretch.buffer not in recent[number] and _may_be_cold(stretch.buffer, band, warm)
                if is_cold and stretch.length >= _SHORTEST and number not in errands:  # products see to their own
                    assign(stretch, number)
                clock = seen[stretch.buffer] = clock + stretch.length * (self._threads if band else 1)
        for stretch in later:
            assign(stretch, len(steps))
        for number, own in errands.items():
            if isinstance(step := steps[number], Band):
                inside = [
                    window
                    for window, (buffer, _) in step.windows.items()
                    if buffer in recent[number] or not _may_be_cold(buffer, band, warm)
                ]
                self.give(step.steps or step.kernels, step, inside, [_for_one_task(step, one) for one in own])
            elif isinstance(step, Kernel) and own:
                self._emitted[step] = replace(self._emitted[step], errands=tuple(own))

    def _room(self, step: Step | Band) -> int:
        """The bytes that a step has time to fetch."""
        if isinstance(step, Band):
            return step.cut.tasks * sum(map(self._room, step.steps or step.kernels))
        if isinstance(step, Kernel) and (tiles := self._emitted[step].tiles):
            return min(tiles * _TILE_BYTES, step.size // _WORK_PER_BYTE)
        return 0

    def _stretches(self, step: Step | Band) -> list[Stretch]:
        """The runs of memory that a step goes through."""
        if step not in self._touched:
            found = [*_of_kernel(step)] if isinstance(step, Kernel) and not step.has_varying_sizes else []
            self._touched[step] = [*self._of_band(step)] if isinstance(step, Band) else found
        return self._touched[step]

    def _of_band(self, band: Band) -> Iterator[Stretch]:
        inside = {one.buffer: one for step in band.steps or band.kernels for one in self._stretches(step)}
        for window, start, length in inside.values():
            if window in band.windows:
                reach = _task_step(band, window) * (band.cut.tasks - 1)
                if 0 <= 4 * reach <= 5 * band.cut.tasks * length:
                    yield Stretch(band.windows[window][0], start, length + reach)


def _of_kernel(kernel: Kernel) -> Iterator[Stretch]:
    by_buffer: dict[Buffer, set[Access]] = defaultdict(set)
    streamed = [store.access for store in kernel.stores if store.streamed]
    for access in kernel.accesses():
        if access.buffer and not access.indirect and access.buffer.dtype.kind != "c" and access not in streamed:
            by_buffer[access.buffer.alias or access.buffer].add(access)
    for buffer, accesses in by_buffer.items():
        start, length, count = _reach(accesses, kernel)
        if 4 * count >= 3 * length:
            yield Stretch(buffer, start * buffer.dtype.itemsize, length * buffer.dtype.itemsize)


def _reach(accesses: Collection[Access], kernel: Kernel) -> tuple[int, int, int]:
    """The first element that some accesses touch, how many lie between it and the last, and how many they touch."""
    low, high = (pick(accesses, key=lambda one: (one.offset, one.strides)) for pick in (min, max))
    before, length = span(kernel.extents, low.strides)
    return low.offset - before, high.offset - low.offset + length, len(accesses) * footprint(low, kernel.extents)


def _may_be_cold(buffer: Buffer, band: Band | None, warm: Collection[Buffer]) -> bool:
    """Not what every task of a band touches."""
    return buffer not in warm and (band is None or (buffer in band.windows and _task_step(band, buffer) != 0))


def _task_step(band: Band, window: Buffer) -> int:
    """The bytes by which a window moves from one task to the next."""
    return band.windows[window][1][-1][1] * band.cut.together * window.dtype.itemsize


def _for_one_task(band: Band, stretch: Stretch) -> Stretch:
    """A task's share, in a new window."""
    buffer, start, length = stretch
    window = Buffer(buffer.size, buffer.dtype, Role.INPUT)
    band.windows[window] = buffer, ((band.cut.slices, length // buffer.dtype.itemsize // band.cut.slices),)
    return Stretch(window, start, _task_step(band, window))
