"""Tiled kernels: matrix products and convolutions, with the element-wise work behind them.

Whatever its loops, a contraction is a batch of matrix products whose rows, columns and terms each count through
several of them, so a convolution's windows are never written out. A block computes one tile of the result. It
copies a few terms of both operands to shared memory at a time, from which each thread sums a patch in registers.
The finished tile goes through shared memory too, so that the kernel's other instructions run along its rows.
"""

from dataclasses import replace
from typing import NamedTuple

from ...compiler.contractions import dtype_of, operands_of, sum_of_products
from ...compiler.fusion import without_dead_code
from ...compiler.ir import Access, Instruction, Kernel, Store
from ...compiler.loops import arranged
from ..llvm import memory
from ..llvm.code import Integer, Register, Variable, dot, type_name
from ..llvm.conversions import convert
from ..llvm.loop_shapes import ceiling, power_of_two_from
from ..llvm.memory import Lanes
from ..llvm.scope import Scope
from ..llvm.transcendental import fma
from .frame import BLOCK, GpuFrame, Launch
from .streams import emit_streaming
from .workspace import Workspace, count

SIDE = 16  # a block's threads stand in a square, and it takes as many terms at a time
_LARGEST_PATCH = 4
_PADDING = 4  # spreads a column of shared memory over the banks, and keeps patches aligned
_ENOUGH_BLOCKS = 128
_LEAST_TERMS = 64  # of a part


class Loops(NamedTuple):
    """A tiled kernel's kept loops: those that move both operands or neither, only the first, and only the second."""

    batches: list[int]
    rows: list[int]
    columns: list[int]

    @staticmethod
    def of(kernel: Kernel) -> "Loops":
        first, second, _ = operands_of(kernel)
        loops = Loops([], [], [])
        for loop in kernel.kept_loops:
            moves = bool(first.strides[loop]), bool(second.strides[loop])
            loops[0 if moves[0] == moves[1] else 1 if moves[0] else 2].append(loop)
        return loops


def only_product(kernel: Kernel, sums: Access, *operands: Access) -> Kernel:
    """The kernel that stores its sums and does nothing more, perhaps on other operands."""
    first, second, total = operands_of(kernel)
    code = sum_of_products(kernel.code[total].dtype, *(operands or (first, second)))
    return replace(kernel, code=code, stores=[Store(sums, len(code) - 1)])


def behind_product(kernel: Kernel, sums: Access, parts: int | None = None) -> Kernel:
    """The rest of the kernel, on stored sums. With `parts`, loop 0 counts that many sums that are still to be added."""
    total = operands_of(kernel)[2]
    dtype, term = kernel.code[total].dtype, kernel.code[total].arguments[0]
    code = list(kernel.code)
    code[term if parts else total] = Instruction("load", dtype, (), sums)
    rest = without_dead_code(replace(kernel, code=code, tiled=False))
    kept = [loop for loop in kernel.kept_loops if loop or not parts]
    loops = [(kernel.extents[loop], loop, 1) for loop in [0] * bool(parts) + kept]
    return arranged(rest.with_loops(loops, [True] * bool(parts) + [False] * len(kept)), range(len(loops)))


def emit_product(kernel: Kernel, workspace: Workspace) -> list[Launch]:
    """Write a tiled kernel. Where the tiles are too few to fill the GPU, long sums are cut into parts."""
    batches, rows, columns = (count(kernel, loops) for loops in Loops.of(kernel))
    terms = count(kernel, kernel.reduced_loops)
    patch = [min(_LARGEST_PATCH, power_of_two_from(ceiling(extent, SIDE))) for extent in (rows, columns)]

    def tiles() -> int:
        return batches * ceiling(rows, SIDE * patch[0]) * ceiling(columns, SIDE * patch[1])

    parts = min(2 * _ENOUGH_BLOCKS // tiles(), terms // _LEAST_TERMS)
    each = ceiling(terms, SIDE * parts) * SIDE if parts >= 4 else terms
    parts = ceiling(terms, each)
    while tiles() * parts < _ENOUGH_BLOCKS and max(patch) > 1:
        patch[patch.index(max(patch))] //= 2
    if parts == 1:
        return [_write(kernel, workspace, patch, None)]
    loops = [(extent, loop, 1) for loop, extent in enumerate(kernel.extents)]
    kernel = kernel.with_loops([(parts, None, 0), *loops], (False, *kernel.reduced))
    sums = workspace.dense(kernel, kernel.kept_loops, kernel.code[operands_of(kernel)[2]].dtype)
    first = _write(only_product(kernel, sums), workspace, patch, each)
    return [first, *emit_streaming(behind_product(kernel, sums, parts), workspace)]


class _Operand:
    """One operand's way into shared memory, where a tile's `SIDE` terms each have a line."""

    def __init__(
        self, frame: GpuFrame, scope: Scope, access: Access, loops: list[int], first: Register, patch: int,
        shared: Register,
    ) -> None:  # fmt: skip
        kernel, self.frame, self.access, self.patch = scope.kernel, frame, access, patch
        assert not access.indirect
        self.kernel, self.shared, self.pitch = kernel, shared, SIDE * patch + _PADDING
        self.stored, self.dtype = dtype_of(access), kernel.code[operands_of(kernel)[2]].dtype
        fast, slow = frame.thread & SIDE - 1, frame.thread // SIDE
        along_terms = not loops or 0 < abs(access.strides[kernel.reduced_loops[-1]]) < abs(access.strides[loops[-1]])
        self.term, line = (fast, slow) if along_terms else (slow, fast)
        self.target = memory.advance(shared, self.dtype, self.term * self.pitch + line)
        start = memory.advance(frame.pointer(access), self.stored, scope.offset(access))
        lines = (frame.clamped(first + line + number * SIDE, count(kernel, loops))[0] for number in range(patch))
        self.sources = [memory.advance(start, self.stored, self._offset(loops, flat)) for flat in lines]
        self.fetched = [Variable(frame.code.constant(0, self.dtype)) for _ in range(patch)]

    def _offset(self, loops: list[int], flat: Integer) -> Integer:
        positions = self.frame.unravel(flat, [self.kernel.extents[loop] for loop in loops])
        return dot(positions, [self.frame.size(self.access.strides[loop]) for loop in loops])

    def fetch(self, first: Integer, stop: Integer) -> None:
        """Load this thread's share of the terms from `first`, with zeros from `stop` on."""
        term = self.term + first
        offset = self._offset(self.kernel.reduced_loops, self.frame.code.minimum(term, stop - 1))
        for source, fetched in zip(self.sources, self.fetched):
            element = memory.load(memory.advance(source, self.stored, offset), self.stored)
            fetched.set((term < stop).select(convert(element, self.dtype), 0))

    def publish(self) -> None:
        for number, fetched in enumerate(self.fetched):
            memory.store(memory.advance(self.target, self.dtype, number * SIDE), self.dtype, fetched.get())

    def read(self, term: Integer, place: Register) -> Register:
        """A patch's elements for one term, in one aligned load."""
        pointer = memory.advance(self.shared, self.dtype, place * self.patch + term * self.pitch)
        text = f"load {type_name(self.dtype, self.patch)}, {pointer}, align {self.patch * self.dtype.itemsize}"
        return self.frame.code.emit(text, self.dtype, self.patch)


def _write(kernel: Kernel, workspace: Workspace, patch: list[int], each: int | None) -> Launch:
    """With `each`, loop 0 counts parts of that many terms."""
    frame, loops = workspace.frame(kernel), Loops.of(kernel)
    code, (first, second, total) = frame.code, operands_of(kernel)
    dtype, height, width = kernel.code[total].dtype, SIDE * patch[0], SIDE * patch[1]
    batches, rows, columns = (count(kernel, group) for group in loops)
    grid = (batches, ceiling(rows, height), ceiling(columns, width))
    batch, down, across = frame.unravel(frame.block, grid)
    top, left = code.integer(down) * height, code.integer(across) * width
    scope = frame.inside(Scope(frame, kernel), loops.batches, batch)
    start: Integer = 0
    stop = frame.size(count(kernel, kernel.reduced_loops))
    if each:
        start = scope.positions[0] * frame.size(each)
        stop = code.minimum(start + frame.size(each), stop)

    shared = frame.shared(max(SIDE * (height + width + 2 * _PADDING), height * width) * dtype.itemsize)
    behind = memory.advance(shared, dtype, SIDE * (height + _PADDING))
    operands = (
        _Operand(frame, scope, first, loops.rows, top, patch[0], shared),
        _Operand(frame, scope, second, loops.columns, left, patch[1], behind),
    )
    row, column = frame.thread // SIDE, frame.thread & SIDE - 1
    sums = [Variable(code.constant(0, dtype).spread(patch[1])) for _ in range(patch[0])]
    for operand in operands:
        operand.fetch(start, stop)
    with code.loop(start, stop, SIDE) as step:
        for operand in operands:
            operand.publish()
        frame.barrier()
        for operand in operands:  # the next terms are on their way while these are multiplied
            operand.fetch(step + SIDE, stop)
        with code.loop(0, SIDE) as term:
            scalars, vector = operands[0].read(term, row), operands[1].read(term, column)
            for number, line in enumerate(sums):
                line.set(fma(vector, scalars.shuffle([number]) if patch[0] > 1 else scalars, line.get()))
        frame.barrier()

    corner = memory.advance(shared, dtype, row * (patch[0] * width) + column * patch[1])
    for number, line in enumerate(sums):
        memory.store(memory.advance(corner, dtype, number * width), dtype, line.get(), Lanes(patch[1]))
    frame.barrier()
    wanted = [*(store.value for store in kernel.stores), *kernel.checks]
    column = left + (frame.thread & width - 1)
    with code.when(column < frame.size(columns)):
        scope = frame.inside(scope, loops.columns, column)
        scope.hoist(wanted)
        with code.loop(frame.thread, height * width, BLOCK) as element:
            row = top + element // width
            with code.when(row < frame.size(rows)):
                inner = frame.inside(scope, loops.rows, row)
                inner.values = {**inner.values, total: memory.load(memory.advance(shared, dtype, element), dtype)}
                for position in wanted:
                    inner.value(position)
                inner.store(kernel.stores)
    return frame.finish(grid[0] * grid[1] * grid[2])
