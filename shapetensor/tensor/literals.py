"""From the data that `dev.tensor` is given to a value."""

from itertools import chain
from typing import Any

import numpy as np

from .. import dtypes
from ..dtypes import COMPLEXES, INEXACT, INTEGERS, DtypeError
from ..primitives.elementwise import cast
from ..primitives.layout import concatenate, reshape
from ..primitives.values import Array, NumpyDtype, Sizes, Value, hold
from ..shapes.dims import ShapeError
from ..shapes.rules.joins import stack
from ..shapes.sizes import MAX_RANK, Dims, within_limits
from ..shapes.varying import VARYING, typical, varies
from . import dlpack
from .device import Device
from .operands import number, sizes_of, values_of
from .tensor import AnyTensor, Scalar, Tensor

_SEQUENCES = (list, tuple, range)
# What Python's numbers give, from the narrowest kind to the widest.
_DEFAULTS = {
    bool: np.dtype(np.bool_),
    int: np.dtype(np.int64),
    float: np.dtype(np.float32),
    complex: np.dtype(np.complex64),
}
_RAGGED = "the rows of the nested list differ in length"


def from_data(data: Any, dtype: NumpyDtype | None, device: Device) -> tuple[Value, Dims]:
    """A private copy of the data, and its shape."""
    sizes, leaves, kinds = _flattened(data)
    if VARYING and varies(*leaves):
        plain = [typical(leaf) for leaf in leaves]
        dtype = from_data(plain, dtype, device)[0].dtype
        leaves = [Tensor(number("tensor", one, dtype), (), device) if varies(one) else one for one in leaves]
        kinds = {Tensor}
    if any(issubclass(kind, Tensor) for kind in kinds):
        return _from_tensors(sizes, leaves, dtype, device)
    if kinds <= _DEFAULTS.keys():
        dtype = dtype or _joint_dtype(set(), kinds)
        array = _from_numbers(leaves, kinds, dtype).reshape(sizes)
    else:
        array = _from_arrays(leaves, dtype)
        array = array.reshape(sizes + array.shape[1:])
    return hold(array), within_limits(array.shape)


def _flattened(data: Any) -> tuple[Sizes, list[Any], set[type]]:
    """The sizes of the levels that are lists throughout, what lies below them, and its types."""
    sizes, leaves = list[int](), [data]
    while (kinds := set(map(type, leaves))) and all(issubclass(kind, _SEQUENCES) for kind in kinds):
        lengths = set(map(len, leaves))
        if len(lengths) > 1:
            raise ShapeError(_RAGGED)
        if len(sizes) == MAX_RANK:
            raise ShapeError(
                f"the lists are nested more than {MAX_RANK} deep, and a tensor has at most {MAX_RANK} axes"
            )
        sizes.append(lengths.pop())
        within_limits(tuple(sizes))
        leaves = list(chain.from_iterable(leaves))
    return tuple(sizes), leaves, kinds


def _rank(dtype: NumpyDtype) -> int:
    return 3 if dtype in COMPLEXES else 2 if dtype in INEXACT else 1 if dtype in INTEGERS else 0


def _joint_dtype(stored: set[NumpyDtype], kinds: set[type]) -> NumpyDtype:
    """Python's numbers take the dtype of the arrays beside them, unless they are of a wider kind."""
    weak = max((_DEFAULTS[kind] for kind in kinds if kind in _DEFAULTS), key=_rank, default=None)
    if not stored:
        return _DEFAULTS[float] if weak is None else weak
    try:
        strong = np.result_type(*stored)
    except TypeError:
        raise DtypeError(dtypes.mixed("tensor", *sorted(map(str, stored))[:2])) from None
    if weak is None or _rank(weak) <= _rank(strong):
        return strong
    return np.dtype(np.complex128) if strong == np.float64 else weak


def _from_numbers(numbers: list[Any], kinds: set[type], dtype: NumpyDtype) -> Array:
    try:
        if dtype in INTEGERS and kinds <= {bool, int}:  # exactly, however large
            return np.array(numbers, dtype)
        return _converted(np.array(numbers, np.complex128 if complex in kinds else np.float64), dtype)
    except OverflowError:
        raise DtypeError(f"an int in the data does not fit {dtypes.from_numpy(dtype)}") from None


def _from_arrays(leaves: list[Any], dtype: NumpyDtype | None) -> Array:
    """Arrays and NumPy's numbers, perhaps among lists and Python's numbers, stacked."""
    if any(isinstance(leaf, np.ma.MaskedArray) for leaf in leaves):
        raise TypeError("a tensor cannot hold a masked array's mask: choose values for it with filled()")
    arrays = [None if type(leaf) in _DEFAULTS else _as_array(leaf) for leaf in leaves]
    if dtype is None:
        strong = (array for array, leaf in zip(arrays, leaves) if not isinstance(leaf, _SEQUENCES))
        kinds = {kind for leaf in leaves for kind in _flattened(leaf)[2]}
        dtype = _joint_dtype({array.dtype for array in strong if array is not None}, kinds)
    pieces = [
        _from_numbers([leaf], {type(leaf)}, dtype)[0] if array is None else _converted(array, dtype)
        for array, leaf in zip(arrays, leaves)
    ]
    if len({piece.shape for piece in pieces}) > 1:
        raise ShapeError(_RAGGED)
    return np.array(pieces[0][None] if len(pieces) == 1 else pieces, dtype, order="C")


def _as_array(data: Any) -> Array:
    try:
        array = np.asarray(dlpack.imported(data))
    except ValueError as error:
        raise ShapeError(_RAGGED) from error
    if array.dtype.kind in "OSU":
        raise DtypeError(f"a tensor is made of numbers, arrays and tensors, not {type(data).__name__} of {array.dtype}")
    within_limits(array.shape)
    array = array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
    dtypes.from_numpy(array.dtype)
    return array


def _converted(array: Array, dtype: NumpyDtype) -> Array:
    """Rounding to a float is expected; an overflow, or dropping an imaginary part, a fraction or high bits, is not."""
    if array.dtype == dtype:
        return array
    target = dtypes.from_numpy(dtype)
    if array.dtype in COMPLEXES and dtype not in COMPLEXES:
        raise DtypeError(f"complex data does not fit {target}: take its real part first")
    value: Any = array  # not held, since NumPy is to convert it at once
    converted = np.asarray(cast(value, dtype)) if dtype == dtypes.bf16.numpy else array.astype(dtype)  # rounded once
    if dtype not in INEXACT and not np.array_equal(converted, array):
        kind = "whole numbers in its range" if dtype in INTEGERS else "0 and 1"
        raise DtypeError(f"the data does not fit {target}, which holds only {kind}")
    if dtype in INEXACT and (infinite := np.isinf(converted)).any() and np.isfinite(array[infinite]).any():
        raise DtypeError(f"the data does not fit {target}: a number is beyond its range")
    return converted


def _from_tensors(sizes: Sizes, leaves: list[Any], dtype: NumpyDtype | None, device: Device) -> tuple[Value, Dims]:
    """Tensors keep their tapes. They share a dtype, which the numbers among them take."""
    tensors: list[AnyTensor] = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
    strong = [tensor for tensor in tensors if type(tensor) is not Scalar]
    for tensor in strong:
        device.require_same("tensor", tensor.device)
        if dtype is None and tensor.dtype is not strong[0].dtype:
            raise DtypeError(dtypes.mixed("tensor", strong[0].dtype, tensor.dtype))
    if dtype is None:
        dtype = strong[0].dtype.numpy if strong else _joint_dtype(set(), {float, *map(type, leaves)})
    for tensor in tensors:
        if _rank(tensor.dtype.numpy) > max(_rank(dtype), 1):
            raise DtypeError(f"{tensor.dtype} data does not fit {dtypes.from_numpy(dtype)}: use to_dtype() or real()")
    pieces = [leaf if isinstance(leaf, Tensor) else Tensor(*from_data(leaf, dtype, device), device) for leaf in leaves]
    values = [cast(value, dtype) for value in values_of("tensor", *pieces)]
    named = tensors[0].shape  # plain data has no names, and takes the tensors'
    shapes = [
        named if piece is not leaf and piece.shape == named else piece.shape for piece, leaf in zip(pieces, leaves)
    ]
    dims = within_limits(sizes + stack(shapes)[1:]) if sizes else named
    flat = concatenate([reshape(value, (1, *value.shape)) for value in values], 0) if sizes else values[0]
    return reshape(flat, sizes_of(dims)), dims
