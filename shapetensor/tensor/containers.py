"""Taking apart nestings of dicts, lists, tuples, dataclasses and modules, and putting them together again."""

from __future__ import annotations

import copy
import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence, ValuesView
from typing import Any, TypeAlias

Pairs: TypeAlias = list[tuple[Any, object]]


class Holder:
    """An object whose attributes may hold tensors: the base of modules, optimizers and schedules."""


class Extra(str):
    """The key of an attribute that a container has beside its items or fields."""


def children(container: Any) -> Pairs | None:
    """A container's keys and items, or None for a leaf."""
    if isinstance(container, dict):
        return list(container.items())
    if isinstance(container, (list, tuple)):
        return list(zip(getattr(container, "_fields", range(len(container))), container))
    if isinstance(container, Holder):
        return list(vars(container).items())
    if hasattr(type(container), "__dataclass_fields__"):
        return [(field.name, getattr(container, field.name)) for field in dataclasses.fields(container)]
    return None


def children_and_extras(container: Any) -> Pairs | None:
    """With the attributes that `children` leaves out, such as those that a dataclass derives from its fields."""
    pairs = children(container)
    if pairs is None or isinstance(container, Holder):
        return pairs
    own = dict(vars(container)) if type(container).__dictoffset__ and vars(container) is not container else {}
    if isinstance(container, defaultdict):
        own["default_factory"] = container.default_factory
    fields = getattr(type(container), "__dataclass_fields__", ())
    return pairs + [(Extra(name), item) for name, item in own.items() if name not in fields]


def outside_holders(item: object) -> Pairs | None:
    """`children`, to which a module or an optimizer is a leaf."""
    return None if isinstance(item, Holder) else children(item)


def rebuild(container: Any, keys: Sequence[Any], items: Sequence[object], into: Any = None) -> Any:
    """A container like this one, with other items under its keys. No constructor runs, so none sees them."""
    if isinstance(container, tuple):
        into = tuple.__new__(type(container), items[: len(container)])
    elif into is None:
        into = copy.copy(container)
        if type(container).__dictoffset__ and vars(container) is container:  # a dict whose items are its attributes
            into.__dict__ = into
        elif isinstance(container, Holder) and vars(into) is vars(container):  # as a jitted module's copy has
            into.__dict__ = dict(vars(container))
    for key, item in zip(keys, items):
        if isinstance(into, Holder):
            vars(into)[key] = item
        elif type(key) is Extra or not isinstance(into, (dict, list, tuple)):
            object.__setattr__(into, key[:], item)
        elif not isinstance(into, tuple):
            into[key] = item
    return into


@dataclasses.dataclass(slots=True, eq=False)
class Part:
    """An item of a nesting, at one place in it. A leaf has no `children`, nor has what came `earlier`."""

    item: Any
    key: Any = None
    path: str = ""  # its keys, joined by dots
    is_setting: bool = False  # it lies in a module or an extra, where a float is no variable
    children: list[Part] | None = None
    earlier: Part | None = None


def flatten(
    root: object, split: Callable[[Any], Pairs | None] = children, once: Callable[[Any], bool] | None = None
) -> list[Part]:
    """Every container and leaf under the root, each before what `split` finds in it.

    What is shared comes in full at each of its places, unless it is to come `once` or contains itself.
    """
    parts: list[Part] = []
    entered: dict[int, Part] = {}
    stack: list[Part | int] = [Part(root)]
    while stack:
        part = stack.pop()
        if isinstance(part, int):  # the end of a container that may come again
            del entered[part]
            continue
        parts.append(part)
        item = part.item
        if id(item) in entered:
            part.earlier = entered[id(item)]
            continue
        pairs, is_single = split(item), once and once(item)
        if is_single or pairs:
            entered[id(item)] = part
            stack += [] if is_single else [id(item)]
        if pairs is not None:
            prefix, inside = f"{part.path}." if part.path else "", part.is_setting or isinstance(item, Holder)
            part.children = [Part(child, key, f"{prefix}{key}", inside or type(key) is Extra) for key, child in pairs]
            stack += reversed(part.children)
    return parts


def unflatten(part: Part, made: dict[Part, Any]) -> Any:
    """A copy of a part. `made` starts with what takes the place of some leaves, and gains each container's copy."""
    if part.earlier is not None:
        if part.earlier.children is not None and part.earlier not in made:
            raise ValueError(f"this {type(part.item).__name__} contains itself")
        part = part.earlier
    if part in made or part.children is None:
        return made.get(part, part.item)
    if isinstance(part.item, Holder):  # made before its attributes, which may refer back to it
        made[part] = rebuild(part.item, (), ())
    items = [unflatten(child, made) for child in part.children]
    made[part] = rebuild(part.item, [child.key for child in part.children], items, made.get(part))
    return made[part]


def gathered(given: object) -> object:
    """An argument that names parameters, in a form that can be walked, and more than once."""
    return list(given) if isinstance(given, Iterator) else given


def _listed(item: object) -> Pairs | None:
    return children(list(item) if isinstance(item, ValuesView) else item)


def walk(root: object) -> list[tuple[str, object]]:
    """Every container and leaf under the root, with its dotted path. What is shared comes once for each path."""
    return [(part.path, part.item) for part in flatten(root, _listed) if part.earlier is None]


def paths_by_id(root: object) -> dict[int, str]:
    """The first path of every container and leaf under the root."""
    return {id(item): path for path, item in reversed(walk(root))}
