"""The primitive that calls a graph."""

from collections.abc import Callable, Hashable, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeAlias

from ..devices.evaluation import settle_all
from ..devices.numpy.scripts import Script, sharing_work
from ..devices.runners import Runner, inlined
from ..graph.answers import REPEATING, answers
from ..graph.graph import Graph, in_order
from ..graph.tracer import CONTEXT, Closure, signature, slot, traced
from ..primitives.layout import fresh, full
from ..primitives.primitive import pick, result_of
from ..primitives.transfer import backend_of, moved
from ..primitives.values import (
    LIVE,
    NO_MARKS,
    Node,
    Tracked,
    Value,
    as_node,
    detached,
    flags_of,
    history,
    is_symbolic,
    marks_of,
)
from .dependencies import Factor, behind, lasting
from .tape import Cotangents, Walk
from .vjp import OpaqueVjp, vjp

# What computes some of a call's gradients, and the positions of their operands.
_Derivative: TypeAlias = tuple[Callable[[Sequence[Value]], Sequence[Value | None]], list[int]]


def needed_by_derivatives(graph: Graph) -> set[int]:
    """The ids of the nodes that a derivative of any order may read."""
    assert graph.tape is not None
    if graph.tape.is_opaque:
        return set(map(id, graph.arguments))
    values = [*graph.outputs]
    for entry in history(graph.tape.outputs, graph.tape.ends):
        values += (*entry.values, *(entry.value if type(entry.value) is tuple else [entry.value]))
    return set(map(id, [*in_order(value for value in values if type(value) is Node), *graph.tape.ends.values()]))


class Outcome(NamedTuple):
    """The history of an output. Besides `marks`, it has those of the operands at the positions `marking`."""

    flags: int
    marks: frozenset[object]
    marking: tuple[int, ...]


class Call:
    """The primitive that runs one graph without state. It is a single entry of the tape, and so is its derivative.

    Its operands must have the signatures that the graph was traced for. The derivative computes again from them,
    unless the call is to `save` the intermediates that it reads.
    """

    def __init__(self, graph: Graph, *, save: bool = False) -> None:
        assert graph.tape is not None
        self.graph, self.params, self._tape = graph, {"graph": graph}, graph.tape
        positions = {id(node): position for position, node in enumerate(graph.inputs)}
        self.outcomes = [self._outcome(output, positions) for output in self._tape.outputs]
        self._turn = positions.get(id(self._tape.turn))
        self._flags = 0
        for outcome in self.outcomes:
            self._flags |= outcome.flags
        self.is_live = bool(self._flags & LIVE)
        self._derivatives: dict[Hashable, _Derivative] = {}
        # An entry's values are those of `_saved`, among which the operands' start at `_first`.
        self._forward, self._saved, self._first = graph, list(graph.inputs), 0
        self.usual: tuple[Script | None, list[int]] = None, []
        if save and self.is_live and not self._tape.is_opaque:
            self._save([positions[id(node)] for node in self._tape.ends.values() if id(node) in positions])

    def _outcome(self, output: Value, positions: dict[Any, int]) -> Outcome:
        marks = marks_of(output).union(*(entry.marks for entry in history([output], self._tape.ends)))
        marking = tuple(positions[mark] for mark in marks if mark in positions)
        return Outcome(flags_of(output), marks.difference(positions) or NO_MARKS, marking)

    def _save(self, live: list[int]) -> None:
        """Trace the usual derivative, of all that has one, and have the graph give what that reads too."""
        graph = self.graph
        cotangents = [node if one.flags & LIVE else None for node, one in zip(graph.outputs, self.outcomes)]
        (backward, _, _), reached = vjp(graph, cotangents, live)
        graph, backward = sharing_work(graph, backward)
        nodes = {id(node): node for node in graph.nodes() if node.trace is not None}
        # A result that only the derivative picks is computed all the same.
        picks = [one for one in backward.nodes() if one.primitive is pick and id(one.operands[0]) in nodes]
        computed = set(map(id, filter(self._is_saved, [*nodes.values(), *picks])))
        later = in_order(backward.roots, [*computed, *map(id, [*graph.inputs, *graph.outputs])])
        read = [*backward.roots, *(operand for node in later for operand in node.operands)]
        computed.difference_update(map(id, graph.outputs))
        self._saved = [*graph.outputs, *graph.inputs, *{id(one): one for one in read if id(one) in computed}.values()]
        self._forward, self._first = replace(graph, outputs=self._saved), len(graph.outputs)
        runner = self._backward(self._from_saved(backward, cotangents))
        self._derivatives[(*[one is None for one in cotangents], *sorted(live))] = runner, reached
        self.usual = runner.script if isinstance(runner, Runner) else None, reached

    def _is_saved(self, node: Node) -> bool:
        return True

    def _backward(self, graph: Graph) -> Callable[[Sequence[Value]], Sequence[Value]]:
        return Runner(graph)

    def _from_saved(self, backward: Graph, cotangents: Sequence[Value | None]) -> Graph:
        """A derivative that takes an entry's values in place of the graph's arguments."""
        given = sum(one is not None for one in cotangents)
        inputs = [*backward.inputs[:given], *self._saved, *backward.inputs[given + len(self.graph.inputs) :]]
        return replace(backward, inputs=inputs)

    @cached_property
    def runner(self) -> Runner:
        """Gives the outputs, and then whatever else the call saves."""
        return Runner(self._forward)

    def __call__(self, operands: Sequence[Value]) -> list[Value]:
        values = list(map(detached, operands))
        found = self.runner(values)
        return self.recorded(found, operands, found if self._first else values)

    def recorded(self, found: Sequence[Value], operands: Sequence[Value], saved: Sequence[Value]) -> list[Value]:
        """The outputs that were found, with their histories."""
        outcomes = self.outcomes
        results: list[Value] = []
        if self.is_live:
            whole = tuple(found[: len(outcomes)])
            if (at := self._turn) is not None:
                operands, saved = list(operands), list(saved)
                operands[at] = saved[self._first + at] = full(operands[at].shape, REPEATING, operands[at].dtype)
            pullback = self._opaque_pullback if self._tape.is_opaque else self.pullback
            entry = Tracked(whole, self._flags, NO_MARKS, pullback, tuple(operands), saved, self.params)
        for index, (flags, marks, marking) in enumerate(outcomes):
            for position in marking:
                marks = marks | marks_of(operands[position]) if marks else marks_of(operands[position])
            if flags & LIVE:
                results.append(result_of(entry, index, flags, marks))
            else:
                results.append(Tracked(found[index], flags, marks) if flags or marks else found[index])
        return results

    def pullback(self, entry: Tracked, cotangents: Sequence[Value | None], walk: Walk) -> None:
        """Call the derivative, which is traced once for each way of asking, unless it records a user's pullback."""
        operands, saved = entry.operands, entry.values
        cotangents = [one if one is None else moved(one, x.backend) for one, x in zip(cotangents, self.graph.outputs)]
        given = [one for one in cotangents if one is not None]
        wanted = [position for position, operand in enumerate(operands) if walk.wants(operand)]
        key: list[Any] = [*[one is None for one in cotangents], *wanted]
        if walk.record:
            key.append(None)
            signature(given, key)
            saved = [*saved[: self._first], *operands, *saved[self._first + len(operands) :]]
        run, reached = self._derivatives.get(tuple(key)) or self._derive(tuple(key), cotangents, wanted, walk.record)
        for position, share in zip(reached, run([*given, *saved])):
            if share is not None:
                walk.send(operands[position], share)

    def _opaque_pullback(self, entry: Tracked, cotangents: Sequence[Value | None], walk: Walk) -> None:
        """The walk learns what only users' pullbacks use: what they close over, and any operand that it leaves."""
        outer = CONTEXT.marks
        try:
            CONTEXT.marks = walk.marks
            self.pullback(entry, cotangents, walk)
        finally:
            CONTEXT.marks = outer
        if not walk.record:
            left = (one for one in entry.operands if type(one) is Tracked and one.order not in walk.pending)
            walk.marks.update(map(Factor, lasting(behind(left))))

    def pullback_of_one(self, entry: Tracked, cotangent: Value, walk: Walk) -> None:
        """The same for an entry that is the only output. With small tensors, this is most of a backward pass."""
        script, reached = self.usual
        if script is None or walk.record or type(cotangent) is Node:
            return self.pullback(entry, [cotangent], walk)
        operands, relevant = entry.operands, walk.relevant
        for position, share in zip(reached, script(cotangent, *entry.values)):
            if relevant is None or operands[position].order in relevant:
                walk.send(operands[position], share, True)
        return None

    def _derive(self, key: Hashable, cotangents: Cotangents, wanted: list[int], record: bool) -> _Derivative:
        if self._tape.is_opaque and not record:
            derivative = OpaqueVjp(self.graph, [one is not None for one in cotangents], wanted)
            return self._derivatives.setdefault(key, (derivative, wanted))
        closure, reached = vjp(self.graph, cotangents, wanted, record)
        graph = self._from_saved(closure.graph, cotangents)
        if self._tape.is_opaque or closure.captured or closure.cells:
            return partial(call_once, closure._replace(graph=graph)), reached
        return self._derivatives.setdefault(key, (Call(graph) if record else self._backward(graph), reached))


class Recomputed(Call):
    """A call whose derivative shares no work with it, so that nothing but its operands is kept in between."""

    def pullback(self, entry: Tracked, cotangents: Sequence[Value | None], walk: Walk) -> None:
        """The work waits for a cotangent, or the compiler could do it early and keep its results after all."""
        after = next((one for one in cotangents if one is not None and is_symbolic(one)), None)
        if not walk.record and any(map(is_symbolic, entry.values)):
            entry = copy(entry)
            entry.values = [_afresh(value, value if after is None else after) for value in entry.values]
        super().pullback(entry, cotangents, walk)


def _afresh(value: Value, after: Value) -> Value:
    again = as_node(fresh(value, after))
    again.backend = backend_of(value)
    return again


def called(
    formula: Callable[..., Sequence[Value]], settings: Sequence[Hashable], values: Sequence[Value]
) -> list[Value]:
    """`formula(*settings, *values)`, which reads nothing else. Eagerly, it is traced once for each signature."""
    if CONTEXT.capture is not None:
        return list(formula(*settings, *values))
    parts = [formula, CONTEXT.precision, *settings, *((value.shape, backend_of(value)) for value in values)]
    signature(values, parts)
    if not (kept := slot(*parts)):
        graph = traced(partial(formula, *settings), values).graph
        kept.append(Call(replace(graph, specialize=False), save=True))
    call: Call = kept[0]
    return call(values)


def call_once(closure: Closure, operands: Sequence[Value], kind: type[Call] = Call) -> list[Value]:
    """Call a function that was traced for this call only. It reads its cells, and writes those that it changes."""
    operands, graph = closure.operands(operands), closure.graph.without_state()
    values, given = list(map(detached, operands)), answers(graph)
    closure.write(found := settle_all(inlined(replace(graph, outputs=[*graph.outputs, *given]), values)))
    kept = found[len(graph.outputs) :]
    return kind(replace(graph, inputs=[*graph.inputs, *given])).recorded(found, [*operands, *kept], [*values, *kept])
