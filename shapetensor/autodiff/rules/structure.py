"""Derivatives of the primitives that move elements, and of the contraction."""

from functools import lru_cache
from math import prod

from ...primitives import layout
from ...primitives.contraction import contract, rounded, rounding_cotangent, split_spec
from ...primitives.elementwise import cast, conj, joint_shape, where, widen
from ...primitives.indexing import INDEX, gather, scatter, scatter_extreme
from ...primitives.layout import Region, assemble, full, iota, narrow, permute, reshape, sliced, whole
from ...primitives.values import Sizes, Value, detached
from ...shapes.varying import interval
from ..cotangents import AtIndices, InRegion, may_overlap
from ..tape import Shares, derivative, joint_derivative


def _windows(g: Value, out: Value, x: Value, axis: int, size: int, step: int, dilation: int) -> Value:
    region, regions = list(whole(x.shape)), []
    for tap in range(size):
        region[axis] = interval(tap * dilation, tap * dilation + g.shape[axis] * step, step)
        regions.append(tuple(region))
    overlap = may_overlap(tuple(regions))
    g = widen(g) if overlap else g
    taps = (reshape(narrow(g, g.ndim - 1, range(tap, tap + 1)), g.shape[:-1]) for tap in range(size))
    return assemble(*taps, regions=tuple(regions), shape=x.shape, overlap=overlap)


@joint_derivative(assemble)
def _assemble(
    wanted: list[bool], g: Value, out: Value, *pieces: Value, regions: tuple[Region, ...], shape: Sizes, overlap: bool
) -> Shares:
    return [sliced(g, region=region) if needed else None for region, needed in zip(regions, wanted)]


@joint_derivative(gather)
def _gather(wanted: list[bool], g: Value, out: Value, x: Value, *indices: Value) -> Shares:
    return [AtIndices(g, tuple(map(detached, indices)))]


@joint_derivative(scatter)
def _scatter(
    wanted: list[bool], g: Value, out: Value, x: Value, updates: Value, *tracked: Value, accumulate: bool
) -> Shares:
    indices = tuple(map(detached, tracked))
    to_updates = gather(g, *indices) if wanted[1] else None
    if accumulate:
        return [g, to_updates]
    shape = joint_shape(*indices)
    if to_updates is not None and prod(shape) > 1:
        # Of several writes to one position, only the one that stayed has a gradient.
        writers = reshape(iota(prod(shape)), shape)
        stayed = scatter(full(x.shape[: len(indices)], 0, INDEX), writers, *indices, accumulate=False)
        mask = reshape(gather(stayed, *indices) == writers, shape + (1,) * (updates.ndim - len(shape)))
        to_updates = where(mask, to_updates, 0)
    cleared = scatter(g, full(updates.shape, 0, g.dtype), *indices, accumulate=False) if wanted[0] else None
    return [cleared, to_updates]


@joint_derivative(scatter_extreme)
def _scatter_extreme(
    wanted: list[bool], g: Value, out: Value, x: Value, updates: Value, *tracked: Value, combine: str
) -> Shares:
    """The old element and the updates that tie for the extreme share its cotangent evenly."""
    indices, g = tuple(map(detached, tracked)), widen(g)
    stayed, won = (x == out) | (x != x), (updates == gather(detached(out), *indices)) | (updates != updates)
    share = g / scatter(cast(stayed, g.dtype), cast(won, g.dtype), *indices, accumulate=True)
    return [where(stayed, share, 0), where(won, gather(share, *indices), 0)]


@lru_cache(maxsize=1024)
def _transposed_specs(spec: str) -> tuple[str, str]:
    left, right, result = split_spec(spec)
    return f"{result},{right}->{left}", f"{left},{result}->{right}"


def _contract_first(g: Value, out: Value, first: Value, second: Value, spec: str, *_: object, **__: object) -> Value:
    return contract(g, conj(second), spec=_transposed_specs(spec)[0])


def _contract_second(g: Value, out: Value, first: Value, second: Value, spec: str, *_: object, **__: object) -> Value:
    return contract(conj(first), g, spec=_transposed_specs(spec)[1])


derivative(layout.reshaped, lambda g, out, x, shape: reshape(g, x.shape))
derivative(layout.permuted, lambda g, out, x, order: permute(g, map(order.index, range(len(order)))))
derivative(layout.stretched, lambda g, out, x, shape: g)  # the walk sums it down to the operand's shape
derivative(layout.sliced, lambda g, out, x, region: InRegion(g, region))
derivative(layout.fresh, lambda g, *_: g, None)
derivative(layout.row_major, lambda g, *_: g)
derivative(layout.windows, _windows)
derivative(contract, _contract_first, _contract_second)
# Each is the other's derivative, so that at every order a product's operands are rounded and its result is not.
derivative(rounded, lambda g, out, x, precision: rounding_cotangent(g, precision))
derivative(rounding_cotangent, lambda g, out, x, precision: rounded(g, precision))
