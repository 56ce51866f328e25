"""Primitives that map elements to elements. Operands share a dtype and broadcast as in NumPy."""

import operator
from collections.abc import Callable
from functools import cache, lru_cache
from importlib import import_module
from itertools import zip_longest
from typing import Any, Literal, TypeAlias, overload

import numpy as np

from ..dtypes import COMPLEXES, FLOATS, HALVES, INEXACT
from ..shapes.varying import VARYING, Varying, formula_of
from .primitive import Inferred, Kind, Primitive, composite, primitive, size_of
from .values import Array, Node, NumpyDtype, Sizes, Term, Value, detached, hold, without_gradient

BOOL, F32 = np.dtype(np.bool_), np.dtype(np.float32)

Unary: TypeAlias = Primitive[[Value], Value]
Binary: TypeAlias = Primitive[[Term, Term], Value]
_Kernel: TypeAlias = Callable[..., Any]
_Result: TypeAlias = Callable[[NumpyDtype], NumpyDtype] | None


def joint_shape(*operands: Value | Array) -> Sizes:
    """The shape that the operands broadcast to."""
    shape: Sizes = ()
    for operand in operands:
        if (own := operand.shape) and (len(own) != len(shape) or VARYING or own != shape):
            shape = _broadcast_shapes(shape, own) if shape else own
    return shape


@lru_cache(maxsize=1024)
def _broadcast_shapes(first: Sizes, second: Sizes) -> Sizes:
    pairs = list(zip_longest(first[::-1], second[::-1], fillvalue=1))[::-1]
    if all(len({1, *map(formula_of, pair)}) <= 2 for pair in pairs):
        return tuple([other if formula_of(one) == 1 else one for one, other in pairs])  # no condition on a size
    if any(one != 1 and other != 1 and one != other for one, other in pairs):
        raise ValueError(f"shape mismatch: {first} and {second} cannot be broadcast to a single shape")
    return tuple([other if one == 1 else one for one, other in pairs])


def real_dtype(dtype: NumpyDtype) -> NumpyDtype:
    """The dtype of a number's real part."""
    return np.dtype(dtype.char.lower()) if dtype in COMPLEXES else dtype


@overload
def elementwise(name: str, arity: Literal[1], kernel: _Kernel, result: _Result = ...) -> Unary: ...
@overload
def elementwise(name: str, arity: Literal[2], kernel: _Kernel, result: _Result = ...) -> Binary: ...
@overload
def elementwise(name: str, arity: Literal[3], kernel: _Kernel) -> Primitive[[Term, Term, Term], Value]: ...
def elementwise(name: str, arity: int, kernel: _Kernel, result: _Result = None) -> Primitive:
    """Define one; `result` maps the operands' dtype to the result's, where they differ."""

    def infer(*operands: Node) -> Inferred:
        dtype = operands[-1].dtype
        return joint_shape(*operands), result(dtype) if result else dtype

    return Primitive(name, Kind.ELEMENTWISE, kernel, infer, arity=arity)


def _absorbing(operation: Callable[[Array, Array], Any], null: float) -> Callable[[Array, Array], Any]:
    """A kernel that gives 0, and never NaN, where its first operand is 0, or the size of its second is `null`."""

    def kernel(first: Array, second: Array) -> Any:
        found = operation(first, second)
        try:
            probe = found.item(found.argmax()) if found.ndim else found  # NaN counts as the largest
        except ValueError:  # it is empty
            return found
        if probe == probe:  # which is nearly always
            return found
        return np.where(np.equal(first, 0) | (np.abs(second) == null), found.dtype.type(0), found)

    return kernel


def _is_harmless(factor: Node) -> bool:
    """Whether a factor is a real constant that can neither make a NaN nor clear one."""
    array = factor.array
    return array is not None and array.dtype not in COMPLEXES and bool(np.all(np.isfinite(array) & (array != 0)))


def _extreme(choose: np.ufunc, is_negative: np.ufunc) -> Callable[[Array, Array], Any]:
    """IEEE's order, in which -0 is below +0. Which of the two NumPy takes depends on the dtype and the processor."""

    def kernel(first: Array, second: Array) -> Any:
        best = choose(first, second)
        if np.count_nonzero(best) == best.size or best.dtype not in FLOATS or not np.count_nonzero(first == second):
            return best
        return np.where(is_negative(np.signbit(first), np.signbit(second)), -abs(best), abs(best))

    return kernel


def _without_ties(choose: np.ufunc) -> Callable[..., np.ufunc | None]:
    return lambda *operands: choose if any(one.array is not None and one.array.all() for one in operands) else None


@cache
def from_scipy(name: str) -> Callable[..., Any]:
    """A function of `scipy.special` as a kernel, which computes in double precision. It is imported on first use."""

    @cache
    def function() -> Any:
        return getattr(import_module("scipy.special"), name)

    return lambda *operands: function()(*operands, dtype=np.float64).astype(operands[0].dtype)


def _power(base: Array, exponent: Array) -> Any:
    if np.result_type(base, exponent).kind != "i":
        return np.power(base, exponent)
    # NumPy refuses a negative integer exponent, which compiled code could not: both truncate the true value.
    whole = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return np.where((exponent < 0) & (abs(base) != 1), 0, whole)


def _convert(x: Array, dtype: NumpyDtype) -> Any:
    if x.dtype in COMPLEXES and dtype not in COMPLEXES and dtype != BOOL:
        x = x.real
    if x.dtype in INEXACT and dtype.kind in "iu":
        # NumPy leaves these cases to the processor; we saturate, and take NaN to 0, on every device.
        limits, wide = np.iinfo(dtype), x.astype(np.float64)
        inside = np.where((wide > limits.min) & (wide < limits.max), wide, 0).astype(dtype)
        low, high = dtype.type(limits.min), dtype.type(limits.max)
        return np.where(wide >= limits.max, high, np.where(wide <= limits.min, low, inside))
    if dtype in HALVES and x.dtype.itemsize >= 4 and x.dtype != F32:
        x = rounded_to_odd(np.asarray(x, np.float64).view(np.int64)).view(np.float64)
    return x.astype(dtype)


def rounded_to_odd(bits: Any) -> Any:
    """The bits of an `f64` with a fraction of 12, the last of which is set if any later one was.

    Half precision is reached through `f32`. That holds this number exactly, so only the last step rounds.
    """
    dropped = (1 << 40) - 1
    return (bits | ((bits & dropped) + dropped)) & ~dropped


def _make_complex(real: Array, imaginary: Array) -> Array:
    result = np.empty(joint_shape(real, imaginary), np.result_type(real, np.complex64))
    result.real, result.imag = real, imaginary
    return result


# On NumPy's scalars, these four operators take a tenth of the time of their ufuncs.
add = elementwise("add", 2, operator.add)
subtract = elementwise("subtract", 2, operator.sub)
multiply = elementwise("multiply", 2, operator.mul)
# The product of the chain rule: zero times anything, even infinity or NaN, is zero.
chain = elementwise("chain", 2, _absorbing(operator.mul, 0))
chain.prepare = lambda *factors: multiply.kernel if any(map(_is_harmless, factors)) else None
divide = elementwise("divide", 2, operator.truediv)
# The quotient of the chain rule, of reals: zero over anything is zero, and so is anything over infinity.
chain_over = elementwise("chain_over", 2, _absorbing(operator.truediv, np.inf))
floor_divide = elementwise("floor_divide", 2, np.floor_divide)
remainder = elementwise("remainder", 2, np.remainder)
power = elementwise("power", 2, _power)
maximum = elementwise("maximum", 2, _extreme(np.maximum, np.logical_and))
minimum = elementwise("minimum", 2, _extreme(np.minimum, np.logical_or))
maximum.prepare, minimum.prepare = _without_ties(np.maximum), _without_ties(np.minimum)
arctan2 = elementwise("arctan2", 2, np.arctan2)
copysign = elementwise("copysign", 2, np.copysign)

negative = elementwise("negative", 1, np.negative)
absolute = elementwise("absolute", 1, np.absolute, real_dtype)
sign = elementwise("sign", 1, np.sign)
floor = elementwise("floor", 1, np.floor)
ceil = elementwise("ceil", 1, np.ceil)
rint = elementwise("rint", 1, np.rint)
sqrt = elementwise("sqrt", 1, np.sqrt)
exp = elementwise("exp", 1, np.exp)
exp2 = elementwise("exp2", 1, np.exp2)
expm1 = elementwise("expm1", 1, np.expm1)
log = elementwise("log", 1, np.log)
log2 = elementwise("log2", 1, np.log2)
log10 = elementwise("log10", 1, np.log10)
log1p = elementwise("log1p", 1, np.log1p)
sin = elementwise("sin", 1, np.sin)
cos = elementwise("cos", 1, np.cos)
tanh = elementwise("tanh", 1, np.tanh)
erf = elementwise("erf", 1, from_scipy("erf"))
normal_cdf = elementwise("normal_cdf", 1, from_scipy("ndtr"))

bitwise_and = elementwise("bitwise_and", 2, np.bitwise_and)
bitwise_or = elementwise("bitwise_or", 2, np.bitwise_or)
bitwise_xor = elementwise("bitwise_xor", 2, np.bitwise_xor)
invert = elementwise("invert", 1, np.invert)
shift_left = elementwise("shift_left", 2, np.left_shift)
shift_right = elementwise("shift_right", 2, np.right_shift)

real_part = elementwise("real_part", 1, np.real, real_dtype)
imaginary_part = elementwise("imaginary_part", 1, np.imag, real_dtype)
make_complex = elementwise("make_complex", 2, _make_complex, lambda dtype: np.result_type(dtype, np.complex64))
conjugate = elementwise("conjugate", 1, np.conjugate)

is_equal = elementwise("equal", 2, np.equal, lambda _: BOOL)
is_unequal = elementwise("unequal", 2, np.not_equal, lambda _: BOOL)
is_less = elementwise("less", 2, np.less, lambda _: BOOL)
is_at_most = elementwise("at_most", 2, np.less_equal, lambda _: BOOL)

select = elementwise("select", 3, np.where)


@primitive("convert", Kind.ELEMENTWISE, _convert)
def convert(x: Value, /, dtype: NumpyDtype) -> Inferred:
    return x.shape, dtype


@lru_cache(maxsize=1024, typed=True)
def constant(number: Any, dtype: NumpyDtype) -> Value:
    """A number of a formula, in which zero has no sign. NumPy takes a rank-0 array sooner than any scalar."""
    if isinstance(number, Varying):
        return size_of(number, dtype)
    array = np.array(dtype.type(number or 0))
    array.flags.writeable = False
    return hold(array)


def scalar(number: Any, like: Value) -> Value:
    """A `constant` in another value's dtype."""
    return constant(number, like.dtype)


def where(condition: Value | np.bool_, x: Term, other: Term) -> Value:
    """`x` where the condition holds and `other` elsewhere; one of the two may be a Python number."""
    if not hasattr(x, "dtype"):
        x = constant(x, other.dtype)  # type: ignore[union-attr]
    elif not hasattr(other, "dtype"):
        other = constant(other, x.dtype)
    # A comparison of Python numbers gives a `bool`, which as an operand would take the dtype of the others.
    return select(np.bool_(condition) if isinstance(condition, bool) else condition, x, other)


def cast(x: Value, dtype: NumpyDtype) -> Value:
    """The value in another dtype; no gradient passes through an integer or a boolean."""
    if x.dtype is dtype or x.dtype == dtype:
        return x
    return convert(x if dtype in INEXACT else without_gradient(x), dtype=dtype)


def widen(x: Value) -> Value:
    """Half precision as `f32`, for a formula that should round only its result."""
    return convert(x, dtype=F32) if x.dtype in HALVES else x


@composite
def small_power(x: Value, exponent: int) -> Value:
    """x², x³ or x⁴."""
    square = x * x
    return square if exponent == 2 else square * (x if exponent == 3 else square)


def raised(x: Value, exponent: Any) -> Value:
    """A power with a constant exponent, by cheaper operations where those are as accurate."""
    if exponent in (2, 3, 4):
        return small_power(x, int(exponent.real))
    if x.dtype in INEXACT and exponent in (1, 0.5, -1, -2):
        return x if exponent == 1 else sqrt(x) if exponent == 0.5 else raised(1 / x, -exponent)
    return power(x, scalar(exponent, x))


def conj(x: Value) -> Value:
    """The complex conjugate, which is free for anything real."""
    return conjugate(x) if getattr(x, "dtype", BOOL) in COMPLEXES else x


def is_finite(x: Value) -> Value:
    """Whether each element is neither infinite nor NaN."""
    return absolute(detached(x)) < np.inf
