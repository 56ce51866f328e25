"""Looking values up, ranking them and counting them."""

from typing import Any

from ..dims import ShapeError
from ..sizes import Dims, data_dependent, difference, is_constant, show, surely_less, within_limits
from .elementwise import broadcast
from .reductions import reduce_nonempty


def searchsorted(x: Dims, v: Dims) -> Dims:
    """That of the values. With several rows to search, each has a row of values."""
    if not x:
        raise ShapeError("searchsorted needs an axis to search, not ()")
    if len(x) > 1 and (reason := difference(x[:-1], v[:-1])):
        raise ShapeError(f"cannot search the rows of {show(x)} for {show(v)}: in the leading axes, {reason}")
    return v


def interp(x: Dims, xp: Dims, fp: Dims, left: Dims | None = None, right: Dims | None = None) -> Dims:
    """That of the positions, if the samples are two vectors of one length."""
    if len(xp) != 1 or (is_constant(xp[0]) and xp[0] == 0):
        raise ShapeError(f"interp needs a vector of at least one sample, not {show(xp)}")
    if reason := difference(xp, fp):
        raise ShapeError(f"cannot interp between positions {show(xp)} and values {show(fp)}: {reason}")
    return broadcast("interp", broadcast("interp", x, left or ()), right or ())


def quantile(x: Dims, q: Dims, axis: Any = None, keepdims: bool = False) -> Dims:
    """A reduction, with the axes of `q` in front."""
    return within_limits((*q, *reduce_nonempty("quantile", x, axis, keepdims)))


def found(operation: str, size: Any = None) -> Dims:
    """A vector as long as the data decides, unless its size is stated."""
    if size is not None and surely_less(size, 0):
        raise ShapeError(f"{operation} cannot give the negative number {size} of elements")
    return within_limits((data_dependent(size),))


def nonzero(x: Dims, size: Any = None) -> list[Dims]:
    """A vector of positions for each axis."""
    if not x:
        raise ShapeError("nonzero needs an axis, not ()")
    return [found("nonzero", size)] * len(x)


def unique_counts(size: Any = None) -> list[Dims]:
    """The values, and a count for each."""
    return [found("unique_counts", size)] * 2


def unique_inverse(x: Dims, size: Any = None) -> list[Dims]:
    """The values, and a position among them for each element."""
    return [found("unique_inverse", size), x]


def bincount(x: Dims, weights: Dims | None = None, length: Any = None) -> Dims:
    """A total for each label of a vector."""
    if len(x) != 1:
        raise ShapeError(f"bincount takes a vector, not {show(x)}: flatten() it, or use st.vmap for its rows")
    if weights is not None and (reason := difference(x, weights)):
        raise ShapeError(f"cannot count {show(x)} with weights {show(weights)}: {reason}")
    return found("bincount", length)
