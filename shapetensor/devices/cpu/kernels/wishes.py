"""Having memory fetched while a tile is multiplied.

A product lists the cache lines that it will soon need, and its innermost loop prefetches them at an even pace.
Asking for many at once would hold up the loads that the multiplying waits for.
"""

from collections.abc import Iterable
from math import prod
from typing import NamedTuple

from ....shapes.varying import assumed, typical, varies
from ...llvm import memory
from ...llvm.code import I64, POINTER, Integer, Register, Variable, dot
from ...llvm.loop_shapes import ceiling, unravel
from ...llvm.memory import Lanes
from .frame import CpuFrame

_LINE = 64
_FRACTION = 16  # bits, of a place in a list


class Patch(NamedTuple):
    """Pieces of so many neighbouring `lines`, in `loops` of (extent, stride in bytes). A tile lists `share` of them."""

    loops: list[tuple[int, int]]
    lines: int
    share: int

    @property
    def length(self) -> int:
        return self.share * self.lines


def patch_of(loops: Iterable[tuple[int, int]], itemsize: int, tiles: int = 1) -> Patch | None:
    """The elements of some loops of (extent, stride), for so many tiles to share. None, if their number varies."""
    run, outer = 1, list[tuple[int, int]]()
    for extent, stride in sorted(loops, key=lambda loop: abs(typical(loop[1]))):
        if varies(extent):
            return None
        if not outer and 0 <= assumed(stride, -1) <= run:
            run += (extent - 1) * stride
        elif extent > 1:
            outer.insert(0, (extent, stride * itemsize))
    lines = ceiling(run * itemsize, _LINE)
    piece = next((count for count in (8, 4) if lines % count == 0 or lines > 4 * count), min(lines, 2))
    outer.append((ceiling(lines, piece), piece * _LINE))
    return Patch(outer, piece, ceiling(prod(extent for extent, _ in outer), tiles))


class Wishes:
    """A tile's list of up to `length` lines, which so many `calls` of the innermost loop share."""

    def __init__(self, frame: CpuFrame, length: int, calls: int) -> None:
        self._frame, self._code, self._share = frame, frame.code, ceiling(length, calls)
        with frame.code.at_entry():
            self._list = frame.code.emit(f"alloca i64, i32 {length + 1}, align 64", POINTER)
        self._count = Variable(frame.code.constant(0))

    def add(self, patch: Patch, start: Register, tile: Integer = 0) -> None:
        """List a tile's share of a patch."""
        code, extents = self._code, [extent for extent, _ in patch.loops]
        first = code.minimum(tile * patch.share, prod(extents) - patch.share)
        lines = code.vector(range(0, patch.lines * _LINE, _LINE), I64) if patch.lines > 1 else 0
        with code.loop(0, patch.share) as number:
            offset = dot(unravel(code, first + number, extents), [self._frame.size(step) for _, step in patch.loops])
            memory.store(self._end(), I64, start.cast("ptrtoint", I64) + offset + lines, Lanes(patch.lines))
            self._count.set(self._count.get() + patch.lines)

    def of_call(self, number: Integer, terms: Integer) -> list[Register]:
        """Where a call's first entry is, and its pace over so many terms. The list ends with a harmless address."""
        memory.store(self._end(), POINTER, self._list)
        first, stop = (self._code.minimum((number + edge) * self._share, self._count.get()) for edge in (0, 1))
        return [memory.advance(self._list, I64, first), (self._code.integer(stop - first) << _FRACTION) // terms]

    def _end(self) -> Register:
        return memory.advance(self._list, I64, self._count.get())


def grant(first: Register, pace: Register, progress: Variable, to_write: bool) -> None:
    """Prefetch an entry of a list, which may be the same as at the last term."""
    entry = memory.advance(first, I64, progress.get() >> _FRACTION)
    memory.prefetch(memory.load(entry, POINTER), 1, soon=False, to_write=to_write)
    progress.set(progress.get() + pace)
