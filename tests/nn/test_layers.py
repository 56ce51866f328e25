"""Layers against NumPy, finite differences and values worked by hand."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import expit

import shapetensor as st
from shapetensor import nn
from tests.table.networks import convolution

dev = st.Cpu()
DOUBLE = {"dtype": st.f64}


def draw(*shape):
    return dev.sample_normal(shape, dtype=st.f64)


def test_strided_convolution(run):
    @run
    def gradients(x, kernel):
        found = nn.conv1d(x.trace(), kernel.trace(), stride=3).sum().backward()
        return found.get(x), found.get(kernel)

    to_x, to_kernel = gradients(dev.tensor(np.arange(1.0, 9)[None]), dev.tensor(np.array([[[1.0, 2, 3]]])))
    assert to_x.tolist() == [[1, 2, 3, 1, 2, 3, 0, 0]]
    assert to_kernel.tolist() == [[[5, 7, 9]]]


@pytest.mark.parametrize("seed", range(60))
def test_convolution_of_views_with_any_options(seed):
    """It is linear in each operand, so each gradient, dotted with a direction, is the oracle in that direction."""
    rng = np.random.default_rng(seed)
    kernel, stride, dilation, padding = (
        rng.integers(1, 5, 2),
        rng.integers(1, 5, 2),
        rng.integers(1, 4, 2),
        rng.integers(0, 4, 2),
    )
    groups = int(rng.integers(1, 4))
    height, width = np.maximum(dilation * (kernel - 1) + 1 - 2 * padding, 1) + rng.integers(0, 6, 2)
    options = {"stride": tuple(stride), "padding": tuple(padding), "dilation": tuple(dilation), "groups": groups}
    x, weight = draw(width, height, 2 * groups, 2).T, draw(groups, 2, *kernel)
    output = nn.conv2d(x.trace(), weight.trace(), **options)
    np.testing.assert_allclose(output.numpy(), convolution(x.numpy(), weight.numpy(), **options), atol=1e-12)
    seeds, other_x, other_weight = draw(*output.shape), rng.normal(size=x.shape), rng.normal(size=weight.shape)
    gradients = (output * seeds).sum().backward()
    for operand, direction, pair in (
        (x, other_x, (other_x, weight.numpy())),
        (weight, other_weight, (x.numpy(), other_weight)),
    ):
        wanted = np.vdot(convolution(*pair, **options), seeds.numpy())
        assert np.vdot(gradients.get(operand).numpy(), direction) == pytest.approx(wanted, abs=1e-9)


@pytest.mark.parametrize(
    ("layer", "fold", "fill"),
    [(nn.MaxPool2d, np.max, -np.inf), (nn.MinPool2d, np.min, np.inf), (nn.AvgPool2d, np.mean, 0)],
)
@pytest.mark.parametrize(("kernel", "stride", "padding"), [(2, 2, 0), (3, 2, 1), (2, 3, 1)])
def test_pools(layer, fold, fill, kernel, stride, padding):
    x = draw(2, 7, 8)
    padded = np.pad(x.numpy(), [(0, 0), (padding,) * 2, (padding,) * 2], constant_values=fill)
    windows = sliding_window_view(padded, (kernel, kernel), (1, 2))[:, ::stride, ::stride]
    np.testing.assert_allclose(layer(kernel, stride, padding)(x).numpy(), fold(windows, (3, 4)))


def test_ties_in_a_pool_share_the_gradient():
    x = dev.tensor([[[5.0, 1.0], [5.0, 0.0]]])
    assert nn.MaxPool2d(2)(x.trace()).sum().backward().get(x).tolist() == [[[0.5, 0], [0.5, 0]]]


@pytest.mark.parametrize("copies", [1, 40_000])
def test_batch_norm_normalises_by_the_biased_variance_and_stores_the_unbiased(copies, run):
    norm, x = nn.BatchNorm1d(copies, eps=0.0), dev.tensor(np.array([[1], [5]], np.float32).repeat(copies, 1))
    output = run(lambda x: norm(x.trace(train=True)).detach())(x)
    assert output.numpy()[:, -1].tolist() == [-1, 1]
    np.testing.assert_allclose(norm(x.trace()).numpy()[:, -1], np.array([0.7, 4.7]) / np.sqrt(1.7), rtol=1e-6)
    norm(dev.zeros((0, copies)).trace(train=True))
    np.testing.assert_allclose(norm.running_mean.numpy(), 0.3, rtol=1e-6)
    np.testing.assert_allclose(norm.running_var.numpy(), 1.7, rtol=1e-6)


@pytest.mark.parametrize("dtype", [st.f32, st.f16])
def test_norms_centre_first_and_work_in_single_precision(dtype):
    x = dev.tensor([[20000, 20016, 20032, 20048]], dtype=dtype)
    centred = np.array([[-3, -1, 1, 3]]) / np.sqrt(5)
    np.testing.assert_allclose(nn.LayerNorm(4, dtype=dtype)(x).numpy(), centred, rtol=1e-3)
    np.testing.assert_allclose(nn.GroupNorm(1, 4, dtype=dtype)(x).numpy(), centred, rtol=1e-3)
    np.testing.assert_allclose(nn.RMSNorm(4, dtype=dtype)(x).numpy(), 1, rtol=2e-3)


@pytest.mark.parametrize("size", [64, 40_000])
def test_dropout_is_fresh_at_each_call_and_the_same_backwards(size, run):
    layer = nn.Dropout(0.25)

    @run
    def step(x):
        output = layer(x.trace().trace(train=True))
        return output.detach(), output.sum().backward().get(x)

    (first, gradient), (second, _) = step(dev.ones((size,))), step(dev.ones((size,)))
    assert first.tolist() == gradient.tolist() != second.tolist()
    np.testing.assert_allclose(np.unique(first.numpy()), [0, 4 / 3])
    assert first.mean().item() == pytest.approx(1, abs=3 / np.sqrt(size))


def test_dropout2d_drops_whole_channels():
    output = nn.Dropout2d()(dev.ones((8, 8, 2, 3)).trace(train=True))
    assert set(output.sum((2, 3)).numpy().ravel()) == {0, 12}


def test_embedding_adds_repeats_and_checks_indices(run):
    table = nn.Embedding(3, 1, padding_idx=1)
    gradient = run(lambda tokens: table(tokens.trace()).sum().backward().get(table.weight))
    assert gradient(dev.tensor([2, 0, 1, 2])).tolist() == [[1], [0], [2]]
    for index in (3, -1):
        with pytest.raises(IndexError, match=f"index {index}"):
            gradient(dev.tensor([2, 0, 1, index]))


def test_recurrent_layers_follow_their_equations():
    x, lstm, gru = draw(5, 3), nn.LSTM(3, 2, **DOUBLE), nn.GRU(3, 2, **DOUBLE)

    def terms(layer, row, hidden):
        of_input, of_state, input_bias, state_bias = (one.numpy() for one in layer.parameters().values())
        return (of_input @ row + input_bias).reshape(-1, 2), (of_state @ hidden + state_bias).reshape(-1, 2)

    hidden, cell, state = np.zeros((3, 2))
    for row, of_lstm, of_gru in zip(x.numpy(), lstm(x)[0].numpy(), gru(x)[0].numpy(), strict=True):
        i, f, g, o = sum(terms(lstm, row, hidden))
        cell = expit(f) * cell + expit(i) * np.tanh(g)
        hidden = expit(o) * np.tanh(cell)
        new, old = terms(gru, row, state)
        reset, update = expit(new[:2] + old[:2])
        state = (1 - update) * np.tanh(new[2] + reset * old[2]) + update * state
        np.testing.assert_allclose([of_lstm, of_gru], [hidden, state])


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_masked_sequence_is_the_sequence_without_its_padding(run, kind):
    steps, batch, hidden = 4, 3, 2
    layer = kind(3, hidden, 2, bidirectional=True, **DOUBLE)
    real = np.array([[1, 1, 0, 0], [0, 1, 0, 1], [1, 1, 1, 1]], bool)
    x, start = st.where(dev.tensor(real)[..., None], draw(batch, steps, 3), np.nan), draw(4, batch, hidden)

    def results(x, start, mask=None):
        traced = start.trace()
        output, state = layer(x.trace(), (traced, traced * 2) if kind is nn.LSTM else traced, mask=mask)
        last = state[0] + state[1] if kind is nn.LSTM else state
        found = (output.sin().sum() + last.square().sum()).backward()
        weights = [found.get(one) for one in layer.parameters().values()]
        return output.detach(), found.get(x), last.detach(), found.get(start), weights

    output, to_x, last, to_start, weights = run(results)(x, start, dev.tensor(real))
    alone = [results(x[row][real[row]], start[:, row]) for row in range(batch)]
    for place, found in enumerate([output.numpy(), to_x.numpy()]):
        np.testing.assert_allclose(found[real], np.concatenate([one[place] for one in alone]))
        assert not found[~real].any()
    for place, found in enumerate([last, to_start], 2):
        np.testing.assert_allclose(found, np.stack([one[place] for one in alone], 1))
    for place, found in enumerate(weights):
        np.testing.assert_allclose(found, sum(one[4][place].numpy() for one in alone))


def test_a_long_masked_batch_is_compiled_to_the_same_results():
    layer, x, lengths = nn.LSTM(8, 32), dev.sample_normal((40, 23, 8)), dev.arange(40) % 23 + 1
    output, (hidden, _) = layer(x, mask=dev.arange(23)[None] < lengths[:, None])
    np.testing.assert_allclose(hidden[0], layer(x)[0].select(lengths - 1), atol=1e-6)
    assert not output[0, 1:].any()
    with pytest.raises(st.DtypeError, match="mask of LSTM"):
        layer(x, mask=x[..., 0])


# Each makes a layer in a dtype, and gives the shape of one example.
LAYERS = {
    "Linear": (lambda **dtype: nn.Linear(3, 2, **dtype), (3,)),
    "Bias": (lambda **dtype: nn.Bias(2, -3, **dtype), (2, 3, 3)),
    "PReLU": (lambda **dtype: nn.PReLU(2, **dtype), (2, 3)),
    "Conv2d": (lambda **dtype: nn.Conv2d(2, 2, 3, 2, 1, groups=2, **dtype), (2, 4, 3)),
    "ConvTranspose1d": (lambda **dtype: nn.ConvTranspose1d(2, 3, 2, 2, **dtype), (2, 3)),
    "MaxPool2d": (lambda **_: nn.MaxPool2d(3, 2, 1), (2, 4, 3)),
    "AvgPool2d": (lambda **_: nn.AvgPool2d(2, ceil_mode=True), (2, 4, 3)),
    "AdaptiveAvgPool2d": (lambda **_: nn.AdaptiveAvgPool2d(2), (2, 4, 3)),
    "GlobalMinPool2d": (lambda **_: nn.GlobalMinPool2d(), (2, 4, 3)),
    "Upsample": (lambda **_: nn.Upsample(5, mode="bilinear"), (2, 4, 3)),
    "Conv2d reflecting": (lambda **dtype: nn.Conv2d(2, 2, 3, 2, 1, padding_mode="reflect", **dtype), (2, 4, 3)),
    "BatchNorm3d": (lambda **dtype: nn.BatchNorm3d(2, **dtype), (2, 2, 1, 3)),
    "PixelShuffle": (lambda **_: nn.PixelShuffle(2), (4, 1, 2)),
    "GLU": (lambda **_: nn.GLU(), (4,)),
    "RotaryEmbedding": (lambda **_: nn.RotaryEmbedding(2, interleaved=True), (2, 3)),
    "LSTMCell": (lambda **dtype: nn.LSTMCell(3, 2, **dtype), (3,)),
    "Flatten": (lambda **_: nn.Flatten(), (2, 3)),
    "BatchNorm2d": (lambda **dtype: nn.BatchNorm2d(2, **dtype), (2, 2, 3)),
    "LayerNorm": (lambda **dtype: nn.LayerNorm(4, **dtype), (4,)),
    "RMSNorm": (lambda **dtype: nn.RMSNorm(4, **dtype), (4,)),
    "GroupNorm": (lambda **dtype: nn.GroupNorm(2, 4, **dtype), (4, 2)),
    "LSTM": (lambda **dtype: nn.LSTM(2, 2, bidirectional=True, **dtype), (3, 2)),
    "GRU": (lambda **dtype: nn.GRU(2, 2, 2, **dtype), (3, 2)),
    "MultiheadAttention": (lambda **dtype: nn.MultiheadAttention(3, 2, head_dim=2, value_head_dim=1, **dtype), (3, 3)),
    "TransformerEncoderLayer": (lambda **dtype: nn.TransformerEncoderLayer(4, 2, 3, 0.0, "gelu", **dtype), (3, 4)),
}


def output_of(layer, x):
    output = layer(x.trace(train=True))
    return output[0] if isinstance(output, tuple) else output


@pytest.mark.parametrize("name", LAYERS)
def test_first_and_second_derivatives(name):
    make, shape = LAYERS[name]
    layer, x = make(**DOUBLE), draw(2, *shape)

    def loss(layer, x):
        return output_of(layer, x).sin().sum()

    def steepness(layer, x):
        to_layer, to_x = st.grad(loss, wrt=(0, 1))(layer, x)
        return sum(one.square().sum() for one in [to_x, *to_layer.parameters().values()])

    st.gradcheck(loss, layer, x)
    st.gradcheck(steepness, layer, x)


@pytest.mark.parametrize("name", LAYERS)
def test_an_empty_batch_gives_zero_gradients(name):
    make, shape = LAYERS[name]
    layer = make()
    gradients = output_of(layer, dev.zeros((0, *shape)).trace()).sum().backward()
    assert all(not gradients.get(one).numpy().any() for one in layer.parameters().values())


@pytest.mark.parametrize("dtype", [st.f16, st.bf16])
@pytest.mark.parametrize("name", LAYERS)
def test_half_precision(name, dtype):
    make, shape = LAYERS[name]
    half, double, x = make(dtype=dtype), make(**DOUBLE), dev.sample_normal((2, *shape), dtype=dtype)
    double.copy_from(half)
    output = output_of(half, x.trace())
    assert output.dtype is output.sum().backward().get(x).dtype is dtype
    np.testing.assert_allclose(
        output.to_dtype(st.f64).numpy(), output_of(double, x.to_dtype(st.f64)).numpy(), atol=0.06
    )


def test_names_pass_through():
    class Batch(st.Dim): ...

    class Rows(st.Dim, size=4): ...

    class Filters(st.Dim, size=6): ...

    output = nn.Conv2d(2, Filters(), 3, padding=(1, 0), groups=2)(dev.zeros((7, Batch(5), 2, Rows(), Rows())))
    assert repr(output.shape) == "(7, Batch(5), Filters(6), Rows(4), 2)"


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: nn.Linear(2, 3)(dev.zeros((2,), dtype=st.f64)), st.DtypeError, "cannot mix f64 and f32"),
        (lambda: nn.Linear(2, 3)(np.zeros(2)), TypeError, "takes tensors, not ndarray"),
        (lambda: nn.Linear(2, 3)(dev.zeros(())), st.ShapeError, "too few axes"),
        (lambda: nn.Linear(2, 3, dtype=st.i32), st.DtypeError, "is a float"),
        (lambda: nn.Linear(-2, 3), st.ShapeError, "negative"),
        (lambda: nn.Embedding(2, 3)(dev.zeros((2,))), st.DtypeError, "integer indices"),
        (lambda: nn.Sequential(nn.ReLU), TypeError, "is a class"),
        (lambda: nn.Sequential([nn.ReLU()]), TypeError, r"with \*"),
        (lambda: nn.Conv2d(3, 4, 3, groups=2), st.ShapeError, "3 channels do not divide"),
        (lambda: nn.Conv2d(3, 4, (3, 3, 3)), ValueError, "tuple of 2"),
        (lambda: nn.Conv2d(3, 4, 3, 2, "same"), ValueError, "stride of 1"),
        (lambda: nn.Conv2d(3, 4, 3, 0), ValueError, "at least 1"),
        (lambda: nn.Conv2d(3, 4, 5)(dev.zeros((3, 4, 9))), st.ShapeError, "kernel spans 5"),
        (lambda: nn.Conv2d(3, 4, 1)(dev.zeros((1, 9, 9, 3))), st.ShapeError, "9 is not 3"),
        (lambda: nn.MaxPool2d(2, padding=2), ValueError, "at most half"),
        (lambda: nn.Upsample(), ValueError, "either size or scale_factor"),
        (lambda: nn.Dropout(1.5), ValueError, r"in \[0, 1\]"),
        (lambda: nn.BatchNorm1d(2)(dev.zeros((1, 2)).trace(train=True)), st.ShapeError, "one value per channel"),
        (lambda: nn.MultiheadAttention(5, 2), st.ShapeError, "do not divide"),
        (lambda: nn.GRU(2, 3)(dev.zeros((4, 5, 2)), dev.zeros((4, 3))), st.ShapeError, r"state of shape \(1, 4, 3\)"),
        (lambda: nn.GRU(2, 3)(dev.zeros((0, 2))), st.ShapeError, "no steps"),
    ],
)
def test_mistakes(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
