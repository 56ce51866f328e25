"""Each way of running large work on the CPU, at drawn sizes, against NumPy in double precision."""

import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import shapetensor as st
from shapetensor import nn, optim
from shapetensor.compiler import recomputation
from shapetensor.devices.cpu import CPU
from shapetensor.devices.cpu.runtime import dispatcher, native, object_code
from shapetensor.devices.cpu.target import Target, host

dev = st.Cpu()


def normal(generator, *shape):
    return generator.standard_normal(shape).astype(np.float32)


def assert_close(found, expected, tolerance=1e-5):
    np.testing.assert_allclose(found.numpy(), expected, rtol=0, atol=tolerance * np.abs(expected).max())


def both_ways(function, *arrays):
    tensors = [dev.tensor(array) for array in arrays]
    return function(*tensors), st.jit(function)(*tensors)


@pytest.mark.parametrize("seed", range(8))
def test_products_in_every_orientation(seed):
    generator = np.random.default_rng(seed)
    sizes = dict(zip("bijk", [generator.integers(1, 4), *generator.choice([3, 17, 64, 130, 257, 1100], 3, False)]))
    spec = ["bik,bkj->bij", "bik,jk->bij", "kbi,kbj->ij", "bki,bjk->jbi"][seed % 4]
    first, second = (normal(generator, *map(sizes.get, term)) for term in spec.split("->")[0].split(","))
    for found in both_ways(lambda x, y: (st.einsum(spec, x, y) + 1).relu(), first, second):
        assert_close(found, np.maximum(np.einsum(spec, first.astype(float), second, optimize=True) + 1, 0))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
@pytest.mark.parametrize("shape", [(3, 67, 129), (1, 9, 300), (5, 200, 33)])
def test_transposed_operands(shape, dtype):
    generator = np.random.default_rng(0)
    x, y = (generator.integers(-99, 99, sizes).astype(dtype) for sizes in (shape, shape[::-1]))
    for found in both_ways(lambda x, y: (x * 2 + y.permute((2, 1, 0))).reshape((-1,)) + 1, x, y):
        np.testing.assert_array_equal(found.numpy(), (x * 2 + y.T).ravel() + 1)


@pytest.mark.parametrize("shape", [(3, 21, 2500), (2, 301, 131), (1, 17, 4099)])
def test_long_columns(shape):
    x = normal(np.random.default_rng(0), *shape)
    wide = x.astype(float)
    expected = wide.sum(1), wide.max(1), wide.var((0, 1)), wide - wide.mean(1, keepdims=True), (wide > 3).any(1)

    def folds(x):
        return x.sum(1), x.max(1), x.var((0, 1)), x - x.mean(1, keepdims=True), (x > 3).any(1)

    for results in both_ways(folds, x):
        for found, wanted in zip(results, expected, strict=True):
            assert_close(found, wanted)


@pytest.mark.parametrize("width", [1024, 1031])
def test_results_larger_than_the_cache(width):
    x = normal(np.random.default_rng(0), 6, 1100, width)
    wide = x.astype(float)
    scale = np.exp((wide**2).mean(1, keepdims=True)) * 2 / x.size
    for found in both_ways(st.grad(lambda x: x.mean(1, f=st.square).exp().mean()), x):
        assert_close(found, wide * scale)


def convolved(x, weight, padding):
    windows = sliding_window_view(np.pad(x.astype(float), [(0, 0)] * 2 + [(padding, padding)] * 2), (3, 3), (2, 3))
    return np.einsum("ncxyuv,ocuv->noxy", windows, weight, optimize=True), windows


@pytest.mark.parametrize(
    ("batch", "inputs", "outputs", "height", "width", "padding"),
    [(16, 32, 48, 13, 18, 1), (1, 64, 64, 41, 38, 0), (1, 128, 256, 14, 15, 1), (7, 50, 33, 12, 29, 2)],
)
def test_winograd_convolution(batch, inputs, outputs, height, width, padding):
    generator = np.random.default_rng(0)
    layer, x = (
        nn.Conv2d(inputs, outputs, 3, padding=padding, bias=False),
        normal(generator, batch, inputs, height, width),
    )
    weight = layer.weight.numpy()
    y, windows = convolved(x, weight, padding)
    cotangent = normal(generator, *y.shape)
    to_x = convolved(cotangent, weight[..., ::-1, ::-1].swapaxes(0, 1), 2 - padding)[0]
    to_weight = np.einsum("ncxyuv,noxy->ocuv", windows, cotangent, optimize=True)

    def all_three(x, cotangent):
        y = layer(x.trace())
        gradients = (y * cotangent).sum().backward()
        return y.detach(), gradients.get(x), gradients.get(layer.weight)

    assert "multiply_add" in st.program(all_three, dev.tensor(x), dev.tensor(cotangent))
    for results in both_ways(all_three, x, cotangent):
        for found, wanted in zip(results, (y, to_x, to_weight), strict=True):
            assert_close(found, wanted)


def convolutional(dtype):
    layers = [nn.Conv2d(3, 32, 3, padding=1, dtype=dtype), nn.Tanh(), nn.AvgPool2d(2)]
    layers += [nn.Conv2d(32, 32, 3, padding=1, dtype=dtype), nn.GroupNorm(4, 32, dtype=dtype), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(32 * 100, 5, dtype=dtype)), (32, 3, 20, 20)


def attending(dtype):
    blocks = [nn.TransformerEncoderLayer(64, 2, 96, 0.0, "gelu", norm_first=True, dtype=dtype) for _ in range(2)]
    return nn.Sequential(*blocks), (8, 96, 64)


class Recurrent(nn.Module):
    def __init__(self, dtype):
        self.cells = nn.LSTM(16, 64, dtype=dtype)

    def forward(self, x):
        return self.cells(x)[0]


MODELS = [convolutional, attending, *(lambda dtype, n=n: (Recurrent(dtype), (n, 10, 16)) for n in (24, 23))]


def trained(make, dtype, path, compiled):
    """The weights after two steps from those in a file, and the step's program."""
    model, shape = make(dtype)
    if not path.exists():
        st.save(model, path)
    st.load(path, into=model)
    optimizer, x = optim.SGD(model, lr=0.01, momentum=0.5), normal(np.random.default_rng(0), *shape)

    def step(x):
        optimizer.update(model(x.trace(train=True)).sin().mean().backward())

    run, x = st.jit(step) if compiled else step, dev.tensor(x, dtype=dtype)
    run(x)
    run(x)
    return [one.numpy() for one in (*model.parameters().values(), *momenta(optimizer))], lambda: st.program(step, x)


def momenta(optimizer):
    return [cell for state in optimizer.state.values() for cell in state.values()]


@pytest.mark.parametrize("make", MODELS)
def test_bands_give_the_same_bits_on_any_number_of_threads(make, threads, tmp_path, monkeypatch):
    path = tmp_path / "start.safetensors"
    threads(2)
    found, program = trained(make, st.f32, path, compiled=True)
    assert " slices" in program()
    threads(64 if make is MODELS[0] else 3)
    on_more = trained(make, st.f32, path, compiled=True)[0]
    monkeypatch.setattr("shapetensor.devices.cpu.backend.in_bands", lambda steps, *_: steps)
    threads(1)
    unbanded = trained(make, st.f32, path, compiled=True)[0]
    exact = trained(make, st.f64, path, compiled=False)[0]
    for ours, *others, wanted in zip(found, on_more, unbanded, exact, strict=True):
        assert all(np.array_equal(ours, other) for other in others)
        np.testing.assert_allclose(ours, wanted, rtol=0, atol=1e-4 * np.abs(wanted).max() + 1e-8)


@pytest.mark.skipif("+avx2" not in host().features, reason="needs a processor that can run the narrower code")
@pytest.mark.parametrize(("processor", "features"), [("haswell", "+avx2,+fma,+f16c"), ("x86-64", "+sse2")])
@pytest.mark.parametrize("make", MODELS[:2])
def test_narrower_vectors(make, processor, features, tmp_path, monkeypatch):
    path = tmp_path / "start.safetensors"
    wanted = trained(make, st.f32, path, compiled=True)[0]
    monkeypatch.setattr(CPU, "target", Target(host().triple, processor, features))
    for found, expected in zip(trained(make, st.f32, path, compiled=True)[0], wanted, strict=True):
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4 * np.abs(expected).max() + 1e-8)


def test_code_is_generated_for_neon(tmp_path, monkeypatch):
    arm, routines, listings = Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon"), [], []

    class Listed(Exception):
        pass

    def list_only(generation, is_wanted=True):
        if is_wanted:
            listings.append(object_code.assembly([*routines, *dispatcher.routines(arm)], arm))
            raise Listed

    monkeypatch.setattr(CPU, "target", arm)
    model, shape = convolutional(st.f32)
    monkeypatch.setattr(object_code.Generation, "add", lambda _, routine: routines.append(routine))
    monkeypatch.setattr(object_code.Generation, "finish", list_only)
    with pytest.raises(Listed):
        st.jit(st.grad(lambda x: model(x).sum()))(dev.zeros(shape))
    assert "fmla\tv" in listings[0]


def test_an_update_runs_in_place_behind_its_gradient():
    model = nn.Sequential(nn.Linear(96, 64), nn.ReLU(), nn.Linear(64, 48))
    optimizer = optim.Adam(model)

    def step(x):
        optimizer.update(model(x.trace(train=True)).square().mean().backward())

    steps = st.program(step, dev.zeros((32, 96))).split("\nstep ")
    assert sum("tiled" in text and "sqrt" in text and text.count("  state") == 3 for text in steps) == 2


def test_eager_work_reuses_its_code_at_new_batch_sizes():
    model = nn.Sequential(nn.Linear(300, 200), nn.GELU(), nn.LayerNorm(200), nn.Linear(200, 128))

    def compilations(batches):
        before = set(native._compiled)
        for batch in batches:
            model(dev.ones((batch, 300)).trace()).square().mean().backward().get(model[0].weight).numpy()
        return len(set(native._compiled) - before)

    compilations(range(300, 400, 7))
    # Fifteen sizes of a dozen kernels each: only a few variants, as for another way to slice the batch, are new.
    assert compilations(range(301, 400, 7)) <= 6


def test_repeated_layers_share_their_code():
    def routines(depth):
        model = nn.Sequential(*[nn.Sequential(nn.Linear(72, 72), nn.Tanh()) for _ in range(depth)])
        before = set(native._compiled)
        st.jit(st.grad(lambda x: model(x).sum()))(dev.zeros((40, 72)))
        return len(set(native._compiled) - before)

    assert routines(4) > routines(40) == 0


def test_operands_that_are_copied_to_another_order_first():
    generator = np.random.default_rng(0)
    x, y, z = normal(generator, 300, 2051), normal(generator, 2051, 300), normal(generator, 300, 131)
    for sums, product in both_ways(lambda x, y, z: ((x * y.T).sum(1), x.T @ z), x, y, z):
        assert_close(sums, (x.astype(float) * y.T).sum(1))
        assert_close(product, x.T.astype(float) @ z)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_scatters_that_threads_share(axis):
    generator = np.random.default_rng(0)
    x, indices = normal(generator, 40, 70, 90), generator.integers(0, 40, (40, 70, 90))
    expected, places = np.zeros(x.shape), list(np.indices(x.shape))
    places[axis] = indices
    np.add.at(expected, tuple(places), 2 * x[tuple(places)])
    for found in both_ways(st.grad(lambda x, at: x.take_along_axis(at, axis).square().sum()), x, indices):
        assert_close(found, expected)


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.float16, np.float32, np.float64, np.complex64])
@pytest.mark.parametrize(("parts", "length"), [(2, 20_003), (3, 20_000), (3, 5), (4, 20_001), (5, 20_000)])
def test_results_whose_elements_take_turns(parts, length, dtype):
    x = np.random.default_rng(0).integers(3, size=(parts, length)).astype(dtype)

    def interleaved(x):
        joined = st.stack([st.where(x[0] == x[part], x[part], x[-1]) for part in range(parts)], -1)
        return joined, x.T.reshape((-1,)), x.repeat(parts, 1)

    expected = np.where(x[0] == x, x, x[-1]).T, x.T.ravel(), x.repeat(parts, 1)
    for results in both_ways(interleaved, x):
        for found, wanted in zip(results, expected):
            np.testing.assert_array_equal(found.numpy(), wanted)


def test_stores_that_take_turns_share_no_code_with_stores_that_lie_apart():
    def both(x, y):
        near = st.stack([x + 1, x * 2], -1)
        return near, st.concat([st.stack([y + 1, -near[:, 0]], -1), st.stack([y * 2, -near[:, 1]], -1)], 0)

    x, y = normal(np.random.default_rng(0), 2, 1000)
    near, apart = st.jit(both)(dev.tensor(x), dev.tensor(y))
    np.testing.assert_array_equal(near.numpy(), np.c_[x + 1, x * 2])
    np.testing.assert_array_equal(apart.numpy(), np.r_[np.c_[y + 1, -(x + 1)], np.c_[y * 2, -(x * 2)]])


def test_kernels_share_code_whether_or_not_their_operands_share_buffers():
    def twice(x, y, a, b, c):
        return (x[0] - y) * x[1], (a - b) * c

    generator = np.random.default_rng(0)
    arrays = normal(generator, 2, 50), *normal(generator, 4, 50)
    for found, wanted in zip(both_ways(twice, *arrays)[1], twice(*arrays), strict=True):
        assert_close(found, wanted)


def test_one_element_of_a_result_larger_than_the_cache():
    joined = st.concat([dev.ones((1,)), dev.zeros((7 << 20,))], 0).numpy()
    assert joined[0] == joined.sum() == 1


def test_the_order_of_a_sum_is_the_same_in_a_slice(threads):
    x, weight, found = dev.sample_normal((24, 64, 256)), dev.sample_normal((256, 256)), []
    for count in (1, 3, 8):
        threads(count)
        found.append(st.jit(lambda x: x.softmax(-1) @ weight)(x).numpy())
    assert all(np.array_equal(found[0], other) for other in found)


def test_a_small_layer_in_training_gets_its_gradient_from_compiled_work():
    model, x = nn.Sequential(nn.BatchNorm1d(9), nn.Linear(9, 2000)), normal(np.random.default_rng(0), 24, 9)
    for found in both_ways(lambda x: model(x.trace(train=True)).sin().sum().backward().get(model[0].weight), x):
        standard, weight = (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5), model[1].weight.numpy().astype(float)
        assert_close(found, (np.cos(standard @ weight.T + model[1].bias.numpy()) @ weight * standard).sum(0), 1e-4)


@pytest.mark.parametrize("seed", range(40))
def test_products_whose_axes_lie_in_any_order(seed):
    """Some axes have size 1, and some of an operand's own lie outside the batch axis."""
    generator = np.random.default_rng(seed)
    sizes = dict(zip("bijklmn", [3, 5, 1, 4, 6, 1, generator.choice([1, 2])]))
    terms = ["".join(generator.permutation(list(labels))) for labels in ("bijk", "bklmn", "bijlmn")]
    spec = f"{terms[0]},{terms[1]}->{terms[2]}"
    first, second = (normal(generator, *map(sizes.get, term)) for term in terms[:2])
    found = st.jit(lambda x, y: st.einsum(spec, x, y))(dev.tensor(first), dev.tensor(second))
    assert_close(found, np.einsum(spec, first.astype(float), second))


def test_an_axis_of_size_one_does_not_stand_in_for_the_columns():
    generator = np.random.default_rng(0)
    spec, first, second = "emda,bamc->abcde", generator.random((1, 4, 8, 8)), generator.random((8, 8, 4, 4))
    found = st.jit(lambda x, y: st.einsum(spec, x, y))(dev.tensor(first), dev.tensor(second))
    assert_close(found, np.einsum(spec, first, second))


@pytest.mark.parametrize("shape", [(4, 32, 48, 48), (16, 24, 5, 7), (3, 20, 4000)])
@pytest.mark.parametrize("groups", [0, 4])
def test_norms_over_places(shape, groups):
    generator = np.random.default_rng(0)
    x, cotangent, weight = normal(generator, *shape) + 300, normal(generator, *shape), normal(generator, shape[1])
    layer = nn.GroupNorm(groups, shape[1]) if groups else (nn.BatchNorm1d, nn.BatchNorm2d)[len(shape) - 3](shape[1])
    layer.weight.assign(dev.tensor(weight))

    split, axes = (shape[0], groups or shape[1], -1), (2,) if groups else (0, 2)
    wide, by_channel = x.astype(float).reshape(split), weight.reshape(-1, *[1] * (len(shape) - 2))
    scale = (wide.var(axes, keepdims=True) + 1e-5) ** -0.5
    standard, g = (wide - wide.mean(axes, keepdims=True)) * scale, (cotangent * by_channel).reshape(split)
    to_x = (g - g.mean(axes, keepdims=True) - standard * (g * standard).mean(axes, keepdims=True)) * scale
    others, standard = (0, *range(2, len(shape))), standard.reshape(shape)
    expected = standard * by_channel, to_x.reshape(shape), (cotangent * standard).sum(others), cotangent.sum(others)

    def both_directions(x, cotangent):
        y = layer(x.trace().trace(train=True))
        gradients = (y * cotangent).sum().backward()
        return y.detach(), *map(gradients.get, (x, layer.weight, layer.bias))

    for results in both_ways(both_directions, x, cotangent):
        for found, wanted in zip(results, expected, strict=True):
            assert_close(found, wanted, 1e-4)


def test_recomputing_saves_memory_and_changes_no_bit(monkeypatch):
    units = ((nn.Conv2d(16, 16, 1), nn.BatchNorm2d(16), nn.SiLU()) for _ in range(8))
    model = nn.Sequential(*(layer for unit in units for layer in unit))
    x, found = dev.tensor(normal(np.random.default_rng(0), 4, 16, 32, 32)), []
    for wait in (1 << 19, 1 << 60):
        monkeypatch.setattr(recomputation, "_LONG_WAIT", wait)
        gradient = st.jit(lambda x: model(x.trace().trace(train=True)).square().sum().backward().get(x))
        temporaries = re.search(r"([\d,]+) bytes of temporaries", st.program(gradient, x))[1]
        found.append((int(temporaries.replace(",", "")), gradient(x).numpy()))
    assert found[0][0] < 0.8 * found[1][0]
    np.testing.assert_array_equal(found[0][1], found[1][1])


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("order", ["sorted", "one row", "falls at the end", "drawn"])
def test_rows_take_their_updates_in_order(order, count, threads):
    threads(count)
    generator = np.random.default_rng(0)
    table, updates = normal(generator, 300, 83), normal(generator, 4001, 83)
    rows = generator.geometric(0.02, 4001) % 300 * (order != "one row")
    rows = rows if order == "drawn" else np.roll(np.sort(rows), -(order == "falls at the end"))
    sums, peaks = table.copy(), table.copy()
    np.add.at(sums, rows, updates)
    np.maximum.at(peaks, rows, updates)
    for found in both_ways(lambda x, at, y: (x.at[at].add(y), x.at[at].max(y)), table, rows, updates):
        np.testing.assert_array_equal(found, [sums, peaks])
