"""Decompositions into orthogonal factors or eigenvectors.

Where a vector is not determined by the matrix, a loss that depends on it has no gradient, and asking raises.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from ..autodiff.tape import Cotangents, Shares, joint_derivative
from ..dtypes import COMPLEXES, Inexact
from ..primitives import elementwise as op
from ..primitives.elementwise import cast, where
from ..primitives.layout import concatenate, full as constant, narrow
from ..primitives.linalg.decompositions import factor_eig, factor_eigh, factor_qr, factor_svd
from ..primitives.linalg.stacks import checked
from ..primitives.linalg.systems import substitute
from ..primitives.reductions import reduce_max, reduce_min, reduce_sum
from ..primitives.values import LIVE, Value, detached, flags_of
from ..shapes.options import one_of
from ..shapes.rules import linalg as rules
from ..shapes.varying import interval
from ..tensor.declaration import Reals, operation
from ..tensor.operations.complex_parts import real_of
from ..tensor.tensor import AnyTensor, result
from .matrices import adjoint, as_column, as_row, grid, hermitian_part, inputs, output, outputs, product, run
from .systems import inverted

_TIE = 8  # values within this many rounding errors of each other count as repeated


def _quotient(numerator: Value, denominator: Value, vanishes: Value, used: Value, complaint: str) -> Value:
    """Zero where the denominator vanishes, which is an error wherever the loss has `used` the vectors."""
    safe = checked(where(vanishes, 1, denominator), vanishes & used, complaint=complaint, core=2)
    return where(vanishes, 0, numerator / cast(safe, numerator.dtype))


def _over_gaps(numerator: Value, values: Value, used: Value, complaint: str) -> Value:
    """Element (i, j) over `values[j] - values[i]`, and zero on the diagonal."""
    row, column = grid(numerator)
    gaps = as_row(values) - as_column(values)
    tied = abs(detached(gaps)) <= abs(as_row(detached(values))) * (_TIE * float(np.finfo(values.dtype).eps))
    return _quotient(numerator, gaps, tied, used & (row != column), complaint)


def _on_diagonal(values: Value | None, others: Value) -> Value:
    """`others` with the values added to its diagonal."""
    row, column = grid(others)
    return others if values is None else others + where(row == column, cast(as_row(values), others.dtype), 0)


def _leading_columns(name: str, g: Value | None, basis: Value, count: int) -> tuple[Value, Value]:
    """A cotangent and its basis without the columns that only complete the basis."""
    if g is None:
        g = constant(basis.shape, 0, basis.dtype)
    elif basis.shape[-1] > count:
        complaint = f"{name} has no gradient through the vectors that complete a basis: the matrix leaves them open"
        g = checked(g, narrow(g, -1, interval(count, g.shape[-1])) != 0, complaint=complaint, core=2)
    return narrow(g, -1, interval(0, count)), narrow(basis, -1, interval(0, count))


@joint_derivative(factor_eigh)
def _eigh_rule(wanted: list[bool], g: Cotangents, out: Sequence[Value], a: Value, vectors: bool) -> Shares:
    (to_values, to_basis), (values, basis) = g, out
    if to_basis is None:
        return [product(basis * cast(as_row(to_values), a.dtype), adjoint(basis))]
    turn = product(adjoint(basis), to_basis)
    core = _over_gaps(turn, values, turn != 0, "eigh has no gradient through the eigenvectors of a repeated eigenvalue")
    return [product(basis, _on_diagonal(to_values, core), adjoint(basis))]


@joint_derivative(factor_eig)
def _eig_rule(wanted: list[bool], g: Cotangents, out: Sequence[Value], a: Value, vectors: bool) -> Shares:
    (to_values, to_basis), (values, basis) = g, out
    core = constant(basis.shape, 0, basis.dtype)
    if to_basis is not None:
        turn = product(adjoint(basis), to_basis)
        row, column = grid(turn)
        stretch = reduce_sum(where(row == column, real_of(turn), 0), axes=(a.ndim - 2,), keep=True)
        turn = turn - product(adjoint(basis), basis) * cast(stretch, basis.dtype)  # the vectors keep their length
        complaint = "eig has no gradient through the eigenvectors of a repeated eigenvalue"
        core = _over_gaps(turn, op.conjugate(values), turn != 0, complaint)
    dual = inverted("eig has no gradient where the eigenvectors are dependent", basis)
    if to_basis is None:
        return [product(adjoint(dual) * as_row(to_values), adjoint(basis))]
    return [product(adjoint(dual), _on_diagonal(to_values, core), adjoint(basis))]


@joint_derivative(factor_svd)
def _svd_rule(
    wanted: list[bool], g: Cotangents, out: Sequence[Value], a: Value, vectors: bool, full: bool = False
) -> Shares:
    values, rank = out[1], min(a.shape[-2:])
    to_left, left = _leading_columns("svd", g[0], out[0], rank)
    to_right, right = _leading_columns("svd", None if g[2] is None else adjoint(g[2]), adjoint(out[2]), rank)
    if g[0] is None and g[2] is None:
        return [product(left * cast(as_row(g[1]), a.dtype), adjoint(right))]

    complaint = "svd has no gradient through the vectors of a singular value that is repeated or zero"
    turns = product(adjoint(left), to_left), product(adjoint(right), to_right)
    first, second = (turn - adjoint(turn) for turn in turns)
    core = _over_gaps(first + second, values, (turns[0] != 0) | (turns[1] != 0), complaint)
    sums = as_row(values) + as_column(values)
    core = (core + _quotient(first - second, sums, sums == 0, first != second, complaint)) * 0.5
    core = _on_diagonal(g[1], core)

    def outside(to_basis: Value, basis: Value, turn: Value) -> Value:
        rest = to_basis - product(basis, turn)
        return _quotient(rest, as_row(values), as_row(values) == 0, rest != 0, complaint)

    if a.shape[-1] > rank:
        return [product(left, product(core, adjoint(right)) + adjoint(outside(to_right, right, turns[1])))]
    inside = product(left, core)
    return [product(inside + outside(to_left, left, turns[0]) if a.shape[-2] > rank else inside, adjoint(right))]


@joint_derivative(factor_qr)
def _qr_rule(wanted: list[bool], g: Cotangents, out: Sequence[Value], a: Value, full: bool) -> Shares:
    rank = min(a.shape[-2:])
    to_basis, basis = _leading_columns("qr", g[0], out[0], rank)
    upper = narrow(out[1], -2, interval(0, rank))
    row, column = grid(upper)
    to_upper = (
        constant(upper.shape, 0, a.dtype)
        if g[1] is None
        else where(row <= column, narrow(g[1], -2, interval(0, rank)), 0)
    )
    beyond = []
    if a.shape[-1] > rank:  # the columns beyond the square are only expressed in its basis
        rest = interval(rank, a.shape[-1])
        beyond = [product(basis, narrow(to_upper, -1, rest))]
        to_basis = to_basis + product(narrow(a, -1, rest), adjoint(narrow(to_upper, -1, rest)))
        upper, to_upper = narrow(upper, -1, interval(0, rank)), narrow(to_upper, -1, interval(0, rank))
    core = product(upper, adjoint(to_upper)) - product(adjoint(to_basis), basis)
    row, column = grid(core)
    core = where(row > column, core, where(row < column, adjoint(core), cast(real_of(core), a.dtype)))
    complaint = "qr has no gradient where the leading columns are linearly dependent"
    square = substitute(upper, adjoint(to_basis + product(basis, core)), lower=False, complaint=complaint)
    return [concatenate([adjoint(square), *beyond], a.ndim - 1)]


def _phases(basis: Value) -> Value:
    """For each complex column, the phase of its largest element.

    LAPACK's phases are arbitrary. Dividing these out makes the vectors a function of the matrix, with a gradient.
    """
    if not basis.size:
        return op.scalar(1, basis)
    down, sizes, row = (basis.ndim - 2,), abs(detached(basis)), grid(basis)[0]
    largest = where(sizes == reduce_max(sizes, axes=down, keep=True), row, basis.shape[-2])
    pivots = reduce_sum(where(row == reduce_min(largest, axes=down, keep=True), basis, 0), axes=down, keep=True)
    return pivots / cast(abs(pivots), basis.dtype)


def singular_values(a: Value) -> Value:
    """`svdvals` of a value. The vectors are computed only if a gradient may need them."""
    vectors = bool(flags_of(a) & LIVE)
    return run(factor_svd, a, vectors=vectors)[vectors]


@operation(rules.eigh, accepts=Inexact, exposure="function")
def eigh(a: AnyTensor) -> tuple[Reals, AnyTensor]:
    """The eigenvalues of `(a + aᴴ) / 2` in rising order, and its eigenvectors as columns.

    >>> values, vectors = st.linalg.eigh(dev.tensor([[2.0, 1.0], [1.0, 2.0]]))
    >>> values.tolist()
    [1.0, 3.0]
    """
    (matrix,) = inputs("eigh", a)
    shapes = rules.eigh("eigh", a.shape)
    values, basis = run(factor_eigh, hermitian_part(matrix), vectors=True)
    if basis.dtype in COMPLEXES:
        basis = basis * op.conjugate(_phases(basis))
    eigenvalues, eigenvectors = outputs((values, basis), shapes, a)
    return eigenvalues, eigenvectors


@operation(rules.eigenvalues, accepts=Inexact, dtype="real", exposure="function")
def eigvalsh(a: AnyTensor) -> AnyTensor:
    """The eigenvalues of `eigh` alone, which are faster to find."""
    (matrix,) = inputs("eigvalsh", a)
    shape = rules.eigenvalues("eigvalsh", a.shape)
    return output(run(factor_eigh, hermitian_part(matrix), vectors=bool(flags_of(matrix) & LIVE))[0], shape, a)


@operation(rules.eigh, accepts=Inexact, dtype="complex", exposure="function")
def eig(a: AnyTensor) -> tuple[AnyTensor, AnyTensor]:
    """The complex eigenvalues of any square matrix, by rising real and then imaginary part, and its eigenvectors.

    The vectors are columns of length 1.
    """
    (matrix,) = inputs("eig", a)
    shapes = rules.eigh("eig", a.shape)
    values, basis = run(factor_eig, matrix, vectors=True)
    return result(values, shapes[0], a), result(basis * op.conjugate(_phases(basis)), shapes[1], a)


@operation(rules.eigenvalues, accepts=Inexact, dtype="complex", exposure="function")
def eigvals(a: AnyTensor) -> AnyTensor:
    """The eigenvalues of `eig` alone.

    >>> st.linalg.eigvals(dev.tensor([[0.0, -2.0], [2.0, 0.0]])).imag().tolist()
    [-2.0, 2.0]
    """
    (matrix,) = inputs("eigvals", a)
    shape = rules.eigenvalues("eigvals", a.shape)
    return result(run(factor_eig, matrix, vectors=bool(flags_of(matrix) & LIVE))[0], shape, a)


@operation(rules.svd, accepts=Inexact, exposure="function")
def svd(a: AnyTensor, full_matrices: bool = False) -> tuple[AnyTensor, Reals, AnyTensor]:
    """`(u, s, vh)` with `a = u @ diag(s) @ vh` and `s` falling. With `full_matrices`, `u` and `vh` are square."""
    (matrix,) = inputs("svd", a)
    shapes = rules.svd(a.shape, full_matrices)
    left, values, right = run(factor_svd, matrix, vectors=True, full=bool(full_matrices))
    if left.dtype in COMPLEXES:
        phases = _phases(narrow(left, -1, interval(0, values.shape[-1])))
        left, right = _turned(left, phases), adjoint(_turned(adjoint(right), phases))
    u, s, vh = outputs((left, values, right), shapes, a)
    return u, s, vh


def _turned(basis: Value, phases: Value) -> Value:
    """The leading columns divided by their phases."""
    count = phases.shape[-1] if phases.ndim else 0
    turned = narrow(basis, -1, interval(0, count)) * op.conjugate(phases)
    if count == basis.shape[-1]:
        return turned
    return concatenate([turned, narrow(basis, -1, interval(count, basis.shape[-1]))], basis.ndim - 1)


@operation(rules.singular_values, accepts=Inexact, dtype="real", exposure="function")
def svdvals(a: AnyTensor) -> AnyTensor:
    """The singular values of `svd` alone, which are faster to find."""
    (matrix,) = inputs("svdvals", a)
    shape = rules.singular_values("svdvals", a.shape)
    return output(singular_values(matrix), shape, a)


@operation(rules.qr, accepts=Inexact, exposure="function")
def qr(a: AnyTensor, mode: Literal["reduced", "complete"] = "reduced") -> tuple[AnyTensor, AnyTensor]:
    """`(q, r)` with `a = q @ r`, orthonormal columns in `q` and `r` upper triangular. "complete" makes `q` square."""
    one_of("the mode of qr", mode, "reduced", "complete")
    (matrix,) = inputs("qr", a)
    shapes = rules.qr(a.shape, mode)
    basis, upper = outputs(run(factor_qr, matrix, full=mode == "complete"), shapes, a)
    return basis, upper
