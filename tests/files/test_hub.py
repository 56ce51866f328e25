"""Folders and shard indexes as the Hugging Face hub has them, and what loading costs."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import shapetensor as st
from shapetensor import nn

dev = st.Cpu()
INDEX = "model.safetensors.index.json"
FIRST, SECOND = (f"model-0000{number}-of-00002.safetensors" for number in (1, 2))
WEIGHT, BIAS = np.arange(6, dtype=np.float32).reshape(3, 2), np.array([7, 8, 9], np.float32)
WHOLE = {"weight": WEIGHT.tolist(), "bias": BIAS.tolist()}


def index(folder, **homes):
    (folder / INDEX).write_text(json.dumps({"metadata": {"total_size": 36}, "weight_map": homes}, indent=2))


def loaded(source):
    layer = nn.Linear(2, 3)
    st.load(source, into=layer)
    found = {key: tensor.tolist() for key, tensor in layer.parameters().items()}
    assert found == {key: tensor.tolist() for key, tensor in st.load(source).items()}
    return found


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "snapshots" / "main").mkdir(parents=True)
    save_file({"weight": WEIGHT}, folder / FIRST, {"format": "pt"})
    save_file({"bias": BIAS}, folder / SECOND)
    (folder / "config.json").write_text('{"hidden_size": 3}')
    index(folder, weight=FIRST, bias=SECOND)
    return folder


def test_a_folder_or_its_index(folder, monkeypatch):
    monkeypatch.chdir(folder)
    assert loaded(folder) == loaded(str(folder / INDEX)) == loaded(".") == loaded(INDEX) == WHOLE
    assert list(st.load(folder, ignore=["b*"])) == ["weight"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_index_that_an_editor_saved(folder, encoding):
    (folder / INDEX).write_text((folder / INDEX).read_text(), encoding, newline="\r\n")
    assert loaded(folder) == WHOLE


with_links = pytest.mark.skipif(sys.platform == "win32", reason="making a link takes a privilege")


@with_links
def test_the_links_of_the_hubs_cache(folder, tmp_path):
    (tmp_path / "blobs").mkdir()
    for number, path in enumerate(list(folder.iterdir())):
        path.rename(tmp_path / "blobs" / str(number))
        path.symlink_to(f"../../blobs/{number}")
    (tmp_path / "latest").symlink_to(folder)
    assert loaded(folder) == loaded(folder / INDEX) == loaded(tmp_path / "latest") == WHOLE


@with_links
def test_a_shard_must_lie_in_the_folder(folder, tmp_path):
    outside = (folder / SECOND).rename(tmp_path / SECOND)
    (folder / "link.safetensors").symlink_to(outside)
    (folder / "inner").symlink_to(tmp_path)
    for name in (f"../../{SECOND}", f"..\\..\\{SECOND}", str(outside), "C:x", "link.safetensors", f"inner/{SECOND}"):
        index(folder, weight=FIRST, bias=name)
        with pytest.raises(st.CheckpointError, match="outside the index's folder"):
            st.load(folder)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a valid shard index"),
        ('{"weight_map": {"a": "b",}}', "line 1"),
        ("[]", "weight_map"),
        ('{"weight_map": {}}', "weight_map"),
        ('{"weight_map": {"bias": null}}', "gives null for bias"),
        ('{"weight_map": {"bias": "a", "bias": "b"}}', "two values for bias"),
        ('{"weight_map": {"bias": "gone.safetensors"}}', "'gone.safetensors' is missing"),
        ('{"weight_map": {"bias": "a\\u0000"}}', "is missing"),
        (json.dumps({"weight_map": {"bias": FIRST}}), f"{FIRST} lacks keys that the index puts there: bias"),
        (json.dumps({"weight_map": {"bias": INDEX}}), f"its shard {INDEX}"),
    ],
)
def test_a_bad_index(folder, text, message):
    (folder / INDEX).write_text(text)
    with pytest.raises(st.CheckpointError, match=message):
        st.load(folder)


def test_the_index_says_which_shard_counts(folder):
    save_file({"weight": WEIGHT, "bias": -BIAS, "odd": BIAS}, folder / FIRST)
    assert {key: tensor.tolist() for key, tensor in st.load(folder).items()} == WHOLE | {"odd": BIAS.tolist()}
    save_file({"bias": BIAS, "odd": -BIAS}, folder / SECOND)
    with pytest.raises(st.CheckpointError, match="several shards hold odd"):
        st.load(folder)


def test_a_damaged_shard_is_named_and_nothing_changes(folder):
    (folder / SECOND).write_bytes((folder / SECOND).read_bytes()[:-1])
    layer = nn.Linear(2, 3)
    before = layer.weight.tolist()
    with pytest.raises(st.CheckpointError, match=f"its shard {SECOND}: it is truncated"):
        st.load(folder, into=layer)
    assert layer.weight.tolist() == before


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["model.safetensors", "other.safetensors", "pytorch_model.bin"], None),
        (["adapter_model.safetensors", "._adapter_model.safetensors", "training_args.bin"], None),
        (["a.safetensors", "b.safetensors"], "one of a.safetensors, b.safetensors"),
        ([FIRST], "not their index"),
        (["optimizer.pt", "pytorch_model.bin"], "pytorch_model.bin.*pytorch_model.safetensors"),
        (["config.json"], "without a .safetensors file"),
    ],
)
def test_which_file_of_a_folder(tmp_path, names, message):
    save_file({"weight": WEIGHT, "bias": BIAS}, tmp_path / names[0])
    for name in names[1:]:
        (tmp_path / name).touch()
    if message is None:
        assert loaded(tmp_path) == WHOLE
    else:
        with pytest.raises(st.CheckpointError, match=message):
            st.load(tmp_path)


def test_a_folder_that_is_not_there(tmp_path):
    with pytest.raises(FileNotFoundError):
        st.load(tmp_path / "model")


@pytest.mark.skipif(os.name != "posix", reason="the line is quoted for the system's shell")
@pytest.mark.parametrize("name", ["it's $x.pt", "pytorch_model.bin", "mislabelled.safetensors"])
def test_a_pickles_error_ends_in_the_line_that_converts_it(tmp_path, name):
    (tmp_path / name).write_bytes(b"\x80\x02pickled weights")
    with pytest.raises(st.CheckpointError) as caught:
        st.load(tmp_path / name)
    python, _, code, source, target = shlex.split(str(caught.value).partition("a state dict: ")[2])
    assert python == "python" and "weights_only=True" in code
    assert source == str(tmp_path / name) != target and target.endswith(".safetensors")


@pytest.mark.parametrize("suffix", [".safetensors", ".npz"])
def test_a_loaded_model_does_not_follow_its_file(tmp_path, suffix):
    source, layer, path = nn.Linear(300, 300), nn.Linear(300, 300), tmp_path / f"model{suffix}"
    st.save(source, path)
    st.load(path, into=layer)
    tensors = st.load(path)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert (layer.weight == source.weight).all() and (tensors["weight"] == source.weight).all()


def tied(dtype):
    model = {"layers": [nn.Linear(512, 512, dtype=dtype) for _ in range(64)], "head": nn.Linear(512, 8192, dtype=dtype)}
    return model | {"embedding": model["head"].weight}


def peak_of_loading(path, dtype):
    def kilobytes(name):
        return int(Path("/proc/self/status").read_text().partition(f"{name}:")[2].split()[0])

    before = kilobytes("VmRSS")
    st.load(path, into=(model := tied(getattr(st, dtype))))
    weights = model["embedding"].numpy().nbytes + sum(layer.weight.numpy().nbytes for layer in model["layers"])
    return 1024 * (kilobytes("VmHWM") - before) / weights


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's /proc")
@pytest.mark.parametrize(("stored", "wanted"), [(st.f32, "f32"), (st.bf16, "f32"), (st.f32, "bf16")])
def test_loading_holds_the_weights_once(tmp_path, stored, wanted):
    shapes = {"head.weight": (8192, 512), "embedding": (8192, 512), "head.bias": (8192,)}
    for layer in range(64):
        shapes |= {f"layers.{layer}.weight": (512, 512), f"layers.{layer}.bias": (512,)}
    save_file({key: np.ones(shape, stored.numpy) for key, shape in shapes.items()}, tmp_path / "model.safetensors")
    environment = {**os.environ, "PYTHONPATH": str(Path(st.__file__).parents[1])}
    assert float(subprocess.check_output([sys.executable, __file__, tmp_path, wanted], env=environment)) < 1.15


if __name__ == "__main__":
    print(peak_of_loading(*sys.argv[1:]))
