"""Between dtypes. Half precision lives in registers as `f32`, rounded after every operation."""

import numpy as np

from ...dtypes import HALVES
from ...primitives.elementwise import rounded_to_odd
from ...primitives.values import NumpyDtype
from .code import BOOL, F32, F64, I64, Register, suffix

_F16, _U16, _U32 = map(np.dtype, (np.float16, np.uint16, np.uint32))


def in_registers(dtype: NumpyDtype) -> NumpyDtype:
    """The type that a dtype is computed in."""
    return F32 if dtype in HALVES else dtype


def from_half_bits(bits: Register, dtype: NumpyDtype) -> Register:
    if dtype == _F16:
        return bits.viewed_as(_F16).cast("fpext", F32) if bits.code.converts_f16 else _from_f16(bits.cast("zext", _U32))
    return (bits.cast("zext", _U32) << 16).viewed_as(F32)


def to_half_bits(value: Register, dtype: NumpyDtype, *, exact: bool = False) -> Register:
    """A value is `exact` if the dtype holds it."""
    if dtype == _F16:
        return value.cast("fptrunc", _F16).viewed_as(_U16) if value.code.converts_f16 else _to_f16(value)
    return ((value if exact else _nearest_bf16(value)).viewed_as(_U32) >> 16).cast("trunc", _U16)


def _nearest_bf16(value: Register) -> Register:
    """The processors' own conversions flush subnormals, which NumPy's does not."""
    bits = value.viewed_as(_U32)
    nearest_even = bits + 0x7FFF + ((bits >> 16) & 1)
    return (value.differs(value).select(0x7FC00000, nearest_even) & 0xFFFF0000).viewed_as(F32)


def _from_f16(bits: Register) -> Register:
    shifted = (bits & 0x7FFF) << 13
    finite = (shifted.viewed_as(F32) * 2.0**112).viewed_as(_U32)  # the difference of the exponents' biases
    unsigned = (shifted < (0x7C00 << 13)).select(finite, shifted | 0x7F800000)
    return (unsigned | ((bits & 0x8000) << 16)).viewed_as(F32)


def _to_f16(value: Register) -> Register:
    bits = value.viewed_as(_U32) & 0x7FFFFFFF
    size = bits.viewed_as(F32)
    normal = (bits - (112 << 23) + 0xFFF + ((bits >> 13) & 1)) >> 13
    subnormal = (size + 0.5).viewed_as(_U32) & 0x7FF  # at 0.5, an f32's last bit is worth the smallest f16
    beyond = size.differs(size).select(0x7E00, 0x7C00, _U32)
    unsigned = (size < 2.0**-14).select(subnormal, (size < 2.0**16).select(normal, beyond))
    return (unsigned | ((value.viewed_as(_U32) >> 16) & 0x8000)).cast("trunc", _U16)


def convert(value: Register, dtype: NumpyDtype) -> Register:
    """The value in another dtype. A float saturates as an integer, with NaN as 0."""
    source = value.dtype
    if dtype in HALVES:
        if source.itemsize >= 4 and source != F32:
            value = rounded_to_odd(convert(value, F64).viewed_as(I64)).viewed_as(F64)
        value = convert(value, F32)
        return from_half_bits(to_half_bits(value, dtype), dtype) if dtype == _F16 else _nearest_bf16(value)
    if source == dtype:
        return value
    if dtype == BOOL:
        return value.differs(0)
    if source.kind == "f" and dtype.kind == "f":
        return value.cast("fpext" if dtype.itemsize > source.itemsize else "fptrunc", dtype)
    if source.kind == "f" and value.lanes > 1:
        return _saturated(value, dtype)
    if source.kind == "f":
        types = f"{suffix(dtype, value.lanes)}.{suffix(source, value.lanes)}"
        name = f"llvm.fpto{'s' if dtype.kind == 'i' else 'u'}i.sat.{types}"
        return value.code.call(name, dtype, value.lanes, value)
    if dtype.kind == "f":
        return value.cast("sitofp" if source.kind == "i" else "uitofp", dtype)
    if source == BOOL or dtype.itemsize > source.itemsize:
        return value.cast("sext" if source.kind == "i" else "zext", dtype)
    return value.viewed_as(dtype) if dtype.itemsize == source.itemsize else value.cast("trunc", dtype)


def _saturated(value: Register, dtype: NumpyDtype) -> Register:
    """Floats as integers. On x86, LLVM's own saturating conversion takes one lane at a time."""
    limits = np.iinfo(dtype)
    low, high = float(limits.min), float(limits.max + 1)  # which are exact in any float
    is_inside = (value >= low) & (value < high)
    whole = is_inside.select(value, 0, value.dtype).cast("fptosi" if dtype.kind == "i" else "fptoui", dtype)
    return (value >= high).select(limits.max, (value < low).select(limits.min, whole, dtype), dtype)
