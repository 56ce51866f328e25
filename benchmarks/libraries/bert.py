"""A sentence encoder with BERT's layers, under the names that its published weights have."""

import json
from pathlib import Path
from typing import Any

import shapetensor as st
from shapetensor import nn

from .our_networks import Block


def _residual(inputs: int, width: int) -> Block:
    def forward(self: Any, y: Any, x: Any) -> Any:
        return self.LayerNorm(x + self.dense(y))

    return Block(forward, dense=nn.Linear(inputs, width), LayerNorm=nn.LayerNorm(width, eps=1e-12))


def _layer(width: int, hidden: int, heads: int) -> Block:
    def attend(self: Any, x: Any, real: Any) -> Any:
        parts = (one(x).rearrange("b t (h c) -> b h t c", h=heads) for one in (self.query, self.key, self.value))
        return nn.attention(*parts, mask=real[:, None, None]).rearrange("b h t c -> b t (h c)")  # type: ignore[call-overload]

    def forward(self: Any, x: Any, real: Any) -> Any:
        x = self.attention(x, real)
        return self.output(self.intermediate(x), x)

    heading = Block(attend, **{name: nn.Linear(width, width) for name in ("query", "key", "value")})
    attention = Block(lambda self, x, real: self.output(self.self(x, real), x), output=_residual(width, width))
    attention.self = heading  # type: ignore[attr-defined]
    widening = Block(lambda self, x: self.dense(x).gelu(), dense=nn.Linear(width, hidden))
    return Block(forward, attention=attention, intermediate=widening, output=_residual(hidden, width))


class Bert(nn.Module):
    def __init__(self, config: dict[str, Any]) -> None:
        width = config["hidden_size"]
        rows = {"word": "vocab_size", "position": "max_position_embeddings", "token_type": "type_vocab_size"}
        tables = {f"{name}_embeddings": nn.Embedding(config[key], width) for name, key in rows.items()}
        self.embeddings = Block(self._embedded, **tables, LayerNorm=nn.LayerNorm(width, eps=1e-12))
        sizes = width, config["intermediate_size"], config["num_attention_heads"]
        self.encoder = Block(self._encoded, layer=[_layer(*sizes) for _ in range(config["num_hidden_layers"])])

    @staticmethod
    def _embedded(tables: Any, tokens: Any) -> Any:
        positions = tables.position_embeddings(tokens.device.arange(tokens.shape[1]))
        kinds = tables.token_type_embeddings(tokens * 0)
        return tables.LayerNorm(tables.word_embeddings(tokens) + kinds + positions)

    @staticmethod
    def _encoded(encoder: Any, x: Any, real: Any) -> Any:
        for layer in encoder.layer:
            x = layer(x, real)
        return x

    def forward(self, tokens: Any) -> Any:
        """The mean over each sentence's tokens. Token 0 is padding."""
        real = tokens != 0
        shares = real.to_dtype(st.f32)[..., None]
        return (self.encoder(self.embeddings(tokens), real) * shares).sum(1) / shares.sum(1)


def pretrained(folder: Path) -> Bert:
    model = Bert(json.loads((folder / "config.json").read_bytes()))
    st.load(folder / "model.safetensors", into=model, ignore=["pooler.*", "*.position_ids"])
    return model
