"""Functions over the tensors and floats in any nesting of dicts, lists, tuples, dataclasses and modules."""

from collections.abc import Callable
from functools import reduce
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np

from .devices.evaluation import settle
from .dtypes import HALVES
from .primitives.elementwise import F32, cast
from .primitives.layout import concatenate, narrow, reshape
from .primitives.quiet import QUIET
from .shapes.dims import ShapeError
from .shapes.sizes import show
from .shapes.varying import interval
from .tensor.containers import walk
from .tensor.operands import tensor_shape, values_of
from .tensor.state import Buffer, Cell, Param, StandIn
from .tensor.tensor import AnyTensor, Scalar, Tensor, result
from .transforms.recording import as_tensor, is_differentiable, leaf_parts, leaves_of, like, with_leaves

__all__ = ["flatten", "leaves", "map"]

Tree = TypeVar("Tree")


def leaves(tree: object) -> list[Any]:
    """The tensors and floats, in order. A module's floats are settings, and a shared parameter comes once.

    >>> st.tree.leaves({"a": 1.0, "b": [None, 2.0], "name": "both"})
    [1.0, 2.0]
    """
    return leaves_of(tree)


def map(f: Callable[..., Any], tree: object, *more: object) -> Any:
    """A copy of `tree` with `f` of each leaf, and of what the other trees have in its place.

    A tensor that takes a parameter's place keeps its history, and cannot be stepped. Have `f` return an `nn.Param`
    for one that can.

    >>> st.tree.map(lambda weight, gradient: weight - 0.5 * gradient, {"w": [4.0]}, {"w": [2.0]})
    {'w': [3.0]}
    """
    parts = leaf_parts(tree)
    others = [_in_places([part.path for part in parts], other, number) for number, other in enumerate(more, 2)]
    return with_leaves(tree, [_in_place_of(part.item, f(part.item, *rest)) for part, *rest in zip(parts, *others)])


def _in_places(paths: list[str], tree: object, number: int) -> list[object]:
    own = leaf_parts(tree)
    if [part.path for part in own] == paths:
        return [part.item for part in own]
    items, known = dict(walk(tree)), set(paths)
    for path in paths:
        if path not in items:
            raise TypeError(f"tree.map needs trees of one structure, but tree {number} lacks {path}")
    for part in own:
        if part.path not in known:
            extra = part.path or "a leaf in place of a container"
            raise TypeError(f"tree.map needs trees of one structure, but only tree {number} has {extra}")
    return [items[path] for path in paths]


def _in_place_of(leaf: object, new: Any) -> Any:
    """So that a module still finds its parameters and buffers."""
    if not isinstance(leaf, Cell) or not isinstance(new, Tensor) or isinstance(new, Cell):
        return new
    if not isinstance(leaf, Param):
        return Buffer(new)
    stand_in = StandIn(new._value, new.shape, new.device)
    stand_in._frozen = leaf.frozen
    return stand_in


def flatten(tree: Tree) -> tuple[AnyTensor, Callable[[AnyTensor], Tree]]:
    """The elements of all leaves that can have a gradient as one vector, and a function from such a vector to a tree.

    The vector has the widest of their dtypes. Integers, buffers and frozen parameters stay as they are.

    >>> vector, restore = st.tree.flatten({"w": dev.ones((2, 1)), "b": 3.0})
    >>> vector.tolist(), restore(vector * 2)["b"]
    ([1.0, 1.0, 3.0], 6.0)
    """
    found = leaves_of(tree)
    varied = {position: as_tensor(leaf) for position, leaf in enumerate(found) if is_differentiable(leaf)}
    if not varied:
        raise TypeError(f"tree.flatten found no float tensors, floats or parameters in this {type(tree).__name__}")
    structure, stops = with_leaves(tree, found), list(accumulate(tensor.size for tensor in varied.values()))
    deciding = [tensor for tensor in varied.values() if type(tensor) is not Scalar] or list(varied.values())
    dtypes = {tensor.dtype.numpy for tensor in deciding}
    dtype = reduce(np.promote_types, [F32 if one in HALVES and len(dtypes) > 1 else one for one in dtypes])

    def joined() -> AnyTensor:
        values = values_of("tree.flatten", *varied.values())
        return result(
            concatenate([reshape(cast(one, dtype), (one.size,)) for one in values], 0), (stops[-1],), deciding[0]
        )

    def split(vector: AnyTensor) -> Tree:
        if tensor_shape("the function from tree.flatten", vector) != (stops[-1],):
            raise ShapeError(f"this tree is made from a vector of {show((stops[-1],))}, not {show(vector.shape)}")
        new, value = list(found), vector._value
        for (position, tensor), stop in zip(varied.items(), stops):
            piece = reshape(narrow(value, 0, interval(stop - tensor.size, stop)), tensor.sizes)
            new[position] = like(found[position], settle(cast(piece, tensor.dtype.numpy)))
        restored: Tree = with_leaves(structure, new)
        return restored

    return QUIET.copy().run(joined), lambda vector: QUIET.copy().run(split, vector)
