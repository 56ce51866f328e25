"""Steps that compute: element-wise work, reductions and products. Each adds lines to a `Growing`."""

import operator
from functools import partial, reduce
from math import prod

import numpy as np

import shapetensor as st
from shapetensor.dtypes import NARROW_INTEGERS, from_numpy

from . import oracle
from .formulas import (
    HOLOMORPHIC,
    OF_POSITIVES,
    SMOOTH,
    absolute,
    exp,
    in_f32,
    kept,
    log,
    log_softmax,
    logsumexp,
    mean,
    normalize,
    real,
    scaled,
    variance,
)
from .growing import BOOL, COMPLEXES, FLOATS, INDEX, INTEGERS, MATRIX_SIZES, kind, require, stretchable
from .oracle import Variable, constant, is_exact, moved, smooth

STEPWISE = {"floor": np.floor, "ceil": np.ceil, "round": np.rint, "trunc": np.trunc, "sign": np.sign}
INEXACT_OPERATORS = {"+": oracle.add, "-": oracle.subtract, "*": oracle.multiply}
BIT_OPERATORS = {"&": operator.and_, "|": operator.or_, "^": operator.xor}
INTEGER_OPERATORS = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "//": np.floor_divide,
    "%": np.mod,
    **BIT_OPERATORS,
}
COMPARISONS = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}


def exactly(function):
    return lambda *given: Variable(found := np.asarray(function(*(x.mid for x in given))), found.dtype)


def _positive(p, x):
    if (p[x].mid - p[x].value.radius > 0.2).all():
        return x
    return p.add("{0}.abs() + 0.5", lambda a: oracle.add(absolute(a), constant(0.5, a)), x)


def unary(p):
    x = p.pick("fc")
    table = HOLOMORPHIC if kind(p[x]) == "c" else OF_POSITIVES if p.chance(0.25) else SMOOTH
    text = p.rng.choice(list(table))
    p.add(text, lambda a: smooth(a, *table[text]), _positive(p, x) if table is OF_POSITIVES else x)


def kinked(p):
    name = p.rng.choice(list(STEPWISE))
    choices = {
        "{0}.relu()": lambda a: oracle.maximum(a, constant(0, a)),
        "{0}.abs()": absolute,
        "{0}.leaky_relu(0.25)": lambda a: oracle.maximum(a, scaled(a, 0.25)),
        "{0}.clip(-0.5, 1)": lambda a: oracle.maximum(oracle.maximum(a, constant(-0.5, a)), constant(1, a), -1),
        f"{{0}}.{name}()": lambda a: oracle.decided(STEPWISE[name], a, a.dtype),
    }
    p.add(*p.rng.choices(list(choices.items()), [3, 1, 1, 1, 1])[0], p.pick("f"))


def binary(p):
    x = p.pick()
    own, (y, stretch) = kind(p[x]), p.beside(x)
    if is_exact(p[x].dtype):
        table = BIT_OPERATORS if own == "b" else INTEGER_OPERATORS
        choices = {f"{{0}} {sign} {{1}}": exactly(function) for sign, function in table.items()}
        choices |= {f"st.{name}({{0}}, {{1}})": exactly(getattr(np, name)) for name in ("maximum", "minimum")}
        choices["~{0} == {1}"] = exactly(lambda a, b: ~a == b)
    else:
        choices = {f"{{0}} {sign} {{1}}": function for sign, function in INEXACT_OPERATORS.items()}
    if own == "f" and p.chance(0.2):
        choices = {"st.maximum({0}, {1})": oracle.maximum, "st.minimum({0}, {1})": partial(oracle.maximum, sign=-1)}
    elif own == "f" and p.chance(0.25):
        y = _positive(p, y)
        choices = {"{0} / {1}": oracle.divide}
        if p.chance(0.3):
            choices = {
                "{1} ** {0}": lambda a, b: exp(oracle.multiply(a, log(b))),
                "st.arctan2({0}, {1})": lambda a, b: smooth(oracle.divide(a, b), np.arctan, lambda t: 1 / (1 + t * t)),
            }
    text, compute = p.rng.choice(list(choices.items()))
    p.add(text.replace("{1}", "{1}" + stretch), compute, x, y)


def with_number(p):
    x = p.pick("fciu")
    exact = is_exact(p[x].dtype)
    sign, function = p.rng.choice(list((INTEGER_OPERATORS if exact else INEXACT_OPERATORS).items()))
    function, number = (
        (exactly(function), p.rng.randrange(5)) if exact else (function, p.rng.choice([0, 1, -1, 0.5, 0.3, 2]))
    )
    if p.chance(0.5):
        p.add(f"{{0}} {sign} {number}", lambda a: function(a, constant(number, a)), x)
    else:
        p.add(f"{number} {sign} {{0}}", lambda a: function(constant(number, a), a), x)


def _condition(p, x):
    (y, stretch), (sign, compare) = p.beside(x), p.rng.choice(list(COMPARISONS.items()))

    def compute(a, b):
        if is_exact(a.dtype):
            return exactly(compare)(a, b)
        return oracle.decided(lambda gap: compare(gap, 0), Variable(a.value - b.value, a.dtype))

    return p.add(f"{{0}} {sign} {{1}}{stretch}", compute, x, y)


def choose(p):
    x = p.pick()
    mask, own = (_condition(p, x), "") if kind(p[x]) != "c" and p.chance(0.6) else p.beside(x, BOOL)
    y, stretch = p.beside(x)
    p.add(
        f"st.where({{0}}{own}, {{1}}, {{2}}{stretch})", lambda m, *ab: moved(partial(np.where, m.mid), *ab), mask, x, y
    )


def convert(p):
    x = p.pick()
    if kind(p[x]) == "c":
        return p.add("{0}.real()", real, x)
    dtype = p.rng.choice(p.rng.choices([FLOATS, COMPLEXES, INTEGERS], [12, 1, 3])[0])
    if is_exact(dtype) and kind(p[x]) == "f":
        require(dtype.kind == "i" and (p[x].value.reach < 100).all())
    return p.add(f"{{0}}.to_dtype(st.{from_numpy(dtype)})", lambda a: oracle.convert(a, dtype), x)


def _product(x, axes):
    shape = [x.shape[axis] for axis in axes]
    factors = [moved(lambda a, at=at: np.moveaxis(a, axes, range(len(axes)))[at], x) for at in np.ndindex(*shape)]
    return reduce(exactly(np.multiply) if is_exact(x.dtype) else oracle.multiply, factors)


REDUCTIONS = {
    "sum": ("fciu", oracle.total),
    "mean": ("fc", mean),
    "max": ("fbiu", partial(oracle.extreme, sign=1)),
    "min": ("fbiu", partial(oracle.extreme, sign=-1)),
    "prod": ("fciu", _product),
    "var": ("f", variance),
    "std": ("f", lambda x, axes: smooth(variance(x, axes), *OF_POSITIVES["{0}.sqrt()"])),
    "logsumexp": ("f", logsumexp),
    "any": ("biu", lambda x, axes: Variable(x.mid.any(axes), BOOL)),
    "all": ("biu", lambda x, axes: Variable(x.mid.all(axes), BOOL)),
}


def _wrapping(call, dtype):
    """The text of a call. Narrow integers refuse a total that wraps, so theirs is taken in 64 bits."""
    if dtype in NARROW_INTEGERS and call.startswith(("sum", "prod", "cumsum")):
        return f"{{0}}.to_dtype(st.i64).{call}.to_dtype(st.{from_numpy(dtype)})"
    return f"{{0}}.{call}"


def reduction(p):
    """Often used at once beside what it reduced, which is where fusion has most to decide."""
    name = p.rng.choices(list(REDUCTIONS), [8, 5, 3, 1, 1, 1, 1, 1, 1, 1])[0]
    kinds, compute = REDUCTIONS[name]
    x = p.pick(kinds)
    axes, compute = p.axes(x), in_f32(compute)
    count = prod(p[x].shape[axis] for axis in axes)
    require((count or name in ("sum", "any", "all")) and (name != "prod" or count < 18))
    if name in ("sum", "mean") and kind(p[x]) == "f" and p.chance(0.25):
        text, (y, stretch) = p.rng.choice(list(SMOOTH)), p.beside(x)
        call = f"{{0}}.{name}({axes}, f=lambda t: {text.format(f'(t * {{1}}{stretch})')})"
        reduced = p.add(call, lambda a, b: compute(smooth(oracle.multiply(a, b), *SMOOTH[text]), axes), x, y)
    else:
        reduced = p.add(_wrapping(f"{name}({axes})", p[x].dtype), lambda a: compute(a, axes), x)
    if kind(p[x]) in "fc" and p.chance(0.4):
        sign, function = p.rng.choice(list(INEXACT_OPERATORS.items()))
        p.add(f"{{0}} {sign} {{1}}{stretchable(p[x].shape, axes)}", lambda a, b: function(a, kept(b, axes)), x, reduced)


def normalised(p):
    x = p.pick("f", 1)
    axis, axes = p.axis(x) if p.chance(0.5) else len(p[x].shape) - 1, p.axes(x)
    require(p[x].mid.size)
    choices = {
        f"{{0}}.softmax({axis})": lambda a: exp(log_softmax(a, (axis,))),
        f"{{0}}.log_softmax({axis})": lambda a: log_softmax(a, (axis,)),
        f"{{0}}.normalize({axes}, eps=0.25)": lambda a: normalize(a, axes),
    }
    text, compute = p.rng.choice(list(choices.items()))
    p.add(text, in_f32(compute), x)


def scan(p):
    x = p.pick("fciu", 1)
    axis = p.axis(x)
    p.add(_wrapping(f"cumsum({axis})", p[x].dtype), lambda a: oracle.running_sum(a, axis), x)


def ranking(p):
    x = p.pick("fbiu", 1)
    axis, descending = p.axis(x), p.chance(0.5)
    require(size := p[x].shape[axis])
    count, order = p.rng.randint(0, size), partial(oracle.order, axis=axis, descending=descending)

    def first(a, count):
        return moved(lambda b: np.take_along_axis(b, order(a).take(range(count), axis), axis), a)

    choices = {
        f"{{0}}.sort({axis}, descending={descending})": lambda a: first(a, size),
        f"{{0}}.topk({count}, {axis}, largest={descending})[0]": lambda a: first(a, count),
        f"{{0}}.argsort({axis}, descending={descending})": lambda a: Variable(order(a), INDEX),
        f"{{0}}.arg{'max' if descending else 'min'}({axis})": lambda a: Variable(order(a).take(0, axis), INDEX),
    }
    p.add(*p.rng.choice(list(choices.items())), x)


def matmul(p):
    x = p.pick("fciu" if p.chance(0.2) else "f", 1)
    own = "abcdef"[: len(p[x].shape)]
    sizes, batch = {**dict(zip(own, p[x].shape)), "n": p.size()}, own[:-2]
    shared, new = batch[p.rng.randint(0, len(batch)) :], "n" * p.chance(0.9)
    if len(own) == 1 or p.chance(0.7):
        text, other, result = "{0} @ {1}", shared * len(new) + own[-1] + new, own[:-1] + new
    else:
        text, other, result = "{1} @ {0}", shared * len(new) + new + own[-2], batch + new + own[-1]
    _contract(p, text, x, own, other, result, sizes)


def dense(p):
    """Matrices large enough to be packed and shared among threads."""
    require(p.large)
    rows, inner, columns = (p.rng.choice([n for n in MATRIX_SIZES if n * n <= 2 * p.limit]) for _ in range(3))
    x = p.partner((rows, inner), p.rng.choice(FLOATS))
    _contract(p, "{0} @ {1}", x, "ab", "bn", "an", {"a": rows, "b": inner, "n": columns})


def narrow_dense(p):
    """The same, of operands that were widened, which a product reads as they are."""
    require(p.large)
    rows, inner, columns = (p.rng.choice([n for n in MATRIX_SIZES if n * n <= 2 * p.limit]) for _ in range(3))
    stored = p.rng.choices([st.bf16, st.f16, st.i8, st.f32], [9, 1, 2, 1], k=2)
    x, y = (
        p.add("{0}.to_dtype(st.f32)", lambda a: oracle.convert(a, np.float32), p.partner(shape, dtype.numpy))
        for shape, dtype in zip([(rows, inner), (inner, columns)], stored)
    )
    p.add("{0} @ {1}", partial(oracle.contraction, "ab", "bn", "an"), x, y)


def einsum(p):
    x = p.pick("fc")
    own = "abcdef"[: len(p[x].shape)]
    sizes = {**dict(zip(own, p[x].shape)), "m": p.size(), "n": p.size()}
    roles = {label: p.rng.choice(["other", "result", "both"]) for label in own}
    new = list("mn"[: p.rng.choice([0, 1, 1, 2])])
    other, result = ([label for label in own if roles[label] != left_out] + new for left_out in ("result", "other"))
    other, result = ("".join(p.rng.sample(labels, len(labels))) for labels in (other, result))
    _contract(p, f"st.einsum('{own},{other}->{result}', {{0}}, {{1}})", x, own, other, result, sizes)


def _contract(p, text, x, own, other, result, sizes):
    require(prod(sizes[label] for label in result) <= p.limit and prod(sizes[label] for label in {*own, *other}) < 5e8)
    y = p.partner([sizes[label] for label in other], p[x].dtype)
    p.add(text, partial(oracle.contraction, own, other, result), x, y)


def loss(p, x):
    """A scalar from a float or complex value, weighted so that each element has a cotangent of its own."""
    if p.chance(0.8):
        x = p.add("{0} * {1}", oracle.multiply, x, p.new_input(p[x].shape, p[x].dtype))
    if kind(p[x]) == "c":
        x = p.add("{0}.real()", real, x)
    return p.add("{0}.sum()", lambda a: oracle.total(a, tuple(range(len(a.shape)))), x)


WEIGHTS = {
    unary: 10,
    kinked: 4,
    binary: 16,
    with_number: 4,
    choose: 3,
    convert: 3,
    reduction: 14,
    normalised: 3,
    scan: 1,
    ranking: 2,
    matmul: 8,
    dense: 4,
    narrow_dense: 3,
    einsum: 3,
}
