"""Calling a compound operation: what a trace remembers of the call, and what eager code keeps for its derivative."""

import sys
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

from ..compiler.expand import better_form
from ..compiler.storage import viewed
from ..compounds.compound import Compound, Origin
from ..devices.evaluation import settle_all
from ..graph.tracer import CONTEXT
from ..primitives.primitive import passes_on
from ..primitives.values import TAPED, Node, Value, detached, flags_of
from .containers import Holder, paths_by_id

# For each trace, and each module in it by id: the paths of what it holds, by id.
_PATHS: WeakKeyDictionary[object, dict[int, dict[int, str]]] = WeakKeyDictionary()


@passes_on
def apply(compound: Compound, /, *operands: Value, **params: Any) -> Any:
    """The compound's results. Outside a trace, what its derivative will read is computed once, along with them."""
    if CONTEXT.capture is not None:
        return compound(*operands, origin=_origin(_PATHS.setdefault(CONTEXT.capture, {})), **params)
    results = compound(*operands, **params)
    if type(results) is not tuple or not flags_of(results[0]) & TAPED:
        return results
    nodes = (node for node in map(detached, operands) if type(node) is Node)
    settle_all([node for node in nodes if viewed(node).array is None])
    # Another form does not make the by-products, and neither does its derivative read them.
    return results if better_form(compound, operands, params) else settle_all(results)


def _origin(paths: dict[int, dict[int, str]]) -> Origin:
    """Where the call comes from, as the stack shows: so layers do nothing for it when they run eagerly."""
    frame: FrameType | None = sys._getframe()
    modules, lines = [], []
    while frame is not None:
        if not str(frame.f_globals.get("__name__")).startswith("shapetensor."):
            lines.append((frame.f_code.co_filename, frame.f_lineno))
        elif isinstance(owner := frame.f_locals.get("self"), Holder):
            modules.append(owner)
        frame = frame.f_back
    for outer in reversed(modules):
        if id(outer) not in paths:
            paths[id(outer)] = paths_by_id(outer)
        if id(modules[0]) in paths[id(outer)]:
            return Origin(paths[id(outer)][id(modules[0])], *lines[0])
    return Origin("", *lines[0])
