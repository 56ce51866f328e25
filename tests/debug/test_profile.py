"""`profile` and `summary`: what they count and where they put it. How long anything takes is not asserted."""

import json
import tracemalloc

import numpy as np
import pytest

import shapetensor as st
from examples.resnet import ResNet18
from shapetensor import nn, optim
from shapetensor.primitives.observers import OBSERVERS
from tests.debug.models import WAYS, Network, dev, draw

ROWS, WIDTH, INNER = 64, 64, 512
PRODUCT = 2 * ROWS * WIDTH * INNER


def cells_of(*holders):
    return [cell.numpy() for holder in holders for cell in st.tree.leaves(holder)]


@pytest.mark.parametrize("way, wrap", [*((way, st.jit) for way in WAYS), ("plain", lambda f: f)])
def test_each_layer_gets_its_forward_and_backward_work(way, wrap):
    network = Network(WIDTH, inner=INNER)
    found = st.profile(wrap(lambda x: WAYS[way](network, x.trace()).square().sum().backward()), draw(ROWS, WIDTH))
    rows = {row.layer: row for row in found.rows}
    for path in ("blocks.1.up", "blocks.1.down"):
        assert rows[path].kind == "Linear" and rows[path].forward > 0 and rows[path].backward > 0 and rows[path].bytes
        assert 3 <= rows[path].operations / PRODUCT < (3.1 if way in ("plain", "jitted module") else 4.2)
    assert sum(row.seconds for row in found.rows) == pytest.approx(found.seconds)
    assert not OBSERVERS


@pytest.mark.parametrize("wrap", [st.jit, lambda f: f])
def test_a_training_step_changes_nothing_and_its_trace_nests(wrap, tmp_path):
    def run(profiles):
        st.seed(0)
        model = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.Residual(nn.Dropout(0.5)), nn.MaxPool2d(2))
        optimizer, x = optim.Adam(model), draw(16, 3, 18, 18)
        step = wrap(lambda x: optimizer.update(model(x.trace(train=True)).square().mean().backward()))
        step(x)
        found = st.profile(step, x) if profiles else None
        step(x)
        return found, cells_of(model, optimizer)

    (found, after), (_, expected) = run(True), run(False)
    assert len(after) > 10 and all(map(np.array_equal, after, expected))
    assert {"Conv2d", "BatchNorm2d", "Dropout", "MaxPool2d", "Adam"} <= {row.kind for row in found.rows}
    assert "2.0 " in found.table() and "2.0 " not in "".join(line[:4] for line in found.table(1).splitlines())

    found.save(tmp_path / "step.json")
    events, open_until = json.loads((tmp_path / "step.json").read_text())["traceEvents"], []
    assert {("0", "forward"), ("0", "backward"), ("2.0", "forward")} <= {(one["name"], one["cat"]) for one in events}
    for event in events:
        assert event["ph"] == "X" and event["dur"] >= 0 and type(event["pid"]) is type(event["tid"]) is int
        start, end = round(event["ts"] * 1e3), round((event["ts"] + event["dur"]) * 1e3)
        open_until = [one for one in open_until if one > start]
        assert all(end <= one for one in open_until)
        open_until.append(end)
    assert end / 1e9 == pytest.approx(found.seconds, abs=1e-5)


def test_a_step_of_several_sizes_and_a_fused_layer():
    model = st.jit(nn.Sequential(nn.Linear(WIDTH, INNER, bias=False), nn.Tanh()))
    batches = [draw(rows, WIDTH) for rows in (70, 80, 90, 100)]
    rows = {row.layer: row for row in st.profile(lambda: [model(x) for x in batches]).rows}
    assert (rows["0"].operations, rows["1"].operations) == (340 * 2 * WIDTH * INNER, 340 * INNER)
    assert rows["1"].forward > 0


def test_a_step_that_raises_leaves_the_state_as_it_was():
    count = nn.Buffer(dev.zeros(()))

    def step():
        count.assign(count + 1)
        st.debug.check(count < 2, "twice")

    with pytest.raises(AssertionError, match="twice"):
        st.profile(step)
    assert count.item() == 0 and not OBSERVERS


def test_a_summary_has_the_shapes_of_a_run_and_takes_no_memory():
    model, batch = ResNet18(), dev.zeros((1024, 3, 224, 224))
    tracemalloc.start()
    found = nn.summary(model, batch)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    rows = {row.layer: row for row in found.rows}
    assert peak < 5e6 and found.parameters == 11_689_512
    assert rows["layer2.0.downsample.0"].shapes == [(1024, 128, 28, 28)] and rows[""].shapes == [(1024, 1000)]
    assert rows["conv1"].operations == 2 * 1024 * 64 * 112 * 112 * 3 * 7 * 7
    assert found.operations / 1024 == pytest.approx(2 * 1.814e9, rel=0.02)
    assert len(found.table(1).splitlines()) == 7


def test_a_summary_changes_nothing_and_counts_every_round_of_a_loop():
    class Keeping(nn.Module):
        def __init__(self):
            self.norm, self.cell, self.history = nn.BatchNorm1d(4), nn.Linear(4, 4, bias=False), []

        def forward(self, x, *, rounds):
            self.last = self.norm(x)
            self.history.append(self.last)
            return st.scan(lambda h, _: (self.cell(h), None), self.last, rounds)[0]

    model = Keeping()
    before = cells_of(model)
    rows = {row.layer: row for row in nn.summary(model, draw(3, 4).trace(train=True), rounds=10).rows}
    assert rows["cell"].operations == 10 * 2 * 3 * 4 * 4 and rows["cell"].result == "f32(3, 4)"
    assert all(map(np.array_equal, before, cells_of(model))) and not model.history and not hasattr(model, "last")
