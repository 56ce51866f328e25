"""`vmap`: a function of one element, applied to a batch."""

import inspect
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial, wraps
from types import MethodType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..primitives.layout import move_axis
from ..primitives.observers import as_transform
from ..primitives.values import Value, detached
from ..shapes.axes import position
from ..shapes.dims import Axis, ShapeError
from ..shapes.sizes import name_of, show_size, within_limits
from ..tensor.containers import Holder, Part, flatten
from ..tensor.state import Buffer, Cell, Param, StandIn
from ..tensor.tensor import AnyTensor, JitError, Scalar, Tensor
from .maps import ElementTracer, call_mapped
from .recording import as_tensor, leaf_parts, leaves_of, with_leaves
from .tracing.decorator import transformed_module
from .tracing.leaks import holds_symbol

MappedAxes: TypeAlias = Axis | tuple[Axis | None, ...]


class _Leaf(NamedTuple):
    """A tensor that is mapped along the axis at `position`, and where it is: in which argument, and at what path."""

    tensor: AnyTensor
    position: int
    argument: int | str
    path: str

    @property
    def size(self) -> Any:
        return self.tensor.shape[self.position]

    def rows(self, value: Value) -> Value:
        """One of the tensor's values, with that axis first."""
        return move_axis(value, self.position, 0)


def vmap(f: Callable[..., Any], axis: MappedAxes = 0) -> Callable[..., Any]:
    """Apply a function to each element along an axis, all at once. Its results have that axis first.

    With a name, every tensor of the arguments that has that axis is mapped, and the rest are shared. With a position,
    all are mapped. A tuple gives one of those, or None to share, for each positional argument, and shares keywords.
    Each element gets its own random draws, and writing state raises. Of a module, the result is a module too.

    >>> st.vmap(lambda x, scale: x.sum() * scale, (0, None))(dev.tensor([[1.0, 2.0], [3.0, 4.0]]), 10.0).tolist()
    [30.0, 70.0]
    """
    if not callable(f):
        raise TypeError(f"vmap takes a function, not {type(f).__name__}")
    axes = tuple(axis) if isinstance(axis, (tuple, list)) else None
    for one in [axis] if axes is None else [one for one in axes if one is not None]:
        if name_of(one) is None and (isinstance(one, bool) or not hasattr(type(one), "__index__")):
            raise TypeError(f"vmap's axis is a position, a Dim class, or a tuple of those and None, not {axis!r}")
    if isinstance(f, Holder):
        return _shared_self(f, axis)

    @wraps(f, updated=())
    def mapped(*arguments: Any, **options: Any) -> Any:
        if axes is not None and len(axes) != len(arguments):
            raise TypeError(f"vmap has {len(axes)} axes for a call with {len(arguments)} positional arguments")
        given: dict[Any, Any] = {**dict(enumerate(arguments)), **options}
        chosen: dict[Any, Any] = dict.fromkeys(given, axis) if axes is None else dict(enumerate(axes))
        batch = _Batch(f)
        for key in [key for key, own in chosen.items() if own is not None]:
            if not name_of(chosen[key]):
                batch.refuse_arrays(given[key], key)
            parts = leaf_parts(given[key])
            elements = [batch.element(part, chosen[key], key) for part in parts]
            if any(element is not part.item for element, part in zip(elements, parts)):
                given[key] = with_leaves(given[key], elements)
        if batch.first is None:
            raise ShapeError(f"vmap has nothing to map: no tensor among the arguments has the axis {_spelled(axis)}")
        return as_transform("vmap", partial(batch.run, [given.pop(index) for index in range(len(arguments))], given))

    return mapped


def _shared_self(subject: Any, axis: MappedAxes) -> Callable[..., Any]:
    """A module whose calls are mapped, and which has the same parameters; or such a module's method."""
    if isinstance(subject, Holder):
        twin: Callable[..., Any] = transformed_module(subject, partial(_shared_self, axis=axis), ["__call__"])
        return twin
    return lambda self, *arguments, **options: vmap(MethodType(subject, self), axis)(*arguments, **options)


def _spelled(axis: Any) -> str:
    return f"({', '.join(map(_spelled, axis))})" if isinstance(axis, (tuple, list)) else show_size(axis)


class _Batch:
    """One call: the tensors that are mapped, and the trace of the function on an element of each."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._tracer = function, ElementTracer()
        self.first: _Leaf | None = None  # the first whose axis has a name, if any has
        self._operands: list[Value] = []
        self._parameters: dict[object, _Leaf] = {}  # by the sources of their elements

    def _label(self, argument: int | str, path: str) -> str:
        name = argument if isinstance(argument, str) else f"argument {argument}"
        with suppress(TypeError, ValueError):  # it has no signature
            parameters = inspect.signature(self._function).parameters.values()
            names = [one.name for one in parameters if one.kind <= one.POSITIONAL_OR_KEYWORD]
            name = dict[object, str](enumerate(names)).get(argument, name)
        return f"{name}.{path}" if path else name

    def refuse_arrays(self, given: object, argument: int | str) -> None:
        """Raise for a NumPy array in an argument that is mapped by position, since it would be shared."""
        for part in flatten(given):
            if isinstance(part.item, np.ndarray) and not part.is_setting:
                label = self._label(argument, part.path)
                raise TypeError(f"vmap cannot map {label}, a NumPy array: make a tensor of it with dev.tensor()")

    def element(self, part: Part, axis: Axis, argument: int | str) -> Any:
        """What the function gets for a leaf of an argument."""
        tensor, name = part.item, name_of(axis)
        if (
            not isinstance(tensor, Tensor)
            or type(tensor) is Scalar
            or (name and name not in map(name_of, tensor.shape))
        ):
            return tensor
        try:
            leaf = _Leaf(tensor, position(tensor.shape, axis), argument, part.path)
        except ShapeError as error:
            raise ShapeError(f"vmap cannot map {self._label(argument, part.path)}: {error}") from None
        self._join(leaf)
        is_parameter = isinstance(tensor, Param) and type(tensor) is not StandIn
        self._operands.append(leaf.rows(detached(tensor._value) if is_parameter else tensor._value))
        shape = (*tensor.shape[: leaf.position], *tensor.shape[leaf.position + 1 :])
        element: AnyTensor = Tensor(self._tracer.element(self._operands[-1]), shape, tensor.device)
        if not isinstance(tensor, Param):
            return Buffer(element) if isinstance(tensor, Cell) else element
        parameter = Param(element) if is_parameter else StandIn(element._value, shape, tensor.device)
        parameter._frozen = tensor.frozen
        if is_parameter:
            self._parameters[parameter._source] = leaf
        return parameter

    def _join(self, leaf: _Leaf) -> None:
        first = self.first or leaf
        if first.size != leaf.size or len({name_of(first.size), name_of(leaf.size)} - {None}) > 1:
            one, other = (f"{self._label(x.argument, x.path)} has {x.size!r}" for x in (first, leaf))
            raise ShapeError(f"vmap maps axes that differ: {one}, but {other}")
        self.first = leaf if name_of(leaf.size) and not name_of(first.size) else first

    def run(self, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
        """Trace the function on the elements, and compute it for them all."""
        assert self.first is not None
        with self._tracer.active():
            try:
                returned = self._function(*arguments, **options)
            except JitError as error:  # what needs a value cannot know whose trace it is in
                error.args = (re.sub(r"\b(while|under) jit\b", r"\1 vmap", str(error)),)
                raise
            leaves = leaves_of(returned)
            closure = self._tracer.finish([as_tensor(leaf)._value for leaf in leaves])
        for part in flatten(returned):
            is_leaf = part.children is None and not (part.is_setting or part.earlier)
            if is_leaf and not isinstance(part.item, Tensor) and holds_symbol(part.item):
                raise TypeError(
                    f"vmap cannot return tensors inside a {type(part.item).__name__}: "
                    "use a tuple, list, dict, dataclass or module"
                )
        shapes = [within_limits((self.first.size, *as_tensor(leaf).shape)) for leaf in leaves]
        operands, mapped = list(self._operands), [True] * len(self._operands)
        for value in closure.captured:
            leaf = self._parameters.get(getattr(value, "source", None))
            operands.append(value if leaf is None else leaf.rows(leaf.tensor.recorded()))  # type: ignore[attr-defined]
            mapped.append(leaf is not None)
        aliases: dict[object, object] = {own: leaf.tensor._source for own, leaf in self._parameters.items()}
        found = call_mapped(closure, operands, mapped, +self.first.size, aliases=aliases)
        return with_leaves(returned, map(self._result, leaves, found, shapes))

    def _result(self, leaf: Any, value: Value, shape: tuple[Any, ...]) -> AnyTensor:
        """State that the function made is state of the batch, so mapping a constructor gives an ensemble."""
        assert self.first is not None
        device = (leaf if isinstance(leaf, Tensor) and type(leaf) is not Scalar else self.first.tensor).device
        value = device.place(value)
        if id(leaf) not in self._tracer.new:
            return (StandIn if isinstance(leaf, Param) else Tensor)(value, shape, device)
        cell: AnyTensor = type(leaf)(Tensor(detached(value), shape, device))
        if isinstance(cell, Param):
            cell._frozen = leaf.frozen
        return cell
