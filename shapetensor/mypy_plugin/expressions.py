"""The value of an expression, from the variables, attributes and calls that it is written with."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any

from mypy.argmap import map_actuals_to_formals
from mypy.expandtype import expand_type_by_instance
from mypy.maptype import map_instance_to_supertype
from mypy.nodes import (
    GDEF,
    CallExpr,
    Decorator,
    Expression,
    FuncDef,
    IndexExpr,
    MemberExpr,
    NameExpr,
    OpExpr,
    RefExpr,
    TempNode,
    TypeInfo,
    UnaryExpr,
    Var,
)
from mypy.types import CallableType, Instance, TupleType, Type

from ..shapes.polynomials import Kind
from ..shapes.sizes import is_one, is_unsized_name, name_of, named, unnamed
from ..shapes.symbols import ANY_SIZE, UNKNOWN, UNSIZED
from .evaluation import Either, Many, Run
from .session import inherited_note, owner_of, read_note
from .structures import (
    bindings_of,
    is_bare,
    is_module,
    paired_dims,
    when_present,
    with_bindings,
)
from .substitution import called, class_arguments, replaced, translated
from .translation import ANY, Typed, as_tensor, opened
from .values import (
    OPERATORS,
    ORIGIN,
    SELF,
    SEQUENCES,
    bindings_for,
    class_of,
    combined,
    decoded,
    default_of,
    encoded,
    is_size,
    origin_of,
    symbolic,
)

if TYPE_CHECKING:
    from .reading import Reader


def known_value(reader: Reader, expression: Expression) -> Any:
    """An expression's value, where its spelling tells more than its type; otherwise None."""
    match expression:
        case NameExpr() | MemberExpr() if isinstance(expression.node, Var) and expression.kind is not None:
            return _variable(reader, expression, expression.node)
        case MemberExpr():
            return _member(reader, expression)
        case IndexExpr() if expression.analyzed is None:
            return _item(reader, expression)
        case UnaryExpr(op="-"):
            return -size if is_size(size := reader.read(expression.expr)) else None
        case OpExpr() if expression.op in (*OPERATORS, "**"):
            return combined(expression.op, reader.read(expression.left), reader.read(expression.right))
        case CallExpr():
            return _call(reader, expression)
    return None


def _variable(reader: Reader, expression: RefExpr, variable: Var) -> Any:
    if variable.is_self:
        instance = class_of(variable.type)
        return instance and Typed(with_bindings(instance, {ORIGIN: reader.literal(SELF)}))
    if expression.kind == GDEF:
        if reader.session.is_foreign(reader.checker, variable.name) and isinstance(expression, MemberExpr):
            return None
        return decoded(
            reader, read_note(reader.checker, f"{variable.fullname.rpartition('.')[0]}/", f"={variable.name}")
        )
    return next((scope.values[variable] for scope in reader.scopes if variable in scope.values), None)


def shape_of(reader: Reader, found: Type) -> Any:
    """The dims of a tensor, or those that the members of a union share."""
    tensor = as_tensor(when_present(reader, found))
    return tensor and reader.dims(tensor.shape)


def _member(reader: Reader, expression: MemberExpr) -> Any:
    base, name = expression.expr, expression.name
    if isinstance(base, RefExpr) and isinstance(base.node, TypeInfo):
        return None if reader.session.is_foreign(reader.checker, name) else default_of(reader, base.node, name)
    if name in ("shape", "sizes", "size") and (dims := shape_of(reader, reader.type_of(base))) is not None:
        if name == "shape" or not all(map(is_size, dims)):
            return dims if name == "shape" else None
        return tuple(map(unnamed, dims)) if name == "sizes" else unnamed(prod(dims))
    receiver = object_of(reader, base)
    return receiver and attribute_of(reader, receiver, name)


def object_of(reader: Reader, expression: Expression, found: Type | None = None) -> Instance | None:
    """An object's type with all the bindings that are known. `found` is its type, if that is one of a union's."""
    own = when_present(reader, found or reader.type_of(expression))
    own = own.partial_fallback if isinstance(own, TupleType) else own
    if not isinstance(own, Instance):
        return None
    value = known_value(reader, expression) if class_of(own) else None
    told = opened(value.type) if isinstance(value, Typed) else None
    if isinstance(told, Instance) and (origin_of(told) == SELF or not bindings_of(own)):
        return with_bindings(own, bindings_of(told))
    return own


def is_changing(reader: Reader, info: TypeInfo, name: str) -> bool:
    """Whether an attribute is assigned after the object is made."""
    checker = reader.checker
    return reader.session.is_foreign(checker, name) or inherited_note(checker, info, f"{name} changes") is not None


def attribute_of(reader: Reader, receiver: Instance, name: str) -> Any:
    """The value of an object's attribute or property."""
    info = receiver.type.get_containing_type_info(name)
    node = info.names[name].node if info else None
    if isinstance(node, Decorator) and node.var.is_property and class_of(receiver):
        return _returned(reader, node.func, {}, receiver)
    if info is None or not isinstance(node, Var) or node.type is None:
        return None
    declared = expand_type_by_instance(node.type, map_instance_to_supertype(receiver, info))
    if declared != node.type and (size := reader.size(declared)) is not UNKNOWN:  # one of the class's type variables
        return size
    if not class_of(receiver) or is_changing(reader, receiver.type, name):
        return None
    reader.session.construct(reader.checker, receiver.type)
    noted = inherited_note(reader.checker, receiver.type, f"={name}")
    if noted is None and (node.is_initialized_in_class or info.is_named_tuple):  # a field
        kind: Kind = "open" if is_module(receiver) else "int"  # a module's is a default, which a subclass may change
        noted = encoded(reader, symbolic(reader, declared, f"{owner_of(info)}:{name}", kind))
    return noted and decoded(reader, translated(reader, noted, receiver, stated=True))


def _item(reader: Reader, expression: IndexExpr) -> Any:
    whole, index = known_value(reader, expression.base), reader.read(expression.index)
    if isinstance(whole, Typed) and type(index) is int and (instance := class_of(whole.type)):
        origin = origin_of(instance) if instance.type.fullname in SEQUENCES else None
        return origin and symbolic(reader, instance.args[0], f"{origin}.{index}", "int" if index >= 0 else "open")
    if not isinstance(whole, tuple):
        return None
    runs = [at for at, item in enumerate(whole) if isinstance(item, (Run, Either, Many))]
    first, last = (runs[0], runs[-1] + 1 - len(whole)) if runs else (len(whole), -len(whole))
    if isinstance(index, slice):
        bounds = [bound for bound in (index.start, index.stop, index.step) if bound is not None]
        fits = all(type(bound) is int and (not runs or last <= bound <= first) for bound in bounds)
        return whole[index] if fits and (index.step is None or (index.step != 0 and not runs)) else None
    return whole[index] if type(index) is int and last <= index < first else None


def _call(reader: Reader, call: CallExpr) -> Any:
    callee = call.callee if isinstance(call.callee, RefExpr) else None
    if callee and len(call.args) == 1 and call.arg_kinds[0].is_positional():
        if callee.fullname == "builtins.len" and (dims := shape_of(reader, reader.type_of(call.args[0]))):
            return unnamed(dims[0]) if is_size(dims[0]) else None
        made = reader.size(Instance(callee.node, [])) if isinstance(callee.node, TypeInfo) else None
        if (made is ANY_SIZE or is_unsized_name(made)) and is_size(size := reader.read(call.args[0])):
            return unnamed(size) if made is ANY_SIZE else named(name_of(made), size)
    signature = opened(reader.type_of(call.callee))
    if not isinstance(signature, CallableType):
        return None
    if signature.is_type_obj():
        made = class_of(signature.ret_type)
        is_record = made is not None and not is_module(made) and made.type.fullname not in SEQUENCES
        return (
            Typed(with_bindings(made, bindings_for(reader, _fields_of(reader, signature, call))))
            if made and is_record
            else None
        )
    function = signature.definition.func if isinstance(signature.definition, Decorator) else signature.definition
    if not isinstance(function, FuncDef) or reader.size(signature.ret_type) is not ANY_SIZE:
        return None
    receiver = object_of(reader, callee.expr) if isinstance(callee, MemberExpr) and function.info else None
    return _returned(reader, function, arguments_in(reader, signature, call), receiver)


def groups_in(reader: Reader, signature: CallableType, call: CallExpr) -> list[list[Expression]]:
    """A call's arguments for each parameter. Of one that is passed with a star, nothing is known."""
    kinds, names = call.arg_kinds, call.arg_names
    mapping = map_actuals_to_formals(
        kinds, names, signature.arg_kinds, signature.arg_names, lambda at: reader.type_of(call.args[at])
    )
    return [[TempNode(ANY) if kinds[at].is_star() else call.args[at] for at in group] for group in mapping]


def arguments_in(reader: Reader, signature: CallableType, call: CallExpr) -> dict[str, Any]:
    """`arguments_of` a call as it is written."""
    return arguments_of(reader, signature, groups_in(reader, signature, call))


def arguments_of(reader: Reader, signature: CallableType, groups: Sequence[Sequence[Expression]]) -> dict[str, Any]:
    """The sizes and objects that a call passes, by parameter. One that is passed but not known is `UNSIZED`."""

    def value(expression: Expression) -> Any:
        read = reader.read(expression)
        told = None if is_size(read) else object_of(reader, expression)
        if isinstance(read, (tuple, list)) and all(map(is_size, read)) and not (told and told.type.is_named_tuple):
            return tuple(read)
        return Typed(told) if told and bindings_of(told) else read if is_size(read) else UNSIZED

    named_groups = zip(signature.arg_names, signature.arg_types, groups)
    return {
        name: value(group[0]) if len(group) == 1 and not as_tensor(formal) else UNSIZED
        for name, formal, group in named_groups
        if name and group
    }


def _fields_of(reader: Reader, signature: CallableType, call: CallExpr) -> dict[str, Any]:
    """What a record such as a dataclass is made with, and the sizes of its tensors."""
    groups = groups_in(reader, signature, call)
    fields = arguments_of(reader, signature, groups)
    for name, formal, group in zip(signature.arg_names, signature.arg_types, groups):
        if len(group) == 1 and (tensor := as_tensor(formal)) and (dims := shape_of(reader, reader.type_of(group[0]))):
            pairs = paired_dims(reader.dims(tensor.shape), dims)
            fields |= {f"{name}#{at}": size for at, own, size in pairs if is_bare(own) and not is_one(size)}
    return fields


def _returned(reader: Reader, function: FuncDef, arguments: dict[str, Any], receiver: Instance | None) -> Any:
    """The size that a property or a function returns."""
    summary = opened(reader.session.summary(reader.checker, function) or ANY)
    if not isinstance(summary, TupleType):
        return None
    lookup = partial(called, reader, function, arguments, receiver)
    generic = class_arguments(reader, receiver) if receiver else {}
    return decoded(reader, replaced(reader, summary.items[0], lookup, lambda one: generic.get(one, UNSIZED)))
