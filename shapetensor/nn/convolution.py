"""Convolutions, as functions and as layers. Channels come before the spatial axes, after any leading ones."""

from collections.abc import Callable
from math import prod
from typing import Any, ClassVar, Generic, Literal, TypeAlias

from ..compounds.convolution import convolve, convolve_transposed
from ..compounds.geometry import Geometry
from ..dtypes import Float, f32
from ..primitives.layout import reshape
from ..shapes.expressions import Given
from ..shapes.options import one_of
from ..shapes.rules import spatial as rules
from ..shapes.rules.spatial import per_axis
from ..shapes.sizes import Dims, sizes_of
from ..tensor.compounds import apply
from ..tensor.declaration import Settings, layer, operation
from ..tensor.operands import require_tensors
from ..tensor.operations.arrays.repeats import pad
from ..tensor.precision import factor, product_of_factors
from ..tensor.scripts import scripted
from ..tensor.state import Param
from ..tensor.tensor import AnyTensor, Tensor, result
from .arguments import count_of, float_values, size_of
from .linear import along_axis
from .module import Module
from .parameters import fill_by_fan_in, new_parameter
from .variables import D, E, In, Leading, Out, PerAxis, T

Padding: TypeAlias = PerAxis | Literal["valid", "same"]
PaddingMode: TypeAlias = Literal["zeros", "reflect", "replicate", "circular"]

_MODES_OF_PAD: dict[str, Any] = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _apply(
    name: str,
    shape: Dims,
    x: AnyTensor,
    weight: AnyTensor,
    bias: AnyTensor | None,
    stride: PerAxis,
    padding: Padding,
    dilation: PerAxis,
    groups: int,
    transposed: bool,
) -> AnyTensor:
    """A convolution whose rule has passed its arguments and given `shape`."""
    value, filters, offsets = float_values(name, x, weight, bias)
    kernel, sizes = filters.shape[2:], sizes_of(shape)
    spatial = len(kernel)
    steps, gaps = per_axis("stride", stride, spatial), per_axis("dilation", dilation, spatial)
    before = tuple([pad for pad, _ in rules.margins(padding, kernel, steps, gaps)])
    inputs, outputs = (value.shape[-spatial:], sizes[-spatial:])[:: -1 if transposed else 1]
    geometry = Geometry(inputs, outputs, kernel, steps, gaps, before, int(groups))
    batched = reshape(value, (prod(value.shape[: -spatial - 1]), *value.shape[-spatial - 1 :]))
    compound = convolve_transposed if transposed else convolve
    output = product_of_factors(apply(compound, factor(batched), factor(filters), geometry=geometry))
    if offsets is not None:
        output = output + along_axis(offsets, 1, output.ndim)
    return result(reshape(output, sizes), shape, x)


def _shapes(name: str, x: AnyTensor, weight: AnyTensor, bias: AnyTensor | None) -> tuple[Dims, Dims, Dims | None]:
    require_tensors(name, x, weight, x if bias is None else bias)
    return x.shape, weight.shape, None if bias is None else bias.shape


def _functions_over(spatial: int) -> list[Callable[..., AnyTensor]]:
    """The convolution and its transpose, for a number of spatial axes."""
    name, transposed_name = f"conv{spatial}d", f"conv_transpose{spatial}d"
    rule, transposed_rule = rules.CONVOLUTIONS[spatial], rules.TRANSPOSED_CONVOLUTIONS[spatial]

    @operation(rule, accepts=Float, exposure="function", name=name)
    def plain(
        x: AnyTensor,
        weight: AnyTensor,
        bias: AnyTensor | None = None,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
    ) -> AnyTensor:
        """Slide a weight of shape (out, in / groups, *kernel) over (..., in, *space).

        >>> nn.conv1d(dev.tensor([[1.0, 2.0, 3.0, 4.0]]), dev.tensor([[[1.0, 10.0]]]), stride=2).tolist()
        [[21.0, 43.0]]
        """
        shape = rule(name, *_shapes(name, x, weight, bias), stride, padding, dilation, groups)
        return _apply(name, shape, x, weight, bias, stride, padding, dilation, groups, False)

    @operation(transposed_rule, accepts=Float, exposure="function", name=transposed_name)
    def transposed(
        x: AnyTensor,
        weight: AnyTensor,
        bias: AnyTensor | None = None,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        output_padding: PerAxis = 0,
        groups: int = 1,
        dilation: PerAxis = 1,
    ) -> AnyTensor:
        """The transpose of a convolution, with a weight of shape (in, out / groups, *kernel)."""
        options = stride, padding, output_padding, groups, dilation
        shape = transposed_rule(transposed_name, *_shapes(transposed_name, x, weight, bias), *options)
        return _apply(transposed_name, shape, x, weight, bias, stride, padding, dilation, groups, True)

    return [plain, transposed]


conv1d, conv_transpose1d = _functions_over(1)
conv2d, conv_transpose2d = _functions_over(2)
conv3d, conv_transpose3d = _functions_over(3)


@layer(rules.convolution_layer)
class _Filters(Module, Generic[In, Out, E, Settings]):
    """What plain and transposed convolutions hold."""

    kind: ClassVar[str]
    spatial: ClassVar[int]
    _transposed: ClassVar[bool] = False

    def __init__(
        self,
        in_channels: Given[In],
        out_channels: Given[Out],
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: PaddingMode = "zeros",
        *,
        dtype: type[E] = f32,  # type: ignore[assignment]
    ) -> None:
        self.in_channels: In = size_of(in_channels)
        self.out_channels: Out = size_of(out_channels)
        self.kernel_size: tuple[int, ...] = per_axis("kernel_size", kernel_size, self.spatial)
        self.stride: tuple[int, ...] = per_axis("stride", stride, self.spatial)
        one_of("padding_mode", padding_mode, "zeros", *_MODES_OF_PAD)
        self.padding, self.padding_mode = padding, padding_mode
        self.dilation: tuple[int, ...] = per_axis("dilation", dilation, self.spatial)
        self.groups = count_of("groups", groups)
        rules.margins(padding, self.kernel_size, self.stride, self.dilation)
        first, second = (self.out_channels, self.in_channels)[:: -1 if self._transposed else 1]
        self.weight: Param[Any, E] = new_parameter(rules.filter_shape(first, second, self.kernel_size, groups), dtype)
        self.bias: Param[tuple[Out], E] | None = new_parameter((out_channels,), dtype) if bias else None
        _Filters.reset_parameters(self)

    def reset_parameters(self) -> None:
        fill_by_fan_in(prod(self.weight.sizes[1:]), self.weight, self.bias)

    def _shape(self, x: Dims) -> Dims:
        sizes = self.in_channels, self.out_channels, self.kernel_size
        options = self.stride, self.padding, self.dilation, self.groups
        return rules.convolution_layer(self.kind, self.spatial, x, *sizes, *options)

    @scripted
    def _convolve(self, x: AnyTensor) -> AnyTensor:
        require_tensors(self.kind, x)
        shape, padding = self._shape(x.shape), self.padding
        if self.padding_mode != "zeros":
            margins = rules.margins(padding, self.kernel_size, self.stride, self.dilation)
            x = result(float_values(self.kind, x, self.weight, self.bias)[0], x.shape, x)  # a parameter joins the tape
            x, padding = pad(x, margins, _MODES_OF_PAD[self.padding_mode], axis=tuple(range(-self.spatial, 0))), 0
        options = self.stride, padding, self.dilation, self.groups, self._transposed
        return _apply(self.kind, shape, x, self.weight, self.bias, *options)


@layer(rules.transposed_convolution_layer)
class _TransposedFilters(_Filters[In, Out, E, Settings]):
    _transposed = True

    def __init__(
        self,
        in_channels: Given[In],
        out_channels: Given[Out],
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        output_padding: PerAxis = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: PerAxis = 1,
        *,
        dtype: type[E] = f32,  # type: ignore[assignment]
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias, dtype=dtype)
        self.output_padding: tuple[int, ...] = per_axis("output_padding", output_padding, self.spatial, 0)

    def _shape(self, x: Dims) -> Dims:
        sizes = self.in_channels, self.out_channels, self.kernel_size
        options = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return rules.transposed_convolution_layer(self.kind, self.spatial, x, *sizes, *options)


class Conv1d(_Filters[In, Out, E, Settings]):
    """A convolution of (..., channels, length)."""

    kind, spatial = "Conv1d", 1

    def forward(self, x: Tensor[tuple[*Leading, In, Any], E, D, T]) -> Tensor[tuple[*Leading, Out, Any], E, D, T]:
        return self._convolve(x)


class Conv2d(_Filters[In, Out, E, Settings]):
    """`conv2d` of (..., channels, height, width). Weight and bias start uniform within 1 / sqrt(fan-in).

    >>> nn.Conv2d(3, 8, (3, 5), stride=2, padding=1)(dev.zeros((10, 3, 32, 32))).shape
    (10, 8, 16, 15)
    """

    kind, spatial = "Conv2d", 2

    def forward(
        self, x: Tensor[tuple[*Leading, In, Any, Any], E, D, T]
    ) -> Tensor[tuple[*Leading, Out, Any, Any], E, D, T]:
        return self._convolve(x)


class Conv3d(_Filters[In, Out, E, Settings]):
    """A convolution of (..., channels, depth, height, width)."""

    kind, spatial = "Conv3d", 3

    def forward(
        self, x: Tensor[tuple[*Leading, In, Any, Any, Any], E, D, T]
    ) -> Tensor[tuple[*Leading, Out, Any, Any, Any], E, D, T]:
        return self._convolve(x)


class ConvTranspose1d(_TransposedFilters[In, Out, E, Settings]):
    """The transpose of a `Conv1d`: a stride enlarges (..., channels, length)."""

    kind, spatial = "ConvTranspose1d", 1

    def forward(self, x: Tensor[tuple[*Leading, In, Any], E, D, T]) -> Tensor[tuple[*Leading, Out, Any], E, D, T]:
        return self._convolve(x)


class ConvTranspose2d(_TransposedFilters[In, Out, E, Settings]):
    """The transpose of a `Conv2d`: a stride enlarges (..., channels, height, width)."""

    kind, spatial = "ConvTranspose2d", 2

    def forward(
        self, x: Tensor[tuple[*Leading, In, Any, Any], E, D, T]
    ) -> Tensor[tuple[*Leading, Out, Any, Any], E, D, T]:
        return self._convolve(x)


class ConvTranspose3d(_TransposedFilters[In, Out, E, Settings]):
    """The transpose of a `Conv3d`: a stride enlarges (..., channels, depth, height, width)."""

    kind, spatial = "ConvTranspose3d", 3

    def forward(
        self, x: Tensor[tuple[*Leading, In, Any, Any, Any], E, D, T]
    ) -> Tensor[tuple[*Leading, Out, Any, Any, Any], E, D, T]:
        return self._convolve(x)
