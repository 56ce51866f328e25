"""The primitives that run graphs: `scan`, `while_` and `cond`.

Their graphs have no state, and an input for each operand, which it need not read. A graph's `effects` are run each
time that it is. All three give a tuple, of at least one result. Their kernels, by which the host drives the graphs,
are attached by `devices/driving.py`.

**`scan(*first, *xs, *shared, body=, carries=, stacked=, length=, reverse=)`** gives `(*last, *ys)`.
There are `carries` of `first` and `stacked` of `xs`, which have `length` rows. The body takes `(*carry, *x, *shared)`,
where an `x` is one row, and gives `(*carry, *y)`. Round `i` reads row `i` of the `xs` and writes row `i` of the `ys`.
With `reverse`, the rounds run from the last row to the first. Any of the groups may be empty, and `length` may be 0.
An output of the body may be one of its inputs, a constant, or the same node as another output.

**`while_`** is the same, but ends before any round whose first carry, a `bool` scalar, is false. Rows of the `ys` that
no round wrote are zero. It has no `xs` and is not reversed. If its `length` is None, it has no limit and no `ys`.
Only the compiler makes one that has `xs` after all, and which it may mark as `brief`.

**`cond(predicate, *operands, if_true=, if_false=)`** gives what one of the graphs makes of the operands. The predicate
is a `bool` scalar, and the other graph does not run.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from ..primitives.primitive import Inferred, Kind, Primitive
from ..primitives.values import LARGE, Node, Value
from ..shapes.varying import larger
from .graph import Graph

Item = TypeVar("Item")

_CALL = 64  # the elements of work that stand for one call into NumPy


class Control(Primitive[..., tuple[Value, ...]]):
    """A primitive with graphs among its params. Each result is on the device where those graphs compute it."""

    __slots__ = ()

    def __init__(self, name: str, infer: Callable[..., list[Inferred]], work: Callable[..., int]) -> None:
        def kernel(*operands: Any, **params: Any) -> Any:
            return self.kernel(*operands, **params)

        super().__init__(name, Kind.EXTERNAL, kernel, infer, work, grows=True)

    def node(self, values: Sequence[Value], params: dict[str, Any]) -> Any:
        results = super().node(values, params)
        for result, output in zip(results, next(graphs_in(params)).outputs):
            result.backend = output.backend
        return results


def graphs_in(params: Mapping[str, Any]) -> Iterator[Graph]:
    """The graphs among a node's params."""
    return (one for one in params.values() if type(one) is Graph)


def groups(items: Sequence[Item], carries: int, stacked: int) -> tuple[list[Item], list[Item], list[Item]]:
    """A loop's operands, or its body's inputs: those that are carried, those that are stacked, and the shared."""
    return list(items[:carries]), list(items[carries : carries + stacked]), list(items[carries + stacked :])


def _loop_results(*operands: Node, body: Graph, carries: int, length: int | None, **_: Any) -> list[Inferred]:
    ys = [((length or 0, *y.shape), y.dtype) for y in body.outputs[carries:]]
    return [(carry.shape, carry.dtype) for carry in body.outputs[:carries]] + ys


def _loop_work(*operands: Value, body: Graph, length: int | None, **_: Any) -> int:
    return LARGE if length is None else larger(length, 1) * larger(body.work(), _CALL * (len(body.nodes()) + 4))


def _cond_results(*operands: Node, if_true: Graph, if_false: Graph) -> list[Inferred]:
    return [(output.shape, output.dtype) for output in if_true.outputs]


def _cond_work(*operands: Value, if_true: Graph, if_false: Graph) -> int:
    return larger(if_true.work(), if_false.work())


scan = Control("scan", _loop_results, _loop_work)
while_ = Control("while", _loop_results, _loop_work)
cond = Control("cond", _cond_results, _cond_work)
