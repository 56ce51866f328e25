"""The normal distribution's tails, and their inverses."""

from ..dtypes import Float
from ..primitives import special
from ..shapes.rules.elementwise import unchanged
from ..tensor.declaration import operation
from ..tensor.tensor import AnyTensor, result


@operation(unchanged, accepts=Float, exposure="function", script=False)
def erfc(x: AnyTensor) -> AnyTensor:
    """1 - erf(x), which does not cancel."""
    return result(special.erfc(x._value), x.shape, x)


@operation(unchanged, accepts=Float, exposure="function", script=False)
def erfinv(x: AnyTensor) -> AnyTensor:
    """The inverse of `erf`: infinite at ±1, and NaN beyond."""
    return result(special.erfinv(x._value), x.shape, x)


@operation(unchanged, accepts=Float, exposure="function", script=False)
def ndtr(x: AnyTensor) -> AnyTensor:
    """The chance that a standard normal draw is below x."""
    return result(special.ndtr(x._value), x.shape, x)


@operation(unchanged, accepts=Float, exposure="function", script=False)
def log_ndtr(x: AnyTensor) -> AnyTensor:
    """log(ndtr(x)), also where that chance underflows or rounds to 1.

    >>> round(st.special.log_ndtr(dev.tensor(-100.0)).item(), 1)
    -5005.5
    """
    return result(special.log_ndtr(x._value), x.shape, x)


@operation(unchanged, accepts=Float, exposure="function", script=False)
def ndtri(x: AnyTensor) -> AnyTensor:
    """The inverse of `ndtr`: infinite at 0 and 1, and NaN beyond."""
    return result(special.ndtri(x._value), x.shape, x)
