"""PyTorch, eager or compiled, with fused Adam, channels-last images and its native attention and LSTM."""

from collections.abc import Callable
from itertools import cycle, pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..row import Array, Arrays, Runner, Work, importing, leaves
from ..suites.expressions import Spelling, loss_weights
from ..suites.inference import folded, resnet_blocks
from ..suites.models import RATE
from .pytorch_networks import build, deployed

_NAMES = {"lib": torch, "linalg": torch.linalg, "fft": torch.fft, "nn": functional}

torch.set_flush_denormal(True)


class Mlp(nn.Module):
    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        *layers, self.head = (nn.Linear(*pair) for pair in pairwise(widths))
        self.layers = nn.ModuleList(layers)

    def forward(self, x: Tensor) -> Any:
        for layer in self.layers:
            x = layer(x).relu_()
        return self.head(x)


class Cnn(nn.Module):
    def __init__(self, channels: tuple[int, ...], features: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Conv2d(*pair, 3, padding=1) for pair in pairwise(channels))
        self.head = nn.Linear(features, 10)

    def forward(self, x: Tensor) -> Any:
        for layer in self.layers:
            x = functional.max_pool2d(layer(x).relu_(), 2)
        return self.head(x.flatten(1))


class Block(nn.TransformerEncoderLayer):
    """The stock layer's parameters, without the copies that it makes to put time first."""

    def forward(self, x: Tensor) -> Any:  # type: ignore[override]
        attention = self.self_attn
        packed = functional.linear(self.norm1(x), attention.in_proj_weight, attention.in_proj_bias)
        split: Any = (
            part.transpose(1, 2) for part in torch.unflatten(packed, -1, (3, attention.num_heads, -1)).unbind(2)
        )
        x = x + attention.out_proj(functional.scaled_dot_product_attention(*split).transpose(1, 2).flatten(2))
        return x + self.linear2(functional.gelu(self.linear1(self.norm2(x))))


class Transformer(nn.Module):
    def __init__(self, depth: int, width: int, heads: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(*(Block(width, heads, 4 * width) for _ in range(depth)))
        self.head = nn.Linear(width, 65)

    def forward(self, x: Tensor) -> Any:
        return self.head(self.layers(x))


class Lstm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.lstm, self.head = nn.LSTM(width, width), nn.Linear(width, 10)

    def forward(self, x: Tensor) -> Any:
        return self.head(self.lstm(x)[0])


def _from_numpy(array: Array) -> Tensor:
    is_bf16 = array.dtype.name == "bfloat16"
    return torch.from_numpy(array.view("i2")).view(torch.bfloat16) if is_bf16 else torch.from_numpy(array)


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if weight.is_mkldnn:
        return functional.linear(x.to_mkldnn(), weight, bias).to_dense()
    return functional.linear(x, weight, bias)


class Inference(nn.Module):
    """Models as plain functions of the weights, which are parameters so that the compiler may repack them."""

    def __init__(self, weights: dict[str, Tensor]) -> None:
        super().__init__()
        self.weights = nn.ParameterDict({name.replace(".", "/"): one for name, one in weights.items()})
        self.layers: dict[str, list[Any]] = {}
        for name, parameter in sorted(self.weights.items(), reverse=True):  # the weight before the bias
            self.layers.setdefault(name.rpartition("/")[0], []).append(parameter)

    def convolve(self, name: str, x: Tensor, stride: int = 1) -> Tensor:
        weight, bias = self.layers[name.replace(".", "/")]
        return functional.conv2d(x, weight, bias, stride, weight.shape[-1] // 2)

    def resnet(self, x: Tensor) -> Tensor:
        x = functional.max_pool2d(self.convolve("conv1", x, 2).relu_(), 3, 2, 1)
        for block, stride in resnet_blocks():
            shortcut = self.convolve(f"{block}.downsample.0", x, stride) if stride > 1 else x
            x = (
                self.convolve(f"{block}.conv2", self.convolve(f"{block}.conv1", x, stride).relu_())
                .add_(shortcut)
                .relu_()
            )
        return functional.linear(x.mean((2, 3)), *self.layers["fc"])

    def gpt2(self, token: Tensor, position: Tensor, places: Tensor, caches: list[Tensor]) -> Tensor:
        layers, linear, norm = self.layers, _linear, functional.layer_norm
        x, seen = layers["wte"][0][token] + layers["wpe"][0][position], (places <= position)[None]
        for index, cache in enumerate(caches):
            packed = linear(norm(x, x.shape[1:], *layers[f"h/{index}/ln_1"]), *layers[f"h/{index}/attn/c_attn"])
            packed = packed.view(3, 1, cache.shape[2], 1, -1)
            cache.index_copy_(3, position, packed[1:])
            mixed = functional.scaled_dot_product_attention(packed[0], cache[0], cache[1], seen)
            x = x + linear(mixed.reshape(x.shape), *layers[f"h/{index}/attn/c_proj"])
            hidden = linear(norm(x, x.shape[1:], *layers[f"h/{index}/ln_2"]), *layers[f"h/{index}/mlp/c_fc"])
            x = x + linear(functional.gelu(hidden, approximate="tanh"), *layers[f"h/{index}/mlp/c_proj"])
        return linear(norm(x, x.shape[1:], *layers["ln_f"]), *layers["head"])


class Library:
    def __init__(self, runner: Runner, device: str) -> None:
        self.compiled, self.onednn, self.device = runner.compiled, runner.variant == "onednn", device
        torch.backends.cudnn.allow_tf32 = False  # so that a GPU computes in f32 for every library
        self.importing = importing("torch")
        self.wait: Callable[[Any], object] = id if device == "cpu" else lambda _: torch.cuda.synchronize()

    def compile(self, function: Any, **options: Any) -> Any:
        if not self.compiled:
            return function
        torch.compiler.reset()
        return torch.compile(function, dynamic=False, options={"triton.cudagraphs": self.device == "cuda", **options})

    def step(self, arrays: Arrays, model: str, **sizes: Any) -> Work:
        data, labels = self._tensor(arrays.pop("data")), self._tensor(arrays.pop("labels"))
        if model == "Lstm":  # its kernel wants time first
            data, labels = data.transpose(0, 1).contiguous(), labels.T
        network = self._loaded(globals()[model](**sizes), arrays)
        return self._stepping(network, torch.optim.Adam(network.parameters(), lr=1e-3, fused=True), data, labels)

    def train(self, arrays: Arrays, precision: str = "", **settings: Any) -> Work:
        network = build(onednn=self.onednn, **settings).to(self.device)
        optimizer = torch.optim.AdamW(network.parameters(), lr=RATE, fused=True)
        forward = torch.autocast(self.device, torch.bfloat16)(network.forward) if precision else network
        return self._stepping(forward, optimizer, self._tensor(arrays["data"]), self._tensor(arrays["labels"]))

    def infer(self, arrays: Arrays, **settings: Any) -> Work:
        torch.set_grad_enabled(False)
        network, data = deployed(build(**settings), self.onednn).to(self.device), self._tensor(arrays["data"])
        forward = self.compile(network, freezing=True)
        return Work(lambda: forward(data), _read, self.wait)

    def _stepping(self, network: Any, optimizer: Any, data: Tensor, labels: Tensor) -> Work:
        torch.set_grad_enabled(True)
        labels = labels.flatten()

        @self.compile
        def loss_of(data: Tensor, labels: Tensor) -> Any:
            return functional.cross_entropy(network(data).flatten(0, -2).float(), labels)

        def step() -> Any:
            optimizer.zero_grad()
            loss = loss_of(data, labels)
            loss.backward()
            optimizer.step()
            return loss

        return Work(step, _read, self.wait)

    def resnet(self, arrays: Arrays, width: int) -> Work:
        torch.set_grad_enabled(False)
        images = self._tensor(arrays.pop("data"))
        network = Inference({name: self._tensor(arrays.pop(name)) for name in list(folded(arrays))})
        classify = self.compile(network.resnet, freezing=True)
        return Work(lambda: classify(images), _read, self.wait)

    def gpt2(self, arrays: Arrays, context: int, width: int, heads: int, layers: int, **_: int) -> Work:
        torch.set_grad_enabled(False)
        weights = {name: self._tensor(arrays.pop(name)) for name in list(arrays)}
        weights["head.weight"] = weights["wte.weight"]
        for name, weight in weights.items():
            if weight.ndim == 2 and not name.startswith(("wte", "wpe")) and self.device == "cpu":
                # For one row at a time, oneDNN is twice as fast as MKL. The compiler refuses its tensors.
                weights[name] = weight.T.contiguous().T if self.compiled else weight.to_mkldnn()
        network = Inference(weights)
        caches = [torch.zeros(2, 1, heads, context, width // heads, device=self.device) for _ in range(layers)]
        token, places = torch.zeros(1, dtype=torch.int64, device=self.device), torch.arange(context, device=self.device)
        decode, positions = self.compile(network.gpt2, freezing=True), cycle(places[:, None].clone())

        def following() -> Any:
            nonlocal token
            logits = decode(token, next(positions), places, caches)
            token = logits.argmax(-1)
            return logits

        return Work(following, _read, self.wait)

    def expression(self, arrays: Arrays, spelling: Spelling, gradient: bool) -> Work:
        torch.set_grad_enabled(gradient)
        inputs = [_from_numpy(arrays.pop(name)).to(self.device, copy=True) for name in spelling.inputs]
        layer, function = spelling.layer("pytorch", nn).train(gradient), spelling.function("pytorch", _NAMES)
        layer.to(self.device).load_state_dict({name: torch.from_numpy(one) for name, one in arrays.items()}, False)
        if not gradient:
            value = self.compile(function)
            return Work(lambda: value(layer, *inputs), _read, self.wait)

        sample = function(layer, *inputs)
        weights = torch.from_numpy(loss_weights(sample.shape)).to(sample) if sample.ndim else None
        wanted = [x.requires_grad_() for x in inputs if x.is_floating_point()] + list(map(layer.get_parameter, arrays))
        loss_of = self.compile(function if weights is None else lambda *given: (function(*given) * weights).sum())

        def value_and_gradient() -> Any:
            loss = loss_of(layer, *inputs)
            return loss, torch.autograd.grad(loss, wanted)

        return Work(value_and_gradient, _read, self.wait)

    def _tensor(self, array: Array) -> Tensor:
        layout = torch.channels_last if array.ndim == 4 else torch.preserve_format
        return torch.from_numpy(array).to(self.device, memory_format=layout, copy=True)

    def _loaded(self, network: Any, weights: Arrays) -> Any:
        network.load_state_dict({name: torch.from_numpy(weights.pop(name)) for name in list(weights)})
        return network.to(self.device, memory_format=torch.channels_last)


def _read(result: Any) -> list[Array]:
    return [(one.float() if one.dtype == torch.bfloat16 else one).numpy(force=True) for one in leaves(result)]
