"""From a call's arguments to the values that a shape rule takes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mypy.nodes import (
    ComplexExpr,
    Context,
    EllipsisExpr,
    Expression,
    FloatExpr,
    ListExpr,
    SliceExpr,
    StarExpr,
    TempNode,
    TupleExpr,
    UnaryExpr,
)
from mypy.types import (
    FunctionLike,
    Instance,
    LiteralType,
    NoneType,
    TupleType,
    Type,
    TypeType,
    TypeVarTupleType,
    TypeVarType,
    UnionType,
    UnpackType,
    get_proper_type,
)

from ..dtypes import Integer, bool_
from ..shapes.dims import ShapeError
from ..shapes.equality import Facts
from ..shapes.sizes import Dims, is_unsized_name, name_of, surely_differ
from ..shapes.symbols import ANY_SIZE, UNKNOWN, UNSIZED, Symbol, polynomial_of
from ..shapes.targets import IndexArray, Open, read_size
from .evaluation import Either, Many, Opaque, Run, unknown_axes
from .expressions import known_value
from .internals import Checker
from .session import Scope, Session
from .structures import is_bare, sizeless
from .translation import ANY, TensorType, Translator, Typed, as_tensor, is_any, is_instance, opened
from .values import is_size

_SEQUENCES = (
    "builtins.list",
    "builtins.tuple",
    "typing.Sequence",
    "typing.Iterable",
    "typing.Iterator",
    "typing.Generator",
)


@dataclass(frozen=True)
class _Unnamed(Open):
    """`int` in a written shape, which forgets a constant."""

    def take(self, size: Any, shape: Dims) -> Any:
        return UNSIZED


def leaves(value: Any) -> list[Any]:
    """The items of nested sequences."""
    if isinstance(value, Many):
        return leaves(value.item)
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, (tuple, list)) else [value]


def map_leaves(value: Any, function: Callable[[Any], Any]) -> Any:
    """Nested sequences with a function applied to each item."""
    if isinstance(value, Many):
        return Many(map_leaves(value.item, function))
    if isinstance(value, (tuple, list)):
        return type(value)(map_leaves(item, function) for item in value)
    return function(value)


def tensor_of(value: Any) -> TensorType | None:
    """The type of a value that was read, if it is a tensor or might be one."""
    if not isinstance(value, Typed):
        return None
    return TensorType() if is_any(value.type) else as_tensor(value.type)


class Reader(Translator):
    """Reads arguments: literals as themselves, sizes as symbols, and anything else as its `Typed`."""

    def __init__(self, checker: Checker, lookup: Callable[[str], Any], session: Session, context: Context) -> None:
        super().__init__(lookup, session.glossary)
        self.checker, self.session, self.context = checker, session, context

    @cached_property
    def scopes(self) -> list[Scope]:
        """Those around the code at hand, from the innermost."""
        return self.session.scopes_around(self.checker)

    @property
    def equalities(self) -> Facts:
        return tuple(self.scopes[0].certain)

    def is_optional(self, size: Any) -> bool:
        scope, expression = self.scopes[0], polynomial_of(size)
        starts = tuple(f"{scope.owner}:{name}{sign}" for name in scope.optional for sign in "#[.")
        return expression is not None and any(one.key.startswith(starts) for one in expression.variables)

    def type_of(self, expression: Expression) -> Type:
        """The type that mypy has given an expression, or gives it with nothing expected."""
        if isinstance(expression, TempNode):
            return expression.type
        return self.checker.stored(expression) or self.checker.inferred(expression)

    def read(self, expression: Expression | None) -> Any:
        """An argument's value, as far as its spelling and its type tell."""
        match expression:
            case None:
                return None
            case EllipsisExpr():
                return ...
            case FloatExpr() | ComplexExpr():
                return expression.value
            case TupleExpr():
                return tuple(self.read_all(expression.items))
            case ListExpr():
                return self.read_all(expression.items)
            case SliceExpr():
                bounds = map(self.read, (expression.begin_index, expression.end_index, expression.stride))
                return slice(*(bound if bound is None or is_size(bound) else UNSIZED for bound in bounds))
        found = self.value_of(self.type_of(expression))
        if isinstance(expression, UnaryExpr) and expression.op == "-" and isinstance(expression.expr, FloatExpr):
            return -expression.expr.value
        is_shape = isinstance(found, tuple) and not any(map(tensor_of, leaves(found)))
        if found is UNSIZED or is_unsized_name(found) or is_shape:
            known = known_value(self, expression)
            return known if (isinstance(known, tuple) if is_shape else is_size(known)) else found
        return found

    def read_all(self, expressions: Sequence[Expression]) -> list[Any]:
        """The items of a sequence display, with the starred ones spliced in."""
        items: list[Any] = []
        for expression in expressions:
            items += self.spliced(expression.expr) if isinstance(expression, StarExpr) else [self.read(expression)]
        return items

    def spliced(self, expression: Expression) -> Sequence[Any]:
        """The items that `*expression` stands for."""
        items = self.read(expression)
        return items if isinstance(items, (tuple, list)) else [Many(Typed(ANY))]

    def value_of(self, found: Type) -> Any:
        """The value that a type allows."""
        found = opened(found)
        if isinstance(found, Instance) and found.last_known_value is not None:
            found = found.last_known_value
        if isinstance(found, (LiteralType, NoneType)):
            return getattr(found, "value", None)
        if isinstance(found, TupleType):
            return tuple(item for part in found.items for item in self._items_of(part))
        if isinstance(found, UnionType) and all(isinstance(get_proper_type(one), LiteralType) for one in found.items):
            return Either(tuple(map(self.value_of, found.items)))
        if isinstance(found, TypeVarType) and is_instance(found, tuple):
            return self.dims(found)
        if isinstance(found, Instance) and found.type.fullname == "builtins.bool":
            return Either((False, True))
        if isinstance(found, Instance) and found.type.fullname in _SEQUENCES:
            items = [Many(self.value_of(found.args[0]))]
            return tuple(items) if found.type.name == "tuple" else items
        if isinstance(found, TypeType) and found.is_type_form and isinstance(get_proper_type(found.item), TupleType):
            return tuple(map(_as_written, self.dims(found.item)))
        if (instance := instance_of_class(found)) is not None and (name := name_of(self.size(instance))):
            return name
        size = UNKNOWN if as_tensor(found) or is_instance(found, str) else self.size(found)
        if size is UNKNOWN:
            return Typed(found)
        return UNSIZED if size is ANY_SIZE else sizeless(size) if is_bare(size) else size

    def _items_of(self, part: Type) -> Sequence[Any]:
        if not isinstance(part, UnpackType):
            return [self.value_of(part)]
        return self.dims(part.type) if isinstance(part.type, TypeVarTupleType) else self.value_of(part.type)

    def shapes(self, value: Any) -> Any:
        """An argument in a tensor's place: each tensor as its shape, and each number as ()."""

        def shape(leaf: Any) -> Dims | None:
            tensor = tensor_of(leaf)
            return None if leaf is None else self.dims(tensor.shape) if tensor else ()

        return map_leaves(value, shape)

    def written_shape(self, value: Any) -> Any:
        """An argument as `read_shape` would give it."""
        if not isinstance(value, (tuple, list)):
            return None if value is None else Opaque()

        def size(item: Any) -> Any:
            if isinstance(item, Many):
                return unknown_axes()
            if is_size(item) or isinstance(item, (type, Open)):
                return read_size(item)
            return item if isinstance(item, (Run, Either)) else UNKNOWN

        return tuple(map(size, value))

    def data_shape(self, value: Any) -> Dims:
        """The shape of a number, an array or nested lists."""
        if isinstance(value, (tuple, list)):
            rows = [self.data_shape(item.item if isinstance(item, Many) else item) for item in value]
            known = [
                row for row in rows if not any(isinstance(size, Either) or size in (UNSIZED, ANY_SIZE) for size in row)
            ]
            if any(len(row) != len(known[0]) or any(map(surely_differ, row, known[0])) for row in known):
                raise ShapeError("the rows of the nested list differ in length")
            length = UNSIZED if any(isinstance(item, (Many, Run)) for item in value) else len(value)
            return (length, *next(iter(known + rows), ()))
        if tensor := tensor_of(value):
            return self.dims(tensor.shape)
        return () if python_number(value) else (unknown_axes(),)

    def index(self, value: Any) -> Any:
        """An index as the rule for indexing takes it."""
        return tuple(map(self._index_item, value)) if isinstance(value, tuple) else self._index_item(value)

    def _index_item(self, item: Any) -> Any:
        if isinstance(item, (list, tuple)):
            kinds = set(map(python_number, leaves(item)))
            dims = self.data_shape(item)
            return IndexArray(dims) if kinds <= {int} else IndexArray(dims, True) if kinds == {bool} else Opaque()
        if isinstance(item, (bool, Many)):
            return Opaque()
        if (tensor := tensor_of(item)) and is_instance(tensor.dtype, bool_):
            return IndexArray(self.dims(tensor.shape), True)
        return IndexArray(self.dims(tensor.shape)) if tensor and is_instance(tensor.dtype, Integer) else item


def _as_written(size: Any) -> Any:
    """A dim of a shape that is written as a type: a bare axis class takes its size from the tensor."""
    if size is ANY_SIZE:
        return _Unnamed(None)
    return size.name if isinstance(size, Symbol) and size.name is not None else size


def instance_of_class(found: Type) -> Type | None:
    """The type of a class object's instances."""
    found = get_proper_type(found)
    if isinstance(found, FunctionLike) and found.is_type_obj():
        return found.items[0].get_instance_type()
    return found.item if isinstance(found, TypeType) else None


def python_number(value: Any) -> type | None:
    """Which of Python's number types a value that was read has, if any."""
    if isinstance(value, Either):
        return python_number(value.options[0])
    if isinstance(value, Typed):
        found = get_proper_type(value.type)
        name = found.type.fullname if isinstance(found, Instance) else ""
        return {"builtins.float": float, "builtins.complex": complex}.get(name)
    return int if is_size(value) else type(value) if type(value) in (bool, float, complex) else None
