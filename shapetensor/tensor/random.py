"""Generators, and the distributions that are drawn from their words."""

import os
from collections.abc import Callable
from math import prod, tau
from typing import Protocol, Self

import numpy as np

from ..dtypes import COMPLEXES
from ..primitives import elementwise as op
from ..primitives.elementwise import F32, cast
from ..primitives.indexing import gather
from ..primitives.layout import iota, reshape
from ..primitives.quiet import QUIET
from ..primitives.random_words import words
from ..primitives.reductions import reduce_min
from ..primitives.values import NumpyDtype, Sizes, Value, hold
from ..shapes.dims import ShapeError
from ..system import at_fork
from .device import Cpu
from .state import Cell, write
from .tensor import Tensor

_I32, _F64 = np.dtype(np.int32), np.dtype(np.float64)
_STEP = np.uint64(0x9E3779B97F4A7C15)  # odd, so the counter visits all 2**64 states


class Source(Protocol):
    """What draws are made from."""

    def advance(self) -> Value:
        """A 64-bit key that no other draw gets."""


class Generator(Cell):
    """The state behind random draws. `st.generator` is the default one: save it with a run to resume it exactly.

    The draws of one of your own, given as `generator=`, depend only on its seed, and leave all others alone.
    Without a seed it is seeded by a draw from the default one.

    >>> first, second = (dev.sample_normal((3,), generator=st.Generator(7)) for _ in range(2))
    >>> first.tolist() == second.tolist()
    True
    """

    __slots__ = ("stream",)

    def __init__(self, seed: int | None = None) -> None:
        super().__init__(Tensor(QUIET.copy().run(generator.advance) if seed is None else _seeded(seed), (), Cpu()))
        self.stream = _word(0)

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        copy = type(self)(0)
        copy.stream = self.stream
        write([(copy, self.read())])
        return copy

    def use_stream(self, number: int) -> None:
        """Draw differently from processes with other numbers, whatever the seed. Call it before any `jit` traces."""
        self.stream = QUIET.copy().run(_scramble, _word(number))

    def advance(self) -> Value:
        """A 64-bit key that no other draw gets."""
        state = self.read() + _STEP
        write([(self, state)])
        return _scramble(state ^ self.stream if self.stream else state)

    def states(self, count: int) -> Value:
        """States for as many generators, each of which draws differently."""
        return _scramble(self.advance() + iota(count, np.uint64) * _STEP)

    def split_off(self, stream: int) -> None:
        """Continue with a sequence of its own for each `stream`, as a forked child does."""
        write([(self, QUIET.copy().run(lambda: _scramble(self.read() ^ _scramble(_word(stream) + _STEP))))])


def _word(number: int) -> Value:
    return hold(np.uint64(number))


def _seeded(n: int) -> Value:
    if isinstance(n, bool) or not isinstance(n, (int, np.integer)):
        raise TypeError(f"a seed is an int, not {n!r}")
    return QUIET.copy().run(_scramble, _word(int(n) % 2**64))


def _scramble(key: Value) -> Value:
    """The finalizer of SplitMix64."""
    key = (key ^ (key >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    key = (key ^ (key >> 27)) * np.uint64(0x94D049BB133111EB)
    return key ^ (key >> 31)


def bits(generator: Source, shape: Sizes) -> Value:
    """Uniform 32-bit words."""
    if prod(shape) > 2**32:
        raise ShapeError(f"cannot draw {prod(shape)} random numbers at once: the limit is 2**32")
    found = words(generator.advance(), prod(shape))
    return reshape(found, (*found.shape[:-1], *shape))


def uniform(generator: Source, shape: Sizes, dtype: NumpyDtype = F32) -> Value:
    """Uniform on [0, 1), on a grid that the dtype holds exactly."""
    if dtype == _F64:
        high, low = (cast(cast(bits(generator, shape) >> drop, _I32), _F64) for drop in (5, 6))
        return (high * 2.0**26 + low) * 2.0**-53
    digits = {"float32": 24, "float16": 11, "bfloat16": 8}[dtype.name]
    return cast(cast(cast(bits(generator, shape) >> (32 - digits), _I32), F32) * 2.0**-digits, dtype)


def normal(generator: Source, shape: Sizes, dtype: NumpyDtype = F32) -> Value:
    """Standard normal, by the Box-Muller transform."""
    part = op.real_dtype(dtype)
    wide = _F64 if part == _F64 else F32
    energy = -op.log(1 - uniform(generator, shape, wide))
    angle = uniform(generator, shape, wide) * tau
    if dtype in COMPLEXES:
        return op.make_complex(op.sqrt(energy) * op.cos(angle), op.sqrt(energy) * op.sin(angle))
    return cast(op.sqrt(energy * 2) * op.cos(angle), dtype)


class _Keys:
    """The keys of some rounds of a rejection method: a column of all of them, or a row with each element's own."""

    def __init__(self, states: Value) -> None:
        self._states = states

    def advance(self) -> Value:
        self._states = self._states + _STEP
        return _scramble(self._states)


def by_rejection(
    generator: Generator,
    shape: Sizes,
    rounds: int,
    propose: Callable[[Source], Value],
    accepts: Callable[[Source, Value], Value],
) -> Value:
    """Each element's first proposal that is accepted, or 0 if in so many rounds none is.

    All rounds are one formula. It keeps only the number of the round, whose proposal is then drawn again.
    """
    states = generator.states(rounds)
    keys, numbers = _Keys(reshape(states, (rounds, 1))), reshape(iota(rounds, _I32), (rounds, *(1,) * len(shape)))
    first = reduce_min(op.where(accepts(keys, propose(keys)), numbers, rounds), (0,), False)
    own = gather(states, reshape(op.minimum(first, rounds - 1), (prod(shape),)))
    return op.where(first < rounds, propose(_Keys(own)), 0)


def chosen(given: Generator | None) -> Generator:
    """The generator that an operation was given, or the default one."""
    if given is not None and not isinstance(given, Generator):
        raise TypeError(f"a generator is an st.Generator, as in st.Generator(seed), not {type(given).__name__}")
    return generator if given is None else given


# Its seed is unpredictable, and each forked child splits off from it.
generator: Generator = Generator(int.from_bytes(os.urandom(8)))
_forks: list[None] = []
at_fork(before=lambda: _forks.append(None), after_in_child=lambda: generator.split_off(len(_forks)))


def seed(n: int) -> None:
    """Make all later random draws, on every device, depend only on `n`.

    >>> st.seed(0); first = dev.sample_normal((3,)); st.seed(0)
    >>> bool((first == dev.sample_normal((3,))).all())
    True
    """
    write([(generator, _seeded(n))])
