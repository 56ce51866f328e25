"""Rotary position embeddings, over (..., time, features)."""

from math import log, tau
from typing import Any, Generic

import numpy as np

from ..dtypes import FLOATS, DtypeError, Float, i64, wrong_family
from ..primitives import elementwise as op
from ..primitives.layout import concatenate, iota, narrow, reshape
from ..primitives.values import NumpyDtype, Value
from ..shapes.rules import sequences as rules
from ..shapes.varying import interval
from ..tensor.declaration import AnyDtype, Indices, Settings, layer, operation
from ..tensor.operands import require_tensors
from ..tensor.operations.arrays.joins import stacked
from ..tensor.scripts import scripted
from ..tensor.tensor import AnyTensor, Tensor, result
from .arguments import count_of, float_values, in_range, optional_shape, require_indices
from .module import Module
from .variables import D, F, S, T

_DOUBLE = np.dtype(np.float64)


def _angles(positions: Value, frequencies: Value, dtype: NumpyDtype) -> Value:
    """Whole turns come off in `f64`, so that a late position is as exact as an early one."""
    turns = reshape(op.cast(positions, _DOUBLE), (*positions.shape, 1)) * (op.cast(frequencies, _DOUBLE) / tau)
    return op.cast((turns - op.rint(turns)) * tau, dtype)


def _rotated(x: Value, angles: Value, interleaved: bool) -> Value:
    last, pairs = x.ndim - 1, angles.shape[-1]
    spans = [interval(at, 2 * pairs, 2) if interleaved else interval(at * pairs, (at + 1) * pairs) for at in (0, 1)]
    (first, second), cos, sin = [narrow(x, last, span) for span in spans], op.cos(angles), op.sin(angles)
    parts = [first * cos - second * sin, second * cos + first * sin]
    if interleaved:
        parts = [reshape(stacked(parts, x.ndim), (*x.shape[:-1], 2 * pairs))]
    rest = [narrow(x, last, interval(2 * pairs, x.shape[-1]))] if 2 * pairs < x.shape[-1] else []
    return concatenate([*parts, *rest], last)


@scripted
def _embedded(
    name: str,
    x: AnyTensor,
    positions: AnyTensor | None,
    offset: AnyTensor,
    frequencies: AnyTensor | None,
    base: float,
    interleaved: bool,
    rotary_dim: int | None,
) -> AnyTensor:
    places = (offset,) if positions is None else (offset, positions)
    value, start, *given = float_values(name, x, beside=places if frequencies is None else (*places, frequencies))
    require_indices(name, *places)
    if frequencies is not None and frequencies.dtype.numpy not in FLOATS:
        raise DtypeError(wrong_family(f"the frequencies of {name}", frequencies.dtype, Float))
    rules.rotary(name, x.shape, optional_shape(positions), offset.shape, rotary_dim, optional_shape(frequencies))
    wide, pairs = op.widen(value), (rotary_dim or value.shape[-1]) // 2
    steps = iota(value.shape[-2]) if positions is None else op.cast(given[0], i64.numpy)
    rates = op.exp(iota(pairs, _DOUBLE) * -log(base) / max(pairs, 1)) if frequencies is None else given[-1]
    angles = _angles(steps + op.cast(start, i64.numpy), rates, wide.dtype)
    return result(op.cast(_rotated(wide, angles, interleaved), value.dtype), x.shape, x)


def _start(name: str, x: AnyTensor, offset: AnyTensor | int) -> AnyTensor:
    """The offset as a tensor, so that one script or program serves every step of decoding."""
    require_tensors(name, x)
    if isinstance(offset, Tensor):
        return offset
    return result(op.constant(count_of("offset", offset, 0), i64.numpy), (), x)


def _settings(base: float, interleaved: bool, rotary_dim: int | None) -> tuple[float, bool, int | None]:
    width = None if rotary_dim is None else count_of("rotary_dim", rotary_dim, 2)
    return in_range("base", base, 1), bool(interleaved), width


@operation(rules.rotary, accepts=Float, exposure="function", script=False)
def rotary_embedding(
    x: AnyTensor,
    positions: Indices | None = None,
    *,
    offset: Indices | int = 0,
    base: float = 10000.0,
    interleaved: bool = False,
    rotary_dim: int | None = None,
    frequencies: AnyDtype | None = None,
) -> AnyTensor:
    """Queries or keys of (..., time, features), with each pair of features turned by an angle that grows with time.

    Pair i of n turns by (position + offset) * base ** (-i / n), or by that sum times `frequencies[i]`. `positions`
    broadcasts to (..., time), and is 0, 1, ... by default. The pairs are (i, i + n), as in Hugging Face's Llama, or
    if `interleaved` (2i, 2i + 1), as in GPT-J. Features from `rotary_dim` on do not turn.

    >>> [round(one, 3) for one in nn.rotary_embedding(dev.tensor([[1.0, 0.0]]), offset=1)[0].tolist()]
    [0.54, 0.841]
    """
    name = "rotary_embedding"
    return _embedded(
        name, x, positions, _start(name, x, offset), frequencies, *_settings(base, interleaved, rotary_dim)
    )


@layer(rules.rotary)
class RotaryEmbedding(Module, Generic[Settings]):
    """`rotary_embedding` as a layer. It holds no table, and so has no longest sequence."""

    def __init__(self, rotary_dim: int | None = None, base: float = 10000.0, *, interleaved: bool = False) -> None:
        self.base, self.interleaved, self.rotary_dim = _settings(base, interleaved, rotary_dim)

    def forward(
        self,
        x: Tensor[S, F, D, T],
        positions: Tensor[Any, Any, D, Any] | None = None,
        *,
        offset: Tensor[Any, Any, D, Any] | int = 0,
    ) -> Tensor[S, F, D, T]:
        name, settings = "RotaryEmbedding", (self.base, self.interleaved, self.rotary_dim)
        return _embedded(name, x, positions, _start(name, x, offset), None, *settings)
