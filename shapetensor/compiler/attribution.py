"""How much arithmetic a node stands for, and which nodes each step of a plan computes."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from math import prod

from ..graph.control import Control, graphs_in
from ..graph.graph import Graph, in_order
from ..primitives.contraction import contract, label_sizes
from ..primitives.observers import follows_kernels
from ..primitives.primitive import Kind, pick
from ..primitives.values import Node, placeholder
from .expand import expanded
from .ir import Step


def arithmetic(node: Node) -> int:
    """The operations on numbers in a node's formula, whichever form computes it. A loop without a limit runs once."""
    primitive = node.primitive
    if primitive is None:
        return 0
    if primitive is contract:
        return 2 * prod(label_sizes(node.operands[0], node.operands[1], node.params["spec"]).values())
    if primitive.kind is Kind.COMPOUND:
        inputs = [placeholder(one.shape, one.dtype, node) for one in node.operands]
        found = primitive.node(inputs, node.params)
        return _in_graph(expanded(Graph(inputs, found if type(found) is tuple else [found]), {}))
    if isinstance(primitive, Control):
        return sum(count for _, count in arithmetic_in([node]))
    if primitive.kind is Kind.REDUCTION:
        return node.operands[0].size
    return node.size if primitive.kind is Kind.ELEMENTWISE else 0


def arithmetic_in(nodes: Iterable[Node]) -> Iterator[tuple[Node, int]]:
    """Each node with its `arithmetic`. For a loop, those of its body, and for a branch, those of the dearer side."""
    for node in nodes:
        if isinstance(node.primitive, Control):
            rounds, graphs = node.params.get("length"), list(graphs_in(node.params))
            inner = arithmetic_in((max(graphs, key=_in_graph) if graphs[1:] else graphs[0]).nodes())
            yield from ((one, count * (1 if rounds is None else rounds)) for one, count in inner)
        elif count := arithmetic(node):
            yield node, count


def _in_graph(graph: Graph) -> int:
    return sum(map(arithmetic, graph.nodes()))


def attributing(nodes: Sequence[Node], stored: Collection[int], steps: Sequence[Step]) -> Iterable[Node]:
    """For lowering to loop over. If a profile wants it, the `steps` that are added for a node get their `nodes`."""
    return _attributed(nodes, stored, steps) if follows_kernels() else nodes


def _attributed(nodes: Sequence[Node], stored: Collection[int], steps: Sequence[Step]) -> Iterator[Node]:
    for node in nodes:
        first = len(steps)
        yield node
        if len(steps) > first:
            inlined = in_order([node], set(stored) - {id(node)})
            own = [one for one in inlined if one.primitive not in (None, pick) and one.primitive.kind is not Kind.VIEW]
            costs = tuple([(one.serial, max(arithmetic(one), one.size)) for one in own or [node]])
            for step in steps[first:]:
                step.nodes = costs
