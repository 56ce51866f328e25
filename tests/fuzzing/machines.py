"""What a program runs on: a number of threads, a width of vectors, and often caches of a toy's size.

Bands, blocks of terms, streamed stores and their like begin at sizes that would make the fuzzer slow. With the
thresholds lowered, small programs take the same paths.
"""

import random
import sys
from contextlib import ExitStack, contextmanager
from typing import NamedTuple
from unittest.mock import patch

import shapetensor as st
from shapetensor.devices import evaluation
from shapetensor.devices.cpu import CPU
from shapetensor.devices.cpu.runtime.allocator import aligned
from shapetensor.devices.cpu.target import Target, host
from shapetensor.graph import tracer
from shapetensor.primitives.values import LARGE

# Each is lowered or not by a draw of its own, since one path may hide another.
_LOWERED = {
    "compiler.loops": {"_MANY_ROWS": 3, "_LONG_ROW": 8, "_BEYOND_NEAREST_CACHE": 64},
    "compiler.stages": {"_WORTH_SHARING": 256, "_BEYOND_CACHE": 4096, "_CACHED_PART": 64},
    "compiler.recomputation": {"LARGE": 16, "_LONG_WAIT": 64},
    "compiler.schedule": {"_LARGE_STATE": 16},
    "compiler.expand.convolutions": {"_FEW_CHANNELS": 8, "_MANY_CHANNELS": 1, "_MOST_GROWTH": 100},
    "compiler.expand.norms": {"_FEWEST_PLACES": 2, "_PART_BYTES": 256},
    "compiler.storage": {"LARGE": 16},
    "devices.cpu.backend": {"_RESIDENT_FROM": 2},
    "devices.cpu.kernels.product_blocks": {
        "_PACKED_BYTES": 4096,
        "_MOST_TERMS": 12,
        "_STRIP": 18,
        "_COLLIDING": 64,
        "NEAR_ROWS_BYTES": 64,
    },
    "devices.cpu.kernels.lookahead": {"_CACHED_BYTES": 0, "_DISTANT_BYTES": 16, "_FEW_TILES": 2},
    "devices.cpu.kernels.products": {"WORTH_ERRANDS": 1},
    "devices.cpu.kernels.chunks": {"_CHUNK_CYCLES": 4},
    "devices.cpu.kernels.columns": {"_NARROWEST_BLOCK": 16, "_WIDEST_BLOCK": 64},
    "devices.cpu.kernels.stencils": {"_MOST_SUMS": 6, "_MOST_TAPS": 3, "_LONGEST_CHAIN": 8, "_LONG_FORMULA": 8},
    "devices.cpu.kernels.streams": {"_MUCH_WORK": 1024, "_BEYOND_CACHE": 256, "_MANY_ROWS": 1, "_WORTH_LANES": 0},
    "devices.cpu.kernels.lanes": {"_SHORTEST_RUN": 1, "_ALIASING": 3},
    "devices.cpu.kernels.transposes": {"_SIDE": 16, "_SHORTEST": 2},
    "devices.cpu.passes.bands": {
        "_WORTH_STARTING": 16,
        "_CACHED_BYTES": 2048,
        "_MOST_INNER_BYTES": 4096,
        "_SMALLEST_SLICE_BYTES": 64,
        "_MOST_OVERHEAD": float("inf"),
    },
    "devices.cpu.passes.foresight": {"_SHORTEST": 1, "_CACHED_BYTES": 64, "_WORK_PER_BYTE": 1},
    "devices.cpu.passes.cache_bypass": {"_STREAMED_FROM": 64},
    "devices.cpu.passes.operand_copies": {"_WORTH_COPYING": 16, "FAR_ROWS_BYTES": 32},
    "compiler.control": {"_ALTERNATE_FROM": 8, "_SHORT_ROW": 2},
    "compiler.simplification": {"_LONG_ROW": 3},
    "compiler.lookups": {"_LARGE_TABLE": 8, "_WIDE_ROW": 1, "_MANY": 3},
    "compiler.contractions": {"_TALL": 2},
    "devices.cpu.kernels.control": {"_MOST_INLINE": 8, "_MOST_UNROLLED": 8, "_LARGEST_VARIABLE": 8, "_PATIENCE": 100},
    "devices.cpu.passes.courses": {
        "_NEAREST_BYTES": 64,
        "_FEWEST_ROWS": 1,
        "_STREAMED_ROWS": 1,
        "_MOST_REPEATED": float("inf"),
    },
    "devices.cpu.passes.invariants": {"NEAR_ROWS_BYTES": 8},
    "devices.cpu.passes.masked_keys": {"_BLOCK": 3, "_KEYS_PER_QUERY": 1},
    "compiler.borrowed_states": {"_WORTH_BORROWING": 0},
    "devices.cpu.passes.steady_work": {"_WORTH_KEEPING": 1},
    "compiler.expand.winograd": {
        "_FEWEST_CHANNELS": 1,
        "_BLOCK": 8,
        "_RUN": 2,
        "_CACHED": 64,
        "_cycles": lambda tiling, batch, *channels: -(tiling.side * batch * sum(tiling.outputs) % 7),
    },
}
_PROCESSORS = {"haswell": "+avx2,+fma,+f16c", "x86-64": "+sse2"}


class Machine(NamedTuple):
    """`lowered` names modules whose thresholds are lowered. Eager work is compiled from `large` elements on."""

    threads: int = 2
    processor: str | None = None
    lowered: tuple = ()
    large: float = LARGE

    @contextmanager
    def in_use(self):
        with ExitStack() as stack:
            stack.callback(st.set_threads, st.thread_count())
            st.set_threads(self.threads)
            if self.processor and "+avx2" in host().features:
                target = Target(host().triple, self.processor, _PROCESSORS[self.processor])
                stack.enter_context(patch.object(CPU, "target", target))
            for name, module in list(sys.modules.items()):
                if name.startswith("shapetensor.") and "LARGE" in vars(module):
                    stack.enter_context(patch.object(module, "LARGE", self.large))
            for name in self.lowered:
                stack.enter_context(patch.multiple(f"shapetensor.{name}", **_LOWERED[name]))
            memory = {"recycled": _poisoned, "RECYCLED_FROM": 0, "_SMALL_ARENA": aligned(0)}
            stack.enter_context(patch.multiple("shapetensor.devices.cpu.runner", **memory))
            stack.callback(_forget_programs)
            _forget_programs()
            yield


def _poisoned(size, spare=0):
    """Memory in which whatever is read before it is written is NaN."""
    block = aligned(size)
    block[:] = 255
    return block


def _forget_programs():
    for cached in (evaluation._programs, tracer.slot):
        cached.cache_clear()


def drawn_machine(seed, *, small_tiles=False):
    """Only with `small_tiles` may any convolution take Winograd's form, whose errors the oracle does not bound."""
    rng = random.Random(f"machine {seed}")
    share = rng.choice([0, 0.5, 0.8, 0.8])
    return Machine(
        rng.choice([1, 2, 2, 3, 64 if seed % 4 == 0 else 8]),
        rng.choice([None, None, None, None, "haswell", "haswell", "x86-64"]),
        tuple(
            name for name in _LOWERED if rng.random() < share and (small_tiles or name != "compiler.expand.winograd")
        ),
        rng.choice([LARGE] * 18 + [256, 4096]),
    )
