"""A function of primitives that is closed over nothing, and can be run, compiled, rewritten and differentiated."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

from ..primitives.observers import following
from ..primitives.primitive import Kind, pick
from ..primitives.values import SIZED, Node, Sizes, Value, hold, placeholder
from ..shapes.varying import Example, larger

_NEW = itemgetter(1)


def in_order(roots: Iterable[Node], known: Iterable[int] = ()) -> list[Node]:
    """Every node behind the roots, each after its operands. The walk stops short of those whose ids are `known`."""
    ordered: list[Node] = []
    seen = set(known)
    # A node's operands are looked at once, and the node then waits under a None until they are done.
    stack: list[Any] = [*roots][::-1]
    while stack:
        node = stack.pop()
        if node is None:
            ordered.append(stack.pop())
        elif id(node) not in seen:
            seen.add(id(node))
            if node.operands:
                stack += (node, None, *node.operands[::-1])
            else:
                ordered.append(node)
    return ordered


def applied(node: Node, operands: list[Any]) -> Any:
    """What a node computes, of other operands: arrays or nodes. A constant gives its value."""
    if node.primitive is None:
        return node if node.backend is not None else hold(node.array)
    if node.primitive is pick:
        return operands[0][node.params["index"]]
    return node.primitive(*operands, **node.params)


class Tape(NamedTuple):
    """What was recorded while a graph was traced. Its nodes alone would not do for a derivative: they hold no
    `detach`, no composite's rule and no user's pullback.

    `outputs` are the graph's, with their histories. `ends` gives, by an entry's order, the input whose gradient
    leaves there. A mark that is an input's id stands for the marks of whatever is given for that input. Tracing
    began at `start`. A tape `is_opaque` if a derivative runs a user's code, which may do something else each time.
    `turn` is the state that its callbacks pass on, if it has any.
    """

    outputs: Sequence[Value]
    ends: Mapping[int, Node]
    start: int
    is_opaque: bool
    turn: Node | None


@dataclass(eq=False, slots=True)
class Graph:
    """From `inputs` to `outputs`. An input may be any node, and nothing behind it belongs to the graph. Every
    other leaf is a constant.

    `states` are further inputs, which a compiled program keeps between runs, and `updates` pairs some of them with
    the values that replace them. `effects` are run although nothing uses them, for the errors that they raise.
    With `specialize`, sizes and constants are compiled in; without it one compilation serves many. Sizes that vary
    from call to call are those of its `example`.
    """

    inputs: Sequence[Node]
    outputs: Sequence[Node]
    states: Sequence[Node] = ()
    updates: Sequence[tuple[Node, Node]] = ()
    effects: Sequence[Node] = ()
    specialize: bool = True
    tape: Tape | None = None
    example: Example | None = None

    @property
    def arguments(self) -> list[Node]:
        """The inputs, and then the states."""
        return [*self.inputs, *self.states]

    @property
    def roots(self) -> list[Node]:
        """The outputs, the new states, and the effects."""
        return [*self.outputs, *map(_NEW, self.updates), *self.effects]

    def nodes(self) -> list[Node]:
        """All but the arguments, each after its operands.

        The compiler keeps to this order. It is the one in which they were made, unless the graph is to share its
        program with others of the same structure: then it depends on nothing else.
        """
        nodes = in_order(self.roots, map(id, self.arguments))
        return sorted(nodes, key=attrgetter("serial")) if self.specialize else nodes

    def read_inputs(self) -> list[int]:
        """The positions of the inputs that anything depends on."""
        read = {*map(id, self.roots), *(id(one) for node in self.nodes() for one in node.operands)}
        return [position for position, node in enumerate(self.inputs) if id(node) in read]

    def fixed(self) -> list[Node]:
        """The constants and the work on varying sizes alone, where anything else reads them."""
        nodes = self.nodes()
        read = {*map(id, self.roots), *(id(one) for node in nodes if node.trace is not SIZED for one in node.operands)}
        return [node for node in nodes if id(node) in read and (node.primitive is None or node.trace is SIZED)]

    def work(self) -> int:
        """How many elements the largest of its steps touches."""
        nodes = [*self.arguments, *self.nodes()]
        works = [
            node.primitive.work(*node.operands, **node.params)
            for node in nodes[len(self.arguments) :]
            if node.primitive and node.primitive.work and node.primitive.kind is not Kind.VIEW
        ]
        return larger(0, 0, *works, *[node.size for node in nodes])

    def rewritten(self, arguments: Iterable[Any], rule: Callable[[Node, list[Any]], Any] = applied) -> list[Any]:
        """What the roots become, if the arguments become these and each node what `rule` makes of its operands'."""
        new = dict(zip(map(id, self.arguments), arguments, strict=True))
        for node in following(self.nodes()):
            new[id(node)] = rule(node, [new[id(operand)] for operand in node.operands])
        return [new[id(root)] for root in self.roots]

    def with_roots(self, roots: Iterator[Node]) -> "Graph":
        """A function of the same arguments, without a tape, that takes as many roots as this one has."""
        outputs, updates = [next(roots) for _ in self.outputs], [(state, next(roots)) for state, _ in self.updates]
        return replace(self, outputs=outputs, updates=updates, effects=[next(roots) for _ in self.effects], tape=None)

    def without_state(self) -> "Graph":
        """The same function with the states as its last inputs, and the new ones as its last outputs."""
        outputs = [*self.outputs, *map(_NEW, self.updates)]
        return replace(self, inputs=self.arguments, outputs=outputs, states=(), updates=())

    def copied(self, strides: Iterable[Sizes | None]) -> "Graph":
        """A copy without state or tape, whose inputs are placeholders with these strides, as the compiler needs."""
        token, results = object(), len(self.outputs) + len(self.updates)
        inputs = [placeholder(x.shape, x.dtype, token, own, x.backend) for x, own in zip(self.arguments, strides)]
        roots = self.rewritten(inputs, Node.with_operands)
        return Graph(inputs, roots[:results], effects=roots[results:], specialize=self.specialize)

    def structure(self) -> tuple[Hashable, list[Node]]:
        """What is equal for graphs that differ only in the elements of their leaves, and those leaves."""
        numbers: dict[int, int] = {}
        nodes, leaves = list[Node](), []
        parts: list[Any] = [len(self.effects)]
        # Nodes are numbered as they are met, in one pass, since every large eager operation comes here.
        for node in chain([None], nodes):
            if node is None:
                operands: Sequence[Node] = (*self.inputs, *self.states, *self.roots)
            elif node.primitive is None:
                leaves.append(node)
                parts.append((node.shape, node.strides, node.dtype, node.backend))
                continue
            else:
                params, operands = node.params, node.operands
                if "origin" in params and not self.specialize:  # one program serves all the layers that are alike
                    params = {**params, "origin": None}
                parts.append((node.primitive, *params.items()) if params else node.primitive)
            for operand in operands:
                if (key := id(operand)) not in numbers:
                    numbers[key] = len(nodes)
                    nodes.append(operand)
                parts.append(numbers[key])
        return (len(self.inputs) + len(self.states), *parts), leaves
