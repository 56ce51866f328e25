"""Making, renaming and rearranging axes."""

from itertools import combinations
from math import prod
from typing import Any

from ..axes import positions
from ..dims import ShapeError
from ..sizes import (
    Dims,
    is_constant,
    is_one,
    is_unsized_name,
    name_of,
    same,
    same_size,
    show,
    surely_less,
    trust,
    unnamed,
    within_limits,
)
from ..symbols import polynomial_of
from ..targets import closed, read_size, renamed
from .order import require_unmoved
from .reductions import embeddings, is_ambiguous


def create(shape: Dims) -> Dims:
    """The shape of a new tensor, in which every size must be known."""
    sizes = tuple(map(closed, shape))
    if any(surely_less(size, 0) for size in sizes):
        raise ShapeError(f"{show(shape)} has a negative size")
    return within_limits(sizes)


def from_data(data: Dims, shape: Dims | None = None) -> Dims:
    """The data's own shape, or its sizes under the target's names."""
    return within_limits(data) if shape is None else realize(data, shape)


def fill(shape: Dims, value: Dims) -> Dims:
    """The shape of a new tensor that repeats a scalar."""
    realize(value, ())
    return create(shape)


def vector(n: Any) -> Dims:
    """The shape of a new vector."""
    return create((read_size(n),))


def counted(n: Any, stop: Any = None, step: Any = 1) -> Dims:
    """The shape of a `range`. With one argument that is a dim, which keeps its name."""
    if stop is None and is_constant(step) and step == 1:
        return vector(n)
    if any(isinstance(one, float) for one in (n, stop, step)):
        raise TypeError("arange counts in ints: scale its result, or use linspace()")
    start, stop, step = (unnamed(closed(read_size(one))) for one in ((0, n, step) if stop is None else (n, stop, step)))
    if is_constant(step) and step == 0:
        raise ShapeError("the step of arange must not be 0")
    if surely_less(step, 0):
        start, stop, step = stop, start, -step
    if surely_less(stop, start):
        return (0,)
    trust(start, stop)
    return create(((stop - start + step - 1) // step,))


def square_matrix(n: Any) -> Dims:
    """The shape of a new square matrix."""
    return create((read_size(n),) * 2)


def realize(x: Dims, shape: Dims) -> Dims:
    """The same sizes under the target's names."""
    result = tuple([renamed(size, wanted, x) for size, wanted in zip(x, shape)])
    if len(x) != len(shape) or any(size is None for size in result):
        raise ShapeError(f"cannot realize {show(x)} as {show(shape)}: the sizes differ")
    require_unmoved("realize", x, result)
    return result


def reshape(x: Dims, shape: Dims) -> Dims:
    """The target, with its -1 filled in, if it has as many elements."""
    sizes = [closed(size, x) for size in shape]
    blanks = [index for index, size in enumerate(sizes) if is_constant(size) and size < 0]
    count = prod(x)
    problem = None
    if len(blanks) > 1 or any(sizes[index] != -1 for index in blanks):
        problem = "only one size may be -1, and no other may be negative"
    elif blanks:
        known = prod(size for index, size in enumerate(sizes) if index != blanks[0])
        if is_constant(known) and known == 0:
            problem = "-1 could be any size beside a 0"
        elif not same_size(count // known * known, count):
            problem = f"{unnamed(count)} elements do not divide by {unnamed(known)}"
        elif blanks == [0] and _leaves_first_axis(x, sizes[1:]):
            sizes[0] = x[0]
        else:
            sizes[blanks[0]] = unnamed(count // known)
    elif not same_size(count, prod(sizes), _splits_last_name(x, sizes)) and not _new_names_make_up(count, x, sizes):
        problem = f"{unnamed(count)} elements are not {unnamed(prod(sizes))}"
    if problem:
        raise ShapeError(f"cannot reshape {show(x)} to {show(shape)}: {problem}")
    require_unmoved("reshape", x, tuple(sizes))
    return within_limits(tuple(sizes))


def _splits_last_name(x: Dims, sizes: list[Any]) -> bool:
    """Whether features under a run-time name are split into heads, whose sizes then say how many there are."""
    return 1 < len(x) < len(sizes) and is_unsized_name(x[-1]) and name_of(x[-1]) not in map(name_of, sizes)


def _leaves_first_axis(x: Dims, rest: list[Any]) -> bool:
    """Whether the sizes after a leading -1 are those after the first axis, and not by the chance of a run-time size."""
    fixed = all(is_constant(size) and getattr(name_of(size), "size", 0) is not None for size in (*x[1:], *rest))
    return bool(x) and fixed and prod(x[1:]) == prod(rest)


def _new_names_make_up(count: Any, x: Dims, sizes: list[Any]) -> bool:
    """Whether sizes that a checker cannot know could give this many elements: those of names that `x` lacks."""
    shared = {*map(name_of, x)} & {*map(name_of, sizes)} - {None}
    if all(_is_stated(size) or name_of(size) in shared for size in (*x, *sizes)):
        return False
    known = [size for size in sizes if not is_unsized_name(size) or name_of(size) in map(name_of, x)]
    product = prod(known)
    return len(known) < len(sizes) and not same_size(product, 0) and same_size(count // product * product, count)


def _is_stated(size: Any) -> bool:
    expression = polynomial_of(size)
    return expression is not None and all(one.kind == "int" for one in expression.evaluated.variables)


def permute(x: Dims, axes: Any) -> Dims:
    """The axes in the order given."""
    order = positions(x, axes)
    if len(order) != len(x):
        raise ShapeError(f"cannot permute {show(x)} by {len(order)} axes: name each axis once")
    return tuple([x[index] for index in order])


def transpose(x: Dims) -> Dims:
    """The axes in reverse."""
    return x[::-1]


def transpose_matrices(x: Dims) -> Dims:
    """The last two axes swapped."""
    if len(x) < 2:
        raise ShapeError(f"cannot transpose the matrices of {show(x)}: it has fewer than two axes")
    return (*x[:-2], x[-1], x[-2])


def broadcast_to(x: Dims, shape: Dims, axis: Any = None) -> Dims:
    """The target, if adding axes to `x` and stretching its `One`s gives it in just one way."""
    result = create(tuple(closed(size, x) for size in shape))
    added_axes(x, result, axis)
    return result


def broadcast_like(x: Dims, other: Dims, axis: Any = None) -> Dims:
    """As `broadcast_to`, with another tensor's shape."""
    added_axes(x, other, axis)
    return other


def added_axes(x: Dims, shape: Dims, axis: Any) -> tuple[int, ...]:
    """The positions in the target of the axes that a broadcast adds."""

    def fits(added: tuple[int, ...]) -> bool:
        kept = [size for index, size in enumerate(shape) if index not in added]
        return len(kept) == len(x) and all(is_one(old) or same(old, new) for old, new in zip(x, kept))

    if axis is not None:
        ways = [added for added in [positions(shape, axis)] if fits(added)]
    else:
        solid = tuple(size for size in x if not is_one(size))
        # Placements that differ only in where a One lands give the same values.
        ways = [
            added
            for spare in embeddings(shape, solid)
            if (added := _spare(spare, len(shape) - len(x), fits)) is not None
        ]
    if not ways:
        raise ShapeError(f"cannot broadcast {show(x)} to {show(shape)}")
    if is_ambiguous(shape, ways):
        raise ShapeError(f"broadcasting {show(x)} to {show(shape)} is ambiguous: name the new axes with axis=")
    return ways[0]


def _spare(free: tuple[int, ...], count: int, fits: Any) -> tuple[int, ...] | None:
    return next(filter(fits, combinations(free, count)), None) if count >= 0 else None
