"""Cases for the element-wise operations."""

import operator
from functools import partial

import numpy as np
from scipy import special

import shapetensor as st

from .case import Case, booleans, complex_normal, distinct, integers, positive

ANYWHERE = {
    "square": np.square,
    "exp": np.exp,
    "exp2": np.exp2,
    "arcsinh": np.arcsinh,
    "trunc": np.trunc,
    "expm1": np.expm1,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "tanh": np.tanh,
    "arctan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "erf": special.erf,
    "sigmoid": special.expit,
    "softplus": lambda x: np.logaddexp(x, 0),
    "silu": lambda x: x * special.expit(x),
    "gelu": lambda x: x * special.ndtr(x),
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x: np.where(x > 0, x, 0.01 * x),
    "abs": np.abs,
    "sign": np.sign,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.round,
}
OF_POSITIVES = {
    "sqrt": np.sqrt,
    "rsqrt": lambda x: x**-0.5,
    "reciprocal": np.reciprocal,
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
}
SPECIAL = np.array([1.5, np.nan, np.inf, -np.inf, -0.5])


def both_sides(name, first, second, number):
    apply = getattr(operator, f"__{name}__")
    return [
        Case(f"__{name}__", apply, apply, first, second),
        Case(f"__r{name}__", lambda x: apply(number, x), lambda x: apply(number, x), second),
    ]


def the_same(name, call, *inputs):
    return Case(name, call, call, *inputs)


def tanh_gelu(x):
    return 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


CASES = [
    *(Case(name, getattr(st, name), oracle, distinct(3, 7)) for name, oracle in ANYWHERE.items()),
    *(Case(name, getattr(st, name), oracle, positive(3, 7)) for name, oracle in OF_POSITIVES.items()),
    *(
        Case(name, getattr(st, name), getattr(np, name), complex_normal(5))
        for name in ("square", "exp", "sin", "cos", "tanh", "sqrt", "log", "reciprocal", "abs")
    ),
    *(case for name in ("add", "sub", "mul", "truediv") for case in both_sides(name, (3, 5), positive(5), 1.5)),
    *(case for name in ("floordiv", "mod") for case in both_sides(name, (3, 5), positive(5), 3.3)),
    *both_sides("pow", positive(3, 5), (5,), 1.5),
    *(case for name in ("and", "or", "xor") for case in both_sides(name, integers(-9, 9, 2, 3), integers(-9, 9, 3), 6)),
    *(
        the_same(f"__{name}__", getattr(operator, name), integers(0, 3, 4, 5), integers(0, 3, 5))
        for name in ("eq", "ne", "lt", "le", "gt", "ge")
    ),
    the_same("__mul__", operator.mul, complex_normal(2, 3), complex_normal(3)),
    the_same("__truediv__", operator.truediv, complex_normal(2, 3), complex_normal()),
    the_same("__pow__", lambda x: x**2 + x**3 + x**-1 + x**4, distinct(5)),
    the_same("__floordiv__", operator.floordiv, integers(-9, 9, 7), np.array([1, -2, 3, -4, 5, -6, 7])),
    the_same("__mod__", operator.mod, integers(-9, 9, 7), np.array([1, -2, 3, -4, 5, -6, 7])),
    the_same("__neg__", operator.neg, (3,)),
    the_same("__abs__", abs, distinct(5)),
    the_same("__invert__", operator.invert, booleans(5)),
    Case("maximum", st.maximum, np.maximum, (3, 5), (5,)),
    Case("minimum", st.minimum, np.minimum, (5,), (3, 5)),
    Case("arctan2", st.arctan2, np.arctan2, (3, 5), (5,)),
    Case("hypot", st.hypot, np.hypot, (3, 5), (5,)),
    Case("copysign", st.copysign, np.copysign, distinct(3, 5), distinct(5)),
    Case("arccosh", st.arccosh, np.arccosh, lambda rng: rng.uniform(1.2, 9, 7)),
    *(
        case
        for name in ("lshift", "rshift")
        for case in both_sides(name, integers(-99, 99, 2, 7), np.array([0, 1, 5, 63, 64, 200, -1]), -77)
    ),
    the_same("__rshift__", lambda x: (x << 3) >> 2, np.array([0, 7, 255], np.uint8)),
    Case("isclose", st.isclose, np.isclose, SPECIAL[:, None].repeat(5, 1), SPECIAL * (1 + 1e-6)),
    Case(
        "isclose", *(partial(lib.isclose, rtol=0.5, atol=0.1, equal_nan=True) for lib in (st, np)), SPECIAL, SPECIAL * 3
    ),
    Case(
        "isclose", lambda x: st.isclose(x, 10, 0.25), lambda x: np.isclose(x, 10, 0.25), np.arange(20, dtype=np.uint8)
    ),
    Case("logaddexp", st.logaddexp, np.logaddexp, (3, 5), (5,)),
    Case("logaddexp", lambda x: st.logaddexp(x, x.flip()), lambda x: np.logaddexp(x, x[::-1]), (5,)),
    *(Case(name, getattr(st, name), getattr(np, name), distinct(3, 5)) for name in ("arcsin", "arccos", "arctanh")),
    Case("elu", lambda x: x.elu(0.3), lambda x: np.where(x > 0, x, 0.3 * np.expm1(x)), distinct(3, 7)),
    Case("where", st.where, np.where, booleans(3, 5), (5,), (3, 5)),
    Case("gelu", lambda x: x.gelu("tanh"), tanh_gelu, (3, 7)),
    Case("leaky_relu", st.leaky_relu, lambda x, slope: np.where(x > 0, x, slope * x), distinct(3, 5), (5,)),
    Case("clip", lambda x: x.clip(-0.5, 0.5), lambda x: x.clip(-0.5, 0.5), distinct(3, 7)),
    Case("clip", st.clip, np.clip, (4, 5), (5,), (4, 5)),
    Case("clip", lambda x: x.clip(max=2), lambda x: x.clip(max=2), integers(0, 5, 7)),
    *(Case(name, getattr(st, name), getattr(np, name), SPECIAL) for name in ("isnan", "isinf", "isfinite")),
    Case("nan_to_num", lambda x: x.nan_to_num(1, 2, 3), lambda x: np.nan_to_num(x, True, 1, 2, 3), SPECIAL),
    Case(
        "to_device", lambda x: x.sin().to_device(st.Cpu()).exp().to_device(x.device), lambda x: np.exp(np.sin(x)), (5,)
    ),
    Case("to_dtype", lambda x: x.to_dtype(st.c128).exp().abs().to_dtype(x.dtype), np.exp, (5,)),
    Case("to_dtype", lambda x: x.to_dtype(st.i32), lambda x: x.astype(np.int32), distinct(5, 7)),
]
