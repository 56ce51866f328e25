"""Names, sizes, loops, and what is refused."""

from dataclasses import dataclass

import numpy as np
import onnx
import pytest

import shapetensor as st
from shapetensor import nn
from tests.export.runtime import Batch, Exported, Time, dev


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def rows(batch, time):
    return dev.sample_normal((Batch(batch), Time(time)))


class Tagger(nn.Module):
    def __init__(self):
        self.table, self.norm, self.dropout = nn.Embedding(9, 4), nn.BatchNorm1d(4), nn.Dropout(0.5)
        self.layers = [nn.Linear(4, 4)]

    def forward(self, tokens, *, scale=1.0):
        x = self.dropout(self.layers[0](self.norm(self.table(tokens).mean(Time))))
        return {"scores": x @ self.table.weight.T * scale, "shifted": tokens[:, 1:]}


@pytest.mark.parametrize("form", [lambda one: one, lambda one: one.forward, st.jit, lambda one: st.jit(one.forward)])
def test_everything_keeps_its_name(form, path):
    model = Tagger()
    exported = Exported(form(model), path, dev.zeros((Batch(1), Time(3)), dtype=st.i64))
    assert exported.inputs == {"tokens": ["Batch", "Time"]} and exported.outputs["scores"] == ["Batch", 9]
    stored = {one.name: onnx.numpy_helper.to_array(one) for one in exported.graph.initializer}
    for name, weight in (model.parameters() | {"norm.running_var": model.norm.running_var}).items():
        np.testing.assert_array_equal(stored[name], weight.numpy())
    exported.check(dev.tensor(np.arange(8).reshape(4, 2), (Batch, Time)))


def test_nested_arguments_are_inputs_and_others_constants(path):
    @dataclass
    class Pair:
        left: object
        right: object

    exported = Exported(
        lambda pair, power: (pair.left + pair.right[0]) ** power, path, Pair(rows(2, 3), [rows(2, 3)]), power=2
    )
    assert list(exported.inputs) == ["pair.left", "pair.right.0"] and exported.outputs == {"output": ["Batch", "Time"]}
    assert exported(np.ones((1, 2), "f"), np.ones((1, 2), "f"))[0].tolist() == [[4, 4]]
    with pytest.raises(Exception, match="the inputs must agree on the size of Time"):
        exported(np.ones((1, 2), "f"), np.ones((1, 1), "f"))


def test_a_function_from_no_module(path):
    Exported(eval("lambda x: x * 2", {}), path, rows(2, 3)).check(rows(1, 4))


def test_arithmetic_on_sizes(path):
    def function(x):
        batch, time = x.shape
        return x.reshape((batch * time,))[: time // 2] / time**0.5, dev.arange(time + 1), x[:, -2:]

    exported = Exported(function, path, rows(2, 2))
    for sizes in (1, 1), (3, 8), (5, 3):
        exported.check(rows(*sizes))


def test_a_size_that_the_function_refuses_stops_the_run(path):
    positions = nn.Param(dev.sample_normal((8,)))
    exported = Exported(lambda x: x + positions[: x.shape[1]], path, rows(2, 3))
    exported.check(rows(1, 8))
    with pytest.raises(Exception, match="Time <= 8"):
        exported(rows(1, 9))


@pytest.mark.parametrize("token", [-1, 9])
def test_an_index_out_of_range_stops_the_run(token, path):
    exported = Exported(nn.Embedding(9, 2), path, dev.zeros((Batch(2),), dtype=st.i64))
    with pytest.raises(Exception, match="an index is out of range"):
        exported([token])


@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_is_a_loop(reverse, path):
    layer = nn.Linear(3, 3)

    def step(state, row):
        state = st.cond(row.sum() > 0, lambda: layer(state).tanh() + row, lambda: state * 0.5)
        return state, state.sum()

    exported = Exported(
        lambda x: st.scan(step, dev.ones((3,)), x, reverse=reverse), path, dev.sample_normal((Time(2), 3))
    )
    assert exported.operators.count("Loop") == 1
    for time in 0, 1, 9:
        exported.check(dev.sample_normal((Time(time), 3)))


def test_a_while_is_a_loop(path):
    exported = Exported(lambda x: st.while_loop(lambda y: abs(y).max() < 99, lambda y: y * 2, x), path, rows(2, 3))
    assert "Loop" in exported.operators
    exported.check(rows(4, 1))
    exported.check(rows(1, 5) * 1e4)


def test_gradients_and_maps_inside(path):
    layer = nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4), nn.Tanh())
    force = st.vmap(st.grad(lambda x: layer(x).sum()))
    Exported(force, path, dev.sample_normal((Batch(2), 3))).check(dev.sample_normal((Batch(5), 3)))


@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
def test_complex_numbers_inside(norm, path):
    def function(x):
        spectrum = st.fft.rfftn(x, norm=norm) * dev.tensor(1 + 2j)
        mixed = st.fft.ifft(st.fft.fft(x, axis=0, norm=norm) * 1j, norm=norm)
        return abs(spectrum), st.fft.irfftn(spectrum, x.shape, norm=norm), mixed.imag(), st.fft.rfft(x[0]).real()

    exported = Exported(function, path, rows(2, 4))
    for sizes in (1, 2), (3, 8), (4, 7):
        exported.check(rows(*sizes))


def test_a_spectrogram(path):
    exported = Exported(lambda x: abs(st.fft.stft(x, 40, 16)) ** 2, path, rows(1, 64))
    for time in 21, 48, 56, 333:
        exported.check(rows(3, time))


def test_a_result_on_the_tape_is_its_value(path):
    layer, x = nn.Linear(3, 2), dev.ones((Batch(2), 3))
    np.testing.assert_allclose(Exported(lambda x: layer(x.trace()), path, x)(x)[0], layer(x).numpy(), atol=1e-6)


COUNT, NORM = nn.Buffer(dev.zeros(())), nn.BatchNorm1d(3)
REFUSED = {
    "eigh, since it has no counterpart": lambda x: st.linalg.eigh(x.T @ x),
    "rfft, since .* complex numbers as results": lambda x: st.fft.rfft(x),
    "since it draws random numbers": lambda x: x + dev.sample_normal(x.shape),
    "a function that changes COUNT": lambda x: COUNT.assign(COUNT + 1) or x,
    "a function that changes .*running_": lambda x: NORM(x.trace(train=True)).detach(),
    "needs Batch as a fixed number": lambda x: sum(x[row] for row in range(x.shape[0])),
    "branches on whether Batch > 100": lambda x: x * 2 if x.shape[0] > 100 else x,
    "export traces as jit does": lambda x: x if x.sum() > 0 else -x,
    "a size that comes from bit_length": lambda x: x * 2 if x.shape[0].bit_length() > 3 else x,
    "callback, since it calls back": lambda x: st.callback(np.sort, x, x),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_a_refusal_names_the_line_and_changes_nothing(reason, path):
    path.write_text("earlier")
    with pytest.raises(st.ExportError, match=reason) as caught:
        st.export(REFUSED[reason], path, dev.sample_normal((Batch(2), 3)))
    assert f"at {__file__}:{REFUSED[reason].__code__.co_firstlineno}" in str(caught.value)
    assert path.read_text() == "earlier" and COUNT.item() == 0 and not NORM.running_mean.numpy().any()


@pytest.mark.parametrize(
    ("example", "kind", "reason"),
    [
        (np.ones((2, 3), "f"), TypeError, "is a NumPy array"),
        (dev.ones((2, 3)).trace(train=True), st.ExportError, "a file is for inference"),
        (dev.ones((2, 4)), st.ShapeError, "Linear"),
    ],
)
def test_a_wrong_example(example, kind, reason, path):
    with pytest.raises(kind, match=reason):
        st.export(nn.Linear(3, 2), path, example)
