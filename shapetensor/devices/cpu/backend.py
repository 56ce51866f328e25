"""The CPU backend: the passes that follow the compiler's, in order."""

import gc
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from ...compiler.contractions import operands_of
from ...compiler.ir import Kernel, Loop, Plan, Role, Step
from ...compiler.memory import Work, plan_arena
from ...compiler.plan import plan
from ...compiler.verifier import verify_steps
from ...graph.graph import Graph
from ...shapes.varying import Varying, larger
from ..backend import Program
from ..turns import RUNNING
from .kept_plans import kept
from .kernels.batches import batch_steps
from .kernels.control import emit_loop, is_tiny
from .kernels.frame import Emitted, Routine
from .kernels.lookahead import is_large
from .kernels.product_blocks import is_cached
from .kernels.routines import Emitter
from .kernels.running_totals import scan_kernel
from .passes.bands import Band, in_bands
from .passes.cache_bypass import mark_streamed
from .passes.courses import in_courses
from .passes.foresight import give_errands
from .passes.invariants import hoisted, packed
from .passes.masked_keys import up_to_last_seen
from .passes.operand_copies import straightened
from .passes.steady_work import set_apart
from .program import CpuProgram
from .runtime.dispatcher import dispatcher, routines as dispatcher_routines
from .runtime.native import Compilation
from .runtime.threads import thread_count
from .target import Target, host

_RESIDENT_FROM = 8  # products with one operand, as in a recurrent layer


class CpuBackend:
    """Compiles for the processor that this runs on, unless `target` is set to one with fewer features."""

    target: Target | None = None

    def compile(self, graph: Graph) -> Program:
        target, threads, collects = self.target or host(), thread_count(), gc.isenabled()
        try:
            gc.disable()  # the passes make many objects and hardly a cycle
            with RUNNING, Compilation(target, threads) as compilation:
                if target == host() and not dispatcher.cache_info().currsize:
                    compilation.add(dispatcher_routines(target))
                lowered = kept(partial(_lowered, written=compilation.add), graph, target, threads)
                compilation.add(one.routine for one in lowered[2].values())
                return CpuProgram(*lowered, compilation.finish(), graph.example)
        finally:
            if collects:
                gc.enable()


CPU = CpuBackend()


def _lowered(
    graph: Graph, target: Target, threads: int, written: Callable[[Iterable[Routine]], None]
) -> tuple[Plan, list[Step | Band], dict[Kernel | Loop, Emitted], list[Band]]:
    """All that a program is linked from. The cache keeps it, so it may depend on nothing but the first arguments.

    Routines are `written` as they come, so that LLVM can begin.
    """
    planned = plan(up_to_last_seen(graph), target.vector_bytes // 4)
    passes = _Passes(target, threads, written, large := is_large(planned))
    rest = list(passes.prepared(planned.steps))
    steady, rest = set_apart(rest, target) if graph.specialize else ([], rest)
    steps = passes.arranged(rest)
    if steps != planned.steps or passes.bodies:
        planned = replace(planned, steps=_members(steps), arena_bytes=plan_arena(steps), steady=steady)
    emitter = Emitter(target, graph.specialize, large)
    for step in [*steady, *steps]:
        passes.emit(step, emitter, threads)
    give_errands(steps, passes.emitted, threads)
    return planned, steps, passes.emitted, passes.bands


class _Passes:
    """Each works on a list of steps, and on the bodies of the loops among them."""

    def __init__(self, target: Target, threads: int, written: Callable[[Iterable[Routine]], None], large: bool) -> None:
        self._target, self._threads, self._written = target, threads, written
        self._in_loops = Emitter(target, True, large)
        self._resident: set[Step] = set()
        self.bodies: dict[Loop, Sequence[Step | Band]] = {}
        self.bands: list[Band] = []
        self.emitted: dict[Kernel | Loop, Emitted] = {}

    def prepared(self, steps: Sequence[Step]) -> Iterator[Step]:
        """The steps, with the copies that lay out their operands."""
        for step in straightened(steps):
            if isinstance(step, Loop):
                step.steps = list(packed(list(self.prepared(step.steps)), self._target))
                yield from hoisted(step)
                for kernel in step.steps:
                    if isinstance(kernel, Kernel):
                        kernel.unrolled = is_tiny(kernel)
            yield step

    def arranged(self, steps: Sequence[Step], *, is_body: bool = False) -> list[Step | Band]:
        """The steps in bands, where that pays."""
        verify_steps(steps)
        resident = _resident(steps)
        banded = in_bands(steps, self._threads, resident)
        if not is_body:  # whose rows need not start on cache lines
            mark_streamed(banded)
        self._resident |= resident
        found: list[Step | Band] = []
        for step in banded:
            if isinstance(step, Band):
                self._resident.update(own for own, member in zip(step.kernels, step.members) if member in resident)
            if native := batch_steps(step):
                self.bodies |= {one: one.steps for one in native if isinstance(one, Loop)}
                found += native
            else:
                found += self._arranged_loop(step) if isinstance(step, Loop) else [scan_kernel(step) or step]
        verify_steps(_members(found))
        self.bands += [step for step in found if isinstance(step, Band)]
        return found

    def _arranged_loop(self, loop: Loop) -> list[Step | Band]:
        if (steps := in_courses(loop, self._threads)) and isinstance(band := steps[-1], Band):
            (course,) = [step for step in band.kernels if isinstance(step, Loop)]
            self.bodies[course] = course.steps
            self._resident |= _resident(course.steps)
            return steps
        body = self.bodies[loop] = self.arranged(loop.steps, is_body=True)
        loop.steps, loop.arena.size = _members(body), plan_arena(body)
        return [loop]

    def emit(self, step: Work, emitter: Emitter, threads: int, *, in_band: bool = False) -> int:
        """Write a step's routines, and return the scratch memory that it needs."""
        if isinstance(step, Band):  # one thread runs all of a task
            for kernel in step.kernels:
                self.emit(kernel, emitter, 1, in_band=True)
        elif isinstance(step, Kernel):
            self.emitted[step] = emitter.emit(step, threads, step in self._resident)
            self._written([self.emitted[step].routine])
            return self.emitted[step].scratch_bytes
        elif isinstance(step, Loop):
            own = emit_loop(step, self.bodies, self._target, attends=not in_band)
            called = [word for word in own.routine.words if not isinstance(word, (int, Varying, Routine))]
            needs = larger(0, own.scratch_bytes, *(self.emit(one, self._in_loops, threads) for one in called))
            self.emitted[step] = replace(own, scratch_bytes=needs)
        return 0


def _members(steps: Sequence[Step | Band]) -> list[Step]:
    return [one for step in steps for one in (step.members if isinstance(step, Band) else [step])]


def _resident(steps: Sequence[Step]) -> set[Kernel]:
    """The products whose vector operand is used so often that it stays in every core's cache."""
    factors = {step: operands_of(step)[1].buffer for step in steps if isinstance(step, Kernel) and step.tiled}
    uses = Counter(factors.values())
    often = {buffer for buffer in uses if buffer and (uses[buffer] >= _RESIDENT_FROM or buffer.role is Role.SHARED)}
    return {kernel for kernel, buffer in factors.items() if buffer in often and is_cached(kernel)}
