"""The batching of graphs. `test_table.py` checks each operation under `vmap`."""

import gc
from itertools import product

import numpy as np
import pytest

from shapetensor.batching import batched
from shapetensor.batching.batch import rule_of
from shapetensor.distributed.world import exchange
from shapetensor.graph.control import cond, scan, while_
from shapetensor.primitives.contraction import contract
from shapetensor.primitives.indexing import check_index, gather
from shapetensor.primitives.layout import counting, size_of
from shapetensor.primitives.primitive import Kind, Primitive, pick
from tests.graph.test_control import arrays, graph_of


def test_every_primitive_has_a_rule():
    primitives = {one for one in gc.get_objects() if issubclass(type(one), Primitive)}
    assert len(primitives) > 100
    # `counting` and `size_of` have no operand to map, and `exchange` writes state, which `vmap` refuses.
    others = primitives - {pick, counting, size_of, exchange}
    assert [one for one in others if one.kind is not Kind.COMPOSITE and rule_of(one) is None] == []


def check(function, *stacks):
    """Against a Python loop, for each choice of the inputs to map."""
    graph, size = graph_of(function, *(stack[0] for stack in stacks)), len(stacks[0])
    for mapped in product([False, True], repeat=len(stacks)):
        given = [stack if one else stack[0] for stack, one in zip(stacks, mapped)]
        rows = [arrays(function(*[x[row] if one else x for x, one in zip(given, mapped)])) for row in range(size)]
        for found, expected in zip(arrays(batched(graph, mapped, size).rewritten(given)), zip(*rows), strict=True):
            np.testing.assert_allclose(found, np.stack(expected), strict=True)


def element_of(table, index):
    return gather(table, check_index(index, table.shape[0], False))


@pytest.mark.parametrize("reverse", [False, True])
def test_a_carry_is_mapped_from_the_round_that_makes_it_so(reverse):
    first, second, xs = np.arange(6.0).reshape(3, 2), np.ones((3, 2)).cumsum(0), np.arange(24.0).reshape(3, 4, 2)
    body = graph_of(lambda a, b, x: (b * 2, a + x, a, x), first[0], second[0], xs[0, 0])
    check(lambda *given: scan(*given, body=body, carries=2, stacked=1, length=4, reverse=reverse), first, second, xs)


@pytest.mark.parametrize("length", [None, 3])
@pytest.mark.parametrize("reads", [False, True])
def test_elements_leave_a_while_in_their_own_rounds(length, reads):
    def step(_, index, total, table):
        return (index < 3, index + 1, total + (element_of(table, index) if reads else 1.0), total)[: 3 + bool(length)]

    def loop(index, total, table):
        return while_(index < 4, index, total, table, body=body, carries=3, stacked=0, length=length, reverse=False)

    stacks = np.array([2, 9, 0, 3]), np.arange(4.0), np.arange(16.0).reshape(4, 4)
    body = graph_of(step, np.True_, *(stack[0] for stack in stacks))
    check(loop, *stacks)


@pytest.mark.parametrize("indices", [[1, 7, 2], [7, 1, 8], [5, 6, 7]])
def test_a_branch_does_not_raise_for_elements_that_take_the_other(indices):
    stacks = np.array(indices), np.arange(12.0).reshape(3, 4)
    examples = [stack[0] for stack in stacks]
    branches = {
        "if_true": graph_of(lambda index, table: [element_of(table, index), table], *examples),
        "if_false": graph_of(lambda index, table: [index.dtype.type(0) * 0.5, table * 2], *examples),
    }
    check(lambda index, table: cond(index < 4, index, table, **branches), *stacks)


def test_the_sum_of_outer_products_is_one_product():
    rows, columns, scale = np.arange(15.0).reshape(5, 3), np.arange(20.0).reshape(5, 4), np.arange(4.0)
    graph = graph_of(lambda a, b, c: [contract(a, b, "i,j->ij") * c + c], rows[0], columns[0], scale)
    summed = batched(graph, [True, True, False], 5, summed=[0])
    assert max(node.size for node in summed.nodes()) == 12
    np.testing.assert_allclose(summed.rewritten([rows, columns, scale])[0], rows.T @ columns * scale + 5 * scale)
