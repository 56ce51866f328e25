"""Results whose size depends on the elements. Under `jit` and `vmap` the caller states it."""

import operator

import numpy as np

from ....dtypes import INEXACT, DtypeError, Number, Ordered, bool_, wrong_family
from ....primitives import elementwise as op
from ....primitives.indexing import INDEX, gather, refusal, scatter
from ....primitives.layout import broadcast, concatenate, full, iota, narrow, reshape
from ....primitives.reductions import reduce_max, reduce_sum
from ....primitives.scans import running_sum
from ....primitives.sorts import in_sorted_order
from ....primitives.values import Array, Value, detached, hold, is_symbolic
from ....shapes.dims import ShapeError, Size
from ....shapes.rules import searches as rules
from ....shapes.sizes import Dims
from ....shapes.varying import interval
from ...declaration import Indices, operation
from ...operands import kept, number, positions_in, sizes_of, tensor_shape, values_of
from ...tensor import AnyTensor, JitError, result
from ..totals import narrowed
from .searches import count_before

_refuse_overflow = refusal(ValueError, "nonzero or unique found more elements than its size: give a larger size")


def _known(name: str, value: Value, like: AnyTensor, option: str = "size") -> Array:
    """The elements that decide a size."""
    if is_symbolic(value):
        raise JitError(f"under jit, the elements cannot decide the size of {name}: state it, as in {name}({option}=n)")
    return result(value, value.shape, like).numpy()


def _true_places(name: str, mask: Value, like: AnyTensor, size: Size | None, fill: Value) -> tuple[list[Value], Dims]:
    """For each axis, the positions at which a mask holds, and then `fill`. Also the shape that they have."""
    if size is None:
        places = [hold(np.ascontiguousarray(one)) for one in np.nonzero(_known(name, mask, like))]
        return places, rules.found(name, places[0].size)
    dims, ones = rules.found(name, size), op.cast(reshape(mask, (mask.size,)), INDEX)
    (room,) = sizes_of(dims)
    excess = kept(_refuse_overflow(reduce_sum(ones, (0,), False) > room))
    # Those that are not wanted are written to a spare place.
    ranks = running_sum(ones, 0) - 1
    targets = op.where((ones > 0) & (ranks < room), ranks, excess + room)
    places = []
    for axis, length in enumerate(mask.shape):
        counted = broadcast(reshape(iota(length), (length, *(1,) * (mask.ndim - axis - 1))), mask.shape)
        written = scatter(broadcast(fill, (room + 1,)), reshape(counted, ones.shape), targets, accumulate=False)
        places.append(narrow(written, 0, interval(0, room)))
    return places, dims


@operation(rules.nonzero, taped=False, script=False)
def nonzero(x: AnyTensor, *, size: Size | None = None, fill_value: int = 0) -> tuple[Indices, ...]:
    """For each axis, the positions of the elements that are true or not zero, in row-major order.

    With a `size`, as `jit` needs, they are followed by `fill_value` up to that many. More than that is a ValueError.

    >>> [axis.tolist() for axis in dev.tensor([[0, 5], [7, 0]]).nonzero()]
    [[0, 1], [1, 0]]
    """
    rules.nonzero(x.shape)
    mask, fill = op.cast(detached(x._value), op.BOOL), number("nonzero", fill_value, INDEX)
    places, dims = _true_places("nonzero", mask, x, size, fill)
    return tuple(result(one, dims, x) for one in places)


def _distinct(name: str, x: AnyTensor, size: Size | None) -> tuple[AnyTensor, Value]:
    """The distinct elements, and where each first stands in sorted order, or for padding the number of elements."""
    ranked = result(in_sorted_order(reshape(x._value, (x.size,)), descending=False), (x.size,), x)._value
    if not x.size:
        if size is not None and size > 0:
            raise ShapeError(f"{name} cannot fill a size of {int(size)} from an empty tensor")
        return result(ranked, rules.found(name, size or 0), x), full((0,), 0, INDEX)
    earlier, later = (narrow(detached(ranked), 0, interval(start, x.size - 1 + start)) for start in (0, 1))
    is_first = concatenate([full((1,), True, op.BOOL), (later != earlier) & (earlier == earlier)], 0)
    count = number(name, x.size, INDEX)
    (starts,), dims = _true_places(name, is_first, x, size, count)
    return result(gather(ranked, op.minimum(starts, count - 1)), dims, x), starts


@operation(rules.found, accepts=Ordered, script=False)
def unique(x: AnyTensor, *, size: Size | None = None) -> AnyTensor:
    """The distinct elements in rising order. All NaNs count as one, which comes last.

    With a `size`, as `jit` needs, the largest is repeated up to that many. More than that is a ValueError.

    >>> dev.tensor([3, 1, 3]).unique().tolist(), dev.tensor([3, 1, 3]).unique(size=4).tolist()
    ([1, 3], [1, 3, 3, 3])
    """
    return _distinct("unique", x, size)[0]


@operation(rules.unique_counts, accepts=Ordered, script=False)
def unique_counts(x: AnyTensor, *, size: Size | None = None) -> tuple[AnyTensor, Indices]:
    """`unique`, and how often each occurs. What only fills the `size` has a count of 0."""
    values, starts = _distinct("unique_counts", x, size)
    bounds = concatenate([starts, broadcast(number("unique_counts", x.size, INDEX), (1,))], 0)
    return values, result(narrow(bounds, 0, interval(1, bounds.size)) - starts, values.shape, x)


@operation(rules.unique_inverse, accepts=Ordered, script=False)
def unique_inverse(x: AnyTensor, *, size: Size | None = None) -> tuple[AnyTensor, Indices]:
    """`unique`, and each element's position in that, so that `values[inverse]` is the tensor."""
    values, _ = _distinct("unique_inverse", x, size)
    return values, result(count_before(detached(values._value), detached(x._value), with_equal=False), x.shape, x)


@operation(rules.bincount)
def bincount(
    x: Indices, weights: AnyTensor | None = None, minlength: int = 0, *, length: Size | None = None
) -> AnyTensor:
    """How often each of 0, 1, 2, ... occurs in a vector of integers, as `i64`, or the sum of its `weights`.

    It goes up to the largest, and has at least `minlength` elements; or exactly `length`, as `jit` needs. An integer
    that is negative or beyond that is an IndexError.

    >>> dev.tensor([0, 2, 2]).bincount().tolist()
    [1, 0, 2]
    """
    dims = rules.bincount(x.shape, None if weights is None else tensor_shape("bincount", weights), length)
    rules.found("bincount", minlength)
    labels, *given = values_of("bincount", x, *([] if weights is None else [weights]))
    if length is None:
        largest = _known("bincount", reduce_max(detached(labels), (0,), False), x, "length").item() if x.size else -1
        dims = rules.found("bincount", max(int(largest) + 1, operator.index(minlength)))
    places = positions_in("bincount", labels, dims[0], wrap=False)
    terms = given[0] if given else full(labels.shape, 1, INDEX)
    if terms.dtype == op.BOOL:
        raise DtypeError(wrong_family("the weights of bincount", bool_, Number))
    wide = op.cast(terms, np.result_type(op.widen(terms).dtype, np.float64) if terms.dtype in INEXACT else INDEX)
    totals = scatter(full(sizes_of(dims), 0, wide.dtype), wide, places, accumulate=True)
    return result(narrowed(totals, terms.dtype), dims, x)
