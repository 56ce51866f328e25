"""Every public operation against its oracle, against finite differences, and eagerly against `jit`."""

import pytest

import shapetensor as st
from shapetensor.tensor.declaration import OPERATIONS
from tests.table import all_cases, checks

CASES = all_cases()
DIFFERENTIABLE = [name for name, case in CASES.items() if checks.is_differentiable(case)]
# These run the tape, and so cannot be compared with finite differences. Every gradient here goes through them.
TAPE_CONTROLS = {"trace", "trace_like", "detach", "backward"}
# These have no one right value, so tests of their own check their distributions.
RANDOM = {"sample_uniform", "sample_normal", "sample_integers", "sample_permutation", "sample_categorical"}
RANDOM |= {"sample_bernoulli", "sample_gamma", "sample_beta", "sample_poisson"}


def public_name(declared):
    package = declared.function.__module__.split(".")[1]
    return declared.name if package == "tensor" else f"{package}.{declared.name}"


def test_every_operation_has_a_case():
    covered = {case.operation for case in CASES.values()} | TAPE_CONTROLS | RANDOM
    assert sorted(set(map(public_name, OPERATIONS)) - covered) == []


def test_every_differentiable_operation_has_a_differentiated_case():
    floats = [one for one in OPERATIONS if one.taped and not issubclass(one.accepts, st.Bits)]
    covered = {CASES[name].operation for name in DIFFERENTIABLE} | TAPE_CONTROLS | RANDOM
    assert sorted(set(map(public_name, floats)) - covered) == []


@pytest.mark.parametrize("name", CASES)
def test_values(name):
    checks.check_values(CASES[name], st.Cpu())


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_first_order(name):
    checks.check_first_order(CASES[name], st.Cpu())


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_forward(name):
    checks.check_forward(CASES[name], st.Cpu())


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_second_order(name):
    checks.check_second_order(CASES[name], st.Cpu())


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.jit])
def test_jit(name):
    checks.check_jit(CASES[name], st.Cpu())


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.jit and case.inputs])
def test_vmap(name):
    checks.check_vmap(CASES[name], st.Cpu())
