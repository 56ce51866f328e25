"""Merging, dropping, moving and reversing axes."""

from ....primitives import layout as op
from ....primitives.scans import reverse
from ....shapes.axes import position, positions
from ....shapes.dims import Axes, Axis
from ....shapes.rules import arrangements as rules
from ....shapes.rules.parametric import over_axes
from ...declaration import operation
from ...operands import sizes_of
from ...tensor import AnyTensor, result


@operation(rules.flatten)
def flatten(x: AnyTensor, start: Axis = 0, end: Axis = -1) -> AnyTensor:
    """The axes from `start` to `end`, both included, merged into one.

    >>> dev.zeros((2, 3, 4)).flatten(1).shape
    (2, 12)
    """
    dims = rules.flatten(x.shape, start, end)
    return result(op.reshape(x._value, sizes_of(dims)), dims, x)


@operation(rules.squeeze)
def squeeze(x: AnyTensor, axis: Axes = None) -> AnyTensor:
    """Drop axes of size 1. By default an axis with a run-time name stays, so that a batch of one is a batch."""
    dims = rules.squeeze(x.shape, axis)
    return result(op.reshape(x._value, sizes_of(dims)), dims, x)


@operation(rules.swapaxes)
def swapaxes(x: AnyTensor, axis1: Axis, axis2: Axis) -> AnyTensor:
    """Two axes exchanged."""
    return result(op.permute(x._value, rules.swapped(x.shape, axis1, axis2)), rules.swapaxes(x.shape, axis1, axis2), x)


@operation(rules.moveaxis)
def moveaxis(x: AnyTensor, source: Axis, destination: Axis) -> AnyTensor:
    """One axis moved to where another is, the rest keeping their order."""
    dims = rules.moveaxis(x.shape, source, destination)
    return result(op.move_axis(x._value, position(x.shape, source), position(x.shape, destination)), dims, x)


@operation(over_axes)
def flip(x: AnyTensor, axis: Axes = None) -> AnyTensor:
    """Some axes backwards, by default all."""
    value = x._value
    for at in positions(x.shape, axis):
        value = reverse(value, at)
    return result(value, x.shape, x)
