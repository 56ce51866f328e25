"""A program under construction: its values so far, and ways to find one of a wanted shape."""

import random
from math import prod

import numpy as np

import shapetensor as st

from . import oracle
from .oracle import is_exact
from .programs import Line, input_line

FLOATS = [dtype.numpy for dtype in [st.f32] * 12 + [st.f64] * 4 + [st.f16, st.bf16]]
COMPLEXES = [st.c64.numpy, st.c128.numpy]
INTEGERS = [dtype.numpy for dtype in (st.i8, st.i16, st.i32, st.i32, st.i64, st.i64, st.u8, st.u16, st.u32, st.u64)]
BOOL, INDEX = st.bool_.numpy, st.i64.numpy
# Around the widths of vectors and of register tiles, and primes.
SIZES = [1, 1, 2, 2, 3, 3, 4, 5, 5, 6, 7, 7, 8, 9, 13, 15, 16, 17, 24, 31, 32, 33, 49, 64, 65, 67]
LONG_SIZES = [127, 128, 129, 257, 521, 1025, 4099, 32771]
MATRIX_SIZES = [32, 65, 96, 129, 256, 257, 384, 521, 640, 1025]


class Unsuitable(Exception):
    """The step does not apply to the values at hand."""


def require(condition):
    if not condition:
        raise Unsuitable


class _Steady(random.Random):
    """Each choice takes one draw, however many it is among, so that other sizes mostly give the same program."""

    def _randbelow(self, count):
        return int(self.random() * count)


class Growing:
    """Values go by their names; `self[name]` is the oracle's variable."""

    def __init__(self, seed, resize=lambda size: size):
        """`resize` maps the sizes that the seed gives to those that are used."""
        self.rng = rng = _Steady(seed)
        self.large = rng.random() < 0.07
        self.limit = rng.choice([150_000] * 5 + [600_000]) if self.large else 6_000
        self.sizes = rng.choices(SIZES, k=4) + [0] * (rng.random() < 0.08) + rng.sample(LONG_SIZES, 2 * self.large)
        self.lines, self.known = [], {}
        dtype = rng.choice(rng.choices([FLOATS, COMPLEXES, INTEGERS, [BOOL]], [40, 2, 5, 1])[0])
        self.first = tuple(map(resize, self._first_shape()))
        self.sizes = list(map(resize, self.sizes))
        self.new_input(self.first, dtype)

    def __getitem__(self, name):
        return self.known[name]

    def _first_shape(self):
        for _ in range(100):
            shape = tuple(self.size() for _ in range(self.rng.choice([0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5])))
            if 32_768 * self.large <= prod(shape) <= self.limit // 2:
                return shape
        return (131, 257) if self.large else (3, 17)

    def size(self):
        return self.rng.choice(self.sizes)

    def chance(self, probability):
        return self.rng.random() < probability

    def candidates(self, kinds):
        """The values of some of NumPy's kinds of dtype."""
        return [name for name, x in self.known.items() if kind(x) in kinds and x.role != "index"]

    def pick(self, kinds="fcbiu", rank=0):
        """A candidate of at least this rank, and most often a recent one."""
        names = [name for name in self.candidates(kinds) if len(self[name].shape) >= rank]
        require(names)
        return names[-1] if self.chance(0.6) else self.rng.choice(names[-6:] if self.chance(0.6) else names)

    def axis(self, x):
        return self.rng.randrange(len(self[x].shape))

    def axes(self, x):
        rank = len(self[x].shape)
        return tuple(sorted(self.rng.sample(range(rank), min(rank, self.rng.choice([1, 1, 1, 2, 2, 3, 6])))))

    def _append(self, line, role=None):
        x = line.compute(*map(self.known.get, line.operands))
        require(x.mid.size <= self.limit and len(x.shape) <= 6 and prod(filter(None, x.shape)) < 1e9)
        require(is_exact(x.dtype) or (x.value.reach < (2e3 if x.dtype == np.float16 else 1e6)).all())
        x.role = role
        self.lines.append(line)
        self.known[line.name] = x
        return line.name

    def add(self, text, compute, *operands, setup=""):
        """A new value. `text` has {0}, {1}, ... for the operands."""
        return self._append(Line(f"v{len(self.lines)}", text.format(*operands), operands, compute, setup))

    def move(self, text, function, *operands):
        """A new value that only copies elements, as the NumPy function does."""
        return self.add(text, lambda *given: oracle.moved(function, *given), *operands)

    def new_input(self, shape, dtype, bounds=None):
        """Often a view: permuted, broadcast, or sliced with steps."""
        require(prod(shape) <= self.limit and len(shape) <= 6)
        drawn, view, rank, way = shape, ("", lambda a: a), len(shape), self.rng.random()
        if rank > 1 and way < 0.15:
            order = tuple(self.rng.sample(range(rank), rank))
            drawn = tuple(shape[order.index(axis)] for axis in range(rank))
            view = f".permute({order})", lambda a: a.transpose(order)
        elif rank and way < 0.25:
            axis = self.rng.randrange(rank)
            drawn = shape[:axis] + shape[axis + 1 :]
            view = f".broadcast_to({shape}, axis={axis})", lambda a: np.broadcast_to(np.expand_dims(a, axis), shape)
        elif rank and way < 0.35:
            axis, step = self.rng.randrange(rank), self.rng.choice([1, 2, -1])
            drawn = (*shape[:axis], shape[axis] * abs(step) + 1, *shape[axis + 1 :])
            key = (slice(None),) * axis + (slice(1, None, step) if step > 0 else slice(None, 0, -1),)
            view = f"[{show_key(key)}]", lambda a: a[key]
        line = input_line(f"x{len(self.lines)}", self.rng.randrange(1000), drawn, dtype, bounds, view)
        return self._append(line, "index" if bounds else None)

    def index(self, shape, low, high):
        require(low < high)
        return self.new_input(shape, self.rng.choice([INDEX, INDEX, st.i32.numpy]), (low, high))

    def partner(self, shape, dtype):
        """A value of this shape and dtype: an earlier one if possible, so that intermediates are shared."""
        shape = tuple(shape)
        require(prod(shape) <= self.limit)
        earlier = [name for name, x in self.known.items() if x.dtype == dtype and x.role != "index"]
        for name in self.rng.sample(earlier, len(earlier) * self.chance(0.7)):
            own = self[name].shape
            if own == shape:
                return name
            if sorted(own) == sorted(shape):
                order = np.argsort(own)[np.argsort(np.argsort(shape))].tolist()
                return self.move(f"{{0}}.permute({tuple(order)})", lambda a, order=order: a.transpose(order), name)
            if prod(own) == prod(shape):
                return self.move(f"{{0}}.reshape({shape})", lambda a: a.reshape(shape), name)
            if len(own) == len(shape) and all(have >= want for have, want in zip(own, shape)):
                starts = [self.rng.randint(0, have - want) for have, want in zip(own, shape)]
                key = tuple(slice(start, start + want) for start, want in zip(starts, shape))
                return self.move(f"{{0}}[{show_key(key)}]", lambda a, key=key: a[key], name)
        return self.new_input(shape, dtype)

    def beside(self, x, dtype=None):
        """A value that broadcasts with `x`, and the calls that make its axes of size 1 stretch."""
        shape, dtype, way = self[x].shape, dtype or self[x].dtype, self.rng.random()
        if way < 0.25 and shape:
            axes = self.axes(x)
            sizes = [1 if axis in axes else size for axis, size in enumerate(shape)]
            return self.partner(sizes, dtype), stretchable(shape, axes)
        return self.partner(shape[self.rng.randint(0, len(shape)) :] if way < 0.5 else shape, dtype), ""


def kind(x):
    """NumPy's letter for the dtype, with bfloat16 as a float."""
    return x.dtype.kind.replace("V", "f")


def stretchable(shape, axes):
    return f".reshape(({''.join('One, ' if axis in axes else f'{size}, ' for axis, size in enumerate(shape))}))"


def show_key(key):
    def show(item):
        if isinstance(item, slice):
            return ":".join("" if part is None else str(part) for part in (item.start, item.stop, item.step))
        return "..." if item is ... else str(item)

    return ", ".join(map(show, key)) or "()"
