"""Renaming, rearranging and adding axes."""

from typing import Any

from ...primitives import layout as op
from ...shapes.axes import positions
from ...shapes.dims import Axes, Axis, Dim
from ...shapes.rules import layout as rules, patterns
from ...shapes.sizes import Dims
from ...shapes.targets import read_shape
from ..declaration import Template, operation
from ..operands import sizes_of, tensor_shape
from ..tensor import AnyTensor, result


@operation(rules.realize, script=False)
def realize(x: AnyTensor, shape: Any) -> AnyTensor:
    """The checked cast: the same sizes under the names and constants of `shape`.

    >>> class Batch(st.Dim): ...
    >>> dev.zeros((2, 3)).realize(st.Rank2[Batch, st.L[3]]).shape
    (Batch(2), 3)
    """
    return result(x._value, rules.realize(x.shape, read_shape(shape)), x)


@operation(rules.reshape)
def reshape(x: AnyTensor, shape: Any) -> AnyTensor:
    """The same elements in row-major order under another shape, of which one size may be -1.

    An axis class in `shape` takes its size from the tensor's axis of that name.
    """
    dims = rules.reshape(x.shape, read_shape(shape))
    return result(op.reshape(x._value, sizes_of(dims)), dims, x)


@operation(rules.permute)
def permute(x: AnyTensor, axes: tuple[Axis, ...]) -> AnyTensor:
    """The axes in the order given, by position or name."""
    dims = rules.permute(x.shape, axes)
    return result(op.permute(x._value, positions(x.shape, axes)), dims, x)


@operation(patterns.rearrange)
def rearrange(x: AnyTensor, pattern: str, /, **sizes: int | Dim | type[Dim]) -> AnyTensor:
    """Split, permute and merge axes by an einops pattern. Keywords give the sizes that the shape does not settle.

    An axis that stands on both sides keeps its name, and a keyword may be a named size. `...` is any number of axes,
    and `1` or `()` an axis of size 1.

    >>> class Heads(st.Dim): ...
    >>> dev.zeros((2, 5, 12)).rearrange("b t (h c) -> b h t c", h=Heads(3)).shape
    (2, Heads(3), 5, 4)
    """
    if not isinstance(pattern, str):
        raise TypeError(f"rearrange takes a pattern such as 'a b -> b a', not {type(pattern).__name__}")
    split, order, dims = patterns.rearrangement(x.shape, pattern, sizes.items())
    return result(op.reshape(op.permute(op.reshape(x._value, sizes_of(split)), order), sizes_of(dims)), dims, x)


@operation(rules.transpose, exposure="property", name="T")
def transpose(x: AnyTensor) -> AnyTensor:
    """The axes in reverse."""
    return result(op.permute(x._value, range(x.ndim)[::-1]), rules.transpose(x.shape), x)


@operation(rules.transpose_matrices, exposure="property", name="mT")
def transpose_matrices(x: AnyTensor) -> AnyTensor:
    """The last two axes swapped."""
    dims = rules.transpose_matrices(x.shape)
    return result(op.move_axis(x._value, -1, -2), dims, x)


@operation(rules.broadcast_to)
def broadcast_to(x: AnyTensor, shape: Any, axis: Axes = None) -> AnyTensor:
    """Repeat along new axes, and stretch `One`s, taking no memory. `axis` names the new axes where ambiguous."""
    return _broadcast(x, rules.broadcast_to(x.shape, read_shape(shape), axis), axis)


@operation(rules.broadcast_like, script=False)
def broadcast_like(x: AnyTensor, other: Template, axis: Axes = None) -> AnyTensor:
    """`broadcast_to` another tensor's shape. That tensor's dtype and tape play no part."""
    return _broadcast(x, tensor_shape("broadcast_like", other), axis)


def _broadcast(x: AnyTensor, dims: Dims, axis: Axes) -> AnyTensor:
    added = rules.added_axes(x.shape, dims, axis)
    return result(op.expand(x._value, sizes_of(dims), added), dims, x)
