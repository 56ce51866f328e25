"""Sorting and ranking. NaN counts as the largest number, and of equal elements the first comes first."""

import numpy as np

from ....autodiff.cotangents import AtIndices
from ....autodiff.tape import derivative
from ....dtypes import FLOATS, INTEGERS, Ordered, i64
from ....primitives import elementwise as op
from ....primitives.addresses import along
from ....primitives.indexing import INDEX, gather
from ....primitives.layout import concatenate, full, iota, move_axis, reshape
from ....primitives.primitive import Primitive
from ....primitives.reductions import reduce_max, reduce_min
from ....primitives.sorts import first_places, in_sorted_order
from ....primitives.values import LARGE, Node, Value, detached
from ....shapes.axes import position
from ....shapes.dims import Axis, Size
from ....shapes.rules import arrangements, reductions as rules
from ....shapes.varying import as_size, typical, varies
from ...declaration import Indices, operation
from ...operands import sizes_of
from ...tensor import AnyTensor, result

_FEW_OF = 64  # one in this many elements of a row, or less, counts as few


def _back_to_places(g: Value, out: Value, x: Value, descending: bool) -> AtIndices:
    order = first_places(detached(x), count=x.shape[-1], descending=descending)
    return AtIndices(g, tuple(along(x, order, x.ndim - 1)))


derivative(in_sorted_order, _back_to_places)


def _places(x: Value, axis: int, count: int, descending: bool) -> Value:
    rows = move_axis(detached(x), axis, -1)
    if (
        descending
        and typical(rows.size) >= LARGE
        and not varies(count, rows.shape[-1])
        and 0 < count * _FEW_OF <= rows.shape[-1]
    ):
        return move_axis(_places_of_few_largest(rows, count), -1, axis)
    return move_axis(first_places(rows, count=count, descending=bool(descending)), -1, axis)


def _places_of_few_largest(rows: Value, count: int) -> Value:
    """They all lie in the `count` stretches with the largest maxima, so one compiled pass rules out the rest."""
    *leading, length = rows.shape
    stretch = 1 << (length // count).bit_length() // 2
    if spare := -length % stretch:  # what is added comes last, and so loses every tie
        lowest = -np.inf if rows.dtype in FLOATS else np.iinfo(rows.dtype).min if rows.dtype in INTEGERS else False
        rows = concatenate([rows, full((*leading, spare), lowest, rows.dtype)], len(leading))
    stretches, last = reshape(rows, (*leading, -(-length // stretch), stretch)), len(leading)
    best = first_places(reduce_max(stretches, axes=(last + 1,), keep=False), count=count, descending=True)
    best = in_sorted_order(best, descending=False)
    candidates = reshape(gather(stretches, *along(stretches, best, last)), (*leading, count * stretch))
    found = first_places(candidates, count=count, descending=True)
    return gather(best, *along(best, found // stretch, last)) * stretch + found % stretch


@operation(rules.along, accepts=Ordered)
def sort(x: AnyTensor, axis: Axis = -1, *, descending: bool = False) -> AnyTensor:
    """The elements in order along an axis, with NaN as the largest.

    >>> dev.tensor([3, 1, 2]).sort(descending=True).tolist()
    [3, 2, 1]
    """
    at = position(x.shape, axis)
    return result(
        move_axis(in_sorted_order(move_axis(x._value, at, -1), descending=bool(descending)), -1, at), x.shape, x
    )


@operation(rules.along, accepts=Ordered, dtype=i64, taped=False)
def argsort(x: AnyTensor, axis: Axis = -1, *, descending: bool = False) -> AnyTensor:
    """The positions that sort an axis. Equal elements keep their order."""
    at = position(x.shape, axis)
    return result(_places(x._value, at, +x.shape[at], descending), x.shape, x)


@operation(arrangements.topk, accepts=Ordered)
def topk(x: AnyTensor, k: Size, axis: Axis = -1, *, largest: bool = True) -> tuple[AnyTensor, Indices]:
    """The `k` largest elements along an axis, in order, and their positions, which are `i64` and have no tape.

    >>> values, indices = dev.tensor([1, 5, 3, 5]).topk(3)
    >>> values.tolist(), indices.tolist()
    ([5, 5, 3], [1, 3, 2])
    """
    count, at, value = as_size(k), position(x.shape, axis), x._value
    dims, _ = arrangements.topk(x.shape, count, axis)
    indices = result(_places(value, at, count, largest), dims, x)
    return result(gather(value, *along(value, indices._value, at)), dims, x), indices


def _first_extreme(name: str, extreme: Primitive, x: AnyTensor, axis: Axis | None, keepdims: bool) -> AnyTensor:
    """In a graph it is two reductions, which fuse with the work around them."""
    dims, value = rules.reduce_nonempty(name, x.shape, axis, keepdims), detached(x._value)
    value, at = (reshape(value, (value.size,)), 0) if axis is None else (value, position(x.shape, axis))
    if type(value) is not Node:
        return result(reshape(getattr(value, name)(at), sizes_of(dims)), dims, x)
    size = value.shape[at]
    places = reshape(iota(size, np.int32 if size < 2**31 else INDEX), (size, *(1,) * (value.ndim - at - 1)))
    found = (value == extreme(value, axes=(at,), keep=True)) | (value != value)
    first = reduce_min(op.where(found, places, size), axes=(at,), keep=False)
    return result(reshape(op.cast(first, INDEX), sizes_of(dims)), dims, x)


@operation(rules.reduce_nonempty, accepts=Ordered, dtype=i64, taped=False, script=False)
def argmax(x: AnyTensor, axis: Axis | None = None, *, keepdims: bool = False) -> AnyTensor:
    """The position of the first largest element, or first NaN, along an axis or in the flattened tensor.

    >>> dev.tensor([[1, 9, 9], [7, 2, 0]]).argmax(-1).tolist()
    [1, 0]
    """
    return _first_extreme("argmax", reduce_max, x, axis, keepdims)


@operation(rules.reduce_nonempty, accepts=Ordered, dtype=i64, taped=False, script=False)
def argmin(x: AnyTensor, axis: Axis | None = None, *, keepdims: bool = False) -> AnyTensor:
    """The position of the first smallest element, or first NaN, along an axis or in the flattened tensor."""
    return _first_extreme("argmin", reduce_min, x, axis, keepdims)
