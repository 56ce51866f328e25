"""NumPy's indexing, and the look-ups along one axis.

An index is an item or a tuple of items. An item is an integer, a slice, None, `...` an `IndexArray` or a `Window`.
"""

from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from .. import varying
from ..axes import position
from ..dims import ShapeError
from ..sizes import (
    ONE,
    Dims,
    data_dependent,
    difference,
    explain,
    is_constant,
    is_one,
    name_of,
    nameless,
    resized,
    same,
    share_name,
    show,
    show_size,
    show_value,
    surely_differ,
    surely_less,
    trust,
    within_limits,
)
from ..symbols import LOOSE, polynomial_of
from ..targets import IndexArray, read_size
from ..varying import part_of
from .elementwise import broadcast
from .layout import create


class BadIndex(ShapeError, IndexError):
    """An index that the shape alone shows to be wrong."""


@dataclass(frozen=True)
class CountedMask(IndexArray):
    """A mask as the run time knows it: `count` of its elements are true."""

    boolean: bool = True
    count: int = 0


@dataclass(frozen=True)
class Window:
    """A slice of known size whose start is not known."""

    size: Any


def has_runtime_name(size: Any) -> bool:
    """Whether this is a named axis of no fixed size, which keeps its name when it is cut or extended."""
    name = name_of(size)
    return name is not None and name.size is None


def _keeps_name(size: Any) -> bool:
    return has_runtime_name(size) and not getattr(name_of(size), "generic", False)


def with_size(size: Any, new: Any) -> Any:
    """An axis whose new size only happens, if ever, to be the old one: a fixed name goes in any case."""
    return resized(size, new) if _keeps_name(size) else nameless(size, new)


def axes_taken(item: Any) -> int:
    """How many of the tensor's axes an item of an index stands for; `...` takes what is left over."""
    return 0 if item is None or item is ... else len(item.shape) if isinstance(item, IndexArray) and item.boolean else 1


def spare_axes(x: Dims, items: tuple[Any, ...]) -> int:
    """How many axes an index leaves whole, at its `...` or at its end."""
    taken = sum(map(axes_taken, items))
    if taken > len(x):
        raise BadIndex(f"cannot index {show(x)} along {taken} axes")
    if sum(item is ... for item in items) > 1:
        raise BadIndex("an index has at most one `...`")
    return len(x) - taken


def arrays_go_first(items: tuple[Any, ...]) -> bool:
    """NumPy's rule: index arrays and integers with anything between them give the result's leading axes."""
    places = [place for place, item in enumerate(items) if not _is_basic(item)]
    return bool(places) and places[-1] - places[0] >= len(places)


def _is_basic(item: Any) -> bool:
    return item is None or item is ... or type(item) in (slice, Window)


def subscript(x: Dims, index: Any) -> Dims:
    """The shape of `x[index]`."""
    items = index if type(index) is tuple else (index,)
    spare, axis, at = spare_axes(x, items), 0, 0
    result: list[Any] = []
    arrays: list[Dims] = []
    for item in items:
        if item is None:
            result.append(ONE)
        elif item is ...:
            result += x[axis : axis + spare]
            axis += spare
        elif type(item) is slice:
            result.append(cut(x[axis], item))
        elif type(item) is Window:
            result.append(resized(x[axis], item.size))
        elif isinstance(item, IndexArray):
            arrays.append(_chosen(x, axis, item) if item.boolean else item.shape)
            at = len(result)
        elif is_constant(item) and is_constant(x[axis]) and not -x[axis] <= item < x[axis]:
            raise BadIndex(f"index {int(item)} is out of range for axis {axis} of {show(x)}, of size {int(x[axis])}")
        axis += axes_taken(item)
    if arrays:
        at = 0 if arrays_go_first(items) else at
        result[at:at] = _joint(arrays)
    return within_limits((*result, *x[axis:]))


def cut(size: Any, span: slice) -> Any:
    """An axis after a slice. One with no other run-time name becomes the `n` of `[:n]`, which it must then reach."""
    if span.start is None and span.step is None and has_runtime_name(span.stop):
        keeps_own = _keeps_name(size) and not share_name(size, span.stop)
        if surely_less(size, span.stop):
            if keeps_own:
                return size
            wanted = f"{show_size(span.stop)}, which is {show_value(span.stop)}"
            raise BadIndex(f"cannot slice an axis of {show_value(size)} up to {wanted}")
        trust(span.stop, size)
        return resized(size, span.stop, LOOSE) if keeps_own else span.stop
    parts = [part for part in (span.start, span.stop, span.step) if part is not None]
    if not parts or (span.start is None and span.stop is None and is_constant(span.step) and abs(span.step) == 1):
        return size
    if all(map(is_constant, (size, *parts))):
        return resized(size, varying.length(part_of(size, span)))
    return with_size(size, _symbolic_length(size, span))


def _symbolic_length(size: Any, span: slice) -> Any:
    """The length of a slice, where that follows from the axis being at least as long as what is trimmed off it.

    One of a set length, such as `[:4]` or `[-context:]`, stops at the end of the axis, wherever that is. But one whose
    length is another tensor's size is taken to fit.
    """
    step = 1 if span.step is None else span.step
    if not is_constant(step) or step == 0 or (step < 0 and (span.start is not None or span.stop is not None)):
        return data_dependent()
    start, stop = _offset(span.start, size, 0), _offset(span.stop, size, size)
    length = polynomial_of(stop - start)
    if length is None:
        return data_dependent()
    inside = surely_less(-1, start) and surely_less(stop, size + 1)
    borrowed = any(one.kind != "int" for one in length.variables)
    order = (0, start), (start, stop), (stop, size)
    if not (inside or borrowed or length.constant == 1) or any(surely_less(most, least) for least, most in order):
        return data_dependent()
    for least, most in order:
        trust(least, most)
    return (stop - start + abs(step) - 1) // abs(step)


def _offset(bound: Any, size: Any, default: Any) -> Any:
    """A slice's bound, counted from the start of the axis."""
    if bound is None:
        return default
    return size + bound if (bound < 0 if is_constant(bound) else surely_less(bound, 1)) else bound


def _chosen(x: Dims, axis: int, mask: IndexArray) -> Dims:
    covered = x[axis : axis + len(mask.shape)]
    for size, own in zip(covered, mask.shape):
        if surely_differ(size, own) or (name_of(own) is not None and not same(size, own)):
            raise BadIndex(f"cannot index {show(x)} with the mask {show(mask.shape)}: {explain(size, own)}")
    count = data_dependent(mask.count if isinstance(mask, CountedMask) else None)
    return (with_size(covered[0], count) if len(covered) == 1 else count,)


def _joint(arrays: list[Dims]) -> Dims:
    """Index arrays broadcast as in NumPy, so that lists and `arange` go with named axes; two names clash."""
    result = []
    for sizes in zip_longest(*(shape[::-1] for shape in arrays), fillvalue=ONE):
        best = sizes[0]
        for size in sizes[1:]:
            if _stretches(size):
                continue
            named = name_of(best) is not None and name_of(size) is not None
            if not _stretches(best) and (not same(best, size) if named else surely_differ(best, size)):
                shapes = " and ".join(map(show, arrays))
                raise BadIndex(f"the index arrays {shapes} do not broadcast: {explain(best, size)}")
            best = size if _stretches(best) or name_of(size) is not None else best
        result.append(best if not is_one(best) else next((size for size in sizes if not is_one(size)), best))
    return tuple(result[::-1])


def _stretches(size: Any) -> bool:
    return is_one(size) or (is_constant(size) and name_of(size) is None and size == 1)


def require_fill(x: Dims, other: Dims) -> Dims:
    """A selection's shape, if the value that is written to it broadcasts to exactly that."""
    if difference(x, broadcast("write to", x, other)):
        raise ShapeError(f"cannot write {show(other)} to a selection of shape {show(x)}")
    return x


def row(x: Dims) -> Dims:
    """The shape of each element of an iteration."""
    if not x:
        raise TypeError("cannot iterate over a tensor of rank 0")
    return x[1:]


def select(x: Dims, index: Dims) -> Dims:
    """The shape without the axis that follows the index's own."""
    _require_leading("select", x, index, index)
    return index + x[len(index) + 1 :]


def gather(x: Dims, index: Dims) -> Dims:
    """The shape with the index's last axis in place of the one at that position."""
    if not index:
        raise ShapeError(f"cannot gather from {show(x)} with a scalar: use select()")
    _require_leading("gather", x, index, index[:-1])
    return within_limits(index + x[len(index) :])


def _require_leading(operation: str, x: Dims, index: Dims, leading: Dims) -> None:
    reason = "no axis is left to choose along" if len(leading) >= len(x) else difference(x[: len(leading)], leading)
    if reason:
        raise ShapeError(f"cannot {operation} from {show(x)} with {show(index)}: {reason}; x[index] looks rows up")


def take_along_axis(x: Dims, indices: Dims, axis: Any = -1) -> Dims:
    """The shape with the indices' size along the axis. Their other axes are the tensor's, or `One`s."""
    at = position(x, axis)
    result = (*x[:at], *indices[at : at + 1], *x[at + 1 :])
    stretched = tuple(old if is_one(own) else own for old, own in zip(result, indices))
    if reason := difference(x, indices) if len(x) != len(indices) else difference(result, stretched):
        raise ShapeError(f"cannot take {show(indices)} along axis {at} of {show(x)}: {reason}")
    return within_limits(result)


def one_hot(x: Dims, n: Any) -> Dims:
    """The shape with a last axis of classes."""
    return create((*x, read_size(n)))
