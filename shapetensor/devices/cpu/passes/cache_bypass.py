"""Letting large results bypass the cache, which spares reading their memory first."""

from collections.abc import Collection, Sequence

from ....compiler.fusion import WHOLE_VECTORS
from ....compiler.ir import Access, Buffer, Kernel, Role, Step
from ....compiler.loops import vector_loop
from ....shapes.varying import divides, typical
from ...llvm.code import F32, F64
from .bands import Band

_STREAMED_FROM = 24 << 20  # bytes


def mark_streamed(steps: Sequence[Step | Band]) -> None:
    """Mark the stores of large results that their own step does not read."""
    for step in steps:
        if isinstance(step, Band):
            read = {buffer for member in step.members for buffer in member.reads()}
            for kernel, member in zip(step.kernels, step.members):
                assert isinstance(kernel, Kernel) and isinstance(member, Kernel)
                _mark(kernel, member, read)
        elif isinstance(step, Kernel):
            _mark(step, step, step.reads())


def _mark(kernel: Kernel, whole: Kernel, read_soon: Collection[Buffer]) -> None:
    """`kernel` is all of `whole`, or a slice of it."""
    if whole.extents and not whole.scatters:
        for number, (access, *_) in enumerate(whole.stores):
            if access.buffer not in read_soon and _is_large_and_aligned(access, vector_loop(whole)):
                kernel.stores[number] = kernel.stores[number]._replace(streamed=True)


def _is_large_and_aligned(access: Access, along: int) -> bool:
    buffer, others = access.buffer, access.strides[:along] + access.strides[along + 1 :]
    if buffer is None or typical(buffer.bytes) < _STREAMED_FROM or buffer.dtype not in (F32, F64):
        return False
    ours = buffer.alias is None and buffer.role in (Role.TEMPORARY, Role.OUTPUT)  # so it starts on a cache line
    return (
        ours and access.strides[along] == 1 and all(divides(WHOLE_VECTORS, step) for step in (access.offset, *others))
    )
