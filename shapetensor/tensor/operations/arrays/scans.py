"""Cumulative sums, products and extremes."""

from collections.abc import Callable

import numpy as np

from ....autodiff.cotangents import AtIndices
from ....autodiff.rules.elementwise import times
from ....autodiff.tape import Shares, derivative, joint_derivative
from ....dtypes import FLOATS, Float, Number, Real
from ....primitives import elementwise as op
from ....primitives.addresses import along, counted
from ....primitives.layout import concatenate, full, narrow, reshape
from ....primitives.primitive import composite
from ....primitives.scans import recurrence, reverse, running_max, running_min, running_product, running_sum
from ....primitives.values import Value, detached
from ....shapes.axes import position
from ....shapes.dims import Axis
from ....shapes.rules.arrangements import along_or_flat
from ....shapes.varying import interval
from ...declaration import operation
from ...operands import sizes_of
from ...tensor import AnyTensor, result
from ..arithmetic import gap
from ..totals import exact_total


def _before(x: Value, axis: int, fill: float) -> Value:
    """The element before each along an axis, and `fill` before the first."""
    if not x.size:
        return x
    first = full((*x.shape[:axis], 1, *x.shape[axis + 1 :]), fill, x.dtype)
    return concatenate([first, narrow(x, axis, interval(0, x.shape[axis] - 1))], axis)


def _recur_back(terms: Value, factors: Value, axis: int) -> Value:
    """y[i] = terms[i] + factors[i + 1] * y[i + 1], which is the transpose of `recurrence`."""
    return reverse(recurrence(reverse(terms, axis), _before(reverse(op.conj(factors), axis), axis, 0), axis), axis)


@joint_derivative(recurrence)
def _through_recurrence(wanted: list[bool], g: Value, out: Value, terms: Value, factors: Value, axis: int) -> Shares:
    later = _recur_back(g, factors, axis)
    return [later, times(later, _before(out, axis, 0)) if wanted[1] else None]


def _through_products(g: Value, out: Value, x: Value, axis: int) -> Value:
    """Nothing is divided by."""
    return times(_recur_back(op.widen(g), op.widen(x), axis), _before(op.widen(out), axis, 1))


def _to_leader(g: Value, out: Value, x: Value, axis: int) -> AtIndices:
    """All goes to the latest element that equals the running extreme."""
    places = op.where((x == out) | (x != x), counted(x.shape[axis], axis, x.ndim), 0)
    return AtIndices(g, tuple(along(detached(x), running_max(places, axis), axis)))


@composite
def _running_log_sum(x: Value, axis: int) -> Value:
    """The terms other than the largest so far are summed relative to it, and scaled down when it is overtaken."""
    peak = running_max(x, axis)
    lead = gap(x, _before(peak, axis, -np.inf))
    ratio = op.exp(-abs(lead))
    return peak + op.log1p(recurrence(ratio, op.where(lead > 0, ratio, 1), axis))


def _through_log_sums(g: Value, out: Value, x: Value, axis: int) -> Value:
    later = _recur_back(op.where(out == -np.inf, 0, g), op.exp(gap(_before(out, axis, -np.inf), out)), axis)
    return times(later, op.exp(gap(x, out)))


derivative(running_sum, lambda g, out, x, axis: reverse(running_sum(reverse(g, axis), axis=axis), axis))
derivative(running_product, _through_products)
derivative(running_max, _to_leader)
derivative(running_min, _to_leader)
derivative(_running_log_sum, _through_log_sums)


def _scan(primitive: Callable[[Value, int], Value], x: AnyTensor, axis: Axis | None) -> AnyTensor:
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


def _unsigned_zeros(x: Value) -> Value:
    """Which of two zeros wins depends on the device. Adding 0 makes either +0."""
    return x + op.scalar(0, x) if x.dtype in FLOATS else x


@operation(along_or_flat, accepts=Real)
def cummax(x: AnyTensor, axis: Axis | None = None) -> AnyTensor:
    """The largest element so far along an axis, or of the flattened tensor. Of equal ones the latest gets the gradient.

    >>> dev.tensor([1, 3, 2, 5]).cummax().tolist()
    [1, 3, 3, 5]
    """
    return _scan(lambda value, at: _unsigned_zeros(running_max(value, at)), x, axis)


@operation(along_or_flat, accepts=Real)
def cummin(x: AnyTensor, axis: Axis | None = None) -> AnyTensor:
    """As `cummax`, with the smallest."""
    return _scan(lambda value, at: _unsigned_zeros(running_min(value, at)), x, axis)


@operation(along_or_flat, accepts=Float)
def logcumsumexp(x: AnyTensor, axis: Axis | None = None) -> AnyTensor:
    """log(cumsum(exp(x))) without overflow or underflow, along an axis or of the flattened tensor."""
    return _scan(lambda value, at: op.cast(_running_log_sum(op.widen(value), at), value.dtype), x, axis)
