"""The methods with which a device makes tensors."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from .. import dtypes
from ..devices.cpu.runtime.allocator import with_room
from ..dtypes import Dtype, DtypeError, Float, Inexact, Real, f32, f64, i64
from ..primitives import layout
from ..primitives.elementwise import add, cast, divide, multiply
from ..primitives.values import NumpyDtype, Sizes, Value, hold
from ..shapes.dims import Size
from ..shapes.rules import layout as rules
from ..shapes.sizes import Dims, sizes_of
from ..shapes.targets import closed, read_shape, read_size
from ..shapes.varying import as_size, larger
from . import random
from .declaration import Data, operation
from .device import Device
from .literals import from_data
from .operands import canonical, number, shape_of, values_of
from .random import Generator, chosen
from .tensor import NO_VALUE, AnyTensor, Scalar, Tensor, result

Formula: TypeAlias = Callable[[Sizes, NumpyDtype], Value]


def made_on(device: Device, value: Value, dims: Dims) -> AnyTensor:
    """A value as a tensor on the device."""
    return result(value, canonical(*dims), Tensor(NO_VALUE, (), device))


def create(device: Device, dims: Dims, dtype: type[Dtype], formula: Formula, kind: type[Dtype] = Dtype) -> AnyTensor:
    """The tensor that a formula gives for these sizes and this dtype, which must be of the family `kind`."""
    stored = dtypes.to_numpy(dtype)
    if not issubclass(dtype, kind):
        raise DtypeError(dtypes.cannot_make(dtype, kind))
    return made_on(device, formula(sizes_of(dims), stored), dims)


@operation(rules.from_data, dtype="argument", exposure="constructor")
def tensor(device: Device, data: Data, shape: Any = None, *, dtype: type[Dtype] | None = None) -> AnyTensor:
    """A copy of a number, an array, or nested lists of numbers or tensors.

    Python floats give `f32`, ints `i64` and complex numbers `c64`; an array keeps its dtype. In `shape`,
    an axis class takes its size from the data.

    >>> class Batch(st.Dim): ...
    >>> dev.tensor([[1, 2, 3]], (Batch, 3), dtype=st.f32)
    Tensor([[1., 2., 3.]], shape=(Batch(1), 3), dtype=f32)
    """
    value, dims = with_room(from_data, device.adopt(data), None if dtype is None else dtypes.to_numpy(dtype), device)
    return made_on(device, value, rules.from_data(dims, None if shape is None else read_shape(shape)))


@operation(rules.create, dtype="argument", exposure="constructor")
def zeros(device: Device, shape: Any, *, dtype: type[Dtype] = f32) -> AnyTensor:
    """Zeros, which take no memory for their number."""
    return full(device, shape, 0, dtype=dtype)


@operation(rules.create, dtype="argument", exposure="constructor")
def ones(device: Device, shape: Any, *, dtype: type[Dtype] = f32) -> AnyTensor:
    """Ones, which take no memory for their number."""
    return full(device, shape, 1, dtype=dtype)


@operation(rules.fill, dtype="argument", exposure="constructor")
def full(device: Device, shape: Any, value: AnyTensor | complex, *, dtype: type[Dtype] | None = None) -> AnyTensor:
    """One number everywhere, as `f32` unless told; or a rank-0 tensor, whose gradient is kept."""
    dims = rules.fill(read_shape(shape), shape_of(value))
    if not isinstance(value, Tensor):
        return create(
            device, dims, dtype or f32, lambda sizes, stored: layout.full(sizes, number("full", value, stored), stored)
        )
    element = values_of("full", made_on(device, hold(np.float32(0)), ()), value)[1]
    wanted = dtype or (f32 if type(value) is Scalar else value.dtype)
    return create(device, dims, wanted, lambda sizes, stored: layout.broadcast(cast(element, stored), sizes))


@operation(rules.square_matrix, dtype="argument", exposure="constructor")
def eye(device: Device, n: Size, *, dtype: type[Dtype] = f32) -> AnyTensor:
    """The identity matrix."""

    def formula(sizes: Sizes, stored: NumpyDtype) -> Value:
        columns = layout.broadcast(layout.iota(sizes[0]), sizes)
        return cast(columns == layout.permute(columns, (1, 0)), stored)

    return create(device, rules.square_matrix(n), dtype, formula)


@operation(rules.counted, accepts=Real, dtype="argument", exposure="constructor")
def arange(device: Device, n: Size, stop: Size | None = None, step: int = 1, *, dtype: type[Dtype] = i64) -> AnyTensor:
    """0, 1, ..., n - 1; or with a `stop`, the numbers of `range(n, stop, step)`.

    >>> dev.arange(3).tolist(), dev.arange(9, 0, -4).tolist()
    ([0, 1, 2], [9, 5, 1])
    """
    dims = rules.counted(n, stop, step)

    def formula(sizes: Sizes, stored: NumpyDtype) -> Value:
        start, stride = 0 if stop is None else as_size(closed(read_size(n))), as_size(step)
        for end in (start, start + max(sizes[0] - 1, 0) * stride):
            number("arange", end, stored)
        counts = layout.iota(sizes[0])
        return cast(counts if stop is None and stride == 1 else add(multiply(counts, stride), start), stored)

    return create(device, dims, dtype, formula, Real)


@operation(rules.vector, accepts=Float, dtype="argument", exposure="constructor")
def linspace(device: Device, start: float, stop: float, n: Size, *, dtype: type[Dtype] = f32) -> AnyTensor:
    """`n` evenly spaced numbers, of which the first is `start` and the last `stop`.

    >>> dev.linspace(-1, 1, 5).tolist()
    [-1.0, -0.5, 0.0, 0.5, 1.0]
    """

    def formula(sizes: Sizes, stored: NumpyDtype) -> Value:
        share = divide(cast(layout.iota(sizes[0]), f64.numpy), larger(sizes[0] - 1, 1))
        first, last = (full(device, (), end, dtype=f64)._value for end in (start, stop))
        return cast(first * (1 - share) + last * share, stored)

    return create(device, rules.vector(n), dtype, formula, Float)


@operation(rules.create, accepts=Float, dtype="argument", exposure="constructor")
def sample_uniform(
    device: Device, shape: Any, *, dtype: type[Dtype] = f32, generator: Generator | None = None
) -> AnyTensor:
    """Draws from the uniform distribution on [0, 1)."""
    dims = rules.create(read_shape(shape))
    return create(device, dims, dtype, lambda sizes, stored: random.uniform(chosen(generator), sizes, stored), Float)


@operation(rules.create, accepts=Inexact, dtype="argument", exposure="constructor")
def sample_normal(
    device: Device, shape: Any, *, dtype: type[Dtype] = f32, generator: Generator | None = None
) -> AnyTensor:
    """Draws from the standard normal distribution."""
    dims = rules.create(read_shape(shape))
    return create(device, dims, dtype, lambda sizes, stored: random.normal(chosen(generator), sizes, stored), Inexact)
