"""From what stands between the brackets to a shape and a span for each axis."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ....dtypes import INTEGERS, DtypeError, bool_, i64
from ....primitives.addresses import Run
from ....primitives.layout import Region, whole
from ....primitives.values import Node, Sizes, Value, detached, hold
from ....shapes.rules import indexing as rules
from ....shapes.rules.indexing import CountedMask, Window
from ....shapes.sizes import Dims
from ....shapes.targets import IndexArray
from ....shapes.varying import as_size, interval, length, part_of
from ...operands import positions_in, remembered, sizes_of
from ...tensor import AnyTensor, JitError, Tensor, result
from .bounds import window

_BOUNDS = frozenset({int, type(None)})


@dataclass(slots=True)
class Key:
    """An index in the terms of `primitives.addressing`, with the shape that it selects."""

    dims: Dims
    spans: list[range | Run | Value]
    arrays_first: bool


def items_of(x: AnyTensor, index: Any) -> list[Any]:
    """The items of an index, with lists and arrays as tensors: copies, which the caller cannot change later."""
    items = list(index) if isinstance(index, tuple) else [index]
    for place, item in enumerate(items):
        if isinstance(item, (list, tuple, range, np.ndarray)):
            empty = not isinstance(item, np.ndarray) and not len(item)
            items[place] = x.device.tensor(item, dtype=i64 if empty else None)
    return items


def tensors_in(items: list[Any]) -> list[AnyTensor]:
    """The items that are operands."""
    return [item for item in items if isinstance(item, Tensor)]


def is_mask(item: Any) -> bool:
    """Whether an item is a boolean tensor."""
    return isinstance(item, Tensor) and item.dtype is bool_


def is_reusable(items: list[Any]) -> bool:
    """Whether an index names its positions only through tensors, so that a loop gives it one signature."""
    for item in items:
        if not (item.start is item.stop is None if type(item) is slice else type(item) is Tensor or item is ...):
            return False
    return True


def resolve(shape: Dims, items: list[Any]) -> Key:
    """Check the items against a shape."""
    described, found = zip(*map(_describe, items)) if items else ((), ())
    spare, sizes, spans = rules.spare_axes(shape, described), sizes_of(shape), list[Any]()
    final = list(described)
    for place, (item, given) in enumerate(zip(described, found)):
        axis = len(spans)
        if item is ...:
            spans += whole(sizes[axis : axis + spare])
        elif type(item) is Window:
            spans.append(window(given.start, given.stop, given.step, sizes[axis]))
            final[place] = Window(spans[-1].positions.size)
        elif type(item) is slice:
            span = part_of(sizes[axis], item)
            is_usual = (span and span.step == 1) or length(span) > 1
            spans.append(span if is_usual else interval(span.start, span.start + 1) if span else range(0))
        elif type(item) is IndexArray:
            spans.append(positions_in("indexing", given, sizes[axis]))
        elif type(item) is CountedMask:
            spans += given
        elif item is not None:
            start = item + sizes[axis] if item < 0 else item
            spans.append(interval(start, start + 1))
    spans += whole(sizes[len(spans) :])
    return Key(rules.subscript(shape, tuple(final)), spans, rules.arrays_go_first(described))


def basic(shape: Dims, index: Any) -> tuple[Region | None, Sizes, Dims] | None:
    """For an index of plain ints, slices, None and `...`: its region unless that is whole, and the result's shape."""
    items = []
    for item in index if type(index) is tuple else (index,):
        if type(item) is slice:
            item = item.start, item.stop, item.step  # a slice cannot be hashed
            if not _BOUNDS.issuperset(map(type, item)):
                return None
        elif type(item) is not int and item is not None and item is not ...:
            return None
        items.append(item)
    return _resolve_basic(tuple(items), *shape)


@remembered
def _resolve_basic(items: tuple[Any, ...], *shape: Any) -> tuple[Region | None, Sizes, Dims]:
    key = resolve(shape, [slice(*item) if type(item) is tuple else item for item in items])
    region: Any = tuple(key.spans)
    return None if region == whole(sizes_of(shape)) else region, sizes_of(key.dims), key.dims


def _describe(item: Any) -> tuple[Any, Any]:
    """An item as the shape rule takes it, and the values that it holds."""
    if type(item) is int or item is None or item is ...:
        return item, None
    if type(item) is slice:
        start, stop, step = map(_bound, (item.start, item.stop, item.step))
        if type(start) is type(stop) is int and stop < start and hasattr(item.stop, "_unwrapped"):
            # In x[i : i + 4] the end may have wrapped around a narrow dtype. It is 4 further on, as under `jit`.
            stop = max(stop, result(item.stop._unwrapped(), (), item.stop).item())
        bounds = start, stop, step
        return (Window(None) if Node in map(type, bounds) else slice(*bounds)), slice(*bounds)
    if is_mask(item):
        if not item.shape:
            raise TypeError("a mask has at least one axis: choose by a single condition with st.where()")
        if _is_symbolic(item):
            raise JitError("under jit, a mask cannot decide a size: keep the shape with st.where(mask, x, 0)")
        chosen = np.nonzero(item.numpy())
        return CountedMask(item.shape, count=len(chosen[0])), [
            hold(np.ascontiguousarray(positions)) for positions in chosen
        ]
    if isinstance(item, Tensor):
        return IndexArray(item.shape), item._value
    if isinstance(item, (bool, np.bool_)) or not hasattr(item, "__index__"):
        raise TypeError(f"an index is an int, a slice, None, ..., or integers or booleans in a tensor, not {item!r}")
    return as_size(item), None


def _is_symbolic(tensor: AnyTensor) -> bool:
    value = detached(tensor._value)
    return type(value) is Node and value.trace is not None


def _bound(bound: Any) -> Any:
    if not isinstance(bound, Tensor):
        return bound if bound is None or rules.has_runtime_name(bound) else as_size(bound)
    if bound.shape or bound.dtype.numpy not in INTEGERS:
        raise DtypeError(f"a slice's bound is an int or an integer scalar, not {bound.dtype} of rank {bound.ndim}")
    return detached(bound._value) if _is_symbolic(bound) else bound.item()
