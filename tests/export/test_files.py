"""Weights beside the file, and failures that lose nothing."""

import os
import sys

import pytest

import shapetensor as st
from shapetensor import nn
from shapetensor.exporter import file
from tests.export.runtime import Exported, dev

X = dev.ones((2, 200))


def contents(folder):
    return {one.name: one.read_bytes() for one in folder.iterdir()}


@pytest.fixture
def small_files(monkeypatch):
    monkeypatch.setattr(file, "MOST_BYTES", 10_000)


def test_large_weights_lie_beside_the_file_until_it_is_replaced(small_files, tmp_path):
    for outputs, names in (100, ["m.onnx.data"]), (90, ["m.onnx.1.data"]), (80, ["m.onnx.data"]), (2, []):
        Exported(nn.Linear(200, outputs), tmp_path / "m.onnx", X).check(X)
        assert sorted(contents(tmp_path)) == ["m.onnx", *names]


@pytest.mark.parametrize("failing", ["m.onnx", "m.onnx.1.data"])
def test_a_failed_write_leaves_the_earlier_model_and_nothing_else(failing, small_files, tmp_path, monkeypatch):
    st.export(nn.Linear(200, 100), tmp_path / "m.onnx", X)
    before, replace = contents(tmp_path), os.replace

    def on_a_full_disk(new, target):
        if target.name == failing:
            raise OSError("no space left")
        return replace(new, target)

    monkeypatch.setattr(os, "replace", on_a_full_disk)
    with pytest.raises(OSError, match="no space left"):
        st.export(nn.Linear(200, 90), tmp_path / "m.onnx", X)
    assert contents(tmp_path) == before


def test_a_renamed_model_keeps_its_weights(small_files, tmp_path):
    """It still names the file of weights that it was written with."""
    st.export(nn.Linear(200, 100), tmp_path / "m.onnx", X)
    (tmp_path / "m.onnx").rename(tmp_path / "old.onnx")
    before = contents(tmp_path)
    Exported(nn.Linear(200, 100), tmp_path / "m.onnx", X).check(X)
    assert before.items() < contents(tmp_path).items()


def test_the_weights_are_as_private_as_the_model(small_files, tmp_path):
    (tmp_path / "m.onnx").touch(0o600)
    st.export(nn.Linear(200, 100), tmp_path / "m.onnx", X)
    assert [one.stat().st_mode & 0o777 for one in tmp_path.iterdir()] == [0o600] * 2


def test_without_onnx_the_error_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ModuleNotFoundError, match=r"shapetensor\[onnx\]"):
        st.export(nn.Linear(200, 2), tmp_path / "m.onnx", X)
