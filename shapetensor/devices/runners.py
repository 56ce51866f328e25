"""Graphs that run again and again outside `jit`, each on the back end that suits its work."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

import numpy as np

from ..graph.graph import Graph
from ..graph.tracer import CONTEXT, JitError, Tracer, slot
from ..primitives.values import Node, Tracked, Value, detached, hold, is_symbolic
from .backend import Program
from .evaluation import compiled, program_for, settle, settle_all
from .numpy.scripts import is_small, script
from .turns import RUNNING

_LAYOUT, _STRIDES = attrgetter("shape", "dtype"), attrgetter("strides")


def array_of(value: Value) -> Any:
    """A value's elements, as a program takes them."""
    value = settle(detached(value))
    if is_symbolic(value):
        raise JitError("this tensor belongs to a trace that has ended: return it from the jitted function instead")
    return value.array if type(value) is Node else np.asarray(value)


def inlined(graph: Graph, values: Sequence[Value]) -> list[Value]:
    """The outputs of a graph without state, by applying its primitives one by one. Large work is only deferred."""
    roots = graph.rewritten(values)
    if graph.effects:  # with the outputs, which may be further results of the same work
        roots = settle_all(roots)
    if CONTEXT.capture is not None:
        for effect in roots[len(graph.outputs) :]:
            CONTEXT.capture.keep(effect)
    return roots[: len(graph.outputs)]


class Runner:
    """Computes a graph without state, from values without history.

    Small work is a script, unless the graph is to be specialised. Other work has a program for each layout.
    """

    def __init__(self, graph: Graph) -> None:
        self.script = script(graph) if not graph.specialize and is_small(graph) else None
        self._graph, self._backends = graph, [output.backend for output in graph.outputs]
        self._read = graph.read_inputs()
        self._programs: dict[Hashable, tuple[Program, list[Any]]] = {}

    def __call__(self, values: Sequence[Value]) -> Sequence[Value]:
        if self.script is not None:  # computing a deferred value just for so little would repeat what led to it
            return inlined(self._graph, values) if Node in map(type, values) else self.script(*values)
        arrays: list[Any] = [values[position] for position in self._read]
        arrays = [value.array if type(value) is Node else np.asarray(value) for value in arrays]
        if any(array is None for array in arrays):
            return inlined(self._graph, values) if any(map(is_symbolic, values)) else self(settle_all(values))
        strides = tuple(map(_STRIDES, arrays))
        with RUNNING:
            program, constants = self._programs.get(strides) or self._compile(strides)
            return list(map(hold, program.run(*arrays, *constants), self._backends))

    def _compile(self, strides: tuple[Any, ...]) -> tuple[Program, list[Any]]:
        graph = replace(self._graph, inputs=[self._graph.inputs[position] for position in self._read]).copied(strides)
        program, leaves = (compiled(graph), []) if graph.specialize else program_for(graph)
        return self._programs.setdefault(strides, (program, [leaf.array for leaf in leaves[len(strides) :]]))


def staged(formula: Callable[..., Sequence[Value]], key: Hashable, values: Sequence[Value]) -> Sequence[Value]:
    """`formula(*values)`, computed. `key` must tell apart all that the formula depends on besides the values.

    Where the values are arrays on the host, the formula is traced once for each key and their shapes and dtypes.
    Its constants are inputs of its program, so a key that differs only in a number compiles nothing anew.
    """
    kinds = set(map(type, values))
    nodes = [value for value in values if type(value) is Node] if Node in kinds else ()
    if Tracked in kinds or (nodes and any(node.array is None or node.backend is not None for node in nodes)):
        return settle_all(formula(*values))
    kept = slot(key, *map(_LAYOUT, values))
    if not kept:
        tracer = Tracer()
        kept.append(Runner(tracer.finish(formula(*map(tracer.stand_in, values)), specialize=False).graph))
    run: Runner = kept[0]
    return run(values)
