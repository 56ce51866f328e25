"""Work on rows that are looked up in a table, done once for each row that differs.

Few rows of a large table are used, and each row of a small one is used many times.
"""

from typing import Any, Protocol

from ..dtypes import FLOATS, HALVES
from ..primitives import elementwise as op, layout
from ..primitives.contraction import contract, split_spec
from ..primitives.indexing import INDEX, gather, scatter
from ..primitives.values import Node, NumpyDtype, Operation, Sizes
from ..shapes.varying import assumed, typical
from .storage import viewed

_LARGE_TABLE = 1 << 21  # elements
_WIDE_ROW = 16
_MANY = 4  # times as many rows as look-ups, or the other way round


class Builder(Protocol):
    """What makes simplified nodes, each distinct one once."""

    def apply(self, primitive: Operation, *operands: Node, **params: Any) -> Node: ...

    def filled(self, number: Any, dtype: NumpyDtype, shape: Sizes = ()) -> Node: ...


def product_of_rows(builder: Builder, first: Node, second: Node, spec: str) -> Node | None:
    """A product with a small table in place of rows that are looked up in it, if it has those."""
    left, right, result = split_spec(spec)
    for rows, own, other, theirs in ((first, left, second, right), (second, right, first, left)):
        found = _looked_up(builder, rows) if viewed(rows).primitive is gather else None
        if found is None or not _is_small(*found):
            continue
        table, index = found
        short = own[0] + own[-1]
        if len(theirs) == 2 and own[-1] in theirs and result == own[:-1] + theirs.replace(own[-1], ""):
            product = builder.apply(contract, table, other, spec=f"{short},{theirs}->{own[0]}{result[-1]}")
            return builder.apply(gather, product, index)
        if own[:-1] == theirs[:-1] and own != theirs and set(result) == {own[-1], theirs[-1]}:
            operands = _only_used(builder, table, index), _summed(builder, other, index, table.shape[0])
            return builder.apply(contract, *operands, spec=f"{short},{own[0]}{theirs[-1]}->{result}")
    return None


def sum_of_rows(builder: Builder, table: Node, updates: Node, index: Node) -> Node | None:
    """A better form of rows that are added to a table, as an embedding's gradient is, if there is one."""
    if table.dtype not in FLOATS or table is not builder.filled(0, table.dtype, table.shape):
        return None
    if typical(table.size) >= max(_LARGE_TABLE, _WIDE_ROW * typical(table.shape[0]), _MANY * typical(updates.size)):
        return _sparse(builder, table, updates, index)
    if viewed(updates).primitive is not contract or not _is_small(table, index):
        return None
    product, index = _behind_views(builder, updates, index)
    if product.primitive is not contract or any(one.dtype != table.dtype for one in product.operands):
        return None
    *terms, result = split_spec(product.params["spec"])
    for side, (own, theirs) in enumerate((terms, terms[::-1])):
        if own[:-1] == result[:-1] and own != result and set(theirs) == {own[-1], result[-1]}:
            operands = _summed(builder, product.operands[side], index, table.shape[0]), product.operands[1 - side]
            sums = builder.apply(contract, *operands, spec=f"{own[0]}{own[-1]},{theirs}->{own[0]}{result[-1]}")
            return _only_used(builder, sums, index)
    return None


def _sparse(builder: Builder, table: Node, updates: Node, index: Node) -> Node:
    """A look-up among the rows that get an update, and a blank one: what reads it needs no whole table."""
    numbers = builder.apply(layout.counting, size=index.size, dtype=INDEX)
    numbers = builder.apply(
        layout.reshaped, builder.apply(op.add, numbers, builder.filled(1, INDEX)), shape=index.shape
    )
    places = builder.apply(scatter, builder.filled(0, INDEX, table.shape[:1]), numbers, index, accumulate=False)
    rows = _summed(builder, updates, builder.apply(gather, places, index), index.size + 1, table.shape[1:])
    return builder.apply(gather, rows, places)


def _is_small(table: Node, index: Node) -> bool:
    is_wide = table.ndim == 2 and assumed(table.shape[1], 0) >= _WIDE_ROW and table.dtype in FLOATS - HALVES
    return is_wide and index.ndim > 0 and index.size >= _MANY * table.shape[0]


def _keeps_rows(node: Node) -> bool:
    """Whether a node is a view that only moves whole rows."""
    if node.primitive is layout.permuted:
        return bool(node.params["order"][-1] == node.ndim - 1)
    return node.primitive is layout.reshaped and node.shape[-1:] == node.operands[0].shape[-1:]


def _looked_up(builder: Builder, rows: Node) -> tuple[Node, Node] | None:
    """The matrix and the index that give these rows."""
    if rows.primitive is gather:
        table, index, *others = rows.operands
        return (table, index) if table.ndim == 2 and not others else None
    if not _keeps_rows(rows) or (found := _looked_up(builder, rows.operands[0])) is None:
        return None
    assert rows.primitive is not None
    return found[0], builder.apply(rows.primitive, found[1], **{key: one[:-1] for key, one in rows.params.items()})


def _behind_views(builder: Builder, rows: Node, index: Node) -> tuple[Node, Node]:
    """The rows as they were before views moved them, each with its own index."""
    while _keeps_rows(rows):
        if rows.primitive is layout.permuted:
            index = builder.apply(
                layout.permuted, index, order=tuple(map(rows.params["order"].index, range(index.ndim)))
            )
        else:
            index = builder.apply(layout.reshaped, index, shape=rows.operands[0].shape[:-1])
        rows = rows.operands[0]
    return rows, index


def _summed(builder: Builder, rows: Node, index: Node, count: int, row: Sizes | None = None) -> Node:
    """For each of so many values of the index, the sum of its rows."""
    zeros = builder.filled(0, rows.dtype, (count, *(rows.shape[-1:] if row is None else row)))
    return builder.apply(scatter, zeros, rows, index, accumulate=True)


def _only_used(builder: Builder, table: Node, index: Node) -> Node:
    """Zeros in the rows that the index does not name, whose infinities must reach nothing."""
    flags = builder.filled(False, op.BOOL, table.shape[:1]), builder.filled(True, op.BOOL, index.shape)
    used = builder.apply(scatter, *flags, index, accumulate=False)
    used = builder.apply(layout.reshaped, used, shape=(table.shape[0], 1))
    return builder.apply(op.select, used, table, builder.filled(0, table.dtype))
