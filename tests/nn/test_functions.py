"""Rotary embeddings, grids, bags, norms and losses: their ends of range, their refusals, and what jit makes of them."""

import numpy as np
import pytest

import shapetensor as st
from shapetensor import nn
from tests.table.layers import rotated

dev = st.Cpu()


def test_decoding_step_by_step_is_causal_attention_in_one_trace():
    query, key, value = (dev.sample_normal((2, heads, 5, 8)) for heads in (6, 2, 2))
    turned = nn.rotary_embedding(key)
    whole = nn.attention(nn.rotary_embedding(query), turned, value, causal=True, enable_gqa=True)

    @st.jit
    def step(query, at):
        return nn.attention(nn.rotary_embedding(query, offset=at), turned, value, dev.arange(5) <= at, enable_gqa=True)

    steps = [step(query[:, :, at : at + 1], dev.tensor(at)) for at in range(5)]
    np.testing.assert_allclose(st.concat(steps, 2), whole, atol=1e-5)


def test_late_positions_turn_as_exactly_as_early_ones(run):
    x = dev.sample_normal((3, 16))
    found = run(lambda x, at: nn.rotary_embedding(x, offset=at))(x, dev.tensor(10**8))
    expected = rotated(x.numpy().astype(float), np.arange(3) + 10**8, 1e4 ** (-np.arange(8) / 8))
    np.testing.assert_allclose(found, expected, atol=2e-6)


@pytest.mark.parametrize("channels", [1, 5])
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_points_that_are_far_away_or_no_number_read_nothing_outside(mode, channels, run):
    image = dev.full((1, channels, 3), np.inf)
    grid = dev.tensor([[[np.nan], [np.inf], [-np.inf], [3e38], [-1e10]]])
    found = run(lambda *given: nn.grid_sample(*given, mode))(image, grid)
    np.testing.assert_array_equal(found[0, 0], [np.nan, 0, 0, 0, 0])


@pytest.mark.parametrize("channels", [2, 5])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_a_spatial_transformer_has_two_derivatives(mode, channels):
    def loss(x, theta):
        return nn.grid_sample(x, nn.affine_grid(theta, x.shape), mode, "reflection").sin().sum()

    given = [dev.tensor(np.random.default_rng(0).normal(size=shape)) for shape in [(2, channels, 3, 2), (2, 2, 3)]]
    st.gradcheck(loss, *given)
    st.gradcheck(lambda *given: sum(one.square().sum() for one in st.grad(loss, wrt=(0, 1))(*given)), *given)


@pytest.mark.parametrize("size", [1e-30, 1e30, 3e38])
def test_cosines_of_vectors_whose_squares_leave_the_range(size, run):
    x, y = dev.tensor([[0.6, 0.8]]) * size, dev.tensor([[1.0, 0.0]]) * size
    assert run(lambda x, y: nn.cosine_similarity(x, y, eps=0))(x, y).item() == pytest.approx(0.6)


def test_activations_at_the_infinities(run):
    x = dev.tensor([-np.inf, np.inf, np.nan])
    for function, values, slopes in [
        (st.relu6, [0, 6], [0, 0]),
        (st.hardsigmoid, [0, 1], [0, 0]),
        (st.hardswish, [0, np.inf], [0, 1]),
        (st.mish, [0, np.inf], [0, 1]),
        (st.selu, [-1.7580993, np.inf], [0, 1.050701]),
    ]:
        found, gradient = run(lambda x, f=function: (f(x), st.grad(lambda x: f(x).sum())(x)))(x)
        np.testing.assert_allclose(found, [*values, np.nan], rtol=1e-6)
        np.testing.assert_allclose(gradient[:2], slopes, rtol=1e-6)


def test_ctc_ignores_whatever_lies_past_a_length(run):
    scores = dev.sample_normal((2, 6, 4)).log_softmax()
    padded, labels = scores.at[1, 4:].set(np.nan), dev.tensor([[1, 2, 2], [3, -100, 99]])
    both = run(st.value_and_grad(lambda x, *rest: nn.ctc_loss(x, *rest, reduction="sum")))
    loss, gradient = both(padded, labels, dev.tensor([6, 4]), dev.tensor([3, 1]))
    (first, to_first), (second, to_second) = both(scores[0], labels[0]), both(scores[1, :4], labels[1, :1])
    assert loss.item() == pytest.approx(first.item() + second.item())
    np.testing.assert_allclose(gradient, [to_first, np.pad(to_second, [(0, 2), (0, 0)])], atol=1e-6)


@pytest.mark.parametrize(("frames", "labels", "loss"), [(2, [1, 1], np.inf), (0, [1], np.inf), (0, [], 0), (2, [], 2)])
def test_ctc_with_too_few_frames_or_no_labels(frames, labels, loss, run):
    both = run(st.value_and_grad(nn.ctc_loss))
    found, gradient = both(dev.full((frames, 3), -1.0), dev.tensor(labels, dtype=st.i64))
    assert found.item() == loss
    np.testing.assert_array_equal(gradient, np.tile([-float(not labels), 0, 0], (frames, 1)))


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_bags_with_nothing_in_them(mode, run):
    bags, nothing = run(nn.EmbeddingBag(4, 2, mode=mode)), dev.zeros((0,), dtype=st.i32)
    assert bags(nothing, dev.tensor([0, 0])).tolist() == bags(nothing.reshape((2, 0))).tolist() == [[0, 0]] * 2
    assert bags(nothing, nothing).sizes == (0, 2)


HALF = {
    "grid_sample": lambda x: nn.grid_sample(x, x[..., :2] - 0.5),
    "affine_grid": lambda x: nn.affine_grid(x[0], (2, 1, 3, 3)),
    "cosine_similarity": lambda x: nn.cosine_similarity(x * 1000, x[0], -1),
    "binary_cross_entropy": lambda x: nn.binary_cross_entropy(x, 1 - x),
    "ctc_loss": lambda x: nn.ctc_loss(x.log(), dev.ones((2, 2, 1), dtype=st.u8)),
    "activations": lambda x: x.mish().selu().hardswish().relu6().hardsigmoid(),
}


@pytest.mark.parametrize("dtype", [st.f16, st.bf16])
@pytest.mark.parametrize("name", HALF)
def test_half_precision(name, dtype):
    x = (dev.sample_uniform((2, 2, 2, 3)) * 0.8 + 0.1).to_dtype(dtype)
    output = HALF[name](x.trace())
    assert output.dtype is output.sum().backward().get(x).dtype is dtype
    np.testing.assert_allclose(output.to_dtype(st.f64).numpy(), HALF[name](x.to_dtype(st.f64)), atol=0.02)


BAGS, FRAMES = nn.EmbeddingBag(4, 2), dev.zeros((3, 4))


@pytest.mark.parametrize(
    ("function", "arguments", "error", "message"),
    [
        (BAGS, [[1, 4], [0]], IndexError, "index 4"),
        (BAGS, [[1, 2], [1]], ValueError, "must start at 0"),
        (BAGS, [[1, 2], [0, 2, 1]], ValueError, "never fall"),
        (BAGS, [[1, 2], [0, 1 << 40]], ValueError, "within the indices"),
        (BAGS, [[1, 2], np.zeros(0, int)], st.ShapeError, "more offsets"),
        (BAGS, [[1, 2], [0.0]], st.DtypeError, "integer"),
        (nn.binary_cross_entropy, [[0.5, 1.5], [0.0, 1.0]], ValueError, "with_logits"),
        (nn.binary_cross_entropy, [[np.nan, 0.5], [0.0, -1.0]], ValueError, r"in \[0, 1\]"),
        (nn.ctc_loss, [FRAMES, [1, 4]], IndexError, "index 4"),
        (nn.ctc_loss, [FRAMES, [1, 0]], ValueError, "holds the blank"),
        (nn.ctc_loss, [FRAMES, [1, 2], 4], ValueError, "input_lengths"),
        (nn.ctc_loss, [FRAMES, [1, 2], 3, 1 << 40], ValueError, "target_lengths"),
        (nn.rotary_embedding, [FRAMES, [0.0, 1.0, 2.0]], st.DtypeError, "integer"),
        (lambda x: nn.batch_norm(x, x[0], x[0], training=True), [FRAMES], TypeError, "nn.Buffer"),
        (lambda x: nn.batch_norm(x, None, None), [FRAMES], ValueError, "running_mean"),
        (lambda x: nn.grid_sample(x, x, "area"), [[[[0.0]]]], ValueError, "mode is '"),
    ],
)
def test_bad_input_is_refused(function, arguments, error, message, run):
    with pytest.raises(error, match=message):
        run(function)(*map(dev.tensor, arguments))
