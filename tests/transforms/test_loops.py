"""`scan`, `while_loop` and `cond`, eagerly and under `jit`, against Python's own loops."""

import copy
import functools
import random
import re
import signal
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose

import shapetensor as st
from shapetensor import nn, optim
from tests.fuzzing import nestings
from tests.fuzzing.nestings import python_scan

dev = st.Cpu()


class Time(st.Dim): ...


class Batch(st.Dim): ...


@pytest.fixture(params=["eager", "jit"])
def mode(request):
    return st.jit if request.param == "jit" else lambda function: function


def normal(*shape):
    return dev.sample_normal(shape, dtype=st.f64)


def assert_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        assert one.shape == other.shape
        assert_allclose(one.numpy(), other.numpy(), rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("seed", [seed for seed in range(36) if seed % 3 < 2])
def test_a_random_nesting(seed):
    nestings.check(seed)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("axis", [Time, 1, -2])
def test_scan_goes_along_an_axis_and_keeps_its_name(mode, axis, reverse):
    xs = normal(Batch(2), Time(5), 3)
    last, ys = mode(lambda xs: st.scan(lambda c, x: (c + x, c + x), xs.sum(Time) * 0, xs, axis, reverse))(xs)
    order = slice(None, None, -1 if reverse else 1)
    assert list(map(type, ys.shape)) == [Time, Batch, int]
    assert_allclose(ys.numpy(), xs.numpy().swapaxes(0, 1)[order].cumsum(0)[order])
    assert_allclose(last.numpy(), xs.numpy().sum(1))


def test_a_size_gives_the_index(mode):
    total, ys = mode(lambda: st.scan(lambda total, i: (total + i, i * i), 0, Time(4)))()
    assert (total.item(), ys.tolist(), type(ys.shape[0])) == (6, [0, 1, 4, 9], Time)


def test_no_rounds(mode):
    def run(first):
        last, ys = st.scan(lambda c, x: (c * x, c), first, dev.zeros((0, 2)))
        assert ys.shape == (0, 2)
        return st.while_loop(lambda x: x.sum() < 0, st.exp, last * 3).sum()

    assert mode(st.grad(run))(dev.ones((2,))).tolist() == [3, 3]


class Pair(NamedTuple):
    position: object
    velocity: object


@dataclass
class System:
    pair: Pair
    extra: dict
    name: str = "spring"


def test_containers_and_python_numbers(mode):
    def step(system, x):
        (position, velocity), extra = system.pair, system.extra
        extra = {"seen": True, "total": extra["total"] + x["force"], "steps": extra["steps"] + 1}
        return System(Pair(position + velocity, velocity + x["force"]), extra), [position, None, {"one": 1}]

    first = System(Pair(dev.tensor(0.0), 1.0), {"steps": 0, "total": 0.0, "seen": False})
    last, ys = mode(lambda: st.scan(step, first, {"force": dev.tensor([1.0, 2.0, 3.0]), "unused": None}))()
    assert [one.item() for one in (*last.pair, *last.extra.values())] == [7, 7, 3, 6, True]
    assert (last.name, last.pair.velocity.dtype, ys[0].tolist(), ys[1], ys[2]["one"].tolist()) == (
        *("spring", st.f32, [0, 1, 3], None, [1, 1, 1]),
    )


def test_a_float_that_meets_no_tensor_stays_one(mode):
    assert mode(lambda: st.while_loop(lambda x: x < 10, lambda x: x * 1.5, 4.0))() == 13.5


@pytest.mark.parametrize("length", [3, 40])
def test_closed_over_tensors_and_parameters_get_their_gradients(mode, length):
    inside, out, first = nn.Linear(3, 6, dtype=st.f64), nn.Linear(6, 2, dtype=st.f64), nn.Param(normal(4, 6))
    table, recurrent = nn.Embedding(9, 3, dtype=st.f64), nn.Linear(6, 6, dtype=st.f64)
    tokens = dev.tensor(np.arange(length * 4).reshape(length, 4) % 9)

    def run(scan, tokens, gain):
        def step(h, token):
            h = (inside(table(token)) * traced + recurrent(h)).tanh()
            return h, out(h)

        traced = gain.trace()
        last, ys = scan(step, first if scan is st.scan else first.trace(), tokens.trace())
        gradients = (last.sum() + ys.sin().sum()).backward()
        modules = inside, out, recurrent, table
        return [ys, *map(gradients.get, [gain, first, *(one for x in modules for one in x.parameters().values())])]

    gain = normal(6)
    assert_same(mode(functools.partial(run, st.scan))(tokens, gain), run(python_scan, tokens, gain))


def test_a_carry_is_taped_from_the_start_if_a_later_round_would_tape_it(mode):
    weight, layer = normal(2), nn.Linear(2, 2, dtype=st.f64)

    def run(scan, weight):
        traced, first = weight.trace(), dev.ones((2,), dtype=st.f64)
        last, _ = scan(lambda h, _: (layer(h).sin() * traced, None), first if scan is st.scan else first.trace(), 3)
        return [last.sum().backward().get(layer.weight)]

    assert_same(mode(functools.partial(run, st.scan))(weight), run(python_scan, weight))


@pytest.mark.parametrize(
    "untaped",
    [
        lambda w: st.scan(lambda c, _: ((c[1], c[1] * w), None), (dev.ones((2,)), dev.ones((2,))), 3)[0][0],
        lambda w: st.scan(lambda c, _: (c, st.scan(lambda d, _: (d * c, None), dev.ones((2,)), 2)[0]), w * 2, 3)[1],
        lambda w: st.while_loop(lambda x: x.sum() < 9, lambda x: x * 2, w + 1),
        lambda w: st.cond(w.sum() > 0, lambda x: x * w, lambda x: x, dev.ones((2,))),
        lambda w: st.remat(lambda x: x * w)(dev.ones((2,))),
    ],
)
def test_marks_are_kept(mode, untaped):
    weight = nn.Param(dev.ones((2,)))
    with pytest.raises(st.TapeError, match="incomplete"):
        mode(lambda: (untaped(weight) * weight.trace()).sum().backward().get(weight))()


def test_a_mark_reaches_only_what_depends_on_it(mode):
    weight = nn.Param(dev.ones((2,)))

    def run():
        (_, other), _ = st.scan(lambda c, _: ((c[0] * weight, c[1] * 2), None), (weight * 1, dev.ones((2,))), 3)
        return (other * weight.trace()).sum().backward().get(weight)

    assert mode(run)().tolist() == [8, 8]


def test_draws_statistics_and_training_mode(mode):
    def run(scan, wrap):
        st.seed(1)
        block = nn.Sequential(nn.Linear(4, 4, dtype=st.f64), nn.BatchNorm1d(4, dtype=st.f64), nn.Dropout(0.5))

        def step(xs):
            last, _ = scan(lambda h, x: (block(h + x), None), xs[0], xs.trace(train=True))
            return last.detach(), last.square().sum().backward().get(block[0].weight)

        step, xs = wrap(step), normal(5, 8, 4)
        return [*step(xs), *step(xs), *block.buffers().values(), normal(2)]

    assert_same(run(st.scan, mode), run(python_scan, lambda step: step))


def test_training_steps_in_a_loop(mode):
    def run(scan, wrap):
        st.seed(1)
        model = nn.Linear(3, 1, dtype=st.f64)
        optimizer = optim.Adam(model, lr=0.1)

        def step(model, x):
            loss = (model(x.trace(train=True)) - 1).square().mean()
            optimizer.update(loss.backward())
            return model, loss.detach()

        epoch = wrap(lambda xs: scan(step, model, xs)[1])
        return [epoch(normal(6, 4, 3)), epoch(normal(6, 4, 3)), model.weight]

    assert_same(run(st.scan, mode), run(python_scan, lambda step: step))


def test_a_module_can_be_the_carry_or_the_xs(mode):
    layers = st.vmap(lambda _: nn.Linear(3, 3, dtype=st.f64))(dev.zeros((4,)))
    x = normal(3)

    def through_layers():
        last, _ = st.scan(lambda h, layer: (layer(h).tanh(), None), x.trace(), layers)
        return [last.sum().backward().get(layers.weight)]

    def written_out(weight, h=x):
        for index in range(4):
            h = (weight[index] @ h + layers.bias.detach()[index]).tanh()
        return h.sum()

    assert_same(mode(through_layers)(), [st.grad(written_out)(layers.weight.detach())])
    halve = lambda layer, _: (st.tree.map(lambda one: one / 2, layer), None)  # noqa: E731
    assert_same([mode(lambda: st.scan(halve, layers, 3)[0].weight * 8)()], [layers.weight])


@pytest.mark.parametrize("rounds", [0, 1, 15, 16, 17, 40, 700])
def test_the_derivative_of_a_while_loop_of_any_length(mode, rounds, monkeypatch):
    monkeypatch.setattr("shapetensor.autodiff.loops._MOST_KEPT", 16)

    def solve(loop, rate, rounds):
        advance = lambda s: (s[0] + 1, s[1] + 0.01 * (rate * s[1].flip(0)).sin())  # noqa: E731
        return loop(lambda s: s[0] < rounds, advance, (0, rate * 2))[1].square().sum()

    rate = normal(3)
    found = mode(st.grad(functools.partial(solve, st.while_loop)))(rate, dev.tensor(rounds))
    assert_same([found], [st.grad(functools.partial(solve, nestings.python_while))(rate, rounds)])


@pytest.mark.parametrize(
    "fifth_power",
    [
        lambda a: st.scan(lambda c, _: (c * a, None), 1.0, 5)[0],
        lambda a: st.while_loop(lambda c: c < 100, lambda c: c * a, 1.0),
        lambda a: st.cond(a > 0, lambda b: a * b**4, st.sqrt, a),
        st.remat(lambda a: a**5),
    ],
)
def test_a_third_derivative(mode, fifth_power):
    assert mode(st.grad(st.grad(st.grad(fifth_power))))(3.0) == pytest.approx(540)


def test_only_the_chosen_branch_raises_or_writes(mode):
    table, hits = dev.tensor([1.0, 4.0]), nn.Buffer(dev.tensor(0))

    def hit(index, table):
        hits.assign(hits + 1)
        return table[index].sqrt()

    def look_up(table, index):
        return st.cond(index < 2, hit, lambda index, table: table.sum() * 0, index, table)

    both = mode(st.value_and_grad(look_up))
    found = [both(table, dev.tensor(index)) for index in (1, 7, 1)]
    assert [(value.item(), slope.tolist()) for value, slope in found[:2]] == [(2, [0, 0.25]), (0, [0, 0])]
    assert hits.item() == 2
    with pytest.raises(IndexError):
        both(table, dev.tensor(-7))


def test_eagerly_the_other_branch_leaves_no_trace():
    calls = []

    def failing():
        calls.append("failing")
        raise AssertionError

    assert st.cond(dev.tensor(True), lambda: calls.append("chosen") or 1, failing) == 1
    assert calls == ["chosen"]

    def factorial(n):
        return st.cond(n > 0, lambda: n * factorial(n - 1), lambda: dev.tensor(1))

    assert factorial(dev.tensor(5)).item() == 120


def test_an_error_in_a_late_round_changes_no_state(mode):
    count, table = nn.Buffer(dev.tensor(0.0)), dev.ones((500,))

    def step(carry, index):
        count.assign(count + dev.sample_uniform(()))
        table[index]
        return carry, None

    def needing_values(carry, index):
        return step(carry, index + 0 * index.item())

    before = st.generator.item()
    for run in mode(lambda: st.scan(step, None, 1000)), lambda: st.scan(needing_values, None, 1000):
        with pytest.raises(IndexError, match="index 500"):
            run()
        assert (count.item(), st.generator.item()) == (0, before)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer")
def test_ctrl_c_ends_a_while_loop(mode):
    count = nn.Buffer(dev.tensor(0))
    run = mode(lambda x: st.while_loop(lambda x: x > 0, lambda x: count.assign(count + 1) or x * 1, x))
    run(dev.tensor(-1.0))
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            run(dev.tensor(1.0))
    finally:
        signal.signal(signal.SIGALRM, handler)
    assert (run(dev.tensor(-2.0)).item(), count.item()) == (-2, 0)


def scan_with(change):
    return lambda: st.scan(lambda c, _: (change(c), None), {"h": (dev.ones((3,)), "tag")}, 4)


def cond_with(other):
    return lambda: st.cond(dev.tensor(True), lambda x: {"a": x}, other, dev.ones((2,)))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (scan_with(lambda c: {"h": (c["h"][0][1:], "tag")}), st.ShapeError, r"carry.h.0 goes .* as \(3,\) .* \(2,\)"),
        (scan_with(lambda c: {"h": (c["h"][0] > 0, "tag")}), st.DtypeError, "carry.h.0 goes .* f32 .* bool"),
        (scan_with(lambda c: {"h": c["h"][:1]}), TypeError, "carry.h goes .* a tuple of 2 .* a tuple of 1"),
        (scan_with(lambda c: {"g": c["h"]}), TypeError, "carry goes .* a dict of h .* a dict of g"),
        (scan_with(lambda c: {"h": (c["h"][0], "other")}), TypeError, "carry.h.1 goes .* 'tag' .* 'other'"),
        (scan_with(lambda c: {"h": (None, "tag")}), TypeError, "carry.h.0 goes .* a tensor .* None"),
        (lambda: st.scan(lambda c, x: c, dev.ones((2,)), 3), TypeError, "must return a pair"),
        (lambda: st.scan(max, 0, [dev.ones((2,)), dev.ones((3,))]), st.ShapeError, "xs.0 and xs.1: 2 is not 3"),
        (lambda: st.scan(max, 0, {"a": dev.ones((2,))}, Time), st.ShapeError, "xs.a: .* has no axis Time"),
        (lambda: st.scan(max, 0, [1.0, 2.0]), TypeError, "xs.0 is a float"),
        (lambda: st.scan(max, 0, None), TypeError, "tensors to go along, or a size"),
        (lambda: st.scan(max, 0, -1), ValueError, "cannot take -1 rounds"),
        (lambda: st.while_loop(lambda x: x > 0, abs, dev.ones((2,))), st.ShapeError, "must be one bool"),
        (lambda: st.while_loop(lambda x: x.sum(), abs, dev.ones((2,))), st.DtypeError, "must be a bool, not f32"),
        (lambda: st.while_loop(lambda _: False, lambda s: [s[0][0]], [dev.ones((2,))]), st.ShapeError, "state.0 goes"),
        (cond_with(lambda x: {"a": x[0]}), st.ShapeError, r"result.a is \(2,\) in one branch of cond and \(\)"),
        (cond_with(lambda x: {"a": x > 0}), st.DtypeError, "result.a is f32 in one branch"),
        (cond_with(lambda x: [x]), TypeError, "result is a dict of a in one branch of cond and a list of 1"),
        (lambda: st.cond(1, abs, abs, 1), TypeError, "predicate of cond must be a bool"),
        (lambda: st.cond(True, abs, 2), TypeError, "cond takes a function"),
    ],
)
def test_bad_input_gets_one_line(mode, call, error, message):
    with pytest.raises(error, match=message) as raised:
        mode(call)()
    assert "\n" not in str(raised.value)


def test_a_long_eager_loop_is_traced_and_sees_each_calls_python_values(capsys):
    settings = {"rate": 0.5}

    def step(total, _):
        print("traced")
        return total + settings["rate"], None

    for settings["rate"] in (0.5, 2.0):
        assert st.scan(step, dev.tensor(0.0), 5000)[0].item() == 5000 * settings["rate"]
    assert capsys.readouterr().out.count("traced") == 2


def impure_steps():
    seen, items, numbers, draws = [], iter(range(99)), np.random.default_rng(0), random.Random(0)
    state = {"calls": 0}

    def counting(c, x):
        state["calls"] += 1
        return c * state["calls"] + x, c

    def nested(c, x):
        total = 0

        def inner(c, _):
            nonlocal total
            total += 1
            return c + total**2, None

        return st.scan(inner, c, 3)[0], x

    def first_only(c, x):
        factor, state["calls"] = 1 if state["calls"] else 3, 1
        return c * factor + x, c

    return [
        counting,
        first_only,
        nested,
        lambda c, x: (seen.append(c) or c + seen[len(seen) // 2] * x, c),
        lambda c, x: (c * x + next(items), c),
        lambda c, x: (c * x + numbers.normal(), c),
        lambda c, x: (c * x + draws.random(), c),
        lambda c, x: (c * x if x > 0 else c - x.item(), c),
    ]


@pytest.mark.parametrize("which", range(len(impure_steps())))
def test_what_a_trace_cannot_repeat_runs_as_written_or_is_refused(which):
    xs = normal(6)

    def run(scan, xs):
        last, ys = scan(step, xs[0].trace(), xs.trace(), reverse=True)
        return [ys, last.backward().get(xs)]

    step = impure_steps()[which]
    expected = run(python_scan, xs)
    step = impure_steps()[which]
    assert_same(run(st.scan, xs), expected)
    step = impure_steps()[which]
    with pytest.raises(st.JitError):
        st.jit(functools.partial(run, st.scan))(xs)


def test_a_body_may_fill_a_cache(mode):
    @functools.cache
    def table(size):
        return dev.ones((size,))

    assert mode(lambda: st.scan(lambda c, _: (c + table(2), None), dev.zeros((2,)), 3)[0])().tolist() == [3, 3]


def test_a_body_may_copy_a_layer(mode):
    class Doubling(nn.Module):  # the first copy of a class leaves a cache in it
        def forward(self, x):
            return x * 2

    layer = Doubling()
    assert mode(lambda: st.scan(lambda c, _: (copy.copy(layer)(c), None), dev.ones(()), 3)[0])().item() == 8


def test_an_eager_while_loop_may_read_its_values():
    seen = []
    last = st.while_loop(lambda x: x.item() < 9, lambda x: seen.append(x.item()) or x * 2, dev.tensor(2.0))
    assert (last.item(), seen) == (16, [2, 4, 8])


def test_products_are_taken_out_of_a_users_own_cell():
    inside, recurrent, out = nn.Linear(24, 32), nn.Linear(32, 32), nn.Linear(32, 20)

    def gradients(xs):
        def step(h, x):
            h = (inside(x) + recurrent(h)).tanh()
            return h, out(h)

        return st.scan(step, dev.zeros((8, 32)), xs.trace())[1].square().sum().backward()

    text = st.program(gradients, dev.ones((50, 8, 24)))
    assert len(re.findall(r"step \d+\.\d+: tiled", text)) == 2  # with the recurrent weight, forward and backward
    assert len(re.findall(r"step \d+: tiled.*k0 < 400", text)) == 3  # each weight's gradient


def test_a_table_that_is_filled_in_a_loop_is_not_kept_for_each_round():
    def filled(scan, table):
        last, _ = scan(lambda table, i: (table.at[i].set(table[i - 1].sin() + table[i]), None), table, len(table))
        return last.square().sum()

    ours, table = st.grad(functools.partial(filled, st.scan)), normal(200, 8)
    assert_same([ours(table)], [st.grad(functools.partial(filled, python_scan))(table)])
    assert int(re.search(r"([\d,]+) bytes", st.program(ours, table))[1].replace(",", "")) < 20 * table.size * 8


def test_backward_outside_a_jitted_loop_with_a_pullback_that_writes_state():
    calls = nn.Buffer(dev.tensor(0))

    @st.custom_vjp
    def counted(x):
        return x * 2, lambda g: calls.assign(calls + 1) or g * 2

    forward = st.jit(lambda x: st.scan(lambda c, _: (counted(c).sin(), None), x, 5)[0])
    x = normal()
    expected = st.grad(lambda x: python_scan(lambda c, _: ((c * 2).sin(), None), x, 5)[0])(x)
    for passes in (1, 2):
        assert_same([forward(x.trace()).backward().get(x)], [expected])
        assert calls.item() == 5 * passes


def test_a_callback_runs_once_a_round_and_only_in_the_chosen_branch(mode):
    seen = []

    def step(total, x):
        st.cond(x > 0, lambda: st.callback(lambda array: seen.append(array.item()), None, x.detach()), lambda: None)
        return total * x, None

    slope = mode(st.grad(lambda xs: st.scan(step, 1.0, xs)[0]))(dev.tensor([2.0, -1.0, 3.0]))
    assert (seen, slope.tolist()) == ([2, 3], [-3, 6, -2])


@pytest.mark.parametrize("dtype", [st.bf16, st.c128])
def test_other_dtypes(mode, dtype):
    def loss(scan, factor):
        return abs(scan(lambda c, x: (c + x * factor, None), factor * 0, dev.ones((600,), dtype=dtype) / 512)[0])

    factor = dev.tensor(1 + 2j if dtype is st.c128 else 1.0, dtype=dtype)
    found = mode(st.grad(functools.partial(loss, st.scan)))(factor)
    assert found.dtype is dtype
    assert found.item() == pytest.approx(600 / 512 * factor.item() / abs(factor.item()), rel=1e-2)


def test_a_fault_in_tracing_a_body_is_not_hidden_by_a_python_loop(monkeypatch):
    monkeypatch.setattr("shapetensor.transforms.bodies.traced", None)
    with pytest.raises(TypeError):
        st.scan(lambda carry, x: (carry + x, None), st.Cpu().tensor(0.0), st.Cpu().ones((50,)))
