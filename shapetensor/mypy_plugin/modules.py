"""Constructing and calling the library's layers."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from types import UnionType
from typing import Any, TypeVar, Union, get_origin

from mypy.erasetype import erase_typevars
from mypy.nodes import Context, Expression, TypeInfo
from mypy.plugin import MethodContext
from mypy.types import (
    CallableType,
    Instance,
    NoneType,
    ProperType,
    Type,
    TypeType,
    TypeVarType,
    get_proper_type,
)

from ..dtypes import Float
from ..shapes.rules.construction import REQUIREMENTS
from ..shapes.symbols import StaticName, Undecided, symbol_named
from ..tensor.declaration import LAYER_RULES, Settings
from .declared import annotations_of
from .elements import dtype_class
from .evaluation import Opaque, Rule, rule_parameters
from .matching import Matching
from .reading import Reader, leaves, tensor_of
from .structures import joined_tape
from .summaries import evaluated
from .translation import ANY, arguments_as, as_tensor, full_name, map_parts, takes_size, tensors_in
from .unions import for_each_member, union_of
from .values import is_size

Arguments = Sequence[Sequence[Expression]]


def library_class(info: TypeInfo, registry: dict[type, Any]) -> tuple[type, Any] | None:
    """The nearest library class among a type's bases that has or inherits an entry, with that entry."""
    known = _with_subclasses(tuple(registry))
    cls = next((known[base.fullname] for base in info.mro if base.fullname in known), None)
    return None if cls is None else (cls, next(registry[base] for base in cls.__mro__ if base in registry))


def declared_for(module: Instance, registry: dict[type, Any]) -> tuple[type, Any] | None:
    """A module's library class and entry, unless a user's subclass has a `forward` of its own."""
    definer = module.type.get_containing_type_info("forward")
    return library_class(module.type, registry) if definer and definer.fullname.startswith("shapetensor.") else None


@cache
def _with_subclasses(classes: tuple[type, ...]) -> dict[str, type]:
    found, pending = {}, list(classes)
    while pending:
        cls = pending.pop()
        found[full_name(cls)] = cls
        pending += cls.__subclasses__()
    return found


@cache
def _constructor_parameters(cls: Any) -> dict[str, tuple[Any, int | None]]:
    """The default of each, and the position of the type argument that holds its value, if one does."""
    variables = getattr(cls, "__parameters__", ())
    annotations = annotations_of(cls.__init__)

    def position(annotation: Any) -> int | None:
        mentioned = (annotation,) if isinstance(annotation, TypeVar) else getattr(annotation, "__parameters__", ())
        return variables.index(mentioned[0]) if mentioned and mentioned[0] in variables else None

    parameters = list(inspect.signature(cls.__init__).parameters.values())[1:]
    return {one.name: (one.default, position(annotations.get(one.name))) for one in parameters}


def _settings(cls: Any, rule: Rule) -> list[str]:
    """The constructor's parameters that the rule reads, and that only `Settings` can hold."""
    parameters, annotations = _constructor_parameters(cls), annotations_of(cls.__init__)
    read = [name for name in rule_parameters(rule) if name in parameters]
    return [name for name in read if parameters[name][1] is None or get_origin(annotations[name]) in (Union, UnionType)]


def _read(reader: Reader, signature: CallableType, arguments: Arguments) -> Iterator[tuple[int, Any]]:
    """The position and value of each parameter that has one plain argument."""
    for at, (kind, group) in enumerate(zip(signature.arg_kinds, arguments)):
        if len(group) == 1 and not kind.is_star():
            reader.checker.inferred(group[0])
            yield at, reader.read(group[0])


def constructor_signature(reader: Reader, signature: CallableType, arguments: Arguments) -> CallableType:
    """A layer's constructor, with its sizes and settings taken from the arguments."""
    matching, parameter_types = Matching("", signature.variables, reader), list(signature.arg_types)
    layer = library_class(signature.type_object(), LAYER_RULES)
    settings = _settings(*layer) if layer and full_name(layer[0]) == signature.type_object().fullname else []
    requirement = REQUIREMENTS.get(layer[1]) if layer else None
    required = rule_parameters(requirement) if requirement else {}
    wanted = [
        group if takes_size(formal) or name in settings or name in required else []
        for formal, name, group in zip(signature.arg_types, signature.arg_names, arguments)
    ]
    values = dict(_read(reader, signature, wanted))
    for at, value in values.items():
        if matching.bind_size(signature.arg_types[at], value):
            parameter_types[at] = ANY
    given = {str(name): Opaque() for name, group in zip(signature.arg_names, arguments) if group}
    given |= {str(signature.arg_names[at]): value for at, value in values.items()}
    if requirement and all(name in given or one.default is not one.empty for name, one in required.items()):
        with suppress(Undecided):
            evaluated(reader, requirement, given)
    if layer and settings:
        kept = tuple(given.get(name, _constructor_parameters(layer[0])[name][0]) for name in settings)
        for variable in signature.variables:
            if variable.name == Settings.__name__:
                matching.bind(variable, _literal_type(reader, kept))
    return matching.partly_solved(signature.copy_modified(arg_types=parameter_types))


def _literal_type(reader: Reader, value: Any) -> Type:
    """The type from which `value_of` gives this value back."""
    if isinstance(value, (tuple, list)):
        return reader.tuple_of(_literal_type(reader, item) for item in value)
    if isinstance(value, (bool, float, str)):
        return reader.literal(value)
    if isinstance(value, type) and issubclass(value, StaticName):
        return TypeType(reader.size_type(symbol_named(value)))
    return NoneType() if value is None else reader.size_type(value) if is_size(value) else ANY


def converted_type(ctx: MethodContext, reader: Reader) -> Type:
    """The type of `module.to_dtype(dtype)`: the module's, with that dtype for each float among its type arguments."""
    given = get_proper_type(ctx.arg_types[0][0]) if ctx.arg_types[0] else ANY
    made = given.item if isinstance(given, TypeType) else given.ret_type if isinstance(given, CallableType) else ANY
    if dtype_class(made) is None:
        made = ANY

    def converted(part: Type) -> Type:
        found = get_proper_type(part.upper_bound if isinstance(part, TypeVarType) else part)
        is_float = isinstance(found, Instance) and found.type.has_base(full_name(Float))
        return made if is_float else map_parts(part, converted)

    return converted(ctx.type)


def accepting(signature: CallableType, result: Type) -> CallableType:
    """A signature that takes any tensors where this one takes some, and gives this result."""
    lenient = [ANY if any(tensors_in(formal)) else formal for formal in signature.arg_types]
    return erased(signature.copy_modified(arg_types=lenient)).copy_modified(ret_type=result)


def erased(signature: CallableType) -> CallableType:
    """A signature with `Any` for each of its own type variables."""
    plain = erase_typevars(signature, {one.id for one in signature.variables})
    assert isinstance(plain, ProperType) and isinstance(plain, CallableType)
    return plain.copy_modified(variables=[])


def layer_signature(
    layer: Instance,
    cls: type,
    rule: Rule,
    reader: Reader,
    signature: CallableType,
    arguments: Arguments,
    context: Context,
) -> CallableType:
    """The signature of a call of a layer that declares its rule, with the exact result."""
    given = dict(_read(reader, signature, arguments))
    for at, value in given.items():
        if any(tensors_in(signature.arg_types[at])) and value is not None and not any(map(tensor_of, leaves(value))):
            return signature  # not a tensor at all, which mypy reports
    results = for_each_member(reader, given, partial(_layer_result, layer, cls, rule, reader, signature), context)
    return accepting(signature, union_of(reader, results))


def _layer_result(
    layer: Instance, cls: type, rule: Rule, reader: Reader, signature: CallableType, given: dict[int, Any]
) -> Type:
    matching, tapes = Matching(cls.__name__, signature.variables, reader), []
    values = {**_stored_arguments(reader, layer, cls, rule), "operation": cls.__name__}
    defaults = inspect.signature(cls.forward).parameters  # type: ignore[attr-defined]
    values |= {name: Opaque() if one.default is one.empty else one.default for name, one in defaults.items()}
    for at, value in given.items():
        formals = list(tensors_in(signature.arg_types[at]))
        for formal, actual in zip(formals, filter(None, map(tensor_of, leaves(value)))):
            matching.require_elements(formal, actual)
            matching.bind_shape(formal.shape, actual.shape)
            tapes.append(actual.tape)
        values[str(signature.arg_names[at])] = reader.shapes(value) if formals else value
    try:
        answer = evaluated(reader, rule, values, stretches=len(given) > 1)
    except Undecided:
        answer = []
    shapes = iter(answer if isinstance(answer, list) else [answer])

    def exact(found: Type) -> Type:
        tensor = as_tensor(found)
        if tensor is None:
            return map_parts(found, exact)
        dims = next(shapes, None)
        shape = tensor.shape if dims is None else reader.shape_type(dims)
        return reader.tensor(tensor._replace(shape=shape, tape=joined_tape(reader, tapes)))

    return exact(matching.solved(signature.ret_type))


def _stored_arguments(reader: Reader, layer: Instance, cls: type, rule: Rule) -> dict[str, Any]:
    """What the rule reads of the class and of its constructor's arguments, from the layer's type."""
    stored = arguments_as(layer, cls) or ()
    values = {name: getattr(cls, name) for name in rule_parameters(rule) if hasattr(cls, name)}
    for name, (_, position) in _constructor_parameters(cls).items():
        values[name] = Opaque() if position is None else reader.size(stored[position])
    variables = getattr(cls, "__parameters__", ())
    values |= {
        name: reader.size(stored[variables.index(one)]) for name, one in annotations_of(cls).items() if one in variables
    }
    kept = reader.value_of(stored[-1]) if Settings in variables else None
    values |= dict(zip(_settings(cls, rule), kept if isinstance(kept, tuple) else ()))
    return values | {name: reader.written_shape(value) for name, value in values.items() if name == "shape"}
