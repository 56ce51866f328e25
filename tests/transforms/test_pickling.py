"""Jitted functions, methods and modules survive pickling, and so reach the workers of `multiprocessing`."""

import copy
import inspect
import multiprocessing
import pickle
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import pytest

import shapetensor as st
from shapetensor import nn

dev = st.Cpu()
SETTINGS = {"gain": 2.0}


def energy(x, scale=1.0):
    return x.square().sum() * scale


def gained(x):
    return x * SETTINGS["gain"]


@st.jit
def decorated(x):
    return energy(x)


@st.jit
@st.grad
def stacked(x):
    return energy(x)


def rebound(x):
    return energy(x, 3.0)


rebound = st.jit(rebound)


def through(self, x):
    return (x * self.gain.square()).sum()


class Scale(nn.Module):
    assigned = st.jit(through)

    def __init__(self):
        self.gain = nn.Param(dev.tensor(2.0))
        self.bound = st.jit(self.forward)

    def forward(self, x):
        return (x * self.gain).sum()

    @st.jit
    def method(self, x):
        return self(x) + 1


# What each gives for [1, 2].
MADE = {
    "decorated": (lambda: decorated, 5),
    "stacked decorators": (lambda: stacked, [2, 4]),
    "rebound": (lambda: rebound, 15),
    "under another name": (lambda: st.jit(energy), 5),
    "twice": (lambda: st.jit(decorated), 5),
    "partial": (lambda: st.jit(partial(energy, scale=2.0)), 10),
    "partial of it": (lambda: partial(st.jit(energy), scale=2.0), 10),
    "grad": (lambda: st.jit(st.grad(energy)), [2, 4]),
    "grad of it": (lambda: st.grad(st.jit(energy)), [2, 4]),
    "partial of grad": (lambda: st.jit(partial(st.grad(energy), scale=2.0)), [4, 8]),
    "hessian": (lambda: st.jit(st.hessian(energy)), [[2, 0], [0, 2]]),
    "remat": (lambda: st.jit(st.remat(energy)), 5),
    "an operation": (lambda: st.jit(st.square), [1, 4]),
    "module": (lambda: st.jit(Scale()), 6),
    "decorated method": (lambda: Scale().method, 7),
    "bound method": (lambda: st.jit(Scale().forward), 6),
    "method that its object keeps": (lambda: Scale().bound, 6),
}


def applied(function):
    return function(dev.tensor([1.0, 2.0])).tolist()


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("name", MADE)
def test_a_round_trip(name, traced):
    make, expected = MADE[name]
    function = make()
    assert not traced or applied(function) == expected
    assert applied(pickle.loads(pickle.dumps(function))) == expected


def test_spawned_workers(monkeypatch):
    monkeypatch.syspath_prepend(Path(sys.modules[__name__].__file__).parents[2])
    functions, expected = zip(*[(make(), result) for make, result in MADE.values()])
    applied(functions[3])
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert list(pool.map(applied, functions)) == list(expected)


class Printer:
    def show(self, x):
        print("traced")
        return x + 1


def test_a_bound_method_is_still_compiled_afterwards(capsys):
    again = pickle.loads(pickle.dumps(st.jit(Printer().show)))
    assert applied(again) == applied(again) == [2, 3]
    assert capsys.readouterr().out == "traced\n"


def test_value_and_grad_keeps_its_options():
    again = pickle.loads(pickle.dumps(st.value_and_grad(energy, wrt=(0, 1))))
    value, (_, slope) = again(dev.tensor([1.0, 2.0]), 2.0)
    assert (value.item(), slope) == (10, 5)


def test_it_stays_like_a_function():
    jitted = st.jit(energy)
    assert (jitted.__name__, inspect.signature(jitted)) == ("energy", inspect.signature(energy))
    assert copy.copy(jitted) is copy.deepcopy(jitted) is jitted
    assert applied(st.checked(jitted)) == 5
    scale = Scale()
    assert scale.assigned(dev.tensor([1.0, 2.0]).trace()).backward().get(scale.gain).item() == 12


def test_an_outer_jit_sees_what_it_reads(monkeypatch):
    inner, model = st.jit(gained), Scale()
    outer = st.jit(lambda x: inner(x) + model.bound(x))
    assert applied(outer) == [8, 10]
    monkeypatch.setitem(SETTINGS, "gain", 3.0)
    model.gain = nn.Param(dev.tensor(0.0))
    assert applied(outer) == [3, 6]
