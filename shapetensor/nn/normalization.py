"""Layers that bring their input to zero mean and unit variance, then scale and shift it."""

from typing import Any, ClassVar, Generic

from ..dtypes import HALVES, f32, to_numpy
from ..shapes.dims import Size
from ..shapes.expressions import Given
from ..shapes.rules import construction, layers as rules
from ..tensor.declaration import Settings, layer
from ..tensor.device import Cpu
from ..tensor.operands import require_tensors
from ..tensor.scripts import scripted
from ..tensor.state import Buffer, Param
from ..tensor.tensor import AnyTensor, Tensor, result
from .arguments import count_of, in_range, size_of
from .dropout_layers import not_training
from .module import Module
from .norm_functions import over_batch, over_groups, over_last_axes, resolution, with_statistics_written
from .parameters import fill, new_parameter
from .variables import Columns, D, Depth, E, Leading, Rows, T, Trailing, Width


class _Affine(Module, Generic[E]):
    """A weight that starts at one and a bias that starts at zero, either of which may be absent."""

    kind: ClassVar[str]
    _centred: ClassVar[bool] = True

    def __init__(self, shape: tuple[Any, ...], eps: float, weight: bool, bias: bool, dtype: type[E]) -> None:
        self.eps = in_range("eps", eps)
        self.weight: Param[Any, E] | None = new_parameter(shape, dtype, 1) if weight else None
        self.bias: Param[Any, E] | None = new_parameter(shape, dtype) if weight and bias else None

    def reset_parameters(self) -> None:
        fill(1, self.weight)
        fill(0, self.bias)


@layer(rules.trailing_norm)
class _TrailingNorm(_Affine[E], Generic[Width, E, Settings]):
    def __init__(
        self,
        normalized_shape: Given[Width] | tuple[Size, ...],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: type[E] = f32,  # type: ignore[assignment]
    ) -> None:
        sizes = rules.sizes_in(normalized_shape)
        self.normalized_shape = tuple(map(size_of, sizes))
        count_of("the length of normalized_shape", len(sizes))
        super().__init__(self.normalized_shape, eps, elementwise_affine, bias, dtype)

    @scripted
    def forward(self, x: Tensor[tuple[*Leading, Width], E, D, T]) -> Tensor[tuple[*Leading, Width], E, D, T]:
        require_tensors(self.kind, x)
        rules.trailing_norm(self.kind, x.shape, self.normalized_shape)
        return over_last_axes(self.kind, x, len(self.normalized_shape), self.weight, self.bias, self.eps, self._centred)


class LayerNorm(_TrailingNorm[Width, E, Settings]):
    """(x - mean) / sqrt(var + eps) * weight + bias, over the last axis, or the last few for a tuple.

    >>> nn.LayerNorm(2, eps=0.0)(dev.tensor([[1.0, 5.0]])).tolist()
    [[-1.0, 1.0]]
    """

    kind = "LayerNorm"


class RMSNorm(_TrailingNorm[Width, E, Settings]):
    """x / sqrt(mean(x²) + eps) * weight, over the last axes. `eps` is by default the resolution of `f32` or `f64`."""

    kind, _centred = "RMSNorm", False

    def __init__(
        self,
        normalized_shape: Given[Width] | tuple[Size, ...],
        eps: float | None = None,
        elementwise_affine: bool = True,
        *,
        dtype: type[E] = f32,  # type: ignore[assignment]
    ) -> None:
        floor = resolution(dtype) if eps is None else eps
        super().__init__(normalized_shape, floor, elementwise_affine, False, dtype=dtype)


@layer(rules.group_norm)
class GroupNorm(_Affine[E], Generic[Width, E]):
    """Standardizes each example of (batch, channels, ...) within groups of channels, then scales each channel."""

    kind = "GroupNorm"

    def __init__(
        self,
        num_groups: int,
        num_channels: Given[Width],
        eps: float = 1e-5,
        affine: bool = True,
        *,
        dtype: type[E] = f32,  # type: ignore[assignment]
    ) -> None:
        self.num_groups = count_of("num_groups", num_groups)
        self.num_channels: Width = size_of(num_channels)
        construction.norm_groups(num_groups, int(self.num_channels))
        super().__init__((num_channels,), eps, affine, True, dtype)

    @scripted
    def forward(
        self, x: Tensor[tuple[Rows, Width, *Trailing], E, D, T]
    ) -> Tensor[tuple[Rows, Width, *Trailing], E, D, T]:
        require_tensors(self.kind, x)
        rules.group_norm(x.shape, self.num_channels)
        return over_groups(self.kind, x, self.num_groups, self.weight, self.bias, self.eps)


@layer(rules.batch_norm)
class _BatchNorm(_Affine[E], Generic[Width, E]):
    channel_axis: ClassVar[int]
    _wide_buffers = ("running_mean", "running_var")

    def __init__(
        self,
        num_features: Given[Width],
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        *,
        dtype: type[E] = f32,  # type: ignore[assignment]
    ) -> None:
        self.num_features: Width = size_of(num_features)
        self.momentum = in_range("momentum", momentum, 0, 1, closed=True)
        super().__init__((num_features,), eps, affine, True, dtype)
        wide: Any = f32 if to_numpy(dtype) in HALVES else dtype
        self.running_mean: Buffer[tuple[Width], Any] = Buffer(Cpu().zeros((self.num_features,), dtype=wide))
        self.running_var: Buffer[tuple[Width], Any] = Buffer(Cpu().ones((self.num_features,), dtype=wide))

    def reset_parameters(self) -> None:
        super().reset_parameters()
        fill(0, self.running_mean)
        fill(1, self.running_var)

    def _normalize(self, x: AnyTensor) -> AnyTensor:
        output = with_statistics_written(self._normalized(x), (self.running_mean, self.running_var))
        return output if self.training else result(not_training(output._value, self), x.shape, x)

    @scripted
    def _normalized(self, x: AnyTensor) -> list[AnyTensor]:
        """The output and, in training, the new running statistics."""
        require_tensors(self.kind, x)
        rules.batch_norm(self.kind, self.channel_axis, x.shape, self.num_features)
        state = (self.running_mean, self.running_var), self.weight, self.bias
        return over_batch(self.kind, x, self.channel_axis % x.ndim, *state, self.training, self.momentum, self.eps)


class BatchNorm1d(_BatchNorm[Width, E]):
    """`BatchNorm2d` for (batch, channels) or (batch, channels, length)."""

    kind, channel_axis = "BatchNorm1d", 1

    def forward(
        self, x: Tensor[tuple[Rows, Width, *Trailing], E, D, T]
    ) -> Tensor[tuple[Rows, Width, *Trailing], E, D, T]:
        return self._normalize(x)


class BatchNorm2d(_BatchNorm[Width, E]):
    """Standardizes each channel of (..., channels, height, width), then scales and shifts it.

    Training data is standardized by its own mean and biased variance, and moves the running mean and unbiased
    variance toward its own by `momentum`. Anything else is standardized by the running statistics.
    """

    kind, channel_axis = "BatchNorm2d", -3

    def forward(
        self, x: Tensor[tuple[*Leading, Width, Rows, Columns], E, D, T]
    ) -> Tensor[tuple[*Leading, Width, Rows, Columns], E, D, T]:
        return self._normalize(x)


class BatchNorm3d(_BatchNorm[Width, E]):
    """`BatchNorm2d` for (..., channels, depth, height, width)."""

    kind, channel_axis = "BatchNorm3d", -4

    def forward(
        self, x: Tensor[tuple[*Leading, Width, Depth, Rows, Columns], E, D, T]
    ) -> Tensor[tuple[*Leading, Width, Depth, Rows, Columns], E, D, T]:
        return self._normalize(x)
