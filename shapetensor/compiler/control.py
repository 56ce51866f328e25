"""Lowering `scan`, `while` and `cond`: each graph is planned once, and becomes the body of a `Loop`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from ..graph.control import cond, groups, while_
from ..graph.graph import Graph
from ..primitives.layout import stretched
from ..primitives.values import Node, placeholder
from ..shapes.varying import assumed
from .expand import FOR_LOOP_NESTS, expanded
from .expand.systems import SMALL_SYSTEMS
from .ir import Buffer, Loop, Plan, Role, View, Window
from .loop_nests import Lowering
from .simplification import is_number
from .storage import viewed

# Plans a body, given the role of each of its arguments by id.
Planner: TypeAlias = Callable[[Graph, int, Mapping[int, Role]], Plan]

_BYTE = np.dtype(np.uint8)
_ALTERNATE_FROM = 1024  # bytes of a carry that is not copied back after each round
_SHORT_ROW = 8


def lower_control(lowering: Lowering, node: Node, planner: Planner) -> list[View]:
    """Add the steps of a loop or a branch, and say where its results are."""
    return (_branches if node.primitive is cond else _repetition)(lowering, node, planner)


def _repetition(lowering: Lowering, node: Node, planner: Planner) -> list[View]:
    graph, carries, length = (node.params[name] for name in ("body", "carries", "length"))
    first, xs, shared = groups(node.operands, carries, node.params["stacked"])
    body, stops = _Body(lowering, graph), node.primitive is while_

    def rows(view: View) -> Window:
        step = view.strides[0]
        if node.params["reverse"]:
            return Window(view.buffer, view.offset + (length - 1) * step, -step)
        return Window(view.buffer, view.offset, step)

    results = [lowering.copy(one, row_major=True) for one in first]
    for home, new in zip(results, graph.outputs):
        body.carry(home, new)
    for x in xs:
        view = lowering.view_of(x)
        if x.size >= _SHORT_ROW * length > 0 and _is_interleaved(view):
            view = lowering.row_major(x)
        body.read(x, Role.INPUT, rows(view), view.strides[1:])
    for one in shared:
        body.share(one, Role.SHARED)
    for y in graph.outputs[carries:]:
        results.append(lowering.allocate((length, *y.shape), y.dtype))
        body.write(y, rows(results[-1]))
        if stops:
            lowering.clear(results[-1])
    loop = body.loop(planner, length, stops)
    loop.is_brief = node.params.get("brief", False)
    loop.after += [view.buffer for view in results]
    lowering.steps.append(loop)
    return results


def _is_interleaved(view: View) -> bool:
    """Whether the rows lie between each other's elements."""
    others = [abs(stride) for size, stride in zip(view.shape[1:], view.strides[1:]) if size > 1 and stride]
    return 0 < abs(view.strides[0]) < min(others, default=0)


def _branches(lowering: Lowering, node: Node, planner: Planner) -> list[View]:
    """Each is a loop of one round or none. An operand that either gives back is a carry, which changes in place."""
    predicate, *operands = node.operands
    graphs: dict[bool, Graph] = {True: node.params["if_true"], False: node.params["if_false"]}
    carried: dict[int, int] = {}  # the result of each such operand
    for graph in graphs.values():
        places = {id(one): place for place, one in enumerate(graph.inputs)}
        for number, output in enumerate(graph.outputs):
            if id(output) in places and number not in carried.values():
                carried.setdefault(places[id(output)], number)
    homes = {number: lowering.copy(operands[place], row_major=True) for place, number in carried.items()}
    results = [homes.get(n) or lowering.allocate(one.shape, one.dtype) for n, one in enumerate(graphs[True].outputs)]
    chosen = lowering.view_of(predicate)
    for value, graph in graphs.items():
        body = _Body(lowering, graph)
        for place, operand in enumerate(operands):
            if place in carried:
                body.carry(results[carried[place]], graph.outputs[carried[place]])
            else:
                body.share(operand, Role.INPUT)
        for number, output in enumerate(graph.outputs):
            if number not in homes:
                body.write(output, Window(results[number].buffer))
        loop = body.loop(planner, 1)
        if loop.steps:
            loop.flag, loop.runs_if = Buffer(1, predicate.dtype, Role.INPUT), value
            loop.windows[loop.flag] = Window(chosen.buffer, chosen.offset)
            lowering.steps.append(loop)
    return results


class _Body:
    """A graph, and where its inputs and outputs lie. The inputs are given in order."""

    def __init__(self, lowering: Lowering, graph: Graph) -> None:
        self._lowering, self._graph = lowering, graph
        self._arguments: list[Node] = []
        self._roles: dict[int, Role] = {}
        self._inputs: list[tuple[Node, Window]] = []
        self._carries: list[tuple[Node, Node, Window]] = []
        self._outputs: list[tuple[Node, Window]] = []

    def _argument(self, role: Role, strides: Sequence[int] = ()) -> Node:
        own = self._graph.inputs[len(self._arguments)]
        node = placeholder(own.shape, own.dtype, self, tuple(stride * own.dtype.itemsize for stride in strides))
        self._arguments.append(node)
        self._roles[id(node)] = role
        return node

    def carry(self, home: View, new: Node) -> None:
        self._carries.append((self._argument(Role.CARRY), new, Window(home.buffer)))

    def read(self, operand: Node, role: Role, window: Window, strides: Sequence[int]) -> None:
        if is_number(number := viewed(operand)):  # it is compiled in
            shape = self._graph.inputs[len(self._arguments)].shape
            self._arguments.append(Node(stretched, (number,), {"shape": shape}, shape, number.dtype))
        else:
            self._inputs.append((self._argument(role, strides), window))

    def share(self, operand: Node, role: Role) -> None:
        view = self._lowering.view_of(operand)
        self.read(operand, role, Window(view.buffer, view.offset), view.strides)

    def write(self, output: Node, window: Window) -> None:
        if output.size:
            self._outputs.append((output, window))

    def loop(self, planner: Planner, rounds: int | None, stops: bool = False) -> Loop:
        """If it `stops`, the first carry is its flag."""
        roots = self._graph.rewritten(self._arguments, Node.with_operands)
        copy_of = dict(zip(map(id, self._graph.roots), roots))
        graph = Graph(
            [node for node, _ in self._inputs],
            [copy_of[id(node)] for node, _ in self._outputs],
            [node for node, *_ in self._carries],
            [(node, copy_of[id(new)]) for node, new, _ in self._carries],
            roots[len(self._graph.outputs) :],
        )
        if rounds != 1:
            graph = expanded(graph, {**FOR_LOOP_NESTS, **SMALL_SYSTEMS})
        planned = planner(graph, self._lowering.lanes, self._roles)
        buffers = [*planned.inputs, *planned.states, *(view.buffer for view in planned.outputs)]
        homes = [(node, window) for node, _, window in self._carries]
        windows = dict(zip(buffers, [window for _, window in (*self._inputs, *homes, *self._outputs)], strict=True))
        for buffer in planned.constants:
            windows[buffer] = Window(replace(buffer))
            buffer.role = Role.INPUT if rounds == 1 else Role.SHARED
        steps = []
        for step in planned.steps:
            # Only the copy that ends a round writes to a carry itself. Two buffers can take turns instead.
            carry = next((one for one in step.writes() if one.role is Role.CARRY), None)
            if carry and assumed(carry.bytes, _ALTERNATE_FROM) >= _ALTERNATE_FROM:
                (new,), home, spare = step.reads(), windows[carry].buffer, Buffer(carry.size, carry.dtype)
                windows[carry], windows[new] = Window(home, other=spare), Window(spare, other=home)
                new.role = Role.OUTPUT
            else:
                steps.append(step)
        flag = planned.states[0] if stops else None
        used = {one.alias or one for step in steps for one in (*step.reads(), *step.writes())}
        windows = {one: window for one, window in windows.items() if one in used or one is flag or window.other}
        return Loop(steps, windows, Buffer(planned.arena_bytes, _BYTE), rounds, flag)
