"""Finding again the formulas that a graph holds only as primitives, and for which ONNX has one operator.

A pattern is the library's own formula, traced on placeholders. So it follows that formula when it changes.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from math import inf
from typing import Any, TypeAlias

import numpy as np

from ..dtypes import FLOATS
from ..graph.control import scan
from ..graph.graph import Graph
from ..nn.recurrence import CELLS, through_time
from ..primitives.softmax import log_probabilities, probabilities
from ..primitives.values import Node, NumpyDtype, Value, as_node, placeholder
from ..tensor.operations import activations
from ..tensor.operations.elementwise import logistic, rectify
from .sizes import same, vector
from .structure import reduced, reshape
from .wires import F32, Unsupported, Wire, constant, moving, operator, several, where

_PATTERN = object()  # the trace of their placeholders
# Placeholders, and what a formula makes of them.
_Pattern: TypeAlias = tuple[Sequence[Node], Node]


def _traced(formula: Callable[..., Value], types: Sequence[tuple[Any, NumpyDtype]]) -> _Pattern:
    inputs = [placeholder(shape, dtype, _PATTERN) for shape, dtype in types]
    return inputs, as_node(formula(*inputs))


def _matched(pattern: _Pattern, node: Node) -> list[Node] | None:
    """What a node has in the places of the pattern's placeholders, if it is that formula."""
    inputs, root = pattern
    found: dict[int, Node] = {}
    pairs = [(root, node)]
    for wanted, given in pairs:
        if id(wanted) in found:
            if found[id(wanted)] is not given:
                return None
        elif wanted.dtype != given.dtype:
            return None
        elif wanted.array is not None:
            if given.array is None or given.shape or not np.array_equal(wanted.array, given.array):
                return None
        elif wanted.primitive is None or (wanted.primitive is given.primitive and _is_alike(wanted, given)):
            found[id(wanted)] = given
            pairs += zip(wanted.operands, given.operands)
        else:
            return None
    return [found[id(one)] for one in inputs]


def _is_alike(wanted: Node, given: Node) -> bool:
    def params(node: Node) -> list[Any]:
        return [one.structure()[0] if type(one) is Graph else one for one in node.params.values()]

    return len(wanted.operands) == len(given.operands) and params(wanted) == params(given)


def _softmax(x: Wire, axis: int, kind: str, empty: float) -> Wire:
    """ONNX's gives NaN for a row of nothing but -inf."""
    weights = operator(kind, x, axis=axis)
    return where(reduced("ReduceMax", x, (axis,), True).equals(-inf), empty, weights)


def _leaky(x: Wire, slope: Wire) -> Wire:
    if slope.array is None or slope.shape != ():
        raise Unsupported
    return operator("LeakyRelu", x, alpha=float(slope.array))


_ACTIVATIONS: list[tuple[Callable[..., Value], int, Callable[..., Wire]]] = [
    (rectify, 1, partial(operator, "Relu")),
    (logistic, 1, partial(operator, "Sigmoid")),
    (activations.exact_gelu, 1, partial(operator, "Gelu")),
    (activations.tanh_gelu, 1, partial(operator, "Gelu", approximate="tanh")),
    (activations.swish, 1, lambda x: x * operator("Sigmoid", x)),
    (activations.capped, 1, lambda x: operator("Clip", x, constant(0, x.dtype), constant(6, x.dtype))),
    (activations.hard_swish, 1, partial(operator, "HardSwish")),
    (activations.leaky_rectify, 2, _leaky),
]


@cache
def _patterns(dtype: NumpyDtype, rank: int) -> list[tuple[_Pattern, Callable[..., Wire]]]:
    kind = [((2,) * rank, dtype)]
    found = [(_traced(formula, kind * arity), rule) for formula, arity, rule in _ACTIVATIONS]
    for axis in range(rank):
        for formula, name, empty in ((probabilities, "Softmax", 0), (log_probabilities, "LogSoftmax", -inf)):
            pattern = _traced(partial(formula, axes=(axis,)), kind)
            found.append((pattern, partial(_softmax, axis=axis, kind=name, empty=empty)))
    return found


# For each cell: its operator, where that has each of its gates among ours, and its attributes.
_RECURRENT: dict[str, tuple[str, list[int], dict[str, Any]]] = {
    "LSTM": ("LSTM", [0, 3, 1, 2], {}),
    "GRU": ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
    "tanh": ("RNN", [0], {}),
    "relu": ("RNN", [0], {"activations": ["Relu"]}),
}


def _recurrent(cell: str, backwards: bool, sequence: Wire, *others: Wire) -> list[Wire]:
    (kind, gates, settings), first = _RECURRENT[cell], others[4:]
    batch, hidden = first[0].shape
    rows = constant((np.array(gates)[:, None] * hidden + np.arange(hidden)).ravel())
    to_gates, recurrent, *biases = (reshape(moving("Gather", one, rows), (1, *one.shape)) for one in others[:4])
    starts = [reshape(one, (1, batch, hidden)) for one in first]
    operands = [sequence, to_gates, recurrent, operator("Concat", *biases, axis=1), None, *starts]
    direction = "reverse" if backwards else "forward"
    outputs, *last = several(
        kind, operands, [F32] * (1 + len(first)), hidden_size=hidden, direction=direction, **settings
    )
    return [*(moving("Squeeze", one, vector([0])) for one in last), moving("Squeeze", outputs, vector([1]))]


def _recurrences(node: Node) -> Iterator[tuple[_Pattern, Callable[..., list[Wire]]]]:
    """The layers that a loop could be, by its shapes."""
    parts, backwards = node.params["carries"], node.params["reverse"]
    if node.params["stacked"] != 1 or not parts or node.operands[0].ndim != 2 or node.operands[0].dtype != F32:
        return
    states, terms = node.operands[0], node.operands[parts]
    if terms.ndim != 3 or not terms.operands or len(product := terms.operands[0].operands) != 2 or product[0].ndim != 3:
        return
    rows, hidden = terms.shape[2], states.shape[1]
    shapes = [product[0].shape, product[1].shape, (rows, hidden), (rows,), (rows,), *[states.shape] * parts]
    is_fitting = same(product[1].shape, (rows, product[0].shape[2])) and same(product[0].shape[1], states.shape[0])
    for cell, (_, gates, _) in _RECURRENT.items():
        if is_fitting and same(rows, len(gates) * hidden) and parts == 1 + (cell == "LSTM") and type(hidden) is int:
            formula = partial(_whole_loop, CELLS[cell], parts, backwards)
            yield _traced(formula, [(shape, F32) for shape in shapes]), partial(_recurrent, cell, backwards)


def _whole_loop(*arguments: Any) -> Node:
    return as_node(through_time(*arguments)[0]).operands[0]


def readings(node: Node) -> Iterator[tuple[Callable[..., Any], list[Node]]]:
    """Each rule that computes a node, with the operands that it takes."""
    if node.primitive is scan:
        candidates: Any = _recurrences(node)
    else:
        candidates = _patterns(node.dtype, node.ndim) if node.dtype in FLOATS else ()
    for pattern, rule in candidates:
        if pattern[1].primitive is node.primitive and (operands := _matched(pattern, node)):
            yield rule, operands
