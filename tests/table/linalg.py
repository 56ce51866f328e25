"""Cases for `st.linalg`, real and complex. Vectors that are fixed only up to a sign are compared by size."""

from functools import partial

import numpy as np
import scipy.linalg

from shapetensor import linalg

from .case import Case, complex_normal, normal

TURN_AND_STRETCH = np.array([[0, -2, 0], [2, 0, 0], [0, 0, 3]])  # with eigenvalues far apart

singular_det = np.errstate(all="ignore")(np.linalg.det)  # on Arm, it warns of a zero pivot


def dominant(draw, *shape):
    """Well-conditioned matrices, whose Hermitian part is positive definite."""
    return lambda rng: draw(*shape)(rng) * 0.5 + 3 * np.eye(shape[-1])


def hermitian(a):
    return (a + a.conj().mT) / 2


def case(name, oracle, *inputs, **options):
    return Case(f"linalg.{name}", partial(getattr(linalg, name), **options), oracle, *inputs)


def by_size(name, oracle, a, **options):
    def call(a):
        return tuple(map(abs, getattr(linalg, name)(a, **options)))

    return Case(f"linalg.{name}", call, lambda a: tuple(map(abs, oracle(a))), a)


def cho_solve(c, b):
    return np.linalg.solve(np.tril(c) @ np.tril(c).conj().mT, b)


def sorted_eig(a):
    values, vectors = np.linalg.eig(a)
    order = np.argsort(values + 0j)
    return np.take_along_axis(values + 0j, order, -1), np.take_along_axis(vectors, order[..., None, :], -1)


def rebuilt(values, vectors):
    return vectors @ values.exp().diag() @ linalg.inv(vectors)


def norm(x, ord, axis):
    return case("norm", partial(np.linalg.norm, ord=ord, axis=axis), x, ord=ord, axis=axis)


def both_kinds(draw):
    square, batch = dominant(draw, 3, 3), dominant(draw, 2, 3, 3)
    return [
        case("solve", np.linalg.solve, batch, draw(3)),
        case("solve", np.linalg.solve, draw(3, 3), draw(2, 3, 2)),
        case("inv", np.linalg.inv, batch),
        case("det", np.linalg.det, draw(2, 3, 3)),
        case("slogdet", lambda a: tuple(np.linalg.slogdet(a)), draw(2, 3, 3)),
        case("logdet", lambda a: np.log(np.linalg.det(a)), batch),
        case("solve_triangular", lambda a, b: np.linalg.solve(np.triu(a), b), batch, draw(3, 2)),
        case(
            "solve_triangular",
            partial(scipy.linalg.solve_triangular, trans="C", lower=True, unit_diagonal=True),
            square,
            draw(3),
            trans="C",
            lower=True,
            unit_diagonal=True,
        ),
        case("cholesky", lambda a: np.linalg.cholesky(hermitian(a)), batch),
        case("cho_solve", cho_solve, square, draw(3, 2)),
        case("pinv", np.linalg.pinv, draw(2, 4, 2)),
        case("lstsq", lambda a, b: np.linalg.lstsq(a, b)[0], draw(4, 2), draw(4)),
        case("lstsq", lambda a, b: np.linalg.lstsq(a, b)[0], draw(2, 4), draw(2, 3)),
        by_size("eigh", lambda a: np.linalg.eigh(hermitian(a)), draw(2, 3, 3)),
        case("eigvalsh", lambda a: np.linalg.eigvalsh(hermitian(a)), draw(3, 3)),
        by_size("eig", sorted_eig, draw(2, 3, 3)),
        Case("linalg.eig", lambda a: rebuilt(*linalg.eig(a)), lambda a: scipy.linalg.expm(a) + 0j, draw(4, 4)),
        case("eigvals", lambda a: sorted_eig(a)[0], lambda rng: draw(3, 3)(rng) * 0.3 + TURN_AND_STRETCH),
        *(case("matrix_power", partial(np.linalg.matrix_power, n=n), batch, n=n) for n in (-3, 0, 6)),
        by_size("svd", partial(np.linalg.svd, full_matrices=False), draw(2, 4, 2)),
        by_size("svd", partial(np.linalg.svd, full_matrices=False), draw(2, 3)),
        case("svdvals", np.linalg.svdvals, draw(3, 2)),
        case("qr", lambda a: tuple(np.linalg.qr(a)), draw(2, 4, 2)),
        case("qr", lambda a: tuple(np.linalg.qr(a)), draw(2, 3)),
        case("expm", scipy.linalg.expm, draw(2, 3, 3)),
        case("solve_continuous_lyapunov", scipy.linalg.solve_continuous_lyapunov, square, draw(3, 3)),
        norm(draw(2, 3), None, None),
        norm(draw(2, 3), 3.5, 1),
    ]


CASES = [
    *both_kinds(normal),
    *both_kinds(complex_normal),
    case("det", singular_det, np.arange(1.0, 10.0).reshape(3, 3)),
    case("det", singular_det, np.outer([1j, 2, 3], [2, -1, 1])),
    case("cholesky", lambda a: np.linalg.cholesky(hermitian(a)).T, dominant(normal, 3, 3), upper=True),
    case("trace", partial(np.linalg.trace, offset=1), (2, 3, 4), offset=1),
    case("symmetric", lambda a: np.triu(a) + np.triu(a, 1).mT, (2, 3, 3)),
    case(
        "symmetric",
        lambda a: hermitian(np.tril(a) + np.tril(a, -1)),
        complex_normal(3, 3),
        lower=True,
        hermitian=True,
    ),
    *(norm((2, 3), ord, 1) for ord in (0, 1, -1.5, np.inf)),
    *(norm((3, 2, 2), ord, (2, 0)) for ord in ("nuc", 1, 2, -np.inf)),
]


def complex_permutation(a):
    permutation, lower, upper = scipy.linalg.lu(a)
    return permutation.astype(a.dtype), lower, upper


CASES += [
    *(
        case("lu", complex_permutation, a)
        for a in [(2, 3, 3), (14, 3, 3), (4, 2), complex_normal(2, 4), complex_normal(4, 3)]
    ),
    case("cross", np.cross, (2, 3), (3,)),
    case("cross", partial(np.cross, axis=0), complex_normal(3, 2), complex_normal(3, 2), axis=0),
    case("matrix_rank", np.linalg.matrix_rank, np.array([[[1.0, 2, 3], [2, 4, 6]], [[1, 0, 0], [0, 1e-3, 0]]])),
    case("matrix_rank", partial(np.linalg.matrix_rank, tol=0.5), np.diag([3.0, 1, 0.1]), tol=0.5),
]
