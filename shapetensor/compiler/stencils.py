"""Stencils: sums of products in which each lane has windows of its own, as in a depthwise convolution."""

from dataclasses import replace

from ..dtypes import FLOATS, HALVES
from .ir import Access, Kernel
from .loops import arranged, by_stride, overlaps

FEWEST_LANES = 8
_TERM = "term"  # marks a stencil's multiplication, which need not be rounded


def as_stencil(kernel: Kernel) -> Kernel:
    """A reduction as a stencil, if it is one: its kept loops, then its summed ones, and then that of the lanes."""
    if [one.operation for one in kernel.code] != ["load", "load", "multiply", "reduce"] or not kernel.reduced_loops:
        return kernel
    *loads, term, total = kernel.code
    windows, factors = sorted(kernel.loads(), key=lambda access: not overlaps(access, kernel.extents))
    # The lanes have factors of their own, or all the same ones, as in a filter of one channel.
    along = next(
        (loop for loop in kernel.kept_loops if windows.strides[loop] == 1 and factors.strides[loop] in (0, 1)), None
    )
    if (
        total.detail != "sum"
        or total.dtype not in FLOATS - HALVES
        or along is None
        or kernel.extents[along] < FEWEST_LANES
    ):
        return kernel
    if not overlaps(windows, kernel.extents) or min(windows.strides) < 0 or term.arguments[0] == term.arguments[1]:
        return kernel
    kept = by_stride([loop for loop in kernel.kept_loops if loop != along], kernel.stores[0].access.strides)
    # Last come the terms that neighbouring results share.
    steps = [windows.strides[loop] for loop in kept if windows.strides[loop] and not factors.strides[loop]]
    summed = by_stride(kernel.reduced_loops, windows.strides)
    summed.sort(key=lambda loop: 2 * windows.strides[loop] >= min(steps, default=0))
    code = [
        loads[0]._replace(detail=windows),
        loads[1]._replace(detail=factors),
        term._replace(arguments=(0, 1), detail=_TERM),
        total,
    ]
    return arranged(replace(kernel, code=code), [*kept, *summed, along])


def stencil_operands(kernel: Kernel) -> tuple[Access, Access, int] | None:
    """Of a stencil with only element-wise work behind it: its windows, its other operand and the sum's instruction."""
    totals = [position for position, one in enumerate(kernel.code) if one.operation == "reduce"]
    if len(totals) != 1 or (term := kernel.code[kernel.code[totals[0]].arguments[0]]).detail != _TERM:
        return None
    windows, factors = (kernel.code[position] for position in term.arguments)
    if kernel.inner_stores or kernel.may_raise or {windows.operation, factors.operation} != {"load"}:
        return None
    return windows.detail, factors.detail, totals[0]
