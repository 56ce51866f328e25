"""Pools as functions of (..., channels, *space). Ties share the gradient evenly."""

from collections.abc import Callable
from typing import TypeAlias

from ..compounds.geometry import Geometry
from ..compounds.pooling import adaptive_pool, pool
from ..dtypes import Float
from ..primitives.reductions import Fold, reduce_max, reduce_mean
from ..primitives.values import Sizes
from ..shapes.rules import spatial as rules
from ..tensor.compounds import apply
from ..tensor.declaration import operation
from ..tensor.operands import sizes_of
from ..tensor.tensor import AnyTensor, result
from .arguments import float_values
from .variables import PerAxis

Function: TypeAlias = Callable[..., AnyTensor]


def pooled(
    name: str, x: AnyTensor, fold: Fold, options: tuple[Sizes, ...], ceil_mode: bool, count_include_pad: bool
) -> AnyTensor:
    """The fold of each window. `options` are what `pool_options` gives."""
    (value,) = float_values(name, x)
    kernel, stride, padding, dilation = options
    spatial = len(kernel)
    shape = rules.pool(name, spatial, x.shape, kernel, stride, padding, dilation, ceil_mode)
    geometry = Geometry(value.shape[-spatial:], sizes_of(shape[-spatial:]), kernel, stride, dilation, padding)
    margins = tuple([pad * count_include_pad for pad in padding])
    return result(apply(pool, value, fold=fold, geometry=geometry, margins=margins), shape, x)


def adaptively_pooled(name: str, x: AnyTensor, fold: Fold, outputs: Sizes) -> AnyTensor:
    """The fold of each of `outputs` windows."""
    (value,) = float_values(name, x)
    shape = rules.adaptive_pool(name, len(outputs), x.shape, outputs)
    return result(apply(adaptive_pool, value, fold=fold, outputs=outputs), shape, x)


def _pools_over(spatial: int) -> list[Function]:
    """The four functions for a number of spatial axes."""

    def max_pool(
        x: AnyTensor,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        ceil_mode: bool = False,
    ) -> AnyTensor:
        """The largest element of each window over the spatial axes. The stride is the kernel's size by default."""
        options = rules.pool_options(spatial, kernel_size, stride, padding, dilation)
        return pooled(f"max_pool{spatial}d", x, reduce_max, options, ceil_mode, False)

    def avg_pool(
        x: AnyTensor,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> AnyTensor:
        """The mean of each window over the spatial axes. The stride is the kernel's size by default."""
        options = rules.pool_options(spatial, kernel_size, stride, padding, 1)
        return pooled(f"avg_pool{spatial}d", x, reduce_mean, options, ceil_mode, count_include_pad)

    def adaptive_max_pool(x: AnyTensor, output_size: PerAxis) -> AnyTensor:
        """The largest element of each of `output_size` windows that cover the spatial axes."""
        outputs = rules.per_axis("output_size", output_size, spatial)
        return adaptively_pooled(f"adaptive_max_pool{spatial}d", x, reduce_max, outputs)

    def adaptive_avg_pool(x: AnyTensor, output_size: PerAxis) -> AnyTensor:
        """The mean of each of `output_size` windows that cover the spatial axes."""
        outputs = rules.per_axis("output_size", output_size, spatial)
        return adaptively_pooled(f"adaptive_avg_pool{spatial}d", x, reduce_mean, outputs)

    def declared(rule: Callable[..., object], body: Function) -> Function:
        return operation(rule, accepts=Float, exposure="function", name=f"{body.__name__}{spatial}d")(body)

    return [
        *(declared(rules.POOLS[spatial], body) for body in (max_pool, avg_pool)),
        *(declared(rules.ADAPTIVE_POOLS[spatial], body) for body in (adaptive_max_pool, adaptive_avg_pool)),
    ]


max_pool1d, avg_pool1d, adaptive_max_pool1d, adaptive_avg_pool1d = _pools_over(1)
max_pool2d, avg_pool2d, adaptive_max_pool2d, adaptive_avg_pool2d = _pools_over(2)
max_pool3d, avg_pool3d, adaptive_max_pool3d, adaptive_avg_pool3d = _pools_over(3)
