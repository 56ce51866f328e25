"""An error from a module names its layer, and its traceback ends at the user's line."""

import copy
import pickle
import traceback

import pytest

import shapetensor as st
from shapetensor import nn
from tests.debug.models import WAYS, Block, Network, dev, draw, line_of

RUNS = {
    **WAYS,
    "jit": lambda network, x: st.jit(lambda x: network(x))(x),
    "grad": lambda network, x: st.grad(lambda model: model(x).sum())(network),
    "summary": nn.summary,
}


def raised(kind, function, *arguments):
    with pytest.raises(kind) as caught:
        function(*arguments)
    return caught.value, [f"{one.filename}:{one.lineno}" for one in traceback.extract_tb(caught.value.__traceback__)]


@pytest.mark.parametrize("way", RUNS)
def test_a_wrong_shape(way):
    network = Network()
    network.blocks[1].down = nn.Linear(5, 4)
    error, lines = raised(st.ShapeError, RUNS[way], network, draw(3, 4))
    assert str(error).endswith("4 is not 5\nin layer blocks.1.down (Linear) of Network")
    assert lines[-1] == line_of(Block.forward, "self.down")
    with st.debug.full_tracebacks():
        assert "shapes/rules" in raised(st.ShapeError, RUNS[way], network, draw(3, 4))[1][-1]
    assert str(pickle.loads(pickle.dumps(error))) == str(copy.deepcopy(error)) == str(error)


@pytest.mark.parametrize("wrap", [lambda f: f, st.jit])
def test_a_model_of_our_layers_alone_shows_none_of_our_frames(wrap):
    model = wrap(nn.Sequential(nn.ReLU(), nn.Residual(nn.Linear(5, 5))))
    error, lines = raised(st.ShapeError, model, draw(4))
    assert lines == [line_of(raised, "    function(")]
    assert str(error).startswith("layer 1 of Sequential: layer 0 of Residual: ") and "\n" not in str(error)
    assert error.__notes__ == ["in layer 1.0 (Linear) of Sequential"]


def test_a_users_error_keeps_its_arguments_and_gets_one_note():
    class Failing(nn.Module):
        def forward(self, x):
            return {}["absent"]

    error, lines = raised(KeyError, Network(middle=Failing()), draw(4))
    assert error.args == ("absent",) and error.__notes__ == ["in layer blocks.1.middle (Failing) of Network"]
    assert lines[-1] == line_of(Failing.forward, "absent")


def test_a_fault_of_ours_keeps_its_traceback():
    network = Network()
    del network.head.weight
    error, lines = raised(AttributeError, network, draw(4))
    assert "nn/linear.py" in lines[-1] and "layer head" in "".join(traceback.format_exception_only(error))


def test_a_call_with_the_wrong_arguments_ends_at_that_call():
    assert raised(TypeError, Network(), draw(4), 1)[1] == [line_of(raised, "    function(")]


def test_a_layer_that_no_attribute_holds():
    class Making(nn.Module):
        def forward(self, x):
            return nn.Linear(9, 9)(x)

    assert "in layer blocks.1.middle.<Linear>" in str(raised(st.ShapeError, Network(middle=Making()), draw(4))[0])


@pytest.mark.parametrize("wrap", [lambda f: f, st.jit])
def test_an_index_out_of_range(wrap):
    model = nn.Sequential(nn.Embedding(9, 3), nn.Flatten(0), lambda x: x.argmax() + 4, nn.Embedding(4, 2))
    error, _ = raised(IndexError, wrap(model), dev.tensor([8]))
    assert "in layer 3 (Embedding) of Sequential" in str(error) and "layer 0" not in str(error)


def test_a_compiled_look_up_names_each_line_that_it_may_be():
    @st.jit
    def pick(table, first, second):
        rows = table[first]
        return rows + table[second]

    error, _ = raised(IndexError, pick, draw(3), dev.tensor([0]), dev.tensor([3]))
    assert str(error).splitlines()[1:] == [f"at {line_of(pick, 'rows =')}", f"or at {line_of(pick, 'return')}"]
