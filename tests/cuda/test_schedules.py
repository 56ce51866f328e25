"""Each way of spreading a kernel over threads, at sizes that do not fill its blocks, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import shapetensor as st
from shapetensor import nn
from shapetensor.devices.cuda import blas
from shapetensor.devices.cuda.frame import GpuFrame
from tests.table.networks import convolution, transposed_convolution


@pytest.fixture(params=["eager", "jit"])
def run(request, gpu):
    """`run(f, *arrays)`: with sizes passed at run time, and with sizes compiled in."""

    def evaluate(function, *arrays):
        found = (st.jit(function) if request.param == "jit" else function)(*map(gpu.tensor, arrays))
        return [one.numpy() for one in found] if isinstance(found, tuple) else found.numpy()

    return evaluate


def normal(*shape, dtype=np.float64):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def whole(*shape, dtype=np.float32):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(dtype)


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 5, 17), (9, 251, 233)])
def test_elementwise_work_on_views(run, shape):
    x, y = whole(*shape), whole(shape[0])
    assert_array_equal(run(lambda x, y: x[:, ::-1].permute((2, 1, 0)) * 2 + y, x, y), x[:, ::-1].T * 2 + y)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((301, 3), 1),  # a thread for a row
        ((67, 45), 1),  # part of a warp
        ((3, 1031), 1),  # a block
        ((259, 37), 0),  # neighbouring threads on neighbouring rows
        ((1031, 3), 0),
        ((7, 11, 13, 5), (0, 2)),
        ((7, 11, 13, 5), (1, 3)),
        ((300_007,), 0),  # several blocks for a row
        ((20_011, 19), 0),
    ],
    ids=str,
)
def test_reductions(run, shape, axis):
    x = whole(*shape)
    x.flat[-1] = 9
    total, largest = run(lambda x: (x.sum(axis), x.max(axis)), x)
    assert_array_equal(total, x.sum(axis))
    assert_array_equal(largest, x.max(axis))


@pytest.mark.parametrize("dtype", [st.bool_, st.i8, st.u16, st.i32, st.i64, st.f16, st.bf16, st.f64], ids=str)
def test_every_width_passes_between_threads(gpu, dtype):
    x = (whole(2, 700) * [[0], [31]]).astype(np.int64).astype(dtype.numpy)
    low, high = st.jit(lambda x: (x.all(1), x.any(1)) if dtype is st.bool_ else (x.min(1), x.max(1)))(gpu.tensor(x))
    assert (low.tolist(), high.tolist()) == (x.min(1).tolist(), x.max(1).tolist())


@pytest.mark.parametrize(("shape", "axis"), [((37, 10), 1), ((3, 777), 1), ((53, 41), 0), ((9, 17_003), 1)], ids=str)
def test_several_passes_over_a_row(run, shape, axis):
    x = normal(*shape)
    chances, variance = run(lambda x: (x.softmax(axis), x.var(axis)), x)
    assert_allclose(chances, special.softmax(x, axis), rtol=1e-12)
    assert_allclose(variance, x.var(axis), rtol=1e-12)


def test_a_reduction_updates_state_in_place(gpu):
    x, level = whole(5, 600), nn.Buffer(gpu.tensor([1.0, 2, 3, 4, 5]))
    step = st.jit(lambda x: level.assign((x * level[:, None]).max(1)))
    for _ in range(2):
        expected = (x * level.numpy()[:, None]).max(1)
        step(gpu.tensor(x))
        assert_array_equal(level.numpy(), expected)


def test_an_index_that_a_reduction_found_is_checked_only_in_rows_that_exist(run):
    x, table = normal(5, 70), normal(70)
    assert_array_equal(run(lambda x, table: table[x.argmax(1)], x, table), table[x.argmax(1)])


@pytest.mark.parametrize("row", [(), (37,), (3, 2)], ids=str)
def test_repeated_indices_keep_their_order(run, row):
    table, updates = normal(23, *row, dtype=np.float32), normal(301, *row, dtype=np.float32)
    indices = np.random.default_rng(0).integers(-23, 23, 301)
    added, written = table.copy(), table.copy()
    np.add.at(added, indices, updates)
    written[indices] = updates
    found = run(lambda table, at, new: (table.at[at].add(new), table.at[at].set(new)), table, indices, updates)
    assert_array_equal(found, [added, written])


def test_gradients_of_look_ups_along_an_axis(run):
    places, expected = np.random.default_rng(0).integers(0, 5, (300, 7)), np.zeros((300, 5), np.float32)
    np.add.at(expected, (np.arange(300)[:, None], places), 1)
    assert_array_equal(run(st.grad(lambda x, at: x.take_along_axis(at, 1).sum()), whole(300, 5), places), expected)


PRODUCTS = {
    "ik,kj->ij": [(37, 19), (19, 53)],
    "ki,jk->ij": [(35, 70), (3, 35)],
    "bik,bkj->bij": [(33, 67, 3), (33, 3, 70)],  # the largest tiles
    "bik,bjk->bji": [(65, 20, 5), (65, 70, 5)],
    "ik,jk->ij": [(19, 1031), (21, 1031)],  # sums in parts
    "bihk,bjhk->bhij": [(2, 9, 3, 5), (2, 11, 3, 5)],
}


@pytest.mark.parametrize("spec", PRODUCTS)
def test_tiled_products_with_work_behind_them(run, spec):
    first, second = (whole(*shape) for shape in PRODUCTS[spec])
    expected = np.einsum(spec, first, second)
    bias = whole(expected.shape[-1])
    found = run(lambda first, second, bias: (st.einsum(spec, first, second) + bias).relu(), first, second, bias)
    assert_array_equal(found, np.maximum(expected + bias, 0))


def test_what_lies_beyond_the_last_term_adds_no_nan(run):
    first, second = np.ones((3, 5)), np.ones((5, 4))
    first[0, -1] = second[-1, 0] = np.inf
    assert_array_equal(
        run(lambda first, second: first @ second, first, second), [[np.inf] * 4] + [[np.inf, 5, 5, 5]] * 2
    )


@pytest.mark.parametrize(
    "options", [{"padding": 1}, {"stride": (2, 3), "padding": (1, 2), "dilation": (2, 1), "groups": 2}], ids=str
)
def test_convolutions_and_their_gradients(run, options):
    x, weight = whole(3, 6, 13, 11), whole(18, 6 // options.get("groups", 1), 3, 3)
    expected = convolution(x, weight, **options)
    scale = whole(*expected.shape)

    def both(x, weight, scale):
        output = nn.conv2d(x.trace(), weight.trace(), **options)
        gradients = (output * scale).sum().backward()
        return output.detach(), gradients.get(x), gradients.get(weight)

    output, to_x, to_weight = run(both, x, weight, scale)
    assert_array_equal(output, expected)
    # The convolution is linear in each operand, so this fixes each gradient along a random direction.
    other_x, other_weight = normal(*x.shape), normal(*weight.shape)
    assert_allclose((to_x * other_x).sum(), (convolution(other_x, weight, **options) * scale).sum(), rtol=1e-9)
    assert_allclose(
        (to_weight * other_weight).sum(), (convolution(x, other_weight, **options) * scale).sum(), rtol=1e-9
    )


def test_transposed_convolution(run):
    x, weight = whole(2, 5, 6, 7), whole(5, 3, 3, 4)
    found = run(lambda x, weight: nn.conv_transpose2d(x, weight, stride=2, padding=1), x, weight)
    assert_array_equal(found, transposed_convolution(x, weight, 2, 1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("spec", ["ik,kj->ij", "ki,kj->ij", "ik,jk->ij", "ki,jk->ji", "bik,bjk->bij", "bik,kj->bij"])
def test_cublas_takes_plain_products(gpu, monkeypatch, spec, dtype):
    monkeypatch.setattr(blas, "LARGE_PRODUCT", 1)
    sizes = {"b": 3, "i": 5, "j": 7, "k": 11}
    first, second = (whole(*map(sizes.get, term), dtype=dtype) for term in spec.split("->")[0].split(","))
    product, tensors = lambda first, second: st.einsum(spec, first, second), [gpu.tensor(first), gpu.tensor(second)]
    assert "0 kernels, 1 cuBLAS" in st.program(product, *tensors)
    assert_array_equal(st.jit(product)(*tensors).numpy(), np.einsum(spec, first, second))


@pytest.mark.parametrize("dtype", [st.bf16, st.f16])
@pytest.mark.parametrize(("large_product", "steps"), [(1, "0 kernels, 1 cuBLAS"), (1 << 26, "1 kernels, 0 cuBLAS")])
def test_halves_are_multiplied_as_they_are(gpu, monkeypatch, dtype, large_product, steps):
    monkeypatch.setattr(blas, "LARGE_PRODUCT", large_product)
    first, second = whole(5, 11), whole(11, 7)
    tensors = [gpu.tensor(first).to_dtype(dtype), gpu.tensor(second).to_dtype(dtype)]

    def product(first, second):
        return first.to_dtype(st.f32) @ second.to_dtype(st.f32)

    assert steps in st.program(product, *tensors)
    assert_array_equal(st.jit(product)(*tensors).numpy(), first @ second)
    assert_array_equal(st.jit(lambda x, y: x @ y)(*tensors).numpy(), (first @ second).astype(dtype.numpy))


def test_quantized_weights_are_widened_by_the_product(gpu, monkeypatch):
    monkeypatch.setattr(blas, "LARGE_PRODUCT", 1)
    layer, x = nn.quantize(nn.Linear(11, 7, bias=False)).to_device(gpu), whole(5, 11, dtype=np.float32)
    assert "0 cuBLAS" in st.program(layer, gpu.tensor(x))
    assert_allclose(st.jit(layer)(gpu.tensor(x)).numpy(), x @ layer.weight.numpy().T, atol=1e-5)


@pytest.mark.parametrize(
    ("view", "calls"),
    [(np.s_[1:, 2:9], 1), (np.s_[::-1, :7], 0), (np.s_[:, :14:2], 0)],
    ids=["part", "reversed", "gaps"],
)
def test_cublas_takes_only_the_views_that_it_can_address(gpu, monkeypatch, view, calls):
    monkeypatch.setattr(blas, "LARGE_PRODUCT", 1)
    first, second = whole(6, 15), whole(7, 4)
    product, tensors = lambda first, second: (first[view] @ second).relu(), [gpu.tensor(first), gpu.tensor(second)]
    assert f"{calls} cuBLAS" in st.program(product, *tensors)
    assert_array_equal(st.jit(product)(*tensors).numpy(), np.maximum(first[view] @ second, 0))


def test_a_large_product(run):
    first, second = whole(400, 420), whole(420, 410)
    assert_array_equal(run(lambda first, second: first @ second, first, second), first @ second)


def test_functions_from_libdevice(run):
    x = np.array([1e10, -3e15, 0.5, 7.25])
    found = run(lambda x: (x.sin(), x.cos(), x % 3.0, x.abs() ** (x / x.abs()), st.arctan2(x, x * x)), x)
    assert_allclose(found, [np.sin(x), np.cos(x), x % 3, abs(x) ** np.sign(x), np.arctan2(x, x * x)], rtol=1e-13)


def test_ptx_rounds_as_the_cpu_does_and_keeps_a_tile_in_registers(gpu, simulation, monkeypatch):
    found, assemble = [], simulation.assemble
    monkeypatch.setattr(simulation, "assemble", found.append)
    first, second = gpu.tensor(whole(1000, 2)), gpu.tensor(whole(2, 600))
    st.program(lambda first, second: ((first @ second) * 1.25 + 1).sqrt() / 3, first, second)
    (text,) = found
    assert [wanted in text for wanted in ("fma.rn.f32", "ld.shared.v", "ld.global", "st.global")] == [True] * 4
    assert not any(loose in text for loose in ("mul.f32", "add.f32", ".approx", ".ftz", ".full"))
    for architecture in ("sm_75", "sm_80", "sm_120"):
        assert "0 bytes stack frame, 0 bytes spill stores" in assemble(text, architecture)


def test_the_simulation_notices_a_missing_barrier_and_a_read_out_of_bounds(gpu, simulation, monkeypatch):
    x = gpu.tensor(whole(3, 1031))
    monkeypatch.setattr(GpuFrame, "barrier", lambda _: None)
    total = st.jit(lambda x: x.sum(1))
    assert total(x).tolist() != total(x).tolist()  # the threads run upwards once, and downwards once
    monkeypatch.setattr(GpuFrame, "clamped", lambda _, position, count: (position, position < count))
    with pytest.raises(AssertionError, match="not allocated"):
        st.jit(lambda x: x + 1)(x)
