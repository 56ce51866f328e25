"""The LU decomposition."""

from ..autodiff.tape import Cotangents, Shares, joint_derivative
from ..dtypes import Inexact
from ..primitives.addresses import along
from ..primitives.elementwise import cast, is_equal, where
from ..primitives.indexing import gather
from ..primitives.layout import concatenate, iota, narrow
from ..primitives.linalg.systems import eliminate, substitute
from ..primitives.values import Value, detached, without_gradient
from ..shapes.rules import linalg as rules
from ..tensor.declaration import operation
from ..tensor.tensor import AnyTensor
from .matrices import adjoint, as_column, grid, inputs, outputs, product, run


def _halves(a: Value, axis: int, size: int) -> tuple[Value, Value]:
    return narrow(a, axis, range(size)), narrow(a, axis, range(size, a.shape[axis]))


def _triangles(packed: Value, diagonal: int) -> tuple[Value, Value]:
    """What is below the diagonal, with this number on it, and the rest."""
    (row, column), size = grid(packed), min(packed.shape[-2:])
    lower = where(row > column, packed, cast(row == column, packed.dtype) * diagonal)
    return narrow(lower, -1, range(size)), narrow(where(row > column, 0, packed), -2, range(size))


@joint_derivative(eliminate)
def _through_factors(wanted: list[bool], g: Cotangents, out: tuple[Value, ...], a: Value) -> Shares:
    """The leading square is a product of two triangles, and the rest of a tall or wide matrix is solved with one."""
    places, size, factors, shares = detached(out[1]), min(a.shape[-2:]), _triangles(out[0], 1), _triangles(g[0], 0)
    (lower, below), (to_lower, to_below) = (_halves(one[0], -2, size) for one in (factors, shares))
    (upper, beside), (to_upper, to_beside) = (_halves(one[1], -1, size) for one in (factors, shares))

    def from_left(share: Value) -> Value:
        return substitute(adjoint(lower), share, lower=False, unit=True)

    def from_right(share: Value) -> Value:
        return adjoint(substitute(upper, adjoint(share), lower=False))

    rest, axis = [], a.ndim - 1
    if beside.size:
        rest = [from_left(to_beside)]
        to_lower = to_lower - product(rest[0], adjoint(beside))
    elif below.size:
        rest, axis = [from_right(to_below)], a.ndim - 2
        to_upper = to_upper - product(adjoint(below), rest[0])
    row, column = grid(lower)
    core = where(row > column, product(adjoint(lower), to_lower), product(to_upper, adjoint(upper)))
    whole = concatenate([from_right(from_left(core)), *rest], axis)
    return [gather(whole, *along(whole, places, a.ndim - 2))]


@operation(rules.lu, accepts=Inexact, exposure="function")
def lu(a: AnyTensor) -> tuple[AnyTensor, AnyTensor, AnyTensor]:
    """`(p, l, u)` with `a = p @ l @ u`: a permutation, a lower triangle with ones on its diagonal, and an upper one.

    Any matrix has them. Their gradient needs a `u` with no zero on its diagonal.

    >>> [one.tolist() for one in st.linalg.lu(dev.tensor([[1.0, 3.0], [2.0, 4.0]]))]
    [[[0.0, 1.0], [1.0, 0.0]], [[1.0, 0.0], [0.5, 1.0]], [[2.0, 4.0], [0.0, 1.0]]]
    """
    (matrix,) = inputs("lu", a)
    shapes = rules.lu(a.shape)
    packed, places = run(eliminate, matrix)
    swaps = cast(is_equal(as_column(without_gradient(places)), iota(matrix.shape[-2])), matrix.dtype)
    permutation, left, right = outputs((swaps, *_triangles(packed, 1)), shapes, a)
    return permutation, left, right
