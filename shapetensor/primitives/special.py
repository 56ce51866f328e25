"""Special functions of values. Those that are primitives have SciPy's functions as their kernels."""

from collections.abc import Sequence
from math import exp, factorial, lgamma, perm, pi, sqrt
from typing import Any

import numpy as np

from . import elementwise as op
from .elementwise import elementwise, from_scipy, scalar
from .primitive import composite
from .values import Array, Value

# The Bernoulli numbers B₂, B₄, ..., of which the gamma family's series for large arguments are made.
BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798, -174611 / 330)


def _hazard(x: Array) -> Any:
    return (sqrt(2 / pi) / from_scipy("erfcx")(x.astype(np.float64) * -sqrt(0.5))).astype(x.dtype)


log_gamma = elementwise("log_gamma", 1, from_scipy("gammaln"))
log_beta = elementwise("log_beta", 2, from_scipy("betaln"))
digamma = elementwise("digamma", 1, from_scipy("digamma"))
erfc = elementwise("erfc", 1, from_scipy("erfc"))
erfinv = elementwise("erfinv", 1, from_scipy("erfinv"))
# `normal_cdf` is quicker, but far out has the error of rounding x².
ndtr = elementwise("ndtr", 1, from_scipy("ndtr"))
log_ndtr = elementwise("log_ndtr", 1, from_scipy("log_ndtr"))
ndtri = elementwise("ndtri", 1, from_scipy("ndtri"))
# The normal density over `ndtr`, which is the slope of `log_ndtr`.
hazard = elementwise("hazard", 1, _hazard)


def horner(x: Value, coefficients: Sequence[float]) -> Value:
    """A polynomial, lowest power first."""
    total = scalar(coefficients[-1], x)
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + scalar(coefficient, x)
    return total


def _whole_power(x: Value, exponent: int) -> Value:
    if exponent == 1:
        return x
    half = _whole_power(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


def _sum_of_powers(x: Value, order: int) -> Value:
    """order! / (x + k) ** (order + 1), summed over k = 0, 1, ...: a few terms, then Euler and Maclaurin's series."""
    terms = 10 if x.dtype == np.float64 else 5
    scale = exp(lgamma(order + 1) / (order + 1))  # shares the factorial among the factors, so that none overflows
    inverse = 1 / (x + terms)
    series = [
        one * perm(order + 2 * k + 1, 2 * k + 1) / factorial(2 * k + 2) for k, one in enumerate(BERNOULLI[:terms])
    ]
    rest = (horner(inverse * inverse, series) * inverse + 0.5) * inverse + 1 / order
    total = _whole_power(inverse * scale, order) * (rest * scale)
    for step in reversed(range(terms)):
        total = total + _whole_power(scale / (x + step), order + 1)
    return total


def _cotangent_derivative(x: Value, order: int) -> Value:
    """That of π cot(πx), which is a polynomial in the function itself."""
    coefficients = np.array([0.0, 1.0])
    for _ in range(order):
        coefficients = np.convolve(coefficients[1:] * np.arange(1, len(coefficients)), [-(pi**2), 0, -1])
    turn = x - op.rint(x)
    cotangent = op.sin((0.5 - abs(turn)) * pi) * pi / op.sin(turn * pi)
    even = horner(cotangent * cotangent, coefficients[1 - order % 2 :: 2].tolist())
    return even if order % 2 else op.chain(even, cotangent)


@composite
def polygamma(x: Value, order: int) -> Value:
    """A derivative of `digamma`, of `f32` or `f64`."""
    total = _sum_of_powers(op.where(x < 0, 1 - x, x), order)
    pole = _cotangent_derivative(x, order)
    return op.where(x < 0, op.where(abs(pole) == np.inf, 0, -total) - pole, total if order % 2 else -total)
