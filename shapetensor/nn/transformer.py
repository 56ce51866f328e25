"""The encoder and the decoder of a transformer, over (..., time, features)."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, Generic, Literal, TypeAlias

from ..dtypes import f32
from ..shapes.expressions import Given
from ..shapes.rules import sequences as rules
from ..tensor.declaration import layer
from ..tensor.operands import require_tensors
from ..tensor.tensor import AnyTensor, Tensor
from .activations import GELU, ReLU
from .arguments import count_of, size_of
from .attention_layers import MultiheadAttention
from .dropout_layers import Dropout
from .init import xavier_uniform_
from .linear import Linear
from .module import Module
from .normalization import LayerNorm
from .variables import D, E, Leading, T, Width

Activation: TypeAlias = Literal["relu", "gelu"] | Callable[[AnyTensor], AnyTensor]
Mask: TypeAlias = AnyTensor | None

_ACTIVATIONS: dict[str, Callable[[], Any]] = {"relu": ReLU, "gelu": GELU}


@layer(rules.block)
class _Block(Module, Generic[Width, E]):
    """Self-attention and a feed-forward network, each with a residual connection and a norm."""

    def __init__(
        self,
        d_model: Given[Width],
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = "relu",
        layer_norm_eps: float = 1e-5,
        *,
        norm_first: bool = False,
        bias: bool = True,
        dtype: type[E] = f32,  # type: ignore[assignment]
    ) -> None:
        if not callable(activation) and activation not in _ACTIVATIONS:
            raise ValueError(f'activation is "relu", "gelu" or a function, not {activation!r}')
        self.d_model: Width = size_of(d_model)
        self.norm_first = norm_first
        self.self_attn: MultiheadAttention[Width, E] = MultiheadAttention(d_model, nhead, dropout, bias, dtype=dtype)
        self.linear1: Linear[Width, Any, E] = Linear(d_model, dim_feedforward, bias, dtype=dtype)
        self.activation = activation if callable(activation) else _ACTIVATIONS[activation]()
        self.dropout = Dropout(dropout)
        self.linear2: Linear[Any, Width, E] = Linear(dim_feedforward, d_model, bias, dtype=dtype)
        self.norm1: LayerNorm[Width, E] = LayerNorm(d_model, layer_norm_eps, bias=bias, dtype=dtype)
        self.norm2 = deepcopy(self.norm1)
        self._extend()

    def _extend(self) -> None:
        """Add what only one kind of block has."""

    def _check(self, x: AnyTensor) -> None:
        require_tensors(type(self).__name__, x)
        rules.block(x.shape, self.d_model)

    def _residual(self, x: AnyTensor, norm: Any, branch: Any, *others: AnyTensor, **options: Any) -> AnyTensor:
        total: AnyTensor = self.dropout(branch(norm(x) if self.norm_first else x, *others, **options)) + x
        return total if self.norm_first else norm(total)

    def _feed_forward(self, x: AnyTensor) -> AnyTensor:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))


class TransformerEncoderLayer(_Block[Width, E]):
    """Self-attention, then a feed-forward network. With `norm_first` and `causal=True`, it is a block of GPT."""

    def forward(
        self,
        x: Tensor[tuple[*Leading, Width], E, D, T],
        *,
        mask: Mask = None,
        key_mask: Mask = None,
        causal: bool = False,
    ) -> Tensor[tuple[*Leading, Width], E, D, T]:
        self._check(x)
        x = self._residual(x, self.norm1, self.self_attn, mask=mask, key_mask=key_mask, causal=causal)
        return self._residual(x, self.norm2, self._feed_forward)


class TransformerDecoderLayer(_Block[Width, E]):
    """Self-attention, attention to an encoder's output (`memory`), then a feed-forward network."""

    def _extend(self) -> None:
        self.multihead_attn = deepcopy(self.self_attn)
        self.multihead_attn.reset_parameters()
        self.norm3 = deepcopy(self.norm1)

    def forward(
        self,
        x: Tensor[tuple[*Leading, Width], E, D, Any],
        memory: Tensor[Any, E, D, Any],
        *,
        mask: Mask = None,
        key_mask: Mask = None,
        causal: bool = False,
        memory_mask: Mask = None,
        memory_key_mask: Mask = None,
    ) -> Tensor[tuple[*Leading, Width], E, D, Any]:
        self._check(x)
        x = self._residual(x, self.norm1, self.self_attn, mask=mask, key_mask=key_mask, causal=causal)
        x = self._residual(x, self.norm2, self.multihead_attn, memory, mask=memory_mask, key_mask=memory_key_mask)
        return self._residual(x, self.norm3, self._feed_forward)


@layer(rules.block)
class _Stack(Module, Generic[Width, E]):
    d_model: Width

    def __init__(self, block: _Block[Width, E], num_layers: int, norm: Callable[..., Any] | None) -> None:
        self.layers: list[Any] = [deepcopy(block) for _ in range(count_of("num_layers", num_layers, 0))]
        self.d_model, self.norm = block.d_model, norm

    def _through(self, x: AnyTensor, *others: AnyTensor, **options: Any) -> AnyTensor:
        for block in self.layers:
            x = block(x, *others, **options)
        return x if self.norm is None else self.norm(x)


class TransformerEncoder(_Stack[Width, E]):
    """`num_layers` copies of a layer, then `norm`. The copies start equal; `reset_parameters()` draws each anew."""

    def __init__(
        self, encoder_layer: TransformerEncoderLayer[Width, E], num_layers: int, norm: Callable[..., Any] | None = None
    ) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(
        self,
        x: Tensor[tuple[*Leading, Width], E, D, T],
        *,
        mask: Mask = None,
        key_mask: Mask = None,
        causal: bool = False,
    ) -> Tensor[tuple[*Leading, Width], E, D, T]:
        return self._through(x, mask=mask, key_mask=key_mask, causal=causal)


class TransformerDecoder(_Stack[Width, E]):
    """`TransformerEncoder`'s counterpart for decoder layers."""

    def __init__(
        self, decoder_layer: TransformerDecoderLayer[Width, E], num_layers: int, norm: Callable[..., Any] | None = None
    ) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self,
        x: Tensor[tuple[*Leading, Width], E, D, Any],
        memory: Tensor[Any, E, D, Any],
        *,
        mask: Mask = None,
        key_mask: Mask = None,
        causal: bool = False,
        memory_mask: Mask = None,
        memory_key_mask: Mask = None,
    ) -> Tensor[tuple[*Leading, Width], E, D, Any]:
        of_memory = {"memory_mask": memory_mask, "memory_key_mask": memory_key_mask}
        return self._through(x, memory, mask=mask, key_mask=key_mask, causal=causal, **of_memory)


@layer(rules.transformer)
class Transformer(Module, Generic[Width, E]):
    """An encoder and a decoder, each ending in a norm, with no embeddings. Matrices start Glorot-uniform.

    >>> nn.Transformer(8, 2, 1, 1, 16)(dev.zeros((3, 7, 8)), dev.zeros((3, 5, 8)), causal=True).shape
    (3, 5, 8)
    """

    def __init__(
        self,
        d_model: Given[Width],
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = "relu",
        *,
        layer_norm_eps: float = 1e-5,
        norm_first: bool = False,
        bias: bool = True,
        dtype: type[E] = f32,  # type: ignore[assignment]
    ) -> None:
        self.d_model: Width = size_of(d_model)
        sizes = d_model, nhead, dim_feedforward, dropout, activation, layer_norm_eps
        encoding: TransformerEncoderLayer[Width, E] = TransformerEncoderLayer(
            *sizes, norm_first=norm_first, bias=bias, dtype=dtype
        )
        decoding: TransformerDecoderLayer[Width, E] = TransformerDecoderLayer(
            *sizes, norm_first=norm_first, bias=bias, dtype=dtype
        )
        self.encoder = TransformerEncoder(encoding, num_encoder_layers, encoding.norm1)
        self.decoder = TransformerDecoder(decoding, num_decoder_layers, decoding.norm1)
        self._reset_matrices()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self._reset_matrices()

    def _reset_matrices(self) -> None:
        for parameter in self.parameters().values():
            if parameter.ndim > 1:
                xavier_uniform_(parameter)

    def forward(
        self,
        source: Tensor[Any, E, D, Any],
        target: Tensor[tuple[*Leading, Width], E, D, Any],
        *,
        source_key_mask: Mask = None,
        target_key_mask: Mask = None,
        causal: bool = False,
    ) -> Tensor[tuple[*Leading, Width], E, D, Any]:
        """The key masks are `False` at padding. With `causal`, no target position sees a later one."""
        require_tensors("Transformer", source, target)
        rules.transformer(source.shape, target.shape, self.d_model)
        memory = self.encoder(source, key_mask=source_key_mask)
        return self.decoder(target, memory, key_mask=target_key_mask, causal=causal, memory_key_mask=source_key_mask)
