"""Powers of a matrix, its exponential, and Lyapunov's equation."""

import operator

import numpy as np

from ..autodiff.tape import Shares, derivative, joint_derivative
from ..dtypes import Inexact
from ..primitives.elementwise import where
from ..primitives.layout import Region, assemble, embed, sliced, whole
from ..primitives.linalg.functions import exponential, exponential_derivative, factor_schur, solve_schur
from ..primitives.primitive import composite
from ..primitives.values import Value, detached
from ..shapes.rules import linalg as rules
from ..shapes.varying import interval
from ..tensor.declaration import operation
from ..tensor.tensor import AnyTensor
from .matrices import adjoint, identity_like, inputs, output, product, run, to_batch
from .systems import inverted


def _exponential_rule(g: Value, out: Value, a: Value, *_: Value) -> Value:
    return exponential_derivative(adjoint(a), g)


def _second_derivative(g: Value, out: Value, a: Value, direction: Value) -> Value:
    """The first derivative is the upper right block of the exponential of [[a, direction], [0, a]]."""
    *batch, size, _ = a.shape
    shape = (*batch, 2 * size, 2 * size)

    def block(row: int, column: int) -> Region:
        return (
            *whole(tuple(batch)),
            interval(row * size, (row + 1) * size),
            interval(column * size, (column + 1) * size),
        )

    blocks = assemble(a, direction, a, regions=(block(0, 0), block(0, 1), block(1, 1)), shape=shape, overlap=False)
    to_blocks = exponential_derivative(adjoint(blocks), embed(g, block(0, 1), shape))
    return sliced(to_blocks, region=block(0, 0)) + sliced(to_blocks, region=block(1, 1))


derivative(exponential, _exponential_rule)
derivative(exponential_derivative, _second_derivative, _exponential_rule)


@composite
def _lyapunov(a: Value, q: Value, triangle: Value, basis: Value, of_adjoint: bool) -> Value:
    turned = product(adjoint(basis), q, basis)
    solution = run(solve_schur, to_batch(triangle, turned.shape[:-2]), turned, adjoint=of_adjoint)
    return product(basis, solution, adjoint(basis))


@joint_derivative(_lyapunov)
def _lyapunov_rule(
    wanted: list[bool], g: Value, out: Value, a: Value, q: Value, triangle: Value, basis: Value, of_adjoint: bool
) -> Shares:
    to_q = _lyapunov(a, g, triangle, basis, of_adjoint=not of_adjoint)
    if not wanted[0]:
        return [None, to_q]
    to_a = -(product(to_q, adjoint(out)) + product(adjoint(to_q), out))
    return [adjoint(to_a) if of_adjoint else to_a, to_q]


@operation(rules.square, accepts=Inexact, exposure="function")
def expm(a: AnyTensor) -> AnyTensor:
    """The matrix exponential. It is differentiable everywhere, also where `a` has too few eigenvectors.

    >>> st.linalg.expm(dev.tensor([[0.0, 1.0], [0.0, 0.0]])).tolist()
    [[1.0, 1.0], [0.0, 1.0]]
    """
    (matrix,) = inputs("expm", a)
    shape = rules.square("expm", a.shape)
    return output(exponential(matrix), shape, a)


@operation(rules.square, accepts=Inexact, exposure="function")
def matrix_power(a: AnyTensor, n: int) -> AnyTensor:
    """The product of `n` copies of `a`, or of its inverse if `n` is negative, by repeated squaring.

    >>> st.linalg.matrix_power(dev.tensor([[1.0, 1.0], [1.0, 0.0]]), 10).tolist()
    [[89.0, 55.0], [55.0, 34.0]]
    """
    (matrix,), n = inputs("matrix_power", a), int(operator.index(n))
    shape = rules.square("matrix_power", a.shape)
    if n == 0:  # the choice keeps the operand's tape, and gives it a gradient of zero
        return output(where(np.True_, identity_like(matrix), matrix), shape, a)
    power = matrix = inverted("matrix_power", matrix) if n < 0 else matrix
    for digit in f"{abs(n):b}"[1:]:
        power = product(power, power, *[matrix] * int(digit))
    return output(power, shape, a)


@operation(rules.lyapunov, accepts=Inexact, exposure="function")
def solve_continuous_lyapunov(a: AnyTensor, q: AnyTensor) -> AnyTensor:
    """The x of `a @ x + x @ aᴴ = q`."""
    matrix, right = inputs("solve_continuous_lyapunov", a, q)
    shape = rules.lyapunov("solve_continuous_lyapunov", a.shape, q.shape)
    triangle, basis = run(factor_schur, detached(matrix))
    return output(_lyapunov(matrix, right, triangle, basis, of_adjoint=False), shape, a)
