"""Changing a few elements of a large state in place, although a later step may raise.

A program changes all its states or none, so a new value would be made in a copy. Instead the old elements are saved,
and put back as soon as the new value has been read. Once nothing can raise, the new ones are written for good.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod

from ..shapes.varying import typical
from .fusion import without_dead_code
from .ir import Access, Buffer, Instruction, Kernel, Role, Step, Store, dense_strides

_WORTH_BORROWING = 16  # times as many elements in the state as change


def borrowing(steps: Sequence[Step], replaces: Mapping[Buffer, Buffer]) -> Sequence[Step]:
    """The steps, changed so that some new values, each a copy with a scatter into it, are their states' aliases."""
    risks = [step for step in steps if step.may_raise]
    for scatter in [step for step in steps if risks and isinstance(step, Kernel) and step.scatters]:
        new, *others = scatter.writes()
        is_candidate = new in replaces and new.role is Role.TEMPORARY and not others
        if is_candidate and replaces.keys().isdisjoint(scatter.reads()):
            changed = _borrowed(steps, scatter, new, replaces[new], risks[-1])
            if changed is not None:
                steps, new.alias = changed, replaces[new]
    return steps


def _borrowed(steps: Sequence[Step], scatter: Kernel, new: Buffer, state: Buffer, last_risk: Step) -> list[Step] | None:
    writers = [number for number, step in enumerate(steps) if new in step.writes()]
    if len(writers) != 2 or (safe := steps.index(last_risk) + 1) <= writers[1]:
        return None
    last_use = max(number for number, step in enumerate(steps[:safe]) if new in (*step.reads(), *step.writes()))
    is_risky = any(step.may_raise for step in steps[writers[1] : last_use + 1])
    is_read = any(state in step.reads() for step in steps[writers[1] :])
    is_few = typical(scatter.size) * _WORTH_BORROWING <= state.size
    if is_risky or is_read or not is_few or not _copies(steps[writers[0]], state, new):
        return None

    saved = Access(Buffer(prod(scatter.extents), new.dtype), 0, dense_strides(scatter.extents))
    save, restore = (_moving(scatter, *ends) for ends in ((scatter.stores[0].access, saved), (saved, None)))
    before, using, risky = steps[: writers[1]], steps[writers[1] : last_use + 1], steps[last_use + 1 : safe]
    return [*before, save, *using, restore, *risky, replace(scatter), *steps[safe:]]


def _copies(step: Step, state: Buffer, new: Buffer) -> bool:
    return isinstance(step, Kernel) and all(
        not step.scatters and step.code[store.value].detail == store.access._replace(buffer=state)
        for store in step.stores
        if store.access.buffer is new
    )


def _moving(scatter: Kernel, source: Access, target: Access | None) -> Kernel:
    """A kernel with the scatter's loops and positions, that copies to a target or to those positions."""
    (store,) = scatter.stores
    code = [*scatter.code, Instruction("load", scatter.code[store.value].dtype, (), source)]
    return without_dead_code(replace(scatter, code=code, stores=[Store(target or store.access, len(scatter.code))]))
