"""Tracing one call of a function, and writing the code through which like calls run."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import Any

from ...autodiff.dependencies import VARIABLES
from ...devices.backend import Program
from ...devices.evaluation import compiled
from ...devices.size_work import At, compiled_for_sizes
from ...devices.turns import RUNNING, TURNS
from ...graph.answers import CALLBACK
from ...graph.control import graphs_in
from ...graph.graph import Graph
from ...graph.tracer import CONTEXT, Tracer
from ...primitives.values import Node
from ...tensor.gradients import Gradients
from ...tensor.random import generator
from ...tensor.state import Cell, Param, Revision
from ...tensor.tensor import JitError, Tensor
from . import changes, floats
from .arguments import Arguments, NeedsItself, OutsideTape
from .binding import Binding
from .constants import differs
from .leaks import holds_symbol, referred_to
from .lines import WHOLE
from .natives import repeated_draws
from .places import Drawn, Place, Slot
from .results import Results
from .sizes import Histories, NeedsNumbers, Seen, Sizes
from .watch import Watch
from .writer import Miss, Writer


@dataclass(slots=True, eq=False)
class Trace:
    """`call(arguments, options)` gives the function's result, or a `Miss` if this trace does not hold. With a
    third argument, `probing`, it runs nothing, and gives None if no more than its `sizes` stand in the way.

    `spent` says why it holds only for the call that was traced, if so. `key` tells it apart without keeping it.
    """

    call: Callable[..., Any]
    program: Program
    spent: str | None
    sizes: Sizes
    pinned: str  # where Python took the number of a varying size, if it did
    key: object = None


def sizes_in(function: Callable[..., Any], given: tuple[Any, ...], options: dict[str, Any]) -> Seen:
    """The sizes among these arguments."""
    arguments = Arguments(writer := Writer(), object(), lambda _: None, set(), {})
    _check_signature(writer, arguments, function, given, options)
    return arguments.sizes.seen


def trace(
    function: Callable[..., Any],
    given: tuple[Any, ...],
    options: dict[str, Any],
    forget: Callable[[object], None],
    varying: Histories,
) -> Trace:
    """Trace and compile. `forget` is called when an argument that the trace knows by identity is freed."""
    itself: set[int] = set()
    while True:
        writer, tracing = Writer(), Tracer()
        arguments = Arguments(writer, tracing.token, forget, itself, varying)
        positional, named = _check_signature(writer, arguments, function, given, options)
        watch = Watch(partial(floats.look, arguments), bool(arguments.floats), arguments.sizes)
        parts = writer, tracing, arguments, watch
        with closing(watch), arguments.sizes.example or nullcontext():
            try:
                graph, results, spent = _attempt(partial(function, *positional, **named), function, *parts)
            except NeedsItself as need:
                itself |= need.ids
                continue
            _write_guards(writer, tracing, watch, spent)
            return _finished(graph, results, spent, *parts)


def _attempt(
    call: Callable[[], Any], function: object, writer: Writer, tracing: Tracer, arguments: Arguments, watch: Watch
) -> tuple[Graph, Results, str | None]:
    """Run the function under the watcher. Give its graph, its results, and why the trace is spent, if it is."""
    tracing.inputs = [one.node for one in arguments.inputs]
    objects, sizes = watch.objects, arguments.sizes
    objects.reach.add(function, WHOLE, getattr(function, "__name__", "the function"))
    for item, label in arguments.objects:
        objects.reach.enqueue(item, WHOLE, label)
    try:
        with tracing.active():
            returned = watch.run(call)
            changed = objects.changed()
            kept = [one for place in changed for one in referred_to(place.read()) if issubclass(type(one), Cell)]
            _require_repeatable(changed, kept, tracing, arguments)
            results = Results(writer, tracing, arguments, returned, objects.found | {id(one): one for one in kept})
        spent = _why_spent(changed, watch, tracing, results)
        _check_stand_ins(writer, arguments, watch, spent)
        graph = _graph(tracing, results)
        if sizes.example:
            _check_varying(writer, sizes, watch, graph, results, spent)
        floats.check_range(writer, arguments, graph)
    except BaseException as error:
        # A call that is to run again must find all as it was. Any other keeps what it did before it failed.
        if sizes.example or isinstance(error, (NeedsItself, OutsideTape)):
            changes.undo(objects.changed(), [tracing])
        else:
            changes.undo([place for place in objects.changed() if holds_symbol(place.read())], [])
        raise
    return graph, results, spent


def _write_guards(writer: Writer, tracing: Tracer, watch: Watch, spent: str | None) -> None:
    """Write the checks of all else that the function read."""
    objects = watch.objects
    if id(generator) in tracing.cells:
        objects.reach.count(Slot, generator, vars(type(generator))["stream"], "the generator's stream")
    for place in () if spent else objects.reach.places.values():
        place.guard(writer)
    missing = writer.name(Miss("a value that it read is gone", len(writer.lines)))
    writer.enclose(0, "try:", f"except (AttributeError, LookupError, ValueError): return {missing}")
    writer.lines.append("if probing: return None")


def _finished(
    graph: Graph,
    results: Results,
    spent: str | None,
    writer: Writer,
    tracing: Tracer,
    arguments: Arguments,
    watch: Watch,
) -> Trace:
    """Compile the graph, and write the code that runs it."""
    sizes = arguments.sizes
    results.prepare_backward()  # first, so that the program holds only where its derivative does
    program, at = (
        compiled_for_sizes(replace(graph, example=sizes.example)) if sizes.example else (compiled(graph), None)
    )
    parameters = [x for x in watch.objects.found.values() if issubclass(type(x), Param)]
    binding = Binding(program, tracing, parameters, calls_back=any(map(_is_callback, _all_nodes(graph))))
    _write_run(writer, program, at, binding, tracing, arguments, results)
    return Trace(writer.function("arguments, options, probing=False"), program, spent, sizes, watch.pinned)


def _check_signature(
    writer: Writer, arguments: Arguments, function: Callable[..., Any], given: tuple[Any, ...], options: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """Write the checks of the arguments, and give their stand-ins."""
    name = writer.name
    keywords = f"tuple(options) != {name(tuple(options))}" if options else "options"
    writer.miss_if(f"len(arguments) != {len(given)} or {keywords}", "it was given other arguments")
    # Only a recording call can be training.
    setting = "training" if CONTEXT.recording else "recording"
    changed = differs(writer, f"{name(CONTEXT)}.{setting}", getattr(CONTEXT, setting))
    writer.miss_if(
        changed + f" or not {name(CONTEXT)}.recording" * CONTEXT.recording,
        "the module that called it was given tensors with other tapes",
    )
    writer.miss_if(f"{name(CONTEXT)}.precision is not {name(CONTEXT.precision)}", "matmul_precision changed")
    code = getattr(inspect.unwrap(function), "__code__", None)
    names = code.co_varnames[inspect.ismethod(function) : code.co_argcount] if code else ()
    labels = [*names, *(f"argument {index}" for index in range(len(names), len(given)))]
    variables = [*writer.unpack("arguments", len(given)), *(writer.assign(f"options[{name(key)}]") for key in options)]
    taken = arguments.take([*given, *options.values()], variables, [*labels[: len(given)], *options])
    return taken[: len(given)], dict(zip(options, taken[len(given) :]))


def _require_repeatable(changed: list[Place], kept: list[Cell], tracing: Tracer, arguments: Arguments) -> None:
    """Raise if the function did something that no later call could do again."""
    for place in changed:
        if type(place) is Drawn:
            raise JitError(repeated_draws(place.label))
        if holds_symbol(place.read()):
            raise JitError(
                f"a jitted function cannot leave a traced tensor behind in {place.label}: "
                "return it, or assign() it to an nn.Buffer that was made outside"
            )
    arguments.require_unchanged()
    if (tracing.new.keys() & tracing.updates().keys()) - {*map(id, kept)}:
        raise JitError(
            "a jitted function cannot make state anew at each call and change it: "
            "make its modules, optimizers and buffers outside"
        )


def _why_spent(changed: list[Place], watch: Watch, tracing: Tracer, results: Results) -> str | None:
    """What the function did that its program does not, so that the next call has to run it again."""
    if changed:
        return f"it changes {changed[0].label}, which it also reads or keeps"
    if changes.has_frozen(tracing):
        return "it leaves parameters frozen or unfrozen"
    if results.novelty:
        return f"it returns a new {results.novelty}"
    return "a debugger took over" if watch.interrupted else None


def _check_stand_ins(writer: Writer, arguments: Arguments, watch: Watch, spent: str | None) -> None:
    """See that the function cannot tell arguments from their stand-ins, by meeting the same objects elsewhere."""
    found, relative = watch.objects.found, arguments.relative
    traced = (owner.traced for owner in arguments.owners)
    has_sources = arguments.has_gradients or any(isinstance(x, Tensor) and x._source is not None for x in traced)
    can_tell = watch.identifies or watch.objects.keyed
    pinned = {inner for outer, inner in watch.objects.reach.fixed if outer not in relative}
    needed = relative if spent else relative & pinned
    if can_tell or has_sources or spent:
        needed = needed | (arguments.copied.keys() & found.keys())
    if needed:
        raise NeedsItself(needed)
    if can_tell and arguments.copied:
        ids = "".join(f"id({variable}), " for variable in arguments.copied.values())
        writer.miss_if(f"not {writer.name(frozenset(found).isdisjoint)}(({ids}))", "it also reads one of its arguments")
    if has_sources:
        tensors = [x for x in found.values() if issubclass(type(x), Tensor) and not issubclass(type(x), Param)]
        gradients = (one for one in found.values() if type(one) is Gradients)
        arguments.check_sharing([*tensors, *(source for one in gradients for source in one._by_source)])


def _check_varying(
    writer: Writer, sizes: Sizes, watch: Watch, graph: Graph, results: Results, spent: str | None
) -> None:
    """Raise if the trace has to be made for its numbers after all."""
    if spent or watch.has_doubts or (results.is_taped and VARIABLES):
        raise NeedsNumbers(sizes.behind() if watch.has_doubts else ())
    if _needs_numbers(graph):
        raise NeedsNumbers(sizes.behind())
    if results.is_taped:  # `grad` may go on to any order, whose conditions nobody knows yet
        writer.miss_if(writer.name(VARIABLES), sizes.cause)


def _needs_numbers(graph: Graph) -> bool:
    """Whether a graph is not all on the host, or has a callback that would find this call's sizes in a later one."""
    return any(
        node.backend is not None or (_is_callback(node) and holds_symbol([*filter(callable, node.params.values())]))
        for node in _all_nodes(graph)
    )


def _is_callback(node: Node) -> bool:
    return node.primitive is not None and node.primitive.name == CALLBACK


def _all_nodes(graph: Graph) -> Iterator[Node]:
    """Those of its loops and branches too."""
    for node in (*graph.arguments, *graph.nodes()):
        yield node
        for inner in graphs_in(node.params) if node.params else ():
            yield from _all_nodes(inner)


def _graph(tracing: Tracer, results: Results) -> Graph:
    graph, captured, _ = tracing.finish(results.outputs)
    if captured:
        raise JitError("a tensor from a trace that has ended was used: return it from that function instead")
    return graph


def _write_run(
    writer: Writer,
    program: Program,
    at: At | None,
    binding: Binding,
    tracing: Tracer,
    arguments: Arguments,
    results: Results,
) -> None:
    name, locked = writer.name, len(writer.lines)
    served = arguments.sizes.serve(at) if at else None
    saved = results.save_for_backward()
    cells = enumerate(tracing.cells.items())
    given = ", ".join(f"{position}: {name(cell)}" for position, (key, cell) in cells if key in arguments.relative)
    writer.lines.append(f"if {name(TURNS)}: {name(binding)}.wait({{{given}}})")
    if given:
        writer.miss_if(f"not {name(binding)}.take({{{given}}})", "it was given one buffer twice")
    writer.miss_if(
        f"{name(binding)}.revision != {name(Revision)}.count and not {name(binding)}.refresh()",
        "a parameter was frozen, unfrozen or moved",
    )
    inputs = ", ".join(one.array for one in arguments.inputs)
    if served:
        start = writer.assign(f"{name(perf_counter)}()")
        arrays = writer.unpack(f"{served}.run({inputs})", len(results.outputs))
        writer.lines.append(f"{served}.seconds -= {name(perf_counter)}() - {start}")
        writer.lines.append(f"if {served}.seconds < 0: {name(arguments.sizes.promote)}({arguments.sizes.variable})")
    else:
        arrays = writer.unpack(f"{name(program.run)}({inputs})", len(results.outputs))
    if tracing.updates():  # a callback may have run another program meanwhile
        writer.assign(f"{name(binding)}.revision != {name(Revision)}.count and {name(binding)}.announce()")
    writer.enclose(locked, f"with {name(RUNNING)}:")
    results.write(arrays, saved)
