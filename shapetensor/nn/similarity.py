"""The cosine of the angle between vectors."""

import numpy as np

from ..dtypes import Float
from ..primitives import elementwise as op
from ..primitives.layout import broadcast, reshape
from ..primitives.reductions import reduce_sum
from ..primitives.softmax import peak_of
from ..primitives.values import Sizes, Value
from ..shapes.axes import position
from ..shapes.dims import Axis
from ..shapes.rules import elementwise, layers as rules
from ..tensor.declaration import operation
from ..tensor.operands import sizes_of
from ..tensor.tensor import AnyTensor, result
from .arguments import float_values, in_range


def _scaled(x: Value, axes: Sizes, eps: float) -> tuple[Value, Value]:
    """Vectors over their largest element, so that no square overflows, and their lengths at that scale."""
    limits = np.finfo(x.dtype)
    scale = 1 / op.minimum(op.maximum(peak_of(abs(x), axes), max(eps, float(limits.tiny))), 1 / float(limits.tiny))
    scaled, floor = x * scale, scale * eps
    return scaled, op.sqrt(op.maximum(reduce_sum(scaled * scaled, axes, True), floor * floor))


@operation(rules.similarity, accepts=Float, exposure="function")
def cosine_similarity(x: AnyTensor, other: AnyTensor, axis: Axis = 1, eps: float = 1e-8) -> AnyTensor:
    """The dot product along an axis, over the two lengths, each of which counts as at least `eps`.

    >>> nn.cosine_similarity(dev.tensor([[3.0, 4.0]]), dev.tensor([[2.0, 0.0]])).numpy()
    array([0.6], dtype=float32)
    """
    values, floor = float_values("cosine_similarity", x, other), in_range("eps", eps)
    shape, joint = rules.similarity(x.shape, other.shape, axis), elementwise.broadcast("", x.shape, other.shape)
    at, parts = position(joint, axis), []
    for value in values:
        sizes = [1] * (len(joint) - value.ndim) + list(value.shape)
        ranked = reshape(op.widen(value), sizes)
        sizes[at] = sizes_of(joint)[at]
        parts.append(_scaled(broadcast(ranked, sizes), (at,), floor))
    (first, first_length), (second, second_length) = parts
    cosine = reduce_sum(first * second, (at,), True) / (first_length * second_length)
    return result(op.cast(reshape(cosine, sizes_of(shape)), values[0].dtype), shape, x)
