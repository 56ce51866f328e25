"""Giving a program its sizes at run time. Its code stays the same, and each set of sizes has words of its own."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, TypeAlias

import numpy as np

from ...compiler.ir import Buffer, Call, Plan, View
from ...shapes.varying import Example, Varying, typical, with_numbers
from .kernels.control import Pause
from .runner import Place, callback
from .runtime.threads import POOL

Run: TypeAlias = Callable[..., Sequence[Any]]

_MOST_REMEMBERED = 64


class _Address(int):
    """Stands for the address of the word at this position."""


class _Callback(int):
    """Stands for the address of the callback with this number."""


class Sizing:
    """All that varies in a program. The linker tells of it, and `at` then gives the `run` for some sizes."""

    def __init__(self) -> None:
        self._numbers: dict[Varying, int] = {}
        self._words: list[int] = []  # for a size, its number
        self._places: dict[type, list[int]] = {Varying: [], _Address: [], _Callback: []}
        self._calls: list[tuple[Call | Pause, Place]] = []
        self._scratch: set[int] = set()

    def changes(self, words: Sequence[int]) -> bool:
        """Whether any of these words depends on the sizes."""
        return any(isinstance(word, (Varying, _Address, _Callback)) for word in words)

    def words(self, words: Sequence[int]) -> int:
        """The word that gives the address of these."""
        start = len(self._words)
        for place, word in enumerate(words, start):
            if (kind := Varying if isinstance(word, Varying) else type(word)) in self._places:
                self._places[kind].append(place)
            self._words.append(self._number(word) if kind is Varying else word)
        return _Address(start)

    def reserve(self, scratch_bytes: int) -> None:
        self._scratch.add(self._number(scratch_bytes))

    def callback(self, call: Call | Pause, place: Place) -> int:
        """The word that gives a `callback` for the sizes of the run."""
        with_numbers(_varying_parts(call, place), self._note)
        self._calls.append((call, place))
        return _Callback(len(self._calls) - 1)

    def finish(
        self, example: Example, plan: Plan, start: int, runner: Callable[[Plan, int], Run]
    ) -> Callable[..., Run | None]:
        """From the sizes of the example's axes to the program's `run`, or to None if it does not hold for them."""
        with_numbers([plan.arena_bytes, *plan.outputs, *(buffer.size for buffer in plan.results)], self._note)
        evaluate, numbers, pattern = example.evaluator(self._numbers), self._numbers, np.array(self._words, np.int64)
        of_sizes, of_addresses, of_callbacks = (np.array(places, np.intp) for places in self._places.values())
        plan = Plan([], plan.inputs, [], plan.outputs, plan.arena_bytes)

        @lru_cache(maxsize=_MOST_REMEMBERED)
        def at(sizes: tuple[int, ...]) -> Run | None:
            if (values := evaluate(sizes)) is None:
                return None
            POOL.reserve(max((values[number] for number in self._scratch), default=0))
            fixed = partial(with_numbers, number_of=lambda size: values[numbers[size]])
            callbacks, words = [_callback(call, place, fixed) for call, place in self._calls], pattern.copy()
            words[of_sizes] = np.array([one if type(one) is int else 0 for one in values], np.int64)[words[of_sizes]]
            words[of_addresses] = words.ctypes.data + 8 * words[of_addresses]
            words[of_callbacks] = np.array([*map(id, callbacks)], np.int64)[words[of_callbacks]]
            buffers = {one: Buffer(fixed(one.size), one.dtype, one.role) for one in plan.results}
            outputs = [View(buffers[view.buffer], *fixed(view[1:])) for view in plan.outputs]
            address = words.ctypes.data + 8 * start if type(start) is _Address else start
            run = runner(replace(plan, outputs=outputs, arena_bytes=fixed(plan.arena_bytes)), address)
            vars(run)["points_to"] = words, callbacks
            return run

        return at

    def _number(self, size: Any) -> int:
        return self._numbers.setdefault(size, len(self._numbers))

    def _note(self, size: Varying) -> int:
        self._number(size)
        return typical(size)


def _varying_parts(call: Call | Pause, place: Place) -> list[Any]:
    if isinstance(call, Pause):
        return []
    return [call.params, call.operands, call.results, [place(view.buffer) for view in call.operands + call.results]]


def _callback(call: Call | Pause, place: Place, fixed: Callable[[Any], Any]) -> Callable[[int], None]:
    if isinstance(call, Call):
        call = Call(call.primitive, *fixed(_varying_parts(call, place)[:3]))
    return callback(call, lambda buffer: fixed(place(buffer)))
