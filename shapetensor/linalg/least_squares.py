"""The rank, the pseudo-inverse, and least squares through it."""

from math import sqrt
from numbers import Real

import numpy as np

from ..autodiff.tape import derivative
from ..dtypes import Inexact, i64
from ..primitives.elementwise import cast, where
from ..primitives.layout import narrow
from ..primitives.linalg.decompositions import factor_svd, pseudo_invert
from ..primitives.reductions import reduce_sum
from ..primitives.values import Value, detached
from ..shapes.rules import linalg as rules
from ..tensor.declaration import operation
from ..tensor.operands import operands
from ..tensor.tensor import AnyTensor, Tensor, result
from .matrices import adjoint, as_column, as_row, inputs, output, product, run, transpose


def _rounding(a: Value) -> float:
    """The relative size of the singular values that rounding can explain.

    It grows as the root of the size. The size itself would cut real directions of a tall `f32` matrix.
    """
    return (4 + sqrt(max(a.shape[-2:]))) * float(np.finfo(a.dtype).eps)


def _at_constant_rank(g: Value, out: Value, a: Value) -> Value:
    """Golub and Pereyra's derivative, grouped so that no square of the longer side is formed."""
    if a.shape[-2] < a.shape[-1]:
        return adjoint(_at_constant_rank(adjoint(g), adjoint(out), adjoint(a)))
    back, turned = adjoint(out), adjoint(g)
    overlap = product(out, turned)
    outside_range = product(turned - product(a, overlap), product(out, back))
    return outside_range + product(back, overlap - product(overlap, product(out, a)) - product(g, back))


def _through_dropped_values(g: Value, a: Value, cutoff: float) -> Value:
    """What that derivative lacks when the singular values that were dropped are not zero."""
    left, values, right = factor_svd(a, vectors=True)
    keeps = values > narrow(values, -1, range(1)) * cutoff
    coupled = as_column(keeps) & ~as_row(keeps)
    kept, dropped = where(coupled, as_column(values), 1), where(coupled, as_row(values), 0)
    ratio, turned = dropped / kept, product(adjoint(left), adjoint(g), adjoint(right))
    weight = ratio / (1 - ratio * ratio) / kept / kept
    same, swapped = (cast(one + transpose(one), a.dtype) for one in (weight * ratio, weight))
    return product(left, same * turned + swapped * adjoint(turned), right)


def _pseudo_inverse_rule(g: Value, out: Value, a: Value, cutoff: float) -> Value:
    share = _at_constant_rank(g, out, a)
    return share + _through_dropped_values(g, a, cutoff) if a.size and cutoff > _rounding(a) else share


derivative(pseudo_invert, _pseudo_inverse_rule)


def _pseudo_inverse(name: str, a: Value, rcond: float | None) -> Value:
    if rcond is not None and not (isinstance(rcond, Real) and rcond >= 0):
        raise ValueError(f"the rcond of {name} is a constant number that is not negative, not {rcond!r}")
    return run(pseudo_invert, a, cutoff=_rounding(a) if rcond is None else float(rcond))


@operation(rules.pseudo_inverse, accepts=Inexact, exposure="function")
def pinv(a: AnyTensor, rcond: float | None = None) -> AnyTensor:
    """The Moore-Penrose inverse, in which singular values up to `rcond` times the largest count as zero.

    By default those are the ones that rounding can explain. The gradient is that at constant rank.
    """
    (matrix,) = inputs("pinv", a)
    shape = rules.pseudo_inverse("pinv", a.shape)
    return output(_pseudo_inverse("pinv", matrix, rcond), shape, a)


@operation(rules.least_squares, accepts=Inexact, exposure="function")
def lstsq(a: AnyTensor, b: AnyTensor, rcond: float | None = None) -> AnyTensor:
    """The shortest x that minimises the length of `a @ x - b`, for a matrix of any shape and rank.

    >>> round(st.linalg.lstsq(dev.tensor([[1.0], [1.0]]), dev.tensor([1.0, 3.0])).item(), 5)
    2.0
    """
    matrix, right = inputs("lstsq", a, b)
    shape = rules.least_squares("lstsq", a.shape, b.shape)
    return output(product(_pseudo_inverse("lstsq", matrix, rcond), right), shape, a)


@operation(rules.per_matrix, accepts=Inexact, dtype=i64, taped=False, exposure="function")
def matrix_rank(a: AnyTensor, tol: float | None = None, *, rtol: float | None = None) -> AnyTensor:
    """How many singular values are above both `tol` and `rtol` times the largest.

    If neither is given, `rtol` is the dtype's precision times the longer side, as in NumPy.

    >>> st.linalg.matrix_rank(dev.tensor([[1.0, 2.0], [2.0, 4.0]])).item()
    1
    """
    (matrix,) = inputs("matrix_rank", a)
    shape = rules.per_matrix("matrix_rank", a.shape)
    (values,) = run(factor_svd, detached(matrix), vectors=False)
    if rtol is None:
        rtol = 0.0 if tol is not None else max(matrix.shape[-2:]) * float(np.finfo(values.dtype).eps)
    _, (_, floor, share) = operands(
        "matrix_rank", Tensor(values, values.shape, a.device), 0.0 if tol is None else tol, rtol
    )
    counts = (values > floor) & (values > narrow(values, -1, range(min(values.shape[-1], 1))) * share)
    return result(reduce_sum(cast(counts, i64.numpy), (len(shape),), False), shape, a)
