"""Cutting a kernel's outermost loops into equal slices, and finding the memory that each slice keeps to."""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple, TypeAlias

import numpy as np

from ....compiler.fusion import WHOLE_VECTORS
from ....compiler.ir import Access, Buffer, Kernel, Role, span
from ....compiler.loops import vector_loop
from ....primitives.values import Array, Sizes
from ...llvm.loop_shapes import ceiling

# How an access moves from slice to slice: nested counts, outermost first, each with its stride.
Shift: TypeAlias = tuple[tuple[int, int], ...]

_MOST_SLICES = 1024
_MOST_OVERLAP = 1.125


class Cut(NamedTuple):
    """Work in so many `slices`, of which a task takes some `together`.

    Where that does not divide them, the last task moves back to end with the last slice, and repeats a few.
    """

    slices: int
    together: int = 1

    @property
    def tasks(self) -> int:
        return ceiling(self.slices, self.together)

    def offsets(self, shift: Shift) -> Array:
        """How far each task starts from the first."""
        counts, strides = zip(*shift)
        starts = np.minimum(np.arange(self.tasks) * self.together, self.slices - self.together)
        return np.dot(strides, np.unravel_index(starts, counts))  # type: ignore[no-any-return]


class Stripe(NamedTuple):
    """Of n slices, the i-th touches only the elements whose position // `width` leaves i when divided by n.

    A width of 0 says that nothing of the kind is known. With `once`, that quotient is i itself.
    """

    width: int
    once: bool

    def joined(self, other: "Stripe") -> "Stripe":
        return Stripe(self.width if self.width == other.width else 0, self.once and other.once)


class Slicing(NamedTuple):
    """A kernel's first loops, each cut into so many parts: all but the last into single iterations."""

    kernel: Kernel
    parts: Sizes

    @property
    def extents(self) -> Sizes:
        """The loops of one slice."""
        whole = self.kernel.extents
        return (*(extent // parts for extent, parts in zip(whole, self.parts)), *whole[len(self.parts) :])

    def task_extents(self, together: int) -> Sizes:
        """The loops of so many neighbouring slices. There must be one loop that is cut, unless that is 1."""
        first, *others = self.extents
        return (first * together, *others)

    def shift(self, access: Access) -> Shift:
        levels: list[tuple[int, int]] = []
        for parts, extent, stride in zip(self.parts, self.kernel.extents, access.strides):
            step = stride * (extent // parts)
            levels.append((parts * levels.pop()[0] if levels and levels[-1][1] == step * parts else parts, step))
        return tuple(levels)

    def stripes(self) -> dict[Buffer, Stripe]:
        """For each buffer that the kernel touches."""
        found: dict[Buffer, Stripe] = {}
        for buffer, stripe in self._stripes():
            found[buffer] = stripe.joined(found.get(buffer, stripe))
        return found

    def _stripes(self) -> Iterator[tuple[Buffer, Stripe]]:
        extents, known = self.extents, dict[Sizes, tuple[Shift, int, int]]()
        for access in self.kernel.accesses():
            if access.buffer is None:
                continue
            if access.strides not in known:
                known[access.strides] = self.shift(access), *span(extents, access.strides)
            ((count, width), *nested), before, length = known[access.strides]
            first = access.offset - before
            # A position that is looked up may be anywhere, and a complex buffer is addressed in reals.
            regular = width > 0 and not (nested or access.indirect or access.buffer.dtype.kind == "c")
            inside = regular and first % (count * width) + length <= width
            yield access.buffer.alias or access.buffer, Stripe(width if inside else 0, first < width)


def may_cut(kernel: Kernel, loop: int) -> bool:
    """Whether a part of one of a kernel's loops is the same kernel on other addresses."""
    counts = any(one.strides[loop] for one in kernel.accesses() if one.buffer is None)
    return not (kernel.reduced[loop] or counts or (kernel.tiled and loop == vector_loop(kernel)))


def slicings(kernel: Kernel, threads: int) -> dict[Cut, Slicing]:
    """The ways to slice a kernel into tasks that threads can share evenly."""
    found: dict[int, Slicing] = {}
    for loop, extent in enumerate(kernel.extents):
        if not may_cut(kernel, loop):
            break
        has_vectors, outer = loop == vector_loop(kernel), prod(kernel.extents[:loop])
        for parts in range(2, min(extent, _MOST_SLICES // outer) + 1):
            if extent % (parts * WHOLE_VECTORS if has_vectors else parts) == 0:
                found[outer * parts] = Slicing(kernel, (*kernel.extents[:loop], parts))
    cuts = {Cut(count): slicing for count, slicing in found.items()}
    if _may_repeat(kernel):
        uneven = [count for count, slicing in found.items() if count % threads and len(slicing.parts) == 1]
        grouped = (Cut(count, ceiling(count, share * threads)) for count in uneven for share in (1, 2, 4))
        cuts |= {cut: found[cut.slices] for cut in grouped if cut.tasks * cut.together <= cut.slices * _MOST_OVERLAP}
    return {cut: slicing for cut, slicing in cuts.items() if cut.tasks % threads == 0 or cut.tasks >= 8 * threads}


def _may_repeat(kernel: Kernel) -> bool:
    """Whether each element that it writes gets no other value, so that two threads may both write it."""
    return all(
        buffer.alias is None and buffer.role not in (Role.STATE, Role.CARRY) and buffer not in kernel.after
        for buffer in kernel.writes()
    )
