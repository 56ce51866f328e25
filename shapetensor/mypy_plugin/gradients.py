"""The types of derivatives that a signature cannot state: of a lambda, in several arguments, and Jacobians."""

from collections.abc import Callable
from functools import partial
from typing import Any

from mypy.nodes import Context
from mypy.plugin import FunctionContext
from mypy.types import CallableType, TupleType, Type, TypeVarId, TypeVarType, get_proper_type

from ..shapes.sizes import within_limits
from ..shapes.symbols import Undecided
from ..transforms import grad, hessian, jacobian, value_and_grad
from .calling import argument_of, function_type, inner_type, transformed
from .evaluation import has_open_rank
from .reading import Reader
from .structures import joined_tape
from .translation import ANY, TensorType, as_tensor, full_name, is_any, is_instance, map_parts, opened


def _chosen(reader: Reader, parameters: list[Type], positions: Any) -> Type:
    """The type of the arguments at `wrt`."""
    if isinstance(positions, tuple):
        return reader.tuple_of(_chosen(reader, parameters, one) for one in positions)
    return parameters[positions] if type(positions) is int and 0 <= positions < len(parameters) else ANY


def _gradient(with_value: bool, ctx: FunctionContext, reader: Reader) -> Type:
    """A gradient has the type of the arguments at `wrt`. For a lambda those are whatever it is given."""
    function, positions = get_proper_type(ctx.default_return_type), argument_of(ctx, reader, "wrt", 0)
    if not isinstance(function, CallableType) or any(kind.is_star() for kind in function.arg_kinds):
        raise Undecided
    parameters, variables = list(function.arg_types), list(function.variables)
    for at in positions if isinstance(positions, tuple) else [positions]:
        if type(at) is int and 0 <= at < len(parameters) and is_any(parameters[at]):
            identity = TypeVarId(-1 - at, namespace=__name__)
            parameters[at] = variable = TypeVarType(f"In{at}", f"In{at}", identity, [], reader.instance(object), ANY)
            variables.append(variable)
    result, pair = _chosen(reader, parameters, positions), get_proper_type(function.ret_type)
    if with_value:
        result = pair.copy_modified(items=[pair.items[0], result]) if isinstance(pair, TupleType) else pair
    return function.copy_modified(arg_types=parameters, ret_type=result, variables=variables)


def _block(reader: Reader, output: Type, x: Type) -> Type:
    """The derivatives of the tensors of a result in those of an argument: the result's axes come first."""
    output, x = opened(output), opened(x)
    if isinstance(output, TupleType):
        return map_parts(output, lambda part: _block(reader, part, x))
    if isinstance(x, TupleType):
        return map_parts(x, partial(_block, reader, output))
    rows, columns = (
        TensorType(reader.tuple_of([])) if is_instance(one, float) else as_tensor(one) for one in (output, x)
    )
    if columns is None or as_tensor(x) is None:
        return ANY
    rows = rows or TensorType()
    dims = reader.dims(rows.shape) + reader.dims(columns.shape)
    shape = reader.shape_type(dims if has_open_rank(dims) else within_limits(dims))
    return reader.tensor(columns._replace(shape=shape, tape=joined_tape(reader, [rows.tape, columns.tape])))


def _jacobian(order: int, ctx: FunctionContext, reader: Reader) -> Type:
    """`jacobian(f)` or `hessian(f)`: as far as the signature of `f` tells, and exactly for a call in this module."""
    declared, function = get_proper_type(ctx.default_return_type), opened(function_type(reader, ctx.args[0]))
    if not isinstance(declared, CallableType):
        raise Undecided
    positions = argument_of(ctx, reader, "wrt", 0)

    def derivatives(reader: Reader, output: Type, arguments: list[Type]) -> Type:
        x = _chosen(reader, arguments, positions)
        return _block(reader, output if order == 1 else x, x)

    def applied(reader: Reader, arguments: list[Type], context: Context) -> Type:
        return derivatives(reader, inner_type(reader, function, arguments, context), arguments)

    result = derivatives(reader, function.ret_type if isinstance(function, CallableType) else ANY, declared.arg_types)
    return transformed(reader, ctx, applied, declared.copy_modified(ret_type=result))


HOOKS: dict[str, Callable[[FunctionContext, Reader], Type]] = {
    full_name(grad): partial(_gradient, False),
    full_name(value_and_grad): partial(_gradient, True),
    full_name(jacobian): partial(_jacobian, 1),
    full_name(hessian): partial(_jacobian, 2),
}
