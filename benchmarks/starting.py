"""Time the first training step of deep networks in a new process, from an empty cache and from a warm one.

In brackets is the time with the making of the model and the optimizer, some of whose work waits for the first step.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np

from .report import duration, table

ROWS = "resnet18", "mobilenet-v2", "u-net", "llama", "eager-cnn"
# The library comes from the checkout that is timed, and the networks from this one.
_CHILD = (
    "import sys; sys.path.insert(0, sys.argv[1]); import shapetensor; del sys.path[0]; "
    "from benchmarks.starting import first_step; print(first_step(sys.argv[2]))"
)


def first_step(row: str) -> list[float]:
    """The seconds that the first step takes, the same from the making of the model on, and its loss."""
    import shapetensor as st

    from .libraries.our_networks import build, training_step
    from .libraries.ours import Cnn

    rng = np.random.default_rng(0)
    images, tokens = rng.standard_normal((16, 3, 64, 64), np.float32), rng.integers(2048, size=(4, 129))
    channels = 16, 32, 64, 128, 256
    llama = {"classes": 2048, "tokens": 128, "depth": 8, "width": 256, "heads": 8, "groups": 2, "hidden": 688}
    rows: dict[str, Any] = {
        "resnet18": (lambda: build("resnet", classes=1000, depths=(2, 2, 2, 2)), images, rng.integers(1000, size=16)),
        "mobilenet-v2": (lambda: build("mobilenet_v2", classes=1000), images, rng.integers(1000, size=16)),
        "u-net": (lambda: build("unet", classes=4, channels=channels), images[:4], rng.integers(4, size=(4, 64, 64))),
        "llama": (lambda: build("llama", **llama), tokens[:, :-1], tokens[:, 1:]),
        "eager-cnn": (lambda: Cnn((3, 32, 64), 64 * 16 * 16), images, rng.integers(10, size=16)),
    }
    make, *arrays = rows[row]
    data, labels = map(st.Cpu().tensor, arrays)
    st.seed(0)
    start = perf_counter()
    step = training_step(model := make(), st.optim.AdamW(model))
    made = perf_counter()
    loss = (step if row.startswith("eager") else st.jit(step))(data, labels).item()
    return [perf_counter() - made, perf_counter() - start, loss]


def _in_a_process(row: str, checkout: Path, cache: str) -> list[float]:
    command, environment = [sys.executable, "-c", _CHILD, str(checkout), row], os.environ | {"SHAPETENSOR_CACHE": cache}
    found: list[float] = json.loads(subprocess.check_output(command, env=environment))
    return found


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.starting", description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--against", type=Path, help="another checkout of shapetensor, timed without a cache")
    parser.add_argument("--rounds", type=int, default=3, help="of which the median counts")
    options = parser.parse_args()
    lines = [["First step", "Other checkout", "Empty cache", "Warm cache"]]
    for row in options.rows:
        others, colds, warms = list[list[float]](), list[list[float]](), list[list[float]]()
        for _ in range(max(options.rounds, 1)):
            others += [_in_a_process(row, options.against, "")] if options.against else []
            with TemporaryDirectory() as cache:
                for found in (colds, warms):
                    found.append(_in_a_process(row, Path(__file__).parents[1], cache))
        if len({loss for *_, loss in colds + warms}) > 1:
            raise SystemExit(f"{row}: the cache changed the loss")
        middle = (np.median(found, axis=0) if found else None for found in (others, colds, warms))
        lines.append([row, *("" if one is None else f"{duration(one[0])} ({duration(one[1])})" for one in middle)])
    print(table(lines))


if __name__ == "__main__":
    main()
