"""Kernels that walk memory once: element-wise work, reductions, and passes over a row that mix the two."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from functools import partial, reduce
from itertools import product
from math import prod
from typing import TypeAlias

from ....compiler.costs import cost_of, total_cost
from ....compiler.ir import Buffer, Kernel, sources, span
from ....compiler.loops import RUN, sums_by_runs, vector_loop
from ....compiler.rows import Pass, as_bits, has_doubles, plan_row
from ....dtypes import FLOATS
from ....primitives.reductions import SHORT_SUM
from ....primitives.values import NumpyDtype
from ....shapes.varying import assumed, divides, larger, smaller, typical, varies
from ...llvm import memory
from ...llvm.code import BOOL, F32, F64, I64, POINTER, Integer, Register, Variable, dot
from ...llvm.conversions import convert, in_registers
from ...llvm.loop_shapes import ceiling, power_of_two_from, unravel, vectors
from ...llvm.operations import fold, fold_lanes, identity
from ...llvm.scope import Scope
from .chunks import Units, chunk_count
from .frame import SCRATCH_HEADER, CpuFrame, Emitted

LIGHT = 12  # a body this cheap waits on its accumulator, unless it works on several registers at once
_LONG = range(16, 120)
_MUCH_WORK = 1 << 18
_WORTH_KEEPING = 12  # a value that costs this much is kept for a later pass, not computed again
_BEYOND_CACHE = 1 << 20  # bytes
_AHEAD = 8192  # bytes
_MANY_ROWS = 128
_WORTH_LANES = 8  # the cost of what follows a row's reductions
_LARGEST_KEPT_ROW = 1 << 18
_USUAL_TRIPS = 8  # of a loop whose extent varies

_Loop: TypeAlias = tuple[int, tuple[Integer, Integer], int]  # its number, its start and stop, and its width
_Total: TypeAlias = tuple[Variable, NumpyDtype]


def native_width(kernel: Kernel, frame: CpuFrame) -> int:
    """The lanes of one register, for the widest float that the kernel handles."""
    return frame.target.vector_bytes // (8 if has_doubles(kernel) else 4)


def _is_contiguous(scope: Scope, loop: int) -> bool:
    return all(
        access.strides[loop] in (0, 1) and not any(scope.varies[at] >> loop & 1 for at, _ in access.indirect)
        for access in scope.kernel.accesses()
    )


def long_width(scope: Scope, loop: int, cost: int, native: int) -> int:
    """A long formula waits on its own results, unless it works on several registers at once.

    The longer code is worth compiling only for much work.
    """
    kernel = scope.kernel
    extent, work = kernel.extents[loop], assumed(kernel.whole_size, 0) or assumed(kernel.size, _MUCH_WORK)
    if cost not in _LONG or work < _MUCH_WORK or not _is_contiguous(scope, loop):
        return native
    if typical(extent) >= 64 * native or divides(4 * native, extent):
        return 4 * native
    is_known = isinstance(scope.frame.size(extent), int) and not kernel.reduced[loop]
    return native * next((count for count in (3, 2) if is_known and extent % (count * native) == 0), 1)


def distant_loads(kernel: Kernel) -> list[int]:
    """The loads that run along a buffer too large to be cached. The hardware alone fetches it too late.

    What follows a row that was looked up is not read next, so such a load is none of them.
    """
    loads = ((position, one.detail) for position, one in enumerate(kernel.code) if one.operation == "load")
    running = ((at, access) for at, access in loads if access.strides[-1:] == (1,) and not access.indirect)
    return [at for at, access in running if typical(access.buffer.bytes) >= _BEYOND_CACHE]


def prefetching_scope(kernel: Kernel, frame: CpuFrame) -> Scope:
    """The scope outside all loops, in which the `distant_loads` ask for their memory early."""
    scope = Scope(frame, kernel)
    scope.ahead = dict.fromkeys(distant_loads(kernel), _AHEAD)
    for at, (operation, _, _, load) in enumerate(kernel.code if len(kernel.extents) > 1 else ()):
        if operation == "load" and len(load.indirect) == 1 and assumed(load.indirect[0][1], 0) == 1:
            scope.picking |= {at} if not assumed(load.strides[-1], 1) and assumed(load.strides[-2], 1) else set()
    return scope


def _loops_apart(kernel: Kernel) -> int:
    """1 if each iteration of a scatter's outermost loop keeps to rows of its own, and otherwise 0."""
    access = kernel.stores[0].access
    last = span(kernel.extents[1:], access.strides[1:])[1] - 1
    return int(max(last, *(stride for _, stride in access.indirect)) < abs(sum(access.strides[:1])))


def has_short_rows(kernel: Kernel) -> bool:
    """Whether shuffles can fill vectors from several rows, each of which would leave most lanes idle."""
    if len(kernel.extents) < 2 or any(kernel.reduced) or kernel.checks or kernel.unrolled:
        return False
    most, (*_, rows, length) = memory.WIDEST_SHUFFLED_STRIDE, kernel.extents
    are_near = all(0 <= assumed(one.strides[-2], -1) <= most and not one.indirect for one in kernel.accesses())
    return are_near and assumed(length, most) < most < assumed(rows, most + 1)


def emit_streaming(kernel: Kernel, frame: CpuFrame, threads: int) -> Emitted:
    """Write a kernel that is not tiled."""
    writer = _Writer(kernel, frame)
    chunks = writer.write(threads)
    return Emitted(frame.finish(), chunks, writer.scratch_bytes)


def write_streaming(kernel: Kernel, frame: CpuFrame, padded: Collection[Buffer]) -> int:
    """Write all of such a kernel into another routine, and return the scratch memory that it needs."""
    writer = _Writer(kernel, frame)
    writer.root.padded = padded
    writer.write(1)
    return writer.scratch_bytes


class _Writer:
    def __init__(self, kernel: Kernel, frame: CpuFrame) -> None:
        self.kernel, self.frame, self.code = kernel, frame, frame.code
        self.root = prefetching_scope(kernel, frame)
        self.extents = [frame.size(extent) for extent in kernel.extents]
        self.kept, self.reduced = kernel.kept_loops, kernel.reduced_loops
        self.reduced_bits = as_bits(self.reduced)
        self.terms = prod(kernel.extents[loop] for loop in self.reduced)
        self.native = native_width(kernel, frame)
        self.is_short = has_short_rows(kernel)
        self.along = self._vector_loop()
        self.scratch_bytes = SCRATCH_HEADER
        self.rows: dict[int, Register] = {}  # where values are kept between passes

    def _vector_loop(self) -> int | None:
        kernel, last = self.kernel, len(self.kernel.extents) - 1
        if last < 0 or kernel.unrolled:
            return None
        if kernel.scatters:  # lanes must not write to one place
            access = kernel.stores[0].access
            varying = any(self.root.varies[position] >> last & 1 for position, _ in access.indirect)
            return None if varying or not access.strides[last] else last
        return last - 1 if self.is_short else vector_loop(kernel)

    def _width(self, loop: int, cost: int) -> int:
        if loop != self.along:
            return 1
        extent, wide = self.kernel.extents[loop], 4 * self.native
        several = cost <= LIGHT and _is_contiguous(self.root, loop)
        several = several and (
            typical(extent) >= 4 * wide if self.kernel.reduced[loop] else assumed(self.terms, 8) >= 8
        )
        width = wide if several else long_width(self.root, loop, cost, self.native)
        return min(power_of_two_from(assumed(extent, wide)), width)

    def write(self, threads: int) -> int:
        """Write the kept loops of one chunk, and return the number of chunks."""
        kernel, code, frame, kept = self.kernel, self.code, self.frame, self.kept
        cost = total_cost(kernel.code) + len(kernel.stores)
        widths = [self._width(loop, cost) for loop in kept]
        if together := self._finishes_rows_together():
            widths[-1] = self.native
        trips = [ceiling(kernel.extents[loop], width) for loop, width in zip(kept, widths)]
        lanes = 1 if self.along is None else smaller(kernel.extents[self.along], self.native)
        most = prod(trips[: _loops_apart(kernel)] if kernel.scatters else trips)
        wanted = smaller(chunk_count(kernel.size * (cost + 2) / 2 / lanes, threads), most)
        ranges: list[tuple[Integer, Integer]] = [(0, self.extents[loop]) for loop in kept]
        scope, chunks, cut = self.root, 1, 0
        with ExitStack() as loops:
            if kept and (not frame.specialize or assumed(wanted, threads) > 1):
                # Each unit takes one iteration of the loops before `cut`, and a run of those of that loop.
                counts, enough = [assumed(trip, _USUAL_TRIPS) for trip in trips], assumed(wanted, 16 * threads)
                deepest = kept.index(self.along) if self.along in kept else len(kept) - 1  # no vector is before `cut`
                depths = range(0 if kernel.scatters else deepest + 1)
                cut = next(
                    (depth for depth in depths if prod(counts[: depth + 1]) * 2 > enough), max(depths, default=0)
                )
                run = ceiling(trips[cut], larger(1, wanted // prod(trips[:cut]))) * widths[cut]
                runs = ceiling(kernel.extents[kept[cut]], run)
                chunks = prod(trips[:cut]) * runs
                unit: Integer = frame.parameter("chunk", I64)
                if cut and varies(wanted):  # there may be far more units than chunks
                    units = Units([], [chunks], wanted)
                    chunks, [unit] = units.chunks, loops.enter_context(units.of_this_chunk(frame))
                *positions, which = unravel(
                    code, unit, [*(self.extents[loop] for loop in kept[:cut]), frame.passed(runs)]
                )
                for loop, position in zip(kept, positions):
                    scope = scope.inside(loop, position)
                start = which * (length := frame.passed(run))
                ranges[cut] = (start, code.minimum(start + length, self.extents[kept[cut]]))
            nest = list(zip(kept, ranges, widths))[cut:]
            for inner in self._nest(scope, nest[:-1] if self.is_short else nest, range(len(kernel.code))):
                if self.is_short:
                    inner.hoist(range(len(kernel.code)))
                    inner.store(kernel.stores, kept[-1])
                else:
                    (self._rows if together else self._row)(inner)
        return chunks

    def _nest(self, scope: Scope, loops: Sequence[_Loop], wanted: Sequence[int]) -> Iterator[Scope]:
        if not loops:
            yield scope
            return
        loop, (start, stop), width = loops[0]
        scope.hoist(wanted)
        walk = vectors(self.code, start, stop, self.extents[loop], width)
        is_straight = self.kernel.unrolled and isinstance(self.extents[loop], int)
        for position, lanes in product(range(self.kernel.extents[loop]), [memory.SCALAR]) if is_straight else walk:
            yield from self._nest(scope.inside(loop, position, lanes), loops[1:], wanted)

    def _in_runs(
        self, scope: Scope, loops: Sequence[_Loop], wanted: Sequence[int], run: int, end_run: Callable[[], None]
    ) -> Iterator[Scope]:
        """As `_nest`, with the last loop in runs of this length."""
        *slow, (last, (_, extent), width) = loops
        for outer in self._nest(scope, slow, wanted):
            outer.hoist(wanted)
            with self.code.loop(0, extent, run) as first:
                yield from self._nest(outer, [(last, (first, self.code.minimum(first + run, extent)), width)], wanted)
                end_run()

    def _row(self, scope: Scope) -> None:
        """One iteration of the kept loops: a pass over the reduced loops for each depth of reductions."""
        row = plan_row(self.kernel)
        carried = self._carried(scope, [one.wanted for one in row.passes])
        for number, one in enumerate(row.passes):
            self._pass(scope, one, carried[number], {at for done in carried[:number] for at in done})
        for check in row.checks:
            scope.value(check)
        scope.store(row.stores)

    def _finishes_rows_together(self) -> bool:
        """Whether so much work follows each row's reductions that it should have a lane for each row."""
        kernel = self.kernel
        if not (self.frame.specialize and self.kept and self.along in self.reduced) or kernel.scatters or kernel.checks:
            return False
        rows, row = assumed(kernel.extents[self.kept[-1]], 0), plan_row(kernel)
        if len(row.passes) != 1 or row.passes[0].stores or rows < _MANY_ROWS or rows % self.native:
            return False
        behind = self.root.missing(store.value for store in row.stores)
        return sum(cost_of(kernel.code[at].operation) for at in behind) >= _WORTH_LANES

    def _rows(self, scope: Scope) -> None:
        """The one pass of each of a vector of rows, in turn, and then the rest for all of them."""
        row, loop, lanes = plan_row(self.kernel), self.kept[-1], scope.lanes
        dtypes = {at: in_registers(self.kernel.code[at].dtype) for at in row.passes[0].folds}
        with self.code.at_entry():
            places = {at: self.code.emit(f"alloca i64, i32 {lanes.width}, align 64", POINTER) for at in dtypes}
        with self.code.loop(0, lanes.width) as lane:
            one = scope.inside(loop, scope.positions[loop] + lane)
            one.vector_loop, one.lanes = None, memory.SCALAR
            self._pass(one, row.passes[0], set(), set())
            for at, dtype in dtypes.items():
                memory.store(memory.advance(places[at], dtype, lane), dtype, one.values[at])
        scope.values.update({at: memory.load(places[at], dtype, lanes) for at, dtype in dtypes.items()})
        scope.store(row.stores)

    def _carried(self, scope: Scope, wanted: list[list[int]]) -> list[set[int]]:
        """For each pass, the values that it leaves in scratch memory for later ones."""
        carried: list[set[int]] = [set() for _ in wanted]
        if self.along is None or len(wanted) < 2 or self.terms > _LARGEST_KEPT_ROW:
            return carried
        code, inside = self.kernel.code, self.reduced_bits
        first_pass: dict[int, int] = {}
        for number, values in enumerate(wanted):
            unvisited, seen = list(values), set()
            while unvisited:
                position = unvisited.pop()
                varies = scope.varies[position]
                if position in seen or not varies & inside:
                    continue
                seen.add(position)
                earlier = first_pass.setdefault(position, number)
                if earlier < number and varies >> self.along & 1 and code[position].dtype != BOOL:
                    cone = (at for at in scope.missing([position]) if scope.varies[at] & inside)
                    if sum(cost_of(code[at].operation) for at in cone) >= _WORTH_KEEPING:
                        carried[earlier].add(position)
                        continue
                unvisited += sources(code[position])
        return carried

    def _kept_at(self, scope: Scope, position: int) -> Register:
        """The place in scratch memory of a carried value, for the iteration of this scope."""
        dtype = in_registers(self.kernel.code[position].dtype)
        stride = 1 if self.along in self.reduced else scope.lanes.width
        strides = []
        for loop in reversed(self.reduced):
            strides.append(self.frame.size(stride))
            stride *= self.kernel.extents[loop]
        if position not in self.rows:
            start = self.frame.size(self.scratch_bytes)
            with self.code.at_entry():
                self.rows[position] = memory.advance(self.frame.parameter("scratch"), BOOL, start)
            self.scratch_bytes += ceiling(stride * dtype.itemsize, 64) * 64
        offset = dot([scope.positions[loop] for loop in reversed(self.reduced)], strides)
        return memory.advance(self.rows[position], dtype, offset)

    def _pass(self, scope: Scope, work: Pass, leaves: set[int], finds: set[int]) -> None:
        kernel, code, (folds, stores, wanted) = self.kernel, self.code, work
        probe = scope.inside(-1, 0)
        probe.values.update(dict.fromkeys(finds, code.constant(0)))
        needed = probe.missing(wanted)
        finds = finds & {*wanted, *(source for at in needed for source in sources(kernel.code[at]))}
        cost = sum(cost_of(kernel.code[at].operation) for at in needed if scope.varies[at] & self.reduced_bits)
        widths = [self._width(loop, cost if folds else max(cost, LIGHT + 1)) for loop in self.reduced]
        across = self.along in self.reduced  # the lanes hold parts of one result, not separate results
        width = widths[-1] if across else scope.lanes.width

        lanes, run = min(width, self.native) if across else width, self._run(width)

        def start(at: int, dtype: NumpyDtype) -> _Total:
            return Variable(code.constant(identity(kernel.code[at].detail, dtype), dtype).spread(lanes)), dtype

        totals, runs = {}, {}
        for at in folds:
            _, _, (operand,), reduction = kernel.code[at]
            dtype = in_registers(kernel.code[operand].dtype)
            if run and dtype in FLOATS and reduction in ("sum", "product"):
                runs[at] = start(at, dtype)
            is_long = reduction == "sum" and dtype == F32 and ((run and not across) or self._is_long(across))
            totals[at] = start(at, F64 if is_long else dtype)

        def fold_into(total: _Total, at: int, term: Register) -> None:
            total[0].set(fold(kernel.code[at].detail, total[0].get(), convert(term, total[1])))

        def end_run() -> None:
            for at, (total, dtype) in runs.items():
                fold_into(totals[at], at, total.get())
                total.set(code.constant(identity(kernel.code[at].detail, dtype), dtype))

        loops = [(loop, (0, self.extents[loop]), lanes) for loop, lanes in zip(self.reduced, widths)]
        for inner in self._in_runs(scope, loops, wanted, run, end_run) if runs else self._nest(scope, loops, wanted):
            for at in sorted(finds):
                inner.values[at] = memory.load(
                    self._kept_at(inner, at), in_registers(kernel.code[at].dtype), inner.lanes
                )
            for at in (*wanted, *sorted(leaves)):
                inner.value(at)
            for at in sorted(leaves):
                memory.store(self._kept_at(inner, at), inner.values[at].dtype, inner.values[at], inner.lanes)
            inner.store(stores)
            for at, total in (totals | runs).items():
                reduction, term = kernel.code[at].detail, inner.values[kernel.code[at].arguments[0]].spread(width)
                if across and inner.lanes.used is not None:
                    term = inner.lanes.mask(code).select(term, identity(reduction, term.dtype))
                if width > lanes:  # its registers are a run
                    parts = [term.shuffle(range(first, first + lanes)) for first in range(0, width, lanes)]
                    term = reduce(partial(fold, reduction), parts)
                fold_into(total, at, term)
        for at, (variable, _) in totals.items():
            result = fold_lanes(kernel.code[at].detail, variable.get()) if across else variable.get()
            scope.values[at] = convert(result, kernel.code[at].dtype)

    def _run(self, width: int) -> int:
        """The terms that a loop of its own adds up before they join the total, or 0 if there is no need for one.

        Along a row a run is four registers, however many the code takes at once. So fusion never changes a sum.
        """
        kernel, wide = self.kernel, 4 * self.native
        if self.along not in self.reduced:
            return RUN if not kernel.unrolled and sums_by_runs(kernel.extents, kernel.reduced) else 0
        is_one_run = assumed(kernel.extents[-1], 2 * wide) <= (wide if len(self.reduced) == 1 else self.native)
        return 0 if width > self.native or is_one_run else wide

    def _is_long(self, across: bool) -> bool:
        """Whether a sum has so many terms, or runs of them, that it needs double precision."""
        each = smaller(4 * self.native, power_of_two_from(self.kernel.extents[-1])) if across else 1
        return self.terms > SHORT_SUM * each
