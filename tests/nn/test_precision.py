"""`matmul_precision` and `to_dtype`, against products of rounded operands in double precision."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.signal import correlate
from scipy.special import softmax

import shapetensor as st
from shapetensor import nn, optim

dev = st.Cpu()


def rounded(x, dtype=st.bf16):
    return np.asarray(x).astype(dtype.numpy).astype(np.float64)


def close(found, expected):
    """Far closer than rounding an operand would leave it."""
    np.testing.assert_allclose(found.numpy(), expected, atol=2e-5 * np.abs(expected).max())


PRODUCTS = {"matmul": lambda x, y: x @ y, "dot": st.dot, "einsum": lambda x, y: st.einsum("ik,kj->ij", x, y)}


@pytest.mark.parametrize("dtype", [st.bf16, st.f16])
@pytest.mark.parametrize("sizes", [(3, 5, 4), (70, 131, 90)])
@pytest.mark.parametrize("product", PRODUCTS.values(), ids=PRODUCTS)
def test_a_product_and_its_gradients_round_their_operands(run, product, sizes, dtype):
    rows, terms, columns = sizes
    x, y, g = dev.sample_normal((rows, terms)), dev.sample_normal((terms, columns)), dev.sample_normal((rows, columns))

    def step(x, y, g):
        with st.matmul_precision(dtype):
            out = product(x.trace(), y.trace())
        gradients = (out * g).sum().backward()
        return out.detach(), gradients.get(x), gradients.get(y)

    out, to_x, to_y = run(step)(x, y, g)
    x, y, g = (rounded(one.numpy(), dtype) for one in (x, y, g))
    assert out.dtype is to_x.dtype is st.f32
    close(out, x @ y)
    close(to_x, g @ y.T)
    close(to_y, x.T @ g)


def test_a_tangent_is_rounded_too(run):
    x, y, tangent = dev.sample_normal((3, 5)), dev.sample_normal((5, 4)), dev.sample_normal((3, 5))
    with st.matmul_precision(st.bf16):
        _, found = run(lambda x, tangent: st.jvp(lambda x: x @ y, (x,), (tangent,)))(x, tangent)
    close(found, rounded(tangent.numpy()) @ rounded(y.numpy()))


@pytest.mark.parametrize("channels", [3, 32])
def test_a_convolution_rounds_its_operands(run, channels):
    layer, x = nn.Conv2d(channels, 24, 3, padding=1), dev.sample_normal((1, channels, 20, 20))
    with st.matmul_precision(st.bf16):
        found = run(layer.forward)(x)
    padded = np.pad(rounded(x.numpy())[0], ((0, 0), (1, 1), (1, 1)))
    expected = np.concatenate([correlate(padded, one, "valid") for one in rounded(layer.weight.numpy())])
    close(found[0], expected + layer.bias.numpy()[:, None, None])


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("steps", [5, 70])
def test_attention_rounds_the_operands_of_all_six_products(run, steps, causal):
    query, key, value, g = (dev.sample_normal((2, steps, 16)) for _ in range(4))

    def step(*given):
        with st.matmul_precision(st.bf16):
            out = nn.attention(*(one.trace() for one in given), causal=causal)
        return out.detach(), *map((out * g).sum().backward().get, given)

    found = run(step)(query, key, value)
    query, key, value, g = (rounded(one.numpy()) for one in (query / 4, key, value, g))
    weights = rounded(softmax(np.where(np.tri(steps, k=0 if causal else steps), query @ key.mT, -np.inf), -1))
    terms = g @ value.mT * weights
    to_scores = rounded(terms - weights * terms.sum(-1, keepdims=True))
    for one, expected in zip(found, (weights @ value, to_scores @ key / 4, to_scores.mT @ query, weights.mT @ g)):
        assert np.quantile(np.abs(one.numpy() - expected), 0.8) < 1e-5  # the rest have a factor that was nearly a tie


@pytest.mark.parametrize("make", [lambda: nn.Linear(6, 4), lambda: nn.GRU(6, 4), lambda: nn.MultiheadAttention(6, 2)])
def test_nothing_that_is_kept_outlives_a_change_of_precision(run, make):
    layer, x = make(), dev.sample_normal((2, 5, 6))
    forward = run(lambda x: st.tree.leaves(layer(x))[0])
    found = []
    for dtype in (st.f32, st.bf16, st.f16) * 2:
        with st.matmul_precision(dtype):
            found.append(forward(x).tolist())
    assert found[:3] == found[3:]
    assert found[0] != found[1] != found[2] != found[0] == forward(x).tolist()


def test_precision_nests_ends_with_an_error_and_belongs_to_a_thread():
    x = dev.tensor([[1.001]])
    exact = (x @ x).item()
    with pytest.raises(KeyError), st.matmul_precision(st.bf16), ThreadPoolExecutor(1) as pool:
        with st.matmul_precision(st.f32):
            assert (x @ x).item() == exact
        assert (x @ x).item() == 1 and pool.submit(lambda: (x @ x).item()).result() == exact
        raise KeyError
    assert (x @ x).item() == exact


def test_other_dtypes_and_linalg_keep_their_precision():
    x = dev.sample_normal((4, 4))
    calls = [
        lambda: x.to_dtype(st.f64) @ x.to_dtype(st.f64),
        lambda: st.einsum("ij,jk", x.to_dtype(st.f16), x.to_dtype(st.f16)),
        lambda: st.grad(lambda x: st.linalg.inv(x).sum())(x),
    ]
    expected = [call().tolist() for call in calls]
    with st.matmul_precision(st.bf16):
        assert [call().tolist() for call in calls] == expected


@pytest.mark.parametrize("wrong", [st.f64, st.i8, "bf16", None])
def test_only_a_lower_float_is_a_precision(wrong):
    with pytest.raises(st.DtypeError, match="matmul_precision is"):
        st.matmul_precision(wrong)


def test_to_dtype_converts_floats_in_place_and_keeps_statistics_wide(run):
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4))
    model[0].table, model[0].count = nn.Buffer(dev.ones((2,))), nn.Buffer(dev.tensor(1))
    weight, before, forward = model[0].weight, model[0].weight.numpy(), run(lambda x: model(x))
    forward(dev.ones((2, 3)))
    assert model.to_dtype(st.bf16) is model and model[0].weight is weight
    assert np.array_equal(weight.numpy(), before.astype(st.bf16.numpy))
    assert [one.dtype for one in model.buffers().values()][:4] == [st.bf16, st.i64, st.f32, st.f32]
    assert forward(dev.ones((2, 3), dtype=st.bf16)).dtype is st.bf16
    with pytest.raises(st.DtypeError):
        forward(dev.ones((2, 3)))
    assert model.to_dtype(st.f64)[1].running_var.dtype is st.f64


def test_to_dtype_refuses_what_would_go_wrong():
    layer = nn.Linear(3, 2)
    optimizer = optim.AdamW(layer)
    for wrong in (st.i8, st.Float, "bf16"):
        with pytest.raises(st.DtypeError, match="is a float"):
            layer.to_dtype(wrong)
    with pytest.raises(st.JitError, match="under jit"):
        st.jit(lambda x: layer.to_dtype(st.bf16)(x))(dev.ones((3,), dtype=st.bf16))
    gradients = layer.to_dtype(st.bf16)(dev.ones((3,), dtype=st.bf16).trace()).sum().backward()
    with pytest.raises(st.DtypeError, match="weight became bf16 after the optimizer was made"):
        optimizer.update(gradients)


def test_training_follows_the_loss_curve_of_f32():
    def losses(precision):
        st.seed(0)
        model = nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 8))
        optimizer, x = optim.AdamW(model, lr=3e-3), dev.sample_normal((256, 16))
        labels = (x[:, :8] * x[:, 8:]).argmax(1)

        @st.jit
        def step():
            with st.matmul_precision(precision):
                loss = nn.cross_entropy(model(x.trace(train=True)), labels)
            optimizer.update(loss.backward())
            return loss.detach()

        return [step().item() for _ in range(100)]

    exact, found = losses(st.f32), losses(st.bf16)
    np.testing.assert_allclose(found, exact, rtol=0.01)
    assert found != exact and exact[-1] < exact[0] / 2
