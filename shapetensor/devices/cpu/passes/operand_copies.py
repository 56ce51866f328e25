"""Copying an operand to another order first, where a kernel would leap through it and cannot turn it itself."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod

from ....compiler.contractions import operands_of
from ....compiler.ir import Access, Buffer, Instruction, Kernel, Step, copying, dense_strides
from ....compiler.loops import arranged, footprint
from ....shapes.varying import assumed, typical
from ..kernels.product_blocks import FAR_ROWS_BYTES
from ..kernels.transposes import crossing_loop

_WORTH_COPYING = 1 << 14  # elements


def straightened(steps: Sequence[Step]) -> Iterator[Step]:
    """The steps, with those copies put in."""
    for step in steps:
        if isinstance(step, Kernel):
            for access in _leaping(step):
                copy, straight = _copy(step, access)
                yield copy
                # A store to the same place, as when pieces are added up, stays where it is.
                code = [one._replace(detail=straight) if _loads(one, access) else one for one in step.code]
                step = replace(step, code=code)
        yield step


def _loads(instruction: Instruction, access: Access) -> bool:
    return instruction.operation == "load" and instruction.detail == access


def _leaping(kernel: Kernel) -> list[Access]:
    if kernel.tiled:
        scalars, vectors, _ = operands_of(kernel)
        apart = typical(scalars.strides[-1]) * kernel.code[0].dtype.itemsize >= FAR_ROWS_BYTES
        reused = typical(kernel.size) >= 128 * typical(footprint(scalars, kernel.extents)) and scalars != vectors
        found = [scalars] * (apart and reused and typical(kernel.extents[-1]) >= 256)
    else:
        # Fewer terms than this are folded with the lanes on another loop.
        along_last = any(kernel.reduced) and assumed(kernel.extents[-1], 8) >= 8
        found = list(dict.fromkeys(kernel.loads())) * along_last
    return [
        access
        for access in found
        if crossing_loop(kernel, access) is not None
        and access.buffer is not None
        and _WORTH_COPYING <= typical(footprint(access, kernel.extents)) <= typical(access.buffer.size)
    ]


def _copy(kernel: Kernel, access: Access) -> tuple[Kernel, Access]:
    """A kernel that lays the access's elements out in the order of the loops, and the access to those."""
    assert access.buffer is not None
    extents = tuple(extent if stride else 1 for extent, stride in zip(kernel.extents, access.strides))
    strides = tuple(dense if stride else 0 for dense, stride in zip(dense_strides(extents), access.strides))
    straight = Access(Buffer(prod(extents), access.buffer.dtype), 0, strides)
    return arranged(copying(extents, access.buffer.dtype, access, straight), range(len(extents))), straight
