"""Running sums and products along one axis, carried in double precision."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..dtypes import COMPLEXES, INEXACT
from ..shapes.varying import interval
from .layout import narrow
from .primitive import Inferred, Kind, primitive
from .values import Array, Value

# From rows of this many elements, whole rows at a time beat NumPy's walk down each column.
_WIDE_ROW = 256


def _running(function: np.ufunc) -> Callable[[Array, int], Any]:
    def kernel(x: Array, axis: int) -> Any:
        carry = np.complex128 if x.dtype in COMPLEXES else np.float64 if x.dtype in INEXACT else x.dtype
        if axis == x.ndim - 1 or x.size < _WIDE_ROW * max(x.shape[axis], 1):
            return function.accumulate(x.astype(carry, copy=False), axis, carry).astype(x.dtype, copy=False)
        result = np.empty(x.shape, x.dtype)
        rows, written = np.moveaxis(x, axis, 0), np.moveaxis(result, axis, 0)
        total = np.full(rows.shape[1:], function.identity, carry)
        for place, row in enumerate(rows):
            written[place] = function(total, row, out=total)
        return result

    return kernel


def reverse(x: Value, axis: int) -> Value:
    """One axis backwards."""
    return narrow(x, axis, interval(x.shape[axis] - 1, -1, -1))


def _infer(x: Value, /, axis: int) -> Inferred:
    return x.shape, x.dtype


running_sum = primitive("cumsum", Kind.EXTERNAL, _running(np.add), lambda x, axis: x.size)(_infer)
running_product = primitive("cumprod", Kind.EXTERNAL, _running(np.multiply), lambda x, axis: x.size)(_infer)
