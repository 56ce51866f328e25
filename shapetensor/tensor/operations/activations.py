"""Activations and `normalize`: each is a formula on values, which layers share, and a public operation."""

import math
from collections.abc import Callable
from typing import Literal

from ...autodiff.rules.elementwise import slope, wide_derivative
from ...autodiff.tape import derivative
from ...compounds import normalization
from ...dtypes import Float
from ...primitives import elementwise as op
from ...primitives.layout import narrow
from ...primitives.primitive import composite
from ...primitives.values import Value
from ...shapes.axes import position, positions
from ...shapes.dims import Axes, Axis
from ...shapes.options import one_of
from ...shapes.rules import layers, parametric as rules
from ...shapes.rules.elementwise import unchanged
from ...shapes.varying import interval
from ..compounds import apply
from ..declaration import operation
from ..operands import operands
from ..tensor import AnyTensor, Tensor, result
from .arithmetic import combine
from .elementwise import logistic, rectify, rounded_once, squared, times_logistic

_GELU_SCALE, _GELU_CUBIC = 2 * math.sqrt(2 / math.pi), 0.044715
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
_MISH_LINEAR = 21  # from here on its gate is 1 in every dtype, and exp(4 * x) still fits in an f32


def leaky_rectify(x: Value, negative_slope: Value) -> Value:
    """`leaky_relu` of a value. The slope is a value of the same dtype."""
    return op.where(x > 0, x, op.chain(x, negative_slope) + op.scalar(0, x))  # which is never -0


@composite
def soft_plus(x: Value) -> Value:
    """`softplus` of a value."""
    wide = op.widen(x)
    return op.cast(rectify(wide) + op.log1p(op.exp(-abs(wide))), x.dtype)


@composite
def swish(x: Value) -> Value:
    """`silu` of a value."""
    return _gated(x, logistic)


@composite
def exact_gelu(x: Value) -> Value:
    """`gelu` of a value."""
    return _gated(x, op.normal_cdf)


@composite
def tanh_gelu(x: Value) -> Value:
    """`gelu(approximate="tanh")` of a value."""
    return _gated(x, _gelu_gate)


@composite
def capped(x: Value) -> Value:
    """`relu6` of a value. Its derivative reads the result, so that the operand need not be kept."""
    return op.minimum(rectify(x), op.scalar(6, x))


@composite
def hard_swish(x: Value) -> Value:
    return _gated(x, _hard_gate)


@composite
def _mish(x: Value) -> Value:
    return _gated(x, _mish_gate)


@composite
def _scaled_elu(x: Value) -> Value:
    return rounded_once(lambda wide: op.where(wide > 0, wide, op.expm1(wide) * _SELU_ALPHA) * _SELU_SCALE, x)


def _gated(x: Value, gate: Callable[[Value], Value]) -> Value:
    """x * gate(x), which is 0 at -inf. Far to the left the gate is 0 in every dtype."""
    return rounded_once(lambda wide: op.maximum(wide, -1e30) * gate(wide), x)


def _gelu_gate(x: Value) -> Value:
    """(1 + tanh(u)) / 2 as sigmoid(2u), which is cheaper and does not cancel in the left tail."""
    return logistic(x * (x * x * (_GELU_SCALE * _GELU_CUBIC) + _GELU_SCALE))


def _hard_gate(x: Value) -> Value:
    return capped(x + 3) / 6


def _mish_gate(x: Value) -> Value:
    """tanh(softplus(x)), from one exponential."""
    growth = op.exp(op.minimum(x, _MISH_LINEAR))
    odds = growth * (growth + 2)
    return odds / (odds + 2)


def _mish_slope(x: Value, out: Value) -> Value:
    held = op.minimum(x, _MISH_LINEAR)
    growth = op.exp(held)
    return _mish_gate(x) + op.chain(held, growth * (growth + 1) * 4 / squared(growth * (growth + 2) + 2))


def _swish_slope(x: Value, out: Value) -> Value:
    gate = logistic(x)
    return gate + op.chain(x, gate * (1 - gate))


def _exact_gelu_slope(x: Value, out: Value) -> Value:
    return op.normal_cdf(x) + op.chain(x, op.exp(x * x * -0.5)) * (1 / math.sqrt(math.tau))


def _tanh_gelu_slope(x: Value, out: Value) -> Value:
    gate = _gelu_gate(x)
    return gate + op.chain(x * (x * x * (3 * _GELU_SCALE * _GELU_CUBIC) + _GELU_SCALE), gate * (1 - gate))


wide_derivative(soft_plus, lambda g, out, x: times_logistic(g, x))
# Each of these slopes is one factor, which a compiled step stores in place of the operand.
slope(swish, _swish_slope)
slope(exact_gelu, _exact_gelu_slope)
slope(tanh_gelu, _tanh_gelu_slope)
slope(_mish, _mish_slope)
slope(hard_swish, lambda x, out: op.where(x <= -3, 0, op.where(x >= 3, 1, (x + 1.5) * (1 / 3))))
slope(_scaled_elu, lambda x, out: op.where(x > 0, 1, op.exp(x) * _SELU_ALPHA) * _SELU_SCALE)
derivative(capped, lambda g, out, x: op.where((out <= op.scalar(0, out)) | (out >= op.scalar(6, out)), 0, g))


@operation(rules.leaky_relu, accepts=Float, exposure="both")
def leaky_relu(x: AnyTensor, negative_slope: AnyTensor | float = 0.01) -> AnyTensor:
    """x above 0, and `negative_slope` * x elsewhere. With a tensor as the slope, this is PReLU.

    >>> dev.tensor([-2.0, 3.0]).leaky_relu(0.5).tolist()
    [-1.0, 3.0]
    """
    return combine("leaky_relu", leaky_rectify, x, negative_slope)


@operation(unchanged, accepts=Float, exposure="both")
def elu(x: AnyTensor, alpha: float = 1.0) -> AnyTensor:
    """x above 0, and `alpha` * (exp(x) - 1) elsewhere."""
    _, (value, scale) = operands("elu", x, alpha)
    below = rounded_once(lambda wide: op.widen(scale) * op.expm1(wide), value)
    return result(op.where(value > 0, value, below), x.shape, x)


@operation(unchanged, accepts=Float, exposure="both")
def softplus(x: AnyTensor) -> AnyTensor:
    """log(1 + exp(x)), without overflow."""
    return result(soft_plus(x._value), x.shape, x)


@operation(unchanged, accepts=Float, exposure="both")
def silu(x: AnyTensor) -> AnyTensor:
    """x * sigmoid(x)."""
    return result(swish(x._value), x.shape, x)


@operation(unchanged, accepts=Float, exposure="both")
def gelu(x: AnyTensor, approximate: Literal["none", "tanh"] = "none") -> AnyTensor:
    """x times the standard normal distribution function of x, or GPT-2's `"tanh"` approximation of that."""
    one_of("the approximate of gelu", approximate, "none", "tanh")
    return result((tanh_gelu if approximate == "tanh" else exact_gelu)(x._value), x.shape, x)


@operation(unchanged, accepts=Float, exposure="both")
def relu6(x: AnyTensor) -> AnyTensor:
    """x held between 0 and 6. The gradient is 0 at both corners."""
    return result(capped(x._value), x.shape, x)


@operation(unchanged, accepts=Float, exposure="both")
def hardsigmoid(x: AnyTensor) -> AnyTensor:
    """relu6(x + 3) / 6."""
    return result(rounded_once(_hard_gate, x._value), x.shape, x)


@operation(unchanged, accepts=Float, exposure="both")
def hardswish(x: AnyTensor) -> AnyTensor:
    """x * hardsigmoid(x)."""
    return result(hard_swish(x._value), x.shape, x)


@operation(unchanged, accepts=Float, exposure="both")
def mish(x: AnyTensor) -> AnyTensor:
    """x * tanh(softplus(x))."""
    return result(_mish(x._value), x.shape, x)


@operation(unchanged, accepts=Float, exposure="both")
def selu(x: AnyTensor) -> AnyTensor:
    """1.0507 * elu(x, 1.6733), which keeps a mean of 0 and a variance of 1."""
    return result(_scaled_elu(x._value), x.shape, x)


@operation(layers.glu, accepts=Float, exposure="both")
def glu(x: AnyTensor, axis: Axis = -1) -> AnyTensor:
    """The first half of an axis, times the sigmoid of its second half.

    >>> dev.tensor([2.0, 6.0, 0.0, 0.0]).glu().tolist()
    [1.0, 3.0]
    """
    shape, at, wide = layers.glu(x.shape, axis), position(x.shape, axis), op.widen(x._value)
    half = wide.shape[at] // 2
    gated = op.chain(narrow(wide, at, interval(0, half)), logistic(narrow(wide, at, interval(half, 2 * half))))
    return result(op.cast(gated, x.dtype.numpy), shape, x)


@operation(rules.over_axes, accepts=Float, exposure="both")
def normalize(x: AnyTensor, axis: Axes = -1, *, eps: float = 1e-5) -> AnyTensor:
    """(x - mean) / sqrt(var + eps), over an axis or a tuple of them.

    >>> dev.tensor([1.0, 3.0]).normalize(eps=0.0).tolist()
    [-1.0, 1.0]
    """
    _, (wide, floor) = operands("normalize", Tensor(op.widen(x._value), x.shape, x.device), eps)
    output = apply(normalization.normalize, wide, floor, axes=positions(x.shape, axis), centred=True)[0]
    return result(op.cast(output, x.dtype.numpy), x.shape, x)
