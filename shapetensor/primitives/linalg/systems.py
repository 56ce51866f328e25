"""Kernels that factor and solve linear systems.

LAPACK reads a row-major matrix as its transpose, so it is given the transposed problem and nothing is
reordered. Many tiny matrices are instead eliminated all at once, with the batch as the innermost axis.
"""

from contextlib import suppress
from typing import Any

import numpy as np

from ..indexing import INDEX
from ..primitive import Inferred, Kind, primitive
from ..values import Array, Value
from .stacks import blas, complain, each, lapack, many_small, stacked_size

_TINY = 12  # up to this size, eliminating across the batch beats a call for each matrix
_WORTH_THREADS = 1024  # elements of the right-hand sides
DOUBT = 30  # a pivot this many times above plain rounding error is not examined


def _batch_last(stack: Array) -> Array:
    return np.array(stack.reshape(-1, *stack.shape[-2:]).transpose(1, 2, 0), order="C")


def _batch_first(work: Array, like: Array) -> Array:
    return np.ascontiguousarray(work.transpose(2, 0, 1)).reshape(like.shape)


def _swap_rows(work: Array, row: int, others: Array) -> None:
    """In each matrix of a batch-last stack, exchange one row with the matrix's own later row."""
    _, columns, count = work.shape
    places = np.arange(columns * count).reshape(columns, count) + others * (columns * count)
    flat = work.reshape(-1)
    chosen = flat.take(places)
    flat[places] = work[row]
    work[row] = chosen


def _eliminate(a: Array, work: Array, lower: bool, unit: bool) -> None:
    """Substitution in place, on batch-last stacks."""
    for row in range(len(a)) if lower else reversed(range(len(a))):
        if not unit:
            work[row] /= a[row, row]
        rest = slice(row + 1, None) if lower else slice(row)
        work[rest] -= a[rest, row, None] * work[row]


def _substitute(a: Array, b: Array, lower: bool, unit: bool = False, complaint: str | None = None) -> Array:
    if complaint and not unit and not a.diagonal(0, -2, -1).all():
        complain(~a.diagonal(0, -2, -1).all(-1), complaint)
    if not b.size:
        return b
    if many_small(b, _TINY):
        work = _batch_last(b)
        _eliminate(_batch_last(a), work, lower, unit)
        return _batch_first(work, b)

    def one(matrix: Array, right: Array) -> tuple[Array]:
        flipped = not matrix.flags.f_contiguous
        stored = matrix.T if flipped else matrix
        if right.shape[1] == 1:
            return (blas("trsv", a.dtype)(stored, right[:, 0], 1, 0, lower != flipped, flipped, unit)[:, None],)
        return (blas("trsm", a.dtype)(1, stored, right.T, 1, lower != flipped, not flipped, unit).T,)

    return each(one, a, b)[0]


def _factor_tiny(a: Array) -> tuple[Array, Array]:
    work = _batch_last(a.mT)
    size, _, count = work.shape
    swaps = np.full((size, count), size - 1, INDEX)
    for step in range(size - 1):
        swaps[step] = abs(work[step:, step]).argmax(0) + step
        _swap_rows(work, step, swaps[step])
        rest, pivot = slice(step + 1, None), work[step, step]
        work[rest, step] /= np.where(pivot == 0, 1, pivot)
        work[rest, rest] -= work[rest, step, None] * work[step, rest]
    return _batch_first(work.transpose(1, 0, 2), a), swaps.T.reshape(a.shape[:-1])


def _factor_each(a: Array) -> tuple[Array, Array]:
    factors, factor = np.array(a, order="C"), lapack("getrf", a.dtype)
    swaps = [factor(matrix, True)[1] for matrix in factors.reshape(-1, *a.shape[-2:]).mT]  # in place
    return factors, np.array(swaps).reshape(a.shape[:-1])


def _uncertainty(factors: Array, pivots: Array) -> Array:
    """The typical relative error of one pivot of each matrix, in rounding errors: to first order, that pivot
    is `left @ a @ right`, and each product that went into the factors of `a` was rounded once."""
    factors, identity = factors.astype(np.result_type(factors, np.float64)), np.eye(factors.shape[-1])
    chosen = identity[pivots, :, None].astype(factors.dtype)
    left, right = _substitute(factors.mT, chosen, lower=False), _substitute(factors, chosen, lower=False, unit=True)
    down = np.linalg.norm(left * np.tril(factors), axis=-2)
    across = np.linalg.norm((np.triu(factors, 1) + identity) * right.mT, axis=-1)
    return np.asarray(np.linalg.norm(down * across, axis=-1))


def _singular(factors: Array) -> Array:
    """Which matrices have a pivot that is zero, or that rounding may have made from zero.

    Unlike a condition number, this lets a matrix pass whose rows or columns merely differ in scale.
    """
    size, epsilon = factors.shape[-1], np.finfo(factors.dtype).eps
    stack = factors.reshape(-1, size, size)
    pivots, sizes = abs(stack.diagonal(0, -2, -1)), abs(stack)
    if pivots.item(pivots.argmin()) > DOUBT * size * float(epsilon) * sizes.item(sizes.argmax()):
        return np.zeros(factors.shape[:-2], bool)  # as nearly always, and found without a look at each matrix
    failed, largest = ~np.asarray(pivots.all(-1)), sizes.max((-2, -1))
    doubtful = pivots.min(-1) < DOUBT * size * epsilon * largest
    if doubtful.any():
        stack = stack[doubtful]
        cancellation = np.tril(abs(stack * stack.mT), -1).sum(-1) / pivots[doubtful]
        error = epsilon * _uncertainty(stack, cancellation.argmax(-1))
        failed[doubtful] |= (error > 0.5) & (error < np.inf)
    return np.asarray(failed).reshape(factors.shape[:-2])


def _factor(a: Array, complaint: str | None = None, nan: bool = False) -> tuple[Array, Array]:
    if not a.size:
        return a, np.zeros(a.shape[:-1], INDEX)

    factors, swaps = _factor_tiny(a) if many_small(a, _TINY) else _factor_each(a)
    if nan:
        factors[_singular(factors)] = np.nan
    elif complaint:
        complain(_singular(factors), complaint)
    return factors, swaps.astype(INDEX, copy=False)


def _swapped(rows: int, swaps: Array) -> list[int]:
    """The order of the rows after LAPACK's swaps."""
    order = list(range(rows))
    for row, other in enumerate(swaps.tolist()):
        order[row], order[other] = order[other], order[row]
    return order


def _solve_on_one_thread(lu: Array, swaps: Array, right: Array, transposed: bool, _: bool) -> None:
    """`getrs` in place. OpenBLAS's own waits for all its threads at any size, which on busy cores takes 8 ms."""
    order, solve = _swapped(len(lu), swaps), blas("trsm", lu.dtype)
    if transposed:
        right[order] = solve(1, lu, solve(1, lu, right, 0, 0, 1, 0), 0, 1, 1, 1)
    else:
        right[...] = solve(1, lu, solve(1, lu, right[order], 0, 1, 0, 1), 0, 0, 0, 0)


def _solve_factored(factors: Array, swaps: Array, b: Array, transposed: bool) -> Array:
    if not b.size:
        return b
    if not many_small(b, _TINY):
        solve, solution, size = lapack("getrs", b.dtype), np.array(b.mT, order="C"), b.shape[-2]
        if b.shape[-1] > 1 and size * b.shape[-1] < _WORTH_THREADS:
            solve = _solve_on_one_thread
        rights = solution.reshape(-1, b.shape[-1], size).mT
        for lu, rows, right in zip(factors.reshape(-1, size, size).mT, swaps.reshape(-1, size).astype("i4"), rights):
            solve(lu, rows, right, not transposed, True)  # in place
        return solution.mT
    lu, work = _batch_last(factors.mT if transposed else factors), _batch_last(b)
    exchanges = list(enumerate(swaps.reshape(-1, len(lu)).T))[:-1]
    for step, others in exchanges if transposed else ():
        _swap_rows(work, step, others)
    _eliminate(lu, work, lower=True, unit=transposed)
    _eliminate(lu, work, lower=False, unit=not transposed)
    for step, others in () if transposed else reversed(exchanges):
        _swap_rows(work, step, others)
    return _batch_first(work, b)


def _factor_rows(a: Array) -> tuple[Array, Array]:
    """LAPACK's packed factors, and where its swaps take each row."""
    *batch, rows, _ = a.shape
    if not a.size:
        return a, np.broadcast_to(np.arange(rows), (*batch, rows)).copy()
    if many_small(a, _TINY) and a.shape[-1] == rows:
        factors, swaps = _factor_tiny(a.mT)
        factors = factors.mT
    else:
        factors, swaps = each(lambda matrix: lapack("getrf", a.dtype)(matrix)[:2], a)
    if not batch:
        return factors, np.argsort(_swapped(rows, swaps))
    orders = _batch_last(np.broadcast_to(np.arange(rows)[:, None], (*batch, rows, 1)))
    for row, others in enumerate(swaps.reshape(-1, swaps.shape[-1]).T):
        _swap_rows(orders, row, others.astype(INDEX))
    return factors, np.argsort(orders[:, 0].T).reshape(*batch, rows)


def _cholesky(a: Array, nan: bool = False) -> Array:
    if not a.size:
        return a

    def one(matrix: Array) -> tuple[Array, Any]:
        upper, status = lapack("potrf", a.dtype)(matrix.T)
        return upper.T, np.bool_(status)

    factor, failed = None, np.False_
    if many_small(a, 16):
        with suppress(np.linalg.LinAlgError):  # which does not say what matrix failed: the loop does
            factor = np.linalg.cholesky(a)
    if factor is None:
        factor, failed = each(one, a)  # type: ignore[assignment]
    lost = failed | ~np.isfinite(factor.diagonal(0, -2, -1)).all(-1)
    if nan:
        factor[lost] = np.nan
    else:
        complain(lost, "cholesky: the matrix is not positive definite")
    return factor


@primitive("substitute", Kind.EXTERNAL, _substitute, stacked_size)
def substitute(a: Value, b: Value, /, *, lower: bool, unit: bool = False, complaint: str | None = None) -> Inferred:
    """The x of `a @ x = b`, from one triangle of `a`. With a `complaint`, a zero on the diagonal raises it."""
    return b.shape, b.dtype


@primitive("factor_lu", Kind.EXTERNAL, _factor, stacked_size)
def factor_lu(a: Value, /, *, complaint: str | None = None, nan: bool = False) -> list[Inferred]:
    """LAPACK's packed LU factors of the transpose, transposed back, and its row swaps.

    With a `complaint`, a matrix that is singular to working precision raises it, or with `nan` has factors of NaN.
    """
    return [(a.shape, a.dtype), (a.shape[:-1], INDEX)]


@primitive("eliminate", Kind.EXTERNAL, _factor_rows)
def eliminate(a: Value, /) -> list[Inferred]:
    """The triangles of a matrix of any shape, packed into one, and the `places` that make `a = (l @ u)[places]`."""
    return [(a.shape, a.dtype), (a.shape[:-1], INDEX)]


@primitive("solve_lu", Kind.EXTERNAL, _solve_factored, stacked_size)
def solve_lu(factors: Value, swaps: Value, b: Value, /, *, transposed: bool) -> Inferred:
    """The x of `a @ x = b`, or of `a.mT @ x = b`, from the two results of `factor_lu`."""
    return b.shape, b.dtype


@primitive("cholesky", Kind.EXTERNAL, _cholesky, stacked_size)
def factor_cholesky(a: Value, /, *, nan: bool = False) -> Inferred:
    """The lower Cholesky factor of a Hermitian matrix. With `nan`, one that has none gives NaN and does not raise."""
    return a.shape, a.dtype
