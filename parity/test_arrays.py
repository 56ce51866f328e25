"""Array functions against PyTorch's, in value and gradient, at the ends of their ranges."""

import numpy as np
import pytest
import torch

import shapetensor as st

from .peers import dev

RNG = np.random.default_rng(4)
SIZES = np.array([1e-30, 1e-8, 0.3, 0.999, 1, 2.5, 2**23 + 1, 1e18, 1e30])
ENDS = np.concatenate([-SIZES, SIZES])
WILD = np.array([*ENDS, 0, -0.0, np.inf, -np.inf, np.nan])
# Rows with gaps, with an infinity, and with nothing but gaps.
GAPS = np.array([[1e30, np.nan, 3e29, 1], [np.nan, 1e-30, np.nan, 3e-30], [np.inf, 1, np.nan, 2], [np.nan] * 4])
ROWS = RNG.permuted(np.tile(ENDS, (3, 1)), axis=1)
SCALES = np.array([1e-15, 1, 1e15])[:, None, None]
MATRICES = RNG.normal(size=(3, 4, 4)) * SCALES


def pairs(first, second):
    return [one.ravel() for one in np.meshgrid(first, second)]


# The call, which takes the library first; its inputs; and PyTorch's call where that differs.
CASES = {
    "trunc": (lambda lib, x: lib.trunc(x), [WILD]),
    "copysign": (lambda lib, x, y: lib.copysign(x, y), pairs(ENDS, WILD[:-1])),
    "hypot": (lambda lib, x, y: lib.hypot(x, y), pairs(ENDS, ENDS)),
    "xlogy": (lambda lib, x, y: lib.special.xlogy(x, y), pairs(ENDS[1:7], SIZES[1:])),
    "xlog1py": (lambda lib, x, y: lib.special.xlog1py(x, y), pairs(ENDS[1:7], [*SIZES[1:], -0.75, -1e-20])),
    "diff": (lambda lib, x: x.diff(2), [WILD]),
    "meshgrid": (lambda lib, x, y: lib.meshgrid(x, y, indexing="xy")[0], [WILD[:-3], SIZES[2:]]),
    "nansum": (lambda lib, x: x.nansum(1), [GAPS]),
    "nanmean": (lambda lib, x: x.nanmean(1), [GAPS[:3]]),
    "median": (lambda lib, x: x.median(1), [ROWS[:, 1:]], lambda lib, x: x.median(1)[0]),
    **{f"quantile {q}": (lambda lib, x, q=q: x.quantile(q, 1), [ROWS]) for q in (0, 0.125, 1)},
    "cummax": (lambda lib, x: x.cummax(1), [ROWS], lambda lib, x: x.cummax(1)[0]),
    "logcumsumexp": (lambda lib, x: x.logcumsumexp(0), [np.array([-1e30, -800, -799, 1e-20, 0.5, 800, 799, -1e30])]),
    "cross": (lambda lib, x, y: lib.linalg.cross(x, y), [MATRICES[..., :3], MATRICES[..., 1:]]),
    "tensordot": (lambda lib, x, y: lib.tensordot(x, y, ([2], [1])), [MATRICES, MATRICES[1]]),
    **{f"lu {at}": (lambda lib, x, at=at: lib.linalg.lu(x)[at], [MATRICES]) for at in (1, 2)},
    "stft": (
        lambda lib, x, window: abs(st.fft.stft(x, 8, window=window)),
        [RNG.normal(size=(3, 30)) * SCALES[:, 0], np.hamming(8)],
        lambda lib, x, window: abs(torch.stft(x, 8, window=window, return_complex=True)),
    ),
}


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-4), (np.float64, 1e-11)])
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name, dtype, tolerance, run):
    """PyTorch computes in double precision, and each element is held to a tolerance that is relative to itself."""
    ours, inputs, *other = CASES[name]
    arrays = [np.asarray(one, dtype) for one in inputs]
    leaves = [torch.tensor(one, dtype=torch.float64, requires_grad=True) for one in arrays]
    wanted = (other or [ours])[0](torch, *leaves)
    slopes = torch.autograd.grad(wanted.sum(), leaves, materialize_grads=True)
    both = run(lambda *given: (ours(st, *given), *st.grad(lambda free: ours(st, *free).sum())(given)))
    for found, expected in zip(both(*map(dev.tensor, arrays)), [wanted.detach(), *slopes], strict=True):
        np.testing.assert_allclose(found.numpy(), expected.numpy(), tolerance, np.finfo(dtype).tiny)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64])
def test_shifts_of_the_largest_and_smallest_integers(dtype, run):
    limits = np.iinfo(dtype)
    x, counts = pairs(np.array([limits.min, 1, limits.max], dtype), np.array([0, 1, limits.bits - 1, 100], dtype))
    for shift in (lambda x, y: x << y, lambda x, y: x >> y):
        found = run(shift)(dev.tensor(x), dev.tensor(counts))
        np.testing.assert_array_equal(found.numpy(), shift(torch.tensor(x), torch.tensor(counts)))


def test_closeness_at_the_ends(run):
    x, y = (one.astype(np.float32) for one in pairs([*WILD, 3e38], [*WILD * (1 + 5e-6), -3e38]))
    found = run(st.isclose)(dev.tensor(x), dev.tensor(y))
    np.testing.assert_array_equal(found.numpy(), torch.isclose(torch.tensor(x), torch.tensor(y)))


def test_ranks_at_every_scale(run):
    stack = (RNG.normal(size=(4, 2)) @ RNG.normal(size=(2, 5)) * [[[0]], *SCALES**2]).astype(np.float32)
    found = run(st.linalg.matrix_rank)(dev.tensor(stack))
    assert found.tolist() == torch.linalg.matrix_rank(torch.tensor(stack)).tolist() == [0, 2, 2, 2]
