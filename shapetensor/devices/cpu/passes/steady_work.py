"""Setting apart the work on states that a program does not write: it holds for as long as they do."""

from collections import Counter
from collections.abc import Sequence

from ....compiler.contractions import operands_of
from ....compiler.ir import Buffer, Kernel, Role, Step
from ....compiler.loops import arranged, by_stride, footprint
from ....shapes.varying import assumed, varies
from ..kernels.product_blocks import is_cached
from ..target import Target
from .invariants import is_scattered, with_packed_operand

_WORTH_KEEPING = 1 << 15  # bytes, of all results together
_LARGE_MODEL = 192 << 20  # bytes. The results may take twice a smaller model's memory, and an eighth of a larger one's
_MANY_ROWS = 1024  # of a product, next to which packing takes no time


def set_apart(steps: Sequence[Step], target: Target) -> tuple[list[Kernel], list[Step]]:
    """The steady kernels, among them those that pack products' weights, and the steps that are left.

    What the steady ones write gets the role of a state.
    """
    found, rest = _Steady(steps), list[Step]()
    for step in steps:
        if isinstance(step, Kernel):
            if found.take(step):
                continue
            step = found.with_packed_weights(step, target) if step.tiled else step
        rest.append(step)
    if found.bytes < _WORTH_KEEPING:
        return [], list(steps)
    for kernel in found.kernels:
        for buffer in kernel.writes():
            buffer.role = Role.STATE
    return found.kernels, rest


class _Steady:
    """The kernels that are set apart so far, and the bytes that their results take."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.kernels: list[Kernel] = []
        self.bytes = 0
        self._writers = Counter(buffer.alias or buffer for step in steps for buffer in set(step.writes()))
        self._readers = Counter(buffer for step in steps for buffer in set(step.reads()))
        self._buffers = {
            one for one in self._readers if one.role in (Role.STATE, Role.CONSTANT) and not self._writers[one]
        }
        given = sum(buffer.bytes for buffer in self._buffers)
        self._most_bytes = 2 * given if given <= _LARGE_MODEL else given // 8
        self._copies: dict[object, Buffer] = {}

    def take(self, kernel: Kernel) -> bool:
        """Set a kernel apart, if it is steady and its results are worth their memory."""
        reads, writes = set(kernel.reads()), set(kernel.writes())
        if kernel.has_varying_sizes:
            return False
        if not reads or not self._buffers.issuperset(reads) or kernel.may_raise:
            return False
        if any(one.role is not Role.TEMPORARY or one.alias or self._writers[one] > 1 for one in writes):
            return False
        # Whoever chose a narrow dtype for a weight wants the memory saved.
        widest = max(reads, key=lambda buffer: buffer.size)
        if any(one.dtype.itemsize > widest.dtype.itemsize and one.bytes >= _WORTH_KEEPING for one in writes):
            return False
        dropped = [one for one in reads if one.role is Role.TEMPORARY and self._readers[one] == 1]
        total = self.bytes + sum(one.bytes for one in writes) - sum(one.bytes for one in dropped)
        if total > self._most_bytes:
            return False
        self.kernels.append(kernel)
        self._buffers |= writes
        self.bytes = total
        return True

    def with_packed_weights(self, product: Kernel, target: Target) -> Kernel:
        """The product, on a steady copy of its vector operand if that spares it packing one at each run."""
        scalars, vectors, _ = operands_of(product)
        if vectors.buffer not in self._buffers or varies(footprint(vectors, product.extents), vectors.offset):
            return product
        if not is_scattered(product):
            return product
        # The copy can have any order, so the terms come in the one that suits the other operand. They do so even if
        # there is no copy after all, which differs from program to program and so must not change the sum.
        ordered = arranged(product, product.kept_loops + by_stride(product.reduced_loops, scalars.strides))
        if assumed(product.size, 0) > _MANY_ROWS * footprint(vectors, product.extents) and not is_cached(product):
            return ordered
        known = dict(self._copies)
        copy, packed = with_packed_operand(ordered, target, known)
        if copy is not None and not self.take(copy):
            return ordered
        self._copies = known
        return packed
