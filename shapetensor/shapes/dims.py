"""The types that spell a shape."""

import operator
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, Self, SupportsIndex, TypeAlias, overload

from typing_extensions import TypeAliasType, TypeVar

from .varying import Varying, as_size, formula_of

if TYPE_CHECKING:
    # An int at run time only: to a checker, a named axis must not pass for an unnamed one.
    class _Integer:
        def __new__(cls, size: int, /) -> Self: ...
        def __index__(self) -> int: ...
        def __int__(self) -> int: ...
        def __float__(self) -> float: ...
        def __neg__(self) -> int: ...
        def __pos__(self) -> int: ...
        @overload
        def __add__(self, other: "int | Dim", /) -> int: ...
        @overload
        def __add__(self, other: float, /) -> float: ...
        def __add__(self, other: Any, /) -> Any: ...
        def __truediv__(self, other: "float | Dim", /) -> float: ...
        def __lt__(self, other: "float | Dim", /) -> bool: ...
        def __eq__(self, other: object, /) -> bool: ...
        def __hash__(self) -> int: ...

        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __pow__ = __add__
        __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __add__
        __rtruediv__ = __truediv__
        __le__ = __gt__ = __ge__ = __lt__
else:
    _Integer = int

# The plugin keeps `size=` in this parameter, where dmypy notices an edit to it.
FixedSize = TypeVar("FixedSize", default=Any)


class ShapeError(ValueError):
    """An operation was given shapes that do not fit."""


class Dim(_Integer, Generic[FixedSize]):
    """A named axis. Its size is given at run time, or fixed by `size=`.

    >>> class Batch(Dim): ...
    >>> class Pixels(Dim, size=64): ...
    >>> Batch(32), Pixels()
    (Batch(32), Pixels(64))
    """

    size: ClassVar[int | None] = None
    _axis: ClassVar[type]  # the class itself, but for the subclasses that mark a size as resized
    _slack: ClassVar[int] = 0

    def __init_subclass__(cls, size: int | None = None) -> None:
        super().__init_subclass__()
        if "_axis" not in vars(cls):
            cls._axis = cls
        if size is not None:
            cls.size = operator.index(size)

    def __new__(cls, size: SupportsIndex | None = None, /) -> Self:
        given = cls.size if size is None else as_size(size)
        if given is None:
            raise ShapeError(f"axis {cls.__name__} has no fixed size: give one, as in {cls.__name__}(32)")
        if cls.size not in (None, given):
            raise ShapeError(f"axis {cls.__name__} has size {cls.size}, not {given}")
        if given < 0:
            raise ShapeError(f"axis {cls.__name__} cannot have the negative size {given}")
        if type(given) is int or cls.size is not None:
            return super().__new__(cls, cls.size or given)
        return varying_kind(cls)(formula_of(given))  # type: ignore[no-any-return, arg-type]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({int(self)})"


Dim._axis = Dim


@cache
def varying_kind(kind: Any) -> Any:
    """The class of the varying sizes that stand for those of this class. Caches tell shapes apart by their types."""
    members = {name: getattr(kind, name) for name in ("_axis", "_slack", "size") if hasattr(kind, name)}
    members |= {"__class__": property(lambda _: kind), "__slots__": ()}
    return type(Varying.__name__, (Varying,), members)


class One(Dim, size=1):
    """The axis that `keepdims=True` and `x[:, None]` make: the only one that stretches in a broadcast."""


# The redundant Literal[0] makes mypy solve a variable with this bound to Literal[784], not int.
Size: TypeAlias = Literal[0] | int | Dim
Shape: TypeAlias = tuple[Any, ...]
Axis: TypeAlias = int | type[Dim]
Axes: TypeAlias = Axis | tuple[Axis, ...] | None

A = TypeVar("A", bound=Size)
B = TypeVar("B", bound=Size)
C = TypeVar("C", bound=Size)
D = TypeVar("D", bound=Size)
E = TypeVar("E", bound=Size)
F = TypeVar("F", bound=Size)

Rank0: TypeAlias = tuple[()]
# TypeAliasType, since mypy refuses a subscripted plain alias as the argument of an overloaded call.
Rank1 = TypeAliasType("Rank1", tuple[A], type_params=(A,))
Rank2 = TypeAliasType("Rank2", tuple[A, B], type_params=(A, B))
Rank3 = TypeAliasType("Rank3", tuple[A, B, C], type_params=(A, B, C))
Rank4 = TypeAliasType("Rank4", tuple[A, B, C, D], type_params=(A, B, C, D))
Rank5 = TypeAliasType("Rank5", tuple[A, B, C, D, E], type_params=(A, B, C, D, E))
Rank6 = TypeAliasType("Rank6", tuple[A, B, C, D, E, F], type_params=(A, B, C, D, E, F))
