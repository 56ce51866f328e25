"""Memory, limits and Ctrl-C. What changes a whole process runs in one of its own, which runs this file."""

import ctypes
import gc
import os
import random
import signal
import subprocess
import sys
import threading
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pytest

import shapetensor as st
from shapetensor.devices.cpu.runtime import allocator, native
from shapetensor.devices.cpu.runtime.threads import cpu_quotas
from shapetensor.devices.turns import RUNNING
from shapetensor.primitives import addresses
from shapetensor.primitives.values import LARGE

dev = st.Cpu()
MEGABYTE = 1 << 20
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits and /proc")


def in_a_process(program):
    environment = {**os.environ, "PYTHONPATH": str(Path(st.__file__).parents[1])}
    command = [sys.executable, __file__, program.__name__]
    ended = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


CONTAINERD = "system.slice/containerd.service/kubepods-pod1.slice:cri-containerd:abc"


@pytest.mark.parametrize(
    ("membership", "files", "quotas"),
    [
        (f"0::/{CONTAINERD}\n", {f"{CONTAINERD}/cpu.max": "150000 100000\n"}, {2}),
        ("0::/a/b\n", {"a/b/cpu.max": "max 100000\n", "a/cpu.max": "300000 100000\n", "cpu.max": ""}, {3}),
        ("", {"cpu.max": "100000 100000\n"}, {1}),
        (None, {}, set()),
        ("0::/../gone (deleted)\n", {"cpu.max": "1 0"}, set()),
        (
            "5:memory:/m\n4:cpu,cpuacct:/job:1\n0::/\n",
            {"cpu/job:1/cpu.cfs_quota_us": "400000\n", "cpu/job:1/cpu.cfs_period_us": "100000\n"},
            {4},
        ),
        ("4:cpu:/\n", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, set()),
    ],
)
@on_linux
def test_the_quotas_of_control_groups(tmp_path, membership, files, quotas):
    root = tmp_path / "groups"
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    if membership is not None:
        (tmp_path / "membership").write_text(membership)
    assert set(cpu_quotas(tmp_path / "membership", root)) == quotas


def without_executable_memory():
    set_mdwe, refuse_exec_gain = 65, 1
    if ctypes.CDLL(None).prctl(set_mdwe, *map(ctypes.c_ulong, (refuse_exec_gain, 0, 0, 0))):
        return print("unsupported")
    with pytest.raises(st.DeviceError, match="executable memory"):
        st.jit(st.exp)(dev.ones((2,)))
    assert dev.ones((2,)).sum().item() == 2


@on_linux
def test_denied_executable_memory_is_an_error():
    if in_a_process(without_executable_memory):
        pytest.skip("needs Linux 6.3")


def status(field):
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024


def with_little_room():
    import resource

    def filled(megabytes):
        return dev.ones((megabytes * MEGABYTE // 4,)) + 1

    filled(1)
    resource.setrlimit(resource.RLIMIT_AS, (status("VmSize") + 300 * MEGABYTE,) * 2)
    lazy = np.broadcast_to(np.float32(2), (150 * MEGABYTE // 4,))
    for make in (lambda: filled(150), lambda: dev.tensor(lazy)):
        filled(190)
        assert make()[-1].item() == 2
    with pytest.raises(MemoryError):
        filled(400)
    assert filled(190)[0].item() == 2


@on_linux
def test_idle_memory_is_given_back_before_any_is_refused():
    in_a_process(with_little_room)


def test_idle_memory_makes_room_for_a_new_size_but_not_for_one_that_recurs(monkeypatch):
    monkeypatch.setattr(allocator, "_MOST_IDLE_BYTES", 5 * MEGABYTE)
    allocator.give_back()
    monkeypatch.setattr(allocator, "_idle", {size: [] for size in allocator._idle if size < MEGABYTE})
    idle = []
    with RUNNING:
        for megabytes in (4, 3, 4, 3):
            allocator.recycled(megabytes * MEGABYTE)
            idle.append(allocator._idle_bytes // MEGABYTE)
    allocator.give_back()
    assert idle == [0, 0, 3, 4]


WRITES = {
    "tail": lambda x: x.at[-3:].set(7),
    "add": lambda x: x.at[1:, 5:-5].add(7),
    "steps": lambda x: x.at[::-2, 1::3].set(7),
    "long steps": lambda x: x.at[::100].add(7),
    "column": lambda x: x.at[:, 5].set(7),
    "whole": lambda x: x.at[::-1].set(7),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
@pytest.mark.parametrize("compile", [lambda write: write, st.jit], ids=["eager", "jit"])
def test_a_write_takes_the_memory_of_its_result_once(write, compile):
    write, x = compile(write), dev.zeros((1024, 1024))
    write(x)
    allocator.give_back()
    tracemalloc.start()
    try:
        write(x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.1 * 4 * MEGABYTE


@pytest.mark.parametrize(
    ("shape", "cases", "large"), [((5, 6, 4), 150, LARGE), ((5, 6, 4), 300, 0), ((40, 41, 25), 6, LARGE)]
)
def test_writes_to_any_slices_against_numpy(shape, cases, large, monkeypatch):
    monkeypatch.setattr(addresses, "LARGE", large)
    rng, draw = np.random.default_rng(0), random.Random(0)
    old, weights = rng.normal(size=(2, *shape))
    for case in range(cases):
        ends = [[draw.choice([None, None, draw.randint(-size, size)]) for _ in "ab"] for size in shape]
        key = tuple(slice(*pair, draw.choice([1, 1, 1, -1, 2, -2, 3, 4, -5])) for pair in ends)
        new, adding = rng.normal(size=old[key].shape), case % 2
        expected, kept = old.copy(), weights.copy()
        expected[key], kept[key] = new + adding * old[key], adding * weights[key]
        x, value = dev.tensor(old), dev.tensor(new)
        chosen = x.trace().at[key]
        written = (chosen.add if adding else chosen.set)(value.trace())
        gradients = (written * dev.tensor(weights)).sum().backward()
        for found, wanted in ((written, expected), (gradients.get(x), kept), (gradients.get(value), weights[key])):
            np.testing.assert_array_equal(found.numpy(), wanted)


def many_shapes():
    native._MOST_ROUTINES = 8
    warnings.simplefilter("ignore", st.JitWarning)

    def run(sizes):
        function = st.jit(lambda x: (x + 1).sum())
        assert [function(dev.ones((size,))).item() for size in sizes] == [2 * size for size in sizes]

    run(range(2, 20))
    before = status("VmRSS")
    run(range(20, 120))
    assert status("VmRSS") - before < 30 * MEGABYTE
    gc.collect()
    run([120])
    assert len(native._engines) < 16


@on_linux
def test_machine_code_is_small_and_is_freed():
    in_a_process(many_shapes)


def interrupted():
    from llvmlite import binding

    def interrupt(*_):
        if is_armed:
            raise KeyboardInterrupt

    def locks():
        for _ in range(100):
            with RUNNING:
                pass

    def allocate():
        with RUNNING:
            return [len(allocator.recycled(size << 16)) for size in (1, 2, 1)]

    def compile():
        size = draw.randrange(2, 10_000)
        assert st.jit(lambda x: (x + 1).sum())(dev.ones((size,))).item() == 2 * size

    def elsewhere():
        compile(), allocate(), binding.get_process_triple()
        finished.set()

    draw, is_armed, finished = random.Random(0), False, threading.Event()
    signal.signal(signal.SIGALRM, interrupt)
    compile()
    for work, longest, times in ((locks, 5e-5, 2000), (allocate, 5e-5, 2000), (compile, 0.01, 150)):
        for _ in range(times):
            try:
                is_armed = True
                signal.setitimer(signal.ITIMER_REAL, draw.uniform(1e-5, longest), 0.5)  # a finalizer may swallow one
                while True:
                    work()
            except KeyboardInterrupt:
                is_armed = False
        threading.Thread(target=elsewhere, daemon=True).start()
        assert finished.wait(60), f"a lock is still held after {work.__name__}"
        finished.clear()
    signal.setitimer(signal.ITIMER_REAL, 0)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer's signal")
def test_ctrl_c_at_any_moment_leaves_no_lock_held_and_nothing_broken():
    in_a_process(interrupted)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
