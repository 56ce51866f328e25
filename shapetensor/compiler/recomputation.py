"""Computing cheap formulas again where they are next needed, long after the cache has lost them.

A norm and its activation leave several arrays for the backward pass, which are all formulas of one. Only that is kept.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from ..dtypes import FLOATS
from ..graph.graph import in_order
from ..primitives import layout
from ..primitives.observers import following
from ..primitives.primitive import Kind
from ..primitives.values import LARGE, Node
from ..shapes.varying import typical
from .costs import cost_of
from .storage import is_inlinable, viewed

_LONG_WAIT = 8 << 20  # bytes that are written meanwhile
_MOST_COST = 48


class _Wait(NamedTuple):
    """The formulas of a `source` that were made before position `end`, which are made anew `after` another node."""

    source: Node
    end: int
    after: Node


def recomputed(roots: Sequence[Node]) -> list[Node]:
    """Equal values for the roots, bit for bit."""
    nodes = sorted(in_order(roots), key=lambda node: node.serial)
    families = _Families(nodes)
    waits = {key: found for key in families.uses if (found := families.waits(key))}
    if not waits:
        return list(roots)
    new: dict[int, Node] = {}
    copies: dict[tuple[int, int, bool], Node] = {}

    def again(node: Node, wait: _Wait, is_stored: bool) -> Node:
        """What must be stored has a copy of its own, so that the rest stays inside the loops that use it."""
        if families.sources.get(id(node)) is not wait.source:
            return new[id(node)]
        if (key := (id(node), wait.end, is_stored)) not in copies:
            copy = new[id(node)]
            if node is not wait.source:
                copy = node.with_operands(
                    [again(one, wait, is_stored or not is_inlinable(node)) for one in node.operands]
                )
            if node is wait.source or node.primitive is layout.row_major:  # which may need no step that could wait
                copy = Node(layout.fresh, (copy, new[id(wait.after)]), {}, node.shape, node.dtype)
            copies[key] = copy
        return copies[key]

    for position, node in enumerate(following(nodes)):
        operands = []
        for one in node.operands:
            own = waits.get(id(families.sources.get(id(one))), ())
            wait = next((wait for wait in reversed(own) if families.positions[id(one)] < wait.end <= position), None)
            operands.append(again(one, wait, not is_inlinable(node)) if wait else new[id(one)])
        new[id(node)] = node.with_operands(operands)
    return [new[id(root)] for root in roots]


def _bytes(node: Node) -> int:
    return typical(node.size) * node.dtype.itemsize


def _has_table(node: Node) -> bool:
    """Whether a formula broadcasts a matrix, such as positions' embeddings. Inside a sum down the batch that would cut
    the loops, and so the runs, which nothing may change that is chosen for `typical` sizes.
    """
    if node.primitive is None or node.primitive.kind is not Kind.ELEMENTWISE:
        return False
    own, *ranks = (sum(size != 1 for size in one.shape) for one in (node, *node.operands))
    return any(1 < rank < own and one.shape[-1] != 1 for one, rank in zip(node.operands, ranks))


class _Families:
    """Each large node's source: the one large array that it is a formula, a view or a padding of, or else itself."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes, self.positions = nodes, {id(node): position for position, node in enumerate(nodes)}
        self.sources: dict[int, Node] = {}
        self.uses: dict[int, list[tuple[int, Node]]] = defaultdict(list)  # by source: a user's position, and what of
        self._stored = [position for position, one in enumerate(nodes) if one.primitive and not is_inlinable(one)]
        self._written = [0]  # the bytes of the sources before each position
        self._with_tables: set[int] = set()
        for position, node in enumerate(nodes):
            known = [one for one in node.operands if id(one) in self.sources]
            for one in known:
                self.uses[id(self.sources[id(one)])].append((position, one))
            source = self._source(node, known)
            if source is not None:
                self.sources[id(node)] = source
                # A formula of overlapping windows reads a stored array, whether or not that is made anew.
                if typical(node.size) <= typical(source.size) and _has_table(node):
                    self._with_tables.add(id(source))
            self._written.append(self._written[-1] + (_bytes(node) if source is node and node.primitive else 0))

    def _source(self, node: Node, known: list[Node]) -> Node | None:
        primitive = node.primitive
        if typical(node.size) < LARGE or primitive is layout.stretched:
            return None
        if primitive is None or primitive is layout.fresh:
            return node
        is_formula = primitive.kind in (Kind.ELEMENTWISE, Kind.VIEW) or primitive in (layout.assemble, layout.row_major)
        large = {id(source := self.sources[id(one)]): source for one in known if 8 * _bytes(one) > _bytes(node) // 4}
        return next(iter(large.values())) if is_formula and len(large) == 1 else node

    def waits(self, key: int) -> list[_Wait]:
        """Where it pays to keep only this source."""
        uses, source, found = self.uses[key], self._nodes[self.positions[key]], list[_Wait]()
        if source.primitive is None or source.dtype not in FLOATS or key in self._with_tables:
            return found
        for number, ((start, _), (end, _)) in enumerate(pairwise(uses), 1):
            if self._written[end] - self._written[start + 1] >= _LONG_WAIT and self._pays(source, uses[number:], end):
                first, last = bisect_right(self._stored, start), bisect_left(self._stored, end)
                found += [_Wait(source, end, self._nodes[self._stored[(first + last) // 2]])] if first < last else []
        return found

    def _pays(self, source: Node, later: list[tuple[int, Node]], end: int) -> bool:
        kept: dict[int, int] = {}
        needed = [one for _, one in later if self.positions[id(one)] < end]
        for position, one in later:
            if self.positions[id(one)] < end:  # of what is only compared, a mask would be kept
                size = min(_bytes(shown := viewed(one)), typical(shown.size) * self._nodes[position].dtype.itemsize)
                kept[id(shown)] = max(size, kept.get(id(shown), 0))
        repeated: dict[int, Node] = {}
        while needed:
            if (one := needed.pop()) is not source and id(one) not in repeated:
                repeated[id(one)] = one
                needed += [operand for operand in one.operands if self.sources.get(id(operand)) is source]
        cost = sum(cost_of(one.primitive.name) * typical(one.size) for one in repeated.values() if one.primitive)
        return 4 * sum(kept.values()) >= 7 * _bytes(source) and cost <= _MOST_COST * typical(source.size)
