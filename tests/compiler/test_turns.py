"""Jitted calls from several threads: together where they share no written state, and in turns where they do."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shapetensor as st
from shapetensor import nn, optim
from shapetensor.devices.turns import TURNS

dev = st.Cpu()


class Gate:
    """A callback that holds a jitted call half way."""

    def __init__(self):
        self.reached, self.opened = threading.Event(), threading.Event()

    def __call__(self, *_):
        self.reached.set()
        assert self.opened.wait(60)


@pytest.fixture
def held():
    """A call that reads one buffer and is about to add to another, and a pool for further calls."""
    read, written, gate = nn.Buffer(dev.ones((40_000,))), nn.Buffer(dev.zeros((40_000,))), Gate()

    @st.jit
    def step():
        st.callback(gate, None, read[0])
        written.assign(written + read)

    with ThreadPoolExecutor(4) as pool:
        first = pool.submit(step)
        assert gate.reached.wait(60)
        try:
            yield read, written, gate, pool
        finally:
            gate.opened.set()
        first.result(60)
    assert not TURNS


def until_waiting(count):
    deadline = time.monotonic() + 60
    while len(TURNS) < 1 + count:
        assert time.monotonic() < deadline
        time.sleep(0.001)


def test_a_call_does_not_hold_up_what_writes_nothing_of_its(held):
    read, _, _, pool = held
    own = nn.Buffer(dev.zeros((1 << 20,)))
    pool.submit(st.jit(lambda: own.assign(own + read.sum()))).result(60)
    assert pool.submit(lambda: own.mean().item()).result(60) == 40_000


def test_what_conflicts_waits_and_then_goes_in_the_order_of_asking(held, tmp_path):
    _, written, gate, pool = held
    doubled = pool.submit(st.jit(lambda: written.assign(written * 2)))
    until_waiting(1)
    seen = pool.submit(lambda: written.max().item())
    until_waiting(2)
    saved = pool.submit(st.save, {"total": written}, tmp_path / "written.npz")
    until_waiting(3)
    gate.opened.set()
    assert (doubled.result(60), seen.result(60), saved.result(60)) == (None, 2, None)
    assert np.load(tmp_path / "written.npz")["total"].min() == 2


def test_a_callback_can_read_what_a_waiting_call_is_to_write():
    total, gate, seen = nn.Buffer(dev.zeros((3,))), Gate(), []
    add = st.jit(lambda: total.assign(total + 1))
    add()

    def look(_):
        gate()
        seen.append(total.tolist())

    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(st.jit(lambda: st.callback(look, None, total * 2)))
        assert gate.reached.wait(60)
        second = pool.submit(add)
        until_waiting(1)
        gate.opened.set()
        first.result(60), second.result(60)
    assert seen == [[1, 1, 1]] and total.tolist() == [2, 2, 2]


@pytest.mark.parametrize("count", [1, 2, 7])
def test_one_model_serves_many_sizes_at_once_while_another_trains(count, threads):
    threads(count)
    model, generator = nn.Sequential(nn.Linear(96, 256), nn.GELU(), nn.Linear(256, 96)), np.random.default_rng(0)
    serve = st.jit(lambda x, rows: model(x).softmax(-1).sort()[rows])
    requests = [dev.tensor(generator.standard_normal((size, 96), np.float32)) for size in range(40, 400, 23)]
    rows, wild = dev.tensor([0, 39]), dev.tensor([0, 500])
    expected = [serve(x, rows).numpy() for x in requests]

    def answer(number):
        if number % 5 == 0:
            with pytest.raises(IndexError, match=f"500.*{requests[number % 16].shape[0]}"):
                serve(requests[number % 16], wild)
        np.testing.assert_array_equal(serve(requests[number % 16], rows).numpy(), expected[number % 16])

    def trainer():
        st.seed(0)
        optimizer = optim.Adam(own := nn.Linear(96, 512))
        step = st.jit(lambda x: optimizer.update(own(x.trace()).square().mean().backward()))
        return lambda: [step(requests[-1]) for _ in range(30)] and own.weight.numpy()

    alone, trainers = trainer()(), [trainer(), trainer()]
    with ThreadPoolExecutor(6) as pool:
        trained = [pool.submit(train) for train in trainers]
        list(pool.map(answer, range(200)))
    for weight in trained:
        np.testing.assert_array_equal(weight.result(), alone)


def test_a_model_that_is_served_while_it_is_updated_is_never_half_new():
    layers = [nn.Buffer(dev.zeros((256, 256))) for _ in range(2)]
    x, done = dev.ones((128, 256)), threading.Event()
    gap = st.jit(lambda: (x @ layers[0] - x @ layers[1]).abs().max())
    update = st.jit(lambda: [layer.assign(layer + 1) for layer in layers])

    def serve():
        return {gap().item() for _ in iter(done.is_set, True)}

    with ThreadPoolExecutor(3) as pool:
        servers = [pool.submit(serve) for _ in range(3)]
        try:
            for _ in range(100):
                update()
        finally:
            done.set()
    assert set.union(*(one.result() for one in servers)) == {0} and layers[1].min().item() == 100
