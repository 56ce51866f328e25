"""Splitting a long reduction with few results in two, so that it fills the vectors and the cores."""

from dataclasses import replace
from math import prod

import numpy as np

from ..dtypes import FLOATS
from ..shapes.varying import assumed, larger, of_sizes, smaller, typical, varies
from .ir import Access, Buffer, Instruction, Kernel, Store, dense_strides
from .loops import arranged, footprint
from .stencils import stencil_operands

_WORTH_SHARING = 1 << 16  # iterations
_BEYOND_CACHE = 1 << 22
_PARTS = 16
_MOST_PARTS = 128  # of a product that reads so much that fewer would not fit the cache
_CACHED_PART = 1 << 17  # elements
_SHORT = 16  # a loop that cannot fill a vector
_ROW_BLOCK = 256  # neighbouring columns that one task should keep to itself


def in_stages(kernel: Kernel) -> list[Kernel]:
    """Kernels that together do what this one, with its single reduction, does. Sizes alone decide.

    A sum down a batch that varies always has two stages. With one part they give the bits that a single stage does.
    """
    reduced, extents = kernel.reduced_loops, kernel.extents
    if not reduced:
        return [kernel]
    terms = prod(extents[loop] for loop in reduced)
    results, last = kernel.size // terms, len(extents) - 1
    if stencil := stencil_operands(kernel):  # the gradient of its weights has few results
        down_the_batch = varies(terms)
        parts = _stencil_parts(results, footprint(stencil[1], extents), extents[reduced[0]])
    elif kernel.tiled:
        # A weight's gradient sums over the batch, each part of which is already in one core's cache.
        down_the_batch = all(one.strides[reduced[0]] >= stride for one in kernel.loads() for stride in one.strides)
        read = sum(footprint(one, extents) for one in kernel.loads())
        parts = _product_parts(results, terms, extents[kernel.kept_loops[-1]], read, down_the_batch)
    elif kernel.reduced[last] and len(reduced) > 1 and _has_short_runs(results, terms, extents[last]):
        return _two_stages(kernel, last, extents[last], inner=True)
    elif not kernel.reduced[last] and last - 1 in reduced and _has_short_rows(kernel.size, *extents[-2:]):
        return _two_stages(kernel, last - 1, _SHORT, inner=True)
    else:
        down_the_batch = kernel.reduced[0] and not kernel.reduced[last]
        columns = 1 if kernel.reduced[last] else extents[last]
        parts = _sum_parts(results, terms, columns, extents[0] if down_the_batch else 0)
    return _across_cores(kernel, parts) if (down_the_batch and varies(terms)) or parts > 1 else [kernel]


@of_sizes
def _product_parts(results: int, terms: int, columns: int, read: int, down_the_batch: bool) -> int:
    if down_the_batch and terms >= 256 and read >= max(4 * results, 2 * _WORTH_SHARING):
        most = max(_PARTS, min(read // _CACHED_PART, read // (4 * results), _MOST_PARTS))
        return max(2, 1 << (min(read // (2 * results), terms // 64, most).bit_length() or 1) - 1)
    # A few rows of many columns are shared by columns.
    has_few_results = results <= 4 * terms and (columns <= _ROW_BLOCK or results >= 4 * _SHORT * columns)
    is_deep = terms >= 1024 and has_few_results and results * terms >= 16 * _WORTH_SHARING
    return _PARTS // 2 if is_deep else 1


@of_sizes
def _stencil_parts(results: int, factors: int, batch: int) -> int:
    return 1 << max(min(factors // (4 * results), batch, _PARTS), 1).bit_length() - 1


@of_sizes
def _sum_parts(results: int, terms: int, columns: int, batch: int) -> int:
    has_few_tasks = results // min(columns, _ROW_BLOCK) < _PARTS // 2
    is_long = results * terms >= _WORTH_SHARING and terms >= 256
    return _PARTS if is_long and (has_few_tasks or (terms >= 1024 and batch >= _PARTS)) else 1


@of_sizes
def _has_short_runs(results: int, terms: int, run: int) -> bool:
    short = 4 * _SHORT if results * terms < _BEYOND_CACHE else 32 * _SHORT  # memory is slow to start each
    return results * terms >= _WORTH_SHARING // 16 and run < short and terms >= 4 * _SHORT * run


@of_sizes
def _has_short_rows(size: int, rows: int, columns: int) -> bool:
    return size >= _WORTH_SHARING // 16 and columns < _SHORT and rows >= 16 * _SHORT


def _across_cores(kernel: Kernel, most: int) -> list[Kernel]:
    loops = kernel.reduced_loops
    number, parts = _division(most, *(kernel.extents[loop] for loop in loops))
    if number and kernel.tiled:
        # A small batch stays outermost, so that a thread can still take one element of it through a band.
        by_element, rest = _two_stages(kernel, loops[0], batch := kernel.extents[loops[0]], inner=False)
        return [*_across_cores(by_element, larger(most // batch, 2)), rest]
    return _two_stages(kernel, loops[number], parts, inner=False)


def _outer_loops(kernel: Kernel, loop: int) -> int:
    """How many of the first loops are kept, and lie outside this one in all that is read along it."""
    loads = [one for one in kernel.loads() if one.strides[loop]]
    outside = (all(typical(one.strides[own]) > typical(one.strides[loop]) for one in loads) for own in range(loop))
    return next((own for own, flag in enumerate(outside) if kernel.reduced[own] or not flag), loop)


@of_sizes
def _division(most: int, *extents: int) -> tuple[int, int]:
    """Which of the reduced loops to cut, and into how many parts: if possible, equal ones."""
    number = next((number for number, extent in enumerate(extents) if extent >= max(2, most // 2)), None)
    if number is None:
        return 0, extents[0]
    even = (parts for parts in range(most, most // 2 - 1, -2) if extents[number] % parts == 0)
    return number, next(even, min(most, extents[number]))


def _two_stages(kernel: Kernel, loop: int, parts: int, *, inner: bool) -> list[Kernel]:
    """First keep `parts` of a reduced loop apart, interleaved if `inner` and else in runs; then fold those."""
    total, store = kernel.code[-1], kernel.stores[0]
    is_plain_sum = total.detail == "sum" and total.dtype in FLOATS and not (kernel.tiled or stencil_operands(kernel))
    dtype = np.dtype(np.float64) if is_plain_sum else total.dtype
    each, rest = divmod(kernel.extents[loop], parts)
    kept, outer = kernel.kept_loops, _outer_loops(kernel, loop)

    # The second stage has the kept loops, and one loop over the parts and the leftover terms' result.
    place = sum(other < loop for other in kept) if inner else outer
    extents = [kernel.extents[other] for other in kept]
    extents.insert(place, parts + smaller(rest, 1))
    room = (*extents[:place], parts + assumed(smaller(rest, 1), 1), *extents[place + 1 :])
    partials, strides = Buffer(prod(room), dtype), list(dense_strides(room))
    between_parts = strides[place]
    by_loop = dict(zip(kept, strides[:place] + strides[place + 1 :]))

    # A product cuts its first summed loop into runs, and any other kernel its last.
    has_runs = len(kernel.reduced_loops) > 1 and loop == kernel.reduced_loops[0 if kernel.tiled else -1]

    def first_stage(count: int, length: int, start: int, first_part: int) -> list[Kernel]:
        loops: list[tuple[int, int | None, int]] = [(extent, old, 1) for old, extent in enumerate(kernel.extents)]
        flags = list(kernel.reduced)
        if has_runs and length == 1:
            length = 1  # where it varies too: without that loop, the runs of the sum lie along another
        loops[loop] = (length, loop, count if inner else 1)
        at = loop + 1 if inner else outer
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
            stage.code[-1], stage.tiled, stage.needed = Instruction("convert", dtype, total.arguments), False, None
        return in_stages(stage) if inner else [stage]

    stages = first_stage(parts, each, 0, 0)
    if assumed(rest, 1):  # where it varies and is 0, it has a term all the same, whose result nothing reads
        leftover = first_stage(1, count := larger(rest, 1), kernel.extents[loop] - count, parts)
        stages += [replace(stage, idle=count - rest) for stage in leftover]
    code = [
        Instruction("load", dtype, (), Access(partials, 0, tuple(strides))),
        Instruction("reduce", total.dtype, (0,), total.detail),
    ]
    targets = [store.access.strides[other] for other in kept]
    targets.insert(place, 0)
    flags = tuple(position == place for position in range(len(extents)))
    last = Kernel(tuple(extents), flags, code, [Store(store.access._replace(strides=tuple(targets)), 1)])
    return [*stages, arranged(last, range(len(extents)))]
