"""Pools as layers: the mean, largest or smallest element of each window. Ties share the gradient evenly."""

from typing import Any, ClassVar, Generic

from ..compounds.pooling import global_pool
from ..primitives.reductions import Fold, reduce_max, reduce_mean, reduce_min
from ..primitives.values import Sizes
from ..shapes.rules import spatial as rules
from ..tensor.compounds import apply
from ..tensor.declaration import Settings, layer
from ..tensor.scripts import scripted
from ..tensor.tensor import AnyTensor, Tensor, result
from .arguments import float_values
from .module import Module
from .pool_functions import adaptively_pooled, pooled
from .variables import D, F, Leading, PerAxis, T


class _Folding(Module):
    kind: ClassVar[str]
    spatial: ClassVar[int]
    _fold: ClassVar[Fold]


@layer(rules.pool)
class _Pool(_Folding, Generic[Settings]):
    count_include_pad = False

    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        options: tuple[Sizes, ...] = rules.pool_options(self.spatial, kernel_size, stride, padding, dilation)
        self.kernel_size, self.stride, self.padding, self.dilation = options
        self.ceil_mode = ceil_mode

    @scripted
    def _pool(self, x: AnyTensor) -> AnyTensor:
        options = self.kernel_size, self.stride, self.padding, self.dilation
        return pooled(self.kind, x, self._fold, options, self.ceil_mode, self.count_include_pad)


class _AvgPool(_Pool[Settings]):
    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        *,
        dilation: PerAxis = 1,
    ) -> None:
        super().__init__(kernel_size, stride, padding, dilation, ceil_mode=ceil_mode)
        self.count_include_pad = count_include_pad


@layer(rules.global_pool)
class _GlobalPool(_Folding):
    @scripted
    def forward(self, x: Tensor[tuple[*Leading, Any, Any], F, D, T]) -> Tensor[tuple[*Leading], F, D, T]:
        (value,) = float_values(self.kind, x)
        shape = rules.global_pool(self.kind, self.spatial, x.shape)
        return result(apply(global_pool, value, fold=self._fold, spatial=self.spatial), shape, x)


@layer(rules.adaptive_pool)
class _AdaptivePool(_Folding, Generic[Settings]):
    def __init__(self, output_size: PerAxis) -> None:
        self.output_size: Sizes = rules.per_axis("output_size", output_size, self.spatial)

    @scripted
    def _pool(self, x: AnyTensor) -> AnyTensor:
        return adaptively_pooled(self.kind, x, self._fold, self.output_size)


class MaxPool1d(_Pool[Settings]):
    """The largest element of each window over the last axis. The stride is the kernel's size by default."""

    kind, spatial, _fold = "MaxPool1d", 1, reduce_max

    def forward(self, x: Tensor[tuple[*Leading, Any], F, D, T]) -> Tensor[tuple[*Leading, Any], F, D, T]:
        return self._pool(x)


class MaxPool2d(_Pool[Settings]):
    """The largest element of each window over the last two axes. The stride is the kernel's size by default.

    >>> nn.MaxPool2d(2)(dev.tensor([[[1.0, 2.0, 0.0, 0.0], [4.0, 3.0, 0.0, 5.0]]])).tolist()
    [[[4.0, 5.0]]]
    """

    kind, spatial, _fold = "MaxPool2d", 2, reduce_max

    def forward(self, x: Tensor[tuple[*Leading, Any, Any], F, D, T]) -> Tensor[tuple[*Leading, Any, Any], F, D, T]:
        return self._pool(x)


class MaxPool3d(_Pool[Settings]):
    """The largest element of each window over the last three axes. The stride is the kernel's size by default."""

    kind, spatial, _fold = "MaxPool3d", 3, reduce_max

    def forward(
        self, x: Tensor[tuple[*Leading, Any, Any, Any], F, D, T]
    ) -> Tensor[tuple[*Leading, Any, Any, Any], F, D, T]:
        return self._pool(x)


class MinPool2d(_Pool[Settings]):
    """The smallest element of each window over the last two axes. The stride is the kernel's size by default."""

    kind, spatial, _fold = "MinPool2d", 2, reduce_min

    def forward(self, x: Tensor[tuple[*Leading, Any, Any], F, D, T]) -> Tensor[tuple[*Leading, Any, Any], F, D, T]:
        return self._pool(x)


class AvgPool1d(_AvgPool[Settings]):
    """The mean of each window over the last axis. The stride is the kernel's size by default."""

    kind, spatial, _fold = "AvgPool1d", 1, reduce_mean

    def forward(self, x: Tensor[tuple[*Leading, Any], F, D, T]) -> Tensor[tuple[*Leading, Any], F, D, T]:
        return self._pool(x)


class AvgPool2d(_AvgPool[Settings]):
    """The mean of each window over the last two axes. The stride is the kernel's size by default."""

    kind, spatial, _fold = "AvgPool2d", 2, reduce_mean

    def forward(self, x: Tensor[tuple[*Leading, Any, Any], F, D, T]) -> Tensor[tuple[*Leading, Any, Any], F, D, T]:
        return self._pool(x)


class AvgPool3d(_AvgPool[Settings]):
    """The mean of each window over the last three axes. The stride is the kernel's size by default."""

    kind, spatial, _fold = "AvgPool3d", 3, reduce_mean

    def forward(
        self, x: Tensor[tuple[*Leading, Any, Any, Any], F, D, T]
    ) -> Tensor[tuple[*Leading, Any, Any, Any], F, D, T]:
        return self._pool(x)


class AdaptiveAvgPool1d(_AdaptivePool[Settings]):
    """The mean of each of `output_size` windows that cover the last axis."""

    kind, spatial, _fold = "AdaptiveAvgPool1d", 1, reduce_mean

    def forward(self, x: Tensor[tuple[*Leading, Any], F, D, T]) -> Tensor[tuple[*Leading, Any], F, D, T]:
        return self._pool(x)


class AdaptiveAvgPool2d(_AdaptivePool[Settings]):
    """The mean of each of `output_size` windows that cover the last two axes."""

    kind, spatial, _fold = "AdaptiveAvgPool2d", 2, reduce_mean

    def forward(self, x: Tensor[tuple[*Leading, Any, Any], F, D, T]) -> Tensor[tuple[*Leading, Any, Any], F, D, T]:
        return self._pool(x)


class AdaptiveAvgPool3d(_AdaptivePool[Settings]):
    """The mean of each of `output_size` windows that cover the last three axes."""

    kind, spatial, _fold = "AdaptiveAvgPool3d", 3, reduce_mean

    def forward(
        self, x: Tensor[tuple[*Leading, Any, Any, Any], F, D, T]
    ) -> Tensor[tuple[*Leading, Any, Any, Any], F, D, T]:
        return self._pool(x)


class AdaptiveMaxPool1d(_AdaptivePool[Settings]):
    """The largest element of each of `output_size` windows that cover the last axis."""

    kind, spatial, _fold = "AdaptiveMaxPool1d", 1, reduce_max

    def forward(self, x: Tensor[tuple[*Leading, Any], F, D, T]) -> Tensor[tuple[*Leading, Any], F, D, T]:
        return self._pool(x)


class AdaptiveMaxPool2d(_AdaptivePool[Settings]):
    """The largest element of each of `output_size` windows that cover the last two axes."""

    kind, spatial, _fold = "AdaptiveMaxPool2d", 2, reduce_max

    def forward(self, x: Tensor[tuple[*Leading, Any, Any], F, D, T]) -> Tensor[tuple[*Leading, Any, Any], F, D, T]:
        return self._pool(x)


class AdaptiveMaxPool3d(_AdaptivePool[Settings]):
    """The largest element of each of `output_size` windows that cover the last three axes."""

    kind, spatial, _fold = "AdaptiveMaxPool3d", 3, reduce_max

    def forward(
        self, x: Tensor[tuple[*Leading, Any, Any, Any], F, D, T]
    ) -> Tensor[tuple[*Leading, Any, Any, Any], F, D, T]:
        return self._pool(x)


class GlobalAvgPool2d(_GlobalPool):
    """The mean over the last two axes, which it removes."""

    kind, spatial, _fold = "GlobalAvgPool2d", 2, reduce_mean


class GlobalMaxPool2d(_GlobalPool):
    """The largest element over the last two axes, which it removes."""

    kind, spatial, _fold = "GlobalMaxPool2d", 2, reduce_max


class GlobalMinPool2d(_GlobalPool):
    """The smallest element over the last two axes, which it removes."""

    kind, spatial, _fold = "GlobalMinPool2d", 2, reduce_min
