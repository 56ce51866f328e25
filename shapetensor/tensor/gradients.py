"""The result of `backward()`."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any, NoReturn

import numpy as np

from ..autodiff.cotangents import plus
from ..autodiff.dependencies import VARIABLES, Factor, ParamSource, behind, lasting
from ..devices.evaluation import settle, settle_all
from ..dtypes import COMPLEXES, INEXACT, f32
from ..primitives import elementwise as op
from ..primitives.layout import full
from ..primitives.quiet import QUIET, quiet
from ..primitives.reductions import reduce_sum
from ..primitives.values import LIVE, Node, Source, Tracked, Value, detached, double, flags_of
from ..shapes.rules.layout import realize
from .containers import gathered, walk
from .marks import TAKEN, TAKINGS
from .state import Cell
from .tensor import AnyTensor, D, E, NoneTape, S, TapeError, Tensor, result

INNER_GRADIENT = (
    "A gradient from backward() has no tape either: compute it with st.grad, which is recorded, or detach() it"
)
_INTERMEDIATE = (
    "this tensor has no gradient, since those of intermediate results are not kept: write h = h.trace() before it "
    "is used, or for a layer's result use st.debug.watch(model, path)"
)


class Gradients:
    """The gradients of a loss, for every parameter and traced tensor behind it. `Gradients()` is zero.

    >>> x = dev.tensor([1.0, 2.0])
    >>> gradients = x.trace().square().sum().backward()
    >>> (gradients + gradients * 0.5).get(x).tolist()
    [3.0, 6.0]
    """

    __slots__ = ("_behind", "_by_source", "_marks")

    def __init__(self) -> None:
        self._by_source: dict[Source, Value] = {}
        self._marks: frozenset[object] = frozenset()
        self._behind: tuple[frozenset[object], Collection[Source]] | None = None

    @staticmethod
    def _of(by_source: dict[Source, Value], marks: Iterable[object]) -> Gradients:
        gradients = Gradients.__new__(Gradients)
        gradients._by_source, gradients._marks, gradients._behind = by_source, frozenset(marks), None
        for value in by_source.values():
            if type(value) is Node:
                gradients._by_source = dict(zip(by_source, settle_all(list(by_source.values()))))
                break
        return gradients

    def _find(self, tensor: AnyTensor, name: str = "this parameter") -> Value | None:
        """The tensor's whole gradient, or None if the loss does not depend on it. A sum of halves is in `f32`."""
        if tensor._source in self._marks:
            raise TapeError(
                f"the gradient of {name} would be incomplete: the loss uses a result that was computed from it "
                "without a tape. Compute that from a trace(), as in w.trace().square().sum(), "
                "or detach() it to make it a constant" + f". {INNER_GRADIENT}" * (self._marks >= TAKEN)
            )
        return None if tensor._source is None else self._by_source.get(tensor._source)

    def _dependencies(self) -> list[object]:
        """The sources on which the values of these gradients depend, among other marks."""
        return [*self._by_source, *(mark.source if type(mark) is Factor else mark for mark in self._marks)]

    def _taken(self, value: Value, asked: Source | None = None) -> Value:
        """A value that was computed from these gradients, marked with what they depend on."""
        if self._behind is None:
            taped: Collection[Source] = self._by_source
            if ParamSource in map(type, taped):
                taped = [source for source in taped if type(source) is not ParamSource]
            if self._marks or VARIABLES:
                marks = lasting(self._dependencies()) | TAKEN
            else:  # the same, without passes that would add a tenth to a small gradient
                marks = TAKEN if taped is self._by_source else TAKEN.union(self._by_source.keys() - taped)
            self._behind = marks, taped
        marks, taped = self._behind
        TAKINGS.note(taped, None if self._marks and self._marks >= TAKEN else asked)
        return Tracked(value, 0, marks)

    def get(self, x: Tensor[S, E, D, Any]) -> Tensor[S, E, D, NoneTape]:
        """The gradient for a parameter, or for a tensor on which `trace()` was called; zeros if it was unused.

        It has no tape, and is marked: `detach()` it for a loss, or use `st.grad` to differentiate through it.
        """
        found = self._find(x) if self._marks or x._source is None else self._by_source.get(x._source)
        if found is None:
            if x._source is None and flags_of(x._value) & LIVE:
                raise TapeError(_INTERMEDIATE)
            if x._source is None or x.dtype.numpy not in INEXACT:
                raise TapeError(
                    "this tensor has no gradient: only parameters do, and float tensors on which trace() was "
                    "called without train=True"
                )
            return result(x.device.place(full(x.sizes, 0, x.dtype.numpy)), x.shape, x)  # whatever changes: no mark
        if found.dtype is not (dtype := (x._stored if isinstance(x, Cell) else x._value).dtype):
            found = QUIET.copy().run(op.cast, found, dtype)
        return result(self._taken(x.device.place(found) if type(found) is Node else found, x._source), x.shape, x)

    def by_path(self, parameters: object) -> dict[str, Tensor[Any, Any, Any, NoneTape]]:
        """What `get` gives for each parameter of a module, or of any container, by its dotted path.

        `st.save` takes that, and an optimizer's `update` takes it back. In a plain container, traced tensors count too.

        >>> model = nn.Linear(2, 1)
        >>> gradients = model(dev.tensor([3.0, 4.0]).trace()).sum().backward()
        >>> {path: gradient.tolist() for path, gradient in gradients.by_path(model).items()}
        {'weight': [[3.0, 4.0]], 'bias': [1.0]}
        """
        found: dict[Source, tuple[str, AnyTensor]] = {}
        for path, tensor in _tensors_in("by_path", parameters):
            if tensor._source is not None and tensor._source not in found:
                self._find(tensor, path or "this parameter")  # so that a refusal names it
                found[tensor._source] = path, self.get(tensor)
        return dict(found.values())

    def __add__(self, other: Gradients) -> Gradients:
        if not isinstance(other, Gradients):
            return NotImplemented
        total = {**self._by_source, **other._by_source}
        for source, value in self._by_source.items():
            if source in other._by_source:
                total[source] = QUIET.copy().run(plus, value, total[source])
        return Gradients._of(total, self._marks | other._marks)

    def __mul__(self, factor: float | Tensor[tuple[()], Any, Any, Any]) -> Gradients:
        if isinstance(factor, Tensor) and not factor.shape:
            return self._scaled(factor._value, self._by_source)
        if not isinstance(factor, (int, float)):
            return NotImplemented
        return self._scaled(double(factor), self._by_source)

    __rmul__ = __mul__

    def __truediv__(self, divisor: float | Tensor[tuple[()], Any, Any, Any]) -> Gradients:
        return self * (1 / divisor)

    @quiet
    def clip_norm(self, max_norm: float | Tensor[tuple[()], Any, Any, Any], parameters: object) -> Gradients:
        """Scale the gradients of a module, or of any container of tensors, to a joint 2-norm of at most `max_norm`.

        >>> x = dev.tensor([3.0, 4.0])
        >>> clipped = x.trace().square().sum().backward().clip_norm(5.0, [x])
        >>> clipped.get(x).numpy().round(4).tolist()
        [3.0, 4.0]
        """
        if isinstance(max_norm, Tensor):
            realize(max_norm.shape, ())
        elif not max_norm >= 0:
            raise ValueError(f"clip_norm needs a max_norm of at least 0, not {max_norm}")
        _, found = self._among("clip_norm", parameters)
        if not found:
            return self
        limit = max_norm._value if isinstance(max_norm, Tensor) else double(max_norm)
        return self._scaled(settle(_clipping_factor(found.values(), limit)), found)

    @quiet
    def norm(self, parameters: object) -> Tensor[tuple[()], f32, Any, NoneTape]:
        """The joint 2-norm of the gradients of a module, or of any container of tensors: what `clip_norm` limits.

        >>> x = dev.tensor([3.0, 4.0])
        >>> x.trace().square().sum().backward().norm([x]).item()
        10.0
        """
        first, found = self._among("norm", parameters)
        norm = op.cast(_joint_norm(found.values()), op.F32)
        return result(self._taken(norm), (), first)

    def _among(self, operation: str, parameters: object) -> tuple[AnyTensor, dict[Any, Value]]:
        """The first of a container's tensors, and the gradients that they have."""
        tensors = _tensors_in(operation, parameters)
        found: dict[Any, Value] = {
            tensor._source: gradient
            for path, tensor in tensors
            if (gradient := self._find(tensor, path or "this parameter")) is not None
        }
        return tensors[0][1], found

    def _scaled(self, factor: Value, sources: Iterable[Source]) -> Gradients:
        marks = self._marks.union(map(Factor, lasting(behind([factor])))) if type(factor) is Tracked else self._marks

        def scale(value: Value) -> Value:
            wide = op.widen(value)
            return op.cast(wide * op.cast(detached(factor), wide.dtype), value.dtype)

        changed = {source: QUIET.copy().run(scale, self._by_source[source]) for source in sources}
        return Gradients._of({**self._by_source, **changed}, marks)

    def __repr__(self) -> str:
        return f"<Gradients of {len(self._by_source)} tensors: by_path(model) lists them>"

    def __copy__(self, memo: object = None) -> Gradients:
        """These gradients, which are immutable. Copies of their sources would be those of no tensor."""
        return self

    __deepcopy__ = __copy__

    def __reduce__(self) -> NoReturn:
        raise TypeError("Gradients belong to this process's tensors: pickle what by_path() or get() gives instead")


def _tensors_in(operation: str, parameters: object) -> list[tuple[str, AnyTensor]]:
    tensors = [(path, item) for path, item in walk(gathered(parameters)) if isinstance(item, Tensor)]
    if not tensors:
        raise TypeError(f"{operation} needs a module or a container of tensors, not {type(parameters).__name__}")
    return tensors


def _joint_norm(gradients: Iterable[Value]) -> Value:
    """In f64, where the squares of exploding gradients do not overflow."""
    total = double(0)
    for gradient in gradients:
        size = op.cast(abs(gradient) if gradient.dtype in COMPLEXES else gradient, total.dtype)
        total = total + reduce_sum(size * size, axes=tuple(range(size.ndim)), keep=False)
    return op.sqrt(total)


def _clipping_factor(gradients: Iterable[Value], limit: Value) -> Value:
    norm = _joint_norm(gradients)
    return op.minimum(op.cast(limit, norm.dtype) / (norm + 1e-6), np.float64(1))
