"""From what a traced function returned to the program's outputs, and to the code that wraps them."""

from collections.abc import Container, Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from ...autodiff.calls import Call, needed_by_derivatives
from ...graph.answers import answers
from ...graph.graph import Graph
from ...graph.tracer import Tracer
from ...primitives.layout import full
from ...primitives.values import (
    LARGE,
    LIVE,
    Node,
    Source,
    Tracked,
    Value,
    as_node,
    detached,
    flags_of,
    hold,
    is_symbolic,
    leaf,
    marks_of,
    source_of_gradient,
)
from ...shapes.varying import Varying, varies
from ...tensor.containers import Pairs, Part, children_and_extras, flatten, rebuild
from ...tensor.device import Device
from ...tensor.gradients import Gradients
from ...tensor.marks import TAKEN, TAKINGS
from ...tensor.state import Cell, StandIn
from ...tensor.tensor import TRACED_TEXT, AnyTensor, JitError, Scalar, Tensor
from .arguments import DEEPEST, Arguments, OutsideTape
from .backward import VaryingCall
from .leaks import holds_symbol
from .sizes import NeedsNumbers
from .trust import is_hashed_by_value, is_native
from .writer import Writer


def _source_of(x: AnyTensor) -> Source:
    """The source that `x.trace()` would give it."""
    fresh = Source()
    x._source = source = x._source or fresh
    return source


def _gradients(sources: list[Source], values: list[Value], marks: frozenset[object]) -> Gradients:
    gradients = Gradients()
    gradients._by_source, gradients._marks = dict(zip(sources, values)), marks
    return gradients


def _is_computed(item: object) -> bool:
    """Whether each call has its own, rather than returning the very object that the trace did."""
    return type(item) is Gradients or type(item) is StandIn or (isinstance(item, Tensor) and not isinstance(item, Cell))


def _split(old: Container[int], item: object) -> Pairs | None:
    """A container that was there before the call is returned itself."""
    return None if id(item) in old else children_and_extras(item)


def _novelty(item: Any, old: Container[int]) -> str | None:
    """The class of a leaf that the function made and that its caller may change, so that each call needs its own."""
    if _is_computed(item) or id(item) in old or isinstance(item, Varying):
        return None
    if holds_symbol(item):
        raise JitError(
            f"a jitted function cannot return tensors inside a {type(item).__name__}: "
            "use a tuple, list, dict or dataclass"
        )
    if type(item) is str and TRACED_TEXT in item:
        raise JitError("a tensor has no value while jit traces: return it, and make the text outside")
    kind = type(item)
    is_shared = is_hashed_by_value(kind) or (is_native(kind) and isinstance(item, Hashable))
    return None if is_shared or isinstance(item, (type, Device)) else kind.__name__


class Results:
    """What the traced function returned. `old` has the objects that were there before it ran, by id."""

    def __init__(
        self, writer: Writer, tracing: Tracer, arguments: Arguments, returned: object, old: Mapping[int, object]
    ) -> None:
        self._writer, self._tracing, self._arguments, self._sizes = writer, tracing, arguments, arguments.sizes
        self._parts = flatten(returned, partial(_split, old), once=lambda _: True)
        self.novelty = next(
            filter(
                None, [_novelty(part.item, old) for part in self._parts if part.children is None and not part.earlier]
            ),
            None,
        )
        self._values: dict[int, Value] = {}
        self._variables: dict[int, str] = {}
        for item in (part.item for part in self._parts):
            if type(item) is Gradients:
                self._values.update({id(value): value for value in item._by_source.values()})
            elif isinstance(item, Tensor) and _is_computed(item):
                self._values[id(item._value)] = item._value
        self._computed = [value for value in self._values.values() if is_symbolic(value)]
        self.outputs = list(map(as_node, self._computed))
        self._taken: list[Source] = []  # of the caller's tensors, whose own gradient may be in the result
        if any(marks_of(value) >= TAKEN for value in self._values.values()):
            known: tuple[Any, ...] = (*(owner.traced for owner in arguments.owners), *old.values())
            sources = (one._source if issubclass(type(one), Tensor) else one for one in known)
            self._taken = [one for one in sources if type(one) is Source and one.taken is not None]
        self._live = [value for value in self._values.values() if flags_of(value) & LIVE]
        self._ends: dict[Source | None, Tracked] = {}
        self._answers: list[Node] = []
        if self._live:
            self._graph, captured = self._recorded()
            self._answers = answers(self._graph)
            self.outputs += self._answers
            lifted = zip(self._graph.inputs[len(tracing.inputs) :], captured)
            self._lifted = [(node, entry) for node, entry in lifted if type(entry) is Tracked]
            self._ends = {entry.source: entry for _, entry in self._lifted}
            if any(entry.order > tracing.start for _, entry in self._lifted):
                raise OutsideTape("its result depends on a traced tensor that is not among its arguments")
            assert self._graph.tape is not None
            if self._sizes.example and (self._graph.tape.is_opaque or self._graph.tape.turn is not None):
                raise NeedsNumbers(self._sizes.behind())  # a user's pullback would run later, with this call's sizes

    @property
    def is_taped(self) -> bool:
        """Whether a derivative may be taken of them."""
        return bool(self._live)

    def _recorded(self) -> tuple[Graph, list[Value]]:
        """The graph of the results that have a gradient, and where its tape ends.

        A user's pullback may use any traced argument, so then it ends at them all.
        """
        graph, captured, _ = self._tracing.finish(self._live)
        assert graph.tape is not None
        if graph.tape.is_opaque:
            given = (one.traced._value for one in self._arguments.owners if type(one.traced) in (Tensor, Scalar))
            whole, captured, _ = self._tracing.finish([*self._live, *(one for one in given if flags_of(one) & LIVE)])
            assert whole.tape is not None
            graph = replace(whole, outputs=graph.outputs, tape=whole.tape._replace(outputs=self._live))
        return graph, captured

    def prepare_backward(self) -> None:
        """Make the call that stands for the program on a tape."""
        if not self._live:
            return
        name, needed = self._writer.name, needed_by_derivatives(self._graph)
        self._saved = saved = [
            (one.node, self._held(one.node, one.array)) for one in self._arguments.inputs if id(one.node) in needed
        ]
        for key, node in self._tracing.before.items():
            if id(node) in needed:
                saved.append((node, f"{name(self._tracing.cells[key])}.read()"))
        inputs = [*(node for node, _ in saved), *self._answers, *(node for node, _ in self._lifted)]
        graph = Graph(inputs, self._graph.outputs, tape=self._graph.tape)
        self._call = VaryingCall(graph, self._sizes.example) if self._sizes.example else Call(graph)

    def save_for_backward(self) -> str:
        """Write the code that keeps what a derivative needs, before the program overwrites any of it."""
        return self._writer.assign(f"[{', '.join(value for _, value in self._saved)}]") if self._live else ""

    def _held(self, node: Node, array: str) -> str:
        """The expression for an array as a value."""
        name = self._writer.name
        if varies(node.size):
            return f"{name(hold)}({array})"
        return array if node.backend is None and node.size < LARGE else f"{name(leaf)}({array}, {name(node.backend)})"

    def write(self, arrays: list[str], saved: str) -> None:
        """Write the code that returns the result, given variables for the outputs' arrays."""
        writer, name = self._writer, self._writer.name
        if self._taken:
            asked = self._source(TAKINGS.latest) if TAKINGS.latest in self._taken else None
            writer.lines.append(f"{name(TAKINGS.note)}([{', '.join(map(self._source, self._taken))}], {asked})")
        for value, node, array in zip(self._computed, self.outputs, arrays):
            self._variables[id(value)] = writer.assign(self._held(node, array))
        for key, value in self._values.items():
            plain = self._variables.get(key) or name(detached(value))
            if type(value) is Tracked and not value.flags & LIVE:
                plain = writer.assign(f"{name(Tracked)}({plain}, {value.flags}, {name(value.marks)})")
            self._variables[key] = plain
        if self._live:
            if self._answers:
                kept = map(self._held, self._answers, arrays[len(self._computed) :])
                writer.lines.append(f"{saved} += [{', '.join(kept)}]")
            operands = "".join(f"{self._operand(entry)}, " for _, entry in self._lifted)
            unread = name([entry.value for _, entry in self._lifted])
            values = ", ".join(self._variables[id(value)] for value in self._live)
            sized = f".at({self._sizes.variable})" * bool(self._sizes.example)
            call = f"{name(self._call)}{sized}.recorded([{values}], (*{saved}, {operands}), {saved} + {unread})"
            recorded = writer.unpack(call, len(self._live))
            self._variables.update(zip(map(id, self._live), recorded))
        writer.lines.append(f"return {self._expression(self._parts[0], {})}")

    def _operand(self, entry: Tracked) -> str:
        """The entry that takes, in a later call, the gradient that leaves the trace at this one."""
        name, source = self._writer.name, entry.source
        assert source is not None
        like = name(entry.value)  # only its shape and dtype are looked at
        if varies(*entry.shape):
            like = f"{name(full)}({self._sizes.own(entry.shape)}, 0, {name(entry.dtype)})"
        return self._arguments.live.get(source) or f"{name(source_of_gradient)}({like}, {self._source(source)})"

    def _source(self, source: Source) -> str:
        """The source that stands, in a later call, where this one stood in the trace."""
        for owner in self._arguments.owners:
            if owner.traced is source:
                return owner.variable
            if isinstance(owner.traced, Tensor) and owner.traced._source is source:
                return f"{self._writer.name(_source_of)}({owner.variable})"
        return self._writer.name(source)

    def _expression(self, part: Part, built: dict[Part, str], depth: int = 0) -> str:
        writer, name, item = self._writer, self._writer.name, part.item
        if depth > DEEPEST:
            raise JitError(f"the result contains itself, or is nested more than {DEEPEST} deep")
        if (part := part.earlier or part) in built:
            return built[part]
        if part.children is not None:
            keys = [child.key for child in part.children]
            items = "".join(f"{self._expression(child, built, depth + 1)}, " for child in part.children)
            if type(item) in (tuple, list):
                expression = f"({items})" if type(item) is tuple else f"[{items}]"
            else:
                blank = rebuild(item, keys, [None] * len(keys))
                expression = f"{name(rebuild)}({name(blank)}, {name(keys)}, ({items}))"
        elif type(item) is Gradients:
            sources = ", ".join(map(self._source, item._by_source))
            values = ", ".join(self._variables[id(value)] for value in item._by_source.values())
            traced = [mark for mark in item._marks if type(mark) is Source]
            marks = name(item._marks.difference(traced)) + "".join(f" | {{{self._source(one)}}}" for one in traced)
            expression = f"{name(_gradients)}([{sources}], [{values}], {marks})"
        else:
            expression = (
                self._tensor(item) if _is_computed(item) else self._sizes.own(item) if varies(item) else name(item)
            )
        built[part] = expression if expression.isidentifier() else writer.assign(expression)
        return built[part]

    def _tensor(self, x: AnyTensor) -> str:
        writer, name = self._writer, self._writer.name
        value = self._variables[id(x._value)]
        if type(x) is Scalar and not flags_of(x._value) and marks_of(x._value) <= TAKEN:
            return f"{name(Scalar)}({value}, (), {name(x.device)}).item()"
        tensor = writer.assign(f"{name(type(x))}({value}, {self._sizes.own(x.shape)}, {name(x.device)})")
        if x._source is not None and (x._source in self._ends or not flags_of(x._value) & LIVE):
            writer.lines.append(f"{tensor}._source = {self._source(x._source)}")
        return tensor
