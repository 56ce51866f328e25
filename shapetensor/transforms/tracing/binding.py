"""Handing the state that a function was traced with to its program."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...devices.backend import Program
from ...devices.cpu.runtime.allocator import aligned_copy
from ...devices.runners import array_of
from ...devices.turns import CALLING_BACK, PRESENT, Claim, wait_for
from ...graph.tracer import Tracer
from ...primitives.values import Value, hold
from ...tensor.state import Cell, Param, Revision


class Compiled:
    """The base of what rightly holds on to the nodes of finished traces."""

    __slots__ = ()


@dataclass(slots=True)
class _Slot:
    """A cell of a program: what kind of value the trace saw in it, and which the program has now."""

    cell: Cell
    written: bool
    kind: tuple[object, ...]
    stored: Value | None = None
    array: Any = None


def _kind_of(cell: Cell) -> tuple[object, ...]:
    return cell.device, cell._stored.shape, cell._stored.dtype


class Binding:
    """Keeps a program bound to the arrays that its cells hold."""

    __slots__ = ("_besides", "_bound", "_claim", "_frozen", "_program", "_slots", "revision")

    def __init__(
        self, program: Program, tracing: Tracer, parameters: Sequence[Param[Any, Any, Any]], *, calls_back: bool
    ) -> None:
        written = tracing.updates()
        self._program, self._bound, self.revision = program, False, -1
        self._slots = [_Slot(cell, key in written, _kind_of(cell)) for key, cell in tracing.cells.items()]
        seen = (*tracing.cells.values(), *parameters, *(one for one, _ in tracing.frozen.values()))
        self._frozen = list({id(one): (one, one.frozen) for one in seen if isinstance(one, Param)}.values())
        self._besides = frozenset([CALLING_BACK] * calls_back)
        self._claim = self._claim_with({})

    def _claim_with(self, cells: dict[int, Cell]) -> Claim:
        own = [(id(cells.get(position, slot.cell)), slot.written) for position, slot in enumerate(self._slots)]
        used, written = [key for key, _ in own], [key for key, is_written in own if is_written]
        return Claim(self._besides.union(used, [PRESENT]), self._besides.union(written))

    def wait(self, cells: dict[int, Cell]) -> None:
        """Wait for the turns that conflict with a call whose arguments have these cells, under `RUNNING`."""
        wait_for(self._claim_with(cells) if cells else self._claim)

    def take(self, cells: dict[int, Cell]) -> bool:
        """Put an argument's cells in some slots, under `RUNNING`. False if two slots would then share one."""
        for position, cell in cells.items():
            if (slot := self._slots[position]).cell is not cell:
                self.revision, slot.stored, slot.cell = -1, None, cell
        return self.revision >= 0 or len({id(slot.cell) for slot in self._slots}) == len(self._slots)

    def refresh(self) -> bool:
        """Catch up with the cells, under `RUNNING`. False if they are no longer what the trace saw.

        Its steps are in an order that Ctrl-C may cut short anywhere.
        """
        for parameter, frozen in self._frozen:
            if parameter._frozen != frozen:
                return False
        for slot in self._slots:
            cell = slot.cell
            if cell._stored is slot.stored and (cell._exclusive or not slot.written):
                continue
            if _kind_of(cell) != slot.kind:
                return False
            array = array_of(cell._stored)
            if (slot.written and not cell._exclusive) or not array.flags.c_contiguous:
                array = aligned_copy(array) if cell.device.backend is None else array.copy()
                Revision.count += 1
                cell._stored = hold(array, cell.device.backend)
                cell._exclusive = True
            self._bound = False
            slot.array, slot.stored = array, cell._stored
        self.announce()
        for slot in self._slots if self._program.remembers else ():
            if not (slot.written or slot.cell._remembered):
                Revision.count += 1
                slot.cell._remembered = True
        if not self._bound:
            self._program.bind([slot.array for slot in self._slots], self._claim_with({}))
            self._bound = True
        self.revision = Revision.count
        return True

    def announce(self) -> None:
        """Show those who remember the cells that this program overwrites that these are no longer the same."""
        for slot in self._slots:
            if (cell := slot.cell)._remembered and slot.written and cell.device.backend is None:
                Revision.count += 1
                is_current, cell._stored = cell._stored is slot.stored, hold(array_of(cell._stored).view())
                slot.stored = cell._stored if is_current else None
                cell._remembered = False
