"""Products that read half precision and 8-bit integers as they are. Small whole numbers make every sum exact."""

import re

import numpy as np
import pytest
from scipy.signal import correlate

import shapetensor as st
from shapetensor import nn
from shapetensor.devices.cpu.kernels.factors import BF16, Factor
from shapetensor.devices.cpu.kernels.tiles import Tile, multiplier
from shapetensor.devices.cpu.runtime import object_code
from shapetensor.devices.cpu.target import Target
from tests.fuzzing.machines import drawn_machine

dev = st.Cpu()
SPECS = ["bik,bkj->bij", "bik,jk->bij", "kbi,kbj->ij", "bki,bjk->jbi", "ibk,jkb->ij", "ik,kj->ij"]
DTYPES = [(st.bf16, st.bf16)] * 4 + [(st.bf16, st.i8), (st.f32, st.i8), (st.f16, st.f16), (st.u8, st.bf16)]


def whole(generator, dtype, *shape):
    return dev.tensor(generator.integers(0 if dtype is st.u8 else -9, 10, shape)).to_dtype(dtype)


def check_product(seed):
    generator = np.random.default_rng(seed)
    sizes = dict(zip("bijk", [generator.integers(1, 4), *generator.choice([2, 3, 16, 33, 64, 70, 131, 600], 3, False)]))
    spec, dtypes = SPECS[seed % len(SPECS)], DTYPES[generator.integers(len(DTYPES))]
    terms, step = spec.split("->")[0].split(","), generator.choice([1, 1, 1, 2, -1])
    first, second = (whole(generator, dtype, *map(sizes.get, term)) for dtype, term in zip(dtypes, terms))
    weight = nn.Buffer(second)

    def product(first, second):
        return st.einsum(spec, first[..., ::step].to_dtype(st.f32), second[..., ::step].to_dtype(st.f32)) + 1

    if step == 2:
        first, second = first.repeat(2, -1), second.repeat(2, -1)
        weight = nn.Buffer(second)
    expected = np.einsum(spec, *(one.numpy().astype(float)[..., ::step] for one in (first, second)), optimize=True) + 1
    with drawn_machine(seed).in_use():
        for found in (st.jit(product)(first, second), st.jit(lambda first: product(first, weight))(first)):
            np.testing.assert_array_equal(found.numpy(), expected)
        if dtypes == (st.bf16, st.bf16):
            found = st.einsum(spec, first[..., ::step], second[..., ::step])
            np.testing.assert_array_equal(found.numpy(), (expected - 1).astype(BF16))


def check_convolution(seed):
    generator = np.random.default_rng(seed)
    inputs, outputs, side = generator.choice([3, 8, 17, 32], 3)
    taps, stride = int(generator.integers(1, 4)), int(generator.integers(1, 3))
    x, weight = whole(generator, st.f32, 2, side, side, inputs), whole(generator, st.f32, outputs, inputs, taps, taps)
    padded = np.pad(x.numpy().transpose(0, 3, 1, 2), ((0, 0), (0, 0), (1, 1), (1, 1)))
    expected = [[correlate(image, one, "valid", "direct")[0] for one in weight.numpy()] for image in padded]

    def step(x, weight):
        out = nn.conv2d(x.trace().permute((0, 3, 1, 2)), weight.trace(), stride=stride, padding=1)
        gradients = (out * (out.detach() % 3)).sum().backward()
        return out.detach(), gradients.get(x), gradients.get(weight)

    exact = step(x.to_dtype(st.f64), weight.to_dtype(st.f64))
    with drawn_machine(seed).in_use(), st.matmul_precision(st.bf16):
        found = st.jit(step)(x, weight)
    np.testing.assert_allclose(found[0].numpy(), np.array(expected)[..., ::stride, ::stride], atol=0.01)
    for one, wanted in zip(found[1:], exact[1:]):
        np.testing.assert_array_equal(one.numpy(), wanted.numpy())


@pytest.mark.parametrize("seed", range(18))
def test_products_in_every_orientation(seed):
    check_product(seed)


@pytest.mark.parametrize("seed", range(4))
def test_convolutions_and_their_gradients(seed):
    check_convolution(seed)


def test_nothing_beyond_an_odd_number_of_terms_is_read():
    first, second = np.ones((20, 34), BF16), np.ones((40, 34), BF16)
    first[:, -1] = second[:, -1] = np.nan
    found = st.jit(lambda x, y: x[:, :-1] @ y[:, :-1].T)(dev.tensor(first), dev.tensor(second))
    assert np.all(found.numpy() == 33)


@pytest.mark.parametrize("narrow", [lambda layer: layer, nn.quantize], ids=["bf16", "i8"])
@pytest.mark.parametrize("rows", [1, 24])
def test_a_frozen_weight_is_never_copied_to_f32(narrow, rows):
    layer, x = narrow(nn.Linear(512, 768).to_dtype(st.bf16).freeze()), dev.ones((rows, 512), dtype=st.bf16)
    step = st.jit(lambda x: layer(x.trace()).square().sum().backward().get(x))
    text = st.program(step, x)
    temporaries = int(re.search(r"([\d,]+) bytes of temporaries", text)[1].replace(",", ""))
    assert temporaries < 512 * 768 * 2 and not re.search(r"steady\d+\[.{12,}\] = v", text)


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        (Target("x86_64-unknown-linux-gnu", "x86-64", "+avx512bw,+avx512bf16"), "vdpbf16ps"),
        (Target("aarch64-unknown-linux-gnu", "generic", "+neon,+bf16"), "bfdot"),
    ],
)
def test_a_tile_is_one_dot_instruction_for_each_register(target, instruction):
    tile, cells = Tile(st.f32.numpy, 6, 4, target.vector_bytes // 4), Factor(BF16, st.f32.numpy, 1)
    routine = multiplier(target, True, tile, 512, (), (2,), (2 * tile.columns,), False, (cells, cells), 2, True)
    assert target.has_bf16_dot and object_code.assembly([routine], target).count(instruction) == 24
