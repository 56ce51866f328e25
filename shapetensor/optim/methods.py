"""The optimizers, with PyTorch's formulas and defaults."""

from math import inf, log

from ..nn.arguments import in_range
from ..primitives import elementwise as op
from ..primitives.values import Value
from .optimizer import F64, Optimizer


def _decayed(weight: Value, gradient: Value, decay: float, lr: Value, decoupled: bool) -> tuple[Value, Value]:
    """The weight and its gradient after weight decay, which either shrinks the first or adds to the second."""
    if not decay:
        return weight, gradient
    return (weight * (1 - lr * decay), gradient) if decoupled else (weight, gradient + weight * decay)


class SGD(Optimizer):
    """Gradient descent: v = momentum * v + g, then w -= lr * v, or lr * (g + momentum * v) with `nesterov`.

    `model` is a module or any container of parameters, and so is `no_decay`, which weight decay leaves out.
    Decay is added to the gradient, unless `decoupled_weight_decay` has it shrink the weight directly.

    >>> weight = nn.Param(dev.tensor([2.0]))
    >>> optim.SGD([weight], lr=0.25).update(weight.trace().square().sum().backward())
    >>> weight.tolist()
    [1.0]
    """

    def __init__(
        self,
        model: object,
        lr: float = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        *,
        decoupled_weight_decay: bool = False,
        no_decay: object = (),
        skip_nonfinite: bool = False,
    ) -> None:
        super().__init__(model, lr, weight_decay, no_decay, ["momentum_buffer"] if momentum else [], skip_nonfinite)
        self.momentum = in_range("momentum", momentum)
        self.dampening = in_range("dampening", dampening, 0, 1, closed=True)
        if nesterov and (dampening or not momentum):
            raise ValueError("nesterov needs momentum, and no dampening")
        self.nesterov, self.decoupled_weight_decay = nesterov, decoupled_weight_decay

    def _shared(self, lr: Value, steps: Value) -> tuple[Value, ...]:
        return (lr, 1 - op.cast(steps > 1, F64) * self.dampening) if self.dampening else (lr,)

    def _step(self, weight: Value, gradient: Value, state: dict[str, Value], decay: float, *shared: Value) -> Value:
        lr = shared[0]
        weight, gradient = _decayed(weight, gradient, decay, lr, self.decoupled_weight_decay)
        if self.momentum:
            damped = gradient * shared[1] if self.dampening else gradient
            velocity = state["momentum_buffer"] = _momentum_buffer(state) * self.momentum + damped
            gradient = gradient + velocity * self.momentum if self.nesterov else velocity
        return weight - lr * gradient


def _momentum_buffer(state: dict[str, Value]) -> Value:
    if "momentum_buffer" not in state:
        raise ValueError("this optimizer was made without momentum, and has no state for it: make a new one")
    return state["momentum_buffer"]


class Adam(Optimizer):
    """Steps by the running mean of the gradient over the root of that of its square, both bias-corrected.

    `model` is a module or any container of parameters, and so is `no_decay`, which weight decay leaves out.
    Decay is added to the gradient; `AdamW` shrinks the weight directly.
    """

    _decoupled = False

    def __init__(
        self,
        model: object,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        *,
        no_decay: object = (),
        skip_nonfinite: bool = False,
    ) -> None:
        state = ["exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * amsgrad]
        super().__init__(model, lr, weight_decay, no_decay, state, skip_nonfinite)
        first, second = betas
        self.betas = in_range("betas[0]", first, 0, 1), in_range("betas[1]", second, 0, 1)
        self.eps = in_range("eps", eps)

    def _shared(self, lr: Value, steps: Value) -> tuple[Value, ...]:
        count = op.cast(steps, F64)
        first, second = (1 - op.exp(count * (log(beta) if beta else -inf)) for beta in self.betas)
        return lr, lr / first, 1 / op.sqrt(second)

    def _step(self, weight: Value, gradient: Value, state: dict[str, Value], decay: float, *shared: Value) -> Value:
        (lr, step_size, correction), (first, second) = shared, self.betas
        weight, gradient = _decayed(weight, gradient, decay, lr, self._decoupled)
        mean = state["exp_avg"] = state["exp_avg"] * first + gradient * (1 - first)
        square = state["exp_avg_sq"] = state["exp_avg_sq"] * second + gradient * (1 - second) * gradient
        if "max_exp_avg_sq" in state:
            square = state["max_exp_avg_sq"] = op.maximum(state["max_exp_avg_sq"], square)
        return weight - step_size * mean / (op.sqrt(square) * correction + self.eps)


class AdamW(Adam):
    """`Adam` that multiplies each weight by 1 - lr * weight_decay before its step."""

    _decoupled = True

    def __init__(
        self,
        model: object,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        no_decay: object = (),
        skip_nonfinite: bool = False,
    ) -> None:
        super().__init__(model, lr, betas, eps, weight_decay, amsgrad, no_decay=no_decay, skip_nonfinite=skip_nonfinite)


class RMSprop(Optimizer):
    """Steps by the gradient over the root of its running mean square, or of its variance if `centered`."""

    def __init__(
        self,
        model: object,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
        centered: bool = False,
        *,
        decoupled_weight_decay: bool = False,
        no_decay: object = (),
        skip_nonfinite: bool = False,
    ) -> None:
        state = ["square_avg", *["grad_avg"] * centered, *["momentum_buffer"] * bool(momentum)]
        super().__init__(model, lr, weight_decay, no_decay, state, skip_nonfinite)
        self.alpha, self.eps = in_range("alpha", alpha, 0, 1, closed=True), in_range("eps", eps)
        self.momentum, self.decoupled_weight_decay = in_range("momentum", momentum), decoupled_weight_decay

    def _step(self, weight: Value, gradient: Value, state: dict[str, Value], decay: float, *shared: Value) -> Value:
        (lr,), alpha = shared, self.alpha
        weight, gradient = _decayed(weight, gradient, decay, lr, self.decoupled_weight_decay)
        square = state["square_avg"] = state["square_avg"] * alpha + gradient * (1 - alpha) * gradient
        if "grad_avg" in state:
            mean = state["grad_avg"] = state["grad_avg"] * alpha + gradient * (1 - alpha)
            square = op.maximum(square - mean * mean, op.scalar(0, square))  # rounding can take it below zero
        step = gradient / (op.sqrt(square) + self.eps)
        if self.momentum:
            step = state["momentum_buffer"] = _momentum_buffer(state) * self.momentum + step
        return weight - lr * step
