"""Losses: a scalar, or with `reduction="none"` one number for each example."""

from typing import Any

from ..dims import ShapeError
from ..options import one_of
from ..sizes import Dims, difference, show, slack_of, surely_less
from .layers import require_shape, require_stretch
from .sequences import require_sequence


def _reduced(shape: Dims, reduction: str) -> Dims:
    one_of("reduction", reduction, "mean", "sum", "none")
    return shape if reduction == "none" else ()


def pointwise(operation: str, x: Dims, target: Dims, reduction: str = "mean") -> Dims:
    """A loss between two tensors of the very same shape."""
    require_shape(operation, "a target", target, x)
    return _reduced(x, reduction)


def binary(operation: str, x: Dims, target: Dims, pos_weight: Dims | None = None, reduction: str = "mean") -> Dims:
    """A pointwise loss with one weight, or one for each label of the last axis."""
    require_shape(operation, "a pos_weight", pos_weight or None, x[-1:])
    return pointwise(operation, x, target, reduction)


def weighted(operation: str, x: Dims, target: Dims, weight: Dims | None = None, reduction: str = "mean") -> Dims:
    """A pointwise loss with weights that broadcast to it."""
    require_stretch(operation, "the weight", weight, x)
    return pointwise(operation, x, target, reduction)


def classes(operation: str, x: Dims, target: Dims, weight: Dims | None = None, reduction: str = "mean") -> Dims:
    """A loss over classes on the last axis, whose target is an index for each row or a row of probabilities."""
    if not x:
        raise ShapeError(f"{operation} needs classes on the last axis, which {show(x)} lacks")
    is_misplaced = len(x) > 2 and difference(target, x[:-1]) and not difference(target, (x[0], *x[2:]))
    if is_misplaced and not slack_of(target[1]):
        raise ShapeError(
            f"{operation} takes classes on the last axis of {show(x)}: put them there with moveaxis(1, -1)"
        )
    require_shape(operation, "a target", target, x if len(target) == len(x) else x[:-1])
    require_shape(operation, "a weight", weight, x[-1:])
    return _reduced(x[:-1], reduction)


def distributions(operation: str, x: Dims, target: Dims, reduction: str = "mean") -> Dims:
    """A loss between two distributions over the last axis."""
    require_shape(operation, "a target", target, x)
    return classes(operation, x, target, None, reduction)


def ctc(
    x: Dims,
    target: Dims,
    input_lengths: Dims | None = None,
    target_lengths: Dims | None = None,
    blank: Any = 0,
    reduction: str = "mean",
) -> Dims:
    """A loss for each sequence of frames, whose target is a row of labels."""
    require_sequence("ctc_loss", x)
    if not target or (reason := difference(target[:-1], x[:-2])):
        raise ShapeError(
            f"ctc_loss takes (..., time, classes) and a target of (..., length), not {show(x)} and {show(target)}"
            + (f": {reason}" if target else "")
        )
    require_shape("ctc_loss", "input_lengths", input_lengths, x[:-2])
    require_shape("ctc_loss", "target_lengths", target_lengths, x[:-2])
    if surely_less(x[-1], blank + 1):
        raise ShapeError(f"the blank of ctc_loss, {blank}, is not among the classes of {show(x)}")
    return _reduced(x[:-2], reduction)
