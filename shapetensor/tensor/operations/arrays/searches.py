"""Positions among sorted numbers, and the values between two of them."""

from collections.abc import Callable
from typing import Literal

from ....dtypes import Float, Real, f64, i64
from ....primitives import elementwise as op
from ....primitives.addresses import along
from ....primitives.indexing import INDEX, gather, refusal
from ....primitives.layout import broadcast, full, move_axis, permute, reshape
from ....primitives.reductions import reduced_shape, term_count
from ....primitives.sorts import in_sorted_order
from ....primitives.values import Sizes, Value, detached, double
from ....shapes.axes import positions
from ....shapes.dims import Axes
from ....shapes.options import one_of
from ....shapes.rules import searches as rules
from ....shapes.rules.reductions import reduce_nonempty
from ...declaration import Data, operation
from ...operands import kept, number, operands, shape_of, sizes_of, tensor_shape, values_of
from ...tensor import AnyTensor, Tensor, result

# Where each method of `quantile` moves a place that lies between two ranks.
_METHODS: dict[str, Callable[[Value], Value]] = {
    "linear": lambda place: place,
    "lower": op.floor,
    "higher": op.ceil,
    "nearest": op.rint,
    "midpoint": lambda place: (op.floor(place) + op.ceil(place)) * 0.5,
}
_refuse_share = refusal(ValueError, "the q of quantile is from 0 to 1")


def count_before(rows: Value, wanted: Value, with_equal: bool) -> Value:
    """How many elements of a sorted row are below each wanted one, by a binary search. NaN is the largest."""

    def is_before(places: Value) -> Value:
        met = gather(rows, places) if rows.ndim == 1 else gather(rows, *along(rows, places, rows.ndim - 1))
        return (met <= wanted) | (wanted != wanted) if with_equal else ~(met >= wanted) & (met == met)

    first, length = full(wanted.shape, 0, INDEX), rows.shape[-1]
    while length > 1:
        middle = op.add(first, length // 2)
        first, length = op.select(is_before(middle), middle, first), length - length // 2
    return first + op.cast(is_before(first), INDEX) if length > 0 else first


def _between(low: Value, high: Value, share: Value) -> Value:
    """That share of the way from one to the other. It is exact at both ends, and where the two are equal."""
    gap = high - low
    from_nearer = op.where(share < 0.5, low + share * gap, high - (1 - share) * gap)
    return op.where(op.is_finite(gap), from_nearer, _weighted(low, 1 - share) + _weighted(high, share))


def _weighted(x: Value, weight: Value) -> Value:
    return op.where(weight == 0, 0, x) * weight


@operation(rules.searchsorted, accepts=Real, dtype=i64, taped=False, exposure="both")
def searchsorted(x: AnyTensor, v: AnyTensor | float, side: Literal["left", "right"] = "left") -> AnyTensor:
    """Where each of `v` would go in the sorted `x`: before its equals, or with "right" after them.

    If `x` has several rows, `v` has a row for each.

    >>> dev.tensor([1, 3, 3, 7]).searchsorted(dev.tensor([3, 8])).tolist()
    [1, 4]
    """
    one_of("the side of searchsorted", side, "left", "right")
    dims, (_, values) = rules.searchsorted(x.shape, shape_of(v)), operands("searchsorted", x, v)
    rows, wanted = map(detached, values)
    return result(count_before(rows, wanted, side == "right"), dims, x)


@operation(rules.interp, accepts=Float, exposure="function")
def interp(
    x: AnyTensor | float,
    xp: AnyTensor,
    fp: AnyTensor,
    left: AnyTensor | float | None = None,
    right: AnyTensor | float | None = None,
) -> AnyTensor:
    """The piecewise linear function through the points `(xp, fp)`, at `x`. `xp` must rise.

    Beyond the ends it is `left` and `right`, by default the first and the last of `fp`.

    >>> st.interp(dev.tensor([0.5, 9.0]), dev.tensor([0.0, 1.0]), dev.tensor([10.0, 20.0])).tolist()
    [15.0, 20.0]
    """
    dims = rules.interp(
        shape_of(x), tensor_shape("interp", xp), tensor_shape("interp", fp), shape_of(left), shape_of(right)
    )
    lead, values = operands("interp", x, xp, fp, *(end for end in (left, right) if end is not None))
    at, knots, heights, *ends = map(op.widen, values)
    zero, last = (number("interp", place, INDEX) for place in (0, knots.shape[0] - 1))
    passed = count_before(detached(knots), detached(at), with_equal=True)
    low = op.maximum(op.minimum(passed, last) - 1, zero)
    high = op.minimum(low + 1, last)
    start, stop = gather(knots, low), gather(knots, high)
    share = op.where((start == stop) & (at == stop), 1, (at - start) / (stop - start))
    found = _between(gather(heights, low), gather(heights, high), share)
    found = op.where(at < start, gather(heights, zero) if left is None else ends[0], found)
    found = op.where(at > stop, gather(heights, last) if right is None else ends[-1], found)
    return result(broadcast(op.cast(found, values[0].dtype), sizes_of(dims)), dims, lead)


def _quantiles(x: Value, shares: Value, axes: Sizes, method: str) -> Value:
    """With the axes of the shares in front, and without those that are ranked."""
    others, count = reduced_shape(x.shape, axes, False), term_count(x.shape, axes)
    rows = reshape(permute(x, [*(axis for axis in range(x.ndim) if axis not in axes), *axes]), (*others, count))
    ranked, last = move_axis(in_sorted_order(rows, descending=False), -1, 0), number("quantile", count - 1, INDEX)
    place = _METHODS[method](shares * op.cast(last, shares.dtype))
    low = op.maximum(op.minimum(op.cast(place, INDEX), last - 1), op.constant(0, INDEX))
    share = reshape(place - op.cast(low, place.dtype), (*shares.shape, *(1,) * len(others)))
    below, above, largest = (op.widen(gather(ranked, rank)) for rank in (low, op.minimum(low + 1, last), last))
    found = _between(below, above, op.cast(share, below.dtype))
    return op.cast(op.where(largest == largest, found, largest), x.dtype)


@operation(reduce_nonempty, accepts=Float)
def median(x: AnyTensor, axis: Axes = None, *, keepdims: bool = False) -> AnyTensor:
    """The middle element in sorted order, or the mean of the middle two; NaN if any is.

    >>> dev.tensor([4.0, 1.0, 9.0, 2.0]).median().item()
    3.0
    """
    dims = reduce_nonempty("median", x.shape, axis, keepdims)
    return result(
        reshape(_quantiles(x._value, double(0.5), positions(x.shape, axis), "linear"), sizes_of(dims)), dims, x
    )


@operation(rules.quantile, accepts=Float)
def quantile(
    x: AnyTensor,
    q: Data,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    method: Literal["linear", "lower", "higher", "nearest", "midpoint"] = "linear",
) -> AnyTensor:
    """The value below which a share `q` of the elements lies; NaN if any is. `method` chooses between two of them.

    `q` is a number from 0 to 1, or a list or a tensor of them, whose axes come first in the result.

    >>> dev.tensor([0.0, 10.0, 20.0]).quantile([0.25, 1.0]).tolist()
    [5.0, 20.0]
    """
    one_of("the method of quantile", method, *_METHODS)
    wanted = q if isinstance(q, Tensor) else x.device.tensor(q, dtype=f64)
    dims, (value, shares) = rules.quantile(x.shape, wanted.shape, axis, keepdims), values_of("quantile", x, wanted)
    shares = op.cast(shares, f64.numpy)
    shares = shares + op.cast(kept(_refuse_share(~((shares >= 0) & (shares <= 1)))), f64.numpy)
    return result(reshape(_quantiles(value, shares, positions(x.shape, axis), method), sizes_of(dims)), dims, x)
