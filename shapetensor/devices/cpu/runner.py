"""The Python around each run of a program: memory for its results, the native call, its calls back, and errors."""

import ctypes
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from ...compiler.ir import Buffer, Call, Plan, View, span
from ...compiler.loop_nests import is_row_major
from ...primitives.generated import generated
from ...primitives.indexing import out_of_range  # noqa: F401 (for `_RUN`)
from ...primitives.quiet import QUIET
from ...primitives.values import Array
from ..table import AXIS_SIZE, FAILED, WILD_INDEX  # noqa: F401 (for `_RUN`)
from ..turns import Claim, in_turn
from .kernels.control import Pause
from .runtime.allocator import RECYCLED_FROM, aligned, recycled
from .runtime.dispatcher import dispatcher
from .runtime.threads import POOL

# The slot of a table that a buffer is found through, and the bytes from that address.
Place: TypeAlias = Callable[[Buffer], tuple[int, int]]

# Short programs run one at a time, so those with few temporaries can all use this, unless they call Python.
_SMALL_ARENA = aligned(1 << 20)
_SPARE_BYTES = 1 << 28  # so that one arena serves all sizes, and only a record touches new pages

# It is written out for the numbers of inputs and results, since loops over them would add a tenth to a small step.
_RUN = """
def bind(native, shared_table, words, is_parallel, is_apart, arena_bytes, spare, makers, viewers):
    [{makers}] = makers
    def run({inputs}):
        if is_parallel and POOL.started < POOL.threads:
            POOL.start_workers()
        {making}
        table = shared_table.copy() if is_apart else shared_table
        arena = recycled(arena_bytes, spare) if arena_bytes else _SMALL_ARENA
        native(words, (table, POOL.scratch, arena, {inputs}{results}))
        del arena  # which an error's traceback would keep
        if table[FAILED]:
            raise out_of_range(table.item(WILD_INDEX), table.item(AXIS_SIZE))
        return [{outputs}]
    return run
"""


class LongRuns:
    """Runs a program as a turn, if it has a `claim`. It keeps what that `reads`, since others may bind it anew."""

    claim: Claim | None = None
    reads: object = None

    def __call__(self, words: ctypes.c_void_p, arrays: tuple[Array, ...]) -> None:
        if self.claim is None or threading.active_count() == POOL.started:  # with no other thread, it saves 5 µs
            dispatcher().run(words, arrays)
        else:
            _kept = self.reads, POOL.in_use
            in_turn(self.claim, dispatcher().run, words, (arrays[0], recycled(POOL.scratch_size), *arrays[2:]))


def runner(
    plan: Plan,
    address: int,
    *,
    table: Array,
    long_runs: LongRuns | None,
    is_parallel: bool,
    calls_python: bool,
    varies: bool,
) -> Callable[..., Sequence[Any]]:
    """A program's `run`. It holds only addresses, so whoever keeps it must keep the program too."""
    results = plan.results
    views = [[view for view in plan.outputs if view.buffer is buffer] for buffer in results]
    numbers = [results.index(view.buffer) for view in plan.outputs]
    outputs = [
        f"result_{number}" if view is views[number][0] and _is_whole(view) else f"viewers[{index}](result_{number})"
        for index, (view, number) in enumerate(zip(plan.outputs, numbers))
    ]
    is_apart = calls_python or long_runs is not None  # another run may begin before this one ends
    arena_bytes = plan.arena_bytes if is_apart or plan.arena_bytes > _SMALL_ARENA.size else 0
    makers, viewers = [_maker(*pair, varies) for pair in zip(results, views)], list(map(_viewer, plan.outputs))
    bind = _binder(len(plan.inputs), len(results), ", ".join(outputs))
    native, words = long_runs or dispatcher().run, ctypes.c_void_p(address)
    return bind(native, table, words, is_parallel, is_apart, arena_bytes, _SPARE_BYTES * varies, makers, viewers)


def _binder(inputs: int, results: int, outputs: str) -> Callable[..., Callable[..., Sequence[Any]]]:
    text = _RUN.format(
        inputs="".join(f"input_{number}, " for number in range(inputs)),
        results="".join(f"result_{number}, " for number in range(results)),
        makers="".join(f"make_{number}, " for number in range(results)),
        making="; ".join(f"result_{number} = make_{number}()" for number in range(results)),
        outputs=outputs,
    )
    return generated("program", text, globals())


def callback(call: Call | Pause, place: Place) -> Callable[[int], None]:
    """What runs an external primitive, given the address of the table that its buffers are found through."""
    kernel: Callable[..., Any] = tuple
    operands = results = list[Callable[[int], Array]]()
    if isinstance(call, Call):
        kernel = partial(call.primitive.kernel, **call.params)
        operands, results = ([_finder(view, place) for view in views] for views in (call.operands, call.results))

    def run(address: int) -> None:
        found = QUIET.copy().run(kernel, *[find(address) for find in operands])
        for find, array in zip(results, found if type(found) is tuple else [found], strict=True):
            find(address)[...] = array

    return run


def _finder(view: View, place: Place) -> Callable[[int], Array]:
    """What gives a view of memory that a table points to, for as long as that run lasts."""
    if 0 in view.shape:
        return lambda _: np.empty(view.shape, view.buffer.dtype)
    size, (before, length) = view.buffer.dtype.itemsize, span(view.shape, view.strides)
    (slot, offset), word = place(view.buffer), ctypes.c_int64.from_address
    memory, start = (ctypes.c_char * (length * size)).from_address, offset + (view.offset - before) * size
    viewer = _viewer(view._replace(offset=before))
    return lambda table: viewer(memory(word(table + 8 * slot).value + start))


def _is_whole(view: View) -> bool:
    return not view.offset and view.buffer.size == np.prod(view.shape) and is_row_major(view)


def _maker(buffer: Buffer, views: list[View], varies: bool) -> Callable[[], Array]:
    """What allocates a result's buffer: in its first view's shape, where that is all of it."""
    shape = views[0].shape if _is_whole(views[0]) else (buffer.size,)
    if buffer.bytes < RECYCLED_FROM:
        return partial(np.empty, shape, buffer.dtype)
    size = buffer.bytes
    return lambda: np.ndarray(shape, buffer.dtype, recycled(size, size * varies))


def _viewer(view: View) -> Callable[[Any], Array]:
    """What makes this view of a block of memory."""
    shape, dtype = view.shape, view.buffer.dtype
    offset, strides = view.offset * dtype.itemsize, tuple(stride * dtype.itemsize for stride in view.strides)
    return lambda memory: np.ndarray(shape, dtype, memory, offset, strides)
