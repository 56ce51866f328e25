"""The Fourier transform, by SciPy, which keeps single precision. The CPU compiles one of many signals."""

from typing import Any

import numpy as np

from .elementwise import real_dtype
from .primitive import Inferred, Kind, primitive
from .values import LARGE, Array, Value


def _transform(x: Array, kind: str, axis: int, length: int, norm: str, threads: int = 1) -> Any:
    import scipy.fft

    return getattr(scipy.fft, kind)(x, length, axis, norm, workers=threads if x.size >= 2 * LARGE else 1)


@primitive("fourier", Kind.EXTERNAL, _transform, lambda x, **_: x.size * (x.ndim > 1))
def fourier(x: Value, /, *, kind: str, axis: int, length: int, norm: str, threads: int = 1) -> Inferred:
    """`kind` is "fft", "ifft", "rfft" or "irfft", and `length` that of the signal along the axis.

    The operand already has the sizes that those imply.
    """
    shape = list(x.shape)
    shape[axis] = length // 2 + 1 if kind == "rfft" else length
    return tuple(shape), real_dtype(x.dtype) if kind == "irfft" else np.result_type(x.dtype, np.complex64)
