"""An eager operation on large tensors, traced once for each signature: a call then builds no graph."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..compiler.expand import better_form
from ..compiler.ir import span
from ..compiler.simplification import counted
from ..compiler.storage import is_inlinable
from ..devices.numpy.scripts import script
from ..devices.runners import Runner
from ..dtypes import HALVES
from ..graph.control import Control
from ..graph.graph import Graph, applied
from ..primitives.indexing import check_index, gather, scatter
from ..primitives.layout import compact, size_of, sliced
from ..primitives.primitive import Kind, pick
from ..primitives.values import LARGE, Node, Value, as_node, hold
from .calls import Call
from .cotangents import AtIndices

_PLAIN_NUMBERS = {"0.0", "0.5", "1.0", "2.0", "3.0", "6.0"}  # as text, which tells the two zeros apart
_HUGE = 1e30
_MOST_DEFERRED = 128  # nodes of a derivative; copying more at each call costs more than fusing them gains


class LargeCall(Call):
    """A short derivative is deferred, to fuse with those of its neighbours. It saves only what that cannot fuse."""

    @staticmethod
    def suits(graph: Graph, is_live: bool) -> bool:
        """Not if it has a loop or would keep a large constant alive, nor if it would spoil a cheaper derivative."""
        nodes = graph.nodes()
        is_view = all(node.primitive and node.primitive.kind is Kind.VIEW for node in nodes)
        if is_live and (is_view or any(map(_is_part, nodes))):
            return False
        held = (span(node.shape, node.array.strides)[1] // node.dtype.itemsize for node in nodes if not node.primitive)
        return max(held, default=0) < LARGE and not any(isinstance(node.primitive, Control) for node in nodes)

    def forward(self, example: Sequence[Value]) -> Callable[..., Sequence[Value]]:
        """From operands that are laid out as these, to an entry's values."""
        count = len(self.graph.outputs)
        graph = replace(self.graph, outputs=[*self.graph.outputs, *self._saved[self._first + len(example) :]])
        run = Runner(_with_literals(graph)) if _is_compiled(graph, example) else partial(_by_numpy, script(graph))

        def saving(*values: Value) -> Sequence[Value]:
            found = run(values)
            return (*found[:count], *values, *found[count:]) if self.is_live else found

        return saving

    def _is_saved(self, node: Node) -> bool:
        if node.primitive is pick:  # another form makes no by-products, and neither does its derivative read them
            whole: Any = node.operands[0]
            params = {name: value for name, value in whole.params.items() if name != "origin"}
            return not node.params["index"] or not better_form(whole.primitive, whole.operands, params)
        return node.dtype != object and node.primitive is not check_index and not is_inlinable(node)

    def _backward(self, graph: Graph) -> Callable[[Sequence[Value]], Sequence[Value]]:
        graph = _with_literals(graph)
        nodes = [*graph.arguments, *graph.nodes()]
        places = {id(node): place for place, node in enumerate(nodes)}
        steps = [(node, [places[id(one)] for one in node.operands]) for node in nodes[len(graph.inputs) :]]
        outputs = [[places[id(one)] for one in _sparse_parts(node) or [node]] for node in graph.outputs]

        def deferred(values: Sequence[Value]) -> Sequence[Any]:
            made = list(map(as_node, values))
            for node, operands in steps:
                made.append(node.with_operands([made[place] for place in operands]))
            found = ([made[place] for place in parts] for parts in outputs)
            return [AtIndices(first, tuple(rest)) if rest else first for first, *rest in found]

        is_long = len(steps) > _MOST_DEFERRED and max(map(len, outputs), default=1) == 1
        return Runner(graph) if graph.effects or is_long else deferred


def _is_part(node: Node) -> bool:
    """Whether it reads a small part of a value, in a way whose cotangent would not be among the `_sparse_parts`."""
    is_sparse = node.primitive is gather and node.operands[0].primitive is None and node.dtype not in HALVES
    return node.primitive in (sliced, gather) and not is_sparse and 4 * node.size < node.operands[0].size


def _sparse_parts(gradient: Node) -> Sequence[Node]:
    """The updates and indices of a gradient that is zero elsewhere, so that many such are added up at once."""
    if gradient.primitive is not scatter or not gradient.params["accumulate"]:
        return ()
    table = gradient.operands[0].array
    return gradient.operands[1:] if table is not None and not compact(table).any() else ()


def _is_compiled(graph: Graph, example: Sequence[Value]) -> bool:
    """Views, look-ups of a few elements and libraries' work are left to NumPy, as the primitives would leave them."""
    known = dict(zip(map(id, graph.inputs), example))
    for node in graph.nodes():
        if (primitive := node.primitive) is None:
            continue
        if primitive.kind is Kind.VIEW and id(node.operands[0]) in known:
            view = known[id(node)] = applied(node, [known.get(id(one), one) for one in node.operands])
            work = LARGE if type(view) is Node and view.array is None else 0
        elif primitive.kind in (Kind.ELEMENTWISE, Kind.REDUCTION):
            work = max(node.size, node.operands[0].size)
        elif primitive.kind is Kind.VIEW:
            work = node.size if primitive.work else 0
        else:
            work = primitive.work(*node.operands, **node.params) if primitive.work else 0
        if work >= LARGE:
            return True
    return False


def _by_numpy(run: Callable[..., Sequence[Any]], values: Sequence[Value]) -> list[Value]:
    return list(map(hold, run(*[value.array if type(value) is Node else np.asarray(value) for value in values])))


def _with_literals(graph: Graph) -> Graph:
    """An eager program takes its constants as inputs. These few are compiled in, since that makes its code simpler."""

    def rule(node: Node, operands: list[Node]) -> Node:
        if node.primitive is not None:
            return node.with_operands(operands)
        if node.shape or node.dtype.kind != "f":
            return counted(node)
        number = float(node.array)
        is_plain = repr(number) in _PLAIN_NUMBERS or abs(number) >= _HUGE
        return as_node(size_of.node((), {"size": number, "dtype": node.dtype})) if is_plain else node

    return graph.with_roots(iter(graph.rewritten(graph.arguments, rule)))
