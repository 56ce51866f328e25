"""A short run of the fuzzer, and evidence that it would notice a fault."""

import numpy as np
import pytest

from shapetensor.primitives import elementwise
from tests.fuzzing.campaign import drawn_nest, failure
from tests.fuzzing.families import SERVED, generate_family
from tests.fuzzing.generating import generate
from tests.fuzzing.machines import Machine, drawn_machine
from tests.fuzzing.models import generate_model


@pytest.mark.parametrize("seed", range(40))
def test_a_random_program(seed):
    assert not failure(generate(seed), drawn_machine(seed))


def test_random_programs_at_several_sizes():
    SERVED.clear()
    assert [script for seed in range(60, 90) if (script := failure(generate_family(seed), drawn_machine(seed)))] == []
    assert SERVED["calls"] > 5


@pytest.mark.parametrize("seed", range(16))
def test_a_random_model(seed):
    assert not failure(generate_model(seed), drawn_machine(seed, small_tiles=True))


@pytest.mark.parametrize("seed", range(30))
def test_a_random_nest_of_loops_and_transforms(seed):
    assert not failure(*drawn_nest(seed))


def test_the_oracle_pins_nearly_every_result_down():
    tight = []
    with np.errstate(all="ignore"):
        for program in map(generate, range(100)):
            for _, ball, dtype in program.expected(program.variables()):
                if dtype == np.float32 and ball.mid.size:
                    tight.append(np.median(ball.radius) <= 1e-3 * abs(ball.mid).max() + 1e-30)
    assert np.mean(tight) > 0.8


def test_a_slightly_wrong_derivative_is_found_and_shrunk(monkeypatch):
    pullback = elementwise.exp.pullback
    monkeypatch.setattr(elementwise.exp, "pullback", lambda entry, g, walk: pullback(entry, g * 1.001, walk))
    using = (
        one for one in map(generate, range(300)) if one.losses and any(".exp()" in line.text for line in one.lines)
    )
    smallest = next(program for program in using if program.mismatch(Machine())).shrunk(Machine())
    assert sum(bool(line.operands) for line in smallest.lines) <= 3
    assert "the gradient of" in smallest.mismatch(Machine())


def test_a_state_that_is_overwritten_too_soon_is_found(monkeypatch):
    monkeypatch.setattr("shapetensor.compiler.memory._reads_only_what_it_writes", lambda *_: True)
    flipping = (one for one in map(generate_model, range(300)) if "assign(m.flip" in one.source())
    assert any(model.mismatch(Machine()) for model in flipping)
