"""What primitives compute on: small arrays, graph nodes, and either of those on a tape.

A *value* has no axis names and broadcasts as NumPy does. It is one of:

- a NumPy array or scalar, on which an operation is a NumPy call;
- a `Node`, on which an operation grows a graph that is compiled when a result is needed;
- a `Tracked`, which wraps one of those and remembers where it came from.

All three have `shape`, `dtype`, `ndim`, `size` and Python's operators, so a formula is written once.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from enum import Enum, auto
from itertools import count
from math import inf, prod
from operator import attrgetter
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

from ..shapes.varying import VARYING, holds_varying

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Sizes: TypeAlias = tuple[int, ...]
NumpyDtype: TypeAlias = np.dtype[Any]

# From this many elements on, a compiled kernel repays the cost of calling it.
LARGE = 1 << 15

# The `trace` of a node that depends on varying sizes, and on no input.
SIZED = object()

_clock = count(0, -1)


class Value:
    """All that a formula may use. To a checker an array is one too, once it has passed through `hold`.

    A protocol or a union would say so outright, but NumPy's overloads then make mypy several times slower.
    """

    __slots__ = ()
    __array_ufunc__ = None  # so that `array * node` comes to us

    if TYPE_CHECKING:  # `operators.py` attaches the operators

        @property
        def shape(self) -> Sizes: ...
        @property
        def dtype(self) -> NumpyDtype: ...
        @property
        def ndim(self) -> int: ...
        @property
        def size(self) -> int: ...
        def __neg__(self) -> Value: ...
        def __add__(self, other: Term, /) -> Value: ...
        def __eq__(self, other: Term, /) -> Value: ...  # type: ignore[override]

        __abs__ = __invert__ = __neg__
        __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __eq__  # type: ignore[assignment]
        __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __add__
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __add__
        __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = __add__
        __rand__ = __ror__ = __rxor__ = __rlshift__ = __rrshift__ = __add__

    def __bool__(self) -> bool:
        raise TypeError("a formula on values cannot branch on their contents: use where()")


# An operand of an element-wise primitive. A Python number takes the dtype of the value beside it.
Term: TypeAlias = Value | Array | np.generic | complex
NDARRAY: Any = np.ndarray  # for `type(value) is NDARRAY`, which a checker would otherwise take to be false


class Kind(Enum):
    """What the compiler may do with a primitive."""

    ELEMENTWISE = auto()
    REDUCTION = auto()
    VIEW = auto()
    STRUCTURED = auto()  # has a lowering of its own
    EXTERNAL = auto()  # its kernel is called back from the one native call on the CPU, and between segments on Cuda
    COMPOSITE = auto()  # its kernel is a formula on values, so it never reaches a graph
    COMPOUND = auto()  # likewise a formula, but one node of a graph until a back end expands it


class Operation(Protocol):
    """What a node tells of its `Primitive`, which is defined later because it makes nodes."""

    name: str
    kind: Kind
    kernel: Callable[..., Any]
    infer: Callable[..., Any] | None
    work: Callable[..., int] | None
    prepare: Callable[..., Any] | None

    def __call__(self, *operands: Any, **params: Any) -> Any: ...
    def node(self, values: Sequence[Value], params: dict[str, Any]) -> Any: ...


class Node(Value):
    """An operation that has not run yet, or a leaf of such a graph.

    A leaf has no primitive. It holds an `array`, or stands for an input of a function that is traced.
    `trace` identifies that trace, in every node that depends on such an input. `backend` is where the
    node is computed, and None for the host. `serial` rises with the time of creation.
    """

    __slots__ = ("array", "backend", "dtype", "operands", "params", "primitive", "serial", "shape", "size", "trace")

    shape: Sizes
    dtype: NumpyDtype
    size: int

    def __init__(
        self,
        primitive: Operation | None,
        operands: tuple[Node, ...],
        params: dict[str, Any],
        shape: Sizes,
        dtype: NumpyDtype,
        array: Any = None,
    ) -> None:
        self.primitive = primitive
        self.operands = operands
        self.params = params
        self.shape = shape
        self.dtype = dtype
        self.size = prod(shape)
        self.array = array
        self.serial = -next(_clock)
        self.trace: Any = None
        self.backend: Any = None
        for operand in operands:
            if operand.trace is not None and (operand.trace is not SIZED or self.trace is None):
                self.trace = operand.trace
            if operand.backend is not None:
                self.backend = operand.backend

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def strides(self) -> Sizes | None:
        """A leaf's, in bytes. None stands for row-major."""
        strides: Sizes | None = self.params["strides"] if self.array is None else self.array.strides
        return strides

    def with_operands(self, operands: Sequence[Node]) -> Node:
        """The same operation on other nodes of the same shapes, dtypes and devices. A leaf stays itself."""
        if self.primitive is None:
            return self
        copy = Node(self.primitive, tuple(operands), self.params, self.shape, self.dtype)
        copy.backend = self.backend
        if VARYING and copy.trace is None and holds_varying(self.params):
            copy.trace = SIZED
        return copy

    def resolve(self, array: Any) -> None:
        """Become a leaf, which frees the graph behind this node."""
        self.array = array
        self.primitive, self.operands = None, ()

    def __repr__(self) -> str:
        return f"<{self.primitive.name if self.primitive else 'leaf'} {self.dtype}{list(self.shape)}>"


def leaf(array: Any, backend: Any = None) -> Node:
    """A node that holds an array."""
    node = Node(None, (), {}, array.shape, array.dtype, array)
    node.backend = backend
    return node


def placeholder(
    shape: Sizes, dtype: NumpyDtype, trace: object, strides: Sizes | None = None, backend: Any = None
) -> Node:
    """An input of a traced function. Strides are in bytes, and row-major unless given."""
    node = Node(None, (), {"strides": strides}, shape, dtype)
    node.trace, node.backend = trace, backend
    return node


def hold(array: Any, backend: Any = None) -> Value:
    """An array as a value: a leaf if it is large or not on the host, so that operations on it are compiled."""
    return array if array.size < LARGE and backend is None else leaf(array, backend)


double: Callable[[float], Value] = np.float64  # type: ignore[assignment]

TAPED = 1  # the tensor has an OwnedTape
TRAINING = 2  # it descends from trace(train=True)
LIVE = 4  # a gradient can flow from it to a source

NO_MARKS: frozenset[object] = frozenset()
# The params of an entry whose pullback runs a user's code.
OPAQUE: Mapping[str, Any] = MappingProxyType({})

# The one form of a derivative: `pullback(entry, cotangent, walk)` sends each of the entry's operands its share.
Pullback: TypeAlias = Callable[["Tracked", Any, Any], None]


class Source:
    """The identity under which a gradient is stored: one for each parameter and each taped tensor."""

    __slots__ = ("__weakref__", "taken")

    def __init__(self) -> None:
        self.taken: int | None = None  # when a gradient that depends on it was first taken out since its `trace()`


class Tracked(Value):
    """A value with its history: an entry of the tape if it is `LIVE`, and otherwise only flags and marks.

    `marks` are the sources whose gradients would be incomplete if this value reached a loss. `order` falls
    with time, so that a heap yields each entry before those it was computed from. `values` are what its
    `pullback` reads, which for a primitive are the operands without their histories.
    """

    __slots__ = ("flags", "marks", "operands", "order", "params", "pullback", "source", "value", "values")

    def __init__(
        self,
        value: Value | tuple[Value, ...],
        flags: int,
        marks: frozenset[object] = NO_MARKS,
        pullback: Pullback | None = None,
        operands: tuple[Any, ...] = (),
        values: Sequence[Any] = (),
        params: Any = None,
    ) -> None:
        self.value: Any = value  # a tuple only in the entry behind several results
        self.flags = flags
        self.marks = marks
        self.pullback = pullback
        self.operands = operands
        self.values = values
        self.params = params
        self.source: Source | None = None
        self.order = next(_clock)

    # Read in every operation, and an `attrgetter` takes half the time of a method.
    shape: Any = property(attrgetter("value.shape"))
    dtype: Any = property(attrgetter("value.dtype"))
    ndim: Any = property(attrgetter("value.ndim"))
    size: Any = property(attrgetter("value.size"))


def source_of_gradient(value: Value, source: Source | None, marks: frozenset[object] = NO_MARKS) -> Tracked:
    """The start of a tape: its gradient is stored under `source`."""
    entry = Tracked(value, TAPED | LIVE, marks)
    entry.source = source
    return entry


def detached(value: Value) -> Value:
    """The value without any history."""
    return value.value if type(value) is Tracked else value


def flags_of(value: Value) -> int:
    """Which of `TAPED`, `TRAINING` and `LIVE` hold."""
    return value.flags if type(value) is Tracked else 0


def without_gradient(value: Value) -> Value:
    """The value as a constant that is still taped, and still training data, if it was."""
    flags = flags_of(value) & ~LIVE
    return Tracked(detached(value), flags) if flags else detached(value)


def marks_of(value: Value) -> frozenset[object]:
    """The marks that the value itself bears."""
    return value.marks if type(value) is Tracked else NO_MARKS


def passed_on(value: Value, flags: int, marks: frozenset[object]) -> Tracked:
    """A new entry for the same elements, whose gradient goes on to the value."""
    return Tracked(detached(value), flags, marks, _pass_on, (value,))


def _pass_on(entry: Tracked, cotangent: Value, walk: Any) -> None:
    if walk.wants(operand := entry.operands[0]):
        walk.send(operand, cotangent, True)


def now() -> int:
    """A moment on the clock of entries and nodes: earlier ones have a greater `order`, or a greater `-serial`."""
    return next(_clock)


def history(roots: Iterable[Value], stop: Collection[object] = (), since: float = inf) -> list[Tracked]:
    """The entries behind these values, oldest first.

    It does not look behind one whose source or order is in `stop`, or that is older than the moment `since`.
    """
    found = {root.order: root for root in roots if type(root) is Tracked and root.flags & LIVE}
    unvisited = list(found.values())
    while unvisited:
        entry = unvisited.pop()
        for operand in () if entry.source in stop or entry.order in stop or entry.order > since else entry.operands:
            if type(operand) is Tracked and operand.flags & LIVE and operand.order not in found:
                found[operand.order] = operand
                unvisited.append(operand)
    return [found[order] for order in sorted(found, reverse=True)]


def is_symbolic(value: Value) -> bool:
    """Whether a value depends on the inputs of a trace."""
    node = detached(value)
    return type(node) is Node and node.trace is not None


def as_node(value: Value) -> Node:
    """A value without its history, as part of a graph."""
    value = detached(value)
    return value if type(value) is Node else leaf(np.asarray(value))
