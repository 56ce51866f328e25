"""Cumulative sums and products."""

from ....autodiff.rules.elementwise import times
from ....autodiff.tape import derivative
from ....dtypes import Number
from ....primitives.elementwise import chain, conj, widen
from ....primitives.layout import concatenate, full, narrow, reshape
from ....primitives.primitive import Primitive
from ....primitives.scans import reverse, running_product, running_sum
from ....primitives.values import Value
from ....shapes.axes import position
from ....shapes.dims import Axis
from ....shapes.rules.arrangements import along_or_flat
from ....shapes.varying import interval
from ...declaration import operation
from ...operands import sizes_of
from ...tensor import AnyTensor, result
from ..totals import exact_total


def _shifted(x: Value, axis: int, distance: int, fill: int) -> Value:
    """The elements moved up an axis, or down it, by no more than its size."""
    size = x.shape[axis]
    gap = full((*x.shape[:axis], abs(distance), *x.shape[axis + 1 :]), fill, x.dtype)
    if distance > 0:
        return concatenate([gap, narrow(x, axis, interval(0, size - distance))], axis)
    return concatenate([narrow(x, axis, interval(-distance, size)), gap], axis)


def _through_products(g: Value, out: Value, x: Value, axis: int) -> Value:
    """Solves later[i] = g[i] + x[i + 1] * later[i + 1] by doubling, so that nothing is divided by."""
    if not x.size:
        return g
    later, factors, distance = widen(g), conj(_shifted(widen(x), axis, -1, 0)), 1
    while distance < x.shape[axis]:
        later = later + chain(factors, _shifted(later, axis, -distance, 0))
        factors = chain(factors, _shifted(factors, axis, -distance, 0))
        distance *= 2
    return times(later, _shifted(widen(out), axis, 1, 1))


derivative(running_sum, lambda g, out, x, axis: reverse(running_sum(reverse(g, axis), axis=axis), axis))
derivative(running_product, _through_products)


def _scan(primitive: Primitive, x: AnyTensor, axis: Axis | None) -> AnyTensor:
    dims = along_or_flat(x.shape, axis)
    value = reshape(x._value, sizes_of(dims))
    return result(exact_total(primitive, value, 0 if axis is None else position(dims, axis)), dims, x)


@operation(along_or_flat, accepts=Number)
def cumsum(x: AnyTensor, axis: Axis | None = None) -> AnyTensor:
    """The running sum along an axis, or of the flattened tensor. Floats are carried in double precision.

    >>> dev.tensor([[1, 2], [3, 4]]).cumsum(0).tolist()
    [[1, 2], [4, 6]]
    """
    return _scan(running_sum, x, axis)


@operation(along_or_flat, accepts=Number)
def cumprod(x: AnyTensor, axis: Axis | None = None) -> AnyTensor:
    """The running product along an axis, or of the flattened tensor. Its gradient is right at zeros too."""
    return _scan(running_product, x, axis)
