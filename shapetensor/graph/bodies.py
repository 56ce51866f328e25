"""Making the node of a loop or a branch, with graphs that hold no elements, so that equal ones are one object."""

from collections.abc import Hashable, Sequence

import numpy as np

from ..primitives.observers import OBSERVERS, following, observed
from ..primitives.values import SIZED, Node, Operation, Value, as_node, leaf, placeholder
from .answers import calls_back
from .control import cond, graphs_in
from .graph import Graph, applied
from .tracer import CONTEXT, JitError, slot
from .verifier import verified


def loop_node(
    primitive: Operation, body: Graph, operands: Sequence[Value], carries: int, length: int | None, reverse: bool
) -> list[Node]:
    """The results of a `scan` or a `while_`. Its rank shows an operand to be stacked."""
    [body], operands = _closed([body], operands, carries)
    stacked = sum(x.ndim > row.ndim for x, row in zip(operands, body.inputs))
    params = {"body": body, "carries": carries, "stacked": stacked, "length": length, "reverse": reverse}
    return list(primitive.node(operands, params))


def branch_node(predicate: Value, if_true: Graph, if_false: Graph, operands: Sequence[Value]) -> list[Node]:
    """The results of a `cond`."""
    graphs, operands = _closed([if_true, if_false], operands, 0)
    return list(cond.node([as_node(predicate), *operands], {"if_true": graphs[0], "if_false": graphs[1]}))


def started(results: list[Node]) -> Sequence[Value]:
    """Those results, computed if that is little work. In a trace, a node that has effects is kept for each call."""
    node, capture = results[0].operands[0], CONTEXT.capture
    if capture is not None and capture.token is not None and any(one.effects for one in graphs_in(node.params)):
        for one in (node, *results):
            one.trace = capture.token if one.trace in (None, SIZED) else one.trace
        for one in results if calls_back(node) else results[:1]:
            capture.keep(one)
    if node.trace is not None:
        return results
    found: Sequence[Value] = applied(node, list(node.operands))
    return found


def _closed(graphs: list[Graph], operands: Sequence[Value], fixed: int) -> tuple[list[Graph], list[Value]]:
    """Graphs of the same operands, with their constants as further ones. After the first `fixed`, none is unread.

    A graph without outputs gets one, since it is only through a result that a node can be kept.
    """
    nodes = [graph.fixed() for graph in graphs]
    kept = sorted(set(range(fixed)).union(*(graph.read_inputs() for graph in graphs)))
    constants = {_identity(node): node for own in nodes for node in own}

    def closed(graph: Graph, read: list[Node]) -> Graph:
        token, old = object(), [graph.inputs[position] for position in kept]
        inputs = [placeholder(x.shape, x.dtype, token, None, x.backend) for x in (*old, *constants.values())]
        new, lifted = dict(zip(map(id, old), inputs)), dict(zip(constants, inputs[len(old) :]))
        new |= {id(node): lifted[_identity(node)] for node in read}
        own = [node for node in graph.nodes() if node.trace is not SIZED]
        for node in following(own):
            if node.primitive is not None:
                new[id(node)] = node.with_operands([new[id(x)] for x in node.operands])
        outputs = [new[id(node)] for node in graph.outputs] or [leaf(np.array(False))]
        copy = verified(Graph(inputs, outputs, effects=[new[id(node)] for node in graph.effects]))
        first = slot(Graph, len(inputs), copy.structure()[0], observed("body", tuple, own) if OBSERVERS else ())
        first[:] = first or [copy]
        found: Graph = first[0]
        return found

    given: list[Value] = [as_node(operands[position]) for position in kept]
    return list(map(closed, graphs, nodes)), [*given, *constants.values()]


def _identity(constant: Node) -> Hashable:
    if constant.trace is SIZED:
        return id(constant)
    if constant.array is None:
        raise JitError("a tensor from a trace that has ended was used: return it from that function instead")
    is_number = not constant.shape and constant.backend is None
    return (constant.dtype, constant.array.tobytes()) if is_number else id(constant.array)
