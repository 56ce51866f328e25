"""Layers that act on one axis. `kind` is the name of the layer's class."""

from typing import Any

from ..axes import position
from ..dims import ShapeError
from ..sizes import (
    Dims,
    consumable,
    difference,
    explain,
    is_one,
    resized,
    same,
    same_size,
    show,
    show_size,
    show_value,
    surely_differ,
    surely_less,
    within_limits,
)
from . import arrangements
from .elementwise import broadcast
from .reductions import without


def require_axis(operation: str, x: Dims, axis: int, size: Any) -> None:
    """Raise unless the input has this size at this position."""
    if not -len(x) <= axis < len(x):
        raise ShapeError(f"{operation} of {show_size(size)} cannot take {show(x)}: it has too few axes")
    if not consumable(x[axis], size):
        raise ShapeError(f"{operation} of {show_size(size)} cannot take {show(x)}: {explain(x[axis], size)}")


def require_shape(operation: str, name: str, given: Dims | None, wanted: Dims) -> None:
    """Raise unless an argument, if there is one, has this shape."""
    if given is not None and (reason := difference(given, wanted)):
        raise ShapeError(f"{operation} needs {name} of shape {show(wanted)}, not {show(given)}: {reason}")


def require_stretch(operation: str, name: str, given: Dims | None, wanted: Dims) -> None:
    """Raise unless the argument is a suffix of the wanted shape, in which a `One` may stand for any axis."""
    if given is None:
        return
    reasons = ["it has too many axes"] * (len(given) > len(wanted))
    reasons += [explain(*pair) for pair in zip(given[::-1], wanted[::-1]) if not (same(*pair) or is_one(pair[0]))]
    if reasons:
        raise ShapeError(f"{operation} cannot broadcast {name} {show(given)} to {show(wanted)}: {reasons[0]}")


def require_divisible(size: Any, what: str, count: Any, parts: str) -> Dims:
    """Raise unless so many features or channels make this number of equal parts."""
    if not surely_less(count, 1) and not same_size(size // count * count, size):
        raise ShapeError(f"{show_value(size)} {what} do not divide into {show_value(count)} {parts}")
    return ()


def linear(x: Dims, in_features: Any, out_features: Any) -> Dims:
    """The last axis replaced."""
    require_axis("Linear", x, -1, in_features)
    return (*x[:-1], out_features)


def bias(x: Dims, num_features: Any, axis: int = -1) -> Dims:
    """A vector added along one axis."""
    require_axis("Bias", x, axis, num_features)
    return x


def slopes(x: Dims, num_parameters: Any = 1) -> Dims:
    """One slope in all, or one for each channel on axis 1."""
    if surely_differ(num_parameters, 1):
        named = len(x) > 1 and not surely_differ(x[1], num_parameters)  # the count goes with any name
        require_axis("PReLU", x, 1, x[1] if named else num_parameters)
    return x


def glu(x: Dims, axis: Any = -1) -> Dims:
    """One axis halved."""
    at = position(x, axis)
    require_divisible(x[at], "features", 2, "halves")
    return (*x[:at], resized(x[at], x[at] // 2), *x[at + 1 :])


def embedding(x: Dims, embedding_dim: Any) -> Dims:
    """A vector for each index."""
    return within_limits((*x, embedding_dim))


def embedding_bag(
    x: Dims,
    embedding_dim: Any,
    offsets: Dims | None = None,
    per_sample_weights: Dims | None = None,
    mode: str = "mean",
    include_last_offset: bool = False,
) -> Dims:
    """A vector for each row of indices, or for each bag that the offsets mark in a vector of them."""
    if per_sample_weights is not None and mode != "sum":
        raise ValueError(f'EmbeddingBag takes per_sample_weights only with mode="sum", not "{mode}"')
    require_shape("EmbeddingBag", "per_sample_weights", per_sample_weights, x)
    if offsets is None and len(x) > 1:
        return (*x[:-1], embedding_dim)
    if offsets is None or len(x) != 1 or len(offsets) != 1:
        given = show(x) if offsets is None else f"{show(x)} and {show(offsets)}"
        raise ShapeError(f"EmbeddingBag takes (..., bags, length), or a vector and a vector of offsets, not {given}")
    bags = offsets[0] - 1 if include_last_offset else offsets[0]
    if surely_less(bags, 0) or (surely_less(bags, 1) and surely_less(0, x[0])):
        raise ShapeError(f"EmbeddingBag needs more offsets than {show(offsets)} to put {show(x)} in bags")
    return (resized(offsets[0], bags) if include_last_offset else bags, embedding_dim)


def flatten(x: Dims, start_dim: int = 1, end_dim: int = -1) -> Dims:
    """A run of axes merged into one."""
    return arrangements.flatten(x, position(x, start_dim), end_dim)


def sizes_in(normalized_shape: Any) -> Dims:
    """One size or several, as a shape."""
    return tuple(normalized_shape) if isinstance(normalized_shape, (tuple, list)) else (normalized_shape,)


def _require_each(operation: str, wanted: Dims, **given: Dims | None) -> None:
    for name, shape in given.items():
        require_shape(operation, f"a {name}", shape, wanted)


def trailing_norm(operation: str, x: Dims, normalized_shape: Any) -> Dims:
    """A norm over the last axes."""
    sizes = sizes_in(normalized_shape)
    for axis, size in enumerate(sizes, -len(sizes)):
        require_axis(operation, x, axis, size)
    return x


def trailing_norm_by(
    operation: str, x: Dims, normalized_shape: Any, weight: Dims | None = None, bias: Dims | None = None
) -> Dims:
    """The same, with a weight and a bias that are given."""
    if not (sizes := sizes_in(normalized_shape)):
        raise ValueError("the length of normalized_shape must be at least 1, not 0")
    _require_each(operation, trailing_norm(operation, x, sizes)[-len(sizes) :], weight=weight, bias=bias)
    return x


def group_norm(x: Dims, num_channels: Any) -> Dims:
    """A norm over groups of the channels on axis 1."""
    require_axis("GroupNorm", x, 1, num_channels)
    return x


def batch_norm(kind: str, channel_axis: int, x: Dims, num_features: Any) -> Dims:
    """A norm over all but the channels. Where they are counted from the front, at most one axis follows them."""
    if channel_axis > 0 and len(x) not in (2, 3):
        raise ShapeError(f"{kind} takes (batch, channels) or (batch, channels, length), not {show(x)}")
    require_axis(kind, x, channel_axis, num_features)
    return x


def channel_norm_by(
    operation: str,
    x: Dims,
    num_groups: Any = 1,
    weight: Dims | None = None,
    bias: Dims | None = None,
    running_mean: Dims | None = None,
    running_var: Dims | None = None,
) -> Dims:
    """A norm of (batch, channels, ...), with vectors along the channels that are given."""
    if len(x) < 2 + (operation == "instance_norm"):
        raise ShapeError(f"{operation} takes (batch, channels, *space), not {show(x)}")
    require_divisible(x[1], "channels", num_groups, "groups")
    _require_each(operation, x[1:2], weight=weight, bias=bias, running_mean=running_mean, running_var=running_var)
    return x


def similarity(x: Dims, other: Dims, axis: Any = 1) -> Dims:
    """The two broadcast together, without one axis."""
    joint = broadcast("cosine_similarity", x, other)
    return without(joint, (position(joint, axis),))
