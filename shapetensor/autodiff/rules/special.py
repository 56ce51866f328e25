"""Derivatives of the special functions."""

import math

from ...primitives import elementwise as op, special
from ...primitives.special import BERNOULLI, digamma, horner, polygamma
from ...primitives.values import Value
from ..tape import derivative
from .elementwise import slope, times, times_square, wide_derivative

_LARGE = 8  # from here on the series below have every digit, and the plain formulas begin to cancel
_FRACTION_DEPTH = 14


def _digamma_gap(x: Value, other: Value) -> Value:
    """ψ(x) - ψ(x + other)."""
    total = x + other
    series = [0, *(number / (2 * term) for term, number in enumerate(BERNOULLI[: x.dtype.itemsize], 1))]
    near, far = (horner(1 / (one * one), series) for one in (x, total))
    by_series = (far - near) - other / total / x * 0.5 - op.log1p(other / x)
    return op.where((x >= _LARGE) & (total >= _LARGE), by_series, digamma(x) - digamma(total))


def _hazard_slope(x: Value, out: Value) -> Value:
    """-out * (out + x). Far to the left that sum is a continued fraction."""
    size = -x
    divisor = size
    for depth in range(_FRACTION_DEPTH, 1, -1):
        divisor = size + depth / divisor
    return -op.chain(out, op.where(size > _LARGE, 1 / divisor, out + x))


slope(special.log_gamma, lambda x, out: digamma(x))
slope(digamma, lambda x, out: polygamma(x, 1))
derivative(polygamma, lambda g, out, x, order: times(g, polygamma(x, order + 1)))
wide_derivative(
    special.log_beta,
    lambda g, out, x, other: times(g, _digamma_gap(x, other)),
    lambda g, out, x, other: times(g, _digamma_gap(other, x)),
)
wide_derivative(special.erfc, lambda g, out, x: -times_square(g, op.exp(x * x * -0.5) * (4 / math.pi) ** 0.25))
wide_derivative(special.erfinv, lambda g, out, x: times_square(g, op.exp(out * out * 0.5) * (math.pi / 4) ** 0.25))
wide_derivative(special.ndtr, lambda g, out, x: times_square(g, op.exp(x * x * -0.25) * math.tau**-0.25))
wide_derivative(special.ndtri, lambda g, out, x: times_square(g, op.exp(out * out * 0.25) * math.tau**0.25))
slope(special.log_ndtr, lambda x, out: special.hazard(x))
slope(special.hazard, _hazard_slope)
