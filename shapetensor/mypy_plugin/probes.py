"""mypy calls a plugin only at calls and attributes. So a call that does nothing is put between a module's statements.

Each such probe knows where it stands. All here is read off the syntax, since it may precede the semantic analysis.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from mypy.nodes import (
    ARG_POS,
    AssertStmt,
    AssignmentExpr,
    AssignmentStmt,
    Block,
    BreakStmt,
    CallExpr,
    ClassDef,
    ComparisonExpr,
    ConditionalExpr,
    Context,
    ContinueStmt,
    Decorator,
    DelStmt,
    DictionaryComprehension,
    EllipsisExpr,
    Expression,
    ExpressionStmt,
    ForStmt,
    FuncDef,
    GeneratorExpr,
    GlobalDecl,
    IfStmt,
    IntExpr,
    LambdaExpr,
    ListExpr,
    MatchStmt,
    MemberExpr,
    MypyFile,
    NameExpr,
    NonlocalDecl,
    OperatorAssignmentStmt,
    OpExpr,
    OverloadedFuncDef,
    PassStmt,
    RaiseStmt,
    ReturnStmt,
    StarExpr,
    Statement,
    StrExpr,
    SuperExpr,
    TempNode,
    TryStmt,
    TupleExpr,
    UnaryExpr,
    WhileStmt,
    WithStmt,
    get_member_expr_fullname,
)
from mypy.server.subexpr import get_subexpressions

PROBE = "builtins.int.conjugate"
CONSTRUCTORS = ("__init__", "__post_init__")


@dataclass(eq=False)
class Body:
    """The statements of a module or a function, and what they bind."""

    counts: Counter[str] = field(default_factory=Counter)
    branched: set[str] = field(default_factory=set)  # bound in a branch, a loop or an expression
    looped: set[str] = field(default_factory=set)
    shared: set[str] = field(default_factory=set)  # bound by other functions too
    conditions: set[str] = field(default_factory=set)

    def is_followed(self, name: str) -> bool:
        """Whether a variable's last assignment in the text is the last that ran."""
        return name not in self.shared and (self.counts[name] == 1 or name not in self.branched)


@dataclass(frozen=True)
class Step:
    """The place of one probe."""

    body: Body
    before: Statement | None = None  # the assignment that has just run, or the loop whose round begins
    after: Statement | None = None
    names: Sequence[NameExpr] = ()  # those that the next statement mentions
    is_entry: bool = False
    in_branch: bool = False
    in_loop: bool = False
    may_be_skipped: bool = False
    optional: Collection[Context] = ()  # the parts of the next statement that may be skipped
    repeats_condition: bool = False
    comparisons: Sequence[ComparisonExpr] = ()  # the next statement's `==` and `!=`
    equalities: tuple[ComparisonExpr, ...] = ()  # those so far whose sides may be equal here


class Probes:
    """Puts probes in a module, and holds their places."""

    def __init__(self, tree: MypyFile) -> None:
        self.steps: dict[Context, Step] = {}
        self.shown: dict[Context, CallExpr] = {}  # by probe, the `assert_type` or `reveal_type` around it
        self.callees: dict[Context, CallExpr] = {}  # by probe, the call of what it stands around, which has no name
        self.foreign: set[str] = set()  # the attributes that are assigned from outside their class
        self.attributes = defaultdict[str, Counter[str]](Counter)  # by class, how often its constructors assign each
        self.changing: dict[str, set[str]] = {}  # by class, those that other methods assign
        self._bodies = [Body()]
        self._method: tuple[str, FuncDef] | None = None
        self.top = self._bodies[0]
        tree.defs = self._probed(tree.defs, Step(self.top, is_entry=True), close=True)
        self.first = tree.defs[0]

    def _probe(self, step: Step, place: Context) -> Statement:
        call = _probe_call([], place)
        self.steps[call] = step
        statement = ExpressionStmt(call)
        statement.set_line(place)
        return statement

    def _probed(self, statements: list[Statement], step: Step, close: bool = False) -> list[Statement]:
        result: list[Statement] = []
        for statement in statements:
            parts = [part for expression in _expressions(statement) for part in get_subexpressions(expression)]
            here = self._step_at(statement, parts, step)
            result += [self._probe(here, statement), statement]
            self._note_bindings(statement, parts, step)
            step = replace(step, before=None, is_entry=False, equalities=here.equalities)
            step = self._descend(statement, here, step)
        if statements and (step.before or close):
            result.append(self._probe(step, statements[-1]))
        return result

    def _step_at(self, statement: Statement, parts: list[Expression], step: Step) -> Step:
        scoped = (part for part in parts if isinstance(part, (GeneratorExpr, DictionaryComprehension, LambdaExpr)))
        hidden = {inner for part in scoped for inner in get_subexpressions(part)}
        comparisons = [part for part in parts if _is_equality(part) and part not in hidden]
        choices = [part.cond for part in parts if isinstance(part, ConditionalExpr)]
        choices += statement.expr if isinstance(statement, IfStmt) else []
        denied = _denied(statement.expr, True) if isinstance(statement, AssertStmt) else []
        for call in parts:
            if isinstance(call, CallExpr) and call.args and _dotted(call.callee).rpartition(".")[2] in _SHOWING:
                self._show(call)
            elif isinstance(call, CallExpr) and _is_nameless(call.callee):
                call.callee = _probe_call([call.callee], call.callee)
                self.callees[call.callee] = call
        return replace(
            step,
            after=statement,
            names=[part for part in parts if isinstance(part, NameExpr)],
            optional={inner for part in parts for side in _optional_parts(part) for inner in get_subexpressions(side)},
            repeats_condition=any([*map(self._repeats, choices)]),
            comparisons=[one for one in comparisons if isinstance(one, ComparisonExpr) and one not in denied],
            equalities=(*step.equalities, *(one for one in comparisons if isinstance(one, ComparisonExpr))),
        )

    def _show(self, call: CallExpr) -> None:
        call.args[0] = probe = _probe_call([call.args[0]], call.args[0])
        self.shown[probe] = call
        if call.analyzed is not None:
            call.analyzed.expr = probe  # type: ignore[attr-defined]

    def _repeats(self, condition: Expression) -> bool:
        """Whether an earlier branch asked about the same, so that which way it went may decide this one."""
        parts = get_subexpressions(condition)
        inner = {part.expr for part in parts if isinstance(part, MemberExpr)}
        inner |= {part.callee for part in parts if isinstance(part, CallExpr)}
        names = {_dotted(part) for part in parts if part not in inner} - {"", "None", "True", "False"}
        repeats = bool(names & self._bodies[-1].conditions)
        self._bodies[-1].conditions |= names
        return repeats

    def _descend(self, statement: Statement, here: Step, step: Step) -> Step:
        """Probe the blocks of a statement, and give the step that follows it."""
        inside = replace(step, in_branch=True, may_be_skipped=True)
        match statement:
            case AssignmentStmt() | OperatorAssignmentStmt():
                return replace(step, before=statement)
            case FuncDef() | Decorator() | OverloadedFuncDef() | ClassDef():
                self._definition(statement, None)
                return step
            case IfStmt():
                return self._branches(statement, replace(inside, comparisons=here.comparisons), step)
            case ForStmt():  # it is taken to run at least once
                self._block(statement.body, replace(step, before=statement, in_branch=True, in_loop=True))
                self._block(statement.else_body, inside)
            case WithStmt():
                self._block(statement.body, step)
            case _:
                for block in blocks_of(statement):
                    self._block(block, replace(inside, in_loop=step.in_loop or isinstance(statement, WhileStmt)))
        return replace(step, may_be_skipped=step.may_be_skipped or _may_leave(statement))

    def _branches(self, statement: IfStmt, inside: Step, step: Step) -> Step:
        condition, own = statement.expr[0], inside.comparisons
        inside = replace(inside, comparisons=())
        assignments = self._bodies[-1].counts.total()
        lasting: set[ComparisonExpr] = set()
        blocks = [statement.body[0], statement.else_body]
        for block, truth in zip(blocks, (True, False)):
            denied = _denied(condition, truth)
            lasting |= set() if _leaves(block) else {one for one in own if one not in denied}
            self._block(block, replace(inside, equalities=tuple(one for one in step.equalities if one not in denied)))
        if not any(map(_leaves, blocks)) and assignments == self._bodies[-1].counts.total():
            lasting.clear()
        equalities = tuple(one for one in step.equalities if one in lasting or one not in own)
        return replace(step, equalities=equalities, may_be_skipped=step.may_be_skipped or _may_leave(statement))

    def _block(self, block: Block | None, step: Step) -> None:
        if block is not None:
            block.body = self._probed(block.body, step)

    def _definition(self, statement: Statement, owner: str | None) -> None:
        match statement:
            case ClassDef():
                for member in statement.defs.body:
                    self._definition(member, statement.name)
            case OverloadedFuncDef():
                for item in dict.fromkeys([*statement.unanalyzed_items, *filter(None, [statement.impl])]):
                    self._definition(item, owner)
            case Decorator():
                self._definition(statement.func, owner)
            case FuncDef() if not _is_stub(statement.body):
                body, method = Body(Counter(argument.variable.name for argument in statement.arguments)), self._method
                self._bodies.append(body)
                self._method = (owner, statement) if owner and statement.arguments else method
                self._block(statement.body, Step(body, is_entry=True))
                self._bodies.pop()
                self._method = method

    def _note_bindings(self, statement: Statement, parts: list[Expression], step: Step) -> None:
        body = self._bodies[-1]
        if isinstance(statement, (GlobalDecl, NonlocalDecl)):
            for outer in self._bodies:
                outer.shared |= set(statement.names)
        plain = isinstance(statement, (AssignmentStmt, OperatorAssignmentStmt)) and not step.in_branch
        inline = [part.target for part in parts if isinstance(part, AssignmentExpr)]
        for target in [*targets_of(statement), *inline]:
            if isinstance(target, NameExpr):
                body.counts[target.name] += 1
                body.branched |= {target.name} if not plain or target in inline else set()
                body.looped |= {target.name} if step.in_loop else set()
            elif isinstance(target, MemberExpr):
                self._note_attribute(target, step)

    def _note_attribute(self, target: MemberExpr, step: Step) -> None:
        if self._method is None or _dotted(target.expr) != self._method[1].arguments[0].variable.name:
            self.foreign.add(target.name)
        elif self._method[1].name in CONSTRUCTORS:
            self.attributes[self._method[0]][target.name] += 1 + step.in_loop
        else:
            self.changing.setdefault(self._method[0], set()).add(target.name)


_SHOWING = ("assert_type", "reveal_type")


def _probe_call(arguments: list[Expression], place: Context) -> CallExpr:
    """`(0).conjugate(...)`, which needs no name to be looked up."""
    method = MemberExpr(zero := IntExpr(0), PROBE.rpartition(".")[2])
    call = CallExpr(method, arguments, [ARG_POS] * len(arguments), [None] * len(arguments))
    for node in (zero, method, call):
        node.set_line(place.line, place.column)
    if arguments:
        call.set_line(place)
    return call


def _dotted(expression: Expression) -> str:
    if isinstance(expression, MemberExpr):
        return get_member_expr_fullname(expression) or ""
    return expression.name if isinstance(expression, NameExpr) else ""


def _optional_parts(expression: Expression) -> list[Expression]:
    match expression:
        case ConditionalExpr():
            return [expression.if_expr, expression.else_expr]
        case OpExpr(op="and" | "or"):
            return [expression.right]
        case GeneratorExpr() if any(expression.condlists):
            return [expression.left_expr]
    return []


def _is_nameless(callee: Expression) -> bool:
    """Whether mypy would call no hook for a call of this, as of `grad(f)` or `super().forward`."""
    return isinstance(callee, CallExpr) or (isinstance(callee, SuperExpr) and not callee.name.startswith("__"))


def _is_equality(expression: Expression) -> bool:
    return isinstance(expression, ComparisonExpr) and set(expression.operators) <= {"==", "!="}


def _denied(condition: Expression, truth: bool) -> list[Expression]:
    """The comparisons whose sides surely differ when a condition has this value."""
    match condition:
        case UnaryExpr(op="not"):
            return _denied(condition.expr, not truth)
        case OpExpr() if condition.op == ("and" if truth else "or"):
            return _denied(condition.left, truth) + _denied(condition.right, truth)
        case ComparisonExpr() if condition.operators == ["!=" if truth else "=="]:
            return [condition]
    return []


def _is_stub(block: Block) -> bool:
    """Whether a function does nothing or only raises. mypy tells an abstract one by that, so it gets no probes."""
    constants = (StrExpr, EllipsisExpr)
    return all(
        isinstance(one, (PassStmt, RaiseStmt)) or (isinstance(one, ExpressionStmt) and isinstance(one.expr, constants))
        for one in block.body
    )


def _leaves(block: Block | None) -> bool:
    return block is not None and any(isinstance(one, (RaiseStmt, *_JUMPS)) for one in block.body)


def _may_leave(statement: Statement) -> bool:
    inner = (one for block in blocks_of(statement) for one in block.body)
    return isinstance(statement, _JUMPS) or any(map(_may_leave, inner))


_JUMPS = (ReturnStmt, BreakStmt, ContinueStmt)


def blocks_of(statement: Statement) -> list[Block]:
    """The blocks of a statement, unless it is a definition."""
    blocks: Sequence[Block | None] = ()
    match statement:
        case IfStmt():
            blocks = [*statement.body, statement.else_body]
        case ForStmt() | WhileStmt():
            blocks = [statement.body, statement.else_body]
        case WithStmt():
            blocks = [statement.body]
        case TryStmt():
            blocks = [statement.body, *statement.handlers, statement.else_body, statement.finally_body]
        case MatchStmt():
            blocks = statement.bodies
    return [block for block in blocks if block is not None]


def _expressions(statement: Statement) -> Sequence[Expression]:
    """A statement's own expressions, without those of its blocks."""
    match statement:
        case AssignmentStmt():
            return [*statement.lvalues, statement.rvalue]
        case OperatorAssignmentStmt():
            return [statement.lvalue, statement.rvalue]
        case IfStmt() | WithStmt():
            return statement.expr
        case MatchStmt():
            return [statement.subject]
        case AssertStmt():
            return list(filter(None, [statement.expr, statement.msg]))
        case ExpressionStmt() | ReturnStmt() | RaiseStmt() | DelStmt() | ForStmt() | WhileStmt():
            return [statement.expr] if statement.expr else []
    return []


def flat_targets(target: Expression | None) -> Iterator[Expression]:
    """The names, attributes and items in a target."""
    if isinstance(target, (TupleExpr, ListExpr)):
        yield from (part for item in target.items for part in flat_targets(item))
    elif isinstance(target, StarExpr):
        yield from flat_targets(target.expr)
    elif target is not None:
        yield target


def targets_of(statement: Statement) -> Iterator[Expression]:
    """All that a statement binds."""
    targets: Sequence[Expression | None] = ()
    match statement:
        case AssignmentStmt() if not isinstance(statement.rvalue, TempNode):
            targets = statement.lvalues
        case OperatorAssignmentStmt():
            targets = [statement.lvalue]
        case ForStmt():
            targets = [statement.index]
        case WithStmt():
            targets = statement.target
        case MatchStmt():
            targets = [part for one in statement.patterns for part in get_subexpressions(one) if type(part) is NameExpr]
    return (part for target in targets for part in flat_targets(target))
