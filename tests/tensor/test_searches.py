"""Searching, ranking and counting, against NumPy on awkward data: ties, infinities, NaN and nothing at all."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings, strategies
from numpy.testing import assert_allclose, assert_array_equal

import shapetensor as st

dev = st.Cpu()
FINITE = [-3.0, -0.0, 0.0, 0.25, 1.0, 7.0]
quickly = settings(max_examples=40, deadline=None, derandomize=True, database=None)


def vectors(numbers=(*FINITE, np.inf, -np.inf, np.nan), least=0):
    return strategies.lists(strategies.sampled_from(numbers), min_size=least, max_size=9).map(np.array)


@quickly
@given(vectors(), vectors(), strategies.sampled_from(["left", "right"]))
def test_searchsorted(x, v, side):
    assert_array_equal(dev.tensor(x).sort().searchsorted(dev.tensor(v), side), np.sort(x).searchsorted(v, side))


@quickly
@given(vectors((*FINITE, 0.1, 9.0, np.inf, -np.inf)), vectors(FINITE, 1).map(np.sort))
def test_interp_with_repeated_knots(x, xp):
    fp = np.cos(np.arange(len(xp)))
    assert_allclose(st.interp(*map(dev.tensor, (x, xp, fp)), right=5.0), np.interp(x, xp, fp, right=5.0), 1e-14)


@quickly
@given(vectors(least=1), strategies.sampled_from([0, 0.3, 0.5, 1]))
def test_median_and_quantile(x, q):
    with warnings.catch_warnings(action="ignore"):
        assert_array_equal(dev.tensor(x).median(), np.median(x))
        assert_array_equal(dev.tensor(x).quantile(q, method="lower"), np.quantile(x, q, method="lower"))


@quickly
@given(vectors())
def test_unique_and_nonzero(x):
    (values, inverse), (_, counts) = dev.tensor(x).unique_inverse(), dev.tensor(x).unique_counts()
    for found, wanted in zip((values, inverse, counts), np.unique(x, return_inverse=True, return_counts=True)):
        assert_array_equal(found, wanted)
    assert_array_equal(dev.tensor(x).nonzero()[0], x.nonzero()[0])
    assert_array_equal(dev.tensor(x).nonzero(size=np.count_nonzero(x))[0], x.nonzero()[0])


def test_large_tensors(run):
    labels = np.random.default_rng(0).integers(0, 5000, (300, 200), np.int32)
    distinct, inverse, counts = np.unique(labels, return_inverse=True, return_counts=True)

    def each(x):
        size, places = len(distinct), (x < 9).nonzero(size=int(np.count_nonzero(labels < 9)))
        return *x.unique_inverse(size=size), x.unique_counts(size=size)[1], x.flatten().bincount(length=5000), *places

    wanted = distinct, inverse, counts, np.bincount(labels.ravel(), minlength=5000), *np.nonzero(labels < 9)
    for found, expected in zip(run(each, dev.tensor(labels)), wanted, strict=True):
        assert_array_equal(found, expected)


def test_a_flat_table_learns_from_interp():
    slopes = st.grad(lambda fp: st.interp(dev.tensor([0.25, 2.0]), dev.tensor([0.0, 1.0, 2.0]), fp).sum())
    assert slopes(dev.zeros((3,))).tolist() == [0.75, 0.25, 1]


def test_float_arguments_of_jit_are_inputs():
    def each(x, number):
        return (
            x.quantile([number, 1.0]),
            st.isclose(x, 1.0, atol=number),
            st.fft.fftfreq(4, number),
            x.searchsorted(number),
        )

    x, compiled = dev.tensor([0.0, 0.3, 1.4]), st.jit(each)
    for number in (0.25, 0.5):
        assert [one.tolist() for one in compiled(x, number)] == [one.tolist() for one in each(x, number)]


@pytest.mark.parametrize("name", ["nonzero", "unique", "unique_counts", "unique_inverse", "bincount"])
def test_jit_asks_for_the_size(name):
    with pytest.raises(st.JitError, match=rf"{name}\((size|length)=n\)"):
        st.jit(lambda x: getattr(x, name)())(dev.arange(4))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: x.nonzero(size=2), ValueError, "larger size"),
        (lambda x: x.unique(size=3), ValueError, "larger size"),
        (lambda x: x.bincount(length=3), IndexError, "index 3 is out of range"),
        (lambda x: (x - 1).bincount(length=3), IndexError, "index -1 is out of range"),
        (lambda x: x.bincount(x > 0, length=4), st.DtypeError, "weights"),
        (lambda x: (x * 0).bincount((x + 100).to_dtype(st.u8), length=1), OverflowError, "does not fit"),
        (lambda x: x.to_dtype(st.f32).bincount(length=4), st.DtypeError, "integer"),
        (lambda x: x.to_dtype(st.f32).quantile(50), ValueError, "from 0 to 1"),
        (lambda x: x.to_dtype(st.f32).quantile(0.5, method="cubic"), ValueError, "is 'linear', 'lower'"),
        (lambda x: x.to_dtype(st.f32)[:0].median(), st.ShapeError, "empty axis"),
        (lambda x: x.searchsorted(0.5), st.DtypeError, "float"),
    ],
)
def test_bad_input(call, error, words, run):
    with pytest.raises(error, match=words):
        run(call, dev.arange(4))


def test_running_extremes_and_log_sums_at_the_edges(per_row):
    found, slopes = per_row(lambda x: x.cummax(1), [1.0, 3, 3, 2, np.nan, 9])
    assert_array_equal([found, slopes], [[1, 3, 3, 3, np.nan, np.nan], [1, 1, 2, 0, 2, 0]])
    found, slopes = per_row(lambda x: x.logcumsumexp(1), [-np.inf, -np.inf, 0, -30, 1e30, np.inf, 0])
    assert_allclose(
        [found, slopes],
        [[-np.inf, -np.inf, 0, np.exp(-30), 1e30, np.inf, np.inf], [0, 0, 2, np.exp(-30), 1, 2, 0]],
        1e-6,
    )


@pytest.mark.parametrize("dtype", [st.bf16, st.f32, st.u8], ids=str)
@pytest.mark.parametrize("shape", [(7,), (9, 5), (40_000,), (3000, 40)])
def test_scattered_and_running_extremes(shape, dtype, run):
    generator = np.random.default_rng(0)
    old, new = (
        generator.integers(0, 200, (size, *shape[1:])).astype(dtype.numpy) for size in (shape[0] // 3, shape[0])
    )
    places = generator.integers(-len(old), len(old), len(new))

    def each(x, i, v):
        return x.at[i].max(v), x.at[i].min(v), v.cummax(0), v.cummin(-1), x.at[i[:0]].max(v[:0])

    highest, lowest = old.copy(), old.copy()
    np.maximum.at(highest, places, new)
    np.minimum.at(lowest, places, new)
    wanted = highest, lowest, np.maximum.accumulate(new), np.minimum.accumulate(new, -1), old
    for found, expected in zip(run(each, *map(dev.tensor, (old, places, new))), wanted, strict=True):
        assert_array_equal(found.numpy(), expected)


def test_ties_share_the_gradient_of_a_scattered_maximum(per_row):
    def segments(x):
        return x[:, :4].at[:, [0, 0, 0, 1, 2, 3]].max(x[:, 4:])

    found, slopes = per_row(segments, [5.0, 0, -np.inf, -0.0, 5, 1, 5, np.nan, 2, 0.0])
    assert_array_equal(found, [5, np.nan, 2, 0])
    assert not np.signbit(found[3])
    assert_allclose(slopes, [1 / 3, 0, 0, 0.5, 1 / 3, 0, 1 / 3, 1, 1, 0.5], 1e-6)


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
@pytest.mark.parametrize("choices", [5, 2**50])
def test_wide_keys_are_sorted_stably(dtype, choices):
    x = np.random.default_rng(0).integers(-choices, choices, (3, 700)).astype(dtype)
    assert dev.tensor(x).argsort().tolist() == np.argsort(x, stable=True).tolist()
    assert dev.tensor(x).argsort(descending=True).tolist() == np.argsort(-x, stable=True).tolist()
