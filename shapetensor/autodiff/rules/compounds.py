"""Derivatives of the compound operations. What is not stated here is derived from the operation's formula."""

from typing import Any

from ...compiler.expand import better_form
from ...compiler.expand.norms import by_channel, first_place, summed_over_places
from ...compounds.attention import attend, attend_backward
from ...compounds.compound import Compound
from ...compounds.convolution import convolve, convolve_transposed, correlate
from ...compounds.normalization import normalize, normalize_by
from ...compounds.pooling import adaptive_pool, global_pool, pool
from ...primitives.elementwise import chain, widen
from ...primitives.reductions import reduce_mean, reduce_sum, shared_out, term_count
from ...primitives.values import LIVE, NO_MARKS, Sizes, Tracked, Value, detached, flags_of, passed_on
from ..tape import JointRule, Shares, backpropagate, derivative, joint_derivative


def _from_formula(compound: Compound, wanted: list[bool], g: Any, out: Any, *operands: Value, **params: Any) -> Any:
    """The rule that runs a formula again, on the tape, and walks back through that."""
    starts: list[Any] = [
        passed_on(one, flags_of(one) | LIVE, NO_MARKS) if needed else one for one, needed in zip(operands, wanted)
    ]
    again = (better_form(compound, operands, params) or compound.kernel)(*starts, **params)
    again, g, out = (one if type(out) is tuple else (one,) for one in (again, g, out))
    for result, known in zip(again, out):
        if type(result) is Tracked:
            result.value = detached(known)  # so that it is not computed twice
    seeds = [(result, seed) for result, seed in zip(again, g) if seed is not None]
    ends = {start.order: index for index, start in enumerate(starts) if wanted[index]}
    gradients = backpropagate(seeds, only=ends, record=type(out[0]) is Tracked).gradients
    return list(map(gradients.get, range(len(operands))))


def _attach(compound: Compound, stated: JointRule | None = None) -> None:
    """A `stated` rule takes the first result's cotangent. By-products get one only in a derivative's derivative."""

    @joint_derivative(compound)
    def rule(wanted: list[bool], g: Any, *rest: Any, **params: Any) -> Any:
        if stated and all(one is None for one in g[1:]):
            return stated(wanted, g[0], *rest, **params)
        return _from_formula(compound, wanted, g, *rest, **params)


def _attend(wanted: list[bool], g: Value, out: tuple[Value, ...], *operands: Value, **params: Any) -> Shares:
    masks = range(len(operands) - 4)
    learnt = tuple([index for index in masks if wanted[4 + index]])
    to_query, to_key, to_value, *to_masks = attend_backward(g, out[1], out[-1], *operands, learnt=learnt, **params)
    return [to_query, None, to_key, to_value, *map(dict(zip(learnt, to_masks)).get, masks)]


def _normalize(
    wanted: list[bool], g: Value, out: Any, x: Value, eps: Value, *affine: Value, axes: Sizes, centred: bool, **_: Any
) -> Shares:
    g, scale = widen(g), out[1]
    if centred and (first := first_place(x, affine, axes)):
        return _through_places(g, x, scale, out[2], affine, axes, first)
    standard = (widen(x) - out[2] if centred else widen(x)) * scale
    to_affine = [chain(g, standard), g] if affine else []
    if affine:
        g = chain(g, widen(affine[0]))
    along = reduce_mean(chain(g, standard), axes=axes, keep=True)
    to_eps = chain(chain(g, standard), scale * scale * -0.5) if wanted[1] else None
    if centred:
        g = g - reduce_mean(g, axes=axes, keep=True)
    return [chain(g - chain(standard, along), scale), to_eps, *to_affine]


def _through_places(
    g: Value, x: Value, scale: Value, mean: Value, affine: tuple[Value, ...], axes: Sizes, first: int
) -> Shares:
    """The same, where the weights are constant over the axes from `first` on: two sums of those give all the rest."""
    standard = (widen(x) - by_channel(mean, affine)) * by_channel(scale, affine)
    sums = [summed_over_places(term, first) for term in (chain(g, standard), g)]
    others, count = tuple([axis for axis in axes if axis < first]), term_count(x.shape, axes)
    if affine:  # what the weights do not tell apart is summed once, for them and for the input
        sizes = (*[1] * (x.ndim - affine[0].ndim), *affine[0].shape)
        shared = tuple([axis for axis in others if sizes[axis] == 1])
        sums = [reduce_sum(one, shared, True) if shared else one for one in sums]
    weighted = (chain(one, widen(affine[0])) if affine else one for one in sums)
    along, level = (chain(reduce_sum(one, others, True), scale) for one in weighted)
    slope, offset = (by_channel(shared_out(one, count), affine) for one in (along, level))
    to_x = chain(g, scale * widen(affine[0]) if affine else scale) - offset - chain(standard, slope)
    return [to_x, chain(along, scale * -0.5), *sums[: len(affine)]]


_attach(attend, _attend)
_attach(normalize, _normalize)
for _compound in (attend_backward, normalize_by, pool, global_pool, adaptive_pool):
    _attach(_compound)

derivative(
    convolve,
    lambda g, out, x, weight, **params: convolve_transposed(g, weight, **params),
    lambda g, out, x, weight, **params: correlate(x, g, **params),
)
derivative(
    convolve_transposed,
    lambda g, out, y, weight, **params: convolve(g, weight, **params),
    lambda g, out, y, weight, **params: correlate(g, y, **params),
)
derivative(
    correlate,
    lambda g, out, x, y, **params: convolve_transposed(y, g, **params),
    lambda g, out, x, y, **params: convolve(x, g, **params),
)
