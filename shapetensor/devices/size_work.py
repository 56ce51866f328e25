"""Compiling a graph with varying sizes so that it gives the very bits of one that was traced for its numbers.

Such a trace does at once what depends on no input, by NumPy where that is small. NumPy's sums and functions round in
their own way. So those steps of the work on sizes alone run the same way for each set of sizes, and are further inputs.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, TypeAlias

import numpy as np

from ..dtypes import COMPLEXES, HALVES, INEXACT
from ..graph.graph import Graph, applied, in_order
from ..primitives import elementwise as op
from ..primitives.indexing import gather
from ..primitives.layout import assemble, size_of
from ..primitives.primitive import Kind, pick
from ..primitives.quiet import QUIET
from ..primitives.values import LARGE, SIZED, Node, placeholder
from ..shapes.varying import Varying, with_numbers
from .backend import Program
from .evaluation import compiled, settle
from .runners import array_of

At: TypeAlias = Callable[[tuple[int, ...]], Callable[..., Sequence[Any]] | None]
_Number: TypeAlias = Callable[[Varying], Any]

REMEMBERED_SIZES = 64
_MOVES = {assemble, gather, op.convert, op.select, size_of}
# These give the nearest number, whoever computes them.
_ROUNDED = {op.add, op.subtract, op.multiply, op.divide, op.negative, op.sqrt, op.floor, op.maximum, op.minimum}
_ROUNDED |= {op.chain, op.chain_over}


def compiled_for_sizes(graph: Graph) -> tuple[Program, At]:
    """The program of a graph with an example, and what stands in for its `at`."""
    example, apart = graph.example, _apart(graph)
    assert example is not None
    if not apart:
        program = compiled(graph)
        return program, program.at
    with example:
        inputs = [*graph.inputs, *(placeholder(node.shape, node.dtype, graph) for node in apart)]
        roots = replace(graph, inputs=[*graph.inputs, *apart]).rewritten([*inputs, *graph.states], Node.with_operands)
    program, work = compiled(replace(graph.with_roots(iter(roots)), inputs=inputs)), Graph((), apart)

    @lru_cache(maxsize=REMEMBERED_SIZES)
    def at(sizes: tuple[int, ...]) -> Callable[..., Sequence[Any]] | None:
        if (run := program.at(sizes)) is None:
            return None
        found = QUIET.copy().run(work.rewritten, (), partial(_computed, example.numbers(sizes)))
        arrays = [np.asarray(array_of(value), order="C") for value in found]
        return lambda *given: run(*given, *arrays)

    return program, at


def _apart(graph: Graph) -> list[Node]:
    """The last steps of the work on sizes alone whose bits depend on who computes them."""
    inexact = {id(node): node for node in graph.nodes() if node.trace is SIZED and _is_inexact(node)}
    others = in_order(graph.roots, [*inexact, *map(id, graph.arguments)]) if inexact else []
    read = {*map(id, graph.roots), *(id(operand) for node in others for operand in node.operands)}
    return [node for key, node in inexact.items() if key in read]


def _is_inexact(node: Node) -> bool:
    if node.primitive is None or node.dtype == object or node.primitive.kind is Kind.VIEW:
        return False
    if node.primitive is pick:
        return True
    if node.primitive in _ROUNDED:
        return node.dtype in HALVES or node.dtype in COMPLEXES
    return node.dtype in INEXACT and (node.primitive not in _MOVES or bool(node.params.get("overlap")))


def _computed(number: _Number, node: Node, operands: list[Any]) -> Any:
    if node.primitive is None or node.primitive is pick:
        value = node if node.primitive is None and node.size >= LARGE else applied(node, operands)
    else:
        value = node.primitive(*operands, **_params(number, node))
    return settle(value) if type(value) is Node and value.size < LARGE else value


def _params(number: _Number, node: Node) -> dict[str, Any]:
    params = node.params.items()
    return {key: _graph(number, one) if type(one) is Graph else with_numbers(one, number) for key, one in params}


def _graph(number: _Number, graph: Graph) -> Graph:
    """A loop's body or a branch, for these numbers."""

    def copy(node: Node, operands: list[Any]) -> Node:
        shape = with_numbers(node.shape, number)
        return Node(node.primitive, tuple(operands), _params(number, node), shape, node.dtype, node.array)

    inputs = [placeholder(with_numbers(node.shape, number), node.dtype, graph) for node in graph.inputs]
    return replace(graph.with_roots(iter(graph.rewritten(inputs, copy))), inputs=inputs)
