"""The sizes at which a trace holds: a range for each axis, and whatever conditions those do not imply."""

import operator as python
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import islice, permutations, product
from typing import Any, TypeAlias

from ..shapes.sizes import MAX_ELEMENTS
from ..shapes.varying import Evaluator, Formula, gives, varies
from .errors import ExportError, place_of
from .sizes import SIGNS, Axes, vector
from .wires import BOOL, Unsupported, Wire

Span: TypeAlias = tuple[Any, Any]  # the least and the greatest value
Box: TypeAlias = tuple[Span, ...]

LONGEST = MAX_ELEMENTS
_ENDLESS = 1 << 30  # a range that reaches this far has no end worth stating
_LONGEST_PERIOD = 1024
_ROUNDS = 4  # of shaving, each of which may open the way for another
_ANYTHING, _EITHER = (-(LONGEST**8), LONGEST**8), (False, True)
# These take their extremes where their operands do, unless a divisor can be 0.
_MONOTONIC = (python.add, python.sub, python.mul, min, max, python.lt, python.le, python.gt, python.ge)
_DIVISIONS = (python.floordiv, python.truediv)


def _span(one: Any, known: dict[Formula, Span]) -> Span:
    """Bounds on a formula, from those on the axes."""
    if type(one) is not Formula:
        return one, one
    if one not in known:
        operation, spans = one.operation, [_span(operand, known) for operand in one.operands]
        if operation in SIGNS and _are_a_number_apart(*one.operands):
            known[one] = one.value, one.value
        elif all(low is high or low == high for low, high in spans) and not (
            operation in _DIVISIONS and not spans[1][0]
        ):
            known[one] = (operation(*[low for low, _ in spans]),) * 2
        elif len(spans) == 2 and (
            operation in _MONOTONIC or (operation in _DIVISIONS and spans[1][0] * spans[1][1] > 0)
        ):
            corners = [operation(left, right) for left in spans[0] for right in spans[1]]
            known[one] = min(corners), max(corners)
        elif operation in (python.eq, python.ne) and (spans[0][1] < spans[1][0] or spans[1][1] < spans[0][0]):
            known[one] = (operation is python.ne,) * 2
        else:
            known[one] = _EITHER if type(one.value) is bool else _ANYTHING
    return known[one]


def _are_a_number_apart(first: Any, second: Any) -> bool:
    return type(first) is type(second) is Formula and not varies(first.size - second.size)


def _period(one: Any) -> int:
    """The largest number by which a formula divides an axis, rounding down."""
    if type(one) is not Formula:
        return 1
    divisor = one.operands[1] if one.operation is python.floordiv and type(one.operands[1]) is int else 1
    return max(map(_period, one.operands), default=1) * abs(divisor)


def _is_limit(condition: Formula) -> bool:
    """Whether it only says that something fits in memory or in 64 bits, or that a quotient or a power is defined."""
    is_huge = any(type(one) is int and abs(one) >= MAX_ELEMENTS for one in condition.operands)
    return (is_huge and type(condition.value) is bool) or condition.operation is gives


@dataclass(frozen=True)
class Domain:
    """The sizes in `box` at which each of the `rest` has the value that it had in the trace."""

    axes: Axes
    box: Box
    rest: list[Formula]

    @staticmethod
    def of(axes: Axes) -> "Domain":
        """Where the comparisons so far come out the same. The `rest` also has each size that Python has read."""
        for one in [one for one in axes.conditions if type(one.value) is bool and not _is_limit(one)]:
            try:
                axes.wire(one)  # which may add the conditions inside it
            except Unsupported as error:
                raise ExportError(f"ONNX has no counterpart {error}{place_of(axes.origins.get(one))}") from None
        conditions = [one for one in axes.conditions if not _is_limit(one)]
        box = tuple([(1, LONGEST) if size else (0, 0) for size in axes.sizes])  # an empty axis is a case of its own
        domain = Domain(axes, box, [one for one in conditions if type(one.value) is bool])
        domain = reduce(Domain._shaved, [*range(len(axes.axes))] * _ROUNDS, domain)
        known = domain._known()
        return replace(domain, rest=[one for one in conditions if _span(one, known) != (one.value, one.value)])

    def _known(self) -> dict[Formula, Span]:
        return dict(zip(self.axes.names, self.box))

    def _with(self, axis: int, low: int, high: int) -> "Domain":
        return replace(self, box=(*self.box[:axis], (low, high), *self.box[axis + 1 :]))

    def _is_empty(self) -> bool:
        known = self._known()
        return any(_span(one, known) == (not one.value,) * 2 for one in self.rest)

    def _shaved(self, axis: int) -> "Domain":
        """Without the ends of an axis's range at which some condition surely fails."""
        (low, high), size = self.box[axis], self.axes.sizes[axis]
        below = _most(size - low, lambda count: self._with(axis, low, low + count - 1)._is_empty())
        above = _most(high - size, lambda count: self._with(axis, high - count + 1, high)._is_empty())
        return self._with(axis, low + below, high - above if high - above < _ENDLESS else high)

    def __contains__(self, sizes: Sequence[int]) -> bool:
        is_inside = all(low <= size <= high for size, (low, high) in zip(sizes, self.box))
        return is_inside and self._evaluator(sizes) is not None

    @cached_property
    def _evaluator(self) -> Evaluator:
        return self.axes.evaluator((), self.rest)

    def neighbours(self) -> Iterator[tuple[int, ...]]:
        """Sizes that may lie outside: past each end of a range, and at some distances if there are other conditions."""
        sizes = self.axes.sizes
        for axis, (size, (low, high)) in enumerate(zip(sizes, self.box)):
            tried = [high + 1, low - 1, 2 * high] if high < LONGEST else [low - 1]
            if self.rest:
                numbers = [one for condition in self.rest for one in condition.operands if type(one) is int]
                tried += [
                    *range(size + 1, size + 4),
                    *(size << shift for shift in (1, 2, 5, 10)),
                    low,
                    *sizes,
                    *numbers,
                ]
                tried += range(size, size + min(max(map(_period, self.rest)), _LONGEST_PERIOD))  # each remainder
            yield from ((*sizes[:axis], one, *sizes[axis + 1 :]) for one in tried if one >= 0)
        yield tuple([2 * size for size in sizes])
        if self.rest:
            yield from islice(product(*[range(low, low + 4) for low, _ in self.box]), 256)

    def settled(self) -> dict[str, int | str]:
        """For each axis that is not free, its one size, or an earlier axis that it equals."""
        names = self.axes.names
        ties = [one.operands for one in self.rest if one.operation is (python.eq if one.value else python.ne)]
        tied: dict[str, int | str] = {}
        for first, second in (sorted(pair, key=[*names].index) for pair in ties if all(one in names for one in pair)):
            tied[names[second]] = names[first]
        return tied | {name: low for name, (low, high) in zip(names.values(), self.box) if low == high}

    def breadth(self) -> tuple[int, int, int]:
        """What is greatest for the domain of the usual case."""
        return -len(self.settled()), sum(high - low for low, high in self.box), -len(self.rest)

    def _tests(self) -> list[Wire]:
        tests = [self.axes.wire(one) for one in self.rest]
        return [test if one.value else ~test for one, test in zip(self.rest, tests)]

    def test(self) -> Wire:
        """Whether the inputs' sizes are in it, as a vector of one flag."""
        sizes = [self.axes.wire(one) for one in self.axes.names]
        lows = [size >= low for size, (low, _) in zip(sizes, self.box) if low]
        highs = [size <= high for size, (_, high) in zip(sizes, self.box) if high < LONGEST]
        tests = [*lows, *highs, *self._tests()]
        return reduce(python.and_, tests) if tests else vector([True], BOOL)

    def __str__(self) -> str:
        parts = [
            f"{name} == {low}" if low == high else f"{low} <= " * bool(low) + name + f" <= {high}" * (high < LONGEST)
            for name, (low, high) in zip(self.axes.names.values(), self.box)
            if low or high < LONGEST
        ]
        parts += [self.axes.spelled(one) if one.value else f"not {self.axes.spelled(one)}" for one in self.rest]
        return " and ".join(parts)


def _most(limit: int, holds: Callable[[int], bool]) -> int:
    """The largest count up to a limit for which something holds that then holds for all smaller ones."""
    return bisect_left(range(1, limit + 1), True, key=lambda count: not holds(count)) if limit and holds(1) else 0


def united(domains: Sequence[Domain]) -> list[Domain]:
    """The same sizes, with boxes joined that touch along one axis and are alike in all else."""
    found = list(domains)
    for first, second in permutations(found, 2):
        differing = [axis for axis, spans in enumerate(zip(first.box, second.box)) if spans[0] != spans[1]]
        if len(differing) <= 1 and {*map(repr, first._tests())} == {*map(repr, second._tests())}:
            axis = differing[0] if differing else 0
            (low, high), (next_low, next_high) = first.box[axis], second.box[axis]
            if low <= next_low <= high + 1:
                others = [one for one in found if one is not first and one is not second]
                return united([first._with(axis, low, max(high, next_high)), *others])
    return found
