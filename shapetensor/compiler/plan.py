"""The compiler's passes, in order."""

from collections.abc import Mapping

from ..graph.control import Control
from ..graph.graph import Graph, in_order
from ..graph.verifier import verified
from ..primitives.layout import stretched
from ..primitives.values import Node
from .attribution import attributing
from .complex_pairs import split_complex
from .control import lower_control
from .expand import FOR_LOOP_NESTS, expanded
from .ir import Buffer, Plan, Role, View
from .loop_nests import Lowering, is_row_major
from .memory import commit_states, plan_arena
from .recomputation import recomputed
from .schedule import schedule
from .simplification import simplify
from .storage import choose_stored, scatters_in_place
from .verifier import verify_arena, verify_steps


def plan(graph: Graph, lanes: int, roles: Mapping[int, Role] | None = None) -> Plan:
    """Expand, simplify, lower, fuse and place a graph, for a device whose vectors hold `lanes` 32-bit elements.

    The body of a loop has `roles` for its arguments, by id. Its states may change although a later step raises,
    and each of its outputs fills a row-major buffer.
    """
    is_body, roles = roles is not None, roles or {}
    graph = expanded(graph, FOR_LOOP_NESTS)
    updates = [(state, new) for state, new in graph.updates if new is not state and new.size]
    given = {id(node) for node in (*graph.inputs, *graph.states)}
    if not graph.specialize:  # an expansion's constants, such as a count of terms, are not compiled in either
        given.update(id(node) for node in graph.nodes() if node.primitive is None)
    shared = {key for key, role in roles.items() if role is Role.SHARED}
    roots = simplify(split_complex([*graph.outputs, *(new for _, new in updates), *graph.effects]), given, shared)
    roots = recomputed(roots) if graph.specialize else roots
    results, new_values = roots[: len(graph.outputs)], roots[len(graph.outputs) :][: len(updates)]
    verified(Graph(graph.arguments, roots))

    lowering = Lowering(lanes, pinned=set(map(id, new_values + results * is_body)))
    inputs = [lowering.declare(one, roles.get(id(one), Role.INPUT), one.params.get("strides")) for one in graph.inputs]
    states = {id(one): lowering.declare(one, roles.get(id(one), Role.STATE), None).buffer for one in graph.states}
    nodes = sorted(in_order(roots), key=lambda node: node.serial)
    overwritten, early = scatters_in_place(nodes, roots, graph.states if is_body else ())
    stored, lowering.overwritten = choose_stored(nodes, roots + early), overwritten
    for node in attributing(nodes, stored, lowering.steps):
        if isinstance(node.primitive, Control):
            lowering.results[id(node)] = lower_control(lowering, node, plan)
        elif id(node) in stored:
            lowering.store(node)

    owned = _owned(lowering, new_values + results * is_body)
    replaces = {view.buffer: states[id(state)] for (state, _), view in zip(updates, owned)}
    outputs = owned[len(updates) :] if is_body else [_output(lowering, node) for node in results]
    for view in outputs:
        view.buffer.role = Role.OUTPUT

    verify_steps(lowering.steps)
    steps = schedule(lowering.steps, {*replaces, *(view.buffer for view in outputs)}, replaces, not is_body)
    verify_steps(steps)
    steps = commit_states(steps, replaces, not is_body)
    verify_steps(steps)
    arena_bytes = plan_arena(steps)
    verify_arena(steps, arena_bytes)
    return Plan(steps, [view.buffer for view in inputs], list(states.values()), outputs, arena_bytes)


def _owned(lowering: Lowering, nodes: list[Node]) -> list[View]:
    """Each node as the whole of a row-major temporary, which no other has."""
    views: dict[Buffer, View] = {}
    for node in nodes:
        view = lowering.view_of(node)
        whole = view.buffer.size == node.size and not view.offset and is_row_major(view)
        if not whole or view.buffer.role is not Role.TEMPORARY or view.buffer in views:
            view = lowering.copy(node, row_major=True)
        views[view.buffer] = view
    return list(views.values())


def _output(lowering: Lowering, node: Node) -> View:
    """A view to hand out: of memory that no later run writes, and that is not mostly something else."""
    view = lowering.view_of(node)
    if view.buffer.role not in (Role.TEMPORARY, Role.OUTPUT) or view.buffer.size > node.size:
        source = node.operands[0] if node.primitive is stretched and node.size else node
        view = lowering.copy(source, row_major=False)
        strides = [0 if size == 1 else stride for size, stride in zip(view.shape, view.strides)]
        view = View(view.buffer, 0, node.shape, (*[0] * (node.ndim - source.ndim), *strides))
    return view
