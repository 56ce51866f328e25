"""`scan`, `while_loop` and `cond`: loops and branches that are part of the compiled program."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, SupportsIndex, TypeAlias, TypeVar

import numpy as np

from ..autodiff.branches import branched
from ..autodiff.loops import repeated, scanned
from ..devices.evaluation import settle_all
from ..dtypes import INEXACT, DtypeError, bool_
from ..graph.tracer import CONTEXT, slot, traced
from ..primitives.layout import concatenate, iota, move_axis, narrow, reshape
from ..primitives.observers import as_transform
from ..primitives.values import LIVE, TAPED, Tracked, Value, detached, flags_of, hold, is_symbolic, marks_of
from ..shapes.axes import position
from ..shapes.dims import Dim, ShapeError
from ..shapes.sizes import difference, name_of, show, within_limits
from ..shapes.varying import as_size
from ..tensor.containers import Part
from ..tensor.device import Cpu, Device
from ..tensor.state import Param
from ..tensor.tensor import Tensor
from .bodies import Again, Body, Untraceable, atomically, is_as_written
from .nestings import Nesting, is_number, leaf_like
from .tracing.watch import WATCHING

Result = TypeVar("Result")
Predicate: TypeAlias = Tensor[tuple[()], bool_, Any, Any] | bool

_CARRY = "{} goes into scan's step as {} and comes out as {}"
_Y = "{} is {} in one round of scan and {} in another"
_STATE = "{} goes into while_loop's body as {} and comes out as {}"
_BRANCHES = "{} is {} in one branch of cond and {} in the other"


def _either(name: str, run: Callable[[], Result], otherwise: Callable[[Untraceable], Result]) -> Result:
    """Trace until that needs no new start, and run it; or else run as written. State changes only if either ends."""

    def attempts() -> Result:
        while True:
            try:
                return run()
            except Again:
                continue
            except Untraceable as error:
                reason = error
            return otherwise(reason)

    with atomically(), np.errstate(all="ignore"):
        return as_transform(name, attempts)


class _Carry(Nesting):
    """What goes round a loop. Parameters in it, or in what it runs `beside`, are recorded if anything is taped."""

    def __init__(self, name: str, root: object, complaint: str, beside: Nesting | None = None) -> None:
        super().__init__(name, root, device=beside.device if beside else None)
        self._complaint, self._nestings = complaint, [self, beside] if beside else [self]
        self.record = CONTEXT.recording or bool(self.flags())

    def flags(self) -> int:
        """Whether any of the tensors is taped, or is training data."""
        flags = 0
        for value in (value for nesting in self._nestings for value in nesting.values()):
            flags |= flags_of(value)
        return flags & ~LIVE

    def next_values(self, new: object, others: Sequence[Value] = ()) -> list[Value]:
        """Those of the carry that a traced round gave, along with some others."""
        values = [*self.values_in(new, self._complaint), *others]
        has_parameters = any(isinstance(x, Param) for one in self._nestings for x in one.tensors.values())
        if has_parameters and not self.record and any(flags_of(value) & TAPED for value in values):
            self.record = self.has_widened = True
        _unless_widened(self)
        return values

    def first(self) -> Any:
        """The carry for a first round that is not traced: taped if a later one may well be, as by `trace_like`."""
        flags = self.flags()
        return self.around(
            Tracked(detached(one), flags, marks_of(one))
            if flags and not flags_of(one) and one.dtype in INEXACT
            else one
            for one in self.values(self.record)
        )

    def checked(self, new: object, *, floats: bool = False) -> Any:
        """The carry that such a round gave, as the next is to get it."""
        return self.around(settle_all(self.values_in(new, self._complaint)), floats=floats)


def _unless_widened(nesting: Nesting) -> None:
    if nesting.has_widened:
        nesting.has_widened = False
        raise Again


class _Rows(Nesting):
    """The `xs` of a scan, which all have the axis of this `size`."""

    def __init__(self, xs: object, axis: Any, device: Device | None) -> None:
        if isinstance(xs, (int, np.integer)) and not isinstance(xs, bool):
            if xs < 0:
                raise ValueError(f"scan cannot take {xs} rounds")
            size, home = xs if isinstance(xs, Dim) else as_size(xs), device or Cpu()
            xs, axis = Tensor(home.place(iota(+size)), within_limits((size,)), home), 0
        super().__init__("xs", xs, numbers=False, cells=True)
        for part in self.parts:
            if is_number(part) or isinstance(part.item, np.ndarray):
                raise TypeError(
                    f"{self.label(part)} is a {type(part.item).__name__}: scan goes along tensors, or a size"
                )
        if not self.tensors:
            raise TypeError(f"scan needs tensors to go along, or a size, not {type(xs).__name__}")
        self._axes = [self._axis_of(part, axis) for part in self.tensors]
        (first, self.size), *others = [(part, x.shape[at]) for (part, x), at in zip(self.tensors.items(), self._axes)]
        for part, size in others:
            is_named = name_of(size) is not None
            if (reason := difference((self.size,), (size,))) and (
                size != self.size or (is_named and name_of(self.size))
            ):
                raise ShapeError(f"scan goes along both {self.label(first)} and {self.label(part)}: {reason}")
            self.size = size if is_named else self.size

    def _axis_of(self, part: Part, axis: Any) -> int:
        try:
            return position(self.tensors[part].shape, axis)
        except ShapeError as error:
            raise ShapeError(f"scan cannot go along {self.label(part)}: {error}") from None

    def stacks(self, record: bool) -> list[Value]:
        """The values, with that axis first."""
        return [move_axis(value, at, 0) for value, at in zip(self.values(record), self._axes)]

    def row(self, values: Sequence[Value]) -> Any:
        """An `x`."""
        return self.holding(
            leaf_like(part, value, x.shape[:at] + x.shape[at + 1 :], x.device)
            for (part, x), at, value in zip(self.tensors.items(), self._axes, values)
        )

    def stacked(self, y: Nesting, values: Sequence[Value]) -> Any:
        """The `ys`."""
        return y.holding(
            leaf_like(part, value, within_limits((self.size, *x.shape)), x.device)
            for (part, x), value in zip(y.tensors.items(), values)
        )


def _pair(returned: object) -> tuple[Any, Any]:
    if not (isinstance(returned, tuple) and len(returned) == 2):
        kind = f"a tuple of {len(returned)}" if isinstance(returned, tuple) else type(returned).__name__
        raise TypeError(f"scan's step must return a pair (carry, y), not {kind}: y may be None")
    return returned


def _require_functions(name: str, *functions: object) -> None:
    for function in functions:
        if not callable(function):
            raise TypeError(f"{name} takes a function, not {type(function).__name__}")


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    carry: object,
    xs: object,
    axis: SupportsIndex | type[Dim] = 0,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """The last carry and the stacked `y`s, where `step(carry, x)` gives `(carry, y)` for each `x` along an axis.

    `xs` may be a size, and `x` is then the index. The `ys` have that axis first, with its name, in the order of
    `xs`. Each of the three is any nesting of containers, and `y` may be `None`.

    >>> total, sums = st.scan(lambda total, x: (total + x, total + x), 0.0, dev.tensor([1.0, 2.0, 3.0]))
    >>> total.item(), sums.tolist()
    (6.0, [1.0, 3.0, 6.0])
    """
    _require_functions("scan", step)
    rows = _Rows(xs, axis, Nesting("carry", carry, numbers=False, cells=True).device)
    state, length, ys = _Carry("carry", carry, _CARRY, rows), +rows.size, list[Nesting]()

    def traced_step(*values: Value) -> list[Value]:
        new, y = _pair(step(state.around(values), rows.row(values[len(state.tensors) :])))
        ys[:] = [Nesting("y", y, cells=True)]
        within_limits((rows.size, *max((x.shape for x in ys[0].tensors.values()), key=len, default=())))
        return state.next_values(new, ys[0].values())

    def compiled() -> tuple[Any, Any]:
        first, stacks = state.values(state.record), rows.stacks(state.record)
        found = scanned(traced_step, first, stacks, length, bool(reverse), Body("scan", step, carry, xs))
        return state.around(found, floats=True), rows.stacked(ys[0], found[len(first) :])

    def as_written(reason: Untraceable) -> tuple[Any, Any]:
        if not length:
            raise reason.__cause__ or reason
        current, stacks, returned = state.first(), rows.stacks(state.record), dict[int, Nesting]()
        for index in range(length)[:: -1 if reverse else 1]:
            x = settle_all([reshape(narrow(one, 0, range(index, index + 1)), one.shape[1:]) for one in stacks])
            new, y = _pair(step(current, rows.row(x)))
            current, own = state.checked(new), Nesting("y", y, cells=True)
            returned[index] = own.around(own.values())  # with the values of the moment
        y = Nesting("y", returned[0])
        for _ in range(2):  # the first pass may widen
            values = [y.values_in(returned[index], _Y) for index in range(length)]
        joined = [concatenate([reshape(one, (1, *one.shape)) for one in column], 0) for column in zip(*values)]
        return state.checked(current, floats=True), rows.stacked(y, settle_all(joined))

    return _either("scan", partial(as_written, Untraceable()) if length and is_as_written() else compiled, as_written)


def _flag(what: str, predicate: object) -> Value:
    """The value of a predicate."""
    if isinstance(predicate, (bool, np.bool_)):
        return hold(np.array(predicate))
    if not isinstance(predicate, Tensor):
        raise TypeError(f"{what} must be a bool, or a tensor of one, not {type(predicate).__name__}")
    if predicate.dtype is not bool_:
        raise DtypeError(f"{what} must be a bool, not {predicate.dtype}: compare it with something")
    if predicate.shape:
        raise ShapeError(f"{what} must be one bool, not {show(predicate.shape)}: use any(), all() or st.where()")
    return detached(predicate._value)


def _holds(flag: Value) -> bool:
    return bool(Tensor(Cpu().place(flag), (), Cpu()))


def while_loop(keep_going: Callable[[Any], Predicate], body: Callable[[Any], Any], state: object) -> Any:
    """Replace the state by `body(state)` for as long as `keep_going(state)` holds. It has derivatives of any order.

    >>> st.while_loop(lambda x: x < 100, lambda x: x * 2, dev.tensor(3.0)).item()
    192.0
    """
    _require_functions("while_loop", keep_going, body)
    carry, asked = _Carry("state", state, _STATE), list[Value]()

    def flag(current: object) -> Value:
        return _flag("what while_loop's keep_going returns", keep_going(current))

    def traced_step(_: Value, *values: Value) -> list[Value]:
        new = carry.next_values(body(carry.around(values)))
        return [flag(carry.around(new)), *new]

    def compiled() -> Any:
        first = carry.values(carry.record)
        asked[:] = asked or [flag(carry.around(first))]
        found = repeated(traced_step, asked[0], first, None, Body("while_loop", keep_going, body, state))
        return carry.around(found, floats=True)

    def as_written(_: Untraceable) -> Any:
        current = carry.first()
        goes_on = asked[0] if asked else flag(current)
        while _holds(goes_on):
            current = carry.checked(body(current))
            goes_on = flag(current)
        return carry.checked(current, floats=True)

    return _either("while_loop", partial(as_written, Untraceable()) if is_as_written() else compiled, as_written)


def cond(
    predicate: Predicate, if_true: Callable[..., Result], if_false: Callable[..., Result], *operands: object
) -> Result:
    """`if_true(*operands)` or `if_false(*operands)`. Only the chosen one runs, raises or writes state.

    >>> x = dev.tensor(-4.0)
    >>> st.cond(x > 0, st.sqrt, st.square, x).item()
    16.0
    """
    _require_functions("cond", if_true, if_false)
    flag = _flag("the predicate of cond", predicate)
    is_traced = WATCHING.watch is not None
    if is_traced and not isinstance(predicate, Tensor):
        return (if_true if predicate else if_false)(*operands)
    given, results = Nesting("operands", operands, numbers=False), list[Nesting]()

    def through(branch: Callable[..., Result], *values: Value) -> list[Value]:
        returned = branch(*given.around(values))
        results[:] = results or [Nesting("result", returned, device=given.device)]
        found = results[0].values_in(returned, _BRANCHES)
        _unless_widened(results[0])
        return found

    def compiled() -> Any:
        body = Body("cond", if_true, if_false, operands)
        found = branched(flag, partial(through, if_true), partial(through, if_false), given.values(), body)
        return results[0].around(found, floats=True)

    def refuse(reason: Untraceable) -> Any:
        raise reason.__cause__ or reason

    if is_traced or is_symbolic(flag):
        return _either("cond", compiled, refuse)  # type: ignore[no-any-return]
    chosen, other = (if_true, if_false) if _holds(flag) else (if_false, if_true)
    codes: list[Any] = [getattr(one, "__code__", type(one)) for one in (chosen, other)]
    compared = slot(cond, *codes, *[(x.shape, x._value.dtype) for x in given.tensors.values()])
    if compared or is_as_written():
        return chosen(*operands)
    try:
        compared.append(True)  # already, since a branch may call this again
        with atomically():
            returned = chosen(*operands)
            _compare(returned, other, given)
    except BaseException:
        compared.clear()
        raise
    return returned


def _compare(returned: object, other: Callable[..., Any], given: Nesting) -> None:
    """See that the branch that was not taken would give the like, as `jit` requires. It leaves no trace or error."""
    found: list[object] = []

    def call(*values: Value) -> list[Value]:
        found.append(watch.run(partial(other, *given.around(values))))
        raise Untraceable  # which undoes what it did

    with suppress(Untraceable, ShapeError, DtypeError), Body("cond", other, given.parts[0].item).watched() as watch:
        traced(call, given.values())
    for result in found:
        Nesting("result", returned, device=given.device).values_in(result, _BRANCHES)
