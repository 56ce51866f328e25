"""Seeded weights, under PyTorch's names and in its layouts."""

from math import prod
from typing import TypeAlias

import numpy as np

from ..row import Array, Arrays

Shapes: TypeAlias = dict[str, tuple[int, ...]]


def layer(name: str, outputs: int, *inputs: int) -> Shapes:
    """A linear layer or a convolution, or with no `inputs` a norm."""
    return {f"{name}.weight": (outputs, *inputs), f"{name}.bias": (outputs,)}


def draw_weights(rng: np.random.Generator, shapes: Shapes) -> Arrays:
    return {name: _draw(rng, name, shape) for name, shape in shapes.items()}


def named_weight(name: str, shape: tuple[int, ...]) -> Array:
    """A weight that depends only on its name, and so not on the order in which a library lists them."""
    return _draw(np.random.default_rng(list(name.encode())), name, shape)


def _draw(rng: np.random.Generator, name: str, shape: tuple[int, ...]) -> Array:
    """Matrices within 1/√fan-in of 0, scales and variances near 1, and other vectors near 0."""
    noise = rng.random(shape, np.float32) * 2 - 1
    if len(shape) > 1:
        return noise * float(prod(shape[1:]) ** -0.5)
    return noise * 0.1 + name.endswith(("weight", "running_var"))


def count(shapes: Shapes) -> int:
    return sum(map(prod, shapes.values()))
