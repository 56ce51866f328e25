"""Gradients by path, and steps that are skipped."""

import numpy as np
import pytest

import shapetensor as st
from shapetensor import nn, optim
from tests.debug.models import Network, dev, draw

OPTIMIZERS = {
    "SGD": lambda model, **options: optim.SGD(model, 0.01, momentum=0.9, dampening=0.1, **options),
    "Adam": lambda model, **options: optim.Adam(model, amsgrad=True, **options),
    "AdamW": optim.AdamW,
    "RMSprop": lambda model, **options: optim.RMSprop(model, centered=True, **options),
}


def arrays_of(*holders):
    return [cell.numpy() for holder in holders for cell in st.tree.leaves(holder)]


def test_saved_gradients_make_the_same_step(tmp_path):
    stepped = []
    for is_saved in (False, True):
        st.seed(0)
        network = Network()
        network.blocks[0].down = network.blocks[1].down
        gradients = network(draw(3, 4).trace()).square().sum().backward()
        assert list(gradients.by_path(network)) == list(network.parameters())
        st.save(gradients.by_path(network), tmp_path / "gradients.safetensors")
        optim.Adam(network).update(st.load(tmp_path / "gradients.safetensors") if is_saved else gradients)
        stepped.append(arrays_of(network))
    assert all(map(np.array_equal, *stepped))
    with pytest.raises(TypeError, match=r"by_path\(model\)"):
        st.save({"gradients": gradients}, tmp_path / "whole.safetensors")


def test_paths_under_jit_and_an_intermediates_gradient():
    layer, x = nn.Linear(2, 1), dev.tensor([3.0, 4.0])
    listed = st.jit(lambda x: layer(x.trace()).sum().backward().by_path({"head": layer}))(x)
    assert {path: one.tolist() for path, one in listed.items()} == {"head.weight": [[3, 4]], "head.bias": [1]}
    hidden = layer(x.trace())
    with pytest.raises(st.TapeError, match=r"h = h.trace\(\)"):
        (hidden * 2).sum().backward().get(hidden)
    hidden = hidden.trace()
    assert (hidden * 2).sum().backward().get(hidden).tolist() == [2]


@pytest.mark.parametrize("wrap", [lambda f: f, st.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    "name, dtype, size",
    [*((name, st.f32, 3) for name in OPTIMIZERS), ("Adam", st.bf16, 3), ("SGD", st.c64, 3), ("AdamW", st.f32, 40_000)],
)
def test_a_run_with_bad_steps_is_the_run_without_them(name, dtype, size, wrap):
    def run(scales, **options):
        weights = [nn.Param(draw(size).to_dtype(dtype)), nn.Param(draw(2).to_dtype(dtype))]
        optimizer = OPTIMIZERS[name](weights, **options)

        @wrap
        def step(scale):
            first, second = (abs(weight.trace()).to_dtype(st.f32).square() for weight in weights)
            optimizer.update((first[-1] * scale + first.sum() + second.sum()).backward())

        for scale in scales:
            step(dev.tensor(scale))
        return optimizer.skipped.item(), arrays_of(weights, optimizer.state, optimizer.steps)

    skipped, found = run([np.nan, 1.0, np.inf, -np.inf, 2.0], skip_nonfinite=True)
    none, expected = run([1.0, 2.0])
    assert (skipped, none, len(found)) == (3, 0, len(expected)) and all(map(np.array_equal, found, expected))


def test_the_count_is_saved_and_a_checkpoint_without_it_loads(tmp_path):
    weight = nn.Param(dev.tensor([0.0, 1.0]))
    optimizer = optim.Adam([weight], skip_nonfinite=True)
    st.save(optim.Adam([weight]), tmp_path / "plain.safetensors")
    assert "skipped" not in st.load(tmp_path / "plain.safetensors")
    optimizer.update(weight.trace().sqrt().sum().backward())
    st.save(optimizer, tmp_path / "skipping.safetensors")
    for name, count in (("plain", 0), ("skipping", 1)):
        st.load(tmp_path / f"{name}.safetensors", into=optimizer)
        assert optimizer.skipped.item() == count
