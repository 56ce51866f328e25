"""Layers that only move elements."""

from math import prod
from typing import Any, Generic

from ..primitives import layout
from ..primitives.values import Sizes
from ..shapes.rules import layers as rules, layout as layout_rules, spatial
from ..shapes.sizes import Dims
from ..shapes.targets import read_shape
from ..tensor.declaration import Settings, layer, operation
from ..tensor.operands import require_tensors, sizes_of
from ..tensor.operations.layout import reshape
from ..tensor.tensor import AnyTensor, Tensor, result
from .arguments import count_of
from .module import Module
from .variables import D, Element, Leading, T


@layer(rules.flatten)
class Flatten(Module, Generic[Settings]):
    """Merges the axes from `start_dim` to `end_dim`: by default all but the first.

    >>> nn.Flatten()(dev.zeros((2, 3, 4))).shape
    (2, 12)
    """

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, x: Tensor[Any, Element, D, T]) -> Tensor[Any, Element, D, T]:
        require_tensors("Flatten", x)
        shape = rules.flatten(x.shape, self.start_dim, self.end_dim)
        return result(layout.reshape(x._value, sizes_of(shape)), shape, x)


@layer(layout_rules.reshape)
class Reshape(Module, Generic[Settings]):
    """`x.reshape(shape)`, where one size may be -1 and an axis class keeps the input's axis of that name."""

    def __init__(self, shape: tuple[Any, ...]) -> None:
        read_shape(shape)
        self.shape = shape

    def forward(self, x: Tensor[Any, Element, D, T]) -> Tensor[Any, Element, D, T]:
        require_tensors("Reshape", x)
        return reshape(x, self.shape)


def _shuffled(x: AnyTensor, parts: Sizes, order: Sizes, shape: Dims) -> AnyTensor:
    """Each image split into five axes, which are put in this order."""
    split = layout.reshape(x._value, (prod(x.sizes[:-3]), *parts))
    return result(layout.reshape(layout.permute(split, (0, *order)), sizes_of(shape)), shape, x)


@operation(spatial.pixel_shuffle, exposure="function")
def pixel_shuffle(x: AnyTensor, upscale_factor: int) -> AnyTensor:
    """(..., channels * r², height, width) as (..., channels, height * r, width * r), where r is the factor.

    >>> nn.pixel_shuffle(dev.arange(4).reshape((4, 1, 1)), 2).tolist()
    [[[0, 1], [2, 3]]]
    """
    require_tensors("pixel_shuffle", x)
    shape, factor = spatial.pixel_shuffle(x.shape, upscale_factor), int(upscale_factor)
    return _shuffled(x, (x.sizes[-3] // factor**2, factor, factor, *x.sizes[-2:]), (1, 4, 2, 5, 3), shape)


@operation(spatial.pixel_unshuffle, exposure="function")
def pixel_unshuffle(x: AnyTensor, downscale_factor: int) -> AnyTensor:
    """The inverse of `pixel_shuffle`."""
    require_tensors("pixel_unshuffle", x)
    shape, factor = spatial.pixel_unshuffle(x.shape, downscale_factor), int(downscale_factor)
    channels, height, width = x.sizes[-3:]
    return _shuffled(x, (channels, height // factor, factor, width // factor, factor), (1, 3, 5, 2, 4), shape)


@layer(spatial.pixel_shuffle)
class PixelShuffle(Module, Generic[Settings]):
    """`pixel_shuffle` as a layer."""

    def __init__(self, upscale_factor: int) -> None:
        self.upscale_factor = count_of("upscale_factor", upscale_factor)

    def forward(
        self, x: Tensor[tuple[*Leading, Any, Any, Any], Element, D, T]
    ) -> Tensor[tuple[*Leading, Any, Any, Any], Element, D, T]:
        return pixel_shuffle(x, self.upscale_factor)


@layer(spatial.pixel_unshuffle)
class PixelUnshuffle(Module, Generic[Settings]):
    """`pixel_unshuffle` as a layer."""

    def __init__(self, downscale_factor: int) -> None:
        self.downscale_factor = count_of("downscale_factor", downscale_factor)

    def forward(
        self, x: Tensor[tuple[*Leading, Any, Any, Any], Element, D, T]
    ) -> Tensor[tuple[*Leading, Any, Any, Any], Element, D, T]:
        return pixel_unshuffle(x, self.downscale_factor)
