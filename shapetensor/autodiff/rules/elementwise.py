"""Derivatives of the element-wise primitives.

A slope that can be infinite or NaN is applied with `times` or `over`, so that a zero cotangent stays zero. One that
can leave the dtype's range is applied in factors on the same side of 1, so that every partial product lies between
the cotangent and the result. Those of `exp` and `tanh` stay whole, as a second factor would slow training.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...dtypes import COMPLEXES, FLOATS, HALVES
from ...primitives import elementwise as op
from ...primitives.elementwise import scalar, where, widen
from ...primitives.primitive import Primitive, composite
from ...primitives.quiet import STRICT
from ...primitives.values import NDARRAY, SIZED, Node, Tracked, Value, detached
from ...shapes.varying import Varying
from ..cotangents import fit
from ..tape import derivative

chain, chain_over = op.chain.__call__, op.chain_over.__call__  # quicker to call than the primitives themselves
_WIDE_FLOATS = FLOATS - HALVES
_NOT_ARRAYS = frozenset({Node, Tracked})


def times(g: Value, slope: Any) -> Value:
    """The cotangent through a holomorphic map with this slope. Half precision gives `f32`, for the walk to round."""
    if type(slope) is not NDARRAY and isinstance(slope, (int, float)):
        return op.multiply(g, slope) if 0 < abs(slope) < math.inf else chain(g, slope)
    return chain(g, slope) if slope.dtype in _WIDE_FLOATS else chain(widen(g), op.conj(widen(slope)))


def over(g: Value, divisor: Any) -> Value:
    """`times(g, 1 / divisor)`, without that reciprocal where it may overflow."""
    if type(g) is Node and type(divisor) is NDARRAY and not divisor.shape:
        divisor = divisor[()]  # so that a graph takes the same steps for every number that no input decides
    if type(divisor) is Node and divisor.trace is SIZED and not divisor.shape:
        return times(g, 1 / divisor)
    if type(divisor) is not NDARRAY and isinstance(divisor, (int, float, np.floating)):
        if 1e-30 < (abs(divisor) if isinstance(divisor, Varying) else math.fabs(divisor)) < 1e30:
            return op.multiply(g, 1 / divisor)
    elif divisor.dtype in COMPLEXES:
        return times(g, 1 / divisor)
    return chain_over(g, divisor)


def wide_derivative(primitive: Primitive, *rules: Callable[..., Value]) -> None:
    """`derivative`, with rules that see half precision as `f32`, and the result as it was before it was rounded."""

    def widening(rule: Callable[..., Value]) -> Callable[..., Value]:
        def apply(g: Value, out: Value, *operands: Value) -> Value:
            if g.dtype not in HALVES:
                return rule(g, out, *operands)
            wide = [widen(operand) if hasattr(operand, "dtype") else operand for operand in operands]
            return rule(widen(g), primitive(*wide), *wide)

        return apply

    derivative(primitive, *map(widening, rules))


def slope(primitive: op.Unary, formula: Callable[[Value, Value], Value]) -> None:
    """Give a primitive of one operand its derivative, as `formula(x, out)`."""
    wide_derivative(primitive, lambda g, out, x: times(g, formula(x, out)))


def times_square(g: Value, root: Value) -> Value:
    """`times(g, root²)`, for a real slope that overflows or underflows long before its root does."""
    return chain(chain(g, root), root)


def _unless(quick: Callable[..., Value]) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    """Run a careful formula only for a graph or a tape, or if a step of this one on arrays leaves the range."""

    def decorate(careful: Callable[..., Value]) -> Callable[..., Value]:
        def formula(*values: Value) -> Value:
            if _NOT_ARRAYS.isdisjoint(map(type, values)):
                try:
                    return STRICT.copy().run(quick, *values)
                except FloatingPointError:
                    pass
            return careful(*values)

        return formula

    return decorate


def _is_normal(x: Value) -> Value:
    size = abs(detached(x))
    smallest: float = np.finfo(x.dtype).smallest_normal
    return (size >= smallest) & (size < np.inf)


@_unless(lambda g, x, y: chain(g, x / y / y))
def _times_over_square(g: Value, x: Value, y: Value) -> Value:
    """g * x / y², of reals. No one order of these steps always stays in range, so each element takes one that does."""
    ratio = x / y
    factor, has_ratio = ratio / y, _is_normal(ratio)
    stepwise = chain_over(chain_over(chain(g, where(has_ratio, ratio, x)), where(has_ratio, scalar(1, g), y)), y)
    return where(_is_normal(factor), chain(g, factor), stepwise)


def _divisor(g: Value, out: Value, x: Any, y: Value) -> Value:
    if out.dtype in COMPLEXES or (type(x) is int and x == 1):
        return -over(times(g, out), y)
    if y.size < out.size:  # a normalisation, whose time goes into this sum
        return -over(fit(chain(g, out), y), y)
    return -_times_over_square(g, x, y)


def _modulus(g: Value, out: Value, x: Value, y: Value) -> Value:
    count = op.floor_divide(x, y)
    return -where(op.is_finite(count), chain(g, count), chain_over(chain(g, x), y))


def _small_power(g: Value, out: Value, x: Value, exponent: int) -> Value:
    for _ in range(exponent - 1):
        g = times(g, x)
    return g * scalar(exponent, g)


def _logarithm_of(base: Value) -> Value:
    return op.log(where(base == 0, 1, base))


@_unless(lambda g, base, exponent: chain(g, np.power(base, exponent - 1) * exponent))
def _times_power(g: Value, base: Value, exponent: Value) -> Value:
    """g * exponent * base ** (exponent - 1), of reals. At exponent 0 that is 0, whatever base ** -1 is."""
    root, half = op.power(abs(base), (exponent - 1) * 0.5), exponent * 0.5
    at_negatives = where(op.floor(half) == half, -exponent, where(op.floor(exponent) == exponent, exponent, math.nan))
    return chain(chain(g, root), chain(root, where(base < 0, at_negatives, exponent)))


@composite
def _through_power(g: Value, base: Value, exponent: Value) -> Value:
    """`_times_power` with derivatives of its own: through its root, they would be lost at a base of 0."""
    return _times_power(g, base, exponent)


derivative(
    _through_power,
    lambda h, out, g, base, exponent: _through_power(h, base, exponent),
    lambda h, out, g, base, exponent: _through_power(chain(chain(h, g), exponent), base, exponent - 1),
    lambda h, out, g, base, exponent: chain(
        chain(h, g), chain(op.power(base, exponent - 1), 1 + chain(exponent, _logarithm_of(base)))
    ),
)


def _power_base(g: Value, out: Value, base: Value, exponent: Value) -> Value:
    if out.dtype in COMPLEXES:
        return times(g, chain(op.power(base, exponent - 1), exponent))
    return _through_power(g, base, exponent)


def _power_exponent(g: Value, out: Value, base: Value, exponent: Value) -> Value:
    if out.dtype in COMPLEXES:
        return times(g, chain(out, _logarithm_of(base)))
    root = op.power(base, exponent * 0.5)
    return chain(chain(g, root), chain(root, _logarithm_of(base)))


def _winner(g: Value, out: Value, x: Any, other: Any) -> Value:
    return where(x == other, g * 0.5, where(out != other, where(other == other, g, 0), 0))


def _keeping_size(g: Value, out: Value, x: Any, other: Any) -> Value:
    return chain(g, op.sign(detached(x)) * op.sign(detached(out)))


def _absolute(g: Value, out: Value, x: Value) -> Value:
    if x.dtype not in COMPLEXES:
        return chain(g, op.sign(detached(x)))
    length = where(out == 0, np.inf, out)
    return op.make_complex(*(chain(g, chain_over(part(x), length)) for part in (op.real_part, op.imaginary_part)))


@_unless(lambda g, arm, y, x: chain(g, arm / (x * x + y * y)))
def _turning(g: Value, arm: Value, y: Value, x: Value) -> Value:
    """g * arm / (x² + y²), and 0 at the origin. The squares are of ratios to the larger of the two."""
    size = op.maximum(abs(detached(x)), abs(detached(y)))
    is_flat = (size == 0) | (size == np.inf)
    size = where(is_flat, 1, size)
    squares = op.small_power(x / size, 2) + op.small_power(y / size, 2)
    return where(is_flat, 0, chain_over(_times_over_square(g, arm, size), squares))


@composite
def _tanh_slope(x: Value, tanh: Value) -> Value:
    """1 - tanh², which of reals does not cancel to 0 in the tails."""
    if x.dtype in COMPLEXES:
        return 1 - tanh * tanh
    if type(x) is not Node:
        return np.square(np.reciprocal(np.cosh(x)))  # type: ignore[call-overload, no-any-return]
    return op.exp(op.absolute(x) * -2) * op.small_power(1 + abs(tanh), 2)


derivative(_tanh_slope, lambda g, out, x, tanh: times(g, out * tanh * -2), None)


derivative(op.add, lambda g, out, x, y: g, lambda g, out, x, y: g)
derivative(op.subtract, lambda g, out, x, y: g, lambda g, out, x, y: -g)
for product in (op.multiply, op.chain):
    derivative(product, lambda g, out, x, y: times(g, y), lambda g, out, x, y: times(g, x))
for quotient in (op.divide, op.chain_over):
    wide_derivative(quotient, lambda g, out, x, y: over(g, y), _divisor)
wide_derivative(op.remainder, lambda g, *_: g, _modulus)
derivative(op.small_power, _small_power)
wide_derivative(op.power, _power_base, _power_exponent)
for extreme in (op.maximum, op.minimum):
    derivative(extreme, _winner, lambda g, out, x, y: _winner(g, out, y, x))
wide_derivative(op.arctan2, lambda g, out, y, x: _turning(g, x, y, x), lambda g, out, y, x: _turning(g, -y, y, x))
derivative(op.copysign, _keeping_size, None)
derivative(op.select, None, lambda g, out, mask, *_: where(mask, g, 0), lambda g, out, mask, *_: where(mask, 0, g))

derivative(op.negative, lambda g, *_: -g)
derivative(op.absolute, _absolute)
wide_derivative(op.sqrt, lambda g, out, x: over(g, out + out))
wide_derivative(op.exp, lambda g, out, x: times(g, out))
wide_derivative(op.expm1, lambda g, out, x: times_square(g, op.exp(x * 0.5)))
wide_derivative(op.log, lambda g, out, x: over(g, x))
wide_derivative(op.exp2, lambda g, out, x: times_square(g, op.exp2(x * 0.5) * math.sqrt(math.log(2))))
wide_derivative(op.log2, lambda g, out, x: over(g, x) * (1 / math.log(2)))
wide_derivative(op.log10, lambda g, out, x: over(g * (1 / math.log(10)), x))
wide_derivative(op.log1p, lambda g, out, x: over(g, scalar(1, x) + x))
wide_derivative(op.sin, lambda g, out, x: times(g, op.cos(x)))
wide_derivative(op.cos, lambda g, out, x: times(g, -op.sin(x)))
wide_derivative(op.tanh, lambda g, out, x: times(g, _tanh_slope(x, out)))
wide_derivative(op.erf, lambda g, out, x: times_square(g, op.exp(x * x * -0.5) * (4 / math.pi) ** 0.25))
slope(op.normal_cdf, lambda x, out: op.exp(x * x * -0.5) * (1 / math.sqrt(math.tau)))

# The walk converts each cotangent to its operand's dtype.
derivative(op.convert, lambda g, out, x, dtype: g)
derivative(op.real_part, lambda g, *_: g)
derivative(op.imaginary_part, lambda g, *_: op.make_complex(op.scalar(0, g), g))
derivative(op.make_complex, lambda g, *_: op.real_part(g), lambda g, *_: op.imaginary_part(g))
derivative(op.conjugate, lambda g, *_: op.conjugate(g))
