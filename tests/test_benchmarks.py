"""Our side of the benchmarks, at toy sizes and with no peer: compiled and eager runs agree."""

import re
import sys
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.__main__ import main
from benchmarks.report import Result, agree
from benchmarks.suites import all_rows, inference, models, select, training, transforms
from benchmarks.suites.catalogue import FAMILIES
from benchmarks.suites.models import below, normal
from benchmarks.worker import Measurement, library_of, measure
from shapetensor.tensor.declaration import OPERATIONS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read Linux's /proc")

TOYS = [
    training.mlp("toy", (3, 5, 2), 4),
    training.cnn("toy", (2, 3, 4), 9, 2),
    training.transformer("toy", 1, 8, 2, 3, 2),
    training.lstm("toy", 4, 3, 2),
    inference.gpt2(vocabulary=11, width=8, heads=2, depth=1, context=4),
    *select(["wide/tiny/layer.BatchNorm2d", "wide/tiny/fft.rfft-"], None),
]


def run(row, runner):
    return measure(library_of(runner, "cpu"), replace(row, seconds=0))


@pytest.mark.parametrize("row", TOYS, ids=lambda row: row.name)
def test_compiled_and_eager_agree(row):
    assert Result(row, {runner: run(row, runner) for runner in ("jit", "eager")}).faults() == []


NETWORKS = [
    ("resnet", normal(2, 3, 16, 16), (2,), {"depths": (1, 1), "width": 2, "bottleneck": True}),
    ("mobilenet_v2", normal(2, 3, 8, 8), (2,), {"stages": 2}),
    ("convnext", normal(2, 3, 8, 8), (2,), {"depths": (1, 1), "width": 2}),
    ("unet", normal(1, 3, 4, 4), (1, 4, 4), {"channels": (8, 16)}),
    ("wavenet", normal(2, 1, 8), (2, 8), {"depth": 2, "width": 2}),
    ("vit", normal(2, 3, 16, 16), (2,), {"side": 16, "depth": 1, "width": 4, "heads": 2}),
    ("llama", below(3, 2, 4), (2, 4), {"tokens": 4, "depth": 1, "width": 8, "heads": 2, "groups": 1, "hidden": 4}),
    ("recommender", below(9, 4, 2), (4,), {"rows": 9, "width": 2, "fields": 2, "hidden": 4}),
    ("gru", below(3, 2, 4), (2, 4), {"width": 4}),
]


@pytest.mark.parametrize(("network", "data", "labels", "sizes"), NETWORKS, ids=[name for name, *_ in NETWORKS])
def test_every_network_learns(network, data, labels, sizes):
    row = models.training("toy/network", network, data, labels, classes=3, **sizes)
    work = library_of("eager", "cpu").train(row.arrays(), **row.settings)
    assert work.call().item() > work.call().item()


def test_padding_leaves_a_sentence_as_it_is():
    sizes = {"network": "minilm", "vocabulary": 5, "depth": 1, "width": 4, "heads": 2}
    works = [library_of("eager", "cpu").infer({"data": np.array([row])}, **sizes) for row in ([3, 1], [3, 1, 0])]
    np.testing.assert_allclose(*(work.call().numpy() for work in works), rtol=1e-5)


@pytest.mark.parametrize("row", transforms.rows(seed=0, scale=0.04), ids=lambda row: row.name)
def test_every_program_runs(row):
    assert all(np.isfinite(digest).all() and any(digest[1:]) for digest in run(row, "jit").digests)


def test_every_expression_runs():
    for row in [*select(["tiny/", "wide/tiny"], None), inference.resnet(width=1, side=32)]:
        work = getattr(library_of("eager", "cpu"), row.builder)(row.arrays(), **row.settings)
        assert work.read(work.call()), row.name


def test_the_catalogue_has_every_operation():
    texts = " ".join(one.text for family in FAMILIES.values() for one in family)
    bookkeeping = {"backward", "detach", "trace_like", "to_device", "realize", "broadcast_like", "mT", "interpolate"}
    for declared in OPERATIONS:
        name = declared.name
        timed_as_layer = name.startswith("conv")
        if name.startswith("sample_"):  # no two libraries agree on a draw
            continue
        if not (
            name.endswith(("_to", "__")) or timed_as_layer or name in bookkeeping or declared.exposure == "constructor"
        ):
            assert re.search(rf"\b{name}\b", texts), name


def test_names_are_unique():
    names = [row.name for row in all_rows(seed=1)]
    assert len(set(names)) == len(names)


def test_a_wrong_result_is_a_fault():
    row, right = TOYS[0], Measurement(digests=[[2, 1.0, 100.0]])
    assert agree(right.digests, [[2, 1.01, 100.0]], row.tolerance)
    for wrong in ([[2, 2.0, 100.0]], [[3, 1.0, 100.0]], [[2, float("nan"), 100.0]], []):
        assert Result(row, {"jit": right, "jax": Measurement(digests=wrong)}).faults()


def test_the_command_reports_a_row(capsys, tmp_path):
    main(["tiny/mean-exp-mean", "--only", "eager", "--record", str(tmp_path / "times.json")])
    assert re.search(r"tiny/mean-exp-mean-gradient \| [\d.]+ .?s", capsys.readouterr().out)
    assert "seconds" in (tmp_path / "times.json").read_text()
