"""A step of decoding reads its cache only as far as that is filled, and writes it in place, whatever may raise."""

import re

import numpy as np
import pytest
from scipy.special import expit, softmax

import shapetensor as st
from shapetensor import nn
from shapetensor.devices.cpu import program
from shapetensor.devices.cpu.runtime import pages
from tests.fuzzing.machines import drawn_machine

dev = st.Cpu()


def expected_attention(query, key, value, bias):
    query, key, value = (one.numpy().astype(float) for one in (query, key, value))
    key, value = (one.repeat(query.shape[1] // one.shape[1], 1) for one in (key, value))
    scores = query @ key.mT / query.shape[-1] ** 0.5 + bias
    blind = np.isneginf(scores).all(-1, keepdims=True)
    return np.where(blind, 0, softmax(np.where(blind, 0, scores), -1)) @ value


@pytest.mark.parametrize(
    ("queries", "keys", "groups", "dtype", "added"),
    [
        (1, 1024, 2, st.f32, False),
        (1, 600, 4, st.f64, True),
        (5, 791, 2, st.f32, True),
        (3, 512, 1, st.bf16, False),
        (1, 513, 4, st.f16, False),
    ],
)
def test_attention_ends_with_the_last_key_that_is_seen(queries, keys, groups, dtype, added):
    query = dev.sample_normal((2, 4, queries, 16), dtype=dtype) * 3
    key, value = (dev.sample_normal((2, groups, keys, width), dtype=dtype) for width in (16, 24))
    attention = st.jit(lambda value, mask: nn.attention(query, key, value, mask, enable_gqa=True))
    generator = np.random.default_rng(0)
    for fill in (0, 1, keys % 256, keys % 256 + 1, 256, 257, keys):
        seen = (np.arange(keys) < fill) & (generator.random((2, 4, queries, keys)) < 0.8)
        seen[0, 0, 0, max(fill - 1, 0)] = fill > 0
        bias = np.where(seen, generator.normal(size=seen.shape) * added, -np.inf)
        mask = dev.tensor(bias, dtype=dtype) if added else dev.tensor(seen)
        unread = st.where(dev.arange(keys)[:, None] < fill + 256, value, np.nan)
        tolerance = {st.f64: 1e-12, st.f32: 1e-5}.get(dtype, 0.03)
        found = attention(unread, mask).numpy().astype(float)
        np.testing.assert_allclose(found, expected_attention(query, key, value, bias), atol=tolerance)


def test_such_attention_has_its_gradient_and_runs_inside_a_loop():
    query, key = dev.sample_normal((1, 2, 1, 8)), dev.sample_normal((1, 2, 600, 8))

    def step(query, last):
        return nn.attention(query, key, key, (dev.arange(600) <= last)[None]), None

    def steps(query):
        return st.scan(step, query, dev.tensor([3, 200, 599]))[0]

    expected = query
    for last in (3, 200, 599):
        expected = dev.tensor(expected_attention(expected, key, key, np.where(np.arange(600) <= last, 0, -np.inf)))
    np.testing.assert_allclose(st.jit(steps)(query).numpy(), expected.numpy(), atol=1e-5)
    gradient = st.grad(lambda query: step(query, dev.tensor(100))[0].square().sum())
    np.testing.assert_allclose(st.jit(gradient)(query).numpy(), gradient(query).numpy(), atol=1e-5)


@pytest.mark.parametrize("change", ["set", "add"])
def test_a_cache_changes_in_place_and_not_at_all_if_the_step_raises(change):
    first, second = (nn.Buffer(dev.sample_normal((4096, 8))) for _ in range(2))
    count, table = nn.Buffer(dev.tensor(0)), dev.arange(10)

    def step(rows, x, index):
        first.assign(getattr(first.at[rows + count], change)(x))
        second.assign(getattr(second.at[rows], change)(first[rows + 1] * 2))
        count.assign(count + 1)
        return table[(second.sum() + first.sum()).isnan().to_dtype(st.i64) + index]

    def state():
        return [one.numpy() for one in (first, second, count)]

    given, jitted = (dev.tensor([5, 6, 5]), dev.sample_normal((3, 8))), st.jit(step)
    before, after = state(), {}
    for run in (step, jitted):
        for cell, array in zip((first, second, count), before):
            cell.assign(dev.tensor(array))
        run(*given, dev.tensor(0)), run(*given, dev.tensor(1))
        after[run] = state()
    with pytest.raises(IndexError):
        jitted(*given, dev.tensor(10))
    for found, wanted in zip(state(), after[step]):
        np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_sampling_behind_a_cache_does_not_copy_it():
    cache = nn.Buffer(dev.zeros((2, 4096, 16)))

    def step(x, position):
        cache.assign(cache.at[:, position : position + 1].set(x))
        return nn.attention(x, cache, cache, (dev.arange(4096) <= position)[None]).sample_categorical()

    text = st.program(step, dev.ones((2, 1, 16)), dev.tensor(0))
    assert int(re.search(r"([\d,]+) bytes of temporaries", text)[1].replace(",", "")) < cache.size


def test_huge_pages_are_asked_for_once_and_only_for_weights_that_are_streamed(monkeypatch):
    asked, layer, cache = [], nn.Linear(1024, 1280, bias=False), nn.Buffer(dev.zeros((1280,)))
    monkeypatch.setattr(program, "_BEYOND_CACHE", 1 << 20)
    monkeypatch.setattr(program, "ask_for_huge_pages", lambda arrays: asked.append(list(arrays)))
    step = st.jit(lambda x: cache.assign(cache + layer(x)))
    for _ in range(2):
        step(dev.ones((1024,)))
        layer.weight.assign(layer.weight * 2)
    st.jit(layer.forward)(dev.ones((8, 1024)))
    ((weight,),) = asked
    before = weight.copy()
    pages.ask_for_huge_pages([weight])
    np.testing.assert_array_equal(weight, before)
    assert weight.shape == (1280, 1024)


def test_neighbouring_arrays_share_huge_pages():
    block, page = np.empty(16 << 20, np.uint8), 2 << 20
    block = block[-block.ctypes.data % page :]
    arrays = block[3 * page // 2 + 64 : 3 * page + 9], block[5 : 3 * page // 2], block[4 * page + 1 : 5 * page + 1]
    assert pages.runs_of_pages(arrays) == [range(block.ctypes.data + page, block.ctypes.data + 3 * page)]


@pytest.mark.parametrize("seed", range(4))
def test_the_work_behind_many_rows_reductions(seed):
    generator = np.random.default_rng(seed)
    x, gate, up = generator.normal(size=(70,)), *generator.normal(size=(2, 3, 144, 70))
    dtype = (st.f32, st.f64)[seed % 2]

    def gated(x, gate, up):
        hidden = (gate * x).sum(-1).sigmoid() * (up * x).max(-1)
        return st.where((gate > 2).any(-1), hidden, (up > 0).to_dtype(st.i32).sum(-1).to_dtype(dtype).sqrt())

    with drawn_machine(seed).in_use():
        found = st.jit(gated)(*(dev.tensor(one, dtype=dtype) for one in (x, gate, up)))
    expected = np.where((gate > 2).any(-1), expit(gate @ x) * (up * x).max(-1), np.sqrt((up > 0).sum(-1)))
    np.testing.assert_allclose(found.numpy(), expected, atol=1e-4)
