"""Checks of the arguments that layers, losses and optimizers share."""

from math import inf
from numbers import Real
from typing import Any

from .. import dtypes
from ..dtypes import FLOATS, DtypeError
from ..primitives.values import Value
from ..shapes.dims import ShapeError
from ..shapes.sizes import Dims
from ..shapes.targets import Open, read_size
from ..shapes.varying import as_size, varies
from ..tensor.operands import operands, require_tensors
from ..tensor.tensor import NO_VALUE, AnyTensor, Scalar


def float_values(operation: str, *tensors: AnyTensor | None, beside: tuple[AnyTensor, ...] = ()) -> list[Value]:
    """The values of float tensors of one dtype and device, then those `beside` them. None stays None."""
    present = [tensors[0], *[tensor for tensor in tensors[1:] if tensor is not None]]
    require_tensors(operation, *present, *beside)
    lead, values = operands(operation, *present, beside=beside)
    if values[0].dtype not in FLOATS:
        raise DtypeError(dtypes.wrong_family(operation, lead.dtype, dtypes.Float))
    for index, tensor in enumerate(tensors):
        if tensor is None:
            values.insert(index, NO_VALUE)
    return values


def optional_shape(tensor: AnyTensor | None) -> Dims | None:
    """The shape of an argument that may be left out."""
    return None if tensor is None else tensor.shape


def optional_shapes(operation: str, x: AnyTensor, *others: AnyTensor | None) -> list[Dims | None]:
    """The shapes of the arguments after the input, which may be left out. Raises unless the rest are tensors."""
    require_tensors(operation, x, *[one for one in others if one is not None])
    return list(map(optional_shape, others))


def size_of(size: Any) -> Any:
    """A layer's size, which must be known: an int, or a named axis with its size."""
    found = read_size(size)
    if isinstance(found, Open):
        raise ShapeError(f"a layer needs the size of {found}: give one, as in {found}(32)")
    if found < 0:
        raise ShapeError(f"a layer cannot have the negative size {found}")
    return found


def in_range(name: str, number: Any, low: float = 0, high: float = inf, *, closed: bool = False) -> float:
    """A hyperparameter that is at least `low` and below `high`, or at most `high` if `closed`."""
    if type(number) is Scalar:  # a float argument of `jit` or `grad`, which says why it cannot be a setting
        number = float(number)
    if isinstance(number, bool) or not isinstance(number, Real):
        raise TypeError(f"{name} is a number, not {type(number).__name__}")
    found: Any = number * 1.0 if varies(number) else float(number)
    if not (low <= found < high or (closed and number == high)):
        raise ValueError(f"{name} must be in [{low}, {high}{']' if closed else ')'}, not {number}")
    return found  # type: ignore[no-any-return]


def count_of(name: str, number: Any, least: int = 1) -> int:
    """A hyperparameter that counts something."""
    if isinstance(number, bool) or not hasattr(number, "__index__"):
        raise TypeError(f"{name} is an int, not {type(number).__name__}")
    if int(number) < least:
        raise ValueError(f"{name} must be at least {least}, not {number}")
    return as_size(number)


def require_indices(operation: str, *tensors: AnyTensor | None) -> None:
    """Raise unless those that are given are tensors of integers."""
    for tensor in (one for one in tensors if one is not None):
        require_tensors(operation, tensor)
        if not issubclass(tensor.dtype, dtypes.Integer):
            raise DtypeError(dtypes.not_indices(operation, tensor.dtype))
