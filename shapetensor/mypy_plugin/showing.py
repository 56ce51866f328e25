"""`assert_type` and `reveal_type` see a type as the program would write it. `reveal_type` adds the sizes in a note."""

from typing import Any

from mypy.nodes import ARG_POS, AssertTypeExpr, CallExpr
from mypy.plugin import MethodContext, MethodSigContext
from mypy.types import CallableType, TupleType, Type, UnionType

from ..shapes.symbols import ANY_SIZE
from .matching import show_dims
from .reading import Reader
from .structures import aligned, has_dims, members, paired_dims, without_marks
from .translation import TensorType, as_tensor, opened


def signature(ctx: MethodSigContext) -> CallableType:
    """A probe's signature, which has a parameter if it stands around an expression."""
    if not isinstance(ctx.context, CallExpr) or len(ctx.context.args) != 1:
        return ctx.default_signature
    anything = ctx.api.named_generic_type("builtins.object", [])  # `Any` would spread to what mypy infers
    return ctx.default_signature.copy_modified(arg_types=[anything], arg_kinds=[ARG_POS], arg_names=[None])


def shown_type(ctx: MethodContext, reader: Reader, call: CallExpr | None) -> Type:
    """The type that the call around a probe is given."""
    found = ctx.arg_types[0][0]
    if not has_dims(found):
        return found
    plain = UnionType.make_union(list(dict.fromkeys(map(without_marks, members(found)))))
    if call is not None and isinstance(call.analyzed, AssertTypeExpr):
        return _widened(reader, plain, call.analyzed.type) if len(members(plain)) == 1 else plain
    sizes, written = (_shapes(reader, one) for one in (found, plain))
    if sizes != written:
        reader.checker.note(f"Revealed shape is {sizes}", ctx.context)
    return plain


def _shapes(reader: Reader, found: Type) -> str:
    return " | ".join(show_dims(reader.dims(tensor.shape)) for tensor in map(as_tensor, members(found)) if tensor)


def _widened(reader: Reader, found: Type, asserted: Type) -> Type:
    """A type with `int` for each dim of which no more is asserted."""

    def visit(own: TensorType, other: TensorType, path: str) -> TensorType:
        shape, dims = opened(own.shape), reader.dims(own.shape)
        if not isinstance(shape, TupleType) or len(shape.items) != len(dims):
            return own
        items: list[Any] = list(shape.items)
        for at, _, wanted in paired_dims(dims, reader.dims(other.shape)):
            items[at] = reader.instance(int) if wanted is ANY_SIZE else items[at]
        return own._replace(shape=shape.copy_modified(items=items))

    return aligned(reader, found, asserted, visit)
