"""Running folds and recurrences as native loops. To the rest of the compiler they are external calls."""

from ....compiler.ir import Access, Call, Instruction, Kernel, Store
from ....dtypes import COMPLEXES, FLOATS
from ....primitives.scans import RUNNING_FOLDS, recurrence
from ....shapes.varying import assumed
from ...llvm import memory
from ...llvm.code import F64, Integer, Variable, dot
from ...llvm.conversions import convert, in_registers
from ...llvm.loop_shapes import ceiling, power_of_two_from, vectors
from ...llvm.memory import SCALAR, Lanes
from ...llvm.operations import apply, fold, identity
from .chunks import Units, chunk_count
from .frame import CpuFrame, Emitted

_WIDEST = 32  # lines that advance together, where they lie side by side
_CYCLES = 3  # for which each element waits for the one before it
_REDUCTIONS = {recurrence.name: "sum", **{scan.name: reduction for scan, reduction in RUNNING_FOLDS.items()}}


def scan_kernel(step: object) -> Kernel | None:
    """A call of a scan as a kernel, whose reduced loop is the one scanned along."""
    if not isinstance(step, Call) or step.primitive.name not in _REDUCTIONS:
        return None
    shape, dtype, count = step.results[0].shape, step.results[0].buffer.dtype, len(step.operands)
    if dtype in COMPLEXES or 0 in shape:
        return None
    *reads, written = (Access(view.buffer, view.offset, view.strides) for view in (*step.operands, *step.results))
    code = [Instruction("load", dtype, (), read) for read in reads]
    code.append(Instruction(step.primitive.name, dtype, tuple(range(count))))
    scanned = tuple(axis == step.params["axis"] for axis in range(len(shape)))
    return Kernel(shape, scanned, code, [Store(written, count)], nodes=step.nodes)


def is_scan(kernel: Kernel) -> bool:
    return any(one.operation in _REDUCTIONS for one in kernel.code)


def emit_scan(kernel: Kernel, frame: CpuFrame, threads: int) -> Emitted:
    """Write a kernel that came from `scan_kernel`. Each line is folded in order, and floats in double precision."""
    code, size, extents = frame.code, frame.size, kernel.extents
    reads, written, (operation, dtype, *_) = kernel.loads(), kernel.stores[0].access, kernel.code[-1]
    (along,), reduction = kernel.reduced_loops, _REDUCTIONS[operation]
    carried = F64 if dtype in FLOATS and reduction in ("sum", "product") else in_registers(dtype)
    across = next((loop for loop in kernel.kept_loops if reads[0].strides[loop] == 1 and extents[loop] > 1), None)
    others = [loop for loop in kernel.kept_loops if loop != across]
    width = 1 if across is None else min(_WIDEST, power_of_two_from(assumed(extents[across], _WIDEST)))
    blocks = 1 if across is None else ceiling(extents[across], width)
    wanted = chunk_count(_CYCLES * kernel.size / min(width, 4), threads)
    units = Units([*(extents[loop] for loop in others), blocks], (), wanted)

    def scan(positions: dict[int, Integer], lanes: Lanes) -> None:
        # Adding to -0.0 leaves every first element as it is.
        total = Variable(
            code.constant(-0.0 if reduction == "sum" else identity(reduction, carried), carried).spread(width)
        )
        with code.loop(0, size(extents[along])) as position:
            places, strides = [], []
            for access in (*reads, written):
                offset = dot(
                    [*positions.values(), position], [size(access.strides[one]) for one in (*positions, along)]
                )
                places.append(memory.advance(frame.pointer(access), dtype, offset))
                strides.append(1 if across is None else size(access.strides[across]))
            loaded = (memory.load(place, dtype, lanes, stride) for place, stride in zip(places[:-1], strides))
            term, *factors = (convert(one, carried) for one in loaded)
            earlier = apply("chain", carried, [total.get(), *factors], alone=width == 1) if factors else total.get()
            total.set(fold(reduction, earlier, term))
            memory.store(places[-1], dtype, convert(total.get(), dtype), lanes, strides[-1])

    with units.of_this_chunk(frame) as (*outer, block):
        if across is None:
            scan(dict(zip(others, outer)), SCALAR)
        else:
            start, extent = block * width, size(extents[across])
            for column, lanes in vectors(code, start, code.minimum(start + width, extent), extent, width):
                scan({**dict(zip(others, outer)), across: column}, lanes)
    return Emitted(frame.finish(), units.chunks)
