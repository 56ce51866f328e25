"""The primitives that move, fold and multiply elements, each as a function of its operands' wires and its params."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from math import prod
from operator import eq
from typing import Any

import numpy as np

from ..dtypes import FLOATS, largest_finite
from ..primitives.contraction import split_spec
from ..primitives.indexing import is_refusal, out_of_range
from ..primitives.layout import Region
from ..primitives.values import Array, NumpyDtype, Sizes
from ..shapes.varying import interval, varies
from .sizes import number, same, vector
from .wires import I64, Wire, carried, cast, checked, constant, moving, operator, several, where


def reshape(x: Wire, shape: Sequence[int]) -> Wire:
    """With a constant for the shape where that can say it: 0 keeps the size of an axis, and -1 is what remains."""
    if x.shape is not None and same(x.shape, shape):
        return x
    if x.kind == "Reshape" and (source := x.operands[0]) is not None and source.shape is not None and not x.label:
        return reshape(source, shape)
    unknown = [axis for axis, size in enumerate(shape) if varies(size)]
    if not any(same(size, 0) for size in shape):
        is_kept = x.shape is not None and all(same(x.shape[at : at + 1], shape[at : at + 1]) for at in unknown)
        if is_kept or len(unknown) == 1:
            code = [is_kept - 1 if varies(size) else size for size in shape]
            return moving("Reshape", x, vector(code)).shaped(shape)
    return moving("Reshape", x, vector(shape), allowzero=1).shaped(shape)


def permute(x: Wire, order: Iterable[int]) -> Wire:
    """The axes in this order."""
    order = list(order)
    shape, moved = [x.shape[axis] for axis in order], [axis for axis in order if not same(x.shape[axis], 1)]
    if moved == sorted(moved):
        return reshape(x, shape)
    if x.kind == "Transpose" and (source := x.operands[0]) is not None:
        return permute(source, [x.attributes["perm"][axis] for axis in order])
    return moving("Transpose", x, perm=order).shaped(shape)


def broadcast(x: Wire, shape: Sequence[int]) -> Wire:
    """NumPy's `broadcast_to`."""
    if x.shape is not None and same(prod(x.shape), prod(shape)) and not same(prod(shape), 0):
        return reshape(x, shape)
    return moving("Expand", x, vector(shape)).shaped(shape)


def held(array: Array) -> Wire:
    """A constant, which the file does not repeat along the axes that it is broadcast over."""
    once = array[(..., *[slice(None if stride else 1) for stride in array.strides])]
    return broadcast(constant(once), array.shape)


def iota(size: int, dtype: NumpyDtype = I64) -> Wire:
    """0, 1, ..., size - 1."""
    return cast(operator("Range", number(0), number(size), number(1)).shaped([size]), dtype)


def sliced(x: Wire, region: Region, shape: Sequence[int]) -> Wire:
    """The elements in a region of this shape."""
    bounds = []
    for axis, (span, count, size) in enumerate(zip(region, shape, x.shape)):
        if not same((span.start, count), (0, size)) or not (same(span.step, 1) or same(count, 1)):
            stop = span.start + count * span.step
            # Going backwards, the end is counted from the last position, since -1 would mean that one.
            bounds.append(
                (0, 0, axis, 1) if same(count, 0) else (span.start, stop - size * (span.step < 0), axis, span.step)
            )
    return moving("Slice", x, *map(vector, zip(*bounds))).shaped(shape) if bounds else x


def padded(x: Wire, before: Sequence[int], after: Sequence[int], fill: float = 0) -> Wire:
    """Longer last axes, or shorter ones where an amount is negative."""
    zeros = [0] * (len(x.shape) - len(before))
    front, back = [*zeros, *before], [*zeros, *after]
    if same([*before, *after], [0] * 2 * len(before)):
        return x
    found = operator("Pad", x, vector([*front, *back]), constant(fill, x.dtype), typed=[0, 2])
    return found.shaped([size + one + other for size, one, other in zip(x.shape, front, back)])


def _windows(x: Wire, *, axis: int, size: int, step: int, dilation: int, result: Sizes) -> Wire:
    positions = reshape(iota(result[axis]), (result[axis], 1)) * number(step) + iota(size) * number(dilation)
    found = moving("Gather", x, positions, axis=axis).shaped((*result[: axis + 1], size, *result[axis + 1 : -1]))
    return permute(found, [*range(axis + 1), *range(axis + 2, len(result)), axis + 1])


def _are_joined(pieces: Sequence[Wire], regions: Sequence[Region], shape: Sizes, axis: int) -> bool:
    """Whether pieces fill a shape, end to end along an axis."""
    start = 0
    for piece, region in zip(pieces, regions):
        if not all(same((span.start, span.step), (start if at == axis else 0, 1)) for at, span in enumerate(region)):
            return False
        start += piece.shape[axis]
    # Their other sizes may be equal only on a condition, as a U-Net's skip and what was halved and doubled.
    others = [pair for piece in pieces for at, pair in enumerate(zip(piece.shape, shape)) if at != axis]
    is_equal = same if len(pieces) == 1 else eq
    return same(start, shape[axis]) and all(is_equal(*pair) for pair in others)


def _in_rows(pieces: Sequence[Wire], regions: Sequence[Region], shape: Sizes, axis: int, overlap: bool) -> Wire | None:
    """The assembly, if the pieces come in rows that lie end to end along an axis, as a padded image's nine do."""
    rows, start = list[list[tuple[Wire, Region]]](), 0
    for piece, region in zip(pieces, regions):
        span, height = region[axis], piece.shape[axis]
        if not same(span.step, 1):
            return None
        if same(span.start, start):
            rows.append([])
            start += height
        elif not rows or not same((span.start + height, height), (start, rows[-1][0][0].shape[axis])):
            return None
        rows[-1].append((piece, (*region[:axis], interval(0, height), *region[axis + 1 :])))
    if not 1 < len(rows) < len(pieces) or not same(start, shape[axis]):
        return None
    joined = []
    for own, places in (zip(*row) for row in rows):
        sizes = (*shape[:axis], own[0].shape[axis], *shape[axis + 1 :])
        joined.append(_assemble(*own, regions=places, shape=sizes, overlap=overlap))
    return operator("Concat", *joined, axis=axis)


def _assemble(*pieces: Wire, regions: Sequence[Region], shape: Sizes, overlap: bool) -> Wire:
    for axis in range(len(shape)):
        if _are_joined(pieces, regions, shape, axis):
            return operator("Concat", *pieces, axis=axis)
        if (rows := _in_rows(pieces, regions, shape, axis, overlap)) is not None:
            return rows
    if len(pieces) == 1 and all(same(span.step, 1) for span in regions[0]):
        before = [span.start for span in regions[0]]
        return padded(
            pieces[0], before, [size - start - own for size, start, own in zip(shape, before, pieces[0].shape)]
        )
    grid = reshape(iota(prod(shape)), shape)
    places = [sliced(grid, region, piece.shape) for region, piece in zip(regions, pieces)]
    positions, elements = (
        operator("Concat", *[reshape(one, [prod(one.shape)]) for one in group], axis=0) for group in (places, pieces)
    )
    zeros = broadcast(constant(0, elements.dtype), [prod(shape)])
    return reshape(_written(zeros, positions, elements, "add" if overlap else "none"), shape)


def _written(x: Wire, positions: Wire, elements: Wire, reduction: str) -> Wire:
    """Not `ScatterND`, whose threads race where a position comes twice."""
    return operator("ScatterElements", x, positions, elements, typed=[0, 2], reduction=reduction)


def _check_index(index: Wire, *, size: int, wrap: bool) -> Wire:
    position = cast(index, I64)
    if not varies(size) and is_refusal(size):
        return checked(position < 0, str(out_of_range(0, size)))
    count = number(size)
    if wrap and index.dtype.kind == "i":
        position = where(position < 0, position + count, position)
    return position + checked((position < 0) | (position >= count), "an index is out of range")


def _flat_position(x: Wire, indices: Sequence[Wire]) -> Wire:
    position = indices[0]
    for index, size in zip(indices[1:], x.shape[1:]):
        position = position * number(size) + index
    return position


def _rows(x: Wire, depth: int) -> Wire:
    return reshape(x, (prod(x.shape[:depth]), *x.shape[depth:]))


def _gather(x: Wire, *indices: Wire) -> Wire:
    if not indices:
        return x
    *leading, last = indices
    axis, rank = len(leading), max(len(index.shape) for index in indices)
    places = [reshape(iota(size), (size, *[1] * (rank - at - 1))) for at, size in enumerate(x.shape[:axis])]
    if [one.key for one in leading] == [one.key for one in places] and len(last.shape) == rank - axis:  # a `take`
        return moving("Gather", x, last, axis=axis)
    return moving("Gather", _rows(x, len(indices)), _flat_position(x, indices))


def _scatter(x: Wire, updates: Wire, *indices: Wire, accumulate: bool = False, combine: str = "") -> Wire:
    rest = x.shape[len(indices) :]
    joint = updates.shape[: len(updates.shape) - len(rest)]
    column = reshape(broadcast(_flat_position(x, indices), joint), (prod(joint), *[1] * len(rest)))
    updates = _rows(updates, len(joint))
    reduction = combine[:3] or ("add" if accumulate else "none")
    return reshape(_written(_rows(x, len(indices)), broadcast(column, updates.shape), updates, reduction), x.shape)


def reduced(kind: str, x: Wire, axes: Sizes, keep: bool) -> Wire:
    """A fold, as ONNX has it."""
    return moving(kind, x, vector(axes), keepdims=int(keep)) if axes else x


def _extreme(kind: str, x: Wire, *, axes: Sizes, keep: bool) -> Wire:
    found = reduced(kind, x, axes, keep)
    if x.dtype not in FLOATS:
        return found
    return where(reduced("ReduceMax", operator("IsNaN", x), axes, keep), np.nan, found)  # which ONNX may pass over


def _first_places(x: Wire, *, count: int, descending: bool) -> Wire:
    if x.dtype in FLOATS:
        x = where(operator("IsNaN", x), np.inf, operator("Min", x, constant(largest_finite(x.dtype), x.dtype)))
    keys = carried("TopK", x)
    return several("TopK", [keys, vector([count])], [keys.dtype, I64], largest=int(descending))[1]


def _sort(x: Wire, *, descending: bool) -> Wire:
    return moving("GatherElements", x, _first_places(x, count=x.shape[-1], descending=descending), axis=-1)


def _contract(first: Wire, second: Wire, *, spec: str) -> Wire:
    left, right, result = split_spec(spec)
    sizes = dict(zip(left + right, first.shape + second.shape))
    batch = [label for label in result if label in left and label in right]
    rows, columns = ([label for label in result if label not in other] for other in (right, left))
    inner = [label for label in left if label not in result]

    def merged(groups: Iterable[Sequence[str]]) -> list[int]:
        return [prod([sizes[label] for label in group]) for group in groups]

    def matrices(x: Wire, labels: str, *groups: Sequence[str]) -> Wire:
        return reshape(permute(x, [labels.index(label) for group in groups for label in group]), merged(groups))

    outer: list[Sequence[str]] = [*batch, rows] if batch or not rows else [*rows]  # MatMul takes any leading axes
    product = operator("MatMul", matrices(first, left, *outer, inner), matrices(second, right, *batch, inner, columns))
    produced = batch + rows + columns
    return permute(reshape(product.shaped(merged([*outer, columns])), merged(produced)), map(produced.index, result))


# A rule that has a parameter `result` is also told the shape of its result.
RULES: dict[str, Callable[..., Any]] = {
    "reshape": reshape,
    "permute": permute,
    "broadcast": broadcast,
    "slice": lambda x, region, result: sliced(x, region, result),
    "windows": _windows,
    "assemble": _assemble,
    "iota": iota,
    "size": number,
    **dict.fromkeys(("fresh", "row_major", "transfer"), lambda x, *_, **params: x),
    "check_index": _check_index,
    "gather": _gather,
    "scatter": _scatter,
    "scatter_extreme": _scatter,
    "sum": partial(reduced, "ReduceSum"),
    "product": partial(reduced, "ReduceProd"),
    "max": partial(_extreme, "ReduceMax"),
    "min": partial(_extreme, "ReduceMin"),
    "cumsum": lambda x, axis: moving("CumSum", x, number(axis)),
    "sort": _sort,
    "argsort": _first_places,
    "contract": _contract,
}
