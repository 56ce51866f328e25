"""The batching rules of loops and branches.

Where elements part ways, all take every step and each keeps what is its own. So that a step which is not its own can
neither raise nor run for ever, an element there repeats one that is known to be taken.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ..graph.control import cond, groups, scan, while_
from ..graph.graph import Graph
from ..primitives.elementwise import BOOL, select
from ..primitives.indexing import check_index, gather, scatter, scatter_extreme
from ..primitives.layout import full, iota, move_axis, reshape
from ..primitives.primitive import Kind, pick
from ..primitives.reductions import reduce_max, reduce_min
from ..primitives.transfer import moved
from ..primitives.values import Node, Term, Value, as_node, placeholder
from .batch import Step, batches, for_each
from .rewrite import batched_roots, graph_of, inputs_for

# A derivative runs its function's loops again. Given the same bodies, the compiler sees that they are the same.
_remembered = lru_cache(maxsize=64)


def _needs_care(graph: Graph) -> bool:
    """Whether it could do harm with inputs that it was never meant to get."""
    primitives = {node.primitive for node in graph.nodes() if node.primitive is not None}
    indexing = (check_index, gather, scatter, scatter_extreme)
    return any(one.kind is Kind.EXTERNAL or one in indexing for one in primitives - {pick})


def _any(flags: Value) -> Value:
    return reduce_max(flags, (0,), False)


def _where(flags: Value, value: Value, other: Term, element: Node) -> Value:
    """For each element, one of two mapped or shared values."""
    return select(reshape(flags, (flags.size, *[1] * element.ndim)), value, other)


def _repeating(flags: Value, operands: Sequence[Value], mapped: Sequence[bool]) -> list[Value]:
    """The operands, in which each element without a flag is a copy of the first that has one."""
    numbers = iota(flags.size)
    sources = select(flags, numbers, reduce_min(select(flags, numbers, np.int64(flags.size - 1)), (0,), False))
    return [gather(operand, sources) if is_mapped else operand for operand, is_mapped in zip(operands, mapped)]


def _active(step: Step) -> list[Value]:
    """The further operand by which a graph learns which elements are active, if not all are."""
    return [] if step.active is None else [step.active]


def _rewritten(graph: Graph, mapped: Sequence[bool], size: int, masked: bool) -> tuple[list[Node], list[Value]]:
    """New inputs, which if it is `masked` end with the `_active` one, and what the roots become."""
    inputs = inputs_for(graph, mapped, size)
    active = placeholder((size,), BOOL, graph) if masked else None
    return inputs if active is None else [*inputs, active], batched_roots(graph, inputs, size, active)


def _are_mapped(roots: Sequence[Value], outputs: Sequence[Node]) -> list[bool]:
    return [root.ndim > output.ndim for root, output in zip(roots, outputs)]


def _stretched(values: Sequence[Value], elements: Sequence[Node], mapped: Sequence[bool], size: int) -> list[Value]:
    """The values, of which the first are made mapped where that is asked."""
    first = [for_each(one, like, size) if wanted else one for one, like, wanted in zip(values, elements, mapped)]
    return [*first, *values[len(first) :]]


@_remembered
def _in_step(body: Graph, mapped: tuple[bool, ...], carries: int, size: int, masked: bool) -> Graph:
    """The body of a loop in which all elements take the same rounds. A carry is mapped if any round makes it so."""
    inputs, roots = _rewritten(body, mapped, size, masked)
    carried = [before or after for before, after in zip(mapped[:carries], _are_mapped(roots, body.outputs))]
    if carried != list(mapped[:carries]):
        return _in_step(body, (*carried, *mapped[carries:]), carries, size, masked)
    return graph_of(body, inputs, _stretched(roots, body.outputs, carried, size))


@batches(scan, while_)
def _loop(step: Step) -> Any:
    body, carries, stacked = (step.node.params[name] for name in ("body", "carries", "stacked"))
    new = _in_step(body, tuple(step.mapped), carries, step.size, step.active is not None)
    mapped = _are_mapped(new.outputs, body.outputs)
    if step.node.primitive is while_ and mapped[0]:
        found: Any = _while_apart(step)
        mapped = [True] * len(found)
    else:
        operands = _stretched(step.operands, body.inputs, mapped[:carries], step.size)
        first, xs, shared = groups(operands, carries, stacked)
        xs = [move_axis(x, 0, 1) if is_mapped else x for x, is_mapped in zip(xs, step.mapped[carries:])]
        found = step.again(*first, *xs, *shared, *_active(step), body=new)
    ys = [move_axis(y, 1, 0) if is_mapped else y for y, is_mapped in zip(found[carries:], mapped[carries:])]
    return (*found[:carries], *ys)


def _while_apart(step: Step) -> Sequence[Value]:
    """A `while_` that goes on until the last element has finished."""
    body, carries = step.node.params["body"], step.node.params["carries"]
    first, shared, mapped = step.whole()[:carries], step.operands[carries:], step.mapped[carries:]
    again: list[Value] = []
    if _needs_care(body):
        again, shared = _repeating(first[0], first, [True] * carries), _repeating(first[0], shared, mapped)
    new = _apart(body, (*[True] * carries, *mapped), carries, step.size, step.active is not None)
    found: Any = step.again(
        _any(first[0]), *first, *again, *shared, *_active(step), body=new, carries=1 + carries + len(again)
    )
    return (*found[1 : 1 + carries], *found[1 + carries + len(again) :])


@_remembered
def _apart(body: Graph, mapped: tuple[bool, ...], carries: int, size: int, masked: bool) -> Graph:
    """Its body. That carries whether any element goes on, the results so far, and if it needs care its own
    inputs: for an element that has finished, those of its last round."""
    inputs, is_careful = inputs_for(body, mapped, size), _needs_care(body)
    results = inputs_for(body, mapped, size)[:carries] if is_careful else inputs[:carries]
    going = results[0]
    outer = [placeholder((size,), BOOL, body)] * masked
    roots = batched_roots(body, inputs, size, going & outer[0] if masked else going)
    new = [_where(going, root, old, like) for root, old, like in zip(roots, results, body.outputs)]
    again = [_where(new[0], root, old, like) for root, old, like in zip(roots, inputs[:carries], body.outputs)]
    ys = [_where(going, y, np.zeros((), y.dtype), like) for y, like in zip(roots[carries:], body.outputs[carries:])]
    outputs = [_any(new[0]), *new, *again * is_careful, *ys]
    arguments = [placeholder((), BOOL, body, None, going.backend), *results * is_careful, *inputs, *outer]
    return graph_of(body, arguments, [*outputs, *roots[len(body.outputs) :]])


@_remembered
def _alike(branches: tuple[Graph, Graph], mapped: tuple[bool, ...], size: int, masked: bool) -> dict[str, Graph]:
    """The params of a `cond` in which all elements go one way. An output is mapped if either graph makes it so."""
    rewritten = [_rewritten(branch, mapped, size, masked) for branch in branches]
    outputs = branches[0].outputs
    either = list(map(any, zip(*(_are_mapped(roots, outputs) for _, roots in rewritten))))
    return {
        name: graph_of(branch, inputs, _stretched(roots, outputs, either, size))
        for name, branch, (inputs, roots) in zip(("if_true", "if_false"), branches, rewritten)
    }


@_remembered
def _zeros_for(branch: Graph) -> Graph:
    return Graph(branch.inputs, [as_node(moved(full(y.shape, 0, y.dtype), y.backend)) for y in branch.outputs])


@batches(cond)
def _cond(step: Step) -> Any:
    (predicate, *operands), mapped = step.operands, tuple(step.mapped[1:])
    branches = step.node.params["if_true"], step.node.params["if_false"]
    if not step.mapped[0]:
        graphs = _alike(branches, mapped, step.size, step.active is not None)
        return cond(predicate, *operands, *_active(step), **graphs)

    def taken(branch: Graph, flags: Value) -> Sequence[Value]:
        if not _needs_care(branch):
            return batched_roots(branch, operands, step.size)
        active = flags if step.active is None else flags & step.active
        graphs = _alike((branch, _zeros_for(branch)), mapped, step.size, True)
        found: Sequence[Value] = cond(_any(flags), *_repeating(flags, operands, mapped), active, **graphs)
        return found

    results = zip(taken(branches[0], predicate), taken(branches[1], ~predicate), branches[0].outputs)
    return tuple([_where(predicate, *result) for result in results])
