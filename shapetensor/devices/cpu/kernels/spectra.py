"""Fourier transforms of many signals, one in each lane. Lengths are run-time sizes, so one routine serves many.

A signal is a block of two columns, its real and imaginary parts. With those exchanged, a transform is its inverse.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, reduce
from math import cos, pi, sin
from operator import add
from typing import Any, NamedTuple

from ....primitives.values import NumpyDtype
from ....shapes.varying import assumed, of_sizes
from ...llvm import memory
from ...llvm.code import F64, I64, Integer, Register, Variable
from ...llvm.conversions import convert
from ...llvm.memory import Lanes
from ...llvm.operations import apply
from ...llvm.transcendental import fma
from ..target import Target
from .frame import CpuFrame, Routine
from .lanes import Batch, Block

_RADICES = (8, 4, 2, 3, 5, 7)
_AT_ONCE = 8  # entries of a table


class _Complex(NamedTuple):
    real: Register
    imag: Register

    def __add__(self, other: Any) -> "_Complex":
        return _Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: "_Complex") -> "_Complex":
        return _Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: Any) -> "_Complex":
        a, b = self
        if isinstance(other, (_Complex, complex)):
            c, d = other.real, other.imag
            return _Complex(fma(a, c, -(b * d)), fma(a, d, b * c))
        return _Complex(a * other, b * other)

    def conjugate(self) -> "_Complex":
        return _Complex(self.real, -self.imag)

    def over_i(self) -> "_Complex":
        return _Complex(self.imag, -self.real)


def _get(signal: Block, place: Integer) -> _Complex:
    return _Complex(signal[place, 0], signal[place, 1])


def _put(signal: Block, place: Integer, value: Sequence[Register | float]) -> None:
    signal[place, 0], signal[place, 1] = value


def _exchanged(signal: Block) -> Block:
    return replace(signal, start=signal.pointer((0, 1)), steps=(signal.steps[0], signal.steps[1] * -1))


def _butterfly(terms: Sequence[_Complex]) -> list[_Complex]:
    """The transform of a few registers."""
    count, half = len(terms), len(terms) // 2
    if count % 2:
        pairs = [(terms[j] + terms[-j], (terms[j] - terms[-j]).over_i()) for j in range(1, half + 1)]
        found = [reduce(add, (pair[0] for pair in pairs), terms[0])] * count
        for k in range(1, half + 1):
            even = reduce(add, (pair[0] * cos(2 * pi * j * k / count) for j, pair in enumerate(pairs, 1)), terms[0])
            odd = reduce(add, (pair[1] * sin(2 * pi * j * k / count) for j, pair in enumerate(pairs, 1)))
            found[k], found[-k] = even + odd, even - odd
        return found
    evens, odds = _butterfly(terms[::2]), _butterfly(terms[1::2])
    for k in range(1, half):
        angle = pi * k / half
        odds[k] = odds[k].over_i() if 2 * k == half else odds[k] * complex(cos(angle), -sin(angle))
    return [*map(add, evens, odds), *map(_Complex.__sub__, evens, odds)]


@cache
def _stage(target: Target, dtype: NumpyDtype, width: int, radix: int) -> Routine:
    """`(source, result, part, roots, rest, done)`: one pass of Stockham's algorithm, which needs no reordering.

    `done` is the product of the earlier radices and `rest` that of the later. `part` leads from real to imaginary.
    """
    frame = CpuFrame(target, specialize=False)
    part, rest, done = (frame.parameter(name, I64) for name in ("part", "rest", "done"))
    source, result = (Block(frame.parameter(name), dtype, width, (2, part)) for name in ("source", "result"))
    roots = Block(frame.parameter("roots"), dtype, 1, (2, 1))
    with frame.code.loop(0, rest * done, done) as outer, frame.code.loop(0, done) as inner:
        first, last = (replace(one, start=one.pointer((inner, 0))) for one in (source, result))
        for k, term in enumerate(_butterfly([_get(first, rest * done * j + outer) for j in range(radix)])):
            _put(last, outer * radix + done * k, term * _get(roots, outer * k) if k else term)
    return frame.finish("ptr %source, ptr %result, i64 %part, ptr %roots, i64 %rest, i64 %done")


@of_sizes
def _passes(length: int) -> tuple[int, ...]:
    """How often each radix divides a length, and then what is left."""
    counts = [0] * len(_RADICES)
    for number, radix in enumerate(_RADICES):
        while length % radix == 0:
            length, counts[number] = length // radix, counts[number] + 1
    return (*counts, length)


@of_sizes
def _smooth_from(length: int) -> int:
    return next(one for one in range(length, 2 * length + 1) if _passes(one)[-1] == 1)


def _table(batch: Batch, count: int) -> Block:
    """Room for complex numbers that all lanes share."""
    return Block(batch.room(2 * (count + _AT_ONCE) * batch.dtype.itemsize), batch.dtype, 1, (2, 1))


def _fill(batch: Batch, table: Block, count: int, period: int, turns: Callable[[Register], Register]) -> None:
    """Entry k becomes exp(-2πi turns(k) / period)."""
    code, whole = batch.code, batch.code.integer(batch.frame.size(period))
    with code.loop(0, batch.frame.size(count), _AT_ONCE) as first:
        steps, circle = convert(turns(code.vector(range(_AT_ONCE), I64) + first), F64), convert(whole, F64)
        angle = (code.intrinsic("rint", steps / circle) * circle - steps) / circle * (2 * pi)
        parts = [convert(apply(name, F64, [angle]), batch.dtype) for name in ("cos", "sin")]
        memory.store_interleaved(table.pointer((first, 0)), batch.dtype, parts, Lanes(_AT_ONCE))


class _Transform:
    """Of complex signals. A length with a large prime factor becomes a longer convolution, by Bluestein's method."""

    def __init__(self, batch: Batch, length: int) -> None:
        self._batch, self._length, self._is_direct = batch, length, _passes(length)[-1] == 1
        self.padded = length if self._is_direct else _smooth_from(2 * length - 1)
        self.signal, self._spare = (batch.block(self.padded + 1, 2) for _ in range(2))
        self._roots = _table(batch, self.padded)
        if not self._is_direct:
            self._chirp, self._response = _table(batch, length), _table(batch, self.padded)

    def prepare(self) -> None:
        batch, code, signal = self._batch, self._batch.code, self.signal
        _fill(batch, self._roots, self.padded, self.padded, lambda k: k)
        if self._is_direct:
            return
        length, padded = map(batch.frame.size, (self._length, self.padded))
        _fill(batch, self._chirp, self._length, 2 * self._length, lambda k: k * k)
        self._clear_rest(signal)
        with code.loop(0, length) as place:
            for one in (place, padded - place):
                _put(signal, one, _get(self._chirp, place).conjugate())
        response, _ = self._direct(signal, self._spare)
        with code.loop(0, padded) as place:
            scale = convert(code.integer(padded), batch.dtype)
            _put(self._response, place, [one.shuffle([0]) / scale for one in _get(response, place)])

    def of_signal(self, is_inverse: bool) -> Block:
        """The transform of `signal`, which is lost."""
        turn = _exchanged if is_inverse else lambda block: block
        signal, spare = turn(self.signal), turn(self._spare)
        if self._is_direct:
            return turn(self._direct(signal, spare)[0])
        self._multiply(signal, self._chirp, self._length)
        self._clear_rest(signal)
        signal, spare = self._direct(signal, spare)
        self._multiply(signal, self._response, self.padded)
        signal = _exchanged(self._direct(_exchanged(signal), _exchanged(spare))[0])
        self._multiply(signal, self._chirp, self._length)
        return turn(signal)

    def _clear_rest(self, signal: Block) -> None:
        with self._batch.code.loop(*map(self._batch.frame.size, (self._length, self.padded))) as place:
            _put(signal, place, (0, 0))

    def _multiply(self, signal: Block, table: Block, count: int) -> None:
        with self._batch.code.loop(0, self._batch.frame.size(count)) as place:
            _put(signal, place, _get(signal, place) * _get(table, place))

    def _direct(self, signal: Block, spare: Block) -> tuple[Block, Block]:
        """The block that ends up with the transform, and the other."""
        batch, frame, code = self._batch, self._batch.frame, self._batch.code
        here, there = Variable(signal.start), Variable(spare.start)
        rest, done = Variable(code.integer(frame.size(self.padded))), Variable(code.constant(1))
        for radix, count in zip(_RADICES, _passes(self.padded)):
            if assumed(count, 1):
                stage = frame.link(_stage(frame.target, batch.dtype, batch.width, radix))
                with code.loop(0, frame.passed(count), may_be_empty=True):
                    rest.set(rest.get() // radix)
                    source, result = here.get(), there.get()
                    frame.call(stage, source, result, signal.steps[1], self._roots.start, rest.get(), done.get())
                    done.set(done.get() * radix)
                    here.set(result)
                    there.set(source)
        return replace(signal, start=here.get()), replace(spare, start=there.get())


def _untangle(signal: Block, roots: Block, half: Integer, is_inverse: bool) -> None:
    """From the spectrum of a real signal's pairs, taken as complex numbers, to twice its own; or back."""
    with signal.start.code.loop(0, half // 2 + 1) as place:
        near, far, root = _get(signal, place), _get(signal, half - place).conjugate(), _get(roots, place)
        even, odd = near + far, ((far - near) * root.conjugate() if is_inverse else (near - far) * root).over_i()
        _put(signal, half - place, (even - odd).conjugate())
        _put(signal, place, even + odd)


def fourier(batch: Batch, kind: str, norm: str) -> None:
    """The batch's sizes are the rows and columns of the operand, and then of the result."""
    code, size, is_inverse = batch.code, batch.frame.size, kind[0] == "i"
    length = batch.sizes[2 * is_inverse]
    in_pairs, half = "r" in kind and length % 2 == 0, size(length // 2)
    transform = _Transform(batch, length // 2 if in_pairs else length)
    signal, roots = transform.signal, _table(batch, length // 4 + 1)
    with batch.preparing():
        transform.prepare()
        if in_pairs:
            _fill(batch, roots, length // 4 + 1, length, lambda k: k)

    with batch.each_group(30 * transform.padded):
        is_doubled = kind == "rfft" and in_pairs
        batch.read(0, replace(signal, steps=(1, 0)) if is_doubled else signal)
        if batch.sizes[1] == 1 and not is_doubled:
            with code.loop(0, size(batch.sizes[0])) as place:
                signal[place, 1] = 0
        if kind == "irfft":
            signal[0, 1] = 0
            if in_pairs:
                signal[half, 1] = 0
                _untangle(signal, roots, half, is_inverse)
            else:
                with code.loop(1, half + 1, may_be_empty=True) as place:
                    _put(signal, size(length) - place, _get(signal, place).conjugate())
        found = transform.of_signal(is_inverse)
        if is_doubled:
            _put(found, half, _get(found, 0))
            _untangle(found, roots, half, is_inverse)
        elif kind == "rfft":
            found[0, 1] = 0
        divisor = convert(code.integer(size(length)), F64)
        if norm == ("forward" if is_inverse else "backward"):
            divisor = code.constant(1, F64)
        if divisor.number != 1 or is_doubled:
            divisor = code.intrinsic("sqrt", divisor) if norm == "ortho" else divisor
            scale = convert(code.constant(0.5 if is_doubled else 1, F64) / divisor, batch.dtype)
            with code.loop(0, half + 1 if in_pairs else size(length)) as place:
                _put(found, place, _get(found, place) * scale)
        batch.write(0, replace(found, steps=(1, 0)) if in_pairs and is_inverse else found)
