"""Attention and recurrence, over (..., time, features)."""

from typing import Any

from ..dims import ShapeError
from ..sizes import Dims, explain, same, show, show_value, surely_differ, surely_less, within_limits
from .layers import require_axis, require_divisible, require_shape, require_stretch


def require_sequence(operation: str, x: Dims, features: Any = None) -> None:
    """Raise unless this is a sequence, of so many features if that is given."""
    if len(x) < 2:
        raise ShapeError(f"{operation} takes (..., time, features), not {show(x)}")
    if features is not None:
        require_axis(operation, x, -1, features)


def _require_keys(operation: str, query: Dims, key: Dims, value: Dims) -> None:
    require_stretch(operation, "the key's leading axes", key[:-2], query[:-2])
    require_shape(operation, "a value", value, (*key[:-1], value[-1]))


def attention(query: Dims, key: Dims, value: Dims, mask: Dims | None = None, enable_gqa: bool = False) -> Dims:
    """A mixture of the values for each query. With `enable_gqa`, a head of keys serves a group of the query's."""
    for shape in (query, key, value):
        require_sequence("attention", shape)
    if not same(query[-1], key[-1]):
        raise ShapeError(f"attention cannot match {show(query)} with {show(key)}: {explain(query[-1], key[-1])}")
    if enable_gqa and min(len(query), len(key)) < 3:
        raise ShapeError(f"enable_gqa takes (..., heads, time, features), not {show(query)} and {show(key)}")
    if enable_gqa:
        require_divisible(query[-3], "query heads", key[-3], "groups")
        if surely_less(query[-3], key[-3]) or surely_less(key[-3], 1):
            raise ShapeError(f"attention cannot share the heads of {show(key)} among those of {show(query)}")
    _require_keys("attention", (*query[:-3], key[-3], *query[-2:]) if enable_gqa else query, key, value)
    require_stretch("attention", "the mask", mask, (*query[:-1], key[-2]))
    return (*query[:-1], value[-1])


def rotary(
    operation: str,
    x: Dims,
    positions: Dims | None = None,
    offset: Dims = (),
    rotary_dim: Any = None,
    frequencies: Dims | None = None,
) -> Dims:
    """The shape unchanged, if the features that turn make pairs, with a frequency for each."""
    require_sequence(operation, x)
    require_stretch(operation, "the positions", positions, x[:-1])
    require_shape(operation, "an offset", offset or None, ())
    turned = x[-1] if rotary_dim is None else rotary_dim
    require_divisible(turned, "features", 2, "halves")
    if surely_less(x[-1], turned):
        raise ShapeError(f"{operation} cannot turn {show_value(turned)} features of {show(x)}")
    if frequencies is not None and (len(frequencies) != 1 or surely_differ(frequencies[0] * 2, turned)):
        raise ShapeError(f"{operation} needs {show_value(turned // 2)} frequencies, not {show(frequencies)}")
    return x


def multihead_attention(
    query: Dims,
    embed_dim: Any,
    num_heads: Any,
    key: Dims | None = None,
    value: Dims | None = None,
    mask: Dims | None = None,
    key_mask: Dims | None = None,
    kdim: Any = None,
    vdim: Any = None,
) -> Dims:
    """The query's shape. A mask with one more axis than the query has one for the heads."""
    name = "MultiheadAttention"
    key = query if key is None else key
    value = key if value is None else value
    for shape, features in ((query, embed_dim), (key, kdim), (value, vdim)):
        require_sequence(name, shape, embed_dim if features is None else features)
    _require_keys(name, query, key, value)
    heads = (num_heads,) if mask is not None and len(mask) > len(query) else ()
    require_stretch(name, "the mask", mask, (*query[:-2], *heads, query[-2], key[-2]))
    require_stretch(name, "the key_mask", key_mask, (*query[:-2], key[-2]))
    return query


def block(
    x: Dims,
    d_model: Any,
    mask: Dims | None = None,
    key_mask: Dims | None = None,
    memory: Dims | None = None,
    memory_mask: Dims | None = None,
    memory_key_mask: Dims | None = None,
) -> Dims:
    """A transformer's layer keeps the shape. A mask's axis for the heads is left to the attention inside."""
    require_sequence("a transformer layer", x, d_model)
    for key, pairs, keys in ((x, mask, key_mask), (memory, memory_mask, memory_key_mask)):
        if key is not None:
            multihead_attention(x, d_model, pairs[-3] if pairs and len(pairs) > 2 else 1, key, key, pairs, keys)
    return x


def transformer(
    source: Dims, target: Dims, d_model: Any, source_key_mask: Dims | None = None, target_key_mask: Dims | None = None
) -> Dims:
    """The target's shape."""
    block(source, d_model, key_mask=source_key_mask)
    require_stretch("Transformer", "the source's leading axes", source[:-2], target[:-2])
    return block(target, d_model, key_mask=target_key_mask)


def recurrent(
    kind: str,
    state_parts: int,
    x: Dims,
    input_size: Any,
    hidden_size: Any,
    num_layers: Any = 1,
    bidirectional: bool = False,
    state: Any = None,
    mask: Dims | None = None,
) -> list[Dims]:
    """The output, with two directions side by side, and each part of the last state: two for an LSTM."""
    require_sequence(kind, x, input_size)
    if surely_less(x[-2], 1):
        raise ShapeError(f"{kind} cannot take {show(x)}: it has no steps")
    require_stretch(kind, "the mask", mask, x[:-1])
    last = within_limits((num_layers * 2 if bidirectional else num_layers, *x[:-2], hidden_size))
    return [(*x[:-1], hidden_size * 2 if bidirectional else hidden_size), *_states(kind, state_parts, state, last)]


def cell(kind: str, state_parts: int, x: Dims, input_size: Any, hidden_size: Any, state: Any = None) -> list[Dims]:
    """Each part of the next state."""
    require_axis(kind, x, -1, input_size)
    return _states(kind, state_parts, state, (*x[:-1], hidden_size))


def _states(kind: str, state_parts: int, state: Any, wanted: Dims) -> list[Dims]:
    for part in () if state is None else state if state_parts > 1 else [state]:
        require_shape(kind, "a state", part, wanted)
    return [wanted] * state_parts
