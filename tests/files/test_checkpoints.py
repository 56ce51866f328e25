"""What `save` and `load` keep, convert and refuse."""

import io
import json
import pickle
import signal
import struct
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import shapetensor as st
from shapetensor import dtypes
from shapetensor.tensor.containers import Holder
from shapetensor.tensor.state import Buffer, Param

dev = st.Cpu()
both_formats = pytest.mark.parametrize("suffix", [".safetensors", ".npz"])
all_formats = pytest.mark.parametrize("suffix", [".safetensors", ".npz", ".npy"])


class Batch(st.Dim): ...


class Layer(Holder):
    def __init__(self, fill=0.0, dtype=st.f32):
        self.weight = Param(dev.full((Batch(2), 3), fill, dtype=dtype))
        self.statistics = [Buffer(dev.full((3,), fill, dtype=dtype))]
        self.eps, self.mask, self.activation = fill, dev.full((2,), fill), st.exp


@all_formats
def test_every_dtype_and_layout_comes_back_bit_for_bit(tmp_path, suffix):
    rng = np.random.default_rng(0)
    for dtype in sorted(dtypes.family(st.Dtype), key=str):
        for shape in [(), (0, 2), (3, 4), (2, 1, 2, 1, 2, 2), (200, 200)]:
            array = rng.integers(0, 2 if dtype.kind == "b" else 100, shape).astype(dtype)
            x = dev.tensor(array).permute(tuple(reversed(range(len(shape)))))
            st.save(x, tmp_path / f"x{suffix}")
            target = {"x": dev.zeros(x.shape, dtype=x.dtype)}
            st.load(tmp_path / f"x{suffix}", into=target)
            assert target["x"].dtype is x.dtype and target["x"].numpy().tobytes() == array.T.tobytes()


@all_formats
def test_files_hold_logical_order(tmp_path, suffix):
    path = tmp_path / f"x{suffix}"
    st.save(dev.tensor([[0, 1, 2], [3, 4, 5]]).permute((1, 0)), path)
    readers = {".safetensors": safetensors.numpy.load_file, ".npz": np.load, ".npy": lambda p: {"x": np.load(p)}}
    assert readers[suffix](path)["x"].tolist() == st.load(path)["x"].tolist() == [[0, 3], [1, 4], [2, 5]]


@both_formats
def test_a_module_keeps_its_cells_names_and_configuration(tmp_path, suffix):
    path = tmp_path / "mes modèles" / f"réseau 1{suffix}"
    st.save(Layer(2.0), str(path))
    layer = Layer()
    weight, before = layer.weight, layer.weight.numpy()
    st.load(path, into=layer)
    assert set(st.load(path)) == {"weight", "statistics.0"}
    assert layer.weight is weight and type(weight.shape[0]) is Batch and weight.tolist() == [[2] * 3] * 2
    assert (layer.eps, layer.mask.tolist(), before.max()) == (0, [0, 0], 0)


class Pair(NamedTuple):
    first: object
    second: object


@dataclass(frozen=True)
class Frozen:
    count: int
    pair: Pair


@dataclass
class Mutable:
    replay: np.ndarray
    frozen: Frozen


@both_formats
def test_everything_that_a_run_holds_comes_back(tmp_path, suffix):
    def state(n):
        return {
            "file": Mutable(np.full(3, n, ">i4"), Frozen(n, Pair(dev.full((), n), (n, str(n))))),
            "numbers": [np.float32(n), np.float64(n), complex(n, 1), 2**70 * n],
            "best": [float("inf"), None][n],
            "history": [{"loss": 0.1}] * n,
            3: {"done": bool(n)},
            "rng": np.random.Generator(np.random.MT19937(n)),
            "generator": st.generator,
        }

    saved, loaded = state(1), state(0)
    history = loaded["history"]
    st.save(saved, tmp_path / f"run{suffix}")
    draws = dev.sample_normal((3,)).tolist(), saved["rng"].random()
    st.load(tmp_path / f"run{suffix}", into=loaded)
    assert (dev.sample_normal((3,)).tolist(), loaded["rng"].random()) == draws
    frozen = loaded["file"].frozen
    assert (frozen.count, frozen.pair.first.item(), frozen.pair.second) == (1, 1, (1, "1"))
    assert loaded["file"].replay.tolist() == [1, 1, 1] and loaded["file"].replay.flags.writeable
    assert [(type(n), n) for n in loaded["numbers"]] == [(type(n), n) for n in saved["numbers"]]
    assert (loaded["best"], history, loaded[3]) == (None, [{"loss": 0.1}], {"done": True})


def test_every_misfit_is_reported_at_once_and_nothing_changes(tmp_path):
    path = tmp_path / "run.safetensors"
    ones = dev.ones((2,))
    st.save({"fits": ones, "n": 1, "extra": ones, "long": dev.ones((3,)), "whole": dev.arange(2), "name": 1}, path)
    target = {key: Param(dev.zeros((2,))) for key in ("fits", "absent", "long", "whole")} | {"n": 0, "name": "a"}
    with pytest.raises(st.CheckpointError) as caught:
        st.load(path, into=target)
    assert str(caught.value) == (
        f"cannot load '{path}': missing keys: absent; extra keys: extra; "
        "long: its shape is (3,) in the file, and (2,) here; whole: its dtype is i64 in the file, and f32 here; "
        "name: it is a number in the file, and a str here"
    )
    assert target["fits"].tolist() == [0, 0] and target["n"] == 0
    st.load(path, into=target, ignore=["absent", "extra", "lo*", "whole", "name"])
    assert target["fits"].tolist() == [1, 1] and target["n"] == 1


@pytest.mark.parametrize("dtype", ["<f2", ">f4", ">f8", ml_dtypes.bfloat16])
def test_weights_load_as_people_have_them(tmp_path, dtype):
    weight = np.asfortranarray(np.arange(6).reshape(2, 3).astype(dtype))
    arrays = {"weight": weight, "statistics.0": weight[1], "norm.num_batches_tracked": np.array(9)}
    if dtype is ml_dtypes.bfloat16:
        safetensors.numpy.save_file({k: v.copy() for k, v in arrays.items()}, path := tmp_path / "w.SAFETENSORS")
    else:
        np.savez_compressed(path := tmp_path / "w.npz", **arrays)
    for source in (path, arrays):
        st.load(source, into=(layer := Layer()))
        assert layer.weight.dtype is st.f32 and layer.weight.tolist() == [[0, 1, 2], [3, 4, 5]]
    weight[...] = 9
    assert layer.statistics[0].tolist() == [3, 4, 5]


@pytest.mark.parametrize(("value", "dtype"), [(1e6, st.f16), (1e300, st.f32), (300, st.u8), (-1, st.u64)])
def test_a_value_that_would_overflow_is_refused(value, dtype):
    with pytest.raises(st.CheckpointError, match=f"overflow {dtype}"):
        st.load({"x": np.array(value)}, into=Buffer(dev.zeros((), dtype=dtype)))


def test_tied_weights(tmp_path):
    tied = dict.fromkeys("ab", Param(dev.zeros(())))
    st.load({"b": np.array(2.0)}, into=tied)
    st.save(tied, tmp_path / "tied.safetensors")
    assert list(safetensors.numpy.load_file(tmp_path / "tied.safetensors")) == ["a"]
    untied = {key: Param(dev.zeros(())) for key in "ab"}
    st.load(tmp_path / "tied.safetensors", into=untied)
    assert [weight.item() for weight in untied.values()] == [2, 2]
    with pytest.raises(st.CheckpointError, match="b: it is tied to a here, and differs"):
        st.load({"a": np.array(1.0), "b": np.array(3.0)}, into=tied)


def npy(array=None, **header):
    file = io.BytesIO()
    if array is None:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, **header})
    else:
        np.save(file, array)
    return file.getvalue()


def archive(name, data):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as zipped:
        zipped.writestr(name, data)
    return file.getvalue()


def framed(header, data=b""):
    return struct.pack("<Q", len(text := json.dumps(header).encode())) + text + data


BAD_FILES = [
    ("w.npy", npy(shape=(2**40,)), "claims 4398046511104 bytes of data, and 0 follow"),
    ("w.npz", archive("x.npy", npy(shape=(2**40,))), "claims 4398046511104 bytes"),
    ("w.npy", npy(shape=(-1,)), "damaged"),
    ("w.npy", npy(np.array([{}])), "pickled"),
    ("w.npy", npy(np.array(["text"])), "w has the dtype <U4"),
    ("w.npy", npy(np.zeros((1,) * 7)), "7 axes"),
    ("w.npz", archive("x.npy", npy(np.array([{}]))), "x holds pickled"),
    ("w.npz", archive("model/data.pkl", b""), "PyTorch pickle"),
    ("w.npz", npy(np.zeros(2)), r"\.npy file: rename"),
    ("w.pt", b"", "is a pickle"),
    ("w.safetensors", archive("model/data.pkl", b""), "PyTorch pickle"),
    ("w.safetensors", pickle.dumps({"a": 1}), "a pickle"),
    ("w.safetensors", b"", "truncated to 0 bytes"),
    ("w.safetensors", b"version https://git-lfs", "Git LFS pointer"),
    ("w.safetensors", b"<!DOCTYPE html><html>", "starts with b'<!DOCTYPE"),
    ("w.safetensors", struct.pack("<Q", 2**31) + b"{}", "damaged"),
    ("w.safetensors", framed({"x": {"dtype": "U8", "shape": [2**40], "data_offsets": [0, 2**40]}}), "damaged"),
    ("w.safetensors", framed({"x": {"dtype": "F8_E4M3", "shape": [], "data_offsets": [0, 1]}}, b"0"), "F8_E4M3"),
    ("w.safetensors", framed({"__metadata__": {"shapetensor": '{"version":3}'}}), "format version 3"),
    ("w.safetensors", framed({"__metadata__": {"shapetensor": "[]"}}), "metadata is damaged"),
]


@pytest.mark.parametrize(("name", "data", "message"), BAD_FILES, ids=[message for *_, message in BAD_FILES])
def test_a_bad_file_gets_one_clear_line(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(st.CheckpointError, match=message) as caught:
        st.load(tmp_path / name)
    assert name in str(caught.value) and "\n" not in str(caught.value)


@all_formats
def test_any_truncation_is_refused_and_any_damage_is_refused_or_loads(tmp_path, suffix):
    path = tmp_path / f"x{suffix}"
    st.save(dev.ones((3,), dtype=st.c128), path)
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    for length in range(0, len(whole), 3):
        path.write_bytes(whole[:length])
        with pytest.raises(st.CheckpointError):
            st.load(path)
        path.write_bytes(whole[:length] + rng.bytes(1) + whole[length + 1 :])
        try:
            assert all(isinstance(tensor, st.Tensor) for tensor in st.load(path).values())
        except st.CheckpointError as error:
            assert "\n" not in str(error)


@pytest.mark.parametrize(
    ("obj", "name", "message"),
    [
        ({"log": sys.stdout.write}, "x.npz", "log is a .*cannot hold"),
        ({"names": np.array(["a"])}, "x.npz", "names has the dtype <U1"),
        ({"a.b": 1, "a": {"b": 2}}, "x.npz", "two entries have the key 'a.b'"),
        ({"__metadata__": np.zeros(1)}, "x.npz", "cannot have the key"),
        (Layer(), "x.npy", "holds one tensor"),
        (Layer(), "x.ckpt", "ends in .safetensors"),
        ("x.npz", "x.npz", "object first"),
    ],
)
def test_what_cannot_be_saved_leaves_no_file(tmp_path, obj, name, message):
    with pytest.raises((TypeError, ValueError), match=message):
        st.save(obj, tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_loading_into_something_immutable_is_refused():
    for target in (dev.zeros(()), (dev.zeros(()),)):
        with pytest.raises(st.CheckpointError, match="cannot be changed in place"):
            st.load({"0": np.array(1.0)}, into=target)


# A limit on file size fails the write as a full disk does, or kills the process in the middle of it.
INTERRUPTED = """
import resource, signal, sys
import shapetensor as st
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
for path in sys.argv[1:]:
    try:
        st.save(st.Cpu().ones((20_000,)), path)
    except OSError:
        print("full", flush=True)
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
st.save(st.Cpu().ones((20_000,)), sys.argv[1])
"""


@pytest.mark.skipif(not hasattr(signal, "SIGXFSZ"), reason="needs a limit on the size of files")
def test_a_save_is_all_or_nothing(tmp_path):
    paths = [tmp_path / f"x{suffix}" for suffix in (".safetensors", ".npz", ".npy")]
    for path in paths:
        st.save(dev.zeros((20_000,)), path)
    ended = subprocess.run([sys.executable, "-B", "-c", INTERRUPTED, *paths], capture_output=True, text=True)
    assert (ended.returncode, ended.stdout.split()) == (-signal.SIGXFSZ, ["full"] * 3)
    assert all(st.load(path)["x"].tolist() == [0] * 20_000 for path in paths)
    assert len(list(tmp_path.glob(".saving-*"))) == 1  # only the kill left one


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX's permissions and links")
@all_formats
def test_saving_onto_the_file_just_loaded_keeps_its_tensors_mode_and_link(tmp_path, suffix):
    real, link = tmp_path / "store" / f"x{suffix}", tmp_path / f"x{suffix}"
    st.save(dev.ones((50_000,)), real)
    (tmp_path / "plain").touch()
    assert real.stat().st_mode == (tmp_path / "plain").stat().st_mode
    real.chmod(0o640)
    link.symlink_to(real)
    loaded = st.load(link)
    st.save({"x": loaded["x"] * 2}, link)
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o640 and st.load(real)["x"].max().item() == 2
    real.write_bytes(b"")
    assert loaded["x"].sum().item() == 50_000


@pytest.mark.parametrize("name", ["run.safetensors", "run.npz"])
def test_a_history_comes_back_into_an_empty_list(tmp_path, name):
    loss = dev.tensor(0.1)
    history = [loss, np.float32(0.3), (1, loss.to_dtype(st.bf16), [np.int8(2), np.float64("nan")]), {"best": loss > 0}]
    st.save({"history": history, "best": loss}, tmp_path / name)
    run = {"history": [], "best": float("inf")}
    st.load(tmp_path / name, into=run)
    assert repr(run) == repr({"history": history, "best": loss.item()})


@pytest.mark.parametrize("tagged", [[], ["tensor", "f8", 1], ["numpy", "u8", 300], ["tensor", "i8", 0.5], 1])
def test_a_damaged_history(tagged):
    with pytest.raises(st.CheckpointError, match="history"):
        st.load({"history": [{"": tagged}]}, into={"history": []})
