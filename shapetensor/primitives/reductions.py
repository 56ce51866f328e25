"""Primitives that fold axes away: `reduce_sum(x, axes=(0, 2), keep=False)`."""

from collections.abc import Callable
from functools import cache, lru_cache
from math import prod
from typing import Any, TypeAlias

import numpy as np

from ..dtypes import COMPLEXES, HALVES, INEXACT
from .elementwise import constant
from .primitive import Inferred, Kind, Primitive, composite, primitive
from .values import NDARRAY, Array, Node, Sizes, Value

# A single-precision sum of more terms than this is accumulated in double precision.
SHORT_SUM = 32
_MANY_RESULTS = 48
Fold: TypeAlias = Primitive[[Value, Sizes, bool], Value]  # a reduction, of `x, axes, keep`
# Untyped, since the stubs take `keepdims` only as a literal and by name.
_add_up: Any = np.add.reduce
_multiply_up: Any = np.multiply.reduce


@lru_cache(maxsize=1024)
def reduced_shape(shape: Sizes, axes: Sizes, keep: bool) -> Sizes:
    """The sizes that a reduction leaves."""
    if keep:
        return tuple([1 if axis in axes else size for axis, size in enumerate(shape)])
    return tuple([size for axis, size in enumerate(shape) if axis not in axes])


@lru_cache(maxsize=1024)
def term_count(shape: Sizes, axes: Sizes) -> int:
    """How many elements each result is made from."""
    return prod([shape[axis] for axis in axes])


def _infer(x: Value, /, axes: Sizes, keep: bool) -> Inferred:
    return reduced_shape(x.shape, axes, keep), x.dtype


@cache
def _widest(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.complex128 if dtype in COMPLEXES else np.float64) if dtype in INEXACT else dtype


@lru_cache(maxsize=1024)
def _terms_first(shape: Sizes, axes: Sizes) -> Sizes | None:
    """An order of axes with the folded ones in front, where many results each have a few neighbouring terms."""
    count = term_count(shape, axes)
    if len(shape) - 1 not in axes or not 0 < count <= SHORT_SUM or prod(shape) < count * _MANY_RESULTS:
        return None
    return (*sorted(axes), *(axis for axis in range(len(shape)) if axis not in axes))


def _fold(fold: Any, x: Array, axes: Sizes, keep: bool) -> Any:
    """NumPy starts a loop for each run of terms, which for short runs takes longer than turning the array round."""
    if x.size <= _MANY_RESULTS or (order := _terms_first(x.shape, axes)) is None:
        return fold(x, axes, x.dtype, None, keep)
    terms = x.transpose(order).copy().reshape(term_count(x.shape, axes), -1)
    return fold(terms, 0, x.dtype).reshape(reduced_shape(x.shape, axes, keep))


def _sum(x: Any, axes: Sizes, keep: bool) -> Any:
    dtype = x.dtype
    if dtype not in HALVES:
        if x.size <= SHORT_SUM:
            return _add_up(x, axes, dtype, None, keep)
        if term_count(x.shape, axes) <= SHORT_SUM:
            return _fold(_add_up, x, axes, keep)
    return _add_up(x, axes, _widest(dtype), None, keep).astype(dtype)


def _product(x: Array, axes: Sizes, keep: bool) -> Any:
    dtype = np.dtype(np.float32) if x.dtype in HALVES else x.dtype
    return _multiply_up(x, axes, dtype, None, keep).astype(x.dtype)


def _folding(function: np.ufunc) -> Callable[[Array, Sizes, bool], Any]:
    fold = function.reduce
    return lambda x, axes, keep: _fold(fold, x, axes, keep)


reduce_sum = primitive("sum", Kind.REDUCTION, _sum)(_infer)
reduce_product = primitive("product", Kind.REDUCTION, _product)(_infer)
reduce_max = primitive("max", Kind.REDUCTION, _folding(np.maximum))(_infer)
reduce_min = primitive("min", Kind.REDUCTION, _folding(np.minimum))(_infer)


@composite
def reduce_mean(x: Value, axes: Sizes, keep: bool) -> Value:
    """The mean, of anything but half precision: widen that first."""
    total = reduce_sum(x, axes=axes, keep=keep) if type(x) is Node else _sum(x, axes, keep)
    return shared_out(total, term_count(x.shape, axes))


@composite
def padded_extreme(x: Value, members: Value, fold: Fold, axes: Sizes) -> Value:
    """`reduce_max` or `reduce_min`, where only `members` terms of each result are real, and the rest is padding.

    The padding is the infinity that cannot win. It can tie, but then takes no share of the gradient.
    """
    return fold(x, axes, False)


def shared_out(total: Value, count: int) -> Value:
    """`total / count`."""
    return total / (constant(count, total.dtype) if type(total) is NDARRAY or type(count) is not int else count)
