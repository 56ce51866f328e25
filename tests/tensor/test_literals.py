"""Making tensors from data, and Python numbers as operands."""

import numpy as np
import pytest
from hypothesis import given, strategies
from numpy.testing import assert_allclose
from scipy import stats

import shapetensor as st
from shapetensor import nn

dev = st.Cpu()
ENDLESS = []
ENDLESS.append(ENDLESS)


@pytest.mark.parametrize(
    ("data", "dtype", "elements"),
    [
        (1.5, st.f32, 1.5),
        ([], st.f32, []),
        ([[], []], st.f32, [[], []]),
        ([True, False], st.bool_, [True, False]),
        (range(2), st.i64, [0, 1]),
        ([2**62 + 1, True], st.i64, [2**62 + 1, 1]),
        ([1, 2.5], st.f32, [1, 2.5]),
        ((1, 2j), st.c64, [1, 2j]),
        (np.array([1, 2], ">i2"), st.i16, [1, 2]),
        (np.float64(0.1), st.f64, 0.1),
        ([0.1, np.float64(2)], st.f64, [0.1, 2]),
        ([np.float32(1), 2.5], st.f32, [1, 2.5]),
        ([np.int64(1), 2.5], st.f32, [1, 2.5]),
        ([2, np.uint8(1)], st.u8, [2, 1]),
        ([np.float16(1), np.float32(2)], st.f32, [1, 2]),
        ([np.ones(2, np.float32), [2, 3.5]], st.f32, [[1, 1], [2, 3.5]]),
        ([[dev.tensor(1, dtype=st.f64), 0.1]], st.f64, [[1, 0.1]]),
    ],
)
def test_data_and_its_dtype(data, dtype, elements):
    made = dev.tensor(data)
    assert (made.dtype, made.tolist()) == (dtype, elements)


@pytest.mark.parametrize(
    ("data", "dtype", "error"),
    [
        ([[1], [1, 2]], None, st.ShapeError),
        ([1, [2]], None, st.ShapeError),
        ([np.ones(2), np.ones(3)], None, st.ShapeError),
        ([dev.ones((2,)), 1.0], None, st.ShapeError),
        (ENDLESS, None, st.ShapeError),
        (["1"], None, st.DtypeError),
        (None, None, st.DtypeError),
        ([2**63, -1], None, st.DtypeError),
        ([1e300], None, st.DtypeError),
        ([np.uint8(1), 256], None, st.DtypeError),
        ([1.5], st.i32, st.DtypeError),
        ([2], st.bool_, st.DtypeError),
        (np.array([-1]), st.u64, st.DtypeError),
        (np.array([np.nan]), st.i64, st.DtypeError),
        ([1j], st.f32, st.DtypeError),
        ([1], np.float32, st.DtypeError),
        ([dev.tensor(1), dev.tensor(1.0)], None, st.DtypeError),
        ([dev.tensor(1), 0.5], None, st.DtypeError),
        (np.ma.array([1], mask=[True]), None, TypeError),
    ],
)
def test_data_that_would_be_lost(data, dtype, error):
    with pytest.raises(error):
        dev.tensor(data, dtype=dtype)


def test_the_largest_integers_are_exact():
    assert dev.tensor([2**64 - 1, 1], dtype=st.u64).tolist() == [2**64 - 1, 1]


def test_a_nested_list_of_traced_scalars(run):
    def loss(angle):
        rotation = dev.tensor([[angle.cos(), -angle.sin()], [angle.sin(), 1]])
        return (rotation @ dev.tensor([1.0, 2.0])).sum() + dev.full((2, 3), angle).sum()

    assert_allclose(run(st.grad(loss), dev.tensor(0.3)).item(), 6 - np.sin(0.3) - np.cos(0.3), rtol=1e-6)


def test_a_parameter_in_a_list_is_recorded_or_marked():
    w, x = nn.Param(dev.tensor(2.0)), dev.tensor(3.0)
    assert dev.tensor([w, x.trace()]).prod().backward().get(w).item() == 3
    with pytest.raises(st.TapeError, match="incomplete"):
        (dev.tensor([w, x]) * x.trace()).sum().backward().get(w)


def test_float_arguments_make_single_precision(run):
    made = run(lambda a, b: dev.tensor([a, b, 1]), 0.5, 2.0)
    assert (made.dtype, made.tolist()) == (st.f32, [0.5, 2, 1])


@pytest.mark.parametrize("dtype", [st.f16, st.bf16, st.f32, st.f64, st.c64, st.i8, st.u64])
def test_a_number_takes_the_dtype_of_the_tensor(dtype):
    x = dev.tensor([2], dtype=dtype)
    for found in (x + 1, 5 - x, np.int64(1) + x, x + True, x**2 - 1, st.where(x == 2, 3, x)):
        assert (found.dtype, found.tolist()) == (dtype, [3])


@pytest.mark.parametrize("dtype", [st.f16, st.bf16, st.f32, st.f64])
def test_special_floats_fit(dtype):
    x = dev.ones((), dtype=dtype)
    assert [(x / number).item() for number in (-0.0, np.inf)] == [-np.inf, 0]
    assert (x * np.nan).isnan().item()


@pytest.mark.parametrize(
    ("dtype", "number"),
    [(st.i64, 0.5), (st.i64, 1.0), (st.i8, 128), (st.u8, -1), (st.f32, 1j), (st.f16, 1e5), (st.f64, 10**400)],
)
def test_a_number_that_does_not_fit(dtype, number):
    with pytest.raises(st.DtypeError, match="cannot fit"):
        dev.ones((2,), dtype=dtype) + number


def test_nothing_is_promoted():
    x = dev.ones((2,))
    for mix in (lambda y: x + y, lambda y: x @ y, lambda y: st.concat([x, y]), lambda y: x.at[:].set(y)):
        with pytest.raises(st.DtypeError, match="cannot mix f32 and f64"):
            mix(x.to_dtype(st.f64))
    with pytest.raises(st.DtypeError, match="needs a float or complex tensor, not i64"):
        dev.arange(2) / 2
    for mix in (lambda: x + np.ones(2), lambda: np.ones(2) + x, lambda: x == [1.0, 1.0], lambda: st.exp(np.ones(2))):
        with pytest.raises(TypeError, match=r"dev\.tensor"):
            mix()


def test_a_float_becomes_an_integer_by_saturating(run):
    found = run(lambda x: x.to_dtype(st.i8), dev.tensor([1.9, -1.9, 300, -np.inf, np.nan]))
    assert found.tolist() == [1, -1, 127, -128, 0]


@pytest.mark.parametrize("source", [st.f32, st.f64])
def test_vectors_saturate_at_the_ends_of_every_integer(source):
    powers = np.ldexp(source.numpy.type(1), [7, 8, 15, 16, 31, 32, 63, 64])
    sizes = np.concatenate([powers, np.nextafter(powers, 0), np.nextafter(powers, np.inf), [0, 0.9, 1, np.inf, np.nan]])
    x, dtypes = np.concatenate([sizes, -sizes]), [st.i8, st.u8, st.i16, st.u16, st.i32, st.u32, st.i64, st.u64]
    for found in st.jit(lambda x: [x.to_dtype(dtype) for dtype in dtypes])(dev.tensor(x, dtype=source)):
        limits = np.iinfo(found.dtype.numpy)
        assert found.tolist() == [int(min(max(one, limits.min), limits.max)) if one == one else 0 for one in x.tolist()]


@pytest.mark.parametrize(("name", "law"), [("sample_uniform", "uniform"), ("sample_normal", "norm")])
@pytest.mark.parametrize("dtype", [st.f32, st.f64])
def test_samples_have_their_distribution(name, law, dtype):
    first, second = (getattr(dev, name)((10_000,), dtype=dtype).numpy() for _ in range(2))
    assert stats.kstest(first, law).pvalue > 1e-3
    assert abs(np.corrcoef([first[1:], first[:-1], second[1:]]) - np.eye(3)).max() < 0.04


@given(*[strategies.integers(-20, 20)] * 2, strategies.integers(-7, 7).filter(bool))
def test_arange_counts_as_range_does(start, stop, step):
    assert dev.arange(start, stop, step).tolist() == list(range(start, stop, step))
    assert dev.arange(stop, step=2, dtype=st.f32).tolist() == list(range(0, stop, 2))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: dev.arange(0, 1, 0.1), TypeError, "use linspace"),
        (lambda: dev.arange(0, 5, 0), st.ShapeError, "must not be 0"),
        (lambda: dev.arange(-1, 5, dtype=st.u8), st.DtypeError, "-1"),
        (lambda: dev.arange(100, 200, 50, dtype=st.i8), st.DtypeError, "150"),
    ],
)
def test_arange_refuses(call, error, message):
    with pytest.raises(error, match=message):
        call()
