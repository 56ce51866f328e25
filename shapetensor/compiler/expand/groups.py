"""Convolutions of many small groups, such as depthwise ones. With the groups last in memory, each gets a lane."""

from collections.abc import Callable

from ...compounds.compound import Formula
from ...compounds.geometry import Geometry
from ...primitives.elementwise import cast, widen
from ...primitives.layout import move_axis, permute, reshape, row_major
from ...primitives.values import Value
from ..stencils import FEWEST_LANES


def _groups_last(x: Value, axis: int, groups: int) -> Value:
    """The same elements, laid out with the channels on `axis` last, and of those the group varying fastest."""
    split = reshape(widen(x), (*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :]))
    order = [*range(axis), *range(axis + 2, split.ndim), axis + 1, axis]
    return reshape(permute(row_major(permute(split, order)), map(order.index, range(split.ndim))), x.shape)


def in_lanes(formula: Formula, second: int, result: int) -> Callable[..., Formula | None]:
    """The form for one of the three maps, given the axis of the groups in its second operand and in its result."""

    def convolved(first: Value, other: Value, geometry: Geometry) -> Value:
        groups = geometry.groups
        found = formula(_groups_last(first, 1, groups), _groups_last(other, second, groups), geometry=geometry)
        if result and found.shape[1] > groups:  # what follows expects each place's channels in their order
            found = move_axis(row_major(move_axis(found, 1, -1)), -1, 1)
        return cast(found, first.dtype)

    def form(first: Value, other: Value, geometry: Geometry) -> Formula | None:
        widths = first.shape[1] // geometry.groups, other.shape[second] // geometry.groups, *other.shape[1:2][second:]
        # A wider group fills the vectors of a product by itself.
        return convolved if geometry.groups >= FEWEST_LANES > max(widths) else None

    return form
