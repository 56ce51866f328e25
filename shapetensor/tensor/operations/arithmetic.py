"""Operations on two or three tensors, element by element."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np

from ... import dtypes
from ...autodiff.rules.elementwise import wide_derivative
from ...dtypes import (
    INEXACT,
    NARROW_INTEGERS,
    Bits,
    Dtype,
    DtypeError,
    Float,
    Inexact,
    Integer,
    Number,
    Ordered,
    Real,
    bool_,
    f64,
    i64,
)
from ...graph.tracer import CONTEXT
from ...primitives import elementwise as op
from ...primitives.layout import broadcast
from ...primitives.primitive import composite
from ...primitives.values import LARGE, NumpyDtype, Value, detached
from ...shapes.rules import elementwise as rules
from ...shapes.sizes import Dims, sizes_of
from ...shapes.varying import VARYING, holds_varying, of_sizes
from ..declaration import Mask, operation
from ..gradients import Gradients
from ..operands import canonical, number, operands, remembered, shape_of, size_behind, values_of
from ..tensor import AnyTensor, Scalar, Tensor, result
from .elementwise import times_logistic

Formula = Callable[[Value, Value], Value]


@remembered
def _joint_shape(name: str, rank: int, *sizes: Any) -> tuple[Dims, bool]:
    """The shape that two broadcast to, and whether it is large although they are small."""
    shapes = sizes[:rank], sizes[rank:]
    joint = canonical(*rules.broadcast(name, *shapes))
    return joint, not holds_varying(sizes) and max(map(prod, shapes)) < LARGE <= prod(joint)


def combine(name: str, formula: Formula, x: AnyTensor | complex, other: AnyTensor | complex) -> AnyTensor:
    """Apply a formula to two operands, either of which may be a number, under strict broadcasting."""
    if type(x) is Tensor:  # the common cases, which need none of the general path's bookkeeping
        value = x._value
        if type(other) is Tensor:
            if other.device is x.device and other._value.dtype is value.dtype:
                if (shape := x.shape) is not other.shape:
                    shape, grows = _joint_shape(name, len(shape), *shape, *other.shape)
                    if grows and CONTEXT.capture is None:  # eager work is compiled if an operand is large
                        value = broadcast(value, sizes_of(shape))
                if shape:
                    return result(formula(value, other._value), shape, x)
                return _scalar(formula, value, other._value, x)
        elif type(other) is float or type(other) is int:
            if x.shape:
                return result(formula(value, number(name, other, value.dtype)), x.shape, x)
            return _scalar(formula, value, number(name, other, value.dtype), x)
    elif type(other) is Tensor and (type(x) is float or type(x) is int):
        if other.shape:
            return result(formula(number(name, x, other._value.dtype), other._value), other.shape, other)
        return _scalar(formula, number(name, x, other._value.dtype), other._value, other)
    lead, (first, second) = operands(name, x, other)
    shape = rules.broadcast(name, shape_of(x), shape_of(other))
    return result(formula(first, second), shape, lead) if shape else _scalar(formula, first, second, lead)


def _scalar(formula: Formula, first: Value, second: Value, like: AnyTensor) -> AnyTensor:
    """A result of rank 0. A narrow integer may be the end of a slice, which needs to know if it wrapped."""
    tensor = result(formula(first, second), (), like)
    if first.dtype in NARROW_INTEGERS:
        tensor._unwrapped = partial(_in_64_bits, formula, first, second)
    return tensor


def _in_64_bits(formula: Formula, first: Value, second: Value) -> Value:
    return formula(op.cast(first, i64.numpy), op.cast(second, i64.numpy))


def _operator(name: str, formula: Formula, accepts: type[Dtype], doc: str) -> None:
    def method(x: AnyTensor, other: AnyTensor | complex) -> AnyTensor:
        return NotImplemented if isinstance(other, Gradients) else combine(name, formula, x, other)

    def reflected(x: AnyTensor, other: AnyTensor | complex) -> AnyTensor:
        return combine(name, formula, other, x)

    for body, dunder in ((method, f"__{name}__"), (reflected, f"__r{name}__")):
        body.__doc__ = doc
        operation(rules.broadcast, accepts=accepts, name=dunder, script=False)(body)


def _comparison(name: str, formula: Formula, accepts: type[Dtype]) -> None:
    def method(x: AnyTensor, other: AnyTensor | complex) -> AnyTensor:
        if accepts is Dtype and not isinstance(other, (Tensor, int, float, complex, np.generic, np.ndarray, list)):
            return NotImplemented
        return combine(name, lambda first, second: formula(detached(first), detached(second)), x, other)

    method.__doc__ = "Compare element by element. The result has no tape."
    operation(rules.broadcast, accepts=accepts, dtype=bool_, taped=False, name=f"__{name}__", script=False)(method)


def _power(base: Value, exponent: Value) -> Value:
    if isinstance(exponent, np.generic):
        return op.cast(op.raised(op.widen(base), exponent.item()), base.dtype)
    if VARYING and (size := size_behind(exponent)) is not None:
        return op.cast(op.raised(op.widen(base), _rounded(size, exponent.dtype)), base.dtype)
    return op.power(base, exponent)


@of_sizes
def _rounded(size: float, dtype: NumpyDtype) -> Any:
    return np.asarray(number("pow", size, dtype)).real.item()


def _shift(shift: op.Binary, x: Value, count: Value) -> Value:
    """As in NumPy, a count that is negative or not below the width shifts every bit out. Machines differ on those."""
    last = op.scalar(8 * x.dtype.itemsize - 1, x)
    is_within = (count >= 0) & (count <= last)
    if isinstance(count, np.generic) and is_within:
        return shift(x, count)
    shifted = shift(x, op.select(is_within, count, last))
    return shift(shifted, op.cast(~is_within, x.dtype))


_operator("add", op.add, Number, "The sum.")
_operator("sub", op.subtract, Number, "The difference.")
_operator("mul", op.multiply, Number, "The product.")
_operator("truediv", op.divide, Inexact, "The quotient, of floats or complex numbers.")
_operator("floordiv", op.floor_divide, Real, "The quotient rounded down. An integer divided by zero gives 0.")
_operator("mod", op.remainder, Real, "The remainder, with the divisor's sign. An integer modulo zero gives 0.")
_operator("pow", _power, Number, "The power. A negative integer exponent gives the true value, truncated.")
_operator("and", op.bitwise_and, Bits, "Logical or bitwise and.")
_operator("or", op.bitwise_or, Bits, "Logical or bitwise or.")
_operator("xor", op.bitwise_xor, Bits, "Logical or bitwise exclusive or.")
_operator("lshift", partial(_shift, op.shift_left), Integer, "The bits moved up. Those that leave the dtype are lost.")
_operator("rshift", partial(_shift, op.shift_right), Integer, "The bits moved down. A signed integer keeps its sign.")
_comparison("eq", op.is_equal, Dtype)
_comparison("ne", op.is_unequal, Dtype)
_comparison("lt", op.is_less, Ordered)
_comparison("le", op.is_at_most, Ordered)
_comparison("gt", lambda x, other: op.is_less(other, x), Ordered)
_comparison("ge", lambda x, other: op.is_at_most(other, x), Ordered)


@operation(rules.broadcast, accepts=Ordered, exposure="function", script=False)
def maximum(x: AnyTensor | float, other: AnyTensor | float) -> AnyTensor:
    """The larger of each pair; NaN if either is. A tie gives half the gradient to each."""
    return combine("maximum", op.maximum, x, other)


@operation(rules.broadcast, accepts=Ordered, exposure="function", script=False)
def minimum(x: AnyTensor | float, other: AnyTensor | float) -> AnyTensor:
    """The smaller of each pair; NaN if either is. A tie gives half the gradient to each."""
    return combine("minimum", op.minimum, x, other)


@operation(rules.broadcast, accepts=Float, exposure="function", script=False)
def arctan2(x: AnyTensor | float, other: AnyTensor | float) -> AnyTensor:
    """The angle in (-π, π] whose tangent is `x / other`: NumPy's `arctan2(y, x)`."""
    return combine("arctan2", op.arctan2, x, other)


@operation(rules.broadcast, accepts=Float, exposure="function", script=False)
def copysign(x: AnyTensor | float, other: AnyTensor | float) -> AnyTensor:
    """The size of `x` with the sign of `other`, also that of a zero."""
    return combine("copysign", op.copysign, x, other)


def _hypot(x: Value, other: Value) -> Value:
    return op.cast(op.absolute(op.make_complex(op.widen(x), op.widen(other))), x.dtype)


@operation(rules.broadcast, accepts=Float, exposure="function")
def hypot(x: AnyTensor | float, other: AnyTensor | float) -> AnyTensor:
    """sqrt(x² + other²), with no square that overflows or underflows. Its gradient at the origin is 0."""
    return combine("hypot", _hypot, x, other)


@operation(rules.broadcast, accepts=Number, dtype=bool_, taped=False, exposure="function")
def isclose(
    x: AnyTensor | complex, other: AnyTensor | complex, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> AnyTensor:
    """Whether |x - other| <= atol + rtol * |other|. An infinity is close only to itself.

    >>> st.isclose(dev.tensor([1.0, 1.1, np.inf]), dev.tensor([1.000001, 1.0, np.inf])).tolist()
    [True, False, True]
    """

    def formula(*pair: Value) -> Value:
        first, second = (
            op.widen(one) if one.dtype in INEXACT else op.cast(one, f64.numpy) for one in map(detached, pair)
        )
        size = abs(second)
        _, (_, relative, absolute) = operands("isclose", Tensor(size, size.shape, lead.device), rtol, atol)
        is_near = (abs(first - second) <= detached(absolute) + detached(relative) * size) & (size < np.inf)
        is_same = first == second
        return is_near | (is_same | (first != first) & (second != second) if equal_nan else is_same)

    lead, _ = operands("isclose", x, other)
    return combine("isclose", formula, x, other)


def gap(x: Value, other: Value) -> Value:
    """The difference, which is 0 between equal infinities."""
    return op.where((x == other) & ~op.is_finite(x), 0, op.widen(x) - op.widen(other))


@composite
def log_add_exp(x: Value, other: Value) -> Value:
    """`logaddexp` of values."""
    return op.cast(op.widen(op.maximum(x, other)) + op.log1p(op.exp(-abs(gap(x, other)))), x.dtype)


def _share(g: Value, out: Value, x: Value, other: Value) -> Value:
    return times_logistic(op.where(out == -np.inf, 0, g), gap(x, other))


wide_derivative(log_add_exp, _share, lambda g, out, x, other: _share(g, out, other, x))


@operation(rules.broadcast, accepts=Float, exposure="function")
def logaddexp(x: AnyTensor | float, other: AnyTensor | float) -> AnyTensor:
    """log(exp(x) + exp(other)) without overflow. Where both are -inf, so is the result, with gradient 0."""
    return combine("logaddexp", log_add_exp, x, other)


@operation(rules.where, exposure="function")
def where(condition: Mask, x: AnyTensor | complex, other: AnyTensor | complex) -> AnyTensor:
    """`x` where the condition holds and `other` elsewhere. The branch not taken gets a gradient of exactly 0.

    >>> x = dev.tensor([-1.0, 2.0])
    >>> st.where(x > 0, x, 0.0).tolist()
    [0.0, 2.0]
    """
    if not isinstance(condition, Tensor) or condition.dtype is not bool_:
        found = condition.dtype if isinstance(condition, Tensor) else type(condition).__name__
        raise DtypeError(dtypes.wrong_family("the condition of where", found, bool_))
    shape = rules.where(condition.shape, shape_of(x), shape_of(other))
    choices: list[Any] = [x, other]
    if not any(isinstance(choice, Tensor) and type(choice) is not Scalar for choice in choices):
        choices[0] = _as_tensor(choices, condition)
    _, (first, second, mask) = operands("where", *choices, beside=(condition,))
    return result(op.select(mask, first, second), shape, condition)


def _as_tensor(numbers: list[Any], like: AnyTensor) -> AnyTensor:
    """The first of two numbers, in the dtype that a tensor of both would have."""
    plain = [0.0 if isinstance(one, Tensor) else one for one in numbers]
    stored = like.device.tensor(plain).dtype.numpy
    first = numbers[0]
    value = (
        op.cast(values_of("where", first)[0], stored) if isinstance(first, Tensor) else number("where", first, stored)
    )
    return result(value, (), like)
