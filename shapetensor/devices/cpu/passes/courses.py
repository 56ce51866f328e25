"""Loops whose work is independent along the batch: a thread takes one slice of it through all the rounds.

Nobody then waits between rounds, and a slice's carries stay in the nearest cache. Small work that is not along
the batch, such as counting, is repeated for each slice.
"""

from collections.abc import Sequence
from math import gcd
from typing import NamedTuple

from ....compiler.contractions import dtype_of, operands_of
from ....compiler.fusion import WHOLE_VECTORS
from ....compiler.ir import Access, Buffer, Kernel, Loop, Role, Step, Window
from ....compiler.loops import footprint, has_long_columns, tidied, vector_loop
from ....compiler.memory import plan_arena, whole_copy
from ...llvm.loop_shapes import ceiling
from ..kernels.chunks import chunk_count
from ..kernels.control import cycles_of
from ..kernels.product_blocks import is_cached
from .bands import Band
from .slices import Cut, Shift, Slicing, Stripe, may_cut

_NEAREST_BYTES = 24 << 10  # that a slice should touch in one round
_FEWEST_ROWS = 4  # that keep a register tile busy
_STREAMED_ROWS, _STREAMED_BYTES = 8, 3 << 20  # that hide the reading of weights from the shared cache
_MOST_REPEATED = 0.25  # of a slice's work


class _Division(NamedTuple):
    """A body in so many `rows`: the kernels that are cut, and the `widths` of the buffers that change.

    A width is the number of elements that a row has, or 0 where each slice has the whole.
    """

    rows: int
    slicings: dict[Kernel, Slicing]
    widths: dict[Buffer, int]


def in_courses(loop: Loop, threads: int) -> list[Step | Band] | None:
    """What replaces a loop that can be sliced: copies of its first carries, and a band with a loop in it."""
    kernels = [step for step in loop.steps if isinstance(step, Kernel) and not step.may_raise and not step.scatters]
    if any(kernel.has_varying_sizes for kernel in kernels):
        return None
    if loop.flag or (loop.rounds or 0) < 2 or not kernels or len(kernels) < len(loop.steps):
        return None
    if any(one.role is Role.OUTPUT and not loop.windows[one].other for kernel in kernels for one in kernel.after):
        return None  # it is written twice, and slices may overlap
    heaviest = max(kernels, key=cycles_of)
    counts = {kernel.extents[0] for kernel in kernels if kernel.extents}
    for rows in sorted((count for count in counts if count > 1 and heaviest.size % count == 0), reverse=True):
        division = _divided(loop, kernels, rows)
        if heaviest in division.slicings and (cut := _cut(loop, kernels, division, threads)):
            return _sliced(loop, kernels, division, cut)
    return None


def _divided(loop: Loop, kernels: Sequence[Kernel], rows: int) -> _Division:
    """Cut each kernel that can be, except those that move through what changes and is not kept to its row."""

    def fits(kernel: Kernel) -> bool:
        keeps_order = not has_long_columns(kernel.extents, kernel.reduced)  # whose sums depend on how many there are
        return bool(kernel.extents) and kernel.extents[0] % rows == 0 and may_cut(kernel, 0) and keeps_order

    slicings = {kernel: Slicing(kernel, (rows,)) for kernel in kernels if fits(kernel)}
    own = {kernel: slicing.stripes() for kernel, slicing in slicings.items()}
    # The two buffers that take turns as a carry are cut alike.
    turns = {window.other: one for one, window in loop.windows.items() if window.other}
    twins = {one: turns[window.buffer] for one, window in loop.windows.items() if window.other}
    changing = {*twins, *(buffer.alias or buffer for kernel in kernels for buffer in kernel.writes())}
    moving = {
        kernel: {one.buffer.alias or one.buffer for one in kernel.accesses() if one.buffer and one.strides[0]}
        & changing
        for kernel in slicings
    }
    while True:
        stripes: dict[Buffer, Stripe] = {}
        for kernel in kernels:
            for buffer in (one.alias or one for one in (*kernel.reads(), *kernel.writes())):
                stripe = own[kernel][buffer] if kernel in slicings else Stripe(0, False)
                for one in (buffer, twins.get(buffer, buffer)):
                    stripes[one] = stripe.joined(stripes.get(one, stripe))
        widths = {
            buffer: width
            for buffer, (width, once) in stripes.items()
            if once and width and (buffer.role is Role.TEMPORARY or width * rows == buffer.size)
        }
        spoilt = [kernel for kernel in slicings if not moving[kernel] <= widths.keys()]
        if not spoilt:
            return _Division(rows, slicings, {buffer: widths.get(buffer, 0) for buffer in changing})
        for kernel in spoilt:
            del slicings[kernel]


def _cut(loop: Loop, kernels: Sequence[Kernel], division: _Division, threads: int) -> Cut | None:
    """As many tasks as keep the threads busy and the carries near, if that is more than one."""
    rows, slicings, widths = division
    work = sum(map(cycles_of, slicings))
    tasks = min(threads, chunk_count(work * (loop.rounds or 0), threads))
    if products := [kernel for kernel in slicings if kernel.tiled]:
        # Each task reads all the weights in each round.
        weighted = [one for one in products if not operands_of(one)[1].strides[0]]
        if not all(is_cached(one) or _can_stream(one, threads) for one in weighted):
            return None
        tasks = min([tasks, *(one.extents[0] // _FEWEST_ROWS for one in weighted)])
        if 2 * tasks < threads and any(chunk_count(cycles_of(one), threads) > 2 * tasks for one in products):
            return None
    else:
        touched = sum(buffer.bytes for buffer, width in widths.items() if width)
        tasks = max(tasks, ceiling(touched // _NEAREST_BYTES, threads) * threads)
    along = [
        one
        for one in slicings
        if vector_loop(one) == 0 and (one.reduced_loops or 4 * cycles_of(one) > work / len(slicings))
    ]
    granule = max((WHOLE_VECTORS // gcd(WHOLE_VECTORS, one.extents[0] // rows) for one in along), default=1)
    cut = Cut(rows, ceiling(ceiling(rows, max(tasks, 1)), granule) * granule)
    repeated = sum(cycles_of(kernel) for kernel in kernels if kernel not in slicings)
    return cut if cut.tasks > 1 and repeated <= _MOST_REPEATED * work / cut.tasks else None


def _can_stream(product: Kernel, threads: int) -> bool:
    """Whether each thread reading all of its weights costs less than the threads waiting for each other."""
    _, weights, _ = operands_of(product)
    size = footprint(weights, product.extents) * dtype_of(weights).itemsize
    return size <= _STREAMED_BYTES and product.extents[0] >= _STREAMED_ROWS * threads


def _sliced(loop: Loop, kernels: Sequence[Kernel], division: _Division, cut: Cut) -> list[Step | Band]:
    inner: dict[tuple[Buffer, Shift], Buffer] = {}
    changing = division.widths

    def part(buffer: Buffer) -> tuple[int, Shift]:
        """How much a task has of a buffer that changes, and where."""
        width = changing.get(buffer, 0)
        return width * cut.together or buffer.size, ((cut.slices, width),)

    def sliced(kernel: Kernel) -> Kernel:
        slicing = division.slicings.get(kernel)

        def moved(access: Access) -> Access:
            if access.buffer is None:
                return access
            buffer = access.buffer.alias or access.buffer
            size, shift = part(buffer)
            if slicing and buffer not in changing:
                shift = slicing.shift(access)
            return access._replace(buffer=inner.setdefault((buffer, shift), Buffer(size, buffer.dtype, buffer.role)))

        if slicing is None:
            return kernel.with_accesses(moved)
        kernel = kernel.with_accesses(moved, extents=slicing.task_extents(cut.together), whole_size=kernel.size)
        return tidied(kernel)

    body: list[Step] = [*map(sliced, kernels)]
    outer: dict[Buffer, tuple[Buffer, Shift]] = {}
    private: dict[Buffer, Buffer] = {}
    windows, before, first, last = {}, list[Step | Band](), list[Kernel | Loop](), list[Kernel | Loop]()

    def window_on(buffer: Buffer, shift: Shift, size: int) -> Buffer:
        outer[window := Buffer(size, buffer.dtype, Role.INPUT)] = buffer, shift
        return window

    for buffer, window in loop.windows.items():
        if buffer in changing and (buffer.role is Role.CARRY or window.other):
            size, shift = part(buffer)
            own = inner.setdefault((buffer, shift), Buffer(size, buffer.dtype, buffer.role))
            home = private.setdefault(window.buffer, Buffer(size, buffer.dtype))
            other = window.other and private.setdefault(window.other, Buffer(size, buffer.dtype))
            windows[own] = Window(home, other=other)
            if buffer.role is Role.CARRY:  # one task may end before another that has the same elements starts
                before.append(whole_copy(window.buffer, start := Buffer(buffer.size, buffer.dtype)))
                first.append(whole_copy(window_on(start, shift, size), home))
                last.append(whole_copy(home, window_on(window.buffer, shift, size)))
    for (buffer, shift), own in inner.items():
        if own not in windows and (found := loop.windows.get(buffer)):
            windows[own] = found._replace(buffer=window_on(found.buffer, shift, found.buffer.size))
    course = Loop(body, windows, Buffer(plan_arena(body), loop.arena.dtype), loop.rounds)
    steps = [*first, course, *last]
    return [*before, Band([loop], cut, steps, outer, plan_arena(steps))]
