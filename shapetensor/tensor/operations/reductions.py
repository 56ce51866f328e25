"""Reductions over axes given by position or name, or down to a target shape."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from ... import dtypes
from ...autodiff.tape import derivative
from ...dtypes import (
    COMPLEXES,
    HALVES,
    INEXACT,
    NARROW_INTEGERS,
    Dtype,
    DtypeError,
    Float,
    Inexact,
    Number,
    Ordered,
    bool_,
)
from ...graph.tracer import CONTEXT
from ...primitives import elementwise as op, reductions as fold
from ...primitives.layout import full, reshape
from ...primitives.primitive import composite
from ...primitives.reductions import reduced_shape, term_count
from ...primitives.softmax import held_finite, peak_of
from ...primitives.values import Sizes, Value, detached
from ...shapes.axes import positions
from ...shapes.dims import Axes, ShapeError
from ...shapes.rules import reductions as rules
from ...shapes.sizes import Dims, difference, show
from ...shapes.targets import read_shape
from ..declaration import Body, operation
from ..operands import canonical, remembered
from ..tensor import AnyTensor, Tensor, result
from .elementwise import squared
from .totals import exact_total

Formula: TypeAlias = Callable[..., Value]
Map: TypeAlias = Callable[[AnyTensor], AnyTensor]

_AXIS_AND_F = "\n\n`axis` is a position, a name or a tuple of them, and all axes by default. With `f`, reduces `f(x)`."
_NARROW = HALVES | NARROW_INTEGERS


@composite
def _capped(shifted: Value) -> Value:
    """Infinity as next to 0, which no other term exceeds: it then takes the gradient, as any largest term would."""
    return op.minimum(shifted, op.scalar(1e-30, shifted))


derivative(_capped, lambda g, out, shifted: g)


def log_sum_exp(x: Value, axes: Sizes, keep: bool) -> Value:
    """`logsumexp` of a value."""
    peak = peak_of(x, axes)
    total = op.log(fold.reduce_sum(op.exp(_capped(x - held_finite(peak))), axes=axes, keep=True)) + peak
    return reshape(total, reduced_shape(x.shape, axes, keep))


def variance(x: Value, axes: Sizes, keep: bool, correction: float = 0) -> Value:
    """`var` of a value, centred first so that a large mean costs no accuracy."""
    centred = x - fold.reduce_mean(x, axes=axes, keep=True)
    if x.dtype in COMPLEXES:
        squares = squared(op.real_part(centred)) + squared(op.imaginary_part(centred))
    else:
        squares = squared(centred)
    return op.divide(fold.reduce_sum(squares, axes=axes, keep=keep), max(term_count(x.shape, axes) - correction, 0))


def _deviation(x: Value, axes: Sizes, keep: bool, correction: float) -> Value:
    return op.sqrt(variance(x, axes, keep, correction))


def _sum_of_numbers(x: Value, axes: Sizes, keep: bool) -> Value:
    return fold.reduce_sum(op.where(x == x, x, 0), axes, keep)


def _mean_of_numbers(x: Value, axes: Sizes, keep: bool) -> Value:
    count = fold.reduce_sum(op.cast(x == x, op.real_dtype(x.dtype)), axes, keep)
    return _sum_of_numbers(x, axes, keep) / op.cast(count, x.dtype)


def _extreme(primitive: Formula) -> Formula:
    def formula(x: Value, axes: Sizes, keep: bool) -> Value:
        found = primitive(x, axes, keep)
        # Which of two zeros wins depends on the order of the terms. Adding 0 makes either +0.
        return found + op.scalar(0, found) if found.dtype in INEXACT else found

    return formula


_largest, _smallest = _extreme(fold.reduce_max), _extreme(fold.reduce_min)


def _any(x: Value, axes: Sizes, keep: bool) -> Value:
    if not x.size:
        return full(reduced_shape(x.shape, axes, keep), False, op.BOOL)
    return fold.reduce_max(op.cast(detached(x), op.BOOL), axes=axes, keep=keep)


def _all(x: Value, axes: Sizes, keep: bool) -> Value:
    return ~_any(~op.cast(detached(x), op.BOOL), axes, keep)


@remembered
def _planned(axis: Any, keepdims: bool, *sizes: Any) -> tuple[Sizes, Dims]:
    axes = positions(sizes, axis)
    return axes, canonical(*rules.without(sizes, axes, keepdims))


def _plan(x: AnyTensor, axis: Any, keepdims: bool) -> tuple[Sizes, Dims]:
    """The positions of the axes, and the shape that is left."""
    plain = type(keepdims) is bool and (axis is None or type(axis) is int or type(axis) is type)
    return (_planned if plain else _planned.__wrapped__)(axis, keepdims, *x.shape)


def _apply(formula: Formula, x: AnyTensor, axes: Sizes, shape: Dims, keepdims: bool) -> AnyTensor:
    value = x._value
    if value.dtype not in _NARROW:
        return result(formula(value, axes, keepdims), shape, x)
    if value.dtype not in HALVES:
        return result(exact_total(formula, value, axes, keepdims), shape, x)
    reduced = formula(op.widen(value), axes, keepdims)
    return result(op.cast(reduced, value.dtype) if reduced.dtype in INEXACT else reduced, shape, x)


def _mapped(name: str, f: Map, x: AnyTensor, accepts: type[Dtype]) -> AnyTensor:
    """f(x), not yet computed where it is large, so that it fuses into the reduction."""
    outer, CONTEXT.deferring = CONTEXT.deferring, True
    try:
        mapped = f(x)
    finally:
        CONTEXT.deferring = outer
    if not isinstance(mapped, Tensor):
        raise TypeError(f"the f of {name} must return a tensor, not {type(mapped).__name__}")
    if difference(x.shape, mapped.shape):
        raise ShapeError(f"the f of {name} must be element-wise, but took {show(x.shape)} to {show(mapped.shape)}")
    if not issubclass(mapped.dtype, accepts):
        raise DtypeError(dtypes.wrong_family(name, mapped.dtype, accepts))
    return mapped


def _folded(
    name: str, formula: Formula, accepts: type[Dtype], x: AnyTensor, axis: Axes, keepdims: bool, f: Map | None
) -> AnyTensor:
    axes, shape = _plan(x, axis, keepdims)
    if 0 in x.shape and accepts is Ordered:  # nothing has no largest element
        rules.reduce_nonempty(name, x.shape, axes)
    return _apply(formula, x if f is None else _mapped(name, f, x, accepts), axes, shape, keepdims)


def _reduction(*, nonempty: bool = False, **declaration: Any) -> Callable[[Body], Body]:
    """Declare an operation over axes, and beside it `name_to`, which takes the shape that is left."""

    def declare(over_axes: Callable[..., AnyTensor]) -> Any:
        name, options = over_axes.__name__.rstrip("_"), inspect.signature(over_axes).parameters

        def dropping(x: AnyTensor, shape: Any) -> AnyTensor:
            return over_axes(x, rules.dropped_axes(x.shape, read_shape(shape)))

        def mapping(x: AnyTensor, shape: Any, *, f: Map | None = None) -> AnyTensor:
            return over_axes(x, rules.dropped_axes(x.shape, read_shape(shape)), f=f)

        def correcting(x: AnyTensor, shape: Any, *, correction: int = 0) -> AnyTensor:
            return over_axes(x, rules.dropped_axes(x.shape, read_shape(shape)), correction=correction)

        to_shape: Any = mapping if "f" in options else correcting if "correction" in options else dropping
        to_shape.__doc__ = f"`{name}` over the one set of axes that leaves `shape`, such as `Rank1[L[3]]`."
        over_axes.__doc__ = over_axes.__doc__ and over_axes.__doc__ + _AXIS_AND_F * ("f" in options)
        declared = operation(rules.reduce_nonempty if nonempty else rules.reduce, **declaration)(over_axes)
        operation(rules.reduce_nonempty_to if nonempty else rules.reduce_to, name=f"{name}_to", **declaration)(to_shape)
        return declared

    return declare


@_reduction(accepts=Number, script=False)
def sum_(x: AnyTensor, axis: Axes = None, *, keepdims: bool = False, f: Map | None = None) -> AnyTensor:
    """The sum; 0 over an empty axis. Integers below 64 bits raise if their dtype cannot hold it."""
    return _folded("sum", fold.reduce_sum, Number, x, axis, keepdims, f)


@_reduction(accepts=Number)
def prod(x: AnyTensor, axis: Axes = None, *, keepdims: bool = False, f: Map | None = None) -> AnyTensor:
    """The product; 1 over an empty axis. Integers below 64 bits raise if their dtype cannot hold it."""
    return _folded("prod", fold.reduce_product, Number, x, axis, keepdims, f)


@_reduction(accepts=Inexact, script=False)
def mean(x: AnyTensor, axis: Axes = None, *, keepdims: bool = False, f: Map | None = None) -> AnyTensor:
    """The mean; NaN over an empty axis."""
    return _folded("mean", fold.reduce_mean, Inexact, x, axis, keepdims, f)


@_reduction(accepts=Inexact)
def nansum(x: AnyTensor, axis: Axes = None, *, keepdims: bool = False) -> AnyTensor:
    """The sum of the elements that are not NaN. The others have a gradient of 0."""
    return _apply(_sum_of_numbers, x, *_plan(x, axis, keepdims), keepdims)


@_reduction(accepts=Inexact)
def nanmean(x: AnyTensor, axis: Axes = None, *, keepdims: bool = False) -> AnyTensor:
    """The mean of the elements that are not NaN; NaN if there are none."""
    return _apply(_mean_of_numbers, x, *_plan(x, axis, keepdims), keepdims)


@_reduction(accepts=Ordered, nonempty=True)
def max_(x: AnyTensor, axis: Axes = None, *, keepdims: bool = False, f: Map | None = None) -> AnyTensor:
    """The largest element. Ties share its gradient evenly."""
    return _folded("max", _largest, Ordered, x, axis, keepdims, f)


@_reduction(accepts=Ordered, nonempty=True)
def min_(x: AnyTensor, axis: Axes = None, *, keepdims: bool = False, f: Map | None = None) -> AnyTensor:
    """The smallest element. Ties share its gradient evenly."""
    return _folded("min", _smallest, Ordered, x, axis, keepdims, f)


@_reduction(accepts=Float)
def logsumexp(x: AnyTensor, axis: Axes = None, *, keepdims: bool = False, f: Map | None = None) -> AnyTensor:
    """log(sum(exp(x))) without overflow; -inf over nothing but -inf."""
    return _folded("logsumexp", log_sum_exp, Float, x, axis, keepdims, f)


@_reduction(accepts=Inexact, dtype="real")
def var(x: AnyTensor, axis: Axes = None, *, keepdims: bool = False, correction: int = 0) -> AnyTensor:
    """The variance: the sum of squared deviations over n - `correction`."""
    return _apply(partial(variance, correction=correction), x, *_plan(x, axis, keepdims), keepdims)


@_reduction(accepts=Inexact, dtype="real")
def std(x: AnyTensor, axis: Axes = None, *, keepdims: bool = False, correction: int = 0) -> AnyTensor:
    """The square root of `var`."""
    return _apply(partial(_deviation, correction=correction), x, *_plan(x, axis, keepdims), keepdims)


@_reduction(dtype=bool_, taped=False)
def any_(x: AnyTensor, axis: Axes = None, *, keepdims: bool = False) -> AnyTensor:
    """Whether any element is true, or not zero."""
    return _apply(_any, x, *_plan(x, axis, keepdims), keepdims)


@_reduction(dtype=bool_, taped=False)
def all_(x: AnyTensor, axis: Axes = None, *, keepdims: bool = False) -> AnyTensor:
    """Whether every element is true, or not zero."""
    return _apply(_all, x, *_plan(x, axis, keepdims), keepdims)
