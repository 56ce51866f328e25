"""What the passes made of a graph, kept in the cache folder for the next process that has an equal one."""

from collections.abc import Callable
from contextlib import suppress
from itertools import count
from operator import attrgetter
from typing import Any, TypeVar

from ...graph.graph import Graph
from ...primitives.layout import compact
from ...primitives.observers import follows_kernels
from ...primitives.primitive import Primitive
from ...primitives.values import LARGE, Array
from .. import cache
from .records import NotRecordable, from_text, to_text

Lowered = TypeVar("Lowered")

# Eager code has a plan for each shape. A process that keeps meeting new ones would only lose time by writing them.
_MOST_EAGER_PLANS = 256
_eager_plans = count()


def kept(lower: Callable[..., Lowered], graph: Graph, *settings: object) -> Lowered:
    """`lower(graph, *settings)`, or an equal result that refers to this graph's primitives and constants."""
    if (place := cache.folder()) is None or follows_kernels() or graph.example:
        return lower(graph, *settings)
    outline = _Outline()
    try:
        key = cache.key_of("plan", to_text((outline.of_graph(graph), settings)))
    except NotRecordable:
        key = None
    if key and (entry := cache.fetch(place, key)):
        found: Lowered = from_text(entry.payload, outline.given)
        return found
    found = lower(graph, *settings)
    if key and (graph.specialize or next(_eager_plans) < _MOST_EAGER_PLANS):
        with suppress(NotRecordable):
            cache.store(place, cache.Entry([key], to_text(found, outline.given).encode()))
    return found


class _Outline:
    """All that the passes can see of a graph, as plain data. What a result may refer to is collected in `given`."""

    def __init__(self) -> None:
        self.given: list[object] = []
        self._numbers: dict[int, int] = {}

    def of_graph(self, graph: Graph) -> Any:
        nodes = sorted([*graph.arguments, *graph.nodes()], key=attrgetter("serial"))
        number_of = dict(zip(map(id, nodes), count())).__getitem__
        arguments, lines, details = set(map(id, graph.arguments)), [], list[Any]()
        for node in nodes:
            operands = () if id(node) in arguments else node.operands
            lines.append(repr((self._of(node.primitive), *map(number_of, map(id, operands)))))
            params = {key: self._of(one) for key, one in node.params.items()}
            array = None if node.array is None else self._of_array(node.array)
            details += node.shape, node.dtype, params or None, array, node.backend
        ends = graph.inputs, graph.outputs, graph.states, [state for state, _ in graph.updates], graph.roots
        lines += (repr([*map(number_of, map(id, group))]) for group in ends)
        return self._number(graph), graph.specialize, "".join(lines), details

    def _of(self, item: object) -> Any:
        if isinstance(item, Primitive):
            return item.name, self._number(item)
        return self.of_graph(item) if type(item) is Graph else item

    def _of_array(self, array: Array) -> Any:
        """The passes do not look inside a large constant, unless it repeats one number."""
        elements = compact(array)
        return self._number(array), array.strides, elements.tobytes().hex() if elements.size < LARGE else None

    def _number(self, item: object) -> int:
        if id(item) not in self._numbers:
            self._numbers[id(item)] = len(self.given)
            self.given.append(item)
        return self._numbers[id(item)]
