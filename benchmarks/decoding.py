"""Time the Llama example's decoding, in turns with llama.cpp if its llama-bench and the model as GGUF files are given.

Both read a prompt of `fill` tokens and are then timed on those that follow. Ours also picks each token, and has the
largest cache that the model takes. llama.cpp counts with the better of its two kinds of attention.
"""

import argparse
import json
import subprocess
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np

from examples.llama.generate import Generator
from examples.llama.model import download
from examples.llama.options import MODEL, WEIGHTS, load
from shapetensor.devices.cpu.runtime.threads import thread_count

from .limits import measure_limits
from .report import table


def _bandwidth() -> float:
    return measure_limits("cpu").bytes


def _ours(generator: Generator[Any], prompt: list[int], count: int) -> float:
    next(tokens := generator.generate(prompt))
    start = perf_counter()
    return len(list(islice(tokens, count))) / (perf_counter() - start)


def _theirs(program: Path, model: Path, fill: int, count: int) -> float:
    settings = {"-m": model, "-p": 0, "-n": count, "-d": fill, "-t": thread_count(), "-r": 1, "-o": "json"}
    command = [str(program), *(str(word) for pair in settings.items() for word in pair)]
    runs = (json.loads(subprocess.check_output([*command, "-fa", flash]))[0] for flash in "01")
    return max(float(run["avg_ts"]) for run in runs)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.decoding", description=__doc__)
    parser.add_argument("--model", default=MODEL, help="a folder, or a name on the Hugging Face hub")
    parser.add_argument("--weights", nargs="+", choices=WEIGHTS, default=list(WEIGHTS))
    parser.add_argument("--llama-bench", type=Path)
    parser.add_argument("--gguf", nargs="+", type=Path, default=[], help="for each of the weights: F32, BF16 or Q8_0")
    parser.add_argument("--fill", nargs="+", type=int, default=[16, 1024])
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=3, help="of which the median counts")
    options = parser.parse_args()
    if len(options.gguf) != (len(options.weights) if options.llama_bench else 0):
        parser.error("--llama-bench goes with a --gguf file for each of the --weights")
    lines = [["Weights", "Fill", "Tokens a second", "llama.cpp", "Ratio", "GB/s of weights", "Of the bandwidth"]]
    for number, weights in enumerate(options.weights):
        model = load(download(options.model), weights)
        size = sum(one.numpy().nbytes for one in (model.parameters() | model.buffers()).values())
        generator = Generator(model, model.config.context)
        for fill in options.fill:
            prompt = np.random.default_rng(0).integers(model.config.vocabulary, size=fill).tolist()
            # On a shared machine the bandwidth changes from second to second, so it too takes its turns.
            runs: list[Callable[[], float]] = [_bandwidth, partial(_ours, generator, prompt, options.tokens)]
            if options.llama_bench:
                runs.append(partial(_theirs, options.llama_bench, options.gguf[number], fill, options.tokens))
            _ours(generator, prompt, 2)  # which compiles
            bandwidth, ours, *theirs = map(median, zip(*([run() for run in runs] for _ in range(options.rounds))))
            beside = [f"{theirs[0]:.0f}", f"{ours / theirs[0]:.2f}"] if theirs else ["", ""]
            lines.append(
                [
                    weights,
                    str(fill),
                    f"{ours:.0f}",
                    *beside,
                    f"{ours * size / 1e9:.0f}",
                    f"{ours * size / bandwidth:.0%}",
                ]
            )
    print(table(lines))


if __name__ == "__main__":
    main()
