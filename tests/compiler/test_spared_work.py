"""Work that the compiler leaves out or rearranges, against NumPy in double precision."""

import numpy as np
import pytest

import shapetensor as st
from shapetensor import nn
from tests.fuzzing.machines import Machine

dev = st.Cpu()
SMALL_BLOCKS = Machine(3, "haswell", ("devices.cpu.kernels.product_blocks", "compiler.stages"))


def causal_attention(query, key, value, g):
    """The result, and the gradients of its product with `g`. All heads share a key and a value."""
    queries, keys = query.shape[-2], key.shape[-2]
    weights = np.exp(query @ key.mT) * np.tri(queries, keys, keys - queries)
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-300)
    to_scores = weights * (g @ value.mT)
    to_scores -= weights * to_scores.sum(-1, keepdims=True)
    shared = [(first.mT @ second).sum(0, keepdims=True) for first, second in ((to_scores, query), (weights, g))]
    return weights @ value, to_scores @ key, *shared


@pytest.mark.parametrize(
    ("machine", "dtype", "lengths"),
    [
        (Machine(), st.f32, [(150, 150), (70, 203), (131, 47)]),
        (Machine(), st.bf16, [(197, 261)]),
        (SMALL_BLOCKS, st.f32, [(301, 290)]),
    ],
)
def test_causal_attention_skips_only_what_is_masked(machine, dtype, lengths):
    @st.jit
    def results(query, key, value, g):
        output = nn.attention(query.trace(), key.trace(), value.trace(), causal=True, scale=1.0, enable_gqa=True)
        gradients = (output * g).sum().backward()
        return output.detach(), *map(gradients.get, (query, key, value))

    generator = np.random.default_rng(0)
    with machine.in_use():
        for queries, keys in lengths:
            shapes = (2, queries, 20), (1, keys, 20), (1, keys, 24), (2, queries, 24)
            inputs = [dev.tensor(generator.standard_normal(shape) / 2).to_dtype(dtype) for shape in shapes]
            expected = causal_attention(*(one.numpy().astype(float) for one in inputs))
            for found, wanted in zip(results(*inputs), expected, strict=True):
                tolerance = (1e-5 if dtype is st.f32 else 2e-2) * np.abs(wanted).max()
                np.testing.assert_allclose(found.numpy().astype(float), wanted, rtol=0, atol=tolerance)


def test_causal_products_are_triangles():
    x = dev.zeros((2, 64, 8))
    assert st.program(st.jit(lambda x: nn.attention(x, x, x, causal=True)), x).count("in a triangle") == 2


def test_a_large_table_is_updated_without_its_whole_gradient():
    generator = np.random.default_rng(0)
    table, rows = generator.standard_normal((70_000, 32), np.float32), generator.integers(-50, 50, (9, 30))
    g = generator.standard_normal((9, 30, 32), np.float32)

    @st.jit
    def updated(table, rows, g):
        return table - (table.trace()[rows] * g).sum().backward().get(table)

    inputs, expected = [dev.tensor(one) for one in (table, rows, g)], table.astype(float)
    np.subtract.at(expected, rows, g)
    np.testing.assert_allclose(updated(*inputs).numpy(), expected, atol=1e-5)
    temporaries = int(st.program(updated, *inputs).split()[2].replace(",", ""))
    assert temporaries < table.nbytes / 10


@pytest.mark.parametrize(
    ("machine", "dtype", "rows"), [(Machine(), st.bf16, 205), (Machine(2, "haswell"), st.f32, 1024)]
)
def test_rows_are_copied_in_strips(machine, dtype, rows):
    generator = np.random.default_rng(0)
    x, y = (generator.integers(-4, 5, (2, 601, size)).astype(np.float32) for size in (rows, 304))
    with machine.in_use():
        product = st.jit(lambda x, y: st.einsum("bki,bkj->bij", x.to_dtype(st.f32), y.to_dtype(st.f32)))
        found = product(dev.tensor(x).to_dtype(dtype), dev.tensor(y).to_dtype(dtype))
    np.testing.assert_array_equal(found.numpy(), x.mT @ y)


@pytest.mark.parametrize("time_first", [False, True])
def test_a_small_table_is_multiplied_before_its_rows_are_looked_up(time_first):
    generator = np.random.default_rng(0)
    table, weight = generator.standard_normal((12, 24)), generator.standard_normal((40, 24))
    table[-1] = np.inf  # which no index names
    rows = generator.integers(11, size=(7, 90))

    @st.jit
    def results(table, weight, rows):
        x = table.trace()[rows]
        y = (x.swapaxes(0, 1) if time_first else x) @ weight.trace().T
        gradients = y.sin().sum().backward()
        return y.detach(), gradients.get(table), gradients.get(weight)

    x = table[rows.T if time_first else rows]
    y, to_table = x @ weight.T, np.zeros_like(table)
    np.add.at(to_table, rows.T if time_first else rows, np.cos(y) @ weight)
    inputs = [dev.tensor(one) for one in (table, weight, rows)]
    for found, wanted in zip(results(*inputs), (y, to_table, np.einsum("abo,abe->oe", np.cos(y), x)), strict=True):
        np.testing.assert_allclose(found.numpy(), wanted, atol=1e-10)
    products = [line for line in st.program(results, *inputs).splitlines() if "tiled" in line]
    assert len(products) == 3 and all("< 12" in line for line in products)


def test_two_look_ups_along_the_last_axis_spell_out_no_indices_in_their_gradient():
    x, places = dev.sample_normal((24, 100, 90)), dev.arange(0, 80, 2)
    slope = st.grad(lambda x, places: (x[..., places] * 2 + x[..., places + 2]).sum())
    assert int(st.program(slope, x, places).split()[2].replace(",", "")) <= 2 * 4 * x.size
    assert st.jit(slope)(x, places)[3, 7].tolist() == [2, 0, *[3, 0] * 39, 1, *[0] * 9]
