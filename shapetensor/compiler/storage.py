"""Choosing which nodes are written to memory. The others are computed inside the loops that use them."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ..dtypes import COMPLEXES
from ..primitives import elementwise as op, layout
from ..primitives.contraction import contract
from ..primitives.indexing import gather, scatter
from ..primitives.primitive import Kind
from ..primitives.values import LARGE, Node
from .costs import cost_of

_PARTS = (op.real_part, op.imaginary_part, op.make_complex)
_CHEAP = 4  # operations that cost less to repeat than to store and load
_LONGEST_FORMULA = 96


def is_called(node: Node) -> bool:
    """Whether the node is run by its own kernel: what is external, and complex work that was not split."""
    primitive = node.primitive
    if primitive is None or primitive.kind is Kind.VIEW or primitive is gather or primitive in _PARTS:
        return False
    return primitive.kind is Kind.EXTERNAL or any(one.dtype in COMPLEXES for one in (node, *node.operands))


def is_inlinable(node: Node) -> bool:
    """Whether any one element of the node can be computed on its own."""
    primitive = node.primitive
    if primitive is None or is_called(node):
        return False
    return primitive.kind in (Kind.ELEMENTWISE, Kind.VIEW) or primitive in (gather, layout.counting, layout.size_of)


def viewed(node: Node) -> Node:
    """The node whose elements a chain of views shows."""
    while node.primitive is not None and node.primitive.kind is Kind.VIEW:
        node = node.operands[0]
    return node


def _read(node: Node) -> Sequence[Node]:
    """The operands whose elements a node needs: `fresh` only waits for its second."""
    return node.operands[:1] if node.primitive is layout.fresh else node.operands


class _Formula(NamedTuple):
    """What computing a node inline takes."""

    cost: int
    depth: int
    reads: frozenset[int]  # stored nodes about as large as this one


class _Early:
    """Finds formulas that are best computed long before they are used, as an activation's slope is.

    Time is counted in products: a node is ready after the most that lie on any path to it.
    """

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes = {id(node): node for node in nodes}
        self._ready: dict[int, int] = {}
        self._last_use: dict[int, int] = {}
        for node in nodes:
            ready = max((self._ready[id(operand)] for operand in node.operands), default=0)
            self._ready[id(node)] = ready + (node.primitive is contract)
            for operand in _read(node):
                while True:  # a use of a view is a use of what it shows
                    self._last_use[id(operand)] = max(self._last_use.get(id(operand), 0), ready)
                    if operand.primitive is None or operand.primitive.kind is not Kind.VIEW:
                        break
                    operand = operand.operands[0]

    def keeps_less(self, node: Node, reads: set[int]) -> bool:
        """Whether the node waits to be used, and is smaller than the arrays that would be kept for it alone."""
        ready = self._ready[id(node)]
        if self._last_use.get(id(node), 0) <= ready:
            return False
        freed = [self._nodes[key] for key in reads if self._last_use[key] <= ready]
        kept = sum(one.size * one.dtype.itemsize for one in freed if one.primitive)
        return kept > node.size * node.dtype.itemsize and node.size >= LARGE


def scatters_in_place(
    nodes: Sequence[Node], roots: Sequence[Node], carries: Sequence[Node]
) -> tuple[set[int], list[Node]]:
    """What lets a round write to a few places of a carry without copying it.

    That is the ids of the scatters that only another scatter needs, which can go on in their buffers; and the
    updates and indices, which are stored first, since they may read the old elements.
    """
    tables, early, continued = set(map(id, carries)), list[Node](), set[int]()
    scatters = [node for node in nodes if node.primitive is scatter] if carries else []
    uses = Counter(map(id, [*roots, *(one for node in nodes for one in node.operands)] if scatters else []))
    for node in scatters:
        table, *others = node.operands
        if id(table) in tables and 4 * others[0].size <= table.size:
            tables.add(id(node))
            early += others
            if table.primitive is scatter and uses[id(table)] == 1:
                continued.add(id(table))
    return continued, early


def choose_stored(nodes: Sequence[Node], roots: Sequence[Node]) -> set[int]:
    """The ids of the nodes that get a buffer, given all nodes in order."""
    required = {id(viewed(root)) for root in roots}
    for node in nodes:
        if not is_inlinable(node):
            required.add(id(node))
            if node.primitive in (contract, layout.row_major) or is_called(node):
                required.update(id(viewed(operand)) for operand in node.operands)
        elif node.primitive is layout.fresh:
            required.add(id(viewed(node.operands[1])))
    shared, repeated = _find_reuse(nodes, required)

    early = _Early(nodes)
    stored = set(required)
    formulas: dict[int, _Formula] = {}
    for node in nodes:
        key = id(node)
        if key in required:
            continue
        assert node.primitive is not None
        cost, depth, reads = cost_of(node.primitive.name), 0, set[int]()
        for operand in {id(operand): operand for operand in _read(node)}.values():
            formula = _Formula(0, 0, frozenset([id(operand)])) if id(operand) in stored else formulas[id(operand)]
            cost, depth = min(cost + formula.cost, 1 << 20), max(depth, formula.depth + 1)
            if node.primitive.kind is Kind.VIEW or not _is_spread(operand, node):
                reads |= formula.reads
        formulas[key] = _Formula(cost, depth, frozenset(reads))
        # Repeating a formula pays only if it reads one array, and one that is kept in any case.
        cheap = cost <= _CHEAP and len(reads) <= 1 and (reads <= shared or key not in shared)
        reused = (key in shared or key in repeated) and node.primitive.kind is not Kind.VIEW
        if (
            depth > _LONGEST_FORMULA
            or (reused and cost and not (cheap and key not in repeated))
            or (cost and node.primitive.kind is not Kind.VIEW and early.keeps_less(node, reads))
        ):
            stored.add(key)
    return stored


def _is_spread(operand: Node, node: Node) -> bool:
    """Whether an operand is smaller than the node that reads it."""
    if node.primitive is gather:
        return operand is not node.operands[0]
    return operand.size < node.size


def _find_reuse(nodes: Sequence[Node], required: set[int]) -> tuple[set[int], set[int]]:
    """The nodes that several loop nests use, and those whose elements one nest uses many times over."""
    owners: dict[int, set[int]] = {}
    shared: set[int] = {id(node) for node in nodes if node.primitive is None}
    repeated: set[int] = set()
    for node in reversed(nodes):
        key = id(node)
        mine = owners.pop(key, set())
        if len(mine) > 1:
            shared.add(key)
        is_view = node.primitive is not None and node.primitive.kind is Kind.VIEW
        if key in required or not (is_view or (len(mine) == 1 and key not in repeated)):
            mine = {key}
        for place, operand in enumerate(_read(node)):
            theirs = owners.setdefault(id(operand), set())
            if node.primitive is layout.assemble:
                theirs.add(hash((key, place)))  # each piece has a nest of its own
            elif len(theirs) < 2:
                theirs |= mine
            if (operand.primitive and is_inlinable(node) and node.size > operand.size) or (is_view and key in repeated):
                repeated.add(id(operand))
    return shared, repeated
