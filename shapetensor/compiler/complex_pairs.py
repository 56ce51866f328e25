"""Complex arithmetic as real arithmetic, so that a backend with no complex type can fuse it."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ..dtypes import COMPLEXES
from ..graph.graph import in_order
from ..primitives import elementwise as op
from ..primitives.contraction import contract
from ..primitives.elementwise import where
from ..primitives.indexing import gather, scatter
from ..primitives.layout import assemble, stretched
from ..primitives.observers import following
from ..primitives.primitive import Kind
from ..primitives.reductions import reduce_sum
from ..primitives.values import Node, NumpyDtype, Operation, Value, as_node, leaf

Pair: TypeAlias = tuple[Value, Value]  # the real and the imaginary part


def split_complex(roots: list[Node]) -> list[Node]:
    """The same values, computed on real and imaginary parts wherever that is simple and safe.

    What stays complex is a leaf, an external node, or one of the rarer functions such as a power. Their
    parts are read with `real_part` and `imaginary_part`, and they and the roots are fed by `make_complex`.
    A node with nothing complex behind it is kept as it is.
    """
    nodes = in_order(roots)
    if not any(node.dtype in COMPLEXES for node in nodes):
        return roots
    wholes: dict[int, Node] = {}
    pairs: dict[int, Pair] = {}

    def whole(node: Node) -> Node:
        if id(node) not in wholes:
            wholes[id(node)] = as_node(op.make_complex(*pairs[id(node)]))
        return wholes[id(node)]

    def split(node: Node) -> Pair | Node:
        if node.dtype not in COMPLEXES:
            return whole(node)
        if id(node) not in pairs:
            pairs[id(node)] = _parts(whole(node))
        return pairs[id(node)]

    for node in following(nodes):
        if (formula := _formula(node)) is None:
            wholes[id(node)] = _with_operands(node, tuple(map(whole, node.operands)))
        elif node.dtype in COMPLEXES:
            real, imaginary = formula(*map(split, node.operands), **node.params)
            pairs[id(node)] = _stretched(real, node), _stretched(imaginary, node)
        else:
            wholes[id(node)] = formula(*map(split, node.operands), **node.params)
    return list(map(whole, roots))


def _formula(node: Node) -> Callable[..., Any] | None:
    """The node's operation on pairs, if it touches complex numbers and has one."""
    primitive = node.primitive
    if primitive is None or not any(one.dtype in COMPLEXES for one in (node, *node.operands)):
        return None
    if primitive.kind is Kind.VIEW or primitive in _LINEAR:
        return lambda *operands, **params: tuple(
            primitive.node([one[part] if type(one) is tuple else one for one in operands], params) for part in (0, 1)
        )
    return _FORMULAS.get(primitive)


def _with_operands(node: Node, operands: tuple[Node, ...]) -> Node:
    return node if all(new is old for new, old in zip(operands, node.operands)) else node.with_operands(operands)


def _parts(node: Node) -> Pair:
    if node.size == 1 and isinstance(node.array, np.ndarray):  # constants stay constants, to be compiled in
        return leaf(node.array.real.copy()), leaf(node.array.imag.copy())
    return op.real_part(node), op.imaginary_part(node)


def _stretched(part: Node, like: Node) -> Value:
    return part if part.shape == like.shape else stretched.node([part], {"shape": like.shape})


def _product(times: Callable[..., Value]) -> Callable[..., Pair]:
    def formula(x: Pair, y: Pair, **params: object) -> Pair:
        (a, b), (c, d) = x, y
        return times(a, c, **params) - times(b, d, **params), times(a, d, **params) + times(b, c, **params)

    return formula


def _divide(x: Pair, y: Pair) -> Pair:
    """Smith's method, which divides through by the divisor's larger part and so squares nothing."""
    (a, b), (c, d) = x, y
    turned = abs(c) < abs(d)  # then both are first multiplied by -i
    a, b, c, d = where(turned, b, a), where(turned, -a, b), where(turned, d, c), where(turned, -c, d)
    ratio = where(c == 0, 0, d / c)
    scale = c + d * ratio
    return (a + b * ratio) / scale, (b - a * ratio) / scale


def _polar(z: Pair) -> Pair:
    """The larger part's size, and the square of the smaller over it."""
    first, second = map(abs, z)
    larger = where((first == np.inf) | (second == np.inf), np.inf, op.maximum(first, second))
    ratio = where((larger == 0) | (larger == np.inf), 0, op.minimum(first, second) / larger)
    return larger, ratio * ratio


def _absolute(z: Pair) -> Value:
    larger, square = _polar(z)
    return larger * op.sqrt(1 + square)


def _log(z: Pair) -> Pair:
    larger, square = _polar(z)
    return op.log(larger) + op.log1p(square) * 0.5, op.arctan2(z[1], z[0])


def _exp(z: Pair) -> Pair:
    half = op.exp(z[0] * 0.5)  # the whole may overflow where its product with a sine does not
    return half * op.cos(z[1]) * half, where(z[1] == 0, z[1], half * op.sin(z[1]) * half)


def _sqrt(z: Pair) -> Pair:
    real, imaginary = z
    larger, square = _polar(z)
    share = where((larger == 0) | (larger == np.inf), 1, abs(real) / larger)
    major = op.sqrt(larger) * op.sqrt((share + op.sqrt(1 + square)) * 0.5)
    minor = where((larger == 0) | (abs(imaginary) == np.inf), major, abs(imaginary) / major * 0.5)
    below = (imaginary < 0) | (1 / imaginary < 0)  # the sign of a zero chooses the side of the cut
    height = where(real < 0, major, minor)
    return where(real < 0, minor, major), where(below, -height, height)


def _convert(x: Pair | Node, dtype: NumpyDtype) -> Pair | Value:
    part = op.real_dtype(dtype)
    if isinstance(x, Node):
        return op.cast(x, part), leaf(np.zeros((), part))
    if dtype == op.BOOL:
        return (x[0] != 0) | (x[1] != 0)
    return (op.cast(x[0], part), op.cast(x[1], part)) if dtype in COMPLEXES else op.cast(x[0], dtype)


# These act on each part alone.
_LINEAR = {op.add, op.subtract, op.negative, op.select, reduce_sum, assemble, gather, scatter}

_FORMULAS: dict[Operation, Callable[..., Pair | Value]] = {
    op.multiply: _product(op.multiply),
    op.chain: _product(op.chain),
    contract: _product(lambda x, y, **params: contract.node([x, y], params)),
    op.divide: _divide,
    op.absolute: _absolute,
    op.exp: _exp,
    op.log: _log,
    op.sqrt: _sqrt,
    op.convert: _convert,
    op.conjugate: lambda z: (z[0], -z[1]),
    op.real_part: lambda z: z[0],
    op.imaginary_part: lambda z: z[1],
    op.make_complex: lambda real, imaginary: (real, imaginary),
    op.is_equal: lambda x, y: (x[0] == y[0]) & (x[1] == y[1]),
    op.is_unequal: lambda x, y: (x[0] != y[0]) | (x[1] != y[1]),
}
