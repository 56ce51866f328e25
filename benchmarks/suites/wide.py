"""The wide table: the catalogue at tiny and large sizes, and part of it on awkward inputs."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..row import Array, Row
from .catalogue import FAMILIES
from .expressions import Draw, Expression, uniform

TINY = {"n": 4, "m": 5, "k": 4, "batch": 2, "c": 2, "side": 6, "time": 3, "w": 4, "small": 3, "many": 2}
LARGE = {
    "n": 1024,
    "m": 1024,
    "k": 256,
    "batch": 8,
    "c": 32,
    "side": 48,
    "time": 64,
    "w": 128,
    "small": 16,
    "many": 512,
}
ODD = {"n": 1021, "m": 1031, "k": 251, "batch": 7, "c": 29, "side": 47, "time": 61, "w": 118, "small": 13, "many": 509}

# Those that also run on awkward inputs: one or two of each way to walk through memory.
_VARIED = (
    "exp log tanh gelu add add.row where sum sum.0 sum.all max var argmax softmax cumsum concat pad sort getitem.rows "
    "gather matmul matmul.vector matmul.batch solve cholesky rfft cross_entropy Linear Conv2d MaxPool2d BatchNorm2d "
    "LayerNorm attention"
)
_ON_INTEGERS = "add mul floordiv mod lt abs maximum where sum sum.0 max argmax cumsum sort concat gather"
_RANDOM = {"dropout", "sample_bernoulli", "sample_gamma", "sample_beta", "sample_poisson"}  # whose results cannot agree


def _inputs(sizes: dict[str, int], dtype: Any) -> dict[str, Draw]:
    n, m, k, batch, c, side, time, w, small, many = sizes.values()

    def numbers(*shape: int, low: float = -2, high: float = 2) -> Draw:
        if dtype is np.int32:
            return lambda rng: rng.integers(int(500 * low), int(500 * high), shape, dtype)
        return uniform(*shape, low=low, high=high, dtype=dtype)

    def near_identity(*shape: int) -> Draw:
        return lambda rng: numbers(*shape)(rng) * (0.2 * shape[-1] ** -0.5) + np.eye(*shape[-2:], dtype=dtype)

    def definite(rng: np.random.Generator) -> Array:
        """With one eigenvalue well above the others, so that its vector is the same in every library."""
        return near_identity(k, k)(rng) + 3 / k

    return {
        "x": numbers(n, m),
        "y": numbers(n, m),
        "positive": numbers(n, m, low=0.5),
        "near_one": numbers(n, m, low=0.99, high=1.01),
        "chances": numbers(n, m, low=0.1, high=0.9),
        "vector": numbers(m),
        "knots": lambda rng: np.sort(numbers(m)(rng)),
        "triples": numbers(n * m // 4, 3),
        "z": lambda rng: numbers(n, m)(rng) + 1j * numbers(n, m)(rng),
        "mask": lambda rng: rng.integers(2, size=(n, m), dtype=bool),
        "rows": lambda rng: rng.integers(n, size=n),
        "labels": lambda rng: rng.integers(m, size=n),
        "columns": lambda rng: rng.integers(m, size=(n, m)),
        "square": near_identity(k, k),
        "definite": definite,
        "tall": near_identity(k, k // 2),
        "other": numbers(k, k),
        "stack": near_identity(many, small, small),
        "signals": numbers(batch, c, side * side),
        "images": numbers(batch, c, side, side),
        "volumes": numbers(batch, c, 4, side // 2, side // 2),
        "tokens": numbers(batch, time, w),
        "letters": lambda rng: rng.integers(1, w, size=(batch, time // 3)),
        "bags": lambda rng: rng.integers(w, size=(n, small)),
        "offsets": lambda rng: np.sort(np.append(0, rng.integers(n * small, size=n - 1))),
        "points": numbers(batch, side, side, 2, low=-1.1, high=1.1),
        "heads": numbers(batch, 4, 2 * time, w // 2),
    }


def _permuted(expression: Expression) -> Expression:
    """With its main input read through a transpose; the large sizes leave its shape as it was."""

    def swap(text: str | None) -> Any:
        return text and re.sub(r"(?<![\w.])(x|positive|square|stack|images)\b", r"\1.mT", text)

    texts = {field: swap(getattr(expression, field)) for field in ("text", "torch", "jax", "numpy")}
    return replace(expression, **texts)


def _rows(variant: str, sizes: dict[str, int], dtype: Any, names: str = "") -> Iterator[Row]:
    inputs = _inputs(sizes, dtype)
    for family, expressions in FAMILIES.items():
        for plain in (one for one in expressions if not names or one.name in names.split()):
            expression = _permuted(plain) if variant == "permuted" else plain
            if (variant == "permuted" and expression == plain) or (dtype is np.float64 and plain.layer):
                continue
            for gradient in (False, True)[: 1 + (expression.differentiable and dtype is not np.int32)]:
                yield expression.row(
                    f"wide/{variant}/{family}.{expression.name}{'-gradient' * gradient}",
                    inputs,
                    sizes,
                    gradient=gradient,
                    runners=("jit", "eager", "torch", "jax", "numpy"),
                    targets={"jit": 0.8, "eager": 2 if gradient and sizes is TINY else 0.8},
                    tolerance=1e9 if expression.name in _RANDOM else 2e-3,
                    seconds=0.004 if sizes is TINY else 0.015,
                )


def rows() -> list[Row]:
    return [
        *_rows("tiny", TINY, np.float32),
        *_rows("large", LARGE, np.float32),
        *_rows("odd", ODD, np.float32, _VARIED),
        *_rows("permuted", LARGE, np.float32, _VARIED),
        *_rows("f64", LARGE, np.float64, _VARIED),
        *_rows("i32", LARGE, np.int32, _ON_INTEGERS),
    ]
