"""Stopping at the first operation that gives a NaN, forward or backward."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ..autodiff.cotangents import PIECES
from ..devices.evaluation import settle_all
from ..dtypes import INEXACT
from ..graph.tracer import CONTEXT, Tracer
from ..primitives.observers import Proceed
from ..primitives.quiet import QUIET
from ..primitives.reductions import reduce_max
from ..primitives.transfer import moved
from ..primitives.values import Tracked, Value, detached, hold, is_symbolic
from ..tensor.containers import Holder, flatten, outside_holders, walk
from ..tensor.origins import Origin, Timeline
from ..tensor.state import Cell, Param
from ..tensor.tensor import Tensor
from .statements import holds, raise_if


def _anywhere(test: Callable[[Value], Value], values: Iterable[Value]) -> Value:
    found = hold(np.array(False))
    for value in settle_all([detached(one) for one in values if one.dtype in INEXACT and one.size]):
        found = found | moved(reduce_max(test(value), axes=tuple(range(value.ndim)), keep=False), None)
    return found


def _has_nan(values: Iterable[Value]) -> Value:
    return QUIET.copy().run(_anywhere, lambda value: value != value, values)


def _place(what: str, origin: Origin) -> str:
    name = origin.operation or "a tape from before the `with`"
    places = [*[f"in {origin.layer}"] * bool(origin.layer), *[f"at {origin.file}:{origin.line}"] * bool(origin.line)]
    return ", ".join([f"{what} {name}", *places])


def _values_in(root: object) -> list[Value]:
    tensors = (part.item for part in flatten(root, outside_holders) if isinstance(part.item, Tensor))
    return [one.read() if isinstance(one, Cell) else one._value for one in tensors]


def _shares(cotangent: Any) -> Iterator[Value]:
    """The values in what a walk holds for an entry so far."""
    if isinstance(cotangent, list):
        yield from (value for part in cotangent for value in _shares(part))
    elif cotangent is not None:
        yield cotangent.value if type(cotangent) in PIECES else cotangent


def _cause(arguments: Sequence[Any]) -> str:
    """Where a NaN was before the operation got it, if anywhere."""
    cells = [(path, one) for path, one in walk(arguments[0]) if isinstance(one, Cell)] * isinstance(
        arguments[0], Holder
    )
    for name, values in (*((f"its {path}", [one.read()]) for path, one in cells), ("its input", _values_in(arguments))):
        if holds(_has_nan(values)):
            return f": it was already in {name}"
    return ""


class _Nans(Timeline):
    """Checks what leaves an operation, and not its steps, which may make a NaN and then discard it."""

    as_written = True

    def __init__(self) -> None:
        super().__init__()
        self._failed = WeakKeyDictionary[Tracer, Value]()  # whether an earlier check in each trace fails
        self._infinity: tuple[object, str] = None, ""  # a walk, known by its heap, and its first

    def operation(self, proceed: Proceed, name: str, arguments: Sequence[Any]) -> Any:
        def checked() -> Any:
            returned = proceed()
            if (values := _values_in(returned)) and (isinstance(arguments[0], Holder) or _values_in(arguments)):
                self._check("the result of", values, partial(_cause, arguments))
            return returned

        return super().operation(proceed if self.is_inside or not arguments else checked, name, arguments)

    def pullback(self, proceed: Proceed, entry: Tracked, walk: Any) -> Any:
        def checked() -> None:
            proceed()
            origin = self.origin_at(-entry.order)
            is_whole = origin is not None and origin.is_whole
            for operand in filter(walk.wants, entry.operands):
                if not (is_whole and operand.pullback and self.origin_at(-operand.order) is origin):
                    self._check_shares(list(_shares(walk.pending.get(operand.order))), walk)

        return super().pullback(proceed if self.is_inside else checked, entry, walk)

    def _check_shares(self, shares: list[Value], walk: Any) -> None:
        """A NaN in a backward pass mostly comes from infinities that meet, so the first of those is told too."""
        noted = self._infinity[1] if self._infinity[0] is walk.heap else ""
        self._check("the gradient through", shares, lambda: noted)
        if not noted and holds(_anywhere(lambda value: abs(value) == np.inf, shares)):
            place = _place("the gradient through", self.current or Origin())
            self._infinity = walk.heap, f"\nafter an infinity in {place}"

    def writing(self, proceed: Proceed, cells: Sequence[Any], values: Sequence[Value]) -> Any:
        weights = [value for cell, value in zip(cells, values) if isinstance(cell, Param)]
        if weights and self.current is not None and self.current.is_whole:
            self._check("the weights after a step of", weights)
        return proceed()

    def _check(self, what: str, values: Iterable[Value], cause: Callable[[], str] = str) -> None:
        origin, tracer = self.current or Origin(), CONTEXT.capture
        message = f"NaN in {_place(what, origin)}"
        failed = _has_nan(values)
        if tracer is not None and is_symbolic(failed):  # a program may run its checks in any order
            earlier = self._failed.get(tracer, hold(np.array(False)))
            self._failed[tracer] = earlier | failed
            raise_if(failed & ~earlier, FloatingPointError, message)
        elif holds(failed):
            raise_if(failed, FloatingPointError, message + cause())


def nans() -> AbstractContextManager[object, None]:
    """Inside the `with`, the first operation that gives a NaN, forward or backward, raises `FloatingPointError`, which
    names its layer and your line. Jitted functions run as in `eager`. Inside one, the checks are compiled.

    >>> with st.debug.nans():
    ...     dev.tensor([1.0, -1.0]).sqrt()
    Traceback (most recent call last):
    FloatingPointError: NaN in the result of sqrt, at ...
    """
    return _Nans()
