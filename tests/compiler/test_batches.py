"""Kernels with one problem in each lane, against NumPy in double precision."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import shapetensor as st
from shapetensor import linalg

dev = st.Cpu()
rng = np.random.default_rng(0)


def assert_near(found, wanted, roundings):
    limit = roundings * np.finfo(found.numpy().dtype).eps * abs(wanted).max()
    assert_allclose(found.numpy(), wanted, 0, limit)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", ["fft", "ifft", "rfft", "irfft"])
def test_transforms_of_every_kind_of_length(kind, dtype):
    """Eagerly, since then most lengths share their code."""
    for length, norm in zip([2048, 840, 945, 1031, 2 * 509, 64], ["backward", "ortho", "forward"] * 2):
        x = rng.normal(size=(70_000 // length, length // 2 + 1 if kind == "irfft" else length)).astype(dtype)
        x = x if kind == "rfft" else x + 1j * x[::-1]
        found = getattr(st.fft, kind)(dev.tensor(x), length, norm=norm)
        assert_near(found, getattr(np.fft, kind)(x.astype(np.result_type(x, float)), length, norm=norm), 8)


@pytest.mark.parametrize("shape", [(5, 1), (2, 17), (3, 6, 20)])
def test_transforms_along_every_axis(shape):
    x = rng.normal(size=shape).astype(np.float32)
    transforms = st.jit(lambda x: (own := st.fft.rfftn(x), st.fft.irfftn(own, shape), st.fft.ifftn(x)))
    spectrum, back, of_reals = transforms(dev.tensor(x))
    assert_near(of_reals, np.fft.ifftn(x.astype(float)), 8)
    assert_near(spectrum, np.fft.rfftn(x.astype(float)), 8)
    assert_near(back, x, 8)


def test_a_signal_is_not_disturbed_by_its_neighbours():
    x = rng.normal(size=(21, 22)).astype(np.float32)
    transform, spoilt = st.jit(st.fft.rfft), x.copy()
    spoilt[::2] = np.nan
    assert_array_equal(transform(dev.tensor(spoilt)).numpy()[1::2], transform(dev.tensor(x)).numpy()[1::2])


def solutions(a, b, lib, triangular, slopes):
    definite = a @ a.mT + a.mT @ a
    return lib.solve(a, b), lib.inv(a.mT), lib.det(a), lib.cholesky(definite), triangular(definite, b), slopes(a)


@pytest.mark.parametrize(("batch", "size", "dtype"), [((5,), 1, "f4"), ((2, 19), 3, "f4"), ((9,), 32, "f8")])
def test_systems(batch, size, dtype):
    a = rng.permuted(np.broadcast_to(np.arange(size), (*batch, size)), axis=-1)  # so that each has its own pivots
    a = (np.eye(size)[a] + rng.uniform(-0.5, 0.5, (*batch, size, size)) / size).astype(dtype)
    b = rng.normal(size=(*batch, size, 5)).astype(dtype)
    slopes = st.grad(lambda a: linalg.det(a).sum())
    ours = st.jit(lambda a, b: solutions(a, b, linalg, linalg.solve_triangular, slopes))
    wanted = solutions(
        a.astype(float),
        b,
        np.linalg,
        lambda a, b: np.linalg.solve(np.triu(a), b),
        lambda a: np.linalg.det(a)[..., None, None] * np.linalg.inv(a).mT,
    )
    for found, expected in zip(ours(dev.tensor(a), dev.tensor(b)), wanted):
        assert_near(found, expected, 30)


@pytest.mark.parametrize("function", [linalg.inv, linalg.cholesky, lambda a: linalg.solve_triangular(a, a)])
def test_a_matrix_without_an_answer_is_named(function):
    a = np.tile(np.eye(4, dtype=np.float32), (2500, 1, 1))
    bad = a.copy()
    bad[2499, 2, 2] = 0
    for run in (function, st.jit(function)):
        with pytest.raises(linalg.LinAlgError, match="2499"):
            run(dev.tensor(bad))
        assert_array_equal(run(dev.tensor(a)).numpy(), a)


def test_a_matrix_without_an_answer_spoils_no_other_in_a_loop():
    a = np.tile(np.eye(9, dtype=np.float32) * 2, (3, 6, 1, 1))
    a[1, 4, 0] = 0
    _, found = st.scan(lambda carry, x: (carry, linalg.inv(x, errors="nan")), dev.zeros(()), dev.tensor(a))
    wanted = a / 4
    wanted[1, 4] = np.nan
    assert_array_equal(found.numpy(), wanted)


def test_the_gradient_of_a_singular_determinant():
    a = np.tile(np.diag(np.float32([2, 3, 0])), (6, 1, 1))
    found = st.jit(st.grad(lambda a: linalg.det(a).sum()))(dev.tensor(a))
    assert_allclose(found.numpy(), np.tile(np.diag([0, 0, 6]), (6, 1, 1)), atol=1e-6)


def test_sizes_that_vary_change_no_bit():
    def work(x):
        return st.fft.irfft(st.fft.rfft(x)), linalg.inv(st.einsum("bi,bj->bij", x[:, :3], x[:, :3]) + dev.eye(3))

    served = st.jit(work)
    for shape in [(17, 12), (18, 20), (40, 36), (33, 50), (9, 26), (3, 15)]:
        x = dev.tensor(rng.normal(size=shape).astype(np.float32))
        for found, wanted in zip(served(x), st.jit(work)(x) if shape[0] in (33, 9) else ()):
            assert_array_equal(found.numpy(), wanted.numpy())
        assert_near(served(x)[0], np.fft.irfft(np.fft.rfft(x.numpy().astype(float))), 8)
