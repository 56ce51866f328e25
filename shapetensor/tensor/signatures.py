"""A call's arguments as a hashable signature, and the same arguments with other values."""

from collections.abc import Iterable, Iterator
from typing import Any

from ..graph.tracer import CONTEXT
from ..primitives.observers import OBSERVERS
from ..primitives.values import Node, Tracked, Value
from ..shapes.dims import Dim
from .containers import Holder
from .state import Buffer, Param
from .tensor import AnyTensor, Tensor

_LONGEST = 256
_SETTINGS = frozenset({int, bool, str, type(None), type(...), type})
_TENSOR, _END = object(), object()


def describe(items: Iterable[Any], signature: list[Any], tensors: list[AnyTensor]) -> bool:
    """Add arguments to a signature whose items' types count, and list their tensors, of which it has only layouts.

    False unless they hold nothing but plain settings and computed tensors on the host.
    """
    for item in items:
        kind = type(item)
        if kind in _SETTINGS:
            signature.append(item)
        elif kind is Tensor or kind is Param or kind is Buffer:
            value = item._value if kind is Tensor else item._stored
            if type(node := value.value if type(value) is Tracked else value) is Node:
                if node.array is None or node.backend is not None or CONTEXT.deferring:
                    return False
                signature.append(node.array.strides)
            tensors.append(item)
            signature += item.shape
            signature += len(item.shape), _TENSOR
        elif kind is float:
            signature.append(item or (repr(item),))  # the two zeros are equal
        elif (parts := item if kind is tuple else _parts(item)) is not None:
            signature.append((kind,) if kind is tuple or kind is list or kind is slice else _label(item))
            if len(signature) + len(parts) > _LONGEST:
                return False
            if kind is tuple and _SETTINGS.issuperset(map(type, parts)):
                signature += parts
            elif not describe(parts, signature, tensors):
                return False
            signature.append(_END)
        elif isinstance(item, (Dim, type)):
            signature.append(item)
        else:
            return False
    return True


def _label(layer: Holder) -> tuple[object, ...]:
    return type(layer), CONTEXT.training, *vars(layer)


def _parts(item: Any) -> Any:
    """What a container holds, if a signature can describe it. A user's layer may read more than its attributes."""
    kind = type(item)
    if kind is tuple or kind is list:
        return item
    if kind is slice:
        return item.start, item.stop, item.step
    if not (isinstance(item, Holder) and kind.__module__.startswith("shapetensor.")):
        return None
    parts = vars(item).values()
    # A script would hide the calls of its layers from an observer.
    return None if OBSERVERS and any(isinstance(part, Holder) for part in parts) else parts


def with_values(item: Any, values: Iterator[Value]) -> Any:
    """A copy of what was described, with tensors that hold these values."""
    if isinstance(item, Tensor):
        return Tensor(next(values), item.shape, item.device)
    if (parts := _parts(item)) is None:
        return item
    parts = [with_values(part, values) for part in parts]
    if not isinstance(item, Holder):
        return slice(*parts) if type(item) is slice else type(item)(parts)
    copy = object.__new__(type(item))
    vars(copy).update(zip(vars(item), parts))
    return copy
