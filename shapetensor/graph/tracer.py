"""Making a `Graph` by running a function on stand-ins, and what tells a trace of one call from that of another."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

from ..primitives.layout import full
from ..primitives.transfer import backend_of
from ..primitives.values import (
    LIVE,
    NO_MARKS,
    OPAQUE,
    SIZED,
    Node,
    NumpyDtype,
    Tracked,
    Value,
    as_node,
    history,
    is_symbolic,
    marks_of,
    now,
    placeholder,
    source_of_gradient,
)
from .graph import Graph, Tape
from .verifier import verified

_MOST_TRACES = 2048
_MARKED = 8  # beside a value's flags


class JitError(RuntimeError):
    """A function did something that `jit` cannot reproduce."""


class State(Protocol):
    """A cell, whose value is replaced by setting `_value`."""

    _stored: Value
    _value: Value
    device: Any

    def read(self) -> Value:
        """The value of the moment."""


# The ids of the cells that order callbacks.
TURNS: set[int] = set()


class Closure(NamedTuple):
    """A traced function: its graph, the values of that graph's last inputs, and the cells that hold its states."""

    graph: Graph
    captured: list[Value]
    cells: list[State]

    def operands(self, given: Iterable[Value]) -> list[Value]:
        """Values for all the graph's arguments, from those for its first inputs."""
        return [*given, *self.captured, *(cell.read() for cell in self.cells)]

    def write(self, found: Sequence[Value]) -> None:
        """Give the cells their new values, from all that the graph gave `without_state`."""
        cell_of = dict(zip(map(id, self.graph.states), self.cells))
        for (state, _), new in zip(self.graph.updates, found[len(self.graph.outputs) :]):
            cell_of[id(state)]._value = new


class Tracer:
    """One trace. While it is `active` it stands between the code and all state, so no cell changes.

    One that `continues` a graph, as its derivative does, may use all that graph's nodes and tape, and takes that
    graph's arguments after its own inputs.
    """

    def __init__(self, continues: Graph | None = None) -> None:
        tape = continues and continues.tape
        self.token: object = object()  # in every node that depends on an input
        self.start = tape.start if tape else now()
        self.inputs: list[Node] = []
        self._shared = continues.arguments if continues else []
        self._ends = dict(tape.ends) if tape else {}
        self.cells: dict[int, Any] = {}
        self.before: dict[int, Node] = {}
        self.after: dict[int, Value] = {}
        self.new: dict[int, Any] = {}
        self.frozen: dict[int, tuple[Any, bool]] = {}
        self.effects: list[Node] = []

    def stand_in(self, value: Value) -> Value:
        """A new input, for any value that has this one's shape and `signature`."""
        node = placeholder(value.shape, value.dtype, self.token, None, backend_of(value))
        self.inputs.append(node)
        if type(value) is not Tracked:
            return node
        if not value.flags & LIVE:
            return Tracked(node, value.flags, frozenset([id(node)]) if value.marks else NO_MARKS)
        entry = Tracked(node, value.flags)
        self._ends[entry.order] = node
        return entry

    @contextmanager
    def active(self) -> Iterator[None]:
        """Capture what this thread does."""
        outer = CONTEXT.capture, CONTEXT.deferring
        try:
            CONTEXT.capture, CONTEXT.deferring = self, False
            yield
        finally:
            CONTEXT.capture, CONTEXT.deferring = outer

    def read(self, cell: State) -> Value:
        """The cell's value at this point of the function."""
        key, stored = id(cell), cell._stored
        if key in self.after:
            return self.after[key]
        if type(stored) is Node and stored.trace is not None and -stored.serial < self.start:
            return stored  # this very function made the cell
        if key not in self.before:
            self.cells[key] = cell
            self.before[key] = placeholder(stored.shape, stored.dtype, self.token, None, cell.device.backend)
        return self.before[key]

    def write(self, cell: State, value: Value) -> None:
        """Note that the function leaves this value in the cell."""
        old = self.read(cell)
        value = cell.device.place(value)
        if (old.shape, old.dtype, backend_of(old)) != (value.shape, value.dtype, cell.device.backend):
            raise JitError("a jitted function cannot change the shape, dtype or device of state: do that outside")
        self.after[id(cell)] = value

    def created(self, cell: State) -> None:
        """Note that the function itself made this cell."""
        self.new[id(cell)] = cell

    def freezing(self, parameter: Any) -> None:
        """Note that the function is about to freeze or unfreeze a parameter."""
        self.frozen.setdefault(id(parameter), (parameter, parameter.frozen))

    def keep(self, value: Value) -> None:
        """Have a value computed even if nothing uses it, because computing it may raise."""
        if is_symbolic(value):
            self.effects.append(as_node(value))

    def updates(self) -> dict[int, Node]:
        """The new value of each cell that changes."""
        changed = (key for key, old in self.before.items() if self.after.get(key, old) is not old)
        return {key: as_node(self.after[key]) for key in changed}

    def finish(self, outputs: Sequence[Value], *, specialize: bool = True) -> Closure:
        """The function that gives these outputs. What it took from another trace or tape becomes further inputs."""
        updates = [(self.before[key], new) for key, new in self.updates().items()]
        inputs, states = [*self.inputs, *self._shared], list(self.before.values())
        graph = Graph(inputs, list(map(as_node, outputs)), states, updates, self.effects, specialize)
        nodes = self._outer_nodes(graph)
        graph.tape, entries = self._tape(outputs)
        inputs += [*nodes, *(node for node, _ in entries)]
        captured = [*_with_own_marks(nodes, graph.tape), *(entry for _, entry in entries)]
        return Closure(verified(graph), captured, list(self.cells.values()))

    def _outer_nodes(self, graph: Graph) -> list[Node]:
        """The nodes of other traces that the graph reads."""
        outer, unvisited, seen = [], graph.roots, set(map(id, graph.arguments))
        while unvisited:
            node = unvisited.pop()
            if node.trace is not None and node.trace is not SIZED and id(node) not in seen:
                seen.add(id(node))
                if node.primitive is None or -node.serial > self.start:
                    outer.append(node)
                else:
                    unvisited += node.operands
        return outer

    def _tape(self, outputs: Sequence[Value]) -> tuple[Tape, list[tuple[Node, Tracked]]]:
        """The outputs' tape, and an input for each other place where it ends: an older entry, or a source.

        Nothing reads such an input. It is there to be given that entry, and so to pass it a gradient.
        """
        ends, lifted = dict(self._ends), dict[object, tuple[Node, Tracked]]()
        entries = history(outputs, ends, since=self.start)
        for entry in entries:
            is_older = entry.order > self.start
            if entry.order not in ends and (is_older or not entry.operands):
                key = entry.order if is_older else entry.source
                if key not in lifted:
                    given = entry if is_older else source_of_gradient(full(entry.shape, 0, entry.dtype), entry.source)
                    lifted[key] = placeholder(entry.shape, entry.dtype, self.token, None, backend_of(entry)), given
                ends[entry.order] = lifted[key][0]
        is_opaque = any(runs_users_code(entry) for entry in entries if entry.order not in ends)
        turn = next((self.before[key] for key in TURNS if key in self.before), None)
        return Tape(outputs, ends, self.start, is_opaque, turn), list(lifted.values())


def _with_own_marks(nodes: list[Node], tape: Tape) -> list[Value]:
    """Nodes of other traces. One whose id is a mark on the tape bears it, so that it still stands for the same."""
    if not nodes:
        return []
    marks = NO_MARKS.union(*map(marks_of, (*tape.outputs, *history(tape.outputs, tape.ends))))
    return [Tracked(node, 0, frozenset([id(node)])) if id(node) in marks else node for node in nodes]


def traced(function: Callable[..., Sequence[Value]], examples: Sequence[Value]) -> Closure:
    """A function of values like these, for a part of whatever is being traced, which learns what it did to state."""
    outer, tracer = CONTEXT.capture, Tracer()
    try:
        with tracer.active():
            outputs = function(*map(tracer.stand_in, examples))
    finally:
        if outer is not None:
            outer.new |= tracer.new
            outer.frozen = tracer.frozen | outer.frozen
    return tracer.finish(outputs)


def runs_users_code(entry: Tracked) -> bool:
    """Whether an entry's pullback does, directly or in the derivative of a graph among its params."""
    graphs = (one for one in (entry.params or {}).values() if type(one) is Graph)
    return entry.params is OPAQUE or any(graph.tape and graph.tape.is_opaque for graph in graphs)


def signature(values: Iterable[Value], parts: list[Any]) -> list[Value]:
    """Add to `parts` what a trace can tell of values besides their shapes, and give them without their histories."""
    plain = []
    for value in values:
        if type(value) is Tracked:
            parts.append(value.flags | _MARKED if value.marks else value.flags)
            value = value.value
        parts.append(value.dtype)
        plain.append(value)
    return plain


@lru_cache(maxsize=_MOST_TRACES, typed=True)
def slot(*parts: object) -> list[Any]:
    """Where what was made of a trace is kept for its signature, in which the type of each part counts too."""
    return []


class _Context(threading.local):
    """What the current thread is in the middle of."""

    recording = False  # inside a module call that was given a traced tensor
    training = False  # and that tensor descends from trace(train=True)
    deferring = False  # operations leave large results uncomputed, to be fused with what follows
    precision: NumpyDtype | None = None  # to which products of `f32` round their operands
    capture: Tracer | None = None
    lookups: list[Any] | None = None  # while `jit` traces, where indices have been checked
    cutting = False  # in the forward part of a recorded `custom_vjp`, where `detach()` leaves a mark
    readings: list[None] | None = None  # in either part of one, an item each time that Python reads a tensor's floats
    marks: set[object] | None = None  # in the pullback of a call that holds one, those of the walk that came to it


CONTEXT = _Context()


def trace_in_progress() -> object:
    """The `token` of this thread's trace. None where operations compute, even if writes are being held back."""
    return CONTEXT.capture and CONTEXT.capture.token
