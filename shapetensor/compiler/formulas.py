"""Turning a node, with everything that is computed inside it, into the body of a loop nest."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Protocol

from ..primitives import elementwise as op, layout
from ..primitives.indexing import INDEX, check_index, gather
from ..primitives.primitive import Kind
from ..primitives.values import Node, NumpyDtype, Sizes
from ..shapes.varying import larger, varies
from .ir import Access, Buffer, Instruction, Kernel, Store, View, dense_strides
from .loops import arranged, by_stride, heaviest
from .positions import Index, Linear, NeedsSplit, broadcast_index, source_index, weighted_sum
from .simplification import is_number
from .storage import viewed


class Memory(Protocol):
    """Where the nodes that are already stored can be found."""

    @property
    def views(self) -> Mapping[int, View]:
        """By the id of the node."""

    def row_major(self, node: Node) -> View:
        """The node's elements in row-major order, copied there if need be."""


@dataclass
class Loop:
    """A loop that moves `step` places at a time along one axis of the nest's domain."""

    axis: int
    extent: int
    step: int = 1


class Body:
    """The code of one loop nest while it is being written."""

    def __init__(self, memory: Memory, domain: Sizes, loops: list[Loop]) -> None:
        self.memory, self.domain, self.loops = memory, domain, loops
        self.extents = tuple([loop.extent for loop in loops])
        self.code: list[Instruction] = []
        self.after: list[Buffer] = []
        self.results: Sequence[int] = ()
        self._ranges = dict(enumerate(self.extents))
        self._values: dict[Any, int] = {}
        self.index: Index = tuple(
            Linear(0, tuple([(number, loop.step) for number, loop in enumerate(loops) if loop.axis == axis]))
            for axis in range(len(domain))
        )

    def add(self, operation: str, dtype: NumpyDtype, arguments: tuple[int, ...] = (), detail: Any = None) -> int:
        self.code.append(Instruction(operation, dtype, arguments, detail))
        return len(self.code) - 1

    def value(self, node: Node, index: Index, part: int | None = None) -> int:
        """The instruction for one element of a node; of a complex node, for its real (0) or imaginary (1) part."""
        key = (id(node), index, part)
        if (found := self._values.get(key)) is None:
            found = self._values[key] = self._compute(node, index, part)
        return found

    def _compute(self, node: Node, index: Index, part: int | None) -> int:
        primitive, operands = node.primitive, node.operands
        if is_number(node):
            number = node.array if part is None else (node.array.real, node.array.imag)[part]
            return self.add("constant", number.dtype, (), number[()])
        if (view := self.memory.views.get(id(node))) is not None:
            return self.load(view, index, part)
        assert primitive is not None
        if primitive.kind is Kind.VIEW:
            if primitive is layout.fresh and (earlier := self.memory.views.get(id(viewed(operands[1])))):
                self.after.append(earlier.buffer)
            if (inner := source_index(node, index, self._ranges)) is not None:
                return self.value(operands[0], inner, part)
            flat = self.memory.row_major(operands[0])
            return self.load(View(flat.buffer, flat.offset, node.shape, dense_strides(node.shape)), index, part)
        if primitive is gather:
            return self.value(operands[0], self.looked_up(operands[0], operands[1:], index), part)
        if primitive is layout.counting:
            position = self.add("position", INDEX, (), self.access(None, index[0]))
            return position if node.dtype == INDEX else self.add("convert", node.dtype, (position,))
        if primitive is layout.size_of:
            return self.add("size", node.dtype, (), (node.params["size"],))
        if primitive is op.make_complex:
            chosen = operands[part or 0]
            return self.value(chosen, broadcast_index(index, chosen.shape))
        if primitive is op.real_part or primitive is op.imaginary_part:
            if operands[0].dtype.kind == "c":
                return self.value(operands[0], index, int(primitive is op.imaginary_part))
            is_real = primitive is op.real_part
            return (
                self.value(operands[0], index) if is_real else self.add("constant", node.dtype, (), node.dtype.type(0))
            )
        arguments = tuple([self.value(operand, broadcast_index(index, operand.shape)) for operand in operands])
        if primitive is check_index:
            return self.add("check", INDEX, arguments, (node.params["size"], node.params["wrap"]))
        return self.add(primitive.name, node.dtype, arguments, node.size == 1 or None)

    def looked_up(self, table: Node, indices: Sequence[Node], index: Index) -> Index:
        """The place in `table` that an element of a gather reads, or of a scatter writes."""
        lead = len(index) - (table.ndim - len(indices))
        places = []
        for size, node in zip(table.shape, indices):
            position = self.value(node, broadcast_index(index[:lead], node.shape))
            found = self.code[position]
            if found.operation == "constant":
                places.append(Linear(int(found.detail)))
            elif found.operation == "position" and not found.detail.indirect:
                places.append(Linear(found.detail.offset, tuple(t for t in enumerate(found.detail.strides) if t[1])))
            else:
                position = position if found.dtype == INDEX else self.add("convert", INDEX, (position,))
                self._ranges[~position] = larger(size, self._ranges.get(~position, 0))
                places.append(Linear(0, ((~position, 1),)))
        return (*places, *index[lead:])

    def access(self, buffer: Buffer | None, address: Linear) -> Access:
        strides, indirect = [0] * len(self.loops), []
        for variable, factor in address.terms:
            if variable >= 0:
                strides[variable] = factor
            else:
                indirect.append((~variable, factor))
        return Access(buffer, address.constant, tuple(strides), tuple(indirect))

    def element(self, view: View, index: Index, part: int | None = None) -> Access:
        """The access to a view's element; to part of a complex one, it counts in reals."""
        address = weighted_sum(zip(index, view.strides), view.offset)
        return self.access(view.buffer, address if part is None else weighted_sum([(address, 2)], part))

    def load(self, view: View, index: Index, part: int | None = None) -> int:
        return self.add("load", op.real_dtype(view.buffer.dtype), (), self.element(view, index, part))

    def axis_strides(self, access: Access) -> list[int]:
        """For each axis of the domain, the narrowest stride that an access has along it."""
        strides = [0] * len(self.domain)
        for loop, stride in zip(self.loops, access.strides):
            if stride and not 0 < strides[loop.axis] < abs(stride):
                strides[loop.axis] = abs(stride)
        return strides

    def _as_leader(self, items: Sequence[int], strides_of: Callable[[Access], Sequence[int]]) -> list[int]:
        """Loops or axes in the order of the widest operand's strides."""
        loads = [one.detail for one in self.code if one.operation == "load"]
        if varies(*self.extents) and len({tuple(by_stride(items, strides_of(load))) for load in loads}) == 1:
            loads = loads[:1]  # which is the widest need be no condition
        leader = heaviest(loads, self.extents)
        return by_stride(items, strides_of(leader)) if leader else list(items)

    def memory_order(self, axes: Sequence[int]) -> list[int]:
        """These axes in the order in which the widest operand has them in memory."""
        return self._as_leader(axes, self.axis_strides)

    def kernel(self, stores: list[Store], reduced_axes: Collection[int] = ()) -> Kernel:
        """The finished nest, with its loops as written."""
        reduced = tuple([loop.axis in reduced_axes for loop in self.loops])
        return Kernel(self.extents, reduced, self.code, stores, after=self.after)

    def streaming(self, stores: list[Store], reduced_axes: Collection[int] = ()) -> Kernel:
        """The finished nest, with its loops in the order that walks memory most evenly."""
        order = sorted(range(len(self.loops)), key=lambda loop: (self.loops[loop].axis, -self.loops[loop].step))
        if reduced_axes:
            order = self._as_leader(order, attrgetter("strides"))
        elif not stores[0].access.indirect:  # of several writes to one place, the last must stay last
            order = by_stride(order, stores[0].access.strides)
        return arranged(self.kernel(stores, reduced_axes), order)


def write_body(memory: Memory, domain: Sizes, write: Callable[[Body], Sequence[int]]) -> Body:
    """Run `write` over loops that cover the domain, splitting them until every position is linear."""
    loops = [Loop(axis, extent) for axis, extent in enumerate(domain) if extent != 1]
    while True:
        body = Body(memory, domain, loops)
        try:
            body.results = write(body)
            return body
        except NeedsSplit as split:
            old = loops[split.loop]
            loops.append(Loop(old.axis, split.extent, old.step))
            old.extent, old.step = old.extent // split.extent, old.step * split.extent


def parts_of(dtype: NumpyDtype) -> Sequence[int | None]:
    """The `part` arguments that together give a whole element."""
    return (0, 1) if dtype.kind == "c" else (None,)
