"""Attention over (..., time, features). `True` in a mask means attend."""

from itertools import accumulate
from math import inf, prod
from typing import Any, Generic

from ..compounds.attention import attend
from ..dtypes import DtypeError, Float, f32, mixed, u64
from ..graph.tracer import CONTEXT
from ..primitives.elementwise import BOOL, widen
from ..primitives.layout import full, move_axis, narrow, reshape
from ..primitives.random_words import row_keys
from ..primitives.values import Value
from ..shapes.dims import Size
from ..shapes.expressions import Given
from ..shapes.rules import construction, sequences as rules
from ..tensor.compounds import apply
from ..tensor.declaration import AnyDtype, Settings, layer, operation
from ..tensor.precision import as_for, factor, product_of_factors
from ..tensor.random import generator
from ..tensor.scripts import scripted
from ..tensor.state import Param
from ..tensor.tensor import AnyTensor, Tensor, result
from .arguments import count_of, float_values, in_range, optional_shape, size_of
from .dropout_layers import not_training
from .init import xavier_uniform_
from .linear import Linear, affine
from .module import Module
from .parameters import fill, new_parameter
from .variables import D, E, Leading, Width


def _present(name: str, like: AnyTensor, *masks: AnyTensor | None) -> tuple[AnyTensor, ...]:
    """The masks that were given, which must be boolean or of the scores' dtype."""
    given = tuple([mask for mask in masks if mask is not None])
    for mask in given:
        if isinstance(mask, Tensor) and mask.dtype.numpy != BOOL and mask.dtype is not like.dtype:
            if issubclass(mask.dtype, Float):
                raise DtypeError(mixed(name, like.dtype, mask.dtype))
            raise DtypeError(f"{name} needs a boolean or float mask, not {mask.dtype}: pass mask != 0")
    return given


def _attend(
    query: Value, key: Value, value: Value, masks: list[Value], causal: bool, scale: float | None, dropout: float
) -> Value:
    scores = (*query.shape[:-1], key.shape[-2])
    seeds = row_keys(generator.advance(), scores) if dropout else full((scores[-2], 1), 0, u64.numpy)
    masks = [reshape(mask, (1,) * (2 - mask.ndim) + mask.shape) for mask in masks]
    query = widen(query) * (max(query.shape[-1], 1) ** -0.5 if scale is None else scale)
    with as_for(value.dtype):
        operands = factor(query), seeds, factor(key), factor(value), *masks
        found = apply(attend, *operands, causal=bool(causal), dropout=dropout, precision=CONTEXT.precision)
        return product_of_factors(found[0])


def _in_groups(query: Value, key: Value, value: Value, masks: list[Value], causal: bool, *settings: Any) -> Value:
    """`_attend`, with each head of the keys shared by consecutive heads of the query."""
    groups, steps = key.shape[-3], query.shape[-2]
    members = query.shape[-3] // groups
    is_alike = steps == 1 or (not causal and all(prod(mask.shape[-3:-1]) == 1 for mask in masks))

    def split(x: Value) -> Value:
        if x.ndim < 3:
            return x
        *leading, heads, rows, columns = x.shape
        outer, inner = (heads, 1) if heads in (1, groups) else (groups, members)
        return reshape(x, (*leading, *([outer, inner * rows] if is_alike else [outer, inner, rows]), columns))

    # Where no mask tells its steps apart, a group is one longer sequence of queries, which reads the keys once.
    mixed = _attend(split(query), split(key), split(value), list(map(split, masks)), causal and not is_alike, *settings)
    return reshape(mixed, (*query.shape[:-1], value.shape[-1]))


@operation(rules.attention, accepts=Float, exposure="function")
def attention(
    query: AnyTensor,
    key: AnyTensor,
    value: AnyTensor,
    mask: AnyDtype | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    dropout_p: float = 0.0,
    enable_gqa: bool = False,
) -> AnyTensor:
    """softmax(query @ key.mT * scale) @ value, where `scale` is 1 / sqrt(features) by default.

    `mask` broadcasts to (..., queries, keys): a boolean one says what may be attended to, and a float one is
    added to the scores. `causal` aligns the last query with the last key. A query that sees no key gives zeros.
    `dropout_p` always applies. Memory grows only linearly with long sequences. With `enable_gqa`, the key and the value
    may have fewer heads, on axis -3, than the query: each serves a run of the query's heads, and is not copied.

    >>> values = dev.tensor([[2.0], [6.0]])
    >>> nn.attention(dev.zeros((2, 4)), dev.zeros((2, 4)), values, causal=True).tolist()
    [[2.0], [4.0]]
    """
    queries, keys, values, *masks = float_values(
        "attention", query, key, value, beside=_present("attention", query, mask)
    )
    shape = rules.attention(query.shape, key.shape, value.shape, optional_shape(mask), enable_gqa)
    dropout = in_range("dropout_p", dropout_p, 0, 1, closed=True)
    checked = None if scale is None else in_range("scale", scale, -inf)
    formula = _in_groups if enable_gqa and keys.shape[-3] != queries.shape[-3] else _attend
    return result(formula(queries, keys, values, masks, causal, checked, dropout), shape, query)


@layer(rules.multihead_attention)
class MultiheadAttention(Module, Generic[Width, E, Settings]):
    """`attention` in `num_heads` learnt projections at once, and a projection of their results.

    `kdim` and `vdim` are the features of the key and the value, where they are not `embed_dim`. `head_dim` and
    `value_head_dim` are the widths inside one head, by default embed_dim / num_heads.

    >>> nn.MultiheadAttention(8, 2)(dev.zeros((3, 5, 8)), causal=True).shape
    (3, 5, 8)
    """

    def __init__(
        self,
        embed_dim: Given[Width],
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: Size | None = None,
        vdim: Size | None = None,
        head_dim: int | None = None,
        value_head_dim: int | None = None,
        dtype: type[E] = f32,  # type: ignore[assignment]
    ) -> None:
        self.embed_dim: Width = size_of(embed_dim)
        self.num_heads = count_of("num_heads", num_heads)
        self.dropout = in_range("dropout", dropout, 0, 1, closed=True)
        self.kdim, self.vdim = (self.embed_dim if size is None else size_of(size) for size in (kdim, vdim))
        width = int(self.embed_dim)
        construction.attention_heads(width, num_heads, head_dim)
        head = count_of("head_dim", width // num_heads if head_dim is None else head_dim)
        value_head = head if value_head_dim is None else count_of("value_head_dim", value_head_dim)
        self._widths = widths = (num_heads * head, num_heads * head, num_heads * value_head)
        packed = int(self.kdim) == int(self.vdim) == width
        self.in_proj_weight: Param[Any, E] | None = new_parameter((sum(widths), embed_dim), dtype) if packed else None
        self.q_proj_weight, self.k_proj_weight, self.v_proj_weight = (
            None if packed else new_parameter(shape, dtype) for shape in zip(widths, (embed_dim, self.kdim, self.vdim))
        )
        self.in_proj_bias: Param[Any, E] | None = new_parameter((sum(widths),), dtype) if bias else None
        self.out_proj: Linear[Any, Width, E] = Linear(widths[2], embed_dim, bias, dtype=dtype)
        self._reset_projections()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self._reset_projections()

    def _reset_projections(self) -> None:
        for weight in (self.in_proj_weight, self.q_proj_weight, self.k_proj_weight, self.v_proj_weight):
            if weight is not None:
                xavier_uniform_(weight)
        fill(0, self.in_proj_bias, self.out_proj.bias)

    @scripted
    def forward(
        self,
        query: Tensor[tuple[*Leading, Width], E, D, Any],
        key: Tensor[Any, E, D, Any] | None = None,
        value: Tensor[Any, E, D, Any] | None = None,
        *,
        mask: Tensor[Any, Any, D, Any] | None = None,
        key_mask: Tensor[Any, Any, D, Any] | None = None,
        causal: bool = False,
    ) -> Tensor[tuple[*Leading, Width], E, D, Any]:
        """The key is the query by default, and the value is the key.

        `mask` broadcasts to (..., queries, keys), or to (..., heads, queries, keys) if it has that many axes.
        `key_mask` broadcasts to (..., keys), and is `False` at padding.
        """
        name = "MultiheadAttention"
        key = query if key is None else key
        value = key if value is None else value
        parameters = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight, self.in_proj_weight, self.in_proj_bias
        found = float_values(name, query, key, value, *parameters, beside=_present(name, query, mask, key_mask))
        inputs, weights, (packed, bias), masks = found[:3], found[3:6], found[6:8], found[8:]
        shapes = key.shape, value.shape, optional_shape(mask), optional_shape(key_mask)
        rules.multihead_attention(query.shape, self.embed_dim, self.num_heads, *shapes, self.kdim, self.vdim)

        parts = [range(stop - width, stop) for width, stop in zip(self._widths, accumulate(self._widths))]
        if packed is not None and query is key is value:
            together = affine(inputs[0], packed, bias)
            projected = [narrow(together, together.ndim - 1, part) for part in parts]
        else:
            projected = [
                affine(
                    x,
                    narrow(packed, 0, part) if weight is None else weight,
                    None if bias is None else narrow(bias, 0, part),
                )
                for x, weight, part in zip(inputs, weights, parts)
            ]
        queries, keys, values = (
            move_axis(reshape(x, (*x.shape[:-1], self.num_heads, x.shape[-1] // self.num_heads)), -2, -3)
            for x in projected
        )
        if mask is not None and 2 < mask.ndim <= query.ndim:
            masks[0] = reshape(masks[0], (*mask.sizes[:-2], 1, *mask.sizes[-2:]))
        if key_mask is not None:
            masks[-1] = reshape(masks[-1], (*key_mask.sizes[:-1], 1, 1, *key_mask.sizes[-1:]))
        heads = _attend(queries, keys, values, masks, causal, None, self.dropout if self.training else 0.0)
        if self.dropout and not self.training:
            heads = not_training(heads, self)
        joined = reshape(move_axis(heads, -3, -2), (*query.sizes[:-1], self._widths[2]))
        return self.out_proj(result(joined, (*query.shape[:-1], self._widths[2]), query))
