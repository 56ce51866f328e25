"""Time our ONNX files beside PyTorch's of the same weights, in ONNX Runtime, at other sizes than the examples'.

It downloads ResNet-18, all-MiniLM-L6-v2 and DistilGPT2. Both libraries get the same dynamic axes.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

import shapetensor as st
from examples import resnet
from examples.gpt2 import generate, model as gpt2

from .libraries import bert
from .libraries.engines import in_onnxruntime
from .report import duration, table
from .row import Array
from .suites.models import below, normal

MINILM, GPT2 = "sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilgpt2"


class Height(st.Dim): ...


class Width(st.Dim): ...


def _resnet() -> Any:
    st.load(resnet.download(), into=(model := resnet.ResNet18()))
    return model


def _lstm() -> Any:
    st.seed(0)
    return st.nn.Sequential(st.nn.LSTM(128, 256, num_layers=2), lambda pair: pair[0])


def _their_resnet(ours: Any) -> Any:
    from .libraries.pytorch_networks import build

    return _filled(build("resnet", classes=1000, depths=(2, 2, 2, 2)), ours)


def _their_minilm(_: Any) -> Any:
    from transformers import AutoModel

    def encode(self: Any, tokens: Any) -> Any:
        real = (tokens != 0)[..., None]
        return (self.model(tokens, attention_mask=real[..., 0]).last_hidden_state * real).sum(1) / real.sum(1)

    return _called(encode, AutoModel.from_pretrained(MINILM))


def _their_gpt2(_: Any) -> Any:
    from transformers import GPT2LMHeadModel

    return _called(lambda self, x: self.model(x, use_cache=False).logits, GPT2LMHeadModel.from_pretrained(GPT2))


def _their_lstm(ours: Any) -> Any:
    from torch import nn

    return _called(lambda self, x: self.model(x)[0], _filled(nn.LSTM(128, 256, 2, batch_first=True), ours))


def _called(formula: Callable[..., Any], model: Any) -> Any:
    from .libraries.pytorch_networks import Block

    return Block(formula, model=model)


def _filled(theirs: Any, ours: Any) -> Any:
    """Both list their weights in one order."""
    import torch

    for own, given in ((theirs.parameters(), ours.parameters()), (theirs.buffers(), ours.buffers())):
        sources = [one for one in given.values() if one.ndim]
        for target, source in zip([one for one in own if one.ndim], sources, strict=True):
            target.data = torch.tensor(source.numpy())
    return theirs


class Model(NamedTuple):
    """`axes` are the input's names and fixed sizes. The first of the `shapes` is the example's."""

    ours: Callable[[], Any]
    theirs: Callable[[Any], Any]
    axes: tuple[Any, ...]
    shapes: list[tuple[int, ...]]
    vocabulary: int = 0

    def inputs(self) -> list[Array]:
        """Where there are several sentences, the last is half padding."""
        rng = np.random.default_rng(0)
        found = [(below(self.vocabulary, *shape) if self.vocabulary else normal(*shape))(rng) for shape in self.shapes]
        for tokens in found if self.vocabulary else ():
            tokens[1:][-1:, tokens.shape[1] // 2 :] = 0
        return found


_TEXT = gpt2.Batch, gpt2.Time
MODELS = {
    "resnet18": Model(
        _resnet, _their_resnet, (resnet.Batch, 3, Height, Width), [(2, 3, 96, 128), (1, 3, 224, 224), (8, 3, 161, 190)]
    ),
    "minilm": Model(
        lambda: bert.pretrained(generate.download(MINILM)), _their_minilm, _TEXT, [(2, 8), (1, 19), (8, 128)], 30522
    ),
    "distilgpt2": Model(
        lambda: gpt2.pretrained(generate.download(GPT2)), _their_gpt2, _TEXT, [(2, 8), (1, 19), (2, 256)], 50257
    ),
    "lstm": Model(_lstm, _their_lstm, (*_TEXT, 128), [(2, 8, 128), (1, 50, 128), (32, 200, 128)]),
}


def _export(model: Model, ours: Path, theirs: Path) -> None:
    import torch

    network, example = model.ours(), model.inputs()[0]
    st.export(lambda data: network(data), ours, st.Cpu().tensor(example, model.axes))
    dynamic = {position: axis.__name__ for position, axis in enumerate(model.axes) if isinstance(axis, type)}
    arguments = _called(lambda self, x: self.model(x), model.theirs(network)).eval(), (torch.from_numpy(example),)
    torch.onnx.export(*arguments, theirs, input_names=["data"], dynamic_shapes=((dynamic,),), verbose=False)


def _seconds(run: Callable[[Array], Any], data: Array) -> float:
    start = perf_counter()
    run(data)
    return perf_counter() - start


def _lines(name: str, folder: Path, seconds: float) -> list[list[str]]:
    paths = [folder / f"{name}-{library}.onnx" for library in ("ours", "pytorch")]
    if not all(path.exists() for path in paths):
        _export(MODELS[name], *paths)
    # Threads that spin after one session's run would slow the other's.
    runs, lines = [in_onnxruntime(path, "f32", {"session.force_spinning_stop": "1"}) for path in paths], []
    for data in MODELS[name].inputs()[1:]:
        ours, theirs = (run(data)[0] for run in runs)
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * max(abs(theirs).max(), 1))
        pairs, end = list[list[float]](), perf_counter() + seconds
        while not pairs or perf_counter() < end:
            pairs.append([_seconds(run, data) for run in runs])
        times = list(map(median, zip(*pairs)))
        lines.append([name, "×".join(map(str, data.shape)), *map(duration, times), f"{times[0] / times[1]:.2f}"])
    return lines


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.exporting", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--folder", type=Path, help="where the files are kept, and found again")
    parser.add_argument("--seconds", type=float, default=3, help="of runs in turn for each row, whose median counts")
    options = parser.parse_args()
    with TemporaryDirectory() as temporary:
        found = [_lines(name, options.folder or Path(temporary), options.seconds) for name in options.models]
    print(table([["Model", "Input", "Our file", "PyTorch's file", "Ratio"], *(line for one in found for line in one)]))


if __name__ == "__main__":
    main()
