"""Kernels of the orthogonal decompositions, and of the pseudo-inverse."""

from functools import cache

import numpy as np

from ..elementwise import real_dtype
from ..primitive import Inferred, Kind, primitive
from ..values import Array, NumpyDtype, Value
from .stacks import complain, each, lapack, many_small, require_finite
from .systems import substitute

_SMALL = 16  # up to this size NumPy's loop over the batch wins, although it works in double precision
_BLOCK = 32  # columns that LAPACK reflects at once


def _by_numpy(a: Array) -> bool:
    return not a.size or many_small(a, _SMALL)


def _eigh(a: Array, vectors: bool) -> tuple[Array, ...]:
    require_finite(a, "eigh")
    if _by_numpy(a):
        return tuple(np.linalg.eigh(a)) if vectors else (np.linalg.eigvalsh(a),)
    routine, size = lapack("heevd" if a.dtype.kind == "c" else "syevd", a.dtype), a.shape[-1]
    space = max(2 * size * size + 6 * size + 1, 2 * _BLOCK * size)  # with less, the reduction is unblocked
    # The transpose of a Hermitian matrix is its conjugate.
    values, basis, status = each(lambda matrix: routine(matrix.T, vectors, 1, space), a)
    complain(np.asarray(status), "eigh did not converge")
    return (values, basis.conj()) if vectors else (values,)


def _eig(a: Array, vectors: bool) -> tuple[Array, ...]:
    require_finite(a, "eig")

    def one(matrix: Array) -> tuple[Array, Array, int]:
        *parts, _, basis, status = lapack("geev", a.dtype)(matrix, False, vectors, 4 * _BLOCK * len(matrix))
        if len(parts) == 1:
            return parts[0], basis, status
        if vectors:  # of a conjugate pair, the first has the real parts and the second the imaginary ones
            first, basis = np.flatnonzero(parts[1] > 0), basis + 0j
            basis[:, first] += basis[:, first + 1] * 1j
            basis[:, first + 1] = basis[:, first].conj()
        return parts[0] + parts[1] * 1j, basis, status

    if max(a.shape[-2:]) <= _SMALL or not a.size:
        found = np.linalg.eig(a) if vectors else [np.linalg.eigvals(a)]
    else:
        *found, status = each(one, a)
        complain(np.asarray(status), "eig did not converge")
    values, *basis = (part.astype(np.result_type(a, np.complex64), copy=False) for part in found[: 1 + vectors])
    order = np.argsort(values, -1, stable=True)
    return np.take_along_axis(values, order, -1), *(np.take_along_axis(one, order[..., None, :], -1) for one in basis)


@cache
def _svd_space(dtype: NumpyDtype, rows: int, columns: int, vectors: bool, full: bool) -> int:
    # The size comes back as a float of the matrix's precision, which may have rounded it down.
    return int(lapack("gesdd_lwork", dtype)(rows, columns, vectors, full)[0].real * 1.001) + 1


def _svd(a: Array, vectors: bool, full: bool = False) -> tuple[Array, ...]:
    require_finite(a, "svd")
    if _by_numpy(a):
        return tuple(np.linalg.svd(a, full)) if vectors else (np.linalg.svdvals(a),)
    routine, space = lapack("gesdd", a.dtype), _svd_space(a.dtype, *a.shape[-2:], vectors, full)
    left, values, right, status = each(lambda matrix: routine(matrix, vectors, full, space), a)
    complain(np.asarray(status), "svd did not converge")
    return (left, values, right) if vectors else (values,)


def _qr(a: Array, full: bool = False) -> tuple[Array, ...]:
    if _by_numpy(a):
        return tuple(np.linalg.qr(a, "complete" if full else "reduced"))
    rows, rank = a.shape[-2], min(a.shape[-2:])
    kept = rows if full else rank

    def one(matrix: Array) -> tuple[Array, Array]:
        # The recursive geqrt spends its time in matrix products, where geqrf spends half in vector ones.
        packed, blocks, _ = lapack("geqrt", a.dtype)(min(_BLOCK, rank), matrix)
        identity = np.eye(rows, kept, dtype=a.dtype, order="F")
        return lapack("gemqrt", a.dtype)(packed[:, :rank], blocks, identity, overwrite_c=True)[0], packed[:kept]

    basis, packed = each(one, a)
    return basis, np.triu(packed)


def _pseudo_invert(a: Array, cutoff: float) -> Array:
    if a.shape[-2] < a.shape[-1]:
        return _pseudo_invert(a.mT, cutoff).mT
    if not a.size:
        return a.mT
    require_finite(a, "pinv")
    basis, triangle = _qr(a)
    inverse: Array = substitute.kernel(triangle, basis.conj().mT, lower=False)
    # The product of these norms is at least the condition number, so most matrices need no singular values.
    bound = np.linalg.norm(triangle, axis=(-2, -1)) * np.linalg.norm(inverse, axis=(-2, -1))
    doubtful = ~((bound > 0) & (bound * cutoff < 1))
    if doubtful.any():
        left, values, right = _svd(triangle[doubtful], vectors=True)
        scales = np.where(values > cutoff * values[:, :1], 1 / values, 0)
        inverse[doubtful] = (basis[doubtful] @ ((left * scales[:, None]) @ right)).conj().mT
    return inverse


@primitive("eigh", Kind.EXTERNAL, _eigh)
def factor_eigh(a: Value, /, *, vectors: bool) -> list[Inferred]:
    """The eigenvalues of a Hermitian matrix in rising order, and with `vectors` its eigenvectors as columns."""
    return [(a.shape[:-1], real_dtype(a.dtype)), (a.shape, a.dtype)][: 1 + vectors]


@primitive("eig", Kind.EXTERNAL, _eig)
def factor_eig(a: Value, /, *, vectors: bool) -> list[Inferred]:
    """The complex eigenvalues by rising real, then imaginary, part, and with `vectors` those, as unit columns."""
    return [(shape, np.result_type(a.dtype, np.complex64)) for shape in (a.shape[:-1], a.shape)][: 1 + vectors]


@primitive("svd", Kind.EXTERNAL, _svd)
def factor_svd(a: Value, /, *, vectors: bool, full: bool = False) -> list[Inferred]:
    """`(u, s, vh)`, or `(s,)` without `vectors`. With `full`, the bases are square."""
    *batch, rows, columns = a.shape
    rank = min(rows, columns)
    values: Inferred = (*batch, rank), real_dtype(a.dtype)
    left, right = (*batch, rows, rows if full else rank), (*batch, columns if full else rank, columns)
    return [(left, a.dtype), values, (right, a.dtype)] if vectors else [values]


@primitive("qr", Kind.EXTERNAL, _qr)
def factor_qr(a: Value, /, *, full: bool = False) -> list[Inferred]:
    *batch, rows, columns = a.shape
    kept = rows if full else min(rows, columns)
    return [((*batch, rows, kept), a.dtype), ((*batch, kept, columns), a.dtype)]


@primitive("pinv", Kind.EXTERNAL, _pseudo_invert)
def pseudo_invert(a: Value, /, *, cutoff: float) -> Inferred:
    """Singular values up to `cutoff` times the largest count as zero."""
    return (*a.shape[:-2], a.shape[-1], a.shape[-2]), a.dtype
