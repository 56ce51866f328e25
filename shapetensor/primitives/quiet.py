"""Running formulas without NumPy's warnings: NaN and infinity are values here, as they are in compiled code."""

from collections.abc import Callable, Collection
from contextvars import Context
from functools import wraps
from inspect import CO_VARARGS, CO_VARKEYWORDS
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .generated import generated

Function = TypeVar("Function", bound=Callable[..., Any])

# Running in a copy of this context takes a tenth of the time of `np.errstate`.
QUIET = Context()
QUIET.run(np.seterr, all="ignore")
new_context: Callable[[], Any] = QUIET.copy  # for each call of a `quiet` function. An observer puts its own here
WRAPPERS: dict[object, Any] = {}  # of what runs in that context, for their public names
# For a short formula that has a careful one to fall back on, should a step overflow or underflow.
STRICT = Context()
STRICT.run(np.seterr, all="raise")

# A wrapper with its function's own parameters takes a third of the time of one with `*arguments, **options`.
_WRAPPER = """
def wrap(_function, _kind, _dtypes, _check):
    def wrapper({parameters}):
        if {doubt}:
            _check({positional})
        return new_context().run(_function, {arguments})
    return wrapper
"""


class Guard(NamedTuple):
    """`check` gets the positional arguments, unless the first is a tensor of class `kind` and one of `dtypes`."""

    kind: type
    dtypes: Collection[object]
    check: Callable[..., None]


def quiet(function: Function, guard: Guard | None = None, instead: Callable[..., Any] | None = None) -> Function:
    """One of our own functions, run under `QUIET`; or with its signature, what is to run `instead`."""
    code = function.__code__
    names = iter(code.co_varnames)
    positional, named = ([next(names) for _ in range(count)] for count in (code.co_argcount, code.co_kwonlyargcount))
    first = positional[0] if positional else ""
    doubt = f"type({first}) is not _kind or {first}._value.dtype not in _dtypes" if first else "True"
    if code.co_flags & CO_VARARGS:
        positional.append(f"*{next(names)}")
    elif named:
        named.insert(0, "*")
    if code.co_flags & CO_VARKEYWORDS:
        named.append(f"**{next(names)}")
    passed = [name if name[0] == "*" else f"{name}={name}" for name in named if name != "*"]
    only = code.co_posonlyargcount
    text = _WRAPPER.format(
        parameters=", ".join(positional[:only] + ["/"] * (only > 0) + positional[only:] + named),
        doubt=doubt if guard else "False",
        positional=", ".join(positional),
        arguments=", ".join(positional + passed),
    )
    wrap = generated("quiet", text, globals())
    wrapper = wrap(instead or function, *(guard or (None, None, None)))
    wrapper.__defaults__, wrapper.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
    WRAPPERS[instead or function] = wrapper
    return wraps(function)(wrapper)  # type: ignore[return-value]
