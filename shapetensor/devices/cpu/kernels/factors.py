"""Reading a product's operands, which may be narrower than its sums.

A tile multiplies *cells*, which are as wide as the sums. A cell is one term, widened; or, for the processor's dot
instruction, two neighbouring terms in `bf16`, the first in the low bits.
"""

from typing import NamedTuple

import numpy as np

from ....dtypes import bf16
from ....primitives.values import NumpyDtype
from ....shapes.varying import divides
from ...llvm import memory
from ...llvm.code import F32, Integer, Register, type_name
from ...llvm.conversions import convert, to_half_bits
from ...llvm.memory import SCALAR, Lanes
from ..target import Target
from .frame import CpuFrame

BF16, _U16, _U32 = bf16.numpy, np.dtype(np.uint16), np.dtype(np.uint32)


def multiplies_pairs(target: Target, *dtypes: NumpyDtype) -> bool:
    """Whether the dot instruction serves operands of these dtypes. `bf16` holds every 8-bit integer."""
    return target.has_bf16_dot and BF16 in dtypes and all(one == BF16 or one.itemsize == 1 for one in dtypes)


def add_dot(target: Target, first: Register, second: Register, sums: Register) -> Register:
    """The sums, with both products of each lane's pairs."""
    code, lanes = sums.code, sums.lanes
    name = "aarch64.neon.bfdot.v4f32.v8bf16" if target.is_arm else f"x86.avx512bf16.dpbf16ps.{32 * lanes}"
    floats, halves = type_name(F32, lanes), f"<{2 * lanes} x bfloat>"
    pairs = (f"{halves} {code.emit(f'bitcast {one} to {halves}', F32, lanes).name}" for one in (first, second))
    code.declarations.add(f"declare {floats} @llvm.{name}({floats}, {halves}, {halves})")
    return code.emit(f"call {floats} @llvm.{name}({sums}, {', '.join(pairs)})", F32, lanes)


class Factor(NamedTuple):
    """An operand that is `stored` in some dtype. If its cells are pairs, their two terms lie so far `apart`."""

    stored: NumpyDtype
    cell: NumpyDtype
    apart: int | None = None

    @property
    def terms(self) -> int:
        """In a cell."""
        return 1 if self.apart is None else 2

    @property
    def lies_in_cells(self) -> bool:
        """Whether a cell is just some neighbouring bytes."""
        return self.stored == self.cell or (self.stored == BF16 and self.apart == 1)

    def is_contiguous(self, stride: int) -> bool:
        """Whether cells this far apart are neighbouring terms."""
        return stride == self.terms and self.apart in (None, 1)

    def advance(self, pointer: Register, offset: Integer) -> Register:
        return memory.advance(pointer, self.stored, offset)

    def across(
        self, frame: CpuFrame, pointer: Register, lanes: Lanes = SCALAR, stride: int = 0, whole: Register | None = None
    ) -> Register:
        """A cell of each of some rows or columns. Unless it is `whole`, a pair has zero for its second term."""
        if self.apart is None:
            return convert(memory.load(pointer, self.stored, lanes, frame.size(stride)), self.cell)
        if self.lies_in_cells and whole is None and divides(2, stride):
            return memory.load(pointer, self.cell, lanes, frame.size(stride // 2))
        apart = frame.size(self.apart) if whole is None else whole.select(frame.size(self.apart), 0)
        first, second = (
            self._bits(one, lanes, frame.size(stride)).cast("zext", _U32)
            for one in (pointer, self.advance(pointer, apart))
        )
        return (first | (second if whole is None else whole.select(second, 0)) << 16).viewed_as(self.cell)

    def along(self, pointer: Register, width: int, terms: "Integer | None") -> Register:
        """So many contiguous cells, with zeros after the first `terms`."""
        if self.apart is None:
            return convert(memory.load(pointer, self.stored, Lanes(width, terms)), self.cell)
        bits = self._bits(pointer, Lanes(2 * width, terms), 1)
        return pointer.code.emit(f"bitcast {bits} to {type_name(self.cell, width)}", self.cell, width)

    def _bits(self, pointer: Register, lanes: Lanes, stride: Integer) -> Register:
        if self.stored == BF16:
            return memory.load(pointer, _U16, lanes, stride)
        return to_half_bits(convert(memory.load(pointer, self.stored, lanes, stride), F32), BF16, exact=True)
