"""Time jitted functions on sizes that vary, each part in a new process with an empty cache.

"start" serves 50 requests with all-MiniLM-L6-v2, which it downloads, beside eager PyTorch. "requests" and "training"
compare the first call at a shape with later ones, and those with a program for that shape alone. "memory" goes
through 5,000 shapes.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np

from .report import duration, table
from .row import Array

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
PARTS = "start", "requests", "training", "memory"
_CHILD = "import json; from benchmarks import serving; print(json.dumps(serving.{}({})))"
_WARMING, _COMPARED = 12, 8  # calls


def _folder() -> Path:
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(MODEL, allow_patterns=["config.json", "model.safetensors"]))


def _requests(count: int, seed: int, vocabulary: int = 30522) -> list[Array]:
    """Batches of 1 to 8 sentences, padded with zeros to a length of 8 to 160."""
    rng, found = np.random.default_rng(seed), []
    for batch, longest in rng.integers((1, 8), (9, 161), (count, 2)):
        lengths = [longest, *rng.integers(longest // 2, longest, batch - 1)]
        found.append(rng.integers(1, vocabulary, (batch, longest)) * (np.arange(longest) < np.c_[lengths]))
    return found


def _seconds(function: Callable[..., Any], *arguments: Any) -> float:
    start = perf_counter()
    function(*arguments)
    return perf_counter() - start


def _served(encode: Callable[[Array], Array], seed: int) -> dict[str, Any]:
    requests, vectors = _requests(50, seed), list[Array]()
    first, again = (_seconds(vectors.extend, map(encode, requests)) for _ in range(2))
    return {"first": first, "again": again, "vectors": np.concatenate(vectors[:50]).tolist()}


def start_ours(seed: int) -> dict[str, Any]:
    import shapetensor as st

    from .libraries.bert import pretrained

    model = st.jit(pretrained(_folder()))
    return _served(lambda tokens: model(st.Cpu().tensor(tokens)).numpy(), seed)


def start_torch(seed: int) -> dict[str, Any]:
    import torch
    from transformers import AutoModel

    model = AutoModel.from_pretrained(_folder()).eval()

    @torch.inference_mode()
    def encode(tokens: Array) -> Any:
        real = torch.from_numpy(tokens != 0)
        states = model(torch.from_numpy(tokens), attention_mask=real).last_hidden_state
        return ((states * real[..., None]).sum(1) / real.sum(1, keepdim=True)).numpy()

    return _served(encode, seed)


def _compared(function: Callable[[Any], Any], seed: int, vocabulary: int) -> dict[str, Any]:
    """After a few calls: what a new shape costs more than a known one, and each run over an exact program's."""
    import shapetensor as st

    batches = {tokens.shape: st.Cpu().tensor(tokens) for tokens in _requests(50, seed, vocabulary)}
    general, extras, ratios = st.jit(function), [], []
    for number, tokens in enumerate(batches.values()):
        first = _seconds(general, tokens)
        if number >= _WARMING:
            extras.append(first - _seconds(general, tokens))
    for tokens in list(batches.values())[-_COMPARED:]:
        exact = st.jit(function)
        pairs = [[_seconds(one, tokens) for one in (general, exact)] for _ in range(6)]
        ratios.append(np.divide(*np.min(pairs, axis=0)))
    return {"extras": extras, "ratios": ratios}


def _step(depth: int, width: int, vocabulary: int) -> Callable[[Any], Any]:
    """AdamW on a Llama's next tokens."""
    import shapetensor as st

    from .libraries.our_networks import build, training_step

    sizes = {"depth": depth, "width": width, "heads": 4, "groups": 2, "hidden": 3 * width}
    step = training_step(model := build("llama", classes=vocabulary, tokens=160, **sizes), st.optim.AdamW(model))
    return lambda tokens: step(tokens[:, :-1], tokens[:, 1:])


def requests(seed: int) -> dict[str, Any]:
    from .libraries.bert import pretrained

    return _compared(pretrained(_folder()).forward, seed, 30522)


def training(seed: int) -> dict[str, Any]:
    return _compared(_step(4, 256, 2048), seed, 2048)


def memory(seed: int) -> list[int]:
    """The resident bytes after each thousand shapes of a small model's training step."""
    import shapetensor as st

    step, rng, found = st.jit(_step(1, 16, 32)), np.random.default_rng(seed), []
    for places in rng.permutation(5000).reshape(5, -1):
        for place in places.tolist():
            step(st.Cpu().tensor(rng.integers(32, size=(1 + place // 100, 3 + place % 100))))
        found.append(1024 * int(re.findall(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[0]))
    return found


def _in_a_process(name: str, seed: int) -> Any:
    with TemporaryDirectory() as cache:
        environment = os.environ | {"SHAPETENSOR_CACHE": cache, "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
        return json.loads(subprocess.check_output([sys.executable, "-c", _CHILD.format(name, seed)], env=environment))


def _lines(part: str, seed: int) -> Sequence[Sequence[str]]:
    if part == "start":
        found = {"jit": _in_a_process("start_ours", seed), "Eager PyTorch": _in_a_process("start_torch", seed)}
        np.testing.assert_allclose(found["jit"]["vectors"], found["Eager PyTorch"]["vectors"], atol=1e-4)
        times = [[name, duration(one["first"]), duration(one["again"])] for name, one in found.items()]
        return [["MiniLM, 50 requests", "From a cold start", "Again"], *times]
    if part == "memory":
        sizes = [f"{size / 2**20:.0f} MiB" for size in _in_a_process(part, seed)]
        return [["Shapes", *(f"{count},000" for count in range(1, 6))], ["Resident memory", *sizes]]
    extras, ratios = _in_a_process(part, seed).values()
    return [
        ["MiniLM" if part == "requests" else "Llama's training step", "Typical", "Worst"],
        ["A new shape, over a known one", *(f"{one(extras) * 1e3:+.1f} ms" for one in (median, max))],
        ["A run, over an exact program's", *(f"{one(ratios):.2f}x" for one in (geometric_mean, max))],
    ]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.serving", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seed", type=int, default=0, help="of the shapes")
    options = parser.parse_args()
    for part in options.parts:
        print(table(_lines(part, options.seed)), flush=True)


if __name__ == "__main__":
    main()
