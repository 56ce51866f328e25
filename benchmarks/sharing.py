"""Count how the real models' programs would be shared among many threads, on a machine that need not have them.

Each step's work is the compiler's rough count of cycles. The speed-up that follows ignores memory and waiting.
"""

import argparse
from collections.abc import Iterator
from typing import Any

import shapetensor as st
from shapetensor.compiler.ir import Loop
from shapetensor.devices.cpu import backend
from shapetensor.devices.cpu.kernels.control import cycles_of
from shapetensor.devices.cpu.passes.bands import Band

from .libraries.ours import Library
from .report import table
from .row import RUNNERS
from .suites import select

_LARGE = 500_000  # cycles, which is a few microseconds for each of 64 threads


class _Planned(BaseException):
    """Ends a call once its program is planned."""


def _shares(steps: Any, emitted: Any, rounds: int = 1) -> Iterator[tuple[float, int]]:
    """The cycles and the chunks of each step."""
    for step in steps:
        if isinstance(step, Band):
            yield rounds * sum(cycles for cycles, _ in _shares(step.members, {})), step.cut.tasks
        elif isinstance(step, Loop):
            yield from _shares(step.steps, emitted, rounds * (step.rounds or 1))
        else:
            yield rounds * cycles_of(step), emitted[step].chunks if step in emitted else 1


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.sharing", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["train/", "serve/"])
    parser.add_argument("--threads", type=int, default=64)
    options = parser.parse_args()
    st.set_threads(threads := options.threads)
    lowered = backend._lowered

    def stop(graph: Any, *others: Any, written: Any) -> Any:
        if not graph.specialize:
            return lowered(graph, *others, written)
        raise _Planned(*lowered(graph, *others, id)[1:3])

    backend._lowered = stop
    lines = [["Program", "Serial share", "In too few chunks", "Speed-up"]]
    for row in select(options.patterns, None):
        try:
            getattr(Library(RUNNERS["jit"], "cpu"), row.builder)(row.arrays(), **row.settings).call()
        except _Planned as planned:
            found = list(_shares(*planned.args))
        total = sum(cycles for cycles, _ in found)
        times = [cycles * -(-chunks // threads) / chunks for cycles, chunks in found]
        serial = sum(cycles for cycles, chunks in found if chunks == 1)
        few = sum(cycles for cycles, chunks in found if cycles >= _LARGE and chunks < threads)
        lines.append([row.name, f"{serial / total:.2%}", f"{few / total:.0%}", f"{total / sum(times):.1f}"])
    print(table(lines))


if __name__ == "__main__":
    main()
