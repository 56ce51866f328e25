"""Primitives that read and write at positions held in other values."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np

from ..dtypes import FLOATS
from ..shapes.varying import larger
from .elementwise import cast, joint_shape
from .primitive import Inferred, Kind, primitive
from .values import LARGE, Array, Sizes, Value

INDEX = np.dtype(np.int64)


# No axis is this long. Compiled code reports only an index and a size, so larger sizes stand for other errors.
_FIRST_REFUSAL = 1 << 62
_REFUSALS: list[Callable[[], Exception]] = []


def refusal(kind: type[Exception], message: str) -> Callable[[Value], Value]:
    """Define an error that depends on values. The function gives `i64` zeros for a condition, or raises if it holds."""
    size = _FIRST_REFUSAL + len(_REFUSALS)
    _REFUSALS.append(partial(kind, message))
    return lambda condition: check_index(-cast(condition, INDEX), size=size, wrap=False)


def is_refusal(size: int) -> bool:
    """Whether a `check_index` of this size stands for a `refusal`."""
    return size >= _FIRST_REFUSAL


def out_of_range(index: int, size: int) -> Exception:
    """The error for a position that an axis does not have, or that of a `refusal`."""
    if is_refusal(size):
        return _REFUSALS[size - _FIRST_REFUSAL]()
    return IndexError(f"index {index} is out of range for an axis of size {size}")


def _check_index(index: Array, size: int, wrap: bool) -> Any:
    if index.size:
        lowest, highest = index.item(index.argmin()), index.item(index.argmax())  # a fifth of `min`'s overhead
        if highest >= size or lowest < (-size if wrap else 0):
            raise out_of_range(highest if highest >= size else lowest, size)
        if lowest < 0:
            return index.astype(INDEX) % size
    return index.astype(INDEX, copy=False)


def _gathered_shape(x: Value | Array, *indices: Value | Array) -> Sizes:
    return (*joint_shape(*indices), *x.shape[len(indices) :])


def _gathered_size(x: Array, *indices: Array) -> int:
    """The size of a gather's result, or a bound on it where that already shows it to be small."""
    bound = prod(x.shape[len(indices) :])
    for index in indices:
        bound *= index.size
    return bound if type(bound) is int and bound < LARGE else prod(_gathered_shape(x, *indices))


def _scatter(x: Array, updates: Array, *indices: Array, accumulate: bool) -> Array:
    result = np.array(x, order="C")
    if accumulate:
        np.add.at(result, indices, updates)
    else:
        result[indices] = updates
    return result


def _scatter_extreme(x: Array, updates: Array, *indices: Array, combine: str) -> Array:
    result = np.array(x, order="C")
    getattr(np, combine).at(result, indices, updates)
    if x.dtype in FLOATS and not result.all():  # -0 is below +0, which NumPy does not promise
        is_negative = np.signbit(x)
        (np.logical_and if combine == "maximum" else np.logical_or).at(is_negative, indices, np.signbit(updates))
        return np.where(is_negative, -abs(result), abs(result))
    return result


def _scatter_work(x: Array, updates: Array, *indices: Array, **_: object) -> int:
    return larger(x.size, updates.size)


@primitive("check_index", Kind.STRUCTURED, _check_index, lambda index, size, wrap: index.size)
def check_index(index: Value, /, size: int, wrap: bool) -> Inferred:
    """Integers as i64 positions in an axis of `size`, or an IndexError; with `wrap`, -1 is the last position.

    `gather` and `scatter` trust their indices, so each must come from here or be in range by construction.
    """
    return index.shape, INDEX


@primitive("gather", Kind.STRUCTURED, lambda x, *indices: x[indices], _gathered_size, grows=True)
def gather(x: Value, /, *indices: Value) -> Inferred:
    """`x[indices]`: the indices broadcast together and address the leading axes."""
    return _gathered_shape(x, *indices), x.dtype


@primitive("scatter", Kind.STRUCTURED, _scatter, _scatter_work, grows=True)
def scatter(x: Value, updates: Value, /, *indices: Value, accumulate: bool) -> Inferred:
    """A copy of `x` with `updates`, of gather's shape, added or written there. Of repeated writes the last stays."""
    return x.shape, x.dtype


@primitive("scatter_extreme", Kind.STRUCTURED, _scatter_extreme, _scatter_work, grows=True)
def scatter_extreme(x: Value, updates: Value, /, *indices: Value, combine: str) -> Inferred:
    """As `scatter`, with the "maximum" or "minimum" of each element and all its updates."""
    return x.shape, x.dtype
