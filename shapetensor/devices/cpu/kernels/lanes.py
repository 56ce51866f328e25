"""A batch of like problems, one in each lane, so that an algorithm for scalars runs at the speed of vectors.

A thread copies as many as a register has lanes into scratch memory, solves them there, and copies the answers out.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import TypeAlias

from ....compiler.ir import Access, Kernel
from ....primitives.elementwise import real_dtype
from ....primitives.values import NumpyDtype
from ....shapes.varying import assumed
from ...llvm import memory
from ...llvm.code import BOOL, I64, Integer, Register, dot
from ...llvm.loop_shapes import ceiling
from ...llvm.memory import Lanes
from ..target import Target
from .chunks import Units, chunk_count
from .frame import SCRATCH_HEADER, CpuFrame, Routine
from .panels import transposed

FEWEST = 4  # problems, along one axis
_SHORTEST_RUN = 4  # elements that are worth turning
_ALIASING = 32  # rows of a multiple of this many vectors would fall in the same sets of the cache

_Place: TypeAlias = tuple[Integer, Integer]


@dataclass(frozen=True)
class Block:
    """A matrix in scratch memory, each of whose elements is a vector. Its `steps` count those."""

    start: Register
    dtype: NumpyDtype
    width: int
    steps: _Place
    has_gaps: bool = False

    def pointer(self, place: _Place) -> Register:
        return memory.advance(self.start, self.dtype, dot(place, self.steps) * self.width)

    def __getitem__(self, place: _Place) -> Register:
        return memory.load(self.pointer(place), self.dtype, Lanes(self.width))

    def __setitem__(self, place: _Place, value: Register | float) -> None:
        value = value if isinstance(value, Register) else self.start.code.constant(value, self.dtype)
        memory.store(self.pointer(place), self.dtype, value, Lanes(self.width))

    @property
    def transpose(self) -> "Block":
        return replace(self, steps=self.steps[::-1])


class Batch:
    """Writes a kernel whose kept loops count the problems. An operand or a result has at most two of the others."""

    def __init__(self, kernel: Kernel, frame: CpuFrame, threads: int) -> None:
        self.frame, self.code, self.dtype = frame, frame.code, kernel.code[-1].dtype
        self.sizes = [kernel.extents[loop] for loop in kernel.reduced_loops]
        self.chunks, self.scratch_bytes = 0, SCRATCH_HEADER
        self._kernel, self._threads = kernel, threads
        self._offsets: dict[int, Integer] = {}
        self.width = frame.target.vector_bytes // self.dtype.itemsize
        while not (loops := [loop for loop in kernel.kept_loops if kernel.extents[loop] >= self.width]):
            self.width //= 2
        self._across = min(loops, key=lambda loop: abs(assumed(kernel.loads()[0].strides[loop], 64)))

    def room(self, size: int) -> Register:
        """So many bytes of scratch memory."""
        start, self.scratch_bytes = self.scratch_bytes, self.scratch_bytes + ceiling(size, 64) * 64
        return memory.advance(self.frame.parameter("scratch"), BOOL, self.frame.size(start))

    def block(self, rows: int, columns: int, dtype: NumpyDtype | None = None) -> Block:
        dtype = self.dtype if dtype is None else dtype
        pitch = columns + (gap := assumed(columns, 1) % _ALIASING == 0)
        start = self.room(rows * pitch * self.width * dtype.itemsize)
        return Block(start, dtype, self.width, (self.frame.size(pitch), 1), gap)

    @contextmanager
    def preparing(self) -> Iterator[None]:
        """Emit what a thread does before its first chunk only."""
        header = self.frame.parameter("scratch")
        with self.code.when(memory.load(header, I64).differs(0)):
            memory.store(header, I64, self.code.constant(0))
            yield

    @contextmanager
    def each_group(self, cycles: float) -> Iterator[None]:
        """Emit the loop over this chunk's groups. The last overlaps the one before, so that all are whole."""
        extents, across = self._kernel.extents, self._across
        others, groups = [one for one in self._kernel.kept_loops if one != across], ceiling(extents[across], self.width)
        for loop in others:
            cycles *= extents[loop]
        units = Units([extents[loop] for loop in others], [groups], chunk_count(cycles * groups, self._threads))
        self.chunks = units.chunks
        with units.of_this_chunk(self.frame) as (*positions, group):
            first = self.code.minimum(group * self.width, self.frame.size(extents[across]) - self.width)
            self._offsets = {**dict(zip(others, positions)), across: first}
            yield

    def read(self, number: int, block: Block) -> Block:
        """Fill a block from an operand."""
        self._move(self._kernel.loads()[number], self._kernel.code[-1].detail[0][number], block, is_read=True)
        return block

    def write(self, number: int, block: Block) -> None:
        """Copy a block to a result."""
        loops = self._kernel.code[-1].detail[0][len(self._kernel.loads()) + number]
        self._move(self._kernel.stores[number].access, loops, block, is_read=False)

    def doubt(self, flags: Register) -> None:
        """If any flag holds, have the primitive's own kernel do it all again: that words the errors."""
        with self.code.when(self.code.any(flags), rarely=True):
            memory.store(self.frame.pointer(self._kernel.stores[-1].access), BOOL, self.code.constant(True, BOOL))

    def _move(self, access: Access, loops: tuple[int, ...], block: Block, *, is_read: bool) -> None:
        assert access.buffer is not None
        frame, size, dtype, kept = self.frame, self.frame.size, real_dtype(access.buffer.dtype), len(self._offsets)
        offset = dot([*self._offsets.values()], [size(access.strides[loop]) for loop in self._offsets])
        start, across = memory.advance(frame.pointer(access), dtype, offset), size(access.strides[self._across])
        extents = [*(self.sizes[loop] for loop in loops), 1, 1][:2]
        strides = [*(access.strides[kept + loop] for loop in loops), 0, 0][:2]
        if len(loops) == 2 and strides == [extents[1], 1] and block.steps[1] == 1 and not block.has_gaps:
            extents, strides = [1, extents[0] * extents[1]], [0, 1]
        if strides[1] != 1:
            extents, strides, block = extents[::-1], strides[::-1], block.transpose
        with self.code.loop(0, size(extents[0])) as row:
            start = memory.advance(start, dtype, dot([row], [size(strides[0])]))
            if strides[1] == 1 and dtype == self.dtype and assumed(extents[1], _SHORTEST_RUN) >= _SHORTEST_RUN:
                turn = frame.link(_turner(frame.target, dtype, self.width, is_read))
                frame.call(turn, start, across, block.pointer((row, 0)), block.steps[1], size(extents[1]))
                return
            with self.code.loop(0, size(extents[1])) as column:
                pointer = memory.advance(start, dtype, dot([column], [size(strides[1])]))
                if is_read:
                    block[row, column] = memory.load(pointer, dtype, Lanes(self.width), across)
                else:
                    memory.store(pointer, dtype, block[row, column], Lanes(self.width), across)


@cache
def _turner(target: Target, dtype: NumpyDtype, width: int, is_read: bool) -> Routine:
    """`(start, across, cells, step, count)`: between runs of elements, `across` apart, and a block's vectors."""
    frame = CpuFrame(target, specialize=False)
    code, (across, step, count) = frame.code, (frame.parameter(name, I64) for name in ("across", "step", "count"))
    cells = Block(frame.parameter("cells"), dtype, width, (step, 0))
    with code.loop(0, count, width) as first:
        lanes = Lanes(width, code.minimum(count - first, width))
        runs = [memory.advance(frame.parameter("start"), dtype, across * lane + first) for lane in range(width)]
        places = [(code.minimum(first + lane, count - 1), 0) for lane in range(width)]
        if is_read:  # backwards, so that the last place ends with its own element
            for place, vector in [*zip(places, transposed([memory.load(run, dtype, lanes) for run in runs]))][::-1]:
                cells[place] = vector
        else:
            for run, vector in zip(runs, transposed([cells[place] for place in places])):
                memory.store(run, dtype, vector, lanes)
    return frame.finish("ptr %start, i64 %across, ptr %cells, i64 %step, i64 %count")
