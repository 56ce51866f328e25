"""`debug.watch` against the same network written out by hand."""

import numpy as np
import pytest

import shapetensor as st
from shapetensor import nn
from tests.debug.models import WAYS, Network, dev, draw


def by_hand(network, x):
    """The result of `blocks.1.up`, and the gradient of the sum of all in that, in float64."""
    first, block = network.blocks
    up = first(x).numpy().astype(float) @ block.up.weight.numpy().T + block.up.bias.numpy()
    return up, (network.head.weight.numpy().sum(0) @ block.down.weight.numpy()) * (1 - np.tanh(up) ** 2)


def assert_seen(network, x, result, gradient):
    for found, expected in zip((result, gradient), by_hand(network, x)):
        np.testing.assert_allclose(found.numpy(), expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("rows, width", [(3, 4), (600, 64)])
@pytest.mark.parametrize("way", ["plain", "jitted module", "remat"])
def test_around_and_inside_jit(way, rows, width):
    network = Network(width)

    def step(x):
        return WAYS[way](network, x.trace(train=True)).sum().backward().get(network.blocks[0].up.bias)

    def watched(step, x):
        with st.debug.watch(network, "blocks.*.up") as seen:
            slope = step(x)
        assert list(seen.results) == list(seen.gradients) == ["blocks.0.up", "blocks.1.up"]
        return slope, seen.results["blocks.1.up"].detach(), seen.gradients["blocks.1.up"]

    compiled = st.jit(watched)
    for seed, (run, inner) in enumerate([(watched, step), (watched, st.jit(step)), (compiled, step), (compiled, step)]):
        x = draw(rows, width, seed=seed)
        slope, *seen = run(inner, x)
        assert_seen(network, x, *seen)
        np.testing.assert_allclose(slope.numpy(), step(x).numpy(), rtol=1e-3, atol=1e-4)


def test_a_model_that_grad_copies_is_seen_and_another_like_it_is_not():
    network, other, x = Network(), Network(), draw(3, 4)
    with st.debug.watch(network, "blocks.1.up") as seen:
        for one in (network, other):
            st.grad(lambda model: model(x).sum())(one)
        other(x)
    assert_seen(network, x, seen.results["blocks.1.up"], seen.gradients["blocks.1.up"])


def test_every_round_of_a_loop_can_be_kept():
    network, x = Network(), draw(3, 4)
    with st.debug.watch(network, "blocks.1.up", keep=None) as seen:
        WAYS["scan"](network, x.trace()).sum().backward()
    assert_seen(network, x, *(st.stack(list(column)) for column in zip(*seen.calls("blocks.1.up"))))


def test_a_loss_may_use_a_result_and_not_a_gradient():
    network, x = Network(), draw(3, 4)
    weight = network.blocks[0].up.weight
    with st.debug.watch(network, "blocks.0.up") as seen:
        loss = network(x.trace()).sum()
    found = seen.results["blocks.0.up"].sum().backward().get(weight)
    np.testing.assert_allclose(found.numpy(), np.tile(x.numpy().sum(0), (4, 1)), rtol=1e-5)
    loss.backward()
    with pytest.raises(st.TapeError, match="incomplete"):
        (loss + seen.gradients["blocks.0.up"].sum()).backward().get(weight)


def test_frozen_layers_tuples_and_the_layers_of_our_own():
    model = {"rnn": nn.LSTM(4, 4).freeze(), "attention": nn.MultiheadAttention(4, 2)}
    for _ in range(2):
        with st.debug.watch(model) as seen:
            model["attention"](model["rnn"](draw(2, 3, 4).trace(train=True))[0]).sum().backward()
        assert seen.gradients["attention.out_proj"].numpy().all()
        sequence, state = seen.gradients["rnn"]
        assert sequence.shape == (2, 3, 4) and state == (None, None)


def test_forward_mode_has_results_and_no_gradients():
    network, x = Network(), draw(4)
    with st.debug.watch(network, "head") as seen:
        y, _ = st.jvp(network, (x,), (x,))
    assert seen.results["head"].tolist() == y.tolist() and not seen.gradients


def test_refusals():
    network = Network()
    with pytest.raises(ValueError, match=r"no layer has the path 'block.1.up': the nearest are 'blocks.1.up'"):
        st.debug.watch(network, "block.1.up")
    with pytest.raises(st.JitError, match="watch cannot see head inside a vmap"), st.debug.watch(network, "head"):
        st.vmap(network)(dev.ones((3, 4)))

    def one(x):
        with st.debug.watch(network, "blocks.1.up") as seen:
            network(x.trace()).sum().backward()
        return seen.results["blocks.1.up"].detach(), seen.gradients["blocks.1.up"]

    assert_seen(network, draw(3, 4), *st.vmap(one)(draw(3, 4)))
