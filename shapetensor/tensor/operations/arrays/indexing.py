"""`x[index]`, `x.at[index]` and iteration."""

from collections.abc import Iterator
from typing import Any, Generic

from typing_extensions import TypeVar

from ....autodiff.cotangents import InRegion
from ....autodiff.tape import derivative
from ....dtypes import INTEGERS, Dtype, DtypeError, Number, Real, wrong_family
from ....primitives import addresses
from ....primitives.elementwise import add, cast, maximum, minimum, select, widen
from ....primitives.indexing import gather
from ....primitives.layout import Region, broadcast, reshape, sliced, whole
from ....primitives.primitive import composite
from ....primitives.quiet import quiet
from ....primitives.values import Sizes, Value
from ....shapes.rules import indexing as rules
from ....shapes.sizes import within_limits
from ....shapes.varying import extents
from ...declaration import operation
from ...operands import operands, positions_in, shape_of, sizes_of, values_of
from ...scripts import scripted
from ...tensor import AnyTensor, D, E, S, T, Tensor, result
from .keys import basic, is_mask, is_reusable, items_of, resolve, tensors_in

Selected = TypeVar("Selected", default=Any)  # the shape of the chosen elements, which the mypy plugin works out
WRITES: dict[str, type[Dtype]] = {"set": Dtype, "add": Number, "max": Real, "min": Real}  # with the dtypes they take
_COMBINED = {"add": add, "max": maximum, "min": minimum}


@composite
def _part(x: Value, region: Region, shape: Sizes) -> Value:
    """A region's elements under other sizes."""
    return reshape(sliced(x, region), shape)


derivative(_part, lambda g, out, x, region, shape: InRegion(reshape(g, extents(region)), region))


@operation(rules.subscript, name="__getitem__", script=False)
def subscript(x: AnyTensor, index: Any) -> AnyTensor:
    """NumPy's indexing: integers, slices, None, `...`, and integer or boolean tensors, lists or arrays.

    None adds a `One`. A position out of range is an IndexError. Under `jit` a mask cannot index, and a
    slice's bounds may be scalar tensors if they are a fixed distance apart.

    >>> x = dev.tensor([[1, 2, 3], [4, 5, 6]])
    >>> x[:, ::-2].tolist(), x[[1, 0], [0, 2]].tolist(), x[x > 4].tolist()
    ([[3, 1], [6, 4]], [4, 3], [5, 6])
    """
    if type(index) is int and x.shape and 0 <= index < x.shape[0]:  # a loop over rows, too many to remember
        value = x._value
        row = value.shape[1:]
        return result(_part(value, (range(index, index + 1), *whole(row)), row), x.shape[1:], x)
    if (found := basic(x.shape, index)) is not None:
        region, sizes, dims = found
        return result(reshape(x._value, sizes) if region is None else _part(x._value, region, sizes), dims, x)
    if type(index) is Tensor and x.shape and index._value.dtype in INTEGERS:  # a look-up of rows
        value, chosen = values_of("indexing", x, index)
        dims = within_limits(index.shape + x.shape[1:])
        return result(gather(value, positions_in("indexing", chosen, x.shape[0])), dims, x)
    items = items_of(x, index)
    return (_scripted_read if is_reusable(items) else _read)(x, items)


def _read(x: AnyTensor, items: list[Any]) -> AnyTensor:
    value = values_of("indexing", x, *tensors_in(items))[0]
    key = resolve(x.shape, items)
    return result(reshape(addresses.read(value, key.spans, key.arrays_first), sizes_of(key.dims)), key.dims, x)


@operation(rules.row, name="__iter__", script=False)
def rows(x: AnyTensor) -> Iterator[AnyTensor]:
    """The tensors along the first axis."""
    rules.row(x.shape)
    return (subscript(x, index) for index in range(len(x)))


class Selection(Generic[S, E, D, T, Selected]):
    """Some elements of a tensor, as `x.at[index]` gives them."""

    __slots__ = ("_items", "_tensor")

    def __init__(self, tensor: AnyTensor, index: Any) -> None:
        self._tensor, self._items = tensor, items_of(tensor, index)

    def set(self, value: AnyTensor | complex) -> Tensor[S, E, D, Any]:
        """A copy of the tensor with `value` in their place. Of several writes to one position the last stays."""
        return self._write("set", value)

    def add(self, value: AnyTensor | complex) -> Tensor[S, E, D, Any]:
        """A copy of the tensor with `value` added to them, once for each time that a position is named."""
        return self._write("add", value)

    def max(self, value: AnyTensor | float) -> Tensor[S, E, D, Any]:
        """A copy of the tensor in which each is the largest of itself and of all that `value` has for it."""
        return self._write("max", value)

    def min(self, value: AnyTensor | float) -> Tensor[S, E, D, Any]:
        """As `max`, with the smallest."""
        return self._write("min", value)

    def _write(self, name: str, value: AnyTensor | complex) -> AnyTensor:
        if not issubclass(self._tensor.dtype, WRITES[name]):
            raise DtypeError(wrong_family(name, self._tensor.dtype, WRITES[name]))
        return (_scripted_write if is_reusable(self._items) else _quiet_write)(self._tensor, self._items, name, value)


def _write(x: AnyTensor, items: list[Any], name: str, value: AnyTensor | complex) -> AnyTensor:
    _, (old, new, *indices) = operands(name, x, value, beside=tuple(tensors_in(items)))
    if len(items) == 1 and is_mask(items[0]) and new.ndim <= x.ndim - items[0].ndim:
        # The same for every chosen position, so their number does not matter, and `jit` can do it.
        rules.require_fill(rules.subscript(x.shape, rules.CountedMask(items[0].shape))[1:], shape_of(value))
        mask = reshape(indices[0], (*indices[0].shape, *(1,) * (x.ndim - items[0].ndim)))
        return result(select(mask, new if name == "set" else _COMBINED[name](old, new), old), x.shape, x)
    key = resolve(x.shape, items)
    rules.require_fill(key.dims, shape_of(value))
    if name in ("max", "min"):
        new = broadcast(new, sizes_of(key.dims))
        return result(addresses.write_extreme(old, key.spans, key.arrays_first, new, _COMBINED[name]), x.shape, x)
    dtype, adding = old.dtype, name == "add"
    old, new = (widen(old), widen(new)) if adding else (old, new)
    written = addresses.write(old, key.spans, key.arrays_first, broadcast(new, sizes_of(key.dims)), adding)
    return result(cast(written, dtype), x.shape, x)


_scripted_read, _scripted_write, _quiet_write = scripted(_read), scripted(_write), quiet(_write)


class At(Generic[S, E, D, T]):
    """What `x.at` gives: index it to choose the elements to change."""

    __slots__ = ("_tensor",)

    def __init__(self, tensor: AnyTensor) -> None:
        self._tensor = tensor

    def __getitem__(self, index: Any) -> Selection[S, E, D, T]:
        return Selection(self._tensor, index)


def at(x: AnyTensor) -> At[Any, Any, Any, Any]:
    """Changed copies: `x.at[index].set(value)`, and likewise `add`, `max` and `min`, for any index.

    >>> dev.zeros((4,)).at[[0, 3, 3]].add(1.0).at[1].set(5.0).tolist()
    [1.0, 5.0, 0.0, 2.0]
    """
    return At(x)


Tensor.at = property(at)  # type: ignore[method-assign, assignment]
