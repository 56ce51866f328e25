"""`vmap`, `scan` and `while_loop`: their function is checked on one element, and its results get the axis back."""

from collections.abc import Callable
from typing import Any

from mypy.nodes import Context
from mypy.plugin import FunctionContext
from mypy.types import TupleType, Type

from ..dtypes import i64
from ..shapes.axes import position
from ..shapes.dims import ShapeError
from ..shapes.sizes import MAX_RANK, explain, may_have_name, name_of
from ..shapes.symbols import Undecided
from ..transforms import scan, vmap, while_loop
from .assignments import accepted
from .calling import argument_of, function_type, inner_type, transformed
from .evaluation import has_open_rank
from .reading import Reader
from .structures import is_none, merged
from .summaries import fits
from .translation import ANY, TensorType, as_tensor, full_name, map_parts, opened
from .values import is_size


def _map_tensors(reader: Reader, found: Type, change: Callable[[TensorType], TensorType]) -> Type:
    """A tensor or nested tuples of them, changed. Anything else may hold or become tensors, and so is `Any`."""
    found = opened(merged(reader, [found]))
    if isinstance(found, TupleType) and found.partial_fallback.type.fullname == "builtins.tuple":
        return map_parts(found, lambda part: _map_tensors(reader, part, change))
    tensor = as_tensor(found)
    return reader.tensor(change(tensor)) if tensor else found if is_none(found) else ANY


class _Axis:
    """The axis that is mapped over."""

    def __init__(self, reader: Reader, name: str) -> None:
        self.reader, self.name = reader, name
        self.size = reader.size(ANY)

    def element(self, found: Type, axis: Any) -> Type:
        """One element along it. With a name, a tensor that lacks the axis is shared."""

        def without(tensor: TensorType) -> TensorType:
            dims = self.reader.dims(tensor.shape)
            if has_open_rank(dims) or (name_of(axis) and any(map(may_have_name, dims))):
                return tensor._replace(shape=ANY)
            if name_of(axis) is not None and axis not in map(name_of, dims):
                return tensor
            size = dims[at := position(dims, axis)]
            if not fits(self.reader, self.size, size):
                raise ShapeError(f"{self.name} cannot map over two axes that differ: {explain(self.size, size)}")
            self.size = size
            return tensor._replace(shape=self.reader.shape_type(dims[:at] + dims[at + 1 :]))

        if type(axis) is not int and not isinstance(axis, type):
            raise Undecided
        return _map_tensors(self.reader, found, without)

    def stacked(self, found: Type) -> Type:
        """The results for all elements."""

        def with_axis(tensor: TensorType) -> TensorType:
            dims = self.reader.dims(tensor.shape)
            is_whole = isinstance(opened(tensor.shape), TupleType) and len(dims) < MAX_RANK
            return tensor._replace(shape=self.reader.shape_type((self.size, *dims)) if is_whole else ANY)

        return _map_tensors(self.reader, found, with_axis)


def _vmap(ctx: FunctionContext, reader: Reader) -> Type:
    function, axes = function_type(reader, ctx.args[0]), argument_of(ctx, reader, "axis", 0)

    def applied(reader: Reader, arguments: list[Type], context: Context) -> Type:
        each = axes if isinstance(axes, tuple) else (axes,) * len(arguments)
        if len(each) != len(arguments):
            raise Undecided
        mapped = _Axis(reader, "vmap")
        elements = [found if axis is None else mapped.element(found, axis) for found, axis in zip(arguments, each)]
        return mapped.stacked(inner_type(reader, function, elements, context))

    return transformed(reader, ctx, applied)


def _carried(reader: Reader, found: Type) -> Type:
    """A loop's first state as its rounds see it: they may give it a tape."""
    return _map_tensors(reader, found, lambda tensor: tensor._replace(tape=ANY))


def _scan(ctx: FunctionContext, reader: Reader) -> Type:
    if not all(ctx.args[:3]):
        raise Undecided
    mapped, carry = _Axis(reader, "scan"), _carried(reader, ctx.arg_types[1][0])
    x: Type
    if is_size(length := argument_of(ctx, reader, "xs")):
        mapped.size, x = length, reader.tensor(TensorType(reader.tuple_of([]), reader.instance(i64)))
    else:
        x = mapped.element(ctx.arg_types[2][0], argument_of(ctx, reader, "axis", 0))
    result = opened(inner_type(reader, function_type(reader, ctx.args[0]), [carry, x], ctx.context))
    if not isinstance(result, TupleType) or len(result.items) != 2:
        raise Undecided
    accepted(reader, "the carry of scan", "holds", carry, result.items[0])
    return reader.tuple_of([result.items[0], mapped.stacked(result.items[1])])


def _while_loop(ctx: FunctionContext, reader: Reader) -> Type:
    if not all(ctx.args):
        raise Undecided
    state = _carried(reader, ctx.arg_types[2][0])
    _, result = (inner_type(reader, function_type(reader, group), [state], ctx.context) for group in ctx.args[:2])
    accepted(reader, "the state of while_loop", "holds", state, result)
    return result


HOOKS: dict[str, Callable[[FunctionContext, Reader], Type]] = {
    full_name(vmap): _vmap,
    full_name(scan): _scan,
    full_name(while_loop): _while_loop,
}
