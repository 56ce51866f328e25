"""Huge pages, through which a tenth more can be read from main memory. NumPy asks for them only from 4 MB an array."""

from collections.abc import Iterable

from ....primitives.values import Array
from ....system import move_to_huge_pages

_HUGE_PAGE = 2 << 20
_WIDEST_GAP = 256 << 10  # between two arrays that may share a page


def runs_of_pages(arrays: Iterable[Array]) -> list[range]:
    """The addresses of the huge pages that these contiguous arrays nearly fill."""
    runs: list[range] = []
    for start, size in sorted((array.ctypes.data, array.nbytes) for array in arrays):
        last = runs.pop() if runs and start <= runs[-1].stop + _WIDEST_GAP else range(start, start)
        runs.append(range(last.start, max(last.stop, start + size)))
    inner = (range(run.start + -run.start % _HUGE_PAGE, run.stop - run.stop % _HUGE_PAGE) for run in runs)
    return [run for run in inner if run]


def ask_for_huge_pages(arrays: Iterable[Array]) -> None:
    """It takes about as long as copying them. The system may decline, and nothing changes but the speed."""
    for run in runs_of_pages(arrays):
        move_to_huge_pages(run)
