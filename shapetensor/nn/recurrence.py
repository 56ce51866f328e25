"""The cells of recurrent layers, and a layer's pass over time, on values."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from ..autodiff.loops import scanned
from ..autodiff.tape import derivative
from ..primitives import elementwise as op
from ..primitives.layout import narrow
from ..primitives.primitive import composite
from ..primitives.values import Value
from ..shapes.varying import interval
from ..tensor.operations.elementwise import logistic, rectify
from .linear import affine

# From the gates' terms from the input and from the state, and the state's parts, to the next. The first is the output.
Cell: TypeAlias = Callable[..., Sequence[Value]]


# With slopes in terms of the results alone, the backward pass keeps the gates and needs no exponential of its own.
@composite
def _sigmoid(x: Value) -> Value:
    return logistic(x)


@composite
def _tanh(x: Value) -> Value:
    return op.tanh(x)


derivative(_sigmoid, lambda g, out, x: g * (out * (1 - out)))
derivative(_tanh, lambda g, out, x: g * (1 - out * out))


def _split(terms: Value, count: int) -> list[Value]:
    width = terms.shape[1] // count
    return [narrow(terms, 1, interval(gate * width, (gate + 1) * width)) for gate in range(count)]


def lstm_cell(from_input: Value, from_state: Value, _: Value, memory: Value) -> list[Value]:
    """One step of an LSTM."""
    admit, keep, candidate, show = _split(from_input + from_state, 4)
    memory = _sigmoid(keep) * memory + _sigmoid(admit) * _tanh(candidate)
    return [_sigmoid(show) * _tanh(memory), memory]


def gru_cell(from_input: Value, from_state: Value, hidden: Value) -> list[Value]:
    """One step of a GRU."""
    inputs, states = _split(from_input, 3), _split(from_state, 3)
    reset, keep = _sigmoid(inputs[0] + states[0]), _sigmoid(inputs[1] + states[1])
    candidate = _tanh(inputs[2] + reset * states[2])
    return [candidate + keep * (hidden - candidate)]


def tanh_cell(from_input: Value, from_state: Value, _: Value) -> list[Value]:
    """One step of Elman's network."""
    return [_tanh(from_input + from_state)]


def relu_cell(from_input: Value, from_state: Value, _: Value) -> list[Value]:
    """The same, rectified."""
    return [rectify(from_input + from_state)]


CELLS: dict[str, Cell] = {"LSTM": lstm_cell, "GRU": gru_cell, "tanh": tanh_cell, "relu": relu_cell}
ROLES = "weight_ih", "weight_hh", "bias_ih", "bias_hh"


def through_time(cell: Cell, parts: int, backwards: bool, sequence: Value, *others: Value) -> list[Value]:
    """Each part of the last state, and the outputs, from (time, batch, features).

    `others` are the weights of the input and the state, their biases, the first state, and perhaps a mask.
    """
    (to_gates, recurrent, bias, recurrent_bias), first, masks = others[:4], others[4 : 4 + parts], others[4 + parts :]
    is_summed = cell is not gru_cell  # the others only add their terms, so one bias serves
    bias = bias + recurrent_bias if is_summed else bias

    def step(*values: Value) -> list[Value]:
        state, (from_input, *real) = values[:parts], values[parts:]
        new = cell(from_input, affine(state[0], recurrent, None if is_summed else recurrent_bias), *state)
        new = [op.where(real[0], one, old) for one, old in zip(new, state)] if real else new
        return [*new, new[0]]

    return scanned(step, first, [affine(sequence, to_gates, bias), *masks], sequence.shape[0], backwards)
