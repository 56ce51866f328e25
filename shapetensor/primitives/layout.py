"""Primitives that move elements without changing them."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from math import prod
from operator import itemgetter
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..shapes.varying import VARYING, extents, interval, varies
from .primitive import Inferred, Kind, primitive, size_of as size_of
from .values import Array, Node, NumpyDtype, Sizes, Value, hold

# A box of positions in an array: one range, of any step, for each axis.
Region: TypeAlias = tuple[range, ...]

# A compiled program gives each piece a loop of its own, which pays only for a modest number of them.
MANY_PIECES = 256
# NumPy fills an array of up to this many elements in less time than it takes to set up a walk with zero strides.
COPIED = 256


@lru_cache(maxsize=1024)
def whole(shape: Sizes) -> Region:
    """The region of all positions."""
    return tuple([interval(0, size) for size in shape])


@lru_cache(maxsize=1024)
def _slices(region: Region) -> tuple[slice, ...]:
    return tuple(
        [slice(span.start, span.stop if span.stop >= 0 else None, span.step) if span else slice(0) for span in region]
    )


def _stretch(x: Array, shape: Sizes) -> Array:
    if prod(shape) <= COPIED:
        copy = np.empty(shape, x.dtype)
        copy[...] = x
        return copy
    if x.flags.c_contiguous and x.size:  # five times as fast as np.broadcast_to
        strides = [0 if size == 1 else stride for size, stride in zip(x.shape, x.strides)]
        return np.ndarray(shape, x.dtype, np.asarray(x), 0, [0] * (len(shape) - len(strides)) + strides)
    return np.broadcast_to(x, shape)


def _reshape_work(x: Array, shape: Sizes) -> int:
    try:
        if not x.flags.c_contiguous:
            np.reshape(x, shape, copy=False)
    except ValueError:
        return x.size
    return 0


def _window_shape(x: Value | Array, axis: int, size: int, step: int, dilation: int) -> Sizes:
    count = max((x.shape[axis] - dilation * (size - 1) - 1) // step + 1, 0)
    return (*x.shape[:axis], count, *x.shape[axis + 1 :], size)


def _windows(x: Array, axis: int, size: int, step: int, dilation: int) -> Array:
    strides = (*x.strides[:axis], x.strides[axis] * step, *x.strides[axis + 1 :], x.strides[axis] * dilation)
    shape = _window_shape(x, axis, size, step, dilation)
    if x.flags.c_contiguous and 0 not in shape:  # a quarter of the time of `as_strided`
        return np.ndarray(shape, x.dtype, x, 0, strides)
    return as_strided(x.view(f"V{x.itemsize}"), shape, strides, writeable=False).view(x.dtype)


def _assemble(*pieces: Array, regions: tuple[Region, ...], shape: Sizes, overlap: bool) -> Array:
    result = np.zeros(shape, pieces[0].dtype)
    for piece, region in zip(pieces, regions):
        if overlap:
            result[_slices(region)] += piece
        else:
            result[_slices(region)] = piece
    return result


def _count(size: int, dtype: NumpyDtype) -> Array:
    return np.arange(size).astype(dtype, copy=False)


@primitive("reshape", Kind.VIEW, lambda x, shape: x.reshape(shape), _reshape_work)
def reshaped(x: Value, /, shape: Sizes) -> Inferred:
    return shape, x.dtype


@primitive("permute", Kind.VIEW, lambda x, order: x.transpose(order))
def permuted(x: Value, /, order: Sizes) -> Inferred:
    return tuple([x.shape[axis] for axis in order]), x.dtype


@primitive("broadcast", Kind.VIEW, _stretch, grows=True)
def stretched(x: Value, /, shape: Sizes) -> Inferred:
    return shape, x.dtype


@primitive("slice", Kind.VIEW, lambda x, region: x[_slices(region)])
def sliced(x: Value, /, region: Region) -> Inferred:
    return extents(region), x.dtype


sliced.prepare = lambda x, region: itemgetter(_slices(region))


@primitive("windows", Kind.VIEW, _windows, grows=True)
def windows(x: Value, /, *, axis: int, size: int, step: int, dilation: int) -> Inferred:
    """Sliding windows along `axis`, which comes to count them; a new last axis runs through each."""
    return _window_shape(x, axis, size, step, dilation), x.dtype


def _assembly_work(*pieces: Array, shape: Sizes, **_: Any) -> int:
    return prod(shape) if len(pieces) <= MANY_PIECES else 0


@primitive("assemble", Kind.STRUCTURED, _assemble, _assembly_work, grows=True)
def assemble(*pieces: Value, regions: tuple[Region, ...], shape: Sizes, overlap: bool) -> Inferred:
    """Zeros with each piece written to its region; where regions may `overlap`, the pieces add."""
    return shape, pieces[0].dtype


@primitive("fresh", Kind.VIEW, lambda x, after: x)
def fresh(x: Value, after: Value, /) -> Inferred:
    """`x`, but work on it is not shared with earlier work on `x`, and waits for `after`.

    That is how a derivative recomputes a large intermediate instead of keeping it.
    """
    return x.shape, x.dtype


@primitive("row_major", Kind.STRUCTURED, lambda x: x.copy(), lambda x: x.size)
def row_major(x: Value, /) -> Inferred:
    """The same elements, laid out in row-major order for the sake of those who read them many times."""
    return x.shape, x.dtype


@primitive("iota", Kind.STRUCTURED, _count, lambda size, dtype: size, grows=True)
def counting(size: int, dtype: NumpyDtype) -> Inferred:
    return (size,), dtype


def reshape(x: Value, shape: Sequence[int]) -> Value:
    """The same elements, in row-major order, under other sizes."""
    shape = tuple(shape)
    return x if x.ndim == len(shape) and x.shape == shape else reshaped(x, shape)


def permute(x: Value, order: Iterable[int]) -> Value:
    """The axes in this order."""
    order = tuple(order)
    return x if order == tuple(range(len(order))) else permuted(x, order)


def move_axis(x: Value, source: int, destination: int) -> Value:
    """One axis moved, the others keeping their order."""
    order = list(range(x.ndim))
    order.insert(destination % x.ndim, order.pop(source))
    return permute(x, order)


def broadcast(x: Value, shape: Sequence[int]) -> Value:
    """NumPy's `broadcast_to`, which takes no memory."""
    shape = tuple(shape)
    return x if x.ndim == len(shape) and x.shape == shape else stretched(x, shape)


def expand(x: Value, shape: Sizes, added: Sizes) -> Value:
    """A broadcast in which the new axes are at the positions `added`."""
    own = x.shape
    if own and len(own) < len(shape) and max(added) >= len(added):
        x = reshaped(x, own := _with_ones(own, added))
    return x if len(own) == len(shape) and own == shape else stretched(x, shape)


@lru_cache(maxsize=1024)
def _with_ones(shape: Sizes, added: Sizes) -> Sizes:
    sizes = iter(shape)
    return tuple([1 if axis in added else next(sizes) for axis in range(len(shape) + len(added))])


def narrow(x: Value, axis: int, span: range) -> Value:
    """A slice along one axis."""
    region = list(whole(x.shape))
    if region[axis] == span:
        return x
    region[axis] = span
    return sliced(x, tuple(region))


def full(shape: Sizes, number: Any, dtype: NumpyDtype) -> Value:
    """A constant, which takes no memory for its size."""
    if VARYING and (type(number) is Node or varies(number, *shape)):
        element = (
            size_of(number, dtype)
            if varies(number)
            else number
            if type(number) is Node
            else hold(np.array(number, dtype))
        )
        return broadcast(element, shape)
    return hold(np.ndarray(shape, dtype, np.array(number, dtype), 0, (0,) * len(shape)))


def compact(array: Array) -> Array:
    """The one element of an array that only repeats it, as `full`'s does; any other array as it is."""
    return array if any(array.strides) or not array.size else array.flat[:1]


def expanded(elements: Array, shape: Sequence[int]) -> Array:
    """The array of this shape for which `compact` gave these elements."""
    return np.broadcast_to(elements.reshape(()), shape) if elements.size == 1 < prod(shape) else elements.reshape(shape)


def iota(size: int, dtype: Any = np.int64) -> Value:
    """0, 1, ..., size - 1."""
    return counting(size, np.dtype(dtype))


def concatenate(pieces: Sequence[Value], axis: int) -> Value:
    """The pieces end to end along an axis."""
    if len(pieces) == 1:
        return pieces[0]
    join = _joining if len(pieces) <= MANY_PIECES else _joining.__wrapped__
    regions, shape = join(axis, *[piece.shape for piece in pieces])
    return assemble(*pieces, regions=regions, shape=shape, overlap=False)


@lru_cache(maxsize=1024)
def _joining(axis: int, *shapes: Sizes) -> tuple[tuple[Region, ...], Sizes]:
    region, regions, start = list(whole(shapes[0])), [], 0
    for shape in shapes:
        region[axis] = interval(start, start + shape[axis])
        regions.append(tuple(region))
        start += shape[axis]
    region[axis] = interval(0, start)
    return tuple(regions), extents(region)


def embed(x: Value, region: Region, shape: Sizes) -> Value:
    """Zeros, with `x` in one region: padding, and dilation where a range has a step."""
    return x if region == whole(shape) else assemble(x, regions=(region,), shape=shape, overlap=False)
