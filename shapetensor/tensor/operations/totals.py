"""Sums and products of integers below 64 bits, which are the true total or an error."""

from collections.abc import Callable

import numpy as np

from ...dtypes import NARROW_INTEGERS, f64, from_numpy, i64
from ...primitives.elementwise import cast
from ...primitives.indexing import refusal
from ...primitives.reductions import reduce_product, reduce_sum
from ...primitives.scans import running_product, running_sum
from ...primitives.values import NumpyDtype, Value
from ..operands import kept

# A product that fits 32 bits is exact in `f64`, and one that does not cannot wrap back into range there.
# If it overflows and then meets a zero, the NaN converts to 0, which is right.
_CARRIED_IN: dict[object, np.dtype[np.generic]] = {
    reduce_sum: i64.numpy,
    **dict.fromkeys((reduce_product, running_product), f64.numpy),
}
_REFUSE = {
    dtype: refusal(
        OverflowError,
        f"this sum or product does not fit {from_numpy(dtype)}: convert the tensor first, with to_dtype(st.i64)",
    )
    for dtype in sorted(NARROW_INTEGERS, key=str)
}


def exact_total(fold: Callable[..., Value], x: Value, *params: object) -> Value:
    """`fold(x, *params)`, which raises OverflowError where a sum or product of narrow integers would wrap."""
    if fold is running_sum and x.dtype in NARROW_INTEGERS:  # a step that wraps moves against the sign of its term
        totals = fold(x, *params)
        return kept(totals + cast(_REFUSE[x.dtype]((totals < totals - x) != (x < 0)), x.dtype))
    if x.dtype not in NARROW_INTEGERS or fold not in _CARRIED_IN:
        return fold(x, *params)
    return narrowed(cast(fold(cast(x, _CARRIED_IN[fold]), *params), i64.numpy), x.dtype)


def narrowed(total: Value, dtype: NumpyDtype) -> Value:
    """A total in another dtype, which raises OverflowError if that is a narrow integer that cannot hold it."""
    if dtype not in NARROW_INTEGERS:
        return cast(total, dtype)
    limits = np.iinfo(dtype)
    return kept(cast(total + _REFUSE[dtype]((total < limits.min) | (total > limits.max)), dtype))
