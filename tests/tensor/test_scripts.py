"""Small operations run as scripts, which must be told from their bodies by nothing but their speed."""

import gc
import weakref
from itertools import cycle, islice

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import shapetensor as st
from shapetensor import linalg, nn
from shapetensor.autodiff import cotangents
from shapetensor.graph import tracer
from shapetensor.primitives.indexing import scatter
from shapetensor.tensor import scripts
from tests.fuzzing.machines import Machine
from tests.table import all_cases, checks

dev = st.Cpu()
CASES = {name: case for name, case in all_cases().items() if checks.is_differentiable(case)}
KINDS = {
    "plain": lambda x: x,
    "traced": lambda x: x.trace(),
    "data": lambda x: x.trace(train=True),
    "parameter": nn.Param,
    "marked": lambda x: nn.Param(x) * 1,
}
MIXES = ["parameter traced", "data parameter", "marked plain parameter", "traced marked", "plain traced"]


class Rows(st.Dim): ...


def observed(case, mix):
    """The tapes of the results, and for each operand a gradient or the refusal to give one."""
    given = list(map(dev.tensor, case.arrays()))
    kinds = islice(cycle(mix.split()), len(given))
    operands = [KINDS[kind](x) if issubclass(x.dtype, st.Inexact) else x for kind, x in zip(kinds, given)]
    results = checks.results(case.call(*operands))
    losses = [one.real().sum() for one in results if issubclass(one.dtype, st.Inexact)]
    gradients = (losses[-1].to_dtype(st.f32) * dev.tensor(1.0).trace()).backward()
    facts, arrays = [(repr(one.shape), one.dtype, one.tape) for one in results], [one.numpy() for one in results]
    for x, operand in zip(given, operands):
        try:
            arrays.append(gradients.get(operand if isinstance(operand, nn.Param) else x).numpy())
        except st.TapeError as error:
            facts.append(str(error))
    return facts, arrays


@pytest.mark.parametrize("name", CASES)
def test_a_script_treats_every_mix_of_tapes_as_its_body_does(name, monkeypatch):
    scripted = [observed(CASES[name], mix) for mix in MIXES]
    monkeypatch.setattr(scripts, "describe", lambda *_: False)
    for mix, (facts, arrays) in zip(MIXES, scripted):
        wanted_facts, wanted = observed(CASES[name], mix)
        assert facts == wanted_facts
        checks.assert_close(arrays, wanted, 1e-10 * CASES[name].tolerance)


def test_the_first_call_gives_the_bits_of_later_ones():
    layer, x = nn.LayerNorm(7), dev.sample_normal((3, 7))
    tracer.slot.cache_clear()
    first, *later = (layer(x.trace()).softmax().var().backward().get(x).numpy() for _ in range(4))
    for one in later:
        assert_array_equal(one, first)


def test_settings_that_are_equal_but_not_the_same_are_told_apart():
    x = dev.tensor([float("nan")])
    assert [str(x.nan_to_num(zero).item()) for zero in (0.0, -0.0, 0.0)] == ["0.0", "-0.0", "0.0"]
    assert [repr(dev.ones((size, 3)).softmax().shape) for size in (2, Rows(2))] == ["(2, 3)", "(Rows(2), 3)"]
    assert dev.ones((2, 3)).softmax(1).shape == (2, 3)
    with pytest.raises(TypeError, match="an axis is a position"):
        dev.ones((2, 3)).softmax(True)


def test_a_layer_follows_its_attributes_and_a_gradient_those_of_its_call():
    layer, x = nn.LayerNorm(2, eps=0.0, dtype=st.f64), dev.tensor(np.array([1.0, 5.0]))
    assert layer(x).tolist() == [-1, 1]
    layer.eps = 12.0
    assert layer(x).tolist() == [-0.5, 0.5]

    def loss(x):
        output = layer(x)[1]
        layer.eps = 0.0
        return output

    # Recording the derivative runs the body again. It is that of d / sqrt(d² + 12), where d is half the gap.
    assert_allclose(st.grad(loss)(x.trace()).numpy(), [-3 / 32, 3 / 32])


def test_a_subclass_may_read_anything():
    floor = [0.0]

    class Floored(nn.LayerNorm):
        eps = property(lambda _: floor[0], lambda *_: None)

    layer, x = Floored(2), dev.tensor([1.0, 5.0])
    assert layer(x).tolist() == [-1, 1]
    floor[0] = 12.0
    assert layer(x).tolist() == [-0.5, 0.5]


def test_bad_values_raise_at_every_call_and_spoil_no_other():
    x = dev.zeros((1, 3))
    for _ in range(2):
        with pytest.raises(IndexError, match="index 3 is out of range"):
            nn.cross_entropy(x, dev.tensor([3]))
        assert nn.cross_entropy(x, dev.tensor([2])).item() == pytest.approx(np.log(3))


def test_any_subset_of_results_has_its_own_derivative():
    a = dev.tensor(np.diag([2.0, 2.0, 5.0]))
    for _ in range(2):
        assert_allclose(linalg.svd(a.trace())[1].sum().backward().get(a).numpy(), np.eye(3), atol=1e-12)


def test_a_script_keeps_no_operand_alive():
    layer, x = nn.Linear(13, 2), dev.tensor(np.ones((3, 13), np.float32))
    tracer.slot.cache_clear()
    layer(x.trace()).sum().backward()
    watched = [weakref.ref(one) for one in (layer, layer.weight, x, x._value)]
    del layer, x
    gc.collect()
    assert [one() for one in watched] == [None] * 4


@pytest.mark.parametrize("part", ["tensor.scripts._planned", "devices.runners.script", "autodiff.calls.vjp"])
def test_a_fault_in_planning_is_raised(monkeypatch, part):
    def fault(*_):
        raise ZeroDivisionError

    x = dev.ones((2, 3)).trace()
    tracer.slot.cache_clear()
    monkeypatch.setattr(f"shapetensor.{part}", fault)
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            x.var()
    with pytest.raises(st.ShapeError):  # but bad input still gets its own error
        x.var(2)
    monkeypatch.undo()
    assert x.var().item() == 0


def test_a_small_operation_of_many_steps_is_one_entry_of_the_tape():
    x = dev.ones((2, 3)).trace()
    assert [operand is x._value for operand in x.var()._value.operands] == [True]


@pytest.mark.parametrize("name", list(CASES)[::29])
def test_a_large_call_treats_every_mix_of_tapes_as_its_body_does(name, monkeypatch):
    with Machine(large=4).in_use():
        called = [observed(CASES[name], mix) for mix in MIXES[:2]]
    monkeypatch.setattr(scripts, "describe", lambda *_: False)
    for mix, (facts, arrays) in zip(MIXES, called):
        wanted_facts, wanted = observed(CASES[name], mix)
        assert facts == wanted_facts
        checks.assert_close(arrays, wanted, 1e-10 * CASES[name].tolerance)


def test_many_lookups_in_a_large_table_have_one_dense_gradient(monkeypatch):
    table, stored = dev.zeros((5000, 8)).trace(), []
    loss = sum(table.take_along_axis(dev.tensor([[row] * 8, [2] * 8]), 0).sum() for row in range(20))
    monkeypatch.setattr(cotangents, "scatter", lambda *given, **how: stored.append(1) or scatter(*given, **how))
    counts = loss.backward().get(table).numpy()[:, 0]
    assert counts[:21].tolist() == [1, 1, 21] + [1] * 17 + [0] and len(stored) == 1
