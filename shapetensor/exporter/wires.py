"""ONNX operators as a graph of plain values, in which equal work has equal keys."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from typing import Any

import numpy as np

from .. import dtypes
from ..primitives.values import Array, NumpyDtype, Sizes

BOOL, I64, F32, F64 = (one.numpy for one in (dtypes.bool_, dtypes.i64, dtypes.f32, dtypes.f64))

# The dtypes in which ONNX Runtime has operators, which are fewer than the standard's. It widens f16 by itself.
_NUMBERS = "f16 f32 f64 i8 i16 i32 i64 u8 u16 u32 u64"
_KERNELS = {
    kind: [getattr(dtypes, name).numpy for name in names.split()]
    for names, kinds in {
        "f16 f32": "Atan Attention AveragePool Conv ConvTranspose Erf Gelu GlobalAveragePool GlobalMaxPool GRU "
        "HardSwish InstanceNormalization LeakyRelu LSTM MaxPool RNN",
        "f16 f32 f64": "BatchNormalization Ceil Cos DFT Exp Floor Gemm LayerNormalization Log LogSoftmax Pow Relu "
        "RMSNormalization Round Sigmoid Sin Softmax Sqrt Tanh",
        "f16 f32 f64 i32 i64": "Clip CumSum MatMul Max Min Neg Pad ReduceMax ReduceMin ReduceProd ReduceSum TopK Where",
        "f32 f64 i8 i16 i32 i64 u8 u16 u32 u64": "ScatterElements",
        "u8 u16 u32 u64": "BitShift",
        _NUMBERS: "Abs Add Div Greater GreaterOrEqual Less LessOrEqual Mod Mul Sign Sub",
        f"bool_ {_NUMBERS}": "Equal Expand",
    }.items()
    for kind in kinds.split()
}
_ORDERING = {"Clip", "Max", "Min", "ReduceMax", "ReduceMin", "TopK"}
_TESTS = {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "IsNaN"}


class Unsupported(Exception):
    """Something has no counterpart in ONNX. The message, if any, says under what circumstances."""


def _binary(kind: str, logical: str = "", *, swap: bool = False) -> Callable[[Wire, Any], Wire]:
    def method(self: Wire, other: Any) -> Wire:
        operands = self, like(other, self)
        return operator(logical if logical and self.dtype == BOOL else kind, *operands[:: -1 if swap else 1])

    return method


@dataclass(frozen=True, slots=True, eq=False)
class Wire:
    """Result number `index` of an operator. One of the kind "input" or "constant" is a leaf.

    `shape` is None where nobody has said it. `array` holds a constant's elements. `label` is what the file calls it.
    """

    kind: str
    key: bytes
    dtype: NumpyDtype
    operands: tuple[Any, ...] = ()  # wires, or None for one that is left out
    attributes: dict[str, Any] = field(default_factory=dict)
    shape: Any = None
    array: Any = None
    label: str = ""
    index: int = 0
    results: int = 1

    def shaped(self, shape: Sequence[int]) -> Wire:
        """The same, known to have this shape."""
        return replace(self, shape=tuple(shape))

    def __repr__(self) -> str:
        return f"{self.key.hex()}.{self.index}"

    __add__, __sub__, __mul__, __truediv__ = _binary("Add"), _binary("Sub"), _binary("Mul"), _binary("Div")
    __rsub__, __rtruediv__ = _binary("Sub", swap=True), _binary("Div", swap=True)
    __lt__, __le__, __gt__, __ge__ = map(_binary, ("Less", "LessOrEqual", "Greater", "GreaterOrEqual"))
    __and__, __or__, __xor__ = (_binary(f"Bitwise{name}", name) for name in ("And", "Or", "Xor"))
    equals = _binary("Equal")

    def __invert__(self) -> Wire:
        return operator("Not" if self.dtype == BOOL else "BitwiseNot", self)

    def __neg__(self) -> Wire:
        return operator("Neg", self)

    def __abs__(self) -> Wire:
        return operator("Abs", self)


@dataclass(frozen=True, slots=True)
class Body:
    """A graph, which may read the wires of those around it. `effects` are run for the errors that they raise.

    `shared` are computed before the operator that holds it, and not in each round.
    """

    inputs: Sequence[Wire]
    outputs: Sequence[Wire]
    effects: Sequence[Wire] = ()
    shared: Sequence[Wire] = ()


def _digest(*parts: object) -> bytes:
    return blake2b(repr(parts).encode(), digest_size=16).digest()


def given(identity: object, dtype: NumpyDtype, shape: Sizes | None, label: str = "") -> Wire:
    """An input of a graph."""
    return Wire("input", _digest("input", identity, dtype), dtype, shape=shape, label=label)


def constant(elements: Any, dtype: Any = None, label: str = "") -> Wire:
    """An initializer. One with a label is known by that, and any other by its elements."""
    array: Array = np.asarray(elements, dtype)
    key = _digest("constant", label or blake2b(array.tobytes()).digest(), array.dtype, array.shape)
    return Wire("constant", key, array.dtype, shape=array.shape, array=array, label=label)


def like(term: Any, other: Wire) -> Wire:
    """A wire as it is, and a number in another's dtype."""
    return term if isinstance(term, Wire) else constant(term, other.dtype)


def several(kind: str, operands: Sequence[Wire | None], types: Sequence[NumpyDtype], **attributes: Any) -> list[Wire]:
    """An operator's results, which have these dtypes."""
    key = _digest(kind, operands, attributes)
    return [
        Wire(kind, key, dtype, tuple(operands), attributes, index=index, results=len(types))
        for index, dtype in enumerate(types)
    ]


def cast(x: Wire, dtype: NumpyDtype) -> Wire:
    """ONNX's conversion, which does not say what becomes of a float that an integer cannot hold."""
    return x if x.dtype == dtype else replace(several("Cast", [x], [dtype], to=dtype)[0], shape=x.shape)


def carried(kind: str, x: Wire) -> Wire:
    """An operand in the first dtype that holds it, of those in which the operator exists."""
    if x.dtype in (kernels := _KERNELS.get(kind, [x.dtype])):
        return x
    for dtype in kernels:
        if (dtype in dtypes.FLOATS) == (x.dtype in dtypes.FLOATS) and np.can_cast(x.dtype, dtype):
            return cast(x, dtype)
    if x.dtype == np.uint64 and I64 in kernels and kind not in _ORDERING:  # both wrap around alike
        return cast(x, I64)
    raise Unsupported(f"in {dtypes.from_numpy(x.dtype)}")


def operator(kind: str, *operands: Wire | None, typed: Sequence[int] | None = None, **attributes: Any) -> Wire:
    """An operator with one result. That has the dtype of the operands at the positions `typed`, by default all."""
    positions = range(len(operands)) if typed is None else typed
    wide = [carried(kind, one) if one and at in positions else one for at, one in enumerate(operands)]
    first, held = operands[positions[0]], wide[positions[0]]
    assert first is not None and held is not None
    [found] = several(kind, wide, [BOOL if kind in _TESTS else held.dtype], **attributes)
    return found if kind in _TESTS else cast(found, first.dtype)


def moving(kind: str, x: Wire, *settings: Wire | None, **attributes: Any) -> Wire:
    """An operator whose later operands are positions, sizes or axes."""
    return operator(kind, x, *settings, typed=[0], **attributes)


def where(condition: Wire, x: Any, other: Any) -> Wire:
    """A choice, in which one side may be a number."""
    x = like(x, other)
    return operator("Where", condition, x, like(other, x), typed=[1, 2])


def shape_of(x: Wire, **bounds: int) -> Wire:
    """The sizes that a wire has at run time: all, or those from `start` to `end`."""
    return several("Shape", [x], [I64], **bounds)[0]


def checked(is_wrong: Wire, message: str) -> Wire:
    """An `i64` zero for each flag that is false. Any other stops the run, at an operator whose name is the message."""
    return replace(moving("Gather", constant([0], I64), cast(is_wrong, I64)), label=message)
