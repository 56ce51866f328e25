"""Convolutions, pools and resampling: any leading axes, then channels, then the spatial axes.

`kind` is the name of a layer's class, and `spatial` counts the spatial axes.
"""

from collections.abc import Callable
from fractions import Fraction
from functools import partial
from math import inf
from typing import Any

from ..dims import ShapeError
from ..options import one_of
from ..sizes import Dims, is_constant, nameless, same_size, show, surely_differ, surely_less, unnamed, within_limits
from .layers import require_axis, require_divisible, require_shape


def _slid(size: Any, length: Any, step: Any, growth: Any) -> Any:
    """An axis after a kernel slid over it. It keeps its name only with settings that keep every size."""
    if is_constant(step) and step == 1 and same_size(growth, 0):
        return size
    return unnamed(length) if is_constant(step) and is_constant(growth) else nameless(size, length)


def per_axis(name: str, option: Any, count: int, least: int = 1) -> Dims:
    """An option that is one int for all spatial axes, or a tuple with one for each."""
    values = tuple(option) if isinstance(option, (tuple, list)) else (option,) * count
    if len(values) != count or any(isinstance(value, (bool, float, str, type(None))) for value in values):
        raise ValueError(f"{name} is an int or a tuple of {count}, not {option!r}")
    if any(surely_less(value, least) for value in values):
        raise ValueError(f"{name} must be at least {least}, not {option}")
    return tuple(map(unnamed, values))


def margins(padding: Any, kernel: Dims, stride: Dims, dilation: Dims) -> tuple[tuple[Any, Any], ...]:
    """The zeros before and after each spatial axis, for a number, a tuple, "valid" or "same"."""
    if not isinstance(padding, str) or padding == "valid":
        return tuple((each, each) for each in per_axis("padding", 0 if padding == "valid" else padding, len(kernel), 0))
    if padding != "same":
        raise ValueError(f'padding is a number, a tuple, "valid" or "same", not {padding!r}')
    if any(surely_less(1, step) for step in stride):
        raise ValueError(f'padding="same" needs a stride of 1, not {stride}')
    totals = [gap * (taps - 1) for taps, gap in zip(kernel, dilation)]
    return tuple((total // 2, total - total // 2) for total in totals)


def _split(operation: str, x: Dims, spatial: int) -> tuple[Dims, Dims]:
    """The axes up to the channels, and the spatial ones."""
    if len(x) <= spatial:
        raise ShapeError(f"{operation} cannot take {show(x)}: it needs channels and then {spatial} more axes")
    return x[:-spatial], x[-spatial:]


def planes(x: Dims) -> Dims:
    """The shape unchanged, if it has channels and two spatial axes."""
    _split("Dropout2d", x, 2)
    return x


def _require_room(operation: str, x: Dims, room: Any, reach: Any) -> None:
    if surely_less(room, reach):
        raise ShapeError(f"{operation} cannot take {show(x)}: its kernel spans {reach}, and a padded axis only {room}")


def _require_groups(groups: Any, *channels: Any) -> None:
    if isinstance(groups, (bool, float, str)) or surely_less(groups, 1):
        raise ValueError(f"groups is an int of at least 1, not {groups!r}")
    for count in channels:
        require_divisible(count, "channels", groups, "groups")


def filter_shape(first: Any, second: Any, kernel: Dims, groups: Any) -> Dims:
    """The shape of a convolution's weight, whose second axis runs through one group."""
    _require_groups(groups, first, second)
    return (first, second if same_size(groups, 1) else second // groups, *kernel)


def _require_kernel(operation: str, weight: Dims, spatial: int) -> None:
    if len(weight) != spatial + 2:
        raise ShapeError(f"{operation} needs a weight with {spatial + 2} axes, not {show(weight)}")


def convolution(
    operation: str,
    x: Dims,
    weight: Dims,
    bias: Dims | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
    *,
    spatial: int,
) -> Dims:
    """The result of `conv1d`, `conv2d` or `conv3d`, whose weight is (out, in / groups, *kernel)."""
    _require_kernel(operation, weight, spatial)
    leading, sizes = _split(operation, x, spatial)
    _require_groups(groups, weight[0])
    if same_size(groups, 1):
        require_axis(operation, x, -spatial - 1, weight[1])
    elif surely_differ(leading[-1], weight[1] * groups):
        raise ShapeError(f"{operation} of {weight[1] * groups} channels cannot take {show(x)}")
    require_shape(operation, "a bias", bias, weight[:1])
    kernel = per_axis("kernel_size", weight[2:], spatial)
    stride, dilation = per_axis("stride", stride, spatial), per_axis("dilation", dilation, spatial)
    outputs = []
    for size, taps, step, gap, pad in zip(sizes, kernel, stride, dilation, margins(padding, kernel, stride, dilation)):
        room, reach = size + pad[0] + pad[1], gap * (taps - 1) + 1
        _require_room(operation, x, room, reach)
        outputs.append(_slid(size, (room - reach) // step + 1, step, pad[0] + pad[1] + 1 - reach))
    return within_limits((*leading[:-1], weight[0], *outputs))


def transposed_convolution(
    operation: str,
    x: Dims,
    weight: Dims,
    bias: Dims | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: Any = 1,
    dilation: Any = 1,
    *,
    spatial: int,
) -> Dims:
    """The result of `conv_transpose2d` and its kin, whose weight is (in, out / groups, *kernel)."""
    _require_kernel(operation, weight, spatial)
    leading, sizes = _split(operation, x, spatial)
    _require_groups(groups, weight[0])
    require_axis(operation, x, -spatial - 1, weight[0])
    channels = weight[1] if same_size(groups, 1) else weight[1] * groups
    require_shape(operation, "a bias", bias, (channels,))
    options = zip(
        sizes,
        per_axis("kernel_size", weight[2:], spatial),
        per_axis("stride", stride, spatial),
        per_axis("dilation", dilation, spatial),
        per_axis("padding", padding, spatial, 0),
        per_axis("output_padding", output_padding, spatial, 0),
    )
    outputs = []
    for size, taps, step, gap, pad, extra in options:
        if surely_less(step - 1, extra) and surely_less(gap - 1, extra):
            raise ValueError(f"output_padding must be below the stride or the dilation, not {output_padding}")
        growth = gap * (taps - 1) + extra - 2 * pad
        length = (size - 1) * step + 1 + growth
        if surely_less(size, 1) or surely_less(length, 1):
            raise ShapeError(f"{operation} cannot take {show(x)}: an axis would have no elements")
        outputs.append(_slid(size, length, step, growth))
    return within_limits((*leading[:-1], channels, *outputs))


def _of_functions(rule: Callable[..., Dims]) -> dict[int, Callable[..., Dims]]:
    """A rule as those of three functions, by their number of spatial axes."""
    return {spatial: partial(rule, spatial=spatial) for spatial in (1, 2, 3)}


CONVOLUTIONS, TRANSPOSED_CONVOLUTIONS = _of_functions(convolution), _of_functions(transposed_convolution)


def convolution_layer(
    kind: str,
    spatial: int,
    x: Dims,
    in_channels: Any,
    out_channels: Any,
    kernel_size: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
) -> Dims:
    """`convolution`, from a layer's sizes."""
    require_axis(kind, x, -spatial - 1, in_channels)
    weight = filter_shape(out_channels, in_channels, per_axis("kernel_size", kernel_size, spatial), groups)
    return convolution(kind, x, weight, None, stride, padding, dilation, groups, spatial=spatial)


def transposed_convolution_layer(
    kind: str,
    spatial: int,
    x: Dims,
    in_channels: Any,
    out_channels: Any,
    kernel_size: Any,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: Any = 1,
    dilation: Any = 1,
) -> Dims:
    """`transposed_convolution`, from a layer's sizes."""
    weight = filter_shape(in_channels, out_channels, per_axis("kernel_size", kernel_size, spatial), groups)
    shape = transposed_convolution(
        kind, x, weight, None, stride, padding, output_padding, groups, dilation, spatial=spatial
    )
    return (*shape[: -spatial - 1], out_channels, *shape[-spatial:])


def pool_options(spatial: int, kernel_size: Any, stride: Any, padding: Any, dilation: Any) -> tuple[Dims, ...]:
    """A pool's kernel, stride (by default the kernel), padding and dilation, for each axis."""
    kernel = per_axis("kernel_size", kernel_size, spatial)
    pads = per_axis("padding", padding, spatial, 0)
    if any(surely_less(taps, 2 * pad) for taps, pad in zip(kernel, pads)):
        raise ValueError(f"a pool's padding is at most half its kernel_size {kernel_size}, not {padding}")
    steps = kernel if stride is None else per_axis("stride", stride, spatial)
    return kernel, steps, pads, per_axis("dilation", dilation, spatial)


def pool(
    operation: str,
    spatial: int,
    x: Dims,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Dims:
    """One element for each window. With `ceil_mode` the last may overhang, unless it would start in the padding."""
    leading, sizes = _split(operation, x, spatial)
    outputs = []
    for size, taps, step, pad, gap in zip(sizes, *pool_options(spatial, kernel_size, stride, padding, dilation)):
        room, reach = size + 2 * pad + (step - 1 if ceil_mode else 0), gap * (taps - 1) + 1
        _require_room(operation, x, room, reach)
        last = (room - reach) // step
        starts_outside = ceil_mode and surely_less(size + pad - 1, last * step)
        outputs.append(_slid(size, last if starts_outside else last + 1, step, 2 * pad + 1 - reach))
    return (*leading, *outputs)


def _split_nonempty(operation: str, x: Dims, spatial: int) -> tuple[Dims, Dims]:
    leading, sizes = _split(operation, x, spatial)
    if any(surely_less(size, 1) for size in sizes):
        raise ShapeError(f"{operation} cannot take {show(x)}: a spatial axis is empty")
    return leading, sizes


def global_pool(operation: str, spatial: int, x: Dims) -> Dims:
    """The spatial axes removed."""
    return _split_nonempty(operation, x, spatial)[0]


def adaptive_pool(operation: str, spatial: int, x: Dims, output_size: Any) -> Dims:
    """The spatial axes at a given size."""
    leading, _ = _split_nonempty(operation, x, spatial)
    return within_limits((*leading, *per_axis("output_size", output_size, spatial)))


POOLS, ADAPTIVE_POOLS = _of_functions(pool), _of_functions(adaptive_pool)


def pixel_shuffle(x: Dims, upscale_factor: Any) -> Dims:
    """Channels spread over squares of pixels."""
    (*leading, channels), sizes = _split("pixel_shuffle", x, 2)
    (factor,) = per_axis("upscale_factor", upscale_factor, 1)
    require_divisible(channels, "channels", factor * factor, "pixels")
    return (*leading, unnamed(channels // (factor * factor)), *(unnamed(size * factor) for size in sizes))


def pixel_unshuffle(x: Dims, downscale_factor: Any) -> Dims:
    """Squares of pixels gathered into channels."""
    (*leading, channels), sizes = _split("pixel_unshuffle", x, 2)
    (factor,) = per_axis("downscale_factor", downscale_factor, 1)
    for size in sizes:
        require_divisible(size, "pixels", factor, "equal parts")
    return (*leading, unnamed(channels * factor * factor), *(unnamed(size // factor) for size in sizes))


def grid_sample(x: Dims, grid: Dims) -> Dims:
    """The input's batch and channels, at the grid's places."""
    if not 3 <= len(x) <= 5:
        raise ShapeError(f"grid_sample takes (batch, channels) and then 1 to 3 more axes, not {show(x)}")
    _split_nonempty("grid_sample", x, spatial := len(x) - 2)
    if len(grid) != len(x) or surely_differ(grid[-1], spatial):
        raise ShapeError(
            f"grid_sample of {show(x)} needs a grid of (batch, {'size, ' * spatial}{spatial}), not {show(grid)}"
        )
    require_shape("grid_sample", "a grid", grid, (x[0], *grid[1:]))
    return (*x[:2], *grid[1:-1])


def affine_grid(theta: Dims, size: Any) -> Dims:
    """A point for each place of an image of this size, which is (batch, channels, *space)."""
    if not 3 <= len(size) <= 5:
        raise ShapeError(f"affine_grid takes the size (batch, channels) and then 1 to 3 more, not {show(size)}")
    per_axis("size", size, len(size), 0)
    spatial = len(size) - 2
    if len(theta) != 3 or any(map(surely_differ, theta, (size[0], spatial, spatial + 1))):
        raise ShapeError(f"affine_grid needs a theta of {show((size[0], spatial, spatial + 1))}, not {show(theta)}")
    return within_limits((theta[0], *size[2:], spatial))


_AXES_OF_MODE = {"nearest": 2, "linear": 1, "bilinear": 2, "trilinear": 3}


def resampling(size: Any, scale_factor: Any, mode: str) -> tuple[Any, ...]:
    """For each resampled axis, its new size or the `Fraction` that it grows by."""
    one_of("mode", mode, *_AXES_OF_MODE)
    if (size is None) == (scale_factor is None):
        raise ValueError("give either size or scale_factor")
    given = scale_factor if size is None else size
    several = isinstance(given, (tuple, list))
    count = len(given) if several and given and mode == "nearest" else _AXES_OF_MODE[mode]
    if size is not None:
        per_axis("size", size, count)
        return tuple(size) if several else (size,) * count
    factors = tuple(given) if several else (given,) * count
    if len(factors) != count or not all(0 < factor < inf for factor in factors):
        raise ValueError(f"scale_factor is a positive number or a tuple of {count}, not {scale_factor!r}")
    return tuple(Fraction(float(factor)).limit_denominator(10**6) for factor in factors)


def interpolate(x: Dims, size: Any = None, scale_factor: Any = None, mode: str = "nearest") -> Dims:
    """The last axes at another size. One that is given with a name has that name."""
    targets = resampling(size, scale_factor, mode)
    leading, sizes = _split_nonempty("interpolate", x, len(targets))
    outputs = [
        unnamed(old * target.numerator // target.denominator) if isinstance(target, Fraction) else target
        for old, target in zip(sizes, targets)
    ]
    if any(surely_less(length, 1) for length in outputs):
        raise ShapeError(f"scale_factor {scale_factor} leaves nothing of {show(x)}")
    return within_limits((*leading, *outputs))
