"""Combinators: the function that wires their layers at run time is run here on types."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from mypy.nodes import Context, Expression
from mypy.plugin import MethodContext
from mypy.types import CallableType, Instance, TupleType, Type, UnpackType, get_proper_type

from ..dtypes import DtypeError
from ..nn import Sequential
from ..shapes.dims import ShapeError
from ..shapes.symbols import Undecided
from ..tensor.declaration import COMBINATOR_FLOWS, at_layer
from .calling import call_type, function_type
from .declared import exposed_as
from .evaluation import Rule
from .modules import declared_for
from .operations import OperationCall
from .reading import Reader
from .structures import blanked, merged
from .translation import ANY, Typed, arguments_as, as_tensor, is_any, opened


@dataclass(frozen=True)
class _Value:
    """Stands for a tensor, or for whatever else a layer returns."""

    type: Type
    reader: Reader
    context: Context

    def _combined(self, method: str, other: Any) -> "_Value":
        arguments = {"x": Typed(self.type), "other": Typed(other.type) if isinstance(other, _Value) else other}
        return replace(
            self, type=OperationCall(exposed_as("method")[method], arguments, self.reader, self.context).result(ANY)
        )

    def __add__(self, other: Any) -> "_Value":
        return self._combined("__add__", other)

    def __mul__(self, other: Any) -> "_Value":
        return self._combined("__mul__", other)

    __radd__, __rmul__ = __add__, __mul__


def combined_type(combinator: Instance, cls: type, flow: Rule, x: Type, reader: Reader, context: Context) -> Type:
    """The type that a combinator gives for an input. Raises a layer's error with its position, or `Undecided`."""

    def value(found: Type) -> Any:
        found = opened(found)
        return tuple(map(value, found.items)) if isinstance(found, TupleType) else _Value(found, reader, context)

    def type_of(given: Any) -> Type:
        return given.type if isinstance(given, _Value) else reader.tuple_of(map(type_of, given))

    def layer(position: int, callee: Type) -> Rule:
        def call(given: Any) -> Any:
            try:
                return value(_layer_result(callee, type_of(given), reader, context))
            except (ShapeError, DtypeError) as error:
                raise _Located(at_layer(position, cls.__name__, error)) from None

        return call

    def run(repeats: int) -> Type:
        layers: list[Type] = []
        for argument in stored:
            if not isinstance(argument, UnpackType):
                layers.append(argument)
            elif items := arguments_as(argument.type, tuple):
                layers += items * repeats
            else:
                raise Undecided
        try:
            return type_of(flow([layer(*pair) for pair in enumerate(layers)], value(x)))
        except _Located as error:
            raise ShapeError(str(error)) from None
        except TypeError as error:  # the flow met a value that it cannot take apart
            raise Undecided from error

    stored = arguments_as(combinator, cls) or ()
    if not any(isinstance(argument, UnpackType) for argument in stored):
        return run(1)
    # Of layers that were passed with `*`, the number is not known, so it must not matter.
    with reader.session.guessing():
        once = run(1)
        try:
            return merged(reader, [once, run(2)])
        except ShapeError:
            raise Undecided from None


def _layer_result(layer: Type, x: Type, reader: Reader, context: Context) -> Type:
    """A combinator inside another is run directly: mypy would run it for each overload, at every level."""
    layer = get_proper_type(layer)
    if isinstance(layer, Instance) and (inner := declared_for(layer, COMBINATOR_FLOWS)):
        with suppress(Undecided):
            return combined_type(layer, *inner, x, reader, context)
    result = call_type(reader, layer, [x], context)
    return blanked(x) if is_any(result) and as_tensor(x) else result


def wiring_signature(reader: Reader, signature: CallableType, layers: list[Expression]) -> CallableType:
    """A combinator's constructor with its result filled in: mypy's inference is exponential in their nesting."""
    info = signature.type_object()
    if not info.has_type_var_tuple_type and len(layers) != len(info.type_vars):
        raise Undecided

    result = Instance(info, [function_type(reader, [layer]) for layer in layers])
    return signature.copy_modified(arg_types=[ANY] * len(signature.arg_types), ret_type=result, variables=[])


def member_type(ctx: MethodContext, reader: Reader) -> Type:
    """The type of `layers[index]` or of a `Sequential`'s slice, for a constant index."""
    stored, index = ctx.type.args if isinstance(ctx.type, Instance) else (), reader.read(ctx.args[0][0])
    if not stored or any(isinstance(argument, UnpackType) for argument in stored):
        raise Undecided
    if isinstance(index, slice):
        return reader.instance(Sequential, *stored[index])  # a bound that is a symbol raises `Undecided`
    if type(index) is not int or not -len(stored) <= index < len(stored):
        raise Undecided
    return stored[index]


class _Located(Exception):
    """A layer's error with its position. No `ShapeError`, so that a flow which adds positions itself passes it on."""
