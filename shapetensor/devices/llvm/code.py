"""One LLVM function as text. Text, because llvmlite's object builder takes longer than LLVM does."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from ...primitives.values import NumpyDtype

BOOL, I32, I64, F32, F64, POINTER = map(np.dtype, (np.bool_, np.int32, np.int64, np.float32, np.float64, object))

# Sizes and positions are Python ints wherever they are known, so that arithmetic on them costs nothing.
Integer: TypeAlias = "Register | int"


@cache
def type_name(dtype: NumpyDtype, lanes: int = 1) -> str:
    """LLVM's name for a scalar or vector type."""
    special = {BOOL: "i1", POINTER: "ptr", F32: "float", F64: "double", np.dtype(np.float16): "half"}
    element = special.get(dtype) or f"i{8 * dtype.itemsize}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


def suffix(dtype: NumpyDtype, lanes: int) -> str:
    """A type as the names of intrinsics spell it."""
    element = f"f{8 * dtype.itemsize}" if dtype.kind == "f" else type_name(dtype)
    return element if lanes == 1 else f"v{lanes}{element}"


class Register:
    """A scalar, or a vector of `lanes`. Operators emit instructions, and spread scalars over vectors."""

    __slots__ = ("code", "dtype", "lanes", "name", "number")

    def __init__(self, code: Code, name: str, dtype: NumpyDtype, lanes: int = 1, number: Any = None) -> None:
        self.code, self.name, self.dtype, self.lanes, self.number = code, name, dtype, lanes, number

    def __str__(self) -> str:
        return f"{type_name(self.dtype, self.lanes)} {self.name}"

    def _binary(self, other: Any, floating: str, signed: str, unsigned: str | None = None) -> Register:
        left, right = self.code.matched(self, other)
        kind = self.dtype.kind
        opcode = floating if kind == "f" else signed if kind == "i" else unsigned or signed
        return self.code.emit(f"{opcode} {left}, {right.name}", BOOL if "cmp" in opcode else self.dtype, left.lanes)

    def __add__(self, other: Any) -> Register:
        return self if type(other) is int and not other else self._binary(other, "fadd", "add")

    def __mul__(self, other: Any) -> Register:
        return self if type(other) is int and other == 1 else self._binary(other, "fmul", "mul")

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Any) -> Register:
        return self._binary(other, "fsub", "sub")

    def __rsub__(self, other: Any) -> Register:
        return self.code.constant(other, self.dtype) - self

    def __truediv__(self, other: Any) -> Register:
        """For integers, the quotient truncated towards zero."""
        quotient = self._binary(other, "fdiv", "sdiv", "udiv")
        # LLVM 22 takes 0 / 0 for 0 in lanes whose zeros it knows, such as unused ones, and drops their mask.
        is_exposed = quotient.lanes > 1 and quotient.dtype.kind == "f"
        return self.code.intrinsic("arithmetic.fence", quotient) if is_exposed else quotient

    def __floordiv__(self, other: Any) -> Register:
        """The quotient of two integers that are not negative."""
        return self if type(other) is int and other == 1 else self._binary(other, "", "udiv")

    def __and__(self, other: Any) -> Register:
        return self._binary(other, "", "and")

    def __or__(self, other: Any) -> Register:
        return self._binary(other, "", "or")

    def __xor__(self, other: Any) -> Register:
        return self._binary(other, "", "xor")

    def __lshift__(self, other: Any) -> Register:
        return self._binary(other, "", "shl")

    def __rshift__(self, other: Any) -> Register:
        return self._binary(other, "", "ashr", "lshr")

    def __neg__(self) -> Register:
        return self.code.emit(f"fneg {self}", self.dtype, self.lanes) if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> Register:
        return self ^ -1

    def __lt__(self, other: Any) -> Register:
        return self._binary(other, "fcmp olt", "icmp slt", "icmp ult")

    def __le__(self, other: Any) -> Register:
        return self._binary(other, "fcmp ole", "icmp sle", "icmp ule")

    def __gt__(self, other: Any) -> Register:
        return self._binary(other, "fcmp ogt", "icmp sgt", "icmp ugt")

    def __ge__(self, other: Any) -> Register:
        return self._binary(other, "fcmp oge", "icmp sge", "icmp uge")

    def equals(self, other: Any) -> Register:
        return self._binary(other, "fcmp oeq", "icmp eq")

    def differs(self, other: Any) -> Register:
        return self._binary(other, "fcmp une", "icmp ne")

    def select(self, chosen: Any, otherwise: Any, dtype: NumpyDtype = I64) -> Register:
        """Choose by this condition; `dtype` is for when both choices are Python numbers."""
        if not isinstance(chosen, Register):
            chosen = self.code.constant(chosen, getattr(otherwise, "dtype", dtype))
        lanes = max(self.lanes, chosen.lanes, getattr(otherwise, "lanes", 1))
        first, second = self.code.matched(chosen.spread(lanes), otherwise)
        return self.code.emit(f"select {self.spread(lanes)}, {first}, {second}", first.dtype, lanes)

    def cast(self, opcode: str, dtype: NumpyDtype) -> Register:
        return self.code.emit(f"{opcode} {self} to {type_name(dtype, self.lanes)}", dtype, self.lanes)

    def viewed_as(self, dtype: NumpyDtype) -> Register:
        """The same bits as another dtype."""
        if type_name(dtype) == type_name(self.dtype):
            return Register(self.code, self.name, dtype, self.lanes)
        return self.cast("bitcast", dtype)

    def spread(self, lanes: int) -> Register:
        """A scalar in every lane."""
        if self.lanes == lanes:
            return self
        if self.number is not None:
            return Register(self.code, f"splat ({self})", self.dtype, lanes, self.number)
        vector = type_name(self.dtype, lanes)
        first = self.code.emit(f"insertelement {vector} poison, {self}, i32 0", self.dtype, lanes)
        return self.code.emit(
            f"shufflevector {first}, {vector} poison, <{lanes} x i32> zeroinitializer", self.dtype, lanes
        )

    def shuffle(self, picks: Sequence[int], other: Register | None = None) -> Register:
        """These lanes of this vector, followed by `other` if given."""
        if len(picks) == 1 and other is None:
            return self.code.emit(f"extractelement {self}, i32 {picks[0]}", self.dtype)
        second = other or f"{type_name(self.dtype, self.lanes)} poison"
        return self.code.emit(f"shufflevector {self}, {second}, {self.code.vector(picks, I32)}", self.dtype, len(picks))


class Variable:
    """A register that can be assigned to, across loops and branches."""

    def __init__(self, initial: Register) -> None:
        self._code, self._dtype, self._lanes = initial.code, initial.dtype, initial.lanes
        with initial.code.at_entry():
            self._slot = initial.code.emit(f"alloca {type_name(initial.dtype, initial.lanes)}", POINTER)
        self.set(initial)

    def get(self) -> Register:
        return self._code.emit(f"load {type_name(self._dtype, self._lanes)}, {self._slot}", self._dtype, self._lanes)

    def set(self, value: Register) -> None:
        self._code.line(f"store {value.spread(self._lanes)}, {self._slot}")


class Code:
    """The body of a function, and the declarations that it needs.

    Unless the processor itself `converts_f16`, LLVM would call routines that are not linked in.
    """

    predicts_branches = True

    def __init__(self, *, converts_f16: bool = True, has_avx512: bool = False) -> None:
        self.converts_f16, self.has_avx512 = converts_f16, has_avx512
        self.declarations: set[str] = set()
        self.streams = False  # whether it has stores that need a fence
        self._entry: list[str] = []
        self._lines: list[str] = ["br label %body", "body:"]
        self._block = "body"
        self._count = 0

    def body(self) -> str:
        return "\n".join(["{", *self._entry, *self._lines, *["fence seq_cst"] * self.streams, "ret void", "}"])

    def line(self, text: str) -> None:
        self._lines.append(text)

    def emit(self, text: str, dtype: NumpyDtype, lanes: int = 1) -> Register:
        self._count += 1
        name = f"%v{self._count}"
        self._lines.append(f"{name} = {text}")
        return Register(self, name, dtype, lanes)

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """Emit at the start of the function, where a value is available everywhere."""
        lines, self._lines = self._lines, self._entry
        yield
        self._lines = lines

    def constant(self, number: Any, dtype: NumpyDtype = I64) -> Register:
        if dtype.kind == "f":
            name = "0x" + struct.pack(">d", float(dtype.type(number))).hex()
        elif dtype == BOOL:
            name = "true" if number else "false"
        else:
            half = 1 << (8 * dtype.itemsize - 1)
            name = str((int(number) + half) % (2 * half) - half)
        return Register(self, name, dtype, 1, number)

    def vector(self, numbers: Sequence[Any], dtype: NumpyDtype) -> Register:
        elements = ", ".join(f"i32 {one}" if dtype is I32 else str(self.constant(one, dtype)) for one in numbers)
        return Register(self, f"<{elements}>", dtype, len(numbers))

    def integer(self, value: Integer) -> Register:
        return value if isinstance(value, Register) else self.constant(value)

    def matched(self, first: Register, second: Any) -> tuple[Register, Register]:
        """Two operands with one type."""
        if not isinstance(second, Register):
            second = self.constant(second, first.dtype)
        lanes = max(first.lanes, second.lanes)
        return first.spread(lanes), second.spread(lanes)

    def call(self, name: str, dtype: NumpyDtype | None, lanes: int, *arguments: Register) -> Register:
        """Call a function that is defined elsewhere; a `dtype` of None stands for void."""
        returns = "void" if dtype is None else type_name(dtype, lanes)
        types = ", ".join(type_name(argument.dtype, argument.lanes) for argument in arguments)
        self.declarations.add(f"declare {returns} @{name}({types})")
        text = f"call {returns} @{name}({', '.join(map(str, arguments))})"
        if dtype is None:
            self.line(text)
            return self.constant(0)
        return self.emit(text, dtype, lanes)

    def intrinsic(self, name: str, first: Register, *others: Any) -> Register:
        """An LLVM intrinsic whose operands and result share a type."""
        first = first.spread(max(getattr(one, "lanes", 1) for one in (first, *others)))
        arguments = [first, *(self.matched(first, other)[1] for other in others)]
        return self.call(f"llvm.{name}.{suffix(first.dtype, first.lanes)}", first.dtype, first.lanes, *arguments)

    def library(self, name: str, *arguments: Register) -> Register:
        """A function of C's math library, lane by lane."""
        dtype, lanes = arguments[0].dtype, max(argument.lanes for argument in arguments)
        if lanes == 1:
            return self.call(name + "f" * (dtype == F32), dtype, 1, *arguments)
        result = Variable(self.constant(0, dtype).spread(lanes))
        with self.loop(0, lanes) as lane:
            scalars = (self.emit(f"extractelement {one.spread(lanes)}, {lane}", dtype) for one in arguments)
            value = self.library(name, *scalars)
            result.set(self.emit(f"insertelement {result.get()}, {value}, {lane}", dtype, lanes))
        return result.get()

    def by_register(self, function: Callable[..., Register], *arguments: Register) -> Register:
        """A function of vectors, on each of AVX-512's registers that they take. LLVM would join their masks."""
        lanes, native = max(one.lanes for one in arguments), 64 // arguments[0].dtype.itemsize
        if not self.has_avx512 or lanes <= native:
            return function(*arguments)
        low, high = (
            self.by_register(function, *(one.shuffle(part) if one.lanes > 1 else one for one in arguments))
            for part in (range(lanes // 2), range(lanes // 2, lanes))
        )
        return low.shuffle(range(lanes), high)

    def any(self, flags: Register) -> Register:
        """Whether any lane is true."""
        if flags.lanes == 1:
            return flags
        return self.call(f"llvm.vector.reduce.or.{suffix(BOOL, flags.lanes)}", BOOL, 1, flags)

    def minimum(self, first: Integer, second: Integer) -> Integer:
        if isinstance(first, int) and isinstance(second, int):
            return min(first, second)
        return self.intrinsic("smin", self.integer(first), second)

    def divide(self, number: Integer, divisor: Integer) -> tuple[Integer, Integer]:
        """Quotient and remainder of integers that are not negative."""
        if isinstance(divisor, int) and (divisor == 1 or isinstance(number, int)):
            return (number, 0) if isinstance(number, Register) else divmod(number, divisor)
        quotient = self.integer(number) // divisor
        return quotient, number - quotient * divisor

    def label(self) -> str:
        self._count += 1
        return f"b{self._count}"

    def start(self, label: str) -> None:
        """Begin a block. The one before must have ended in a branch."""
        self._lines.append(f"{label}:")
        self._block = label

    @contextmanager
    def loop(
        self, start: Integer, stop: Integer, step: Integer = 1, *, may_be_empty: bool = False, is_slow: bool = False
    ) -> Iterator[Any]:
        """Repeat for start, start + step, ... below stop; a single known iteration gets no loop.

        Where an iteration `is_slow`, LLVM cannot see the counter, and so spends no time on the sums that it is in.
        """
        if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int) and start < stop <= start + step:
            yield start
            return
        head, latch, done = self.label(), self.label(), self.label()
        first, before = self.integer(start), self._block
        self.line(f"br {first < stop}, label %{head}, label %{done}" if may_be_empty else f"br label %{head}")
        self.start(head)
        counter = self.emit(f"phi i64 [{first.name}, %{before}], [%{latch}.next, %{latch}]", I64)
        yield (counter := self.emit(f"freeze {counter}", I64) if is_slow else counter)
        self.line(f"br label %{latch}")
        self.start(latch)
        self.line(f"%{latch}.next = add nsw {counter}, {self.integer(step).name}")
        self.line(f"br {Register(self, f'%{latch}.next', I64) < stop}, label %{head}, label %{done}")
        self.start(done)

    @contextmanager
    def repeat(self) -> Iterator[Callable[[Register], None]]:
        """An endless loop. Yields `leave(condition)`."""
        head, done = self.label(), self.label()

        def leave(condition: Register) -> None:
            self.line(f"br {condition}, label %{done}, label %{(stay := self.label())}")
            self.start(stay)

        self.line(f"br label %{head}")
        self.start(head)
        yield leave
        self.line(f"br label %{head}")
        self.start(done)

    def leave(self, label: str) -> None:
        """Go to a block. What is emitted next is never reached."""
        self.line(f"br label %{label}")
        self.start(self.label())

    @contextmanager
    def when(self, condition: Register, *, rarely: bool = False) -> Iterator[None]:
        """Run only if the condition holds."""
        then, done = self.label(), self.label()
        weights = ', !prof !{!"branch_weights", i32 1, i32 1000000}' * rarely
        self.line(f"br {condition}, label %{then}, label %{done}{weights}")
        self.start(then)
        yield
        self.line(f"br label %{done}")
        self.start(done)


def dot(positions: Sequence[Integer], strides: Sequence[Integer]) -> Integer:
    """The sum of each position times its stride."""
    total: Integer = 0
    for position, stride in zip(positions, strides):
        if not (type(position) is int and not position) and not (type(stride) is int and not stride):
            total = total + position * stride
    return total
