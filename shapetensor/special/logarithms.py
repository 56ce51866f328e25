"""The logarithms that log-probabilities are made of."""

from collections.abc import Callable
from functools import partial

from ..autodiff.rules.elementwise import over
from ..autodiff.tape import derivative
from ..dtypes import Float
from ..primitives import elementwise as op
from ..primitives.primitive import composite
from ..primitives.values import Value
from ..shapes.rules.elementwise import broadcast, unchanged
from ..tensor.declaration import operation
from ..tensor.operations.activations import soft_plus
from ..tensor.operations.arithmetic import combine
from ..tensor.operations.elementwise import rounded_once
from ..tensor.tensor import AnyTensor, result


def _times_logarithm(logarithm: Callable[[Value], Value], x: Value, other: Value) -> Value:
    found = logarithm(op.widen(other))
    is_void = (x == 0) & ~op.is_finite(found) & (other == other)
    return op.cast(op.widen(x) * op.where(is_void, 0, found), x.dtype)


@operation(broadcast, accepts=Float, exposure="function")
def xlogy(x: AnyTensor | float, other: AnyTensor | float) -> AnyTensor:
    """x * log(other), which is 0 where x is. Where both are 0, so is its gradient.

    >>> st.special.xlogy(dev.tensor([0.0, 2.0]), dev.tensor([0.0, 1.0])).tolist()
    [0.0, 0.0]
    """
    return combine("xlogy", partial(_times_logarithm, op.log), x, other)


@operation(broadcast, accepts=Float, exposure="function")
def xlog1py(x: AnyTensor | float, other: AnyTensor | float) -> AnyTensor:
    """x * log1p(other), which is 0 where x is."""
    return combine("xlog1py", partial(_times_logarithm, op.log1p), x, other)


@composite
def _log_odds(x: Value) -> Value:
    inverse = 1 / (1 - x)
    odds = x * inverse
    # Near even odds, the result is so small that what rounding took from them counts.
    lost = ((x + x - 1) * inverse - (odds - 1)) * (2 - odds)
    return op.log(odds) + op.where(abs(odds - 1) < 0.5, lost, 0)


derivative(_log_odds, lambda g, out, x: over(g, x * (1 - x)))


@operation(unchanged, accepts=Float, exposure="function")
def logit(x: AnyTensor) -> AnyTensor:
    """log(x / (1 - x)), the inverse of `sigmoid`."""
    return result(rounded_once(_log_odds, x._value), x.shape, x)


@operation(unchanged, accepts=Float, exposure="function")
def log_expit(x: AnyTensor) -> AnyTensor:
    """log(sigmoid(x)), also where that underflows or rounds to 1."""
    return result(-soft_plus(-x._value), x.shape, x)
