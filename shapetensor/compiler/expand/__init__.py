"""Replacing each compound operation by primitives: by its own formula, or by a form that suits the target better."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

from ...compounds.attention import attend, attend_backward
from ...compounds.compound import Compound, Formula
from ...compounds.convolution import convolve, convolve_transposed, correlate
from ...compounds.normalization import normalize
from ...graph.graph import Graph
from ...primitives.primitive import Primitive, pick
from ...primitives.quiet import QUIET
from ...primitives.values import Node, Value, as_node
from . import attention, convolutions, norms

# From a compound's operands and params, to an equal formula that is better at their sizes, if there is one.
Forms: TypeAlias = Mapping[Primitive, Callable[..., Formula | None]]

_DIFFERENTIABLE: Forms = {
    **{one: partial(convolutions.form, one) for one in (convolve, convolve_transposed, correlate)},
    normalize: norms.form,
    attend: attention.forward_form,
    attend_backward: attention.backward_form,
}
FOR_LOOP_NESTS: Forms = {
    **_DIFFERENTIABLE,
    **{one: attention.in_triangles(one, _DIFFERENTIABLE[one]) for one in (attend, attend_backward)},
}


def better_form(
    compound: Primitive, operands: Sequence[Value], params: Mapping[str, Any], forms: Forms = _DIFFERENTIABLE
) -> Formula | None:
    """What a target computes in place of a compound's own formula, if anything."""
    return forms[compound](*operands, **params) if compound in forms else None


def expanded(graph: Graph, forms: Forms) -> Graph:
    """The same function without compounds, in a target's forms. With none, each becomes its own formula."""

    def rule(node: Node, operands: list[Any]) -> Any:
        if node.primitive is pick and type(operands[0]) is tuple:
            return operands[0][node.params["index"]]
        params = {name: value for name, value in node.params.items() if name != "origin"}
        formula = (
            better_form(node.primitive, operands, params, forms) if isinstance(node.primitive, Primitive) else None
        )
        if formula is None and isinstance(node.primitive, Compound):
            formula = node.primitive.kernel
        if formula is None:
            return node.with_operands(operands)
        found = formula(*operands, **params)
        return tuple(map(as_node, found)) if type(found) is tuple else as_node(found)

    if not any(isinstance(node.primitive, Compound) or node.primitive in forms for node in graph.nodes()):
        return graph
    return graph.with_roots(iter(QUIET.copy().run(graph.rewritten, graph.arguments, rule)))
