"""Finding what a checkpoint stores in an object, and where a load puts it back."""

import copy
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..data import Batches
from ..optim.optimizer import Optimizer
from ..tensor.containers import Holder, children, rebuild
from ..tensor.gradients import Gradients
from ..tensor.state import Buffer, Cell
from ..tensor.tensor import Tensor
from .histories import SCALARS, from_json, is_record, to_json


@dataclass(frozen=True)
class Place:
    """An item, and how to put another in its stead. Inside a module or an optimizer that is never needed."""

    get: Callable[[], Any]
    put: Callable[[Any], None] | None
    counter: tuple[str, int] | None = None  # of an optimizer's state: the key and position of its count of steps
    is_tally: bool = False  # a count that a file leaves out while it is zero

    @property
    def is_array(self) -> bool:
        """Whether the item is stored as an array, and not as a value in the metadata."""
        return isinstance(self.get(), (Tensor, np.ndarray, np.generic, complex))

    def is_unstepped(self, entries: Mapping[str, Any]) -> bool:
        """Whether this is an optimizer's state for a parameter that by these entries has never been stepped."""
        if self.counter is None:
            return False
        key, position = self.counter
        steps = entries.get(key)
        return isinstance(steps, np.ndarray) and steps.ndim == 1 and position < len(steps) and not steps[position]

    def value(self) -> Any:
        """The item as JSON can hold it."""
        item = self.get()
        if isinstance(item, Batches):
            return item._state()
        if isinstance(item, np.random.Generator):
            return json.loads(json.dumps(item.bit_generator.state, default=np.ndarray.tolist))
        return to_json(item)

    def prepare(self, value: Any) -> Callable[[], None]:
        """The action that restores a stored value. It cannot fail: a value that does not fit raises here."""
        item = self.get()
        if isinstance(item, Batches):
            copy.copy(item)._restore(value)
            return partial(item._restore, value)
        if isinstance(item, np.random.Generator):
            copy.deepcopy(item).bit_generator.state = value
            return partial(setattr, item.bit_generator, "state", value)
        value = from_json(value)
        if item is not None and value is not None and _kind(item) != _kind(value):
            raise TypeError(f"it is {_kind(value)} in the file, and {_kind(item)} here")
        if isinstance(item, list) and value is not None:
            return partial(item.__setitem__, slice(None), value)
        return self.replacing(value)

    def replacing(self, item: Any) -> Callable[[], None]:
        """The action that puts another item here."""
        if self.put is None:
            raise TypeError("it cannot be changed in place: load into a dict that holds it")
        return partial(self.put, item)


def _kind(value: object) -> str:
    return "a number" if isinstance(value, (int, float)) else f"a {type(value).__name__}"


def places_in(root: object) -> dict[str, Place]:
    """Everything under the root that is stored, by key. What is shared comes once for each key."""
    found: dict[str, Place] = {}
    for key, place in _visit("", Place(lambda: root, None), False, frozenset()):
        if found.setdefault(key, place) is not place:
            raise ValueError(f"two entries have the key {key!r}: rename one")
    return found


def _visit(key: str, place: Place, in_holder: bool, ancestors: frozenset[int]) -> Iterator[tuple[str, Place]]:
    item = place.get()
    is_data = not in_holder and (
        place.is_array or isinstance(item, SCALARS) or (type(item) is list and is_record(item))
    )
    if is_data or isinstance(item, (Cell, Batches, np.random.Generator)):
        yield key, place
    elif (items := children(item)) is None:
        if not in_holder and isinstance(item, Gradients):
            raise TypeError(
                f"Gradients have no paths of their own: save gradients.by_path(model){f' as {key}' * bool(key)}"
            )
        if not in_holder:
            raise TypeError(
                f"{key or 'the object'} is a {type(item).__name__}, which a checkpoint cannot hold: "
                "make it a dataclass, or give its contents in a dict"
            )
    elif id(item) not in ancestors:
        # The other attributes of a module are its configuration, which its constructor makes.
        in_holder = in_holder or isinstance(item, Holder)
        for position, (name, child) in enumerate(items):
            if isinstance(item, Optimizer) and name == "_state":
                yield from _state_of(f"{key}." if key else "", item._state)
                continue
            is_tally = isinstance(item, Optimizer) and name == "skipped"
            inner = Place(partial(_same, child), None, None, is_tally) if in_holder else _inside(place, position, name)
            yield from _visit(f"{key}.{name}" if key else str(name), inner, in_holder, ancestors | {id(item)})


def _state_of(prefix: str, state: dict[str, dict[str, Buffer[Any, Any, Any]]]) -> Iterator[tuple[str, Place]]:
    for position, (path, buffers) in enumerate(state.items()):
        for name, buffer in buffers.items():
            yield f"{prefix}state.{path}.{name}", Place(partial(_same, buffer), None, (f"{prefix}steps", position))


def _same(item: object) -> object:
    return item


def _inside(outer: Place, position: int, name: Any) -> Place:
    """The place of a container's item. An immutable container is itself replaced by a changed copy."""
    container = outer.get()
    if isinstance(container, (dict, list)):
        return Place(partial(container.__getitem__, name), partial(container.__setitem__, name))
    if not isinstance(container, tuple) and not container.__dataclass_params__.frozen:
        return Place(partial(getattr, container, name), partial(setattr, container, name))

    def get() -> Any:
        return outer.get()[position] if isinstance(container, tuple) else getattr(outer.get(), name)

    def put(item: Any) -> None:
        items = dict(children(outer.get()) or ()) | {name: item}
        outer.replacing(rebuild(outer.get(), list(items), list(items.values())))()

    return Place(get, None if outer.put is None else put)
