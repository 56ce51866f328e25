"""Letting large results bypass the cache, which spares reading their memory first."""

from collections.abc import Collection, Sequence

from ....compiler.fusion import WHOLE_VECTORS
from ....compiler.ir import Access, Buffer, Kernel, Role, Step
from ....compiler.loops import vector_loop
from ....shapes.varying import divides, typical
from ...llvm.code import F32, F64
from .bands import Band

_STREAMED_FROM = 24 << 20  # bytes of a result, or of all that is touched before it is read
_SMALLEST_SHARE = 24  # of those, that a result itself must have


def mark_streamed(steps: Sequence[Step | Band]) -> None:
    """Mark the stores of results that would have left the cache before they are read."""
    clock, next_read = 0, dict[Buffer, int]()  # in bytes that are touched, counted from the end
    for step in reversed(steps):
        members = step.members if isinstance(step, Band) else [step]
        read = {buffer for member in members for buffer in member.reads()}
        for kernel, whole in zip(step.kernels if isinstance(step, Band) else members, members):
            if isinstance(kernel, Kernel) and isinstance(whole, Kernel) and whole.extents and not whole.scatters:
                waits = {one: clock - next_read.get(one, clock) for one in set(whole.writes()) - read}
                _mark(kernel, whole, [one for one, wait in waits.items() if _is_lost(typical(one.bytes), wait)])
        next_read |= dict.fromkeys(read, clock + (touched := _bytes_touched(step, members)) // 2)
        clock += touched


def _bytes_touched(step: Step | Band, members: Sequence[Step]) -> int:
    most = max((typical(one.size) for one in members if isinstance(one, Kernel)), default=0)
    return sum(min(typical(one.size), most) * one.dtype.itemsize for one in {*step.reads(), *step.writes()})


def _is_lost(size: int, wait: int) -> bool:
    return size * _SMALLEST_SHARE >= _STREAMED_FROM <= size + wait


def _mark(kernel: Kernel, whole: Kernel, buffers: Collection[Buffer]) -> None:
    """`kernel` is all of `whole`, or a slice of it."""
    for number, (access, *_) in enumerate(whole.stores if buffers else ()):
        if access.buffer in buffers and _is_aligned(access, vector_loop(whole)):
            kernel.stores[number] = kernel.stores[number]._replace(streamed=True)


def _is_aligned(access: Access, along: int) -> bool:
    buffer, others = access.buffer, access.strides[:along] + access.strides[along + 1 :]
    if buffer is None or buffer.dtype not in (F32, F64):
        return False
    ours = buffer.alias is None and buffer.role in (Role.TEMPORARY, Role.OUTPUT)  # so it starts on a cache line
    return (
        ours and access.strides[along] == 1 and all(divides(WHOLE_VECTORS, step) for step in (access.offset, *others))
    )
