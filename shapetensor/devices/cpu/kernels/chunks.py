"""Cutting a kernel's work into chunks for the threads."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod

from ....shapes.varying import of_sizes
from ...llvm.code import I64, Integer
from ...llvm.loop_shapes import ceiling, unravel
from .frame import CpuFrame

_CHUNK_CYCLES = 5000  # less than this is not worth handing to another core
_CHUNKS_PER_THREAD = 8  # enough for threads that run at different speeds to finish together


@of_sizes
def chunk_count(cycles: float, threads: int) -> int:
    """Into how many chunks work of this length is best cut."""
    wanted = min(int(cycles / _CHUNK_CYCLES), _CHUNKS_PER_THREAD * threads)
    return 1 if threads == 1 or wanted < 2 else wanted if wanted < threads else wanted - wanted % threads


class Units:
    """Equal pieces of work, in nested `loops` and then `blocks`, of which each chunk takes a run."""

    def __init__(self, loops: Sequence[int], blocks: Sequence[int], wanted_chunks: int) -> None:
        self._loops, self._blocks, self._count = loops, blocks, prod(loops) * prod(blocks)
        self._per_chunk = ceiling(self._count, wanted_chunks)
        self.chunks = ceiling(self._count, self._per_chunk)

    @contextmanager
    def of_this_chunk(self, frame: CpuFrame) -> Iterator[list[Integer]]:
        """Emit a loop over the chunk's units, and yield a unit's position in each loop and among the blocks."""
        first = frame.parameter("chunk", I64) * (length := frame.passed(self._per_chunk))
        with frame.code.loop(first, frame.code.minimum(first + length, frame.passed(self._count))) as unit:
            yield unravel(frame.code, unit, [*map(frame.size, self._loops), *map(frame.passed, self._blocks)])
