"""The gamma function's logarithm, and what is made of it."""

import operator

from ..dtypes import Float
from ..primitives import special
from ..shapes.rules.elementwise import broadcast, unchanged
from ..tensor.declaration import operation
from ..tensor.operands import tensor_shape
from ..tensor.operations.arithmetic import combine
from ..tensor.operations.elementwise import rounded_once
from ..tensor.tensor import AnyTensor, result

_HIGHEST_ORDER = 170  # the factorial of the next overflows


@operation(unchanged, accepts=Float, exposure="function", script=False)
def gammaln(x: AnyTensor) -> AnyTensor:
    """log |Γ(x)|, which is infinite at 0, -1, -2, ...

    >>> st.special.gammaln(dev.tensor([1.0, 5.0], dtype=st.f64)).exp().round().tolist()
    [1.0, 24.0]
    """
    return result(special.log_gamma(x._value), x.shape, x)


@operation(unchanged, accepts=Float, exposure="function", script=False)
def digamma(x: AnyTensor) -> AnyTensor:
    """The derivative of `gammaln`."""
    return result(special.digamma(x._value), x.shape, x)


@operation(unchanged, accepts=Float, exposure="function")
def polygamma(n: int, x: AnyTensor) -> AnyTensor:
    """The `n`-th derivative of `digamma`."""
    order, shape = int(operator.index(n)), tensor_shape("polygamma", x)
    if not 0 <= order <= _HIGHEST_ORDER:
        raise ValueError(f"the n of polygamma is from 0 to {_HIGHEST_ORDER}, not {order}")
    formula = (lambda wide: special.polygamma(wide, order)) if order else special.digamma
    return result(rounded_once(formula, x._value), shape, x)


@operation(broadcast, accepts=Float, exposure="function", script=False)
def betaln(x: AnyTensor | float, other: AnyTensor | float) -> AnyTensor:
    """log |B(x, other)|. Unlike a sum of three `gammaln`, it keeps its digits where an argument is large."""
    return combine("betaln", special.log_beta, x, other)
