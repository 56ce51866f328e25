"""Attaching derivatives, and walking a tape backwards."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import partial
from heapq import heappop, heappush
from typing import Any, Concatenate, TypeAlias

from ..devices.evaluation import settle_all
from ..primitives.elementwise import cast
from ..primitives.observers import OBSERVERS, observed
from ..primitives.primitive import P, Primitive, results_of
from ..primitives.values import LIVE, Node, NumpyDtype, Pullback, Source, Tracked, Value, detached, history
from ..shapes.varying import VARYING
from .cotangents import PIECES, Parts, Share, fit, plus, total

# The rule for one operand: `rule(g, out, *operands, **params)`.
Rule: TypeAlias = Callable[Concatenate[Value, Value, P], Share]
# The rule for all operands at once: `rule(wanted, g, out, *operands, **params)` returns one cotangent, or
# None, for each. Where the primitive has several results, `g` and `out` are tuples, with None in `g` for
# a result that the loss does not use.
JointRule: TypeAlias = Callable[..., Sequence[Share | None]]
Shares: TypeAlias = list[Share | None]
Cotangents: TypeAlias = Sequence[Value | Any]  # `Any` stands for None, which a rule may know that it has not got

# Where a walk stops: at some sources, or at the entries of some orders, each with a name for its gradient.
Ends: TypeAlias = Collection[Source] | dict[int, Any]

# Outside `jit`, the deferred work of this many entries is compiled as one graph.
_LONGEST_GRAPH = 400


def derivative(primitive: Primitive[P, Value], *rules: Rule[P] | None) -> None:
    """Give a primitive one rule for each operand; None where no gradient flows."""
    by_operand: Sequence[Any] = rules

    def pullback(entry: Tracked, g: Value, walk: Walk) -> None:
        operands, params, relevant, index = entry.operands, entry.params, walk.relevant, -1
        out, inputs = (entry, operands) if walk.record else (entry.value, entry.values)
        for operand in operands:
            index += 1
            is_live = type(operand) is Tracked and operand.flags & LIVE  # this is `walk.wants`, without a call
            if is_live and (rule := by_operand[index]) and (relevant is None or operand.order in relevant):
                if params or len(inputs) > 2:
                    walk.send(operand, rule(g, out, *inputs, **params))
                elif len(inputs) == 2:  # unpacking would cost more than many a rule
                    walk.send(operand, rule(g, out, inputs[0], inputs[1]))
                else:
                    walk.send(operand, rule(g, out, inputs[0]))

    def pullback_of_one(entry: Tracked, g: Value, walk: Walk) -> None:
        """A walk comes to such an entry only if it wants the operand."""
        operand = entry.operands[0]
        out, x = (entry, operand) if walk.record else (entry.value, entry.values[0])
        walk.send(operand, first(g, out, x, **entry.params) if entry.params else first(g, out, x))

    first = by_operand[0]
    primitive.pullback = pullback_of_one if len(rules) == 1 and first else pullback


def joint_derivative(primitive: Primitive) -> Callable[[JointRule], JointRule]:
    """Give a primitive one rule for all its operands, to share work or to take any number of them."""

    def attach(rule: JointRule) -> JointRule:
        primitive.pullback = jointly(rule)
        return rule

    return attach


def jointly(rule: JointRule) -> Pullback:
    """The pullback that follows a joint rule."""

    def pullback(entry: Tracked, g: Any, walk: Walk) -> None:
        out, inputs = (entry, entry.operands) if walk.record else (entry.value, entry.values)
        if type(entry.value) is tuple:
            g, out = tuple(g), results_of(entry) if walk.record else out
        wanted = list(map(walk.wants, entry.operands))
        for operand, share, needed in zip(entry.operands, rule(wanted, g, out, *inputs, **entry.params), wanted):
            if needed and share is not None:
                walk.send(operand, share)

    return pullback


class Walk:
    """A way back along a tape. It finds `gradients`, perhaps not yet computed, and the `marks` that it passed.

    It is itself on the tape if it is to `record`. Unless `relevant` is None, it visits only entries of those orders.
    """

    __slots__ = ("gradients", "has_sums", "heap", "marks", "pending", "record", "relevant")

    def __init__(self, record: bool, relevant: set[int] | None) -> None:
        self.record, self.relevant = record, relevant
        self.has_sums = False  # which may be wider than their entries, until they are complete
        self.gradients: dict[Any, Value] = {}
        self.marks: set[object] = set()
        self.pending: dict[int, Any] = {}  # the cotangent so far of each entry on the heap
        self.heap: list[tuple[int, Tracked]] = []

    def wants(self, operand: Value) -> bool:
        """Whether an operand is to be sent a share."""
        if type(operand) is not Tracked or not operand.flags & LIVE:
            return False
        return self.relevant is None or operand.order in self.relevant

    def send(self, entry: Tracked, share: Any, fits: bool = False) -> None:
        """Add to an entry's cotangent. A share that `fits` is known to be dense, and of its shape and dtype."""
        pending, order = self.pending, entry.order
        if not fits:
            if type(share) in PIECES:
                share = Parts([share])
            elif share.dtype is not (value := entry.value).dtype or VARYING or share.shape != value.shape:
                share = fit(share, value)
        if order not in pending:
            pending[order] = share
            heappush(self.heap, (order, entry))
        elif type(earlier := pending[order]) is Parts:
            earlier += share if type(share) is Parts else [share]
        elif type(share) is Parts:
            pending[order] = Parts([earlier, *share])
        else:
            pending[order], self.has_sums = plus(earlier, share), True

    def send_part(self, entry: Tracked, index: int, share: Value) -> None:
        """Add to the cotangent of one of an entry's several results."""
        if entry.order not in self.pending:
            self.pending[entry.order] = [None] * len(entry.value)
            heappush(self.heap, (entry.order, entry))
        shares = self.pending[entry.order]
        share = cast(share, entry.value[index].dtype)
        shares[index] = share if shares[index] is None else shares[index] + share

    def compute_so_far(self) -> None:
        """Run the work that has been deferred."""
        lazy = {order: cotangent for order, cotangent in self.pending.items() if type(detached(cotangent)) is Node}
        self.pending.update(zip(lazy, settle_all([*lazy.values(), *self.gradients.values()])))


def backpropagate(
    seeds: Sequence[tuple[Value, Value]],
    *,
    only: Ends | None = None,
    record: bool = False,
    instead: Pullback | None = None,
) -> Walk:
    """Carry each (value, cotangent) back to all sources, or `only` as far as some ends.

    With `record`, the walk is itself taped, so that its results can be differentiated. `instead` takes the
    place of every entry's pullback. Call it under `QUIET`.
    """
    relevant, ends = (None, None) if only is None else _leading_to(only, [root for root, _ in seeds])
    walk = Walk(record, relevant)
    if OBSERVERS:
        instead = partial(_observed_pullback, instead)
    for root, seed in seeds:
        if type(root) is Tracked:
            if root.marks:
                walk.marks |= root.marks
            if root.flags & LIVE and (relevant is None or root.order in relevant):
                walk.send(root, seed)

    heap, pending, gradients, deferred = walk.heap, walk.pending, walk.gradients, 0
    summed: dict[Hashable, NumpyDtype] = {}  # the ends of several entries, with their own dtypes
    while heap:
        order, entry = heappop(heap)
        cotangent = pending.pop(order)
        if type(cotangent) is Parts:
            cotangent = total(cotangent, entry.value)
        elif walk.has_sums and type(cotangent) is not list and cotangent.dtype is not entry.value.dtype:
            cotangent = cast(cotangent, entry.value.dtype)
        if entry.marks:
            walk.marks |= entry.marks
        if (end := entry.source if ends is None else ends.get(order)) is not None:
            if (earlier := gradients.get(end)) is None:
                gradients[end] = cotangent
            else:
                gradients[end], summed[end] = plus(earlier, cotangent), cotangent.dtype
            if ends is not None:
                continue
        if (pullback := entry.pullback) is not None:
            (instead or pullback)(entry, cotangent, walk)
            if type(cotangent) is Node and cotangent.trace is None and (deferred := deferred + 1) == _LONGEST_GRAPH:
                deferred = 0
                walk.compute_so_far()
    for end, dtype in summed.items():
        gradients[end] = cast(gradients[end], dtype)
    return walk


def _observed_pullback(instead: Pullback | None, entry: Tracked, cotangent: Value, walk: Walk) -> None:
    pullback = instead or entry.pullback
    assert pullback is not None
    observed("pullback", partial(pullback, entry, cotangent, walk), entry, walk)


def _leading_to(only: Ends, roots: list[Value]) -> tuple[set[int], Mapping[int, Hashable]]:
    """The orders of the entries between the roots and the ends, and the name of each end's gradient."""
    relevant, ends = set[int](), dict[int, Hashable]()
    for entry in history(roots, only):
        if entry.source in only or entry.order in only:
            ends[entry.order] = only[entry.order] if isinstance(only, dict) else entry.source
        elif relevant.isdisjoint(operand.order for operand in entry.operands if type(operand) is Tracked):
            continue
        relevant.add(entry.order)
    return relevant, ends
