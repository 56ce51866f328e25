"""Loops and branches in native code, against the same formulas in Python loops on NumPy's doubles."""

import signal
from functools import partial

import numpy as np
import pytest

import shapetensor as st
from shapetensor.devices.evaluation import compiled
from shapetensor.devices.turns import RUNNING
from shapetensor.graph.control import cond, scan, while_
from shapetensor.graph.graph import Graph
from shapetensor.primitives import elementwise as op
from shapetensor.primitives.contraction import contract
from shapetensor.primitives.indexing import check_index, gather, scatter
from shapetensor.primitives.layout import concatenate, narrow, permute, reshape
from shapetensor.primitives.primitive import Kind, Primitive
from shapetensor.primitives.reductions import reduce_max, reduce_sum
from shapetensor.primitives.scans import running_sum
from shapetensor.primitives.values import Node, as_node, placeholder
from tests.fuzzing.machines import drawn_machine


def graph_of(function, *examples, backend=None):
    inputs = [placeholder(example.shape, example.dtype, function, None, backend) for example in examples]
    return Graph(inputs, list(map(as_node, function(*inputs))))


def is_traced(*values):
    return any(type(value) is Node for value in values)


def loop(step, first, xs, shared, length, reverse=False, primitive=scan):
    if is_traced(*first, *xs, *shared):
        rows = [placeholder(x.shape[1:], x.dtype, None) for x in xs]
        sizes = {"carries": len(first), "stacked": len(xs), "length": length, "reverse": reverse}
        return primitive(*first, *xs, *shared, body=graph_of(step, *first, *rows, *shared), **sizes)
    carry, rows = first, []
    while len(rows) != length and (primitive is scan or carry[0]):
        found = step(*carry, *(x[-1 - len(rows) if reverse else len(rows)] for x in xs), *shared)
        carry = found[: len(first)]
        rows.append(found[len(first) :])
    return *carry, *(np.stack(y[::-1] if reverse else y) for y in zip(*rows))


def branch(predicate, if_true, if_false, *operands):
    if not is_traced(predicate):
        return (if_true if predicate else if_false)(*operands)
    return cond(predicate, *operands, if_true=graph_of(if_true, *operands), if_false=graph_of(if_false, *operands))


def program_of(function, *arrays):
    program = compiled(graph_of(function, *arrays))
    program.bind([])
    return program


def run(program, *arrays):
    with RUNNING:
        return program.run(*arrays)


def total(x, axes=None):
    return reduce_sum(x, axes=tuple(range(x.ndim)) if axes is None else axes, keep=axes is not None)


def rolled(x, axis):
    return concatenate([narrow(x, axis, range(1, x.shape[axis])), narrow(x, axis, range(1))], axis)


def nested(a, b, weight):
    return loop(lambda a, b, weight: (op.tanh(contract(a, weight, "bi,ji->bj") + b),), [a], [], [b, weight], 3)[0]


def halved(a, b, weight):
    def step(_, a):
        return total(abs(a)) > 0.2 * a.size, a * 0.5

    return loop(step, [total(abs(b)) > 0, a], [], [], None, primitive=while_)[1]


# Each takes two (batch, width) values and a (width, width) weight. Those that keep rows apart come first.
FORMULAS = [
    lambda a, b, weight: a,
    lambda a, b, weight: op.tanh(a * b + 0.5),
    lambda a, b, weight: a * 0.5 + op.sin(b) * 0.25,
    lambda a, b, weight: op.tanh(contract(a, weight, "bi,ij->bj") + b),
    lambda a, b, weight: op.tanh(contract(a, weight, "bi,ji->bj")),
    lambda a, b, weight: a - reduce_max(a, axes=(1,), keep=True) * 0.5,
    lambda a, b, weight: a / (1 + total(b * b, (1,))),
    lambda a, b, weight: rolled(a, 1),
    lambda a, b, weight: rolled(a, 0) * 0.5 + b * 0.25,
    lambda a, b, weight: a * 0.5 + total(b, (0,)) / b.shape[0],
    lambda a, b, weight: op.tanh(running_sum(a, axis=1)),
    lambda a, b, weight: branch(total(b) > 0, lambda a, b: (a,), lambda a, b: (a * 0.5 + b * 0.25,), a, b)[0],
    lambda a, b, weight: branch(total(a) > 0, lambda a, b: (b, -a), lambda a, b: (op.sin(a), a), a, b)[1],
    nested,
    halved,
]


def drawn(seed, widths=(1, 3, 4, 10, 32, 144, 160, 200)):
    """A function with a loop in it, and its arguments."""
    random = np.random.default_rng(seed)
    batch, width = random.choice([1, 2, 3, 17, 33, 300]), random.choice(widths)
    length, reverse = int(random.choice([1, 2, 5, 8])), bool(random.integers(2))
    formulas = random.choice(FORMULAS[: 8 if seed % 2 else None], 5)
    picks, results = random.integers(0, 60, (5, 2)), random.integers(-5, 0, 4)

    def step(time, first, second, x, shared, weight):
        values = [shared, x * time, first, second]
        for formula, pair in zip(formulas, picks):
            values.append(formula(*(values[pick % len(values)] for pick in pair), weight))
        values.insert(-2, first)
        return time * 0.9, *(values[pick] for pick in results), time

    def function(time, first, second, xs, shared, weight):
        return loop(step, [time, first, second], [permute(xs, (1, 0, 2))], [shared, weight], length, reverse)

    shapes = [(), (batch, width), (batch, width), (batch, length, width), (batch, width), (width, width)]
    arrays = [np.asarray(random.normal(size=shape)) for shape in shapes]
    arrays[-1] /= width
    return function, arrays


@pytest.mark.parametrize("seed", [*range(24), 598])
def test_drawn_loops_follow_python_on_any_number_of_threads(seed, monkeypatch):
    function, arrays = drawn(seed)
    with monkeypatch.context() as patch:  # so that NumPy does all of it
        patch.setattr("shapetensor.primitives.primitive.LARGE", np.inf)
        expected = function(*arrays)
    arrays = [array.astype(np.float32 if seed % 4 < 2 else np.float64) for array in arrays]
    found = []
    for count in (1, 2 + seed % 3):
        with drawn_machine(seed)._replace(threads=count).in_use():
            found.append(run(program_of(function, *arrays), *arrays))
    for one, other, wanted in zip(*found, expected, strict=True):
        np.testing.assert_array_equal(one, other)
        np.testing.assert_allclose(one, wanted, rtol=0, atol=2e-4 if seed % 4 < 2 else 1e-10)


def recurrence(length, first, xs, weight):
    def step(state, x, weight):
        return (op.tanh(contract(state, weight, "bi,ji->bj") + x),) * 2

    return loop(step, [first], [xs], [weight], length)


def test_a_recurrence_lays_out_its_weight_once_and_is_sliced(threads):
    threads(2)
    arrays = [np.zeros(shape, np.float32) for shape in [(33, 192), (500, 33, 192), (192, 192)]]
    before, inside = program_of(partial(recurrence, 500), *arrays).describe().split("loop for r0 < 500")
    assert "input2[" in before and "input2[" not in inside
    assert "runs in 2 slices" in before
    assert "input1[6336*r0" in inside and "output1[6336*r0" in inside


def test_the_code_does_not_depend_on_the_rounds(monkeypatch):
    def compile_for(length):
        shapes = [(4, 8), (length, 4, 8), (8, 8)]
        program_of(partial(recurrence, length), *(np.zeros(shape, np.float32) for shape in shapes))

    compile_for(50)
    monkeypatch.setattr("shapetensor.devices.cpu.runtime.native._loaded", None)
    compile_for(60)


@pytest.mark.parametrize("width", [1, 2000])
def test_a_wild_index_in_a_late_round_raises_and_changes_no_state(width):
    def step(table, index):
        index = check_index(index, 3, False)
        return (scatter(table, gather(table, index) + 1, index, accumulate=False),)

    state, indices = np.zeros((3, width)), np.arange(1000) % 3
    table, given = placeholder(state.shape, state.dtype, step), placeholder(indices.shape, indices.dtype, step)
    program = compiled(Graph([given], [], [table], [(table, loop(step, [table], [given], [], 1000)[0])]))
    program.bind([state])
    run(program, indices)
    indices[[500, 600]] = 7, 8
    with pytest.raises(IndexError, match="index 7 is out of range for an axis of size 3"):
        run(program, indices)
    np.testing.assert_array_equal(state, np.repeat([[334], [333], [333]], width, 1))


def test_a_body_calls_python_which_may_raise_or_run_the_same_program():
    def kernel(x):
        if x == 13:
            raise ZeroDivisionError("unlucky")
        return run(program, np.array(20))[0] if x == 2 else x

    outside = Primitive("outside", Kind.EXTERNAL, kernel, lambda x: (x.shape, x.dtype))
    program = program_of(lambda x: loop(lambda x: (x + 1, outside(x)), [x], [], [], 4), np.array(0))
    with pytest.raises(ZeroDivisionError, match="unlucky"):
        run(program, np.array(11))
    assert [one.tolist() for one in run(program, np.array(0))] == [4, [0, 1, 24, 3]]


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer that sends a signal")
def test_a_signal_ends_an_endless_loop_inside_another():
    def endless(x):
        return loop(lambda _, x: (x != 1, x * 2), [x != 1, x], [], [], None, primitive=while_)[1:]

    program = program_of(lambda x: loop(endless, [x], [], [], 2), np.array(0))
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
        with pytest.raises(KeyboardInterrupt):
            run(program, np.array(0))
    finally:
        signal.signal(signal.SIGVTALRM, before)
    assert run(program, np.array(1))[0] == 1


def test_complex_and_empty_values_are_carried():
    def function(z, nothing, xs):
        return loop(
            lambda z, nothing, x: (z * x, nothing, reshape(z, (2, 1)), nothing), [z, nothing], [xs], [], 3, True
        )

    arrays = np.array([1 + 2j, 3j]), np.zeros((0, 2)), np.arange(6).reshape(3, 2) * (1 - 1j) + 1
    for found, expected in zip(run(program_of(function, *arrays), *arrays), function(*arrays), strict=True):
        np.testing.assert_allclose(found, expected)


def test_a_round_swaps_two_elements_of_a_carry_without_copying_it():
    def step(table, pair):
        here, there = (check_index(reshape(narrow(pair, 0, range(n, n + 1)), ()), 1000, False) for n in (0, 1))
        half_done = scatter(table, gather(table, there), here, accumulate=False)
        return (scatter(half_done, gather(table, here), there, accumulate=False),)

    def function(table, pairs):
        return loop(step, [table], [pairs], [], 300)

    arrays = np.arange(1000.0), np.random.default_rng(0).integers(20, size=(300, 2))
    program = program_of(function, *arrays)
    np.testing.assert_array_equal(run(program, *arrays)[0], function(*arrays)[0])
    assert "< 1000" not in program.describe().partition("loop for")[2]


SYSTEMS = {
    "solve": (st.linalg.solve, np.linalg.solve),
    "inv": (lambda a, b: st.linalg.inv(a) @ b, np.linalg.solve),
    "det": (lambda a, b: st.linalg.det(a), lambda a, b: np.linalg.det(a)),
    "gradient": (
        lambda a, b: st.grad(lambda b: st.linalg.solve(a, b).square().sum())(b),
        lambda a, b: 2 * np.linalg.solve(a.mT, np.linalg.solve(a, b)),
    ),
    "triangular": (st.linalg.solve_triangular, lambda a, b: np.linalg.solve(np.triu(a), b)),
    "cholesky": (lambda a, b: st.linalg.cholesky(a @ a.mT), lambda a, b: np.linalg.cholesky(a @ a.mT)),
}


def in_each_round(function):
    return st.jit(lambda a, b: st.scan(lambda carry, pair: (carry, function(*pair)), b.sum(), (a, b))[1])


@pytest.mark.parametrize("shape", [(1, 1), (3, 3), (2, 5, 5)])
@pytest.mark.parametrize("name", SYSTEMS)
def test_small_systems_are_solved_inside_a_loop(name, shape):
    random, (ours, numpys) = np.random.default_rng(0), SYSTEMS[name]
    a, b = random.normal(size=(20, *shape)), random.normal(size=(20, *shape[:-1], 2))
    found = in_each_round(ours)(*map(st.Cpu().tensor, (a, b)))
    np.testing.assert_allclose(found.numpy(), numpys(a, b), rtol=1e-8)


@pytest.mark.parametrize("name", ["solve", "triangular", "cholesky"])
def test_a_small_system_without_an_answer_raises_in_its_round(name):
    a = np.tile(np.eye(3), (20, 1, 1))
    a[11, 1] = 0
    with pytest.raises(st.linalg.LinAlgError, match=r"singular|positive definite"):
        in_each_round(SYSTEMS[name][0])(*map(st.Cpu().tensor, (a, a)))
