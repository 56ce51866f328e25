"""The one product primitive, behind matmul, einsum and convolution."""

from collections.abc import Callable
from functools import lru_cache, partial
from math import prod
from typing import Any

import numpy as np

from ..dtypes import HALVES
from ..shapes.varying import larger
from .elementwise import F32, convert
from .primitive import Inferred, Kind, composite, primitive
from .values import LARGE, Array, Node, NumpyDtype, Sizes, Value

# Multiply-adds that count as one element of work. BLAS must not see a product large enough to wake its own
# threads, which would then spin beside ours.
_PRODUCTS_PER_ELEMENT = 8


@lru_cache(maxsize=1024)
def split_spec(spec: str) -> tuple[str, str, str]:
    """The labels of the first operand, the second and the result."""
    operands, result = spec.split("->")
    first, second = operands.split(",")
    return first, second, result


def label_sizes(first: Value, second: Value, spec: str) -> dict[str, int]:
    """The size under each label."""
    left, right, _ = split_spec(spec)
    return dict(zip(left + right, first.shape + second.shape))


@lru_cache(maxsize=1024)
def _plan(spec: str, first: Sizes, second: Sizes) -> Callable[[Array, Array], Array]:
    """The contraction as one batched matmul between transposes and reshapes."""
    left, right, result = split_spec(spec)
    sizes = dict(zip(left + right, first + second))
    batch = [label for label in result if label in left and label in right]
    rows = [label for label in result if label not in right]
    columns = [label for label in result if label not in left]
    inner = [label for label in left if label not in result]

    def matrices(labels: str, *groups: list[str]) -> tuple[list[int], list[int]]:
        order = [labels.index(label) for group in (batch, *groups) for label in group]
        return order, [sizes[label] for label in batch] + [prod(map(sizes.__getitem__, group)) for group in groups]

    (left_order, left_shape), (right_order, right_shape) = (
        matrices(left, rows, inner),
        matrices(right, inner, columns),
    )
    produced = batch + rows + columns
    shape, order = [sizes[label] for label in produced], [produced.index(label) for label in result]
    if max(len(left), len(right)) <= 2 and not batch and len(inner) == 1:
        flip_left, flip_right, flip = (one != sorted(one) for one in (left_order, right_order, order))
        if flip:
            return lambda x, y: (y if flip_right else y.T).dot(x if flip_left else x.T)
        if not flip_left and not flip_right:
            return np.ndarray.dot
        return lambda x, y: (x.T if flip_left else x).dot(y.T if flip_right else y)
    if not batch and not inner and len(left) == len(right) == 1:  # the derivative of a product with a vector
        return (lambda x, y: x[:, None] * y) if order == [0, 1] else (lambda x, y: y[:, None] * x)
    if (
        not batch
        and len(inner) == 1
        and left_order == sorted(left_order)
        and order == sorted(order)
        and len(right) == 2
    ):
        flip_right = right_order != sorted(right_order)  # a linear layer over several leading axes
        return lambda x, y: x.reshape(left_shape).dot(y.T if flip_right else y).reshape(shape)
    return lambda x, y: (
        np.matmul(x.transpose(left_order).reshape(left_shape), y.transpose(right_order).reshape(right_shape))
        .reshape(shape)
        .transpose(order)
    )


def _prepare(first: Node | Array, second: Node | Array, spec: str) -> Callable[[Array, Array], Array]:
    multiply = _plan(spec, first.shape, second.shape)
    return partial(_widened, multiply) if first.dtype in HALVES else multiply


def _widened(multiply: Callable[[Array, Array], Array], first: Array, second: Array) -> Array:
    return multiply(first.astype(np.float32), second.astype(np.float32)).astype(first.dtype)


def _contract(first: Array, second: Array, spec: str) -> Any:
    return _prepare(first, second, spec)(first, second)


@lru_cache(maxsize=1024)
def _measure(spec: str, first: Sizes, second: Sizes) -> tuple[Sizes, int]:
    """The result's shape, and the work."""
    left, right, result = split_spec(spec)
    sizes = dict(zip(left + right, first + second))
    work = larger(prod(sizes.values()) // _PRODUCTS_PER_ELEMENT, prod(first), prod(second))
    return tuple([sizes[label] for label in result]), work


def _work(first: Array, second: Array, spec: str) -> int:
    is_small = type(bound := first.size * second.size) is int and bound < LARGE
    return 0 if is_small else _measure(spec, first.shape, second.shape)[1]


@primitive("contract", Kind.STRUCTURED, _contract, _work, grows=True)
def contract(first: Value, second: Value, /, spec: str, dtype: NumpyDtype | None = None, lower: str = "") -> Inferred:
    """An einsum like `"ij,jk->ik"`: each label stands in two or three of the terms, once in each, with one size.

    Only the compiler gives a `dtype`, which is that of the sums, where it reads narrower operands as they are.
    Only it names the rows and columns of a matrix that is `lower`: above the diagonal that ends in its last element,
    an operand is zero, or the result is never used.
    """
    return _measure(spec, first.shape, second.shape)[0], first.dtype if dtype is None else dtype


contract.prepare = _prepare


@composite
def rounded(x: Value, precision: NumpyDtype) -> Value:
    """An `f32` operand of a product, with no more than half precision."""
    return convert(convert(x, dtype=precision), dtype=F32)


@composite
def rounding_cotangent(x: Value, precision: NumpyDtype) -> Value:
    """That product's result, as it is. Its cotangent is `rounded`."""
    return x
