"""Reading the clock between the steps of a program as it runs, and between the kernels of its bands."""

import sys
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from ...compiler.memory import Work
from ...primitives.values import Array
from ..llvm import memory
from ..llvm.code import I32, I64, POINTER
from .kernels.frame import CpuFrame
from .runtime.native import compile_routines
from .target import host

_WORDS_PER_LINE = 8  # a reading has a cache line of its own, since all threads add to it


@cache
def _reader() -> Any:
    """The routine that adds the time, in nanoseconds, to the word that is its arguments."""
    frame = CpuFrame(host(), specialize=True)
    code = frame.code
    # CPython's clock is the system's finest, and needs no GIL.
    if sys.version_info >= (3, 13):
        code.call("PyTime_PerfCounterRaw", I32, 1, moment := code.emit("alloca i64", POINTER))
        now = memory.load(moment, I64)
    else:
        now = code.call("_PyTime_GetPerfCounter", I64, 1)
    code.emit(f"atomicrmw add {frame.arguments}, {now} monotonic", I64)
    routine = frame.finish()
    return compile_routines([routine], host())[routine.text]


class Stopwatch:
    """Each slice of a band adds its readings to the same words, so their differences are a kernel's total time."""

    def __init__(self) -> None:
        self._readings: dict[object, tuple[Sequence[Work], Array]] = {}

    def between(self, owner: object, steps: Sequence[Work], entries: list[tuple[int, int]]) -> list[tuple[int, int]]:
        """The entries of the steps of a band, or with None of the program, with a reading before and after each."""
        words = np.zeros((len(steps) + 1, _WORDS_PER_LINE), np.uint64)
        self._readings[owner] = steps, words
        first, *rest = [(_reader().address, row.ctypes.data) for row in words]
        return [first, *(entry for pair in zip(entries, rest) for entry in pair)]

    def laps(self) -> Iterator[tuple[Work, float]]:
        """The seconds of each step in the last run, in order. Kernels share their band's time as they did its work."""
        for step, nanoseconds in self._taken(None):
            yield from self._shares(step, nanoseconds / 1e9)

    def _shares(self, step: Work, seconds: float) -> Iterator[tuple[Work, float]]:
        if step not in self._readings:
            yield step, seconds
            return
        total = sum(part for _, part in self._taken(step)) or 1
        for one, part in self._taken(step):
            yield from self._shares(one, seconds * part / total)

    def reset(self) -> None:
        """Get ready for a run."""
        for _, words in self._readings.values():
            words[...] = 0

    def _taken(self, owner: object) -> list[tuple[Work, int]]:
        steps, words = self._readings[owner]
        return [(step, (end - start) % 2**64) for step, (start, end) in zip(steps, pairwise(words[:, 0].tolist()))]
