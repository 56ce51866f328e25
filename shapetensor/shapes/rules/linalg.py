"""Matrices in the last two axes, batched over the others."""

from typing import Any

from ..axes import position, positions
from ..dims import ShapeError
from ..sizes import Dims, explain, same, same_size, show, smaller, surely_differ
from .arrangements import matrices
from .elementwise import broadcast
from .reductions import without


def square(operation: str, a: Dims) -> Dims:
    """The shape, if it has as many rows as columns."""
    if not same_size(*matrices(operation, a)[-2:]):
        raise ShapeError(f"{operation} needs square matrices, not {show(a)}")
    return a


def per_matrix(operation: str, a: Dims) -> Dims:
    """One number for each matrix."""
    return matrices(operation, a)[:-2]


def determinant(operation: str, a: Dims) -> Dims:
    """One number for each square matrix."""
    return square(operation, a)[:-2]


def slogdet(a: Dims) -> list[Dims]:
    """Two numbers for each square matrix."""
    return [determinant("slogdet", a)] * 2


def pseudo_inverse(operation: str, a: Dims) -> Dims:
    """Rows and columns change places."""
    return (*per_matrix(operation, a), a[-1], a[-2])


def inverse(operation: str, a: Dims) -> Dims:
    """Rows and columns of a square matrix change places."""
    return pseudo_inverse(operation, square(operation, a))


def least_squares(operation: str, a: Dims, b: Dims) -> Dims:
    """The x of `a @ x = b`. Only a `b` of one axis is a vector."""
    rows, columns = matrices(operation, a)[-2:]
    problem = f"cannot {operation} {show(a)} and {show(b)}"
    if not b:
        raise ShapeError(f"{problem}: the right side is a vector or a matrix")
    if not same(rows, given := b[-2:][0]):
        hint = "; a batch of vectors is b[..., None]" if len(b) > 1 and same(rows, b[-1]) else ""
        raise ShapeError(f"{problem}: {explain(rows, given)}{hint}")
    try:
        batch = broadcast(operation, a[:-2], b[:-2])
    except ShapeError:
        raise ShapeError(f"{problem}: the leading axes do not broadcast") from None
    return (*batch, columns, *b[-2:][1:])


def solve(operation: str, a: Dims, b: Dims) -> Dims:
    """As `least_squares`, for a square matrix."""
    return least_squares(operation, square(operation, a), b)


def solve_triangular(a: Dims, b: Dims, trans: Any = "N") -> Dims:
    """As `solve`, of the matrix or its transpose."""
    return solve("solve_triangular", a if trans == "N" else inverse("solve_triangular", a), b)


def cho_solve(c: Dims, b: Dims) -> Dims:
    """As `solve`, given a factor."""
    return solve("cho_solve", c, b)


def lyapunov(operation: str, a: Dims, q: Dims) -> Dims:
    """The x of `a @ x + x @ aᴴ = q`."""
    return solve(operation, a, square(operation, q))


def eigenvalues(operation: str, a: Dims) -> Dims:
    """One number for each column."""
    return (*determinant(operation, a), a[-1])


def eigh(operation: str, a: Dims) -> list[Dims]:
    """The eigenvalues, and the eigenvectors as columns."""
    return [eigenvalues(operation, a), a]


def singular_values(operation: str, a: Dims) -> Dims:
    """As many as the shorter side. They have a name only if both sides share it."""
    return (*per_matrix(operation, a), smaller(*a[-2:]))


def svd(a: Dims, full_matrices: bool = False) -> list[Dims]:
    """The left vectors as columns, the singular values, and the right vectors as rows."""
    values = singular_values("svd", a)
    left, right = a[-2:] if full_matrices else values[-1:] * 2
    return [(*a[:-1], left), values, (*a[:-2], right, a[-1])]


def qr(a: Dims, mode: str = "reduced") -> list[Dims]:
    """The orthonormal columns, and the triangle."""
    shorter = singular_values("qr", a)[-1]
    inner = a[-2] if mode == "complete" else shorter
    return [(*a[:-1], inner), (*a[:-2], inner, a[-1])]


def lu(a: Dims) -> list[Dims]:
    """The permutation of the rows, and the two triangles."""
    shorter = singular_values("lu", a)[-1]
    return [(*a[:-1], a[-2]), (*a[:-1], shorter), (*a[:-2], shorter, a[-1])]


def cross(x: Dims, other: Dims, axis: Any = -1) -> Dims:
    """The two broadcast, if both have 3 elements along the axis."""
    shape = broadcast("cross", x, other)
    from_end = position(shape, axis) - len(shape)
    if any(len(one) < -from_end or surely_differ(one[from_end], 3) for one in (x, other)):
        raise ShapeError(f"cross needs vectors of 3 elements along axis {from_end}, not {show(x)} and {show(other)}")
    return shape


def norm(x: Dims, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Dims:
    """A reduction, over one axis or two if an order is given."""
    gone = positions(x, axis)
    if ord is not None and len(gone) not in (1, 2):
        raise ShapeError(f"a norm with an ord is over one axis or two, not {len(gone)} of {show(x)}: give axis=")
    return without(x, gone, keepdims)
