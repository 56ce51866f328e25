"""Positions in an array as linear functions of loop counters, and how views map them."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

from ..primitives import layout
from ..primitives.values import Node, Sizes
from ..shapes.varying import divides


class Linear(NamedTuple):
    """A constant plus multiples of variables: loop numbers, or `~instruction` for a computed position."""

    constant: int = 0
    terms: tuple[tuple[int, int], ...] = ()


Index: TypeAlias = tuple[Linear, ...]
ZERO = Linear()


class NeedsSplit(Exception):
    """A position would be linear if this loop were two, the inner of `extent`."""

    def __init__(self, loop: int, extent: int) -> None:
        self.loop, self.extent = loop, extent


def weighted_sum(parts: Iterable[tuple[Linear, int]], constant: int = 0) -> Linear:
    """The constant plus each position times its weight."""
    terms: dict[int, int] = {}
    for position, weight in parts:
        constant += position.constant * weight
        for variable, factor in position.terms:
            terms[variable] = terms.get(variable, 0) + factor * weight
    return Linear(constant, tuple([term for term in terms.items() if term[1]]))


def broadcast_index(index: Index, shape: Sizes) -> Index:
    """Where an operand of this shape is read for an element of a broadcast result."""
    tail = index[len(index) - len(shape) :]
    return tail if 1 not in shape else tuple([ZERO if size == 1 else at for size, at in zip(shape, tail)])


def source_index(view: Node, index: Index, ranges: Mapping[int, int]) -> Index | None:
    """Where a view's element is in its operand; None if a reshape makes that not linear."""
    source, params = view.operands[0], view.params
    if view.primitive is layout.permuted:
        return tuple([index[params["order"].index(axis)] for axis in range(len(index))])
    if view.primitive is layout.sliced:
        return tuple([weighted_sum([(at, span.step)], span.start) for at, span in zip(index, params["region"])])
    if view.primitive is layout.windows:
        axis = params["axis"]
        along = weighted_sum([(index[axis], params["step"]), (index[-1], params["dilation"])])
        return (*index[:axis], along, *index[axis + 1 : -1])
    if view.primitive is layout.reshaped:
        return _reshape_index(view.shape, source.shape, index, ranges)
    return broadcast_index(index, source.shape)


def _reshape_index(shape: Sizes, source: Sizes, index: Index, ranges: Mapping[int, int]) -> Index | None:
    """Going from the last axis, gather positions until they cover a source axis, then divide that axis off."""
    result = []
    pending, covered, axis = ZERO, 1, len(shape)
    for size in reversed(source):
        while not divides(size, covered):
            if not axis:  # varying sizes may be equal without their formulas showing it
                return None
            axis -= 1
            pending = weighted_sum([(pending, 1), (index[axis], covered)])
            covered *= shape[axis]
        if size == 1:
            result.append(ZERO)
        elif covered == size:
            result.append(pending)
            pending = ZERO
        elif (divided := _divide(pending, size, ranges)) is None:
            return None
        else:
            pending, remainder = divided
            result.append(remainder)
        covered //= size
    return tuple(result[::-1])


def _divide(position: Linear, size: int, ranges: Mapping[int, int]) -> tuple[Linear, Linear] | None:
    high, low = [], []
    quotient, constant = divmod(position.constant, size) if position.constant else (0, 0)
    least = most = constant
    for variable, factor in position.terms:
        if divides(size, factor):
            high.append((variable, factor // size))
            continue
        period, extent = size // abs(factor), ranges[variable]
        if variable >= 0 and divides(factor, size) and extent != period and divides(period, extent):
            raise NeedsSplit(variable, period)
        low.append((variable, factor))
        least, most = least + min(factor, 0) * (extent - 1), most + max(factor, 0) * (extent - 1)
    return (Linear(quotient, tuple(high)), Linear(constant, tuple(low))) if least >= 0 and most < size else None
