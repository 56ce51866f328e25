"""A resumed run equals an unbroken one. Run as a program, this is the run that gets killed."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import shapetensor as st
from shapetensor import L, Rank1, Rank2, Tensor, nn, optim

dev = st.Cpu()


class Batch(st.Dim): ...


def train(path, compiled, seed=0, die_at=None):
    st.seed(seed)
    rng = np.random.default_rng(0)
    arrays = rng.normal(size=(20, 5)), rng.integers(3, size=20)
    batches = st.data.Batches(arrays, tuple[Tensor[Rank2[Batch, L[5]]], Tensor[Rank1[Batch], st.i64]], batch_size=8)
    model = nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.3), nn.Linear(8, 3))
    optimizer = optim.AdamW(model, lr=0.05)
    schedule = optim.CosineAnnealingLR(optimizer, 9)
    run = {"model": model, "optimizer": optimizer, "schedule": schedule, "batches": batches}
    run |= {"generator": st.generator, "losses": []}
    if path.exists():
        st.load(path, into=run)

    def step(x, y):
        loss = nn.cross_entropy(model(x.trace(train=True)), y)
        optimizer.update(loss.backward())
        schedule.step()
        return loss.detach()

    step = st.jit(step) if compiled else step
    while batches.epoch < 3:
        for x, y in batches:
            run["losses"].append(step(x, y).item())
            if len(run["losses"]) == die_at:
                os._exit(9)  # as sudden as a kill
            st.save(run, path)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_killed_run_with_dropout_and_batch_norm_resumes_bit_for_bit(tmp_path, compiled):
    broken, unbroken = tmp_path / "broken.safetensors", tmp_path / "unbroken.safetensors"
    environment = {**os.environ, "PYTHONPATH": str(Path(st.__file__).parents[1])}
    killed = subprocess.run([sys.executable, __file__, broken, "jit" * compiled], env=environment)
    assert killed.returncode == 9 and broken.exists()
    train(broken, compiled, seed=1)
    train(unbroken, compiled)
    assert broken.read_bytes() == unbroken.read_bytes()


@pytest.mark.parametrize("suffix", [".safetensors", ".npz"])
def test_adam_continues_from_its_saved_state(tmp_path, suffix):
    def run(gradients):
        weight = nn.Param(dev.ones(()))
        state = {"weight": weight, "optimizer": optim.Adam([weight], lr=0.1)}
        if path.exists():
            st.load(path, into=state)
        for gradient in gradients:
            state["optimizer"].update((weight.trace() * gradient).backward())
        st.save(state, path)
        return weight.item()

    path = tmp_path / f"run{suffix}"
    run([1.0, 2.0])
    assert run([-1.0]) == pytest.approx(0.761473, abs=1e-6)


def test_a_shared_parameter_has_one_step_after_a_load(tmp_path):
    st.save(dict.fromkeys("ab", nn.Param(dev.tensor(2.0))), tmp_path / "tied.npz")
    model = dict.fromkeys("ab", nn.Param(dev.tensor(0.0)))
    st.load(tmp_path / "tied.npz", into=model)
    optim.SGD(model, lr=0.1).update((3 * model["a"].trace() + 4 * model["b"].trace()).backward())
    assert model["a"].item() == model["b"].item() == pytest.approx(1.3)


def test_a_compiled_step_sees_a_load_and_cannot_save(tmp_path):
    weight, path = nn.Param(dev.ones((50_000,))), tmp_path / "weight.npy"
    st.save(weight, path)
    double = st.jit(lambda: weight.assign(weight.detach() * 2))
    for _ in range(2):
        double(), double()
        assert weight.max().item() == 4
        st.load(path, into=weight)
    with pytest.raises(st.JitError, match="outside the jitted function"):
        st.jit(lambda: st.save(weight, path))()


if __name__ == "__main__":
    train(Path(sys.argv[1]), bool(sys.argv[2]), die_at=5)
