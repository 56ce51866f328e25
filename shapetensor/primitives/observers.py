"""The places at which a tool can look inside a running program. While none does, they cost a test of an empty list."""

import threading
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Self, TypeAlias, TypeVar

from . import quiet
from .values import Node, Tracked, Value

# Does what would be done if nobody looked.
Proceed: TypeAlias = Callable[[], Any]

Result = TypeVar("Result")

OBSERVERS: list["Observer"] = []  # of all threads
_CHANGING = threading.RLock()


class Observer:
    """Sees what its thread does inside a `with`. Each method stands around one event, and must `proceed` with it."""

    as_written = False  # whether it needs jitted functions, loops and `remat` to run as plain Python
    follows_kernels = False  # whether a compiled kernel should remember the nodes that it computes
    _thread: int | None = None

    def __enter__(self) -> Self:
        with _CHANGING:
            if self in OBSERVERS:
                raise RuntimeError("this is already in use by a `with`: make another")
            self._thread, quiet.new_context = threading.get_ident(), _ObservedContext
            OBSERVERS.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        with _CHANGING:
            OBSERVERS.remove(self)
            if not OBSERVERS:
                quiet.new_context = quiet.QUIET.copy

    def operation(self, proceed: Proceed, name: str, arguments: Sequence[Any]) -> Any:
        """A call of one of our `quiet` functions, such as a tensor's method or the formula of a layer."""
        return proceed()

    def layer(self, proceed: Proceed, module: Any, method: str) -> Any:
        """A call of a module's method."""
        return proceed()

    def transform(self, proceed: Proceed, name: str) -> Any:
        """A call of a loop, a branch, a `vmap` or their like, which holds a user's function."""
        return proceed()

    def pullback(self, proceed: Proceed, entry: Tracked, walk: Any) -> Any:
        """A walk passing on an entry's cotangent."""
        return proceed()

    def jitted(self, proceed: Proceed, function: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        """A call of a jitted function, from outside any trace."""
        return proceed()

    def program(self, proceed: Proceed, graph: Any) -> Any:
        """Finding the program that computes some eager work."""
        return proceed()

    def compilation(self, proceed: Proceed, graph: Any) -> Any:
        """Making a program."""
        return proceed()

    def rewriting(self, proceed: Proceed) -> Any:
        """Getting the nodes that a pass will replace, one after another."""
        return proceed()

    def body(self, proceed: Proceed, nodes: Sequence[Node]) -> Any:
        """Getting a key that a loop's body must share with an equal one, to be replaced by it."""
        return proceed()

    def writing(self, proceed: Proceed, cells: Sequence[Any], values: Sequence[Value]) -> Any:
        """The moment before some cells get new values."""
        return proceed()


def own_observers() -> list[Observer]:
    """This thread's, the outermost first."""
    thread = threading.get_ident()
    return [one for one in tuple(OBSERVERS) if one._thread == thread]


def observed(event: str, proceed: Proceed, *details: Any) -> Any:
    """Proceed inside this thread's observers' methods of that name."""
    for observer in reversed(own_observers()):
        proceed = partial(getattr(observer, event), proceed, *details)
    return proceed()


def as_transform(name: str, proceed: Callable[[], Result]) -> Result:
    """Proceed with a call of a transform."""
    return observed("transform", proceed, name) if OBSERVERS else proceed()


def runs_as_written() -> bool:
    """Whether an observer asks for that."""
    return bool(OBSERVERS) and any(one.as_written for one in own_observers())


def follows_kernels() -> bool:
    """Whether an observer asks for that."""
    return bool(OBSERVERS) and any(one.follows_kernels for one in own_observers())


def following(nodes: Iterable[Node]) -> Iterable[Node]:
    """For a pass to loop over, so that what it makes of each node comes from the same layer and line."""
    return observed("rewriting", lambda: nodes) if OBSERVERS else nodes


class _ObservedContext:
    """What operations run in, in place of a copy of `QUIET`: so they need no test of their own."""

    def run(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        proceed = partial(quiet.QUIET.copy().run, function, *arguments, **options)
        return observed("operation", proceed, quiet.WRAPPERS[function].__name__, arguments)
