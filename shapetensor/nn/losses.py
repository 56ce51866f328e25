"""Losses. Each is a mean by default; `reduction="sum"` adds, and `"none"` keeps one loss for each example."""

from collections.abc import Callable
from math import inf, prod
from typing import Literal, TypeAlias

from ..autodiff.calls import called
from ..autodiff.tape import derivative
from ..dtypes import Float
from ..primitives import elementwise as op
from ..primitives.addresses import along
from ..primitives.indexing import INDEX, gather, refusal
from ..primitives.layout import broadcast, full, iota, reshape
from ..primitives.primitive import composite
from ..primitives.reductions import reduce_max, reduce_mean, reduce_sum
from ..primitives.softmax import finite_max, log_probabilities
from ..primitives.values import TAPED, Value, flags_of
from ..shapes.rules import losses as rules
from ..shapes.rules.layers import require_shape
from ..tensor.declaration import Indices, Target, operation
from ..tensor.operands import kept, positions_in, require_tensors
from ..tensor.operations.activations import soft_plus
from ..tensor.operations.elementwise import squared
from ..tensor.tensor import AnyTensor, result
from .alignment import spelling
from .arguments import count_of, float_values, in_range, optional_shape, require_indices

Reduction: TypeAlias = Literal["mean", "sum", "none"]


def _reduce(losses: Value, reduction: Reduction) -> Value:
    if reduction == "none" or not losses.ndim:
        return losses
    return (reduce_mean if reduction == "mean" else reduce_sum)(losses, axes=tuple(range(losses.ndim)), keep=False)


def _over_classes(terms: Value) -> Value:
    return reduce_sum(terms, axes=(terms.ndim - 1,), keep=False)


def _pointwise(
    name: str, x: AnyTensor, target: AnyTensor, reduction: Reduction, formula: Callable[[Value, Value], Value]
) -> AnyTensor:
    value, wanted = float_values(name, x, target)
    shape = rules.pointwise(name, x.shape, target.shape, reduction)
    return result(op.cast(_reduce(formula(op.widen(value), op.widen(wanted)), reduction), value.dtype), shape, x)


@operation(rules.pointwise, accepts=Float, exposure="function")
def mse_loss(x: AnyTensor, target: AnyTensor, *, reduction: Reduction = "mean") -> AnyTensor:
    """The squared error.

    >>> nn.mse_loss(dev.tensor([1.0, 2.0]), dev.tensor([1.0, 4.0])).item()
    2.0
    """
    return _pointwise("mse_loss", x, target, reduction, lambda value, wanted: squared(value - wanted))


@operation(rules.pointwise, accepts=Float, exposure="function")
def rmse_loss(x: AnyTensor, target: AnyTensor) -> AnyTensor:
    """The square root of the mean squared error, with gradient 0 where that is 0."""

    def formula(value: Value, wanted: Value) -> Value:
        return op.sqrt(_reduce(squared(value - wanted), "mean"))

    return _pointwise("rmse_loss", x, target, "mean", formula)


@operation(rules.pointwise, accepts=Float, exposure="function")
def l1_loss(x: AnyTensor, target: AnyTensor, *, reduction: Reduction = "mean") -> AnyTensor:
    """The absolute error."""
    return _pointwise("l1_loss", x, target, reduction, lambda value, wanted: op.absolute(value - wanted))


def _smoothed(error: Value, width: float) -> Value:
    """The absolute value, with a parabola in place of its corner."""
    size = op.absolute(error)
    return op.where(size < width, squared(error) * (0.5 / width), size - 0.5 * width) if width else size


@operation(rules.pointwise, accepts=Float, exposure="function")
def huber_loss(x: AnyTensor, target: AnyTensor, *, reduction: Reduction = "mean", delta: float = 1.0) -> AnyTensor:
    """Half the squared error below `delta`, and delta * (|error| - delta / 2) beyond."""
    width = in_range("delta", delta)
    return _pointwise(
        "huber_loss", x, target, reduction, lambda value, wanted: _smoothed(value - wanted, width) * width
    )


@operation(rules.pointwise, accepts=Float, exposure="function")
def smooth_l1_loss(x: AnyTensor, target: AnyTensor, *, reduction: Reduction = "mean", beta: float = 1.0) -> AnyTensor:
    """`huber_loss` over its `delta`, here `beta`; at 0 it is `l1_loss`."""
    width = in_range("beta", beta)
    return _pointwise("smooth_l1_loss", x, target, reduction, lambda value, wanted: _smoothed(value - wanted, width))


_refuse_probabilities = refusal(
    ValueError, "binary_cross_entropy takes probabilities in [0, 1]: for logits, use binary_cross_entropy_with_logits"
)


def _floored_logarithms(x: Value) -> tuple[Value, Value]:
    return op.maximum(op.log(x), -100), op.maximum(op.log1p(-x), -100)


@composite
def _binary_surprise(x: Value, target: Value) -> Value:
    """Its slope in x is not that of the floors, so that a prediction that is sure and wrong still learns."""
    of_true, of_false = _floored_logarithms(x)
    return (target - 1) * of_false - target * of_true


derivative(
    _binary_surprise,
    lambda g, out, x, target: op.chain(g, (x - target) / op.maximum(x * (1 - x), 1e-12)),
    lambda g, out, x, target: op.chain(g, -op.subtract(*_floored_logarithms(x))),
)


@operation(rules.weighted, accepts=Float, exposure="function")
def binary_cross_entropy(
    x: AnyTensor, target: AnyTensor, *, weight: AnyTensor | None = None, reduction: Reduction = "mean"
) -> AnyTensor:
    """The cross-entropy between probabilities. `weight` broadcasts to them, and scales each loss.

    A logarithm counts as at least -100, and a slope as at most 1e12. A number outside [0, 1] is a ValueError.
    """
    name = "binary_cross_entropy"
    value, wanted, weights = float_values(name, x, target, weight)
    shape = rules.weighted(name, x.shape, target.shape, optional_shape(weight), reduction)
    guess, truth = op.widen(value), op.widen(wanted)
    if guess.size:
        is_outside = (guess < 0) | (guess > 1) | (truth < 0) | (truth > 1)
        kept(_refuse_probabilities(reduce_max(op.cast(is_outside, guess.dtype), tuple(range(x.ndim)), False) > 0))
    losses = _binary_surprise(guess, truth)
    losses = losses if weights is None else losses * op.widen(weights)
    return result(op.cast(_reduce(losses, reduction), value.dtype), shape, x)


@operation(rules.binary, accepts=Float, exposure="function")
def binary_cross_entropy_with_logits(
    x: AnyTensor,
    target: AnyTensor,
    *,
    reduction: Reduction = "mean",
    pos_weight: AnyTensor | None = None,
) -> AnyTensor:
    """The cross-entropy between sigmoid(x) and target probabilities. `pos_weight` scales the positive term."""
    name = "binary_cross_entropy_with_logits"
    value, wanted, weight = float_values(name, x, target, pos_weight)
    shape = rules.binary(name, x.shape, target.shape, optional_shape(pos_weight), reduction)
    logits, positive = op.widen(value), op.widen(wanted)
    losses = op.chain(1 - positive, soft_plus(logits))
    losses = losses + op.chain(positive if weight is None else positive * op.widen(weight), soft_plus(-logits))
    return result(op.cast(_reduce(losses, reduction), value.dtype), shape, x)


def _pick(scores: Value, rows: Value) -> Value:
    """Each row's score at its index. Unlike a gather, a comparison fuses with its neighbours in both directions."""
    chosen = broadcast(iota(scores.shape[-1]), scores.shape) == reshape(rows, (*rows.shape, 1))
    return _over_classes(op.where(chosen, scores, 0))


def _index_loss(
    name: str,
    x: AnyTensor,
    target: AnyTensor,
    weight: AnyTensor | None,
    ignore_index: int,
    reduction: Reduction,
    formula: Callable[[Value, Value, Value | None], Value],
) -> AnyTensor:
    """A loss of `formula(x, rows, weight)` for each row that is not ignored, whose mean goes by class weight."""
    value, weights, indices = float_values(name, x, weight, beside=(target,))
    require_indices(name, target)
    shape = rules.classes(name, x.shape, target.shape, optional_shape(weight), reduction)
    require_shape(name, "class indices", target.shape, x.shape[:-1])
    scores, indices = op.widen(value), op.cast(indices, INDEX)
    counted = indices != ignore_index
    rows = positions_in(name, op.where(counted, indices, 0), scores.shape[-1], wrap=False)
    weights = None if weights is None else op.widen(weights)
    losses = op.where(counted, formula(scores, rows, weights), 0)
    if flags_of(indices) & TAPED:  # comparisons have dropped the indices' tape, which the result must carry
        losses = losses + op.cast(rows * 0, scores.dtype)
    if reduction == "mean":
        shares = op.cast(counted, scores.dtype) if weights is None else op.where(counted, gather(weights, rows), 0)
        count = _reduce(shares, "sum")
        count = op.maximum(count, 1) if weights is None else op.where(count == 0, 1, count)
        losses = _reduce(losses, "sum") / count
    return result(op.cast(_reduce(losses, reduction), value.dtype), shape, x)


@operation(rules.classes, accepts=Float, exposure="function")
def cross_entropy(
    x: AnyTensor,
    target: Target,
    *,
    weight: AnyTensor | None = None,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
) -> AnyTensor:
    """The cross-entropy of logits, with classes on the last axis.

    The target is a class index for each row, or probabilities in the shape of the logits. Rows whose index
    is `ignore_index` do not count, and the mean of no rows is 0; any other index out of range is an IndexError.
    `weight` scales each class.

    >>> round(nn.cross_entropy(dev.zeros((3, 2)), dev.tensor([0, 1, -100])).item(), 4)
    0.6931
    """
    name = "cross_entropy"
    require_tensors(name, x, target)
    smoothing = label_smoothing and in_range("label_smoothing", label_smoothing, 0, 1, closed=True)

    def from_indices(logits: Value, rows: Value, weights: Value | None) -> Value:
        last = (logits.ndim - 1,)
        shifted = logits - finite_max(logits, last)
        log_total = op.log(_over_classes(op.exp(shifted)))
        losses = log_total - _pick(shifted, rows)
        if weights is not None:
            losses = losses * gather(weights, rows)
        if not smoothing:
            return losses
        surprises = reshape(log_total, (*rows.shape, 1)) - shifted
        uniform = reduce_mean(surprises if weights is None else surprises * weights, axes=last, keep=False)
        return losses * (1 - smoothing) + uniform * smoothing

    if len(target.shape) != len(x.shape) or not issubclass(target.dtype, Float):
        return _index_loss(name, x, target, weight, ignore_index, reduction, from_indices)
    value, wanted, weights = float_values(name, x, target, weight)
    shape = rules.classes(name, x.shape, target.shape, optional_shape(weight), reduction)
    wanted = op.widen(wanted)
    if smoothing:
        wanted = wanted * (1 - smoothing) + smoothing / max(value.shape[-1], 1)
    if weights is not None:
        wanted = wanted * op.widen(weights)
    losses = -_over_classes(op.chain(wanted, log_probabilities(op.widen(value), axes=(value.ndim - 1,))))
    return result(op.cast(_reduce(losses, reduction), value.dtype), shape, x)


@operation(rules.classes, accepts=Float, exposure="function")
def nll_loss(
    x: AnyTensor,
    target: Indices,
    *,
    weight: AnyTensor | None = None,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
) -> AnyTensor:
    """`cross_entropy` with class indices, for what is already a logarithm of probabilities."""

    def formula(scores: Value, rows: Value, weights: Value | None) -> Value:
        losses = -gather(scores, *along(scores, rows, rows.ndim))
        return losses if weights is None else losses * gather(weights, rows)

    return _index_loss("nll_loss", x, target, weight, ignore_index, reduction, formula)


@operation(rules.distributions, accepts=Float, exposure="function")
def kl_div_with_logits(x: AnyTensor, target: AnyTensor, *, reduction: Reduction = "mean") -> AnyTensor:
    """KL(target || softmax(x)) over the last axis. A target probability of 0 contributes 0."""
    value, wanted = float_values("kl_div_with_logits", x, target)
    shape = rules.distributions("kl_div_with_logits", x.shape, target.shape, reduction)
    wanted = op.widen(wanted)
    ratios = op.log(op.where(wanted == 0, 1, wanted)) - log_probabilities(op.widen(value), axes=(value.ndim - 1,))
    return result(op.cast(_reduce(_over_classes(op.chain(wanted, ratios)), reduction), value.dtype), shape, x)


@operation(rules.ctc, accepts=Float, exposure="function", script=False)
def ctc_loss(
    x: AnyTensor,
    target: Indices,
    input_lengths: Indices | None = None,
    target_lengths: Indices | None = None,
    *,
    blank: int = 0,
    reduction: Reduction = "mean",
    zero_infinity: bool = False,
) -> AnyTensor:
    """Minus the logarithm of the chance that (..., time, classes) of log-probabilities spell (..., length) of labels.

    Frames spell what is left when repeats are merged and then each `blank` is dropped. What lies past a length is
    ignored. The mean is of each loss over its target's length. A target that cannot be spelt in its frames has an
    infinite loss, or 0 with `zero_infinity`, and no gradient.

    >>> round((-nn.ctc_loss(dev.full((2, 2), 0.5).log(), dev.tensor([1]))).exp().item(), 4)
    0.75
    """
    name = "ctc_loss"
    require_tensors(name, x, target)
    require_indices(name, target, input_lengths, target_lengths)
    lengths = input_lengths, target_lengths
    value, labels, *given = float_values(name, x, beside=(target, *[one for one in lengths if one is not None]))
    shape = rules.ctc(
        x.shape, target.shape, optional_shape(input_lengths), optional_shape(target_lengths), blank, reduction
    )
    leading, batch = labels.shape[:-1], prod(labels.shape[:-1])
    frames, counts = (
        full((batch,), most, INDEX) if one is None else reshape(op.cast(given.pop(0), INDEX), (batch,))
        for one, most in zip(lengths, (value.shape[-2], labels.shape[-1]))
    )
    scores, labels = reshape(op.widen(value), (batch, *value.shape[-2:])), reshape(labels, (batch, labels.shape[-1]))
    (likelihood,) = called(spelling, (count_of("blank", blank, 0),), [scores, op.cast(labels, INDEX), frames, counts])
    losses = op.where(likelihood == -inf, 0, -likelihood) if zero_infinity else -likelihood
    if reduction == "mean":
        losses = losses / op.cast(op.maximum(counts, 1), losses.dtype)
    return result(op.cast(_reduce(reshape(losses, leading), reduction), value.dtype), shape, x)
