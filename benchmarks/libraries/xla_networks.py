"""The shared networks in JAX, but for the convolutional ones, which it would want written with channels last."""

from collections.abc import Callable, Iterator
from functools import reduce
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array as Tensor, lax

from ..suites.weights import named_weight
from . import networks


class Slot(NamedTuple):
    """A parameter's sizes in PyTorch. Here a product's has its outputs last."""

    sizes: tuple[int, ...]
    is_turned: bool = False


class Block:
    def __init__(self, formula: Callable[..., Any], **members: Any) -> None:
        self.formula = formula
        vars(self).update(members)

    def __call__(self, *inputs: Any) -> Any:
        return self.formula(self, *inputs)


def _slots(member: Any, path: str = "") -> Iterator[tuple[str, Block, str]]:
    """Each parameter's path, its block, and its name there."""
    inside = vars(member).items() if isinstance(member, Block) else enumerate(member) if type(member) is list else ()
    for name, inner in inside:
        yield from [(f"{path}{name}", member, str(name))] if type(inner) is Slot else _slots(inner, f"{path}{name}.")


def _sequential(*members: Any) -> Block:
    named = {str(index): member for index, member in enumerate(members)}
    return Block(lambda _, x: reduce(lambda y, member: member(y), members, x), **named)


def _affine(self: Any, x: Tensor) -> Any:
    product = x.reshape(-1, x.shape[-1]) @ self.weight.reshape(x.shape[-1], -1)
    return (product + self.bias).reshape(*x.shape[:-1], -1)


def _linear(inputs: int, outputs: int, bias: bool = True) -> Block:
    return Block(_affine, weight=Slot((outputs, inputs), True), bias=Slot((outputs,)) if bias else 0)


def _patches(inputs: int, outputs: int, side: int, stride: int) -> Block:
    """A convolution whose stride is its size, which is one product."""

    def forward(self: Any, x: Tensor) -> Any:
        patches = x.reshape(len(x), inputs, -1, side, x.shape[-1] // side, side).transpose(0, 2, 4, 1, 3, 5)
        return _affine(self, patches.reshape(*patches.shape[:3], -1)).transpose(0, 3, 1, 2)

    return Block(forward, weight=Slot((outputs, inputs, side, side), True), bias=Slot((outputs,)))


def _layer_norm(self: Any, x: Tensor) -> Any:
    return jax.nn.standardize(x, epsilon=1e-5) * self.weight + self.bias


def _rms_norm(self: Any, x: Tensor) -> Any:
    return x * lax.rsqrt((x * x).mean(-1, keepdims=True) + self.eps) * self.weight


def _gru(inputs: int, width: int) -> Block:
    def forward(self: Any, x: Tensor) -> Any:
        def advance(state: Tensor, from_input: Tensor) -> tuple[Tensor, Tensor]:
            given, own = (jnp.split(one, 3, -1) for one in (from_input, state @ self.weight_hh_l0 + self.bias_hh_l0))
            reset, keep = (jax.nn.sigmoid(given[gate] + own[gate]) for gate in (0, 1))
            candidate = jnp.tanh(given[2] + reset * own[2])
            return (state := candidate + keep * (state - candidate)), state

        from_inputs = _affine(SimpleNamespace(weight=self.weight_ih_l0, bias=self.bias_ih_l0), x.swapaxes(0, 1))
        last, states = lax.scan(advance, jnp.zeros((len(x), width)), from_inputs)
        return states.swapaxes(0, 1), last

    weights = {"weight_ih_l0": Slot((3 * width, inputs), True), "weight_hh_l0": Slot((3 * width, width), True)}
    return Block(forward, **weights, bias_ih_l0=Slot((3 * width,)), bias_hh_l0=Slot((3 * width,)))


def _attention(query: Tensor, key: Tensor, value: Tensor, mask: Any, causal: bool) -> Tensor:
    """Written out, which is faster on a CPU than `jax.nn.dot_product_attention`."""
    key, value = (one.repeat(query.shape[1] // one.shape[1], 1) for one in (key, value))
    mask = jnp.tri(query.shape[2], dtype=bool) if causal else mask
    scores = query * query.shape[-1] ** -0.5 @ key.mT
    return jax.nn.softmax(scores if mask is None else jnp.where(mask, scores, -np.inf)) @ value


_LAYERS = SimpleNamespace(
    Block=Block,
    Sequential=_sequential,
    Linear=_linear,
    Conv2d=_patches,
    Embedding=lambda *sizes: Block(lambda self, rows: self.weight[rows], weight=Slot(sizes)),
    LayerNorm=lambda width: Block(_layer_norm, weight=Slot((width,)), bias=Slot((width,))),
    RMSNorm=lambda width, eps: Block(_rms_norm, weight=Slot((width,)), eps=eps),
    GRU=_gru,
    ReLU=lambda: jax.nn.relu,
    SiLU=lambda: jax.nn.silu,
    GELU=lambda: lambda x: x * (0.5 + 0.5 * lax.erf(x * 0.5**0.5)),
    parameter=lambda *sizes: Slot(sizes),
    concat=jnp.concatenate,
    split=jnp.split,
    broadcast_to=jnp.broadcast_to,
    like=lambda x, other: x.astype(other.dtype),
    attention=_attention,
)


def build(network: str, **sizes: Any) -> tuple[dict[str, Tensor], Callable[[Any, Tensor], Tensor]]:
    """The network's seeded weights, and its function of weights and data."""
    model, weights = getattr(networks, network)(_LAYERS, **sizes), {}
    slots = list(_slots(model))
    for path, block, name in slots:
        array = named_weight(path, (slot := getattr(block, name)).sizes)
        weights[path] = jnp.array(np.moveaxis(array, 0, -1) if slot.is_turned else array)

    def forward(weights: dict[str, Tensor], data: Tensor) -> Any:
        for path, block, name in slots:
            setattr(block, name, weights[path])
        return model(data)

    return weights, forward
