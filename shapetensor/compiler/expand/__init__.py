"""Replacing each compound operation by primitives: by its own formula, or by a form that suits the target better."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from ...compounds.attention import attend, attend_backward
from ...compounds.compound import Compound, Formula
from ...compounds.convolution import convolve, convolve_transposed, correlate
from ...compounds.normalization import normalize
from ...graph.graph import Graph
from ...primitives.primitive import Primitive, pick
from ...primitives.quiet import QUIET
from ...primitives.values import Node, Value, as_node
from . import attention, norms, winograd
from .groups import in_lanes

# From a compound's operands and params, to an equal formula that is better at their sizes, if there is one.
Forms: TypeAlias = Mapping[Primitive, Callable[..., Formula | None]]


def _either(*forms: Callable[..., Formula | None]) -> Callable[..., Formula | None]:
    return lambda *operands, **params: next(filter(None, (form(*operands, **params) for form in forms)), None)


_DIFFERENTIABLE: Forms = {
    convolve: _either(winograd.convolution_form, in_lanes(convolve.kernel, 0, 1)),
    convolve_transposed: _either(winograd.transposed_form, in_lanes(convolve_transposed.kernel, 0, 1)),
    correlate: _either(winograd.correlation_form, in_lanes(correlate.kernel, 1, 0)),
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
