"""Computing graphs outside `jit`, with one compiled program for each structure."""

from collections.abc import Hashable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import lru_cache, partial

from ..compiler.hoisting import streamlined
from ..graph.graph import Graph
from ..graph.verifier import verified
from ..primitives.observers import OBSERVERS, observed
from ..primitives.values import LARGE, Node, Tracked, Value
from .backend import Program
from .cpu import CPU
from .turns import RUNNING

_MOST_PROGRAMS = 512


def settle(value: Value) -> Value:
    """The value, computed unless `jit` is tracing it."""
    node = value.value if type(value) is Tracked else value
    if type(node) is not Node or node.trace is not None or (node.array is not None and node.size >= LARGE):
        return value
    if node.array is None and node.size >= LARGE:
        with RUNNING:
            if node.array is None:
                _evaluate([node])
        return value
    return settle_all([value])[0]


def settle_all(values: Sequence[Value]) -> list[Value]:
    """The values, computed together so that they share work."""
    nodes = [value.value if type(value) is Tracked else value for value in values]
    if Node not in map(type, nodes):
        return list(values)
    waiting = {id(node): node for node in nodes if type(node) is Node and node.trace is None and node.array is None}
    if waiting:
        with RUNNING:
            _evaluate([node for node in waiting.values() if node.array is None])
    settled = list(values)
    for index, node in enumerate(nodes):
        if type(node) is Node and node.array is not None and node.size < LARGE and node.backend is None:
            if type(entry := settled[index]) is Tracked:
                entry.value = node.array
            else:
                settled[index] = node.array
    return settled


def _evaluate(roots: list[Node]) -> None:
    graph = Graph((), roots, specialize=False)
    program, leaves = observed("program", partial(program_for, graph), graph) if OBSERVERS else program_for(graph)
    for root, array in zip(roots, program.run(*[leaf.array for leaf in leaves])):
        root.resolve(array)


def program_for(graph: Graph) -> tuple[Program, list[Node]]:
    """The program for a graph's structure, and the leaves that are its inputs. The caller holds `RUNNING`."""
    structure, leaves = graph.structure()
    kept = _programs(structure)
    if not kept:  # every leaf is an input, so that the program keeps no array alive
        kept.append(compiled(replace(graph, inputs=leaves).copied(leaf.strides for leaf in leaves)))
    return kept[0], leaves


@lru_cache(maxsize=_MOST_PROGRAMS)
def _programs(structure: Hashable) -> list[Program]:
    return []


def compiled(graph: Graph) -> Program:
    """A graph whose arguments are placeholders, compiled for the device that it computes on."""
    nodes = (*graph.roots, *graph.arguments, *graph.nodes())
    backend = next((node.backend for node in nodes if node.backend is not None), CPU)
    with RUNNING, graph.example.generically() if graph.example else nullcontext():
        program: Program = observed("compilation", lambda: backend.compile(verified(streamlined(graph))), graph)
    return program
