"""Running sums and products as native loops. To the rest of the compiler they are external calls."""

from ....compiler.ir import Access, Call, Instruction, Kernel, Store
from ....dtypes import COMPLEXES, FLOATS
from ....primitives.scans import running_product, running_sum
from ....shapes.varying import assumed
from ...llvm import memory
from ...llvm.code import F64, Integer, Variable, dot
from ...llvm.conversions import convert
from ...llvm.loop_shapes import ceiling, power_of_two_from, vectors
from ...llvm.memory import SCALAR, Lanes
from .chunks import Units, chunk_count
from .frame import CpuFrame, Emitted

_WIDEST = 32  # lines that advance together, where they lie side by side
_CYCLES = 3  # for which each element waits for the one before it


def scan_kernel(step: object) -> Kernel | None:
    """A call of a scan as a kernel, whose reduced loop is the one scanned along."""
    if not isinstance(step, Call) or step.primitive not in (running_sum, running_product):
        return None
    (source,), (result,) = step.operands, step.results
    dtype = source.buffer.dtype
    if dtype in COMPLEXES or 0 in source.shape:
        return None
    read, written = (Access(view.buffer, view.offset, view.strides) for view in (source, result))
    code = [Instruction("load", dtype, (), read), Instruction(step.primitive.name, dtype, (0,))]
    scanned = tuple(axis == step.params["axis"] for axis in range(len(source.shape)))
    return Kernel(source.shape, scanned, code, [Store(written, 1)], nodes=step.nodes)


def is_scan(kernel: Kernel) -> bool:
    return any(one.operation in (running_sum.name, running_product.name) for one in kernel.code)


def emit_scan(kernel: Kernel, frame: CpuFrame, threads: int) -> Emitted:
    """Write a kernel that came from `scan_kernel`. Each line is folded in order, and floats in double precision."""
    code, size, extents = frame.code, frame.size, kernel.extents
    (read,), written, (operation, dtype, *_) = kernel.loads(), kernel.stores[0].access, kernel.code[1]
    (along,), carried = kernel.reduced_loops, F64 if dtype in FLOATS else dtype
    across = next((loop for loop in kernel.kept_loops if read.strides[loop] == 1 and extents[loop] > 1), None)
    others = [loop for loop in kernel.kept_loops if loop != across]
    width = 1 if across is None else min(_WIDEST, power_of_two_from(assumed(extents[across], _WIDEST)))
    blocks = 1 if across is None else ceiling(extents[across], width)
    wanted = chunk_count(_CYCLES * kernel.size / min(width, 4), threads)
    units = Units([*(extents[loop] for loop in others), blocks], (), wanted)
    is_sum = operation == running_sum.name

    def scan(positions: dict[int, Integer], lanes: Lanes) -> None:
        # Adding to -0.0 leaves every first element as it is.
        total = Variable(code.constant(-0.0 if is_sum else 1, carried).spread(width))
        with code.loop(0, size(extents[along])) as position:
            places, strides = [], []
            for access in (read, written):
                offset = dot(
                    [*positions.values(), position], [size(access.strides[one]) for one in (*positions, along)]
                )
                places.append(memory.advance(frame.pointer(access), dtype, offset))
                strides.append(1 if across is None else size(access.strides[across]))
            term = convert(memory.load(places[0], dtype, lanes, strides[0]), carried)
            total.set(total.get() + term if is_sum else total.get() * term)
            memory.store(places[1], dtype, convert(total.get(), dtype), lanes, strides[1])

    with units.of_this_chunk(frame) as (*outer, block):
        if across is None:
            scan(dict(zip(others, outer)), SCALAR)
        else:
            start, extent = block * width, size(extents[across])
            for column, lanes in vectors(code, start, code.minimum(start + width, extent), extent, width):
                scan({**dict(zip(others, outer)), across: column}, lanes)
    return Emitted(frame.finish(), units.chunks)
