"""`debug.nans` stops at the first NaN, and at nothing else."""

import re
import threading

import numpy as np
import pytest

import shapetensor as st
from shapetensor import nn, optim
from tests.debug.models import WAYS, Logarithm, Network, Spread, collapsed, dev, draw, line_of


def step_of(way, network):
    return lambda x: WAYS[way](network, x.trace()).sum().backward().get(network.blocks[0].up.weight)


def checked(step):
    def inner(x):
        with st.debug.nans():
            return step(x)

    return inner


PLACES = {
    "eager": checked,
    "around jit": lambda step: checked(st.jit(step)),
    "inside jit": lambda step: st.jit(checked(step)),
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("way", WAYS)
def test_it_names_the_layer_and_the_line(way, place):
    x = draw(3, 4)
    where = f"in layer blocks.1.middle (Logarithm) of Network, at {line_of(Logarithm.forward, 'log()')}"
    with pytest.raises(FloatingPointError, match=re.escape(f"NaN in the result of log, {where}")):
        PLACES[place](step_of(way, Network(middle=Logarithm())))(x)

    step = step_of(way, collapsed())
    assert np.isnan(step(x).numpy()).any() and np.isfinite(WAYS[way](collapsed(), x).numpy()).all()
    with pytest.raises(
        FloatingPointError, match=r"gradient through \w+, in layer blocks.1.middle \(Spread\)"
    ) as caught:
        PLACES[place](step)(x)
    assert f"at {line_of(Spread.forward, 'variance =')}" in str(caught.value)

    step = step_of(way, Network())
    np.testing.assert_allclose(PLACES[place](step)(x).numpy(), step(x).numpy(), rtol=1e-4, atol=1e-6)


def test_large_tensors_and_a_model_that_is_the_argument_of_grad():
    with (
        pytest.raises(
            FloatingPointError, match=r"gradient through square, in layer blocks.1.middle.*\nafter an infinity .* sqrt"
        ),
        st.debug.nans(),
    ):
        st.grad(lambda network: network(draw(600, 64)).sum())(collapsed(64))


def test_it_tells_of_a_nan_that_came_from_outside():
    network = Network()
    with pytest.raises(FloatingPointError, match=r"blocks.0.up .* already in its input"), st.debug.nans():
        network(dev.tensor([1.0, np.nan, 0, 0]))
    network.head.bias.assign(dev.tensor([0.0, np.nan]))
    with pytest.raises(FloatingPointError, match=r"layer head .* already in its bias"), st.debug.nans():
        network(draw(4))


def test_an_operator_has_its_own_name():
    with pytest.raises(FloatingPointError, match="the result of truediv, at "), st.debug.nans():
        dev.zeros((2,)) / 0


def test_a_step_that_would_spoil_the_weights_does_not():
    weight = nn.Param(dev.tensor([0.0, 1.0]))
    with pytest.raises(FloatingPointError, match="weights after a step of Adam"), st.debug.nans():
        optim.Adam([weight]).update(weight.trace().sqrt().sum().backward())
    assert weight.tolist() == [0.0, 1.0]


def test_a_users_pullback_is_checked_at_its_own_line():
    @st.custom_vjp
    def identity(x):
        return x, lambda g: (-g).sqrt()

    with pytest.raises(FloatingPointError, match=re.escape(line_of(identity, "lambda g"))), st.debug.nans():
        identity(draw(2).trace()).sum().backward()


def test_infinities_and_masked_steps_are_no_nans():
    layer, x = nn.TransformerEncoderLayer(8, 2, 16), draw(2, 3, 8)
    hidden = dev.tensor([[True, True, False], [False, False, False]])

    def hard(x):
        return layer(x, key_mask=hidden, causal=True).sum() + st.where(x > 0, x, -np.inf).logsumexp() + x.relu().std()

    def derivatives():
        small = draw(3)
        first = st.jvp(lambda x: (x * x + 1).sqrt(), (small,), (small,))[1]
        return st.grad(hard)(x), first, st.hessian(lambda x: x.exp().sum().log())(small)

    with st.debug.nans():
        found = derivatives()
    for own, expected in zip(found, derivatives()):
        np.testing.assert_allclose(own.numpy(), expected.numpy(), rtol=1e-4, atol=1e-5)


def test_it_leaves_no_check_behind_and_sees_no_other_thread():
    negative, found = dev.tensor([-1.0]), []
    root = st.jit(lambda x: x.sqrt())
    with st.debug.nans():
        st.grad(lambda x: root(x).softmax(0).sum())(-negative)
        thread = threading.Thread(target=lambda: found.append(root(negative).item()))
        thread.start()
        thread.join()
    assert np.isnan([*found, st.grad(lambda x: root(x).softmax(0).sum())(negative).item()]).tolist() == [True, True]
