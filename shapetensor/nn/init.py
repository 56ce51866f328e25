"""PyTorch's initialisers. Each gives a parameter or buffer new elements, and passes over a missing bias.

>>> layer = nn.Linear(4, 2)
>>> nn.init.orthogonal_(layer.weight, gain=3.0)
>>> round(layer.weight.square().sum().item())
18
"""

from collections.abc import Callable
from math import inf, prod, sqrt
from typing import Any, Literal, TypeAlias

from ..dtypes import f32, f64
from ..graph.tracer import CONTEXT
from ..linalg.decompositions import qr
from ..shapes.dims import ShapeError
from ..shapes.options import one_of
from ..shapes.sizes import show
from ..tensor.operations.arithmetic import where
from ..tensor.state import Cell
from ..tensor.tensor import AnyTensor
from .arguments import in_range

__all__ = [
    "constant_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "orthogonal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
]

Weight: TypeAlias = Cell[Any, Any, Any]
Mode: TypeAlias = Literal["fan_in", "fan_out"]
Nonlinearity: TypeAlias = Literal["linear", "sigmoid", "tanh", "relu", "leaky_relu"]


def constant_(tensor: Weight | None, val: float) -> None:
    """One number everywhere."""
    if tensor is not None:
        _set(tensor, lambda: tensor.device.full(tensor.sizes, val, dtype=tensor.dtype))


def uniform_(tensor: Weight | None, a: float = 0.0, b: float = 1.0) -> None:
    """Uniform between `a` and `b`."""
    width = in_range("b", b, in_range("a", a, -inf)) - a
    if tensor is not None:
        _set(tensor, lambda: tensor.device.sample_uniform(tensor.sizes, dtype=_wide(tensor)) * width + a)


def normal_(tensor: Weight | None, mean: float = 0.0, std: float = 1.0) -> None:
    """Normal, with this mean and standard deviation."""
    std = in_range("std", std)
    if tensor is not None:
        _set(tensor, lambda: tensor.device.sample_normal(tensor.sizes, dtype=_wide(tensor)) * std + mean)


def xavier_uniform_(tensor: Weight, gain: float = 1.0) -> None:
    """Uniform around 0, with the variance 2 * gain² / (fan-in + fan-out)."""
    _centred_uniform(tensor, _xavier_deviation(tensor, gain))


def xavier_normal_(tensor: Weight, gain: float = 1.0) -> None:
    """Normal, with the variance of `xavier_uniform_`."""
    normal_(tensor, std=_xavier_deviation(tensor, gain))


def kaiming_uniform_(
    tensor: Weight, a: float = 0.0, mode: Mode = "fan_in", nonlinearity: Nonlinearity = "leaky_relu"
) -> None:
    """Uniform around 0, with the variance gain² / fan. The gain suits the nonlinearity, whose slope below 0 is `a`."""
    _centred_uniform(tensor, _kaiming_deviation(tensor, a, mode, nonlinearity))


def kaiming_normal_(
    tensor: Weight, a: float = 0.0, mode: Mode = "fan_in", nonlinearity: Nonlinearity = "leaky_relu"
) -> None:
    """Normal, with the variance of `kaiming_uniform_`."""
    normal_(tensor, std=_kaiming_deviation(tensor, a, mode, nonlinearity))


def orthogonal_(tensor: Weight, gain: float = 1.0) -> None:
    """`gain` times a random matrix with orthonormal rows, or columns if those are fewer. Further axes are columns."""
    columns, rows = _fans(tensor)[0], tensor.sizes[0]
    basis, triangle = qr(tensor.device.sample_normal((max(rows, columns), min(rows, columns)), dtype=_wide(tensor)))
    basis = where(triangle.diagonal() < 0, -basis, basis) * gain  # LAPACK's signs are not uniformly random
    _set(tensor, lambda: basis.T if rows < columns else basis)


def _checked(tensor: Weight) -> Weight:
    if not isinstance(tensor, Cell):
        raise TypeError(f"nn.init sets an nn.Param or nn.Buffer, not {type(tensor).__name__}: tensors are immutable")
    return tensor


def _wide(tensor: Weight) -> Any:
    return f64 if tensor.dtype is f64 else f32


def _set(tensor: Weight, elements: Callable[[], AnyTensor]) -> None:
    """The generator moves on at once, but large work waits until the weight is read: a load may come first."""
    _checked(tensor)
    outer = CONTEXT.deferring
    try:
        CONTEXT.deferring = True
        new = elements().reshape(tensor.shape).to_dtype(tensor.dtype)
    finally:
        CONTEXT.deferring = outer
    tensor._postpone(new._value)


def _centred_uniform(tensor: Weight, deviation: float) -> None:
    uniform_(tensor, -sqrt(3) * deviation, sqrt(3) * deviation)


def _fans(tensor: Weight) -> tuple[int, int]:
    """The inputs that feed one output, and the outputs that one input feeds, for (out, in, *kernel)."""
    if _checked(tensor).ndim < 2:
        raise ShapeError(f"this initialiser needs a weight of at least two axes, not {show(tensor.shape)}")
    outputs, inputs, *kernel = tensor.sizes
    return inputs * prod(kernel), outputs * prod(kernel)


def _xavier_deviation(tensor: Weight, gain: float) -> float:
    return in_range("gain", gain) * sqrt(2 / max(sum(_fans(tensor)), 1))


def _kaiming_deviation(tensor: Weight, slope: float, mode: Mode, nonlinearity: Nonlinearity) -> float:
    fans = dict(zip(("fan_in", "fan_out"), _fans(tensor)))
    gains = {"linear": 1, "sigmoid": 1, "tanh": 5 / 3, "relu": sqrt(2), "leaky_relu": sqrt(2 / (1 + slope**2))}
    one_of("the mode", mode, *fans)
    one_of("the nonlinearity", nonlinearity, *gains)
    return gains[nonlinearity] / sqrt(max(fans[mode], 1))
