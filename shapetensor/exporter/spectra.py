"""What is left of complex numbers once their arithmetic is split. Such a wire has its two parts on one more axis."""

from collections.abc import Callable

import numpy as np

from ..primitives.values import Sizes
from .sizes import number
from .structure import broadcast, iota, reshape
from .wires import Wire, constant, moving, operator, where

_POWERS = {"backward": 0, "ortho": 0.5, "forward": 1}  # of the length, by which a forward transform divides


def _joined(*parts: Wire, result: Sizes) -> Wire:
    return operator("Concat", *[reshape(broadcast(one, result), (*result, 1)) for one in parts], axis=-1)


def _part(index: int) -> Callable[[Wire], Wire]:
    return lambda z: moving("Gather", z, number(index), axis=-1)


def _mirrored(z: Wire, axis: int, length: int) -> Wire:
    """The whole spectrum of a real signal, from its first half. The axis counts from the end."""
    ahead = iota(length)
    back = number(length) - ahead
    is_conjugate = reshape(back < ahead, (length, *[1] * (-axis - 1))) & constant(np.array([False, True]))
    found = moving("Gather", z, operator("Min", ahead, back), axis=axis)
    return where(is_conjugate, -found, found)


def _fourier(x: Wire, *, kind: str, axis: int, length: int, norm: str, result: Sizes, threads: int = 1) -> Wire:
    rank, is_inverse = len(result), kind.startswith("i")
    x = reshape(x, (1, *x.shape, *[1] * (rank + 1 - len(x.shape))))  # the operator wants a batch, and parts
    x = _mirrored(x, axis - rank - 1, length) if kind == "irfft" else x
    x = moving("DFT", x, None, number(axis + 1), inverse=int(is_inverse), onesided=int(kind == "rfft"))
    if power := _POWERS[norm]:
        x = x * operator("Pow", number(length, x.dtype), constant(power if is_inverse else -power, x.dtype))
    return reshape(_part(0)(x), result) if kind == "irfft" else reshape(x, (*result, 2))


RULES: dict[str, Callable[..., Wire]] = {
    "make_complex": _joined,
    "real_part": _part(0),
    "imaginary_part": _part(1),
    "fourier": _fourier,
}
