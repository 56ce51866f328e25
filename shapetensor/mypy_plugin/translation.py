"""Between mypy's types and the sizes and shapes that rules run on."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, reduce
from typing import Any, NamedTuple

from mypy.maptype import map_instance_to_supertype
from mypy.nodes import SymbolTableNode, TypeInfo
from mypy.types import (
    AnyType,
    Instance,
    LiteralType,
    ProperType,
    TupleType,
    Type,
    TypeAliasType,
    TypeOfAny,
    TypeVarLikeType,
    TypeVarTupleType,
    TypeVarType,
    UnionType,
    UnpackType,
    get_proper_type,
)

from ..publication import home_of
from ..shapes import expressions
from ..shapes.dims import Dim, One
from ..shapes.equality import Facts
from ..shapes.expressions import ARITHMETIC
from ..shapes.polynomials import Factor, Monomial, Polynomial, Quotient, Variable
from ..shapes.sizes import ONE, Dims, is_constant, is_unsized_name, loose, name_of, slack_of, unnamed
from ..shapes.symbols import ANY_SIZE, UNKNOWN, UNSIZED, Symbol, polynomial_of, static_name, symbol_named, symbol_sized
from ..tensor.tensor import Tensor
from .evaluation import Either, Opaque, Run, unknown_axes

ANY = AnyType(TypeOfAny.special_form)


@cache
def full_name(item: Any) -> str:
    """A class or function of the library, as mypy names it."""
    return f"{home_of(item)}.{item.__qualname__}"


EXPRESSIONS = {full_name(kind): kind for kind in ARITHMETIC}
MADE_UP = "'"  # in the key of a symbol that no caller can give a value
_DEEPEST = 8  # aliases within aliases in one dim
_EXPRESSIONS_BY_SIGN = {kind.sign: kind for kind in ARITHMETIC}
# The marks that carry a dim's size beside its plain type, by its slack. They are declared in the shadow of that module.
_MARKS = [f"{expressions.__name__}.{name}" for name in ("Sized", "Resized", "Loose")]


@dataclass(frozen=True)
class Typed(Opaque):
    """A value of which only the type is known."""

    type: Type


class TensorType(NamedTuple):
    """The four arguments of a tensor's type."""

    shape: Type = ANY
    dtype: Type = ANY
    device: Type = ANY
    tape: Type = ANY


def arguments_as(found: Type | None, base: type) -> tuple[Type, ...] | None:
    """The type arguments that a type gives to one of the library's classes, if it is an instance of that."""
    found = get_proper_type(found)
    if isinstance(found, TypeVarType):
        return arguments_as(found.upper_bound, base)
    if isinstance(found, Instance):
        wanted = full_name(base)
        if found.type.fullname == wanted:
            return found.args
        for info in found.type.mro:
            if info.fullname == wanted:
                return map_instance_to_supertype(found, info).args
    return None


def as_tensor(found: Type | None) -> TensorType | None:
    """The arguments of a tensor's type. Those in which a union's members differ are `Any`."""
    found = get_proper_type(found)
    if isinstance(found, UnionType) and not is_marked(found):
        members = [tensor for item in found.items if (tensor := as_tensor(item))]
        if not members:
            return None
        return TensorType(*(parts[0] if len(set(map(get_proper_type, parts))) == 1 else ANY for parts in zip(*members)))
    arguments = arguments_as(found, Tensor)
    return TensorType(*arguments) if arguments and len(arguments) == 4 else None


def is_known(size: Any) -> bool:
    """Whether a dim has a name, or a size in terms of what the program states."""
    expression = polynomial_of(size)
    if name_of(size) is not None or expression is None:
        return name_of(size) is not None
    return not any(one.kind == "open" and MADE_UP in one.key for one in expression.variables)


def is_marked(found: Type) -> bool:
    """Whether a type is that of a dim with its size beside it."""
    return type(found) is UnionType and any(map(_is_mark, found.items))


def _is_mark(found: Type) -> bool:
    return type(found) is Instance and found.type.fullname in _MARKS


def unmarked(dim: Type) -> Type:
    """A dim's plain type."""
    if not is_marked(dim):
        return dim
    assert type(dim) is UnionType
    return UnionType.make_union([unmarked(item) for item in dim.items if not _is_mark(item)])


def takes_size(formal: Type) -> bool:
    """Whether a type is a variable that stands for a dim."""
    formal = get_proper_type(formal)
    if not isinstance(formal, TypeVarType):
        return False
    bound = get_proper_type(formal.upper_bound)
    members = bound.items if isinstance(bound, UnionType) else [bound]
    return any(is_instance(member, int) or is_instance(member, Dim) for member in members)


def is_any(found: Type | None) -> bool:
    """Whether mypy knows nothing of a value."""
    return isinstance(get_proper_type(found), AnyType)


def is_recursive(found: Type) -> bool:
    """Whether a type is an alias that contains itself, so that a walk through its parts would never end."""
    return isinstance(found, TypeAliasType) and found.is_recursive


def opened(found: Type) -> ProperType:
    """A type without its alias. One that contains itself is `Any`, since a walk through it would never end."""
    return ANY if is_recursive(found) else get_proper_type(found)


def is_instance(found: Type | None, cls: type) -> bool:
    """Whether a type is an instance of the class, or a type variable bound to one."""
    return arguments_as(found, cls) is not None


def variable_of(found: TypeVarLikeType) -> Variable:
    """What stands for a type variable in arithmetic."""
    return Variable(found.name.rpartition(".")[2], f"{found.id.namespace}:{found.id.raw_id}")


@cache
def _spelled(variable: Variable) -> str:
    """A variable that no type stands for, as the text of a `Literal`."""
    axis = variable.axis and [variable.axis.label, variable.axis.key, variable.axis.kind]
    return json.dumps([variable.label, variable.key, variable.kind, axis, variable.value])


@cache
def _unspelled(text: str) -> Symbol:
    label, key, kind, axis, value = json.loads(text)
    return Symbol(Polynomial.of(Variable(label, key, kind, axis and Variable(*axis), value)))


def _has_type(variable: Variable) -> bool:
    return variable.kind == "generic" or (variable.kind == "axis" and variable.axis is None)


@dataclass
class Glossary:
    """What has been translated. The variables must be kept; the rest only saves time."""

    variables: dict[Variable, Type] = field(default_factory=dict)
    types: dict[Symbol, Type] = field(default_factory=dict)
    sizes: dict[Type, Any] = field(default_factory=dict)

    def forget_dims(self) -> None:
        self.types.clear()
        self.sizes.clear()


class Translator:
    """Translates in both directions. It remembers the type behind each symbol that it has made."""

    def __init__(self, lookup: Callable[[str], SymbolTableNode | None], glossary: Glossary | None = None) -> None:
        self._lookup = lookup
        self._glossary = glossary or Glossary()
        self._types = self._glossary.variables

    def instance(self, cls: type | str, *arguments: Type) -> Instance:
        """The type of instances of a builtin or library class."""
        found = self._lookup(cls if isinstance(cls, str) else full_name(cls))
        if found is None or not isinstance(found.node, TypeInfo):
            raise LookupError(cls)
        return Instance(found.node, list(arguments))

    def literal(self, value: Any) -> LiteralType:
        """The type of one int, bool, float or string."""
        return LiteralType(value, self.instance(type(value)))

    @property
    def equalities(self) -> Facts:
        """The sizes that are known to be equal."""
        return ()

    def is_optional(self, size: Any) -> bool:
        """Whether a size is that of an argument which may be None."""
        return False

    def tuple_of(self, items: Iterable[Type]) -> TupleType:
        """The type of a tuple of these items."""
        return TupleType(list(items), self.instance(tuple, ANY))

    def tensor(self, parts: TensorType) -> Instance:
        """The tensor type that has these arguments."""
        return self.instance(Tensor, *parts)

    def size(self, found: Type, inside: tuple[object, ...] = ()) -> Any:
        """The size that a dim's type stands for. `inside` has the aliases on the way here, which may form a loop."""
        if type(found) is LiteralType and type(found.value) is int:
            return found.value
        if type(found) is UnionType and (known := self._glossary.sizes.get(found)) is not None:
            return known
        if isinstance(found, TypeAliasType):
            expanded = get_proper_type(found)
            return UNKNOWN if found in inside or len(inside) > _DEEPEST else self.size(expanded, (*inside, found))
        found = get_proper_type(found)
        if isinstance(found, Instance) and found.last_known_value is not None:
            found = found.last_known_value
        if isinstance(found, LiteralType):
            if isinstance(found.value, str) and _MARKS in inside:
                return _unspelled(found.value)
            return found.value if type(found.value) is int else UNKNOWN
        if isinstance(found, UnionType) and is_marked(found):
            return self._glossary.sizes.setdefault(found, self._marked_size(found))
        if isinstance(found, TypeVarType):
            variable = self._variable(found)
            if is_instance(found, int):
                return Symbol(Polynomial.of(variable))
            return symbol_named(static_name(variable, generic=not is_instance(found, Dim)))
        if not isinstance(found, Instance):
            return UNKNOWN
        if found.type.fullname in EXPRESSIONS and len(found.args) == 2:
            first, second = (self.size(argument, inside) for argument in found.args)
            kind = EXPRESSIONS[found.type.fullname]
            return UNKNOWN if kind.sign == "//" and second == 0 else kind.compute(first, second)
        if found.type.fullname == full_name(One):
            return ONE
        if (arguments := arguments_as(found, Dim)) and found.type.fullname != full_name(Dim):
            variable, fixed = Variable(found.type.name, found.type.fullname, "axis"), self.size(arguments[0])
            self._types[variable] = Instance(found.type, found.args)
            return symbol_named(static_name(variable, fixed if type(fixed) is int and fixed >= 0 else None))
        return ANY_SIZE if found.type.fullname == "builtins.int" else UNKNOWN

    def _marked_size(self, found: UnionType) -> Any:
        plain = self.size(unmarked(found))
        marks = [item for item in found.items if type(item) is Instance and _is_mark(item)]
        slack = max(_MARKS.index(mark.type.fullname) for mark in marks)
        value = unnamed(self.size(marks[0].args[0], (_MARKS,))) if len(marks) == 1 else UNSIZED  # mypy joins them
        if plain is UNKNOWN or name_of(plain) is not None:
            return symbol_sized(plain.name, value, slack) if is_unsized_name(plain) else plain
        return loose(value) if slack else value

    def dims(self, shape: Type) -> Dims:
        """The dims that a shape's type stands for, with a `Run` or a choice where their number is open."""
        shape = opened(shape)
        if isinstance(shape, (TypeVarType, TypeVarTupleType)):
            return (Run(self._variable(shape)),)
        if not isinstance(shape, TupleType):
            return (unknown_axes(),)
        groups = (self.dims(item.type) if isinstance(item, UnpackType) else (self.size(item),) for item in shape.items)
        return tuple(size for group in groups for size in group)

    def _variable(self, found: TypeVarType | TypeVarTupleType) -> Variable:
        variable = variable_of(found)
        self._types[variable] = found
        return variable

    def size_type(self, size: Any) -> Type:
        """A size's type: what the program would write for it, and beside that all else that is known of it."""
        if type(size) is not Symbol:
            return self._literal(size) if type(size) is int else self._spelled_out(size)
        if size not in self._glossary.types:
            self._glossary.types[size] = self._spelled_out(size)
        return self._glossary.types[size]

    def _spelled_out(self, size: Any) -> Type:
        name, expression, slack = name_of(size), polynomial_of(size), slack_of(size)
        if size is UNKNOWN or size is ANY_SIZE or name is One:
            return ANY if size is UNKNOWN else self.instance(One if name is One else int)
        if name is not None:
            plain = self._factor_type(name.variable)
            bare = is_constant(size) or (expression is not None and expression.variable == name.variable)
        else:
            plain = self._plain_type(expression and expression.nominal)
            bare = expression is not None and all(map(_has_type, expression.variables))
        if (bare and not slack) or is_any(plain):
            return plain
        value = self.instance(int) if expression is None else self._polynomial_type(expression)
        return UnionType([plain, self.instance(_MARKS[slack], value)])

    def _plain_type(self, expression: Polynomial | None) -> Type:
        if expression is None or not all(map(_has_type, expression.variables)):
            return self.instance(int)
        spelled = self._polynomial_type(expression)
        if expression.variable and not is_instance(spelled, int):  # the size of a named axis, without the name
            return self._combined("*", [self._literal(1), spelled])
        return spelled

    def shape_type(self, dims: Dims) -> Type:
        """A shape's type."""
        if len(dims) == 1 and isinstance(dims[0], Either):
            return ANY
        if len(dims) == 1 and isinstance(dims[0], Run) and isinstance(self._types[dims[0].variable], TypeVarType):
            return self._types[dims[0].variable]
        items = [self._item_type(size) for size in dims]
        return ANY if sum(isinstance(item, UnpackType) for item in items) > 1 else self.tuple_of(items)

    def _item_type(self, size: Any) -> Type:
        if not isinstance(size, (Run, Either)):
            return self.size_type(size)
        axes = self._types[size.variable] if isinstance(size, Run) else None
        return UnpackType(axes if isinstance(axes, TypeVarTupleType) else self.instance(tuple, ANY))

    def _literal(self, value: int) -> Type:
        return self.literal(int(value))

    def _combined(self, sign: str, operands: list[Type]) -> Type:
        return reduce(lambda first, second: self.instance(_EXPRESSIONS_BY_SIGN[sign], first, second), operands)

    def _polynomial_type(self, expression: Polynomial) -> Type:
        if expression.constant is not None:
            return self._literal(expression.constant)
        added = [self._term_type(monomial, count) for monomial, count in expression.terms if count > 0]
        taken = [self._term_type(monomial, -count) for monomial, count in expression.terms if count < 0]
        return self._combined("-", [self._combined("+", added or [self._literal(0)]), *taken])

    def _term_type(self, monomial: Monomial, coefficient: int) -> Type:
        factors = [self._literal(coefficient)] * (coefficient != 1 or not monomial)
        return self._combined("*", factors + [self._factor_type(factor) for factor in monomial])

    def _factor_type(self, factor: Factor) -> Type:
        if isinstance(factor, Quotient):
            return self._combined("//", [self._polynomial_type(factor.dividend), self._polynomial_type(factor.divisor)])
        if not _has_type(factor):
            return self.literal(_spelled(factor))
        found = self._lookup(factor.key) if factor.kind == "axis" else None  # it may be met only inside a variable
        return Instance(found.node, []) if found and isinstance(found.node, TypeInfo) else self._types.get(factor, ANY)

    def normalized(self, found: Type) -> Type:
        """A type with all the arithmetic in it in normal form."""
        proper = get_proper_type(found)
        if is_marked(proper) or (isinstance(proper, Instance) and proper.type.fullname in EXPRESSIONS):
            size = self.size(found)
            return ANY if is_constant(size) and size < 0 else self.size_type(size)  # a slice has trimmed too much
        return map_parts(found, self.normalized)


def map_parts(found: Type, function: Callable[[Type], Type]) -> Type:
    """A tuple, union or instance type with a function applied to each of its parts."""
    if is_recursive(found):
        return found
    found = get_proper_type(found)
    if isinstance(found, Instance) and found.args:
        return found.copy_modified(args=list(map(function, found.args)))
    if isinstance(found, TupleType):
        return found.copy_modified(items=list(map(function, found.items)))
    if isinstance(found, UnionType):
        return UnionType(list(map(function, found.items)))
    if isinstance(found, UnpackType):
        return UnpackType(function(found.type))
    return found


def tensors_in(found: Type) -> Iterator[TensorType]:
    """The tensor types in a type, in order and at any depth."""
    found = opened(found)
    if tensor := as_tensor(found):
        yield tensor
    elif isinstance(found, (Instance, TupleType, UnionType)):
        for part in found.args if isinstance(found, Instance) else found.items:
            yield from tensors_in(part)
