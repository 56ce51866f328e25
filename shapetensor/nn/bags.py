"""Embeddings that are pooled as they are read."""

from math import inf
from typing import Any, Generic, Literal, TypeAlias

from ..dtypes import f32, i32
from ..primitives import elementwise as op
from ..primitives.indexing import INDEX, gather, refusal, scatter, scatter_extreme
from ..primitives.layout import concatenate, full, narrow, reshape
from ..primitives.reductions import reduce_max, reduce_sum
from ..primitives.scans import running_sum
from ..primitives.values import Value
from ..shapes.expressions import Given
from ..shapes.options import one_of
from ..shapes.rules import layers as rules
from ..shapes.varying import interval
from ..tensor.declaration import Settings, layer
from ..tensor.operands import kept, positions_in
from ..tensor.scripts import scripted
from ..tensor.tensor import Tensor, result
from .arguments import float_values, optional_shapes, require_indices
from .linear import Vectors
from .variables import D, E, In, Index, Out, T

Mode: TypeAlias = Literal["sum", "mean", "max"]

_refuse_offsets = refusal(
    ValueError,
    "the offsets of EmbeddingBag must start at 0, never fall, and stay within the indices; "
    "with include_last_offset the last is their number",
)


def _bags_of(offsets: Value, length: int, include_last_offset: bool) -> tuple[Value, Value]:
    """The bag of each index, and a column of the bags' sizes."""
    edges = offsets if include_last_offset else concatenate([offsets, full((1,), length, INDEX)], 0)
    bags = edges.size - 1
    starts, stops, first, last = (
        narrow(edges, 0, span)
        for span in (interval(0, bags), interval(1, bags + 1), range(1), interval(bags, bags + 1))
    )
    kept(_refuse_offsets(stops < starts))
    kept(_refuse_offsets((first != 0) | (last != length)))
    count = i32.numpy if bags < 2**31 else INDEX  # the threads pass these to each other
    ended = scatter(full((length + 1,), 0, count), full((bags,), 1, count), _within(stops, length), accumulate=True)
    owners = _within(running_sum(narrow(ended, 0, interval(0, length)), axis=0), max(bags - 1, 0))
    return op.cast(owners, INDEX), reshape(stops - starts, (bags, 1))


def _within(positions: Value, last: int) -> Value:
    """Positions that can be trusted, even in work that runs before bad offsets are refused."""
    return op.minimum(op.maximum(positions, 0), last)


@layer(rules.embedding_bag)
class EmbeddingBag(Vectors[In, Out, E], Generic[In, Out, E, Settings]):
    """The `"sum"`, `"mean"` or `"max"` of the embeddings in each bag. `padding_idx` is left out of every bag.

    A bag is the last axis of the indices. Or the indices are a vector, and `offsets` says where each bag starts.
    An empty bag gives zeros. `per_sample_weights`, in the shape of the indices, scales the terms of a sum.

    >>> bags = nn.EmbeddingBag(10, 3)
    >>> bags(dev.tensor([[1, 2], [9, 1]])).shape, bags(dev.tensor([1, 2, 9, 1]), dev.tensor([0, 1, 1])).shape
    ((2, 3), (3, 3))
    """

    def __init__(
        self,
        num_embeddings: Given[In],
        embedding_dim: Given[Out],
        *,
        mode: Mode = "mean",
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        dtype: type[E] = f32,  # type: ignore[assignment]
    ) -> None:
        one_of("mode", mode, "sum", "mean", "max")
        super().__init__(num_embeddings, embedding_dim, padding_idx, dtype=dtype)
        self.mode, self.include_last_offset = mode, include_last_offset

    @scripted
    def forward(
        self,
        x: Tensor[Any, Index, D, T],
        offsets: Tensor[Any, Any, D, Any] | None = None,
        per_sample_weights: Tensor[Any, E, D, Any] | None = None,
    ) -> Tensor[Any, E, D, T]:
        name = "EmbeddingBag"
        of_offsets, of_weights = optional_shapes(name, x, offsets, per_sample_weights)
        require_indices(name, x, offsets)
        settings = self.mode, self.include_last_offset
        shape = rules.embedding_bag(x.shape, self.embedding_dim, of_offsets, of_weights, *settings)
        beside = (x,) if offsets is None else (x, offsets)
        table, factors, indices, *starts = float_values(name, self.weight, per_sample_weights, beside=beside)
        rows = reshape(positions_in(name, indices, table.shape[0], wrap=False), (*indices.shape, 1))
        vectors = op.widen(gather(table, reshape(rows, indices.shape)))
        if factors is not None:
            vectors = vectors * reshape(op.widen(factors), rows.shape)
        is_largest, counted = self.mode == "max", full(rows.shape, 1, vectors.dtype)
        if self.padding_idx is not None:
            is_real = rows != self.padding_idx
            vectors, counted = op.where(is_real, vectors, -inf if is_largest else 0), op.cast(is_real, vectors.dtype)

        if starts:
            owners, sizes = _bags_of(op.cast(starts[0], INDEX), indices.size, self.include_last_offset)
            counts = op.cast(sizes, counted.dtype)
            if self.padding_idx is not None:
                counts = scatter(counts, counted - 1, owners, accumulate=True)
            start = full((sizes.shape[0], table.shape[1]), -inf if is_largest else 0, vectors.dtype)
            if is_largest:
                pooled = scatter_extreme(start, vectors, owners, combine="maximum")
            else:
                pooled = scatter(start, vectors, owners, accumulate=True)
        else:
            counts = reduce_sum(counted, (x.ndim - 1,), False)
            pooled = (reduce_max if is_largest and vectors.size else reduce_sum)(vectors, (x.ndim - 1,), False)
        if self.mode != "sum":
            pooled = op.where(counts == 0, 0, pooled) if is_largest else pooled / op.maximum(counts, 1)
        return result(op.cast(pooled, table.dtype), shape, x)
