"""Learning-rate schedules. Each is a formula in the number of steps, so it runs under `jit` and resumes exactly."""

from collections.abc import Callable, Iterable
from math import inf, pi
from typing import Any, Literal

from ..dtypes import f64, i64
from ..nn.arguments import count_of, in_range
from ..primitives import elementwise as op
from ..primitives.quiet import quiet
from ..primitives.values import Value
from ..shapes.options import one_of
from ..tensor.containers import Holder
from ..tensor.device import Cpu
from ..tensor.state import Buffer, write
from ..tensor.tensor import AnyTensor, Tensor
from .optimizer import F64, Optimizer, scalar_of


class Schedule(Holder):
    """Sets an optimizer's `lr` when it is made and at each `step()`, starting from the `lr` that it found.

    With `warmup=n`, the first n steps climb in a line to that rate, and the schedule proper starts after them.
    """

    __slots__ = ("_optimizer",)  # outside `vars`, so that it is not saved with the schedule

    def __init__(self, optimizer: Optimizer, warmup: int = 0) -> None:
        self._optimizer = optimizer
        self.warmup = count_of("warmup", warmup, 0)
        self.base_lr: Buffer[Any, Any, Any] = Buffer(Cpu().tensor(optimizer.lr, dtype=f64))
        self.steps: Buffer[Any, Any, Any] = Buffer(Cpu().zeros((), dtype=i64))
        self._move_to(self.steps.read())

    def step(self) -> None:
        """Move on by one step, after the optimizer's `update`."""
        self._move_to(self.steps.read() + 1)

    def _rate(self, base: Value, count: Value) -> Value:
        """The rate `count` steps after the warm-up. All three are f64 values."""
        raise NotImplementedError

    @quiet
    def _move_to(self, steps: Value) -> None:
        base, count = self.base_lr.read(), op.cast(steps, F64)
        rate = self._rate(base, op.maximum(count - self.warmup, op.scalar(0, count)))
        if self.warmup:
            rate = op.where(count < self.warmup, rate * ((count + 1) / self.warmup), rate)
        write([(self.steps, steps), (self._optimizer._lr, rate)])


def _progress(count: Value, total: float) -> Value:
    return op.minimum(count / total, op.scalar(1, count))


def _eased(start: Value | float, end: Value | float, progress: Value) -> Value:
    return end + (start - end) * (1 + op.cos(progress * pi)) * 0.5


class StepLR(Schedule):
    """Multiplies the rate by `gamma` every `step_size` steps.

    >>> optimizer = optim.SGD(nn.Linear(2, 2), lr=1.0)
    >>> schedule = optim.StepLR(optimizer, 1, gamma=0.5)
    >>> schedule.step(); schedule.step(); optimizer.lr
    0.25
    """

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, *, warmup: int = 0) -> None:
        self.step_size, self.gamma = count_of("step_size", step_size), in_range("gamma", gamma)
        super().__init__(optimizer, warmup)

    def _rate(self, base: Value, count: Value) -> Value:
        return base * op.power(op.scalar(self.gamma, count), op.floor(count / self.step_size))


class MultiStepLR(Schedule):
    """Multiplies the rate by `gamma` at each of the `milestones`."""

    def __init__(self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, *, warmup: int = 0) -> None:
        self.milestones = tuple(count_of("a milestone", milestone, 0) for milestone in milestones)
        self.gamma = in_range("gamma", gamma)
        super().__init__(optimizer, warmup)

    def _rate(self, base: Value, count: Value) -> Value:
        for milestone in self.milestones:
            base = op.where(count < milestone, base, base * self.gamma)
        return base


class ExponentialLR(StepLR):
    """Multiplies the rate by `gamma` at every step."""

    def __init__(self, optimizer: Optimizer, gamma: float, *, warmup: int = 0) -> None:
        super().__init__(optimizer, 1, gamma, warmup=warmup)


class LinearLR(Schedule):
    """Takes the rate in a line from `start_factor` to `end_factor` times itself, in `total_iters` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        *,
        warmup: int = 0,
    ) -> None:
        self.start_factor, self.end_factor = in_range("start_factor", start_factor), in_range("end_factor", end_factor)
        self.total_iters = count_of("total_iters", total_iters)
        super().__init__(optimizer, warmup)

    def _rate(self, base: Value, count: Value) -> Value:
        return base * (self.start_factor + (self.end_factor - self.start_factor) * _progress(count, self.total_iters))


class CosineAnnealingLR(Schedule):
    """Takes the rate down half a cosine to `eta_min` in `T_max` steps, and leaves it there."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, *, warmup: int = 0) -> None:
        self.T_max, self.eta_min = count_of("T_max", T_max), in_range("eta_min", eta_min)
        super().__init__(optimizer, warmup)

    def _rate(self, base: Value, count: Value) -> Value:
        return _eased(base, self.eta_min, _progress(count, self.T_max))


class OneCycleLR(Schedule):
    """Rises from `max_lr / div_factor` to `max_lr`, then falls to `final_div_factor` below the start, by cosines.

    It changes no momentum.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float,
        total_steps: int,
        *,
        pct_start: float = 0.3,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
    ) -> None:
        self.max_lr, self.total_steps = in_range("max_lr", max_lr), count_of("total_steps", total_steps)
        self.pct_start, self.div_factor = in_range("pct_start", pct_start, 0, 1), in_range("div_factor", div_factor, 1)
        self.final_div_factor = in_range("final_div_factor", final_div_factor, 1)
        super().__init__(optimizer)

    def _rate(self, base: Value, count: Value) -> Value:
        peak, first = self.pct_start * self.total_steps - 1, self.max_lr / self.div_factor
        falling = _eased(
            self.max_lr, first / self.final_div_factor, _progress(count - peak, self.total_steps - 1 - peak)
        )
        return op.where(count < peak, _eased(first, self.max_lr, count / peak), falling)


class LambdaLR(Schedule):
    """Scales the rate by `lr_lambda(steps)`, which is given a rank-0 `f64` tensor so that it works under `jit`."""

    def __init__(
        self, optimizer: Optimizer, lr_lambda: Callable[[Tensor[tuple[()], f64]], AnyTensor | float], *, warmup: int = 0
    ) -> None:
        self.lr_lambda = lr_lambda
        super().__init__(optimizer, warmup)

    def _rate(self, base: Value, count: Value) -> Value:
        return base * scalar_of("the result of lr_lambda", self.lr_lambda(Tensor(count, (), Cpu())))


class ReduceLROnPlateau(Holder):
    """Multiplies the rate by `factor` once a metric has gone more than `patience` steps without a new best.

    A new best must be better by the share `threshold`.
    """

    __slots__ = ("_optimizer",)

    def __init__(
        self,
        optimizer: Optimizer,
        mode: Literal["min", "max"] = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        *,
        min_lr: float = 0.0,
    ) -> None:
        one_of("mode", mode, "min", "max")
        self._optimizer, self.mode = optimizer, mode
        self.factor, self.patience = in_range("factor", factor, 0, 1), count_of("patience", patience, 0)
        self.threshold, self.min_lr = in_range("threshold", threshold, 0, 1), in_range("min_lr", min_lr)
        self.best: Buffer[Any, Any, Any] = Buffer(Cpu().tensor(inf if mode == "min" else -inf, dtype=f64))
        self.bad_steps: Buffer[Any, Any, Any] = Buffer(Cpu().zeros((), dtype=i64))

    @quiet
    def step(self, metric: AnyTensor | float) -> None:
        """Take note of the latest value of the metric."""
        latest, best, lr = scalar_of("a metric", metric), self.best.read(), self._optimizer._lr.read()
        gain = best - latest if self.mode == "min" else latest - best
        improved = (gain > abs(best) * self.threshold) | (gain == inf)
        bad_steps = op.where(improved, 0, self.bad_steps.read() + 1)
        stalled = bad_steps > self.patience
        lower = op.minimum(lr, op.maximum(lr * self.factor, op.scalar(self.min_lr, lr)))
        write(
            [
                (self.best, op.where(improved, latest, best)),
                (self.bad_steps, op.where(stalled, 0, bad_steps)),
                (self._optimizer._lr, op.where(stalled, lower, lr)),
            ]
        )
