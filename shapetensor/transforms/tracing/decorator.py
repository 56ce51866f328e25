"""`@jit`, and the cache of traces behind each function that it returns."""

import copy
import warnings
import weakref
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial, wraps
from time import perf_counter
from types import MethodType
from typing import Any, ParamSpec, TypeVar

from ...devices.interrupts import ReentrantLock
from ...graph.tracer import CONTEXT
from ...graph.verifier import VERIFYING
from ...primitives.observers import OBSERVERS, observed, runs_as_written
from ...system import at_fork
from ...tensor.containers import Holder
from ...tensor.lookups import Lookups
from ...tensor.tensor import JitError
from ...tensor.tracebacks import is_raised_by_us, shorten
from .arguments import ANOTHER_MODULE, OutsideTape
from .binding import Compiled
from .pickling import picklable, unwrapped
from .sizes import HOT, Key, NeedsNumbers, Seen, histories
from .trace import Trace, sizes_in, trace
from .writer import Miss

F = TypeVar("F", bound=Callable[..., Any])
P = ParamSpec("P")

MOST_TRACES = 128
_TRACES_BEFORE_WARNING = 8
_FIRST_CALL = Miss("", -1)
_FREED = "it is given new objects, which it knows by identity"

# One thread traces at a time, so that two do not both create an optimizer's state.
_TRACING = ReentrantLock()
at_fork(after_in_child=lambda: _TRACING._at_fork_reinit())  # type: ignore[attr-defined]


class JitWarning(UserWarning):
    """A jitted function gives right results, but slowly: it keeps being traced, or cannot be compiled."""


class Cache(Compiled):
    """A function's traces, the most recently used first. The list is replaced, never changed, so needs no lock."""

    __slots__ = ("__weakref__", "causes", "exact", "freed", "function", "lookups", "name", "recent", "spent", "traces")

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.name = function, getattr(function, "__qualname__", type(function).__name__)
        self.causes = Counter[tuple[str, bool]]()
        self.lookups = Lookups()
        self.exact: dict[Key, str] = {}  # the sizes that cannot vary, and where that showed
        self.freed = False  # whether a trace has gone with an argument since the last was made
        self.spent = 0  # calls in a row that no trace could serve again
        self.keep([])

    def keep(self, traces: list[Trace]) -> None:
        self.traces = traces[:MOST_TRACES]
        self.recent: Callable[..., Any] = traces[0].call if traces else lambda *_: _FIRST_CALL

    def call(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        """Run whichever trace holds, or a new one."""
        nearest, traces = _FIRST_CALL, self.traces
        for candidate in traces:
            result = candidate.call(arguments, options)
            if type(result) is not Miss:
                self.keep([candidate, *(other for other in self.traces if other is not candidate)])
                return result
            nearest = result if result.depth > nearest.depth else nearest
        # Running as written is far quicker than tracing each call. Ever more rarely, see whether that has passed.
        if self.spent >= _TRACES_BEFORE_WARNING and self.spent.bit_count() > 1:
            self.spent += 1
            return self.function(*arguments, **options)
        try:
            with _TRACING:
                fresh = self.add(arguments, options, nearest is HOT) if set(self.traces) <= set(traces) else None
        except OutsideTape as error:
            reason = str(error)
        else:
            if fresh is None:  # another thread has just traced
                return self.call(arguments, options)
            self.spent = self.spent + 1 if fresh.spent else 0
            self._note(fresh.spent or (_FREED if self.freed else nearest.cause), fresh)
            self.freed = False
            result = fresh.call(arguments, options)
            if type(result) is not Miss:
                return result
            reason = f"{result.cause} while it was traced"
        warnings.warn(f"{self.name} runs uncompiled, because {reason}", JitWarning, stacklevel=3)
        return self.function(*arguments, **options)

    def add(self, arguments: tuple[Any, ...], options: dict[str, Any], is_hot: bool) -> Trace:
        """Trace a call, without running it."""
        cache, key = weakref.ref(self), object()

        def forget(_: object) -> None:
            if (alive := cache()) is not None:
                alive.freed = True
                alive.keep([other for other in alive.traces if other.key is not key])

        alike = (
            [] if is_hot or OBSERVERS else [one for one in self.traces if one.call(arguments, options, True) is None]
        )
        start = perf_counter()
        fresh = self.lookups.during(
            partial(self._traced, arguments, options, forget, [one.sizes.seen for one in alike])
        )
        fresh.sizes.cost = max([perf_counter() - start, *(one.sizes.cost for one in alike)])
        for other in alike if fresh.sizes.example else ():
            if not other.sizes.example:
                fresh.sizes.leave_to(other.sizes.seen)
        fresh.key = key
        if not fresh.spent:
            self.keep([fresh, *self.traces])
        return fresh

    def _traced(
        self, arguments: tuple[Any, ...], options: dict[str, Any], forget: Callable[[object], None], earlier: list[Seen]
    ) -> Trace:
        """With the sizes varying that differ from those of earlier traces, as far as the function allows."""
        attempt, failure = partial(trace, self.function, arguments, options, forget), None
        now = sizes_in(self.function, arguments, options) if earlier else {}
        while varying := histories(now, earlier, self.exact):
            try:
                return attempt(varying)
            except NeedsNumbers as need:
                if not need.keys:
                    break
                self.exact |= dict.fromkeys(need.keys, need.where)
            except OutsideTape:
                raise
            except Exception as error:  # if the numbers raise too, that is the error to show
                failure = error
                break
        exact = attempt({})
        if failure is not None and not exact.spent:
            self.exact |= dict.fromkeys(varying, "")
            if VERIFYING and is_raised_by_us(failure) and not isinstance(failure, JitError):
                raise failure
        return exact

    def _note(self, cause: str, fresh: Trace) -> None:
        is_general = bool(fresh.sizes.example) and not fresh.pinned and not self.exact
        self.causes[cause, is_general] += 1
        times = self.causes[cause, is_general]
        if cause and times == (MOST_TRACES if cause == ANOTHER_MODULE or is_general else _TRACES_BEFORE_WARNING):
            message = f"{self.name} has been traced again {times} times because {cause}"
            advice = "pass a value that varies as a float or tensor argument"
            if where := fresh.pinned or "".join(list(self.exact.values())[-1:]):
                advice = f"Python needs a size as a number{where.rstrip()}; compute with x.shape, and loop with st.scan"
            if fresh.spent:
                advice = "it now runs uncompiled; do that outside, or keep the state in an nn.Buffer"
            warnings.warn(f"{message}: {advice}", JitWarning, stacklevel=4)


def jit(function: F) -> F:
    """Trace a function once for each signature of its arguments, and from then on run it as one native call.

    Parameters, buffers, optimizer state and the random generator are read and written at each call. A change
    to any other Python value that the function read traces it again. Of a module, the result is a module too.

    >>> @st.jit
    ... def energy(x, scale):
    ...     return x.square().sum() * scale
    >>> energy(dev.tensor([1.0, 2.0]), 0.5).item()
    2.5
    """
    if not callable(function):
        raise TypeError(f"jit takes a function, not {type(function).__name__}")
    if isinstance(function, MethodType):
        method = MethodType(unwrapped(jit(function.__func__)), function.__self__)
        return picklable(method, jit, function)  # type: ignore[return-value]
    if isinstance(function, Holder):
        return transformed_module(function, jit, ("__call__", "forward"))
    cache = Cache(function)

    @wraps(function, updated=())
    def jitted(*arguments: Any, **options: Any) -> Any:
        if CONTEXT.capture is not None:
            return function(*arguments, **options)
        try:
            if OBSERVERS:
                return _observed_call(cache, arguments, options)
            result = cache.recent(arguments, options)
            return cache.call(arguments, options) if type(result) is Miss else result
        except Exception as error:
            cache.lookups.explain(error)
            shorten(error)
            raise

    return picklable(jitted, jit, function)  # type: ignore[return-value]


def _observed_call(cache: Cache, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if runs_as_written():
        return cache.function(*arguments, **options)
    return observed("jitted", partial(cache.call, arguments, options), cache.function, arguments, options)


def transformed_module(module: Any, transform: Callable[[Any], Any], names: Iterable[str]) -> Any:
    """A module with the very attributes of another, of a subclass whose methods of these names are transformed."""
    kind: Any = type(module)

    def reduce(self: Any, _protocol: int) -> tuple[Any, ...]:
        plain = object.__new__(kind)
        plain.__dict__ = vars(self)
        return transform, (plain,)

    methods = {name: transform(getattr(kind, name)) for name in names if hasattr(kind, name)}
    naming = {"__module__": kind.__module__, "__qualname__": kind.__qualname__, "__doc__": kind.__doc__}
    twin = copy.copy(module)
    twin.__dict__ = vars(module)
    twin.__class__ = type(kind)(kind.__name__, (kind,), {**methods, **naming, "__reduce_ex__": reduce})
    return twin


def program(function: Callable[P, Any], /, *arguments: P.args, **options: P.kwargs) -> str:
    """The fused program that `jit` makes of this call, for people to read. Nothing runs, so no state changes.

    >>> text = st.program(lambda x: x.exp().sum(), dev.ones((8,)))
    >>> "exp" in text
    True
    """
    with _TRACING:
        try:
            return trace(function, arguments, options, lambda _: None, {}).program.describe()
        except OutsideTape as reason:
            raise JitError(f"this call has no program, because {reason}") from None
