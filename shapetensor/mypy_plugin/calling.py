"""The type of a call that the program does not spell out, and of one whose callee's type cannot tell it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from mypy.nodes import CallExpr, Context, Expression, LambdaExpr, TempNode
from mypy.plugin import FunctionContext
from mypy.types import CallableType, Type, get_proper_type

from ..shapes.dims import ShapeError
from ..shapes.symbols import Undecided
from ..tensor.tensor import NoneTape, TapeError
from .functions import call_signature, has_sizes
from .modules import accepting
from .reading import Reader
from .session import Application
from .structures import joined_tape
from .translation import ANY, as_tensor, is_instance, map_parts, tensors_in

_UNNAMED = "the function at "


def _registered(reader: Reader, signature: CallableType, place: Context, application: Application) -> CallableType:
    """A signature under a name by which a call in this module finds what works out its result."""
    name = f"{_UNNAMED}{reader.checker.tree.fullname}:{place.line}:{place.column}:{place.end_column}"
    reader.session.module_scope(reader.checker).applications[name] = application
    return signature.copy_modified(name=name)


def is_registered(found: Type | None) -> bool:
    """Whether a function's type may be one of those."""
    signature = get_proper_type(found)
    return isinstance(signature, CallableType) and (signature.name or "").startswith(_UNNAMED)


def transformed(reader: Reader, ctx: FunctionContext, application: Application, declared: Type | None = None) -> Type:
    """The type of the function that a transform returns."""
    signature = get_proper_type(declared or ctx.default_return_type)
    return (
        _registered(reader, signature, ctx.context, application) if isinstance(signature, CallableType) else signature
    )


def argument_of(ctx: FunctionContext, reader: Reader, name: str, default: Any = None) -> Any:
    """The value that a call gives to a parameter."""
    group = dict(zip(ctx.callee_arg_names, ctx.args)).get(name)
    return reader.read(group[0]) if group else default


def function_type(reader: Reader, group: Sequence[Expression]) -> Type:
    """The type of an argument that is a function. A lambda's body is checked anew for each call of it."""
    if len(group) != 1:
        raise Undecided
    found = get_proper_type(reader.checker.inferred(group[0]))
    if not isinstance(group[0], LambdaExpr) or not isinstance(found, CallableType):
        return found
    return _registered(reader, found, group[0], partial(_lambda_result, group[0], found))


def _lambda_result(
    body: LambdaExpr, own: CallableType, reader: Reader, arguments: list[Type], context: Context
) -> Type:
    if not own.min_args <= len(arguments) <= len(own.arg_types) or own.is_var_arg:
        raise Undecided
    expected = own.copy_modified(arg_types=[*arguments, *own.arg_types[len(arguments) :]], ret_type=ANY)
    with reader.checker.errors() as errors:
        function = get_proper_type(reader.checker.checked(body, expected))
    if errors:
        raise ShapeError(errors[0])
    return function.ret_type if isinstance(function, CallableType) else ANY


def applied_signature(reader: Reader, signature: CallableType, call: Context) -> CallableType:
    """The signature for one call of a function that is registered."""
    if not isinstance(call, CallExpr) or any(kind.is_star() or kind.is_named() for kind in call.arg_kinds):
        raise Undecided
    if signature.name not in reader.session.module_scope(reader.checker).applications:
        raise Undecided
    result = call_type(reader, signature, list(map(reader.checker.inferred, call.args)), call)
    return accepting(signature, result)


def inner_type(reader: Reader, function: Type, arguments: list[Type], context: Context) -> Type:
    """`call_type` inside a transform, which carries its arguments' tapes past a function that is annotated for none."""
    try:
        return call_type(reader, function, arguments, context)
    except (ShapeError, TapeError):
        tape = joined_tape(reader, [tensor.tape for found in arguments for tensor in tensors_in(found)])
        if is_instance(tape, NoneTape):
            raise

    def with_tape(new: Type, found: Type) -> Type:
        tensor = as_tensor(found)
        return reader.tensor(tensor._replace(tape=new)) if tensor else map_parts(found, partial(with_tape, new))

    untaped = [with_tape(reader.instance(NoneTape), found) for found in arguments]
    return with_tape(tape, call_type(reader, function, untaped, context))


def call_type(reader: Reader, callee: Type, arguments: list[Type], context: Context) -> Type:
    """The type of `callee(*arguments)`, with every hook applied. Raises the first error that mypy finds."""
    checker, signature, name = reader.checker, get_proper_type(callee), None
    if isinstance(signature, CallableType):
        if application := reader.session.module_scope(checker).applications.get(signature.name or ""):
            return application(reader, arguments, context)
        name = signature.definition.fullname if signature.definition else None
        is_found = name is not None and name.startswith("shapetensor.")
        if not is_found and has_sizes(signature) and not signature.is_var_arg and not signature.is_type_obj():
            groups = [[TempNode(found)] for found in arguments] + [[]] * len(signature.arg_types)
            label, name = (signature.name or "this function").partition(" of ")[0], None
            callee = call_signature(reader, label, signature.definition, None, signature, groups, context)
    with checker.errors() as errors:
        result = checker.call(callee, name, arguments, context)
    if errors:
        raise ShapeError(errors[0])
    return result
