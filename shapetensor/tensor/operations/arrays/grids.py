"""Grids of coordinates, and differences between neighbours."""

import operator
from typing import Literal

from ....primitives.elementwise import BOOL, cast, widen
from ....primitives.layout import broadcast, narrow, reshape
from ....shapes.axes import position
from ....shapes.dims import Axis
from ....shapes.options import one_of
from ....shapes.rules import arrangements as rules
from ....shapes.varying import interval
from ...declaration import operation
from ...operands import operands, sizes_of, tensor_shape
from ...tensor import AnyTensor, result


@operation(rules.meshgrid, exposure="function")
def meshgrid(*tensors: AnyTensor, indexing: Literal["xy", "ij"] = "xy") -> tuple[AnyTensor, ...]:
    """Each vector repeated along the axes of the others. With "xy" the first runs along the rows, as x does in a plot.

    >>> [grid.tolist() for grid in st.meshgrid(dev.tensor([1, 2]), dev.tensor([7]))]
    [[[1, 2]], [[7, 7]]]
    """
    one_of("the indexing of meshgrid", indexing, "xy", "ij")
    shapes = rules.meshgrid([tensor_shape("meshgrid", one) for one in tensors], indexing)
    lead, values = operands("meshgrid", *tensors)
    axes = [1, 0, *range(2, len(values))] if indexing == "xy" and len(values) > 1 else range(len(values))
    placed = (reshape(one, (one.size, *(1,) * (len(values) - axis - 1))) for one, axis in zip(values, axes))
    return tuple(result(broadcast(one, sizes_of(dims)), dims, lead) for one, dims in zip(placed, shapes))


@operation(rules.diff)
def diff(x: AnyTensor, n: int = 1, axis: Axis = -1) -> AnyTensor:
    """Each element less the one before it along an axis, `n` times over. Of booleans, whether the two differ.

    >>> dev.tensor([1, 4, 9, 16]).diff().tolist()
    [3, 5, 7]
    """
    dims, at, value = rules.diff(x.shape, operator.index(n), axis), position(x.shape, axis), widen(x._value)
    for _ in range(min(n, value.shape[at])):
        earlier, later = (narrow(value, at, interval(start, value.shape[at] - 1 + start)) for start in (0, 1))
        value = later ^ earlier if value.dtype == BOOL else later - earlier
    return result(cast(value, x.dtype.numpy), dims, x)
