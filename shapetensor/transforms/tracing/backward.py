"""The derivative of a trace with varying sizes, for a `backward()` outside it."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...autodiff.calls import Call
from ...autodiff.tape import Walk
from ...autodiff.vjp import vjp
from ...devices.runners import array_of
from ...devices.size_work import At, compiled_for_sizes
from ...devices.turns import RUNNING
from ...graph.graph import Graph
from ...primitives.layout import full
from ...primitives.values import Sizes, Tracked, Value, hold
from ...shapes.varying import Example


class _Derivative(NamedTuple):
    at: At
    read: list[int]  # the positions of the values that it reads
    reached: list[int]


class VaryingCall(Call):
    """Only of the first order. The derivative of all the outputs is made at once, so its conditions are the trace's.

    That of some outputs is made when it is first wanted. Where it does not hold, the others' cotangents are zeros.
    """

    def __init__(self, graph: Graph, example: Example) -> None:
        super().__init__(graph)
        self._example, self._sizes, self._by_use = example, (), dict[tuple[bool, ...], _Derivative]()
        self._whole = self._derivative((True,) * len(graph.outputs))

    def at(self, sizes: Sizes) -> Call:
        """The call that had these sizes."""
        call = copy(self)
        call._sizes = sizes  # type: ignore[assignment]
        return call

    def _derivative(self, used: tuple[bool, ...]) -> _Derivative:
        if used not in self._by_use:
            cotangents = [node if is_used else None for node, is_used in zip(self.graph.outputs, used)]
            with self._example:
                closure, reached = vjp(self.graph, cotangents, range(len(self.graph.inputs)))
                read = closure.graph.read_inputs()
                inputs = [closure.graph.inputs[position] for position in read]
                graph = replace(closure.graph, inputs=inputs).copied(node.params.get("strides") for node in inputs)
            at = compiled_for_sizes(replace(graph, example=self._example))[1]
            self._by_use[used] = _Derivative(at, read, reached)
        return self._by_use[used]

    def pullback(self, entry: Tracked, cotangents: Sequence[Value | None], walk: Walk) -> None:
        assert not walk.record
        with RUNNING:
            derivative = asked = self._derivative(tuple([one is not None for one in cotangents]))
            if asked.at(self._sizes) is None:
                zeros = (full(output.shape, 0, output.dtype) for output in entry.value)
                derivative = self._whole
                cotangents = [zero if one is None else one for one, zero in zip(cotangents, zeros)]
            given: list[Any] = [np.asarray(array_of(one), order="C") for one in cotangents if one is not None]
            values, run = [*given, *entry.values], derivative.at(self._sizes)
            assert run is not None
            shares = run(*[array_of(values[position]) for position in derivative.read])
        for position, share in zip(derivative.reached, shares):
            if position in asked.reached and walk.wants(entry.operands[position]):
                walk.send(entry.operands[position], hold(share))
