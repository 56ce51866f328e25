"""Putting what a summary or a class says into the terms of one call or one object."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from mypy.maptype import map_instance_to_supertype
from mypy.nodes import (
    FuncDef,
)
from mypy.types import CallableType, Instance, Type

from ..shapes.polynomials import Polynomial, Variable
from ..shapes.sizes import is_constant, is_unsized_name, loose, name_of, named, slack_of, surely_less
from ..shapes.symbols import ANY_SIZE, LOOSE, UNKNOWN, UNSIZED, Symbol, from_polynomial, polynomial_of
from .session import owner_of, read_note
from .structures import bindings_of, has_dims, is_module, sizeless, with_bindings
from .translation import MADE_UP, Typed, map_parts, opened, variable_of
from .values import (
    ORIGIN,
    SELF,
    decoded,
    default_of,
    encoded,
    is_size,
    label_of,
    origin_of,
)

if TYPE_CHECKING:
    from .reading import Reader

# A variable's size, `UNSIZED` if that is not known, or None if it stands for itself.
Resolver: TypeAlias = Callable[[Variable], Any]


def called(reader: Reader, function: FuncDef, arguments: dict[str, Any], receiver: Instance | None, key: str) -> Any:
    """What a key in a function's summary stands for in one call, or None if it stands for itself."""
    owner, _, path = key.partition(":")
    if owner != owner_of(function, reader.checker) or function.name == "__init__":
        stated = isinstance(function.type, CallableType) and not has_dims(function.type.ret_type)
        if receiver is None and function.info:
            return UNSIZED if owner in map(owner_of, function.info.mro) else None
        return receiver and constructed(reader, receiver, key, stated and len(function.arg_names) == 1)
    root, *rest = path.split(".")
    value = (
        arguments[root] if root in arguments else decoded(reader, read_note(reader.checker, owner, f"{root} default"))
    )
    return follow(reader, value, rest, True)


def substituted_size(size: Any, resolve: Resolver) -> Any:
    """A dim with its variables replaced."""
    expression = polynomial_of(size)
    values = {one: value for one in (expression.variables if expression else ()) if (value := resolve(one)) is not None}
    if expression is None or not values:
        return size
    name, slack, whole = name_of(size), slack_of(size), values.get(expression.variable)  # type: ignore[arg-type]
    if whole is not None and name is not None and name.generic:
        return ANY_SIZE if whole is UNSIZED else whole
    is_parameter = slack == LOOSE and name is None and all(one.kind == "open" for one in values)
    if whole is not None and whole is not UNSIZED and (is_parameter or (name_of(whole) is name and not slack)):
        return whole
    known = {one: polynomial_of(value) for one, value in values.items()}
    if None in known.values():
        return sizeless(size)
    value = from_polynomial(expression.substituted(known.get))
    if is_constant(value) and value < 0 and (name is not None or slack):
        return sizeless(size)
    if name is not None:
        return named(name, value, slack) if is_unsized_name(size) else value
    return loose(value) if slack or (whole is not None and name_of(whole)) else value


def follow(reader: Reader, value: Any, path: list[str], stated: bool) -> Any:
    """What a path leads to from a value: a size, an object, or `UNSIZED`. Only what is `stated` gives new symbols."""
    for at, part in enumerate(path):
        instance = opened(value.type) if isinstance(value, Typed) else None
        if isinstance(value, (tuple, list)) and part.lstrip("-").isdecimal() and all(map(is_size, value)):
            value = value[int(part)] if -len(value) <= int(part) < len(value) else None
        elif not isinstance(instance, Instance) or (MADE_UP in part and origin_of(instance) is None):
            return UNSIZED
        elif (origin := origin_of(instance)) is not None:
            return Key(".".join([origin, *path[at:]])) if (stated or at > 0) and not is_module(instance) else UNSIZED
        elif part in (bindings := bindings_of(instance)):
            value = decoded(reader, bindings[part])
        else:
            value = default_of(reader, instance.type, part) if bindings else None
        value = None if reader.session.is_foreign(reader.checker, part) else value
    return UNSIZED if value is None else value


class Key(str):
    """The key of something that a path has led to, and of which no more is known."""


def replaced(reader: Reader, found: Type, lookup: Callable[[str], Any], generic: Resolver) -> Type:
    """A type in other terms. `lookup` gives what `follow` does for a key, or None to keep it."""

    def resolve(variable: Variable) -> Any:
        if variable.kind == "generic" or (variable.kind == "axis" and variable.axis is None):
            return generic(variable)
        value = lookup(variable.key) if variable.value is None else None
        if isinstance(value, Key):
            label = variable.label if variable.axis else label_of(value)
            return Symbol(Polynomial.of(Variable(label, str(value), variable.kind, variable.axis)))
        is_usable = is_size(value) and not surely_less(value, 0)  # a body is checked for ints that are not negative
        return value if value is None or is_usable else UNSIZED

    def convert(part: Type) -> Type:
        proper = opened(part)
        if (size := reader.size(proper)) is not UNKNOWN:
            new = substituted_size(size, resolve)
            return part if new is size else reader.size_type(new)
        if not isinstance(proper, Instance):
            return map_parts(part, convert)
        if (origin := origin_of(proper)) is None:
            bindings = {key: convert(value) for key, value in bindings_of(proper).items()}
            return with_bindings(proper.copy_modified(args=list(map(convert, proper.args))), bindings)
        value = lookup(origin)
        if value is None or isinstance(value, Key):
            return part if value is None else with_bindings(proper, {ORIGIN: reader.literal(str(value))})
        return (not is_size(value) and encoded(reader, value)) or with_bindings(proper, {})

    return convert(found)


def constructed(reader: Reader, receiver: Instance, key: str, stated: bool) -> Any:
    """What a key of one of an object's classes stands for in that object, or None if it stands for itself."""
    owner, _, path = key.partition(":")
    bases = receiver.type.mro[:-1]
    base = next((one for one in bases if owner in (owner_of(one), owner_of(one) + "/__post_init__")), None)
    if base is None:
        return None
    constructor = base.names.get("__init__")
    if (
        constructor
        and not constructor.plugin_generated
        and receiver.type.get_method("__init__") is not constructor.node
    ):
        # A subclass has a constructor of its own, and has noted what it passes on to this one.
        notes = (read_note(reader.checker, owner_of(one), "super") for one in bases[: bases.index(base)])
        passed = next((one for one in notes if type(one) is Instance and one.type is base), None)
        if passed is None:
            return UNSIZED
        return follow(reader, Typed(translated(reader, passed, receiver, stated)), path.split("."), True)
    if origin_of(receiver) == SELF:
        return None
    if any(reader.session.is_foreign(reader.checker, name) for name in base.names) and is_module(receiver):
        return UNSIZED  # a layer may have been replaced
    return follow(reader, Typed(receiver), path.split("."), stated)


def class_arguments(reader: Reader, receiver: Instance) -> dict[Variable, Any]:
    """The sizes that an object gives to the type variables of its classes."""
    bases = [map_instance_to_supertype(receiver, info) for info in receiver.type.mro if info.type_vars]
    pairs = (pair for base in bases for pair in zip(base.type.defn.type_vars, base.args))
    return {variable_of(variable): reader.size(argument) for variable, argument in pairs if variable != argument}


def translated(reader: Reader, found: Type, receiver: Instance, stated: bool = False) -> Type:
    """A type that is in the terms of an object's classes, in those of the code at hand."""

    def generic(variable: Variable) -> Any:
        return class_arguments(reader, receiver).get(variable) if variable.kind == "generic" else None

    return replaced(reader, found, lambda key: constructed(reader, receiver, key, stated), generic)
