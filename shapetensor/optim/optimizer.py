"""What all optimizers share: finding parameters and their gradients, and keeping state."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import compress
from typing import Any, ClassVar, Protocol, TypeAlias

import numpy as np

from .. import dtypes
from ..autodiff.dependencies import VARIABLES, behind
from ..devices.runners import staged
from ..dtypes import COMPLEXES, HALVES, DtypeError, f64, i64
from ..graph.tracer import CONTEXT
from ..nn.arguments import in_range
from ..nn.parameters import cells_in, move_cells
from ..primitives import elementwise as op
from ..primitives.layout import narrow, reshape
from ..primitives.quiet import quiet
from ..primitives.reductions import reduce_max
from ..primitives.transfer import backend_of, moved
from ..primitives.values import NumpyDtype, Value, detached, double, hold
from ..shapes.dims import ShapeError
from ..shapes.sizes import difference, show
from ..tensor.containers import Holder, gathered, walk
from ..tensor.device import Cpu
from ..tensor.gradients import Gradients
from ..tensor.marks import varies
from ..tensor.state import Buffer, Cell, Param, StandIn, read_all, write
from ..tensor.tensor import AnyTensor, Scalar, TapeError, Tensor

F64 = f64.numpy
_NOT_DIFFERENTIABLE = (
    "an optimizer's step has no derivative, but {} on the argument of a grad in progress: "
    "write the step on tensors, as in w - lr * st.grad(loss)(w), or detach() that argument"
)


class _Dataclass(Protocol):
    __dataclass_fields__: ClassVar[dict[str, Any]]


Structured: TypeAlias = Holder | Mapping[Any, Any] | Sequence[Any] | _Dataclass | Param[Any, Any, Any]


class _Subject:
    """The model being optimized. It is no container, so that saving the optimizer leaves the model out."""

    def __init__(self, model: object) -> None:
        if isinstance(model, (list, tuple)) and any(isinstance(one, dict) and "params" in one for one in model):
            raise TypeError("an optimizer has no parameter groups: use no_decay=, or an optimizer for each group")
        self.model = model
        self.parameters: dict[str, Param[Any, Any, Any]] = cells_in(model, Param)
        self._dtypes = {path: parameter._stored.dtype for path, parameter in self.parameters.items()}
        if not self.parameters:
            raise ValueError(f"found no parameters in this {type(model).__name__}: pass a module, or a list of Params")
        if copies := [path for path, parameter in self.parameters.items() if type(parameter) is StandIn]:
            raise TapeError(
                f"{copies[0] or 'this'} came out of grad, vmap or tree.map, and cannot be stepped: "
                "copy.deepcopy() the model for one with parameters of its own"
            )

    def require_unchanged(self) -> None:
        """Raise if the model no longer has the parameters that it had."""
        before = {id(parameter): path for path, parameter in self.parameters.items()}
        now = {id(parameter): path for path, parameter in cells_in(self.model, Param).items()}
        if changed := sorted({{**before, **now}[key] for key in before.keys() ^ now.keys()}):
            raise RuntimeError(
                f"parameters were replaced, added or removed since the optimizer was made ({', '.join(changed)}): "
                "make a new one, or change values with assign()"
            )

    def require_same_dtype(self, path: str) -> None:
        """Raise if a parameter was converted, since its state was not."""
        if (now := self.parameters[path]._stored.dtype) != self._dtypes[path]:
            raise DtypeError(f"{path} became {dtypes.from_numpy(now)} after the optimizer was made: make a new one")


def wide_zeros(like: Cell) -> Buffer[Any, Any, Any]:
    """State for each element of a cell, in at least single precision."""
    stored = like.dtype.numpy
    return Buffer(like.device.zeros(like.shape, dtype=dtypes.from_numpy(op.F32 if stored in HALVES else stored)))


def rounded(exact: Value, dtype: NumpyDtype) -> tuple[Value, Value]:
    """An f32 value in half precision, and the remainder that this leaves. Keeping that lets small steps add up."""
    half = op.cast(exact, dtype)
    return half, op.where(op.is_finite(half), exact - op.widen(half), 0)


def scalar_of(name: str, number: AnyTensor | float) -> Value:
    """A number or a rank-0 tensor as an f64 constant."""
    if not isinstance(number, Tensor):
        return double(float(number))
    if number.shape:
        raise ShapeError(f"{name} is a number or a rank-0 tensor, not {show(number.shape)}")
    return op.cast(detached(number._value), F64)


class Optimizer(Holder):
    """The base of the optimizers. A subclass names its state and gives `_step`, the formula for one parameter,
    which may depend on its public attributes and on nothing else.

    `steps` counts each parameter's updates. With `skip_nonfinite`, an update in which any gradient holds a NaN or an
    infinity changes nothing but `skipped`, which counts those.
    """

    def __init__(
        self,
        model: object,
        lr: float,
        weight_decay: float,
        no_decay: object,
        state: Sequence[str],
        skip_nonfinite: bool = False,
    ) -> None:
        self._subject = _Subject(gathered(model))
        parameters = self._subject.parameters
        self.weight_decay = in_range("weight_decay", weight_decay)
        self._undecayed = _paths_of(gathered(no_decay), parameters)
        self._lr: Buffer[Any, Any, Any] = Buffer(Cpu().tensor(in_range("lr", lr), dtype=f64))
        self.steps: Buffer[Any, Any, Any] = Buffer(Cpu().zeros((len(parameters),), dtype=i64))
        self.skip_nonfinite = bool(skip_nonfinite)
        self.skipped: Buffer[tuple[()], i64, Any] = Buffer(Cpu().zeros((), dtype=i64))
        # Zeros take no memory until they are stepped, and with them all here a step under `jit` makes no state.
        self._state = {
            path: {name: wide_zeros(parameter) for name in [*state, *["remainder"] * (parameter.dtype.numpy in HALVES)]}
            for path, parameter in parameters.items()
        }

    @property
    def state(self) -> dict[str, dict[str, Buffer[Any, Any, Any]]]:
        """The buffers of each parameter that has been stepped, by its path. Under `jit` the rest show too, as zeros."""
        if CONTEXT.capture is not None:
            return self._state
        return dict(compress(self._state.items(), self.steps.tolist()))

    @property
    def lr(self) -> float:
        """The learning rate. Setting it, also under `jit`, compiles nothing again."""
        rate: Any = Scalar(self._lr.read(), (), self._lr.device)
        return rate if CONTEXT.capture is not None else float(rate)

    @lr.setter
    def lr(self, rate: float | AnyTensor) -> None:
        if isinstance(rate, Tensor) and varies(rate._value):
            raise TapeError(_NOT_DIFFERENTIABLE.format("this rate depends"))
        write([(self._lr, scalar_of("lr", rate if isinstance(rate, Tensor) else in_range("lr", rate)))])

    def _shared(self, lr: Value, steps: Value) -> tuple[Value, ...]:
        """The f64 numbers that `_step` needs, each a scalar or a vector with an element for each parameter."""
        return (lr,)

    def _step(self, weight: Value, gradient: Value, state: dict[str, Value], decay: float, *shared: Value) -> Value:
        """The new weight. The new state is put in `state`."""
        raise NotImplementedError

    @quiet
    def update(self, gradients: Gradients | Structured) -> None:
        """Step every parameter that has a gradient and is not frozen: all of them, or none if this raises.

        The gradients are what `backward()` returns, or in the model's structure, as `st.grad(f)(model)` returns them.
        """
        found = self._gradients(gradients if isinstance(gradients, Gradients) else self._by_path(gradients))
        cells: list[Cell] = [self.steps]
        layout, stepped = [], []
        for index, ((path, parameter), gradient) in enumerate(zip(self._subject.parameters.items(), found)):
            if gradient is not None:
                self._subject.require_same_dtype(path)
                state = self._state[path]
                move_cells(state.values(), parameter.device)
                cells += (parameter, *state.values())
                layout.append((index, 0.0 if path in self._undecayed else self.weight_decay, *state))
                stepped.append(gradient)
        cells += [self.skipped] * self.skip_nonfinite
        settings = [item for item in vars(self).items() if item[0] not in ("steps", "skipped") and item[0][0] != "_"]
        values = [self._lr.read(), *stepped, *read_all(cells)]
        write(zip(cells, staged(partial(self._updated, layout), (type(self), repr(settings), *layout), values)))

    def _updated(self, layout: list[tuple[Any, ...]], lr: Value, *values: Value) -> list[Value]:
        """The new step counts, each parameter's new weight and state, and perhaps the count of skipped steps.

        `layout` has each stepped parameter's index, decay and names of state. `values` are their gradients, and
        then the old values of what is returned.
        """
        old = iter(values[len(layout) :])
        increments = np.zeros(len(self._state), np.int64)
        increments[[entry[0] for entry in layout]] = 1
        new = [next(old) + increments]
        shared, converted = self._shared(lr, new[0]), dict[NumpyDtype, list[Value]]()
        for (index, decay, *names), gradient in zip(layout, map(op.widen, values)):
            stored, state = next(old), dict(zip(names, old))
            dtype = op.real_dtype(gradient.dtype)
            if dtype not in converted:
                converted[dtype] = [op.cast(number, dtype) for number in shared]
            numbers = [_element(number, index) for number in converted[dtype]]
            if stored.dtype in HALVES:
                exact = self._step(op.widen(stored) + state["remainder"], gradient, state, decay, *numbers)
                weight, state["remainder"] = rounded(exact, stored.dtype)
            elif stored.dtype in COMPLEXES:
                weight = self._step_parts(stored, gradient, state, decay, numbers)
            else:
                weight = self._step(stored, gradient, state, decay, *numbers)
            new += (weight, *state.values())
        return _unless_nonfinite(values[: len(layout)], values[len(layout) :], new) if self.skip_nonfinite else new

    def _step_parts(
        self, weight: Value, gradient: Value, state: dict[str, Value], decay: float, shared: list[Value]
    ) -> Value:
        """Step a complex parameter as two real ones."""
        weights, states = [], []
        for part in (op.real_part, op.imaginary_part):
            states.append({name: part(value) for name, value in state.items()})
            weights.append(self._step(part(weight), part(gradient), states[-1], decay, *shared))
        state.update({name: op.make_complex(states[0][name], states[1][name]) for name in state})
        return op.make_complex(*weights)

    def _by_path(self, structured: object) -> Gradients:
        """The tensors that stand at the parameters' paths, as their gradients."""
        tensors = {path: item for path, item in walk(structured) if isinstance(item, Tensor)}
        if not tensors or (isinstance(structured, Tensor) and type(structured) is not StandIn):
            raise TypeError(
                "update takes the Gradients that loss.backward() returns, or what st.grad(f)(model) does, "
                f"not {type(structured).__name__}"
            )
        self._subject.require_unchanged()
        found: dict[Any, Value] = {}
        for path, parameter in self._subject.parameters.items():
            if (gradient := tensors.get(path)) is None:
                raise TypeError(
                    f"update got no gradient for {path}: give them in the structure of the optimizer's model"
                )
            if gradient is parameter:
                raise TypeError(f"update got the parameter {path} itself, not its gradient")
            if reason := difference(parameter.shape, gradient.shape):
                raise ShapeError(f"update got {show(gradient.shape)} for {path} of {show(parameter.shape)}: {reason}")
            if gradient.dtype is not parameter.dtype:
                raise DtypeError(f"update got {gradient.dtype} for {path} of {parameter.dtype}: use to_dtype()")
            parameter.device.require_same(f"updating {path}", gradient.device)
            found[parameter._source] = gradient._value
        marks = [mark for mark in behind(found.values()) if isinstance(mark, str) or mark in VARIABLES]
        return Gradients._of(dict(zip(found, map(detached, found.values()))), marks)

    def _gradients(self, gradients: Gradients) -> list[Value | None]:
        """Each parameter's gradient, or None where it is to be left alone."""
        if VARIABLES and not VARIABLES.isdisjoint(gradients._dependencies()):
            raise TapeError(_NOT_DIFFERENTIABLE.format("these gradients depend"))
        for mark in gradients._marks:
            if isinstance(mark, str):
                raise TapeError(
                    f"these gradients came through a {mark} that was not training: "
                    "use x.trace(train=True), or freeze() it to keep it as in inference"
                )
        found = [
            None if parameter.frozen else gradients._find(parameter, path or "this parameter")
            for path, parameter in self._subject.parameters.items()
        ]
        count = sum([gradient is not None for gradient in found])
        if not count == len(found) == len(gradients._by_source):  # otherwise the parameters are surely the same
            self._subject.require_unchanged()
        if not count:
            raise TapeError("none of the optimizer's parameters has a gradient: are they frozen, or another model's?")
        return found

    def __repr__(self) -> str:
        settings = [
            f"{name}={value!r}"
            for name, value in vars(self).items()
            if not name.startswith("_") and isinstance(value, (int, float, tuple))
            if value or name != "skip_nonfinite"
        ]
        return f"{type(self).__name__}(lr={self.lr}, {', '.join(settings)})"


def _unless_nonfinite(gradients: Sequence[Value], old: Sequence[Value], new: Sequence[Value]) -> list[Value]:
    """The new values or the old, and then the last of the old, which counts the times that they stay."""
    is_bad = hold(np.array(False))
    for gradient in gradients:
        parts = (op.real_part(gradient), op.imaginary_part(gradient)) if gradient.dtype in COMPLEXES else (gradient,)
        for part in parts if gradient.size else ():
            is_bad = is_bad | moved(reduce_max(~op.is_finite(part), tuple(range(part.ndim)), False), None)
    flags = {backend: moved(is_bad, backend) for backend in map(backend_of, old)}
    kept = [op.where(flags[backend_of(before)], before, after) for before, after in zip(old, new)]
    return [*kept, old[-1] + op.cast(is_bad, i64.numpy)]


def _element(numbers: Any, index: int) -> Value | Any:
    if not numbers.shape:
        return numbers
    return numbers[index] if type(numbers) is np.ndarray else reshape(narrow(numbers, 0, range(index, index + 1)), ())


def _paths_of(chosen: object, parameters: dict[str, Param[Any, Any, Any]]) -> frozenset[str]:
    """The paths of the parameters that a container holds."""
    wanted = {id(parameter) for parameter in cells_in(chosen, Param).values()}
    if not wanted and not isinstance(chosen, Holder) and chosen:
        raise TypeError("no_decay takes a list of Params or modules, and found none in what it was given")
    paths = frozenset(path for path, parameter in parameters.items() if id(parameter) in wanted)
    if len(paths) < len(wanted):
        raise ValueError("no_decay holds a parameter that the optimizer's model does not")
    return paths
