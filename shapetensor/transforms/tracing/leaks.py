"""Finding traced values where they must not stay."""

import gc
from types import FrameType, FunctionType, ModuleType
from typing import Any

from ...autodiff.calls import Call
from ...graph.graph import Graph
from ...primitives.values import Node, Tracked, is_symbolic
from ...shapes.varying import Varying
from ...tensor.device import Device
from ...tensor.state import Cell
from ...tensor.tensor import Tensor
from .binding import Compiled

_MOST_SEARCHED = 50_000
_OPAQUE = (type, ModuleType, FrameType, Compiled, Call, Graph, Device, Node, Tracked, Varying)


def referred_to(root: object) -> list[Any]:
    """The objects that one refers to, however indirectly. Of a tensor, those are its value and its shape."""
    found, seen = [root], {id(root)}
    for item in found:
        if issubclass(type(item), Tensor):
            inside = [item._stored if isinstance(item, Cell) else item._value, item.shape]  # type: ignore[attr-defined]
        elif type(item) is FunctionType:
            inside = [item.__closure__, item.__defaults__]
        else:
            inside = [] if issubclass(type(item), _OPAQUE) or len(found) > _MOST_SEARCHED else gc.get_referents(item)
        fresh = {id(one): one for one in inside if id(one) not in seen}
        seen.update(fresh)
        found += fresh.values()
    return found


def holds_symbol(root: object) -> bool:
    """Whether an object refers to a value that exists only in a trace."""
    return any(
        issubclass(type(item), Varying) or (type(item) in (Node, Tracked) and is_symbolic(item))
        for item in referred_to(root)
    )
