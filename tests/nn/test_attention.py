import tracemalloc

import numpy as np
import pytest

import shapetensor as st
from shapetensor import nn
from shapetensor.compiler.expand import attention as blocks
from shapetensor.devices.cpu.runtime.allocator import give_back
from tests.table.networks import attention

dev = st.Cpu()


def draw(*shape):
    return dev.sample_normal(shape, dtype=st.f64)


@pytest.fixture(params=["whole", "blocks"])
def _either_way(request, monkeypatch):
    if request.param == "blocks":
        monkeypatch.setattr(blocks, "MOST_SCORES", 0)
        monkeypatch.setattr(blocks, "BLOCK", 1)


@pytest.mark.usefixtures("_either_way")
def test_a_fully_masked_row_gives_zero_and_no_nan(run):
    @run
    def step(query, value, mask):
        output = nn.attention(query.trace(), query.trace(), value.trace(), mask)
        gradients = output.sum().backward()
        return output.detach(), gradients.get(query), gradients.get(value)

    results = step(dev.zeros((2, 1)), dev.tensor([[2.0], [6.0]]), dev.tensor([[True, True], [False, False]]))
    assert [one.tolist() for one in results] == [[[4], [0]], [[0], [0]], [[0.5], [0.5]]]


@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize("keys", [0, 1, 3, 5])
def test_causal_attention_aligns_the_last_query_with_the_last_key(keys, run):
    inputs = draw(2, 3, 4), draw(2, keys, 4), draw(2, keys, 2)
    wanted = (
        attention(*(one.numpy() for one in inputs), np.tri(3, keys, keys - 3, bool)) if keys else np.zeros((2, 3, 2))
    )
    np.testing.assert_allclose(run(nn.attention)(*inputs, causal=True).numpy(), wanted)


def test_derivatives_with_dropout_and_a_learnt_bias():
    def loss(*inputs):
        st.seed(1)
        return nn.attention(*inputs, causal=True, dropout_p=0.3).sin().sum()

    inputs = draw(2, 3, 2), draw(4, 2), draw(4, 2), draw(4)
    st.gradcheck(loss, *inputs)
    st.gradcheck(lambda *inputs: st.grad(loss)(*inputs).square().sum(), *inputs)


def test_long_sequences_never_hold_the_score_matrix():
    tokens = 8192
    x = dev.sample_normal((tokens, 8))

    def step():
        output = nn.attention(x.trace(), x.trace(), x.trace())
        return output.detach(), output.sum().backward().get(x)

    step()  # which sets scratch memory aside for every thread that an earlier test has started
    give_back()
    tracemalloc.start()
    try:
        output, gradient = step()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < tokens * tokens * 4 / 2
    wanted = attention(x.numpy()[-3:].astype(float), x.numpy(), x.numpy())
    np.testing.assert_allclose(output.numpy()[-3:], wanted, atol=1e-4)
    assert np.isfinite(gradient.numpy()).all()


@pytest.mark.parametrize("heads", [1, 2, 3])
def test_long_sequences_never_hold_the_score_matrix_under_jit(heads):
    x = dev.zeros((heads, 8192, 64)) + dev.sample_normal((8192, 64))
    text = st.program(st.value_and_grad(lambda x: nn.attention(x, x * 2, x * 3).square().sum()), x)
    temporaries = int(text.split()[2].replace(",", ""))
    assert temporaries < heads * 8192 * 8192 * 4 / 3


def test_padding_is_as_good_as_absent():
    model, source, target = nn.Transformer(4, 2, 1, 1, 6, dtype=st.f64), draw(2, 5, 4), draw(2, 3, 4)
    real = dev.tensor([[True] * 5, [True] * 3 + [False] * 2])
    padded = model(source, target, source_key_mask=real, causal=True)
    np.testing.assert_allclose(padded[1, :2].numpy(), model(source[1, :3], target[1, :2], causal=True).numpy())


def test_a_mask_with_a_batch_axis_is_not_taken_for_one_of_heads():
    layer, x, mask = nn.MultiheadAttention(4, 2, dtype=st.f64), draw(2, 3, 4), draw(2, 3, 3) > 0
    np.testing.assert_allclose(layer(x, mask=mask)[1].numpy(), layer(x[1], mask=mask[1]).numpy())


def test_mistakes_in_masks():
    x = draw(2, 3, 4)
    with pytest.raises(st.DtypeError, match="boolean or float mask"):
        nn.attention(x, x, x, dev.ones((3, 3), dtype=st.i64))
    with pytest.raises(st.ShapeError, match=r"mask \(2, 3\) to \(2, 3, 3\)"):
        nn.attention(x, x, x, draw(2, 3) > 0)
