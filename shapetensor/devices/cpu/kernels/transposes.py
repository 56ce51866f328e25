"""Element-wise kernels that read an array across its rows: it is turned block by block in scratch memory."""

from math import prod

from ....compiler.costs import total_cost
from ....compiler.ir import Access, Kernel, span
from ....shapes.varying import assumed, varies
from ...llvm import memory
from ...llvm.code import BOOL
from ...llvm.loop_shapes import ceiling, vectors
from ...llvm.memory import WIDEST_SHUFFLED_STRIDE, Lanes
from ...llvm.scope import Scope
from .chunks import Units, chunk_count
from .factors import Factor
from .frame import SCRATCH_HEADER, CpuFrame, Emitted
from .panels import Terms, packer
from .streams import native_width
from .tiles import Tile

_SIDE = 64
_SHORTEST = 8
_AHEAD = 4  # blocks


def crossing_loop(kernel: Kernel, load: Access) -> int | None:
    """The loop along which a load is contiguous, if it leaps along the last and can be turned."""
    assert load.buffer is not None
    dtype = load.buffer.dtype
    if dtype.itemsize < 4 or dtype.kind == "c" or load.indirect or 1 not in load.strides[:-1]:
        return None
    down = load.strides.index(1)
    return (
        down
        if abs(assumed(load.strides[-1], _SIDE)) > WIDEST_SHUFFLED_STRIDE
        and assumed(kernel.extents[down], _SIDE) >= _SHORTEST
        else None
    )


def crossing_loads(kernel: Kernel) -> tuple[int, list[int]] | None:
    """A `crossing_loop` of an element-wise kernel, and the loads that have it."""
    if any(kernel.reduced) or kernel.scatters or kernel.may_raise or len(kernel.extents) < 2:
        return None
    found: dict[int, list[int]] = {}
    for position, one in enumerate(kernel.code):
        if one.operation == "load" and (down := crossing_loop(kernel, one.detail)) is not None:
            found.setdefault(down, []).append(position)
    return next(iter(found.items()), None) if varies(kernel.size) or kernel.size >= _SIDE * _SIDE // 4 else None


def _scattered_bytes(kernel: Kernel, load: Access, outer: int, down: int) -> int:
    """The length of each block, if they are short runs, so far apart that the hardware would wait for each."""
    extents, strides = (kernel.extents[down], kernel.extents[-1]), (1, load.strides[-1])
    if varies(*extents, *strides, load.strides[outer]) or max(extents) > _SIDE or load.buffer is None:
        return 0
    length = span(extents, strides)[1]
    is_scattered = length == prod(extents) and load.strides[outer] > 2 * length
    return length * load.buffer.dtype.itemsize if is_scattered and length <= _SIDE * _SHORTEST else 0


def emit_transposing(kernel: Kernel, frame: CpuFrame, threads: int, down: int, loads: list[int]) -> Emitted:
    """Write a kernel that has `crossing_loads`."""
    code, size, extents, along = frame.code, frame.size, kernel.extents, len(kernel.extents) - 1
    others = [loop for loop in range(along) if loop != down]
    width, register = native_width(kernel, frame), frame.target.vector_bytes
    columns = min(_SIDE, ceiling(assumed(extents[along], _SIDE), register // 4) * register // 4)
    blocks = [ceiling(extents[down], _SIDE), ceiling(extents[along], columns)]
    cycles = kernel.size * ((total_cost(kernel.code) + 2) / 2 / width + len(loads) / 2)
    units = Units([extents[loop] for loop in others], blocks, chunk_count(cycles, threads))

    scope, wanted = Scope(frame, kernel), [store.value for store in kernel.stores]
    scope.hoist(wanted)
    with units.of_this_chunk(frame) as (*positions, top, left):
        for loop, position in zip(others, positions):
            scope = scope.inside(loop, position)
        top, left = top * _SIDE, left * columns
        bottom = code.minimum(top + _SIDE, size(extents[down]))
        right = code.minimum(left + columns, size(extents[along]))
        turned, used = {}, SCRATCH_HEADER
        for position in loads:
            _, dtype, _, access = kernel.code[position]
            lanes = register // dtype.itemsize
            tile = Tile(dtype, 1, columns // lanes, lanes)
            layout = Factor(dtype, dtype), access.strides[along], Terms((), (1,), None)
            pack = frame.link(packer(frame.target, frame.specialize, tile, *layout))
            turned[position] = memory.advance(frame.parameter("scratch"), BOOL, used)
            source = scope.inside(down, top).inside(along, left).address(access, dtype)[0]
            if others and (length := _scattered_bytes(kernel, access, others[-1], down)):
                later = memory.advance(source, dtype, size(_AHEAD * access.strides[others[-1]]))
                memory.prefetch(later, length)
            frame.call(pack, source, turned[position], right - left, bottom - top)
            used += _SIDE * columns * dtype.itemsize
        with code.loop(top, bottom) as row:
            scope = scope.inside(down, row)
            scope.hoist(wanted)
            for column, in_use in vectors(code, left, right, size(extents[along]), width):
                inner = scope.inside(along, column, in_use)
                for position, block in turned.items():
                    dtype = kernel.code[position].dtype
                    place = memory.advance(block, dtype, (row - top) * columns + column - left)
                    inner.values[position] = memory.load(place, dtype, Lanes(width))
                inner.store(kernel.stores)
    return Emitted(frame.finish(), units.chunks, used)
