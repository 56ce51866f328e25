"""Attention of a few queries to many keys, as a loop that ends with the last key that its masks show.

So a step of decoding pays for the part of its cache that is filled. Each round takes a block of keys, and rescales
what the earlier rounds have added up to the highest score so far.
"""

from collections.abc import Sequence
from functools import partial, reduce
from math import inf
from typing import Any

from ....compounds.attention import at_precision, attend, masked, multiplied
from ....graph.control import Control, graphs_in, while_
from ....graph.graph import Graph
from ....primitives import elementwise as op
from ....primitives.layout import full, iota, move_axis, narrow, reshape
from ....primitives.primitive import pick
from ....primitives.quiet import QUIET
from ....primitives.reductions import reduce_max, reduce_sum
from ....primitives.softmax import finite_max, held_finite
from ....primitives.values import Node, NumpyDtype, Value, as_node, placeholder
from ....shapes.varying import varies

_BLOCK = 256  # keys
_KEYS_PER_QUERY = 4  # at least. With more queries, as in a padded batch, most keys are likely to be seen


def up_to_last_seen(graph: Graph) -> Graph:
    """The same function with such loops, also inside its own. A derivative would need all the weights at once."""
    nodes = graph.nodes()
    differentiated = {id(node.operands[0]) for node in nodes if node.primitive is pick and node.params["index"]}

    def rule(node: Node, operands: list[Any]) -> Any:
        if node.primitive is pick and type(operands[0]) is list:
            return operands[0][0]
        if isinstance(node.primitive, Control):
            params = {name: up_to_last_seen(one) if type(one) is Graph else one for name, one in node.params.items()}
            return Node(node.primitive, tuple(operands), params, node.shape, node.dtype)
        if _suits(node) and id(node) not in differentiated:
            return [as_node(_by_blocks(*operands, precision=node.params["precision"]))]
        return node.with_operands(operands)

    if not graph.specialize or not _has_any(graph):
        return graph
    return graph.with_roots(iter(QUIET.copy().run(graph.rewritten, graph.arguments, rule)))


def _has_any(graph: Graph) -> bool:
    return any(_suits(node) or any(map(_has_any, graphs_in(node.params))) for node in graph.nodes())


def _suits(node: Node) -> bool:
    if node.primitive is not attend or node.params["dropout"]:
        return False
    query, _, key, value, *masks = node.operands
    queries, keys = query.shape[-2], key.shape[-2]
    if not masks or varies(keys) or keys < 2 * _BLOCK or queries * _KEYS_PER_QUERY > keys:
        return False
    is_plain = not node.params["causal"] or queries == 1
    return is_plain and all(one.size for one in (query, value)) and all(mask.shape[-1] == keys for mask in masks)


def _seen(mask: Value) -> Value:
    """How many keys there are up to the last that any query sees."""
    shown = mask if mask.dtype == op.BOOL else mask != -inf
    counts = op.where(shown, iota(mask.shape[-1], "int32") + 1, 0)
    return reduce_max(counts, tuple(range(mask.ndim)), False)


def _before_conversions(x: Node) -> tuple[Node, list[NumpyDtype]]:
    """What was converted to give a value, and to which dtypes. That too is left to each round."""
    if x.primitive is not op.convert:
        return x, []
    source, dtypes = _before_conversions(x.operands[0])
    return source, [*dtypes, x.dtype]


def _by_blocks(query: Node, _: Node, *others: Node, precision: NumpyDtype | None) -> Value:
    sources, conversions = zip(*map(_before_conversions, others))
    axes = [one.ndim - (2 if place < 2 else 1) for place, one in enumerate(others)]  # along which the keys lie
    keys = others[0].shape[-2]
    rounds, first = divmod(keys, _BLOCK)

    def step(query: Value, totals: Sequence[Value], parts: Sequence[Value]) -> list[Value]:
        return _with_block(query, totals, *map(partial(reduce, op.cast), conversions, parts), precision=precision)

    def in_blocks(x: Value, axis: int) -> Value:
        shape = (*x.shape[:axis], rounds, _BLOCK, *x.shape[axis + 1 :])
        return move_axis(reshape(narrow(x, axis, range(first, keys)), shape), axis, 0)

    column, shape = (*query.shape[:-1], 1), (*query.shape[:-1], others[1].shape[-1])
    totals = [held_finite(full(column, -inf, query.dtype)), full(column, 0, query.dtype), full(shape, 0, query.dtype)]
    if first:
        totals = step(query, totals, [narrow(x, axis, range(first)) for x, axis in zip(sources, axes)])
    left = reduce(op.minimum, map(_seen, others[2:])) - first
    carried, blocks = [left > 0, left, *totals], [*map(in_blocks, sources, axes)]

    inputs = [placeholder(x.shape, x.dtype, blocks) for x in carried]
    inputs += [placeholder(x.shape[1:], x.dtype, blocks) for x in blocks]
    shared = op.cast(query, query.dtype if precision is None else precision)  # it is rounded already
    inputs.append(placeholder(shared.shape, shared.dtype, blocks))
    later = inputs[1] - _BLOCK
    outputs = [later > 0, later, *step(op.widen(inputs[-1]), inputs[2:5], inputs[5:-1])]
    body, counts = Graph(inputs, list(map(as_node, outputs))), {"carries": len(carried), "stacked": len(blocks)}
    params = {"body": body, **counts, "length": rounds, "reverse": False, "brief": True}
    *_, total, sums = while_.node([*carried, *blocks, shared], params)
    return op.cast(sums / op.maximum(total, op.scalar(1e-30, total)), others[1].dtype)


def _with_block(
    query: Value, totals: Sequence[Value], key: Value, value: Value, *masks: Value, precision: NumpyDtype | None
) -> list[Value]:
    """The highest score, the sum of the weights and that of the weighted values, after some more keys."""
    (peak, total, sums), last = totals, (query.ndim - 1,)
    scores = masked(multiplied(query, key, "qe", "ke", "qk"), masks)
    highest = op.maximum(peak, finite_max(scores, last))
    weights, fading = at_precision(precision, op.exp(scores - highest)), op.exp(peak - highest)
    mixed = multiplied(weights, value, "qk", "kv", "qv")
    return [highest, total * fading + reduce_sum(weights, last, True), sums * fading + mixed]
