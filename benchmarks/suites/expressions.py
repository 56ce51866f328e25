"""Rows that are one Python expression, which each library evaluates with its own meaning of a few names.

`lib` is shapetensor, torch, jax.numpy or numpy; `linalg` and `fft` are its submodules; `nn` holds its functional
layers; and `layer` is a module that was built beforehand. In JAX, `layer` is a dict of that module's weights.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ..row import RUNNERS, Array, Arrays, Row
from .weights import draw_weights

Draw: TypeAlias = Callable[[np.random.Generator], Array]

_ONLY_IN_JAX = re.compile(r"\b(nn|lax|jax|at|layer)\b")


@dataclass(frozen=True)
class Expression:
    """`text` serves every library that has no text of its own, and JAX's serves NumPy where it can.

    An empty text leaves that library out. `layer` builds the module, out of shapetensor's or torch's `nn`.
    """

    name: str
    text: str
    torch: str | None = None
    jax: str | None = None
    numpy: str | None = None
    layer: str = ""
    torch_layer: str | None = None
    differentiable: bool = True

    def texts(self) -> dict[str, str]:
        """By module of `libraries`."""
        jax = self.text if self.jax is None else self.jax
        numpy = ("" if _ONLY_IN_JAX.search(jax) else jax) if self.numpy is None else self.numpy
        return {
            "ours": self.text,
            "pytorch": self.text if self.torch is None else self.torch,
            "xla": jax,
            "arrays": numpy,
        }

    def row(
        self,
        name: str,
        inputs: Mapping[str, Draw],
        sizes: Mapping[str, int] | None = None,
        *,
        gradient: bool = False,
        runners: tuple[str, ...] = (*Row.runners, "numpy"),
        **details: Any,
    ) -> Row:
        """The expression of those `inputs` that it names.

        With `gradient`, the work is the value of `(expression * weights).sum()`, or of the expression itself if it
        is a scalar, and its gradient in every float input and every parameter.
        """
        used = [one for one in inputs if re.search(rf"(?<![\w.]){one}\b", self.text)]
        texts = self.texts() | ({"arrays": ""} if gradient else {})

        def draw(rng: np.random.Generator) -> Arrays:
            return {one: inputs[one](rng) for one in used} | _weights_of(self.layer, sizes or {}, rng)

        layers = {"ours": self.layer, "pytorch": self.torch_layer or self.layer}
        settings = {"spelling": Spelling(texts, layers, used, dict(sizes or {})), "gradient": gradient}
        runners = tuple(runner for runner in runners if texts[RUNNERS[runner].library])
        return Row(name, "expression", draw, settings, runners, **details)


@dataclass(frozen=True)
class Spelling:
    """What a library needs to make a function of an expression. The texts are the literals of these suites."""

    texts: dict[str, str]
    layers: dict[str, str]
    inputs: list[str]
    sizes: dict[str, int]

    def function(self, library: str, names: dict[str, Any]) -> Any:
        """A function of `layer` and the inputs."""
        return eval(f"lambda layer, {', '.join(self.inputs)}: {self.texts[library]}", names | self.sizes)

    def layer(self, library: str, nn: Any) -> Any:
        return eval(self.layers[library] or "nn.Identity()", {"nn": nn, **self.sizes})


def _weights_of(layer: str, sizes: Mapping[str, int], rng: np.random.Generator) -> Arrays:
    if not layer:
        return {}
    from shapetensor import nn

    parameters = eval(layer, {"nn": nn, **sizes}).parameters()
    return draw_weights(rng, {name: parameter.sizes for name, parameter in parameters.items()})


def loss_weights(shape: tuple[int, ...]) -> Array:
    """Positive, so that the loss does not cancel, and not constant, so that no compiler simplifies it away."""
    return np.random.default_rng(1).random(tuple(map(int, shape)), np.float32) + 0.5


def uniform(*shape: int, low: float = -2, high: float = 2, dtype: Any = np.float32) -> Draw:
    def draw(rng: np.random.Generator) -> Array:
        array: Array = np.asarray(rng.random(shape, dtype))
        array *= high - low
        array += low
        return array

    return draw
