"""What a probe does: it begins a function, takes in the assignment before it, and prepares the statement after it."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

from mypy.nodes import (
    LDEF,
    AssignmentExpr,
    AssignmentStmt,
    CallExpr,
    ClassDef,
    Decorator,
    DictExpr,
    Expression,
    ExpressionStmt,
    ForStmt,
    FuncDef,
    ListExpr,
    MemberExpr,
    MypyFile,
    NameExpr,
    OperatorAssignmentStmt,
    OpExpr,
    RefExpr,
    ReturnStmt,
    StarExpr,
    Statement,
    SuperExpr,
    TupleExpr,
    Var,
)
from mypy.server.subexpr import get_subexpressions
from mypy.types import CallableType, Instance, TupleType, Type

from ..shapes.equality import Facts
from ..shapes.polynomials import Kind
from ..shapes.symbols import ANY_SIZE, UNKNOWN, UNSIZED, from_polynomial, polynomial_of
from . import internals
from .assignments import Assignment, accepted, augmented, follow, reported, settle, variable_at
from .calling import is_registered
from .constants import assignments, definitions, note_constants
from .evaluation import Many, unknown_axes
from .expressions import arguments_in, is_changing, known_value, object_of
from .functions import concerns_sizes, given_type
from .probes import CONSTRUCTORS, Probes, Step, flat_targets, targets_of
from .reading import Reader, leaves, tensor_of
from .session import Scope, owner_of, read_note, write_note
from .structures import (
    bindings_of,
    blanked,
    forgotten,
    has_dims,
    is_none,
    items_of,
    map_dims,
    members,
    merged,
    paired_dims,
    refined,
    simplified,
    with_bindings,
)
from .substitution import translated
from .summaries import publish
from .translation import ANY, MADE_UP, Typed, as_tensor, is_any, opened
from .unions import options_of
from .values import bindings_for, class_of, combined, encoded, is_size, symbol, symbolic, with_symbols

_MOST_ROUNDS = 2  # the shapes that a variable may have in a loop before it is taken to change in every round


def run(reader: Reader, probes: Probes, step: Step) -> None:
    """Do the work of the probe at this place."""
    checker = reader.checker
    node = next(one for one in reversed(checker.stack) if isinstance(one, (MypyFile, FuncDef)))
    scope = reader.session.scope_of(node, checker)
    while scope.settled:
        checker.settle(scope.settled.pop(), None)
    if step.is_entry:
        reader.session.glossary.forget_dims()  # the daemon may have replaced their classes
        scope = reader.session.scopes[scope.owner] = Scope(scope.owner, step)
        _enter_function(reader, scope, node) if isinstance(node, FuncDef) else _enter_module(reader, probes)
    scope.step = step
    if checker.gives_types and step.before is not None:
        _finish(reader, scope, probes, step.before)
    if checker.gives_types:
        _catch_up(reader, scope)
        _compare(reader, scope)
        _prepare(reader, scope, step.after)
    if not checker.gives_types:
        write_note(checker.tree, scope.owner, "summary", None)


def _enter_module(reader: Reader, probes: Probes) -> None:
    note_constants(reader, reader.checker.tree, probes)
    for function in definitions(reader.checker.tree.defs):
        if isinstance(function, FuncDef) and _is_summarized(reader, function):
            internals.check_with_interface(function)


def _is_summarized(reader: Reader, function: FuncDef) -> bool:
    is_size = isinstance(function.type, CallableType) and reader.size(function.type.ret_type) is ANY_SIZE
    return is_size or function.name in CONSTRUCTORS or concerns_sizes(function)


def _enter_function(reader: Reader, scope: Scope, function: FuncDef) -> None:
    """Give a symbol to each size that the parameters leave open."""
    scope.function, scope.is_summarized = function, _is_summarized(reader, function)
    facts: list[Any] = []
    for argument in function.arguments:
        variable, name = argument.variable, argument.variable.name
        if argument.kind.is_star() or variable.type is None:
            continue
        target = NameExpr(name)
        target.node, key = variable, f"{scope.owner}:{name}"
        value = known_value(reader, _local(target)) if variable.is_self else symbolic(reader, variable.type, key)
        if value is not None and scope.step.body.is_followed(name):
            scope.values[variable] = value
        if isinstance(value, Typed) and not (variable.is_self and function.name == "__init__"):
            facts += _facts_of(reader, value.type)
        if has_dims(variable.type) and not variable.is_self:
            scope.optional |= {name} if any(map(is_none, members(variable.type))) else set()
            found = with_symbols(reader, variable.type, key)
            if has_dims(found, contained=False) and name not in scope.step.body.shared:
                follow(reader, scope, target, variable, found)
            else:
                scope.annotated.add(variable)
                scope.declared[variable], variable.type = variable.type, found
    scope.equalities[None] = _equalities(zip(facts[::2], facts[1::2]))
    if scope.is_summarized:
        publish(reader, scope)


def _local(target: NameExpr) -> NameExpr:
    target.kind = LDEF
    return target


def _facts_of(reader: Reader, found: Type) -> list[Any]:
    """The sizes that an object's constructors have compared, in pairs."""
    assert type(found) is Instance
    reader.session.construct(reader.checker, found.type)
    owners = (owner_of(base) + suffix for base in found.type.mro[:-1] for suffix in ("", "/__post_init__"))
    notes = filter(None, (read_note(reader.checker, owner, "facts") for owner in owners))
    return [size for note in notes for size in reader.dims(translated(reader, note, found, stated=True))]


def _equalities(pairs: Iterable[tuple[Any, Any]]) -> Facts:
    sides = ((polynomial_of(left), polynomial_of(right)) for left, right in pairs if is_size(left) and is_size(right))
    return tuple((left, right) for left, right in sides if left and right and left != right)


def _compare(reader: Reader, scope: Scope) -> None:
    """Take in the sizes that the next statement compares. Those of a constructor count in all of its class."""
    for comparison in scope.step.comparisons:
        if any(isinstance(part, AssignmentExpr) for part in get_subexpressions(comparison)):
            continue
        for operand in comparison.operands:
            reader.checker.inferred(operand)
        values = [value if isinstance(value, tuple) else (value,) for value in map(reader.read, comparison.operands)]
        scope.equalities[comparison] = _equalities(pair for sides in pairwise(values) for pair in zip(*sides))
    if scope.is_constructor and (scope.step.comparisons or scope.step.is_entry):
        sides = [side for facts in scope.equalities.values() for fact in facts for side in fact]
        note = reader.tuple_of(reader.size_type(from_polynomial(side)) for side in sides) if sides else None
        write_note(reader.checker.tree, scope.owner, "facts", note)
        scope.equalities[None] = tuple(dict.fromkeys(zip(sides[::2], sides[1::2])))


def _catch_up(reader: Reader, scope: Scope) -> None:
    """Give the variables that the next statement uses the types that they have on all the ways to it."""
    step = scope.step
    ends_module = step.after is None and scope.function is None and not step.in_branch
    takes_all = ends_module or step.repeats_condition or isinstance(step.after, (FuncDef, Decorator, ClassDef))
    for variable in list(scope.followed) if takes_all else {name.node for name in step.names}:
        if not isinstance(variable, Var) or variable not in scope.followed:
            continue
        target = scope.followed[variable]
        found = reader.checker.narrowed(target)
        if found is None or not has_dims(found):
            variable.type = variable.type if found is None else scope.declared[variable]
            continue
        variable.type = simplified(reader, found)
        count = len(options_of(variable.type))
        if count > 1 and (step.repeats_condition or (count > _MOST_ROUNDS and target.name in step.body.looped)):
            variable.type = merged(reader, [variable.type])
        if variable.type != found:
            reader.checker.narrow(target, variable.type)


def _prepare(reader: Reader, scope: Scope, statement: Statement | None) -> None:
    match statement:
        case AssignmentStmt():
            Assignment(reader, scope, statement).run()
        case OperatorAssignmentStmt():
            augmented(reader, scope, statement)
        case ReturnStmt(expr=Expression() as value) if scope.function and not scope.function.is_generator:
            _give_back(reader, scope, statement, value)
        case ForStmt():
            if isinstance(statement.expr, ListExpr):
                found = reader.checker.checked(statement.expr)
                settle(reader, scope, statement.expr, _display_type(reader, statement.expr) or found)
            for target in targets_of(statement):
                variable = variable_at(reader, target)
                if isinstance(target, NameExpr) and variable and has_dims(variable.type, contained=False):
                    internals.define_anew(target)
                    variable.is_index_var = True
        case ExpressionStmt(expr=CallExpr(callee=SuperExpr(name="__init__")) as call) if scope.is_constructor:
            _pass_on(reader, scope, call)


def _give_back(reader: Reader, scope: Scope, statement: ReturnStmt, value: Expression) -> None:
    assert scope.function is not None
    checker, name = reader.checker, scope.function.name
    if scope.function.is_coroutine or not scope.is_summarized:
        return
    declared = checker.return_type
    if not has_dims(declared):
        checker.inferred(value)
        scope.results[statement] = encoded(reader, reader.read(value)) or reader.size_type(UNSIZED)
    else:
        found = checker.checked(value, blanked(declared))
        actual = given_type(reader, value)
        fits = not is_any(found) and reported(
            reader, value, lambda: accepted(reader, name, "returns", declared, actual)
        )
        settle(reader, scope, value, declared if fits else found)
        if not is_none(found):
            scope.results[statement] = refined(reader, declared, actual if fits else blanked(declared))
    publish(reader, scope)


def _pass_on(reader: Reader, scope: Scope, call: CallExpr) -> None:
    """Note what `super().__init__(...)` is given."""
    assert scope.function is not None
    base = next(one for one in scope.function.info.mro[1:] if "__init__" in one.names)
    signature = opened(reader.checker.inferred(call.callee))
    if isinstance(signature, CallableType) and class_of(Instance(base, [])):
        bindings = bindings_for(reader, arguments_in(reader, signature, call))
        passed = with_bindings(Instance(base, [ANY] * len(base.type_vars)), bindings)
        write_note(reader.checker.tree, scope.owner, "super", passed)


def _finish(reader: Reader, scope: Scope, probes: Probes, statement: Statement) -> None:
    """Take in what a statement has bound."""
    values: list[tuple[Expression, Any, Expression | None]] = []
    if isinstance(statement, AssignmentStmt) and any(targets_of(statement)):
        for target, source in (pair for one in statement.lvalues for pair in assignments(one, statement.rvalue)):
            values += [
                (part, value, source if part is target else None) for part, value in _spread(reader, target, source)
            ]
    elif isinstance(statement, OperatorAssignmentStmt):
        old, given = known_value(reader, statement.lvalue), reader.read(statement.rvalue)
        values.append((statement.lvalue, combined(statement.op, old, given), None))
    elif isinstance(statement, ForStmt):
        values += [(target, None, None) for target in targets_of(statement)]
    for target, value, origin in values:
        variable = variable_at(reader, target)
        if variable is None or variable.type is None or not isinstance(target, (NameExpr, MemberExpr)):
            continue
        if isinstance(origin, (ListExpr, DictExpr)) and target.is_inferred_def:
            variable.type = _display_type(reader, origin) or variable.type
        if origin and target.is_inferred_def and is_registered(reader.checker.stored(origin)):
            is_only = isinstance(target, NameExpr) and scope.step.body.counts[target.name] == 1
            variable.type = reader.type_of(origin) if is_only else variable.type  # mypy has dropped its name
            reader.checker.narrow(target, None)
        if has_dims(variable.type):
            _keep_tensors(reader, scope, statement, target, variable)
        if not as_tensor(variable.type) and not isinstance(statement, ForStmt):
            _keep_value(reader, scope, probes, target, variable, value, origin)


def _spread(reader: Reader, target: Expression, source: Expression) -> list[tuple[Expression, Any]]:
    """The value of each part of a target."""
    if not isinstance(target, (TupleExpr, ListExpr)):
        if reader.checker.stored(source) is None or as_tensor(reader.type_of(source)):
            return [(target, None)]
        value = reader.read(source)
        is_plain = is_size(value) or (isinstance(value, tuple) and not any(map(tensor_of, leaves(value))))
        told = None if is_plain and not isinstance(reader.type_of(source), TupleType) else object_of(reader, source)
        return [(target, Typed(told) if told and bindings_of(told) else value if is_plain else None)]
    whole: Any = reader.read(source) if reader.checker.stored(source) else None
    parts = [part.expr if isinstance(part, StarExpr) else part for part in target.items]
    wanted = tuple(unknown_axes() if isinstance(part, StarExpr) else UNKNOWN for part in target.items)
    is_sized = isinstance(whole, tuple) and not any(isinstance(item, Many) for item in whole)
    given = {at % len(parts): value for at, _, value in paired_dims(wanted, whole if is_sized else (unknown_axes(),))}
    for at, part in enumerate(target.items):
        if isinstance(part, StarExpr) and len(given) == len(parts) - 1:
            given[at] = whole[at : len(whole) - (len(parts) - 1 - at)]
    nested = [
        (inner, None) for part in parts if isinstance(part, (TupleExpr, ListExpr)) for inner in flat_targets(part)
    ]
    return [(part, given.get(at)) for at, part in enumerate(parts)] + nested


def _fresh_key(scope: Scope, target: NameExpr | MemberExpr) -> str:
    return f"{scope.owner}:{target.name}{MADE_UP}{scope.fresh.setdefault(target, len(scope.fresh))}"


def _keep_tensors(
    reader: Reader, scope: Scope, statement: Statement, target: NameExpr | MemberExpr, variable: Var
) -> None:
    checker, step, found = reader.checker, scope.step, variable.type or ANY
    if not has_dims(found, contained=False):
        checker.narrow(target, None)
    elif isinstance(target, MemberExpr):
        receiver, narrowed = object_of(reader, target.expr), checker.narrowed(target)
        changes = receiver is not None and is_changing(reader, receiver.type, target.name)
        if changes and target.is_inferred_def:  # an axis that starts empty is meant to grow
            variable.type = map_dims(found, lambda dim: reader.instance(int) if reader.size(dim) == 0 else dim)
            checker.narrow(target, None)
        elif changes and narrowed:
            checker.narrow(target, forgotten(reader, narrowed))
        elif narrowed and not any(map(is_none, members(found))):
            checker.narrow(target, None)
    elif target.name in step.body.shared:
        variable.type = forgotten(reader, found) if target.is_inferred_def else found
        checker.narrow(target, None)
    else:
        held = found if target.is_inferred_def else checker.narrowed(target) or found
        if isinstance(statement, ForStmt) and not as_tensor(held):
            held = merged(reader, [held])  # each layer of a tuple has its own round
        if not has_dims(held):
            scope.declared.setdefault(variable, found)
            scope.followed[variable] = target
            return
        follow(
            reader, scope, target, variable, held if step.in_loop else _with_fresh_symbols(reader, scope, target, held)
        )


def _display_type(reader: Reader, display: ListExpr | DictExpr) -> Type | None:
    """The type of a list or dict of one kind of tensor or layer: mypy has `object` if their sizes differ."""
    whole = opened(reader.type_of(display))
    items: list[Type] = []
    for key, item in display.items if isinstance(display, DictExpr) else enumerate(display.items):
        found = reader.type_of(item.expr if isinstance(item, StarExpr) else item)
        items += [ANY] if key is None else items_of(found) if isinstance(item, StarExpr) else [found]
    kinds = members(merged(reader, items)) if items else []
    if not isinstance(whole, Instance) or len(kinds) != 1 or not has_dims(kinds[0]):
        return None
    return whole.copy_modified(args=[*whole.args[:-1], *kinds])


def _with_fresh_symbols(reader: Reader, scope: Scope, target: NameExpr, found: Type) -> Type:
    """A tensor with a symbol for each size that is not known, so that it at least is that tensor's own."""
    tensor, proper = as_tensor(found), opened(found)
    if tensor is None or not isinstance(proper, Instance) or not proper.args:
        return found
    dims = reader.dims(tensor.shape)
    unknown = [is_size(size) and size is not UNKNOWN and polynomial_of(size) is None for size in dims]
    if not any(unknown):
        return found
    key = _fresh_key(scope, target)
    dims = tuple(symbol(f"{key}#{at}", "open", size) if unknown[at] else size for at, size in enumerate(dims))
    return proper.copy_modified(args=[reader.shape_type(dims), *proper.args[1:]])


def _keep_value(
    reader: Reader,
    scope: Scope,
    probes: Probes,
    target: NameExpr | MemberExpr,
    variable: Var,
    value: Any,
    source: Expression | None,
) -> None:
    step = scope.step
    kind: Kind = "int" if source is not None and _is_rounded(source) else "open"
    if isinstance(target, NameExpr):
        is_followed = step.body.is_followed(target.name) and (scope.function or step.body.counts[target.name] == 1)
        if not is_followed:
            return
    else:
        is_own = isinstance(target.expr, NameExpr) and isinstance(target.expr.node, Var) and target.expr.node.is_self
        if not (is_own and scope.is_constructor and scope.function):
            return
        if step.in_branch or probes.attributes[scope.function.info.name][target.name] != 1:
            value, kind = None, "int" if scope.function.name == "__post_init__" else "open"
    if value is None or (is_size(value) and polynomial_of(value) is None):
        declared = reader.type_of(source) if source is not None and isinstance(target, NameExpr) else variable.type
        key = (
            _fresh_key(scope, target)
            if isinstance(target, NameExpr)
            else f"{_class_owner(scope)}:{target.name}{MADE_UP}"
        )
        is_object = reader.size(declared or ANY) is UNKNOWN
        value = value if step.in_loop else symbolic(reader, declared, key, "int" if is_object else kind)
    if isinstance(target, MemberExpr):
        write_note(reader.checker.tree, _class_owner(scope), f"={target.name}", encoded(reader, value))
    elif scope.function is None:
        write_note(reader.checker.tree, scope.owner, f"={target.name}", encoded(reader, value))
    else:
        scope.values[variable] = value


def _class_owner(scope: Scope) -> str:
    assert scope.function is not None
    return owner_of(scope.function.info)


def _is_rounded(source: Expression) -> bool:
    """Whether an int is made of a product or a quotient, as `int(width * 8 / 3)`, and so is a size of its own."""
    calls = (part for part in get_subexpressions(source) if isinstance(part, CallExpr) and len(part.args) == 1)
    names = ("builtins.int", "builtins.round", "math.ceil", "math.floor")
    return any(
        isinstance(call.callee, RefExpr) and call.callee.fullname in names and isinstance(call.args[0], OpExpr)
        for call in calls
    )
