"""`Loop` and `If`, from functions on wires."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any, TypeAlias

from ..graph.control import groups
from .elementwise import chain
from .sizes import number, vector
from .structure import broadcast, permute, reshape
from .wires import BOOL, I64, Body, Wire, constant, given, moving, operator, several, shape_of

# From a graph's inputs to its outputs and its effects.
Function: TypeAlias = Callable[[Sequence[Wire]], tuple[list[Wire], list[Wire]]]
_BACKWARDS = [-1], [-(1 << 63)], [0], [-1]  # a Slice's starts, ends, axes and steps


def loop(
    step: Function,
    operands: Sequence[Wire],
    depth: int,
    *,
    is_while: bool,
    carries: int,
    stacked: int,
    length: int | None,
    reverse: bool,
) -> list[Wire]:
    """A `scan` or a `while_`, inside `depth` others. It is no `Scan`, which ONNX Runtime cannot run for no rounds."""
    first, xs, shared = groups(operands, carries, stacked)
    types = [(I64, ()), (BOOL, ()), *((one.dtype, one.shape) for one in first)]
    done, goes_on, *carry = inputs = [given((depth, position), *one) for position, one in enumerate(types)]
    row = number(length - 1) - done if reverse and length is not None else done
    found, effects = step([*carry, *(moving("Gather", x, row).shaped(x.shape[1:]) for x in xs), *shared])
    body = Body(inputs, [found[0] if is_while else goes_on, *found], effects, [*xs, *shared])
    limits = [None if length is None else number(length), first[0] if is_while else constant(True)]
    results = several("Loop", [*limits, *first], [one.dtype for one in found], body=body)
    for position, y in enumerate(found[carries:], carries):
        rows, shape = results[position], (0 if length is None else length, *y.shape)
        if is_while:  # the rows that no round wrote are zero
            flat = moving("Reshape", rows, vector([-1]))
            missing = vector([prod(shape)]) - shape_of(flat)
            rows = moving("Pad", flat, operator("Concat", vector([0]), missing, axis=0))
        rows = reshape(rows, shape)  # without a round, nothing tells the runtime the sizes of a row
        results[position] = moving("Slice", rows, *map(vector, _BACKWARDS)) if reverse else rows
    return results


def branch(flag: Wire, if_true: Body, if_false: Body) -> list[Wire]:
    """The outputs of one of two graphs without inputs."""
    return several("If", [flag], [one.dtype for one in if_true.outputs], then_branch=if_true, else_branch=if_false)


# For the running folds that ONNX lacks: the next total, from the last and the operands' rows; and the first.
RUNNING: dict[str, tuple[Callable[..., Wire], int | None]] = {
    "cumprod": (Wire.__mul__, 1),
    "cummax": (partial(operator, "Max"), None),
    "cummin": (partial(operator, "Min"), None),
    "recurrence": (lambda total, term, factor: term + chain(factor, total), 0),
}


def running(name: str, operands: Sequence[Wire], depth: int, *, axis: int) -> Wire:
    """One of those, as a loop."""
    (combine, start), rank = RUNNING[name], len(operands[0].shape)
    xs = [permute(x, [axis, *(at for at in range(rank) if at != axis)]) for x in operands]
    length, *row = xs[0].shape

    def step(values: Sequence[Wire]) -> tuple[list[Wire], list[Wire]]:
        return [combine(*values).shaped(row)] * 2, []

    first = moving("Gather", xs[0], number(0)) if start is None else broadcast(constant(start, xs[0].dtype), row)
    settings: dict[str, Any] = {"is_while": False, "carries": 1, "stacked": len(xs), "length": length, "reverse": False}
    _, found = loop(step, [first.shaped(row), *xs], depth, **settings)
    return permute(found, [*range(1, axis + 1), 0, *range(axis + 1, rank)])
