"""Draws from distributions whose parameters are a tensor, one for each element."""

import math
from collections.abc import Callable
from functools import cache

import ml_dtypes
import numpy as np

from ... import dtypes
from ...autodiff.rules.elementwise import times
from ...autodiff.tape import derivative
from ...dtypes import Dtype, Float, bool_, f64, i64
from ...primitives import elementwise as op, special
from ...primitives.indexing import refusal
from ...primitives.layout import broadcast, reshape
from ...primitives.primitive import composite
from ...primitives.reductions import reduce_sum
from ...primitives.values import Array, Value, detached, hold
from ...shapes.rules import elementwise as rules
from ..declaration import operation
from ..operands import kept, operands, shape_of, sizes_of
from ..random import Generator, Source, by_rejection, chosen, normal, uniform
from ..tensor import AnyTensor, result
from .elementwise import logistic
from .totals import narrowed

_F64 = f64.numpy
_SMALL_RATE = 10  # below it the hat of the rejection method does not hold
_SMALL_COUNTS = 46  # a small rate gives more with a chance below 2**-53
_POISSON_ROUNDS = 12  # each of which fails at most one time in four

_refuse_chance = refusal(ValueError, "sample_bernoulli needs probabilities from 0 to 1: for logits, use sigmoid()")
_refuse_concentration = refusal(ValueError, "sample_gamma and sample_beta need finite parameters above 0")
_refuse_rate = refusal(ValueError, "sample_poisson needs rates from 0 to 1e18")


def _checked(x: Value, refuse: Callable[[Value], Value], is_valid: Value) -> Value:
    return x + op.cast(kept(refuse(~is_valid)), x.dtype)


@operation(rules.unchanged, accepts=Float, dtype="argument", taped=False, script=False)
def sample_bernoulli(x: AnyTensor, *, dtype: type[Dtype] = bool_, generator: Generator | None = None) -> AnyTensor:
    """True, or 1, with each element's probability.

    >>> dev.tensor([0.0, 1.0]).sample_bernoulli().tolist()
    [False, True]
    """
    chance, stored = op.widen(detached(x._value)), dtypes.to_numpy(dtype)
    chance = _checked(chance, _refuse_chance, (chance >= 0) & (chance <= 1))
    return result(op.cast(uniform(chosen(generator), chance.shape, chance.dtype) < chance, stored), x.shape, x)


def _gamma_from_one(source: Generator, concentration: Value) -> Value:
    """Marsaglia and Tsang's method: the cube of a normal draw, which is accepted at least 19 times in 20."""
    centre, shape, dtype = concentration - 1 / 3, concentration.shape, concentration.dtype

    def propose(keys: Source) -> Value:
        return normal(keys, shape, dtype) / (op.sqrt(centre) * 3)

    def accepts(keys: Source, step: Value) -> Value:
        excess = op.log1p(step) - step + step * step * (0.5 - step * (1 / 3))
        return op.log(uniform(keys, shape, dtype)) < centre * (excess * 3)

    root = 1 + by_rejection(source, shape, 12 if dtype == _F64 else 6, propose, accepts)
    return centre * (root * root * root)


@composite
def _moving_with(concentration: Value, draw: Value) -> Value:
    """A gamma draw, which keeps its quantile as the concentration changes."""
    return draw


def _quantile_slope(concentration: Value, draw: Value) -> Value:
    """The integral of (log t - ψ) * density(t) / density(draw) over the tail in which that has one sign.

    With t = draw * exp(s) the integrand is smooth and soon vanishes, so Gauss's rule takes few points.
    """
    count, depth = (64, 40) if draw.dtype == _F64 else (18, 17)
    lead = op.cast(op.log(op.cast(draw, _F64)) - special.digamma(op.cast(concentration, _F64)), draw.dtype)
    # Bounds on the s at which the density has fallen by exp(-depth), on either side.
    a, x = detached(concentration), detached(draw)
    relative, slack = (x - a) / a, depth / a
    up = (op.sqrt(relative * relative + x / a * slack * 2) - relative) * (a / x)
    up = op.minimum(up, op.log1p((depth + a * up) / x))
    middle = relative + slack * 0.5
    reach = op.where(lead > 0, up, -(middle + op.sqrt(middle * middle + slack * 2)))
    points, weights = (reshape(hold(one.astype(draw.dtype)), (count, *(1,) * x.ndim)) for one in _gauss_rule(count))
    s = points * reach
    bend = op.where(abs(s) < 1e-3, special.horner(s, [0, 0, 1 / 2, 1 / 6, 1 / 24]), op.expm1(s) - s)
    terms = (lead + s) * op.exp((concentration - draw) * s - draw * bend) * weights
    return reduce_sum(terms, (0,), False) * (reach * draw)


@cache
def _gauss_rule(count: int) -> tuple[Array, Array]:
    """The points and weights for an integral from 0 to 1."""
    points, weights = np.polynomial.legendre.leggauss(count)
    return (points + 1) / 2, weights / 2


derivative(_moving_with, lambda g, out, concentration, draw: times(g, _quantile_slope(concentration, out)), None)


def _gamma(source: Generator, concentration: Value) -> tuple[Value, Value]:
    """A draw as a number and the logarithm of a factor. Below 1 it is one for 1 more, shrunk by that factor."""
    concentration = _checked(concentration, _refuse_concentration, (concentration > 0) & (concentration < np.inf))
    is_small = concentration < 1
    raised = op.where(is_small, concentration + 1, concentration)
    draw = _moving_with(raised, _gamma_from_one(source, detached(raised)))
    return draw, op.where(is_small, op.log1p(-uniform(source, draw.shape, draw.dtype)) / concentration, 0)


def _smallest(dtype: np.dtype[np.generic]) -> float:
    return float(ml_dtypes.finfo(dtype).smallest_normal)


@operation(rules.unchanged, accepts=Float, script=False)
def sample_gamma(x: AnyTensor, *, generator: Generator | None = None) -> AnyTensor:
    """A draw from the gamma distribution with each element as its shape, and scale 1. It is never 0.

    It is differentiable in the shape, so that the mean of a gradient is the gradient of the mean.
    """
    stored = x.dtype.numpy
    draw, shrinking = _gamma(chosen(generator), op.widen(x._value))
    return result(op.cast(op.maximum(draw * op.exp(shrinking), _smallest(stored)), stored), x.shape, x)


@operation(rules.broadcast, accepts=Float, exposure="function", script=False)
def sample_beta(x: AnyTensor | float, other: AnyTensor | float, *, generator: Generator | None = None) -> AnyTensor:
    """A draw from the beta distribution for each pair, differentiable as `sample_gamma` is. It is never 0 or 1."""
    lead, values = operands("sample_beta", x, other)
    dims, stored = rules.broadcast("sample_beta", shape_of(x), shape_of(other)), values[0].dtype
    first, second = (_gamma(chosen(generator), broadcast(op.widen(one), sizes_of(dims))) for one in values)
    share = logistic(op.log(first[0] / second[0]) + (first[1] - second[1]))
    inside = op.minimum(op.maximum(share, _smallest(stored)), 1 - float(ml_dtypes.finfo(stored).epsneg))
    return result(op.cast(inside, stored), dims, lead)


def _poisson_by_inversion(source: Generator, rate: Value) -> Value:
    """How many of the distribution's running totals a uniform draw reaches."""
    term = op.exp(-rate)
    left, count = uniform(source, rate.shape, _F64) - term, op.scalar(0, rate)
    for step in range(1, _SMALL_COUNTS + 1):
        count = op.where(left >= 0, op.scalar(step, rate), count)
        term = term * (rate * (1 / step))
        left = left - term
    return count


def _is_below_poisson(level: Value, count: Value, rate: Value) -> Value:
    """Whether a level is at most a count's probability. By Stirling's series, in a form that outlasts a huge rate."""
    following = count + 1
    inverse, gap = 1 / following, following - rate
    rest = special.horner(inverse * inverse, [1 / 12, -1 / 360, 1 / 1260]) * inverse
    return op.log(level * level * following * math.tau) * 0.5 <= gap - count * op.log1p(gap * (1 / rate)) - rest


def _poisson_by_rejection(source: Generator, rate: Value) -> Value:
    """Hörmann's transformed rejection, with the constants that he published."""
    width = 0.931 + 2.53 * op.sqrt(rate)
    tails, height = -0.059 + 0.02483 * width, 1.1239 + 1.1328 / (width - 3.4)

    def count_at(place: Value) -> Value:
        return op.floor((2 * tails / (0.5 - abs(place)) + width) * place + (rate + 0.43))

    def accepts(keys: Source, place: Value) -> Value:
        count, edge = count_at(place), 0.5 - abs(place)
        level = op.cast(uniform(keys, rate.shape), _F64) * height * (edge * edge) / (tails + width * (edge * edge))
        return (count >= 0) & (edge > 0) & _is_below_poisson(level, count, rate)

    return count_at(
        by_rejection(source, rate.shape, _POISSON_ROUNDS, lambda keys: uniform(keys, rate.shape, _F64) - 0.5, accepts)
    )


@operation(rules.unchanged, accepts=Float, dtype="argument", taped=False, script=False)
def sample_poisson(x: AnyTensor, *, dtype: type[Dtype] = i64, generator: Generator | None = None) -> AnyTensor:
    """A count from the Poisson distribution with each element as its mean."""
    source, rate, stored = chosen(generator), op.cast(detached(x._value), _F64), dtypes.to_numpy(dtype)
    rate = _checked(rate, _refuse_rate, (rate >= 0) & (rate <= 1e18))
    small = _poisson_by_inversion(source, op.minimum(rate, _SMALL_RATE))
    large = _poisson_by_rejection(source, op.maximum(rate, _SMALL_RATE))
    return result(narrowed(op.cast(op.where(rate < _SMALL_RATE, small, large), i64.numpy), stored), x.shape, x)
