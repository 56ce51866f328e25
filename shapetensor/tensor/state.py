"""Tensors that can be given new values: parameters, buffers, optimizer state and the random generator."""

from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any, Self

from typing_extensions import TypeVar

from ..autodiff.dependencies import ParamSource as ParamSource, behind
from ..devices.evaluation import settle, settle_all
from ..devices.turns import RUNNING, TURNS, Claim, wait_for
from ..dtypes import INEXACT, Dtype, DtypeError, from_numpy
from ..graph.tracer import CONTEXT
from ..primitives.observers import OBSERVERS, observed
from ..primitives.values import (
    LARGE,
    LIVE,
    TAPED,
    TRAINING,
    Node,
    Source,
    Tracked,
    Value,
    as_node,
    detached,
    flags_of,
    source_of_gradient,
)
from ..shapes.dims import Shape, ShapeError
from ..shapes.sizes import difference, show
from .device import Device
from .marks import varies
from .tensor import AnyTensor, NoneTape, TapeError, Tensor

S = TypeVar("S", bound=Shape, default=Any)
E = TypeVar("E", bound=Dtype, default=Any)
# No constructor sets this one: a module's `to_device` moves its cells, and their types would not follow.
D = TypeVar("D", bound=Device, default=Any)

_BACKEND, _IS_EXCLUSIVE, _STORED = map(attrgetter, ("device.backend", "_exclusive", "_stored"))


class Revision:
    """Counts the events after which a compiled program must look at its cells again."""

    count = 0


class Cell(Tensor[S, E, D, NoneTape]):
    """A tensor whose identity stays while its value is replaced. Operations capture the value of the moment.

    `_exclusive` says that nothing else refers to the stored array, so a compiled step may overwrite it. That
    also holds for a value that is not computed yet: see `_postpone`. `_remembered` says that a program keeps
    what it made of that array, so that a step has to put a new view in its place when it overwrites it.
    """

    __slots__ = ("_exclusive", "_remembered", "_stored")

    def __init__(self, tensor: AnyTensor) -> None:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{type(self).__name__} holds a tensor, not {type(tensor).__name__}")
        self.shape, self.device, self._source = tensor.shape, tensor.device, None
        self._stored: Value = detached(tensor._value)
        self._exclusive = self._remembered = False
        if (capture := CONTEXT.capture) is not None:
            capture.created(self)

    def read(self) -> Value:
        """The value of the moment, with no history. It is never overwritten afterwards."""
        if (capture := CONTEXT.capture) is not None:
            return capture.read(self)
        with RUNNING:
            if self._exclusive:
                _wait_to_read([self])
                settle(self._stored)
                self._exclusive = False
                Revision.count += 1
            return self._stored

    @property
    def _value(self) -> Value:
        return self.read()

    @_value.setter
    def _value(self, value: Value) -> None:
        write([(self, value)])

    @property
    def dtype(self) -> type[E]:
        return from_numpy(self._stored.dtype)  # type: ignore[return-value]

    def assign(self, tensor: Tensor[S, E, D, Any]) -> None:
        """Hold another tensor of the same shape, dtype and device."""
        if reason := difference(self.shape, tensor.shape):
            raise ShapeError(f"cannot assign {show(tensor.shape)} to {show(self.shape)}: {reason}")
        if tensor.dtype is not self.dtype:
            raise DtypeError(f"cannot assign {tensor.dtype} to {self.dtype}: convert it with to_dtype()")
        self.device.require_same("assign", tensor.device)
        self._value = tensor._value

    def _postpone(self, value: Value) -> None:
        """Hold a value that nothing else refers to. A large one is computed when it is first read, if ever."""
        is_plain = CONTEXT.capture is None and type(self) is not StandIn and self.device.backend is None
        if not (is_plain and _is_postponed(value) and value.size >= LARGE):
            return write([(self, value)])
        with RUNNING:
            Revision.count += 1
            self._stored, self._exclusive = value, True

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        with RUNNING:
            if CONTEXT.capture is not None or not _is_postponed(self._stored):
                return type(self)(Tensor(self.read(), self.shape, self.device))
            stored = as_node(self._stored)
            copy = type(self)(Tensor(stored.with_operands(stored.operands), self.shape, self.device))
        copy._exclusive = True
        return copy

    def __copy__(self) -> Self:
        return self.__deepcopy__({})


def read_all(cells: Sequence[Cell]) -> list[Value]:
    """What `read` gives for each, all of one moment."""
    with RUNNING:
        if CONTEXT.capture is not None or any(map(_IS_EXCLUSIVE, cells)):
            _wait_to_read(cells)
            return [cell.read() for cell in cells]
        return list(map(_STORED, cells))


def _wait_to_read(cells: Sequence[Cell]) -> None:
    if TURNS:
        wait_for(Claim(frozenset(map(id, cells)), frozenset()))


def write(changes: Iterable[tuple[Cell, Value]]) -> None:
    """Give cells new values: all of them, or none if computing one fails."""
    cells, values = [], []
    for cell, value in changes:
        if type(cell) is StandIn:
            raise TapeError("the module that grad passes on or returns is a copy: change the original's parameters")
        cells.append(cell)
        if type(value) is Tracked and isinstance(cell, Param):
            _refuse_history(value, cell)
        values.append(value.value if type(value) is Tracked else value)
    if OBSERVERS:
        observed("writing", lambda: None, cells, values)
    if (capture := CONTEXT.capture) is not None:
        for cell, value in zip(cells, values):
            capture.write(cell, value)
        return
    if Node in map(type, values) or any(map(_BACKEND, cells)):
        values = settle_all([cell.device.place(value) for cell, value in zip(cells, values)])
    with RUNNING:
        Revision.count += 1
        for cell in cells:
            cell._exclusive = False
        # One call into C, which Ctrl-C cannot interrupt half way.
        list(map(setattr, cells, ["_stored"] * len(cells), values))


def _is_postponed(value: Value) -> bool:
    return type(value) is Node and value.array is None and value.trace is None and value.backend is None


def _refuse_history(value: Value, target: "Param[Any, Any, Any] | None") -> None:
    """Raise if a gradient would be lost in a parameter, which holds only elements.

    Nothing is lost in an update from parameters alone, such as a moving average, of one of them or of a frozen one.
    """
    if flags_of(value) & LIVE and not varies(value):
        sources = [one for one in behind([value]) if isinstance(one, Source)]
        is_update = target is not None and (target.frozen or target._source in sources)
        if is_update and not flags_of(value) & TRAINING and {*map(type, sources)} == {ParamSource}:
            return
    elif not varies(value):
        return
    raise TapeError(
        "a parameter keeps no history, so the gradient through this value would be lost: detach() it if it is a "
        "constant. To differentiate through a weight, put the tensor itself in the layer's attribute"
    )


class Buffer(Cell[S, E, D]):
    """State of a module that has no gradient, such as a running mean."""

    __slots__ = ()

    def __init__(self, tensor: Tensor[S, E, Any, Any]) -> None:
        super().__init__(tensor)


class Param(Cell[S, E, D]):
    """A weight: it gets a gradient wherever it is an operand of a recorded operation.

    >>> weight = nn.Param(dev.tensor([1.0, 2.0]))
    >>> (dev.tensor([3.0, 4.0]).trace() * weight).sum().backward().get(weight).tolist()
    [3.0, 4.0]
    """

    __slots__ = ("_frozen", "_marks")

    def __init__(self, tensor: Tensor[S, E, Any, Any]) -> None:
        super().__init__(tensor)
        if self._stored.dtype not in INEXACT:
            raise DtypeError(f"a Param is a float or complex tensor, not {self.dtype}: use a Buffer")
        if type(tensor) is StandIn or not isinstance(tensor, Cell):  # another parameter's copy is a new start
            _refuse_history(tensor._value, None)
        self._source = ParamSource()
        self._marks: frozenset[object] = frozenset([self._source])
        self._frozen = False

    @property
    def frozen(self) -> bool:
        """Whether it is a constant for now, which gets no gradient."""
        return self._frozen

    @frozen.setter
    def frozen(self, frozen: bool) -> None:
        if (capture := CONTEXT.capture) is not None:
            capture.freezing(self)
        with RUNNING:
            Revision.count += 1
            self._frozen = frozen

    @property
    def _value(self) -> Value:
        if CONTEXT.recording or self._frozen:
            return self.recorded()
        return Tracked(self.read(), 0, self._marks)

    @_value.setter
    def _value(self, value: Value) -> None:
        write([(self, value)])

    def recorded(self) -> Value:
        """The value as an operand of a recorded operation."""
        assert self._source is not None
        return self.read() if self._frozen else source_of_gradient(self.read(), self._source)

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        copy = super().__deepcopy__(memo)
        copy.frozen = self.frozen
        return copy


class StandIn(Param[Any, Any, Any]):
    """What takes a parameter's place in the copy of a module that `grad` passes on or returns.

    It is found and typed as a parameter, but holds one value for good, and with its history.
    """

    __slots__ = ("_held",)

    def __init__(self, value: Value, shape: Any, device: Any) -> None:
        self.shape, self.device, self._source = shape, device, None
        self._held, self._stored = value, detached(value)
        self._exclusive = self._remembered = self._frozen = False

    @property
    def _value(self) -> Value:
        return self._stored if self._frozen else self._held

    @_value.setter
    def _value(self, value: Value) -> None:
        write([(self, value)])

    def read(self) -> Value:
        """With its history, so that copying it to a parameter is refused as assigning it is."""
        return self._value

    recorded = read

    def __deepcopy__(self, memo: dict[int, object]) -> Any:
        is_varying = flags_of(self._held) & TAPED or varies(self._held)
        copy: Param[Any, Any, Any] = StandIn(self._held, self.shape, self.device) if is_varying else Param(self)
        copy._frozen = self._frozen
        return copy
