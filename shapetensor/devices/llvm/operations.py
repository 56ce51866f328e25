"""Each element-wise primitive and each reduction in LLVM, with the results of its NumPy kernel."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...dtypes import HALVES
from ...primitives.values import NumpyDtype
from . import special, transcendental
from .code import BOOL, Register, Variable
from .conversions import convert
from .transcendental import magnitude


def _chain(first: Register, second: Register) -> Register:
    if first.dtype.kind != "f":
        return first * second
    return first.code.by_register(lambda a, b: (a.differs(0) & b.differs(0)).select(a * b, 0), first, second)


def _if_apart(first: Register, second: Register | int, usual: Register, otherwise: Callable[[], Register]) -> Register:
    """The usual result if two scalars are ordered and unequal. Unlike a choice, a branch does not delay it."""
    result = Variable(usual)
    with first.code.when(~((first < second) | (first > second)), rarely=True):
        result.set(otherwise())
    return result.get()


def _lone_chain(first: Register, second: Register) -> Register:
    return _if_apart(product := first * second, 0, product, partial(_chain, first, second))


def _chain_over(number: Register, divisor: Register) -> Register:
    return (number.equals(0) | magnitude(divisor).equals(math.inf)).select(0, number / divisor)


def _extreme(beats: Callable[[Register, Register], Register]) -> Callable[[Register, Register], Register]:
    def choose(first: Register, second: Register) -> Register:
        if first.number is not None:
            first, second = second, first
        best = beats(second, first).select(second, first)  # keeps a NaN in `first`
        if first.dtype.kind != "f" or (second.number is not None and not math.isnan(second.number)):
            return best
        return second.differs(second).select(second, best)

    return choose


def _ordering_zeros(
    beats: Callable[[Register, Register], Register], join: Callable[[Register, Register], Register]
) -> Callable[[Register, Register], Register]:
    """An extreme in which -0 is below +0: equal floats differ at most in their signs, which `join` decides."""

    def exact(first: Register, second: Register) -> Register:
        bits = np.dtype(f"i{first.dtype.itemsize}")
        joined = join(first.viewed_as(bits), second.viewed_as(bits)).viewed_as(first.dtype)
        return first.equals(second).select(joined, _extreme(beats)(first, second))

    def ordered(first: Register, second: Register) -> Register:
        if first.dtype.kind != "f" or first.number or second.number:
            return _extreme(beats)(first, second)
        if first.lanes > 1 or second.lanes > 1 or not first.code.predicts_branches:
            return exact(first, second)
        return _if_apart(first, second, beats(second, first).select(second, first), partial(exact, first, second))

    return ordered


def _floor_divide_and_remainder(number: Register, divisor: Register) -> tuple[Register, Register]:
    code, zero = number.code, divisor.equals(0)
    if number.dtype.kind == "f":
        rest = transcendental.fmod(number, divisor)
        behind = rest.differs(0) & ((rest < 0) ^ (divisor < 0))
        quotient = code.intrinsic("rint", (number - rest) / divisor)
        rest = rest.equals(0).select(code.intrinsic("copysign", rest, divisor), behind.select(rest + divisor, rest))
        return zero.select(number / divisor, behind.select(quotient - 1.0, quotient)), rest
    # Dividing by 0, or the most negative integer by -1, would trap.
    minus_one = divisor.equals(-1) if number.dtype.kind == "i" else code.constant(False, BOOL)
    safe = (zero | minus_one).select(1, divisor)
    quotient = number / safe
    rest = number - quotient * safe
    behind = rest.differs(0) & ((rest < 0) ^ (divisor < 0))
    quotient = minus_one.select(-number, behind.select(quotient - 1, quotient))
    return zero.select(0, quotient), behind.select(rest + divisor, rest)


def _power(base: Register, exponent: Register) -> Register:
    if base.dtype.kind == "f":
        return transcendental.power(base, exponent)
    code = base.code
    base, exponent = code.matched(base, exponent)
    result, square = Variable(code.constant(1, base.dtype).spread(base.lanes)), Variable(base)
    remaining = Variable((exponent < 0).select(exponent & 1, exponent))
    with code.loop(0, 8 * base.dtype.itemsize), code.when(code.any(remaining.get().differs(0))):
        result.set((remaining.get() & 1).equals(0).select(result.get(), result.get() * square.get()))
        square.set(square.get() * square.get())
        remaining.set(remaining.get() >> 1)
    return ((exponent < 0) & _absolute(base).differs(1)).select(0, result.get())


def _absolute(x: Register) -> Register:
    return magnitude(x) if x.dtype.kind == "f" else (x < 0).select(-x, x)


def _sign(x: Register) -> Register:
    return (x > 0).select(1, (x < 0).select(-1, _absolute(x)))


def _rounding(name: str) -> Callable[[Register], Register]:
    return lambda x: x.code.intrinsic(name, x) if x.dtype.kind == "f" else x


def _from_library(name: str, *arguments: Register) -> Register:
    return arguments[0].code.library(name, *arguments)


_OPERATIONS: dict[str, Callable[..., Register]] = {
    "add": lambda first, second: first | second if first.dtype == BOOL else first + second,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "multiply_add": transcendental.fma,
    "chain": _chain,
    "chain_over": _chain_over,
    "divide": operator.truediv,
    "floor_divide": lambda number, divisor: _floor_divide_and_remainder(number, divisor)[0],
    "remainder": lambda number, divisor: _floor_divide_and_remainder(number, divisor)[1],
    "power": _power,
    "maximum": _ordering_zeros(operator.gt, operator.and_),
    "minimum": _ordering_zeros(operator.lt, operator.or_),
    "negative": operator.neg,
    "absolute": _absolute,
    "sign": _sign,
    **{name: _rounding(name) for name in ("floor", "ceil", "rint")},
    "sqrt": lambda x: x.code.intrinsic("sqrt", x),
    **{
        name: getattr(transcendental, name)
        for name in ("exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "erf", "normal_cdf", "arctan2")
    },
    **{name: getattr(transcendental, name) for name in ("exp2", "log2", "log10")},
    **special.FUNCTIONS,
    "copysign": lambda x, other: x.code.intrinsic("copysign", x, other),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "shift_left": operator.lshift,
    "shift_right": operator.rshift,
    "conjugate": lambda x: x,
    "equal": Register.equals,
    "unequal": Register.differs,
    "less": operator.lt,
    "at_most": operator.le,
    "select": Register.select,
}
# Forms with branches and tables, which take half as long over one float. A node's size chooses them, and not its
# kernel's, since a formula that a derivative computes again must give the same bits.
_ALONE: dict[str, Callable[..., Register]] = {
    **{name: partial(_from_library, name) for name in ("exp", "log", "sin", "cos")},
    "power": partial(_from_library, "pow"),
    "chain": _lone_chain,
}
_EXACT = ("maximum", "minimum", "negative", "absolute", "sign", "select")
_FOLDS: dict[str, Callable[[Register, Register], Register]] = {
    "sum": _OPERATIONS["add"],
    "product": operator.mul,
    "max": _extreme(operator.gt),
    "min": _extreme(operator.lt),
}


def apply(operation: str, dtype: NumpyDtype, arguments: Sequence[Register], *, alone: bool = False) -> Register:
    """An element-wise primitive whose result has this dtype. One that is `alone` has no other elements."""
    if operation == "convert":
        return convert(arguments[0], dtype)
    alone = alone and operation in _ALONE and arguments[0].dtype.kind == "f" and arguments[0].code.predicts_branches
    result = (_ALONE if alone else _OPERATIONS)[operation](*arguments)
    return convert(result, dtype) if dtype in HALVES and operation not in _EXACT else result


def fold(reduction: str, total: Register, term: Register) -> Register:
    """One step of a reduction."""
    return _FOLDS[reduction](total, term)


def fold_lanes(reduction: str, vector: Register, down_to: int = 1) -> Register:
    """Fold a vector's halves together until it has this many lanes."""
    while vector.lanes > down_to:
        half = vector.lanes // 2
        vector = fold(reduction, vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half)))
    return vector


def identity(reduction: str, dtype: NumpyDtype) -> Any:
    """The number that a reduction starts from."""
    if reduction in ("sum", "product"):
        return int(reduction == "product")
    if dtype.kind == "f":
        return -math.inf if reduction == "max" else math.inf
    if dtype == BOOL:
        return reduction == "min"
    return np.iinfo(dtype).min if reduction == "max" else np.iinfo(dtype).max
