"""Faults that array libraries are known for, in the core and array operations."""

import gc
import threading
import weakref

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import shapetensor as st
from shapetensor import nn
from shapetensor.primitives.values import Node

dev = st.Cpu()


def matrices(x):
    return x.reshape((-1, 2, 2))


def power_of_half_spectrum(x):
    return st.fft.rfft(x).abs().square().sum(-1)


def attend_to_all_and_nothing(values):
    features = (values * 0)[..., None]
    return nn.attention(features, features, values[..., None], dev.tensor([[True, True], [False, False]]))[..., 0]


# The function of a batch of rows, one row, its result, and the gradient of that result's sum.
ROWS = {
    "ties of max": (lambda x: x.max(-1), [5, 1, 5, 5], 5, [1 / 3, 0, 1 / 3, 1 / 3]),
    "ties of min": (lambda x: x.min(-1), [1, 1, 5], 1, [0.5, 0.5, 0]),
    "ties of maximum": (lambda x: st.maximum(x, 1.0), [0, 1, 2], [1, 1, 2], [0, 0.5, 1]),
    "one zero in a product": (lambda x: x.prod(-1), [5, 0, -3], 0, [0, -15, 0]),
    "two zeros in a product": (lambda x: x.prod(-1), [0, 7, 0], 0, [0, 0, 0]),
    "a zero in a running product": (lambda x: x.cumprod(-1), [5, 0, -3], [5, 0, 0], [1, -10, 0]),
    "variance of large numbers": (lambda x: x.var(-1), [20000, 20001, 20002, 20003], 1.25, [-0.75, -0.25, 0.25, 0.75]),
    "deviation of equal numbers": (lambda x: x.std(-1), [2, 2], 0, [0, 0]),
    "logsumexp of -inf": (lambda x: x.logsumexp(-1), [-inf, -inf], -inf, [0, 0]),
    "logsumexp of large numbers": (lambda x: x.logsumexp(-1), [1000, 1000, -inf], 1000 + np.log(2), [0.5, 0.5, 0]),
    "softmax of -inf": (st.softmax, [-inf, -inf], [0, 0], [0, 0]),
    "log_softmax of a masked class": (lambda x: x.log_softmax()[:, 0], [0, -inf, 0], -np.log(2), [0.5, 0, -0.5]),
    "log_softmax of -inf": (lambda x: x.log_softmax().exp(), [-inf, -inf], [0, 0], [0, 0]),
    "an unselected root": (lambda x: st.where(x > 1, x.sqrt(), 3 * x), [0, -2, 4], [0, -6, 2], [3, 3, 0.25]),
    "an unselected quotient": (lambda x: st.where(x == 0, 1.0, x.sin() / x)[:, 0], [0, 0], 1, [0, 0]),
    "an unindexed logarithm": (lambda x: x.log()[:, 1], [0, 1, -1], 0, [0, 1, 0]),
    "powers at zero": (lambda x: x**0 + x**1 + x**2, [0, 0], [1, 1], [1, 1]),
    "zero to a power": (lambda x: 0.0**x, [2, 3], [0, 0], [0, 0]),
    "a norm at zero": (lambda x: x.square().sum(-1).sqrt() ** 2 + x[:, 0], [0, 0, 0], 0, [1, 0, 0]),
    "a 2-norm at zero": (lambda x: st.linalg.norm(x, axis=-1) ** 2 + x[:, 0], [0, 0, 0], 0, [1, 0, 0]),
    "a complex modulus": (lambda x: st.make_complex(x[:, 0], x[:, 1]).abs() ** 2, [1, -2], 5, [2, -4]),
    "an even half spectrum": (power_of_half_spectrum, [1, 2, 0, -1], 14, [6, 10, 2, -2]),
    "an odd half spectrum": (power_of_half_spectrum, [1, 2, -1], 11, [5, 8, -1]),
    "a singular determinant": (lambda x: st.linalg.det(matrices(x)), [1, 3, 2, 6], 0, [6, -2, -3, 1]),
    "log det through cholesky": (
        lambda x: 2 * st.linalg.cholesky(matrices(x))[:, [0, 1], [0, 1]].log().sum(-1),
        [4, 2, 2, 5],
        np.log(16),
        [0.3125, -0.125, -0.125, 0.25],
    ),
    "a defective exponential": (
        lambda x: st.linalg.expm(matrices(x)).sum((1, 2)),
        [0, 1, 0, 0],
        3,
        [1.5, 1, 13 / 6, 1.5],
    ),
    "repeated singular values": (lambda x: st.linalg.svd(matrices(x))[1].sum(-1), [2, 0, 0, 2], 4, [1, 0, 0, 1]),
    "repeated eigenvalues": (lambda x: st.linalg.eigh(matrices(x))[0].sum(-1), [2, 0, 0, 2], 4, [1, 0, 0, 1]),
    "a fully masked query": (attend_to_all_and_nothing, [2, 6], [4, 0], [0.5, 0.5]),
    "a stride that skips the end": (
        lambda x: nn.conv1d(x.reshape((-1, 1, 8)), dev.tensor([[[1.0, 2, 3]]]), stride=3)[:, 0],
        [1, 2, 3, 4, 5, 6, 7, 8],
        [14, 32],
        [1, 2, 3, 1, 2, 3, 0, 0],
    ),
    "ties in a pool": (lambda x: nn.MaxPool2d(2)(matrices(x))[:, 0, 0], [5, 1, 5, 0], 5, [0.5, 0, 0.5, 0]),
    "kinks": (lambda x: x.abs() + x.relu(), [0, -1], [0, 1], [0, -1]),
    "the bounds of clip": (lambda x: x.clip(0, 1), [-1, 0, 1, 2], [0, 0, 1, 1], [0, 1, 1, 0]),
    "repeated indices": (lambda x: x[:, [2, 0, 2, 2]] @ dev.tensor([1.0, 2, 3, 4]), [1, 1, 1], 10, [2, 0, 8]),
    "repeated writes": (lambda x: x.at[:, [0, 0]].set(x[:, 1:] * 2), [1, 2, 3], [6, 2, 3], [0, 1, 3]),
    "infinity outside a triangle": (lambda x: matrices(x).tril().sum((1, 2)), [1, inf, 2, 3], 6, [1, 0, 1, 1]),
    "replaced NaN": (lambda x: x.nan_to_num(7.0, 8.0), [nan, inf, 1], [7, 8, 1], [0, 0, 1]),
    "softplus far out": (st.softplus, [-inf, -200, 0, 200], [0, 0, np.log(2), 200], [0, 0, 0.5, 1]),
    "sigmoid far out": (st.sigmoid, [-inf, -200, 200, inf], [0, 0, 1, 1], [0, 0, 0, 0]),
    "silu far out": (st.silu, [-inf, -200, 200, inf], [0, 0, 200, inf], [0, 0, 1, 1]),
    "gelu far out": (st.gelu, [-inf, -200, 200, inf], [0, 0, 200, inf], [0, 0, 1, 1]),
    "tanh gelu far out": (lambda x: x.gelu("tanh"), [-inf, -1e20, 200], [0, 0, 200], [0, 0, 1]),
}


@pytest.mark.parametrize("name", ROWS)
def test_value_and_gradient(name, per_row):
    f, row, *expected = ROWS[name]
    for found, wanted in zip(per_row(f, np.array(row, float)), expected):
        assert_allclose(found, wanted, rtol=1e-6, atol=1e-30)


@pytest.mark.parametrize("padding", [0, 40_000])
def test_nan_and_infinity_are_not_hidden(padding, run):
    def each(x):
        return x.max(), x.min(), x.relu()[1], st.maximum(x, 0.0)[1], x.clip(0, 1)[1], x.softmax()[1], x.logsumexp()

    assert np.isnan([one.item() for one in run(each, dev.tensor([1.0, nan, 2.0]).pad((0, padding)))]).all()
    assert np.isnan(run(st.softmax, dev.tensor([inf, 0.0]).pad((0, padding))).numpy()[0])


@pytest.mark.parametrize("rows", [16_000, 1_000_000])
def test_long_sums_stay_accurate_along_every_axis(rows, run):
    def each(x, w):
        gradient = (x * w.trace()).sum().backward().get(w)
        return x.mean(0), x.T.mean(1), x.mean(), x.cumsum(0)[-1] / rows, gradient / rows

    for found in run(each, dev.tensor(np.full((rows, 2), 0.1, np.float32)), dev.ones((2,))):
        assert_allclose(found.numpy(), 0.1, rtol=1e-6)


@pytest.mark.parametrize("dtype", [st.f16, st.bf16])
def test_half_precision_accumulates_in_single(dtype, run):
    def each(x, zeros):
        added = x[:1].at[zeros].add(x)[0] - x[0]
        return x.sum(), x @ x, x.cumsum()[-1], st.einsum("i,i,i", x, x, x), added, (x * 2048).mean() * 2

    found = run(each, dev.tensor(np.ones(4096), dtype=dtype), dev.tensor(np.zeros(4096, int)))
    assert {one.dtype for one in found} == {dtype}
    assert [one.item() for one in found] == [4096] * 6


def test_a_half_precision_deviation_does_not_overflow(per_row):
    value, gradient = per_row(lambda x: x.std(-1), [300.0, -300.0], st.f16)
    assert (value, *gradient) == (300, 0.5, -0.5)


@pytest.mark.parametrize("dtype", [st.f16, st.bf16])
def test_a_half_precision_norm_narrows_only_the_result(dtype, per_row):
    value, gradient = per_row(lambda x: st.linalg.norm(x, axis=-1), [200.0] * 16, dtype)
    assert (value, *gradient) == (800, *[0.25] * 16)


@pytest.mark.parametrize("width", [2, 40_000])
def test_empty_axes(width, run):
    def each(x):
        names = ("sum", "prod", "mean", "var", "logsumexp")
        found = [getattr(x.trace(), name)(0) for name in names]
        gradients = [one.sum().backward().get(x) for one in (*found, x.trace().softmax(0), x.trace().max(1))]
        return [one.detach() for one in found] + [x.any(0), x.all(0), x.T @ x[:, 0]], gradients

    values, gradients = run(each, dev.zeros((0, width)))
    for found, wanted in zip(values, (0, 1, nan, nan, -inf, False, True, 0), strict=True):
        assert_array_equal(found.numpy(), np.full(width, wanted))
    assert {one.shape for one in gradients} == {(0, width)}
    for name in ("max", "min", "argmax", "argmin"):
        with pytest.raises(st.ShapeError, match=f"{name} over the empty axis 0"):
            run(lambda x, name=name: getattr(x, name)(0), dev.zeros((0, 2)))


@pytest.mark.parametrize("copies", [1, 20_000])
def test_second_derivatives_where_a_cotangent_is_zero(copies, run):
    def curvature(f):
        return st.grad(lambda x: st.grad(lambda y: f(y).sum())(x).sum())

    x = dev.tensor([0.0, -2.0, 4.0] * copies)
    assert_allclose(run(curvature(lambda x: st.where(x > 1, x.sqrt(), 3 * x)), x).numpy(), [0, 0, -1 / 32] * copies)
    # At 0 the cotangent that reaches the inner function is 0, and its derivative is not.
    assert_allclose(run(curvature(lambda x: x.expm1().square()), x).numpy()[0], 2)


@pytest.mark.parametrize("size", [2, 40_000])
def test_nothing_that_the_caller_can_write_is_shared(size):
    data, index, mask = np.arange(1.0, size + 1), np.arange(size), np.arange(size) < 1
    w = dev.tensor(np.ones(size))
    traced, chosen = w.trace(), w.trace().at[index]
    loss = (traced * dev.tensor(data)).sum() + traced[index].sum() + traced[mask].sum()
    data[:], index[:], mask[:] = 9, 0, True
    assert_array_equal(loss.backward().get(w).numpy(), np.arange(1.0, size + 1) + 1 + (np.arange(size) < 1))
    assert chosen.set(5.0).min().item() == 5
    with pytest.raises(ValueError, match="read-only"):
        w.numpy()[0] = 2


def test_graphs_are_freed_without_backward():
    gc.disable()
    try:
        hidden = dev.tensor([1.0, 2.0]).trace().exp()
        stored = weakref.ref(hidden.numpy().base)
        loss = hidden.sin().sum()
        del hidden
        assert stored() is not None
        del loss
        assert stored() is None
    finally:
        gc.enable()


def test_a_chain_of_100_000_operations_needs_no_recursion():
    x = dev.tensor(1.0)
    y = x.trace()
    for _ in range(100_000):
        y = -y
    assert y.backward().get(x).item() == 1
    del y


def test_threads_share_parameters_and_not_tapes():
    w, together, found = nn.Param(dev.tensor([1.0, 2.0])), threading.Barrier(2), {}

    def work(k):
        loss = k * w.trace().square().sum()
        together.wait()
        found[k] = loss.backward().get(w).tolist()

    threads = [threading.Thread(target=work, args=(k,)) for k in (1, 2)]
    for act in (threading.Thread.start, threading.Thread.join):
        list(map(act, threads))
    assert found == {1: [2, 4], 2: [4, 8]}


@pytest.mark.parametrize("dtype", [st.i8, st.i32, st.i64])
@pytest.mark.parametrize("copies", [1, 10_000])
def test_integer_division_never_traps(dtype, copies, run):
    lowest = np.iinfo(dtype.numpy).min
    x, y = (dev.tensor(row * copies, dtype=dtype) for row in ([7, -7, lowest, 7], [0, 2, -1, -2]))
    quotient, remainder = run(lambda x, y: (x // y, x % y), x, y)
    assert (quotient.tolist(), remainder.tolist()) == ([0, -4, lowest, -4] * copies, [0, 1, 0, -1] * copies)


@pytest.mark.parametrize("dtype", [st.f32, st.f64])
def test_jit_agrees_on_special_values(dtype):
    def each(x, y):
        names = "exp expm1 log log1p sqrt rsqrt sin cos tanh erf sigmoid softplus abs sign floor ceil round"
        pairs = x + y, x * y, x / y, x**y, x // y, x % y, st.maximum(x, y), st.minimum(x, y), st.arctan2(x, y)
        return [*(getattr(x, name)() for name in names.split()), *pairs, x < y, x != y, x.to_dtype(st.i32)]

    special = [nan, inf, -inf, 0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 2.0, 3.0, 1e-30, 88.0, -87.0, 800.0, 1e10]
    grid = [dev.tensor(axis.ravel(), dtype=dtype) for axis in np.meshgrid(special, special)]
    for place, (found, wanted) in enumerate(zip(st.jit(each)(*grid), each(*grid))):
        assert_allclose(found.numpy(), wanted.numpy(), rtol=2e-5, atol=1e-37, err_msg=f"result {place}")


@pytest.mark.parametrize("width", [9, 17, 33, 65])
def test_the_last_element_of_a_narrowed_row_leaves_the_next_row_alone(width):
    x = dev.sample_normal((width, width), dtype=st.bf16)
    found, rows = st.jit(st.grad(lambda x: x.var(0).sum()))(x), x.numpy().astype(float)
    assert_allclose(found.numpy().astype(float), 2 * (rows - rows.mean(0)) / width, rtol=1e-2, atol=1e-6)


@pytest.mark.parametrize("name", ["difference", "choice"])
def test_small_operands_that_broadcast_to_a_large_result_leave_it_to_the_compiler(name):
    rows, columns = (np.random.default_rng(1).standard_normal(shape) for shape in ((300,), (200,)))
    x, y, rows = dev.tensor(rows)[:, None], dev.tensor(columns)[None], rows[:, None]
    expected, slopes, formula = {
        "difference": (rows - columns, 1, lambda first, second: first - second),
        "choice": (np.maximum(rows, 0) + 0 * columns, rows > 0, lambda x, y: st.where(x > 0, x, 0 * y)),
    }[name]
    found, pull = st.vjp(lambda x: formula(x, y), x)
    assert type(found._value) is Node
    assert_array_equal(found.numpy(), expected)
    assert_allclose(pull(found)[0].numpy(), (expected * slopes).sum(1, keepdims=True))
