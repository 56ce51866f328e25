"""Random words as a hash of a key and a counter: a formula like any other, so it fuses and is the same everywhere."""

from math import prod

import numpy as np

from .elementwise import cast, constant, where, widen
from .layout import iota, reshape
from .values import Sizes, Value

_U32, _U64 = np.dtype(np.uint32), np.dtype(np.uint64)


def _mix(word: Value) -> Value:
    """The finalizer of MurmurHash3: 32-bit, so that vectors hold many lanes."""
    word = (word ^ (word >> 16)) * np.uint32(0x85EBCA6B)
    word = (word ^ (word >> 13)) * np.uint32(0xC2B2AE35)
    return word ^ (word >> 16)


def words(key: Value, count: int) -> Value:
    """A row of uniform 32-bit words for a 64-bit key, or for each of a column of keys."""
    low, high = cast(key, _U32), cast(key >> 32, _U32)
    return _mix(_mix(iota(count, _U32) + low) ^ high)


def row_keys(key: Value, shape: Sizes) -> Value:
    """A key for each row of a shape, such that their `words`, end to end, are this key's."""
    starts = reshape(iota(prod(shape[:-1]), _U64), (*shape[:-1], 1)) * constant(shape[-1], _U64)
    return (key ^ starts) >> 32 << 32 | (key + starts) & np.uint64(2**32 - 1)


def thinned(x: Value, p: float, drawn: Value) -> Value:
    """`x` where a drawn word is outside the lowest share `p` of all words, scaled to keep its mean; else zero."""
    if p == 1:
        return where(drawn < 0, x, 0)
    survivors = drawn >= min(round(p * 2**32), 2**32 - 1)
    return where(survivors, cast(widen(x) * (1 / (1 - p)), x.dtype), 0)
