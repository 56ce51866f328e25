"""A varying size gives what an int would, wherever its conditions hold."""

import math
import operator
import random

import pytest

from shapetensor.shapes.varying import Example, interval, larger, length, of_sizes, smaller, typical

STEPS = [
    operator.add,
    operator.sub,
    operator.mul,
    lambda a, b: a // b if b else a,
    lambda a, b: a % b if b else b,
    lambda a, b: a * b // b if b != 0 else 1,
    lambda a, b: math.ceil(a / 3) + b,
    lambda a, b: abs(a) if a < b else -b,
    lambda a, b: length(interval(a, b, 2)),
    lambda a, b: length(interval(a, b, -3)),
    lambda a, b: int(interval(0, a) == interval(0, b)),
    min,
    smaller,
    larger,
]


def computed(seed, sizes):
    draw = random.Random(seed)
    numbers = [*sizes, 2, 3, 16]
    for _ in range(8):
        numbers.append(draw.choice(STEPS)(draw.choice(numbers), draw.choice(numbers)))
    return numbers


def test_formulas_agree_with_ints_where_their_conditions_hold():
    draw, served = random.Random(0), 0
    for seed in range(300):
        example = Example([draw.randrange(2, 20), draw.randrange(2, 20)])
        evaluate = example.evaluator(computed(seed, example.axes))
        for _ in range(10):
            sizes = [draw.randrange(20), draw.randrange(20)]
            if (found := evaluate(sizes)) is not None:
                assert found == computed(seed, sizes)
                served += 1
    assert served > 1000


def test_equal_polynomials_are_one_size():
    example = Example([4, 6])
    batch, time = example.axes
    assert {batch * time * 8 // (2 * time), (batch + 1) * 4 - 4} == {4 * batch}
    assert batch * time % time == 0
    assert example.evaluator([])([9, 1]) == []


@pytest.mark.parametrize("look", [int, float, str, range, "{:3}".format, lambda size: [0] * size])
def test_looking_at_a_size_holds_only_for_that_size(look):
    example = Example([4, 6])
    assert look(example.axes[0]) == look(4)
    assert example.evaluator([])([4, 9]) == []
    assert example.evaluator([])([5, 6]) is None


def test_a_function_of_sizes_is_a_condition_only_by_its_verdict():
    example = Example([4])
    (size,) = example.axes
    parts = of_sizes(lambda n: divmod(n, 3) if n > 5 else (0, n))(size)
    assert of_sizes(lambda n: n < 3 or n % 2 == 0)(size) is True
    assert typical(size) == 4
    assert [example.evaluator(parts)([n]) for n in (1, 8, 9)] == [[0, 1], [2, 2], None]
