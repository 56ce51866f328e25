"""Running folds and linear recurrences along one axis. Floats are carried in double precision."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..dtypes import COMPLEXES, INEXACT
from ..shapes.varying import interval
from .elementwise import chain
from .layout import narrow
from .primitive import Inferred, Kind, primitive
from .values import Array, NumpyDtype, Value

# From rows of this many elements, whole rows at a time beat NumPy's walk down each column.
_WIDE_ROW = 256


def _carried(dtype: NumpyDtype) -> Any:
    return np.complex128 if dtype in COMPLEXES else np.float64 if dtype in INEXACT else dtype


def _running(function: np.ufunc) -> Callable[[Array, int], Any]:
    def kernel(x: Array, axis: int) -> Any:
        carry = _carried(x.dtype)
        if axis == x.ndim - 1 or x.size < _WIDE_ROW * max(x.shape[axis], 1):
            return function.accumulate(x.astype(carry, copy=False), axis, carry).astype(x.dtype, copy=False)
        result = np.empty(x.shape, x.dtype)
        rows, written = np.moveaxis(x, axis, 0), np.moveaxis(result, axis, 0)
        written[0] = total = rows[0].astype(carry)
        for place, row in enumerate(rows[1:], 1):
            written[place] = function(total, row, out=total)
        return result

    return kernel


def _recur(terms: Array, factors: Array, axis: int) -> Array:
    """By doubling: each round takes in twice as many earlier terms."""
    totals, spans = (one.astype(_carried(terms.dtype)).swapaxes(axis, 0) for one in (terms, factors))
    distance = 1
    while distance < len(totals):
        totals[distance:] += chain.kernel(totals[:-distance], spans[distance:])
        spans[distance:] = chain.kernel(spans[:-distance], spans[distance:])
        distance *= 2
    return totals.swapaxes(axis, 0).astype(terms.dtype, order="C")


def reverse(x: Value, axis: int) -> Value:
    """One axis backwards."""
    return narrow(x, axis, interval(x.shape[axis] - 1, -1, -1))


def _infer(x: Value, /, axis: int) -> Inferred:
    return x.shape, x.dtype


running_sum = primitive("cumsum", Kind.EXTERNAL, _running(np.add), lambda x, axis: x.size)(_infer)
running_product = primitive("cumprod", Kind.EXTERNAL, _running(np.multiply), lambda x, axis: x.size)(_infer)
running_max = primitive("cummax", Kind.EXTERNAL, _running(np.maximum), lambda x, axis: x.size)(_infer)
running_min = primitive("cummin", Kind.EXTERNAL, _running(np.minimum), lambda x, axis: x.size)(_infer)
# With the reduction that each is the partial results of.
RUNNING_FOLDS = {running_sum: "sum", running_product: "product", running_max: "max", running_min: "min"}


@primitive("recurrence", Kind.EXTERNAL, _recur, lambda terms, factors, axis: terms.size)
def recurrence(terms: Value, factors: Value, /, axis: int) -> Inferred:
    """y[i] = terms[i] + factors[i] * y[i - 1], where zero times anything is zero. The two have one shape."""
    return terms.shape, terms.dtype
