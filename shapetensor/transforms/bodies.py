"""Tracing the function that a user gives to a loop or a branch, where one trace can stand for its calls.

Outside `jit` that is done anew at each call, so that nothing can be stale, and under a watcher of its own. What cannot
be traced is put back as it was, for the caller to run as written.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from operator import is_
from typing import Any

from ..autodiff.branches import Function
from ..devices.evaluation import settle
from ..dtypes import DtypeError
from ..graph.tracer import CONTEXT, Closure, JitError, State, Tracer, trace_in_progress, traced
from ..primitives.observers import runs_as_written
from ..primitives.values import Value
from ..shapes.dims import ShapeError
from ..tensor.state import write
from ..tensor.tracebacks import is_our_fault
from .tracing import changes
from .tracing.leaks import holds_symbol
from .tracing.objects import Objects
from .tracing.places import ABSENT, Contents, Names, Place, Settled
from .tracing.watch import WATCHING, Watch


class Untraceable(Exception):
    """The function has to run as written. Its cause says why."""


class Again(Exception):
    """What a trace found has changed what it should start from."""


class Body:
    """Traces for the transform of this name. `given` is the user's code, and what else it may change.

    The code must leave Python's values as they are, once it has filled its caches.
    """

    def __init__(self, name: str, *given: object) -> None:
        self._name, self._given = name, given
        self._tracers: list[Tracer] = []

    def __call__(self, function: Function, examples: Sequence[Value]) -> Closure:
        if (outer := WATCHING.watch) is None:
            with self.watched() as watch:
                return self._traced(lambda *values: watch.run(lambda: function(*values)), examples, [watch.objects])
        return self._traced(function, examples, [outer.objects, changes.nearby(self._given)])

    @contextmanager
    def watched(self) -> Iterator[Watch]:
        """A watcher. Any exception undoes the code's changes. Run as written, it raises a real error again."""
        with closing(Watch(lambda *_: None, False)) as watch:
            try:
                changes.reaching(watch.objects, self._given)
                yield watch
            except BaseException as error:
                changes.undo(watch.objects.changed(), self._tracers)
                is_final = not isinstance(error, Exception) or isinstance(error, (Again, ShapeError, DtypeError))
                if is_final or is_our_fault(error):  # which running the code as written would hide
                    raise
                raise Untraceable from error

    def _traced(self, function: Function, examples: Sequence[Value], watched: list[Objects]) -> Closure:
        closure, changed = self._attempt(function, examples, watched)
        tracer = self._tracers[-1]
        if changed and (tracer.new or all(map(_may_be_cache, changed))):
            closure, again = self._attempt(function, examples, watched)
            tracer, changed = self._tracers[-1], again or [place for place in changed if holds_symbol(place.read())]
        if changed:
            raise JitError(
                f"the function given to {self._name} changes {changed[0].label}, but is only traced: "
                "return that value instead, or keep it in an nn.Buffer"
            )
        if changes.has_frozen(tracer) or tracer.new.keys() & tracer.updates().keys():
            raise JitError(f"the function given to {self._name} makes or freezes state: do that outside")
        return closure

    def _attempt(
        self, function: Function, examples: Sequence[Value], watched: list[Objects]
    ) -> tuple[Closure, list[Place]]:
        """A trace, and the places that it changed."""

        def noted(*values: Value) -> Sequence[Value]:
            assert CONTEXT.capture is not None
            self._tracers.append(CONTEXT.capture)
            return function(*values)

        earlier = changes.as_of_now(watched)
        return traced(noted, examples), changes.changed(watched, earlier)


def _may_be_cache(place: Place) -> bool:
    """Whether a place that changed has only been filled, or added to."""
    if type(place) in (Contents, Names):
        return len(now := place.read()) > len(place.before) and all(map(is_, now, place.before))
    return place.before is ABSENT or place.before is None or type(place) is Settled


class _Draft(Tracer):
    """Holds back what is written to state, although nothing is traced."""

    def __init__(self) -> None:
        super().__init__()
        self.token = None

    def read(self, cell: State) -> Value:
        if id(cell) in self.after:
            return self.after[id(cell)]
        try:
            CONTEXT.capture = None
            return cell.read()
        finally:
            CONTEXT.capture = self

    def write(self, cell: Any, value: Value) -> None:
        self.cells[id(cell)], self.after[id(cell)] = cell, settle(cell.device.place(value))


def is_as_written() -> bool:
    """Whether an observer wants plain Python in place of a trace, and values are there for that."""
    return runs_as_written() and not trace_in_progress()


@contextmanager
def atomically() -> Iterator[None]:
    """Change state only if nothing is raised, as a jitted function does."""
    if CONTEXT.capture is not None:
        yield
        return
    with (draft := _Draft()).active():
        yield
    if draft.after:
        write((draft.cells[key], value) for key, value in draft.after.items())
