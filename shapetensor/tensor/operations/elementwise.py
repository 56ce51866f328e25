"""Functions of one tensor, element by element: methods, and functions for passing around."""

from collections.abc import Callable

import numpy as np

from ... import dtypes
from ...autodiff.rules.elementwise import over, slope, times, wide_derivative
from ...autodiff.tape import derivative
from ...dtypes import HALVES, Bits, Dtype, Float, Inexact, Number, Real
from ...primitives import elementwise as op
from ...primitives.primitive import composite
from ...primitives.values import NDARRAY, Value
from ...shapes.rules.elementwise import unchanged
from ..declaration import operation
from ..tensor import NO_VALUE, AnyTensor, Tensor, result


def rounded_once(formula: Callable[[Value], Value], x: Value) -> Value:
    """A formula of several steps, which half precision takes in `f32`."""
    return op.cast(formula(op.widen(x)), x.dtype)


_numpy_maximum: Callable[..., Value] = np.maximum


@composite
def rectify(x: Value) -> Value:
    """`relu` of a value. Its derivative reads the result, so that the operand need not be kept."""
    if type(x) is NDARRAY and x.dtype not in HALVES:  # NumPy breaks a tie with this 0 rightly, and sooner
        return _numpy_maximum(x, op.scalar(0, x))
    return op.maximum(x, op.scalar(0, x))


@composite
def logistic(x: Value) -> Value:
    """`sigmoid` of a value."""
    odds = op.minimum(op.exp(op.widen(x)), 1e30)  # exp(-x) would overflow while the result is still above 0
    return op.cast(odds / (1 + odds), x.dtype)


@composite
def times_logistic(g: Value, x: Value) -> Value:
    """g * sigmoid(x), also where the second factor alone would underflow."""
    root = op.exp(abs(x) * -0.5)
    factor = op.where(x > 0, 1, root)
    return op.chain(op.chain(g, factor), factor / (1 + root * root))


@composite
def _inverse_root(x: Value) -> Value:
    return rounded_once(lambda wide: 1 / op.sqrt(wide), x)


@composite
def _tangent(x: Value) -> Value:
    return rounded_once(lambda wide: op.sin(wide) / op.cos(wide), x)


def _logistic_slope(x: Value, out: Value) -> Value:
    """out * (1 - out), which does not cancel, and shares the result's `exp`."""
    return out * (1 / (1 + op.exp(x)))


def squared(x: Value) -> Value:
    """`square` of a value."""
    return op.small_power(x, 2)


derivative(rectify, lambda g, out, x: op.where(out <= op.scalar(0, out), 0, g))
slope(logistic, _logistic_slope)
derivative(
    times_logistic,
    lambda h, out, g, x: times_logistic(h, x),
    lambda h, out, g, x: op.chain(op.chain(h, g), logistic(x) * logistic(-x)),
)
wide_derivative(_inverse_root, lambda g, out, x: over(times(g, out * -0.5), x))
slope(_tangent, lambda x, out: 1 + out * out)


@operation(unchanged, accepts=Number, name="__neg__", script=False)
def negative(x: AnyTensor) -> AnyTensor:
    """The negative."""
    return result(op.negative(x._value), x.shape, x)


@operation(unchanged, accepts=Bits, name="__invert__", script=False)
def invert(x: AnyTensor) -> AnyTensor:
    """Logical or bitwise not."""
    return result(op.invert(x._value), x.shape, x)


@operation(unchanged, accepts=Number, dtype="real", name="__abs__", script=False)
@operation(unchanged, accepts=Number, dtype="real", exposure="both", script=False)
def abs_(x: AnyTensor) -> AnyTensor:
    """The absolute value, with gradient 0 at 0."""
    return result(op.absolute(x._value), x.shape, x)


@operation(unchanged, accepts=Real, exposure="both", script=False)
def sign(x: AnyTensor) -> AnyTensor:
    """-1, 0 or 1."""
    return result(rounded_once(op.sign, x._value), x.shape, x)


@operation(unchanged, accepts=Number, exposure="both", script=False)
def square(x: AnyTensor) -> AnyTensor:
    """x * x."""
    return result(op.small_power(x._value, 2), x.shape, x)


@operation(unchanged, accepts=Inexact, exposure="both", script=False)
def sqrt(x: AnyTensor) -> AnyTensor:
    """The square root."""
    return result(op.sqrt(x._value), x.shape, x)


@operation(unchanged, accepts=Inexact, exposure="both", script=False)
def rsqrt(x: AnyTensor) -> AnyTensor:
    """1 / sqrt(x)."""
    return result(_inverse_root(x._value), x.shape, x)


@operation(unchanged, accepts=Inexact, exposure="both", script=False)
def reciprocal(x: AnyTensor) -> AnyTensor:
    """1 / x."""
    value = x._value
    return result(op.divide(op.scalar(1, value), value), x.shape, x)


@operation(unchanged, accepts=Float, exposure="both", script=False)
def expm1(x: AnyTensor) -> AnyTensor:
    """exp(x) - 1, accurate near 0."""
    return result(op.expm1(x._value), x.shape, x)


@operation(unchanged, accepts=Float, exposure="both", script=False)
def log1p(x: AnyTensor) -> AnyTensor:
    """log(1 + x), accurate near 0."""
    return result(op.log1p(x._value), x.shape, x)


@operation(unchanged, accepts=Inexact, exposure="both", script=False)
def exp(x: AnyTensor) -> AnyTensor:
    """e to the power x."""
    return result(op.exp(x._value), x.shape, x)


@operation(unchanged, accepts=Inexact, exposure="both", script=False)
def log(x: AnyTensor) -> AnyTensor:
    """The natural logarithm."""
    return result(op.log(x._value), x.shape, x)


@operation(unchanged, accepts=Float, exposure="both", script=False)
def exp2(x: AnyTensor) -> AnyTensor:
    """2 to the power x, exact for whole numbers."""
    return result(op.exp2(x._value), x.shape, x)


@operation(unchanged, accepts=Float, exposure="both", script=False)
def log2(x: AnyTensor) -> AnyTensor:
    """The logarithm to base 2, exact for powers of 2."""
    return result(op.log2(x._value), x.shape, x)


@operation(unchanged, accepts=Float, exposure="both", script=False)
def log10(x: AnyTensor) -> AnyTensor:
    """The logarithm to base 10."""
    return result(op.log10(x._value), x.shape, x)


@operation(unchanged, accepts=Inexact, exposure="both", script=False)
def sin(x: AnyTensor) -> AnyTensor:
    """The sine, of radians."""
    return result(op.sin(x._value), x.shape, x)


@operation(unchanged, accepts=Inexact, exposure="both", script=False)
def cos(x: AnyTensor) -> AnyTensor:
    """The cosine, of radians."""
    return result(op.cos(x._value), x.shape, x)


@operation(unchanged, accepts=Float, exposure="both")
def tan(x: AnyTensor) -> AnyTensor:
    """The tangent, of radians."""
    return result(_tangent(x._value), x.shape, x)


@operation(unchanged, accepts=Inexact, exposure="both", script=False)
def tanh(x: AnyTensor) -> AnyTensor:
    """The hyperbolic tangent."""
    return result(op.tanh(x._value), x.shape, x)


@operation(unchanged, accepts=Float, exposure="both", script=False)
def erf(x: AnyTensor) -> AnyTensor:
    """The error function."""
    return result(op.erf(x._value), x.shape, x)


@operation(unchanged, accepts=Float, exposure="both")
def sigmoid(x: AnyTensor) -> AnyTensor:
    """1 / (1 + exp(-x))."""
    return result(logistic(x._value), x.shape, x)


@operation(unchanged, accepts=Real, exposure="both", script=False)
def relu(x: AnyTensor) -> AnyTensor:
    """max(x, 0), with gradient 0 at 0."""
    return result(rectify(x._value), x.shape, x)


@operation(unchanged, dtype="argument", script=False)
def to_dtype(x: AnyTensor, dtype: type[Dtype]) -> AnyTensor:
    """The elements in another dtype, differentiably between floats and complex numbers.

    A float becomes an integer by truncation, held to the dtype's range, with NaN as 0. An integer that a
    narrower integer cannot hold wraps around.
    """
    stored = dtypes.to_numpy(dtype)
    if x._value.dtype in dtypes.COMPLEXES and stored not in dtypes.COMPLEXES:
        raise dtypes.DtypeError(dtypes.drops_imaginary_part(dtype))
    return result(op.cast(x._value, stored), x.shape, Tensor(NO_VALUE, (), x.device))
