"""One step of a recurrent layer, from (..., features) and a state of (..., hidden), for a loop of one's own."""

from math import prod
from typing import Any, ClassVar, Generic

from ..dtypes import f32
from ..primitives import elementwise as op
from ..primitives.layout import full, reshape
from ..shapes.expressions import Given
from ..shapes.options import one_of
from ..shapes.rules import sequences as rules
from ..tensor.declaration import layer
from ..tensor.operands import require_tensors, sizes_of
from ..tensor.scripts import scripted
from ..tensor.state import Param
from ..tensor.tensor import AnyTensor, Tensor, result
from .arguments import float_values, size_of
from .linear import affine
from .module import Module
from .parameters import fill_by_fan_in, new_parameter
from .recurrence import CELLS
from .recurrent_layers import Nonlinearity, paired, shapes_of
from .variables import D, E, In, Leading, Out, T


@layer(rules.cell)
class _Cell(Module, Generic[In, Out, E]):
    kind: ClassVar[str]
    state_parts: ClassVar[int]
    _gates: ClassVar[int]

    def __init__(
        self,
        input_size: Given[In],
        hidden_size: Given[Out],
        bias: bool = True,
        *,
        dtype: type[E] = f32,  # type: ignore[assignment]
    ) -> None:
        self.input_size: In = size_of(input_size)
        self.hidden_size: Out = size_of(hidden_size)
        rows = self._gates * int(self.hidden_size)
        self.weight_ih: Param[tuple[int, In], E] = new_parameter((rows, input_size), dtype)
        self.weight_hh: Param[tuple[int, Out], E] = new_parameter((rows, hidden_size), dtype)
        self.bias_ih: Param[tuple[int], E] | None = new_parameter((rows,), dtype) if bias else None
        self.bias_hh: Param[tuple[int], E] | None = new_parameter((rows,), dtype) if bias else None
        _Cell.reset_parameters(self)

    def reset_parameters(self) -> None:
        fill_by_fan_in(int(self.hidden_size), self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh)

    def _cell(self) -> str:
        return self.kind.removesuffix("Cell")

    @scripted
    def _step(self, x: AnyTensor, *state: AnyTensor) -> list[AnyTensor]:
        """Each part of the next state."""
        name = self.kind
        require_tensors(name, x, *state)
        found = float_values(name, x, self.weight_ih, self.bias_ih, self.weight_hh, self.bias_hh, *state)
        value, to_gates, bias, recurrent, recurrent_bias, *old = (
            one if one is None else op.widen(one) for one in found
        )
        shape = rules.cell(name, self.state_parts, x.shape, self.input_size, self.hidden_size, shapes_of(state))[0]
        sizes = (prod(value.shape[:-1]), recurrent.shape[1])
        old = [reshape(part, sizes) for part in old] or [full(sizes, 0, value.dtype)] * self.state_parts
        from_input = affine(reshape(value, (sizes[0], value.shape[-1])), to_gates, bias)
        new = CELLS[self._cell()](from_input, affine(old[0], recurrent, recurrent_bias), *old)
        return [result(op.cast(reshape(part, sizes_of(shape)), x.dtype.numpy), shape, x) for part in new]


class LSTMCell(_Cell[In, Out, E]):
    """One step of an `LSTM`: the next (hidden, cell) state, from one that is zero unless given.

    >>> hidden, cell = nn.LSTMCell(4, 6)(dev.zeros((3, 4)))
    >>> hidden.shape
    (3, 6)
    """

    kind, state_parts, _gates = "LSTMCell", 2, 4

    def forward(
        self,
        x: Tensor[tuple[*Leading, In], E, D, T],
        state: tuple[Tensor[Any, E, D, Any], Tensor[Any, E, D, Any]] | None = None,
    ) -> tuple[Tensor[tuple[*Leading, Out], E, D, T], Tensor[tuple[*Leading, Out], E, D, T]]:
        hidden, cell = self._step(x, *paired(state))
        return hidden, cell


class _WithOneState(_Cell[In, Out, E]):
    state_parts = 1

    def forward(
        self, x: Tensor[tuple[*Leading, In], E, D, T], state: Tensor[Any, E, D, Any] | None = None
    ) -> Tensor[tuple[*Leading, Out], E, D, T]:
        return self._step(x, *(() if state is None else (state,)))[0]


class GRUCell(_WithOneState[In, Out, E]):
    """One step of a `GRU`: the next state, from one that is zero unless given."""

    kind, _gates = "GRUCell", 3


class RNNCell(_WithOneState[In, Out, E]):
    """One step of an `RNN`: the next state, from one that is zero unless given."""

    kind, _gates = "RNNCell", 1

    def __init__(
        self,
        input_size: Given[In],
        hidden_size: Given[Out],
        bias: bool = True,
        nonlinearity: Nonlinearity = "tanh",
        *,
        dtype: type[E] = f32,  # type: ignore[assignment]
    ) -> None:
        one_of("nonlinearity", nonlinearity, "tanh", "relu")
        self.nonlinearity = nonlinearity
        super().__init__(input_size, hidden_size, bias, dtype=dtype)

    def _cell(self) -> str:
        return self.nonlinearity
