"""`jvp`: the derivative of a function along a direction."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from ..autodiff.jvp import duals_of, transposable
from ..devices.evaluation import settle
from ..primitives import elementwise as op
from ..primitives.indexing import refusal
from ..primitives.observers import as_transform
from ..primitives.quiet import QUIET
from ..primitives.reductions import reduce_max
from ..primitives.values import Value, detached, hold
from ..tensor.operands import kept
from ..tensor.tensor import AnyTensor, TapeError
from .derivatives import cotangent_for, matching_leaves, record, released
from .recording import Recording, as_tensor, leaves_of, like, with_leaves

Result = TypeVar("Result")

_NOT_LINEAR = refusal(
    TapeError, "jvp has no answer, because a custom_vjp's pullback is not linear in its cotangent: use vjp"
)


class Pushforward:
    """From tangents of a recording's leaves, by their positions, to those of some of its outputs."""

    def __init__(self, recording: Recording, leaves: Sequence[AnyTensor | float]) -> None:
        self._recording, self._leaves = recording, leaves
        outputs = [as_tensor(leaf)._value for leaf in leaves]
        duals, is_opaque = duals_of(outputs), recording.is_opaque(outputs)
        self._ends = {dual.order: position for position, dual in duals.items()}
        seeds = [(outputs[position], dual) for position, dual in duals.items()]

        def gradients(seeds: Sequence[tuple[Value, Value]], record: bool, instead: Any = None) -> dict[Any, Value]:
            return as_transform("jvp", partial(recording.walk_to, recording.sources, seeds, record, instead)).gradients

        self._gradients = gradients(seeds, True, None if is_opaque else transposable)
        if is_opaque:
            scaled = [(output, detached(dual) * -0.25) for output, dual in seeds]
            for source, gradient in gradients(scaled, record=False).items():
                kept(settle(_NOT_LINEAR(_differ(op.widen(gradient) * -4, op.widen(self._gradients[source])))))

    def __call__(self, tangents: Mapping[int, Value]) -> list[Value]:
        seeds = [
            (self._gradients[entry.source], tangent)
            for position, tangent in tangents.items()
            if (entry := self._recording.entries[position]) is not None and entry.source in self._gradients
        ]
        return self._recording.pull_to(self._ends, seeds, enumerate(self._leaves))


def _differ(first: Value, second: Value) -> Value:
    if not first.size:
        return hold(np.False_)
    gap, size = (reduce_max(abs(detached(one)), tuple(range(one.ndim)), False) for one in (first - second, second))
    return gap > size * 0.01


def jvp(f: Callable[..., Result], primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Result, Result]:
    """`f(*primals)`, and its derivative along the tangents. Each has its primal's structure, or is None for zeros.

    >>> y, slope = st.jvp(st.square, (dev.tensor([1.0, 2.0]),), (dev.tensor([1.0, 10.0]),))
    >>> slope.tolist()
    [2.0, 40.0]
    """
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise TypeError("jvp takes a tuple of primals and a tuple of tangents, as in jvp(f, (x,), (v,))")
    if len(primals) != len(tangents):
        raise TypeError(f"jvp needs a tangent for each of its {len(primals)} primals, but got {len(tangents)}")
    given = matching_leaves("jvp", tuple(primals), tuple(tangents))
    pairs = enumerate(zip(leaves_of(tuple(primals)), given))
    values = {at: cotangent_for("jvp", leaf, tangent) for at, (leaf, tangent) in pairs if tangent is not None}
    recording, output = record("jvp", f, tuple(range(len(primals))), primals, {})
    leaves = leaves_of(output)
    found = QUIET.copy().run(lambda: Pushforward(recording, leaves)(values))
    recording.close()
    return released(recording, output), with_leaves(output, map(like, leaves, found))
