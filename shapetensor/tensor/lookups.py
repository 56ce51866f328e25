"""Where a jitted function indexes by tensors. Its program reports only an index and the size of an axis."""

import re
import sys
from collections.abc import Callable
from types import FrameType
from typing import TypeVar

from ..graph.tracer import CONTEXT
from .containers import Holder
from .origins import is_ours, layer_of, users_line
from .tracebacks import is_from_program

Result = TypeVar("Result")

_MOST_PLACES = 4
_SIZE = re.compile(r"is out of range for an axis of size (\d+)$")


def note_lookup(size: object) -> None:
    """While `jit` traces, remember who is checking indices against an axis of this size."""
    if CONTEXT.lookups is None:
        return
    frame: FrameType | None = sys._getframe()
    modules: list[object] = []
    while frame is not None:
        owner = frame.f_locals.get("self") if frame.f_code.co_name == "call" and is_ours(frame) else None
        if isinstance(owner, Holder) and not (modules and modules[0] is owner):
            modules.insert(0, owner)
        frame = frame.f_back
    CONTEXT.lookups.append((size if type(size) is int else None, modules, *users_line()))


class Lookups:
    """Those of one function's traces, each with its axis's size, or None if that varies."""

    def __init__(self) -> None:
        self._places: dict[tuple[int | None, str], None] = {}

    def during(self, tracing: Callable[[], Result]) -> Result:
        """Trace. Layers get their paths only afterwards, since `jit` would take that search for the function's."""
        outer, CONTEXT.lookups = CONTEXT.lookups, []
        try:
            traced, paths = tracing(), dict[int, dict[int, str]]()
            for size, modules, file, line in CONTEXT.lookups:
                layer = f"in {layer_of(modules, paths)}, " if modules else ""
                self._places[size, f"{layer}at {file}:{line}"] = None
            return traced
        finally:
            CONTEXT.lookups = outer

    def explain(self, error: Exception) -> None:
        """Add to an `IndexError` of a program the places that it may come from."""
        if type(error) is IndexError and is_from_program(error) and (found := _SIZE.search(str(error))):
            places = [place for own, place in self._places if own in (int(found[1]), None)][:_MOST_PLACES]
            error.args = ("\n".join([str(error), *places[:1], *(f"or {place}" for place in places[1:])]),)
