"""Checks of the library against itself, for its tests. They run if `SHAPETENSOR_VERIFY` is set when it is imported."""

import os
from typing import Any

from ..primitives.primitive import Kind, pick
from ..primitives.values import Node
from .graph import Graph

VERIFYING = bool(os.environ.get("SHAPETENSOR_VERIFY"))


class VerificationError(AssertionError):
    """The library has made something that breaks its own rules."""


def require(condition: object, subject: object, rule: str) -> None:
    """Raise unless the condition holds."""
    if not condition:
        raise VerificationError(f"{subject!r} breaks the rule that {rule}")


def verified(graph: Graph) -> Graph:
    """The graph itself. In tests it is first checked to be closed, and to have the types that its primitives give."""
    if VERIFYING:
        states = set(map(id, graph.states))
        for state, new in graph.updates:
            require(id(state) in states, state, "only states are updated")
            require((state.shape, state.dtype) == (new.shape, new.dtype), new, "a state keeps its shape and dtype")
        if graph.tape is not None:
            arguments = set(map(id, graph.arguments))
            for node in graph.tape.ends.values():
                require(id(node) in arguments, node, "a graph's tape ends at its arguments")
        for node in graph.nodes():
            _verify(node)
    return graph


def _verify(node: Node) -> None:
    primitive = node.primitive
    if primitive is None:
        require(node.array is not None, node, "every leaf is an argument or a constant")
        found = node.array.shape, node.array.dtype
    elif primitive is pick:
        found = _inferred(node.operands[0])[node.params["index"]]
    elif type(found := _inferred(node)) is list:
        return
    if (node.shape, node.dtype) != tuple(found):
        require(False, node, f"it has the shape and dtype {found}")
    if primitive is not None and primitive.kind is Kind.ELEMENTWISE:
        require(len({one.dtype for one in node.operands[-2:]}) == 1, node, "element-wise operands share a dtype")


def _inferred(node: Node) -> Any:
    assert node.primitive is not None
    require(node.primitive.infer, node, "a composite never reaches a graph")
    return node.primitive.infer(*node.operands, **node.params)  # type: ignore[misc]
