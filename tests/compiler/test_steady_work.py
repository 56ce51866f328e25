"""Work on states that a program does not write is done once, and again whenever one of them has changed."""

import gc
import random

import numpy as np
import pytest

import shapetensor as st
from shapetensor import nn, optim
from shapetensor.devices.cpu import steady_results
from shapetensor.devices.cpu.passes import steady_work

dev = st.Cpu()


class Network(nn.Module):
    def __init__(self):
        self.conv, self.norm, self.head = nn.Conv2d(32, 48, 3, padding=1), nn.BatchNorm2d(48), nn.Linear(48, 200)

    def forward(self, x):
        return self.head(self.norm(self.conv(x)).relu().permute((0, 2, 3, 1)))


def images(batch=2):
    return dev.tensor(np.random.default_rng(batch).standard_normal((batch, 32, 16, 16), np.float32))


def oracle(model, x):
    conv, norm, head = model.conv, model.norm, model.head
    given = conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.weight, norm.bias, head.weight, head.bias
    # Through a program, since reading a cell would keep the next step from overwriting it.
    copies = st.jit(lambda: [one.detach() + 0 for one in given])()
    filters, offset, mean, variance, scale, shift, weight, bias = (one.numpy().astype(float) for one in copies)
    padded = np.pad(x.numpy().astype(float), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    found = np.einsum("ncxyuv,ocuv->nxyo", windows, filters, optimize=True) + offset
    return np.maximum((found - mean) / np.sqrt(variance + 1e-5) * scale + shift, 0) @ weight.T + bias


def training_step(model, during=None):
    optimizer = optim.SGD(model, lr=0.3)

    @st.jit
    def step(x):
        if during:
            x = st.callback(during, x, x)
        optimizer.update(model(x.trace(train=True)).square().mean().backward())

    return step


def kept_bytes():
    gc.collect()
    return sum(array.nbytes for result in steady_results._results.values() for array in result.arrays)


@pytest.mark.parametrize("seed", range(3))
def test_results_follow_every_kind_of_change(seed):
    model, x, rng = Network(), images(), random.Random(seed)
    predict, step, other_step = st.jit(model.forward), training_step(model), training_step(model)
    assert "only when a state has changed" in str(st.program(predict, x))
    changes = [
        lambda: step(x),
        lambda: step(x),
        lambda: other_step(x),
        lambda: model.conv.weight.assign(model.conv.weight.detach() * -1.5),
        lambda: model.norm.running_var.assign(model.norm.running_var + 1),
        lambda: model.head.weight.numpy(),
        lambda: model.head.reset_parameters(),
        lambda: None,
    ]
    for _ in range(12):
        rng.choice(changes)()
        np.testing.assert_allclose(predict(x).numpy(), oracle(model, x), atol=2e-4)


def test_a_prediction_inside_a_step_does_not_outlive_it():
    model, x = Network(), images()
    predict = st.jit(model.forward)
    predict(x)
    step = training_step(model, lambda array: array + 0 * predict(x).numpy().sum())
    for _ in range(3):
        step(x)
        np.testing.assert_allclose(predict(x).numpy(), oracle(model, x), atol=2e-4)


def test_modules_that_are_arguments_do_not_get_each_others_results():
    models, x, predict = [Network(), Network()], images(), st.jit(lambda model, x: model(x))
    for model in models * 2:
        np.testing.assert_allclose(predict(model, x).numpy(), oracle(model, x), atol=2e-4)


def test_programs_share_results_and_free_them():
    before, layer = kept_bytes(), nn.Linear(256, 512)
    predict = st.jit(layer.forward)
    for rows in (8, 20, 33):
        predict(dev.ones((rows, 256)))
    assert kept_bytes() - before == 256 * 512 * 4
    del predict
    assert kept_bytes() <= before


def test_a_large_model_keeps_a_small_share(monkeypatch):
    monkeypatch.setattr(steady_work, "_LARGE_MODEL", 1 << 20)
    before, model = kept_bytes(), nn.Sequential(*(nn.Linear(256, 256, bias=False) for _ in range(16)))
    x, predict = dev.ones((5, 256)), st.jit(model.forward)
    expected = np.linalg.multi_dot([x.numpy().astype(float), *(one.numpy().T for one in model.parameters().values())])
    np.testing.assert_allclose(predict(x).numpy(), expected, atol=1e-4 * abs(expected).max())
    assert kept_bytes() - before == 2 * 256 * 256 * 4


def test_a_constant_weight_is_packed_once():
    weight = np.random.default_rng(0).standard_normal((320, 200), np.float32)
    held, x = dev.tensor(weight), dev.ones((9, 200))
    predict = st.jit(lambda x: x @ (held * 2).permute((1, 0)))
    np.testing.assert_allclose(predict(x).numpy(), np.ones((9, 200)) @ weight.T * 2, atol=1e-4)
    assert "only when a state has changed" in str(st.program(predict, x))


def test_packing_keeps_apart_columns_that_the_result_does_not_join():
    weight = np.random.default_rng(0).standard_normal((40, 90, 11, 3), np.float32)
    held, x = nn.Buffer(dev.tensor(weight)), dev.ones((9, 40))
    predict = st.jit(lambda x: st.einsum("ik,kab->iab", x, held[:, :, 0]).pad(((0, 0), (0, 0), (1, 1))))
    expected = np.pad(np.broadcast_to(weight[:, :, 0].sum(0), (9, 90, 3)), [(0, 0), (0, 0), (1, 1)])
    np.testing.assert_allclose(predict(x).numpy(), expected, atol=1e-4)
