"""One graph for all sizes, from traces that each hold for some.

Code takes short cuts at particular sizes, such as 1, so one trace says nothing about those that break its conditions.
The function is therefore traced again just outside each trace's domain. Nearly always that gives what the usual
graph does at such sizes, and the file then has only that graph. At sizes that no trace covers, it stops with an error.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import and_, or_
from typing import Any

from .domains import Domain, united
from .errors import ExportError, place_of
from .loops import branch
from .sizes import Axes, dimension
from .traces import Call, Raised, Trace
from .wires import Body, Wire, checked, moving, shape_of

_MOST_TRACES, _LONGEST_TRIED = 100, 1 << 24
_FIX = "compute with the size, use st.scan() or st.cond(), or give the example an axis without a name"


@dataclass(eq=False)
class _Piece:
    """A trace, with where it holds. `parent` is the one beside whose domain it was found."""

    trace: Trace
    domain: Domain
    parent: "_Piece | None"


def _piece(call: Call, sizes: Mapping[str, int], parent: _Piece | None) -> _Piece | Domain:
    """A trace at these sizes; or, unless they are the example's, the domain in which the function raises."""
    axes = Axes(sizes)
    try:
        trace = Trace(call, axes)
    except Raised as error:
        if parent is None:
            raise error.cause from error.cause.__cause__
        failing = Domain.of(axes)  # a message reads sizes, which says nothing about where it is raised
        return replace(failing, rest=[one for one in failing.rest if type(one.value) is bool])
    domain = Domain.of(axes)
    for pin in (one for one in domain.rest if type(one.value) is not bool):
        origin = axes.origins[pin]
        reader = f"{origin.operation}, since it" if origin.operation else "Python that"
        raise ExportError(
            f"cannot export {reader} needs {axes.spelled(pin)} as a fixed number: {_FIX}{place_of(origin)}"
        )
    return _Piece(trace, domain, parent)


def _explored(call: Call, sizes: Mapping[str, int]) -> list[_Piece]:
    """Traces for the example's sizes, and for all others that can be found from there."""
    pieces, domains = list[_Piece](), list[Domain]()
    waiting: dict[tuple[int, ...], _Piece | None] = {tuple(sizes.values()): None}
    while waiting and len(domains) < _MOST_TRACES:
        parent = waiting.pop(probe := min(waiting, key=lambda one: one.count(0)))  # empty axes matter least
        if not any(probe in domain for domain in domains):
            found = _piece(call, dict(zip(sizes, probe)), parent)
            domains.append(found.domain if isinstance(found, _Piece) else found)
            if isinstance(found, _Piece):
                pieces.append(found)
                waiting |= {one: found for one in found.domain.neighbours() if max(one, default=0) <= _LONGEST_TRIED}
    # An axis whose size is forced, as by a layer's weight, is no dynamic one.
    settled = [piece.domain.settled() for piece in pieces]
    free = {name: size for name, size in sizes.items() if any(one.get(name) != size for one in settled)}
    return pieces if len(free) == len(sizes) else _explored(call, free)


def _stands_for(general: Trace, piece: _Piece) -> bool:
    """Whether a trace computes what another does, in that one's domain."""
    try:
        return general.outputs == piece.trace.outputs and any(
            general.fingerprint(known) == piece.trace.fingerprint(known) for known in ({}, piece.domain.settled())
        )
    except ZeroDivisionError:  # by a size that is 0 there
        return False


def _require_no_branch(piece: _Piece, usual: _Piece) -> None:
    """Raise if the user's own code has told these two apart."""
    for one, other in ((usual, piece), (piece, usual)):
        axes = one.domain.axes
        for condition in axes.branches:
            if axes.evaluator((), [condition])(other.domain.axes.sizes) is None:
                text, place = axes.spelled(condition), place_of(axes.origins[condition])
                raise ExportError(f"cannot export Python that branches on whether {text}: {_FIX}{place}")


def _variants(pieces: Sequence[_Piece]) -> dict[_Piece, list[Domain]]:
    """The traces that differ, the usual one first, each with all the sizes that it serves."""
    variants: dict[_Piece, list[Domain]] = {}
    usual, *_ = ordered = sorted(pieces, key=lambda piece: piece.domain.breadth(), reverse=True)
    for piece in ordered:
        general = next((one for one in variants if _stands_for(one.trace, piece)), piece)
        if general is piece is not usual:
            _require_no_branch(piece, usual)
            if piece.parent and 0 in piece.domain.axes.sizes:  # not worth a graph of its own
                continue
        variants.setdefault(general, []).append(piece.domain)
    return {piece: united(domains) for piece, domains in variants.items()}


def _guarded(trace: Trace, domains: Sequence[Domain]) -> list[Wire]:
    """The inputs, of which the first dynamic one passes only if all sizes are right."""
    tests = {
        f"the inputs must agree on the size of {name}": reduce(and_, map(first.equals, others))
        for name, (first, *others) in trace.measures.items()
        if others
    }
    if all(texts := list(map(str, domains))):
        tests[f"this model needs {', or '.join(texts)}"] = reduce(or_, [domain.test() for domain in domains])
    inputs = list(trace.inputs)
    if tests:
        at = next(at for at, wire in enumerate(inputs) if any(type(size) is not int for size in wire.shape))
        shape = sum((checked(~test, message) for message, test in tests.items()), shape_of(inputs[at]))
        inputs[at] = replace(moving("Reshape", inputs[at], shape, allowzero=1), label="checked")
    return inputs


def model(call: Call) -> tuple[Body, list[str]]:
    """The file's graph, and the names of its outputs."""
    variants = _variants(_explored(call, call.sizes))
    usual, *_ = variants
    inputs = _guarded(usual.trace, united([domain for domains in variants.values() for domain in domains]))

    def chosen(pieces: Sequence[_Piece]) -> Body:
        """By halves, since protobuf reads only so many levels."""
        if len(pieces) == 1:
            return pieces[0].trace.lowered(inputs)
        halves = pieces[: len(pieces) // 2], pieces[len(pieces) // 2 :]
        flag = reduce(or_, [domain.test() for piece in halves[1] for domain in variants[piece]])
        body, other = (replace(chosen(half), shared=inputs) for half in halves)
        results = zip(branch(flag, other, body), other.outputs, body.outputs)
        return Body((), [one.shaped(_common(x, y)) for one, x, y in results])

    body = chosen(list(variants))
    return Body(usual.trace.inputs, body.outputs, body.effects), usual.trace.outputs


def _common(first: Wire, second: Wire) -> list[Any]:
    """The sizes that two results have in common, and None for the others."""
    if len(first.shape) != len(second.shape):
        raise ExportError("cannot export a result whose rank depends on a dynamic axis: give squeeze() an axis")
    pairs = zip(first.shape, second.shape)
    return [
        one if one is not None and other is not None and dimension(one) == dimension(other) else None
        for one, other in pairs
    ]
