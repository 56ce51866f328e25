"""Rearranging a kernel's loops without changing what it computes."""

from collections.abc import Sequence
from math import prod
from typing import TypeVar

from ..dtypes import FLOATS
from ..primitives.values import Sizes
from ..shapes.varying import assumed, divides, larger, of_sizes, varies
from .ir import Access, Buffer, Kernel, Role, span

Item = TypeVar("Item")

RUN = 8
_WIDEST_RUN = 64  # along a row: four registers of the widest kind
_MANY_ROWS = 16
_LONG_ROW = 32
_BEYOND_NEAREST_CACHE = 1 << 13  # elements
_USUAL = 256  # rows or columns, where their number varies


def footprint(access: Access, extents: Sizes) -> int:
    """How many iterations touch different addresses, not counting overlapping windows."""
    return prod([extent for extent, stride in zip(extents, access.strides) if stride])


def overlaps(access: Access, extents: Sizes) -> bool:
    """Whether it reads through overlapping windows."""
    return footprint(access, extents) > span(extents, access.strides)[1]


def heaviest(accesses: Sequence[Access], extents: Sizes) -> Access | None:
    """The access whose order matters most: the widest, and of those the last."""
    return widest(accesses[::-1], [footprint(access, extents) for access in reversed(accesses)])


def widest(items: Sequence[Item], sizes: Sequence[int]) -> Item | None:
    """The first of the items that have the largest size."""
    if varies(*sizes):  # how the others compare is then no condition
        largest = larger(*sizes, 0)
        return next(item for item, size in zip(items, sizes) if size >= largest)
    return items[sizes.index(max(sizes))] if items else None


def by_stride(items: Sequence[int], strides: Sequence[int]) -> list[int]:
    """Loops or axes from the widest stride to the narrowest. Those that have none keep their places."""
    moving = iter(sorted((item for item in items if strides[item]), key=lambda item: -abs(strides[item])))
    return [next(moving) if strides[item] else item for item in items]


def arranged(kernel: Kernel, order: Sequence[int]) -> Kernel:
    """The loops in this order, with neighbours joined wherever every access steps evenly across them."""
    all_strides = [access.strides for access in kernel.accesses()]
    # Where sizes vary, such a mask is a formula of both positions. So a sum keeps both loops in either program.
    masks = [one.strides for one in kernel.loads() if one.buffer and _is_constant_mask(one.buffer)]
    loops: list[tuple[int, int | None, int]] = []
    previous = None
    for loop in order:
        extent = kernel.extents[loop]
        if assumed(extent, 0) == 1:
            continue
        if (
            previous is not None
            and kernel.reduced[previous] == kernel.reduced[loop]
            and not (kernel.reduced[loop] and any(strides[previous] and strides[loop] for strides in masks))
            and _are_equal(kernel, [(strides[previous], strides[loop] * extent) for strides in all_strides])
        ):
            extent *= loops.pop()[0]
        loops.append((extent, loop, 1))
        previous = loop
    return kernel.with_loops(loops, [kernel.reduced[loop] for _, loop, _ in loops if loop is not None])


def _is_constant_mask(buffer: Buffer) -> bool:
    return buffer.role is Role.CONSTANT and buffer.dtype.kind == "b"


def _are_equal(kernel: Kernel, pairs: Sequence[tuple[int, int]]) -> bool:
    """Where joining loops may change a sum, varying sizes that agree only by chance count too, as numbers would."""
    unequal = [(first, second) for first, second in pairs if first != second]
    if not (unequal and any(kernel.reduced) and all(varies(*pair) for pair in unequal)):
        return not unequal
    return _are_zeros(*(first - second for first, second in unequal))


@of_sizes
def _are_zeros(*gaps: int) -> bool:
    return not any(gaps)


def tidied(kernel: Kernel) -> Kernel:
    """The loops in their order, and joined unless that would change a sum."""
    joined = arranged(kernel, range(len(kernel.extents)))
    if order_of_sums(joined) == order_of_sums(kernel):
        return joined
    loops = [(extent, loop, 1) for loop, extent in enumerate(kernel.extents) if assumed(extent, 0) != 1]
    return kernel.with_loops(loops, [kernel.reduced[loop] for _, loop, _ in loops])


def order_of_sums(kernel: Kernel) -> tuple[int, ...] | None:
    """What of its loops decides how a nest's sums round. Fusion differs from program to program, so must keep this."""
    reductions = (one for one in kernel.code if one.operation == "reduce")
    is_rounded = any(one.detail in ("sum", "product") and one.dtype in FLOATS for one in reductions)
    if kernel.tiled or not (is_rounded and any(kernel.reduced)):
        return None
    is_across = kernel.reduced[vector_loop(kernel)]
    if not is_across and not sums_by_runs(kernel.extents, kernel.reduced):
        return ()
    run, terms = _WIDEST_RUN if is_across else RUN, kernel.extents[kernel.reduced_loops[-1]]
    return (run,) if divides(run, terms) else (run, terms)


def vector_loop(kernel: Kernel) -> int:
    """The loop along which a nest's vectors lie: the last, unless that sums a product's terms or only a few."""
    kept, last = kernel.kept_loops, len(kernel.extents) - 1
    if kernel.tiled or (
        kept and kernel.reduced[last] and _has_few_terms(kernel.extents[kept[-1]], kernel.extents[last])
    ):
        return kept[-1]
    return last


@of_sizes
def _has_few_terms(results: int, terms: int) -> bool:
    return terms <= 4 and results >= 8


def sums_by_runs(extents: Sizes, reduced: Sequence[bool]) -> bool:
    """Whether a nest's sums go down many rows. Whichever kernel has them adds `RUN` terms at a time, then widens."""
    if tuple(reduced[-2:]) != (True, False):
        return False
    if sum(reduced) > 1:
        return extents[-2] >= RUN // 2
    return varies(extents[-2]) or extents[-2] > RUN  # one run is a plain sum


def has_long_columns(extents: Sizes, reduced: Sequence[bool]) -> bool:
    """Whether a nest folds so many long rows together that going down each column would miss the cache."""
    if not sums_by_runs(extents, reduced):
        return False
    rows = prod(assumed(extent, _USUAL) for extent, flag in zip(extents, reduced) if flag)
    columns = assumed(extents[-1], _USUAL)
    return rows >= _MANY_ROWS and columns >= _LONG_ROW and rows * columns >= _BEYOND_NEAREST_CACHE


def common_refinement(first: Sizes, second: Sizes) -> list[tuple[int, tuple[int, int], tuple[int, int]]] | None:
    """Loops that split both nests of one size: each an extent, then its (loop, step) in either nest."""
    result = []
    left, right, left_step, right_step = len(first) - 1, len(second) - 1, 1, 1
    while left >= 0 and right >= 0:
        left_rest, right_rest = first[left] // left_step, second[right] // right_step
        extent = left_rest if divides(left_rest, right_rest) else right_rest
        if not divides(extent, left_rest):
            return None
        result.append((extent, (left, left_step), (right, right_step)))
        left, left_step = (left - 1, 1) if extent == left_rest else (left, left_step * extent)
        right, right_step = (right - 1, 1) if extent == right_rest else (right, right_step * extent)
    return result[::-1] if left < 0 and right < 0 else None
