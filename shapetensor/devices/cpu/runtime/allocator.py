"""Memory for results. Large blocks are used again, since fresh pages cost more than most arithmetic on them."""

import weakref
from collections import deque
from collections.abc import Callable
from itertools import count
from typing import Any, TypeVar

import numpy as np

from ....compiler.memory import ALIGNMENT
from ....primitives.values import Array
from ...turns import RUNNING

Result = TypeVar("Result")

RECYCLED_FROM = 1 << 16  # bytes; below this, C's allocator does as well
_MOST_IDLE_BYTES = 1 << 29

_idle: dict[int, list[memoryview]] = {}  # has every size that was ever asked for
_idle_bytes = 0
_lent: dict[int, tuple[weakref.ref[Array], memoryview]] = {}
# A block comes back in whichever thread drops its last view, at any moment, so it is only queued there.
_returned: deque[weakref.ref[Array]] = deque()
_turns = count()


def aligned(size: int, skew: int = 0) -> Array:
    """New bytes that start `skew` cache lines into a page."""
    block: Array = with_room(np.empty, size + 4096, np.uint8)
    start = (skew * ALIGNMENT - block.ctypes.data) % 4096
    return block[start : start + size]


def aligned_copy(array: Array) -> Array:
    """A row-major copy that starts on a cache line, so that no vector read from it straddles two."""
    copy: Array = np.ndarray(array.shape, array.dtype, aligned(array.nbytes, 5 * next(_turns)))
    copy[...] = array
    return copy


def with_room(allocate: Callable[..., Result], *arguments: Any) -> Result:
    """Call what allocates memory, and if there is too little, again without the idle blocks."""
    try:
        return allocate(*arguments)
    except MemoryError:
        give_back()
    return allocate(*arguments)


def give_back() -> None:
    """Free the blocks that nothing uses."""
    global _idle_bytes
    with RUNNING:
        _take_returned()
        for blocks in _idle.values():
            blocks.clear()
        _idle_bytes = 0


def _take_returned() -> None:
    """Wherever Ctrl-C cuts this or a loan short, a block is at worst freed, or counted as idle when it is not."""
    global _idle_bytes
    while _returned:
        if loan := _lent.pop(id(_returned[0]), None):
            _idle_bytes += len(loan[1])
            _idle[len(loan[1])].append(loan[1])
        _returned.popleft()


def recycled(size: int, spare: int = 0) -> Array:
    """At least this many bytes, which are lent until the last view of them is gone. The caller holds `RUNNING`.

    Where sizes vary, a block may have `spare` bytes more. A new one has half of them, which cost nothing until used.
    """
    global _idle_bytes
    _take_returned()
    if spare:
        fitting = [own for own, blocks in _idle.items() if blocks and size <= own <= size + spare]
        size = min(fitting, default=size + spare // 2)
    step = 1 << max(size.bit_length() - 4, 0)
    size = -(-size // step) * step  # eight sizes in each octave
    if blocks := _idle.get(size):
        block = blocks.pop()
        _idle_bytes -= size
        if _idle_bytes > _MOST_IDLE_BYTES:
            give_back()
    else:
        # A container's limit kills rather than refuses, so room is made first. A size that recurs makes less, since
        # two large ones in a loop would free each other for ever.
        if _idle_bytes + size * (blocks is None) > _MOST_IDLE_BYTES:
            give_back()
        _idle.setdefault(size, [])
        # Blocks start at different places in their pages, so that streams do not share cache sets.
        block = aligned(size, 5 * next(_turns)).data
    # NumPy's views refer to the last array in their chain of bases, which over a memoryview is this one.
    lease = np.frombuffer(block, np.uint8)
    watcher = weakref.ref(lease, _returned.append)
    _lent[id(watcher)] = watcher, block
    return lease
