"""A program's machine code, and the words that tell the dispatcher how to call it."""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain

import numpy as np

from ...compiler.ir import Buffer, Call, Kernel, Loop
from ...compiler.memory import ALIGNMENT, Work
from ...primitives.elementwise import real_dtype
from ...primitives.values import Array
from ...shapes.varying import Varying, assumed, varies
from ..llvm.loop_shapes import ceiling
from ..table import ARENA, Slots
from .kernels.control import Pause
from .kernels.errands import LINE
from .kernels.frame import Emitted, Routine, anchors, buffers_of, pointers_of
from .passes.bands import Band
from .runner import Place, callback
from .runtime.dispatcher import dispatcher
from .runtime.native import Compiled
from .runtime.threads import POOL
from .sizing import Sizing
from .stopwatch import Stopwatch


class Linker:
    """Owns all that its words point to."""

    def __init__(
        self, slots: Slots, emitted: Mapping[Kernel | Loop, Emitted], code: Mapping[str, Compiled], *, has_sizes: bool
    ) -> None:
        self.table = np.zeros(slots.words, np.int64)
        self._callbacks: list[Callable[[int], None]] = []
        self.calls_python = False
        self._stopwatch: Stopwatch | None = None
        self._slots = slots
        self._emitted, self._code = emitted, code
        self._words: list[Array] = []
        self._has_sizes, self.sizing = has_sizes, Sizing()
        for scratch_bytes in {one.scratch_bytes for one in emitted.values()}:
            self._reserve(scratch_bytes)

    def point(self, buffer: Buffer, array: Array) -> None:
        """Have a buffer lie in an array, which the caller keeps alive."""
        self.table[self._slots[buffer]] = array.ctypes.data

    def program(self, steps: Sequence[Work], stopwatch: Stopwatch | None = None) -> int:
        """What the dispatcher takes to run these steps."""
        self._stopwatch = stopwatch
        words = self._sequence(None, steps, [self._entry(step, self._slots.place) for step in steps])
        return self._kept([POOL.shared.ctypes.data, *words])

    def _sequence(self, band: Band | None, steps: Sequence[Work], entries: list[tuple[int, int]]) -> list[int]:
        """The words of the steps of a band, or of the program: a count, and then the entries."""
        if self._stopwatch is not None and len(steps) == len(entries):
            entries = self._stopwatch.between(band, steps, entries)
        return [len(entries), *(word for entry in entries for word in entry)]

    def _entry(self, step: Work, place: Place) -> tuple[int, int]:
        """The addresses of the routine that runs all of a step, and of its arguments."""
        if isinstance(step, (Call, Pause)):
            self.calls_python = True
            if self._has_sizes:
                return dispatcher().python, self._kept([POOL.shared.ctypes.data, self.sizing.callback(step, place)])
            self._callbacks.append(callback(step, place))
            return dispatcher().python, self._kept([POOL.shared.ctypes.data, id(self._callbacks[-1])])
        if isinstance(step, Band):
            entry, chunks = (dispatcher().band, self._band_arguments(step, place)), step.cut.tasks
        else:
            assert isinstance(step, (Kernel, Loop))
            entry, chunks = self._linked(step, place), self._emitted[step].chunks
            chunks *= 1 - step.idle if isinstance(step, Kernel) else 1
        if assumed(chunks, 0) == 1:
            return entry
        return dispatcher().share, self._kept([POOL.shared.ctypes.data, *entry, chunks])

    def _linked(self, step: Kernel | Loop, place: Place) -> tuple[int, int]:
        """The addresses of a step's own code and of its arguments."""
        routine, arguments = self._emitted[step].routine, list[int]()
        pointers = pointers_of(anchors(step)) if isinstance(step, Kernel) else [(one, 0) for one in buffers_of(step)]
        for buffer, start in pointers:
            slot, offset = place(buffer)
            arguments += [slot, offset + start * real_dtype(buffer.dtype).itemsize]
        words = [*map(self._word, routine.words)]
        if errands := self._emitted[step].errands:
            listed = [len(errands)]
            for buffer, start, length in errands:
                slot, offset = place(buffer)
                listed += [slot, offset + start, ceiling(length, self._emitted[step].tiles * LINE) * LINE]
            words[0] = self._kept(listed)
        return self._code[routine.text].address, self._kept([*arguments, *words])

    def _word(self, word: int | Routine | Work) -> int:
        """A step that a loop calls has a table of its own buffers."""
        if isinstance(word, (int, Varying)):
            return word
        if isinstance(word, Routine):
            return self._code[word.text].address
        slots = {buffer: slot for slot, buffer in enumerate(buffers_of(word), ARENA)}
        return self._kept(self._entry(word, lambda buffer: (slots[buffer.alias or buffer], 0)))

    def _band_arguments(self, band: Band, place: Place, start: int = 0) -> int:
        """One inside another has its scratch memory from `start` on, and runs all its tasks in one call."""
        slots = {window: slot for slot, window in enumerate(band.windows, 1)}
        table = start or max(self._emitted[kernel].scratch_bytes for kernel in band.kernels)
        table = ceiling(table, ALIGNMENT) * ALIGNMENT
        private = table + ceiling(8 * (len(slots) + 1), ALIGNMENT) * ALIGNMENT
        self._reserve(end := private + band.private_bytes)
        sources, columns = [], []
        for buffer, shift in band.windows.values():
            slot, offset = place(buffer)
            sources.append(slot)
            starts = (band.cut.offsets(shift) * real_dtype(buffer.dtype).itemsize).tolist()
            columns.append([offset + one for one in starts])
        offsets = self._kept([*chain(*zip(*columns))])
        words = [table, private, len(slots), self._kept(sources), offsets, band.cut.tasks if start else 1]

        def inside(buffer: Buffer) -> tuple[int, int]:
            return (slots[buffer], 0) if buffer in slots else (0, buffer.address)

        entries = [
            (dispatcher().band, self._band_arguments(one, inside, end))
            if isinstance(one, Band)
            else self._linked(one, inside)
            for one in band.steps or band.kernels
        ]
        whole: dict[Work, Work] = dict(zip(band.kernels, band.members))
        timed = [whole.get(one, one) for one in band.steps] or band.members
        return self._kept([*words, *self._sequence(band, timed, entries)])

    def _reserve(self, scratch_bytes: int) -> None:
        (self.sizing if varies(scratch_bytes) else POOL).reserve(scratch_bytes)

    def _kept(self, words: Sequence[int]) -> int:
        """The address of a copy of these words, which lasts as long as the program."""
        if self._has_sizes and self.sizing.changes(words):
            return self.sizing.words(words)
        self._words.append(np.array(words, np.int64))
        return self._words[-1].ctypes.data
