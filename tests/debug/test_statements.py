"""`debug.print`, `check` and `eager`."""

import numpy as np
import pytest

import shapetensor as st
from shapetensor import nn, optim
from tests.debug.models import Network, dev, draw


def printing(x):
    st.debug.print("got {:.0f}", x)
    return x * x


WAYS = {
    "loop": lambda f: lambda xs: sum(f(xs[index]) for index in range(3)),
    "vmap": lambda f: lambda xs: st.vmap(f)(xs).sum(),
    "scan": lambda f: lambda xs: st.scan(lambda carry, x: (carry, f(x)), 0.0, xs)[1].sum(),
    "remat": lambda f: lambda xs: sum(st.remat(f)(xs[index]) for index in range(3)),
}


@pytest.mark.parametrize("wrap", [lambda f: f, st.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("way", WAYS)
def test_each_call_prints_once_and_in_order(way, wrap, capsys):
    slope = wrap(st.grad(WAYS[way](printing)))
    assert [slope(dev.tensor([1.0, 2.0, 3.0]) * scale).tolist() for scale in (1, 2)] == [[2, 4, 6], [4, 8, 12]]
    assert capsys.readouterr().out.split()[1::2] == ["1", "2", "3", "2", "4", "6"]


def test_what_print_takes(capsys):
    weight = nn.Param(dev.tensor([0.5, 0.1]))

    @st.jit
    def show(x, rate):
        st.debug.print("{} {} {name} {}", weight, x[0] * 0.1, {"n": x.argmax()}, name="{__import__}")
        st.debug.print("{rate} {:.2f} {}", x.to_dtype(st.bf16).sum(), (x > 1).any(), rate=rate)
        st.debug.print("done")

    show(dev.tensor([1.0, 2.0]), 0.25)
    assert capsys.readouterr().out == "[0.5 0.1] 0.1 {__import__} {'n': 1}\n0.25 3.00 True\ndone\n"
    with pytest.raises(TypeError, match="takes a text"):
        st.debug.print(weight)


@pytest.mark.parametrize("values", [False, True])
@pytest.mark.parametrize("wrap", [lambda f: f, st.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("way", WAYS)
def test_a_check_raises_only_when_it_fails(way, wrap, values):
    def root(x):
        st.debug.check(x > 0, *(("not positive: {}", x) if values else ("not positive {}",)))
        return x.sqrt()

    slope = wrap(st.grad(WAYS[way](root)))
    assert slope(dev.tensor([1.0, 4.0, 16.0])).tolist() == [0.5, 0.25, 0.125]
    with pytest.raises(AssertionError, match=rf"not positive{': -4.0' if values else ' {}'} \(at .*test_statements.py"):
        slope(dev.tensor([1.0, -4.0, 16.0]))


@pytest.mark.parametrize("values", [(), (1,)])
def test_a_check_after_an_update_raises_before_any_state_changes(values):
    network = Network()
    optimizer = optim.Adam(network)

    @st.jit
    def step(x):
        loss = network(x.trace()).square().sum()
        optimizer.update(loss.backward())
        st.debug.check(loss < 1e6, "it diverged", *values)

    step(draw(3, 4))
    before = [cell.numpy() for cell in (*network.parameters().values(), optimizer.steps)]
    with pytest.raises(AssertionError, match="it diverged"):
        step(draw(3, 4) * 1e6)
    assert all(
        map(np.array_equal, before, [cell.numpy() for cell in (*network.parameters().values(), optimizer.steps)])
    )


def test_a_check_in_a_branch_that_is_not_taken():
    def never(x):
        st.debug.check(False, "unreachable")
        return x

    choose = st.jit(lambda x: st.cond(x > 0, st.sqrt, never, x))
    assert choose(dev.tensor(4.0)).item() == 2
    with pytest.raises(AssertionError, match="unreachable"):
        choose(dev.tensor(-4.0))
    with pytest.raises(st.DtypeError, match="takes bools"):
        st.debug.check(dev.ones((2,)), "a float")


def test_eager_runs_all_as_written_and_then_compiles_again():
    seen = []

    def note(x):
        seen.append(x.item())
        return x + 1

    @st.jit
    def counting(x):
        x = st.while_loop(lambda x: x < 2, note, st.remat(note)(x))
        return st.scan(lambda x, _: (note(x), None), st.cond(x > 0, note, note, x), 2)[0]

    with st.debug.eager():
        assert counting(dev.tensor(0.0)).item() == 5
    assert seen == [0, 1, 2, 3, 4]
    with pytest.raises(st.JitError):
        counting(dev.tensor(0.0))
