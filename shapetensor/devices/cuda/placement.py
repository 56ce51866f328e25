"""Sharing a function between the host and one GPU.

The learning rate, step counts and the random generator live on the host. Small work on them stays there and runs
first, so a step never waits to read them back. Everything else runs on the GPU, where a move between devices is
no operation: inputs that are elsewhere are copied in, and results that belong elsewhere are copied out.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...compiler.plan import plan
from ...graph.graph import Graph, in_order
from ...primitives.primitive import Kind
from ...primitives.transfer import transfer
from ...primitives.values import Node, placeholder
from ..cpu import CPU
from ..turns import Claim
from .arrays import Gpu
from .products import SIDE
from .program import CudaProgram

_SMALL = 1024  # elements


def _on_host(nodes: list[Node], roots: list[Node]) -> set[int]:
    """The ids of the nodes with nothing of a GPU behind them that are small, external, or needed by a host result."""
    pure: set[int] = set()
    small: set[int] = set()
    for node in nodes:
        operands, primitive = set(map(id, node.operands)), node.primitive
        if node.backend is None and operands <= pure:
            pure.add(id(node))
            if operands <= small and (primitive is None or node.size <= _SMALL or primitive.kind is Kind.EXTERNAL):
                small.add(id(node))
    needed = in_order(root for root in roots if id(root) in pure)
    whole = {id(node) for node in needed if node.dtype == object}  # a call with several results runs only once
    return (
        small | set(map(id, needed)) | {id(node) for node in nodes if node.operands and id(node.operands[0]) in whole}
    )


def _for_gpu(nodes: list[Node], roots: list[Node], hosted: set[int]) -> tuple[dict[int, Node], list[Node]]:
    """A copy of the graph behind the roots, by id, and the host's nodes for which it has new inputs."""
    needed, crossing = set(map(id, roots)), []
    for node in reversed(nodes):
        if id(node) in needed and node.primitive is not None:
            if id(node) in hosted and node.trace is not None and node.primitive.kind is not Kind.VIEW:
                crossing.append(node)
            else:
                needed.update(map(id, node.operands))
    copies = {id(node): placeholder(node.shape, node.dtype, node.trace) for node in crossing}
    for node in sorted(nodes, key=lambda node: node.serial):  # the compiler keeps to the order of creation
        if id(node) in needed and id(node) not in copies:
            operands = tuple([copies[id(operand)] for operand in node.operands])
            if node.primitive is None or node.primitive is transfer:
                copies[id(node)] = operands[0] if operands else node
            else:
                copies[id(node)] = Node(node.primitive, operands, node.params, node.shape, node.dtype)
    return copies, crossing


class PlacedProgram:
    """A program for the host and then one for the GPU. States that are elsewhere are written once both succeed."""

    remembers = False

    def __init__(self, graph: Graph, backend: Gpu) -> None:
        self._backend = backend
        own = [(state, new) for state, new in graph.updates if state.backend is backend]
        foreign = [(state, new) for state, new in graph.updates if state.backend is not backend]
        results = [*graph.outputs, *(new for _, new in foreign)]
        roots = [*results, *graph.effects]
        nodes = in_order([*roots, *(new for _, new in own)])
        hosted = _on_host(nodes, roots)
        host_results, gpu_results = ([one for one in results if (id(one) in hosted) is side] for side in (True, False))
        host_effects, gpu_effects = (
            [one for one in graph.effects if (id(one) in hosted) is side] for side in (True, False)
        )
        copies, crossing = _for_gpu(nodes, [*gpu_results, *gpu_effects, *(new for _, new in own)], hosted)

        given = [*graph.inputs, *(state for state in graph.states if state.backend is not backend)]
        self._host_inputs = [number for number, node in enumerate(given) if node.backend is None]
        self._crossing, self._host = len(crossing), None
        if crossing or host_results or host_effects:
            inputs = [given[number] for number in self._host_inputs]
            self._host = CPU.compile(Graph(inputs, crossing + host_results, (), (), host_effects, graph.specialize))
            self._host.bind([])
        on_gpu = Graph(
            [*given, *(copies[id(node)] for node in crossing)],
            [copies[id(node)] for node in gpu_results],
            [state for state in graph.states if state.backend is backend],
            [(state, copies[id(new)]) for state, new in own],
            [copies[id(node)] for node in gpu_effects],
            graph.specialize,
        )
        self._gpu = CudaProgram(backend, plan(on_gpu, SIDE), on_gpu.inputs, graph.specialize)

        places = {id(node): place for place, node in enumerate([*crossing, *host_results, *gpu_results])}
        states = {id(state): number for number, state in enumerate(graph.states)}
        self._outputs = [(places[id(node)], node.backend) for node in graph.outputs]
        self._updates = [(states[id(state)], places[id(new)]) for state, new in foreign]
        self._is_own = [state.backend is backend for state in graph.states]
        self._states: Sequence[Any] = ()
        self._foreign_states: Sequence[Any] = ()

    def at(self, sizes: tuple[int, ...]) -> None:
        """It holds only for the sizes that it was made for."""

    def describe(self) -> str:
        return (f"on the host: {self._host.describe()}\n" if self._host else "") + self._gpu.describe()

    def bind(self, states: Sequence[Any], claim: Claim | None = None) -> None:
        self._states = list(states)
        self._foreign_states = [array for array, is_own in zip(states, self._is_own, strict=True) if not is_own]
        self._gpu.bind([array for array, is_own in zip(states, self._is_own) if is_own])

    def run(self, *inputs: Any) -> Sequence[Any]:
        given = (*inputs, *self._foreign_states)
        found = list(self._host.run(*[given[number] for number in self._host_inputs])) if self._host else []
        found += self._gpu.run(*given, *[np.asarray(array, order="C") for array in found[: self._crossing]])
        outputs = [
            found[place] if backend is self._backend else _delivered(found[place], backend)
            for place, backend in self._outputs
        ]
        for number, place in self._updates:
            if isinstance(state := self._states[number], np.ndarray):
                state[...] = found[place]
            else:
                state.overwrite(found[place])
        return outputs


def _delivered(array: Any, backend: Any) -> Any:
    return np.asarray(array) if backend is None else backend.upload(np.asarray(array))
