"""Einstein summation and its special cases."""

import operator
from collections.abc import Sequence
from string import ascii_letters
from typing import Any

from ..axes import positions
from ..dims import ShapeError
from ..sizes import Dims, explain, is_one, same, show, unnamed, within_limits
from .elementwise import broadcast
from .reductions import without

# The labels that stand for the axes of a `...`, counted from the last. Users can write only letters.
_HIDDEN = "6543210"


def labelled(subscripts: str, operands: Sequence[Dims]) -> tuple[list[str], str]:
    """One label for each axis of each operand, and of the result."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    written = inputs.split(",")
    if any(letter not in ascii_letters for term in (*written, output) for letter in term.replace("...", "", 1)):
        raise ShapeError(f"cannot read einsum {subscripts!r}: a term is letters with at most one `...`")
    if len(written) != len(operands):
        raise ShapeError(f"einsum {subscripts!r} names {len(written)} operands, and was given {len(operands)}")
    terms, hidden = [], ""
    for term, shape in zip(written, operands):
        spare = len(shape) - len(term.replace("...", ""))
        if spare < 0 or (spare and "..." not in term):
            raise ShapeError(f"einsum {subscripts!r} cannot label {show(shape)} with {term!r}")
        own = _HIDDEN[len(_HIDDEN) - spare :]
        terms.append(term.replace("...", own))
        hidden = max(hidden, own, key=len)
    if not arrow:
        output = "..." + "".join(sorted(label for label in ascii_letters if inputs.count(label) == 1))
    for label in output.replace("...", ""):
        if output.count(label) > 1 or label not in inputs:
            problem = "stands twice in the result" if label in inputs else "is in no operand"
            raise ShapeError(f"einsum {subscripts!r}: {label} {problem}")
    return terms, output.replace("...", hidden)


def einsum(subscripts: str, operands: Sequence[Dims]) -> Dims:
    """The result's axes. Those under one label must be the same, or `One`s."""
    terms, output = labelled(subscripts, operands)
    sizes: dict[str, Any] = {}
    batch: Dims = ()
    for term, shape in zip(terms, operands):
        batch = broadcast("einsum over", batch, tuple(size for label, size in zip(term, shape) if label in _HIDDEN))
        for label, size in zip(term, shape):
            known = sizes.setdefault(label, size)
            if is_one(known):
                sizes[label] = size
            elif not is_one(size) and not same(known, size):
                shapes = " and ".join(map(show, operands))
                raise ShapeError(f"cannot einsum {subscripts!r} of {shapes}: under {label}, {explain(known, size)}")
    return within_limits(tuple(sizes[label] for label in output))


def dot(x: Dims, other: Dims) -> Dims:
    """NumPy's `dot`: the last axis of one with the second to last, or only, axis of the other."""
    if not x or not other:
        raise ShapeError(f"cannot dot {show(x)} and {show(other)}: use * for a scalar")
    at = max(len(other) - 2, 0)
    if not same(x[-1], other[at]):
        raise ShapeError(f"cannot dot {show(x)} and {show(other)}: {explain(x[-1], other[at])}")
    return within_limits(x[:-1] + other[:at] + other[at + 1 :])


def summed_axes(x: Dims, other: Dims, axes: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The positions that `tensordot` pairs, from a count or from an axis or a tuple of them for each operand."""
    if isinstance(axes, (tuple, list)):
        if len(axes) != 2:
            raise ShapeError(f"the axes of tensordot are a count, or a pair with some for each operand, not {axes}")
        return positions(x, axes[0]), positions(other, axes[1])
    if not 0 <= operator.index(axes) <= min(len(x), len(other)):
        raise ShapeError(f"cannot tensordot {show(x)} and {show(other)} over {axes} axes")
    return tuple(range(len(x) - axes, len(x))), tuple(range(axes))


def tensordot(x: Dims, other: Dims, axes: Any = 2) -> Dims:
    """The axes of each that are not summed."""
    left, right = summed_axes(x, other, axes)
    problem = f"cannot tensordot {show(x)} and {show(other)}"
    if len(left) != len(right):
        raise ShapeError(f"{problem}: {len(left)} axes do not pair with {len(right)}")
    for first, second in zip(left, right):
        if not same(x[first], other[second]):
            raise ShapeError(f"{problem}: {explain(x[first], other[second])}")
    return within_limits(without(x, left) + without(other, right))


def outer(x: Dims, other: Dims) -> Dims:
    """A matrix from two vectors."""
    if len(x) != 1 or len(other) != 1:
        raise ShapeError(f"outer takes two vectors, not {show(x)} and {show(other)}: flatten() them, or use einsum")
    return within_limits(x + other)


def kron(x: Dims, other: Dims) -> Dims:
    """The sizes multiplied, from the last axis."""
    shared = min(len(x), len(other))
    products = tuple(unnamed(a * b) for a, b in zip(x[len(x) - shared :], other[len(other) - shared :]))
    return within_limits(x[: len(x) - shared] + other[: len(other) - shared] + products)
