"""Timing a step as it really runs, and giving each stretch of that time to its origin."""

import gc
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from time import perf_counter
from typing import Any, ParamSpec

from ..compiler.attribution import arithmetic_in
from ..compiler.ir import Buffer, Costs, Loop, Step
from ..devices.backend import DeviceError, Program
from ..devices.cpu.program import CpuProgram
from ..devices.cpu.stopwatch import Stopwatch
from ..devices.evaluation import compiled
from ..graph.graph import Graph
from ..graph.tracer import CONTEXT, JitError, trace_in_progress
from ..primitives.observers import Proceed, runs_as_written
from ..primitives.values import Tracked, Value, is_symbolic
from ..tensor.containers import flatten, outside_holders
from ..tensor.origins import Origin, Timeline
from ..tensor.state import Cell, write
from ..tensor.tensor import Tensor
from ..transforms.tracing.decorator import Cache
from .profiles import Profile, Stretch

P = ParamSpec("P")

_MOST_WARM_UPS = 4
_FEWEST_RUNS, _MOST_RUNS, _ENOUGH_SECONDS = 3, 25, 1.0

_Shares = dict[Origin | None, float]


class _Profiler(Timeline):
    """It compiles programs of its own, which differ from the usual ones only in reading the clock.

    Its own work is no part of a run: the clock is stopped for that.
    """

    follows_kernels = True

    def __init__(self) -> None:
        self.stretches: list[Stretch] = []
        self.compilations = self.temporary_bytes = 0
        self._written: dict[int, tuple[Cell, Value]] = {}
        self._since: float | None = None
        self._caches: dict[Any, Cache] = {}
        self._programs: dict[Hashable, Program] = {}
        self._is_own = False  # whether a program that is compiled outside any trace is this profiler's
        super().__init__()

    def stop(self) -> None:
        if self._since is not None:
            self.stretches.append(Stretch(self.current, perf_counter() - self._since))
            self._since = None

    def start(self) -> None:
        self._since = perf_counter()

    def timed(self, proceed: Proceed) -> Any:
        self.start()
        try:
            return proceed()
        finally:
            self.stop()

    def _aside(self, proceed: Proceed) -> Any:
        self.stop()
        try:
            return proceed()
        finally:
            self.start()

    def operation(self, proceed: Proceed, name: str, arguments: Sequence[Any]) -> Any:
        if self.is_inside:
            return proceed()
        return self._aside(partial(super().operation, partial(self.timed, proceed), name, arguments))

    def transform(self, proceed: Proceed, name: str) -> Any:
        return self._aside(partial(super().transform, partial(self.timed, proceed), name))

    def layer(self, proceed: Proceed, module: Any, method: str) -> Any:
        return self._aside(partial(super().layer, partial(self.timed, proceed), module, method))

    def pullback(self, proceed: Proceed, entry: Tracked, walk: Any) -> Any:
        if self.is_inside:
            return proceed()
        return self._aside(partial(super().pullback, partial(self.timed, proceed), entry, walk))

    def writing(self, proceed: Proceed, cells: Sequence[Any], values: Sequence[Value]) -> Any:
        tracer, CONTEXT.capture = CONTEXT.capture, None
        try:
            new = [cell for cell in cells if id(cell) not in self._written and not is_symbolic(cell._stored)]
            self._written.update((id(cell), (cell, cell.read())) for cell in new)
        finally:
            CONTEXT.capture = tracer
        return proceed()

    def undo(self) -> None:
        """Give all the cells that the runs have changed their first values."""
        write(list(self._written.values()))

    def jitted(self, proceed: Proceed, function: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        def own() -> Cache:
            """One for each set of sizes, so that none sees them vary: the work of a program is then a number."""
            parts = flatten((arguments, options), outside_holders)
            key = id(function), *(part.item.sizes for part in parts if isinstance(part.item, Tensor))
            return self._caches.get(key) or self._caches.setdefault(key, Cache(function))

        return self._owning(partial(self._aside(own).call, arguments, options))

    def program(self, proceed: Proceed, graph: Graph) -> Any:
        structure, leaves = graph.structure()

        def own() -> Program:
            key = structure, *(self.origin_at(node.serial) for node in graph.nodes() if node.primitive)
            if key not in self._programs:
                copy = self.within(None, partial(replace(graph, inputs=leaves).copied, [x.strides for x in leaves]))
                self._programs[key] = self._owning(partial(compiled, copy))
            return self._programs[key]

        return proceed() if trace_in_progress() else (self._aside(own), leaves)

    def _owning(self, proceed: Proceed) -> Any:
        outer, self._is_own = self._is_own, True
        try:
            return proceed()
        finally:
            self._is_own = outer

    def compilation(self, proceed: Proceed, graph: Graph) -> Any:
        self.compilations += 1
        program = self.within(None, proceed)
        if not isinstance(program, CpuProgram):
            raise DeviceError("profile times only the CPU: on a GPU use NVIDIA's Nsight Systems")
        if self._is_own and not trace_in_progress():
            self._instrument(program, graph)
        return program

    def _instrument(self, program: CpuProgram, graph: Graph) -> None:
        work = Counter[Origin | None]()
        for node, operations in arithmetic_in(graph.nodes()):
            work[self.origin_at(node.serial)] += operations
        counts = [Stretch(origin, 0, operations) for origin, operations in work.items() if operations]
        steps = program.plan.steps
        shares, sizes = self._shares(steps), _sizes(steps)
        program.link(stopwatch := Stopwatch())
        run = program.run

        def timed_run(*arrays: Any) -> Sequence[Any]:
            self._aside(stopwatch.reset)
            first, found = len(self.stretches), list[Stretch]()
            results = run(*arrays)
            self.stop()
            whole = Stretch(self.current, sum(one.seconds for one in self.stretches[first:]))  # with any callback's
            del self.stretches[first:]
            for step, seconds in stopwatch.laps():
                own = shares.get(step) or {whole.origin: 1.0}
                found += (Stretch(one, seconds * part, 0, sizes.get(step, 0) * part) for one, part in own.items())
            rest = max(whole.seconds - sum(one.seconds for one in found), 0)
            self.stretches += (*found, *counts, whole._replace(seconds=rest))
            self.temporary_bytes = max(self.temporary_bytes, program.plan.arena_bytes)
            self.start()
            return results

        program.run = timed_run

    def _shares(self, steps: Sequence[Step]) -> dict[Any, _Shares]:
        """What part of each step is for each origin. A copy that the compiler put in is for what reads it."""
        shares: dict[Any, _Shares] = {}
        readers: dict[Buffer, _Shares] = {}
        for step in reversed(steps):
            costs = Counter[Origin | None]()
            for serial, cost in _costs(step):
                costs[self.origin_at(serial)] += cost
            del costs[None]
            own = {origin: cost / total for origin, cost in costs.items() if (total := costs.total())}
            shares[step] = own or next(filter(None, map(readers.get, step.writes())), {})
            readers.update(dict.fromkeys(step.reads(), shares[step]))
        return shares


def _costs(step: Step) -> Costs:
    """A loop's time is shared as the cost of one round is."""
    return (isinstance(step, Loop) and tuple(chain.from_iterable(map(_costs, step.steps)))) or step.nodes


def _sizes(steps: Sequence[Step]) -> dict[Any, int]:
    """The bytes of the buffers that each step is the last to write."""
    sizes = Counter[Step]()
    for buffer, writer in {buffer: step for step in steps for buffer in step.writes()}.items():
        sizes[writer] += buffer.bytes
    return sizes


def profile(step: Callable[P, object], /, *arguments: P.args, **options: P.kwargs) -> Profile:
    """Run a function or a module, jitted or not, a few times, and tell where the time of a typical run goes, by layer.

    Parameters, buffers, optimizers and the generator are then as they were before.

    >>> model = nn.Sequential(nn.Linear(256, 256), nn.ReLU())
    >>> found = st.profile(st.jit(model), dev.ones((256, 256)))
    >>> next(row.operations for row in found.rows if row.layer == "0") == 256 * 256 * (2 * 256 + 1)
    True
    """
    if not callable(step):
        raise TypeError(f"profile takes a function and then its arguments, not {type(step).__name__}")
    if CONTEXT.capture is not None:
        raise JitError("profile cannot run inside jit, vmap or a loop: give it the jitted function instead")
    if runs_as_written():
        raise RuntimeError("profile times a step as it really runs: call it outside debug.eager, nans and watch")
    profiler, runs = _Profiler(), list[list[Stretch]]()

    def run() -> list[Stretch]:
        profiler.stretches, profiler.compilations = [], 0
        profiler.timed(partial(step, *arguments, **options))
        return profiler.stretches

    collects = gc.isenabled()
    try:
        with profiler:
            for _ in range(_MOST_WARM_UPS):
                run()
                if not profiler.compilations:
                    break
            gc.disable()  # a collection would be mostly of the profiler's objects
            end = perf_counter() + _ENOUGH_SECONDS
            while len(runs) < _FEWEST_RUNS or (len(runs) < _MOST_RUNS and perf_counter() < end):
                runs.append(run())
    finally:
        if collects:
            gc.enable()
        profiler.undo()
    runs.sort(key=lambda stretches: sum(one.seconds for one in stretches))
    return Profile(runs[len(runs) // 2], profiler.temporary_bytes)
