"""Random integers, orders and choices."""

from typing import Any

import numpy as np

from ...dtypes import Dtype, Float, Integer, i64
from ...primitives import elementwise as op
from ...primitives.indexing import refusal
from ...primitives.reductions import reduce_max
from ...primitives.sorts import first_places
from ...primitives.values import NumpyDtype, Sizes, Value, detached
from ...shapes.axes import positions
from ...shapes.dims import Axis, Size
from ...shapes.rules import layout as rules
from ...shapes.rules.reductions import reduce_nonempty
from ...shapes.targets import read_shape
from ...shapes.varying import as_size
from .. import random
from ..constructors import create
from ..declaration import operation
from ..device import Device
from ..operands import kept, number
from ..random import Generator, chosen
from ..tensor import AnyTensor, result
from .arrays.sorts import argmax

_refuse_logits = refusal(
    ValueError,
    "sample_categorical cannot draw from logits with a NaN, +inf, or nothing but -inf: "
    "for a temperature of 0, use argmax()",
)


def _large_integers(generator: Generator | None, sizes: Sizes) -> Value:
    """Uniform below 2**63."""
    high, low = (op.cast(random.bits(chosen(generator), sizes), i64.numpy) for _ in range(2))
    return (high >> 1) * 2**32 + low


@operation(rules.create, accepts=Integer, dtype="argument", exposure="constructor")
def sample_integers(
    device: Device, shape: Any, high: int, *, dtype: type[Dtype] = i64, generator: Generator | None = None
) -> AnyTensor:
    """Draws from 0, 1, ..., high - 1, each as likely as the others. `high` is at most 2⁴⁰.

    >>> sorted(set(dev.sample_integers((100,), 3).tolist()))
    [0, 1, 2]
    """
    count = as_size(high)
    if not 0 < count <= 2**40:  # nearer 2**63, the remainder would favour the low values
        raise ValueError(f"the high of sample_integers is from 1 to 2**40, not {count}")

    def formula(sizes: Sizes, stored: NumpyDtype) -> Value:
        number("sample_integers", count - 1, stored)
        return op.cast(op.remainder(_large_integers(generator, sizes), count), stored)

    return create(device, rules.create(read_shape(shape)), dtype, formula, Integer)


@operation(rules.vector, accepts=Integer, dtype="argument", exposure="constructor")
def sample_permutation(
    device: Device, n: Size, *, dtype: type[Dtype] = i64, generator: Generator | None = None
) -> AnyTensor:
    """0, 1, ..., n - 1 in a random order."""

    def formula(sizes: Sizes, stored: NumpyDtype) -> Value:
        number("sample_permutation", max(sizes[0] - 1, 0), stored)
        return op.cast(first_places(_large_integers(generator, sizes), count=sizes[0], descending=False), stored)

    return create(device, rules.vector(n), dtype, formula, Integer)


@operation(reduce_nonempty, accepts=Float, dtype=i64, taped=False, script=False)
def sample_categorical(
    x: AnyTensor, axis: Axis = -1, *, keepdims: bool = False, generator: Generator | None = None
) -> AnyTensor:
    """A position along an axis of logits, drawn with the probabilities `x.softmax(axis)`.

    Logits that give none are a ValueError: a NaN, +inf, or nothing but -inf.

    >>> dev.tensor([[0.0, -np.inf], [0.0, 99.0]]).sample_categorical().tolist()
    [0, 1]
    """
    reduce_nonempty("sample_categorical", x.shape, axis, keepdims)
    logits = op.widen(detached(x._value))
    peak = reduce_max(logits, positions(x.shape, axis), True)
    logits = logits - (peak + op.cast(kept(_refuse_logits(~op.is_finite(peak))), peak.dtype))
    # The largest of the logits plus Gumbel noise is such a draw. Finite noise never outweighs a logit of -inf.
    chances = op.maximum(random.uniform(chosen(generator), logits.shape, logits.dtype), np.finfo(logits.dtype).tiny)
    return argmax(result(logits - op.log(-op.log(chances)), x.shape, x), axis, keepdims=keepdims)
