"""Which layer, and which line of the user's, each node and each entry of the tape comes from.

Both have a moment on one clock. So they carry nothing, and an observer only notes when each origin takes over.
"""

import sys
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter
from types import FrameType
from typing import Any, NamedTuple

from ..primitives.observers import Observer, Proceed
from ..primitives.values import Node, Tracked, now
from .containers import Holder, paths_by_id

_MOST_SPANS = 1 << 19  # so that a long run under an observer does not fill the memory


class Layer(NamedTuple):
    """A module's dotted path in the outermost that was called, whose class is `model`, and its own class."""

    model: str
    path: str
    kind: str

    def __str__(self) -> str:
        return f"layer {self.path} ({self.kind}) of {self.model}" if self.path else self.model


class Origin(NamedTuple):
    """What was running. All that is made under one that `is_whole` belongs to it: nothing inside has another."""

    layer: Layer | None = None
    operation: str = ""
    file: str = ""
    line: int = 0
    backward: bool = False
    is_whole: bool = False


def is_ours(frame: FrameType) -> bool:
    """Whether a frame runs the library's code."""
    return str(frame.f_globals.get("__name__")).startswith("shapetensor.") or frame.f_code.co_filename == "<jit>"


def users_line() -> tuple[str, int]:
    """The file and the line from which the library was last entered."""
    frame = sys._getframe()
    while frame.f_back is not None and (is_ours(frame) or frame.f_globals.get("__name__") == "contextlib"):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def layer_of(modules: Sequence[object], paths: dict[int, dict[int, str]]) -> Layer:
    """The innermost of some modules that called each other. One that none of the others holds is named by its class.

    `paths` remembers what each holds, by id.
    """
    outermost, *_ = modules
    holder, path = outermost, ""
    for module in modules[1:]:
        for outer, prefix in ((outermost, ""), (holder, path)):
            if id(outer) not in paths:
                paths[id(outer)] = paths_by_id(outer)
            if (own := paths[id(outer)].get(id(module))) is not None:
                holder, path = module, ".".join(filter(None, (prefix, own)))
                break
        else:
            holder, path = module, ".".join(filter(None, (path, f"<{type(module).__name__}>")))
    return Layer(type(outermost).__name__, path, type(holder).__name__)


class Timeline(Observer):
    """`current` is the origin of what is made now, and None for work that is no part of the user's program."""

    def __init__(self) -> None:
        self.current: Origin | None = Origin()
        self._spans: list[tuple[int, Origin | None]] = [(-now(), self.current)]
        self._token = object()
        self._modules: list[object] = []
        self._paths: dict[int, dict[int, str]] = {}

    @property
    def is_inside(self) -> bool:
        """Whether what runs now is a mere step of something."""
        return self.current is None or self.current.is_whole

    def origin_at(self, moment: int) -> Origin | None:
        """That of the node with this `serial`, or of the entry whose `order` is its negative. One call has one."""
        position = bisect_right(self._spans, moment, key=itemgetter(0))
        return self._spans[position - 1][1] if position else None

    def _switch(self, origin: Origin | None) -> None:
        if len(self._spans) == _MOST_SPANS:
            del self._spans[: _MOST_SPANS // 2]
        self._spans.append((-now(), origin))
        self.current = origin

    def within(self, origin: Origin | None, proceed: Proceed) -> Any:
        """Proceed under an origin, and then go back."""
        outer = self.current
        self._switch(origin)
        try:
            return proceed()
        finally:
            self._switch(outer)

    def operation(self, proceed: Proceed, name: str, arguments: Sequence[Any]) -> Any:
        label = type(arguments[0]).__name__ if arguments and isinstance(arguments[0], Holder) else name.strip("_")
        return self._called(proceed, label, is_whole=name != "backward")

    def transform(self, proceed: Proceed, name: str) -> Any:
        return self._called(proceed, name, is_whole=False)

    def _called(self, proceed: Proceed, name: str, is_whole: bool) -> Any:
        if (outer := self.current) is None or outer.is_whole:
            return proceed()
        return self.within(
            Origin(outer.layer, name, *users_line(), outer.backward or name == "backward", is_whole), proceed
        )

    def layer(self, proceed: Proceed, module: Any, method: str) -> Any:
        if self.current is None or (self._modules and self._modules[-1] is module):
            return proceed()
        self._modules.append(module)
        try:
            layer = layer_of(self._modules, self._paths)
            return self.within(Origin(layer, layer.kind, *users_line(), self.current.backward), proceed)
        finally:
            self._modules.pop()
            if not self._modules:
                self._paths.clear()

    def pullback(self, proceed: Proceed, entry: Tracked, walk: Any) -> Any:
        if (outer := self.current) is None or outer.is_whole:
            return proceed()
        # An entry from before the `with` may have a derivative that is kept, in which nothing must be put.
        origin = self.origin_at(-entry.order) or outer._replace(is_whole=True)
        return self.within(origin._replace(backward=True), proceed)

    def rewriting(self, proceed: Proceed) -> Any:
        # An operation may run a graph that was traced for another layer.
        return proceed() if self.current and self.current.is_whole else self._followed(proceed())

    def _followed(self, nodes: Iterable[Node]) -> Iterator[Node]:
        outer = self.current
        is_backward = outer is not None and outer.backward  # as when `remat` computes again
        try:
            for node in nodes:
                origin = self.origin_at(node.serial) or outer
                self._switch(origin and origin._replace(backward=origin.backward or is_backward, is_whole=False))
                yield node
        finally:
            self._switch(outer)

    def body(self, proceed: Proceed, nodes: Sequence[Node]) -> Any:
        return proceed(), self._token, *(self.origin_at(node.serial) for node in nodes if node.primitive)
