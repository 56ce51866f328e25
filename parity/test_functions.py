"""Functions against those of the same name in `torch.nn.functional`, at the ends of their ranges too."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional

import shapetensor as st
from shapetensor import nn

from .peers import compare, dev

RNG = np.random.default_rng(3)


def compare_calls(call, inputs, run, **options):
    """`call` takes the library, and then the tensors."""
    compare(lambda *given: call(nn, *given), lambda *given: call(functional, *given), inputs, run, **options)


def compare_each(ours, theirs, arrays, run, tolerance):
    """Values and slopes, each to a tolerance that is relative to itself."""
    leaves = [torch.tensor(one, requires_grad=True) for one in arrays]
    (wanted := theirs(*leaves)).sum().backward()
    both = run(lambda *given: (ours(*given), *st.grad(lambda free: ours(*free).sum())(given)))
    for found, expected in zip(both(*map(dev.tensor, arrays)), [wanted.detach(), *(one.grad for one in leaves)]):
        np.testing.assert_allclose(found.numpy(), expected.numpy(), tolerance, np.finfo(arrays[0].dtype).tiny)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-6), (np.float64, 1e-14)])
@pytest.mark.parametrize("name", ["relu6", "hardsigmoid", "hardswish", "mish", "selu"])
def test_activations_at_their_corners_and_far_out(name, dtype, tolerance, run):
    sizes = np.array([0, 1e-30, 1e-8, 0.5, 3, 6, 9, 20, 21, 22, 50, 80, 1e4, 1e30], dtype)
    # PyTorch holds the 1/6 of this slope in single precision.
    tolerance = max(tolerance, 1e-7 * (name == "hardsigmoid"))
    compare_each(getattr(st, name), getattr(functional, name), [np.concatenate([-sizes, sizes])], run, tolerance)


@pytest.mark.parametrize("spatial", [1, 2, 3])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("max_pool", (3, 2, 1, 1, True)),
        ("avg_pool", (3, 2, 1, True, False)),
        ("adaptive_max_pool", (3,)),
        ("adaptive_avg_pool", (4,)),
    ],
)
def test_pools(name, arguments, spatial, run):
    compare_calls(lambda lib, x: getattr(lib, f"{name}{spatial}d")(x, *arguments), [(2, 3, *(8, 5, 7)[:spatial])], run)


@pytest.mark.parametrize(
    ("call", "shapes"),
    [
        (lambda lib, x, *affine: lib.layer_norm(x, (3, 5), *affine), [(3, 5), (3, 5)]),
        (lambda lib, x, weight: lib.rms_norm(x, [5], weight), [(5,)]),
        (lambda lib, x, *affine: lib.group_norm(x, 2, *affine, 1e-3), [(4,), (4,)]),
        (lambda lib, x, weight, bias: lib.instance_norm(x, weight=weight, bias=bias), [(4,), (4,)]),
        (lambda lib, x, *affine: lib.batch_norm(x, None, None, *affine, True), [(4,), (4,)]),
    ],
)
def test_norms(call, shapes, run):
    compare_calls(call, [(2, 4, 3, 5), *shapes], run)


@pytest.mark.parametrize("training", [False, True])
def test_batch_norm_with_running_statistics(training, run):
    module, peer = nn.BatchNorm2d(4, dtype=st.f64), torch.nn.BatchNorm2d(4).double()

    def through(lib, owner):
        return lambda x: lib.batch_norm(
            x, owner.running_mean, owner.running_var, owner.weight, owner.bias, training, 0.3
        )

    compare(through(nn, module), through(functional, peer), [(2, 4, 3, 5)], run, module=module, peer=peer)


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(
    ("mode", "space"), [("bilinear", (4, 5)), ("bilinear", (3, 1, 4)), ("nearest", (4, 5)), ("bicubic", (4, 5))]
)
def test_grid_sample(mode, space, padding_mode, align_corners, run):
    grid = RNG.normal(size=(2, 6, *space[1:], len(space))) * 1.5
    grid[0, 0], grid[0, 1], grid[0, 2], grid[0, 3] = -1, 1, 0, 1e3 + 0.3
    inputs = [(2, 3, *space), grid]
    compare_calls(lambda lib, *given: lib.grid_sample(*given, mode, padding_mode, align_corners), inputs, run)


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("size", [(2, 3, 4, 5), (2, 1, 3, 2, 4)])
def test_affine_grid(size, align_corners, run):
    theta = (2, len(size) - 2, len(size) - 1)
    compare_calls(lambda lib, theta: lib.affine_grid(theta, size, align_corners), [theta], run)


def test_a_large_warp_in_single_precision(run):
    inputs = [(3, 5, 60, 70), RNG.uniform(-1.1, 1.1, (3, 50, 61, 2))]
    compare_calls(lambda lib, *given: lib.grid_sample(*given, align_corners=True), inputs, run, dtype=st.f32)


@pytest.mark.parametrize(("shapes", "axis"), [([(3, 4), (3, 4)], 1), ([(2, 3, 4), (3, 4)], -1), ([(2, 3, 4), (4,)], 1)])
def test_cosine_similarity(shapes, axis, run):
    compare_calls(lambda lib, x, y: lib.cosine_similarity(x, y, axis), shapes, run)


def test_cosine_similarity_of_zero_short_and_long_vectors(run):
    x, y = np.array([[0, 0], [3e-7, 4e-7], [1e150, -2e150]]), np.array([[1, 2], [1e100, 3e100], [5e-8, 1e-8]])
    compare_each(nn.cosine_similarity, functional.cosine_similarity, [x, y], run, 1e-13)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_binary_cross_entropy(reduction, run):
    weight = RNG.random(5)
    ours = partial(nn.binary_cross_entropy, weight=dev.tensor(weight), reduction=reduction)
    theirs = partial(functional.binary_cross_entropy, weight=torch.tensor(weight), reduction=reduction)
    compare(ours, theirs, list(RNG.random((2, 3, 5))), run)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("target", [0, 0.25, 1])
def test_binary_cross_entropy_of_sure_predictions(target, dtype, run):
    x = np.array([0, 1e-37, 1e-13, 1e-6, 0.3, 1 - 1e-7, 1], dtype)

    def through(lib, maker):
        targets = maker.tensor(np.full(7, target, dtype))
        return lambda x: lib.binary_cross_entropy(x, targets, reduction="none")

    compare_each(through(nn, dev), through(functional, torch), [x], run, 2e-6)


def compare_ctc(inputs, run, dtype=st.f64, **options):
    compare(
        lambda x, *rest: nn.ctc_loss(x.log_softmax(), *rest, **options),
        lambda x, *rest: functional.ctc_loss(x.log_softmax(-1).swapaxes(0, 1), *rest, **options),
        inputs,
        run,
        dtype=dtype,
    )


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("blank", [0, 4])
def test_ctc_loss(blank, reduction, run):
    """With repeats, an empty target, one that just fits, and one that cannot."""
    labels = np.array([[1, 1, 2, 3], [2, 3, 3, 3], [3, 3, 3, 1], [1, 1, 1, 1], [2, 2, 2, 2]])
    inputs = [(5, 9, 5), labels, np.array([9, 6, 4, 5, 6]), np.array([4, 2, 0, 3, 4])]
    compare_ctc(inputs, run, blank=blank, reduction=reduction, zero_infinity=True)


@pytest.mark.parametrize("dtype", [st.f32, st.f64])
def test_ctc_loss_of_long_sequences_whose_likelihood_underflows(dtype, run):
    frames, scale = (150, 1) if dtype is st.f32 else (1000, 30)
    scores = RNG.normal(size=(6, frames, 40)) * scale
    lengths = RNG.integers(100, frames + 1, 6), RNG.integers(10, 41, 6)
    compare_ctc([scores, RNG.integers(1, 40, (6, 40)), *lengths], run, dtype)
