"""`remat`: time for memory."""

import warnings
from collections.abc import Callable
from functools import partial, wraps
from types import MethodType
from typing import Any, TypeVar

import numpy as np

from ..autodiff.calls import Recomputed, call_once
from ..graph.tracer import CONTEXT, JitError, traced
from ..primitives.observers import as_transform, runs_as_written
from ..primitives.values import Value
from ..tensor.containers import Holder
from .nestings import Nesting
from .recording import holds_taped
from .tracing.decorator import JitWarning, transformed_module
from .tracing.pickling import picklable, unwrapped
from .tracing.watch import WATCHING

F = TypeVar("F", bound=Callable[..., Any])


def remat(function: F) -> F:
    """The same function, which keeps only its arguments for the backward pass, and there computes the rest again.

    That has the same random draws and training mode, and updates no statistics. Of a module, the result is a module
    too, with the same parameters.

    >>> block = st.remat(nn.Sequential(nn.Linear(2, 64), nn.GELU(), nn.Linear(64, 2)))
    >>> block(dev.ones((2,)).trace()).sum().backward().get(block[2].bias).tolist()
    [1.0, 1.0]
    """
    if not callable(function):
        raise TypeError(f"remat takes a function, not {type(function).__name__}")
    if isinstance(function, MethodType):
        method = MethodType(unwrapped(remat(function.__func__)), function.__self__)
        return picklable(method, remat, function)  # type: ignore[return-value]
    if isinstance(function, Holder):
        module: F = transformed_module(function, remat, ["forward" if hasattr(function, "forward") else "__call__"])
        return module

    @wraps(function, updated=())
    def recomputed(*arguments: Any, **options: Any) -> Any:
        is_method = bool(arguments) and isinstance(arguments[0], Holder)
        if is_method and not (CONTEXT.recording or holds_taped((arguments, options))):
            return function(*arguments, **options)  # a module in inference
        if runs_as_written():
            return function(*arguments, **options)
        try:
            return as_transform("remat", partial(_call, function, arguments, options))
        except JitError as error:
            if WATCHING.watch is not None:
                raise
            reason = str(error)
        returned = function(*arguments, **options)
        warnings.warn(f"remat saves no memory here, because {reason}", JitWarning, stacklevel=2)
        return returned

    return picklable(recomputed, remat, function)  # type: ignore[return-value]


def _call(function: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    given, results = Nesting("arguments", (arguments, options), numbers=False), list[Nesting]()

    def on_values(*values: Value) -> list[Value]:
        positional, named = given.around(values)
        results[:] = [Nesting("result", function(*positional, **named), numbers=False)]
        return results[0].values()

    operands = given.values()
    closure = traced(on_values, operands)
    closure.graph.specialize = WATCHING.watch is not None  # eagerly, each call's graph finds its program by structure
    with np.errstate(all="ignore"):
        return results[0].around(call_once(closure, operands, Recomputed))
