"""What the kernels share: the error, LAPACK's routines, and going through a stack of matrices."""

from collections.abc import Callable, Sequence
from functools import cache
from math import prod
from typing import Any

import numpy as np

from ...shapes.varying import larger
from ..primitive import Inferred, Kind, primitive
from ..values import Array, NumpyDtype, Value


class LinAlgError(np.linalg.LinAlgError):
    """A matrix has no answer: it is singular, not positive definite or not finite."""


@cache
def lapack(name: str, dtype: NumpyDtype) -> Any:
    """A routine of LAPACK for this dtype. NumPy's own wrappers would work in double precision throughout."""
    from scipy.linalg import get_lapack_funcs

    return get_lapack_funcs(name, dtype=dtype)


@cache
def blas(name: str, dtype: NumpyDtype) -> Any:
    """A routine of BLAS for this dtype."""
    from scipy.linalg import get_blas_funcs

    return get_blas_funcs(name, dtype=dtype)


def many_small(stack: Array, largest: int) -> bool:
    """Whether a call for each matrix would cost more than the arithmetic."""
    size: int = max(stack.shape[-2:])
    return size <= largest and prod(stack.shape[:-2]) > 4 * size


def stacked_size(*operands: Array, **_: object) -> int:
    """The work of a primitive that the CPU compiles for a stack of matrices, and never for one."""
    return larger(0, *(one.size for one in operands)) if operands[0].ndim > 2 else 0


def each(function: Callable[..., Sequence[Any]], *stacks: Array) -> tuple[Array, ...]:
    """The results of a function for each matrix of the first stack and the matching parts of the others."""
    batch = stacks[0].shape[:-2]
    if not batch:
        return tuple(function(*stacks))
    flat = [stack.reshape(prod(batch), *stack.shape[len(batch) :]) for stack in stacks]
    results = map(np.array, zip(*map(function, *flat)))
    return tuple([result.reshape(batch + result.shape[1:]) for result in results])


def complain(failed: Any, complaint: str) -> None:
    """Raise if any matrix failed; `failed` has the batch's shape."""
    if np.count_nonzero(failed):
        place = f" (at index {np.argwhere(failed)[0].tolist()} of the batch)" if failed.ndim else ""
        raise LinAlgError(complaint + place)


def require_finite(stack: Array, operation: str) -> None:
    """Raise for infinity or NaN, on which LAPACK's iterations need not end."""
    if not np.isfinite(stack).all():
        complain(~np.isfinite(stack).all((-2, -1)), f"{operation} needs finite numbers, but the matrix has inf or NaN")


def _checked(x: Array, failed: Array, complaint: str, core: int) -> Array:
    complain(failed.any(tuple(range(-core, 0))), complaint)
    return x


@primitive("checked", Kind.EXTERNAL, _checked)
def checked(x: Value, failed: Value, /, *, complaint: str, core: int) -> Inferred:
    """`x`, unless any of `failed` holds. The last `core` axes of that belong to one matrix."""
    return x.shape, x.dtype
