"""`st.special` and its derivatives, out to the ends of each range, against mpmath and SciPy."""

from functools import cache, partial

import mpmath as mp
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import shapetensor as st
from shapetensor import special

dev = st.Cpu()
ROUNDINGS = 12
EDGES = [0.0, -0.0, 0.5, 1, -1, 2, -2, np.inf, -np.inf, np.nan]


def positives(limits):
    """From the smallest normal number to the largest, and densely where the formulas change."""
    return [*np.geomspace(float(limits.tiny), float(limits.max) / 1e3, 25), *np.linspace(0.03, 12, 50)]


def between_poles(limits):
    return [*positives(limits), -1e-20, -0.2, -0.6, -1.001, -1.9, -7.03, -100.97, -4000.125]


def reals(limits):
    reach = (-2 * np.log(float(limits.tiny))) ** 0.5 - 1
    return [*np.linspace(-reach, reach, 61), 1e-20, -50, -1e3, -1e9, -1e18]


def chances(limits):
    rest = np.geomspace(float(limits.eps), 0.5, 20)
    return [*np.geomspace(float(limits.tiny), 0.01, 20), *rest, *(1 - rest), 0.5001]


def quantile(p):
    if p > 0.5:
        return -quantile(1 - p)
    return mp.findroot(lambda x: mp.log(mp.ncdf(x) / p), scipy.special.ndtri(float(p))) if p < 0.5 else mp.mpf(0)


def polygamma(n, x):
    return mp.psi(n, x) if x > 0 else (-1) ** n * mp.psi(n, 1 - x) - mp.diff(lambda t: mp.pi * mp.cot(mp.pi * t), x, n)


def hazard(x):
    return mp.npdf(x) / mp.ncdf(x)


# Ours, the true value, and where to compare them.
FUNCTIONS = {
    "gammaln": (special.gammaln, lambda x: mp.loggamma(x).real, between_poles),
    "gammaln'": (st.vmap(st.grad(special.gammaln)), mp.digamma, between_poles),
    "digamma": (special.digamma, mp.digamma, between_poles),
    "digamma'": (st.vmap(st.grad(special.digamma)), partial(polygamma, 1), between_poles),
    "polygamma 2": (partial(special.polygamma, 2), partial(polygamma, 2), between_poles),
    "polygamma 30": (partial(special.polygamma, 30), partial(polygamma, 30), lambda _: np.linspace(1, 90, 30)),
    "erfc": (special.erfc, mp.erfc, lambda limits: np.array(reals(limits)) * 0.7),
    "ndtr": (special.ndtr, mp.ncdf, reals),
    "log_ndtr": (special.log_ndtr, lambda x: mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x)), reals),
    "log_ndtr'": (st.vmap(st.grad(special.log_ndtr)), hazard, reals),
    "log_ndtr''": (st.vmap(st.grad(st.grad(special.log_ndtr))), lambda x: -hazard(x) * (hazard(x) + x), reals),
    "ndtri": (special.ndtri, quantile, chances),
    "ndtri'": (st.vmap(st.grad(special.ndtri)), lambda p: 1 / mp.npdf(quantile(p)), chances),
    "erfinv": (special.erfinv, mp.erfinv, chances),
    "erfinv'": (st.vmap(st.grad(special.erfinv)), lambda x: mp.sqrt(mp.pi) / 2 * mp.exp(mp.erfinv(x) ** 2), chances),
    "logit": (special.logit, lambda p: mp.log(p / (1 - p)), chances),
}
# Further roundings. These are exponentials of a rounded square, or sums that cancel before a series takes over.
ALLOWANCE = {"ndtri'": 2000, "erfinv'": 100, "log_ndtr'": 600, "log_ndtr''": 600, "polygamma 30": 60}


@cache
@mp.workdps(90)
def reference(name, dtype):
    _, truth, points = FUNCTIONS[name]
    x = np.array(points(np.finfo(dtype)), dtype)
    return x, np.array([float(truth(mp.mpf(float(one)))) for one in x])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_relative_accuracy(name, dtype):
    (x, wanted), limits = reference(name, dtype), np.finfo(dtype)
    inside = abs(wanted) < float(limits.max) / 4
    # SciPy's double-precision kernels, which small tensors get, round the x² of a normal tail.
    for ours, rounds_square in ((FUNCTIONS[name][0], dtype is np.float64), (st.jit(FUNCTIONS[name][0]), False)):
        roundings = ROUNDINGS + ALLOWANCE.get(name, 0) + 1000 * (rounds_square and name in ("erfc", "ndtr", "log_ndtr"))
        near_root = 4 * float(limits.eps) * (name.startswith(("gammaln", "digamma")))
        found = ours(dev.tensor(x)).numpy()[inside]
        assert_allclose(found, wanted[inside], roundings * float(limits.eps), float(limits.tiny) + near_root)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@mp.workdps(120)
def test_betaln_and_its_gradient_do_not_cancel(dtype):
    sizes = np.array([1e-20, 0.02, 0.6, 1.3, 4.4, 7, 9, 50, 1e7, 1e12, 1e30], dtype)
    a, b = (one.ravel() for one in np.meshgrid(sizes, sizes))
    pairs, epsilon = [(mp.mpf(float(x)), mp.mpf(float(y))) for x, y in zip(a, b)], float(np.finfo(dtype).eps)
    found, slopes = st.jit(st.vmap(st.value_and_grad(special.betaln)))(dev.tensor(a), dev.tensor(b))
    wanted = [float(mp.loggamma(x) + mp.loggamma(y) - mp.loggamma(x + y)) for x, y in pairs]
    assert_allclose(found.numpy(), wanted, 16 * epsilon, 16 * epsilon)
    wanted = np.array([float(mp.digamma(x) - mp.digamma(x + y)) for x, y in pairs])
    assert_allclose(slopes.numpy()[b > 0.5], wanted[b > 0.5], 32 * epsilon)
    assert_allclose(slopes.numpy()[b < 0.5], wanted[b < 0.5], 32 * epsilon, 32 * epsilon / 0.02)


@pytest.mark.parametrize("dtype", [st.f16, st.f32, st.f64], ids=str)
@pytest.mark.parametrize("name", ["gammaln", "digamma", "erfc", "erfinv", "ndtr", "log_ndtr", "ndtri", "logit"])
def test_poles_and_infinities_are_scipys(name, dtype):
    ours, wanted = getattr(special, name), getattr(scipy.special, name)(np.array(EDGES))
    for function in (ours, st.jit(ours)):
        assert_allclose(function(dev.tensor(EDGES, dtype=dtype)).numpy(), wanted, 1e-3, 1e-30)


@pytest.mark.parametrize("name", ["betaln", "xlogy", "xlog1py"])
def test_pairs_of_edges_are_scipys(name):
    edges = [0.0, 0.5, 1, -1, 2, -3, 20] + [np.inf, np.nan] * (name != "betaln")
    x, y = np.meshgrid(edges, edges)
    for function in (getattr(special, name), st.jit(getattr(special, name))):
        assert_allclose(
            function(dev.tensor(x), dev.tensor(y)).numpy(), getattr(scipy.special, name)(x, y), 1e-12, 1e-15
        )


@pytest.mark.parametrize("n", [1, 2, 3])
def test_the_poles_of_polygamma(n):
    x = np.array([0, -1, -4, np.inf])
    assert_array_equal(special.polygamma(n, dev.tensor(x)).numpy(), scipy.special.polygamma(n, x))


def test_an_entropy_has_a_gradient_at_certainty():
    counts, chances = dev.tensor([0.0, 2.0]), dev.tensor([0.0, 1.0])
    gradients = st.grad(lambda pair: special.xlogy(*pair).sum())((counts, chances))
    assert [one.tolist() for one in gradients] == [[0, 0], [0, 2]]


def test_logarithms_of_powers_are_whole():
    powers = np.arange(-30, 31)
    for dtype in (st.f32, st.f64):
        assert_array_equal(st.jit(st.log10)(dev.tensor(10.0**powers, dtype=dtype)).numpy(), powers)
        assert_array_equal(st.jit(lambda x: x.exp2().log2())(dev.tensor(powers, dtype=dtype)).numpy(), powers)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: special.gammaln(2.0), TypeError, "takes tensors"),
        (lambda: special.gammaln(dev.tensor([2])), st.DtypeError, "gammaln"),
        (lambda: special.polygamma(1, dev.tensor([2])), st.DtypeError, "polygamma"),
        (lambda: special.polygamma(-1, dev.ones(())), ValueError, "from 0 to 170"),
        (lambda: special.betaln(1.0, 2.0), TypeError, "needs a tensor"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call()
