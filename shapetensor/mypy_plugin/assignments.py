"""Assignments of tensors and layers. A variable takes the type of each new value; an annotation is checked here.

The probe before the statement checks its right side, and tells mypy a type for that with which it finds no fault.
"""

from collections.abc import Callable

from mypy.checker import is_valid_inferred_type
from mypy.expandtype import expand_type_by_instance
from mypy.maptype import map_instance_to_supertype
from mypy.nodes import (
    AssignmentStmt,
    Context,
    DictExpr,
    Expression,
    ListExpr,
    MemberExpr,
    NameExpr,
    OperatorAssignmentStmt,
    OpExpr,
    StarExpr,
    TupleExpr,
    Var,
)
from mypy.subtypes import is_subtype
from mypy.types import CallableType, Instance, TupleType, Type, UnionType, has_type_vars

from ..shapes.dims import ShapeError
from .calling import call_type
from .constants import assignments
from .declared import MISTAKES
from .expressions import is_changing, object_of
from .functions import given_type
from .matching import Matching
from .probes import targets_of
from .reading import Reader
from .session import Scope
from .structures import (
    blanked,
    forgotten,
    has_dims,
    is_module,
    is_none,
    members,
    merged,
    present_members,
    refined,
    when_present,
)
from .translation import ANY, TensorType, as_tensor, is_any, opened


def accepted(reader: Reader, subject: str, verb: str, declared: Type, actual: Type) -> bool:
    """Raise if a value's tensors do not fit an annotation; and whether the rest of its type does."""
    if _stands_in(reader, declared, actual):
        return True
    fitting = []
    with reader.session.guessing(len(members(actual)) > 1):
        for member in members(actual):
            matching = Matching(subject, (), reader, verb)
            lenient = matching.pair(declared, member)
            matching.require()
            fitting.append(is_subtype(member, lenient))
    return all(fitting)


def _stands_in(reader: Reader, declared: Type, actual: Type) -> bool:
    """Whether a module of another class may replace a layer, as an adapter does: it takes and gives the same."""
    layer = when_present(reader, declared)
    if not isinstance(layer, Instance) or not is_module(layer) or not is_module(actual):
        return False
    forward = layer.type.get_method("forward")
    if is_subtype(blanked(actual), blanked(layer)) or forward is None or not isinstance(forward.type, CallableType):
        return False
    if forward.type.min_args != 2:
        return False
    x = expand_type_by_instance(forward.type.arg_types[1], map_instance_to_supertype(layer, forward.info))
    if not (tensor := as_tensor(x)):
        return False
    # Only the shape is tried: the replacement need not serve every device and tape.
    x = reader.tensor(tensor._replace(device=ANY, tape=ANY, dtype=ANY if has_type_vars(tensor.dtype) else tensor.dtype))
    with reader.session.guessing():
        wanted = call_type(reader, layer, [x], Context())
        try:
            given = call_type(reader, actual, [x], Context())
        except ShapeError:
            if not has_type_vars(x):
                raise
            return True  # it takes fewer ranks than the layer
        return accepted(reader, "the layer that is replaced", "gives", wanted, given)


def reported(reader: Reader, context: Context, check: Callable[[], bool]) -> bool:
    """A check's answer. Its mistake is reported, and then counts as accepted, so that mypy does not repeat it."""
    try:
        return check()
    except MISTAKES as mistake:
        reader.checker.report(str(mistake), context)
        return True


def variable_at(reader: Reader, target: Expression) -> Var | None:
    """The variable or attribute that an expression names."""
    if not isinstance(target, (NameExpr, MemberExpr)):
        return None
    if isinstance(target, MemberExpr) and target.kind is None:
        owner = opened(reader.checker.inferred(target.expr))
        found = owner.type.get(target.name) if isinstance(owner, Instance) else None
        return found.node if found and isinstance(found.node, Var) else None
    return target.node if isinstance(target.node, Var) else None


def settle(reader: Reader, scope: Scope, expression: Expression, found: Type) -> None:
    """Tell mypy an expression's type, until the next probe."""
    reader.checker.settle(expression, found)
    scope.settled.append(expression)


def follow(reader: Reader, scope: Scope, target: NameExpr, variable: Var, found: Type) -> None:
    """Give a variable a new type from here on."""
    scope.declared.setdefault(variable, variable.type or found)
    scope.followed[variable], variable.type = target, found
    reader.checker.narrow(target, found)


class Assignment:
    """One statement, before mypy checks it."""

    def __init__(self, reader: Reader, scope: Scope, statement: AssignmentStmt) -> None:
        self.reader, self.scope, self.statement = reader, scope, statement

    def run(self) -> None:
        reader, statement = self.reader, self.statement
        if len(statement.lvalues) != 1 or not any(map(self._is_wanted, targets_of(statement))):
            return
        pairs = list(assignments(statement.lvalues[0], statement.rvalue))
        pairs = [pair for pair in pairs if not isinstance(pair[1], (ListExpr, DictExpr)) or self._is_wanted(pair[0])]
        found = [reader.checker.checked(value, self._expected(target)) for target, value in pairs]
        if reader.checker.gives_types:
            for (target, value), own in zip(pairs, found):
                if is_valid_inferred_type(own, reader.checker.options):
                    settle(reader, self.scope, value, self._assigned(target, own, value))

    def _is_wanted(self, target: Expression) -> bool:
        if self.statement.type is not None:
            return has_dims(self.statement.type)
        if isinstance(target, MemberExpr) and target.is_inferred_def:
            return False
        variable = variable_at(self.reader, target)
        is_declared = isinstance(target, MemberExpr) or variable in self.scope.annotated
        return variable is not None and (variable in self.scope.followed or has_dims(variable.type, is_declared))

    def _declared(self, target: Expression, variable: Var) -> Type | None:
        """The type that a target's values must fit, or None if it takes any."""
        scope = self.scope
        if self.statement.type is not None:
            return self.statement.type
        if isinstance(target, NameExpr) and target.name not in scope.step.body.shared:
            return scope.declared[variable] if variable in scope.annotated else None
        owner = opened(self.reader.type_of(target.expr)) if isinstance(target, MemberExpr) else None
        declared = variable.type or ANY
        if isinstance(owner, Instance) and variable.info:
            declared = expand_type_by_instance(declared, map_instance_to_supertype(owner, variable.info))
        return declared

    def _expected(self, target: Expression) -> Type | None:
        variable = variable_at(self.reader, target) if self._is_wanted(target) else None
        declared = self._declared(target, variable) if variable else None
        return declared and blanked(declared)

    def _assigned(self, target: Expression, found: Type, value: Expression | None) -> Type:
        """Take a value for a target, and give the type that mypy is to see."""
        reader = self.reader
        if isinstance(target, (TupleExpr, ListExpr)):
            return self._unpacked(target.items, found)
        variable = variable_at(reader, target) if self._is_wanted(target) else None
        if variable is None or not isinstance(target, (NameExpr, MemberExpr)):
            return found
        declared = self._declared(target, variable)
        if declared is None and isinstance(target, NameExpr):
            return self._rebound(target, variable, found)
        if self.statement.type is None and self._is_alternative(target, variable, found):
            others = [variable.type or ANY] * self.scope.step.in_branch
            variable.type = UnionType.make_union(list(dict.fromkeys([*others, found])))
            reader.checker.narrow(target, None)
            return found
        assert declared is not None
        actual = given_type(reader, value) if value else found
        wanted = forgotten(reader, declared) if variable.is_inferred else declared
        if not reported(reader, value or target, lambda: accepted(reader, target.name, "holds", wanted, actual)):
            variable.type = self.scope.declared.get(variable, variable.type)
            return found
        return self._kept(target, variable, declared, found)

    def _unpacked(self, targets: list[Expression], found: Type) -> Type:
        whole = opened(merged(self.reader, [found]))
        if isinstance(whole, Instance) and whole.type.fullname in ("builtins.tuple", "builtins.list"):
            whole = self.reader.tuple_of(whole.args[:1] * len(targets))
        elif is_any(whole):
            whole = self.reader.tuple_of([whole] * len(targets))
        is_plain = not any(isinstance(target, StarExpr) for target in targets)
        if not is_plain or not isinstance(whole, TupleType) or len(whole.items) != len(targets):
            return found
        return self.reader.tuple_of(self._assigned(*pair, None) for pair in zip(targets, whole.items))

    def _rebound(self, target: NameExpr, variable: Var, found: Type) -> Type:
        if is_any(found) and variable.type and as_tensor(variable.type):
            found = self.reader.tensor(TensorType())
        if has_dims(found, contained=False):
            follow(self.reader, self.scope, target, variable, found)
        elif is_none(found):
            follow(self.reader, self.scope, target, variable, UnionType([variable.type or ANY, found]))
            return variable.type if target.is_inferred_def and variable.type else found
        else:
            variable.type = self.scope.declared.get(variable, variable.type)
        return found

    def _is_alternative(self, target: Expression, variable: Var, found: Type) -> bool:
        """Whether a constructor gives one of its attributes another layer, or none, than it did before."""
        is_own = isinstance(target, MemberExpr) and isinstance(target.expr, NameExpr) and target.expr.name == "self"
        if not (is_own and variable.is_inferred and self.scope.is_constructor and self.scope.function):
            return False
        return variable.info is self.scope.function.info and (has_dims(found) or is_none(found))

    def _kept(self, target: NameExpr | MemberExpr, variable: Var, declared: Type, found: Type) -> Type:
        """The type under which an annotated target holds a value that fits."""
        reader, scope = self.reader, self.scope
        if isinstance(target, NameExpr) and target.name not in scope.step.body.shared:
            scope.annotated.add(variable)
            scope.declared[variable] = declared
            if is_none(found) or not has_dims(declared, contained=False):
                variable.type = refined(reader, declared, blanked(declared))
                return found if is_none(found) else variable.type
            known = refined(reader, declared, found)
            follow(reader, scope, target, variable, _present(known, found))
            return _present(known, found)
        receiver = object_of(reader, target.expr) if isinstance(target, MemberExpr) else None
        if self.statement.type is not None and receiver and not is_changing(reader, receiver.type, target.name):
            counts = reader.session.probes[reader.checker.tree.fullname].attributes[receiver.type.name]
            if counts[target.name] == 1 and has_dims(found) and not isinstance(self.statement.rvalue, ListExpr):
                declared = variable.type = refined(reader, declared, found)
        return found if is_none(found) else _present(declared, found)


def _present(declared: Type, found: Type) -> Type:
    """An annotation without None, if the value is not that."""
    if any(is_none(one) or is_any(one) for one in members(found)):
        return declared
    return UnionType.make_union(present_members(declared))


def augmented(reader: Reader, scope: Scope, statement: OperatorAssignmentStmt) -> None:
    """Before `x += y`, which may give `x` another shape or a tape."""
    target, variable = statement.lvalue, variable_at(reader, statement.lvalue)
    if not isinstance(target, NameExpr) or variable is None or variable in scope.annotated or statement.op == "@":
        return
    if as_tensor(variable.type) and target.name not in scope.step.body.shared:
        operation = OpExpr(statement.op, target, statement.rvalue)
        operation.set_line(statement)
        with reader.checker.errors() as errors:
            found = reader.checker.checked(operation)
        if not errors and as_tensor(found):
            follow(reader, scope, target, variable, found)
