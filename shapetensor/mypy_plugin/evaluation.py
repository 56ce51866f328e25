"""Running a shape rule on arguments that are only partly known.

A rule takes definite ranks and values. So it is run on a few instances of what is open, and the answer is
what those runs agree on.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, is_dataclass, replace
from functools import cache, partial, reduce
from itertools import product
from math import prod
from typing import Any, NamedTuple, TypeAlias

from ..dtypes import DtypeError
from ..shapes.dims import ShapeError
from ..shapes.equality import Facts
from ..shapes.polynomials import Variable
from ..shapes.sizes import MAX_RANK, Dims, name_of, named, share_name, slack_of
from ..shapes.symbols import ANY_SIZE, TRIAL, UNKNOWN, UNSIZED, Symbol, Trial, Undecided, static_name, symbol_named

Rule: TypeAlias = Callable[..., Any]
Answer: TypeAlias = Dims | list[Dims]

_MAX_TRIALS = 400
_PLACEHOLDER = "\0axis"


@dataclass(frozen=True)
class Run:
    """Among dims, any number of axes: those of a type variable such as `*Batch`."""

    variable: Variable

    def axes(self, count: int) -> Dims:
        names = (Variable(f"*{self.variable}", f"{self.variable.key}{_PLACEHOLDER}{index}") for index in range(count))
        return tuple(symbol_named(static_name(name, generic=True)) for name in names)


@dataclass(frozen=True)
class Many:
    """In a sequence, any number of this item."""

    item: Any


@dataclass(frozen=True, eq=False)
class Either:
    """One of these values. With `splice`, each is a tuple whose items join the enclosing one."""

    options: tuple[Any, ...]
    splice: bool = False


class Opaque:
    """A value of which a checker knows nothing."""


class Premises(NamedTuple):
    """What a run may take for true, and lists for what its answer then rests on."""

    facts: Facts
    equal: list[tuple[Any, Any]]  # pairs of sizes, without which the rule would raise
    bounds: list[Any]  # sizes that are not negative, or else the answer is wrong


def unknown_axes() -> Either:
    """Among dims, any number of axes of which nothing is known."""
    return Either(tuple((UNKNOWN,) * rank for rank in range(MAX_RANK + 1)), splice=True)


def has_open_rank(dims: Dims) -> bool:
    """Whether some of these dims stand for any number of axes."""
    return any(isinstance(size, (Run, Either)) for size in dims)


@cache
def rule_parameters(rule: Rule) -> Mapping[str, inspect.Parameter]:
    """The parameters that a rule takes, by name."""
    return inspect.signature(rule).parameters


def evaluate(rule: Rule, arguments: dict[str, Any], premises: Premises | None = None) -> Answer:
    """The rule's answer for the arguments that it names. Raises its error, or `Undecided`."""
    given = {name: arguments[name] for name in rule_parameters(rule) if name in arguments}
    gaps = list(dict.fromkeys(_gaps(list(given.values()))))
    premises = premises or Premises((), [], [])
    if not gaps:
        return _call(rule, premises, given)
    if any(isinstance(gap, Opaque) for gap in gaps):
        raise Undecided
    choices = [gap for gap in gaps if isinstance(gap, Either)]
    if prod(len(choice.options) for choice in choices) > _MAX_TRIALS:  # what only some of them agree on may be false
        raise Undecided
    if not choices:
        return _for_any_count(partial(_call, rule, premises), given, gaps, {})
    return reduce(_merged, _successes(partial(_call, rule, premises._replace(equal=[])), given, gaps, choices))


def _successes(call: Rule, given: dict[str, Any], gaps: list[Any], choices: list[Either]) -> Iterator[Answer]:
    """The answer for each way of choosing that the rule accepts; a correct program takes one of them."""
    found = False
    for picks in product(*(choice.options for choice in choices)):
        try:
            yield _for_any_count(call, given, gaps, dict(zip(choices, picks)))
            found = True
        except ShapeError:
            continue
    if not found:
        raise Undecided


def _for_any_count(
    call: Callable[[dict[str, Any]], Answer], given: dict[str, Any], gaps: list[Any], picks: dict[Either, Any]
) -> Answer:
    """The answer that holds however long each `Run` and `Many` is."""
    runs = [gap for gap in gaps if isinstance(gap, Run)]

    def attempt(count: int) -> Answer | ShapeError:
        try:
            return call({name: _filled(value, count, picks) for name, value in given.items()})
        except ShapeError as error:
            return error

    one = attempt(1)
    two = one if len(picks) == len(gaps) else attempt(2)
    if isinstance(one, ShapeError):
        if two is one or (isinstance(two, ShapeError) and isinstance(attempt(3), ShapeError)):
            raise one
        raise Undecided
    answer = _folded(one, runs, 1)
    if not isinstance(two, ShapeError):
        return _merged(answer, _folded(two, runs, 2))
    if _filled(answer, 0, {}) != attempt(0):  # two axes may only have passed the limit on ranks
        raise Undecided
    return answer


def _call(rule: Rule, premises: Premises, given: dict[str, Any]) -> Answer:
    """One run, in which sizes that may be equal are. Each such guess is then denied, to see what it decided."""

    def attempt(trial: Trial) -> Answer | Exception:
        token = TRIAL.set(trial)
        try:
            return _checked(rule(**given))
        except (ShapeError, DtypeError) as error:
            return error
        except ValueError as error:
            raise ShapeError(str(error)) from None
        except TypeError as error:  # an argument of the wrong type, which is for mypy to report
            raise Undecided from error
        finally:
            TRIAL.reset(token)

    answer = attempt(trial := Trial(premises.facts))
    if isinstance(answer, Exception):
        denials = [Trial(premises.facts, denied=pair) for pair in trial.assumed if not share_name(*pair)]
        others = [attempt(other) for other in (Trial(premises.facts, unknowns_are_equal=False), *denials)]
        if accepted := [other for other in others if not isinstance(other, Exception)]:
            return reduce(_merged, accepted)
        # Too many matches one way and none the other: just one may be right.
        raise Undecided if "ambiguous" in str(answer) and "ambiguous" not in str(others[0]) else answer
    premises.bounds.extend(trial.bounds)
    for pair in trial.assumed:
        if isinstance(other := attempt(Trial(premises.facts, denied=pair)), Exception):
            premises.equal.append(pair)
        else:
            answer = _merged(answer, other)
    premises.equal.extend(
        one for one in trial.divided if isinstance(attempt(Trial(premises.facts, denied=one)), Exception)
    )
    return answer


def _checked(answer: Any) -> Answer:
    for shape in answer if isinstance(answer, list) else [answer]:
        if not all(isinstance(size, (int, Symbol)) for size in shape):
            raise Undecided
    return answer if isinstance(answer, list) else tuple(answer)


def _gaps(value: Any) -> Iterator[Any]:
    if isinstance(value, (Run, Either, Opaque)):
        yield value
    elif isinstance(value, Many):
        yield Many(None)
        yield from _gaps(value.item)
    elif isinstance(value, (tuple, list)):
        for item in value:
            yield from _gaps(item)
    elif _holds_shape(value):
        yield from _gaps(value.shape)


def _holds_shape(value: Any) -> bool:
    return is_dataclass(value) and hasattr(value, "shape")


def _filled(value: Any, count: int, picks: dict[Either, Any]) -> Any:
    """The value with `count` axes for each `Run`, one more item for each `Many`, and each choice made."""
    if isinstance(value, Either):
        return picks[value]
    if _holds_shape(value):
        return replace(value, shape=_filled(value.shape, count, picks))
    if not isinstance(value, (tuple, list)):
        return value
    items: list[Any] = []
    for item in value:
        if isinstance(item, Run):
            items += item.axes(count)
        elif isinstance(item, Many):
            items += [_filled(item.item, count, picks)] * (count + 1)
        elif isinstance(item, Either) and item.splice:
            items += picks[item]
        else:
            items.append(_filled(item, count, picks))
    return type(value)(items)


def _folded(answer: Answer, runs: list[Run], count: int) -> Answer:
    """The answer with each run back in place of the axes that stood for it."""
    if isinstance(answer, list):
        return [tuple(_folded(shape, runs, count)) for shape in answer]
    for run in runs:
        axes = run.axes(count)
        while (start := next((at for at in range(len(answer)) if answer[at : at + count] == axes), None)) is not None:
            answer = (*answer[:start], run, *answer[start + count :])
    stray = repr(_PLACEHOLDER)[1:-1]
    return tuple(UNKNOWN if isinstance(size, Symbol) and stray in repr(size.expression) else size for size in answer)


def _merged(first: Answer, second: Answer) -> Answer:
    """What two answers have in common."""
    if len(first) != len(second) or type(first) is not type(second):
        raise Undecided
    if isinstance(first, list):
        return [tuple(_merged(*pair)) for pair in zip(first, second)]
    return tuple(map(merged_size, first, second))


def merged_size(first: Any, second: Any) -> Any:
    """The size that is true of a dim which is one of these two."""
    if type(first) is type(second) and first == second:
        return first
    if isinstance(first, Run) or isinstance(second, Run):
        raise Undecided
    if share_name(first, second):
        equal = first.expression == second.expression
        return named(first.name, first if equal else UNSIZED, max(slack_of(first), slack_of(second)))
    if UNKNOWN in (first, second):
        return UNKNOWN
    return ANY_SIZE if any(name_of(size) or slack_of(size) for size in (first, second)) else UNSIZED
