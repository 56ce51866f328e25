"""What the plugin remembers between mypy's calls: of each function as it is checked, and as notes for other modules.

A note is a type under a hidden name of its module. So mypy caches it, and checks what used it again when it changes.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from mypy.nodes import (
    GDEF,
    ComparisonExpr,
    Context,
    Decorator,
    Expression,
    FuncDef,
    MypyFile,
    NameExpr,
    ReturnStmt,
    SymbolTableNode,
    TypeInfo,
    Var,
)
from mypy.types import Type

from ..shapes.equality import Facts
from .internals import Checker
from .probes import CONSTRUCTORS, Body, Probes, Step
from .translation import Glossary

# Given a reader, the types of a call's arguments and its place, it gives the type of the result.
Application: TypeAlias = Callable[[Any, list[Type], Context], Type]


def owner_of(node: MypyFile | TypeInfo | FuncDef, checker: Checker | None = None) -> str:
    """The name under which a module, class or function has its symbols and notes. A constructor's are its class's."""
    if isinstance(node, MypyFile):
        return f"{node.fullname}/"
    if isinstance(node, TypeInfo):
        return f"{node.module_name}/{node.fullname.removeprefix(node.module_name + '.').replace('.', '/')}"
    if node.info:
        return owner_of(node.info) + ("" if node.name == "__init__" else f"/{node.name}")
    module = node.fullname.rpartition(".")[0]
    if checker is None or is_global(node, checker.modules.get(module)):
        return f"{module}/{node.name}"
    return f"{checker.tree.fullname}/{node.name}@{node.line}"


def is_global(function: FuncDef, tree: MypyFile | None) -> bool:
    """Whether a function stands at the top level of this module."""
    found = tree.names.get(function.name) if tree else None
    return found is not None and (found.node.func if isinstance(found.node, Decorator) else found.node) is function


def _note_name(owner: str, topic: str) -> tuple[str, str]:
    module, _, inner = owner.partition("/")
    return module, f"@{inner} {topic}"  # the daemon keeps a name with an @ when it analyses the module again


def write_note(tree: MypyFile, owner: str, topic: str, content: Type | None) -> None:
    """Keep something about a part of this module, or with None drop it."""
    name = _note_name(owner, topic)[1]
    if content is None:
        tree.names.pop(name, None)
        return
    variable = Var(name, content)
    variable._fullname = f"{tree.fullname}.{name}"
    tree.names[name] = SymbolTableNode(GDEF, variable, module_public=False, module_hidden=True, plugin_generated=True)


def read_note(checker: Checker, owner: str, topic: str) -> Type | None:
    """What was kept about a part of any module."""
    module, name = _note_name(owner, topic)
    checker.depend_on(f"{module}.{name}")
    found = checker.modules[module].names.get(name) if module in checker.modules else None
    return found.node.type if found and isinstance(found.node, Var) else None


def inherited_note(checker: Checker, info: TypeInfo, topic: str) -> Type | None:
    """What was kept about a class, or else about the nearest of its bases."""
    return next(filter(None, (read_note(checker, owner_of(base), topic) for base in info.mro[:-1])), None)


@dataclass
class Scope:
    """A module's top level or a function, while it is checked."""

    owner: str
    step: Step
    function: FuncDef | None = None
    values: dict[Var, Any] = field(default_factory=dict)  # of ints, shapes and objects
    followed: dict[Var, NameExpr] = field(default_factory=dict)  # the variables whose types change with their tensors
    declared: dict[Var, Type] = field(default_factory=dict)
    annotated: set[Var] = field(default_factory=set)
    settled: list[Expression] = field(default_factory=list)
    equalities: dict[ComparisonExpr | None, Facts] = field(default_factory=dict)  # under None, those that always hold
    is_summarized: bool = False
    optional: set[str] = field(default_factory=set)  # the parameters that may be None
    fresh: dict[Expression, int] = field(default_factory=dict)
    results: dict[ReturnStmt, Type] = field(default_factory=dict)
    needs: dict[tuple[Any, Any], tuple[Type, Type]] = field(default_factory=dict)
    certain: dict[Any, None] = field(default_factory=dict)  # the needs as facts, also of sizes that no caller knows
    used_as: dict[Any, Any] = field(default_factory=dict)  # for an open size, the first that a layer took it for
    bounds: dict[Any, Type] = field(default_factory=dict)
    applications: dict[str, Application] = field(default_factory=dict)
    tried: set[str] = field(default_factory=set)  # the functions that were checked before their turn

    @property
    def is_constructor(self) -> bool:
        return self.function is not None and bool(self.function.info) and self.function.name in CONSTRUCTORS

    @property
    def facts(self) -> Facts:
        """The sizes that may have been made equal at the statement at hand."""
        return tuple(fact for source in (None, *self.step.equalities) for fact in self.equalities.get(source, ()))


class Session:
    """One run of mypy, or the life of its daemon."""

    def __init__(self) -> None:
        self.probes: dict[str, Probes] = {}
        self.scopes: dict[str, Scope] = {}
        self.glossary = Glossary()
        self.is_guessing = False
        self.waiting: list[Any] = []  # the scopes that wait while a function is checked before its turn

    def scope_of(self, node: MypyFile | FuncDef, checker: Checker) -> Scope:
        """The scope of a module or function. It is empty for one that has no probes."""
        owner = owner_of(node, checker)
        return self.scopes.get(owner) or Scope(owner, Step(Body()))

    def scopes_around(self, checker: Checker) -> list[Scope]:
        """The scopes of the code at hand, from the innermost."""
        return [
            self.scope_of(node, checker) for node in reversed(checker.stack) if isinstance(node, (MypyFile, FuncDef))
        ]

    def module_scope(self, checker: Checker) -> Scope:
        return self.scopes.setdefault(owner_of(checker.tree), Scope(owner_of(checker.tree), Step(Body())))

    def is_foreign(self, checker: Checker, attribute: str) -> bool:
        """Whether the module at hand assigns an attribute of this name from outside its class."""
        probes = self.probes.get(checker.tree.fullname)
        return probes is not None and attribute in probes.foreign

    @contextmanager
    def guessing(self, active: bool = True) -> Iterator[None]:
        """A stretch that checks what may never run, so that nothing in it is a need of the function."""
        outer, self.is_guessing = self.is_guessing, self.is_guessing or active
        try:
            yield
        finally:
            self.is_guessing = outer

    def summary(self, checker: Checker, function: FuncDef) -> Type | None:
        """The note on a function's body. One of this module is checked now, if its turn has not come."""
        owner, tried = owner_of(function, checker), self.module_scope(checker).tried
        if function in checker.stack or function in self.waiting:
            return None
        is_own = owner.startswith(owner_of(checker.tree)) and "@" not in owner and checker.tree.fullname in self.probes
        if is_own and owner not in tried and read_note(checker, owner, "summary") is None and checker.gives_types:
            tried.add(owner)
            if function.info:
                self.construct(checker, function.info, function)
            waiting, guessing = self.waiting, self.is_guessing
            self.waiting, self.is_guessing = [*waiting, *checker.stack], False
            try:
                checker.check_early(function)
            finally:
                self.waiting, self.is_guessing = waiting, guessing
        return read_note(checker, owner, "summary")

    def construct(self, checker: Checker, info: TypeInfo, skipped: FuncDef | None = None) -> None:
        """Make sure that a class's constructors are checked, and so its attributes known."""
        for base in reversed(info.mro):
            for name in CONSTRUCTORS if base.module_name == checker.tree.fullname else ():
                found = base.names.get(name)
                if (
                    found
                    and isinstance(found.node, FuncDef)
                    and not found.plugin_generated
                    and found.node is not skipped
                ):
                    self.summary(checker, found.node)
