"""Each form of a large convolution, in all three directions, against NumPy in double precision."""

import itertools

import numpy as np
import pytest

import shapetensor as st
from shapetensor import nn
from tests.fuzzing.machines import Machine

dev = st.Cpu()


def expected(x, weight, cotangent, stride, padding, dilation, groups):
    """The result and both gradients, one tap at a time."""
    margins, spatial = [(0, 0)] * 2 + [(padding, padding)] * (x.ndim - 2), x.ndim - 2
    padded, weight, cotangent = np.pad(x.astype(float), margins), weight.astype(float), cotangent.astype(float)
    y, to_padded, to_weight = np.zeros_like(cotangent), np.zeros_like(padded), np.zeros_like(weight)

    def grouped(array):
        return array.reshape(len(array), groups, array.shape[1] // groups, -1)

    for tap in itertools.product(*map(range, weight.shape[2:])):
        seen = ..., *(slice(at * dilation, at * dilation + stride * n, stride) for at, n in zip(tap, y.shape[2:]))
        matrix = weight[..., *tap].reshape(groups, -1, weight.shape[1])
        y += (matrix @ grouped(padded[seen])).reshape(y.shape)
        to_padded[seen] += (matrix.swapaxes(1, 2) @ grouped(cotangent)).reshape(padded[seen].shape)
        products = grouped(cotangent) @ grouped(padded[seen]).swapaxes(2, 3)
        to_weight[..., *tap] = products.sum(0).reshape(weight.shape[:2])
    return y, to_padded[..., *[slice(padding, -padding or None)] * spatial], to_weight


def check(shape, outputs, kernel, stride=1, padding=0, dilation=1, groups=1, dtype=np.float32, mentions=""):
    rng, convolve = np.random.default_rng(0), getattr(nn, f"conv{len(shape) - 2}d")
    sizes = [(size + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1 for size in shape[2:]]
    shapes = shape, (outputs, shape[1] // groups, *[kernel] * len(sizes)), (shape[0], outputs, *sizes)
    arrays = [rng.standard_normal(one).astype(dtype) for one in shapes]

    def all_three(x, weight, cotangent):
        y, pullback = st.vjp(lambda x, w: convolve(x, w, None, stride, padding, dilation, groups), x, weight)
        return y, *pullback(cotangent)

    tensors, wanted = list(map(dev.tensor, arrays)), expected(*arrays, stride, padding, dilation, groups)
    compiled = st.jit(all_three)
    assert mentions in st.program(compiled, *tensors)
    for function in (all_three, compiled):
        for found, right in zip(function(*tensors), wanted, strict=True):
            np.testing.assert_allclose(found.numpy(), right, rtol=0, atol=1e-5 * abs(right).max())
    return [one.numpy() for one in compiled(*tensors)]


@pytest.mark.parametrize(
    "settings",
    [
        {"shape": (4, 40, 17, 31), "outputs": 40, "kernel": 3, "padding": 1, "groups": 40},
        {"shape": (3, 24, 23, 22), "outputs": 24, "kernel": 5, "stride": 2, "padding": 2, "groups": 24},
        {"shape": (16, 48, 5, 4), "outputs": 48, "kernel": 7, "padding": 3, "groups": 48, "dtype": np.float64},
        {"shape": (1, 19, 1500), "outputs": 19, "kernel": 31, "padding": 15, "dilation": 2, "groups": 19},
        {"shape": (2, 16, 20, 20), "outputs": 32, "kernel": 3, "padding": 1, "groups": 16},
        {"shape": (2, 64, 15, 16), "outputs": 48, "kernel": 3, "stride": 2, "padding": 1, "groups": 16},
    ],
)
def test_small_groups(settings):
    check(**settings)


@pytest.mark.parametrize(
    "settings",
    [
        {"shape": (3, 32, 21, 26), "outputs": 1, "kernel": 3, "padding": 1},
        {"shape": (2, 40, 30, 19), "outputs": 3, "kernel": 3, "padding": 5, "dilation": 2, "dtype": np.float64},
        {"shape": (2, 16, 9, 10, 11), "outputs": 2, "kernel": 2},
        {"shape": (5, 24, 700), "outputs": 4, "kernel": 7, "padding": 1},
        {"shape": (4, 3, 37, 34), "outputs": 32, "kernel": 4, "stride": 2, "padding": 1},
        {"shape": (4, 2, 41, 38), "outputs": 24, "kernel": 2, "stride": 3, "dilation": 2},
        {"shape": (3, 1, 70, 83), "outputs": 1, "kernel": 9, "padding": 4},
        {"shape": (2, 3, 60, 45), "outputs": 3, "kernel": 11, "groups": 3},
    ],
)
def test_few_channels_on_either_side(settings):
    check(**settings)


@pytest.mark.parametrize(
    "settings",
    [
        {"shape": (40, 64, 1, 1), "outputs": 48, "kernel": 3, "padding": 1},
        {"shape": (40, 32, 2, 9), "outputs": 32, "kernel": 7, "stride": 2, "padding": 3, "groups": 32},
        {"shape": (8, 32, 11, 14), "outputs": 24, "kernel": 3, "padding": 12, "dilation": 12},
        {"shape": (40, 48, 4, 4), "outputs": 50, "kernel": 4},
        {"shape": (40, 12, 20, 6), "outputs": 18, "kernel": 7, "stride": 2, "padding": 1, "groups": 3},
    ],
)
def test_windows_that_mostly_meet_padding_or_fit_only_once(settings):
    check(**settings)


def test_taps_that_meet_only_padding_are_not_multiplied():
    x, weight = dev.ones((40, 64, 1, 1)), dev.ones((48, 64, 3, 3))
    assert "k0 < 64\n" in st.program(lambda x, weight: nn.conv2d(x, weight, padding=1), x, weight)


def test_a_depthwise_convolution_does_not_depend_on_the_threads():
    results = []
    for machine in (Machine(1, "haswell"), Machine(8, "haswell", ("devices.cpu.passes.bands",))):
        with machine.in_use():
            results.append(check((8, 20, 18, 18), 20, 3, padding=1, groups=20))
    for one, other in zip(*results):
        np.testing.assert_array_equal(one, other)


@pytest.mark.parametrize(
    "settings",
    [
        {"shape": (2, 64, 2500), "outputs": 80, "kernel": 3, "padding": 1},
        {"shape": (3, 96, 1100), "outputs": 64, "kernel": 3, "padding": 64, "dilation": 64},
        {"shape": (2, 128, 1000), "outputs": 128, "kernel": 2, "dilation": 3},
        {"shape": (4, 64, 700), "outputs": 64, "kernel": 5, "padding": 4, "dilation": 2},
        {"shape": (2, 48, 31, 40), "outputs": 64, "kernel": 3, "padding": 2, "dilation": 2},
        {"shape": (4, 64, 20, 23), "outputs": 48, "kernel": 5, "padding": 2},
    ],
)
def test_tiles_of_lines_dilations_and_other_kernels(settings):
    check(**settings, mentions="multiply_add")


@pytest.mark.parametrize("machine", [Machine(), Machine(3, "haswell")], ids=["host", "avx2"])
@pytest.mark.parametrize("channels", [32, 48])
def test_long_formulas_behind_convolutions_at_several_registers(channels, machine):
    rng = np.random.default_rng(0)
    x, mixing = rng.standard_normal((2, channels, 9, 11)), rng.standard_normal((channels, channels, 1, 1)) / 6
    taps = rng.standard_normal((channels, 1, 3, 3)) / 3

    def block(x, mixing, taps):
        y = nn.conv2d(nn.conv2d(x, mixing).silu(), taps, padding=1, groups=channels).silu()
        return y, y.tanh().silu().sum((2, 3))

    def silu(x):
        return x / (1 + np.exp(-x))

    y = silu(expected(silu(expected(x, mixing, x, 1, 0, 1, 1)[0]), taps, x, 1, 1, 1, channels)[0])
    lowered = "compiler.loops", *(f"devices.cpu.kernels.{name}" for name in ("streams", "products", "stencils"))
    with machine._replace(lowered=(*lowered, "devices.cpu.passes.foresight")).in_use():
        found = st.jit(block)(*(dev.tensor(one.astype(np.float32)) for one in (x, mixing, taps)))
    for one, right in zip(found, (y, silu(np.tanh(y)).sum((2, 3))), strict=True):
        np.testing.assert_allclose(one.numpy(), right, rtol=1e-5, atol=1e-5)


def test_a_large_gradient_of_tiled_filters_is_made_in_blocks():
    with Machine(lowered=("compiler.expand.winograd",)).in_use():
        check((1, 64, 4, 4), 64, 3, padding=1, mentions="multiply_add")
