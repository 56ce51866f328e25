"""Sizes that are known only when a program runs, for code that was written for ints.

Such code runs once, on an `Example`. A `Varying` acts as the int that it is there, and remembers how it was computed.
Whatever the code learns of it is noted as a *condition*: the outcome of a comparison, or with `int(n)` the very number.
At other sizes that meet all conditions the code would have taken the same path, so what it made holds there too.

A `Varying` is hashed by its formula. So a cache never mixes it up with an int, but a set does not find it equal to one.
"""

from __future__ import annotations

import math
import numbers
import operator
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import wraps
from numbers import Real
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from .polynomials import Polynomial, Variable

if TYPE_CHECKING:
    _Integer = int
else:
    _Integer = object  # native code would read an int's value unseen

Number = TypeVar("Number", int, float)
F = TypeVar("F", bound=Callable[..., Any])
Evaluator: TypeAlias = Callable[[Sequence[int]], list[Any] | None]

_EQUALITIES = (operator.eq, operator.ne)
_POLYNOMIAL = (operator.add, operator.sub, operator.mul, operator.floordiv)
_PARTIAL = (operator.truediv, operator.floordiv, operator.mod, operator.pow, operator.lshift, operator.rshift)

# The examples that are in use, on any thread. While there is none, hot code does not look for varying sizes.
VARYING: list[Example] = []


class Formula:
    """`operation(*operands)`, which is `value` in the example. An axis has no operation.

    Operands are formulas or plain objects. Equal polynomials are one formula, whose `form` that is.
    """

    __slots__ = ("example", "form", "operands", "operation", "size", "value")

    def __init__(
        self, example: Example, operation: Any, operands: tuple[Any, ...], value: Any, form: Polynomial | None = None
    ) -> None:
        self.example, self.operation, self.operands, self.value, self.form = example, operation, operands, value, form
        self.size = Varying(self)

    def polynomial(self) -> Polynomial:
        if self.form is None:
            self.form = Polynomial.of(Variable(str(len(self.example.forms))))
            self.example.forms[self.form] = self
        return self.form


class Example:
    """The sizes of some `axes`, and the `conditions` that code has put on them, each of which must keep its value."""

    is_exported = False

    def __init__(self, sizes: Iterable[int]) -> None:
        self.forms: dict[Polynomial, Formula] = {}
        self.conditions: dict[Formula, None] = {}  # in the order of their making
        self._known: dict[Hashable, Any] = {}
        self._is_generic = self._relates = False
        self.axes: list[int] = [Formula(self, None, (), size).size for size in sizes]

    def __enter__(self) -> Example:
        """Code that applies primitives to its sizes runs inside `with example:`."""
        VARYING.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        VARYING.remove(self)

    def apply(self, operation: Callable[..., Any], operands: tuple[Any, ...]) -> Any:
        """The formula for a pure function of formulas and plain objects; or a number, if the formulas cancel."""
        key = operation, *operands, *map(type, operands)
        if (found := self._known.get(key)) is None:
            found = self._known[key] = self._formula(operation, operands)
        return found

    def _formula(self, operation: Callable[..., Any], operands: tuple[Any, ...]) -> Any:
        if any(type(one) is Formula and one.example is not self for one in operands):
            raise TypeError("a size from a trace that has ended was used")
        values = [one.value if type(one) is Formula else one for one in operands]
        value = operation(*values)
        if operation not in _POLYNOMIAL or not all(isinstance(one, int) for one in values):
            if operation in _PARTIAL and (operation is operator.pow or type(operands[1]) is Formula):
                self.require(self.apply(gives, (type(value), operation, *operands)))
            return Formula(self, operation, operands, value)
        if operation is operator.floordiv and type(operands[1]) is Formula:
            self.require(self.apply(operator.ne, (operands[1], 0)))  # it may cancel, and then is not evaluated
        form = operation(*[one.polynomial() if type(one) is Formula else Polynomial.of(int(one)) for one in operands])
        if form.constant is not None:
            return value
        if form not in self.forms:
            self.forms[form] = Formula(self, operation, operands, value, form)
        return self.forms[form]

    def require(self, formula: Formula) -> Any:
        """A formula's value, which from now on is a condition."""
        self.conditions[formula] = None
        return formula.value

    @contextmanager
    def generically(self) -> Iterator[None]:
        """For code in which finding two sizes equal only opens a short cut, as in the compiler.

        Different formulas are then unequal on no condition, so that a chance agreement needs no program of its own.
        0 and 1 stay special. If the code so far found two formulas equal, what agrees in the example is still equal.
        """
        self._relates = any(
            one.value == (one.operation is operator.eq) if one.operation in _EQUALITIES else type(one.value) is int
            for one in self.conditions
        )
        self._is_generic = True
        try:
            with self:
                yield
        finally:
            self._is_generic = False

    def passes_over(self, agrees: bool) -> bool:
        """Whether two sizes are taken to be unequal, of which this says whether they agree in the example."""
        return self._is_generic and not (agrees and self._relates)

    def numbers(self, sizes: Sequence[int]) -> Callable[[Varying], Any]:
        """From a varying size to its number where the axes have these sizes, which must meet the conditions."""
        known = dict(zip(map(formula_of, self.axes), sizes))

        def number(one: Any) -> Any:
            if type(one) is Formula and one not in known:
                known[one] = one.operation(*map(number, one.operands))
            return known[one] if type(one) is Formula else one

        return lambda size: number(size.formula)

    def evaluator(self, wanted: Iterable[Any], conditions: Iterable[Formula] | None = None) -> Evaluator:
        """From other sizes of the axes to those of `wanted`; or to None, if they break one of the conditions so far."""
        places: dict[Any, int] = {formula_of(axis): place for place, axis in enumerate(self.axes)}
        blank: list[Any] = [None] * len(places)
        steps: list[tuple[int, Callable[..., Any], Callable[[list[Any]], Any], Formula | None]] = []

        def place_of(one: Any, is_condition: bool = False) -> int:
            if type(one) is not Formula:
                blank.append(one)
                return len(blank) - 1
            if one in places and not is_condition:
                return places[one]
            first, *others = [places[one]] if one in places else map(place_of, one.operands)
            read = operator.itemgetter(first, *others) if others else operator.itemgetter(slice(first, first + 1))
            steps.append((len(blank), _itself if one in places else one.operation, read, one if is_condition else None))
            places[one] = place_of(None)
            return places[one]

        # In the order of their making, so that a test of a divisor comes before the division.
        for condition in self.conditions if conditions is None else conditions:
            place_of(condition, True)
        results = [place_of(formula_of(one)) for one in wanted]

        def evaluate(sizes: Sequence[int]) -> list[Any] | None:
            values = [*sizes, *blank[len(sizes) :]]
            for place, operation, read, condition in steps:
                value = values[place] = operation(*read(values))
                if condition is not None and value != condition.value:
                    return None
            return [values[place] for place in results]

        return evaluate


def gives(kind: type, operation: Callable[..., Any], *numbers: Any) -> bool:
    """Whether an operation is defined for these numbers, and its result of this type."""
    try:
        return type(operation(*numbers)) is kind
    except (ArithmeticError, ValueError):
        return False


def _itself(one: Any) -> Any:
    return one


def formula_of(one: Any) -> Any:
    """A varying size's formula, and anything else as it is."""
    return one.formula if isinstance(one, Varying) else one


def _sized(found: Any) -> Any:
    return found.size if type(found) is Formula else found


def _operand(other: Any) -> Any:
    """A formula or a Python number; None for anything else."""
    if type(other) is int or isinstance(other, Varying):
        return formula_of(other)
    return None if not isinstance(other, Real) else int(other) if hasattr(other, "__index__") else other


def _arithmetic(operation: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    """An operator's method, and that for a varying size on its right."""

    def method(self: Varying, other: Any) -> Any:
        if (other := _operand(other)) is None:
            return NotImplemented
        return _sized(self.formula.example.apply(operation, (self.formula, other)))

    def reflected(self: Varying, other: Any) -> Any:
        if (other := _operand(other)) is None:
            return NotImplemented
        return _sized(self.formula.example.apply(operation, (other, self.formula)))

    return method, reflected


def _is_size(one: Any) -> bool:
    """Whether it is a polynomial, or an int above 1. What a function of sizes gives may stand for a choice."""
    return one.operation in (None, *_POLYNOMIAL) if type(one) is Formula else one > 1


def _comparison(operation: Callable[[Any, Any], bool]) -> Any:
    def method(self: Varying, other: Any) -> Any:
        if type(other) is not int and isinstance(other, numbers.Number) and not isinstance(other, Real):
            return operation(number_in(self), other)
        if (other := _operand(other)) is None:
            return NotImplemented
        own = self.formula
        if other is own:
            return operation(own.value, own.value)
        is_chance = operation in _EQUALITIES and _is_size(own) and _is_size(other)
        if is_chance and own.example.passes_over(own.value == getattr(other, "value", other)):
            return operation is operator.ne
        return own.example.require(own.example.apply(operation, (own, other)))

    return method


def _unary(operation: Callable[..., Any]) -> Any:
    return lambda self, *more: _sized(self.formula.example.apply(operation, (self.formula, *more)))


def _looking(operation: Callable[..., Any]) -> Any:
    return lambda self, *more, **named: operation(number_in(self), *more, **named)


class Varying(_Integer):
    """A number that is computed from sizes: an int, or after a true division a float. So `isinstance` says, too."""

    formula: Formula

    if TYPE_CHECKING:

        def __new__(cls, formula: Formula) -> Varying: ...
    else:
        __slots__ = ("formula",)
        __class__ = property(lambda self: type(self.formula.value))

        def __init__(self, formula):
            self.formula = formula

        __add__, __radd__ = _arithmetic(operator.add)
        __sub__, __rsub__ = _arithmetic(operator.sub)
        __mul__, __rmul__ = _arithmetic(operator.mul)
        __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv)
        __truediv__, __rtruediv__ = _arithmetic(operator.truediv)
        __pow__, __rpow__ = _arithmetic(operator.pow)
        __and__, __rand__ = _arithmetic(operator.and_)
        __or__, __ror__ = _arithmetic(operator.or_)
        __xor__, __rxor__ = _arithmetic(operator.xor)
        __lshift__, __rlshift__ = _arithmetic(operator.lshift)
        __rshift__, __rrshift__ = _arithmetic(operator.rshift)
        __eq__, __ne__, __lt__ = map(_comparison, (operator.eq, operator.ne, operator.lt))
        __le__, __gt__, __ge__ = map(_comparison, (operator.le, operator.gt, operator.ge))
        __ceil__, __floor__, __trunc__, __round__ = map(_unary, (math.ceil, math.floor, math.trunc, round))
        __invert__, bit_length = _unary(operator.invert), _unary(int.bit_length)
        __index__, __int__, __float__, __complex__ = map(_looking, (operator.index, int, float, complex))
        __repr__, __format__ = map(_looking, (repr, format))

        def __array__(self, dtype=None, copy=None):
            return sys.modules["numpy"].array(number_in(self), dtype)  # which is the caller

        def __getattr__(self, name):
            if name.startswith("_") or not hasattr(self.__class__, name):
                raise AttributeError(f"{self.__class__.__name__!r} object has no attribute {name!r}")
            return self if name == "real" else getattr(number_in(self), name)

        def __array_ufunc__(self, ufunc, method, *inputs, **options):
            is_operator = ufunc.__name__ in _REFLECTED and method == "__call__" and not options
            if is_operator and inputs[1] is self and isinstance(inputs[0], Real):
                return getattr(self, _REFLECTED[ufunc.__name__])(inputs[0])
            return getattr(ufunc, method)(*map(number_in, inputs), **options)

        def __mod__(self, other):
            if _operand(other) is None:
                return NotImplemented
            return _remainder(self, other)

        def __rmod__(self, other):
            if _operand(other) is None:
                return NotImplemented
            return _remainder(other, self)

        def __divmod__(self, other):
            return self // other, self % other

        def __rdivmod__(self, other):
            return other // self, other % self

        def __neg__(self):
            return self * -1

        def __pos__(self):
            return self.formula.size

        def __abs__(self):
            return -self if self < 0 else +self

        def __bool__(self):
            return self != 0

        def __hash__(self):
            return hash(self.formula)

        def __deepcopy__(self, _):
            return self

        def __reduce__(self):
            return _itself, (number_in(self),)


_REFLECTED = {"add": "__radd__", "subtract": "__rsub__", "multiply": "__rmul__", "floor_divide": "__rfloordiv__"}


def number_in(size: Any) -> Any:
    """What a varying size stands for, name and all, on the condition that it stays so; anything else as it is."""
    return size.__class__(size.formula.example.require(size.formula)) if isinstance(size, Varying) else size


def as_size(number: Any) -> int:
    """`operator.index`, which leaves a varying size to vary."""
    is_varying = VARYING and isinstance(number, Varying) and isinstance(number, int)
    return +number if is_varying else operator.index(number)


def holds_varying(item: Any) -> bool:
    """Whether there is a varying size in nested tuples, lists, dicts and ranges."""
    if isinstance(item, (tuple, list, dict)):
        return any(map(holds_varying, item.values() if isinstance(item, dict) else item))
    return isinstance(item, (Varying, VaryingRange))


def typical(size: Number) -> Number:
    """A size in the example, on no condition: for a choice that changes the speed and never a bit of the result."""
    return size.formula.value if isinstance(size, Varying) else size


def assumed(size: int, usual: int) -> int:
    """As `typical`, but a size that varies counts as `usual`, so that the choice does not depend on the example."""
    return usual if isinstance(size, Varying) else size


def varies(*sizes: object) -> bool:
    """Whether any of these is known only at run time."""
    for size in sizes:  # noqa: SIM110 (four times as fast)
        if type(size) is not int and isinstance(size, Varying):
            return True
    return False


def is_exported(size: int) -> bool:
    """Whether it varies in a trace for a file, which must serve all sizes, so that each condition costs more traces."""
    return isinstance(size, Varying) and size.formula.example.is_exported


def divides(divisor: int, number: int) -> bool:
    """`number % divisor == 0`. Code that works `generically` does not learn where that is so by chance."""
    rest = number % divisor
    if isinstance(rest, Varying) and rest.formula.example.passes_over(not rest.formula.value):
        return False
    return rest == 0


def with_numbers(item: Any, number_of: Callable[[Varying], Any]) -> Any:
    """A copy of nested tuples, lists, dicts and ranges, with what `number_of` gives in place of each varying size."""
    if isinstance(item, Varying):
        return number_of(item)
    if isinstance(item, VaryingRange):
        return range(*with_numbers((item.start, item.stop, item.step), number_of))
    if isinstance(item, dict):
        return {key: with_numbers(one, number_of) for key, one in item.items()}
    if isinstance(item, (tuple, list)):
        parts = [with_numbers(one, number_of) for one in item]
        return tuple.__new__(type(item), parts) if isinstance(item, tuple) else parts
    return item


def of_sizes(function: F) -> F:
    """Have a pure function run again for each set of sizes, so that the branches inside it are no conditions.

    Its arguments are hashable, and sizes among them stand alone. It gives a number or a tuple of numbers, which then
    vary; or anything else, such as a bool, which then is the one condition.
    """

    @wraps(function)
    def lifted(*arguments: Any) -> Any:
        if not varies(*arguments):
            return function(*arguments)
        example = next(one for one in arguments if isinstance(one, Varying)).formula.example
        found = example.apply(function, tuple(map(formula_of, arguments)))
        if isinstance(found.value, tuple):
            parts = (example.apply(operator.getitem, (found, at)).size for at in range(len(found.value)))
            return tuple.__new__(type(found.value), parts)
        return found.size if type(found.value) in (int, float) else example.require(found)

    return lifted  # type: ignore[return-value]


# As `min` and `max` of numbers, but which of them it is may vary.
smaller, larger = of_sizes(min), of_sizes(max)


def _remainder(dividend: Any, divisor: Any) -> Any:
    if type(typical(dividend) % typical(divisor)) is float:
        return of_sizes(operator.mod)(dividend, divisor)
    return dividend - dividend // divisor * divisor


@dataclass(frozen=True, slots=True, eq=False)
class VaryingRange:
    """A `range` with varying bounds. `length` counts it: `len` and iteration hold only for the example's size."""

    start: int
    stop: int
    step: int

    def __bool__(self) -> bool:
        return length(self) > 0

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, (range, VaryingRange)):
            return NotImplemented
        if (count := length(self)) != length(other):
            return False
        return not count or (self.start == other.start and (self.step == other.step or count == 1))

    def __hash__(self) -> int:
        return hash((self.start, self.stop, self.step))

    def __len__(self) -> int:
        return int(length(self))

    def __getitem__(self, at: int) -> int:
        if not -(count := length(self)) <= at < count:
            raise IndexError("range object index out of range")
        return self.start + (at if at >= 0 else at + count) * self.step


def interval(start: int, stop: int, step: int = 1) -> range:
    """`range`, of sizes that may vary."""
    return VaryingRange(+start, +stop, +step) if varies(start, stop, step) else range(start, stop, step)  # type: ignore[return-value]


def part_of(size: int, span: slice) -> range:
    """`range(size)[span]`, as an `interval`."""
    if not varies(size, span.start, span.stop, span.step):
        return range(size)[span]
    step = 1 if span.step is None else span.step
    if step == 0:
        raise ValueError("slice step cannot be zero")
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def inside(bound: int | None, default: int) -> int:
        return default if bound is None else max(bound + size, low) if bound < 0 else min(bound, high)

    start, stop = (low, high) if step > 0 else (high, low)
    return interval(inside(span.start, start), inside(span.stop, stop), step)


def extents(spans: Iterable[range]) -> tuple[int, ...]:
    """The `length` of each."""
    return tuple(map(length if VARYING else len, spans))


def length(span: range | VaryingRange) -> int:
    """`len`, of an `interval`."""
    if type(span) is range:
        return len(span)
    count = -((span.start - span.stop) // span.step)
    return count if count > 0 else 0
