"""Element-wise functions and softmax as layers."""

from typing import Any, Generic, Literal, TypeAlias

from ..dtypes import f32
from ..primitives.layout import reshape
from ..shapes.dims import Axis
from ..shapes.rules.layers import glu, slopes
from ..shapes.rules.reductions import along
from ..tensor.declaration import Settings, layer
from ..tensor.operations import activations, elementwise, softmax
from ..tensor.scripts import scripted
from ..tensor.state import Param
from ..tensor.tensor import Tensor, result
from .arguments import count_of, float_values
from .linear import along_axis
from .module import Module
from .parameters import fill, new_parameter
from .variables import D, E, Element, F, InexactElement, NumberElement, RealElement, S, T

Approximation: TypeAlias = Literal["none", "tanh"]


class ReLU(Module):
    """max(x, 0)."""

    def forward(self, x: Tensor[S, RealElement, D, T]) -> Tensor[S, RealElement, D, T]:
        return elementwise.relu(x)


class Sigmoid(Module):
    """1 / (1 + exp(-x))."""

    def forward(self, x: Tensor[S, F, D, T]) -> Tensor[S, F, D, T]:
        return elementwise.sigmoid(x)


class Tanh(Module):
    """The hyperbolic tangent."""

    def forward(self, x: Tensor[S, InexactElement, D, T]) -> Tensor[S, InexactElement, D, T]:
        return elementwise.tanh(x)


class SiLU(Module):
    """x * sigmoid(x)."""

    def forward(self, x: Tensor[S, F, D, T]) -> Tensor[S, F, D, T]:
        return activations.silu(x)


class Softplus(Module):
    """log(1 + exp(x))."""

    def forward(self, x: Tensor[S, F, D, T]) -> Tensor[S, F, D, T]:
        return activations.softplus(x)


class ReLU6(Module):
    """x held between 0 and 6."""

    def forward(self, x: Tensor[S, F, D, T]) -> Tensor[S, F, D, T]:
        return activations.relu6(x)


class Hardsigmoid(Module):
    """relu6(x + 3) / 6."""

    def forward(self, x: Tensor[S, F, D, T]) -> Tensor[S, F, D, T]:
        return activations.hardsigmoid(x)


class Hardswish(Module):
    """x * hardsigmoid(x)."""

    def forward(self, x: Tensor[S, F, D, T]) -> Tensor[S, F, D, T]:
        return activations.hardswish(x)


class Mish(Module):
    """x * tanh(softplus(x))."""

    def forward(self, x: Tensor[S, F, D, T]) -> Tensor[S, F, D, T]:
        return activations.mish(x)


class SELU(Module):
    """1.0507 * elu(x, 1.6733)."""

    def forward(self, x: Tensor[S, F, D, T]) -> Tensor[S, F, D, T]:
        return activations.selu(x)


class Sin(Module):
    """The sine."""

    def forward(self, x: Tensor[S, InexactElement, D, T]) -> Tensor[S, InexactElement, D, T]:
        return elementwise.sin(x)


class Cos(Module):
    """The cosine."""

    def forward(self, x: Tensor[S, InexactElement, D, T]) -> Tensor[S, InexactElement, D, T]:
        return elementwise.cos(x)


class Exp(Module):
    """e to the power x."""

    def forward(self, x: Tensor[S, InexactElement, D, T]) -> Tensor[S, InexactElement, D, T]:
        return elementwise.exp(x)


class Log(Module):
    """The natural logarithm."""

    def forward(self, x: Tensor[S, InexactElement, D, T]) -> Tensor[S, InexactElement, D, T]:
        return elementwise.log(x)


class Sqrt(Module):
    """The square root."""

    def forward(self, x: Tensor[S, InexactElement, D, T]) -> Tensor[S, InexactElement, D, T]:
        return elementwise.sqrt(x)


class Square(Module):
    """x * x."""

    def forward(self, x: Tensor[S, NumberElement, D, T]) -> Tensor[S, NumberElement, D, T]:
        return elementwise.square(x)


class Abs(Module):
    """The absolute value."""

    def forward(self, x: Tensor[S, RealElement, D, T]) -> Tensor[S, RealElement, D, T]:
        return elementwise.abs_(x)


class Identity(Module):
    """Its input."""

    def forward(self, x: Tensor[S, Element, D, T]) -> Tensor[S, Element, D, T]:
        return x


class GELU(Module):
    """x times the standard normal distribution function of x, or its `"tanh"` approximation."""

    def __init__(self, approximate: Approximation = "none") -> None:
        self.approximate: Approximation = approximate

    def forward(self, x: Tensor[S, F, D, T]) -> Tensor[S, F, D, T]:
        return activations.gelu(x, self.approximate)


class ELU(Module):
    """x above 0, and `alpha` * (exp(x) - 1) elsewhere."""

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha: float = alpha

    def forward(self, x: Tensor[S, F, D, T]) -> Tensor[S, F, D, T]:
        return activations.elu(x, self.alpha)


class LeakyReLU(Module):
    """x above 0, and `negative_slope` * x elsewhere."""

    def __init__(self, negative_slope: float = 0.01) -> None:
        self.negative_slope: float = negative_slope

    def forward(self, x: Tensor[S, F, D, T]) -> Tensor[S, F, D, T]:
        return activations.leaky_relu(x, self.negative_slope)


@layer(along)
class Softmax(Module, Generic[Settings]):
    """exp(x) over its sum along an axis."""

    def __init__(self, axis: Axis = -1) -> None:
        self.axis: Axis = axis

    def forward(self, x: Tensor[S, F, D, T]) -> Tensor[S, F, D, T]:
        return softmax.softmax(x, self.axis)


@layer(along)
class LogSoftmax(Module, Generic[Settings]):
    """The logarithm of `Softmax`, without its underflow."""

    def __init__(self, axis: Axis = -1) -> None:
        self.axis: Axis = axis

    def forward(self, x: Tensor[S, F, D, T]) -> Tensor[S, F, D, T]:
        return softmax.log_softmax(x, self.axis)


@layer(glu)
class GLU(Module, Generic[Settings]):
    """The first half of an axis, times the sigmoid of its second half."""

    def __init__(self, axis: Axis = -1) -> None:
        self.axis: Axis = axis

    def forward(self, x: Tensor[Any, F, D, T]) -> Tensor[Any, F, D, T]:
        return activations.glu(x, self.axis)


@layer(slopes)
class PReLU(Module, Generic[E, Settings]):
    """`LeakyReLU` with a learnt slope: one in all, or one for each channel on axis 1."""

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        *,
        dtype: type[E] = f32,  # type: ignore[assignment]
    ) -> None:
        self.num_parameters, self.init = count_of("num_parameters", num_parameters), init
        self.weight: Param[tuple[int], E] = new_parameter((self.num_parameters,), dtype, init)

    def reset_parameters(self) -> None:
        fill(self.init, self.weight)

    @scripted
    def forward(self, x: Tensor[S, E, D, T]) -> Tensor[S, E, D, T]:
        value, slope = float_values("PReLU", x, self.weight)
        slopes(x.shape, self.num_parameters)
        slope = reshape(slope, ()) if self.num_parameters == 1 else along_axis(slope, 1, x.ndim)
        return result(activations.leaky_rectify(value, slope), x.shape, x)
