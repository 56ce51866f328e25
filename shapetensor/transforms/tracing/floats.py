"""A float argument is an input of the program, unless that could differ from what Python does with the float."""

from functools import lru_cache
from math import isfinite

import numpy as np

from ...devices.numpy.scripts import script
from ...devices.size_work import REMEMBERED_SIZES
from ...dtypes import INEXACT, f64, largest_finite
from ...graph.graph import Graph, in_order
from ...primitives.elementwise import convert
from ...primitives.layout import size_of
from ...primitives.quiet import QUIET
from ...primitives.values import Node, as_node, flags_of, is_symbolic
from ...shapes.varying import typical
from ...tensor.tensor import JitError, Scalar
from .arguments import Arguments, NeedsItself
from .writer import Writer


def _floats_behind(arguments: Arguments, nodes: list[Node]) -> list[int]:
    behind = set(map(id, in_order(nodes)))
    return [id(one.given) for one in arguments.floats if id(one.traced.node) in behind]


def look(arguments: Arguments, stand_in: Scalar, is_harmless: bool) -> None:
    """Python looks at what would be a float outside `jit`, so trace for the arguments that it comes from."""
    if flags_of(stand_in._value) or not is_symbolic(stand_in._value):
        return  # under `grad` it is a tensor there too
    if needed := _floats_behind(arguments, [as_node(stand_in._value)]):
        raise NeedsItself(needed)
    if not is_harmless:
        raise JitError("a float that the program computes has no value while jit traces: only do arithmetic with it")


def check_range(writer: Writer, arguments: Arguments, graph: Graph) -> None:
    """Write the check that the floats, and all that is made of them alone, are finite in the dtypes that they take.

    Where one is not, Python may raise or give a complex number. Such a call is traced for its very floats.
    """
    inputs = [one.traced.node for one in arguments.floats]
    variables = {id(node): one for node, one in zip(inputs, arguments.floats)}
    nodes = graph.nodes() if inputs else []
    numbers = [node for node in nodes if node.primitive is size_of]
    alone, limits = set(variables), dict[int, tuple[Node, float]]()
    for node in nodes:
        if node.shape or node.primitive is None or node.backend is not None:
            continue
        varying = [
            id(operand) for operand in node.operands if operand.trace is not None and operand.primitive is not size_of
        ]
        if varying and alone.issuperset(varying) and node.dtype in INEXACT:
            checked = node.operands[0] if node.primitive is convert else node
            limit = min(float(largest_finite(node.dtype).real), limits.get(id(checked), (node, np.inf))[1])
            limits[id(checked)] = checked, limit
            alone.update([id(node)] * (node.dtype == f64.numpy))
    derived = [node for node, _ in limits.values() if id(node) not in variables]
    behind = set(map(id, in_order(derived)))
    numbers = [node for node in numbers if id(node) in behind]
    compute = script(Graph([*inputs, *numbers], derived))
    bounds = [limits[id(node)][1] for node in derived]

    def is_ordinary(*floats: float) -> bool:
        found = QUIET.copy().run(compute, *map(np.float64, floats))
        return all(abs(value) <= bound for value, bound in zip(found, bounds))

    cause = "a float argument is out of range"
    for key, one in variables.items():
        if key in limits:
            if not abs(one.given) <= limits[key][1] and isfinite(one.given):
                raise NeedsItself([id(one.given)])
            writer.miss_if(f"{writer.name(limits[key][1])} < abs(float({one.variable})) < {writer.name(np.inf)}", cause)
    if derived:
        sizes = [node.params["size"] for node in numbers]
        if not is_ordinary(*(one.given for one in arguments.floats), *map(typical, sizes)):
            raise NeedsItself(_floats_behind(arguments, derived))
        given = ", ".join(one.variable for one in arguments.floats)
        if sizes and (example := arguments.sizes.example):
            evaluate = lru_cache(REMEMBERED_SIZES)(example.evaluator(sizes))
            found = writer.assign(f"None if probing else {writer.name(evaluate)}({arguments.sizes.variable})")
            arguments.sizes.miss_if(f"{found} is None", arguments.sizes.cause)
            writer.miss_if(f"{found} and not {writer.name(is_ordinary)}({given}, *{found})", cause)
        else:
            writer.miss_if(f"not {writer.name(is_ordinary)}({given})", cause)
