"""Where mypy calls the plugin, and how a mistake becomes one line."""

import hashlib
from collections.abc import Callable
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from mypy.constant_fold import constant_fold_expr
from mypy.modulefinder import get_search_dirs
from mypy.nodes import (
    CallExpr,
    Decorator,
    FloatExpr,
    FuncDef,
    IndexExpr,
    MemberExpr,
    MypyFile,
    OpExpr,
    OverloadedFuncDef,
    RefExpr,
    StarExpr,
    TempNode,
    TypeInfo,
    UnaryExpr,
    Var,
)
from mypy.options import Options
from mypy.plugin import (
    AnalyzeTypeContext,
    AttributeContext,
    ClassDefContext,
    FunctionContext,
    FunctionSigContext,
    MethodContext,
    MethodSigContext,
    Plugin,
    ReportConfigContext,
)
from mypy.types import (
    CallableType,
    FunctionLike,
    Instance,
    LiteralType,
    NoneType,
    Type,
    UninhabitedType,
    get_proper_type,
)

from ..nn import Module
from ..shapes import expressions
from ..shapes.dims import Dim
from ..shapes.symbols import UNKNOWN, Undecided
from ..tensor.declaration import COMBINATOR_FLOWS, LAYER_RULES, Operation
from . import (
    attributes,
    functions,
    gradients,
    internals,
    lists,
    mapping,
    messages,
    modules,
    selections,
    showing,
    statements,
)
from .calling import applied_signature, is_registered
from .combinators import combined_type, member_type, wiring_signature
from .constants import note_constants
from .declared import MISTAKES, NAMESPACES, PACKAGE, exposed_as, functions_of, parameters_of, shadow_of, stub_of
from .internals import SHAPE, Checker
from .operations import OperationCall
from .probes import PROBE, Probes
from .reading import Reader
from .session import Session
from .structures import blanked
from .translation import ANY, EXPRESSIONS, Translator, Typed, as_tensor, full_name, is_any, unmarked
from .unions import for_each_member, union_of

Call = FunctionContext | MethodContext
Signing = FunctionSigContext | MethodSigContext
Result = TypeVar("Result")

_METHODS = {"TensorMethods": exposed_as("method", "both"), "Constructors": exposed_as("constructor")}
_EQUALITIES = {f"builtins.{number}.{name}" for number in ("int", "float") for name in ("__eq__", "__ne__")}
_POWERS = ("builtins.float.__pow__", "builtins.float.__rpow__")
_TRANSFORMS = gradients.HOOKS | mapping.HOOKS
_COMBINATORS = set(map(full_name, COMBINATOR_FLOWS))
_MEMBERS = {f"{name}.__getitem__" for name in _COMBINATORS}
_PROPERTIES = {f"shapetensor.tensor.methods.TensorMethods.{name}": one for name, one in exposed_as("property").items()}
_FUNCTIONS = {
    f"{namespace.__name__}.{name}": one for namespace in NAMESPACES for name, one in functions_of(namespace).items()
}
_SHADOWED = [module.__name__ for module in (*NAMESPACES, expressions)] + ["shapetensor.tensor.methods"]


@cache
def _library_digest() -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(PACKAGE.rglob("*.py")))).hexdigest()


def _is_library(fullname: str) -> bool:
    return fullname.partition(".")[0] == PACKAGE.name


class ShapePlugin(Plugin):
    """Computes the exact types of operations and layers, and reports their mistakes under the code `shape`."""

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        options.shadow_file = [
            *(options.shadow_file or []),
            *([str(stub_of(name)), str(shadow_of(name))] for name in _SHADOWED),
        ]
        self._session, self._seen = Session(), 0

    def report_config_data(self, ctx: ReportConfigContext) -> str | None:
        """mypy notices an edit to the plugin's entry module, but not to the rules that it runs."""
        tree = None if ctx.is_check else internals.modules_of(self).get(ctx.id)
        if tree is not None and (probes := self._probed(tree)):  # a module of constants may have called no other hook
            note_constants(Translator(self.lookup_fully_qualified), tree, probes)
        return None if ctx.path.endswith(".pyi") else _library_digest()

    def get_additional_deps(self, file: MypyFile) -> list[tuple[int, str, int]]:
        self._probed(file)
        return [(10, expressions.__name__, -1)] if self._is_program(file) else []

    def _is_program(self, tree: MypyFile) -> bool:
        if tree.is_stub or _is_library(tree.fullname):
            return False
        return not any(map(Path(tree.path).is_relative_to, get_search_dirs(self.options.python_executable)[1]))

    def _probed(self, tree: MypyFile) -> Probes | None:
        """Put probes in a module of the program, unless they are there."""
        if not tree.defs or not internals.has_source(tree) or not self._is_program(tree):
            return None
        probes = self._session.probes.get(tree.fullname)
        if probes is None or tree.defs[0] is not probes.first:
            probes = self._session.probes[tree.fullname] = Probes(tree)
        return probes

    def _probe_new_modules(self) -> None:
        """mypy parses a module again, with no word to a plugin, when only what it imports has changed."""
        trees = internals.modules_of(self)
        if len(trees) != self._seen:
            new, self._seen = list(islice(trees.values(), self._seen, None)), len(trees)
            for tree in new:
                self._probed(tree)

    def get_dynamic_class_hook(self, fullname: str) -> None:
        self._probe_new_modules()

    def get_base_class_hook(self, fullname: str) -> Callable[[ClassDefContext], None] | None:
        self._probe_new_modules()
        return (
            _remember_size if fullname == full_name(Dim) else _promote if fullname.endswith("dims._Integer") else None
        )

    def get_type_analyze_hook(self, fullname: str) -> Callable[[AnalyzeTypeContext], Type] | None:
        self._probe_new_modules()
        return partial(self._expression, EXPRESSIONS[fullname]) if fullname in EXPRESSIONS else None

    def get_attribute_hook(self, fullname: str) -> Callable[[AttributeContext], Type] | None:
        if fullname in _PROPERTIES:
            return partial(self._property, _PROPERTIES[fullname])
        owner, _, name = fullname.rpartition(".")
        info = self._node(owner)
        found = info.names.get(name) if isinstance(info, TypeInfo) else None
        return (
            partial(self._result, attributes.attribute_type) if found and attributes.holds_sizes(found.node) else None
        )

    def get_function_hook(self, fullname: str) -> Callable[[FunctionContext], Type] | None:
        if fullname in _TRANSFORMS:
            return partial(self._result, _TRANSFORMS[fullname])
        return partial(self._operation, _FUNCTIONS[fullname]) if fullname in _FUNCTIONS else None

    def get_method_hook(self, fullname: str) -> Callable[[MethodContext], Type] | None:
        if fullname == PROBE:
            return partial(self._result, self._probe)
        if fullname in selections.HOOKS:
            return partial(self._result, selections.HOOKS[fullname])
        if fullname in _EQUALITIES:
            return partial(self._result, partial(_equality, _METHODS["TensorMethods"][fullname.rpartition(".")[2]]))
        if fullname in _POWERS:
            return _root
        if fullname == lists.JOINED:
            return partial(self._result, lists.joined_type)
        if fullname in _MEMBERS:
            return partial(self._result, member_type)
        if fullname.endswith(".to_dtype") and (base := self._definer(fullname)) and base.fullname == full_name(Module):
            return partial(self._result, modules.converted_type)
        name, _, owner = fullname.partition(" of ")  # as mypy names a method of a type variable's bound
        if not owner:
            name = fullname.rpartition(".")[2]
            definer = self._definer(fullname) if any(name in methods for methods in _METHODS.values()) else None
            owner = definer.name if definer else ""
        operation = _METHODS.get(owner, {}).get(name)
        return partial(self._operation, operation) if operation else None

    def get_function_signature_hook(self, fullname: str) -> Callable[[FunctionSigContext], FunctionLike] | None:
        if fullname in _FUNCTIONS:
            return _without_variables
        node = self._node(fullname)
        if isinstance(node, TypeInfo) and _is_library(fullname):
            generic_module = node.type_vars and node.has_base(full_name(Module))
            return partial(self._signed, self._constructor) if generic_module else None
        # A local is not found by its name.
        if node is None or functions.concerns_sizes(node) or (isinstance(node, Var) and is_registered(node.type)):
            return partial(self._signed, partial(_annotated, node))
        return None

    def get_method_signature_hook(self, fullname: str) -> Callable[[MethodSigContext], FunctionLike] | None:
        if fullname == PROBE:
            return showing.signature
        if fullname in lists.METHODS:
            return partial(self._signed, lists.signature)
        owner, _, name = fullname.rpartition(".")
        info = self._node(owner)
        if not isinstance(info, TypeInfo):
            return None
        if name in ("__call__", "forward") and info.has_base(full_name(Module)):
            # A user's overloads are left to mypy, since the hook sees one at a time and would blame each.
            forward = info.get_method("forward")
            plain = forward is not None and (
                not isinstance(forward, OverloadedFuncDef) or _is_library(forward.fullname)
            )
            return partial(self._signed, self._module_call) if plain else None
        found = info.get(name)
        if found is None or self.get_method_hook(fullname) or not functions.concerns_sizes(found.node):
            return None
        return partial(self._signed, partial(_annotated, found.node))

    def _node(self, fullname: str) -> Any:
        found = self.lookup_fully_qualified(fullname) if "." in fullname else None
        return found.node if found else None

    def _definer(self, method: str) -> TypeInfo | None:
        owner, _, name = method.rpartition(".")
        info = self._node(owner)
        return info.get_containing_type_info(name) if isinstance(info, TypeInfo) else None

    def _guarded(
        self,
        ctx: Call | Signing | AttributeContext,
        work: Callable[[Reader], Result],
        kept: Result,
        blank: Callable[[], Result],
    ) -> Result:
        """The work's result; `kept` if it cannot be decided; or, with the mistake reported, a blank one."""
        checker = Checker(ctx.api)
        checker.screen(messages.is_dropped)
        try:
            return work(Reader(checker, self.lookup_fully_qualified, self._session, ctx.context))
        except Undecided:
            return kept
        except MISTAKES as mistake:
            message = str(mistake)
        except Exception as fault:  # a crash would hide all other errors, and silence this line's
            if self.options.raise_exceptions:
                raise
            message = f"shapetensor's plugin failed on this line, which is left unchecked: {fault!r}"
        binary = isinstance(ctx, MethodContext) and len(ctx.args) == 1
        binary = binary and not isinstance(ctx.context, (CallExpr, IndexExpr, MemberExpr, UnaryExpr))
        checker.report(message, ctx.context, binary)
        return blank()

    def _result(self, work: Callable[[Any, Reader], Type], ctx: Call | AttributeContext) -> Type:
        declared = ctx.default_attr_type if isinstance(ctx, AttributeContext) else ctx.default_return_type
        return self._guarded(ctx, partial(work, ctx), declared, partial(blanked, declared))

    def _signed(self, work: Callable[[Any, Reader], CallableType], ctx: Signing) -> CallableType:
        declared = ctx.default_signature
        return self._guarded(ctx, partial(work, ctx), declared, partial(functions.after_mistake, declared))

    def _probe(self, ctx: MethodContext, reader: Reader) -> Type:
        probes = self._session.probes.get(reader.checker.tree.fullname)
        if ctx.args and probes and ctx.context in probes.callees:
            return self._callee(ctx, probes.callees[ctx.context])
        if ctx.args:
            return showing.shown_type(ctx, reader, probes.shown.get(ctx.context) if probes else None)
        if probes is None or ctx.context not in probes.steps:
            raise Undecided
        if reader.checker.is_unreachable:
            return UninhabitedType()  # so that mypy does not warn of the probe
        statements.run(reader, probes, probes.steps[ctx.context])
        return NoneType()

    def _callee(self, ctx: MethodContext, call: CallExpr) -> Type:
        signature = get_proper_type(ctx.arg_types[0][0])
        if not isinstance(signature, CallableType) or not (is_registered(signature) or functions.has_sizes(signature)):
            return signature
        work = partial(functions.nameless_signature, signature=signature, callee=ctx.args[0][0], call=call)
        if is_registered(signature):
            work = partial(applied_signature, signature=signature, call=call)
        return self._guarded(ctx, work, signature, partial(functions.after_mistake, signature))

    def _operation(self, operation: Operation, ctx: Call) -> Type:
        def work(ctx: Call, reader: Reader) -> Type:
            parameters = list(parameters_of(operation))
            arguments: dict[str, Any] = {}
            if isinstance(ctx, MethodContext):
                if isinstance(ctx.type, FunctionLike):  # called on the class, as in `Tensor.sum(x)`
                    raise Undecided
                arguments[parameters.pop(0).name] = Typed(ctx.type)
            if len(parameters) != len(ctx.args):  # the stubs in use are not the plugin's
                raise Undecided
            for parameter, group, kinds, names in zip(parameters, ctx.args, ctx.arg_kinds, ctx.arg_names):
                if parameter.declared.kind is parameter.declared.VAR_POSITIONAL:
                    starred = [StarExpr(one) if kind.is_star() else one for one, kind in zip(group, kinds)]
                    arguments[parameter.name] = reader.read_all(starred)
                elif parameter.declared.kind is parameter.declared.VAR_KEYWORD and all(names):
                    arguments[parameter.name] = tuple(zip(names, map(reader.read, group)))
                elif len(group) > 1 or any(kind.is_star() for kind in kinds) or (parameter.required and not group):
                    raise Undecided
                elif group:  # for a reflected operator mypy passes only the left operand's type
                    left = (
                        ctx.context.left if isinstance(ctx.context, OpExpr) and isinstance(group[0], TempNode) else None
                    )
                    arguments[parameter.name] = reader.read(
                        left if isinstance(left, FloatExpr) and operation.name.startswith("__r") else group[0]
                    )
            return OperationCall(operation, arguments, reader, ctx.context).result(ctx.default_return_type)

        return self._result(work, ctx)

    def _property(self, operation: Operation, ctx: AttributeContext) -> Type:
        def work(ctx: AttributeContext, reader: Reader) -> Type:
            arguments = {parameters_of(operation)[0].name: Typed(ctx.type)}
            return OperationCall(operation, arguments, reader, ctx.context).result(ctx.default_attr_type)

        return self._result(work, ctx)

    def _constructor(self, ctx: Signing, reader: Reader) -> CallableType:
        if not ctx.default_signature.is_type_obj():
            raise Undecided
        call, info = ctx.context, ctx.default_signature.type_object()
        if (
            info.fullname in _COMBINATORS
            and isinstance(call, CallExpr)
            and not any(kind.is_star() for kind in call.arg_kinds)
        ):
            return wiring_signature(reader, ctx.default_signature, [layer for group in ctx.args for layer in group])
        return modules.constructor_signature(reader, ctx.default_signature, ctx.args)

    def _module_call(self, ctx: MethodSigContext, reader: Reader) -> CallableType:
        module, signature = ctx.type, ctx.default_signature
        if not isinstance(module, Instance):
            raise Undecided
        if layer := modules.declared_for(module, LAYER_RULES):
            return modules.layer_signature(module, *layer, reader, signature, ctx.args, ctx.context)
        if (combinator := modules.declared_for(module, COMBINATOR_FLOWS)) and len(ctx.args[0]) == 1:
            if isinstance(module.type.get_method("forward"), OverloadedFuncDef) and not as_tensor(
                signature.arg_types[0]
            ):
                return signature.copy_modified(arg_types=[UninhabitedType()])  # one overload serves every input
            x = reader.checker.inferred(ctx.args[0][0])

            def of_member(given: dict[str, Any]) -> Type:
                return combined_type(module, *combinator, given["x"].type, reader, ctx.context)

            try:
                result = union_of(reader, for_each_member(reader, {"x": Typed(x)}, of_member, ctx.context))
            except Undecided:
                result = ANY
            return signature if is_any(result) and as_tensor(x) else modules.accepting(signature, result)
        return functions.hooked_signature(reader, module.type.name, module.type.get_method("forward"), ctx)

    def _expression(self, kind: type, ctx: AnalyzeTypeContext) -> Type:
        """`Mul[K, H]` in an annotation as the normal form, which `Mul[H, K]` has too."""
        if len(ctx.type.args) != 2:
            ctx.api.fail(f"{kind.__name__} takes two dims, as in {kind.__name__}[Batch, L[2]]", ctx.context, code=SHAPE)
            return ANY
        types = Translator(self.lookup_fully_qualified)
        written = types.instance(kind, *map(ctx.api.analyze_type, ctx.type.args))
        size = types.size(written)
        return written if size is UNKNOWN else unmarked(types.size_type(size))


def _annotated(node: Any, ctx: Signing, reader: Reader) -> CallableType:
    if is_registered(ctx.default_signature):
        return applied_signature(reader, ctx.default_signature, ctx.context)
    callee = ctx.context.callee if isinstance(ctx.context, CallExpr) else None
    node = node or (callee.node if isinstance(callee, RefExpr) else None)
    if not isinstance(node, (FuncDef, Decorator, TypeInfo, Var)) or not functions.concerns_sizes(node):
        raise Undecided
    return functions.hooked_signature(reader, node.name, node, ctx)


def _equality(operation: Operation, ctx: MethodContext, reader: Reader) -> Type:
    """`0 == x`, which a number's own method claims for any `x`, and at run time leaves to the tensor."""
    if not ctx.arg_types[0] or not as_tensor(ctx.arg_types[0][0]):
        raise Undecided
    arguments = {"x": Typed(ctx.arg_types[0][0]), "other": reader.value_of(ctx.type)}
    return OperationCall(operation, arguments, reader, ctx.context).result(ANY)


def _root(ctx: MethodContext) -> Type:
    """`width ** -0.5` is a float. mypy has `Any`, lest the base be negative, and so for each tensor that it scales."""
    exponent = ctx.context.right if isinstance(ctx.context, OpExpr) else None
    is_written = isinstance(exponent.expr if isinstance(exponent, UnaryExpr) else exponent, FloatExpr)
    return ctx.api.named_generic_type("builtins.float", []) if is_written else ctx.default_return_type


def _without_variables(ctx: FunctionSigContext) -> FunctionLike:
    """An operation's signature for a direct call, where solving its variables would only repeat the hook's errors."""
    return modules.erased(ctx.default_signature)


def _promote(ctx: ClassDefContext) -> None:
    """A named size may be passed as an `int`, and so `width // heads` has a type whatever the two are bound to."""
    internals.promote(ctx.cls.info, ctx.api.named_type("builtins.int"))


def _remember_size(ctx: ClassDefContext) -> None:
    """Keep `size=` as the base class's type argument: dmypy does not notice a change of a class's metadata."""
    given = ctx.cls.keywords.get("size")
    size = constant_fold_expr(given, ctx.api.cur_mod_id) if given else None
    if type(size) is int:
        literal = LiteralType(size, ctx.api.named_type("builtins.int"))
        bases = ctx.cls.info.bases
        bases[:] = [one.copy_modified(args=[literal]) if one.type.fullname == full_name(Dim) else one for one in bases]
