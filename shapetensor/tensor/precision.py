"""Products of `f32` at a lower precision.

The rounding is written into the formula, on the operands and on the result's cotangent. So a tape or a graph keeps
the precision that it was made with, and the compiler needs to know only that it multiplies widened halves.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from ..dtypes import DtypeError, bf16, f16, f32
from ..graph.tracer import CONTEXT
from ..primitives.contraction import rounded, rounding_cotangent
from ..primitives.elementwise import F32
from ..primitives.values import NumpyDtype, Value


def matmul_precision(dtype: type[bf16] | type[f16] | type[f32]) -> AbstractContextManager[None]:
    """Inside, products and convolutions of `f32` round their operands to `dtype`, and add up the terms in `f32`.

    So do their derivatives, wherever those are taken. Weights, results and types stay `f32`. It holds for this
    thread, and `st.f32` turns it off again.

    >>> x = dev.tensor([[1.001]])
    >>> with st.matmul_precision(st.bf16):
    ...     (x @ x).item()
    1.0
    """
    if not any(dtype is allowed for allowed in (bf16, f16, f32)):
        raise DtypeError(f"matmul_precision is st.bf16, st.f16 or st.f32, not {dtype!r}")
    return _with_precision(None if dtype is f32 else dtype.numpy)


@contextmanager
def _with_precision(precision: NumpyDtype | None) -> Iterator[None]:
    outer = CONTEXT.precision
    try:
        CONTEXT.precision = precision
        yield
    finally:
        CONTEXT.precision = outer


def as_for(dtype: NumpyDtype) -> AbstractContextManager[None]:
    """For a formula that widens its operands, of this dtype. Those that were `bf16` are still multiplied as such."""
    return _with_precision(CONTEXT.precision if dtype == F32 else dtype if dtype == bf16.numpy else None)


def factor(x: Value) -> Value:
    """An operand of a product, at the precision that is in force."""
    precision = CONTEXT.precision
    return x if precision is None or x.dtype != F32 else rounded(x, precision)


def product_of_factors(x: Value) -> Value:
    """The result of that product, whose cotangent is an operand of the derivative's products."""
    precision = CONTEXT.precision
    return x if precision is None or x.dtype != F32 else rounding_cotangent(x, precision)
