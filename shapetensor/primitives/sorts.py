"""Sorting along the last axis. NaN counts as the largest number, and equal elements keep their order."""

from typing import Any

import numpy as np

from ..dtypes import FLOATS, HALVES
from .indexing import INDEX
from .primitive import Inferred, Kind, primitive
from .values import Array, Value

# Below this many elements, NumPy's stable sort costs less than packing keys for its vectorised one.
_FEW = 512


def _keys(x: Array, descending: bool) -> Any:
    """Integers or booleans that rise in the wanted order."""
    if x.dtype in FLOATS:
        wide = (x.astype(np.float32) if x.dtype in HALVES else x) + 0.0  # a copy, in which -0.0 is 0.0
        wide[wide != wide] = np.nan
        x = wide.view(f"i{wide.itemsize}")
        x ^= (x >> (8 * x.itemsize - 1)) & np.iinfo(x.dtype).max
    return ~x if descending else x


def _with_ties_in_order(order: Any, keys: Array) -> Any:
    """NumPy's vectorised sort is not stable. Where keys repeat, their ranks and positions are sorted again."""
    rising, length = np.take_along_axis(keys, order, -1), keys.shape[-1]
    rises = rising[..., 1:] != rising[..., :-1]
    if rises.all():
        return order
    order[..., 1:] += np.cumsum(rises, -1) * length
    order.sort()
    return order % length


def _stable_order(keys: Array) -> Any:
    if keys.size >= _FEW and keys.itemsize == 8 and keys.shape[-1] <= 2**31:
        return _with_ties_in_order(np.argsort(keys), keys)
    if keys.size < _FEW or keys.dtype != np.int32 or keys.shape[-1] > 2**32:
        return np.argsort(keys, kind="stable").astype(INDEX, copy=False)
    packed = keys.astype(INDEX, order="C")  # with the position in the low half, no two are equal
    packed <<= 32
    packed |= np.arange(keys.shape[-1])
    packed.sort()
    packed &= 2**32 - 1
    return packed


def _first_places(x: Array, count: int, descending: bool) -> Any:
    keys, length = _keys(x, descending), x.shape[-1]
    if not count or not x.size or x.size < _FEW or 2 * count > length:
        return np.ascontiguousarray(_stable_order(keys)[..., :count])
    rows = keys.reshape(-1, length)
    threshold = np.partition(rows, count - 1)[:, count - 1 : count]
    chosen = rows <= threshold
    if np.count_nonzero(chosen) > count * len(rows):  # of those that tie for the last place, the first stay
        tied = rows == threshold
        room = count - np.count_nonzero(rows < threshold, axis=1, keepdims=True)
        chosen &= ~tied | (np.cumsum(tied, axis=1) <= room)
    places = (np.flatnonzero(chosen) % length).reshape(-1, count)
    order = _stable_order(np.take_along_axis(rows, places, 1))
    return np.take_along_axis(places, order, 1).reshape(*x.shape[:-1], count)


def _sort(x: Array, descending: bool) -> Any:
    rising = np.sort(x.astype(np.float32)).astype(x.dtype) if x.dtype in HALVES else np.sort(x)
    return np.ascontiguousarray(rising[..., ::-1]) if descending else rising


@primitive("sort", Kind.EXTERNAL, _sort)
def in_sorted_order(x: Value, /, *, descending: bool) -> Inferred:
    return x.shape, x.dtype


@primitive("argsort", Kind.EXTERNAL, _first_places)
def first_places(x: Value, /, *, count: int, descending: bool) -> Inferred:
    """The positions of the `count` elements that sorting puts first, found without sorting the others."""
    return (*x.shape[:-1], count), INDEX
