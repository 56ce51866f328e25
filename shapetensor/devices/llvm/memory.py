"""Loads and stores of scalars and of vectors: contiguous or strided, whole or in part."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...dtypes import HALVES
from ...primitives.values import NumpyDtype
from .code import BOOL, I32, I64, POINTER, Code, Integer, Register, suffix, type_name
from .conversions import from_half_bits, to_half_bits

WIDEST_SHUFFLED_STRIDE = 4


class Lanes(NamedTuple):
    """A vector's width, and how many of its first lanes are in use: all, if `used` is None."""

    width: int = 1
    used: "Integer | None" = None

    def mask(self, code: Code, stride: int = 1) -> Register:
        """Which of `width * stride` neighbouring elements the used lanes occupy."""
        count, used = self.width * stride, self.width if self.used is None else self.used
        if isinstance(used, int):
            return code.vector([lane % stride == 0 and lane // stride < used for lane in range(count)], BOOL)
        numbers = [self.width if lane % stride else lane // stride for lane in range(count)]
        return code.vector(numbers, I32) < used.cast("trunc", I32)


SCALAR = Lanes()


def stored_type(dtype: NumpyDtype) -> NumpyDtype:
    """Booleans and half precision lie in memory as integers."""
    return np.dtype(f"u{dtype.itemsize}") if dtype == BOOL or dtype in HALVES else dtype


def advance(pointer: Register, dtype: NumpyDtype, offset: Integer) -> Register:
    """The pointer, or with a vector of offsets the pointers, so many elements on."""
    if isinstance(offset, int) and not offset:
        return pointer
    offset = pointer.code.integer(offset)
    return pointer.code.emit(
        f"getelementptr {type_name(stored_type(dtype))}, {pointer}, {offset}", POINTER, offset.lanes
    )


def load(pointer: Register, dtype: NumpyDtype, lanes: Lanes = SCALAR, stride: Integer = 1) -> Register:
    """Elements `stride` apart, or at a vector of pointers. Unused lanes are not touched, and read as zero."""
    raw = _load(pointer, stored_type(dtype), lanes, stride)
    return raw.differs(0) if dtype == BOOL else from_half_bits(raw, dtype) if dtype in HALVES else raw


def store(pointer: Register, dtype: NumpyDtype, value: Register, lanes: Lanes = SCALAR, stride: Integer = 1) -> None:
    """The counterpart of `load`. Half precision must have been rounded."""
    code, width, size = pointer.code, lanes.width, dtype.itemsize
    if dtype == BOOL:
        value = value.cast("zext", stored_type(dtype))
    elif dtype in HALVES:
        value = to_half_bits(value, dtype, exact=True)
    value, alignment = value.spread(width), code.constant(size, I32)
    if width > 1 and lanes.used == 1 and pointer.lanes == 1:
        # With AVX-512, LLVM 22 turns a narrowing masked store of one lane into a store of the wide element.
        value, width = value.shuffle([0]), 1
    if width == 1 or (stride == 1 and lanes.used is None):
        code.line(f"store {value}, {pointer}, align {size}")
    elif lanes.used is None and pointer.lanes == 1 and not code.has_avx512:  # AMD's masked stores are slower still
        for lane in range(width):
            code.line(f"store {value.shuffle([lane])}, {advance(pointer, dtype, stride * lane)}, align {size}")
    elif isinstance(stride, int) and 0 < stride <= WIDEST_SHUFFLED_STRIDE:
        value = value if stride == 1 else value.shuffle([lane // stride for lane in range(width * stride)])
        name = f"llvm.masked.store.{suffix(value.dtype, value.lanes)}.p0"
        code.call(name, None, 1, value, pointer, alignment, lanes.mask(code, stride))
    else:
        name = f"llvm.masked.scatter.{suffix(value.dtype, width)}.v{width}p0"
        code.call(name, None, 1, value, _spaced(pointer, dtype, width, stride), alignment, lanes.mask(code))


def store_interleaved(pointer: Register, dtype: NumpyDtype, values: Sequence[Register], lanes: Lanes) -> None:
    """Store two to four vectors whose elements take turns, as the parts of complex numbers do."""
    count, width = len(values), lanes.width
    parts = [value.spread(width) for value in values]
    if count > 2:
        parts = [parts[0].shuffle(range(2 * width), parts[1]), parts[2].shuffle(range(2 * width), parts[-1])]
    joined = parts[0].shuffle([part * width + lane for lane in range(width) for part in range(count)], parts[1])
    store(pointer, dtype, joined, Lanes(count * width, None if lanes.used is None else lanes.used * count))


def load_where(mask: Register, pointer: Register, dtype: NumpyDtype) -> Register:
    """Neighbouring elements as they lie in memory, and zeros where the mask is false."""
    code, name = pointer.code, f"llvm.masked.load.{suffix(dtype, mask.lanes)}.p0"
    alignment, zeros = code.constant(dtype.itemsize, I32), code.constant(0, dtype).spread(mask.lanes)
    return code.call(name, dtype, mask.lanes, pointer, alignment, mask, zeros)


def copy(target: Register, source: Register, size: Integer) -> None:
    """Copy so many bytes."""
    code = target.code
    code.call("llvm.memcpy.p0.p0.i64", None, 1, target, source, code.integer(size), code.constant(False, BOOL))


def stream(pointer: Register, value: Register) -> None:
    """Store an aligned vector past the cache. Other threads may not see it before a fence."""
    pointer.code.streams = True
    pointer.code.line(
        f"store {value}, {pointer}, align {min(value.lanes * value.dtype.itemsize, 64)}, !nontemporal !{{i32 1}}"
    )


def prefetch(pointer: Register, count: int, *, soon: bool = True, to_write: bool = False) -> None:
    """Ask for so many bytes in the nearest cache if needed `soon`, else in the next. Any address will do.

    What a core is `to_write` must also leave the caches of the others, which can take as long as fetching it.
    """
    code = pointer.code
    for offset in range(0, count, 64):
        options = (code.constant(number, I32) for number in (to_write, 3 if soon else 2, 1))
        code.call("llvm.prefetch.p0", None, 1, advance(pointer, BOOL, offset), *options)


def _load(pointer: Register, dtype: NumpyDtype, lanes: Lanes, stride: Integer) -> Register:
    code, width, size = pointer.code, lanes.width, dtype.itemsize
    if pointer.lanes == 1 and (width == 1 or (stride == 1 and lanes.used is None)):
        return code.emit(f"load {type_name(dtype, width)}, {pointer}, align {size}", dtype, width)
    alignment, zero = code.constant(size, I32), code.constant(0, dtype)
    if pointer.lanes == 1 and stride == -1 and lanes.used is None:
        return _load(advance(pointer, dtype, 1 - width), dtype, lanes, 1).shuffle(range(width)[::-1])
    if pointer.lanes == 1 and isinstance(stride, int) and 0 < stride <= WIDEST_SHUFFLED_STRIDE:
        wide = load_where(lanes.mask(code, stride), pointer, dtype)
        return wide if stride == 1 else wide.shuffle(range(0, width * stride, stride))
    pointers = pointer if pointer.lanes > 1 else _spaced(pointer, dtype, width, stride)
    name = f"llvm.masked.gather.{suffix(dtype, width)}.v{width}p0"
    return code.call(name, dtype, width, pointers, alignment, lanes.mask(code), zero.spread(width))


def _spaced(pointer: Register, dtype: NumpyDtype, width: int, stride: Integer) -> Register:
    if isinstance(stride, int):
        return advance(pointer, dtype, pointer.code.vector([lane * stride for lane in range(width)], I64))
    return advance(pointer, dtype, pointer.code.vector(range(width), I64) * stride)
