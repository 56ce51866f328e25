"""The rules that steps keep after every pass. They are checked only in tests."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

from ..dtypes import COMPLEXES
from ..graph.verifier import VERIFYING, require
from ..shapes.varying import typical
from .ir import Access, Buffer, Kernel, Role, Step, sources, span


def verify_steps(steps: Iterable[Step]) -> None:
    """Check that each kernel is well formed and stays in its buffers, and that nothing is read before it is written."""
    if not VERIFYING:
        return
    written: set[Buffer] = set()
    for step in steps:
        if isinstance(step, Kernel):
            _verify_kernel(step)
        written.update(step.writes())
        for buffer in step.reads():
            is_given = buffer.role not in (Role.TEMPORARY, Role.OUTPUT) or buffer.alias or not buffer.size
            require(is_given or buffer in written, step, "a buffer is written before it is read")


def _verify_kernel(kernel: Kernel) -> None:
    require(len(kernel.reduced) == len(kernel.extents), kernel, "each loop is kept or reduced")
    for position, instruction in enumerate(kernel.code):
        require(all(0 <= one < position for one in sources(instruction)), kernel, "instructions use earlier ones")
    require(all(0 <= store.value < len(kernel.code) for store in kernel.stores), kernel, "stores write instructions")
    for access in kernel.accesses():
        require(len(access.strides) == len(kernel.extents), kernel, "an access has a stride for each loop")
        require(_is_inside(access, kernel), kernel, "an access stays inside its buffer")


def _is_inside(access: Access, kernel: Kernel) -> bool:
    buffer = access.buffer
    if buffer is None or access.indirect or not kernel.size or buffer.role in (Role.INPUT, Role.CONSTANT, Role.SHARED):
        return True  # its address is computed as it runs, or its buffer may have any strides
    before, length = span(tuple(map(typical, kernel.extents)), tuple(map(typical, access.strides)))
    return (
        0 <= typical(access.offset) - before <= typical(buffer.size) * (2 if buffer.dtype in COMPLEXES else 1) - length
    )


def verify_arena(steps: Sequence[Step], arena_bytes: int) -> None:
    """Check that the temporaries lie in the arena, and that no two overlap while both are in use."""
    if not VERIFYING:
        return
    used = [{*step.reads(), *step.writes()} for step in steps]
    last = {buffer: number for number, buffers in enumerate(used) for buffer in buffers}
    alive: set[Buffer] = set()
    for number, buffers in enumerate(used):
        alive = {one for one in alive | buffers if one.role is Role.TEMPORARY and not one.alias and last[one] >= number}
        bounds = sorted((typical(one.address), typical(one.address) + typical(one.bytes)) for one in alive if one.size)
        for (_, end), (start, _) in pairwise([*bounds, (typical(arena_bytes), 0)]):
            require(end <= start, steps[number], "temporaries that are in use lie apart, inside the arena")
