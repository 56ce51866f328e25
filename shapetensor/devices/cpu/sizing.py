"""Giving a program its sizes at run time. Its code stays the same, and only the words that depend on them change."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, TypeAlias

import numpy as np

from ...compiler.ir import Buffer, Call, Plan, View
from ...primitives.values import Array
from ...shapes.varying import Example, Varying, typical, with_numbers
from .kernels.control import Pause
from .runner import Place, callback
from .runtime.threads import POOL

Run: TypeAlias = Callable[..., Sequence[Any]]

_BLOCK = 1 << 13  # words
_MOST_REMEMBERED = 64


class Sizing:
    """All that varies in a program. The linker tells of it, and `at` then gives the `run` for some sizes."""

    def __init__(self, table: Any) -> None:
        self._table = table
        self._numbers: dict[Varying, int] = {}
        # Varying words lie together, so that a few assignments set them: each block, its places, and their numbers.
        self._blocks: list[tuple[Array, list[int], list[int]]] = []
        self._used = 0
        self._calls: list[tuple[Call | Pause, Place]] = []
        self._scratch: set[int] = set()
        self._current: list[_Sized] = []

    def words(self, words: Sequence[int]) -> Array:
        """Memory for these words, in which those that vary are set before each run."""
        if not self._blocks or self._used + len(words) > len(self._blocks[-1][0]):
            self._blocks.append((np.empty(max(_BLOCK, len(words)), np.int64), [], []))
            self._used = 0
        (block, places, numbers), start = self._blocks[-1], self._used
        for place, word in enumerate(words, start):
            if isinstance(word, Varying):
                places.append(place)
                numbers.append(self._number(word))
            else:
                block[place] = word
        self._used += len(words)
        return block[start : self._used]

    def reserve(self, scratch_bytes: int) -> None:
        self._scratch.add(self._number(scratch_bytes))

    def callback(self, call: Call | Pause, place: Place) -> Callable[[int], None]:
        """As `callback`, for the sizes of the run that calls it."""
        with_numbers(_varying_parts(call, place), self._note)
        self._calls.append((call, place))
        return partial(_call_back, self._current, len(self._calls) - 1)

    def finish(self, example: Example, plan: Plan, runner: Callable[[Plan], Run]) -> Callable[..., Run | None]:
        """From the sizes of the example's axes to the program's `run`, or to None if it does not hold for them."""
        with_numbers([plan.arena_bytes, *plan.outputs, *(buffer.size for buffer in plan.results)], self._note)
        evaluate, numbers, current = example.evaluator(self._numbers), self._numbers, self._current
        blocks = [(block, np.array(places, np.intp), np.array(own, np.intp)) for block, places, own in self._blocks]
        plan = Plan([], plan.inputs, [], plan.outputs, plan.arena_bytes)

        @lru_cache(maxsize=_MOST_REMEMBERED)
        def at(sizes: tuple[int, ...]) -> Run | None:
            if (values := evaluate(sizes)) is None:
                return None
            POOL.reserve(max((values[number] for number in self._scratch), default=0))
            fixed = partial(with_numbers, number_of=lambda size: values[numbers[size]])
            words = np.array([value if type(value) is int else 0 for value in values], np.int64)
            callbacks = [_callback(call, place, self._table, fixed) for call, place in self._calls]
            buffers = {one: Buffer(fixed(one.size), one.dtype, one.role) for one in plan.results}
            outputs = [View(buffers[view.buffer], *fixed(view[1:])) for view in plan.outputs]
            run = runner(replace(plan, outputs=outputs, arena_bytes=fixed(plan.arena_bytes)))
            return _Sized(run, [(block, places, words[own]) for block, places, own in blocks], callbacks, current)

        return at

    def _number(self, size: Any) -> int:
        return self._numbers.setdefault(size, len(self._numbers))

    def _note(self, size: Varying) -> int:
        self._number(size)
        return typical(size)


class _Sized:
    """A program's `run` for some sizes."""

    __slots__ = ("_current", "_run", "_words", "callbacks")

    def __init__(
        self, run: Run, words: list[tuple[Array, Array, Array]], callbacks: list[Callable[[int], None]], current: Any
    ) -> None:
        self._run, self._words, self.callbacks, self._current = run, words, callbacks, current

    def set_words(self) -> None:
        for block, places, words in self._words:
            block[places] = words
        self._current[:] = (self,)

    def __call__(self, *inputs: Any) -> Sequence[Any]:
        self.set_words()
        return self._run(*inputs)


def _call_back(current: list[_Sized], number: int, address: int) -> None:
    (sized,) = current
    sized.callbacks[number](address)
    sized.set_words()  # a user's code, or a signal's handler, may have run this program at other sizes


def _varying_parts(call: Call | Pause, place: Place) -> list[Any]:
    if isinstance(call, Pause):
        return []
    return [call.params, call.operands, call.results, [place(view.buffer) for view in call.operands + call.results]]


def _callback(call: Call | Pause, place: Place, table: Any, fixed: Callable[[Any], Any]) -> Callable[[int], None]:
    if isinstance(call, Call):
        call = Call(call.primitive, *fixed(_varying_parts(call, place)[:3]))
    return callback(call, lambda buffer: fixed(place(buffer)), table)
