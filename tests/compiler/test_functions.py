"""The generated mathematical functions, against wider arithmetic over every exponent."""

import numpy as np
import pytest
import scipy.special

import shapetensor as st
from tests.fuzzing.machines import Machine

dev = st.Cpu()
UNARY = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "exp2": np.exp2,
    "log2": np.log2,
    "log10": np.log10,
    "arcsinh": np.arcsinh,
    "arccosh": np.arccosh,
    "tanh": np.tanh,
    "erf": lambda x: scipy.special.erf(x.astype(np.float64)),
    "sin": np.sin,
    "cos": np.cos,
}


def samples(dtype, seed, count=200_000):
    """Random bit patterns, which cover subnormals and NaN, then moderate numbers and the special ones."""
    generator, limits = np.random.default_rng(seed), np.finfo(dtype)
    patterns = np.frombuffer(generator.bytes(count * limits.bits // 8), dtype)
    moderate = generator.standard_normal(count) * generator.choice([0.1, 1, 4, 60, 500], count)
    special = [0, np.inf, np.nan, 1, limits.max, limits.tiny, limits.smallest_subnormal, np.log(limits.max)]
    specials = generator.choice([*special, *np.negative(special)], 2000)
    return np.concatenate([patterns, moderate.astype(dtype), specials.astype(dtype)])


def assert_within_ulps(found, function, *arguments, ulps):
    with np.errstate(all="ignore"):
        exact = function(*(one.astype(np.longdouble) for one in arguments))
        rounded = exact.astype(found.dtype)
        finite = np.isfinite(rounded) & (np.abs(rounded) < np.finfo(found.dtype).max)
        errors = np.abs(found[finite] - exact[finite]) / np.spacing(np.abs(rounded[finite]))
    np.testing.assert_array_equal(found[~np.isfinite(rounded)], rounded[~np.isfinite(rounded)])
    assert errors.max() <= ulps
    np.testing.assert_array_equal(np.signbit(found[exact == 0]), np.signbit(exact[exact == 0]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", UNARY)
def test_functions_are_within_four_ulps(name, dtype):
    x = samples(dtype, 0)
    assert_within_ulps(st.jit(getattr(st, name))(dev.tensor(x)).numpy(), UNARY[name], x, ulps=4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("ours", "oracle", "ulps"),
    [
        (st.hypot, np.hypot, 4),
        (st.arctan2, np.arctan2, 4),
        (lambda x, y: x**y, np.power, 4),
        (lambda x, y: x % y, np.mod, 0.501),
    ],
)
def test_functions_of_two_numbers(ours, oracle, ulps, dtype):
    x, y = samples(dtype, 1, 50_000), samples(dtype, 2, 50_000)
    assert_within_ulps(st.jit(ours)(dev.tensor(x), dev.tensor(y)).numpy(), oracle, x, y, ulps=ulps)


@pytest.mark.parametrize("processor", [None, "x86-64"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_unused_lanes_add_no_nan_to_a_sum_of_quotients(dtype, processor):
    pairs = [np.random.default_rng(size).uniform(1, 2, (2, 3, size)).astype(dtype) for size in (3, 5, 6, 7, 9, 18, 67)]
    with Machine(processor=processor).in_use():
        found = st.jit(lambda pairs: [(x / y).sum(-1) for x, y in pairs])(
            [tuple(map(dev.tensor, one)) for one in pairs]
        )
    np.testing.assert_allclose(st.stack(found).numpy(), [(x / y).sum(-1) for x, y in pairs], rtol=1e-6)


@pytest.mark.parametrize("processor", [None, "x86-64"])
def test_half_precision_with_and_without_instructions_for_it(processor):
    halves = np.arange(1 << 16).astype(np.uint16).view(np.float16)
    with np.errstate(all="ignore"), Machine(processor=processor).in_use():
        ties = halves[1:].astype(np.float32) / 2 + halves[:-1].astype(np.float32) / 2
        singles = np.concatenate([samples(np.float32, 0), ties, np.nextafter(ties, 0), np.float32([65519.9, 65520])])
        for x, dtype in ((halves, st.f32), (singles, st.f16)):
            found, wanted = dev.tensor(x).to_dtype(dtype).numpy(), x.astype(dtype.numpy)
            np.testing.assert_array_equal(found, wanted)
            np.testing.assert_array_equal(np.signbit(found), np.signbit(wanted))
