"""JAX under `jit`, with donated state, channels-last images, weights as (inputs, outputs) and `lax.scan`."""

from collections.abc import Callable
from functools import partial
from itertools import cycle
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy
import numpy as np
from jax import Array as Tensor, lax

from ..row import Array, Arrays, Runner, Work, importing, leaves
from ..suites.expressions import Spelling, loss_weights
from ..suites.inference import folded, resnet_blocks
from ..suites.models import RATE
from ..suites.programs import FUNCTIONS
from .xla_networks import build

Weights = dict[str, Tensor]

_configure: Any = jax.config.update
_NAMES = {
    "lib": jnp,
    "linalg": jnp.linalg,
    "fft": jnp.fft,
    "nn": jax.nn,
    "lax": lax,
    "scipy": jax.scipy,
    "random": jax.random,
}


def linear(weights: Weights, name: str, x: Tensor) -> Tensor:
    return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]


def layer_norm(weights: Weights, name: str, x: Tensor) -> Tensor:
    return jax.nn.standardize(x, epsilon=1e-5) * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def convolve(x: Tensor, weight: Tensor, stride: int = 1) -> Tensor:
    padding = [(size // 2, size // 2) for size in weight.shape[:2]]
    return lax.conv_general_dilated(x, weight, (stride, stride), padding, dimension_numbers=("NHWC", "HWIO", "NHWC"))


def pool(x: Tensor) -> Tensor:
    half = x.shape[1] // 2  # a reshape pools faster than `reduce_window`, whose gradient is serial
    return x[:, : 2 * half, : 2 * half].reshape(len(x), half, 2, half, 2, -1).max((2, 4))


def mlp(weights: Weights, x: Tensor, widths: tuple[int, ...]) -> Tensor:
    for index in range(len(widths) - 2):
        x = jax.nn.relu(linear(weights, f"layers.{index}", x))
    return linear(weights, "head", x)


def cnn(weights: Weights, x: Tensor, channels: tuple[int, ...], features: int) -> Tensor:
    for index in range(len(channels) - 1):
        x = jax.nn.relu(convolve(x, weights[f"layers.{index}.weight"]) + weights[f"layers.{index}.bias"])
        x = pool(x)
    return linear(weights, "head", x.transpose(0, 3, 1, 2).reshape(-1, features))


def transformer(weights: Weights, x: Tensor, depth: int, width: int, heads: int) -> Tensor:
    batch, x = len(x), x.reshape(-1, width)
    for block in (f"layers.{index}" for index in range(depth)):
        packed = layer_norm(weights, f"{block}.norm1", x) @ weights[f"{block}.self_attn.in_proj_weight"]
        packed = (packed + weights[f"{block}.self_attn.in_proj_bias"]).reshape(batch, -1, 3, heads, width // heads)
        queries, keys, values = packed.transpose(2, 0, 3, 1, 4)
        mixed = jax.nn.softmax(queries @ keys.mT * (width // heads) ** -0.5) @ values
        x += linear(weights, f"{block}.self_attn.out_proj", mixed.swapaxes(1, 2).reshape(x.shape))
        hidden = linear(weights, f"{block}.linear1", layer_norm(weights, f"{block}.norm2", x))
        x += linear(weights, f"{block}.linear2", hidden * (0.5 + 0.5 * lax.erf(hidden * 0.5**0.5)))
    return linear(weights, "head", x)


def lstm(weights: Weights, x: Tensor, width: int) -> Tensor:
    def advance(state: tuple[Tensor, Tensor], from_input: Tensor) -> tuple[tuple[Tensor, Tensor], Tensor]:
        keep, forget, candidate, show = jnp.split(from_input + state[0] @ weights["lstm.weight_hh_l0"], 4, -1)
        cell = jax.nn.sigmoid(forget) * state[1] + jax.nn.sigmoid(keep) * jnp.tanh(candidate)
        hidden = jax.nn.sigmoid(show) * jnp.tanh(cell)
        return (hidden, cell), hidden

    bias = weights["lstm.bias_ih_l0"] + weights["lstm.bias_hh_l0"]
    from_inputs = (x.reshape(-1, width) @ weights["lstm.weight_ih_l0"] + bias).reshape(*x.shape[:2], -1)
    zeros = jnp.zeros(x.shape[1:], x.dtype)
    return linear(weights, "head", lax.scan(advance, (zeros, zeros), from_inputs)[1].reshape(-1, width))


def resnet(weights: Weights, x: Tensor) -> Tensor:
    def through(name: str, x: Tensor, stride: int = 1) -> Tensor:
        return convolve(x, weights[f"{name}.weight"], stride) + weights[f"{name}.bias"]

    x = jax.nn.relu(through("conv1", x, 2))
    x = lax.reduce_window(x, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), [(0, 0), (1, 1), (1, 1), (0, 0)])
    for block, stride in resnet_blocks():
        shortcut = through(f"{block}.downsample.0", x, stride) if stride > 1 else x
        x = jax.nn.relu(through(f"{block}.conv2", jax.nn.relu(through(f"{block}.conv1", x, stride))) + shortcut)
    return linear(weights, "fc", x.mean((1, 2)))


def gpt2(weights: Weights, token: Tensor, position: Tensor, caches: list[Tensor]) -> Any:
    x, updated = (weights["wte.weight"][token] + weights["wpe.weight"][position])[None], []
    for index, cache in enumerate(caches):
        _, heads, context, channels = cache.shape
        packed = linear(weights, f"h.{index}.attn.c_attn", layer_norm(weights, f"h.{index}.ln_1", x))
        packed = packed.reshape(3, heads, 1, channels)
        updated.append(cache := lax.dynamic_update_slice_in_dim(cache, packed[1:], position, 2))
        chances = jax.nn.softmax(packed[0] @ cache[0].mT * channels**-0.5, where=jnp.arange(context) <= position)
        x += linear(weights, f"h.{index}.attn.c_proj", (chances @ cache[1]).reshape(x.shape))
        hidden = linear(weights, f"h.{index}.mlp.c_fc", layer_norm(weights, f"h.{index}.ln_2", x))
        x += linear(weights, f"h.{index}.mlp.c_proj", jax.nn.gelu(hidden))
    logits = layer_norm(weights, "ln_f", x) @ weights["wte.weight"].T
    return logits.argmax(), logits, updated


class Library:
    def __init__(self, runner: Runner, device: str) -> None:
        _configure("jax_platforms", device)
        _configure("jax_default_matmul_precision", "highest" if device == "cuda" else None)  # f32, not TF32
        jax.devices()  # starting the backend is no part of a first call
        self.importing = importing("jax")

    def step(self, arrays: Arrays, model: str, **sizes: Any) -> Work:
        data, labels = arrays.pop("data"), arrays.pop("labels")
        if model == "Lstm":
            data, labels = data.swapaxes(0, 1), labels.T
        data = np.moveaxis(data, 1, -1) if model == "Cnn" else data
        return _stepping(partial(globals()[model.lower()], **sizes), _weights(arrays), data, labels, 1e-3, 0)

    def train(self, arrays: Arrays, **settings: Any) -> Work:
        weights, forward = build(**settings)
        return _stepping(forward, weights, arrays["data"], arrays["labels"], RATE, 0.01)

    def infer(self, arrays: Arrays, **settings: Any) -> Work:
        (weights, forward), data = build(**settings), jnp.array(arrays["data"])
        compiled = jax.jit(forward)
        return Work(lambda: compiled(weights, data), _read, jax.block_until_ready)

    def resnet(self, arrays: Arrays, width: int) -> Work:
        images = jnp.array(np.moveaxis(arrays.pop("data"), 1, -1))
        weights, classify = _weights(folded(arrays)), jax.jit(resnet)
        return Work(lambda: classify(weights, images), _read, jax.block_until_ready)

    def gpt2(self, arrays: Arrays, context: int, width: int, heads: int, layers: int, **_: int) -> Work:
        weights = {name: jnp.array(arrays.pop(name)) for name in ("wte.weight", "wpe.weight")} | _weights(arrays)
        caches = [jnp.zeros((2, heads, context, width // heads)) for _ in range(layers)]
        decode, token, positions = jax.jit(gpt2, donate_argnums=3), jnp.int32(0), cycle(range(context))

        def following() -> Any:
            nonlocal token, caches
            token, logits, caches = decode(weights, token, next(positions), caches)
            return logits

        return Work(following, _read, jax.block_until_ready)

    def program(self, arrays: Arrays, program: Callable[..., Any], **settings: Any) -> Work:
        lib = SimpleNamespace(
            **{name: getattr(jnp, name) for name in (*FUNCTIONS, "roll", "zeros")},
            **{name: getattr(jax.nn, name) for name in ("logsumexp", "sigmoid", "relu")},
            scan=lax.scan,
            repeat=lambda step, carry, length: lax.scan(step, carry, length=length),
            while_loop=lax.while_loop,
            vmap=jax.vmap,
            grad=jax.grad,
            jacobian=jax.jacfwd,
            convolve=lambda x, kernel: convolve(x[None], kernel)[0],
            pool=lambda x: pool(x[None])[0],
            channel_means=lambda x: x.mean((0, 1)),
        )
        # Of the arrays with four axes, the first is images and the others are kernels.
        moved = [
            one if one.ndim < 4 else np.moveaxis(one, (0, 1), (-1, -2) if number else (0, -1))
            for number, one in enumerate(arrays.values())
        ]
        inputs, function = list(map(jnp.array, moved)), jax.jit(partial(program, lib, **settings))

        def read(result: Any) -> list[Array]:
            return [np.moveaxis(one, (-1, -2), (1, 2)) if one.ndim == 5 else one for one in _read(result)]

        return Work(lambda: function(*inputs), read, jax.block_until_ready)

    def expression(self, arrays: Arrays, spelling: Spelling, gradient: bool) -> Work:
        is_double = any(one.dtype == np.float64 for one in arrays.values())
        _configure("jax_enable_x64", is_double or "'f8'" in spelling.texts["xla"])
        inputs = [jnp.array(arrays.pop(name)) for name in spelling.inputs]
        layer, function = {name: jnp.array(one) for name, one in arrays.items()}, spelling.function("xla", _NAMES)
        if not gradient:
            value = jax.jit(function)
            return Work(lambda: value(layer, *inputs), _read, jax.block_until_ready)

        floats = [2 + index for index, one in enumerate(inputs) if one.dtype.kind == "f"]
        sample = jax.eval_shape(function, layer, *inputs)
        weights = jnp.array(loss_weights(sample.shape), sample.dtype) if sample.ndim else None

        def loss_of(weights: Any, *given: Any) -> Any:
            return function(*given) if weights is None else (function(*given) * weights).sum()

        @jax.jit
        def value_and_gradient(*given: Any) -> Any:
            loss, (*to_inputs, to_layer) = jax.value_and_grad(loss_of, (*floats, 1))(*given)
            return loss, to_inputs, [to_layer[name] for name in arrays]

        return Work(lambda: value_and_gradient(weights, layer, *inputs), _read, jax.block_until_ready)


def _stepping(forward: Any, weights: Weights, data: Array, labels: Array, lr: float, decay: float) -> Work:
    """AdamW on cross-entropy."""
    batch = jax.device_put((data, labels.reshape(-1, 1)))

    def loss_of(weights: Weights, data: Tensor, labels: Tensor) -> Tensor:
        logits = forward(weights, data).reshape(len(labels), -1)
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels, -1).mean()

    @partial(jax.jit, donate_argnums=0)
    def adam(state: Any, batch: Any) -> Any:
        weights, means, squares, count = state
        loss, gradients = jax.value_and_grad(loss_of)(weights, *batch)
        count += 1
        means = jax.tree.map(lambda old, new: 0.9 * old + 0.1 * new, means, gradients)
        squares = jax.tree.map(lambda old, new: 0.999 * old + 0.001 * new * new, squares, gradients)
        kept, rate, scale = 1 - lr * decay, lr / (1 - 0.9**count), (1 - 0.999**count) ** -0.5
        weights = jax.tree.map(
            lambda w, m, s: w * kept - rate * m / (jnp.sqrt(s) * scale + 1e-8), weights, means, squares
        )
        return (weights, means, squares, count), loss

    state = (weights, *(jax.tree.map(jnp.zeros_like, weights) for _ in range(2)), jnp.float32(0))

    def step() -> Any:
        nonlocal state
        state, loss = adam(state, batch)
        return loss

    return Work(step, _read, jax.block_until_ready)


def _weights(arrays: Arrays) -> Weights:
    """The arrays, used up, with outputs and inputs moved from the first two axes to the last two."""
    moved = ((name, arrays.pop(name)) for name in list(arrays))
    return {name: jnp.array(np.moveaxis(one, (0, 1), (-1, -2)) if one.ndim > 1 else one) for name, one in moved}


def _read(result: Any) -> list[Array]:
    return [np.asarray(one) for one in leaves(result)]
