"""Jitted steps in long runs, in threads and processes, when interrupted, and past the limits."""

import gc
import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import shapetensor as st
from shapetensor import nn, optim
from shapetensor.devices.cpu.runtime import native
from shapetensor.transforms.tracing import decorator

dev = st.Cpu()


def eager(function):
    return function


def counting_step(size, transform=st.jit):
    """A step that takes 1 from each element of two parameters, and the state that it changes."""
    first, second = nn.Param(dev.zeros((size,))), nn.Param(dev.zeros((3,)))
    opt = optim.SGD([first, second], lr=1.0)

    @transform
    def step():
        opt.update((first.trace().sum() + second.trace().sum()).backward())
        return -second[0].detach()

    def counts():
        return {*(-first.numpy()).tolist(), *(-second.numpy()).tolist(), *opt.steps.tolist()}

    return step, counts


def test_memory_is_flat_over_many_steps():
    step, counts = counting_step(4)
    step()
    tracemalloc.start()
    try:
        for _ in range(100_000):
            step()
        grown = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert grown < 100_000 and counts() == {100_001}


def test_a_new_size_that_python_needs_at_every_call_warns_and_keeps_few_programs(monkeypatch):
    monkeypatch.setattr(decorator, "MOST_TRACES", 4)

    def programs():
        gc.collect()
        return sum(type(item) is decorator.Trace for item in gc.get_objects())

    total, before = st.jit(lambda x: x[: len(x)].sum()), programs()
    with pytest.warns(st.JitWarning, match="the shape of x changed"):
        assert [total(dev.arange(size)).item() for size in range(12)] == [sum(range(size)) for size in range(12)]
    assert programs() - before == 4


def test_large_eager_work_compiles_nothing_for_a_new_batch_size():
    layer = nn.Linear(300, 200)

    def check(rows):
        x = dev.sample_normal((rows, 300))
        found = layer(x.trace()).sum().backward().get(layer.weight)
        np.testing.assert_allclose(found.numpy()[-1], x.numpy().sum(0), atol=1e-3)
        return set(native._compiled)

    compiled = [check(rows) for rows in range(200, 248)]
    assert compiled[-1] == compiled[23]


def test_eight_threads_do_large_eager_work_at_once():
    def work(k):
        x = dev.tensor(np.full((200, 200), k, np.float32))
        return {st.grad(lambda x: (x @ x).sum())(x).numpy().max() for _ in range(10)}

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == [{400 * k} for k in range(8)]


def test_eight_threads_lose_no_step_and_read_no_torn_value():
    step, counts = counting_step(40_000)
    barrier = threading.Barrier(8)

    def work(_):
        barrier.wait(30)
        return [step().item() for _ in range(40)]

    with ThreadPoolExecutor(8) as pool:
        seen = [count for run in pool.map(work, range(8)) for count in run]
    assert sorted(seen) == list(range(1, 321)) and counts() == {320}


def test_what_a_thread_reads_stays_while_another_steps():
    total, done = nn.Buffer(dev.zeros((40_000,))), threading.Event()
    step = st.jit(lambda: total.assign(total + 1))

    def work():
        while not done.is_set():
            step()

    thread = threading.Thread(target=work)
    thread.start()
    try:
        reads = [(array := total.numpy(), array[0]) for _ in range(30) if step() is None]
    finally:
        done.set()
        thread.join()
    assert all((array == first).all() for array, first in reads)


def test_a_thread_is_not_captured_by_another_threads_trace():
    total = nn.Buffer(dev.zeros(()))
    inside, written = threading.Event(), threading.Event()

    logger = logging.Logger("pause")  # jit does not look at what logging does
    logger.addFilter(lambda _: inside.set() or not written.wait(30))

    def slow(x):
        logger.warning("tracing")
        return x + total

    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(st.jit(slow), dev.tensor(1.0))
        inside.wait(30)
        total.assign(dev.tensor(5.0))
        assert total.item() == 5
        written.set()
        assert result.result().item() == 6


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning", "ignore:.*fork.*:RuntimeWarning")
@pytest.mark.parametrize("transform", [st.jit, eager])
def test_a_forked_child_computes_and_draws_its_own_numbers(transform):
    step, counts = counting_step(1 << 20, transform)
    draw = transform(lambda: dev.sample_normal((4,)))
    step(), draw()
    context = multiprocessing.get_context("fork")
    queue = context.Queue()

    def child():
        queue.put((step().item(), st.jit(st.exp)(dev.tensor(0.0)).item(), tuple(draw().tolist())))

    children = [context.Process(target=child, daemon=True) for _ in range(2)]
    for process in children:
        process.start()
    answers = [queue.get(timeout=60) for _ in children]
    for process in children:
        process.join()
    assert [answer[:2] for answer in answers] == [(2, 1)] * 2 and counts() == {1}
    assert len({tuple(draw().tolist()), *(answer[2] for answer in answers)}) == 3


SPAWNING = """
import multiprocessing
import shapetensor as st

@st.jit
def energy(x):
    return x.square().sum()

if __name__ == "__main__":
    x = st.Cpu().tensor([1.0, 2.0])
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(energy(x).item(), pool.apply(energy, (x,)).item())
"""


def test_a_jitted_function_can_be_sent_to_a_spawned_process(tmp_path):
    script = tmp_path / "spawning.py"
    script.write_text(SPAWNING)
    environment = {**os.environ, "PYTHONPATH": str(Path(st.__file__).parents[1])}
    done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True, timeout=120)
    assert done.stdout.split() == ["5.0", "5.0"], done.stderr


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer's signal")
@pytest.mark.parametrize("transform", [st.jit, eager])
def test_ctrl_c_at_any_moment_leaves_the_state_whole(transform):
    step, counts = counting_step(40_000, transform)
    for _ in range(3):  # nothing is left to compile
        step()
    outer = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for delay in np.random.default_rng(0).uniform(1e-5, 1e-3, 100):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, delay, 1)  # again, since Python drops one raised in a finalizer
                while True:
                    step()
            signal.setitimer(signal.ITIMER_REAL, 0)
            assert len(counts()) == 1
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, outer)
    (count,) = counts()
    with ThreadPoolExecutor(1) as pool:  # no lock is still held
        assert pool.submit(step).result(60).item() == count + 1


def test_ctrl_c_while_tracing_leaves_no_trace():
    total, tracer, interrupts = nn.Buffer(dev.zeros(())), sys.gettrace(), [KeyboardInterrupt]

    @st.jit
    def step():
        total.assign(total + 1)
        if interrupts:
            raise interrupts.pop()

    with pytest.raises(KeyboardInterrupt):
        step()
    assert (total.item(), step(), total.item(), sys.gettrace()) == (0, None, 1, tracer)


@pytest.fixture
def _half_a_tebibyte():
    """A limit of our own, since a system may promise any amount of memory."""
    if sys.platform != "linux":
        pytest.skip("only Linux limits the address space")
    import resource

    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (2**39 if limits[0] == resource.RLIM_INFINITY else limits[0], limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, limits)


@pytest.mark.usefixtures("_half_a_tebibyte")
@pytest.mark.parametrize("transform", [st.jit, eager])
@pytest.mark.parametrize(
    ("work", "error", "message"),
    [
        (lambda x: x[:, None] * x[None], MemoryError, "TiB"),
        (lambda x: (x[:, None] * x[None]).sort(0)[0, 0], MemoryError, "TiB"),
        (lambda x: x[:, None] * x.tile((8,))[None], st.ShapeError, "2..40 elements"),
        (lambda x: x.reshape((2**62, 2**62, -1)), st.ShapeError, "cannot reshape"),
        (lambda x: x[:, None, None, None, None, None, None], st.ShapeError, "at most 6"),
    ],
)
def test_a_size_past_memory_or_the_limits_raises_and_leaves_the_state_whole(work, error, message, transform):
    step, counts = counting_step(4, eager)
    with pytest.raises(error, match=message):
        transform(lambda x: (work(x), step()))(dev.sample_normal((2**19,)))
    assert counts() == {0} and transform(step)().item() == 1


@pytest.mark.parametrize("rows", [2, 20_000])
@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
def test_a_special_value_spoils_its_own_row_and_no_other(special, rows):
    model = nn.Sequential(nn.Linear(4, 17), nn.LayerNorm(17), nn.ReLU(), nn.Linear(17, 3), nn.Softmax())
    x = dev.sample_normal((rows, 4)).at[-1, 2].set(special)
    for function in (model, st.jit(model)):
        found = function(x).numpy()
        assert np.isnan(found[-1]).all() and np.isfinite(found[:-1]).all()


@pytest.mark.parametrize("transform", [st.jit, eager])
@pytest.mark.parametrize("index", [300, -301, 2**32 + 1, -(2**63)])
def test_one_wild_index_among_many_raises(index, transform):
    table, rows = dev.sample_normal((300, 300)), dev.arange(300).at[157].set(index)
    uses = [
        lambda x, i: x[i],
        lambda x, i: x.at[:, i].add(1.0),
        lambda x, i: x.at[i, i].set(1.0),
        lambda x, i: x.select(i),
        lambda x, i: i.one_hot(300),
        st.grad(nn.cross_entropy),
    ]
    for use in uses:
        with pytest.raises(IndexError, match=f"index {index} is out of range"):
            transform(use)(table, rows)
