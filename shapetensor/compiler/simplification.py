"""Rewriting a graph into a smaller one that is easier to lower."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ..dtypes import FLOATS, HALVES
from ..graph.graph import in_order
from ..primitives import elementwise as op, layout, reductions
from ..primitives.contraction import contract, label_sizes, split_spec
from ..primitives.indexing import gather, scatter, scatter_extreme
from ..primitives.observers import following
from ..primitives.primitive import Kind
from ..primitives.quiet import QUIET
from ..primitives.values import LARGE, Node, NumpyDtype, Operation, Sizes, as_node, leaf
from ..shapes.varying import varies
from .lookups import product_of_rows, sum_of_rows
from .storage import viewed

_LONG_ROW = 32


def is_number(node: Node) -> bool:
    """Whether a simplified node is a constant scalar."""
    return node.array is not None and not node.shape and node.backend is None


def counted(index: Node) -> Node:
    """A constant index that only counts along one axis, as that count, so that a loop sees where it goes."""
    array = index.array
    if array is None or index.dtype.kind != "i" or index.backend is not None or not 1 < index.size < LARGE:
        return index
    if index.size not in index.shape or not np.array_equal(array.ravel(), np.arange(index.size)):
        return index
    return as_node(layout.reshape(layout.counting.node((), {"size": index.size, "dtype": index.dtype}), index.shape))


def simplify(roots: Sequence[Node], variables: Collection[int], shared: Collection[int] = ()) -> list[Node]:
    """Equal values for the roots, with nothing computed twice or in vain.

    `variables` are the ids of the leaves that are read from memory, even where their elements are known. Those
    that are `shared` are the same in every round of a loop.
    """
    builder = _Builder(variables, shared)
    simplified: dict[int, Node] = {}
    for node in following(sorted(in_order(roots), key=lambda node: node.serial)):
        if not node.size:
            new = builder.filled(0, node.dtype, node.shape)
        elif node.primitive is not None:
            operands = [simplified[id(operand)] for operand in node.operands]
            new = builder.rewrite(node.primitive, operands, node.params, node.shape, node.dtype)
        elif id(node) in variables:
            new = builder.apply(layout.reshaped, leaf(node.array.reshape(1)), shape=()) if is_number(node) else node
        elif node.backend is None and (node.size == 1 or not any(node.array.strides)):
            new = builder.filled(node.array.flat[0], node.dtype, node.shape)
        else:
            is_small = node.backend is None and node.size < LARGE  # layers each make their own, such as positions
            key = (node.dtype, node.shape, node.array.strides, node.array.tobytes()) if is_small else id(node.array)
            new = builder.known.setdefault(key, node)
            new = builder.narrowest(new) if is_small and node.dtype in FLOATS else new
        simplified[id(node)] = new
    return [simplified[id(root)] for root in roots]


class _Builder:
    """Makes each distinct node once."""

    def __init__(self, variables: Collection[int], shared: Collection[int]) -> None:
        self.variables, self.shared = variables, shared
        self.known: dict[Any, Node] = {}

    def make(self, primitive: Operation, operands: Sequence[Node], params: dict[str, Any], *result: Any) -> Node:
        key = (primitive, *map(id, operands), *params.items())
        if (node := self.known.get(key)) is None:
            if not result:
                assert primitive.infer is not None
                result = primitive.infer(*operands, **params)
            shape, dtype = result
            node = self.known[key] = Node(primitive, tuple(operands), params, shape, dtype)
        return node

    def apply(self, primitive: Operation, *operands: Node, **params: Any) -> Node:
        assert primitive.infer is not None
        return self.rewrite(primitive, list(operands), params, *primitive.infer(*operands, **params))

    def filled(self, number: Any, dtype: NumpyDtype, shape: Sizes = ()) -> Node:
        array = np.array(number, dtype)
        key = (dtype, array.tobytes())
        if key not in self.known:
            self.known[key] = leaf(array)
        return self.stretch(self.known[key], shape)

    def narrowest(self, node: Node) -> Node:
        """A constant without its repeats. NumPy writes out a small broadcast, which for varying sizes stays one."""
        array = node.array
        for axis in range(array.ndim):
            first = array.take([0], axis)
            if array.tobytes() == first.repeat(array.shape[axis], axis).tobytes():
                array = first
        if array.size == 1:
            return self.filled(array.flat[0], node.dtype, node.shape)
        if array.size == node.size:
            return node
        return self.stretch(self.known.setdefault((id(node), "narrowest"), leaf(array)), node.shape)

    def stretch(self, node: Node, shape: Sizes) -> Node:
        if node.shape == shape:
            return node
        return self.make(layout.stretched, [_unstretched(node)], {"shape": shape})

    def rewrite(
        self, primitive: Operation, operands: list[Node], params: dict[str, Any], shape: Sizes, dtype: NumpyDtype
    ) -> Node:
        if primitive.kind is Kind.ELEMENTWISE:
            return self.stretch(self.elementwise(primitive, [*map(_unstretched, operands)], params, dtype), shape)
        if primitive is layout.size_of and not varies(params["size"]):
            return self.filled(params["size"], dtype)
        if primitive is layout.stretched:
            return self.stretch(operands[0], shape)
        if primitive.kind is Kind.VIEW and is_number(_unstretched(operands[0])):
            return self.stretch(_unstretched(operands[0]), shape)
        if primitive is layout.sliced and (piece := _piece_at(operands[0], params["region"])) is not None:
            return piece
        if primitive is layout.reshaped:
            source = operands[0].operands[0] if operands[0].primitive is layout.reshaped else operands[0]
            return source if source.shape == shape else self.make(primitive, [source], params)
        if (primitive.kind is Kind.REDUCTION or primitive in (contract, gather)) and not operands[0].size:
            return self.filled(primitive is reductions.reduce_product, dtype, shape)
        if primitive.kind is Kind.REDUCTION and operands[0].size == math.prod(shape):
            return self.apply(layout.reshaped, operands[0], shape=shape)
        if primitive in (scatter, scatter_extreme) and not (operands[0].size and operands[1].size):
            return operands[0]
        if primitive is gather or primitive is scatter:
            first = 1 if primitive is gather else 2
            operands = [*operands[:first], *map(self.position, operands[first:])]
        is_sum = primitive is scatter and params["accumulate"] and len(operands) == 3
        if is_sum and (found := sum_of_rows(self, *operands)) is not None:
            return found
        if primitive is contract:
            found = product_of_rows(self, operands[0], operands[1], params["spec"])
            return self.contraction(operands[0], operands[1], **params) if found is None else found
        return self.make(primitive, operands, params, shape, dtype)

    def position(self, index: Node) -> Node:
        if id(index) in self.variables or counted(index) is index:
            return index
        return self.apply(
            layout.reshaped, self.apply(layout.counting, size=index.size, dtype=index.dtype), shape=index.shape
        )

    def elementwise(
        self, primitive: Operation, operands: list[Node], params: dict[str, Any], dtype: NumpyDtype
    ) -> Node:
        if all(map(is_number, operands)):
            number = QUIET.copy().run(primitive.kernel, *(operand.array for operand in operands), **params)
            return self.filled(number, dtype)
        numbers = [operand.array.item() if is_number(operand) else None for operand in operands]
        if primitive is op.select and numbers[0] is not None:
            return operands[1 if numbers[0] else 2]
        if primitive is op.convert and operands[0].dtype == dtype:
            return operands[0]
        if primitive is op.convert and dtype in FLOATS and _is_widening(operands[0]):
            return self.elementwise(primitive, [*operands[0].operands], params, dtype)
        if primitive is op.divide and dtype in FLOATS and numbers[1] and _has_exact_inverse(numbers[1], dtype):
            return self.elementwise(op.multiply, [operands[0], self.filled(1 / numbers[1], dtype)], {}, dtype)
        if primitive is op.chain or primitive is op.multiply:
            if 1 in numbers:
                return operands[1 - numbers.index(1)]
            if any(number and abs(number) < math.inf for number in numbers):
                primitive = op.multiply
        return self.make(primitive, operands, params)

    def narrowed(self, node: Node) -> Node:
        """The same numbers in the dtype that they were widened from, if they have only been moved since."""
        if _is_widening(node):
            return node.operands[0]
        primitive = node.primitive
        is_joined = primitive is layout.assemble and not node.params["overlap"]
        if primitive is None or not (is_joined or primitive.kind is Kind.VIEW or primitive is layout.row_major):
            return node
        moved = [*map(self.narrowed, node.operands if is_joined else node.operands[:1])]
        if len({one.dtype for one in moved}) != 1 or moved[0].dtype == node.dtype:
            return node
        return self.make(primitive, [*moved, *node.operands[len(moved) :]], node.params)

    def contraction(self, first: Node, second: Node, spec: str, lower: str = "") -> Node:
        if first.dtype in HALVES:
            wide = (self.apply(op.convert, operand, dtype=op.F32) for operand in (first, second))
            return self.apply(op.convert, self.apply(contract, *wide, spec=spec), dtype=first.dtype)
        left, right, result = split_spec(spec)
        sizes = label_sizes(first, second, spec)
        inner = "".join(label for label in left if label not in result)
        groups = (set(left) - set(right), set(right) - set(left), set(inner))
        is_reused = all(any(sizes[label] > 1 for label in group) for group in groups)
        narrow = [self.narrowed(first), self.narrowed(second)]
        # A loop lays a shared matrix out once, and a tile of one row then keeps up with the cache.
        is_laid_out = not is_reused and any(
            id(viewed(operand)) in self.shared
            and len(own) == 1
            and min(sizes[min(own)], math.prod(map(sizes.__getitem__, inner))) >= _LONG_ROW
            for operand, own in zip(narrow, groups)
        )
        if first.dtype in FLOATS and (is_reused or is_laid_out):
            return self.make(contract, narrow, {"spec": spec, "dtype": first.dtype, "lower": lower})

        # No element is used twice within a tile, so this is a plain sum of products, which fuses.
        def aligned(operand: Node, labels: str) -> Node:
            order = tuple(labels.index(label) for label in result + inner if label in labels)
            shape = tuple(sizes[label] if label in labels else 1 for label in result + inner)
            return self.apply(layout.reshaped, self.apply(layout.permuted, operand, order=order), shape=shape)

        products = self.apply(op.multiply, aligned(first, left), aligned(second, right))
        return self.apply(reductions.reduce_sum, products, axes=tuple(range(len(result), products.ndim)), keep=False)


def _is_widening(node: Node) -> bool:
    """Whether the node is half precision or 8-bit integers, as floats that hold them exactly."""
    if node.primitive is not op.convert or node.dtype not in FLOATS:
        return False
    source = node.operands[0].dtype
    return (source.kind in "iu" and source.itemsize == 1) or (source in HALVES and node.dtype.itemsize > 2)


def _unstretched(node: Node) -> Node:
    return node.operands[0] if node.primitive is layout.stretched and node.size else node


def _piece_at(node: Node, region: layout.Region) -> Node | None:
    """What was put in exactly this region, if the node was assembled from pieces."""
    if node.primitive is not layout.assemble or node.params["overlap"] or region not in node.params["regions"]:
        return None
    return node.operands[node.params["regions"].index(region)]  # type: ignore[no-any-return]


def _has_exact_inverse(number: float, dtype: NumpyDtype) -> bool:
    fraction, exponent = math.frexp(abs(number))
    return fraction == 0.5 and abs(exponent) < (14 if dtype in HALVES else 126)
