"""Every operation of the table either agrees in ONNX Runtime, at other sizes than the example's, or is refused."""

import re
from functools import cache

import numpy as np
import pytest

import shapetensor as st
from shapetensor.shapes.sizes import named
from shapetensor.shapes.symbols import LOOSE
from tests.export.runtime import Exported, assert_agree, dev
from tests.table import all_cases, checks

CASES = {name: case for name, case in all_cases().items() if case.jit}
# All that may be refused, besides complex numbers.
LACKING = r"linalg\.(?!trace|cross|sym)|special\.(gammaln|digamma|betaln|erfc|log_ndtr|erfinv|ndtri)|nn\.dropout"
# These need the axes that this test would vary as numbers, or take long to export, or tie them in unusual ways.
FIXED = r"__iter__|nn\.(adaptive|conv_transpose|grid_sample-2)|interp|searchsorted-2|at-[012]$|isclose-0|__getitem__-3"


@cache
def axis_of(size):
    return type(f"N{size}", (st.Dim,), {})


def tensors(arrays, sizes):
    """With other sizes for some axes, and with names that match the unnamed axes in a case's own constants."""
    shapes = [[named(axis_of(n), sizes[n], LOOSE) if n in sizes else n for n in x.shape] for x in arrays]
    return [dev.tensor(np.resize(x, shape), tuple(shape)) for x, shape in zip(arrays, shapes)]


def outcome(case, given):
    try:
        return case.call(*given)
    except (ValueError, IndexError, OverflowError):
        return None


@pytest.mark.parametrize("name", CASES)
def test_it_agrees_or_is_refused(name, tmp_path):
    case, arrays = CASES[name], checks.single(CASES[name].arrays())
    varied = sorted({size for array in arrays for size in array.shape[:3]} - {1})[:2]
    sizes = {} if re.match(FIXED, name) else {size: size for size in varied}
    try:
        exported = Exported(case.call, tmp_path / "case.onnx", *tensors(arrays, sizes))
    except st.ExportError as error:
        is_named = f"cannot export {case.operation.split('.')[-1]}, since" in str(error)
        assert (is_named and re.match(LACKING, name)) or "for complex numbers" in str(error)
        return
    assert_agree(exported(*arrays), case.call(*tensors(arrays, sizes)), 2e-5 * case.tolerance)
    free = [size for size in sizes if f"N{size}" in str(exported.inputs)]
    for changed in [*({size: new} for size in free for new in (1, 2 * size + 3)), dict.fromkeys(free, 1)]:
        given = tensors(arrays, sizes | changed)
        if (expected := outcome(case, given)) is not None:
            assert_agree(exported(*given), expected, 2e-5 * case.tolerance)
