"""shapetensor, through its public API."""

from collections.abc import Callable
from itertools import compress, cycle, pairwise
from types import SimpleNamespace
from typing import Any

import shapetensor as st
from examples.gpt2 import model as gpt
from examples.resnet import Batch, ResNet18
from shapetensor import nn, optim

from ..row import Array, Arrays, Runner, Work, importing, leaves
from ..suites.expressions import Spelling, loss_weights
from ..suites.models import RATE
from ..suites.programs import FUNCTIONS
from ..suites.weights import named_weight
from .our_networks import build, training_step

_NAMES = {"lib": st, "linalg": st.linalg, "fft": st.fft, "nn": nn}


class Mlp(nn.Module):
    def __init__(self, widths: tuple[int, ...]) -> None:
        *self.layers, self.head = (nn.Linear(*pair) for pair in pairwise(widths))

    def forward(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x).relu()
        return self.head(x)


class Cnn(nn.Module):
    def __init__(self, channels: tuple[int, ...], features: int) -> None:
        self.layers = [nn.Conv2d(*pair, 3, padding=1) for pair in pairwise(channels)]
        self.pool, self.head = nn.MaxPool2d(2), nn.Linear(features, 10)

    def forward(self, x: Any) -> Any:
        for layer in self.layers:
            x = self.pool(layer(x).relu())
        return self.head(x.flatten(1))


class Transformer(nn.Module):
    def __init__(self, depth: int, width: int, heads: int) -> None:
        self.layers = [
            nn.TransformerEncoderLayer(width, heads, 4 * width, 0.0, "gelu", norm_first=True) for _ in range(depth)
        ]
        self.head = nn.Linear(width, 65)

    def forward(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return self.head(x)


class Lstm(nn.Module):
    def __init__(self, width: int) -> None:
        self.lstm, self.head = nn.LSTM(width, width), nn.Linear(width, 10)

    def forward(self, x: Any) -> Any:
        return self.head(self.lstm(x)[0])


class Library:
    def __init__(self, runner: Runner, device: str) -> None:
        self.compile: Callable[[Any], Any] = st.jit if runner.compiled else lambda function: function
        self.device: Any = getattr(st, device.capitalize())()
        self.importing = importing("shapetensor")
        self.wait: Callable[[Any], object] = id if device == "cpu" else lambda _: self.device.synchronize()

    def step(self, arrays: Arrays, model: str, **sizes: Any) -> Work:
        data, labels = self.device.tensor(arrays.pop("data")), self.device.tensor(arrays.pop("labels"))
        network = self._loaded(globals()[model](**sizes), arrays)
        step = self.compile(training_step(network, optim.Adam(network, lr=1e-3)))
        return Work(lambda: step(data, labels), _read, self.wait)

    def train(self, arrays: Arrays, precision: str = "", **settings: Any) -> Work:
        network, data = self._seeded(arrays["data"], precision, settings)
        step = self.compile(_in_precision(precision, training_step(network, optim.AdamW(network, lr=RATE))))
        labels = self.device.tensor(arrays["labels"])
        return Work(lambda: step(data, labels), _read, self.wait)

    def infer(self, arrays: Arrays, precision: str = "", **settings: Any) -> Work:
        network, data = self._seeded(arrays["data"], precision, settings)
        forward = self.compile(_in_precision(precision, network.forward))
        return Work(lambda: forward(data), _read, self.wait)

    def resnet(self, arrays: Arrays, width: int) -> Work:
        images = self.device.tensor(arrays.pop("data"), (Batch, 3, int, int))
        classify = self.compile(self._loaded(ResNet18(width), arrays).forward)
        return Work(lambda: classify(images), _read, self.wait)

    def gpt2(self, arrays: Arrays, **sizes: Any) -> Work:
        config = gpt.Config(**sizes)
        gpt.dev = self.device  # where the example makes its positions and caches
        network = self._loaded(gpt.Gpt2(config), arrays)
        caches = [gpt.Cache(config, 1, config.context) for _ in network.h]
        token, positions = self.device.tensor([[0]], (gpt.Batch, gpt.Time)), cycle(range(config.context))

        @self.compile
        def decode(token: Any, position: Any) -> Any:
            logits = network.step(token, position, caches)
            return logits.argmax(-1), logits

        def following() -> Any:
            nonlocal token
            token, logits = decode(token, self.device.tensor(next(positions)))
            return logits

        return Work(following, _read, self.wait)

    def program(self, arrays: Arrays, program: Callable[..., Any], **settings: Any) -> Work:
        lib = SimpleNamespace(
            **{name: getattr(st, name) for name in (*FUNCTIONS, "scan", "while_loop", "vmap", "grad", "jacobian")},
            **{name: getattr(st.Tensor, name) for name in ("roll", "logsumexp", "sigmoid", "relu")},
            repeat=st.scan,
            zeros=self.device.zeros,
            convolve=lambda x, kernel: nn.conv2d(x, kernel, padding=1),
            pool=nn.MaxPool2d(2),
            channel_means=lambda x: x.mean((1, 2)),
        )
        inputs = [self.device.tensor(array) for array in arrays.values()]
        function = self.compile(lambda *inputs: program(lib, *inputs, **settings))
        return Work(lambda: function(*inputs), _read, self.wait)

    def expression(self, arrays: Arrays, spelling: Spelling, gradient: bool) -> Work:
        inputs = [self.device.tensor(arrays.pop(name)) for name in spelling.inputs]
        layer, function = spelling.layer("ours", nn).to_device(self.device), spelling.function("ours", _NAMES)
        parameters = [layer.parameters()[name] for name in arrays]
        for parameter, array in zip(parameters, arrays.values()):
            parameter.assign(self.device.tensor(array))
        if not gradient:
            value = self.compile(function)
            return Work(lambda: value(layer, *inputs), _read, self.wait)

        is_float = [issubclass(one.dtype, st.Float) for one in inputs]
        sample = function(layer, *inputs)
        weights = self.device.tensor(loss_weights(sample.sizes), dtype=sample.dtype) if sample.ndim else None
        trace: Any = (lambda x: x.trace().trace(train=True)) if spelling.layers["ours"] else st.Tensor.trace

        @self.compile
        def value_and_gradient(weights: Any, *inputs: Any) -> Any:
            output = function(layer, *map(trace, inputs))
            loss = output if weights is None else (output * weights).sum()
            return loss.detach(), *map(loss.backward().get, [*compress(inputs, is_float), *parameters])

        return Work(lambda: value_and_gradient(weights, *inputs), _read, self.wait)

    def _loaded(self, network: Any, weights: Arrays) -> Any:
        for name, cell in (network.parameters() | network.buffers()).items():
            cell.assign(st.Cpu().tensor(weights.pop(name), cell.shape))
        return network.to_device(self.device)

    def _seeded(self, array: Array, precision: str, settings: dict[str, Any]) -> tuple[Any, Any]:
        """A shared network with its seeded weights, and its input."""
        network, data = build(**settings), self.device.tensor(array)
        statistics = {name: cell for name, cell in network.buffers().items() if "running" in name}
        for name, cell in (network.parameters() | statistics).items():
            cell.assign(st.Cpu().tensor(named_weight(name, cell.sizes), cell.shape))
        if precision == "weights":
            network.to_dtype(st.bf16)
            data = data.to_dtype(st.bf16) if data.dtype is st.f32 else data
        return network.to_device(self.device), data


def _in_precision(precision: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def rounded(*inputs: Any) -> Any:
        with st.matmul_precision(st.bf16):
            return function(*inputs)

    return rounded if precision == "products" else function


def _read(result: Any) -> list[Array]:
    return [one.numpy() for one in leaves(result)]
