"""Norms as functions, and the formulas that their layers share."""

from collections.abc import Sequence
from typing import Any

from ..compounds.normalization import normalize, normalize_by
from ..dtypes import HALVES, Dtype, Float, f64
from ..primitives import elementwise as op
from ..primitives.layout import full, reshape
from ..primitives.reductions import term_count
from ..primitives.values import Sizes, Value, detached
from ..shapes.dims import ShapeError, Size
from ..shapes.rules import layers as rules
from ..shapes.sizes import show
from ..tensor.compounds import apply
from ..tensor.declaration import AnyDtype, operation
from ..tensor.operands import values_of
from ..tensor.scripts import scripted
from ..tensor.state import Buffer, write
from ..tensor.tensor import AnyTensor, result
from .arguments import count_of, float_values, in_range, optional_shapes
from .linear import along_axis


def resolution(dtype: type[Dtype]) -> float:
    """The gap above 1, in the precision that a norm of this dtype is computed in."""
    return 2.0**-52 if dtype is f64 else 2.0**-23


def _values(name: str, x: AnyTensor, weight: AnyTensor | None, bias: AnyTensor | None) -> list[Value]:
    """Those of the input, and of as much of the weight and the bias as there is."""
    value, scale, shift = float_values(name, x, weight, bias)
    if shift is None:
        return [value] if scale is None else [value, scale]
    return [value, full(shift.shape, 1, shift.dtype) if scale is None else scale, shift]


def _standardized(x: Value, affine: list[Value], axes: Sizes, eps: float, centred: bool = True) -> tuple[Value, ...]:
    floor = op.constant(in_range("eps", eps), op.F32 if x.dtype in HALVES else x.dtype)
    found: tuple[Value, ...] = apply(normalize, x, floor, *affine, axes=axes, centred=centred)
    return found


def over_last_axes(
    name: str, x: AnyTensor, count: int, weight: AnyTensor | None, bias: AnyTensor | None, eps: float, centred: bool
) -> AnyTensor:
    """A norm over the last `count` axes."""
    value, *affine = _values(name, x, weight, bias)
    return result(_standardized(value, affine, tuple(range(x.ndim - count, x.ndim)), eps, centred)[0], x.shape, x)


def over_groups(
    name: str, x: AnyTensor, count: int, weight: AnyTensor | None, bias: AnyTensor | None, eps: float
) -> AnyTensor:
    """A norm of each example within `count` groups of its channels."""
    value, *affine = _values(name, x, weight, bias)
    batch, channels, *rest = value.shape
    groups = reshape(value, (batch, count, channels // count, *rest))
    affine = [reshape(one, (*groups.shape[1:3], *[1] * len(rest))) for one in affine]
    output = _standardized(groups, affine, tuple(range(2, groups.ndim)), eps)[0]
    return result(reshape(output, value.shape), x.shape, x)


def over_batch(
    name: str,
    x: AnyTensor,
    axis: int,
    running: tuple[AnyTensor, ...],
    weight: AnyTensor | None,
    bias: AnyTensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> list[AnyTensor]:
    """A norm of each channel and, in training, the new values of the `running` mean and variance, if there are any."""
    value, *affine = _values(name, x, weight, bias)
    statistics = values_of(name, x, *running)[1:]
    axes = tuple([other for other in range(x.ndim) if other != axis])
    count = term_count(value.shape, axes)
    if statistics and not (training and count):
        return [result(apply(normalize_by, value, *statistics, *affine, axis=axis, eps=eps), x.shape, x)]
    if count == 1:
        raise ShapeError(f"{name} cannot train on {show(x.shape)}: one value per channel has no variance")
    output, _, mean, variance = _standardized(value, [along_axis(one, axis, x.ndim) for one in affine], axes, eps)
    updated = [
        old * (1 - momentum) + op.cast(reshape(new, old.shape), old.dtype) * momentum
        for old, new in zip(statistics, (detached(mean), detached(variance) * (count / (count - 1))))
    ]
    return [result(output, x.shape, x), *(result(new, old.shape, x) for new, old in zip(updated, running))]


def with_statistics_written(found: list[AnyTensor], running: tuple[Buffer[Any, Any, Any], ...]) -> AnyTensor:
    """The output among the results of `over_batch`. The rest go to their buffers."""
    output, *updated = found
    if updated:
        write(zip(running, [statistic._value for statistic in updated]))
    return output


@operation(rules.trailing_norm_by, accepts=Float, exposure="function")
def layer_norm(
    x: AnyTensor,
    normalized_shape: Size | Sequence[Size],
    weight: AnyTensor | None = None,
    bias: AnyTensor | None = None,
    eps: float = 1e-5,
) -> AnyTensor:
    """(x - mean) / sqrt(var + eps) * weight + bias, over the last axes, whose sizes are `normalized_shape`."""
    shapes = optional_shapes("layer_norm", x, weight, bias)
    rules.trailing_norm_by("layer_norm", x.shape, normalized_shape, *shapes)
    return over_last_axes("layer_norm", x, len(rules.sizes_in(normalized_shape)), weight, bias, eps, True)


@operation(rules.trailing_norm_by, accepts=Float, exposure="function")
def rms_norm(
    x: AnyTensor, normalized_shape: Size | Sequence[Size], weight: AnyTensor | None = None, eps: float | None = None
) -> AnyTensor:
    """x / sqrt(mean(x²) + eps) * weight, over the last axes. `eps` is by default the resolution of `f32` or `f64`."""
    shapes = optional_shapes("rms_norm", x, weight)
    rules.trailing_norm_by("rms_norm", x.shape, normalized_shape, *shapes)
    floor = resolution(x.dtype) if eps is None else eps
    return over_last_axes("rms_norm", x, len(rules.sizes_in(normalized_shape)), weight, None, floor, False)


@operation(rules.channel_norm_by, accepts=Float, exposure="function")
def group_norm(
    x: AnyTensor, num_groups: int, weight: AnyTensor | None = None, bias: AnyTensor | None = None, eps: float = 1e-5
) -> AnyTensor:
    """Each example of (batch, channels, ...) standardized within groups of channels, then each channel scaled."""
    shapes, count = optional_shapes("group_norm", x, weight, bias), count_of("num_groups", num_groups)
    rules.channel_norm_by("group_norm", x.shape, count, *shapes)
    return over_groups("group_norm", x, count, weight, bias, eps)


@operation(rules.channel_norm_by, accepts=Float, exposure="function")
def instance_norm(
    x: AnyTensor, *, weight: AnyTensor | None = None, bias: AnyTensor | None = None, eps: float = 1e-5
) -> AnyTensor:
    """`group_norm` of (batch, channels, *space), with a group for each channel."""
    shapes = optional_shapes("instance_norm", x, weight, bias)
    rules.channel_norm_by("instance_norm", x.shape, 1, *shapes)
    return over_groups("instance_norm", x, max(x.sizes[1], 1), weight, bias, eps)


_scripted_over_batch = scripted(over_batch)


@operation(rules.channel_norm_by, accepts=Float, exposure="function", script=False)
def batch_norm(
    x: AnyTensor,
    running_mean: AnyDtype | None,
    running_var: AnyDtype | None,
    weight: AnyTensor | None = None,
    bias: AnyTensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> AnyTensor:
    """Each channel of (batch, channels, ...) standardized by the running statistics, then scaled and shifted.

    With `training` it is standardized by its own. The running ones are then both None, or `nn.Buffer`s, which move
    toward those by `momentum`.
    """
    name = "batch_norm"
    shapes = optional_shapes(name, x, weight, bias, running_mean, running_var)
    rules.channel_norm_by(name, x.shape, 1, *shapes)
    running = tuple([one for one in (running_mean, running_var) if one is not None])
    buffers = tuple([one for one in running if isinstance(one, Buffer)])
    if len(running) != 2 and (running or not training):
        raise ValueError("batch_norm needs both running_mean and running_var, or in training neither")
    if training and len(buffers) != len(running):
        raise TypeError("in training, batch_norm updates running_mean and running_var: make each an nn.Buffer")
    if running:
        float_values(name, *running)
    settings = bool(training), in_range("momentum", momentum, 0, 1, closed=True), in_range("eps", eps)
    return with_statistics_written(_scripted_over_batch(name, x, 1, running, weight, bias, *settings), buffers)
