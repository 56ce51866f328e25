"""`nn.quantize`, against NumPy on the weights that the integers stand for."""

import copy
import pickle

import numpy as np
import pytest

import shapetensor as st
from shapetensor import nn, optim

dev = st.Cpu()


def dequantized(weight):
    weight = weight.numpy().astype(np.float64)
    steps = np.abs(weight).max(1, keepdims=True) / 127
    return np.rint(weight / np.where(steps == 0, 1, steps)) * steps


class Tied(nn.Module):
    def __init__(self):
        self.embedding, self.head = nn.Embedding(11, 8, padding_idx=0), nn.Linear(8, 11, bias=False)
        self.attention = nn.MultiheadAttention(8, 2)
        self.head.weight = self.embedding.weight

    def forward(self, tokens):
        x = self.attention(self.embedding(tokens))
        return self.head(x) + x @ self.embedding.weight.T


@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(2, 5, 3), (1, 300, 201), (3, 301, 200), (70, 257, 130)])
def test_a_linear_layer_and_the_gradient_of_its_input(run, rows, inputs, outputs):
    layer, x, g = nn.Linear(inputs, outputs), dev.sample_normal((rows, inputs)), dev.sample_normal((rows, outputs))
    quantized = nn.quantize(layer)

    def step(x, g):
        out = quantized(x.trace())
        return out.detach(), (out * g).sum().backward().get(x)

    out, gradient = run(step)(x, g)
    weight = quantized.weight.numpy().astype(np.float64)
    assert np.mean(np.abs(weight - dequantized(layer.weight)) > 1e-6) < 1e-4  # but for a tie or two
    np.testing.assert_allclose(out.numpy(), x.numpy() @ weight.T + layer.bias.numpy(), atol=1e-5)
    np.testing.assert_allclose(gradient.numpy(), g.numpy() @ weight, atol=1e-5)


@pytest.mark.parametrize("dtype", [st.f16, st.bf16, st.f32, st.f64])
def test_a_model_keeps_its_call_its_ties_and_its_original(run, dtype):
    model, tokens = Tied().to_dtype(dtype), dev.tensor([[0, 3, 10]])
    expected = model(tokens).numpy().astype(float)
    quantized = nn.quantize(model)
    found = run(lambda tokens: quantized(tokens))(tokens)
    assert type(quantized) is Tied and found.dtype is dtype
    assert np.abs(found.numpy() - expected).max() < 0.03 * np.abs(expected).max()
    assert [one.size for one in quantized.buffers().values() if one.dtype is st.i8] == [88, 192, 64]
    assert all(one.frozen and one.ndim == 1 for one in quantized.parameters().values())
    assert np.array_equal(model(tokens).numpy(), expected) and not model.head.weight.frozen


def test_it_saves_loads_copies_and_quantizes_again(tmp_path):
    first, second, tokens = nn.quantize(Tied()), nn.quantize(Tied()), dev.tensor([1, 2])
    forward = st.jit(lambda tokens: second(tokens))
    forward(tokens)
    st.save(first, tmp_path / "model.safetensors")
    st.load(tmp_path / "model.safetensors", into=second)
    for other in (second, copy.deepcopy(first), pickle.loads(pickle.dumps(first)), nn.quantize(first)):
        assert other(tokens).tolist() == first(tokens).tolist()
    np.testing.assert_allclose(forward(tokens).numpy(), first(tokens).numpy(), atol=1e-5)


def test_a_subclass_keeps_its_methods_and_can_learn_an_adapter(run):
    class Adapted(nn.Linear):
        def forward(self, x):
            return super().forward(x) + self.adapter

    layer = Adapted(4, 3)
    layer.adapter = nn.Param(dev.zeros((3,)))
    quantized, x = nn.quantize(layer), dev.ones((4,))
    quantized.adapter.frozen = False
    optimizer = optim.SGD(quantized, lr=1.0)
    run(lambda x: optimizer.update(quantized(x.trace()).sum().backward()))(x)
    assert isinstance(quantized, Adapted)
    np.testing.assert_allclose(quantized(x).numpy(), layer(x).numpy() - 1, atol=0.02)


def test_what_cannot_be_done_is_refused():
    model = nn.Sequential(nn.Linear(2, 2))
    with pytest.raises(AttributeError, match="quantize again"):
        nn.quantize(model)[0].weight = model[0].weight
    with pytest.raises(st.JitError, match="under jit"):
        st.jit(lambda x: nn.quantize(model)(x))(dev.ones((2,)))
    with pytest.raises(TypeError, match="takes a module"):
        nn.quantize(model[0].weight)
    with pytest.raises(IndexError):
        nn.quantize(nn.Embedding(3, 2))(dev.tensor([3]))
    model[0].weight.assign(dev.full((2, 2), np.nan))
    with pytest.raises(ValueError, match=r"cannot quantize 0\.weight"):
        nn.quantize(model)
