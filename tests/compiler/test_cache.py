"""The cache folder saves work and never changes a result. Other processes run this file."""

import gc
import json
import os
import subprocess
import sys
from collections import Counter
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings, strategies

import shapetensor as st
from shapetensor import nn, optim
from shapetensor.devices import cache, evaluation
from shapetensor.devices.cpu import CPU, backend, kept_plans, records
from shapetensor.devices.cpu.runtime import native, object_code
from shapetensor.devices.cpu.target import Target, host
from shapetensor.primitives.primitive import Kind, Primitive
from shapetensor.primitives.values import LARGE

dev = st.Cpu()
on_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX's permissions and limits")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SHAPETENSOR_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_installation", lambda: b"this release")  # whatever is edited while the tests run
    monkeypatch.setattr(kept_plans, "_eager_plans", count())
    return tmp_path / "cache"


@pytest.fixture
def afresh(folder, monkeypatch):
    """Calls a function with no code in memory, and gives its result and the work that the cache did not save."""
    work, plan, generate = Counter(), backend.plan, object_code._object_code
    monkeypatch.setattr(backend, "plan", lambda *given: work.update(plans=1) or plan(*given))
    monkeypatch.setattr(
        object_code, "_object_code", lambda new, *on: work.update(routines=len(new)) or generate(new, *on)
    )

    def run(function):
        monkeypatch.setattr(native, "_compiled", {})
        evaluation._programs.cache_clear()
        work.clear()
        return function(), dict(work)

    return run


def small(scale=3.0):
    return st.jit(lambda x: (x * scale).sum(0))(dev.ones((5, 2))).tolist()


def training():
    st.seed(0)
    layers = nn.Conv2d(8, 16, 3, padding=1), nn.BatchNorm2d(16), nn.MaxPool2d(2), nn.Dropout(0.1), nn.Flatten()
    model, x = nn.Sequential(*layers, nn.Linear(1024, 3)), dev.sample_normal((16, 8, 16, 16))
    optimizer = optim.Adam(model)

    @st.jit
    def step(x):
        loss = nn.cross_entropy(model(x.trace(train=True)), dev.tensor(np.arange(16) % 3))
        optimizer.update(loss.backward())
        return loss.detach()

    return [step(x).item() for _ in range(3)]


def recurrent():
    st.seed(0)
    layer = nn.LSTM(4, 8)
    return st.jit(st.grad(lambda x: layer(x)[0].sum()))(dev.sample_normal((2, 40, 4))).tolist()


def looping():
    return st.jit(lambda x: st.while_loop(lambda x: x.sum() < 1000, lambda x: x * 1.5, x))(dev.ones((3,))).tolist()


def calls_and_odd_dtypes():
    def function(x):
        spectrum = st.fft.fft(x) * (1 + 2j)
        return st.linalg.inv(x) + x.sort(axis=0).to_dtype(st.bf16).to_dtype(st.f32) * 0.3 + spectrum.abs()

    return st.jit(function)(dev.tensor([[4.0, 1.0], [2.0, 3.0]])).tolist()


def eager():
    x = dev.tensor(np.linspace(0, 1, 4 * LARGE, dtype=np.float32).reshape(-1, 256))
    return (x.softmax() @ x.T).sum().item()


@pytest.mark.parametrize("program", [small, training, recurrent, looping, calls_and_odd_dtypes, eager])
def test_a_second_start_compiles_nothing_and_gives_the_same_bits(afresh, program):
    first, work = afresh(program)
    assert work["plans"] and work["routines"]
    assert afresh(program) == (first, {})


def test_a_kept_program_is_described_alike_and_still_checks_indices(afresh):
    def run():
        pick, x = st.jit(lambda x, at: x[at] * 2), dev.ones((4,))
        with pytest.raises(IndexError, match="7"):
            pick(x, dev.tensor([7]))
        return str(st.program(pick, x, dev.tensor([1])))

    assert afresh(run)[0] == afresh(run)[0]


def test_all_that_a_program_depends_on_tells_it_apart(afresh):
    numbers = np.arange(6.0, dtype=np.float32).reshape(2, 3)
    functions = [
        lambda x: x * 0.0,
        lambda x: x * -0.0,
        lambda x: x * 2,
        lambda x: x + 2,
        lambda x: 2 - x,
        lambda x: x - 2,
        lambda x: x.sum(0),
        lambda x: x.sum(1),
        lambda x: x[:, :2],
        lambda x: x[:, 1:],
    ]
    for array in (numbers, numbers.astype(np.float64), numbers.reshape(3, 2)):
        for function in functions:
            assert st.jit(function)(dev.tensor(array)).numpy().tobytes() == function(array).tobytes()


@pytest.mark.parametrize("size", [1, 5, LARGE])
def test_a_kept_program_reads_the_constants_of_this_process(afresh, size):
    def total(table):
        return st.jit(lambda x: (x * table).max())(dev.tensor(2.0)).item()

    for top in (3, 4):
        assert total(dev.tensor(np.linspace(top, 0, size, dtype=np.float32))) == 2 * top
        assert total(dev.full((size,), float(top))) == 2 * top


def test_the_constants_of_a_loop_tell_it_apart(afresh):
    def run(factor):
        return st.jit(lambda x: st.scan(lambda carry, _: (carry * factor, None), x, 5)[0])(dev.tensor(1.0)).item()

    assert [run(2.0), run(3.0)] == [32, 243]


def test_an_edited_program_finds_its_other_routines(afresh):
    def run(scale):
        return st.jit(lambda x, y: (x.sum(), y * scale))(dev.ones((9,)), dev.ones((2, 7)))[1].numpy()[0, 0]

    afresh(lambda: run(3.0))
    assert afresh(lambda: run(5.0)) == (5, {"plans": 1, "routines": 1})


def test_eager_code_that_keeps_meeting_new_shapes_stops_writing_plans(afresh, monkeypatch):
    def run():
        return [(dev.ones((LARGE + extra,)) * 2).numpy()[-1] for extra in range(5)]

    monkeypatch.setattr(kept_plans, "_MOST_EAGER_PLANS", 3)
    afresh(run)
    assert afresh(run) == ([2] * 5, {"plans": 2})


def test_no_two_primitives_share_the_name_by_which_keys_know_them():
    primitives = (one for one in gc.get_objects() if issubclass(type(one), Primitive))
    names = Counter(one.name for one in primitives if one.kind is not Kind.COMPOSITE)
    assert [name for name, count in names.items() if count > 1] == []


def flipped(data, place):
    return data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data, other: b"",
        lambda data, other: data[:40],
        lambda data, other: data[:-1],
        lambda data, other: data + b"\0",
        lambda data, other: flipped(data, 0),
        lambda data, other: flipped(data, 33),
        lambda data, other: flipped(data, len(data) // 2),
        lambda data, other: other,
    ],
)
def test_a_damaged_entry_is_made_again(afresh, folder, damage):
    afresh(lambda: small(7.0))
    others = set(folder.iterdir())
    expected = afresh(small)
    for path in set(folder.iterdir()) - others:
        data = damage(path.read_bytes(), min(others).read_bytes())
        path.unlink()
        path.write_bytes(data)
    assert afresh(small) == expected == ([15, 15], {"plans": 1, "routines": 1})
    assert afresh(small) == ([15, 15], {})


def test_another_release_processor_or_number_of_threads_has_other_entries(afresh, monkeypatch):
    afresh(small)
    monkeypatch.setattr(cache, "_installation", lambda: b"another release")
    assert afresh(small) == ([15, 15], {"plans": 1, "routines": 1})
    monkeypatch.setattr(CPU, "target", Target(host().triple, "generic", ""))
    assert afresh(small) == ([15, 15], {"plans": 1, "routines": 1})
    monkeypatch.setattr(backend, "thread_count", lambda: st.thread_count() + 1)
    assert afresh(small)[1]["plans"] == 1


def test_a_release_is_its_sources_as_they_were_imported(tmp_path, monkeypatch):
    (source := tmp_path / "devices" / "cache.py").parent.mkdir()
    monkeypatch.setattr(cache, "__file__", str(source))
    monkeypatch.setattr(cache, "_IMPORTED", float("inf"))
    digests = [cache._installation.__wrapped__()]
    for text in ("one", "two"):
        source.write_text(text)
        digests.append(cache._installation.__wrapped__())
    monkeypatch.setattr(cache, "_IMPORTED", 0)
    assert digests[0] == cache._installation.__wrapped__() == b"" and len(set(digests)) == 3


@on_posix
@pytest.mark.parametrize("mode", [0o770, 0o707, 0o1777])
def test_what_others_can_write_is_not_read(afresh, folder, mode):
    afresh(small)
    assert folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(mode)
    assert afresh(small) == ([15, 15], {"plans": 1, "routines": 1})
    folder.chmod(0o755)
    for path in folder.iterdir():
        path.chmod(mode)
    assert afresh(small) == ([15, 15], {"plans": 1, "routines": 1})


@on_posix
def test_what_another_user_owns_is_not_read(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    owned = [cache.is_private(os.stat_result((0o40700, 0, 0, 1, owner, 0, 0, 0, 0, 0))) for owner in (0, 1000, 1001)]
    assert owned == [True, True, False]


@on_posix
def test_other_things_in_the_place_of_entries_or_of_the_folder(afresh, folder, monkeypatch):
    afresh(small)
    first, *others = folder.iterdir()
    for path, make in [(first, os.mkdir), *((other, os.mkfifo) for other in others)]:
        path.unlink()
        make(path)
    assert afresh(small)[0] == [15, 15]
    (folder / "file").touch()
    for name in ("file", "file/inside"):
        monkeypatch.setenv("SHAPETENSOR_CACHE", str(folder / name))
        assert afresh(small)[0] == [15, 15]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have other folders")
def test_the_default_is_the_users_folder_and_empty_is_off(afresh, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SHAPETENSOR_CACHE", "")
    assert afresh(small)[0] == [15, 15] and not any(tmp_path.iterdir())
    monkeypatch.delenv("SHAPETENSOR_CACHE")
    afresh(small)
    assert any((tmp_path / "shapetensor").iterdir())


def test_the_folder_is_bounded_and_keeps_what_is_used_and_what_is_not_ours(folder, monkeypatch):
    monkeypatch.setattr(cache, "_MOST_BYTES", 200_000)
    (cache.folder() / "notes.txt").write_bytes(b"mine")
    keys = [cache.key_of(str(number)) for number in range(60)]
    for number, key in enumerate(keys):
        cache.store(folder, cache.Entry([key], bytes(10_000)))
        os.utime(cache._path(folder, key), (number, number))
        assert cache.fetch(folder, keys[0]).payload == bytes(10_000)
        assert sum(path.stat().st_size for path in folder.iterdir()) <= 200_000
    assert cache.fetch(folder, keys[-1]) and not cache.fetch(folder, keys[1]) and (folder / "notes.txt").exists()


def start(folder, *program):
    environment = {**os.environ, "PYTHONPATH": str(Path(st.__file__).parents[1]), "SHAPETENSOR_CACHE": str(folder)}
    return subprocess.Popen([sys.executable, __file__, *program], env=environment, stdout=subprocess.PIPE)


def printed(process):
    output = process.communicate(timeout=120)[0]
    assert process.returncode == 0
    return json.loads(output)


def crowded():
    cache._MOST_BYTES = 100_000  # so that each also deletes what the others write
    return [small(float(scale % 10)) for scale in range(20) if not native._compiled.clear()]


def full():
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    return small()


def without_compiling():
    backend.plan = object_code._object_code = None
    return training()


def test_many_processes_share_a_folder(tmp_path):
    for process in [start(tmp_path, "crowded") for _ in range(3)]:
        assert printed(process) == [[5 * (scale % 10)] * 2 for scale in range(20)]


def test_one_process_compiles_for_the_next(tmp_path):
    assert printed(start(tmp_path, "training")) == printed(start(tmp_path, "without_compiling"))


@on_posix
def test_a_full_disk_costs_only_time(tmp_path):
    assert printed(start(tmp_path, "full")) == [15, 15] and not any(tmp_path.iterdir())


def test_threads_share_the_making_of_machine_code_and_pass_on_its_errors(afresh, monkeypatch):
    monkeypatch.setenv("SHAPETENSOR_CACHE", "")
    monkeypatch.setattr(object_code, "_LEAST_BATCH", 1)
    monkeypatch.setattr(native, "Generation", lambda target, _: object_code.Generation(target, 4))
    sizes = range(2, 12)
    assert [one.item() for one in st.jit(lambda xs: [x.sum() for x in xs])([dev.ones((n,)) for n in sizes])] == [*sizes]
    monkeypatch.setattr(object_code, "_ATTRIBUTES", "nonsense")
    with pytest.raises(RuntimeError, match="nonsense"):
        afresh(training)


ATOMS = strategies.none() | strategies.booleans() | strategies.integers() | strategies.floats() | strategies.text()


@settings(max_examples=60, derandomize=True, deadline=None)
@given(strategies.recursive(ATOMS, lambda inner: strategies.lists(inner) | strategies.tuples(inner, inner)))
def test_plain_data_comes_back_as_it_was(data):
    assert repr(records.from_text(records.to_text(data))) == repr(data)


def test_records_keep_layouts_and_identities_and_make_nothing_else():
    array, shared = np.arange(24.0).reshape(2, 3, 4).T[::-2], []
    text = records.to_text([array, shared, shared, [], print], [print])
    copy, first, second, third, function = records.from_text(text, [len])
    assert (copy == array).all() and copy.strides == array.strides
    assert first is second is not third and function is len
    for make in (lambda: records.to_text(print), lambda: records.from_text('["x",["pathlib:Path",0],["list",1]]')):
        with pytest.raises(records.NotRecordable):
            make()


if __name__ == "__main__":
    cache._IMPORTED = float("inf")
    print(json.dumps(globals()[sys.argv[1]]()))
