"""Triangles and diagonals, of the last two axes."""

from ....primitives.addresses import counted, read
from ....primitives.elementwise import add, is_at_most, where
from ....primitives.layout import broadcast, embed, iota, whole
from ....primitives.values import Sizes, Value
from ....shapes.rules import arrangements as rules
from ....shapes.varying import as_size, interval
from ...declaration import operation
from ...operands import sizes_of
from ...tensor import AnyTensor, result


def _offsets(shape: Sizes) -> Value:
    """Column minus row. Broadcasting first lets a large matrix of them be fused, not stored."""
    return broadcast(iota(shape[-1]), shape[-2:]) - counted(shape[-2], 0, 2)


def _within(k: int, shape: Sizes) -> int:
    return max(-shape[-2], min(as_size(k), shape[-1]))


def diagonal_of(x: Value, offset: int = 0, axis1: int = -2, axis2: int = -1) -> Value:
    """The diagonal of two axes of a value, which stands where the first of them did."""
    row, column = max(-offset, 0), max(offset, 0)
    steps = iota(max(min(x.shape[axis1] - row, x.shape[axis2] - column), 0))
    spans: list[range | Value] = list(whole(x.shape))
    spans[axis1], spans[axis2] = add(steps, row) if row else steps, add(steps, column) if column else steps
    return read(x, spans)


@operation(rules.matrices)
def tril(x: AnyTensor, k: int = 0) -> AnyTensor:
    """Zeros above the diagonal `k`, whatever was there.

    >>> dev.ones((2, 2)).tril().tolist()
    [[1.0, 0.0], [1.0, 1.0]]
    """
    sizes = sizes_of(rules.matrices("tril", x.shape))
    return result(where(is_at_most(_offsets(sizes), _within(k, sizes)), x._value, 0), x.shape, x)


@operation(rules.matrices)
def triu(x: AnyTensor, k: int = 0) -> AnyTensor:
    """Zeros below the diagonal `k`, whatever was there."""
    sizes = sizes_of(rules.matrices("triu", x.shape))
    return result(where(is_at_most(_within(k, sizes), _offsets(sizes)), x._value, 0), x.shape, x)


@operation(rules.diagonal)
def diagonal(x: AnyTensor, offset: int = 0) -> AnyTensor:
    """The diagonal of each matrix in the last two axes; a positive offset is above the main one."""
    dims = rules.diagonal(x.shape, as_size(offset))
    return result(diagonal_of(x._value, _within(offset, x.sizes)), dims, x)


@operation(rules.diag)
def diag(x: AnyTensor, k: int = 0) -> AnyTensor:
    """The matrix with this vector as its diagonal `k`, or that diagonal of this matrix.

    >>> dev.tensor([1, 2]).diag().tolist(), dev.tensor([[1, 2], [3, 4]]).diag().tolist()
    ([[1, 0], [0, 2]], [1, 4])
    """
    k = as_size(k)
    dims = rules.diag(x.shape, k)
    if x.ndim == 2:
        return diagonal(x, k)
    sizes, start = sizes_of(dims), max(k, 0)
    by_column = embed(x._value, (interval(start, start + x.sizes[0]),), sizes[:1])
    return result(where(_offsets(sizes) == k, by_column, 0), dims, x)
