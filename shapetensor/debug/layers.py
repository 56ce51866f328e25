"""Reading what chosen layers give, and the gradients that come back to them."""

from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from typing import Any
from weakref import ref

from ..autodiff.dependencies import behind, lasting
from ..devices.evaluation import settle
from ..dtypes import INEXACT
from ..graph.tracer import JitError, trace_in_progress
from ..nn.arguments import count_of
from ..nn.module import Module
from ..primitives.observers import Observer, Proceed, own_observers
from ..primitives.values import LIVE, TAPED, Tracked, Value, detached, flags_of, is_symbolic, marks_of
from ..tensor.containers import Part, flatten, outside_holders, unflatten, walk
from ..tensor.marks import TAKEN
from ..tensor.state import Cell, StandIn
from ..tensor.tensor import AnyTensor, Tensor


@dataclass(eq=False)
class _Call:
    """What a layer gave once, and the gradients that have come to the tensors in that."""

    parts: list[Part]
    result: Any = None
    found: dict[Part, AnyTensor] = field(default_factory=dict)

    @property
    def gradient(self) -> Any:
        missing = dict.fromkeys(part for part in self.parts if isinstance(part.item, Tensor))
        return unflatten(self.parts[0], missing | self.found) if self.found else None


class Seen:
    """What `watch` has seen so far, by each layer's path."""

    def __init__(self) -> None:
        self._calls: dict[str, deque[_Call]] = {}

    @property
    def results(self) -> dict[str, Any]:
        """What each layer gave at its last call, with its tape: so a loss may use it."""
        return {path: calls[-1].result for path, calls in self._calls.items()}

    @property
    def gradients(self) -> dict[str, Any]:
        """The gradient of each of those that a backward pass has reached. In a tuple, one that it has not is None."""
        return {path: calls[-1].gradient for path, calls in self._calls.items() if calls[-1].found}

    def calls(self, path: str) -> list[tuple[Any, Any]]:
        """The result and the gradient, or None, of each call of a layer that was kept, the oldest first."""
        return [(call.result, call.gradient) for call in self._calls[path]]


def _matches(path: str, pattern: str) -> bool:
    names, wanted = path.split("."), pattern.split(".")
    return len(names) == len(wanted) and all(map(fnmatchcase, names, wanted))


def _is_copy(module: Module, original: Module) -> bool:
    """Whether it stands for the original, as a model does that is the argument of `grad`."""
    pairs = list(zip(module.parameters().values(), original.parameters().values()))
    has_stand_ins = any(type(own) is StandIn for own, _ in pairs)
    return has_stand_ins and all(own is other or own._stored is detached(other.read()) for own, other in pairs)


class _Watch(Observer):
    """It knows a module by its `vars`, which a jitted one shares with its original."""

    as_written = True
    in_forward_mode = False  # which walks back with cotangents that are no gradients

    def __init__(self, model: object, patterns: tuple[str, ...], keep: int | None) -> None:
        self.seen, self._keep, self._trace = Seen(), keep, trace_in_progress()
        self._modules = {path: one for path, one in walk(model) if isinstance(one, Module)}
        if not self._modules:
            raise TypeError(f"watch takes a module, or a container of them, not {type(model).__name__}")
        self._chosen = [] if patterns else list(self._modules)
        for pattern in patterns:
            if not isinstance(pattern, str):
                raise TypeError(f'watch takes paths such as "blocks.*.norm", not {type(pattern).__name__}')
            if not (found := [path for path in self._modules if _matches(path, pattern)]):
                from difflib import get_close_matches

                near = get_close_matches(pattern, self._modules, cutoff=0)
                raise ValueError(f"no layer has the path {pattern!r}: the nearest are {', '.join(map(repr, near))}")
            self._chosen += found
        self._paths = {id(vars(self._modules[path])): path for path in reversed(self._chosen)}
        self._running: list[tuple[int, bool]] = []  # each module in a call, and whether that is its `forward`

    def layer(self, proceed: Proceed, module: Any, method: str) -> Any:
        paths, call = self._paths, (id(vars(module)), method in ("forward", "__call__"))
        if not self._running or self._running[-1] != call:
            self._paths = paths | self._in_copy(module)
        path = self._paths.get(call[0]) if call[1] and self._running[-1:] != [call] else None
        self._running.append(call)
        try:
            returned = proceed()
        finally:
            self._running.pop()
            self._paths = paths
        return returned if path is None else self._note(path, returned)

    def transform(self, proceed: Proceed, name: str) -> Any:
        outer, self.in_forward_mode = self.in_forward_mode, self.in_forward_mode or name == "jvp"
        try:
            return proceed()
        finally:
            self.in_forward_mode = outer

    def _in_copy(self, module: Module) -> dict[int, str]:
        """The chosen layers in a module, if it is a copy of one of the model's."""
        alike = {path: one for path, one in self._modules.items() if type(one) is type(module)}
        if all(one is not module for one in alike.values()):
            for prefix, original in alike.items():
                if _is_copy(module, original):
                    inside = ((".".join(filter(None, (prefix, path))), one) for path, one in reversed(walk(module)))
                    return {id(vars(one)): path for path, one in inside if path in self._chosen}
        return {}

    def _note(self, path: str, returned: object) -> Any:
        if trace_in_progress() is not self._trace:
            raise JitError(
                f"watch cannot see {path or 'the model'} inside a vmap, or inside a loop or a branch under jit: "
                "put the `with` inside that function, and return what it has seen"
            )
        call = _Call(flatten(returned, outside_holders))
        tapped = {part: self._tapped(call, part) for part in call.parts if _has_gradient(part.item)}
        call.result = unflatten(call.parts[0], tapped) if tapped else returned
        self.seen._calls.setdefault(path, deque(maxlen=self._keep)).append(call)
        return call.result

    def _tapped(self, call: _Call, part: Part) -> AnyTensor:
        """The same tensor, behind an entry of the tape that keeps its cotangent."""
        x: AnyTensor = part.item
        pullback = partial(_keep_cotangent, ref(call), part, self._trace)
        entry = Tracked(detached(x._value), flags_of(x._value) | LIVE, marks_of(x._value), pullback, (x._value,))
        return type(x)(entry, x.shape, x.device)


def _keep_cotangent(kept: Any, part: Part, trace: object, entry: Tracked, cotangent: Value, walk: Any) -> None:
    """It refers to the call weakly: a cycle would keep each step's tape until the next collection."""
    x, value = part.item, detached(cotangent)
    is_here = trace_in_progress() is trace and (trace is not None or not is_symbolic(value))
    is_real = not any(isinstance(one, _Watch) and one.in_forward_mode for one in own_observers())
    if (call := kept()) is not None and is_here and is_real:
        marks = lasting(behind([entry])) | TAKEN
        call.found[part] = Tensor(Tracked(settle(x.device.place(value)), 0, marks), x.shape, x.device)
    if walk.wants(operand := entry.operands[0]):
        walk.send(operand, cotangent, True)


def _has_gradient(item: object) -> bool:
    is_plain = isinstance(item, Tensor) and not isinstance(item, Cell)
    return is_plain and bool(flags_of(item._value) & TAPED) and item._value.dtype in INEXACT  # type: ignore[attr-defined]


@contextmanager
def _watching(observer: _Watch) -> Iterator[Seen]:
    with observer:
        yield observer.seen


def watch(model: object, *paths: str, keep: int | None = 1) -> AbstractContextManager[Seen]:
    """Inside the `with`, note the results of the layers at these paths, or of all, and the gradients that come to them.

    A `*` matches within one name of a path. Of each layer it will `keep` so many calls, or with None all. Inside a
    jitted function it is compiled with the rest; around one, that runs as in `eager`.

    >>> model = nn.Sequential(nn.Linear(2, 3), nn.ReLU(), nn.Linear(3, 1))
    >>> with st.debug.watch(model, "0", "2") as seen:
    ...     _ = model(dev.ones((2,)).trace()).sum().backward()
    >>> seen.results["0"].shape, seen.gradients["2"].tolist()
    ((3,), [1.0])
    """
    return _watching(_Watch(model, paths, keep if keep is None else count_of("keep", keep)))
