"""Derivatives of the reductions."""

from ...primitives import reductions as op
from ...primitives.elementwise import cast, chain, exp, minimum, where, widen
from ...primitives.layout import broadcast, concatenate, expand, full, narrow, permute, reshape
from ...primitives.reductions import reduce_sum, reduced_shape, term_count
from ...primitives.softmax import log_probabilities, probabilities, through_softmax
from ...primitives.values import Sizes, Value
from ...shapes.varying import interval, varies
from ..tape import derivative
from .elementwise import times


def _sum(g: Value, out: Value, x: Value, axes: Sizes, keep: bool) -> Value:
    return expand(g, x.shape, axes)


def _mean(g: Value, out: Value, x: Value, axes: Sizes, keep: bool) -> Value:
    shape = x.shape
    return expand(op.shared_out(g, term_count(shape, axes)), shape, axes)


def _extreme(g: Value, out: Value, x: Value, axes: Sizes, keep: bool, members: Value | None = None) -> Value:
    kept = reduced_shape(x.shape, axes, True)
    chosen = (x == reshape(out, kept)) | (x != x)
    share = widen(reshape(g, kept))
    ties = reduce_sum(cast(chosen, share.dtype), axes=axes, keep=True)
    if members is not None:  # padding ties only where everything does
        ties = minimum(ties, reshape(broadcast(cast(members, ties.dtype), out.shape), kept))
    return where(chosen, share / ties, 0)


def _product(g: Value, out: Value, x: Value, axes: Sizes, keep: bool) -> Value:
    order = [axis for axis in range(x.ndim) if axis not in axes] + list(axes)
    moved = permute(widen(x), order)
    rows = reshape(moved, (out.size, term_count(x.shape, axes)))
    others = reshape(_product_of_the_others(rows), moved.shape)
    spread = expand(widen(g), x.shape, axes)
    return times(spread, permute(others, [order.index(axis) for axis in range(x.ndim)]))


def _product_of_the_others(rows: Value) -> Value:
    """For each element, the product of the rest of its row: by halving, so that nothing is divided by."""
    count, length = rows.shape
    if length <= 1:
        return full(rows.shape, 1, rows.dtype)
    half, odd = (length + 1) // 2, -length % 2
    even = concatenate([rows, full((count, odd), 1, rows.dtype)], 1) if varies(odd) or odd else rows
    left, right = narrow(even, 1, interval(0, half)), narrow(even, 1, interval(half, 2 * half))
    rest = broadcast(_product_of_the_others(left * right), left.shape)
    return narrow(concatenate([rest * right, rest * left], 1), 1, interval(0, length))


derivative(op.reduce_sum, _sum)
derivative(op.reduce_mean, _mean)
derivative(op.reduce_max, _extreme)
derivative(op.reduce_min, _extreme)
derivative(op.padded_extreme, lambda g, out, x, members, fold, axes: _extreme(g, out, x, axes, False, members), None)
derivative(op.reduce_product, _product)
derivative(probabilities, lambda g, out, x, axes: through_softmax(chain(g, out), out, axes))
derivative(log_probabilities, lambda g, out, x, axes: through_softmax(g, exp(out), axes))
