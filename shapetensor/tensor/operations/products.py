"""Matrix products."""

from functools import lru_cache

from ...dtypes import Number
from ...primitives.contraction import contract
from ...primitives.layout import reshape
from ...primitives.values import Sizes, Value
from ...shapes.rules import products as rules
from ..declaration import operation
from ..operands import operands, shape_of
from ..precision import factor, product_of_factors
from ..tensor import AnyTensor, result

_BATCH_LABELS = "abcdefgh"


def multiply_matrices(first: Value, second: Value) -> Value:
    """NumPy's matmul of values. An operand is not repeated over the leading axes that it lacks."""
    spec, first_shape, second_shape = _plan(first.shape, second.shape)
    return contract(reshape(first, first_shape), reshape(second, second_shape), spec=spec)


@lru_cache(maxsize=1024)
def _plan(first: Sizes, second: Sizes) -> tuple[str, Sizes, Sizes]:
    """The contraction, and the operands' shapes without the leading axes that stretch."""
    rows, columns = "m" * (len(first) > 1), "n" * (len(second) > 1)
    batch = _BATCH_LABELS[: max(len(first), len(second), 2) - 2]
    left, right = (dict(zip(batch[::-1], shape[-3::-1])) for shape in (first, second))

    def own_labels(mine: dict[str, int], theirs: dict[str, int]) -> str:
        return "".join(label for label in batch if label in mine and not mine[label] == 1 != theirs.get(label, 1))

    labels = own_labels(left, right), own_labels(right, left)
    spec = f"{labels[0]}{rows}k,{labels[1]}k{columns}->{batch}{rows}{columns}"
    return spec, (*map(left.__getitem__, labels[0]), *first[-2:]), (*map(right.__getitem__, labels[1]), *second[-2:])


@operation(rules.matmul, accepts=Number, name="__matmul__")
def matmul(x: AnyTensor, other: AnyTensor) -> AnyTensor:
    """The matrix product over the last two axes; a vector counts as a row on the left, a column on the right."""
    lead, (first, second) = operands("matmul", x, other)
    shape = rules.matmul(x.shape, shape_of(other))
    return result(product_of_factors(multiply_matrices(factor(first), factor(second))), shape, lead)
