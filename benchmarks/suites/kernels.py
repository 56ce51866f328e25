"""Reductions, fused rows, matrix products and tiny gradients."""

from itertools import combinations
from math import prod

from ml_dtypes import bfloat16

from ..row import Row
from .expressions import Draw, Expression, uniform

# Ranks 1 to 4 at 16M elements, each with long axes and with short inner ones.
_REDUCED_SHAPES = [
    (1 << 24,),
    (4096, 4096),
    (5592405, 3),
    (256, 256, 256),
    (2048, 2048, 4),
    (64, 64, 64, 64),
    (1024, 1365, 4, 3),
]
_UNCOMPILED = ("jit", "eager", "torch", "jax", "numpy")  # `torch.compile` takes seconds for each row


def _joined(numbers: tuple[int, ...], by: str = "x") -> str:
    return by.join(map(str, numbers))


def reductions() -> list[Row]:
    return [
        Expression(name, f"x.{name}({axes})").row(
            f"reduce/{name}-{_joined(shape)}-over-{_joined(axes, '')}",
            {"x": uniform(*shape)},
            runners=_UNCOMPILED,
            bytes=4 * (prod(shape) + prod(shape) // prod(shape[axis] for axis in axes)),
            targets={"jit": 0.9},
            tolerance=1e-2,  # NumPy adds millions of terms in single precision
            seconds=0.02,
        )
        for shape in _REDUCED_SHAPES
        for count in range(1, len(shape) + 1)
        for axes in combinations(range(len(shape)), count)
        for name in ("sum", "mean")
    ]


def fused() -> list[Row]:
    mean_of_f = "(x * x).mean(1).exp().mean()", "lib.exp((x * x).mean(1)).mean()"
    norm = "nn.standardize(x, epsilon=1e-5) * layer['weight'] + layer['bias']"
    cases = [
        (Expression("mean-of-f", "x.mean(1, f=lib.square).exp().mean()", *mean_of_f), (64, 512, 512), 3),
        (Expression("softmax", "x.softmax(-1)", jax="nn.softmax(x)"), (4096, 1024), 1.5),
        (Expression("layer-norm", "layer(x)", jax=norm, layer="nn.LayerNorm(1024)"), (4096, 1024), 1.5),
    ]
    return [
        expression.row(
            f"fused/{expression.name}-{_joined(shape)}-gradient",
            {"x": uniform(*shape)},
            gradient=True,
            bytes=4 * prod(shape) * (2 if len(shape) == 3 else 3),
            targets={"jit": target},
            seconds=0.5,
        )
        for expression, shape, target in cases
    ]


def products() -> list[Row]:
    return [
        Expression("matmul", "x @ y").row(
            f"matmul/{size}",
            dict.fromkeys("xy", uniform(size, size)),
            runners=_UNCOMPILED,  # compiled, PyTorch makes the same library call
            flops=2 * size**3,
            targets={"jit": 0.95},
            seconds=0.3,
        )
        for size in (512, 1024, 2048, 4096)
    ] + [
        Expression("matmul", "x @ y").row(
            f"matmul/bf16-{size}",
            dict.fromkeys("xy", _in_bf16(uniform(size, size))),
            runners=("jit", "eager", "torch", "jax"),
            targets={"jit": 1.0},
            tolerance=1e-2,
            seconds=0.3,
        )
        for size in (512, 1024, 2048)
    ]


def _in_bf16(draw: Draw) -> Draw:
    return lambda rng: draw(rng).astype(bfloat16)


def tiny_gradients() -> list[Row]:
    inputs = {"x": uniform(2, 3), "y": uniform(2, 3), "w": uniform(3, 4), "b": uniform(4)}
    cases = [
        (Expression("mean-exp-mean", "x.mean(0).exp().mean()"), 3),
        (Expression("arithmetic", "((x * y + x) / (y * y + 1)).sum()"), 2),
        (Expression("dense", "(x @ w + b).tanh().sum()"), 2),
        (Expression("softmax", "(x.softmax(-1) * y).sum()"), 2),
        (Expression("slices", "(x[0] * y[1]).sum() + x[:, 1:].sum()"), 2),
        (Expression("mse", "nn.mse_loss(x.relu(), y)"), 2),
    ]
    return [
        expression.row(
            f"tiny/{expression.name}-gradient",
            inputs,
            gradient=True,
            runners=("eager", "torch"),
            targets={"eager": target},
            seconds=0.2,
        )
        for expression, target in cases
    ]
