"""Formulas on stacks of matrices, and the way between tensors and the values that LAPACK takes."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from ..autodiff.tape import derivative
from ..devices.evaluation import settle, settle_all
from ..dtypes import HALVES
from ..primitives.elementwise import cast, conj, widen
from ..primitives.layout import broadcast, iota, move_axis, reshape
from ..primitives.linalg.stacks import checked
from ..primitives.primitive import Primitive, passes_on
from ..primitives.values import Sizes, Value
from ..shapes.sizes import Dims, sizes_of
from ..tensor.operands import kept, operands, require_tensors
from ..tensor.operations.products import multiply_matrices
from ..tensor.tensor import AnyTensor, result

derivative(checked, lambda g, *_, **__: g, None)


def inputs(operation: str, *tensors: AnyTensor) -> list[Value]:
    """The tensors' values, in at least single precision."""
    require_tensors(operation, *tensors)
    return [widen(value) for value in operands(operation, *tensors)[1]]


def output(value: Value, shape: Dims, like: AnyTensor) -> AnyTensor:
    """A value as a tensor, rounded to half precision if that is what came in."""
    stored = like.dtype.numpy
    return result(cast(value, stored) if stored in HALVES else value, shape, like)


def outputs(values: Sequence[Value], shapes: Sequence[Dims], like: AnyTensor) -> tuple[AnyTensor, ...]:
    """Several results, computed together."""
    return tuple([output(value, shape, like) for value, shape in zip(settle_all(values), shapes)])


@passes_on
def run(primitive: Primitive, /, *values: Value, **params: Any) -> Any:
    """Call a primitive that may raise. Outside `jit` it runs now, so the backward pass finds its results."""
    results = primitive(*settle_all(values), **params)
    if type(results) is not tuple:
        return kept(settle(results))
    kept(results[0])
    return tuple(settle_all(results))


def transpose(a: Value) -> Value:
    """Rows for columns."""
    return move_axis(a, -1, -2)


def adjoint(a: Value) -> Value:
    """The conjugate transpose."""
    return transpose(conj(a))


def hermitian_part(a: Value) -> Value:
    """The nearest Hermitian matrix."""
    return (a + adjoint(a)) * 0.5


def product(first: Value, *others: Value) -> Value:
    """The matrix product, from the left."""
    for other in others:
        first = multiply_matrices(first, other)
    return first


def as_row(vectors: Value) -> Value:
    """Each vector as a matrix of one row."""
    return reshape(vectors, (*vectors.shape[:-1], 1, vectors.shape[-1]))


def as_column(vectors: Value) -> Value:
    """Each vector as a matrix of one column."""
    return reshape(vectors, (*vectors.shape, 1))


def grid(a: Value) -> tuple[Value, Value]:
    """The row and the column of each element."""
    return as_column(iota(a.shape[-2], "int32")), iota(a.shape[-1], "int32")


def identity_like(a: Value) -> Value:
    """An identity matrix for each matrix."""
    row, column = grid(a)
    return broadcast(cast(row == column, a.dtype), a.shape)


def to_batch(a: Value, batch: Sizes, core: int = 2) -> Value:
    """The value repeated over these leading axes."""
    return broadcast(a, batch + a.shape[a.ndim - core :])


def for_right_side(solver: Callable[[Value], Value], a: Value, b: Value, shape: Dims) -> Value:
    """The solution of this shape, from a solver that takes a stack of matrices over the whole batch.

    Where one matrix serves a batch of right sides, they are solved together as its columns.
    """
    sizes = sizes_of(shape)
    if b.ndim == 1:
        return reshape(solver(to_batch(as_column(b), sizes[:-1])), sizes)
    if a.ndim > 2 or b.ndim == 2:
        return solver(to_batch(b, sizes[:-2]))
    rows_first = move_axis(b, -2, 0)
    solution = solver(reshape(rows_first, (b.shape[-2], prod(rows_first.shape[1:]))))
    return move_axis(reshape(solution, rows_first.shape), 0, -2)
