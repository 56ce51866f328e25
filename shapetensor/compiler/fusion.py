"""Joining loop nests, so that what one computes reaches the next in registers."""

from collections.abc import Collection
from dataclasses import replace
from math import prod
from typing import Any

from ..shapes.varying import assumed, divides
from .ir import Access, Buffer, Instruction, Kernel, Store, sources
from .loops import arranged, by_stride, common_refinement, has_long_columns, order_of_sums, tidied
from .rows import has_doubles

_LONGEST = 400  # instructions
_MOST_STREAMS = 24  # loads and stores
_MANY_VECTORS = 4096  # elements
WHOLE_VECTORS = 16  # a loop of a multiple of this fills any processor's vectors


class Group:
    """Nests that run as one. All members have the same loops."""

    def __init__(self, first: Kernel, in_pieces: Collection[Buffer]) -> None:
        self.members = [first]
        self.extents, self.reduced, self.tiled = first.extents, first.reduced, first.tiled
        self._in_pieces = in_pieces  # buffers that several nests write

    def try_to_add(self, kernel: Kernel) -> bool:
        """Take in a nest if each element that it shares with the group is met in the same iteration."""
        members = self.members
        written = {buffer for member in members for buffer in member.writes()}
        if kernel.tiled or kernel.scatters or members[0].scatters or not written.isdisjoint(kernel.after):
            return False
        if sum(len(member.code) for member in (*members, kernel)) > _LONGEST:
            return False
        if len({access.buffer for member in (*members, kernel) for access in member.accesses()}) > _MOST_STREAMS:
            return False
        aligned = self._align(_following(kernel, written))
        if aligned is None:
            return False
        is_recut = any(
            new.reduced != old.reduced and order_of_sums(new) != order_of_sums(old)
            for old, new in zip((*members, kernel), (*aligned[0], aligned[1]))
        )
        if is_recut or _loses_lanes([*members, kernel]):
            return False
        members, kernel = aligned
        stored = {store.access for member in members for store in member.stores}
        shared = [access for access in kernel.loads() if access.buffer in written]
        if any(access not in stored or access.buffer in self._in_pieces for access in shared):
            return False
        # Long columns are folded row by row, which allows only one pass.
        if not self.tiled and has_long_columns(kernel.extents, kernel.reduced):
            loops = kernel.reduced_loops
            inside = kernel.inner_stores or any(one.operation == "reduce" for one in kernel.code)
            if inside and any(not any(access.strides[loop] for loop in loops) for access in shared):
                return False
        if not shared and kernel.size > 1:
            # Slices of one array count as shared: what reads them next, as gates do, often needs them all.
            loaded = {(one.buffer, one.strides) for member in members for one in member.loads() if any(one.strides)}
            if loaded.isdisjoint((one.buffer, one.strides) for one in kernel.loads()):
                return False
        self.members, self.extents, self.reduced = [*members, kernel], kernel.extents, kernel.reduced
        return True

    def _align(self, kernel: Kernel) -> tuple[list[Kernel], Kernel] | None:
        """The members and the new nest over common loops: all of the group's, or only its kept ones."""
        own = list(range(len(self.extents)))
        if kernel.size != prod(self.extents):
            own = [loop for loop in own if not self.reduced[loop]]
            if any(kernel.reduced):
                return None
        elif self.tiled:
            return None
        refined = common_refinement(tuple([self.extents[loop] for loop in own]), kernel.extents)
        if refined is None:
            return None
        if self.tiled and refined[-1][0] != self.extents[own[-1]] and not divides(WHOLE_VECTORS, refined[-1][0]):
            return None
        if refined and self._is_cut_short(kernel, refined[-1][0]):
            return None
        ours: list[tuple[int, int | None, int]] = []
        theirs: list[tuple[int, int | None, int]] = []
        flags = []
        for loop, extent in enumerate(self.extents):
            if loop not in own:
                ours.append((extent, loop, 1))
                theirs.append((extent, None, 0))
                flags.append(True)
            for part, (mine, step), other in refined:
                if own[mine] == loop:
                    if any(self.reduced) and any(kernel.reduced) and self.reduced[loop] != kernel.reduced[other[0]]:
                        return None
                    ours.append((part, loop, step))
                    theirs.append((part, *other))
                    flags.append(self.reduced[loop] or kernel.reduced[other[0]])
        unchanged = tuple(flags) == self.reduced
        members = self.members if unchanged else [member.with_loops(ours, flags) for member in self.members]
        return members, kernel.with_loops(theirs, flags)

    def _is_cut_short(self, kernel: Kernel, last: int) -> bool:
        """Whether joining a mere copy would cut a long formula's long loop down to a part of a vector."""
        if assumed(last, WHOLE_VECTORS) >= WHOLE_VECTORS or any(kernel.reduced) or len(kernel.code) == 1:
            return False
        return assumed(kernel.extents[-1], 0) >= _MANY_VECTORS and all(len(one.code) == 1 for one in self.members)

    def joined(self, is_needed: Collection[Buffer]) -> Kernel:
        """The one nest, storing only the buffers that something else reads."""
        code: list[Instruction] = []
        known: dict[Any, int] = {}
        stores: list[Store] = []
        forwarded: dict[Access, int] = {}
        for member in self.members:
            moved: list[int] = []
            for instruction in member.code:
                instruction = _renumbered(instruction, moved)
                # 0.0 == -0.0, so constants are told apart by their bytes.
                key = (
                    (instruction.dtype, instruction.detail.tobytes())
                    if instruction.operation == "constant"
                    else instruction
                )
                found = forwarded.get(instruction.detail) if instruction.operation == "load" else None
                found = known.setdefault(key, len(code)) if found is None else found
                if found == len(code):
                    code.append(instruction)
                moved.append(found)
            for store in member.stores:
                store = Store(_moved_access(store.access, moved), moved[store.value], store.accumulate)
                forwarded[store.access] = store.value
                if store.access.buffer in is_needed:
                    stores.append(store)
        after = [buffer for member in self.members for buffer in member.after]
        nodes = tuple([node for member in self.members for node in member.nodes])
        idle = prod(member.idle for member in self.members)
        kernel = without_dead_code(
            replace(self.members[0], code=code, stores=stores, after=after, idle=idle, nodes=nodes)
        )
        is_sum = len(self.members) > 1 and any(self.reduced) and not self.tiled
        return tidied(kernel) if is_sum else kernel


def _loses_lanes(kernels: list[Kernel]) -> bool:
    """Whether a sum along a row would meet double precision that it does not have, and so be taken on fewer lanes."""
    sums = [one for one in kernels if order_of_sums(one) and one.reduced[-1] and not has_doubles(one)]
    return bool(sums) and any(map(has_doubles, kernels))


def _following(kernel: Kernel, written: Collection[Buffer]) -> Kernel:
    """The nest with its outer loops in the order in which what it reads was written."""
    leader = next((access for access in kernel.loads() if access.buffer in written), None)
    loops = list(range(len(kernel.extents)))
    order = by_stride(loops, leader.strides) if leader and not any(kernel.reduced) else loops
    return kernel if order == loops or order[-1] != loops[-1] else arranged(kernel, order)


def without_dead_code(kernel: Kernel) -> Kernel:
    """The nest with only the instructions that a store or an index check needs."""
    live = {store.value for store in kernel.stores}
    live.update(position for store in kernel.stores for position, _ in store.access.indirect)
    for position in reversed(range(len(kernel.code))):
        if position in live or kernel.code[position].operation == "check":
            live.add(position)
            live.update(sources(kernel.code[position]))
    if len(live) == len(kernel.code):
        return kernel
    moved, code = [], list[Instruction]()
    for position, instruction in enumerate(kernel.code):
        moved.append(len(code))
        if position in live:
            code.append(_renumbered(instruction, moved))
    stores = [
        Store(_moved_access(store.access, moved), moved[store.value], store.accumulate) for store in kernel.stores
    ]
    return replace(kernel, code=code, stores=stores)


def _moved_access(access: Access, moved: list[int]) -> Access:
    if not access.indirect:
        return access
    return access._replace(indirect=tuple((moved[position], stride) for position, stride in access.indirect))


def _renumbered(instruction: Instruction, moved: list[int]) -> Instruction:
    detail = instruction.detail
    return Instruction(
        instruction.operation,
        instruction.dtype,
        tuple([moved[argument] for argument in instruction.arguments]),
        _moved_access(detail, moved) if type(detail) is Access else detail,
    )
