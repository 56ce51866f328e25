"""Joining tensors and cutting them apart."""

from collections.abc import Iterable, Sequence
from itertools import islice

from ....primitives.layout import concatenate, narrow, reshape
from ....primitives.values import Value
from ....shapes.axes import position
from ....shapes.dims import Axis
from ....shapes.rules import joins as rules
from ....shapes.sizes import Dims
from ....shapes.varying import as_size, part_of
from ...declaration import operation
from ...operands import operands, tensor_shape
from ...tensor import AnyTensor, result


def stacked(pieces: Sequence[Value], axis: int = 0) -> Value:
    """`stack` of values."""
    shape = (*pieces[0].shape[:axis], 1, *pieces[0].shape[axis:])
    return concatenate([reshape(piece, shape) for piece in pieces], axis)


def _shapes(name: str, pieces: Sequence[AnyTensor]) -> list[Dims]:
    return [tensor_shape(name, piece) for piece in pieces]


@operation(rules.concat, exposure="function")
def concat(tensors: Sequence[AnyTensor], axis: Axis = 0) -> AnyTensor:
    """The tensors end to end along an axis, which keeps its run-time name.

    >>> st.concat([dev.tensor([1, 2]), dev.tensor([3])]).tolist()
    [1, 2, 3]
    """
    pieces = list(tensors)
    dims = rules.concat(_shapes("concat", pieces), axis)
    lead, values = operands("concat", *pieces)
    return result(concatenate(values, position(pieces[0].shape, axis)), dims, lead)


@operation(rules.stack, exposure="function")
def stack(tensors: Sequence[AnyTensor], axis: int = 0) -> AnyTensor:
    """Tensors of one shape side by side along a new axis.

    >>> st.stack([dev.tensor([1, 2]), dev.tensor([3, 4])], -1).tolist()
    [[1, 3], [2, 4]]
    """
    pieces = list(tensors)
    dims = rules.stack(_shapes("stack", pieces), axis)
    lead, values = operands("stack", *pieces)
    return result(stacked(values, axis % len(dims)), dims, lead)


@operation(rules.block, exposure="function")
def block(blocks: Sequence[Sequence[AnyTensor]]) -> AnyTensor:
    """A matrix, or a batch of them, from rows of smaller ones.

    >>> a = dev.ones((1, 1))
    >>> st.block([[a, 2 * a], [dev.zeros((1, 2))]]).tolist()
    [[1.0, 2.0], [0.0, 0.0]]
    """
    if not all(isinstance(row, (list, tuple)) for row in blocks):
        raise TypeError("block takes a list of lists of matrices, as in [[a, b], [c, d]]")
    dims = rules.block([_shapes("block", row) for row in blocks])
    lead, values = operands("block", *(piece for row in blocks for piece in row))
    remaining = iter(values)
    rows = [concatenate(list(islice(remaining, len(row))), len(dims) - 1) for row in blocks]
    return result(concatenate(rows, len(dims) - 2), dims, lead)


@operation(rules.split)
def split(x: AnyTensor, sections: int | Sequence[int], axis: Axis = 0) -> tuple[AnyTensor, ...]:
    """Cut an axis into a number of equal parts, or at the given positions, as NumPy's `split` does.

    >>> [part.tolist() for part in dev.arange(4).split(2)], [part.tolist() for part in dev.arange(4).split([1])]
    ([[0, 1], [2, 3]], [[0], [1, 2, 3]])
    """
    given = list(map(as_size, sections)) if isinstance(sections, Iterable) else as_size(sections)
    shapes, at, value = rules.split(x.shape, given, axis), position(x.shape, axis), x._value
    cuts = given if isinstance(given, list) else [part * shapes[0][at] for part in range(1, given)]
    spans = (part_of(x.shape[at], span) for span in rules.between(cuts))
    return tuple(result(narrow(value, at, span), dims, x) for span, dims in zip(spans, shapes))
