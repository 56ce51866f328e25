"""Affine maps and look-up tables."""

from typing import Generic

from ..dtypes import f32
from ..primitives.contraction import contract
from ..primitives.elementwise import where
from ..primitives.indexing import gather
from ..primitives.layout import iota, reshape
from ..primitives.values import Value, without_gradient
from ..shapes.expressions import Given
from ..shapes.rules import layers as rules
from ..tensor.declaration import Settings, layer
from ..tensor.operands import positions_in, require_tensors, values_of
from ..tensor.precision import factor, product_of_factors
from ..tensor.scripts import scripted
from ..tensor.state import Param, write
from ..tensor.tensor import Tensor, result
from .arguments import count_of, float_values, size_of
from .module import Module
from .parameters import fill, fill_by_fan_in, fill_normal, new_parameter
from .variables import D, E, In, Index, Leading, Out, S, T, Width

_SPECS = [f"{leading}i,oi->{leading}o" for leading in ("abcdef"[:rank] for rank in range(7))]


def affine(x: Value, weight: Value, bias: Value | None) -> Value:
    """x @ weight.T + bias, over any leading axes."""
    product = product_of_factors(contract(factor(x), factor(weight), spec=_SPECS[x.ndim - 1]))
    return product if bias is None else product + bias


def along_axis(vector: Value, axis: int, rank: int) -> Value:
    """A vector shaped to broadcast along one axis of a value of this rank."""
    return reshape(vector, (vector.size, *[1] * (rank - 1 - axis % rank)))


@layer(rules.linear)
class Linear(Module, Generic[In, Out, E]):
    """x @ weight.T + bias on the last axis. Both start uniform within 1 / sqrt(in_features).

    >>> nn.Linear(4, 2)(dev.ones((5, 3, 4))).shape
    (5, 3, 2)
    """

    def __init__(
        self,
        in_features: Given[In],
        out_features: Given[Out],
        bias: bool = True,
        *,
        dtype: type[E] = f32,  # type: ignore[assignment]
    ) -> None:
        self.in_features: In = size_of(in_features)
        self.out_features: Out = size_of(out_features)
        self.weight: Param[tuple[Out, In], E] = new_parameter((out_features, in_features), dtype)
        self.bias: Param[tuple[Out], E] | None = new_parameter((out_features,), dtype) if bias else None
        Linear.reset_parameters(self)

    def reset_parameters(self) -> None:
        fill_by_fan_in(int(self.in_features), self.weight, self.bias)

    @scripted
    def forward(self, x: Tensor[tuple[*Leading, In], E, D, T]) -> Tensor[tuple[*Leading, Out], E, D, T]:
        values = float_values("Linear", x, self.weight, self.bias)
        shape = rules.linear(x.shape, self.in_features, self.out_features)
        return result(affine(*values), shape, x)


@layer(rules.bias)
class Bias(Module, Generic[Width, E, Settings]):
    """Adds a vector, which starts at zero, along one axis: the last, or `axis=-3` for an image's channels."""

    def __init__(
        self,
        num_features: Given[Width],
        axis: int = -1,
        *,
        dtype: type[E] = f32,  # type: ignore[assignment]
    ) -> None:
        self.num_features: Width = size_of(num_features)
        self.axis = axis
        self.bias: Param[tuple[Width], E] = new_parameter((num_features,), dtype)

    def reset_parameters(self) -> None:
        fill(0, self.bias)

    @scripted
    def forward(self, x: Tensor[S, E, D, T]) -> Tensor[S, E, D, T]:
        value, bias = float_values("Bias", x, self.bias)
        rules.bias(x.shape, self.num_features, self.axis)
        return result(value + along_axis(bias, self.axis, x.ndim), x.shape, x)


class Vectors(Module, Generic[In, Out, E]):
    """The table that `Embedding` and `EmbeddingBag` hold."""

    def __init__(
        self,
        num_embeddings: Given[In],
        embedding_dim: Given[Out],
        padding_idx: int | None = None,
        *,
        dtype: type[E] = f32,  # type: ignore[assignment]
    ) -> None:
        self.num_embeddings: In = size_of(num_embeddings)
        self.embedding_dim: Out = size_of(embedding_dim)
        if padding_idx is not None:
            rows = int(self.num_embeddings)
            if count_of("padding_idx", padding_idx, -rows) >= rows:
                raise ValueError(f"padding_idx must be below num_embeddings, {rows}, not {padding_idx}")
            padding_idx %= rows
        self.padding_idx = padding_idx
        self.weight: Param[tuple[In, Out], E] = new_parameter((num_embeddings, embedding_dim), dtype)
        Vectors.reset_parameters(self)

    def reset_parameters(self) -> None:
        fill_normal(self.weight)
        if self.padding_idx is not None:
            rows = reshape(iota(int(self.num_embeddings)), (int(self.num_embeddings), 1))
            write([(self.weight, where(rows == self.padding_idx, 0, self.weight.read()))])


@layer(rules.embedding)
class Embedding(Vectors[In, Out, E]):
    """A vector for each integer below `num_embeddings`, standard normal at first.

    The vector at `padding_idx` starts at zero and gets no gradient. Any other integer is an IndexError.

    >>> nn.Embedding(10, 3)(dev.tensor([[1, 2], [9, 1]])).shape
    (2, 2, 3)
    """

    @scripted
    def forward(self, x: Tensor[tuple[*Leading], Index, D, T]) -> Tensor[tuple[*Leading, Out], E, D, T]:
        require_tensors("Embedding", x)
        indices, weight = values_of("Embedding", x, self.weight)
        shape = rules.embedding(x.shape, self.embedding_dim)
        rows = positions_in("Embedding", indices, weight.shape[0], wrap=False)
        vectors = gather(weight, rows)
        if self.padding_idx is not None:
            vectors = where(reshape(rows == self.padding_idx, (*rows.shape, 1)), without_gradient(vectors), vectors)
        return result(vectors, shape, x)
