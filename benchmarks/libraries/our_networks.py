"""The shared networks, made of shapetensor's layers."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

import shapetensor as st
from shapetensor import nn

from . import networks


class Block(nn.Module):
    def __init__(self, formula: Callable[..., Any], **members: Any) -> None:
        self.formula = formula
        for name, member in members.items():
            setattr(self, name, nn.Buffer(st.Cpu().tensor(member)) if isinstance(member, np.ndarray) else member)

    def forward(self, *inputs: Any) -> Any:
        return self.formula(self, *inputs)


def _attention(query: Any, key: Any, value: Any, mask: Any, causal: bool) -> Any:
    return nn.attention(query, key, value, mask, causal=causal, enable_gqa=True)


_LAYERS = {name: getattr(nn, name) for name in nn.__all__} | {
    "Block": Block,
    "parameter": lambda *sizes: nn.Param(st.Cpu().ones(sizes)),
    "concat": st.concat,
    "split": st.Tensor.split,
    "broadcast_to": st.Tensor.broadcast_to,
    "like": lambda x, other: x.to_dtype(other.dtype),
    "attention": _attention,
}


def build(network: str, **sizes: Any) -> Any:
    return getattr(networks, network)(SimpleNamespace(**_LAYERS), **sizes)


def training_step(network: Any, optimizer: Any) -> Callable[[Any, Any], Any]:
    def step(data: Any, labels: Any) -> Any:
        loss = nn.cross_entropy(network(data.trace(train=True)), labels)
        optimizer.update(loss.backward())
        return loss.detach()

    return step
