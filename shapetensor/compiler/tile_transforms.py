"""Lowering `mix`: each iteration reads a whole tile, transforms it in registers and writes it."""

from itertools import product

from ..primitives.values import Node
from .formulas import Body, Memory, write_body
from .ir import Kernel, Store, View, spaced_view
from .positions import Index, Linear


def lower_mix(memory: Memory, node: Node) -> tuple[View, Kernel]:
    """Where the node is stored, and the nest that writes it."""
    (source,), matrix, axes = node.operands, node.params["matrix"], node.params["axes"]
    # Mixed axes that are not neighbours, or one that shrinks, are about to merge with others: they leave no gaps.
    is_merged = axes[-1] - axes[0] >= len(axes) if axes[1:] else len(matrix) < len(matrix[0])
    view = spaced_view(node.shape, node.dtype, range(node.ndim), () if is_merged else axes[-1:])
    stores: list[Store] = []

    def write(body: Body) -> list[int]:
        def index(place: tuple[int, ...]) -> Index:
            return tuple(Linear(place[axes.index(axis)]) if axis in axes else at for axis, at in enumerate(body.index))

        def combination(terms: list[tuple[float, int]]) -> int:
            total = None
            for factor, term in sorted((pair for pair in terms if pair[0]), key=lambda pair: pair[0] != 1):
                constant = body.add("constant", node.dtype, (), node.dtype.type(factor))
                if total is None:
                    total = term if factor == 1 else body.add("multiply", node.dtype, (term, constant))
                else:
                    total = body.add("multiply_add", node.dtype, (term, constant, total))
            assert total is not None
            return total

        tile = {place: body.value(source, index(place)) for place in product(range(len(matrix[0])), repeat=len(axes))}
        for _ in axes:  # each round mixes the last axis of the tile, and makes it the first
            tile = {
                (number, *rest): combination([(factor, tile[*rest, along]) for along, factor in enumerate(row)])
                for rest in dict.fromkeys(place[:-1] for place in tile)
                for number, row in enumerate(matrix)
            }
        stores[:] = [Store(body.element(view, index(place)), value) for place, value in tile.items()]
        return []

    domain = tuple(1 if axis in axes else size for axis, size in enumerate(node.shape))
    return view, write_body(memory, domain, write).streaming(stores)
