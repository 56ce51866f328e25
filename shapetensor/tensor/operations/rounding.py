"""Rounding, clipping, and finding and replacing what is not a finite number."""

import numpy as np

from ...dtypes import COMPLEXES, Float, Number, Real, bool_, largest_finite
from ...primitives import elementwise as op
from ...primitives.values import Value, detached
from ...shapes.rules import parametric as rules
from ...shapes.rules.elementwise import unchanged
from ..declaration import operation
from ..operands import operands, shape_of
from ..tensor import AnyTensor, result


@operation(unchanged, accepts=Float, exposure="both", script=False)
def floor(x: AnyTensor) -> AnyTensor:
    """The nearest whole number below, with gradient 0."""
    return result(op.floor(x._value), x.shape, x)


@operation(unchanged, accepts=Float, exposure="both", script=False)
def ceil(x: AnyTensor) -> AnyTensor:
    """The nearest whole number above, with gradient 0."""
    return result(op.ceil(x._value), x.shape, x)


@operation(unchanged, accepts=Float, exposure="both", script=False)
def round_(x: AnyTensor) -> AnyTensor:
    """The nearest whole and the even one of two, with gradient 0."""
    return result(op.rint(x._value), x.shape, x)


@operation(unchanged, accepts=Float, exposure="both")
def trunc(x: AnyTensor) -> AnyTensor:
    """The nearest whole number toward zero, with gradient 0."""
    value = x._value
    return result(op.select(value < 0, op.ceil(value), op.floor(value)), x.shape, x)


@operation(rules.clip, accepts=Real, exposure="both")
def clip(x: AnyTensor, min: AnyTensor | float | None = None, max: AnyTensor | float | None = None) -> AnyTensor:
    """The elements held between two bounds. The gradient is 1 between them and on them; NaN stays NaN.

    >>> dev.tensor([-2.0, 0.5, 3.0]).clip(0, 1).tolist()
    [0.0, 0.5, 1.0]
    """
    shape = rules.clip(x.shape, shape_of(min), shape_of(max))
    lead, (value, *bounds) = operands("clip", x, *(bound for bound in (min, max) if bound is not None))
    if min is not None:
        value = op.select((value < bounds[0]) | (bounds[0] != bounds[0]), bounds[0], value)
    if max is not None:
        value = op.select((value > bounds[-1]) | (bounds[-1] != bounds[-1]), bounds[-1], value)
    return result(value, shape, lead)


@operation(unchanged, accepts=Number, dtype=bool_, taped=False, exposure="both", script=False)
def isnan(x: AnyTensor) -> AnyTensor:
    """Whether each element is NaN."""
    value = detached(x._value)
    return result(op.is_unequal(value, value), x.shape, x)


@operation(unchanged, accepts=Number, dtype=bool_, taped=False, exposure="both")
def isinf(x: AnyTensor) -> AnyTensor:
    """Whether each element is infinite."""
    infinite = [op.absolute(part) == np.inf for part in _float_parts(x)]
    return result(infinite[0] | infinite[-1], x.shape, x)


@operation(unchanged, accepts=Number, dtype=bool_, taped=False, exposure="both")
def isfinite(x: AnyTensor) -> AnyTensor:
    """Whether each element is neither infinite nor NaN."""
    finite = [op.is_finite(part) for part in _float_parts(x)]
    return result(finite[0] & finite[-1], x.shape, x)


def _float_parts(x: AnyTensor) -> list[Value]:
    value = detached(x._value)
    if value.dtype in COMPLEXES:
        return [op.real_part(value), op.imaginary_part(value)]
    return [value if issubclass(x.dtype, Float) else op.cast(value, op.F32)]


@operation(unchanged, accepts=Float, exposure="both")
def nan_to_num(x: AnyTensor, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> AnyTensor:
    """NaN and the infinities replaced, with gradient 0 there; the infinities by default with the finite extremes.

    >>> dev.tensor([float("nan"), float("inf"), 2.0]).nan_to_num(posinf=9.0).tolist()
    [0.0, 9.0, 2.0]
    """
    largest = float(largest_finite(x.dtype.numpy))
    limits = largest if posinf is None else posinf, -largest if neginf is None else neginf
    _, (value, *replacements) = operands("nan_to_num", x, nan, *limits)
    for found, replacement in zip((value != value, value == np.inf, value == -np.inf), replacements):
        value = op.select(found, replacement, value)
    return result(value, x.shape, x)
