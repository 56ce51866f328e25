"""Choosing along one axis, with other positions for each row."""

from .... import dtypes
from ....dtypes import Dtype, Integer, f32
from ....primitives import elementwise as op, indexing
from ....primitives.addresses import along
from ....primitives.layout import broadcast, iota, reshape
from ....shapes.axes import position
from ....shapes.dims import Axis, Dim, Size
from ....shapes.rules import indexing as rules
from ....shapes.sizes import Dims
from ...declaration import Indices, operation
from ...operands import positions_in, sizes_of, tensor_shape, values_of
from ...tensor import AnyTensor, result


def _look_up(name: str, x: AnyTensor, index: AnyTensor, axis: int, dims: Dims) -> AnyTensor:
    value, chosen = values_of(name, x, index)
    return result(indexing.gather(value, *along(value, positions_in(name, chosen, x.shape[axis]), axis)), dims, x)


@operation(rules.select)
def select(x: AnyTensor, index: Indices) -> AnyTensor:
    """One position for each row: (B, N, K) with an index of (B,) gives (B, K).

    >>> dev.tensor([[1, 2], [3, 4]]).select(dev.tensor([1, 0])).tolist()
    [2, 3]
    """
    dims = rules.select(x.shape, tensor_shape("select", index))
    return _look_up("select", x, index, index.ndim, dims)


@operation(rules.gather)
def gather(x: AnyTensor, index: Indices) -> AnyTensor:
    """Several positions for each row: (B, N, K) with an index of (B, Z) gives (B, Z, K).

    >>> dev.tensor([[1, 2], [3, 4]]).gather(dev.tensor([[1, 1, 0], [0, 0, 0]])).tolist()
    [[2, 2, 1], [3, 3, 3]]
    """
    dims = rules.gather(x.shape, tensor_shape("gather", index))
    return _look_up("gather", x, index, index.ndim - 1, dims)


@operation(rules.take_along_axis)
def take_along_axis(x: AnyTensor, indices: Indices, axis: Axis = -1) -> AnyTensor:
    """The elements at positions of the tensor's own rank, as `argsort` and `argmax(keepdims=True)` give them."""
    dims = rules.take_along_axis(x.shape, tensor_shape("take_along_axis", indices), axis)
    return _look_up("take_along_axis", x, indices, position(x.shape, axis), dims)


@operation(rules.one_hot, accepts=Integer, dtype="argument")
def one_hot(x: AnyTensor, n: Size | type[Dim], *, dtype: type[Dtype] = f32) -> AnyTensor:
    """A last axis of `n` classes, a size or a dim, with 1 at each label. A label out of range is an IndexError.

    >>> dev.tensor([2, 0]).one_hot(3).tolist()
    [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
    """
    dims = rules.one_hot(x.shape, n)
    labels = reshape(positions_in("one_hot", x._value, dims[-1], wrap=False), (*x.sizes, 1))
    return result(
        op.cast(op.is_equal(labels, broadcast(iota(+dims[-1]), sizes_of(dims))), dtypes.to_numpy(dtype)), dims, x
    )
