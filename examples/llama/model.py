"""Llama in any float dtype, with every axis named, a key-value cache and low-rank adapters."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeAlias, TypeVar

import shapetensor as st
from shapetensor import Cpu, Dim, Float, NoneTape, Rank1, Rank2, Rank3, Tape, Tensor, f32, i64, nn


class Batch(Dim): ...


class Time(Dim): ...


class Slot(Dim):
    """A place in a cache."""


class Width(Dim): ...


class Head(Dim): ...


class KeyHead(Dim):
    """A head of the keys and values, which several of the queries' share."""


class Channel(Dim):
    """One head's share of the width."""


class Hidden(Dim): ...


class Vocabulary(Dim): ...


E = TypeVar("E", bound=Float)
T = TypeVar("T", bound=Tape)
In = TypeVar("In", bound=Dim | int)
Out = TypeVar("Out", bound=Dim | int)
Tokens: TypeAlias = Tensor[Rank2[Batch, Time], i64, Cpu, T]
States: TypeAlias = Tensor[Rank3[Batch, Time, Width], E, Cpu, T]
Logits: TypeAlias = Tensor[Rank3[Batch, Time, Vocabulary], E, Cpu, T]
Positions: TypeAlias = Tensor[Rank1[Time], i64]

dev = Cpu()


@dataclass(frozen=True)
class Config:
    """A model's sizes. `base` is that of the rotary embedding."""

    vocabulary: int
    context: int
    width: int
    hidden: int
    heads: int
    key_heads: int
    layers: int
    base: float = 10000.0
    eps: float = 1e-5
    tied: bool = True


class Cache(nn.Module, Generic[E]):
    """One layer's keys and values so far. Its size is fixed, so one compiled step serves every position."""

    def __init__(self, config: Config, batch: int, slots: int, dtype: type[E]) -> None:
        shape = (Batch(batch), KeyHead(config.key_heads), Slot(slots), Channel(config.width // config.heads))
        self.keys, self.values = nn.Buffer(dev.zeros(shape, dtype=dtype)), nn.Buffer(dev.zeros(shape, dtype=dtype))


class Adapter(nn.Module, Generic[In, Out]):
    """A change of low rank to a projection (LoRA), zero at first. It is in `f32`, where small steps are not lost."""

    def __init__(self, inputs: In, outputs: Out, rank: int) -> None:
        self.down, self.up = nn.Linear(inputs, rank, bias=False), nn.Linear(rank, outputs, bias=False)
        nn.init.constant_(self.up.weight, 0)

    def forward(self, x: Tensor[Rank3[Batch, Time, In], E, Cpu, T]) -> Tensor[Rank3[Batch, Time, Out], E, Cpu, T]:
        return self.up(self.down(x.to_dtype(f32))).to_dtype(x.dtype)


class Projection(nn.Module, Generic[In, Out, E]):
    """A linear map, and perhaps an adapter."""

    def __init__(self, inputs: In, outputs: Out, dtype: type[E]) -> None:
        self.linear = nn.Linear(inputs, outputs, bias=False, dtype=dtype)
        self.adapter: Adapter[In, Out] | None = None

    def adapt(self, rank: int) -> None:
        self.adapter = Adapter(self.linear.in_features, self.linear.out_features, rank)

    def forward(self, x: Tensor[Rank3[Batch, Time, In], E, Cpu, T]) -> Tensor[Rank3[Batch, Time, Out], E, Cpu, T]:
        return self.linear(x) if self.adapter is None else self.linear(x) + self.adapter(x)


class Attention(nn.Module, Generic[E]):
    """Causal self-attention with rotary positions."""

    def __init__(self, config: Config, dtype: type[E]) -> None:
        width, channels = Width(config.width), Channel(config.width // config.heads)
        self.heads, self.key_heads, self.channels = Head(config.heads), KeyHead(config.key_heads), channels
        self.q_proj = Projection(width, self.heads * channels, dtype)
        self.k_proj = Projection(width, self.key_heads * channels, dtype)
        self.v_proj = Projection(width, self.key_heads * channels, dtype)
        self.o_proj = Projection(self.heads * channels, width, dtype)
        self.rotary = nn.RotaryEmbedding(base=config.base)

    def forward(self, x: States[E, T], positions: Positions, cache: Cache[E] | None) -> States[E, T]:
        queries = self.q_proj(x).reshape((Batch, Time, self.heads, self.channels)).swapaxes(Time, Head)
        keys = self.k_proj(x).reshape((Batch, Time, self.key_heads, self.channels)).swapaxes(Time, KeyHead)
        values = self.v_proj(x).reshape((Batch, Time, self.key_heads, self.channels)).swapaxes(Time, KeyHead)
        queries, keys = self.rotary(queries, positions), self.rotary(keys, positions)
        if cache is None:
            mixed = nn.attention(queries, keys, values, causal=True, enable_gqa=True)
        else:
            cache.keys.assign(cache.keys.at[:, :, positions].set(keys))
            cache.values.assign(cache.values.at[:, :, positions].set(values))
            seen = dev.arange(cache.keys.shape[2])[None] <= positions[:, None]
            mixed = nn.attention(queries, cache.keys, cache.values, mask=seen, enable_gqa=True)
        return self.o_proj(mixed.swapaxes(Head, Time).flatten(2))


class Mlp(nn.Module, Generic[E]):
    """A gated hidden layer."""

    def __init__(self, config: Config, dtype: type[E]) -> None:
        self.gate_proj = nn.Linear(Width(config.width), Hidden(config.hidden), bias=False, dtype=dtype)
        self.up_proj = nn.Linear(Width(config.width), Hidden(config.hidden), bias=False, dtype=dtype)
        self.down_proj = nn.Linear(Hidden(config.hidden), Width(config.width), bias=False, dtype=dtype)

    def forward(self, x: States[E, T]) -> States[E, T]:
        return self.down_proj(self.gate_proj(x).silu() * self.up_proj(x))


class Block(nn.Module, Generic[E]):
    """Attention and an MLP, each behind a norm and beside a shortcut."""

    def __init__(self, config: Config, dtype: type[E]) -> None:
        self.input_layernorm = nn.RMSNorm(Width(config.width), config.eps, dtype=dtype)
        self.self_attn = Attention(config, dtype)
        self.post_attention_layernorm = nn.RMSNorm(Width(config.width), config.eps, dtype=dtype)
        self.mlp = Mlp(config, dtype)

    def forward(self, x: States[E, T], positions: Positions, cache: Cache[E] | None) -> States[E, T]:
        x = x + self.self_attn(self.input_layernorm(x), positions, cache)
        return x + self.mlp(self.post_attention_layernorm(x))


class Llama(nn.Module, Generic[E]):
    """The logits of the token that follows each token."""

    def __init__(self, config: Config, dtype: type[E]) -> None:
        self.config = config
        self.embed_tokens = nn.Embedding(Vocabulary(config.vocabulary), Width(config.width), dtype=dtype)
        self.layers = [Block(config, dtype) for _ in range(config.layers)]
        self.norm = nn.RMSNorm(Width(config.width), config.eps, dtype=dtype)
        self.lm_head = nn.Linear(Width(config.width), Vocabulary(config.vocabulary), bias=False, dtype=dtype)
        if config.tied:
            self.lm_head.weight = self.embed_tokens.weight

    def forward(self, tokens: Tokens[T]) -> Logits[E, T]:
        x, positions = self.embed_tokens(tokens), dev.arange(tokens.shape[1])
        for block in self.layers:
            x = block(x, positions, None)
        return self.lm_head(self.norm(x))

    def adapt(self, rank: int) -> dict[str, nn.Module]:
        """Freeze the weights, and give attention's projections new adapters. Returns those, by path."""
        if rank < 1:
            raise ValueError(f"an adapter's rank is at least 1, not {rank}")
        for layer in self.freeze().modules().values():
            if isinstance(layer, Projection):
                layer.adapt(rank)
        return {path: layer for path, layer in self.modules().items() if isinstance(layer, Adapter)}

    def new_caches(self, batch: int, slots: int) -> list[Cache[E]]:
        """An empty cache for each layer."""
        return [Cache(self.config, batch, slots, self.embed_tokens(dev.tensor(0)).dtype) for _ in self.layers]

    def step(
        self, tokens: Tokens[NoneTape], positions: Positions, caches: list[Cache[E]]
    ) -> Tensor[Rank2[Batch, Vocabulary], E]:
        """The logits after the last of some tokens, given each layer's cache of those before them."""
        x = self.embed_tokens(tokens)
        for block, cache in zip(self.layers, caches):
            x = block(x, positions, cache)
        return self.lm_head(self.norm(x[:, -1]))


def download(name: str) -> Path:
    """A model's folder, given that or its name on the Hugging Face hub."""
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import hf_hub_download

    names = "config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"
    files = [hf_hub_download(name, file) for file in names]
    return Path(files[0]).parent


def pretrained(folder: Path, dtype: type[E]) -> Llama[E]:
    """The model whose config.json and weights are in a folder, as the Hugging Face hub has them."""
    given = json.loads((folder / "config.json").read_bytes())
    rotary = given.get("rope_parameters") or given.get("rope_scaling") or {}
    plain = rotary.get("rope_type", rotary.get("type", "default")) == "default"
    if given.get("model_type") != "llama" or given.get("hidden_act", "silu") != "silu" or not plain:
        raise ValueError(f"{folder} does not hold a Llama with SiLU and unscaled rotary positions")
    config = Config(
        vocabulary=given["vocab_size"],
        context=given["max_position_embeddings"],
        width=given["hidden_size"],
        hidden=given["intermediate_size"],
        heads=given["num_attention_heads"],
        key_heads=given.get("num_key_value_heads", given["num_attention_heads"]),
        layers=given["num_hidden_layers"],
        base=float(rotary.get("rope_theta", given.get("rope_theta", 10000))),
        eps=given["rms_norm_eps"],
        tied=given.get("tie_word_embeddings", False),
    )
    model = Llama(config, dtype)
    weights = {
        f"model.{path}".replace(".linear.", "."): weight
        for path, weight in model.parameters().items()
        if not path.startswith("lm_head")
    }
    st.load(folder, into={**weights, "lm_head.weight": model.lm_head.weight})
    return model
