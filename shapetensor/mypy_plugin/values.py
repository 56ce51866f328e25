"""The values of ints, shapes and the objects that hold them, which their types do not tell.

A symbol's key is its owner and a path, such as `model/Block:config.width`. An object's value is its type with bindings:
what it was constructed with, or else under `ORIGIN` the key by which it is known.
"""

from __future__ import annotations

import operator
import re
from typing import TYPE_CHECKING, Any

from mypy.nodes import (
    FuncDef,
    TypeInfo,
)
from mypy.types import Instance, LiteralType, TupleType, Type

from ..shapes.polynomials import Kind, Polynomial, Variable
from ..shapes.sizes import is_constant, is_unsized_name, name_of, slack_of, unnamed
from ..shapes.symbols import ANY_SIZE, UNKNOWN, UNSIZED, Symbol
from .session import inherited_note
from .structures import (
    ANY_ITEM,
    aligned,
    bindings_of,
    present_members,
    sizeless,
    with_bindings,
    with_sizes,
)
from .translation import ANY, MADE_UP, TensorType, Typed, opened

if TYPE_CHECKING:
    from .reading import Reader


ORIGIN, SELF = "", "self"
OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv, "%": operator.mod}
SEQUENCES = ("builtins.list", "builtins.tuple", "typing.Sequence")


def is_size(value: Any) -> bool:
    """Whether a value that was read is an int or a symbol."""
    return isinstance(value, (int, Symbol)) and not isinstance(value, bool)


def symbol(key: str, kind: Kind, like: Any = UNSIZED) -> Any:
    """The size that a key stands for, with the name and the slack of a dim."""
    name = name_of(like)
    if name is not None and kind == "axis":
        variable = Variable(name.__name__, key, kind, name.variable)
    else:
        variable = Variable(label_of(key), key, kind)
    return Symbol(Polynomial.of(variable), name, _slack=slack_of(like))


def label_of(key: str) -> str:
    """A key's path as the program would spell it. In a path, `x#1` is the size of a tensor's axis."""
    path = re.sub(rf"{MADE_UP}\d*", "", key.partition(":")[2])
    return re.sub(r"#(-?\d+)", r".shape[\1]", re.sub(r"\.(-?\d+)", r"[\1]", path))


def class_of(found: Type | None) -> Instance | None:
    """The instance type of an object of the program's own, or of a sequence. None is set aside."""
    options = list(map(opened, present_members(found or ANY)))
    instance = options[0] if len(options) == 1 else None
    instance = instance.partial_fallback if isinstance(instance, TupleType) else instance
    if not isinstance(instance, Instance):
        return None
    is_own = instance.type.module_name.partition(".")[0] not in ("builtins", "typing", "shapetensor")
    return instance if is_own or instance.type.fullname in SEQUENCES else None


def symbolic(reader: Reader, declared: Type | None, key: str, kind: Kind = "int") -> Any:
    """The value of a parameter or a field that is known only by its key, or None if it can hold no size."""
    options = list(map(opened, present_members(declared or ANY)))
    if len(options) != 1:
        return None
    found = options[0]
    if (size := reader.size(found)) is ANY_SIZE or is_unsized_name(size):
        return symbol(key, kind) if size is ANY_SIZE else symbol(key, "axis" if kind == "int" else kind, size)
    if isinstance(found, TupleType) and found.partial_fallback.type.fullname == "builtins.tuple":
        items = tuple(symbolic(reader, item, f"{key}.{at}", kind) for at, item in enumerate(found.items))
        return items if all(map(is_size, items)) else None
    instance = class_of(found)
    if instance is None or size is not UNKNOWN or bindings_of(instance):
        return None
    return Typed(with_bindings(instance, {ORIGIN: reader.literal(key)}))


def encoded(reader: Reader, value: Any) -> Type | None:
    """A value as a type, for a note or a binding. None if it tells nothing."""
    if is_size(value):
        return reader.size_type(value)
    if isinstance(value, tuple) and all(map(is_size, value)):
        return reader.tuple_of(map(reader.size_type, value))
    instance = opened(value.type) if isinstance(value, Typed) else None
    is_told = isinstance(instance, Instance) and bindings_of(instance) and origin_of(instance) != SELF
    return instance if is_told else None


def decoded(reader: Reader, found: Type | None) -> Any:
    """The value that `encoded` was given."""
    found = found and opened(found)
    if isinstance(found, TupleType):
        return tuple(map(reader.size, found.items))
    if isinstance(found, Instance) and bindings_of(found):
        return Typed(found)
    return None if found is None or (size := reader.size(found)) is UNKNOWN else size


def origin_of(found: Instance) -> str | None:
    origin = bindings_of(found).get(ORIGIN)
    return str(origin.value) if type(origin) is LiteralType else None


def combined(sign: str, left: Any, right: Any) -> Any:
    """The value of arithmetic on sizes, or of two shapes joined."""
    if sign == "+" and isinstance(left, tuple) and isinstance(right, tuple):
        return left + right
    if not is_size(left) or not is_size(right):
        return None
    if sign == "**" and is_constant(right) and 0 <= right <= (16 if is_constant(left) else 3):
        return unnamed(combined("*", left, combined(sign, left, right - 1)) if right else 1)
    return OPERATORS[sign](left, right) if sign in OPERATORS and (right != 0 or sign in "+-*") else None


def default_of(reader: Reader, owner: TypeInfo, name: str) -> Any:
    """The constant that a class gives an attribute, or its constructor a parameter."""
    return decoded(reader, inherited_note(reader.checker, owner, f"{name} default"))


def with_symbols(reader: Reader, declared: Type, key: str) -> Type:
    """An annotation with a symbol for each size that it leaves open."""

    def visit(formal: TensorType, actual: TensorType, path: str) -> TensorType:
        def size(at: int, own: Any) -> Any:
            kind: Kind = "axis" if name_of(own) else "open"
            return sizeless(own) if ANY_ITEM in path else symbol(f"{key}{path}#{at}", kind, own)

        return with_sizes(reader, formal, size)

    return aligned(reader, declared, declared, visit)


def bindings_for(reader: Reader, arguments: dict[str, Any]) -> dict[str, Type]:
    """What an object keeps of its constructor's arguments. It has `self` too, so that it is never empty."""
    return {name: encoded(reader, value) or ANY for name, value in {**arguments, SELF: None}.items()}


def constructor_of(info: TypeInfo) -> FuncDef | None:
    """The `__init__` that the program has written for a class."""
    found = info.get("__init__")
    return found.node if found and isinstance(found.node, FuncDef) and not found.plugin_generated else None
