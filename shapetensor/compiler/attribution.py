"""How much arithmetic a node stands for, and which nodes each step of a plan computes."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from math import prod

from ..graph.control import Control, graphs_in
from ..graph.graph import Graph
from ..primitives.contraction import contract, label_sizes
from ..primitives.observers import follows_kernels
from ..primitives.primitive import Kind
from ..primitives.values import Node, placeholder
from .costs import cost_of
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
            costs = tuple(_costs(node, stored)) or ((node.serial, node.size),)
            for step in steps[first:]:
                step.nodes = costs


def _costs(root: Node, stored: Collection[int]) -> Iterator[tuple[int, int]]:
    """Those of a node, and of all that are computed inside its loops."""
    unvisited, seen = [root], set[int]()
    while unvisited:
        node = unvisited.pop()
        if node.primitive is None or id(node) in seen:
            continue
        seen.add(id(node))
        unvisited += (operand for operand in node.operands if id(operand) not in stored)
        if node.primitive is contract:
            yield node.serial, arithmetic(node) // 2  # a product and a sum are one instruction
        elif price := cost_of(node.primitive.name):
            yield node.serial, price * max(arithmetic(node), node.size)
