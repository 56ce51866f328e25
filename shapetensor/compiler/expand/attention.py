"""Attention's forms. Long sequences go by blocks of queries, so that the score matrix is never whole."""

from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any, NamedTuple

from ...compounds.attention import attend, attend_backward, batched
from ...compounds.compound import Compound, Formula
from ...primitives.contraction import contract
from ...primitives.layout import Region, concatenate, embed, fresh, full, narrow, sliced, whole
from ...primitives.values import Node, Sizes, Value, detached

# More scores than this are computed for `BLOCK` queries at a time.
MOST_SCORES = 1 << 24
BLOCK = 256


class _Block(NamedTuple):
    """Some queries, and the keys that any of them can see."""

    queries: range
    keys: range

    def rows(self, x: Value, earlier: Sequence[Value]) -> Value:
        """These queries' rows. Work on them waits for the earlier values, and is shared with no other work."""
        x = narrow(x, x.ndim - 2, self.queries)
        for value in earlier:
            x = fresh(x, detached(value))
        return x

    def regions(self, key: Value, value: Value, *masks: Value) -> Iterator[Region]:
        """What these queries read of each."""
        for *leading, _, features in (whole(key.shape), whole(value.shape)):
            yield *leading, self.keys, features
        for *leading, rows, columns in (whole(mask.shape) for mask in masks):
            yield *leading, rows if len(rows) == 1 else self.queries, columns if len(columns) == 1 else self.keys

    def parts(self, *others: Value) -> list[Value]:
        return [sliced(other, region=region) for other, region in zip(others, self.regions(*others))]


def _blocks(queries: int, keys: int, causal: bool) -> Iterator[_Block]:
    for start in range(0, queries, BLOCK):
        stop = min(start + BLOCK, queries)
        yield _Block(range(start, stop), range(max(stop + keys - queries, 0) if causal else keys))


def _forward(query: Value, seeds: Value, key: Value, value: Value, *masks: Value, **settings: Any) -> Any:
    others, outputs = (key, value, *masks), list[Value]()
    for block in _blocks(query.shape[-2], key.shape[-2], settings["causal"]):
        operands = block.rows(query, outputs[-1:]), block.rows(seeds, []), *block.parts(*others)
        outputs.append(attend.kernel(*operands, **settings)[0])
    # `_backward` does not read the by-products, so they are never computed.
    return concatenate(outputs, query.ndim - 2), *attend.kernel(query, seeds, *others, **settings)[1:]


def _backward(g: Value, _: Value, __: Value, *operands: Value, learnt: Sizes, **settings: Any) -> Any:
    query, seeds, key, value, *masks = operands
    others, to_queries = (batched(key, query), batched(value, query), *masks), list[Value]()
    summed = (*others[:2], *[masks[index] for index in learnt])
    totals = [full(one.shape, 0, others[0].dtype) for one in summed]
    for block in _blocks(query.shape[-2], key.shape[-2], settings["causal"]):
        earlier = [to_queries[-1], *totals] if to_queries else [g]
        parts = block.rows(query, earlier), block.rows(seeds, earlier), *block.parts(*others)
        _, *again = attend.kernel(*parts, **settings)
        given = block.rows(g, earlier), again[0], again[-1], *parts
        to_query, *shares = attend_backward.kernel(*given, learnt=learnt, **settings)
        placed = zip(totals, shares, block.regions(*summed))
        totals = [total + embed(share, region, total.shape) for total, share, region in placed]
        to_queries.append(to_query)
    return concatenate(to_queries, query.ndim - 2), *totals


def _is_long(scores: Sizes) -> bool:
    return scores[-2] > BLOCK and prod(scores) > MOST_SCORES


def forward_form(query: Value, seeds: Value, key: Value, *_: Value, **__: Any) -> Formula | None:
    """`attend` by blocks, if there are many scores."""
    return _forward if _is_long((*query.shape[:-1], key.shape[-2])) else None


def backward_form(g: Value, weights: Value, *_: Value, **__: Any) -> Formula | None:
    """`attend_backward` by the same blocks, each of which computes its weights again."""
    return _backward if _is_long(weights.shape) else None


def in_triangles(compound: Compound, form: Callable[..., Formula | None]) -> Callable[..., Formula | None]:
    """A form whose products, if it is causal, are told that no query needs a later key. It has no derivative."""

    def formula(*operands: Value, **settings: Any) -> Any:
        results = (form(*operands, **settings) or compound.kernel)(*operands, **settings)
        unvisited, seen = list(results), set(map(id, operands))
        while unvisited:
            if type(node := unvisited.pop()) is Node and id(node) not in seen:
                seen.add(id(node))
                unvisited += node.operands
                if node.primitive is contract:
                    node.params = {**node.params, "lower": "qk"}
        return results

    return lambda *operands, **settings: formula if settings["causal"] else form(*operands, **settings)
