"""A compiled plan, which runs in one native call."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from ...compiler.ir import Buffer, Kernel, Loop, Plan, Step
from ...compiler.listing import describe
from ...primitives.values import Array
from ...shapes.varying import Example, assumed
from ..table import Slots
from .kernels.frame import Emitted
from .linker import Linker
from .passes.bands import Band
from .runner import runner
from .runtime.dispatcher import dispatcher
from .sizing import Run
from .steady_results import SteadyResults
from .stopwatch import Stopwatch
from .target import Target


class CpuProgram:
    """`steps` are the plan's, with some of its `bands` in place of their members. The others are inside loops."""

    def __init__(
        self,
        plan: Plan,
        steps: Sequence[Step | Band],
        emitted: Mapping[Kernel | Loop, Emitted],
        bands: Sequence[Band],
        target: Target,
        example: Example | None,
    ) -> None:
        self.plan, self._bands, self._example = plan, bands, example
        self._linker = linker = Linker(Slots(plan), emitted, target, has_sizes=example is not None)
        for buffer in plan.constants:
            linker.point(buffer, buffer.array)
        self._states: Sequence[Any] = ()
        self._steps, self._is_parallel = (
            steps,
            bool(bands) or any(assumed(one.chunks, 2) > 1 for one in emitted.values()),
        )
        self.link(None)
        self._steady = None
        if plan.steady:
            read = {buffer for step in plan.steps for buffer in step.reads()}
            self._steady = SteadyResults(plan.steady, read, partial(_run_alone, linker, {}))
            if not plan.states:
                self.bind(())

    def link(self, stopwatch: Stopwatch | None) -> None:
        """Set `run`, or `at` where sizes vary. With a stopwatch it reads the clock after each step."""
        linker, is_parallel = self._linker, self._is_parallel
        words = linker.program(self._steps, stopwatch)

        def run_of(plan: Plan) -> Run:
            return runner(plan, linker.table, words, is_parallel, bool(linker.callbacks))

        if self._example:
            self.at = linker.sizing.finish(self._example, self.plan, run_of)
        else:
            self.run = run_of(self.plan)

    @property
    def remembers(self) -> bool:
        return self._steady is not None

    def describe(self) -> str:
        return describe(self.plan, {band.members[0]: _heading(band) for band in self._bands})

    def bind(self, states: Sequence[Any]) -> None:
        self._states = list(states)
        for buffer, array in zip(self.plan.states, states, strict=True):
            self._linker.point(buffer, array)
        if self._steady:
            for buffer, array in self._steady.arrays(dict(zip(self.plan.states, states))).items():
                self._linker.point(buffer, array)


def _run_alone(linker: Linker, programs: dict[Kernel, Any], kernel: Kernel, arrays: dict[Buffer, Array]) -> None:
    for buffer, array in arrays.items():
        linker.point(buffer, array)
    if kernel not in programs:
        programs[kernel] = linker.program([kernel])
    dispatcher().run(programs[kernel], ())


def _heading(band: Band) -> str:
    if isinstance(band.members[0], Loop):
        return f"the next step runs in {band.cut.tasks} slices, each through all its rounds"
    return f"the next {len(band.members)} steps run together, in {band.cut.tasks} slices"
