"""The tensor: a value with named axes on a device. Its operations are attached by `operations/`."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeAlias

import numpy as np
from typing_extensions import TypeVar

from .. import dtypes
from ..devices.evaluation import settle
from ..dtypes import INEXACT, Dtype, f32
from ..graph.tracer import CONTEXT, JitError as JitError
from ..graph.verifier import VERIFYING, require
from ..primitives.values import TAPED, Array, Node, Source, Tracked, Value, detached, flags_of
from ..shapes.dims import Shape, ShapeError
from ..shapes.sizes import MAX_ELEMENTS, show, sizes_of, within_limits
from .device import Cpu, Device

if TYPE_CHECKING:
    from .methods import TensorMethods
else:

    class TensorMethods:
        """The operations, as checkers see them. They are attached to `Tensor` itself."""

        __slots__ = ()

        def __class_getitem__(cls, parameters):
            return super().__class_getitem__(parameters) if issubclass(cls, Generic) else cls


class NoneTape:
    """The tape of a tensor whose operations are not recorded."""


class OwnedTape:
    """The tape of a tensor that descends from `trace()`."""


Tape: TypeAlias = NoneTape | OwnedTape
TRACED_TEXT = "<traced by jit>"  # in place of the elements


class TapeError(RuntimeError):
    """A gradient was asked for that would be missing or incomplete, or would silently be dropped."""


# All four are invariant: a covariant shape lets mismatches through.
S = TypeVar("S", bound=Shape)
E = TypeVar("E", bound=Dtype, default=f32)
D = TypeVar("D", bound=Device, default=Cpu)
T = TypeVar("T", bound=Tape, default=NoneTape)


class Tensor(TensorMethods[E, S, E, D, T], Generic[S, E, D, T]):
    """An immutable array whose shape, dtype, device and tape are part of its type. A device makes one.

    >>> x = st.Cpu().tensor([[1.0, 2.0], [3.0, 4.0]])
    >>> x.mean(0).tolist()
    [2.0, 3.0]
    """

    __slots__ = ("__weakref__", "_source", "_unwrapped", "_value", "device", "shape")
    __array_ufunc__ = None  # NumPy's functions would drop names and gradients
    __hash__ = object.__hash__

    def __init__(self, value: Value, shape: S, device: D) -> None:
        self._value = value
        self.shape = shape
        self.device = device
        self._source: Source | None = None
        self._unwrapped: Callable[[], Value]  # only of a narrow integer scalar from arithmetic: its value in `i64`

    @property
    def sizes(self) -> tuple[int, ...]:
        """The shape as plain ints."""
        return sizes_of(self.shape)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return prod(self.sizes)

    @property
    def dtype(self) -> type[E]:
        """The element type, such as `st.f32`."""
        return dtypes.from_numpy(self._value.dtype)  # type: ignore[return-value]

    @property
    def tape(self) -> type[T]:
        """`OwnedTape` if this descends from `trace()`, and otherwise `NoneTape`."""
        return OwnedTape if flags_of(self._value) & TAPED else NoneTape  # type: ignore[return-value]

    def numpy(self) -> Array:
        """The elements as a read-only NumPy array, which never changes afterwards."""
        value: Value | Array = settle(detached(self._value))
        if type(value) is Node:
            if value.trace is not None:
                what, fix = "a tensor", "and return the tensor to read it outside"
                if type(self) is Scalar:
                    what, fix = "a float argument", "or read the float from a closure, where a change traces again"
                choose = "choose with st.where() or st.maximum() instead of `if` or max()"
                raise JitError(f"{what} has no value while jit traces: {choose}, {fix}")
            value = self.device.download(value)
        if CONTEXT.readings is not None and value.dtype in INEXACT:
            CONTEXT.readings.append(None)
        array: Array = np.asarray(value).view()
        array.flags.writeable = False
        return array

    def tolist(self) -> Any:
        """The elements as nested lists of Python numbers."""
        return self.numpy().tolist()

    def item(self) -> Any:
        """The only element, as a Python number."""
        array = self.numpy()
        if array.size != 1:
            raise ShapeError(f"item() needs one element, not {show(self.shape)}: reduce it, or use tolist()")
        return array.item()

    def _refuse_if_taped(self, conversion: str, instead: str) -> None:
        if flags_of(self._value) & TAPED and self._value.dtype in INEXACT:
            self.numpy()  # under jit, the missing value is the first thing to report
            raise TapeError(f"{conversion} would drop this traced tensor's gradient: use {instead} or detach()")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        self._refuse_if_taped("converting to an array", "numpy()")
        return np.array(self.numpy(), dtype, copy=copy)

    def __float__(self) -> float:
        self._refuse_if_taped("float()", "item()")
        return float(self.item())

    def __complex__(self) -> complex:
        self._refuse_if_taped("complex()", "item()")
        return complex(self.item())

    def __int__(self) -> int:
        self._refuse_if_taped("int()", "item()")
        return int(self.item())

    def __bool__(self) -> bool:
        if self.numpy().size != 1:
            raise ShapeError(f"a tensor of shape {show(self.shape)} has no truth value: use any() or all()")
        return bool(self.item())

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor of rank 0 has no length")
        return int(self.shape[0])

    if not TYPE_CHECKING:  # so that checkers refuse the assignment too

        def __setitem__(self, index: object, value: object) -> NoReturn:
            raise TypeError("tensors are immutable: x.at[i].set(v) and x.at[i].add(v) give a changed copy")

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __repr__(self) -> str:
        name, value = type(self).__name__, detached(self._value)
        if type(value) is Node and value.trace is not None:
            elements = TRACED_TEXT
        else:
            elements = np.array2string(self.numpy(), separator=", ", prefix=f"{name}(")
        details = [f"shape={self.shape}", f"dtype={self.dtype}"]
        details += [f"device={self.device}"] * (self.device.backend is not None)
        details += ["traced"] * (self.tape is OwnedTape)
        return f"{name}({elements}, {', '.join(details)})"


AnyTensor: TypeAlias = Tensor[Any, Any, Any, Any]


class Scalar(Tensor[Any, Any, Any, Any]):
    """A Python float given to `grad` or `jit`: an `f64` until it meets a tensor, whose dtype it then takes."""

    __slots__ = ()

    # These two are written out so that `jit` sees Python ask for them, and traces for the float itself.
    def __hash__(self) -> int:
        return object.__hash__(self)

    __class__ = property(lambda self: Scalar)


_blank = object.__new__
NO_VALUE: Any = None  # of a tensor that is left out, or that only tells `result` a device


def result(value: Value, shape: Shape, like: AnyTensor) -> AnyTensor:
    """A formula's value as a tensor on another's device. Deferred work is done here, unless `jit` traces it."""
    device = like.device
    if device.backend is not None:
        value = device.place(value)
    if type(value.value if type(value) is Tracked else value) is Node:
        if value.size > MAX_ELEMENTS:
            within_limits(shape)
        if not CONTEXT.deferring:
            value = settle(value)
    if type(like) is Scalar and not shape and value.dtype == np.float64:
        return Scalar(value, shape, device)
    tensor: AnyTensor = _blank(Tensor)  # half the time of calling the class, in every operation
    tensor._value, tensor.shape, tensor.device, tensor._source = value, shape, device, None
    return tensor


def _verifying(make: Callable[..., Any], position: int) -> Any:
    """`make`, checking the value at this position against the shape after it. A test inside would slow all users."""

    def verified(*arguments: Any) -> Any:
        value, shape = arguments[position : position + 2]
        require(value is None or value.shape == sizes_of(shape), shape, "a tensor has its value's shape")
        return make(*arguments)

    return verified


if VERIFYING:
    result, Tensor.__init__ = _verifying(result, 0), _verifying(Tensor.__init__, 1)  # type: ignore[method-assign]
