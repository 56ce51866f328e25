"""Doing once, before a loop, what all its rounds share: above all, laying out the weights of its products."""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import prod

from ....compiler.contractions import dtype_of, operands_of, with_vectors
from ....compiler.ir import Access, Buffer, Kernel, Loop, Role, Step, Window, copying, dense_strides
from ....compiler.loops import arranged, footprint
from ....shapes.varying import assumed, divides, typical
from ..kernels.product_blocks import NEAR_ROWS_BYTES, is_paired
from ..kernels.tiles import USUAL_ROWS, choose_tile
from ..target import Target


def packed(steps: Sequence[Step], target: Target) -> Iterator[Step]:
    """The steps of a body, with copies of its shared vector operands in the form in which tiles read them."""
    copies: dict[object, Buffer] = {}
    for step in steps:
        if isinstance(step, Kernel) and step.tiled and is_scattered(step):
            buffer = operands_of(step)[1].buffer
            if buffer and buffer.role is Role.SHARED:
                copy, step = with_packed_operand(step, target, copies)
                yield from [copy] if copy else []
        yield step


def with_packed_operand(product: Kernel, target: Target, copies: dict[object, Buffer]) -> tuple[Kernel | None, Kernel]:
    """What lays out a product's vector operand, unless that is among the `copies`, and the product that reads it."""
    product, order = _in_panels(product, target)
    _, vectors, _ = operands_of(product)
    dtype, last = dtype_of(vectors), len(product.extents) - 1
    if is_paired(product, target) and divides(2, product.extents[last]):  # each pair of terms lies together
        loops: list[tuple[int, int | None, int]] = [(extent, loop, 1) for loop, extent in enumerate(product.extents)]
        loops[last:] = [(product.extents[last] // 2, last, 2), (2, last, 1)]
        product, order = product.with_loops(loops, (*product.reduced, True)), [*order, last + 1]
        vectors = operands_of(product)[1]
    extents = tuple(extent if stride else 1 for extent, stride in zip(product.extents, vectors.strides))
    strides = tuple(new if old else 0 for new, old in zip(dense_strides(extents, order), vectors.strides))
    buffer = Buffer(prod(extents), dtype)
    copy = arranged(copying(extents, dtype, vectors, Access(buffer, 0, strides)), order)
    packed = copies.setdefault((copy.extents, *copy.loads()), buffer)
    return copy if packed is buffer else None, with_vectors(product, Access(packed, 0, strides))


def is_scattered(product: Kernel) -> bool:
    """Whether a product would pack its vector operand each time, and a copy would be no larger than that."""
    _, vectors, _ = operands_of(product)
    if (buffer := vectors.buffer) is None or footprint(vectors, product.extents) > buffer.size:
        return False
    is_near = abs(typical(vectors.strides[-1])) * buffer.dtype.itemsize <= NEAR_ROWS_BYTES
    return not (is_near and vectors.strides[product.kept_loops[-1]] == 1)


def _in_panels(kernel: Kernel, target: Target) -> tuple[Kernel, list[int]]:
    """A product with its columns in panels, if whole vectors divide them, and the order of its loops in a copy."""
    _, vectors, total = operands_of(kernel)
    *outer, along = kernel.kept_loops
    columns, dtype = kernel.extents[along], kernel.code[total].dtype
    heights = [assumed(kernel.extents[loop], USUAL_ROWS) for loop in outer if not vectors.strides[loop]] or [1]
    lanes = target.vector_bytes // dtype.itemsize
    widths = [count * lanes for count in (4, 3, 6, 2, 5, 7) if divides(count * lanes, columns)]
    cycles = [min(choose_tile(target, dtype, rows, one, True)[1] / rows / one for rows in heights) for one in widths]
    # Programs for different numbers of rows share a copy if they agree, so only a clear gain changes the choice.
    width = next((one for one, own in zip(widths, cycles) if own <= 1.15 * min(cycles)), None)
    loops: list[tuple[int, int | None, int]] = [(extent, loop, 1) for loop, extent in enumerate(kernel.extents)]
    if width is not None and width < columns:
        loops[along : along + 1] = [(columns // width, along, width), (width, along, 1)]
        kernel = kernel.with_loops(loops, (False, *kernel.reduced))
    *outer, along = kernel.kept_loops
    return kernel, [*outer, *kernel.reduced_loops, along]


def hoisted(loop: Loop) -> list[Kernel]:
    """Take the kernels that read only what is shared out of a loop, and give them on the buffers outside it."""
    writers = Counter(buffer for step in loop.steps for buffer in set(step.writes()))

    def outside(access: Access) -> Access:
        if access.buffer is None:
            return access
        buffer, offset, *_ = loop.windows[access.buffer]
        return access._replace(buffer=buffer, offset=access.offset + offset * (2 if buffer.dtype.kind == "c" else 1))

    def is_invariant(kernel: Kernel) -> bool:
        alone = all(one.role is Role.TEMPORARY and not one.alias and writers[one] == 1 for one in kernel.writes())
        return alone and not kernel.may_raise and all(one.role is Role.SHARED for one in kernel.reads())

    before, inside = [], []
    for step in loop.steps:
        if loop.rounds != 1 and isinstance(step, Kernel) and is_invariant(step):
            for buffer in set(step.writes()):
                loop.windows[buffer], buffer.role = Window(Buffer(buffer.size, buffer.dtype)), Role.SHARED
            before.append(step.with_accesses(outside, after=[]))
        else:
            inside.append(step)
    loop.steps = inside
    return before
