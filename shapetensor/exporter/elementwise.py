"""The element-wise primitives in ONNX's operators, also where those leave a case open or have another rule."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..dtypes import FLOATS, HALVES
from ..primitives.values import NumpyDtype
from .wires import F32, F64, Wire, cast, like, operator, where


def _in_f32(formula: Callable[..., Wire]) -> Callable[..., Wire]:
    """A formula of several steps, which rounds half precision once."""

    def widened(*operands: Wire) -> Wire:
        return cast(formula(*[cast(x, F32) if x.dtype in HALVES else x for x in operands]), operands[0].dtype)

    return widened


def chain(x: Wire, y: Wire) -> Wire:
    """A product in which zero times anything is zero."""
    if any(one.array is not None and np.all(np.isfinite(one.array) & (one.array != 0)) for one in (x, y)):
        return x * y
    return where(x.equals(0) | y.equals(0), 0, x * y)


def _safe_divisor(y: Wire) -> Wire:
    """An integer division by 0, or of the lowest integer by -1, would end the process."""
    return where(y.equals(0) | y.equals(-1) if y.dtype.kind == "i" else y.equals(0), 1, y)


def _remainder(x: Wire, y: Wire) -> Wire:
    if x.dtype not in FLOATS:
        return operator("Mod", x, _safe_divisor(y))
    rest = operator("Mod", x, y, fmod=1)
    return where(~rest.equals(0) & ((rest < 0) ^ (y < 0)), rest + y, rest)


def _floor_divide(x: Wire, y: Wire) -> Wire:
    if x.dtype not in FLOATS:
        divisor = _safe_divisor(y)
        quotient = x / divisor
        if x.dtype.kind == "i":
            quotient = quotient - cast(~(quotient * divisor).equals(x) & ((x < 0) ^ (divisor < 0)), x.dtype)
        return where(divisor.equals(y), quotient, x * y)
    rest = operator("Mod", x, y, fmod=1)
    borrowed = cast(~rest.equals(0) & ((rest < 0) ^ (y < 0)), x.dtype)
    return where(y.equals(0), x / y, operator("Round", (x - rest) / y) - borrowed)


def _power(base: Wire, exponent: Wire) -> Wire:
    if base.dtype in FLOATS:
        return operator("Pow", base, exponent)
    # By squaring, since ONNX Runtime goes through doubles.
    is_known = exponent.array is not None and exponent.array.min(initial=0) >= 0
    bits = int(exponent.array.max(initial=1)).bit_length() if is_known else np.iinfo(base.dtype).max.bit_length()
    found, square = where((exponent < 0) & ~abs(base).equals(1), 0, base * 0 + 1), base
    for bit in range(bits):
        found, square = where((exponent & (1 << bit)).equals(0), found, found * square), square * square
    return found


def _is_negative(x: Wire) -> Wire:
    return (x < 0) | (1 / x < 0)


def _arctan2(y: Wire, x: Wire) -> Wire:
    ratio = where(abs(y).equals(abs(x)), cast(~x.equals(0), x.dtype), abs(y / x))
    angle = operator("Atan", ratio)
    angle = where(_is_negative(x), math.pi - angle, angle)
    return where(_is_negative(y), -angle, angle)


def _expm1(x: Wire) -> Wire:
    half = operator("Tanh", x * 0.5)
    return where(abs(x) < 0.5, half * 2 / (1 - half), operator("Exp", x) - 1)


def _log1p(x: Wire) -> Wire:
    """The second factor makes up for the rounding of the sum."""
    total = x + 1
    return where(total.equals(1) | total.equals(math.inf), x, operator("Log", total) * (x / (total - 1)))


def _shift(direction: str, x: Wire, count: Wire) -> Wire:
    unsigned = np.dtype(f"u{x.dtype.itemsize}")
    flipped = -cast(x < 0, x.dtype) if x.dtype != unsigned and direction == "RIGHT" else x * 0
    bits, steps = cast(x ^ flipped, unsigned), cast(count, unsigned)
    shifted = where(steps < 8 * unsigned.itemsize, operator("BitShift", bits, steps, direction=direction), 0)
    return cast(shifted, x.dtype) ^ flipped


def _convert(x: Wire, dtype: NumpyDtype) -> Wire:
    if x.dtype not in FLOATS or dtype.kind not in "iu":
        return cast(x, dtype)
    limits, wide = np.iinfo(dtype), cast(x, F64)
    inside = cast(where((wide > limits.min) & (wide < limits.max), wide, 0), dtype)
    return where(wide >= limits.max, limits.max, where(wide <= limits.min, limits.min, inside))


_SAME = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "maximum": "Max",
    "minimum": "Min",
    "negative": "Neg",
    "absolute": "Abs",
    "equal": "Equal",
    "less": "Less",
    "at_most": "LessOrEqual",
    **{name: name.title() for name in ("sign", "sqrt", "exp", "log", "sin", "cos", "tanh", "erf")},
}


def _rounding(kind: str, x: Wire) -> Wire:
    return operator(kind, x) if x.dtype in FLOATS else x


RULES: dict[str, Callable[..., Any]] = {
    **{name: partial(operator, kind) for name, kind in _SAME.items()},
    "floor": partial(_rounding, "Floor"),
    "ceil": partial(_rounding, "Ceil"),
    "rint": partial(_rounding, "Round"),
    "chain": chain,
    "chain_over": lambda x, y: where(x.equals(0) | abs(y).equals(math.inf), 0, x / y),
    "floor_divide": _in_f32(_floor_divide),
    "remainder": _in_f32(_remainder),
    "power": _power,
    "copysign": lambda x, y: where(_is_negative(y), -abs(x), abs(x)),
    "exp2": lambda x: operator("Pow", like(2, x), x),
    "log2": _in_f32(lambda x: operator("Log", x) / math.log(2)),
    "log10": _in_f32(lambda x: operator("Log", x) / math.log(10)),
    "arctan2": _in_f32(_arctan2),
    "expm1": _in_f32(_expm1),
    "log1p": _in_f32(_log1p),
    **dict.fromkeys(("normal_cdf", "ndtr"), _in_f32(lambda x: (operator("Erf", x * math.sqrt(0.5)) + 1) * 0.5)),
    "bitwise_and": Wire.__and__,
    "bitwise_or": Wire.__or__,
    "bitwise_xor": Wire.__xor__,
    "invert": Wire.__invert__,
    "shift_left": partial(_shift, "LEFT"),
    "shift_right": partial(_shift, "RIGHT"),
    "unequal": lambda x, y: ~x.equals(y),
    "select": where,
    "convert": _convert,
}
