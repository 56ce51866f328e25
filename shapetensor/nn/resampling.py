"""Enlarging and shrinking the spatial axes."""

from fractions import Fraction
from functools import lru_cache
from typing import Any, Generic, Literal, TypeAlias

from ..dtypes import Float, f64, i64
from ..primitives import elementwise as op
from ..primitives.addresses import take
from ..primitives.layout import expand, iota, reshape
from ..primitives.values import NumpyDtype, Value
from ..shapes.dims import Size
from ..shapes.rules import spatial as rules
from ..shapes.varying import larger, varies
from ..tensor.declaration import Settings, layer, operation
from ..tensor.tensor import AnyTensor, Tensor, result
from .arguments import float_values
from .linear import along_axis
from .module import Module
from .variables import D, F, T

Mode: TypeAlias = Literal["nearest", "linear", "bilinear", "trilinear"]
Factor: TypeAlias = float | tuple[float, ...]
Extent: TypeAlias = Size | tuple[Size, ...]


def _nearest(x: Value, axis: int, length: int, new: int, old: int) -> Value:
    """`new / old` is the factor."""
    if varies(new % old) or new % old:
        return take(x, op.floor_divide(op.multiply(iota(length), old), new), axis)
    before, after = x.shape[: axis + 1], x.shape[axis + 1 :]
    return reshape(expand(x, (*before, new // old, *after), (axis + 1,)), (*before[:-1], length, *after))


def _linear(x: Value, axis: int, length: int, factor: float, align_corners: bool) -> Value:
    if length == x.shape[axis]:
        return x
    lower, upper, *weights = _neighbours(x.shape[axis], length, factor, align_corners, x.dtype)
    near, far = (along_axis(one, axis, x.ndim) for one in weights)
    return op.chain(take(x, lower, axis), near) + op.chain(take(x, upper, axis), far)


@lru_cache(maxsize=64)
def _neighbours(size: int, length: int, factor: float, align_corners: bool, dtype: NumpyDtype) -> tuple[Value, ...]:
    """For each new position, the old ones below and above it, and their weights."""
    places = iota(length, f64.numpy)
    if align_corners:
        sources = op.divide(op.multiply(places, size - 1), larger(length - 1, 1))
    else:
        sources = op.divide(places + 0.5, factor) - 0.5
    sources = op.minimum(op.maximum(sources, 0), size - 1)
    lower, share = op.cast(whole := op.floor(sources), i64.numpy), sources - whole
    return lower, op.minimum(lower + 1, size - 1), op.cast(1 - share, dtype), op.cast(share, dtype)


def _check(size: Extent | None, scale_factor: Factor | None, mode: Mode, align_corners: bool) -> tuple[Any, ...]:
    if align_corners and mode == "nearest":
        raise ValueError('align_corners has no meaning with mode="nearest"')
    return rules.resampling(size, scale_factor, mode)


@operation(rules.interpolate, accepts=Float, exposure="function")
def interpolate(
    x: AnyTensor,
    size: Extent | None = None,
    scale_factor: Factor | None = None,
    mode: Mode = "nearest",
    align_corners: bool = False,
) -> AnyTensor:
    """The last axes at a new `size`, or grown by `scale_factor`.

    The mode says how many axes: `"nearest"` takes two, or as many as a tuple has items. A named size, as in
    `size=skip.shape[-2:]`, gives its name to the axis.

    >>> nn.interpolate(dev.tensor([[0.0, 4.0]]), scale_factor=2, mode="linear").tolist()
    [[0.0, 1.0, 3.0, 4.0]]
    """
    (value,) = float_values("interpolate", x)
    targets = _check(size, scale_factor, mode, align_corners)
    shape = rules.interpolate(x.shape, size, scale_factor, mode)
    output = op.widen(value)
    # The last axis is read an element at a time, so it goes before the others have grown.
    for axis, target in reversed(list(enumerate(targets, x.ndim - len(targets)))):
        length = +shape[axis]
        new, old = target.as_integer_ratio() if isinstance(target, Fraction) else (length, value.shape[axis])
        if mode == "nearest":
            output = _nearest(output, axis, length, new, old)
        else:
            output = _linear(output, axis, length, new / old, align_corners)
    return result(op.cast(output, value.dtype), shape, x)


@layer(rules.interpolate)
class Upsample(Module, Generic[Settings]):
    """`interpolate` as a layer."""

    def __init__(
        self,
        size: Extent | None = None,
        scale_factor: Factor | None = None,
        mode: Mode = "nearest",
        align_corners: bool = False,
    ) -> None:
        _check(size, scale_factor, mode, align_corners)
        self.size, self.scale_factor, self.align_corners = size, scale_factor, align_corners
        self.mode: Mode = mode

    def forward(self, x: Tensor[Any, F, D, T]) -> Tensor[Any, F, D, T]:
        return interpolate(x, self.size, self.scale_factor, self.mode, self.align_corners)
