"""The questions that a shape rule may ask of a size.

Rules run on ints and `Dim`s at run time and on symbols in the plugin. They stay right for both by using
only `+ - * //` and the functions here, never `==`, `<` or `int()` on a size that is not `is_constant`.
"""

from functools import cache
from math import prod
from operator import pos
from typing import Any, TypeAlias

from .dims import Dim, One, ShapeError, varying_kind
from .equality import compare
from .symbols import (
    ANY_SIZE,
    LOOSE,
    RESIZED,
    TRIAL,
    UNKNOWN,
    UNSIZED,
    StaticName,
    Symbol,
    Trial,
    from_polynomial,
    polynomial_of,
    symbol_sized,
)
from .varying import Varying, as_size, typical

Dims: TypeAlias = tuple[Any, ...]

MAX_RANK = 6
MAX_ELEMENTS = 2**40
ONE = One()


class Loose(int):
    """What is left of a fixed name that was resized: a size with no name, which matches any axis that equals it."""

    __slots__ = ()
    _slack = LOOSE


def is_constant(size: Any) -> bool:
    """Whether the size is a number, as every size is at run time."""
    return isinstance(size, int)


def name_of(size: Any) -> Any:
    """The axis name of a size, or of an axis class itself; None where there is none."""
    kind: Any = size if isinstance(size, type) else size.__class__
    return kind._axis if issubclass(kind, Dim) else size.name if kind is Symbol else None


def slack_of(size: Any) -> int:
    """0, `RESIZED` or `LOOSE`."""
    return getattr(size, "_slack", 0)


def may_have_name(size: Any) -> bool:
    """Whether a checker cannot tell what name this dim has, as of one that is annotated `int`."""
    if type(size) is not Symbol or size.name is not None:
        return False
    unstated = size.expression is None or any(one.kind == "open" for one in size.expression.variables)
    return size is UNKNOWN or (size._slack == LOOSE and unstated)


def is_one(size: Any) -> bool:
    """Whether this is the axis that stretches."""
    return type(size) is One


def is_unsized_name(size: Any) -> bool:
    """Whether this is a checker's symbol for a named axis whose size is given at run time."""
    return type(size) is Symbol and size.name is not None and not size.name.generic


def same_size(first: Any, second: Any, one_axis: bool = False) -> bool:
    """Whether two sizes are the same number, whatever their names. Symbols are trusted to divide exactly.

    With `one_axis`, a run-time name may have whatever size makes them so.
    """
    if type(first) is not Symbol and type(second) is not Symbol:
        return bool(first == second)
    trial, left, right = TRIAL.get() or Trial(), polynomial_of(first), polynomial_of(second)
    verdict = None if left is None or right is None else compare(left, right, trial.facts, one_axis)
    if verdict and left and right and left.evaluated != right.evaluated:
        trial.divided[first, second] = None
        return (first, second) != trial.denied
    if verdict is not None:
        return verdict
    trial.assumed[first, second] = None
    return (trial.unknowns_are_equal or share_name(first, second)) and (first, second) != trial.denied


def share_name(first: Any, second: Any) -> bool:
    """Whether two dims have a name, and the same."""
    return name_of(first) is not None and name_of(first) is name_of(second)


def trust(least: Any, size: Any) -> None:
    """Take a size to be at least so large. A checker gives up what follows from that where a call shows otherwise."""
    if (trial := TRIAL.get()) and not surely_less(least, size + 1):
        trial.bounds.append(size - least)


def surely_differ(first: Any, second: Any) -> bool:
    """Whether two sizes are known to be different numbers."""
    return surely_less(first, second) or surely_less(second, first)


def same(first: Any, second: Any) -> bool:
    """Whether two dims are the same axis: the same size, and the same name or none, unless one was resized."""
    if type(first) is not Symbol and type(second) is not Symbol:
        return (type(first) is type(second) or _names_match(first, second)) and first == second
    if first is UNKNOWN or second is UNKNOWN:
        return (TRIAL.get() or Trial()).unknowns_are_equal
    if not _names_match(first, second):
        return False
    # A run-time name may have any size beside its own name, a repeated axis, or an unnamed one that it was resized to.
    names = [size for size in (first, second) if is_unsized_name(size)]
    is_repeated = any(slack_of(size) == LOOSE and not is_constant(size) for size in (first, second))
    is_resized = len(names) == 1 and slack_of(names[0]) > 0
    return same_size(first, second, share_name(first, second) or is_repeated or is_resized)


def _names_match(first: Any, second: Any) -> bool:
    names, slacks = (name_of(first), name_of(second)), (slack_of(first), slack_of(second))
    return names[0] is names[1] or LOOSE in slacks or all(name is None or slack for name, slack in zip(names, slacks))


def clearer(first: Any, second: Any) -> Any:
    """Of two dims that are the same axis, the one that says more."""

    if isinstance(first, Varying) or isinstance(second, Varying):
        return min(first, second, key=lambda size: (name_of(size) is None, slack_of(size) == LOOSE))

    def vagueness(size: Any) -> tuple[bool, ...]:
        expression = polynomial_of(size)
        guessed = expression is None or any(one.kind == "open" for one in expression.variables)
        return name_of(size) is None, size is UNKNOWN, slack_of(size) == LOOSE, expression is None, guessed

    best = min(first, second, key=vagueness)
    expression = polynomial_of(best)
    is_borrowed = expression is not None and any(one.kind == "axis" for one in expression.variables)
    may_be_resized = UNKNOWN in (first, second) or (is_borrowed and any(map(may_have_name, (first, second))))
    return loose(best) if may_be_resized and type(best) is Symbol and best.name is None else best


def consumable(size: Any, wanted: Any) -> bool:
    """Whether an axis that a product or a layer uses up is the wanted one. There a `One` is as good as a 1."""
    return same(size, wanted) or (is_one(size) and same(wanted, 1)) or (is_one(wanted) and same(size, 1))


def surely_less(first: Any, second: Any) -> bool:
    """Whether `first < second` is known to hold."""
    if type(first) is not Symbol and type(second) is not Symbol:
        return bool(first < second)
    gap = polynomial_of(second - first - 1)
    return gap is not None and gap.evaluated.never_negative


def smaller(first: Any, second: Any) -> Any:
    """The smaller of two dims: that dim if they are the same, and otherwise without a name."""
    if is_constant(first) and is_constant(second):
        return first if same(first, second) else min(+first, +second)
    if share_name(first, second) and same(first, second):
        return first if first == second else named(name_of(first), UNSIZED)
    if surely_less(first, second + 1) or surely_less(second, first + 1):
        return unnamed(first if surely_less(first, second + 1) else second)
    return UNKNOWN if UNKNOWN in (first, second) else UNSIZED


def data_dependent(size: int | None = None) -> Any:
    """A size that only the data decides: the one given at run time, and `int` to a checker, which gives none."""
    return UNSIZED if size is None else size


def unnamed(size: Any) -> Any:
    """The size without its name."""
    if type(size) is not Symbol:
        return as_size(size)
    return size + 0 if size.expression is None else from_polynomial(size.expression)


def sizes_of(shape: Dims) -> tuple[int, ...]:
    """A shape without its names, as values have it."""
    return tuple(map(pos, shape))


def named(name: Any, size: Any, slack: int = 0) -> Any:
    """A size under an axis name."""
    if issubclass(name, StaticName):
        return symbol_sized(name, size, slack)
    return _marked(name, slack)(size) if slack else name(size)


@cache
def _marked(name: type[Dim], slack: int) -> type[Dim]:
    """The class of an axis's resized sizes. It is one of their own, since caches tell shapes apart by their types."""
    members = {"_axis": name, "_slack": slack, "__reduce__": lambda size: (named, (name, int(size), slack))}
    return type(name.__name__, (name,), {**members, "__module__": name.__module__})


def loose(size: Any) -> Any:
    """The size with no name, as one that matches any."""
    size = unnamed(size)
    if size is UNKNOWN or size is UNSIZED:
        return ANY_SIZE if size is UNSIZED else size
    if isinstance(size, Varying):
        return varying_kind(Loose)(size.formula)
    return Loose(size) if is_constant(size) else Symbol(size.expression, _slack=LOOSE)


def resized(size: Any, new: Any, slack: int = RESIZED) -> Any:
    """An axis after it is cut or extended: a run-time name stays, a fixed one only with its size."""
    name = name_of(size)
    if name is not None and name.size is None and not (issubclass(name, StaticName) and name.generic):
        return named(name, new, max(slack, slack_of(size)))
    is_known = is_constant(new) or polynomial_of(new) is not None
    return size if name is not None and is_known and same_size(size, new) else nameless(size, new)


def nameless(size: Any, new: Any) -> Any:
    """A new size for an axis whose name, if it had one, is lost. What had a name still matches it."""
    if size is UNKNOWN:
        return size
    return loose(new) if slack_of(size) or name_of(size) not in (None, One) else unnamed(new)


def show_size(size: Any) -> str:
    """A dim as error messages spell it: by its name, where it has one, and to a checker with how it was resized."""
    name = name_of(size)
    if name is None or type(size) is not Symbol or not size._slack or size.expression is None:
        return str(typical(size) if name is None else name.__name__)
    expression = size.expression
    if len(expression.variables) > 1 or expression.variable:
        expression = expression.evaluated
    return str(expression) if name.variable in expression.nominal.variables else f"{name.__name__}({expression})"


def show_value(size: Any) -> str:
    """How large a dim is, as a number wherever that is known."""
    expression = polynomial_of(size)
    return str(size if expression is None else expression.evaluated)


def show(shape: Dims) -> str:
    """A shape as error messages spell it."""
    return f"({', '.join(map(show_size, shape))}{',' if len(shape) == 1 else ''})"


def _surely_same_size(first: Any, second: Any) -> bool:
    left, right = polynomial_of(first), polynomial_of(second)
    return left is not None and right is not None and left.evaluated == right.evaluated


def explain(first: Any, second: Any) -> str:
    """Why two dims differ, with the likely fix."""
    left, right = show_size(first), show_size(second)
    if share_name(first, second):
        return f"{name_of(first).__name__} is both {show_value(first)} and {show_value(second)}"
    if _names_match(first, second) and any(slack_of(size) and name_of(size) for size in (first, second)):
        return f"{show_value(first)} is not {show_value(second)}"
    if left == right and None in (name_of(first), name_of(second)) and name_of(first) != name_of(second):
        return f"one has the size of {left} but not its name, which realize() gives it"
    if name_of(first) != name_of(second) and _surely_same_size(first, second):
        return f"{left} is not {right}; a name matches only itself, and realize() renames"
    return f"{left} is not {right}"


def difference(first: Dims, second: Dims) -> str | None:
    """Why two shapes are not the same, or None if they are."""
    if len(first) != len(second):
        return f"rank {len(first)} is not rank {len(second)}"
    for left, right in zip(first, second):
        if not same(left, right):
            return explain(left, right)
    return None


def within_limits(shape: Dims) -> Dims:
    """The shape, unless it has more axes or elements than a tensor may."""
    if len(shape) > MAX_RANK:
        raise ShapeError(f"{show(shape)} has {len(shape)} axes, and a tensor has at most {MAX_RANK}")
    if prod([size for size in shape if isinstance(size, int) and size]) > MAX_ELEMENTS:
        raise ShapeError(f"{show(shape)} has more than 2**40 elements, the most that a tensor holds")
    return shape
