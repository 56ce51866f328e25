"""Operations of many steps, each as one call: on small tensors, a script forward and one backward.

The first call with each signature traces the operation's body, as `jit` would. That call and all later ones then
run its graph: no shape rule, no dispatch, and a single entry of the tape.
"""

from collections.abc import Callable
from itertools import repeat
from operator import attrgetter, itemgetter
from typing import Any, TypeAlias

from ..autodiff.calls import Call
from ..autodiff.large_calls import LargeCall
from ..devices.numpy.scripts import is_small
from ..graph.tracer import CONTEXT, JitError, Tracer, signature, slot
from ..primitives.observers import OBSERVERS
from ..primitives.quiet import Function, Guard, quiet
from ..primitives.values import LIVE, NO_MARKS, Node, Pullback, Tracked, Value, detached, flags_of, marks_of
from ..shapes.sizes import Dims
from .operands import canonical, values_of
from .signatures import describe, with_values
from .state import Param
from .tensor import AnyTensor, Tensor, result

_MOST_RESULTS = 8
_VALUE = attrgetter("_value")


# The call, what runs it, the results' shapes, and what holds several. For one result, what `Call.recorded` would look
# up follows: its flags, the operands whose marks it has, and its pullback. A named tuple would unpack slowly.
_Plan: TypeAlias = tuple[
    Call, Callable[..., Any], list[Dims], Callable[..., Any] | None, int, tuple[int, ...], Pullback
]


def scripted(body: Function, guard: Guard | None = None) -> Function:
    """`quiet`, for a function or a layer's method that reads only its arguments, their attributes and state."""

    def run(*arguments: Any, **options: Any) -> Any:
        parts: list[Any] = [body, CONTEXT.precision, tuple(options)] if options else [body, CONTEXT.precision]
        tensors: list[AnyTensor] = []
        given = (*arguments, *options.values()) if options else arguments
        if not describe(given, parts, tensors) or not tensors or CONTEXT.capture is not None:
            return body(*arguments, **options)
        if len(tensors) == 1:
            values = [tensors[0]._value]
        else:
            values = values_of("", *tensors) if Param in map(type, tensors) else list(map(_VALUE, tensors))
        arrays = signature(values, parts)
        kept = slot(*parts)
        if not kept:
            try:
                kept.append(_planned(body, arguments, options, values))
            except Exception as error:
                kept = [error]
        if OBSERVERS and type(kept[0]) is tuple and type(kept[0][0]) is LargeCall:  # which would hide its program
            return body(*arguments, **options)
        if type(kept[0]) is not tuple:
            returned = body(*arguments, **options)  # given bad input, this raises the error that the user should see
            if kept[0] is not None:
                raise kept[0]
            return returned
        call, forward, shapes, container, flags, marking, pullback = kept[0]
        found = forward(*arrays)
        if container is not None:
            return container(list(map(result, call.recorded(found, values, found), shapes, repeat(tensors[0]))))
        value, marks = found[0], NO_MARKS
        if flags & LIVE:
            value = Tracked(value, flags, marks, pullback, tuple(values), found, call.params)
        elif flags or marking:
            for position in marking:
                marks = marks | values[position].marks if marks else values[position].marks
            value = Tracked(value, flags, marks)
        return result(value, shapes[0], tensors[0])

    return quiet(body, guard, run)


def _planned(
    body: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any], values: list[Value]
) -> _Plan | None:
    """None if the body needs values or state, or unless it gives a few new tensors."""
    if {bool(flags_of(value) & LIVE) for value in values if flags_of(value) & LIVE or marks_of(value)} == {True, False}:
        return None  # where on its path a gradient meets a mark decides what is refused
    tracer = Tracer()
    stand_ins = list(map(tracer.stand_in, values))
    positional, named = with_values((arguments, tuple(options.values())), iter(stand_ins))
    try:
        with tracer.active():
            returned = body(*positional, **dict(zip(options, named)))
    except JitError:
        return None
    tensors = returned if isinstance(returned, (tuple, list)) else [returned]
    if len(tensors) > _MOST_RESULTS or {*map(type, tensors)} != {Tensor}:
        return None
    outputs = [tensor._value for tensor in tensors]
    graph, captured, cells = tracer.finish(outputs, specialize=False)
    is_new = len({*map(id, [*outputs, *stand_ins])}) == len(outputs) + len(stand_ins)
    if captured or cells or tracer.new or tracer.frozen or not is_new:
        return None
    forward: Callable[..., Any] | None
    if is_small(graph) and Node not in map(type, map(detached, values)):
        call = Call(graph, save=True)
        if (forward := call.runner.script) is None or (call.is_live and call.usual[0] is None):
            return None
    elif LargeCall.suits(graph, any(flags_of(value) & LIVE for value in outputs)):
        call = LargeCall(graph, save=True)
        forward = call.forward(list(map(detached, values)))
    else:
        return None
    kind, (flags, marks, marking) = type(returned), call.outcomes[0]
    container = getattr(kind, "_make", kind) if kind is not Tensor else itemgetter(0) if marks else None
    shapes = [canonical(*tensor.shape) for tensor in tensors]
    return call, forward, shapes, container, flags, marking, call.pullback_of_one
