"""One program for many sizes: it gives what the function would, and the bits of a program for those very sizes."""

import copy
import json
import math
import pickle
import warnings
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache

import numpy as np
import pytest

import shapetensor as st
from shapetensor import nn, optim
from shapetensor.devices.cpu.runtime import allocator
from shapetensor.shapes.varying import Varying
from shapetensor.transforms.tracing import sizes
from shapetensor.transforms.tracing.decorator import Cache
from shapetensor.transforms.tracing.leaks import referred_to

dev = st.Cpu()
SHAPES = [(4, 6), (3, 9), (7, 5), (5, 5), (2, 13), (9, 2)]
# The compiler sums these in the same way, and so needs only one program for them.
ALIKE = [(50, 56), (53, 59), (57, 55), (55, 55), (56, 60)]


class Batch(st.Dim): ...


class Time(st.Dim): ...


@pytest.fixture(autouse=True)
def never_hot(monkeypatch):
    """What is traced must not depend on the clock."""
    monkeypatch.setattr(sizes, "PAYBACK", math.inf)


def floats(*shape):
    return dev.tensor(np.random.default_rng(sum(shape)).standard_normal(shape, np.float32), shape)


def named(batch, time, *rest):
    return floats(Batch(batch), Time(time), *rest)


def plain(result):
    """All that can be told of a result."""
    if isinstance(result, st.Tensor):
        return repr(result.shape), result.dtype, result.numpy().tobytes()
    return [*map(plain, result)] if isinstance(result, (tuple, list)) else (type(result), repr(result))


def assert_like(found, expected):
    if isinstance(expected, st.Tensor):
        assert plain(found)[:2] == plain(expected)[:2]
        np.testing.assert_allclose(found.numpy(), expected.numpy(), rtol=1e-4, atol=2e-5)
    elif isinstance(expected, (tuple, list)):
        for pair in zip(found, expected, strict=True):
            assert_like(*pair)
    else:
        assert plain(found) == plain(expected)


def traces(function, calls):
    """How many it takes to serve these calls. Each is checked against the function, and the last bit for bit."""
    cache = Cache(function)
    for arguments in calls:
        st.seed(0)
        found = cache.call(arguments, {})
        st.seed(0)
        assert_like(found, function(*arguments))
        assert not any(isinstance(one, Varying) for one in referred_to(found))
    st.seed(0)
    assert plain(found) == plain(st.jit(function)(*arguments))
    return len(cache.traces)


TABLE = floats(64, 8)
GENERAL = {
    "shapes": lambda x: (x.shape, x.sizes, x.size, x.shape[0] * x.shape[1] - 1, x.shape[1] / 2, x.T),
    "names": lambda x: (isinstance(x.shape[0], Batch), isinstance(x.shape[0], Time), Time(x.shape[0] + 1), x.sum(Time)),
    "numbers": lambda x: (x / x.shape[1] * x.shape[0] ** -0.5 + x.size, dev.tensor([x.shape[0], x.shape[1] / 3])),
    "statistics": lambda x: (x.mean(), x.var(1), x.std(0), x.softmax(-1), x.logsumexp(0), x.cumsum(1), x.argmax(1)),
    "slices": lambda x: (x[:, 1:] - x[:, :-1], x[-1], x[::-1], x[:, : x.shape[1] // 2 + 1], x[:, x.shape[1] - 1]),
    "joins": lambda x: (st.concat([x, x], 1), st.stack([x, x]), x.pad(2), x.pad(1, "reflect"), x.pad(2, "edge")),
    "reshapes": lambda x: (x.reshape((-1,)), x.rearrange("b t -> (t b)"), x.repeat(2, 1), x.tile((2, 1))),
    "ranges": lambda x: (dev.arange(1, x.shape[1], 2), dev.arange(x.shape[1], 0, -1)),
    "tables": lambda x: (dev.arange(x.shape[1], dtype=st.f32) * 0.37).sin().cumsum() + x.sum(0).realize((Time,)),
    "constants": lambda x: (TABLE[: x.sizes[1]].tanh().sum(0), dev.ones(x.shape) / 3, dev.linspace(0, 1, x.shape[0])),
    "draws": lambda x: (x + dev.sample_normal(x.shape), dev.sample_integers((5,), x.shape[1])),
    "gradient": st.grad(lambda x: (x[:, 1:] @ x[:, 1:].T).tanh().mean() + x.max(0).sum() / x.shape[0] + x.std()),
    "scan": st.grad(lambda x: st.scan(lambda h, row: ((h + row).tanh() / x.shape[0], h), x[0], x)[1].sum()),
    "counted scan": lambda x: st.scan(lambda total, at: (total * 0.9 + 1, total.sin()), 0.0, x.shape[1])[1],
    "while": lambda x: st.while_loop(lambda y: abs(y).sum() < 9 * x.size, lambda y: y * 2, x),
    "cond": st.grad(lambda x: st.cond(x.sum() > 0, lambda: x.mean(0), lambda: x[0] * x.shape[0]).square().sum()),
    "vmap": st.vmap(st.grad(lambda row: row.softmax(0)[0] * row.shape[0]), Batch),
    "remat": st.grad(lambda x: st.remat(lambda y: y.tanh().mean(1))(x).square().sum()),
    "jvp": lambda x: st.jvp(lambda y: y.tanh().var(0), (x,), (x,)),
    "sorts": lambda x: (x.sort(1), x.argsort(0), x.topk(2, 1)[0], x.tril()),
    "callback": lambda x: st.callback(np.negative, x, x),
}


@pytest.mark.parametrize("name", GENERAL)
def test_a_second_trace_serves_other_sizes(name):
    assert traces(GENERAL[name], [(named(*shape),) for shape in ALIKE]) == 2


def caught(function):
    def careful(x):
        try:
            return function(x)
        except (TypeError, ValueError, ZeroDivisionError) as error:
            return str(error)

    return careful


@lru_cache
def remembered(size):
    return size * 2


@dataclass(frozen=True)
class Box:
    size: int


READERS = {
    "branch": lambda x: x * 2 if x.shape[1] > 5 else x.T,
    "range": lambda x: sum(x[at] for at in range(x.shape[0])),
    "len": lambda x: x / len(x) + math.sqrt(x.shape[1]),
    "rows": lambda x: [row.sum() for row in x],
    "dict": lambda x: x * {9: 2.0, 5: 3.0}.get(x.shape[1], 1.0),
    "set": lambda x: (x.sizes in {(7, 5), (3, 9)}, len({*x.sizes}), Box(x.size) in {Box(35)}),
    "cache": lambda x: x * remembered(x.sizes[0]),
    "text": lambda x: (f"{x.shape} {x.shape[0]:3}", str(x.size), "%d" % x.size),  # noqa: UP031
    "type": lambda x: (type(x.shape[0]), type(x.size) is int, [type(size) for size in x.shape]),
    "mapped type": lambda x: list(map(type, x.shape)),
    "identity": lambda x: x.sizes[0] is x.sizes[1],
    "methods": lambda x: (x.size.bit_length(), x.size.to_bytes(2), (x.size / 2).is_integer(), x.size.real),
    "numpy": lambda x: (np.prod(x.shape), np.sqrt(x.size), np.float32(2) * x.size, dev.tensor(np.arange(3) * x.size)),
    "native": caught(lambda x: json.dumps(x.sizes)),
    "copies": lambda x: (copy.deepcopy(x.shape), pickle.loads(pickle.dumps(x.sizes)), copy.copy(x.size)),
    "other numbers": lambda x: (x.size == Decimal(35), x.size == 35 + 0j, x.size * 1j, (x.size - 30) ** 0.5),
    "division": caught(lambda x: 1 / (x.size - 35)),
    "error": caught(lambda x: x.reshape((-1, 7, 1))),
    "elements": lambda x: (dev.arange(x.shape[0]).tolist(), x[dev.arange(x.shape[0]) % 2 == 0]),
    "slice": lambda x: (slice(x.size), range(x.size), Box(x.size)),
    "power": lambda x: (abs(x) ** x.shape[0], abs(x) ** (1 / x.shape[1])),
    "closure": lambda x: st.callback(lambda a, size=x.size: a * size, x, x),
}


@pytest.mark.parametrize("name", READERS)
def test_python_that_needs_a_number_gets_it(name):
    traces(READERS[name], [(named(*shape),) for shape in [*SHAPES, (3, 9)]])


def test_sizes_of_0_and_1_have_programs_of_their_own():
    shapes = [(4, 6), (3, 9), (1, 7), (0, 4), (5, 1), (1, 1), (1, 3), (0, 9), (3, 1), (8, 8)]
    assert traces(lambda x: (x.sum(0), x[:, 1:], x @ x.T), [(named(*shape),) for shape in shapes]) == 6


def test_an_axis_that_must_be_exact_leaves_the_others_to_vary():
    calls = [(floats(rows, columns),) for columns in (4, 5, 6, 7) for rows in (2, 3)]
    assert traces(lambda x: x.sum(1) * {2: 1.0, 3: 5.0}[x.shape[0]], calls) == 4


def test_sizes_in_containers_dims_and_ints_vary():
    def step(batch, position, size):
        cache = batch["cache"].at[position].set(batch["rows"][0][0])
        return cache[: position + 1].sum(0), dev.zeros((size,)), position + 1

    calls = [({"cache": TABLE, "rows": [floats(n, 8)]}, n + 2, Time(2 * n)) for n in range(2, 9)]
    assert traces(step, calls) == 2


def test_views_of_varying_layout_are_served():
    calls = [(floats(rows, columns)[:, 1:], floats(columns - 1, rows).T) for rows, columns in ALIKE]
    assert traces(lambda x, y: (x * y).sum(0), calls) == 2


def test_a_varying_size_that_is_1_leaves_strides_right():
    def attend(x, keys, start, stop):
        return nn.attention(x, keys, x[:, :, start:stop], causal=True)

    x = floats(1, 3, 58, 17)
    traces(attend, [(x, floats(1, 3, 16, 17), 13, 29), (x, floats(1, 3, 1, 17), 17, 18)])


def scaled_by_extremes(x):
    scaled = x * x.max(0)
    return scaled, scaled.sum(), st.grad(lambda y: (y * y.max(0)).sum())(x)


SUMS = {
    "over a size": lambda x: x.reshape((-1,)).exp().sum() / x.size,
    "beside other work": scaled_by_extremes,
    "of a strided view": lambda x: (x[:, : x.shape[1] // 2 * 2] * x[0, 0]).sum(),
    "into a wrapped margin": st.grad(lambda x: (x.pad(((2, 3), (3, 1)), "wrap").cumsum(1) * 0.37).square().sum()),
    "that are products": lambda x: (x + 1.1).prod(0),
}


@pytest.mark.parametrize("name", SUMS)
def test_sums_have_the_bits_of_an_exact_program(name):
    traces(SUMS[name], [(floats(*shape),) for shape in [(9, 230), (12, 235), (16, 240)]])


def test_sums_of_triangles_have_the_bits_of_an_exact_program():
    traces(
        lambda x: [(x * scale).tril(2).sum() for scale in (0.37, 1.3, 2.9, 7.1)], [(floats(n, 13),) for n in (9, 11)]
    )


@pytest.mark.parametrize("outputs", [1, 3])
def test_adaptive_pools_serve_images_of_other_sizes(outputs):
    pool = nn.AdaptiveAvgPool2d(outputs)
    images = [(floats(2, 3, *shape),) for shape in [(7, 8), (10, 11), (13, 8), (11, 14)]]
    assert traces(st.grad(lambda x: pool(x).square().sum()), images) == 2


def test_lines_shorter_than_a_dilation_share_a_program():
    model = nn.Sequential(nn.Conv1d(4, 16, 3, padding=64, dilation=64), nn.Conv1d(16, 1, 3, padding=1))
    assert traces(st.grad(lambda x: model(x).square().sum()), [(floats(2, 4, n),) for n in (40, 44, 50, 47)]) == 2


def test_a_norm_over_places_is_cut_into_parts_at_run_time():
    norm = nn.GroupNorm(2, 16)
    images = [(floats(2, 16, *shape),) for shape in [(66, 70), (72, 74), (80, 90), (70, 75)]]
    assert traces(st.grad(lambda x: norm(x).tanh().sum()), images) <= 3


def test_a_reshape_of_sizes_that_are_equal_by_a_condition():
    traces(
        lambda x, y: x.exp().reshape(y.shape) + y,
        [(floats(2 * rows, columns), floats(2 * columns, rows)) for rows, columns in SHAPES],
    )


def test_short_rows_are_all_written():
    model = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.GroupNorm(8, 16))
    traces(model, [(floats(batch, 3, 16, 16),) for batch in (8, 5)])


def test_one_arena_serves_all_sizes():
    allocator.give_back()
    jitted = st.jit(lambda x: (x @ x.T).tanh().sum())
    for size in range(600, 1500, 50):
        jitted(floats(size, 4))
    allocator._take_returned()
    assert sum(len(blocks) for size, blocks in allocator._idle.items() if size > 1 << 20) <= 2


def test_floats_that_meet_sizes_stay_in_range():
    function = caught(lambda arguments: (arguments[1] - arguments[0].shape[0]) ** 0.5)
    traces(function, [((floats(n), 5.0),) for n in (2, 3, 4, 6, 4)])


def test_sizes_that_do_not_fit_raise_as_they_would():
    add = st.jit(lambda x, y: x + y)
    for size in (3, 4, 5):
        add(floats(size), floats(size))
    with pytest.raises(st.ShapeError, match=r"\(6,\) and \(7,\)"):
        add(floats(6), floats(7))
    look_up = st.jit(lambda x: x[dev.tensor([3])])
    assert [look_up(dev.arange(size)).item() for size in (9, 8, 7)] == [3, 3, 3]
    with pytest.raises(IndexError, match="size 3"):
        look_up(dev.arange(3))


def test_no_stand_in_is_left_in_an_object():
    class Grower:
        longest = 4

    def grow(x):
        if x.shape[0] > grower.longest:
            grower.longest = x.shape[0]
        return x * grower.longest

    grower, grow = Grower(), st.jit(grow)
    assert [grow(dev.ones((size,)))[0].item() for size in (2, 3, 6, 5, 9, 4)] == [4, 4, 6, 6, 9, 9]
    assert type(grower.longest) is int


def test_other_modules_do_not_make_sizes_vary():
    cache = Cache(lambda layer, x: layer(x))
    layers = {width: nn.Linear(width, 2) for width in (3, 4)}
    for width, layer in layers.items():
        cache.call((layer, floats(5, width)), {})
    assert [one.sizes.example for one in cache.traces] == [None, None]


@pytest.mark.parametrize("used", [slice(None), slice(1)])
def test_a_backward_pass_outside_has_its_own_calls_sizes(used):
    layer = nn.Linear(3, 4)

    def forward(x):
        return layer(x).tanh()[:, 1:], x.mean(1) * x.shape[0]

    def gradients(results, x):
        found = sum(one.square().sum() for one in results[used]).backward()
        return [found.get(x), found.get(layer.weight)]

    cache, inputs = Cache(forward), [named(*shape, 3) for shape in ALIKE]
    results = [cache.call((x.trace(),), {}) for x in inputs]
    for x, own in zip(inputs, results):
        assert_like(found := gradients(own, x), gradients(forward(x.trace()), x))
    assert plain(found) == plain(gradients(st.jit(forward)(x.trace()), x))
    assert len(cache.traces) <= 3


def test_derivatives_of_any_order_pass_through():
    def cubes(x):
        return (x**3).mean()

    def second(function):
        return st.grad(lambda x: st.grad(function)(x).sum())

    jitted = st.jit(cubes)
    for size in (3, 4, 5, 6):
        jitted(floats(size).trace()).backward()
        assert_like(second(jitted)(floats(size)), second(cubes)(floats(size)))


def test_a_hot_size_gets_an_exact_program(monkeypatch):
    cache = Cache(lambda x: x.exp().sum())
    for size in (3, 4):
        cache.call((floats(size),), {})
    monkeypatch.setattr(sizes, "PAYBACK", 0)
    found = [cache.call((floats(5),), {}).item() for _ in range(3)]
    assert [bool(one.sizes.example) for one in cache.traces] == [False, True, False]
    assert len(set(found)) == 1


def test_only_sizes_that_are_not_served_give_a_warning():
    served, pinned = st.jit(lambda x: x / x.shape[0]), st.jit(lambda x: x / len(x))
    with warnings.catch_warnings(action="error"):
        for size in range(300):
            served(dev.ones((size,)))
    with pytest.warns(st.JitWarning, match=r"needs a size as a number \(at .*test_jit_sizes.py:\d+\)"):
        for size in range(2, 12):
            pinned(dev.ones((size,)))


class Language(nn.Module):
    def __init__(self):
        self.embedding, self.attention = nn.Embedding(11, 8), nn.MultiheadAttention(8, 2)
        self.norm, self.dropout, self.gru = nn.LayerNorm(8), nn.Dropout(0.2), nn.GRU(8, 8)
        self.head = nn.Linear(8, 11)

    def forward(self, tokens):
        x = nn.rotary_embedding(self.embedding(tokens))
        x = self.norm(x + self.dropout(self.attention(x, causal=True)))
        return self.head(self.gru(x)[0])


def test_a_checkpoint_resumes_bit_for_bit_whichever_programs_serve(tmp_path):
    shapes = [*ALIKE, (51, 58)]
    batches = [dev.tensor(np.random.default_rng(sum(shape)).integers(0, 11, shape)) for shape in shapes]

    def run(start):
        st.seed(0)
        model = Language()
        adam = optim.Adam(model, lr=0.01)
        state = {"model": model, "adam": adam, "generator": st.generator}

        def step(tokens):
            loss = nn.cross_entropy(model(tokens[:, :-1].trace(train=True)), tokens[:, 1:])
            adam.update(loss.backward())
            return loss.detach()

        cache, losses = Cache(step), []
        if start:
            st.load(tmp_path / "run.safetensors", into=state)
        for count, tokens in enumerate(batches[start:], start + 1):
            losses.append(cache.call((tokens,), {}))
            if count == 4:
                st.save(state, tmp_path / "run.safetensors")
        weights = [one.detach() for one in model.parameters().values()]
        return plain([*losses[-2:], *weights]), [bool(one.sizes.example) for one in cache.traces]

    (whole, varying), (resumed, later) = run(0), run(4)
    assert all(varying[:2])
    assert not later[-1]
    assert resumed == whole
