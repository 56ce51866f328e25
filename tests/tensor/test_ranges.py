"""Every element-wise function and its derivative, over the whole range of each float dtype, against mpmath."""

from functools import cache

import ml_dtypes
import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import shapetensor as st

POINTS = 80  # for each operand; a few thousand make a thorough run
FAR = 3000  # exp(-FAR) is zero beside anything, and mpmath would work out all the digits of a huge exponent


def exp(x):
    return mp.exp(max(min(x, FAR), -FAR))


def sigmoid(x):
    return 1 / (1 + exp(-x))


def cdf(x):
    return mp.ncdf(max(min(x, 100), -100))


def gate(x, sign=1):
    return sigmoid(sign * mp.sqrt(8 / mp.pi) * (x + mp.mpf("0.044715") * x**3))


def power(x, exponent):
    return exp(mp.log(x) * exponent) if x > 0 else x**exponent


def constant_power(exponent):
    return lambda x: x**exponent, lambda x: power(x, exponent), lambda x: exponent * power(x, exponent - 1)


# Ours, the true value, and the true slope in each operand.
FUNCTIONS = {
    "abs": (st.abs, abs, mp.sign),
    "relu": (st.relu, lambda x: max(x, 0), lambda x: int(x > 0)),
    "leaky_relu": (lambda x: x.leaky_relu(0.25), lambda x: max(x, x / 4), lambda x: 1 if x > 0 else 0.25),
    "square": (st.square, lambda x: x * x, lambda x: 2 * x),
    "sqrt": (st.sqrt, mp.sqrt, lambda x: 0.5 / mp.sqrt(x)),
    "rsqrt": (st.rsqrt, lambda x: x**-0.5, lambda x: -0.5 * x**-1.5),
    "reciprocal": (st.reciprocal, lambda x: 1 / x, lambda x: -(x**-2)),
    "exp": (st.exp, exp, exp),
    "expm1": (st.expm1, lambda x: mp.expm1(x) if abs(x) < 1 else exp(x) - 1, exp),
    "log": (st.log, mp.log, lambda x: 1 / x),
    "log1p": (st.log1p, mp.log1p, lambda x: 1 / (1 + x)),
    "exp2": (st.exp2, lambda x: power(2, x), lambda x: power(2, x) * mp.log(2)),
    "log2": (st.log2, lambda x: mp.log(x, 2), lambda x: 1 / (x * mp.log(2))),
    "log10": (st.log10, mp.log10, lambda x: 1 / (x * mp.log(10))),
    "arcsinh": (st.arcsinh, mp.asinh, lambda x: (x * x + 1) ** -0.5),
    "arccosh": (st.arccosh, mp.acosh, lambda x: (x * x - 1) ** -0.5),
    "erfc": (st.special.erfc, lambda x: 2 * cdf(-x * mp.sqrt(2)), lambda x: -2 / mp.sqrt(mp.pi) * exp(-x * x)),
    "ndtr": (st.special.ndtr, cdf, lambda x: exp(-x * x / 2) / mp.sqrt(2 * mp.pi)),
    "log_expit": (st.special.log_expit, lambda x: min(x, 0) - mp.log1p(exp(-abs(x))), lambda x: sigmoid(-x)),
    "logit": (st.special.logit, lambda x: mp.log(x / (1 - x)), lambda x: 1 / (x * (1 - x))),
    "sin": (st.sin, mp.sin, mp.cos),
    "cos": (st.cos, mp.cos, lambda x: -mp.sin(x)),
    "tan": (st.tan, mp.tan, lambda x: mp.cos(x) ** -2),
    "arcsin": (st.arcsin, mp.asin, lambda x: (1 - x * x) ** -0.5),
    "arccos": (st.arccos, mp.acos, lambda x: -((1 - x * x) ** -0.5)),
    "arctan": (st.arctan, mp.atan, lambda x: 1 / (1 + x * x)),
    "sinh": (st.sinh, lambda x: mp.tanh(x) * (exp(x) + exp(-x)) / 2, lambda x: (exp(x) + exp(-x)) / 2),
    "cosh": (st.cosh, lambda x: (exp(x) + exp(-x)) / 2, lambda x: mp.tanh(x) * (exp(x) + exp(-x)) / 2),
    "tanh": (st.tanh, mp.tanh, lambda x: 4 * (exp(x) + exp(-x)) ** -2),
    "arctanh": (st.arctanh, mp.atanh, lambda x: 1 / (1 - x * x)),
    "erf": (st.erf, lambda x: mp.erf(max(min(x, 9), -9)), lambda x: 2 / mp.sqrt(mp.pi) * exp(-x * x)),
    "sigmoid": (st.sigmoid, sigmoid, lambda x: sigmoid(x) * sigmoid(-x)),
    "softplus": (st.softplus, lambda x: max(x, 0) + mp.log1p(exp(-abs(x))), sigmoid),
    "elu": (st.elu, lambda x: x if x > 0 else mp.expm1(max(x, -FAR)), lambda x: exp(min(x, 0))),
    "silu": (st.silu, lambda x: x * sigmoid(x), lambda x: sigmoid(x) * (1 + x * sigmoid(-x))),
    "gelu": (st.gelu, lambda x: x * cdf(x), lambda x: cdf(x) + x * exp(-x * x / 2) / mp.sqrt(2 * mp.pi)),
    "gelu tanh": (
        lambda x: x.gelu("tanh"),
        lambda x: x * gate(x),
        lambda x: gate(x) * (1 + x * gate(x, -1) * mp.sqrt(8 / mp.pi) * (1 + mp.mpf("0.134145") * x * x)),
    ),
    **{f"x ** {exponent}": constant_power(exponent) for exponent in (-3, -2, -0.5, 0.125, 1.5, 3, 4, 6)},
    "x / 3": (lambda x: x / 3, lambda x: x / 3, lambda x: 1 / mp.mpf(3)),
    "3 / x": (lambda x: 3 / x, lambda x: 3 / x, lambda x: -3 / x**2),
    "3 ** x": (lambda x: 3**x, lambda x: power(3, x), lambda x: power(3, x) * mp.log(3)),
    "x * y": (lambda x, y: x * y, lambda x, y: x * y, lambda x, y: y, lambda x, y: x),
    "x / y": (lambda x, y: x / y, lambda x, y: x / y, lambda x, y: 1 / y, lambda x, y: -x / y**2),
    "x % y": (lambda x, y: x % y, None, lambda x, y: 1, lambda x, y: -mp.floor(x / y)),
    "x ** y": (lambda x, y: x**y, power, lambda x, y: y * power(x, y - 1), lambda x, y: power(x, y) * mp.log(x)),
    "arctan2": (st.arctan2, mp.atan2, lambda y, x: x / (x * x + y * y), lambda y, x: -y / (x * x + y * y)),
    "logaddexp": (
        st.logaddexp,
        lambda x, y: max(x, y) + mp.log1p(exp(-abs(x - y))),
        lambda x, y: sigmoid(x - y),
        lambda x, y: sigmoid(y - x),
    ),
    "modulus": (
        lambda x, y: st.make_complex(x, y).abs().to_dtype(x.dtype),
        mp.hypot,
        lambda x, y: x / mp.hypot(x, y),
        lambda x, y: y / mp.hypot(x, y),
    ),
}
# These form the slope before they multiply by the cotangent, which is exact only while the slope is a normal number.
ONE_FACTOR = {"exp", "sigmoid", "tanh", "silu", "gelu", "gelu tanh", "modulus"}


def spread(generator, limits, count):
    """Numbers of either sign: of any size, near the two ends of the range, and where exponentials leave it."""
    lowest, highest = np.log2(float(limits.smallest_subnormal)), limits.maxexp
    exponents = [generator.uniform(*ends, count) for ends in [(lowest, highest), (lowest, lowest + 24), (-4, 3)]]
    exponents += [highest - generator.uniform(0, 8, count), np.log2(generator.uniform(0, 1.5 * highest, count))]
    exponents += [np.log2(generator.uniform(0, 1.5 * highest**0.5, count))]
    sizes = np.minimum(2 ** generator.choice(np.concatenate(exponents), count), float(limits.max))
    return sizes * generator.choice([-1, 1], count)


def evaluated(function, point):
    try:
        value = function(*point)
    except ZeroDivisionError:
        return mp.nan
    return mp.nan if isinstance(value, mp.mpc) else mp.mpf(value)


def with_error(name, order, point, dtype):
    """The true value (order 0) or slope at a point, and how far off ours may be. NaN where nothing is promised."""
    function, *slopes = FUNCTIONS[name][1:]
    truth, working = [function, *slopes][order], np.finfo(np.float64 if dtype is st.f64 else np.float32)
    epsilon, largest = float(working.eps), float(working.max)
    if not truth or (function and mp.isnan(evaluated(function, point))):
        return mp.nan, mp.nan
    value = evaluated(truth, point)
    if name == "modulus" and not float(working.smallest_normal) < function(*point) < largest:
        return mp.nan, mp.nan  # its derivative reads the result
    # A few roundings of the result, and what a few roundings of each operand would do to it.
    nudged = [[x * (1 - 2**-20 * (at == moved)) for at, x in enumerate(point)] for moved in range(len(point))]
    condition = sum(filter(mp.isfinite, (abs(evaluated(truth, near) - value) for near in nudged))) * 2**20
    error = abs(value) * (8 * epsilon + float(ml_dtypes.finfo(dtype.numpy).eps) / 2)
    error += min(4 * epsilon * condition, abs(value) / 64 + 8 * epsilon)
    if order and name in ("silu", "gelu", "gelu tanh") and point[0] > -2:
        error += 64 * epsilon  # 1 - gate cancels
    if order and name.startswith("x ** "):
        error += abs(value * mp.log(abs(point[0]))) * epsilon * 4  # exponent - 1 is rounded
    if name in ONE_FACTOR:
        error += float(working.smallest_normal) if abs(value) < largest / 2 else mp.nan
    if name in ("x / y", "arctan2") and all(point):  # a subnormal numerator has few digits, and so has its ratio
        error += abs(value) * float(working.smallest_subnormal) / min(map(abs, point)) * (max(map(abs, point)) > 1e-17)
    return value, error


@cache
@mp.workprec(100)
def reference(name, dtype):
    """Operands, cotangents, and for the value and each gradient what it is and how far off it may be."""
    count = len(FUNCTIONS[name]) - 2
    generator, limits = np.random.default_rng(list(name.encode())), ml_dtypes.finfo(dtype.numpy)
    operands = [spread(generator, limits, POINTS * count) for _ in range(count)]
    if name == "x ** y":
        operands[1] = generator.uniform(-6, 6, POINTS * count)
    reach = 2.0 ** (1000 if dtype is st.f64 else 100)
    cotangents = spread(generator, limits, POINTS * count)
    cotangents = np.copysign(abs(cotangents).clip(1 / reach, reach), cotangents)
    cotangents[::3] = generator.choice([1, 2**-7, 2**10], len(cotangents[::3]))
    columns = [one.astype(dtype.numpy) for one in (cotangents, *operands)]
    results = np.full((count + 1, 2, len(cotangents)), np.nan)
    is_coarse = name in ("x / y", "arctan2") and dtype is not st.f16  # in gradients that are subnormal
    floor = limits.smallest_normal if is_coarse else 8 * limits.smallest_subnormal
    for at, row in enumerate(np.array(columns, np.float64).T):
        cotangent, *point = map(mp.mpf, row)
        for order, factor in enumerate([1] + [cotangent] * count):
            value, error = (one * factor for one in with_error(name, order, point, dtype))
            if abs(value) < float(limits.max) / 4 and mp.isfinite(error):
                results[order, :, at] = value, abs(error) + float(floor)
    return columns, results


def check(name, dtype, run, copies=1):
    def both(cotangents, *operands):
        value = FUNCTIONS[name][0](*(operand.trace() for operand in operands))
        gradients = (value * cotangents).sum().backward()
        return value.detach(), *map(gradients.get, operands)

    columns, results = reference(name, dtype)
    found = run(both, *(st.Cpu().tensor(np.tile(column, copies)) for column in columns))
    for order, (tensor, (wanted, error)) in enumerate(zip(found, results, strict=True)):
        ours = tensor.numpy()[-len(wanted) :].astype(np.float64)
        assert order == 0 or np.isfinite(wanted).mean() > 0.05
        with np.errstate(all="ignore"):
            wrong = np.isfinite(wanted) & ~(abs(ours - wanted) <= error)
        report = np.array([*columns, ours, wanted], np.float64).T[wrong].tolist()
        assert not report, f"result {order}, as [cotangent, *operands, found, true]"


@pytest.mark.parametrize("dtype", [st.f16, st.bf16, st.f32, st.f64], ids=str)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_no_step_leaves_the_range_unless_the_result_does(name, dtype):
    check(name, dtype, lambda f, *tensors: f(*tensors))
    if dtype is not st.bf16:  # which is compiled as f32 is
        check(name, dtype, lambda f, *tensors: st.jit(f)(*tensors))


@pytest.mark.parametrize("dtype", [st.f16, st.f32], ids=str)
@pytest.mark.parametrize("name", ["x / y", "x ** y", "arctan2", "tanh", "gelu", "log"])
def test_large_tensors_too(name, dtype):
    check(name, dtype, lambda f, *tensors: f(*tensors), copies=40_000 // POINTS)


@pytest.mark.parametrize(
    ("f", "dtype", "row", "wanted"),
    [
        (lambda x: x.log() * 2**-7, st.f16, [1e-5], [780]),
        (lambda x: st.arctan2(x[:, 0], x[:, 1]), st.f16, [200, 200], [0.0025, -0.0025]),
        (lambda x: st.arctan2(x[:, 0], x[:, 1]), st.f32, [1e-25, 1e-25], [5e24, -5e24]),
        (lambda x: st.arctan2(x[:, 0], x[:, 1]), st.f32, [0, 0], [0, 0]),
        (lambda x: st.arctan2(x[:, 0], x[:, 1]), st.f32, [np.inf, 1], [0, 0]),
        (st.arctan, st.f32, [np.inf, 0], [0, 1]),
    ],
)
def test_gradients_at_the_edges(f, dtype, row, wanted, per_row):
    assert_allclose(per_row(f, np.array(row, float), dtype)[1], wanted, rtol=1e-3 if dtype is st.f16 else 1e-6)


@pytest.mark.parametrize("dtype", [st.f16, st.f32, st.f64], ids=str)
def test_the_sign_of_a_zero_is_the_same_on_every_path(dtype):
    def each(x):
        return [f(x) for f, *truths in FUNCTIONS.values() if len(truths) == 2] + [x.leaky_relu(0.0), x.clip(0, 1)]

    x = st.Cpu().tensor([-0.0, 0.0, -1000.0, -np.inf], dtype=dtype)
    for wanted, *others in zip(each(x), st.jit(each)(x), each(x.tile((10_000,))) if dtype is st.f32 else each(x)):
        zeros = wanted.numpy() == 0
        for found in others:
            assert (np.signbit(found.numpy()[:4]) == np.signbit(wanted.numpy()))[zeros].all()


@pytest.mark.parametrize(
    ("f", "wanted"),
    [
        (st.tanh, [1, 0, -2]),
        (st.sigmoid, [1 / 4, 0, -1 / 8]),
        (st.softplus, [1 / 2, 1 / 4, 0]),
        (st.arctan, [1, 0, -2]),
        (st.cosh, [0, 1, 0]),
        (st.gelu, [1 / 2, np.sqrt(2 / np.pi), 0]),
        (lambda x: x ** (x.detach() + 3), [0, 0, 6]),
        (lambda x: (x - 1) ** 5, [5, -20, 60]),
        (lambda x: x / (1 + x), [1, -2, 6]),
        (lambda x: st.arctan2(x, 1 + x), [1, -2, 4]),
    ],
)
def test_higher_derivatives_where_a_formula_takes_a_size_or_chooses(f, wanted, run):
    for derivative in wanted:
        f = st.grad(f)
        assert_allclose(run(f, st.Cpu().tensor(0.0, dtype=st.f64)).item(), derivative, atol=1e-14)


def test_the_left_tail_of_gelu(per_row):
    assert_allclose(per_row(st.gelu, [-5.25, -7.0])[0], [-3.992604e-7, -8.958688e-12], rtol=2e-6)
