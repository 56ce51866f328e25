"""Splitting a long reduction with few results in two, so that it fills the vectors and the cores."""

from math import prod

import numpy as np

from ..dtypes import FLOATS
from .ir import Access, Buffer, Instruction, Kernel, Store, dense_strides
from .loops import arranged, footprint
from .stencils import stencil_operands

_WORTH_SHARING = 1 << 16  # iterations
_BEYOND_CACHE = 1 << 22
_PARTS = 16
_SHORT = 16  # a loop that cannot fill a vector
_ROW_BLOCK = 256  # neighbouring columns that one task should keep to itself


def in_stages(kernel: Kernel) -> list[Kernel]:
    """Kernels that together do what this one, with its single reduction, does. Sizes alone decide."""
    reduced, extents = kernel.reduced_loops, kernel.extents
    if not reduced or kernel.size < _WORTH_SHARING // 16:
        return [kernel]
    terms = prod(extents[loop] for loop in reduced)
    results, last = kernel.size // terms, len(extents) - 1
    short_run = 4 * _SHORT if kernel.size < _BEYOND_CACHE else 32 * _SHORT  # memory is slow to start each
    if stencil := stencil_operands(kernel):  # the gradient of its weights has few results
        parts = min(footprint(stencil[1], extents) // (4 * results), extents[reduced[0]], _PARTS)
        return _across_cores(kernel, 1 << parts.bit_length() - 1) if parts > 1 else [kernel]
    if kernel.tiled:
        read = sum(footprint(one, extents) for one in kernel.loads())
        parts = 1 << (min(read // (2 * results), terms // 64, _PARTS).bit_length() or 1) - 1
        # A weight's gradient sums over the batch, each part of which is already in one core's cache.
        over_batch = all(one.strides[reduced[0]] == max(one.strides) for one in kernel.loads())
        if over_batch and terms >= 256 and read >= max(4 * results, 2 * _WORTH_SHARING):
            return _across_cores(kernel, max(2, parts))
        if terms >= 1024 and results <= 4 * terms and results * terms >= 16 * _WORTH_SHARING:
            return _across_cores(kernel, _PARTS // 2)
    elif kernel.reduced[last] and extents[last] < short_run and terms >= 4 * _SHORT * extents[last]:
        return _two_stages(kernel, last, extents[last], inner=True)
    elif (
        not kernel.reduced[last] and extents[last] < _SHORT and extents[last - 1] >= 16 * _SHORT and last - 1 in reduced
    ):
        return _two_stages(kernel, last - 1, _SHORT, inner=True)
    elif kernel.size >= _WORTH_SHARING and terms >= 256:
        tasks = results if kernel.reduced[last] else results // min(extents[last], _ROW_BLOCK)
        down_the_batch = kernel.reduced[0] and not kernel.reduced[last] and terms >= 1024 and extents[0] >= _PARTS
        if tasks < _PARTS // 2 or down_the_batch:
            return _across_cores(kernel, _PARTS)
    return [kernel]


def _across_cores(kernel: Kernel, most: int) -> list[Kernel]:
    loop = next((loop for loop in kernel.reduced_loops if kernel.extents[loop] >= max(2, most // 2)), None)
    if loop is None:
        return _two_stages(kernel, kernel.reduced_loops[0], kernel.extents[kernel.reduced_loops[0]], inner=False)
    extent = kernel.extents[loop]
    parts = next((parts for parts in range(most, most // 2 - 1, -2) if extent % parts == 0), min(most, extent))
    return _two_stages(kernel, loop, parts, inner=False)


def _two_stages(kernel: Kernel, loop: int, parts: int, *, inner: bool) -> list[Kernel]:
    """First keep `parts` of a reduced loop apart, interleaved if `inner` and else in runs; then fold those."""
    total, store = kernel.code[-1], kernel.stores[0]
    is_plain_sum = total.detail == "sum" and total.dtype in FLOATS and not (kernel.tiled or stencil_operands(kernel))
    dtype = np.dtype(np.float64) if is_plain_sum else total.dtype
    each, rest = divmod(kernel.extents[loop], parts)
    kept = kernel.kept_loops

    # The second stage has the kept loops, and one loop over the parts and the leftover terms' result.
    place = sum(other < loop for other in kept) if inner else 0
    extents = [kernel.extents[other] for other in kept]
    extents.insert(place, parts + bool(rest))
    partials = Buffer(prod(extents), dtype)
    strides = list(dense_strides(tuple(extents)))
    between_parts = strides[place]
    by_loop = dict(zip(kept, strides[:place] + strides[place + 1 :]))

    def first_stage(count: int, length: int, start: int, first_part: int) -> list[Kernel]:
        loops: list[tuple[int, int | None, int]] = [(extent, old, 1) for old, extent in enumerate(kernel.extents)]
        flags = list(kernel.reduced)
        loops[loop] = (length, loop, count if inner else 1)
        at = loop + 1 if inner else 0
        loops.insert(at, (count, loop, 1 if inner else length))
        flags.insert(at, False)
        shifted = kernel.with_accesses(
            lambda access: access._replace(offset=access.offset + access.strides[loop] * start)
        )
        stage = shifted.with_loops(loops, flags)
        steps = tuple(between_parts if new == at else by_loop.get(old, 0) for new, (_, old, _) in enumerate(loops))  # type: ignore[arg-type]
        stage.code[-1] = total._replace(dtype=dtype)
        stage.stores = [Store(Access(partials, first_part * between_parts, steps), store.value)]
        stage = arranged(stage, range(len(loops)))
        if not stage.reduced_loops:  # a single term: there is nothing to fold
            stage.code[-1], stage.tiled = Instruction("convert", dtype, total.arguments), False
        return in_stages(stage) if inner else [stage]

    stages = first_stage(parts, each, 0, 0) + (first_stage(1, rest, parts * each, parts) if rest else [])
    code = [
        Instruction("load", dtype, (), Access(partials, 0, tuple(strides))),
        Instruction("reduce", total.dtype, (0,), total.detail),
    ]
    targets = [store.access.strides[other] for other in kept]
    targets.insert(place, 0)
    flags = tuple(position == place for position in range(len(extents)))
    last = Kernel(tuple(extents), flags, code, [Store(store.access._replace(strides=tuple(targets)), 1)])
    return [*stages, arranged(last, range(len(extents)))]
