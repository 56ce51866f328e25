"""Slices whose bounds `jit` is tracing, as in `x[i : i + 4]`: the start is a run-time value, the size is not."""

from collections import Counter
from typing import Any

import numpy as np

from ....graph.graph import in_order
from ....primitives import elementwise as op
from ....primitives.addresses import Run
from ....primitives.indexing import INDEX
from ....primitives.layout import iota
from ....primitives.values import Node, Value
from ....shapes import varying
from ....shapes.varying import interval
from ...operands import positions_in
from ...tensor import JitError

_CONSTANT = -1  # the term of a linear form that no unknown multiplies


def window(start: Value, stop: Value, step: Any, size: int) -> Run:
    """The positions of such a slice. One that the axis would cut short is an IndexError when the program runs."""
    length = _distance(start, stop) if type(start) is Node and type(stop) is Node else None
    if length is None or type(step) is Node or (step is not None and step <= 0):
        raise JitError(
            "under jit, the size of a slice cannot depend on a tensor: write x[i : i + n] with a Python int n "
            "and a positive step, or keep the whole axis and mask it with st.where()"
        )
    first, step = op.cast(start, INDEX), step or 1
    # Both bounds count from the end, or neither does: with one of each the size would be another.
    first = op.where(first < -max(length, 0), op.add(first, size), first)
    return Run(
        positions_in(
            "a slice", op.multiply(iota(varying.length(interval(0, length, step))), step) + first, size, wrap=False
        )
    )


def _distance(start: Node, stop: Node) -> int | None:
    """`stop - start`, if that is the same for all inputs."""
    forms: dict[int, Counter[int]] = {}
    unknowns: dict[Any, int] = {}
    for node in in_order([start, stop]):
        operands = [forms[id(operand)] for operand in node.operands]
        form = _linear(node, operands) if node.dtype.kind in "iu" and not node.shape else None
        if form is None:
            # Nodes that compute the same from the same are one unknown, as `starts[0]` is on both sides.
            given = tuple(frozenset(operand.items()) for operand in operands)
            key = (node.primitive, *node.params.items(), given) if node.primitive else _leaf_key(node)
            form = Counter({unknowns.setdefault(key, len(unknowns)): 1})
        forms[id(node)] = form
    return _constant(_sum(forms[id(stop)], forms[id(start)], -1))


def _leaf_key(node: Node) -> Any:
    return (node.dtype, node.array.tobytes()) if isinstance(node.array, np.ndarray) and not node.shape else id(node)


def _linear(node: Node, operands: list[Counter[int]]) -> Counter[int] | None:
    """An integer scalar as a sum of multiples of unknowns, if it is one."""
    if node.primitive is None and isinstance(node.array, np.ndarray):
        return _sum(Counter(), Counter({_CONSTANT: 1}), int(node.array))
    if node.primitive in (op.add, op.subtract):
        return _sum(operands[0], operands[1], 1 if node.primitive is op.add else -1)
    if node.primitive is op.negative:
        return _sum(Counter(), operands[0], -1)
    if node.primitive is op.multiply:
        for form, other in (operands, operands[::-1]):
            if (factor := _constant(other)) is not None:
                return _sum(Counter(), form, factor)
    return None


def _sum(first: Counter[int], second: Counter[int], factor: int) -> Counter[int]:
    terms = {term: first[term] + factor * second[term] for term in {*first, *second}}
    return Counter({term: weight for term, weight in terms.items() if weight})


def _constant(form: Counter[int]) -> int | None:
    return form[_CONSTANT] if form.keys() <= {_CONSTANT} else None
