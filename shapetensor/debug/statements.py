"""A `print` and an `assert` that are part of a compiled program."""

import builtins
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from ..devices.runners import array_of
from ..dtypes import HALVES, DtypeError, bool_
from ..graph.tracer import CONTEXT
from ..primitives.indexing import refusal
from ..primitives.transfer import moved
from ..primitives.values import Array, Value, is_symbolic
from ..tensor.containers import flatten, outside_holders, unflatten
from ..tensor.device import Cpu
from ..tensor.origins import users_line
from ..tensor.tensor import AnyTensor, Tensor
from ..transforms.callbacks import callback

_refusal: Callable[..., Callable[[Value], Value]] = cache(refusal)


def _require_text(name: str, text: object) -> None:
    if not isinstance(text, str):
        raise TypeError(f'debug.{name} takes a text such as "loss {{}}", and then values, not {type(text).__name__}')


def _with_text(action: Any, text: str, values: tuple[object, ...], named: dict[str, object], *first: AnyTensor) -> None:
    """At each call, in order, give the `action` some arrays, and a function that gives the formatted text."""
    parts = flatten((values, named), outside_holders)
    holes = [part for part in parts if isinstance(part.item, Tensor) and part.earlier is None]
    tensors = [part.item.detach() for part in holes]
    blanks = flatten(unflatten(parts[0], dict.fromkeys(holes)), outside_holders)  # which a program may keep
    places = [blank for part, blank in zip(parts, blanks, strict=True) if part in holes]

    def act(*arrays: Array) -> None:
        def formatted() -> str:
            given, by_name = unflatten(blanks[0], dict(zip(places, map(_shown, arrays[len(first) :]))))
            return text.format(*given, **by_name)

        action(*arrays[: len(first)], formatted)

    callback(act, None, *first, *tensors)


def _shown(array: Array) -> Any:
    """An array that takes a number's format if it is one, and has no more digits than its dtype."""
    if array.dtype in HALVES:
        array = array.astype(np.float32)
    return array if array.shape else float(str(array)) if array.dtype.kind == "f" else array.item()


def print(text: str, /, *values: object, **named: object) -> None:
    """Print `text.format(*values, **named)`, with the tensors' elements: at every call of a jitted function, in each
    round of a loop and for each element of a `vmap`, in order. A derivative prints nothing again.

    >>> @st.jit
    ... def halve(x):
    ...     st.debug.print("{} has the mean {:.1f}", x, x.mean())
    ...     return x / 2
    >>> _ = halve(halve(dev.tensor([2.0, 6.0])))
    [2. 6.] has the mean 4.0
    [1. 3.] has the mean 2.0
    """
    _require_text("print", text)
    _with_text(lambda formatted: builtins.print(formatted(), flush=True), text, values, named)


def check(condition: Tensor[Any, bool_, Any, Any] | bool, message: str, /, *values: object, **named: object) -> None:
    """Raise `AssertionError` unless all of the condition holds. A jitted call does so before it changes any state.

    Any values are put into the message as `print` does it, which takes a call of Python where a plain check is native.

    >>> @st.jit
    ... def root(x):
    ...     st.debug.check(x >= 0, "the least is {}", x.min())
    ...     return x.sqrt()
    >>> root(dev.tensor([4.0, -1.0]))
    Traceback (most recent call last):
    AssertionError: the least is -1.0 (at ...)
    """
    _require_text("check", message)
    if not isinstance(condition, (Tensor, bool, np.bool_)):
        raise TypeError(f"debug.check takes a bool, or a tensor of them, not {type(condition).__name__}")
    if isinstance(condition, Tensor) and condition.dtype is not bool_:
        raise DtypeError(f"debug.check takes bools, not {condition.dtype}: compare them with something")
    every: AnyTensor = condition.all().detach() if isinstance(condition, Tensor) else Cpu().tensor(bool(condition))
    place = " (at {}:{})".format(*users_line())

    def require(is_true: Array, formatted: Callable[[], str]) -> None:
        if not is_true:
            raise AssertionError(formatted() + place)

    if not (values or named):
        raise_if(~every._value, AssertionError, message + place)
    elif not holds(every._value):
        _with_text(require, message, values, named, every)


def holds(flag: Value) -> bool:
    """Whether a flag is known to be true."""
    return not is_symbolic(flag) and bool(array_of(moved(flag, None)))


def raise_if(failed: Value, kind: type[Exception], message: str) -> None:
    """Raise if a flag is true. In a trace that waits for a run, since it may be in a branch that is never taken."""

    def fail() -> None:
        raise kind(message)

    if CONTEXT.capture is not None and is_symbolic(failed):
        CONTEXT.capture.keep(_refusal(kind, message)(failed))
    elif holds(failed):
        callback(fail, None)
