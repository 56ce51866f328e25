"""The tensors and dims inside a type, at any depth: finding them, pairing them with another's, and merging two."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from mypy.erasetype import erase_typevars
from mypy.maptype import map_instance_to_supertype
from mypy.subtypes import is_same_type, is_subtype
from mypy.types import (
    ExtraAttrs,
    Instance,
    NoneType,
    ProperType,
    TupleType,
    Type,
    TypeVarLikeType,
    UnionType,
    UnpackType,
    flatten_nested_unions,
    get_proper_type,
    has_type_vars,
)

from ..nn import Module
from ..shapes.equality import follows
from ..shapes.sizes import Dims, clearer, is_unsized_name, name_of, named, slack_of
from ..shapes.symbols import ANY_SIZE, LOOSE, UNKNOWN, UNSIZED, polynomial_of
from ..tensor.tensor import NoneTape, OwnedTape, Tensor
from .evaluation import Either, Run, has_open_rank, merged_size
from .translation import (
    ANY,
    TensorType,
    Translator,
    as_tensor,
    full_name,
    is_any,
    is_instance,
    is_marked,
    map_parts,
    opened,
    takes_size,
    unmarked,
)

# Given an annotated tensor, the one in its place and the path to them, it gives what is to stand there.
Visit: TypeAlias = Callable[[TensorType, TensorType, str], TensorType]

ANY_ITEM = "*"  # in a path: any item of a container
_TENSOR, _MODULE = full_name(Tensor), full_name(Module)


def is_module(found: Type) -> bool:
    """Whether a type is that of a module."""
    found = get_proper_type(found)
    return isinstance(found, Instance) and found.type.has_base(_MODULE)


def has_dims(found: Type | None, contained: bool = True) -> bool:
    """Whether a type is or holds a tensor or a module. Without `contained`, only tuples and unions are looked into."""
    found = found and opened(found)
    if isinstance(found, Instance):
        own = found.type.has_base(_TENSOR) or found.type.has_base(_MODULE)
        return own or (contained and any(map(has_dims, found.args)))
    return isinstance(found, (TupleType, UnionType)) and any(has_dims(item, contained) for item in found.items)


def members(found: Type) -> list[Type]:
    """The types of a union, or the one type that is none."""
    proper = opened(found)
    return flatten_nested_unions(proper.items) if isinstance(proper, UnionType) and not is_marked(proper) else [found]


def present_members(found: Type) -> list[Type]:
    """The members other than None."""
    return [one for one in members(found) if not is_none(one)]


def when_present(types: Translator, found: Type) -> ProperType:
    """What is true of a value of this type that is not None."""
    return opened(merged(types, present_members(found) or [ANY]))


def items_of(found: Type) -> list[Type]:
    """The types of the items of a tuple or another collection."""
    found = opened(found)
    return list(
        found.items if isinstance(found, TupleType) else found.args[:1] if isinstance(found, Instance) else [ANY]
    )


def is_none(found: Type) -> bool:
    return isinstance(get_proper_type(found), NoneType)


def bindings_of(found: Instance) -> Mapping[str, Type]:
    """What an object was constructed with, by parameter. mypy carries this along with the type, and never shows it."""
    return (
        {key[1:]: value for key, value in found.extra_attrs.attrs.items() if key[0] == "@"} if found.extra_attrs else {}
    )


def with_bindings(found: Instance, bindings: Mapping[str, Type]) -> Instance:
    """The type of an object that was constructed with these."""
    copy = found.copy_modified()
    copy.extra_attrs = ExtraAttrs({f"@{key}": value for key, value in bindings.items()}) if bindings else None
    return copy


def _size_variables(found: Instance) -> list[TypeVarLikeType | None]:
    """For each argument of a module's type, its variable if that stands for a dim."""
    if found.type.has_type_var_tuple_type or not found.type.has_base(_MODULE):
        return [None] * len(found.args)
    return [variable if takes_size(variable) else None for variable in found.type.defn.type_vars]


def map_dims(found: Type, function: Callable[[Type], Type]) -> Type:
    """A type with a function applied to each dim in it."""
    proper = opened(found)
    if is_marked(proper):
        return function(proper)
    if not isinstance(proper, Instance):
        return map_parts(found, lambda part: map_dims(part, function))
    if proper.type.has_base(_TENSOR) and proper.args and isinstance(shape := opened(proper.args[0]), TupleType):
        items = [item if isinstance(item, UnpackType) else function(item) for item in shape.items]
        return proper.copy_modified(args=[shape.copy_modified(items=items), *proper.args[1:]])
    if proper.args:
        pairs = zip(_size_variables(proper), proper.args)
        proper = proper.copy_modified(args=[function(one) if size else map_dims(one, function) for size, one in pairs])
    bindings = bindings_of(proper)
    return (
        with_bindings(proper, {key: map_dims(one, function) for key, one in bindings.items()}) if bindings else proper
    )


def without_marks(found: Type) -> Type:
    """A type as the program would write it."""
    return map_dims(found, unmarked)


def is_bare(size: Any) -> bool:
    """Whether a dim is just `int` or a run-time name, as in an annotation, and so leaves its size open."""
    return size is ANY_SIZE or (
        is_unsized_name(size) and size.expression and size.expression.variable == size.name.variable
    )


def sizeless(size: Any) -> Any:
    """A dim whose size is no longer known."""
    if is_unsized_name(size):
        return named(size.name, UNSIZED, slack_of(size))
    return ANY_SIZE if name_of(size) or slack_of(size) else size if size is UNKNOWN else UNSIZED


def forgotten(types: Translator, found: Type) -> Type:
    """A type without the sizes that only the plugin knew, for what may be replaced by anything of its plain type."""

    def forget(dim: Type) -> Type:
        size = types.size(plain := unmarked(dim))
        return types.size_type(sizeless(size)) if is_unsized_name(size) else plain

    def unbound(part: Type) -> Type:
        part = opened(map_parts(part, unbound))
        return with_bindings(part, {}) if isinstance(part, Instance) else part

    return map_dims(unbound(found), forget)


def blanked(found: Type) -> Type:
    """A type whose tensors and layers fit anywhere."""
    proper = opened(found)
    if isinstance(proper, Instance) and proper.type.has_base(_TENSOR):
        return proper.copy_modified(args=[ANY] * len(proper.args))
    if isinstance(proper, Instance) and any(sizes := _size_variables(proper)):
        return proper.copy_modified(args=[ANY if size else blanked(one) for size, one in zip(sizes, proper.args)])
    return map_parts(found, blanked)


def paired_dims(wanted: Dims, given: Dims) -> Iterator[tuple[int, Any, Any]]:
    """The dims of two shapes that surely stand for one axis, with its position: negative after a run of axes."""
    runs = [has_open_rank(dims) for dims in (wanted, given)]
    if len(wanted) != len(given) and not any(runs):
        return
    count = min(len(wanted), len(given))
    for positions in [range(count), range(-1, -count - 1, -1)][: 1 + any(runs)]:
        for at in positions:
            if isinstance(wanted[at], (Run, Either)) or isinstance(given[at], (Run, Either)):
                break
            yield at if runs[0] else at % len(wanted), wanted[at], given[at]


def aligned(types: Translator, formal: Type, actual: Type, visit: Visit, path: str = "") -> Type:
    """An annotation with each tensor that has a counterpart in `actual` visited. A layer's size counts as a vector."""
    wanted, given = opened(formal), when_present(types, actual)
    if isinstance(wanted, UnionType):
        fitting = [one for one in members(wanted) if has_dims(one) and is_subtype(given, erase_typevars(blanked(one)))]
        if len(fitting) != 1:
            return formal
        return UnionType(
            [aligned(types, one, given, visit, path) if one in fitting else one for one in members(wanted)]
        )
    if isinstance(wanted, TupleType):
        if not isinstance(given, TupleType) or len(given.items) != len(wanted.items):
            return formal
        pairs = enumerate(zip(wanted.items, given.items))
        return wanted.copy_modified(items=[aligned(types, *pair, visit, f"{path}[{at}]") for at, pair in pairs])
    if not isinstance(wanted, Instance) or not wanted.args:
        return formal
    if annotated := as_tensor(wanted):
        tensor = as_tensor(given)
        return wanted.copy_modified(args=visit(annotated, tensor, path)[: len(wanted.args)]) if tensor else formal
    if isinstance(given, TupleType) and given.items and given.partial_fallback.type.has_base(wanted.type.fullname):
        items = [aligned(types, wanted.args[0], item, visit, path + ANY_ITEM) for item in given.items]
        return wanted.copy_modified(args=[merged(types, items)])
    if not isinstance(given, Instance) or not given.type.has_base(wanted.type.fullname):
        return formal
    arguments = map_instance_to_supertype(given, wanted.type).args
    if len(arguments) != len(wanted.args):
        return formal

    def argument(size: TypeVarLikeType | None, own: Type, other: Type) -> Type:
        if size is None:
            return aligned(types, own, other, visit, path + ANY_ITEM)
        formal_vector, vector = (TensorType(types.tuple_of([dim])) for dim in (own, other))
        shape = opened(visit(formal_vector, vector, f"{path}[{size.name}]").shape)
        return shape.items[0] if isinstance(shape, TupleType) else ANY

    return wanted.copy_modified(args=list(map(argument, _size_variables(wanted), wanted.args, arguments)))


def refined(types: Translator, declared: Type, actual: Type) -> Type:
    """An annotation with the sizes that it leaves open taken from the value that it is given."""

    def size(wanted: Any, given: Any) -> Any:
        if name_of(wanted) is None:
            return wanted if given is UNKNOWN or given is UNSIZED else given
        return named(wanted.name, given, slack_of(given))

    def visit(formal: TensorType, tensor: TensorType, path: str) -> TensorType:
        dims, given = types.dims(formal.shape), types.dims(tensor.shape)
        told = {at: size(own, other) for at, own, other in paired_dims(dims, given) if is_bare(own)}
        return with_sizes(types, formal, lambda at, own: told.get(at, sizeless(own)))

    wanted, given = (
        opened(declared),
        when_present(types, actual),
    )
    if isinstance(wanted, Instance) and isinstance(given, Instance) and not has_type_vars(wanted):
        if is_module(wanted) and is_module(given):
            return given
        items = [opened(one.args[0]) for one in (wanted, given) if len(one.args) == 1]
        if len(items) == 2 and is_module(items[0]) and len({getattr(one, "type", None) for one in items}) == 1:
            return wanted.copy_modified(args=items[1:])
    if isinstance(wanted, UnionType) and is_module(given):
        return UnionType([refined(types, one, given) for one in members(wanted)])
    return aligned(types, declared, actual, visit)


def with_sizes(types: Translator, tensor: TensorType, size: Callable[[int, Any], Any]) -> TensorType:
    """A tensor with a size for each bare dim, from that dim and its position as `paired_dims` counts it."""
    shape, dims = opened(tensor.shape), types.dims(tensor.shape)
    if not isinstance(shape, TupleType) or len(shape.items) != len(dims):
        return tensor
    items = list(shape.items)
    for at, own, _ in paired_dims(dims, dims):
        if is_bare(own):
            items[at] = types.size_type(size(at, own))
    return tensor._replace(shape=shape.copy_modified(items=items))


def joined_tape(types: Translator, found: Iterable[Type]) -> Type:
    """`OwnedTape` if one operand has it, and otherwise the one tape that is not `NoneTape`."""
    rest = [tape for tape in found if not is_instance(tape, NoneTape)]
    if any(is_instance(tape, OwnedTape) for tape in rest):
        return types.instance(OwnedTape)
    if not rest:
        return types.instance(NoneTape)
    return rest[0] if all(not is_any(tape) and is_same_type(tape, rest[0]) for tape in rest) else ANY


def merged(types: Translator, options: Iterable[Type]) -> Type:
    """What is true of a value that has any of these types: one for each kind, with what differs unknown."""
    kinds: dict[object, Type] = {}
    for option in (member for found in options for member in members(found)):
        proper = opened(option)
        kind: object = _TENSOR if as_tensor(proper) else proper.type if isinstance(proper, Instance) else proper
        kind = (proper.partial_fallback.type, len(proper.items)) if isinstance(proper, TupleType) else kind
        kinds[kind] = _merged(types, kinds[kind], option) if kind in kinds else option
    return UnionType.make_union(list(kinds.values()))


def _merged(types: Translator, first: Type, second: Type) -> Type:
    one, other = opened(first), opened(second)
    if one == other:
        return first
    if (left := as_tensor(one)) and (right := as_tensor(other)):
        dtype, device = (a if a == b else ANY for a, b in zip(left[1:3], right[1:3]))
        shape = _merged_shape(types, left.shape, right.shape)
        return types.tensor(TensorType(shape, dtype, device, joined_tape(types, [left.tape, right.tape])))
    if isinstance(one, TupleType) and isinstance(other, TupleType) and len(one.items) == len(other.items):
        return one.copy_modified(items=[_merged(types, *pair) for pair in zip(one.items, other.items)])
    sizes = types.size(one), types.size(other)
    if UNKNOWN not in sizes:
        return types.size_type(merged_size(*sizes))
    if not (isinstance(one, Instance) and isinstance(other, Instance) and one.type is other.type):
        return merged(types, [one, other]) if len(members(one)) + len(members(other)) > 2 or has_dims(one) else ANY
    if len(one.args) != len(other.args):
        return Instance(one.type, [UnpackType(types.instance(tuple, ANY))])
    ours, theirs = bindings_of(one), bindings_of(other)
    shared = {key: _merged(types, ours[key], theirs[key]) for key in ours if key in theirs}
    whole = one.copy_modified(args=[_merged(types, *pair) for pair in zip(one.args, other.args)])
    return with_bindings(whole, {key: value for key, value in shared.items() if not is_any(value)})


def _merged_shape(types: Translator, first: Type, second: Type) -> Type:
    left, right = types.dims(first), types.dims(second)
    if len(left) != len(right) or any(isinstance(size, Either) for size in left + right):
        return first if first == second else ANY
    if any(a != b for a, b in zip(left, right) if isinstance(a, Run) or isinstance(b, Run)):
        return ANY
    return types.shape_type(tuple(_merged_size(types, *pair) for pair in zip(left, right)))


def _merged_size(types: Translator, first: Any, second: Any) -> Any:
    left, right = (None if isinstance(size, Run) else polynomial_of(size) for size in (first, second))
    if left and right and left != right:
        is_alike = name_of(first) is name_of(second) or LOOSE in (slack_of(first), slack_of(second))
        variables = left.variables | right.variables
        facts = tuple(fact for fact in types.equalities if variables & (fact[0].variables | fact[1].variables))
        if is_alike and follows(left, right, facts):
            if types.is_optional(first) != types.is_optional(second):
                return min(first, second, key=types.is_optional)
            return min(clearer(first, second), clearer(second, first), key=lambda size: (len(str(size)), str(size)))
    return merged_size(first, second)


def simplified(types: Translator, found: Type) -> Type:
    """A union without the members that another covers, such as one that lacks a tape or says more of a size."""

    def covers(wide: Type, narrow: Type) -> bool:
        return has_dims(wide) and has_dims(narrow) and vaguer(_merged(types, wide, narrow)) == vaguer(wide)

    def vaguer(option: Type) -> Type:
        def unsized(dim: Type) -> Type:
            size = types.size(dim)
            return ANY if polynomial_of(size) is None and name_of(size) is None else dim

        return map_dims(option, unsized)

    options = members(found)
    kept: list[Type] = []
    for option in options:
        if not any(covers(one, option) for one in kept):
            kept = [*(one for one in kept if not covers(option, one)), option]
    return found if len(options) == 1 else UnionType.make_union(kept)
