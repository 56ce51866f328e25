"""From an operation's arguments to values of one dtype on one device."""

import sys
from functools import lru_cache
from operator import attrgetter
from typing import Any

import ml_dtypes
import numpy as np

from .. import dtypes
from ..dtypes import COMPLEXES, FLOATS, INEXACT, INTEGERS, DtypeError
from ..graph.tracer import CONTEXT
from ..primitives.elementwise import cast, convert
from ..primitives.indexing import check_index
from ..primitives.layout import size_of
from ..primitives.values import TAPED, Node, NumpyDtype, Tracked, Value, double
from ..shapes.sizes import Dims, sizes_of as sizes_of
from ..shapes.varying import Varying, number_in
from .lookups import note_lookup
from .state import Param
from .tensor import AnyTensor, Scalar, Tensor

# For what a hot operation works out from shapes alone. A named size equals a plain one, so the function takes
# each size as an argument of its own, whose type then counts.
remembered = lru_cache(maxsize=1024, typed=True)


@remembered
def canonical(*sizes: Any) -> Dims:
    """One tuple for shapes that are the same, names included, so that most comparisons of two are an `is`."""
    return sizes


def _range(dtype: NumpyDtype) -> tuple[float, float]:
    """The least and the greatest number that a dtype holds, for floats after rounding."""
    if dtype in INEXACT:
        limits = ml_dtypes.finfo(dtype)
        largest = min(float(limits.max) * (1 + float(limits.eps) / 4), sys.float_info.max)
        return -largest, largest
    return (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype in INTEGERS else (0, 1)


_PLAIN = frozenset({Tensor, Param})
_BF16 = dtypes.bf16.numpy
_DTYPE = attrgetter("dtype")
_RANGES = {dtype: _range(dtype) for dtype in dtypes.family(dtypes.Dtype)}


def shape_of(operand: object) -> Dims:
    """A tensor's shape; a Python number has none."""
    return operand.shape if isinstance(operand, Tensor) else ()


def require_tensors(operation: str, *arguments: object) -> None:
    """Raise unless all are tensors."""
    for argument in arguments:
        if not isinstance(argument, Tensor):
            raise TypeError(f"{operation} takes tensors, not {type(argument).__name__}: make one with dev.tensor()")


def tensor_shape(operation: str, operand: object) -> Dims:
    """The shape of an operand that must be a tensor."""
    require_tensors(operation, operand)
    return shape_of(operand)


def number(operation: str, value: Any, dtype: NumpyDtype) -> Value:
    """A Python number in a tensor's dtype, if it fits."""
    lowest, highest = _RANGES[dtype]
    if (type(value) is int or (type(value) is float and dtype in INEXACT)) and lowest <= value <= highest:
        return _bf16(value) if dtype is _BF16 else dtype.type(float(value) if dtype in INEXACT else value)
    if isinstance(value, Varying):
        if (dtype in INEXACT or isinstance(value, int)) and lowest <= value <= highest:
            return cast(size_of(+value, dtypes.f64.numpy), dtype) if dtype in INEXACT else size_of(+value, dtype)
        value = number_in(value)
    if isinstance(value, np.generic):
        value = value.item()
    if not isinstance(value, (int, float, complex)):
        hint = ": make one with dev.tensor()" if isinstance(value, (np.ndarray, list)) else ""
        raise TypeError(f"{operation} takes tensors and numbers, not {type(value).__name__}{hint}")
    if dtype in INEXACT:
        fits = dtype in COMPLEXES or not isinstance(value, complex)
        fits = fits and not any(highest < abs(part) < np.inf for part in (value.real, value.imag))
        value = float(value) if fits and isinstance(value, int) else value
    else:
        fits = isinstance(value, int) and lowest <= value <= highest
    if not fits:
        raise DtypeError(dtypes.misfit(operation, f"the {type(value).__name__} {value}", dtypes.from_numpy(dtype)))
    return _bf16(value) if dtype is _BF16 else dtype.type(value)


def size_behind(value: Value) -> float | None:
    """The varying size that `number` made a value of, if it did."""
    node = value.operands[0] if type(value) is Node and value.primitive is convert else value
    return node.params["size"] if type(node) is Node and node.primitive is size_of else None


def _bf16(value: float) -> Value:
    """Rounded once, as `jit` rounds a float argument. The scalar type itself goes through `f32`."""
    return cast(double(value), _BF16)


def values_of(operation: str, *tensors: AnyTensor) -> list[Value]:
    """The values of tensors on one device, of any dtypes. If one is taped, parameters are recorded too."""
    values, device = [], None
    taped = marked = False
    for tensor in tensors:
        values.append(value := tensor._value)
        if type(value) is Tracked:
            if value.flags & TAPED:
                taped = True
            elif not value.flags:
                marked = True
        if tensor.device is not device and type(tensor) is not Scalar:
            if device is not None:
                device.require_same(operation, tensor.device)
            device = tensor.device
    if taped and marked:
        return [tensor.recorded() if isinstance(tensor, Param) else value for tensor, value in zip(tensors, values)]
    return values


def operands(operation: str, *arguments: Any, beside: tuple[AnyTensor, ...] = ()) -> tuple[AnyTensor, list[Value]]:
    """The tensor that decides dtype and device, and the values of tensors and numbers that must share them.

    `beside` are further operands of other dtypes, such as masks and indices; their values come last.
    """
    if _PLAIN.issuperset(map(type, arguments)) and arguments:
        found = values_of(operation, *arguments, *beside)
        if len({*map(_DTYPE, found[: len(arguments)])}) == 1:
            return arguments[0], found  # nothing to convert
    tensors = [argument for argument in arguments if isinstance(argument, Tensor)]
    if not tensors:
        raise TypeError(f"{operation} needs a tensor, not {', '.join(type(one).__name__ for one in arguments)}")
    found = values_of(operation, *tensors, *beside)
    lead, dtype = tensors[0], found[0].dtype
    if type(lead) is Scalar:
        lead, dtype = next(
            ((tensor, value.dtype) for tensor, value in zip(tensors, found) if type(tensor) is not Scalar),
            (lead, dtype),
        )
    values, remaining = [], iter(found)
    for argument in arguments:
        if not isinstance(argument, Tensor):
            values.append(number(operation, argument, dtype))
        elif (value := next(remaining)).dtype == dtype:
            values.append(value)
        elif type(argument) is not Scalar:
            raise DtypeError(dtypes.mixed(operation, lead.dtype, argument.dtype))
        elif dtype in FLOATS or dtype in COMPLEXES:
            values.append(cast(value, dtype))
        else:
            raise DtypeError(dtypes.misfit(operation, "a float", lead.dtype))
    values.extend(remaining)
    return lead, values


def kept(value: Value) -> Value:
    """A value that may raise as it is computed, which under `jit` then happens even if nothing uses it."""
    if (capture := CONTEXT.capture) is not None:
        capture.keep(value)
    return value


def positions_in(operation: str, index: Value, size: int, *, wrap: bool = True) -> Value:
    """An integer value as positions that `gather` and `scatter` can trust; out of range is an IndexError."""
    if index.dtype not in INTEGERS:
        raise DtypeError(dtypes.not_indices(operation, dtypes.from_numpy(index.dtype)))
    if CONTEXT.capture is not None:
        note_lookup(size)
    return kept(check_index(index, size=+size, wrap=wrap))
