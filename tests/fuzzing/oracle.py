"""Reverse-mode differentiation in NumPy, on balls. It shares no code with the library."""

import itertools
from math import prod

import numpy as np

from .balls import Ball, epsilon

_clock = itertools.count()


class InDoubt(Exception):
    """Rounding could decide a discrete result, so that there is no one right answer."""


def is_exact(dtype):
    return dtype.kind in "biu"


def _accumulator(dtype):
    return np.dtype(np.float32) if dtype.itemsize == 2 else dtype


class Variable:
    """A ball that stands for a tensor of some dtype. `pulls` pair each operand with its share of a cotangent."""

    def __init__(self, value, dtype, pulls=()):
        self.dtype, self.time = np.dtype(dtype), next(_clock)
        if not isinstance(value, Ball):
            wide = self.dtype if is_exact(self.dtype) else np.complex128 if self.dtype.kind == "c" else np.float64
            value = Ball(np.asarray(value).astype(wide))
        self.value, self.mid, self.shape = value, value.mid, value.mid.shape
        self.pulls = [] if is_exact(self.dtype) else [pair for pair in pulls if not is_exact(pair[0].dtype)]


def gradients(loss, inputs):
    """The ball of each input's gradient."""
    shares, waiting = {loss: [Ball(1.0)]}, {loss}
    totals = {}
    while waiting:
        waiting.remove(variable := max(waiting, key=lambda one: one.time))
        parts = shares[variable]
        error = len(parts) * epsilon(variable.dtype) * sum(part.reach for part in parts)
        totals[variable] = sum(parts[1:], parts[0]).widened(error).rounded(variable.dtype)
        for operand, pull in variable.pulls:
            share = pull(totals[variable])
            share = share if operand.dtype.kind == "c" else Ball(share.mid.real, share.radius)
            shares.setdefault(operand, []).append(share)
            waiting.add(operand)
    return [totals.get(one, Ball(np.zeros_like(one.mid))) for one in inputs]


def _summed(x, axes, dtype, keep=False):
    """The library promises accuracy to sums below double precision, however long."""
    count, wide = prod(x.mid.shape[axis] for axis in axes), _accumulator(dtype)
    steps = count if epsilon(wide) < 1e-10 else min(count, 64)
    return x.widened((1 + steps / 4) * epsilon(wide) * x.reach).linear(lambda a: a.sum(axes, keepdims=keep))


def _unbroadcast(g, x):
    extra = g.mid.ndim - len(x.shape)
    axes = (*range(extra), *(extra + axis for axis, size in enumerate(x.shape) if size == 1))
    return _summed(g.rounded(x.dtype), axes, x.dtype).linear(lambda a: a.reshape(x.shape))


def pointwise(value, operands, slopes, dtype=None):
    """An element-wise result, from its ball and that of each partial derivative."""
    dtype = dtype or operands[0].dtype
    pulls = [
        (x, lambda g, x=x, s=s: _unbroadcast((g * s.conj()).rounded(x.dtype), x)) for x, s in zip(operands, slopes)
    ]
    return Variable(value.rounded(dtype), dtype, pulls)


def smooth(x, function, slope, cancels=0.0):
    """`cancels` is the size of terms whose difference the value or the slope may be computed as."""
    error = 4 * epsilon(x.dtype) * cancels * (1 + x.value.reach)
    value, rate = (x.value.through(one).rounded(x.dtype, 4).widened(error) for one in (function, slope))
    return pointwise(value, [x], [rate])


def constant(number, like):
    return Variable(np.asarray(number).astype(like.dtype), like.dtype)


def add(x, y):
    return pointwise(x.value + y.value, [x, y], [Ball(1.0), Ball(1.0)])


def subtract(x, y):
    return pointwise(x.value - y.value, [x, y], [Ball(1.0), Ball(-1.0)])


def multiply(x, y):
    return pointwise(x.value * y.value, [x, y], [y.value, x.value])


def divide(x, y):
    return multiply(x, smooth(y, lambda a: 1 / a, lambda a: -1 / a**2))


def maximum(x, y, sign=1):
    wins = ((x.value - y.value) * sign).positive()
    value = Ball(sign * np.maximum(sign * x.mid, sign * y.mid), np.maximum(x.value.radius, y.value.radius))
    return pointwise(value, [x, y], [wins, -wins + 1])


def convert(x, dtype):
    dtype = np.dtype(dtype)
    if is_exact(dtype):
        return Variable(x.mid, dtype) if is_exact(x.dtype) else decided(lambda a: a.astype(dtype), x)
    value = Variable(x.mid if dtype.kind == "c" else x.mid.real, dtype).value.widened(x.value.radius)
    return pointwise(value, [x], [Ball(1.0)], dtype)


def decided(function, x, dtype=None):
    """A monotonic step function, which must be the same all over the ball."""
    low, high = (np.asarray(function(x.mid + side * x.value.radius)) for side in (-1, 1))
    if not np.isfinite(x.value.radius).all() or (low != high).any():
        raise InDoubt
    return Variable(low, dtype or low.dtype)


def order(x, axis, descending=False):
    """The stable sorting order, where rounding cannot change it."""
    places = np.argsort((~x.mid if is_exact(x.dtype) else -x.mid) if descending else x.mid, axis, "stable")
    if not is_exact(x.dtype):
        mid, radius = (np.moveaxis(np.take_along_axis(a, places, axis), axis, 0) for a in (x.mid, x.value.radius))
        slack = radius[1:] + radius[:-1]
        if not ((abs(mid[1:] - mid[:-1]) > slack) | (slack == 0)).all():
            raise InDoubt
    return places


def moved(function, *operands):
    """Whatever only copies elements and fills with zeros: `function` is run on the elements' numbers."""
    starts = np.cumsum([1, *(x.mid.size for x in operands)])
    numbers = [np.arange(start, stop).reshape(x.shape) for x, start, stop in zip(operands, starts, starts[1:])]
    sources, dtype = np.asarray(function(*numbers)), operands[0].dtype

    def pool(arrays):
        return np.concatenate([np.zeros(1, arrays[0].dtype), *(a.ravel() for a in arrays)])[sources]

    def pull(own):
        return lambda g: _scattered(g, sources, starts[-1], dtype).linear(lambda a: a[own])

    value = Ball(pool([x.mid for x in operands]), pool([x.value.radius for x in operands]))
    return Variable(value, dtype, [(x, pull(own)) for x, own in zip(operands, numbers)])


def _scattered(x, places, size, dtype):
    def total(array):
        result = np.zeros(size, array.dtype)
        np.add.at(result, places.ravel(), array.ravel())
        return result

    if is_exact(dtype):
        return x.linear(total)
    steps = total(np.ones(places.shape))[places]
    return x.widened(((1 + steps / 2) * epsilon(_accumulator(dtype)) + epsilon(dtype)) * x.reach).linear(total)


def added_at(x, key, new):
    places = np.asarray(np.arange(x.mid.size).reshape(x.shape)[key])
    update = _scattered(new.value, places, x.mid.size, x.dtype).linear(lambda a: a.reshape(x.shape))
    if is_exact(x.dtype):
        return Variable(x.mid + update.mid, x.dtype)
    repeats = np.bincount(places.ravel(), minlength=1).max()
    value = (x.value + update).widened(repeats * epsilon(x.dtype) * x.value.reach).rounded(x.dtype)
    return Variable(value, x.dtype, [(x, lambda g: g), (new, lambda g: g.linear(lambda a: a.ravel()[places]))])


def extreme_at(x, key, new, sign):
    """As `extreme`, over each old element and all that are written to it."""
    own = np.arange(x.mid.size)
    places = np.concatenate([own, np.ravel(own.reshape(x.shape)[key])])
    terms = moved(lambda *arrays: np.concatenate([a.ravel() for a in arrays]), x, new)

    def folded(array, function=np.maximum):
        function.at(result := array[own], places[len(own) :], array[len(own) :])
        return result

    if is_exact(x.dtype):
        return Variable(folded(terms.mid, np.maximum if sign > 0 else np.minimum).reshape(x.shape), x.dtype)
    mid, radius = sign * terms.mid, terms.value.radius
    could = ~(mid + radius < folded(mid - radius)[places])
    count, doubt = folded(could * 1.0, np.add)[places], folded(radius * could)
    exact = (count == 1) | (doubt[places] == 0)
    share = Ball(np.where(exact, could / count, could / 2), np.where(exact, 0, could / 2))
    value = Ball(sign * folded(mid), doubt).linear(lambda a: a.reshape(x.shape))
    return Variable(
        value, x.dtype, [(terms, lambda g: (g.linear(lambda a: a.ravel()[places]) * share).rounded(x.dtype, 2))]
    )


def _spread(g, x, axes):
    return g.linear(lambda a: np.broadcast_to(np.expand_dims(a, axes), x.shape))


def total(x, axes):
    if is_exact(x.dtype):
        return Variable(x.mid.sum(axes, x.dtype), x.dtype)
    return Variable(_summed(x.value, axes, x.dtype).rounded(x.dtype), x.dtype, [(x, lambda g: _spread(g, x, axes))])


def extreme(x, axes, sign):
    if is_exact(x.dtype):
        return Variable((np.max if sign > 0 else np.min)(x.mid, axes), x.dtype)
    mid, radius = sign * x.mid, x.value.radius
    could = ~(mid + radius < (mid - radius).max(axes, keepdims=True))
    exact = (could.sum(axes, keepdims=True) == 1) | ((radius * could).max(axes, keepdims=True) == 0)
    share = Ball(np.where(exact, could / could.sum(axes, keepdims=True), could / 2), np.where(exact, 0, could / 2))
    value = Ball(sign * mid.max(axes), (radius * could).max(axes))
    return Variable(value, x.dtype, [(x, lambda g: (_spread(g, x, axes) * share).rounded(x.dtype, 2))])


def running_sum(x, axis):
    if is_exact(x.dtype):
        return Variable(x.mid.cumsum(axis, x.dtype), x.dtype)

    def scan(value, flip):
        error = x.shape[axis] * epsilon(np.float64) * value.reach
        return value.widened(error).linear(lambda a: np.flip(np.flip(a, flip).cumsum(axis), flip)).rounded(x.dtype)

    return Variable(scan(x.value, ()), x.dtype, [(x, lambda g: scan(g, axis))])


def contraction(left, right, result, x, y):
    """An einsum in which each label stands in at least two of the three terms."""
    sizes = dict(zip(left + right, x.shape + y.shape))
    if is_exact(x.dtype):
        return Variable(np.einsum(f"{left},{right}->{result}", x.mid, y.mid), x.dtype)

    def product(first, second, a, b, out):
        count = prod(sizes[label] for label in a if label not in out)
        first = first.widened((2 + count / 4) * epsilon(_accumulator(x.dtype)) * first.reach)
        found = first.product(lambda p, q: np.einsum(f"{a},{b}->{out}", p, q, optimize=True), second)
        return found.rounded(x.dtype)

    pulls = [
        (x, lambda g: product(g, y.value.conj(), result, right, left)),
        (y, lambda g: product(g, x.value.conj(), result, left, right)),
    ]
    return Variable(product(x.value, y.value, left, right, result), x.dtype, pulls)
