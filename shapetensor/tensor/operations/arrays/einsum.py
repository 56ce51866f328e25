"""Einstein summation, and the products that are cases of it."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import combinations
from math import prod
from typing import TypeAlias

from ....dtypes import Number, f32
from ....primitives.contraction import contract
from ....primitives.elementwise import cast, multiply, widen
from ....primitives.layout import broadcast, permute, reshape
from ....primitives.reductions import reduce_sum
from ....primitives.values import Value
from ....shapes.dims import Axis
from ....shapes.rules import einsum as rules
from ... import operands as arguments
from ...declaration import operation
from ...operands import sizes_of, tensor_shape
from ...precision import factor, matmul_precision, product_of_factors
from ...tensor import AnyTensor, result
from ..totals import exact_total
from .matrices import diagonal_of

Term: TypeAlias = tuple[str, Value]  # a value, with a label for each axis


def summation(terms: list[Term], output: str) -> Value:
    """`einsum` of values, in which a size of 1 stretches. The pair with the smallest product goes first."""
    sizes: dict[str, int] = {}
    for labels, value in terms:
        sizes.update({label: size for label, size in zip(labels, value.shape) if sizes.get(label, 1) == 1})
    terms = [_distinct(labels, broadcast(value, [sizes[label] for label in labels])) for labels, value in terms]

    def needed(*places: int) -> str:
        """The labels of these terms that another term, or the result, still has."""
        elsewhere = output + "".join(labels for place, (labels, _) in enumerate(terms) if place not in places)
        return "".join(label for label in dict.fromkeys("".join(terms[p][0] for p in places)) if label in elsewhere)

    def cost(pair: tuple[int, int]) -> tuple[bool, int]:
        return set(terms[pair[0]][0]).isdisjoint(terms[pair[1]][0]), prod(sizes[label] for label in needed(*pair))

    # Of one term this is a plain sum. Of several it is a step of a product, in which integers wrap.
    fold = partial(exact_total, reduce_sum) if len(terms) == 1 else reduce_sum
    terms = [_summed(fold, term, needed(place)) for place, term in enumerate(terms)]
    while len(terms) > 1:
        first, second = min(combinations(range(len(terms)), 2), key=cost)
        labels = output if len(terms) == 2 else needed(first, second)
        terms[first] = labels, _product(terms[first], terms[second], labels)
        del terms[second]
    return _aligned(terms[0], output)


def _distinct(labels: str, value: Value) -> Term:
    """A label that stands twice takes the diagonal."""
    for label in dict.fromkeys(labels):
        while (first := labels.index(label)) != (last := labels.rindex(label)):
            labels, value = labels[:last] + labels[last + 1 :], diagonal_of(value, 0, first, last)
    return labels, value


def _summed(fold: Callable[..., Value], term: Term, kept: str) -> Term:
    axes = tuple(axis for axis, label in enumerate(term[0]) if label not in kept)
    return (kept, fold(term[1], axes, False)) if axes else term


def _aligned(term: Term, output: str) -> Value:
    """The axes in the order of `output`, with a size of 1 under the labels that the term lacks."""
    labels, value = term
    sizes = dict(zip(labels, value.shape))
    ordered = permute(value, [labels.index(label) for label in output if label in sizes])
    return reshape(ordered, [sizes.get(label, 1) for label in output])


def _product(first: Term, second: Term, output: str) -> Value:
    if not set(first[0]) <= set(output):
        spec = f"{first[0]},{second[0]}->{output}"
        return product_of_factors(contract(factor(first[1]), factor(second[1]), spec=spec))
    sizes = dict(zip(first[0] + second[0], first[1].shape + second[1].shape))
    return multiply(broadcast(_aligned(first, output), [sizes[label] for label in output]), _aligned(second, output))


@operation(rules.einsum, accepts=Number, exposure="function")
def einsum(subscripts: str, *operands: AnyTensor) -> AnyTensor:
    """NumPy's `einsum`, with `...`, diagonals and any number of operands. Axes under one label must be the same.

    >>> x = dev.tensor([[1, 2], [3, 4]])
    >>> st.einsum("ii", x).item(), st.einsum("ij,kj->ik", x, x).tolist()
    (5, [[5, 11], [11, 25]])
    """
    if not isinstance(subscripts, str):
        raise TypeError(f"einsum starts with subscripts such as 'ij,jk->ik', not {type(subscripts).__name__}")
    shapes = tuple(tensor_shape("einsum", operand) for operand in operands)
    dims, (labels, output) = rules.einsum(subscripts, shapes), rules.labelled(subscripts, shapes)
    lead, values = arguments.operands("einsum", *operands)
    with nullcontext() if lead.dtype is f32 else matmul_precision(f32):  # halves are widened, and rounded once
        return result(cast(summation(list(zip(labels, map(widen, values))), output), values[0].dtype), dims, lead)


@operation(rules.dot, accepts=Number, exposure="function")
def dot(x: AnyTensor, other: AnyTensor) -> AnyTensor:
    """NumPy's `dot`: the inner product of vectors, and the matrix product of matrices. Nothing is conjugated."""
    dims = rules.dot(tensor_shape("dot", x), tensor_shape("dot", other))
    lead, (first, second) = arguments.operands("dot", x, other)
    rows, columns, at = "abcde"[: x.ndim - 1], "vwxyz"[: other.ndim - 1], max(other.ndim - 2, 0)
    terms = (f"{rows}k", first), (f"{columns[:at]}k{columns[at:]}", second)
    return result(_product(*terms, rows + columns), dims, lead)


@operation(rules.outer, accepts=Number, exposure="function")
def outer(x: AnyTensor, other: AnyTensor) -> AnyTensor:
    """The matrix of the products of two vectors' elements."""
    dims = rules.outer(tensor_shape("outer", x), tensor_shape("outer", other))
    lead, (first, second) = arguments.operands("outer", x, other)
    return result(_product(("i", first), ("j", second), "ij"), dims, lead)


@operation(rules.kron, accepts=Number, exposure="function")
def kron(x: AnyTensor, other: AnyTensor) -> AnyTensor:
    """The Kronecker product: a copy of `other` for each element of `x`, scaled by it.

    >>> st.kron(dev.tensor([1, 10]), dev.tensor([1, 2])).tolist()
    [1, 2, 10, 20]
    """
    dims = rules.kron(tensor_shape("kron", x), tensor_shape("kron", other))
    lead, (first, second) = arguments.operands("kron", x, other)
    coarse, fine = "abcdef"[6 - x.ndim :], "ABCDEF"[6 - other.ndim :]
    woven = "".join(label for label in "aAbBcCdDeEfF" if label in coarse + fine)
    return result(reshape(_product((coarse, first), (fine, second), woven), sizes_of(dims)), dims, lead)


@operation(rules.tensordot, accepts=Number, exposure="function")
def tensordot(x: AnyTensor, other: AnyTensor, axes: int | Sequence[Axis | Sequence[Axis]] = 2) -> AnyTensor:
    """The sum of products over the last `axes` axes of `x` and the first of `other`, or over a pair of lists of axes.

    >>> st.tensordot(dev.ones((2, 3, 4)), dev.ones((4, 3, 5)), ((1, 2), (1, 0))).shape
    (2, 5)
    """
    rules.tensordot(tensor_shape("tensordot", x), tensor_shape("tensordot", other), axes)
    left, right = "abcdef"[: x.ndim], list("ABCDEF"[: other.ndim])
    for first, second in zip(*rules.summed_axes(x.shape, other.shape, axes)):
        right[second] = left[first]
    kept = [label for label in (*left, *right) if (label in left) != (label in right)]
    return einsum(f"{left},{''.join(right)}->{''.join(kept)}", x, other)
