"""What a traced function, or a part, changes in Python. The watcher, which may be running, passes over this code."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from types import FunctionType

from ...graph.tracer import Tracer
from .lines import WHOLE, lines_of
from .objects import Objects
from .places import Place


def reaching(objects: Objects, items: Iterable[object]) -> Objects:
    """Have all that these items lead to count."""
    for item in items:
        objects.reach.add(item, WHOLE, getattr(item, "__name__", "an argument"))
    objects.reach.explore()
    return objects


def nearby(items: Sequence[object]) -> Objects:
    """What the functions among these close over. A watcher passes over that, if the code that it follows made it."""
    objects = Objects()
    for code in [item.__code__ for item in items if type(item) is FunctionType]:
        objects.run(code)
        for path in (path for line in lines_of(code).values() for path in line.paths):
            if path[0].kind in ("attribute", "shared"):
                objects.reach.spell(path[0], path[1:])
    return reaching(objects, items)


def changed(watched: Sequence[Objects], since: Iterable[Place] = ()) -> list[Place]:
    """The places that have changed: in all, or since `as_of_now` gave some."""
    places = (*(place for objects in watched for place in objects.changed()), *since)
    return [one for one in {(type(one), id(one.owner), one.label): one for one in places}.values() if one.has_changed()]


def as_of_now(watched: Sequence[Objects]) -> list[Place]:
    """The places that have changed, each as if it had always held what it does now."""
    return [replace(place, before=place.read()) for place in changed(watched)]


def has_frozen(tracer: Tracer) -> bool:
    """Whether the traced code left a parameter frozen or unfrozen."""
    return any(parameter.frozen != frozen for parameter, frozen in tracer.frozen.values())


def undo(places: Sequence[Place], tracers: Sequence[Tracer]) -> None:
    """Put back these places, and what the traces froze or unfroze."""
    for place in reversed(places):  # of two that overlap, the first saw the original
        place.restore()
    for tracer in reversed(tracers):
        for parameter, frozen in tracer.frozen.values():
            parameter.frozen = frozen
