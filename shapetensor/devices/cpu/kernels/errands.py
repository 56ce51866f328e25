"""Errands: between its tiles, a product fetches the memory that the kernels after it will wait for.

They are a list that arrives at run time, so products that differ only in their errands share their code.
"""

from functools import cache

from ...llvm import memory
from ...llvm.code import I64, POINTER, Variable
from ..target import Target
from .frame import CpuFrame, Routine

LINE = 64  # bytes
WORTH_ERRANDS = 1 << 18  # multiply-adds


@cache
def _runner(target: Target) -> Routine:
    """`(errands, table, tile)`. The list is a count, and then a slot, an offset and the bytes for a tile of each."""
    frame = CpuFrame(target, specialize=True)
    code, errands = frame.code, frame.parameter("errands")
    with code.loop(0, frame.word(errands, 0)) as number:
        slot, offset, length = (frame.word(errands, number * 3 + word) for word in (1, 2, 3))
        start = frame.word(frame.parameter("table"), slot) + offset + length * frame.parameter("tile", I64)
        with code.loop(0, length, LINE) as line:
            memory.prefetch((start + line).cast("inttoptr", POINTER), 1, soon=False, to_write=True)
    return frame.finish("ptr %errands, ptr %table, i64 %tile")


class Errands:
    """Those of a kernel that is being written, whose first word is the address of their list, or 0."""

    def __init__(self, frame: CpuFrame, tiles: int, chunks: int) -> None:
        self._frame, self._list = frame, frame.passed(0)
        self._runner = frame.link(_runner(frame.target))
        self._tile = Variable(frame.parameter("chunk", I64) * tiles // chunks)

    def run(self) -> None:
        """One tile's share of each."""
        frame = self._frame
        with frame.code.when(self._list.differs(0)):
            frame.call(self._runner, self._list.cast("inttoptr", POINTER), frame.parameter("table"), self._tile.get())
        self._tile.set(self._tile.get() + 1)
