"""From a simplified graph to one loop nest, or a few, for each stored node."""

from collections.abc import Iterator, Sequence
from math import prod

from ..primitives import layout
from ..primitives.contraction import contract
from ..primitives.elementwise import real_dtype
from ..primitives.indexing import INDEX, scatter, scatter_extreme
from ..primitives.primitive import Kind, pick
from ..primitives.scans import RUNNING_FOLDS, recurrence
from ..primitives.sorts import in_sorted_order
from ..primitives.tile_transforms import mix
from ..primitives.values import Node, NumpyDtype, Sizes
from ..shapes.varying import interval, length, varies
from .contractions import lower_contraction
from .formulas import Body, parts_of, write_body
from .ir import Buffer, Call, Role, Step, Store, View, dense_strides
from .loops import by_stride, widest
from .positions import weighted_sum
from .simplification import is_number
from .stages import in_stages
from .stencils import as_stencil
from .storage import is_called, viewed
from .tile_transforms import lower_mix


class Lowering:
    """The steps so far, in an order in which they could run, and where each stored node is.

    A new buffer takes the order of axes of its widest operand, so that a layout spreads from where it was
    chosen. Nodes in `pinned` are row-major, since they replace states.
    """

    def __init__(self, lanes: int, pinned: set[int]) -> None:
        self.lanes, self.pinned = lanes, pinned
        self.steps: list[Step] = []
        self.views: dict[int, View] = {}
        self.overwritten: set[int] = set()  # scatters whose buffers the next scatter takes over
        self._row_major: dict[int, View] = {}
        self.results: dict[int, list[View]] = {}  # of nodes that have several

    def declare(self, node: Node, role: Role, byte_strides: Sizes | None) -> View:
        """Place a leaf."""
        strides = tuple(stride // node.dtype.itemsize for stride in byte_strides or ()) or dense_strides(node.shape)
        buffer = Buffer(node.size, node.dtype, role, node.array if role is Role.CONSTANT else None)
        view = self.views[id(node)] = View(buffer, 0, node.shape, strides)
        return view

    def store(self, node: Node) -> None:
        """Add the steps that compute a node into a buffer of its own."""
        primitive = node.primitive
        if primitive is None:
            if id(node) not in self.views:
                self.declare(node, Role.CONSTANT, node.array.strides)
            return
        if primitive is pick:
            view = self.results[id(node.operands[0])][node.params["index"]]
        elif is_called(node):
            assert primitive.infer is not None
            several = node.dtype == object
            types = primitive.infer(*node.operands, **node.params) if several else [(node.shape, node.dtype)]
            operands = [*map(self.row_major if primitive is in_sorted_order else self.view_of, node.operands)]
            follows = (primitive in RUNNING_FOLDS or primitive is recurrence) and id(node) not in self.pinned
            order = by_stride(range(node.ndim), operands[0].strides) if follows else None
            results = self.results[id(node)] = [self.allocate(shape, dtype, order) for shape, dtype in types]
            self.steps.append(Call(primitive, node.params, operands, results))
            view = results[0]
        elif primitive.kind is Kind.REDUCTION:
            view = self._reduce(node)
        elif primitive is contract:
            view, kernel = lower_contraction(self, node, self.lanes)
            self.steps += in_stages(kernel)
        elif primitive is layout.assemble:
            view = self._assemble(node)
        elif primitive is layout.row_major:
            view = self.view_of(node.operands[0])
            view = view if is_row_major(view) else self.row_major(node.operands[0])
        elif primitive is mix:
            view, kernel = lower_mix(self, node)
            self.steps.append(kernel)
        elif primitive is scatter or primitive is scatter_extreme:
            view = self._scatter(node)
        else:
            view = self.copy(node, row_major=id(node) in self.pinned)
        self.views[id(node)] = view

    def allocate(self, shape: Sizes, dtype: NumpyDtype, order: Sequence[int] | None = None) -> View:
        return View(Buffer(prod(shape), dtype), 0, shape, dense_strides(shape, order))

    def copy(self, node: Node, *, row_major: bool) -> View:
        """Compute a node, element by element, into a new buffer."""
        if not node.size:
            return self.allocate(node.shape, node.dtype)
        body = self._elements(node)
        view = self.allocate(node.shape, node.dtype, None if row_major else body.memory_order(range(node.ndim)))
        self._write(body, view)
        return view

    def clear(self, view: View) -> None:
        """Fill a view with zeros."""
        dtype = real_dtype(view.buffer.dtype)
        if 0 not in view.shape:
            zeros = write_body(self, view.shape, lambda body: [body.add("constant", dtype, (), dtype.type(0))] * 2)
            self._write(zeros, view)

    def row_major(self, node: Node) -> View:
        if id(node) not in self._row_major:
            view = self.views.get(id(node))
            self._row_major[id(node)] = view if view and is_row_major(view) else self.copy(node, row_major=True)
        return self._row_major[id(node)]

    def view_of(self, node: Node) -> View:
        """A stored node, or views of one, as strides over a buffer: that node's if possible."""
        if id(node) in self.views:
            return self.views[id(node)]
        if is_number(source := viewed(node)):
            return View(self.views[id(source)].buffer, 0, node.shape, (0,) * node.ndim)
        body = self._elements(node)
        access, scale = body.code[body.results[0]].detail, len(body.results)
        strides: dict[int, int] = {}
        for loop, stride in zip(body.loops, access.strides):
            if strides.setdefault(loop.axis, stride // loop.step) * loop.step != stride:
                return self.row_major(node)
        by_axis = tuple(strides.get(axis, 0) // scale for axis in range(node.ndim))
        return View(access.buffer, access.offset // scale, node.shape, by_axis)

    def _elements(self, node: Node) -> Body:
        return write_body(
            self, node.shape, lambda body: [body.value(node, body.index, part) for part in parts_of(node.dtype)]
        )

    def _write(self, body: Body, view: View, *, accumulate: bool = False, ordered: bool = False) -> None:
        stores = []
        for part, value in zip(parts_of(view.buffer.dtype), body.results):
            if accumulate:
                value = body.add("add", view.buffer.dtype, (body.load(view, body.index), value))
            stores.append(Store(body.element(view, body.index, part), value))
        body.after += [view.buffer] * ordered
        self.steps.append(body.streaming(stores))

    def _reduce(self, node: Node) -> View:
        assert node.primitive is not None
        source, axes, keep = node.operands[0], node.params["axes"], node.params["keep"]
        body = self._elements(source)
        kept = [axis for axis in range(source.ndim) if keep or axis not in axes]
        order = None if id(node) in self.pinned else [kept.index(axis) for axis in body.memory_order(kept)]
        view = self.allocate(node.shape, node.dtype, order)
        place = weighted_sum((body.index[axis], stride) for axis, stride in zip(kept, view.strides) if axis not in axes)
        total = body.add("reduce", node.dtype, (body.results[0],), node.primitive.name)
        self.steps += in_stages(as_stencil(body.streaming([Store(body.access(view.buffer, place), total)], axes)))
        return view

    def _assemble(self, node: Node) -> View:
        pieces = [pair for pair in zip(node.operands, node.params["regions"]) if pair[0].size]
        bodies = [self._elements(piece) for piece, _ in pieces]
        leader = widest(bodies, [prod(body.domain) for body in bodies])
        order = leader.memory_order(range(node.ndim)) if leader and id(node) not in self.pinned else None
        view = self.allocate(node.shape, node.dtype, order)
        overlap = node.params["overlap"]
        has_gaps = overlap or sum(piece.size for piece, _ in pieces) < node.size
        # Padding clears only its border, so that the piece need not wait and can be written where it is computed.
        padding = len(pieces) == 1 and not overlap and all(span.step == 1 for span in pieces[0][1])
        padding = padding and not varies(*(size - span.stop for size, span in zip(node.shape, pieces[0][1])))
        for gap in _borders(view, pieces[0][1]) if padding else [view] * has_gaps:
            self.clear(gap)
        for body, (_, region) in zip(bodies, pieces):
            self._write(body, _within(view, region), accumulate=overlap, ordered=has_gaps and not padding)
        return view

    def _scatter(self, node: Node) -> View:
        table, updates, *indices = node.operands
        view = self.views[id(table)] if id(table) in self.overwritten else self.copy(table, row_major=True)
        accumulate = "add" * node.params["accumulate"] if node.primitive is scatter else node.params["combine"]
        stores: list[Store] = []

        def write(body: Body) -> list[int]:
            value = body.value(updates, body.index)
            access = body.element(view, body.looked_up(table, indices, body.index))
            if not access.indirect:  # the positions are known, but may still repeat
                access = access._replace(indirect=((body.add("constant", INDEX, (), INDEX.type(0)), 1),))
            stores[:] = [Store(access, value, accumulate)]
            return [value]

        body = write_body(self, updates.shape, write)
        body.after.append(view.buffer)
        self.steps.append(body.streaming(stores))
        return view


def _within(view: View, region: Sequence[range]) -> View:
    offset = sum(span.start * stride for span, stride in zip(region, view.strides))
    strides = tuple(span.step * stride for span, stride in zip(region, view.strides))
    return View(view.buffer, view.offset + offset, tuple(map(length, region)), strides)


def _borders(view: View, inside: layout.Region) -> Iterator[View]:
    """Views that together hold what lies outside a box. Opposite sides of one thickness share a view."""
    region = list(layout.whole(view.shape))
    for axis in by_stride(range(len(region)), view.strides):
        spans = interval(0, inside[axis].start), interval(inside[axis].stop, view.shape[axis])
        sides = [_within(view, [*region[:axis], span, *region[axis + 1 :]]) for span in spans if span]
        if len(sides) == 2 and sides[0].shape == sides[1].shape:
            near, far = sides
            sides = [near._replace(shape=(2, *near.shape), strides=(far.offset - near.offset, *near.strides))]
        yield from sides
        region[axis] = inside[axis]


def is_row_major(view: View) -> bool:
    """Whether the elements follow each other in row-major order."""
    dense = dense_strides(view.shape)
    return all(size == 1 or stride == wanted for size, stride, wanted in zip(view.shape, view.strides, dense))
