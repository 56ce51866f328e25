"""Calls of the program's own functions and constructors, checked against their annotations and their bodies."""

from dataclasses import dataclass
from functools import cache, partial, reduce
from itertools import combinations
from typing import Any

from mypy.erasetype import erase_typevars
from mypy.nodes import (
    CallExpr,
    Context,
    Decorator,
    Expression,
    FuncDef,
    LambdaExpr,
    ListExpr,
    MemberExpr,
    StarExpr,
    SuperExpr,
    TypeInfo,
    Var,
)
from mypy.plugin import FunctionSigContext, MethodSigContext
from mypy.types import CallableType, Instance, TupleType, Type

from ..shapes.dims import ShapeError
from ..shapes.polynomials import Variable
from ..shapes.sizes import explain, is_constant, show_size, show_value, surely_less
from ..shapes.symbols import UNSIZED
from .evaluation import merged_size
from .expressions import arguments_of, groups_in, object_of
from .matching import Matching, has_arithmetic, show_dims
from .modules import Arguments, accepting
from .reading import Reader
from .structures import aligned, bindings_of, blanked, has_dims, is_module, map_dims, refined, with_bindings, with_sizes
from .substitution import called, class_arguments, replaced
from .summaries import Summary, fits, premises_for, rely_on
from .translation import ANY, TensorType, Typed, as_tensor, is_any, opened, takes_size
from .unions import for_each_member, union_of
from .values import ORIGIN, SELF, bindings_for, constructor_of


def concerns_sizes(node: Any) -> bool:
    """Whether a function, a variable that holds one, or a class's constructor has tensors or sizes in its signature."""
    if isinstance(node, TypeInfo):
        made = node.get("__new__" if node.is_named_tuple else "__init__")
        return is_module(Instance(node, [])) or (made is not None and concerns_sizes(made.node))
    signature = opened(node.type) if isinstance(node, (FuncDef, Decorator, Var)) and node.type else None
    return isinstance(signature, CallableType) and has_sizes(signature)


def has_sizes(signature: CallableType) -> bool:
    """Whether a signature has tensors, layers or dims in it."""
    return any(has_dims(one) or takes_size(one) for one in (*signature.arg_types, signature.ret_type))


def after_mistake(signature: CallableType) -> CallableType:
    """A signature that takes any tensors and gives ones that fit anywhere, so that one mistake causes no more."""
    lenient = [ANY if has_dims(formal) else formal for formal in signature.arg_types]
    plain = accepting(signature.copy_modified(arg_types=lenient), ANY)
    return plain.copy_modified(
        ret_type=erase_typevars(blanked(signature.ret_type), {one.id for one in signature.variables})
    )


def given_type(reader: Reader, expression: Expression) -> Type:
    """A value's type as it was inferred. A list that is written out keeps each item's, as a tuple does."""
    if not isinstance(expression, ListExpr) or any(isinstance(item, StarExpr) for item in expression.items):
        return reader.type_of(expression)
    return TupleType([given_type(reader, item) for item in expression.items], reader.instance(list, ANY))


def hooked_signature(reader: Reader, name: str, node: Any, ctx: FunctionSigContext | MethodSigContext) -> CallableType:
    """`call_signature` for a function or a method that mypy has found by its name."""
    receiver = None
    if isinstance(ctx, MethodSigContext) and isinstance(ctx.type, Instance):
        callee = ctx.context.callee if isinstance(ctx.context, CallExpr) else None
        source = callee.expr if isinstance(callee, MemberExpr) and not has_dims(reader.type_of(callee)) else callee
        receiver = object_of(reader, source, ctx.type) if source else ctx.type
    return call_signature(reader, name, node, receiver, ctx.default_signature, ctx.args, ctx.context)


def nameless_signature(reader: Reader, signature: CallableType, callee: Expression, call: CallExpr) -> CallableType:
    """`call_signature` for `super().forward(x)`, or for what another call has returned."""
    node, receiver, function = None, None, reader.scopes[0].function
    if isinstance(callee, SuperExpr) and function and function.info:
        node = next((base.names[callee.name].node for base in function.info.mro[1:] if callee.name in base.names), None)
        receiver = with_bindings(
            Instance(function.info, list(function.info.defn.type_vars)), {ORIGIN: reader.literal(SELF), SELF: ANY}
        )
    name = (signature.name or "this function").partition(" of ")[0]
    return call_signature(reader, name, node, receiver, signature, groups_in(reader, signature, call), call)


def call_signature(
    reader: Reader,
    name: str,
    node: Any,
    receiver: Instance | None,
    signature: CallableType,
    arguments: Arguments,
    context: Context,
) -> CallableType:
    """A signature that the arguments were checked against, with the result that they give."""
    is_made = signature.is_type_obj()
    function = (
        constructor_of(signature.type_object()) if is_made else node.func if isinstance(node, Decorator) else node
    )
    function = function if isinstance(function, FuncDef) and _is_signature_of(function, signature) else None
    groups = [[] if kind.is_star() else group for kind, group in zip(signature.arg_kinds, arguments)]
    for formal, group in zip(signature.arg_types, groups):
        if len(group) == 1 and not isinstance(group[0], LambdaExpr):
            reader.checker.inferred(group[0], erase_typevars(blanked(formal)) if as_tensor(formal) else None)
    call = _Call(reader, name, signature, function, receiver, groups)
    tensors = {
        at: Typed(given_type(reader, group[0]))
        for at, group in enumerate(groups)
        if len(group) == 1 and has_dims(signature.arg_types[at]) and not isinstance(group[0], LambdaExpr)
    }
    signatures = for_each_member(reader, tensors, call.signature_for, context)
    return signatures[0].copy_modified(ret_type=union_of(reader, [one.ret_type for one in signatures]))


def _is_signature_of(function: FuncDef, signature: CallableType) -> bool:
    """Whether no decorator has changed a function's parameters."""
    extra = len(function.arg_names) - len(signature.arg_names)
    return extra in (0, 1) and list(function.arg_kinds[extra:]) == list(signature.arg_kinds)


def _is_overridden(reader: Reader, method: FuncDef, receiver: Instance) -> bool:
    """Whether a subclass, in the module at hand or in the class's own, may run another body for a method."""
    trees = dict.fromkeys([reader.checker.tree, reader.checker.modules[receiver.type.module_name]])
    classes = (found.node for tree in trees for name, found in tree.names.items() if name[0] != "@")
    subclasses = (one for one in classes if isinstance(one, TypeInfo) and receiver.type in one.mro[1:])
    return method.info is receiver.type.get_containing_type_info(method.name) and any(
        one.get_containing_type_info(method.name) is not method.info for one in subclasses
    )


@dataclass
class _Call:
    reader: Reader
    name: str
    signature: CallableType
    function: FuncDef | None
    receiver: Instance | None
    groups: Arguments

    def signature_for(self, tensors: dict[int, Typed]) -> CallableType:
        reader, signature = self.reader, self.signature
        matching, formals = Matching(self.name, signature.variables, reader), list(signature.arg_types)
        for at, group in enumerate(self.groups):
            if at in tensors:
                formals[at] = matching.pair(formals[at], tensors[at].type, signature.arg_names[at] or "")
            elif len(group) == 1 and takes_size(formals[at]) and matching.bind_size(formals[at], reader.read(group[0])):
                formals[at] = ANY
        matching.require()
        if matching.is_refused:
            return signature
        matching.give_up(part for pair in matching.pairs for part in pair.formal)
        if has_arithmetic(signature):
            matching.give_up(filter(takes_size, signature.variables))
        arguments = arguments_of(reader, signature, self.groups) | matching.sizes
        result = signature.ret_type
        if not signature.is_type_obj():
            result = self._result(matching, arguments, self.receiver)
        solved = matching.partly_solved(signature.copy_modified(arg_types=formals, ret_type=result))
        made = opened(solved.ret_type)
        if not signature.is_type_obj() or not isinstance(made, Instance):
            return solved
        made = with_bindings(made, bindings_for(reader, arguments))
        self._result(matching, arguments, made)
        return solved.copy_modified(ret_type=made) if is_module(made) else solved

    def _result(self, matching: Matching, arguments: dict[str, Any], receiver: Instance | None) -> Type:
        """The result, with the sizes that the body gives it. Raises if the body cannot take the arguments."""
        reader, declared, function = self.reader, self.signature.ret_type, self.function
        if function is None or function.is_trivial_body or function.fullname.startswith("shapetensor."):
            return self._promised(matching)
        is_exact = receiver is None or SELF in bindings_of(receiver) or not _is_overridden(reader, function, receiver)
        note = reader.session.summary(reader.checker, function) if is_exact else None
        if (written := Summary.of(reader, note)) is None or note is None:
            return refined(reader, declared, blanked(declared))
        generics = class_arguments(reader, receiver) if receiver else {}
        own = {one.name.rpartition(".")[2]: one.id for one in self.signature.variables}

        def generic(variable: Variable) -> Any:
            if variable.kind == "generic" and variable.label in own:
                return reader.size(matching.values.get(own[variable.label], ANY))
            return generics.get(variable) if variable.kind == "generic" else UNSIZED

        lookup = cache(partial(called, reader, function, arguments, receiver))
        summary = Summary.of(reader, replaced(reader, note, lookup, generic))
        assert summary is not None
        for sizes, symbols in zip(summary.needs, written.needs):
            if not fits(reader, *sizes, by_name=False):
                given = " and ".join(show_dims(reader.dims(pair.actual.shape)) for pair in matching.pairs)
                raise ShapeError(f"{self.name} cannot take {given or 'these sizes'}: {_unmet(sizes, symbols)}")
        bounds = summary.bounds
        if any(surely_less(size, 0) for size in bounds):
            return map_dims(declared, lambda dim: dim if is_constant(reader.size(dim)) else ANY)
        rely_on(reader, premises_for(reader)._replace(bounds=[size for size in bounds if not surely_less(-1, size)]))
        return refined(reader, declared, summary.result if not is_any(summary.result) else blanked(declared))

    def _promised(self, matching: Matching) -> Type:
        """The result by the annotations alone, in which a name has one size."""
        reader, declared = self.reader, self.signature.ret_type
        named = {name: sizes for name, sizes in matching.names.items() if name is not None}
        for first, second in (pair for sizes in named.values() for pair in combinations(sizes, 2)):
            if self.function is not None and not fits(reader, first, second):
                raise ShapeError(f"{self.name} cannot take these tensors: {explain(first, second)}")

        def size(at: int, own: Any) -> Any:
            return reduce(merged_size, named[own.name]) if own.name in named else own

        def visit(formal: TensorType, actual: TensorType, path: str) -> TensorType:
            return with_sizes(reader, formal, size)

        return refined(reader, declared, aligned(reader, declared, declared, visit)) if named else declared


def _unmet(sizes: tuple[Any, Any], symbols: tuple[Any, Any]) -> str:
    """Why a function's body would raise."""
    left, right = map(show_size, symbols)
    need = f"{left} to have one size" if left == right else f"{left} to be {right}"
    return f"it needs {need}, and {show_value(sizes[0])} is not {show_value(sizes[1])}"
