"""What is timed: a row declares work without importing a library, and a library turns it into `Work`."""

import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, Any]
Arrays: TypeAlias = dict[str, Array]


class Runner(NamedTuple):
    """A module of `libraries`, whether it compiles the work, and which of its ways it takes."""

    library: str
    compiled: bool
    variant: str = ""


RUNNERS = {
    "jit": Runner("ours", True),
    "eager": Runner("ours", False),
    "torch": Runner("pytorch", False),
    "compile": Runner("pytorch", True),
    "onednn": Runner("pytorch", False, "onednn"),
    "onednn-compile": Runner("pytorch", True, "onednn"),
    "jax": Runner("xla", True),
    "onnxruntime": Runner("engines", True, "onnxruntime"),
    "openvino": Runner("engines", True, "openvino"),
    "numpy": Runner("arrays", False),
}
# The peers that each of our runners is held against. PyTorch with `Linear` sent through oneDNN has its own column.
RIVALS = {"jit": ("torch", "compile", "jax", "onnxruntime", "openvino", "numpy"), "eager": ("torch",)}
ONEDNN = "onednn", "onednn-compile"


@dataclass(frozen=True)
class Row:
    """Each library has a function called `builder`, which gets `draw`'s arrays and the `settings`.

    `flops` and `bytes` are the least that one call must compute and move. `targets` are the ratios that our
    runners should reach. The results of the first `checked` calls must agree between runners. An `alone` row
    gets a process to itself, so that its first call and peak memory owe nothing to other rows.
    """

    name: str
    builder: str
    draw: Callable[[np.random.Generator], Arrays]
    settings: dict[str, Any] = field(default_factory=dict)
    runners: tuple[str, ...] = ("jit", "eager", "torch", "compile", "jax")
    flops: float = 0
    bytes: float = 0
    targets: dict[str, float] = field(default_factory=dict)
    checked: int = 1
    tolerance: float = 1e-3
    alone: bool = False
    busy: bool = False  # another process spins on one of the cores
    reference: str = ""  # the row that our costs are shown as multiples of
    seconds: float = 1.0  # of timing, for each runner

    @property
    def suite(self) -> str:
        return self.name.rpartition("/")[0]

    def arrays(self) -> Arrays:
        return self.draw(np.random.default_rng(0))


class Work(NamedTuple):
    """`call()` is timed. `wait(result)` ends a run of calls, and `read(result)` gives its arrays."""

    call: Callable[[], Any]
    read: Callable[[Any], list[Array]]
    wait: Callable[[Any], object] = id


def importing(module: str) -> Callable[[Arrays], Work]:
    """The builder of a row that starts an interpreter and imports this module."""
    command = [sys.executable, "-c", f"import {module}"]
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # an installed package has its bytecode
    return lambda _: Work(lambda: subprocess.check_call(command, env=environment), lambda _: [])


def leaves(result: Any) -> list[Any]:
    """The tensors in nested tuples and lists."""
    return [one for part in result for one in leaves(part)] if isinstance(result, (tuple, list)) else [result]
