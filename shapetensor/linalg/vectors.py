"""The cross product."""

from ..dtypes import Number
from ..primitives.layout import concatenate, narrow
from ..shapes.axes import position
from ..shapes.dims import Axis
from ..shapes.rules import linalg as rules
from ..tensor.declaration import operation
from ..tensor.tensor import AnyTensor
from .matrices import inputs, output


@operation(rules.cross, accepts=Number, exposure="function")
def cross(x: AnyTensor, other: AnyTensor, *, axis: Axis = -1) -> AnyTensor:
    """The cross product of the vectors of 3 elements along an axis.

    >>> st.linalg.cross(dev.tensor([1, 0, 0]), dev.tensor([0, 1, 0])).tolist()
    [0, 0, 1]
    """
    values = inputs("cross", x, other)
    shape = rules.cross(x.shape, other.shape, axis)
    at = position(shape, axis)
    left, right = ([narrow(one, at - len(shape), range(part, part + 1)) for part in range(3)] for one in values)
    parts = [left[part - 2] * right[part - 1] - left[part - 1] * right[part - 2] for part in range(3)]
    return output(concatenate(parts, at), shape, x)
