"""From a graph of primitives to wires."""

import inspect
from collections import ChainMap, Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from math import prod
from typing import Any

import numpy as np

from ..compiler.complex_pairs import split_complex
from ..compounds.compound import Compound
from ..dtypes import COMPLEXES
from ..graph.control import cond, scan, while_
from ..graph.graph import Graph, in_order
from ..primitives.observers import following
from ..primitives.primitive import pick
from ..primitives.values import Node, as_node, placeholder
from . import elementwise, idioms, layers, loops, spectra, structure
from .errors import ExportError, place_of
from .sizes import same
from .wires import Body, Unsupported, Wire, constant, operator

_RULES = elementwise.RULES | structure.RULES | spectra.RULES


@cache
def _takes_result(rule: Callable[..., Any]) -> bool:
    return "result" in inspect.signature(rule).parameters


class Lowering:
    """Translates one graph, and those inside it. `names` has those of some constants, by the ids of their arrays.

    All shapes and params pass through `sized`.
    """

    def __init__(self, origin_at: Callable[[int], Any], names: Mapping[int, str], sized: Callable[[Any], Any]) -> None:
        self._origin_at, self._names, self._sized = origin_at, names, sized
        # By a node's id: the node, so that the id stays its own, and its wire, or a list of them.
        self._known: ChainMap[int, tuple[Node, Any]] = ChainMap()
        self._readers = Counter[int]()
        self._picked: dict[int, Node] = {}  # for the id of a node with several results, the last that is read

    def __call__(self, inputs: Sequence[Node], wires: Sequence[Wire], roots: Sequence[Node]) -> list[Any]:
        """The wires of the roots, given those of the inputs."""
        self._known.update({id(node): (node, self._shaped(wire, node)) for node, wire in zip(inputs, wires)})
        nodes = in_order(roots, self._known)
        self._readers.update(map(id, [*roots, *(operand for node in nodes for operand in node.operands)]))
        picks = sorted((node for node in nodes if node.primitive is pick), key=lambda node: node.params["index"])
        self._picked |= {id(node.operands[0]): node for node in picks}
        for node in following(nodes):
            try:
                found = self._lowered(node)
            except Unsupported as error:
                raise self._refusal(node, str(error)) from None
            self._known[id(node)] = node, self._shaped(found, node) if isinstance(found, Wire) else found
        return self._wires(roots)

    def whole(self, graph: Graph, wires: Sequence[Wire]) -> list[Any]:
        """The same for the outermost graph, inside which numbers may be complex."""
        for node in in_order(graph.roots):
            if any(one.dtype in COMPLEXES and one.primitive is None and one.array is None for one in node.operands):
                raise self._refusal(node, "for complex numbers as inputs or weights")
        for node in (one for one in graph.roots if one.dtype in COMPLEXES):
            raise self._refusal(node, "for complex numbers as results")
        return self(graph.arguments, wires, split_complex(list(graph.roots)))

    def _refusal(self, node: Node, circumstances: str) -> ExportError:
        origin, step = self._origin_at(node.serial), node.primitive.name if node.primitive else "constant"
        name = origin and origin.operation
        what = f"{name}, since its step {step}" if name and name != step else f"{step}, since it"
        reason = f"has no counterpart in ONNX {circumstances}".rstrip()
        return ExportError(f"cannot export {what} {reason}{place_of(origin)}")

    def _shaped(self, wire: Wire, node: Node) -> Wire:
        shape = self._sized(node.shape) + (2,) * (node.dtype in COMPLEXES)
        return structure.broadcast(constant(0, wire.dtype), shape) if same(prod(shape), 0) else wire.shaped(shape)

    def _wires(self, nodes: Sequence[Node]) -> list[Any]:
        return [self._known[id(node)][1] for node in nodes]

    def _lowered(self, node: Node) -> Any:
        if node.primitive is None:
            name, array = self._names.get(id(node.array)), np.asarray(node.array)
            array = np.stack([array.real, array.imag], -1) if node.dtype in COMPLEXES else array
            return constant(array, label=name) if name else structure.held(array)
        if node.primitive.name not in spectra.RULES and any(one.dtype in COMPLEXES for one in (node, *node.operands)):
            raise Unsupported("for complex numbers")
        for rule, nodes in idioms.readings(node):
            with suppress(Unsupported):
                return rule(*self._wires(nodes))
        operands, name = self._wires(node.operands), node.primitive.name
        params = {key: value for key, value in node.params.items() if key != "origin"}
        if isinstance(node.primitive, Compound):
            return self._compound(node, operands, params)
        if node.primitive is pick:
            return operands[0][params["index"]]
        if node.primitive is cond:
            sides = (self._function(params[side], node.operands[1:])(operands[1:]) for side in ("if_true", "if_false"))
            return loops.branch(operands[0], *(Body((), *side, operands[1:]) for side in sides))
        if node.primitive in (scan, while_):
            step = self._function(params.pop("body"), node.operands[params["carries"] + params["stacked"] :])
            params["length"] = self._sized(params["length"])
            return loops.loop(step, operands, len(self._known.maps), is_while=node.primitive is while_, **params)
        if name in loops.RUNNING:
            return loops.running(name, operands, len(self._known.maps), **params)
        if name not in _RULES:
            raise Unsupported
        return (name == "add" and self._with_bias(node)) or self._applied(_RULES[name], node, operands, params)

    def _applied(self, rule: Callable[..., Any], result: Node, operands: list[Wire], params: dict[str, Any]) -> Any:
        params = params | {"result": result.shape} if _takes_result(rule) else params
        return rule(*operands, **{key: self._sized(value) for key, value in params.items()})

    def _compound(self, node: Node, operands: list[Wire], params: dict[str, Any]) -> Any:
        """Its own operator, unless a derivative reads its by-products; and otherwise its formula."""
        assert node.primitive is not None
        result = self._picked.get(id(node), node)
        if node.primitive.name in layers.RULES and (result is node or not result.params["index"]):
            with suppress(Unsupported):
                found = self._applied(layers.RULES[node.primitive.name], result, operands, params)
                return found if result is node else [found]
        found = node.primitive.kernel(*node.operands, **params)
        wires = self((), (), list(map(as_node, found if type(found) is tuple else [found])))
        return wires if type(found) is tuple else wires[0]

    def _function(self, graph: Graph, shared: Sequence[Node]) -> loops.Function:
        """A body. What it shares takes the place of its last inputs, so that its constants are seen as such."""

        def function(wires: Sequence[Wire]) -> tuple[list[Wire], list[Wire]]:
            own = [placeholder(x.shape, x.dtype, graph) for x in graph.inputs[: len(graph.inputs) - len(shared)]]
            self._known = self._known.new_child()
            found = self(own, wires, graph.rewritten([*own, *shared], Node.with_operands))
            self._known = self._known.parents
            return found[: len(graph.outputs)], found[len(graph.outputs) :]

        return function

    def _with_bias(self, node: Node) -> Wire | None:
        """A sum of a convolution or a product of matrices, and a vector along its second axis, as one operator."""
        product, bias = self._wires(node.operands)
        if product.kind not in ("Conv", "MatMul") or self._readers[id(node.operands[0])] > 1 or node.ndim < 2:
            return None
        if len(product.shape) != node.ndim or not same(bias.shape, (product.shape[1], *[1] * (node.ndim - 2))):
            return None
        x, weight = product.operands
        if product.kind == "Conv":
            return operator("Conv", x, weight, structure.reshape(bias, bias.shape[:1]), **product.attributes)
        if node.ndim > 2 or node.dtype.kind != "f":
            return None
        is_turned = weight.kind == "Transpose"
        return operator("Gemm", x, weight.operands[0] if is_turned else weight, bias, transB=int(is_turned))
