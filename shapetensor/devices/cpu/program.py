"""A compiled plan, which runs in one native call."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

from ...compiler.ir import Buffer, Call, Kernel, Loop, Plan, Step
from ...compiler.listing import describe
from ...graph.answers import CALLBACK
from ...primitives.values import Array
from ...shapes.varying import Example, assumed
from ..table import Slots
from ..turns import Claim
from .kernels.control import cycles_of
from .kernels.frame import Emitted
from .linker import Linker
from .passes.bands import Band
from .runner import LongRuns, runner
from .runtime.dispatcher import dispatcher
from .runtime.native import Compiled
from .runtime.pages import ask_for_huge_pages
from .runtime.threads import POOL
from .steady_results import SteadyResults
from .stopwatch import Stopwatch

_LONG = 1 << 18  # cycles, beside which taking a turn costs little
_BEYOND_CACHE = 64 << 20  # bytes


class CpuProgram:
    """`steps` are the plan's, with some of its `bands` in place of their members. The others are inside loops."""

    def __init__(
        self,
        plan: Plan,
        steps: Sequence[Step | Band],
        emitted: Mapping[Kernel | Loop, Emitted],
        bands: Sequence[Band],
        code: Mapping[str, Compiled],
        example: Example | None,
    ) -> None:
        self.plan, self._bands, self._example = plan, bands, example
        self._linker = linker = Linker(Slots(plan), emitted, code, has_sizes=example is not None)
        for buffer in plan.constants:
            linker.point(buffer, buffer.array)
        self._states: Sequence[Any] = ()
        self._steps, self._is_parallel = (
            steps,
            bool(bands) or any(assumed(one.chunks, 2) > 1 for one in emitted.values()),
        )
        self._long_runs = LongRuns() if example or _is_long(plan.steps) else None
        self.link(None)
        self._steady = None
        if plan.steady:
            read = {buffer for step in plan.steps for buffer in step.reads()}
            self._steady = SteadyResults(plan.steady, read, partial(_run_alone, linker, {}))
            if not plan.states:
                self.bind(())

    def link(self, stopwatch: Stopwatch | None) -> None:
        """Set `run`, or `at` where sizes vary. With a stopwatch it reads the clock after each step."""
        linker, start = self._linker, self._linker.program(self._steps, stopwatch)
        run_of = partial(
            runner,
            table=linker.table,
            long_runs=self._long_runs,
            is_parallel=self._is_parallel,
            calls_python=linker.calls_python,
            varies=bool(self._example),
        )
        if self._example:
            self.at = linker.sizing.finish(self._example, self.plan, start, run_of)
        else:
            self.run = run_of(self.plan, start)

    @property
    def remembers(self) -> bool:
        return self._steady is not None

    def describe(self) -> str:
        return describe(self.plan, {band.members[0]: _heading(band) for band in self._bands})

    def bind(self, states: Sequence[Any], claim: Claim | None = None) -> None:
        if not self._states and (streamed := _streamed_weights(self.plan)):
            ask_for_huge_pages(array for buffer, array in zip(self.plan.states, states) if buffer in streamed)
        self._states = list(states)
        for buffer, array in zip(self.plan.states, states, strict=True):
            self._linker.point(buffer, array)
        steady = self._steady.arrays(dict(zip(self.plan.states, states))) if self._steady else {}
        for buffer, array in steady.items():
            self._linker.point(buffer, array)
        if self._long_runs:
            self._long_runs.claim, self._long_runs.reads = claim, (self._states, steady)


def _streamed_weights(plan: Plan) -> set[Buffer]:
    """The states that are read once a run, as in decoding, if there are so many that their pages limit its speed."""
    if sum(buffer.bytes for buffer in plan.states) < _BEYOND_CACHE:
        return set()
    sums = (step for step in plan.steps if isinstance(step, Kernel) and any(step.reduced) and not step.tiled)
    written = {buffer.alias or buffer for step in plan.steps for buffer in step.writes()}
    found = {buffer for step in sums for buffer in step.reads()}.intersection(plan.states) - written
    return found if sum(buffer.bytes for buffer in found) >= _BEYOND_CACHE else set()


def _is_long(steps: Sequence[Step]) -> bool:
    """Whether a run may take so long that others should not wait for it."""
    return any(cycles >= _LONG for cycles in accumulate(map(_cycles, steps)))


def _cycles(step: Step) -> float:
    if isinstance(step, Loop):
        return _LONG if step.rounds is None else step.rounds * sum(map(_cycles, step.steps))
    if isinstance(step, Call):
        return _LONG if step.primitive.name == CALLBACK else 10 * sum(buffer.size for buffer in step.reads())
    return cycles_of(step)


def _run_alone(linker: Linker, programs: dict[Kernel, Any], kernel: Kernel, arrays: dict[Buffer, Array]) -> None:
    for buffer, array in arrays.items():
        linker.point(buffer, array)
    if kernel not in programs:
        programs[kernel] = linker.program([kernel])
    dispatcher().run(programs[kernel], (linker.table, POOL.scratch))


def _heading(band: Band) -> str:
    if isinstance(band.members[0], Loop):
        return f"the next step runs in {band.cut.tasks} slices, each through all its rounds"
    return f"the next {len(band.members)} steps run together, in {band.cut.tasks} slices"
