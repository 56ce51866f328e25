"""The types of attributes that hold tensors, layers or sizes."""

from typing import Any

from mypy.nodes import MemberExpr, Var
from mypy.plugin import AttributeContext
from mypy.types import Instance, TupleType, Type, TypeVarType

from ..shapes.symbols import Undecided
from ..tensor.tensor import Tensor
from .expressions import is_changing, object_of
from .reading import Reader
from .session import owner_of
from .structures import bindings_of, forgotten, has_dims, is_module
from .substitution import translated
from .translation import as_tensor, full_name, map_parts, opened, takes_size, unmarked
from .values import class_of, with_symbols


def holds_sizes(node: Any) -> bool:
    """Whether an attribute's type may have sizes in it that only the plugin knows."""
    if not isinstance(node, Var) or node.type is None:
        return False
    is_shape = isinstance(opened(node.type), TypeVarType) and node.info.fullname == full_name(Tensor)
    return is_shape or takes_size(node.type) or (has_dims(node.type) and class_of(Instance(node.info, [])) is not None)


def attribute_type(ctx: AttributeContext, reader: Reader) -> Type:
    """An attribute's type in the terms of the code at hand."""
    found, access = ctx.default_attr_type, ctx.context
    if ctx.is_lvalue:
        raise Undecided
    if not has_dims(found):  # a size as a value has its plain type: mypy would take `min(n, 3)` for the same size
        return map_parts(found, unmarked) if isinstance(opened(found), TupleType) else unmarked(found)
    receiver = object_of(reader, access.expr, ctx.type) if isinstance(access, MemberExpr) else None
    if receiver is None or not isinstance(access, MemberExpr) or is_changing(reader, receiver.type, access.name):
        return forgotten(reader, found)
    info = receiver.type.get_containing_type_info(access.name)
    field = info.names[access.name].node if info else None
    is_field = isinstance(field, Var) and field.is_initialized_in_class and not is_module(receiver)
    if info and is_field and bindings_of(receiver) and as_tensor(found):  # it has sizes of its own, as a parameter does
        return translated(reader, with_symbols(reader, found, f"{owner_of(info)}:{access.name}"), receiver, stated=True)
    return translated(reader, found, receiver)
