"""Shapes that users write: as a value, `(Batch(32), 3)`, or as a type, `Rank2[Batch, L[3]]`."""

from dataclasses import dataclass
from typing import Any, Literal, TypeVar, get_args, get_origin

from .dims import Dim, ShapeError
from .expressions import ARITHMETIC
from .sizes import Dims, Loose, may_have_name, name_of, named, same, show_size, surely_differ, unnamed
from .symbols import UNKNOWN, Symbol
from .varying import as_size


@dataclass(frozen=True)
class IndexArray:
    """A tensor or a list among the indices of `x[...]`, as a shape rule sees it."""

    shape: Dims
    boolean: bool = False


@dataclass(frozen=True)
class Open:
    """A dim of a target whose size comes from the tensor: a run-time axis class, or `int` (no name)."""

    name: Any

    def fits(self, size: Any) -> bool:
        """Whether a tensor's dim is this one."""
        return same(size, size) if may_have_name(size) else name_of(size) is self.name

    def take(self, size: Any, shape: Dims) -> Any:
        """One of the shape's sizes as this dim, or None if it cannot be."""
        return unnamed(size) if self.name is None else named(self.name, size)

    def find(self, shape: Dims) -> Any:
        """This dim's size, if the shape settles it."""
        found = [size for size in shape if self.name is not None and self.fits(size)]
        found = [size for size in found if name_of(size)] or found
        if found and all(same(found[0], size) for size in found):
            return found[0] if name_of(found[0]) else self.take(UNKNOWN, shape)
        return None

    def __str__(self) -> str:
        return "int" if self.name is None else show_size(self.name)


@dataclass(frozen=True)
class OpenVariable(Open):
    """A type variable, of which nothing is known at run time: the tensor's dim stays as it is."""

    def fits(self, size: Any) -> bool:
        return True

    def take(self, size: Any, shape: Dims) -> Any:
        return size

    def find(self, shape: Dims) -> Any:
        return None

    def __str__(self) -> str:
        return str(self.name.__name__)


@dataclass(frozen=True)
class OpenExpression(Open):
    """`Add`, `Sub`, `Mul` or `Div` of dims that are not all constants. The result has no name."""

    kind: Any
    operands: Dims

    def take(self, size: Any, shape: Dims) -> Any:
        expected = self.find(shape)
        return unnamed(size) if expected is None or expected == size else None

    def find(self, shape: Dims) -> Any:
        sizes = [size.find(shape) if isinstance(size, Open) else size for size in self.operands]
        return None if any(size is None for size in sizes) else _compute(self.kind, *sizes)

    def __str__(self) -> str:
        parts = [f"({size})" if type(size) is OpenExpression else show_size(size) for size in self.operands]
        return f" {self.kind.sign} ".join(parts)


def _compute(kind: Any, first: Any, second: Any) -> Any:
    try:
        return kind.compute(first, second)
    except ZeroDivisionError:
        raise ShapeError(f"cannot divide the size {show_size(first)} by 0") from None


def read_size(size: Any) -> Any:
    """One dim of a written shape, as a size or an `Open`."""
    if type(size) is int or isinstance(size, (Dim, Loose, Symbol, Open)):
        return size
    if size is int:
        return Open(None)
    if isinstance(size, type) and issubclass(size, Dim):
        return Open(size) if size.size is None else size()
    if isinstance(size, TypeVar):
        return OpenVariable(size)
    if get_origin(size) is Literal:
        return read_size(get_args(size)[0])
    if get_origin(size) in ARITHMETIC:
        expression = OpenExpression(None, get_origin(size), tuple(map(read_size, get_args(size))))
        constant = expression.find(())
        return expression if constant is None else constant
    if isinstance(size, bool) or not hasattr(size, "__index__"):
        raise TypeError(f"a dim is an int, L[n] or a Dim, not {size!r}")
    return as_size(size)


def read_shape(shape: Any) -> Dims:
    """A written shape, as a tuple of sizes and `Open`s."""
    if isinstance(shape, (tuple, list)):
        return tuple(map(read_size, shape))
    if get_origin(shape) is None:
        raise TypeError(f"a shape is a tuple such as (2, 3), or a type such as Rank1[L[3]], not {shape!r}")
    return tuple(map(read_size, get_args(shape)))


def fits(size: Any, wanted: Any) -> bool:
    """Whether a tensor's dim is the target's dim."""
    return wanted.fits(size) if isinstance(wanted, Open) else same(size, wanted)


def renamed(size: Any, wanted: Any, shape: Dims = ()) -> Any:
    """One of the shape's sizes under the target's name, or None if the target's size is another."""
    if isinstance(wanted, Open):
        return wanted.take(size, shape)
    return None if surely_differ(size, wanted) else wanted


def closed(wanted: Any, shape: Dims = ()) -> Any:
    """A target's dim with its size, which a bare axis class takes from the axis of that name in `shape`."""
    if not isinstance(wanted, Open):
        return wanted
    found = wanted.find(shape)
    if found is None:
        example = f"{wanted}(32)" if isinstance(wanted.name, type) else "32"
        raise ShapeError(f"the size of {wanted} is not known here: give one, as in {example}")
    return found
