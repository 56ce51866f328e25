"""Square linear systems. The backward pass solves with the factors of the forward one."""

from typing import Literal

from ..autodiff.tape import Shares, derivative, joint_derivative
from ..dtypes import Inexact
from ..primitives.elementwise import conj, where
from ..primitives.linalg.systems import factor_cholesky, factor_lu, solve_lu, substitute
from ..primitives.primitive import composite
from ..primitives.values import Value, detached
from ..shapes.options import one_of
from ..shapes.rules import linalg as rules
from ..tensor.declaration import operation
from ..tensor.tensor import AnyTensor
from .matrices import (
    adjoint,
    for_right_side,
    grid,
    hermitian_part,
    identity_like,
    inputs,
    output,
    product,
    run,
    to_batch,
    transpose,
)


@composite
def _solution(a: Value, b: Value, factors: Value, swaps: Value, transposed: bool) -> Value:
    batch = b.shape[:-2]
    return solve_lu(to_batch(factors, batch), to_batch(swaps, batch, 1), b, transposed=transposed)


@joint_derivative(_solution)
def _solution_rule(
    wanted: list[bool], g: Value, out: Value, a: Value, b: Value, factors: Value, swaps: Value, transposed: bool
) -> Shares:
    to_b = conj(_solution(a, conj(g), factors, swaps, transposed=not transposed))
    if not wanted[0]:
        return [None, to_b]
    return [product(conj(out), transpose(-to_b)) if transposed else product(-to_b, adjoint(out)), to_b]


@composite
def inverse(a: Value, factors: Value, swaps: Value) -> Value:
    """`inv` of a value, given the results of `factor_lu`."""
    return solve_lu(factors, swaps, identity_like(a), transposed=False)


@joint_derivative(substitute)
def _substitute_rule(
    wanted: list[bool], g: Value, out: Value, a: Value, b: Value, lower: bool, unit: bool = False, **_: object
) -> Shares:
    to_b = substitute(adjoint(a), g, lower=not lower, unit=unit)
    if not wanted[0]:
        return [None, to_b]
    row, column = grid(a)
    read = row >= column + int(unit) if lower else row + int(unit) <= column
    return [where(read, product(-to_b, adjoint(out)), 0), to_b]


def _cholesky_rule(g: Value, out: Value, a: Value, nan: bool = False) -> Value:
    """Right for Hermitian changes, the only ones that `hermitian_part` lets through."""
    row, column = grid(out)
    upper = adjoint(out)
    core = product(upper, where(row >= column, g, 0))
    core = where(row > column, core, where(row == column, core * 0.5, 0))
    return substitute(upper, adjoint(substitute(upper, core, lower=False)), lower=False)


derivative(inverse, lambda g, out, *_: product(adjoint(out), -g, adjoint(out)), None, None)
derivative(factor_cholesky, _cholesky_rule)


def _gives_nan(name: str, errors: str) -> bool:
    one_of(f"the option errors of {name}", errors, "raise", "nan")
    return errors == "nan"


def _factored(name: str, a: Value, errors: str) -> tuple[Value, Value]:
    complaint = f"{name}: the matrix is singular to working precision"
    factors, swaps = run(factor_lu, detached(a), complaint=complaint, nan=_gives_nan(name, errors))
    return factors, swaps


def inverted(name: str, a: Value, errors: str = "raise") -> Value:
    """`inv` of a value, for the operation of this name."""
    return inverse(a, *_factored(name, a, errors))


def _triangular(name: str, a: Value, b: Value, lower: bool, unit: bool = False) -> Value:
    complaint = f"{name}: the matrix is singular, with a zero on its diagonal"
    return run(substitute, to_batch(a, b.shape[:-2]), b, lower=bool(lower), unit=bool(unit), complaint=complaint)


@operation(rules.solve, accepts=Inexact, exposure="function")
def solve(a: AnyTensor, b: AnyTensor, *, errors: Literal["raise", "nan"] = "raise") -> AnyTensor:
    """The x of `a @ x = b`. A `b` of one axis is a vector; any other is a matrix or a batch of them.

    With `errors="nan"`, a singular matrix gives NaN and does not raise, so the rest of a batch goes on.

    >>> st.linalg.solve(dev.tensor([[2.0, 0.0], [1.0, 4.0]]), dev.tensor([2.0, 9.0])).tolist()
    [1.0, 2.0]
    """
    matrix, right = inputs("solve", a, b)
    shape = rules.solve("solve", a.shape, b.shape)
    factors, swaps = _factored("solve", matrix, errors)
    solution = for_right_side(lambda side: _solution(matrix, side, factors, swaps, False), matrix, right, shape)
    return output(solution, shape, a)


@operation(rules.inverse, accepts=Inexact, exposure="function")
def inv(a: AnyTensor, *, errors: Literal["raise", "nan"] = "raise") -> AnyTensor:
    """The inverse, with `errors` as in `solve`. `solve(a, b)` is faster and more accurate than `inv(a) @ b`."""
    (matrix,) = inputs("inv", a)
    shape = rules.inverse("inv", a.shape)
    return output(inverted("inv", matrix, errors), shape, a)


@operation(rules.solve_triangular, accepts=Inexact, exposure="function")
def solve_triangular(
    a: AnyTensor,
    b: AnyTensor,
    *,
    trans: Literal["N", "T", "C"] = "N",
    lower: bool = False,
    unit_diagonal: bool = False,
) -> AnyTensor:
    """As `solve`, reading only the upper triangle of `a`, or the lower.

    `trans` solves with its transpose ("T") or conjugate transpose ("C"). With `unit_diagonal` the diagonal is
    taken to be ones.
    """
    one_of("the trans of solve_triangular", trans, "N", "T", "C")
    matrix, right = inputs("solve_triangular", a, b)
    shape = rules.solve_triangular(a.shape, b.shape, trans)
    if trans != "N":
        matrix, lower = adjoint(matrix) if trans == "C" else transpose(matrix), not lower

    def solver(side: Value) -> Value:
        return _triangular("solve_triangular", matrix, side, lower, unit_diagonal)

    return output(for_right_side(solver, matrix, right, shape), shape, a)


@operation(rules.square, accepts=Inexact, exposure="function")
def cholesky(a: AnyTensor, *, upper: bool = False, errors: Literal["raise", "nan"] = "raise") -> AnyTensor:
    """The lower triangular `c` with `c @ cᴴ = a`, or with `upper` its conjugate transpose.

    What is factored is `(a + aᴴ) / 2`, so the gradient is symmetric. It must be positive definite: with
    `errors="nan"`, one that is not gives NaN and does not raise.

    >>> st.linalg.cholesky(dev.tensor([[4.0, 2.0], [2.0, 5.0]])).tolist()
    [[2.0, 0.0], [1.0, 2.0]]
    """
    (matrix,) = inputs("cholesky", a)
    shape = rules.square("cholesky", a.shape)
    factor = run(factor_cholesky, hermitian_part(matrix), nan=_gives_nan("cholesky", errors))
    return output(adjoint(factor) if upper else factor, shape, a)


@operation(rules.cho_solve, accepts=Inexact, exposure="function")
def cho_solve(c: AnyTensor, b: AnyTensor, *, lower: bool = True) -> AnyTensor:
    """The x of `a @ x = b`, given `c = cholesky(a)`; for `cholesky(a, upper=True)`, say `lower=False`."""
    if isinstance(c, tuple):
        raise TypeError("cho_solve takes the factor itself, not a pair: write cho_solve(c, b, lower=...)")
    factor, right = inputs("cho_solve", c, b)
    shape = rules.cho_solve(c.shape, b.shape)
    first, second = (factor, adjoint(factor)) if lower else (adjoint(factor), factor)

    def solver(side: Value) -> Value:
        return _triangular("cho_solve", second, _triangular("cho_solve", first, side, True), False)

    return output(for_right_side(solver, factor, right, shape), shape, c)
