"""Norms over the places of an image, as batch norm and group norm are.

Each channel is first summed in parts that fit the cache, which a thread can do as soon as it has made one. All that
joins images, parts or channels is then work on small arrays.
"""

from math import prod

from ...compounds.compound import Formula
from ...primitives import elementwise as op
from ...primitives.layout import broadcast, reshape, row_major, sliced, whole
from ...primitives.reductions import reduce_mean, reduce_sum, reduced_shape
from ...primitives.values import Sizes, Value
from ...shapes.varying import of_sizes, varies

_FEWEST_PLACES = 16
_PART_BYTES = 128 << 10


def first_place(x: Value, affine: tuple[Value, ...], axes: Sizes) -> int:
    """Where the last of the normalised axes begin, over which the weights are constant. 0 if there are no others."""
    varied = {axis for one in affine for axis, size in enumerate(one.shape, x.ndim - one.ndim) if size != 1}
    first = x.ndim
    while first - 1 in axes and first - 1 not in varied:
        first -= 1
    return first if axes and min(axes) < first < x.ndim and prod(x.shape[first:]) >= _FEWEST_PLACES else 0


@of_sizes
def _part_count(rows: int, places: int, size: int) -> int:
    parts = 1
    while size > parts * _PART_BYTES and rows % (2 * parts) == 0 and places >= 8 * parts * _FEWEST_PLACES:
        parts *= 2
    return parts


def _in_parts(x: Value, first: int) -> tuple[Value, Sizes]:
    """`x` with a new axis of parts at `first`, and the axes that run through a part."""
    rows = x.shape[first]
    parts = _part_count(rows, prod(x.shape[first:]), prod(x.shape[1:]) * x.dtype.itemsize)
    if varies(parts):  # all the rows, by a formula that the parts divide
        x = sliced(x, region=whole((*x.shape[:first], rows // parts * parts, *x.shape[first + 1 :])))
    split = reshape(x, (*x.shape[:first], parts, rows // parts, *x.shape[first + 1 :]))
    return split, tuple(range(first + 1, split.ndim))


def summed_over_places(x: Value, first: int) -> Value:
    """The sum of the axes from `first` on, which it keeps."""
    split, inside = _in_parts(x, first)
    total = reduce_sum(reduce_sum(split, inside, False), (first,), False)
    return reshape(total, (*x.shape[:first], *[1] * (x.ndim - first)))


def by_channel(statistic: Value, affine: tuple[Value, ...]) -> Value:
    """A group's statistic for each of its channels, so that loops can run along all the channels at once."""
    own = statistic.shape
    theirs = (*[1] * (len(own) - affine[0].ndim), *affine[0].shape) if affine else own
    shape = tuple([other if size == 1 else size for size, other in zip(own, theirs)])
    return statistic if shape == own else row_major(broadcast(statistic, shape))


def _normalize(x: Value, eps: Value, *affine: Value, axes: Sizes, **_: object) -> tuple[Value, ...]:
    wide, first = op.widen(x), first_place(x, affine, axes)
    split, inside = _in_parts(wide, first)
    means = reduce_mean(split, axes=inside, keep=True)
    deviation = split - means
    variances = reduce_mean(deviation * deviation, axes=inside, keep=True)

    across, kept = (*(axis for axis in axes if axis < first), first), reduced_shape(x.shape, axes, True)
    mean = reduce_mean(means, axes=across, keep=True)
    apart = means - mean
    variance = reshape(reduce_mean(variances + apart * apart, axes=across, keep=True), kept)
    mean, scale = reshape(mean, kept), 1 / op.sqrt(variance + eps)

    output = (wide - by_channel(mean, affine)) * (scale * op.widen(affine[0]) if affine else scale)
    return op.cast(output + op.widen(affine[1]) if affine[1:] else output, x.dtype), scale, mean, variance


def form(x: Value, eps: Value, *affine: Value, axes: Sizes, centred: bool, **_: object) -> Formula | None:
    """`normalize` by parts, where it has places."""
    return _normalize if centred and x.size and first_place(x, affine, axes) else None
