"""Adding up cotangents. Those of slices and look-ups stay sparse until all are in, so that reading many
small parts of a large value costs in proportion to the parts."""

from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import combinations, pairwise
from math import prod
from typing import Any, TypeAlias

from ..dtypes import COMPLEXES, HALVES
from ..primitives.elementwise import cast, joint_shape, real_part, widen
from ..primitives.indexing import scatter
from ..primitives.layout import Region, assemble, broadcast, concatenate, full, reshape
from ..primitives.reductions import reduce_sum
from ..primitives.values import Sizes, Value

_FEW = 16  # regions, which are compared in pairs and remembered


@dataclass(slots=True, eq=False)
class InRegion:
    """`value` in one region."""

    value: Value
    region: Region


@dataclass(slots=True, eq=False)
class AtIndices:
    """`value` added at the positions that a gather read."""

    value: Value
    indices: tuple[Value, ...]


# The cotangents that are zero nearly everywhere.
PIECES = frozenset({InRegion, AtIndices})
Share: TypeAlias = Value | InRegion | AtIndices


class Parts(list[Share]):
    """Dense cotangents and pieces that are still to be added."""


def fit(share: Value, like: Value) -> Value:
    """A rule's result in its operand's shape and dtype: summed over what was broadcast."""
    shape, dtype = like.shape, like.dtype
    if share.dtype is not dtype and share.dtype in COMPLEXES and dtype not in COMPLEXES:
        share = real_part(share)
    if len(stretched := share.shape) != len(shape) or stretched != shape:
        axes, keep = _stretched_axes(stretched, shape)
        share = reshape(reduce_sum(widen(share), axes, keep), shape)
    return cast(share, dtype)


@lru_cache(maxsize=1024)
def _stretched_axes(stretched: Sizes, shape: Sizes) -> tuple[Sizes, bool]:
    """The axes that a broadcast added or stretched, and whether keeping them in a sum gives the shape back."""
    extra = len(stretched) - len(shape)
    ones = [axis for axis, size in enumerate(shape, extra) if size == 1 and stretched[axis] != 1]
    return (*range(extra), *ones), not extra


def plus(earlier: Value, share: Value) -> Value:
    """One step of a running sum, which for half precision is in `f32`: the caller rounds it once, at the end."""
    if share.dtype in HALVES or earlier.dtype is not share.dtype:
        return widen(earlier) + widen(share)
    return earlier + share


def total(parts: Parts, like: Value) -> Value:
    """The sum of the parts, in the shape of the value that they belong to."""
    dense, regions, pieces = list[Any](), [], []
    by_depth: dict[int, list[AtIndices]] = {}
    for part in parts:
        if type(part) is InRegion:
            regions.append(part.region)
            pieces.append(cast(part.value, like.dtype))
        elif type(part) is AtIndices:
            by_depth.setdefault(len(part.indices), []).append(part)
        else:
            dense.append(part)
    if pieces:
        overlap = len(pieces) > 1 and may_overlap(tuple(regions))
        terms = map(widen, pieces) if overlap else pieces
        dense.append(assemble(*terms, regions=tuple(regions), shape=like.shape, overlap=overlap))
    result = reduce(plus, dense) if dense else full(like.shape, 0, like.dtype)
    for depth, group in by_depth.items():
        # Joining spares each scatter's copy of the whole, but spells out an index for every axis of every element.
        row = prod(like.shape[depth:])
        is_apart = len(group) == 1 or all(part.value.size * (row + 2 * depth) >= like.size * row for part in group)
        for part in group if is_apart else [_join(group, like)]:
            result = scatter(widen(result), widen(part.value), *part.indices, accumulate=True)
    return cast(result, like.dtype)


def may_overlap(regions: tuple[Region, ...]) -> bool:
    """False only if no two regions share a position."""
    return (_may_overlap if len(regions) <= _FEW else _may_overlap.__wrapped__)(regions)


@lru_cache(maxsize=1024)
def _may_overlap(regions: tuple[Region, ...]) -> bool:
    for spans in zip(*regions):
        bounds = sorted((min(span[0], span[-1]), max(span[0], span[-1])) for span in spans if span)
        if all(earlier[1] < later[0] for earlier, later in pairwise(bounds)):
            return False
    return len(regions) > _FEW or any(all(map(_meet, first, second)) for first, second in combinations(regions, 2))


def _meet(first: range, second: range) -> bool:
    if not first or not second or (first.step == second.step and (first.start - second.start) % first.step):
        return False
    (low, high), (start, end) = (sorted((span[0], span[-1])) for span in (first, second))
    return high >= start and end >= low


def _join(group: list[AtIndices], like: Value) -> AtIndices:
    depth = len(group[0].indices)
    values, columns = [], [list[Value]() for _ in range(depth)]
    for part in group:
        shape = joint_shape(*part.indices)
        values.append(reshape(widen(part.value), (prod(shape), *like.shape[depth:])))
        for column, index in zip(columns, part.indices):
            column.append(reshape(broadcast(index, shape), (prod(shape),)))
    return AtIndices(concatenate(values, 0), tuple(concatenate(column, 0) for column in columns))
