"""Attention on values of (..., time, features).

The queries are already scaled. `seeds` is a column with a random key for each, for dropout. Masks have at least two
axes, and are boolean or floats to add. With a `precision`, the factors that arise inside are rounded to it.
"""

from collections.abc import Sequence
from math import inf

from ..primitives import elementwise as op
from ..primitives.contraction import contract, rounded
from ..primitives.layout import broadcast, iota, reshape
from ..primitives.random_words import thinned, words
from ..primitives.reductions import reduce_sum
from ..primitives.softmax import probabilities, through_softmax
from ..primitives.values import NumpyDtype, Sizes, Value
from .compound import Compound


def batched(x: Value, like: Value) -> Value:
    """Matrices in at least `f32`, with the leading axes of others."""
    return broadcast(op.widen(x), like.shape[:-2] + x.shape[-2:])


def at_precision(precision: NumpyDtype | None, x: Value) -> Value:
    return x if precision is None else rounded(x, precision)


def multiplied(first: Value, second: Value, left: str, right: str, output: str) -> Value:
    batch = "abcdef"[: first.ndim - 2]
    return contract(op.widen(first), batched(second, first), spec=f"{batch}{left},{batch}{right}->{batch}{output}")


def masked(scores: Value, masks: Sequence[Value]) -> Value:
    for mask in masks:
        scores = op.where(mask, scores, -inf) if mask.dtype == op.BOOL else scores + op.widen(mask)
    return scores


@Compound
def attend(
    query: Value,
    seeds: Value,
    key: Value,
    value: Value,
    *masks: Value,
    causal: bool,
    dropout: float,
    precision: NumpyDtype | None,
) -> tuple[Value, ...]:
    """softmax(query @ key.T, masked) @ value. The by-products are that softmax, and what dropout leaves."""
    scores = multiplied(query, key, "qe", "ke", "qk")
    queries, keys = scores.shape[-2:]
    if causal and queries > 1:  # the last query sees the last key
        last_seen = reshape(op.add(iota(queries, "int32"), keys - queries), (queries, 1))
        masks = (*masks, broadcast(iota(keys, "int32"), (queries, keys)) <= last_seen)
    weights = at_precision(precision, probabilities(masked(scores, masks), axes=(scores.ndim - 1,)))
    kept = at_precision(precision, thinned(weights, dropout, words(seeds, keys))) if dropout else weights
    output = op.cast(multiplied(kept, value, "qk", "kv", "qv"), value.dtype)
    return (output, weights, kept) if dropout else (output, weights)


@Compound
def attend_backward(
    g: Value,
    weights: Value,
    kept: Value,
    query: Value,
    seeds: Value,
    key: Value,
    value: Value,
    *masks: Value,
    learnt: Sizes,
    precision: NumpyDtype | None,
    **settings: object,
) -> tuple[Value, ...]:
    """From the cotangent of `attend`'s output to those of the query, the key, the value, and the `learnt` masks.

    It has all of `attend`'s operands and params, so that another form of it can do without the by-products.
    """
    to_kept, to_value = multiplied(g, value, "qv", "kv", "qk"), multiplied(kept, g, "qk", "qv", "kv")
    to_scores = through_softmax(op.chain(to_kept, kept), weights, (weights.ndim - 1,))
    factor = at_precision(precision, to_scores)
    to_query = multiplied(factor, key, "qk", "ke", "qe")
    to_key = multiplied(query, factor, "qe", "qk", "ke")
    return to_query, to_key, to_value, *[_summed_to(to_scores, masks[index]) for index in learnt]


def _summed_to(x: Value, like: Value) -> Value:
    sizes = (1,) * (x.ndim - like.ndim) + like.shape
    return reshape(reduce_sum(x, tuple([axis for axis, size in enumerate(sizes) if size == 1]), True), like.shape)
