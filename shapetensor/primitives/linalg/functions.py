"""Kernels of the matrix exponential and of Lyapunov's equation."""

from math import factorial
from typing import Any

import numpy as np

from ..primitive import Inferred, Kind, primitive
from ..values import Array, Value
from .stacks import blas, complain, each, lapack, require_finite

_POWERS = 4  # the series is a polynomial in the fourth power, with cubics for coefficients
_MOST_SINGLE_SQUARINGS = 8  # each doubles the rounding error, so with more the work is in double precision


def _product(first: Array, second: Array) -> Any:
    """By SciPy's BLAS, as all else here: NumPy has another, and each one's threads would wait for the other's cores."""
    return first @ second if first.ndim > 2 else blas("gemm", first.dtype)(1, second.T, first.T).T


def _times(first: Array, second: Array) -> Array:
    """The product of jets: along the first axis, a matrix and perhaps its derivative."""
    product = np.array([_product(first[0], one) for one in second])
    if len(first) > 1:
        product[1] += _product(first[1], second[0])
    return product


def _log_norm(stack: Array) -> Array:
    norm: Array = np.log2(np.einsum("...ij->...j", abs(stack)).max(-1))[..., None, None]
    return norm


def _count(exponent: Array) -> Array:
    return np.where(np.isfinite(exponent) & (exponent > 0), np.ceil(exponent), 0)


def _exponential(a: Array, *direction: Array) -> Array:
    """Taylor's series of the matrix halved until it converges fast, squared as often."""
    if not a.size:
        return a
    early = _count(_log_norm(a) - 24)  # so that the powers do not overflow
    powers = np.empty((_POWERS, 1 + len(direction), *a.shape), a.dtype)
    powers[0] = np.array([a, *direction]) * np.exp2(-early)
    for index in range(1, _POWERS):
        powers[index] = _times(powers[index - 1], powers[0])
    # The powers bound the series' tail far more tightly than the norm does, if the matrix is not normal.
    late = _count(np.maximum(_log_norm(powers[2, 0]) / 3, _log_norm(powers[3, 0]) / 4))
    squarings = early + late
    single = a.dtype.char in "fF"
    if single and squarings.max() > _MOST_SINGLE_SQUARINGS:
        wide = np.result_type(a, np.float64)
        return _exponential(*(stack.astype(wide) for stack in (a, *direction))).astype(a.dtype)
    for index in range(_POWERS):
        powers[index] *= np.exp2(-late * (index + 1))

    total = None
    for start in reversed(range(0, 12 if single else 20, _POWERS)):
        weights = np.array([1 / factorial(start + index) for index in range(1, _POWERS)], a.dtype)
        cubic = np.einsum("i,i...->...", weights, powers[:-1])
        np.einsum("...ii->...i", cubic[0])[...] += 1 / factorial(start)
        total = cubic if total is None else cubic + _times(total, powers[-1])
    assert total is not None
    for done in range(int(squarings.max())):
        squared = _times(total, total)
        total = squared if done < squarings.min() else np.where(done < squarings, squared, total)
    return np.asarray(total[-1])


def _schur(a: Array) -> tuple[Array, Array]:
    if not a.size:
        return a, a
    require_finite(a, "solve_continuous_lyapunov")
    routine = lapack("gees", a.dtype)

    def one(matrix: Array) -> tuple[Array, Array, int]:
        triangle, *_, basis, _, status = routine(lambda *_: None, matrix, lwork=64 * len(matrix))
        return triangle, basis, status

    triangle, basis, status = each(one, a)
    complain(np.asarray(status), "the Schur decomposition did not converge")
    return triangle, basis


def _solve_schur(triangle: Array, q: Array, adjoint: bool) -> Array:
    if not q.size:
        return q
    routine, sides = lapack("trsyl", q.dtype), "CN" if adjoint else "NC"
    solution, scale, status = each(lambda matrix, right: routine(matrix, matrix, right, *sides), triangle, q)
    complain(
        np.asarray(status),
        "solve_continuous_lyapunov: the equation is singular, since an eigenvalue of a and one of its adjoint sum to 0",
    )
    return np.asarray(solution / np.asarray(scale, q.dtype)[..., None, None])


@primitive("expm", Kind.EXTERNAL, _exponential)
def exponential(a: Value, /) -> Inferred:
    return a.shape, a.dtype


@primitive("expm_derivative", Kind.EXTERNAL, _exponential)
def exponential_derivative(a: Value, direction: Value, /) -> Inferred:
    """The derivative of `expm(a + t * direction)` at t = 0."""
    return direction.shape, direction.dtype


@primitive("schur", Kind.EXTERNAL, _schur)
def factor_schur(a: Value, /) -> list[Inferred]:
    """`(t, z)` with `a = z @ t @ zᴴ`; a real `t` has 2×2 blocks on its diagonal for complex eigenvalues."""
    return [(a.shape, a.dtype)] * 2


@primitive("solve_schur", Kind.EXTERNAL, _solve_schur)
def solve_schur(t: Value, q: Value, /, *, adjoint: bool) -> Inferred:
    """The x of `t @ x + x @ tᴴ = q`, or with `adjoint` of `tᴴ @ x + x @ t = q`."""
    return q.shape, q.dtype
