"""The sizes among a call's arguments: which of them vary, and how later calls give theirs to the program."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from ...devices.size_work import REMEMBERED_SIZES, At
from ...shapes.dims import Dim, varying_kind
from ...shapes.sizes import MAX_ELEMENTS, Loose, name_of
from ...shapes.varying import Example, Formula, Varying, formula_of, holds_varying, with_numbers
from .writer import Miss, Writer

_MOST_HOT = 16
PAYBACK = 4  # sizes are hot once their runs have taken this many times as long as tracing and compiling

# Deeper than any other, since it is an exact trace that is wanted.
HOT = Miss("", 1 << 62)


class Key(NamedTuple):
    """Where a size is: along an axis of an argument, in the stride along one, or in the argument itself."""

    label: str
    axis: int | None = None
    is_stride: bool = False


Seen: TypeAlias = Mapping[Key, Any]
# For each size that is to vary, its number in this call and then in earlier ones. Equal histories are one axis.
Histories: TypeAlias = Mapping[Key, tuple[int | None, ...]]


class NeedsNumbers(BaseException):
    """The function is to be traced with these sizes as numbers; without any, with all of them and just this once."""

    def __init__(self, keys: Iterable[Key] = (), where: str = "") -> None:
        self.keys, self.where = set(keys), where


def is_size(item: object) -> bool:
    """Whether an argument is one."""
    return type(item) in (int, Loose) or (isinstance(item, Dim) and item.size is None)


def histories(now: Seen, earlier: Sequence[Seen], exact: Collection[Key]) -> Histories:
    """The sizes that have differed between calls. A named first axis beside one is expected to differ soon."""
    found = {key: (+size, *(one.get(key) for one in earlier)) for key, size in now.items() if key not in exact}
    differing = {key for key, history in found.items() if len({*history} - {None}) > 1}
    firsts = (Key(key.label, 0) for key in differing if key.axis)
    names = {name for key in firsts if (name := name_of(now.get(key))) and name.size is None}
    chosen = (key for key in found if key in differing or name_of(now[key]) in names)
    return {key: found[key] for key in chosen if 2 <= now[key] <= MAX_ELEMENTS}


@dataclass(slots=True)
class Served:
    """What a trace has for one set of sizes: its program's run, what its results want, and how long it may yet run."""

    run: Callable[..., Sequence[Any]]
    wanted: list[Any]
    seconds: float


class Sizes:
    """Those of one trace. Its code passes over their checks while `probing`, which so asks if all else holds."""

    def __init__(self, writer: Writer, varying: Histories) -> None:
        distinct = list(dict.fromkeys(varying.values()))
        self.example = Example(history[0] or 0 for history in distinct) if varying else None
        self.seen: dict[Key, Any] = {}
        self.hot: set[tuple[int, ...]] = set()  # left to exact traces
        self.cause = ""
        self.cost = 0.0  # the seconds that an exact program is expected to take
        self._writer, self._places = writer, {key: distinct.index(history) for key, history in varying.items()}
        self._variables: dict[int, str] = {}
        self._wanted: list[Any] = []
        self.variable = self._served = ""

    def varies(self, label: str) -> bool:
        """Whether any size of this argument does."""
        return any(key.label == label for key in self._places)

    def miss_if(self, condition: str, cause: str) -> None:
        """Write a check that is about sizes alone."""
        self._writer.miss_if(f"({condition}) and not probing", cause)

    def take(self, key: Key, size: Any, expression: str, cause: str) -> Any:
        """The stand-in for a size, which in later calls this expression gives."""
        self.seen[key] = size
        if (place := self._places.get(key)) is None or self.example is None:
            self.miss_if(f"{expression} != {self._writer.name(size)}", cause)
            return size
        self.cause = self.cause or cause
        if place in self._variables:
            self.miss_if(f"{expression} != {self._variables[place]}", cause)
        else:
            self._variables[place] = self._writer.assign(f"+{expression}")
            self.miss_if(f"not 2 <= {self._variables[place]} <= {MAX_ELEMENTS}", cause)
        axis = self.example.axes[place]
        return axis if type(size) is int else varying_kind(size.__class__)(formula_of(axis))

    def gather(self) -> None:
        """Write the code that has all the axes in `variable`, once each has been taken."""
        if self.example:
            axes = "".join(f"{variable}, " for _, variable in sorted(self._variables.items()))
            self.variable = self._writer.assign(f"({axes})")
            hot, miss = self._writer.name(self.hot), self._writer.name(HOT)
            self._writer.lines.append(f"if {self.variable} in {hot} and not probing: return {miss}")

    def leave_to(self, exact: Seen) -> None:
        """Take it that these sizes have an exact trace."""
        axes = {place: exact.get(key) for key, place in self._places.items()}
        own = {key: axes[self._places[key]] if key in self._places else size for key, size in self.seen.items()}
        if own == exact:
            self.hot.add(tuple(+size for _, size in sorted(axes.items()) if size is not None))

    def behind(self, *sizes: Varying) -> list[Key]:
        """Those of the arguments that these come from; without any, all that vary."""
        assert self.example is not None
        formulas = [size.formula for size in sizes]
        for formula in formulas:
            formulas += (one for one in formula.operands if type(one) is Formula and one not in formulas)
        axes = self.example.axes
        return [key for key, place in self._places.items() if not sizes or formula_of(axes[place]) in formulas]

    def serve(self, at: At) -> str:
        """Write the code that finds the run for a call's sizes, under `RUNNING`. Give its `Served`'s variable."""
        example, wanted = self.example, self._wanted
        assert example is not None

        @lru_cache(maxsize=REMEMBERED_SIZES)
        def served(sizes: tuple[int, ...]) -> Served | None:
            if (run := at(sizes)) is None:
                return None
            number = example.numbers(sizes)
            return Served(run, with_numbers(wanted, lambda one: one.__class__(number(one))), self.cost * PAYBACK)

        self._served = self._writer.assign(f"{self._writer.name(served)}({self.variable})")
        self._writer.miss_if(f"{self._served} is None", self.cause)
        return self._served

    def promote(self, sizes: tuple[int, ...]) -> None:
        """Leave these sizes to an exact trace from now on."""
        if len(self.hot) < _MOST_HOT:
            self.hot.add(sizes)

    def own(self, item: Any) -> str:
        """The expression for a size or a shape as the call has it, after `serve`."""
        if not holds_varying(item):
            return self._writer.name(item)
        self._wanted.append(item)
        return f"{self._served}.wanted[{len(self._wanted) - 1}]"
