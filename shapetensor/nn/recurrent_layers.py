"""Recurrent layers, over (..., time, features)."""

from math import prod
from typing import Any, ClassVar, Generic, Literal, TypeAlias

from ..autodiff.calls import called
from ..dtypes import DtypeError, bool_, f32, wrong_family
from ..primitives import elementwise as op
from ..primitives.layout import broadcast, concatenate, full, move_axis, narrow, reshape
from ..primitives.quiet import quiet
from ..primitives.values import Value
from ..shapes.expressions import Given
from ..shapes.options import one_of
from ..shapes.rules import sequences as rules
from ..shapes.sizes import sizes_of
from ..tensor.declaration import Settings, layer
from ..tensor.operands import require_tensors
from ..tensor.operations.arrays.joins import stacked
from ..tensor.tensor import AnyTensor, Tensor, result
from .arguments import count_of, float_values, in_range, optional_shape, size_of
from .dropout_layers import dropped
from .module import Module
from .parameters import fill_by_fan_in, new_parameter
from .recurrence import CELLS, ROLES, through_time
from .variables import D, E, In, Leading, Out, T

Nonlinearity: TypeAlias = Literal["tanh", "relu"]


def paired(state: tuple[AnyTensor, AnyTensor] | None) -> tuple[AnyTensor, ...]:
    """The parts of an LSTM's state, if there is one."""
    if state is not None and not (isinstance(state, (tuple, list)) and len(state) == 2):
        raise TypeError("the state of an LSTM is a pair (hidden, cell)")
    return tuple(state or ())


def shapes_of(state: tuple[AnyTensor, ...]) -> Any:
    """A state's parts as a rule takes them: one shape, a pair of them, or None."""
    return state[0].shape if len(state) == 1 else [part.shape for part in state] or None


@layer(rules.recurrent)
class _Recurrent(Module, Generic[In, Out, E, Settings]):
    kind: ClassVar[str]
    state_parts: ClassVar[int]
    _gates: ClassVar[int]

    def __init__(
        self,
        input_size: Given[In],
        hidden_size: Given[Out],
        num_layers: int = 1,
        bias: bool = True,
        *,
        dropout: float = 0.0,
        bidirectional: bool = False,
        dtype: type[E] = f32,  # type: ignore[assignment]
    ) -> None:
        self.input_size: In = size_of(input_size)
        self.hidden_size: Out = size_of(hidden_size)
        self.num_layers = count_of("num_layers", num_layers)
        self.dropout = in_range("dropout", dropout, 0, 1, closed=True)
        self.bidirectional = bidirectional
        rows = self._gates * int(self.hidden_size)
        for level in range(num_layers):
            features = int(self.hidden_size) * (1 + bidirectional) if level else input_size
            shapes = [(rows, features), (rows, hidden_size), *[(rows,)] * (2 * bias)]
            for suffix in self._suffixes(level):
                vars(self).update((role + suffix, new_parameter(shape, dtype)) for role, shape in zip(ROLES, shapes))
        _Recurrent.reset_parameters(self)

    def reset_parameters(self) -> None:
        fill_by_fan_in(int(self.hidden_size), *self.parameters().values())

    def _cell(self) -> str:
        return self.kind

    def _suffixes(self, level: int) -> list[str]:
        return [f"_l{level}", f"_l{level}_reverse"][: 1 + self.bidirectional]

    @quiet
    def _run(self, x: AnyTensor, state: tuple[AnyTensor, ...], mask: AnyTensor | None) -> list[AnyTensor]:
        """The output, and each part of the last state."""
        name, hidden = self.kind, int(self.hidden_size)
        require_tensors(name, x, *state)
        masks = () if mask is None else (mask,)
        value, *given = float_values(name, x, *state, beside=masks)
        if mask is not None and mask.dtype is not bool_:
            raise DtypeError(wrong_family(f"the mask of {name}", mask.dtype, bool_))
        settings = self.input_size, self.hidden_size, self.num_layers, self.bidirectional
        parts, mask_shape = shapes_of(state), optional_shape(mask)
        shape, state_shape, *_ = rules.recurrent(name, self.state_parts, x.shape, *settings, parts, mask_shape)
        batch = prod(value.shape[:-2])
        sequence = move_axis(reshape(op.widen(value), (batch, *value.shape[-2:])), 1, 0)
        real = None
        if masks:
            real = move_axis(reshape(broadcast(given.pop(), value.shape[:-1]), (batch, value.shape[-2], 1)), 1, 0)
            sequence = op.where(real, sequence, 0)  # padding may hold NaN
        sizes = (state_shape[0], batch, hidden)
        starts = [reshape(op.widen(part), sizes) for part in given]
        starts = starts or [full(sizes, 0, sequence.dtype)] * self.state_parts

        ends: list[list[Value]] = []
        for level in range(self.num_layers):
            sequence, outputs = dropped(sequence, self.dropout if level else 0.0, self), []
            for backwards, suffix in enumerate(self._suffixes(level)):
                _, *found = float_values(name, x, *[getattr(self, role + suffix, None) for role in ROLES])
                nothing = full((self._gates * hidden,), 0, sequence.dtype)
                weights = [nothing if one is None else op.widen(one) for one in found]
                first = [reshape(narrow(part, 0, range(len(ends), len(ends) + 1)), sizes[1:]) for part in starts]
                values = [sequence, *weights, *first, *([] if real is None else [real])]
                *last, output = called(through_time, (CELLS[self._cell()], len(first), bool(backwards)), values)
                ends.append(last)
                outputs.append(output)
            sequence = concatenate(outputs, 2) if real is None else op.where(real, concatenate(outputs, 2), 0)

        results = [(move_axis(sequence, 0, 1), shape), *[(stacked(part), state_shape) for part in zip(*ends)]]
        return [result(op.cast(reshape(one, sizes_of(dims)), value.dtype), dims, x) for one, dims in results]


class LSTM(_Recurrent[In, Out, E, Settings]):
    """Long short-term memory. Returns the output at every step, and the last (hidden, cell) state.

    Each part of a state is (num_layers * directions, ..., hidden_size), and zero at first unless given.
    `mask` broadcasts to (..., time), and is `False` at padding: such a step keeps the state, and outputs zeros.

    >>> output, (hidden, cell) = nn.LSTM(4, 6, num_layers=2)(dev.zeros((3, 5, 4)))
    >>> output.shape, hidden.shape
    ((3, 5, 6), (2, 3, 6))
    """

    kind, state_parts, _gates = "LSTM", 2, 4

    def forward(
        self,
        x: Tensor[tuple[*Leading, In], E, D, T],
        state: tuple[Tensor[Any, E, D, Any], Tensor[Any, E, D, Any]] | None = None,
        *,
        mask: Tensor[Any, bool_, D, Any] | None = None,
    ) -> tuple[Tensor[tuple[*Leading, Any], E, D, T], tuple[Tensor[Any, E, D, T], Tensor[Any, E, D, T]]]:
        output, hidden, cell = self._run(x, paired(state), mask)
        return output, (hidden, cell)


class _WithOneState(_Recurrent[In, Out, E, Settings]):
    state_parts = 1

    def forward(
        self,
        x: Tensor[tuple[*Leading, In], E, D, T],
        state: Tensor[Any, E, D, Any] | None = None,
        *,
        mask: Tensor[Any, bool_, D, Any] | None = None,
    ) -> tuple[Tensor[tuple[*Leading, Any], E, D, T], Tensor[Any, E, D, T]]:
        output, hidden = self._run(x, () if state is None else (state,), mask)
        return output, hidden


class GRU(_WithOneState[In, Out, E, Settings]):
    """Gated recurrent units. Called as `LSTM` is, with a state that is its hidden one alone."""

    kind, _gates = "GRU", 3


class RNN(_WithOneState[In, Out, E, Settings]):
    """Elman's network: the next state is the `nonlinearity` of an affine map of input and state. Called as `GRU` is."""

    kind, _gates = "RNN", 1

    def __init__(
        self,
        input_size: Given[In],
        hidden_size: Given[Out],
        num_layers: int = 1,
        nonlinearity: Nonlinearity = "tanh",
        bias: bool = True,
        *,
        dropout: float = 0.0,
        bidirectional: bool = False,
        dtype: type[E] = f32,  # type: ignore[assignment]
    ) -> None:
        one_of("nonlinearity", nonlinearity, "tanh", "relu")
        self.nonlinearity = nonlinearity
        super().__init__(
            input_size, hidden_size, num_layers, bias, dropout=dropout, bidirectional=bidirectional, dtype=dtype
        )

    def _cell(self) -> str:
        return self.nonlinearity
