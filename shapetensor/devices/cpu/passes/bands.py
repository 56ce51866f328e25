"""Bands: runs of kernels that a thread takes through one slice of the batch at a time.

What passes between a band's kernels then stays in that thread's cache, nobody waits between them, and a buffer
that only the band uses needs room for one slice. Each element is computed as it would be otherwise.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from math import prod

from ....compiler.contractions import operands_of
from ....compiler.ir import Access, Buffer, Kernel, Loop, Role, Step
from ....compiler.loops import footprint, tidied
from ....compiler.memory import plan_arena
from ..kernels.product_blocks import NEAR_ROWS_BYTES
from .slices import Cut, Shift, Slicing, Stripe, slicings

_WORTH_STARTING = 1 << 15  # elements
_CACHED_BYTES = 512 << 10  # what a kernel should touch in one slice
_MOST_INNER_BYTES = 768 << 10  # what a kernel may touch in one slice of a band inside another
_SMALLEST_SLICE_BYTES = 128 << 10
_LARGEST_SLICE_BYTES = 12 << 20
_MOST_OVERHEAD = 0.12
_FEWEST_ROWS = 4  # that keep a register tile busy
_MOST_POSTPONED = 32


@dataclass(eq=False)
class Band:
    """`kernels` do one task of the work of `members`, on buffers of their own.

    Each of those is either in `windows`, a part of another buffer that moves with the slice, or private, and
    then lies at its address in `private_bytes` of the thread's scratch memory. Where a task is too large for the
    cache, it runs some of its kernels in bands of their own: then it has `steps`.
    """

    members: Sequence[Kernel | Loop]
    cut: Cut
    kernels: Sequence[Kernel | Loop]
    windows: dict[Buffer, tuple[Buffer, Shift]]
    private_bytes: int
    steps: "Sequence[Kernel | Loop | Band]" = ()

    def reads(self) -> list[Buffer]:
        return [buffer for buffer, _ in self.windows.values()]

    writes = reads  # slices run at different times, so all of its buffers are in use throughout


def _buffers(buffers: Sequence[Buffer]) -> set[Buffer]:
    return {buffer.alias or buffer for buffer in buffers}


class _Touched:
    """The buffers that some kernels read and write."""

    def __init__(self) -> None:
        self.kernels: list[Kernel] = []
        self.read: set[Buffer] = set()
        self.written: set[Buffer] = set()

    def add(self, kernel: Kernel) -> None:
        self.kernels.append(kernel)
        self.read |= _buffers([*kernel.reads(), *kernel.after])
        self.written |= _buffers(kernel.writes())

    def must_precede(self, kernel: Kernel) -> bool:
        writes = _buffers(kernel.writes())
        reads = _buffers([*kernel.reads(), *kernel.after])
        return not (self.written.isdisjoint(reads | writes) and self.read.isdisjoint(writes))


@dataclass
class _Option:
    """One way to slice all the kernels of a band, and the most bytes that one of them touches in a slice."""

    slicings: list[Slicing] = field(default_factory=list)
    stripes: dict[Buffer, Stripe] = field(default_factory=dict)
    bytes: int = 0


class _Growing(_Touched):
    """A band that may still take in more kernels."""

    def __init__(self, threads: int, resident: Collection[Kernel], is_inner: bool) -> None:
        super().__init__()
        self.threads, self.resident, self.is_inner = threads, resident, is_inner
        self.options: dict[Cut, _Option] = {}
        self.largest, self.is_connected = 0, False

    def try_to_add(self, kernel: Kernel) -> bool:
        writes, fitting, moved = _buffers(kernel.writes()), {}, _bytes_touched(kernel)
        for cut, slicing in slicings(kernel, self.threads).items():
            option = self.options.get(cut) if self.kernels else _Option()
            if not option or moved > cut.tasks * (_MOST_INNER_BYTES if self.is_inner else _LARGEST_SLICE_BYTES):
                continue
            if kernel.tiled and not _is_efficient(slicing, cut, moved, kernel in self.resident):
                continue
            stripes = {
                buffer: stripe.joined(option.stripes.get(buffer, stripe))
                for buffer, stripe in slicing.stripes().items()
            }
            shared = (one for one in stripes if one in self.written or (one in writes and one in self.read))
            if all(stripes[buffer].width for buffer in shared):
                fitting[cut] = option, slicing, stripes
        if not fitting:
            return False
        self.options = {}
        for cut, (option, slicing, stripes) in fitting.items():
            self.options[cut] = option
            option.slicings.append(slicing)
            option.stripes.update(stripes)
            option.bytes = max(option.bytes, moved // cut.tasks)
        self.largest = max(self.largest, moved)
        self.is_connected |= not self.written.isdisjoint(_buffers(kernel.reads()))
        self.add(kernel)
        return True

    def finished(self, users: Counter[Buffer]) -> Sequence[Step | Band]:
        """`users` counts the steps of the whole program that touch each buffer."""
        if not self.is_connected or (self.is_inner and self.largest <= _MOST_INNER_BYTES):
            return self.kernels
        cuts = sorted(self.options, key=lambda cut: (cut.tasks, cut.tasks * cut.together / cut.slices))
        # Slices that fit the cache, and enough of them to balance the threads unless they would get tiny.
        enough = 1 if self.is_inner else min(4 * self.threads, self.largest // _SMALLEST_SLICE_BYTES)
        cut = next((one for one in cuts if one.tasks >= enough and self.options[one].bytes <= _CACHED_BYTES), cuts[-1])
        option, inside = self.options[cut], _users(self.kernels)
        private = {
            buffer: Buffer(stripe.width * cut.together, buffer.dtype)
            for buffer, stripe in option.stripes.items()
            if buffer.role is Role.TEMPORARY and inside[buffer] == users[buffer] and stripe.width and stripe.once
        }
        windows: dict[tuple[Buffer, Shift], Buffer] = {}

        def sliced(slicing: Slicing) -> Kernel:
            def moved(access: Access) -> Access:
                if (buffer := access.buffer) is None:
                    return access
                window = Buffer(buffer.size, buffer.dtype, Role.INPUT)
                key = buffer.alias or buffer, slicing.shift(access)
                return access._replace(buffer=private.get(buffer) or windows.setdefault(key, window))

            kernel = slicing.kernel.with_accesses(
                moved,
                extents=slicing.task_extents(cut.together),
                whole_size=slicing.kernel.whole_size or slicing.kernel.size,
            )
            return tidied(kernel)

        kernels = [*map(sliced, option.slicings)]
        band = Band(self.kernels, cut, kernels, {window: key for key, window in windows.items()}, 0)
        if not self.is_inner and option.bytes > _MOST_INNER_BYTES:
            self._cut_again(band, kernels)
        band.private_bytes = plan_arena(band.steps or kernels)
        return [band]

    def _cut_again(self, band: Band, kernels: list[Kernel]) -> None:
        resident = {own for own, member in zip(kernels, self.kernels) if member in self.resident}
        steps = [one for one in in_bands(kernels, 1, resident, is_inner=True) if isinstance(one, (Kernel, Band))]
        if inner := dict(pair for one in steps if isinstance(one, Band) for pair in zip(one.members, one.kernels)):
            band.kernels, band.steps = [inner.get(kernel, kernel) for kernel in kernels], steps
            whole = dict(zip(band.kernels, band.members))
            for one in steps:
                if isinstance(one, Band):
                    one.members = [whole[kernel] for kernel in one.kernels]


def _bytes_touched(kernel: Kernel) -> int:
    """Not counting operands that are the same throughout the outermost loop, as weights are."""
    accesses = {one for one in kernel.accesses() if one.buffer and any(one.strides[:1])}
    touched: Counter[Buffer] = Counter()
    for access in accesses:
        touched[access.buffer] += footprint(access, kernel.extents)  # type: ignore[index]
    return sum(min(count, buffer.size) * buffer.dtype.itemsize for buffer, count in touched.items())


def _is_efficient(slicing: Slicing, cut: Cut, moved: int, is_resident: bool) -> bool:
    """Whether a product spends little of its time on reading its weights again for each task."""
    kernel, extents = slicing.kernel, slicing.task_extents(cut.together)
    scalars, vectors, _ = operands_of(kernel)
    if is_resident:
        return prod(extents) >= _FEWEST_ROWS * footprint(vectors, extents)
    contiguous = vectors.strides[kernel.kept_loops[-1]] == 1
    direct = contiguous and abs(vectors.strides[-1]) * kernel.code[0].dtype.itemsize <= NEAR_ROWS_BYTES
    again = [footprint(one, extents) * cut.tasks - footprint(one, kernel.extents) for one in (scalars, vectors)]
    if 2 * sum(again) > moved / kernel.code[0].dtype.itemsize:
        return False  # more traffic than the band saves
    return 3 * again[0] + (3 if direct else 10) * again[1] <= _MOST_OVERHEAD * kernel.size


def _users(steps: Sequence[Step]) -> Counter[Buffer]:
    return Counter(buffer for step in steps for buffer in _buffers([*step.reads(), *step.writes()]))


def in_bands(
    steps: Sequence[Step], threads: int, resident: Collection[Kernel], *, is_inner: bool = False
) -> list[Step | Band]:
    """The steps with bands in place of some. Lesser kernels that would break a band run before or after it."""
    users, on_weights, result = _users(steps), _on_weights(steps), list[Step | Band]()
    band, postponed = _Growing(threads, resident, is_inner), _Touched()

    def place(kernel: Kernel) -> bool:
        """Find a place in or around the open band."""
        slight = 8 * sum(buffer.bytes for buffer in set(kernel.writes())) <= band.largest
        if not postponed.must_precede(kernel):
            independent = not band.must_precede(kernel)
            if independent and band.kernels[-1] in on_weights:
                return False
            lesser = independent and slight and 8 * _bytes_touched(kernel) <= band.largest
            # A border that is cleared inside the band lets its buffer be private.
            belongs = not independent or not kernel.reads() or not (lesser or kernel in on_weights)
            if belongs and band.try_to_add(kernel):
                return True
            if lesser:
                result.append(kernel)
                return True
        # What a postponed kernel reads stays in memory until the band ends.
        held = sum(buffer.bytes for buffer in postponed.read | _buffers(kernel.reads()) if buffer in band.written)
        if not slight or held > 2 * band.largest or len(postponed.kernels) == _MOST_POSTPONED:
            return False
        postponed.add(kernel)
        return True

    for step in steps:
        movable = step if isinstance(step, Kernel) and _may_join(step) else None
        if band.kernels:
            if movable and place(movable):
                continue
            result += [*band.finished(users), *postponed.kernels]
            band, postponed = _Growing(threads, resident, is_inner), _Touched()
        if not (movable and _work(movable) >= _WORTH_STARTING and band.try_to_add(movable)):
            result.append(step)
    return [*result, *band.finished(users), *postponed.kernels]


def _may_join(kernel: Kernel) -> bool:
    return not (kernel.may_raise or kernel.scatters or kernel.unrolled or kernel.has_varying_sizes)


def _work(kernel: Kernel) -> int:
    return kernel.size * len(kernel.stores)


def _on_weights(steps: Sequence[Step]) -> set[Step]:
    """The steps that work on states alone, and so have no batch."""
    found, derived = set[Step](), set[Buffer]()
    for step in steps:
        if (reads := step.reads()) and all(one in derived or one.role in (Role.STATE, Role.CONSTANT) for one in reads):
            found.add(step)
            derived.update(step.writes())
    return found
