"""`custom_vjp`: a function with a derivative of the user's own."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, wraps
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, ParamSpec, TypeVar

from ..autodiff.dependencies import Factor, behind, lasting
from ..autodiff.tape import Cotangents, Walk, jointly
from ..dtypes import INEXACT
from ..graph.tracer import CONTEXT
from ..primitives.observers import as_transform
from ..primitives.primitive import results_of
from ..primitives.values import LIVE, NO_MARKS, OPAQUE, TAPED, Tracked, Value, detached, flags_of, marks_of
from ..tensor.containers import children, walk
from ..tensor.device import Device
from ..tensor.marks import CUT, marked
from ..tensor.state import Cell, Param, StandIn
from ..tensor.tensor import TapeError, Tensor
from .derivatives import cotangent_for, matching_leaves
from .recording import Recording, as_tensor, holds_taped, leaves_of, like, with_leaves, zeros_for

P = ParamSpec("P")
Result = TypeVar("Result")

# What cannot hold a float that was read from a tensor.
_INERT = (int, str, type(None), type, ModuleType, BuiltinFunctionType, Device)


def custom_vjp(f: Callable[P, tuple[Result, Callable[[Any], Any]]]) -> Callable[P, Result]:
    """Give a function a derivative of your own: it returns its result and a pullback, and callers get the result.

    The pullback takes the result's cotangent and returns the gradient of the one positional argument, or a
    tuple with a gradient or None for each. Write it in tensor operations on the arguments and the result, and it
    has higher derivatives, however the result was computed.

    >>> @st.custom_vjp
    ... def reverse_gradient(x):
    ...     return x, lambda g: -g
    >>> st.grad(lambda x: reverse_gradient(x).sum())(dev.tensor([1.0, 2.0])).tolist()
    [-1.0, -1.0]
    """
    name = getattr(f, "__name__", "this custom_vjp")

    def split(returned: object) -> tuple[Any, Callable[[Any], Any]]:
        if not (isinstance(returned, tuple) and len(returned) == 2 and callable(returned[1])):
            raise TypeError(f"{name} must return its result and a pullback, as in `return y, lambda g: 2 * g`")
        return returned

    @wraps(f, updated=())
    def custom(*arguments: Any, **options: Any) -> Any:
        return as_transform(name, partial(call, arguments, options))

    def call(arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        record = CONTEXT.recording or holds_taped((arguments, options))
        recording = Recording(arguments, _can_have_gradient if record else lambda _: False)
        with _watching(cutting=CONTEXT.cutting or bool(recording.sources)) as forward_readings:
            output, pullback = split(f(*recording.arguments, **options))
        leaves = leaves_of(output)
        values = [as_tensor(leaf)._value for leaf in leaves]
        outside, marks = recording.survey(values, past_inputs=False)
        if outside:
            raise TapeError(f"{name} uses a traced tensor that its pullback cannot reach: pass it by position")
        operands = tuple(entry.operands[0] for entry in recording.entries if entry is not None)
        recording.close()
        if not operands:
            kept = [flags_of(value) & ~LIVE for value in values]
            held = [Tracked(detached(value), one) if one else detached(value) for value, one in zip(values, kept)]
            return with_leaves(output, [like(leaf, marked(value, marks)) for leaf, value in zip(leaves, held)])

        def pull(cotangents: Sequence[Value]) -> Cotangents:
            seeds = [like(leaf, zeros_for(leaf) if one is None else one) for leaf, one in zip(leaves, cotangents)]
            returned = pullback(with_leaves(output, seeds))
            given = matching_leaves(name, arguments, (returned,) if len(arguments) == 1 else returned)
            return [
                None if share is None else cotangent_for(name, leaf, share)
                for leaf, entry, share in zip(recording.leaves, recording.entries, given)
                if entry is not None
            ]

        def rule(back: Walk, _: object, cotangents: tuple[Value, ...], results: tuple[Value, ...], *__: Value) -> Any:
            if not back.record:
                shares = pull(cotangents)
                inputs = {entry.order for entry in recording.entries if entry is not None}
                back.marks.update(map(Factor, lasting(behind(shares, inputs))))  # what only the pullback may use
                return list(map(detached, shares))
            given = [item for _, item in walk((recording.arguments, options))]
            with _on_tape(leaves, results, given), _watching(cutting=False) as readings:
                shares = pull(cotangents)
            known = [*given, *(leaf for leaf in leaves if isinstance(leaf, Tensor))]
            if readings or (forward_readings and not _holds_only(pullback, {*map(id, known + _captured(f))})):
                cause = "values that were taken out through numpy() or item()"
            elif behind(shares) >= CUT:
                cause = "a detached value other than the result"
            else:
                return shares
            # A first derivative is right, so this is raised only if that is differentiated: in the arguments, or
            # in a cotangent whose way through the pullback may not be on the tape.
            causes = (*operands, *(one for one in cotangents if readings and one is not None))
            refusal = partial(_refuse, name, cause)
            return [None if share is None else _joined(detached(share), refusal, (share, *causes)) for share in shares]

        entry = _joined(tuple(map(detached, values)), rule, operands, *values)
        entry.marks = (marks if CONTEXT.cutting else marks - CUT).union(*map(marks_of, operands))
        results = [one if one.dtype in INEXACT else value for one, value in zip(results_of(entry), values)]
        return with_leaves(output, map(like, leaves, results))

    return custom


def _can_have_gradient(leaf: Any) -> bool:
    if isinstance(leaf, Cell) and type(leaf) is not StandIn:
        return isinstance(leaf, Param) and not leaf.frozen
    return isinstance(leaf, Tensor) and bool(flags_of(leaf._value) & LIVE)


def _joined(value: Any, rule: Callable[..., Any], operands: tuple[Value, ...], *others: Value) -> Tracked:
    """An entry with their flags and the others', and one rule for all its operands, which is also given the walk."""

    def pullback(entry: Tracked, cotangent: Value, back: Walk) -> None:
        jointly(partial(rule, back))(entry, cotangent, back)

    flags = TAPED | LIVE
    for one in (*operands, *others):
        flags |= flags_of(one)
    return Tracked(value, flags, NO_MARKS, pullback, operands, tuple(map(detached, operands)), OPAQUE)


def _refuse(name: str, cause: str, _: Walk, wanted: list[bool], cotangent: Value, *__: object) -> list[Value]:
    """The rule of an entry that is its first operand, and has no derivative in the others."""
    if any(wanted[1:]):
        raise TapeError(
            f"{name} has no second derivative, because its pullback rests on {cause}: "
            "write the pullback in tensor operations on the arguments and the result"
        )
    return [cotangent]


@contextmanager
def _watching(*, cutting: bool) -> Iterator[list[None]]:
    """Gives a list that is empty unless Python read a tensor's floats."""
    outer, readings = (CONTEXT.cutting, CONTEXT.readings), list[None]()
    try:
        CONTEXT.cutting, CONTEXT.readings = cutting, readings
        yield readings
    finally:
        CONTEXT.cutting, CONTEXT.readings = outer
        if CONTEXT.readings is not None:
            CONTEXT.readings += readings[:1]


@contextmanager
def _on_tape(leaves: list[Any], results: Sequence[Value], arguments: list[object]) -> Iterator[None]:
    """Have the tensors that a pullback knows as the result be that result on the tape, whose derivative is the rule."""
    held = [
        (leaf, leaf._value, result)
        for leaf, result in zip(leaves, results)
        if isinstance(leaf, Tensor) and not isinstance(leaf, Cell) and result.dtype in INEXACT
        if all(leaf is not argument for argument in arguments)
    ]
    try:
        for leaf, _, result in held:
            leaf._value = result
        yield
    finally:
        for leaf, value, _ in held:
            leaf._value = value


def _captured(function: object) -> list[object]:
    """The values that a function has besides its arguments."""
    if not isinstance(function, FunctionType):
        return []
    variables = inspect.getclosurevars(function)
    defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    return [*variables.nonlocals.values(), *variables.globals.values(), *defaults]


def _holds_only(function: object, known: set[int]) -> bool:
    """Whether all the floats within a function's reach are in the objects with these ids."""
    for _, item in walk([function]):
        if children(item) is not None or isinstance(item, (*_INERT, Cell)) or id(item) in known:
            continue
        if not isinstance(item, FunctionType):
            return False
        is_local = "<locals>" in item.__qualname__ and not hasattr(item, "__wrapped__")
        if is_local and not _holds_only(_captured(item), known | {id(item)}):
            return False
    return True
