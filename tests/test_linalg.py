"""What the operation table leaves out of `st.linalg`: hard cases, errors, and every route through the kernels."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import shapetensor as st
from shapetensor import linalg

dev = st.Cpu()


class Batch(st.Dim): ...


class Rows(st.Dim): ...


class Columns(st.Dim): ...


def double(data):
    return dev.tensor(data, dtype=st.f64)


def draw(shape, dtype=np.float64, seed=0):
    real, imaginary = np.random.default_rng(seed).standard_normal((2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def adjoint(a):
    return a.conj().mT


@pytest.fixture(params=["eager", "jit"])
def mode(request):
    return st.jit if request.param == "jit" else lambda f: f


HARD_GRADIENTS = {
    "norm squared at zero": (lambda x: linalg.norm(x) ** 2 + x[0], [0, 0, 0], [1, 0, 0]),
    "p-norm at zero": (lambda x: linalg.norm(x, 0.5) + linalg.norm(x, 3), [0, 0], [0, 0]),
    "det at a singular matrix": (linalg.det, [[1, 3], [2, 6]], [[6, -2], [-3, 1]]),
    "det at zero": (linalg.det, np.zeros((3, 3)), np.zeros((3, 3))),
    "det of one zero": (linalg.det, [[0]], [[1]]),
    "cholesky": (
        lambda a: 2 * linalg.cholesky(a).diag().log().sum(),
        [[4, 2], [2, 5]],
        [[0.3125, -0.125], [-0.125, 0.25]],
    ),
    "eigh": (lambda a: linalg.eigh(a)[0].log().sum(), [[4, 2], [2, 5]], [[0.3125, -0.125], [-0.125, 0.25]]),
    "expm at a defective matrix": (lambda a: linalg.expm(a).sum(), [[0, 1], [0, 0]], [[1.5, 1], [13 / 6, 1.5]]),
    "repeated singular values": (lambda a: linalg.svd(a)[1].sum(), np.diag([2, 2, 5]), np.eye(3)),
    "repeated eigenvalues": (lambda a: linalg.eigh(a)[0].sum(), np.diag([2, 2, 5]), np.eye(3)),
    "a simple eigenvector beside repeated ones": (
        lambda a: linalg.eigh(a)[1][0, 2] * linalg.eigh(a)[1][2, 2],
        np.diag([2, 2, 5]),
        [[0, 0, 1 / 6], [0, 0, 0], [1 / 6, 0, 0]],
    ),
    "pinv at repeated singular values": (lambda a: linalg.trace(linalg.pinv(a)), np.eye(2), -np.eye(2)),
    "an unselected singular logdet": (
        lambda a: st.where(dev.tensor([True, False]), linalg.logdet(a), 0.0).sum(),
        [np.eye(2), np.zeros((2, 2))],
        [np.eye(2), np.zeros((2, 2))],
    ),
}


@pytest.mark.parametrize("name", HARD_GRADIENTS)
def test_hard_gradient(name, mode):
    f, x, expected = HARD_GRADIENTS[name]
    assert_allclose(mode(st.grad(f))(double(x)).numpy(), expected, atol=1e-13)


@pytest.mark.parametrize("dtype", [st.f16, st.bf16])
def test_half_precision_norm_narrows_only_the_result(dtype, mode):
    value, gradient = mode(st.value_and_grad(linalg.norm))(dev.full((16,), 200.0, dtype=dtype))
    assert (value.dtype, value.item(), gradient.tolist()) == (dtype, 800, [0.25] * 16)


@pytest.mark.parametrize(("dtype", "scale"), [(st.f32, 1e30), (st.f32, 1e-30), (st.f64, 1e200), (st.f64, 1e-200)])
@pytest.mark.parametrize("order", [2, 3, -2])
def test_norm_neither_overflows_nor_underflows(dtype, scale, order):
    value, gradient = st.value_and_grad(lambda x: linalg.norm(x, order))(
        dev.tensor([3 * scale, 4 * scale], dtype=dtype)
    )
    unit = np.linalg.norm([3, 4], order)
    assert_allclose([value.item() / scale, *gradient.tolist()], [unit, *(np.array([3, 4]) / unit) ** (order - 1)], 1e-6)


def test_det_survives_an_overflow_on_the_way():
    assert linalg.det(double(np.diag([1e100] * 5 + [1e-100] * 5))).item() == pytest.approx(1)


def test_det_has_a_third_derivative_at_zero():
    corner = st.grad(lambda a: st.grad(lambda b: st.grad(linalg.det)(b)[0, 0])(a)[1, 2])(double(np.zeros((3, 3))))
    assert_allclose(corner.numpy(), [[0, 0, 0], [0, 0, 0], [0, -1, 0]], atol=1e-14)


def test_right_division_by_a_triangle(mode):
    def divide(b, a):
        return linalg.solve_triangular(a, b.mT, trans="T").mT

    b, a = draw((2, 3)), draw((3, 3), seed=1) + 3 * np.eye(3)
    inverse = np.linalg.inv(np.triu(a))
    assert_allclose(mode(divide)(double(b), double(a)).numpy(), b @ inverse)
    to_b, to_a = mode(st.grad(lambda b, a: divide(b, a).sum(), wrt=(0, 1)))(double(b), double(a))
    assert_allclose(to_b.numpy(), np.ones((2, 3)) @ inverse.T)
    assert_allclose(to_a.numpy(), -np.triu((b @ inverse).T @ np.ones((2, 3)) @ inverse.T))


def test_a_shift_of_the_diagonal_is_differentiable(mode):
    a = draw((3, 3)) + 3 * np.eye(3)
    slope = st.grad(lambda shift, a: linalg.logdet(a + shift * dev.eye(3, dtype=st.f64)))
    inverse = np.linalg.inv(a + 0.5 * np.eye(3))
    assert float(mode(slope)(0.5, double(a))) == pytest.approx(np.trace(inverse))
    assert float(mode(st.grad(slope))(0.5, double(a))) == pytest.approx(-np.trace(inverse @ inverse))


SINGULAR, ROUNDED = [[1, 2], [2, 4]], [[0.1, 0.2, 0.3], [0.4, 0.5, 0.6], [0.7, 0.8, 0.9]]
ERRORS = {
    "solve": (lambda a: linalg.solve(a, a), SINGULAR, "solve: the matrix is singular"),
    "singular but for rounding": (linalg.inv, ROUNDED, "inv: the matrix is singular"),
    "one of many": (linalg.inv, [np.eye(2)] * 20 + [SINGULAR], r"singular.*index \[20\]"),
    "triangular": (lambda a: linalg.solve_triangular(a, a), [[1, 2], [3, 0]], "zero on its diagonal"),
    "indefinite": (linalg.cholesky, [[1, 2], [2, 1]], "not positive definite"),
    "one indefinite": (linalg.cholesky, [np.eye(2)] * 20 + [SINGULAR], r"not positive definite.*index \[20\]"),
    "cholesky of NaN": (linalg.cholesky, [[1, np.nan], [np.nan, 1]], "not positive definite"),
    "logdet": (linalg.logdet, [[0, 1], [1, 0]], "determinant is negative"),
    "eigh": (linalg.eigh, [[np.inf]], "finite"),
    "svd": (linalg.svd, [[np.nan, 1]], "finite"),
    "pinv": (linalg.pinv, [[np.nan, 1]], "finite"),
    "lyapunov": (lambda a: linalg.solve_continuous_lyapunov(a, a), [[1, 0], [0, -1]], "singular"),
}
NO_GRADIENT = {
    "eigh": (lambda a: linalg.eigh(a)[1].sum(), np.eye(2), "repeated eigenvalue"),
    "svd": (lambda a: linalg.svd(a)[0].sum(), np.eye(2), "repeated or zero"),
    "full svd": (lambda a: linalg.svd(a, full_matrices=True)[0].sum(), [[1], [2], [3]], "complete a basis"),
    "qr": (lambda a: linalg.qr(a)[0].sum(), [[1, 0], [1, 0]], "linearly dependent"),
}


@pytest.mark.parametrize("name", ERRORS)
def test_no_answer_raises_even_if_unused(name, mode):
    f, a, cause = ERRORS[name]
    with pytest.raises(linalg.LinAlgError, match=cause):
        mode(lambda a: (f(a), a)[1])(double(a))


@pytest.mark.parametrize("name", NO_GRADIENT)
def test_no_gradient_raises(name, mode):
    f, a, cause = NO_GRADIENT[name]
    with pytest.raises(linalg.LinAlgError, match=cause):
        mode(st.grad(f))(double(a))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [3, 10, 50])
def test_singular_matrices_raise_although_rounding_hides_the_zero(size, dtype):
    rng = np.random.default_rng(0)
    for _ in range(20):
        a = rng.integers(-9, 10, (size, size - 1)) @ rng.integers(-9, 10, (size - 1, size))
        with pytest.raises(linalg.LinAlgError, match="singular"):
            linalg.inv(dev.tensor(a.astype(dtype)))


def test_an_ill_conditioned_matrix_is_not_singular():
    assert_allclose(linalg.inv(double(scipy.linalg.hilbert(10))).numpy(), scipy.linalg.invhilbert(10), 1e-2)


@pytest.mark.parametrize("shape", [(4, 3), (3, 4)])
def test_pinv_is_differentiable_when_it_drops_real_singular_values(shape):
    u, _, vh = np.linalg.svd(draw(shape, np.complex128), full_matrices=False)
    assert st.gradcheck(lambda a: linalg.pinv(a, 0.5), dev.tensor(u * [2, 1.5, 0.7] @ vh), order=2)
    assert st.gradcheck(lambda a: linalg.pinv(a, 0.5), double(np.eye(*shape)), order=2)


def test_a_badly_scaled_matrix_is_not_singular():
    a = np.array([[2.0, 1.0], [1.0, 3.0]]) * [[1e-30], [1.0]] * [1e20, 1.0]
    assert_allclose(linalg.inv(double(a)).numpy(), np.array([[0.6, -0.2], [-0.2, 0.4]]) / [[1e20], [1]] / [1e-30, 1])


# One matrix, a loop over several, the kernels that work across a batch, and sizes that are compiled.
ROUTES = [((), 5), ((3,), 20), ((4, 9), 4), ((40,), 1), ((), 190)]


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@pytest.mark.parametrize(("batch", "size"), ROUTES)
def test_every_route_agrees_with_numpy(batch, size, dtype):
    def close(found, expected):
        assert found.dtype.numpy.char.lower() == np.dtype(dtype).char.lower()
        assert_allclose(found.numpy(), expected, 0, 500 * np.finfo(dtype).eps * abs(expected).max())

    # Orthogonal columns of lengths 1 to 2: well conditioned, but in need of pivoting.
    a = (np.linalg.qr(draw((*batch, size, size), dtype))[0] * np.linspace(0.7, 1.4, size)).astype(dtype)
    b, tall = draw((*batch, size, 2), dtype, 1), draw((*batch, 2 * size, size), dtype, 2)
    spd = a @ adjoint(a)
    x, y, positive, factor = map(dev.tensor, (a, b, spd, np.linalg.cholesky(spd)))
    inverse = np.linalg.inv(a.astype(np.result_type(a, np.float64)))

    close(linalg.solve(x, y), inverse @ b)
    close(st.grad(lambda y: linalg.solve(x, y).real().sum())(y), adjoint(inverse) @ np.ones_like(b))
    close(linalg.inv(x), inverse)
    close(linalg.det(x), np.linalg.det(a))
    close(st.grad(lambda x: linalg.det(x).real().sum())(x), adjoint(inverse * np.linalg.det(a)[..., None, None]))
    close(linalg.cholesky(positive), factor.numpy())
    close(linalg.cho_solve(factor, y), np.linalg.solve(spd, b))
    close(linalg.expm(x), scipy.linalg.expm(a))
    close(linalg.pinv(dev.tensor(tall)), np.linalg.pinv(tall))
    values, vectors = linalg.eigh(positive)
    close(vectors, spd @ vectors.numpy() / values.numpy()[..., None, :])
    close(linalg.eigvalsh(positive), np.linalg.eigvalsh(spd))
    u, s, vh = linalg.svd(dev.tensor(tall))
    close(dev.tensor(u.numpy() * s.numpy()[..., None, :]) @ vh, tall)
    q, r = linalg.qr(dev.tensor(tall))
    close(q @ r, tall)
    close(r, np.triu(adjoint(q.numpy()) @ tall))


@pytest.mark.parametrize("shape", [(5, 3), (3, 5)])
@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_complete_bases(shape, dtype):
    a = draw(shape, dtype)
    u, s, vh = (part.numpy() for part in linalg.svd(dev.tensor(a), full_matrices=True))
    q, r = (part.numpy() for part in linalg.qr(dev.tensor(a), "complete"))
    assert_allclose([u[:, :3] * s @ vh[:3], q @ r], [a, a], atol=1e-13)
    for basis, size in ((u, shape[0]), (vh, shape[1]), (q, shape[0])):
        assert_allclose(basis @ adjoint(basis), np.eye(size), atol=1e-13)
    assert st.gradcheck(lambda a: linalg.svd(a, full_matrices=True)[0][:, :3], dev.tensor(a))


def test_complex_eigenvectors_are_differentiable_with_their_phase():
    assert st.gradcheck(lambda a: linalg.eigh(a)[1], dev.tensor(draw((3, 3), np.complex128)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rows", [4, 5000])
def test_least_squares_with_dependent_columns(rows, dtype):
    a, b = draw((rows, 2), dtype)[:, [0, 1, 0]], draw((rows,), dtype, 1)
    expected = np.linalg.lstsq(a.astype(float), b)[0]
    assert_allclose(linalg.lstsq(dev.tensor(a), dev.tensor(b)).numpy(), expected, 1e-4)


def test_pinv_is_differentiable_at_constant_rank():
    left, right = double(draw((4, 2))), double(draw((2, 3), seed=1))
    assert st.gradcheck(lambda left, right: linalg.pinv(left @ right), left, right)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "a",
    [[[1, 1e8], [0, -1]], [[-49, 24], [-64, 31]], [[-1e4, 0], [0, 1]], [[0, -90], [90, 0]], [[-1e12, 0], [0, -1e12]]],
)
def test_expm_of_awkward_matrices(a, dtype):
    stack = np.array([a, np.zeros((2, 2))], float)
    found = linalg.expm(dev.tensor(stack.astype(dtype))).numpy()
    assert_allclose(found, scipy.linalg.expm(stack), 1e-4 if dtype is np.float32 else 1e-11)


UNARY = [
    "cholesky",
    "det",
    "eigh",
    "eigvalsh",
    "expm",
    "inv",
    "logdet",
    "norm",
    "pinv",
    "qr",
    "slogdet",
    "svd",
    "svdvals",
    "symmetric",
    "trace",
]
BINARY = ["cho_solve", "lstsq", "solve", "solve_continuous_lyapunov", "solve_triangular"]


def results_of(name, a):
    results = getattr(linalg, name)(*[a] * (1 + (name in BINARY)))
    return results if isinstance(results, tuple) else (results,)


def total_of(name):
    return lambda a: sum(part.real().sum() for part in results_of(name, a))


@pytest.mark.parametrize("name", UNARY + BINARY)
@pytest.mark.parametrize(("shape", "dtype"), [((0, 0), st.f32), ((0, 2, 2), st.f32), ((2, 0, 0), st.c64)])
def test_empty_inputs(name, shape, dtype, mode):
    a = dev.zeros(shape, dtype=dtype)
    value, gradient = mode(st.value_and_grad(total_of(name)))(a)
    assert gradient.sizes == shape
    assert value.item() == (np.prod(shape[:-2]) if name in ("det", "slogdet") else 0)
    assert all(part.numpy().shape == part.sizes for part in results_of(name, a))


@pytest.mark.parametrize("name", UNARY + BINARY)
def test_half_precision_is_rounded_single_precision(name):
    single = dev.tensor([[2.0, 0.5], [0.5, 1.0]])
    half = single.to_dtype(st.f16)
    for found, expected in zip(results_of(name, half), results_of(name, single)):
        assert (found.dtype, found.tolist()) == (st.f16, expected.to_dtype(st.f16).tolist())
    assert_allclose(st.grad(total_of(name))(half).numpy(), st.grad(total_of(name))(single).numpy(), 1e-2, 1e-2)


def test_names_follow_the_axes():
    a = dev.tensor(draw((2, 4, 3)), (Batch, Rows, Columns))
    assert list(map(type, linalg.pinv(a).shape)) == [Batch, Columns, Rows]
    assert list(map(type, linalg.lstsq(a, dev.ones((Rows(4),), dtype=st.f64)).shape)) == [Batch, Columns]
    assert list(map(type, linalg.norm(a, axis=Rows).shape)) == [Batch, Columns]
    assert list(map(type, linalg.svd(a)[0].shape)) == [Batch, Rows, int]


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: linalg.det(dev.ones((2, 3))), st.ShapeError, "square"),
        (lambda: linalg.qr(dev.ones((3,))), st.ShapeError, "needs a matrix"),
        (lambda: linalg.solve(dev.ones((5, 2, 2)), dev.ones((5, 2))), st.ShapeError, "batch of vectors"),
        (lambda: linalg.solve(dev.ones((5, 2, 2)), dev.ones((1, 2, 2))), st.ShapeError, "leading axes"),
        (lambda: linalg.solve(dev.eye(2), dev.eye(2, dtype=st.f64)), st.DtypeError, "cannot mix"),
        (lambda: linalg.inv(dev.eye(2, dtype=st.i64)), st.DtypeError, "float or complex"),
        (lambda: linalg.inv(np.eye(2)), TypeError, "takes tensors"),
        (lambda: linalg.norm(dev.ones((2, 2, 2)), 2), st.ShapeError, "give axis="),
        (lambda: linalg.norm(dev.eye(2), 3), ValueError, "matrix norm"),
    ],
)
def test_bad_input(call, error, cause):
    with pytest.raises(error, match=cause):
        call()


def test_eigenvalues_have_a_gradient_unless_the_matrix_is_defective():
    def spread(a):
        return linalg.eigvals(a).abs().square().sum()

    assert_allclose(st.grad(spread)(double(np.eye(2))), 2 * np.eye(2))
    with pytest.raises(linalg.LinAlgError, match="eigenvectors are dependent"):
        st.grad(spread)(double([[0, 1, 0], [0, 0, 1], [0, 0, 0]]))
    with pytest.raises(linalg.LinAlgError, match="repeated"):
        st.grad(lambda a: linalg.eig(a)[1].real().sum())(double(np.eye(2)))
    with pytest.raises(linalg.LinAlgError, match="finite"):
        linalg.eigvals(double([[np.nan]]))
    assert [one.sizes for one in linalg.eig(dev.zeros((2, 0, 0), dtype=st.f16))] == [(2, 0), (2, 0, 0)]


@pytest.mark.parametrize("run", [lambda f: f, st.jit, st.vmap], ids=["eager", "jit", "vmap"])
@pytest.mark.parametrize(("count", "size"), [(3, 2), (40, 2), (3, 20)])
def test_a_matrix_without_an_answer_can_give_nan_and_spare_the_rest(run, count, size):
    factors = np.random.default_rng(0).standard_normal((count, size, size))
    good = factors @ factors.mT + np.eye(size)
    given = good.copy()
    given[0], given[2] = 1, np.nan
    for name, oracle in {"cholesky": np.linalg.cholesky, "inv": np.linalg.inv, "solve": np.linalg.solve}.items():

        def call(a, name=name):
            return getattr(st.linalg, name)(*[a, a * a][: 1 + (name == "solve")], errors="nan")

        found, gradient = run(lambda a: (call(a), st.grad(lambda a: call(a).sum())(a)))(st.Cpu().tensor(given))
        spared = np.delete(np.arange(count), [0, 2])
        expected = oracle(*[good, good * good][: 1 + (name == "solve")])
        np.testing.assert_allclose(found.numpy()[spared], expected[spared], atol=1e-9)
        assert np.isnan(found.numpy()[[0, 2]]).all()
        assert np.isfinite(gradient.numpy()[spared]).all()
    with pytest.raises(ValueError, match="'raise' or 'nan'"):
        st.linalg.inv(st.Cpu().tensor(good), errors="ignore")


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64])
def test_eigenvectors_of_matrices_that_lapack_takes_one_by_one(dtype):
    a = np.random.default_rng(0).normal(size=(2, 20, 20)).astype(dtype)
    values, basis = (one.numpy() for one in st.linalg.eig(st.Cpu().tensor(a)))
    tolerance = 500 * np.finfo(dtype).eps
    np.testing.assert_allclose(a @ basis, basis * values[:, None], atol=tolerance)
    np.testing.assert_allclose(np.linalg.norm(basis, axis=1), 1, tolerance)
    np.testing.assert_allclose(st.linalg.eigvals(st.Cpu().tensor(a)).numpy().real, values.real, atol=tolerance)
