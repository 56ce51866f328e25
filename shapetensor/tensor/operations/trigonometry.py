"""Inverse trigonometric and hyperbolic functions, as formulas of the primitives that do not cancel near 0 or 1."""

import math
from collections.abc import Callable

from ...autodiff.rules.elementwise import over, slope, times
from ...autodiff.tape import derivative
from ...dtypes import Float, largest_finite
from ...primitives import elementwise as op
from ...primitives.primitive import composite
from ...primitives.values import Value, detached
from ...shapes.rules.elementwise import unchanged
from ..declaration import operation
from ..tensor import AnyTensor, result
from .elementwise import rounded_once

_HUGE = 1e17  # beside this, 1 is lost in every dtype


def _other_side(x: Value) -> Value:
    """sqrt(1 - x²)."""
    return op.sqrt((1 - x) * (1 + x))


@composite
def _arcsin(x: Value) -> Value:
    return op.arctan2(x, _other_side(x))


@composite
def _arccos(x: Value) -> Value:
    return op.arctan2(_other_side(x), x)


@composite
def _arctan(x: Value) -> Value:
    return op.arctan2(x, op.scalar(1, x))


@composite
def _cosh(x: Value) -> Value:
    root = op.exp(abs(x) * 0.5)  # exp(x) itself overflows before the result does
    return root * 0.5 * root + 0.5 / (root * root)


@composite
def _sinh(x: Value) -> Value:
    return op.tanh(x) * _cosh(x)


@composite
def _arctanh(x: Value) -> Value:
    size = abs(x)
    return op.sign(x) * op.log1p((size + size) / (1 - size)) * 0.5


def _plus_root(x: Value, rest: Callable[[Value], Value]) -> Value:
    """log(x + sqrt(x² ± 1)), given that sum less 1. Where the square could overflow, the sum is 2x."""
    is_huge = x > _HUGE
    return op.log1p(op.where(is_huge, x, rest(x))) + op.where(is_huge, op.scalar(math.log(2), x), 0)


@composite
def _arcsinh(x: Value) -> Value:
    return op.copysign(_plus_root(abs(x), lambda size: size + size * size / (1 + op.sqrt(1 + size * size))), x)


@composite
def _arccosh(x: Value) -> Value:
    return op.where(x < 1, math.nan, _plus_root(x, lambda size: size - 1 + op.sqrt((size - 1) * (size + 1))))


def _through_arctan(g: Value, out: Value, x: Value) -> Value:
    """g / (1 + x²), with the divisor in two factors."""
    size = op.minimum(op.maximum(abs(detached(x)), 1), largest_finite(x.dtype))
    return over(over(g, size), 1 / size + x * (x / size))


def _times_cosh(g: Value, x: Value) -> Value:
    root = _cosh(x * 0.5)
    return times(times(g, root), root + root - 1 / root)


slope(_arcsin, lambda x, out: 1 / _other_side(x))
slope(_arccos, lambda x, out: -1 / _other_side(x))
derivative(_arctan, _through_arctan)
derivative(_cosh, lambda g, out, x: _times_cosh(times(g, op.tanh(x)), x))
derivative(_sinh, lambda g, out, x: _times_cosh(g, x))
derivative(_arcsinh, lambda g, out, x: over(g, op.where(abs(x) > _HUGE, abs(x), op.sqrt(1 + x * x))))
derivative(_arccosh, lambda g, out, x: over(g, op.where(x > _HUGE, x, op.sqrt(x - 1) * op.sqrt(x + 1))))
slope(_arctanh, lambda x, out: 1 / ((1 - x) * (1 + x)))


def _apply(formula: Callable[[Value], Value], x: AnyTensor) -> AnyTensor:
    return result(rounded_once(formula, x._value), x.shape, x)


@operation(unchanged, accepts=Float, exposure="both")
def arcsin(x: AnyTensor) -> AnyTensor:
    """The angle in [-π/2, π/2] with this sine."""
    return _apply(_arcsin, x)


@operation(unchanged, accepts=Float, exposure="both")
def arccos(x: AnyTensor) -> AnyTensor:
    """The angle in [0, π] with this cosine."""
    return _apply(_arccos, x)


@operation(unchanged, accepts=Float, exposure="both")
def arctan(x: AnyTensor) -> AnyTensor:
    """The angle in [-π/2, π/2] with this tangent."""
    return _apply(_arctan, x)


@operation(unchanged, accepts=Float, exposure="both")
def sinh(x: AnyTensor) -> AnyTensor:
    """The hyperbolic sine."""
    return _apply(_sinh, x)


@operation(unchanged, accepts=Float, exposure="both")
def cosh(x: AnyTensor) -> AnyTensor:
    """The hyperbolic cosine."""
    return _apply(_cosh, x)


@operation(unchanged, accepts=Float, exposure="both")
def arctanh(x: AnyTensor) -> AnyTensor:
    """The inverse of `tanh`."""
    return _apply(_arctanh, x)


@operation(unchanged, accepts=Float, exposure="both")
def arcsinh(x: AnyTensor) -> AnyTensor:
    """The inverse of `sinh`."""
    return _apply(_arcsinh, x)


@operation(unchanged, accepts=Float, exposure="both")
def arccosh(x: AnyTensor) -> AnyTensor:
    """The inverse of `cosh` that is not negative; NaN below 1."""
    return _apply(_arccosh, x)
