"""The kinds of place that hold a Python value: how each is read, checked at a later call, and put back."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from operator import is_
from types import FunctionType, MemberDescriptorType
from typing import Any

import numpy as np

from ...shapes.dims import Dim
from ...tensor.containers import Holder, walk
from ...tensor.tensor import Tensor
from .constants import differs, is_plain, same
from .trust import Origin, origin_of_class
from .writer import Writer

ABSENT: Any = type("Absent", (), {"__repr__": lambda _: "absent"})()

_LONGEST_UNROLLED = 32
_HOOKS = ("__getattr__", "__getattribute__")


@dataclass(slots=True, eq=False)
class Place:
    """`before` is what it held when the trace first could have touched it. This kind cannot be written."""

    owner: Any
    key: Any
    label: str
    before: Any = ABSENT

    def read(self) -> Any:
        """What it holds now."""
        raise NotImplementedError

    def expression(self, writer: Writer) -> str:
        """Code that reads it."""
        return f"{writer.name(self.read)}()"

    def restore(self) -> None:
        """Put back what it held."""

    def has_changed(self) -> bool:
        """Whether it holds something else by now."""
        return not same(self.before, self.read())

    def guard(self, writer: Writer) -> None:
        """Write the check that it still holds the same."""
        writer.miss_if(differs(writer, self.expression(writer), self.before), f"{self.label} changed")


class Query(Place):
    """What a function, which is the `key`, says of an object."""

    def read(self) -> Any:
        return self.key(self.owner)

    def expression(self, writer: Writer) -> str:
        return f"{writer.name(self.key)}({writer.name(self.owner)})"


class Settled(Query):
    """An answer that the function must leave as it is, but that others are free to change."""

    def guard(self, writer: Writer) -> None:
        pass


class Drawn(Settled):
    """The state of a random generator."""


class Item(Place):
    """Under a key of a dict, or at a position of a list."""

    def read(self) -> Any:
        if type(self.owner) is dict:
            return self.owner.get(self.key, ABSENT)
        return self.owner[self.key] if -len(self.owner) <= self.key < len(self.owner) else ABSENT

    def expression(self, writer: Writer) -> str:
        owner, key = writer.name(self.owner), writer.name(self.key)
        if self.before is ABSENT:
            return f"{writer.name(Item)}({owner}, {key}, '').read()"
        return f"{owner}[{key}]"

    def guard(self, writer: Writer) -> None:
        if self.before is ABSENT and type(self.owner) is dict:
            writer.miss_if(f"{writer.name(self.key)} in {writer.name(self.owner)}", f"{self.label} changed")
        else:
            super().guard(writer)

    def restore(self) -> None:
        if self.before is ABSENT:
            del self.owner[self.key]
        else:
            self.owner[self.key] = self.before


def _is_hooked(kind: type) -> bool:
    """Whether looking up an attribute may run Python code, which a check must not."""
    return any(type(vars(base).get(name)) is FunctionType for base in kind.__mro__ for name in _HOOKS)


def dictionary_of(item: Any) -> Any:
    """The dict of an object's attributes, found without running any of its code."""
    if issubclass(type(item), threading.local):
        return vars(item)
    return object.__getattribute__(item, "__dict__") if type(item).__dictoffset__ else {}


def _dictionary(writer: Writer, owner: object) -> str:
    name = writer.name(owner)
    return f"{writer.name(dictionary_of)}({name})" if _is_hooked(type(owner)) else f"{name}.__dict__"


class Attribute(Place):
    """In the dict of an object, a class or a module."""

    def read(self) -> Any:
        return dictionary_of(self.owner).get(self.key, ABSENT)

    def expression(self, writer: Writer) -> str:
        kind = type(self.owner)
        binds = issubclass(kind, type) and type(self.before) is not FunctionType
        if binds or _is_hooked(kind) or any(self.key in vars(base) for base in kind.__mro__):
            return f"{_dictionary(writer, self.owner)}[{writer.name(self.key)}]"
        return writer.attribute(writer.name(self.owner), self.key)

    def guard(self, writer: Writer) -> None:
        if self.before is ABSENT:
            Names(self.owner, frozenset([self.key]), self.label).guard(writer)
        else:
            super().guard(writer)

    def restore(self) -> None:
        if not issubclass(type(self.owner), type):
            Item(dictionary_of(self.owner), self.key, self.label, self.before).restore()
        elif self.before is ABSENT:
            type.__delattr__(self.owner, self.key)
        else:
            type.__setattr__(self.owner, self.key, self.before)


class Slot(Place):
    """Behind a native descriptor, which is the `key`: a slot, a closure's variable or a function's defaults."""

    def read(self) -> Any:
        try:
            return self.key.__get__(self.owner)
        except (AttributeError, ValueError):  # it is empty
            return ABSENT

    def expression(self, writer: Writer) -> str:
        kind, name = type(self.owner), self.key.__name__
        nearest = next(vars(base)[name] for base in kind.__mro__ if name in vars(base))
        if self.before is ABSENT or _is_hooked(kind) or nearest is not self.key:
            return f"{writer.name(Slot)}({writer.name(self.owner)}, {writer.name(self.key)}, '').read()"
        return writer.attribute(writer.name(self.owner), name)

    def restore(self) -> None:
        if self.before is ABSENT:
            self.key.__delete__(self.owner)
        else:
            self.key.__set__(self.owner, self.before)


def slots_of(kind: type) -> list[MemberDescriptorType]:
    """The descriptors of the slots that a class and its bases declare, other than a tensor's own."""
    bases = (base for base in kind.__mro__ if "__slots__" in vars(base) and origin_of_class(base) is not Origin.CORE)
    members = (member for base in bases for member in vars(base).values())
    return [member for member in members if type(member) is MemberDescriptorType]


class Count(Place):
    """How many attributes an object has, which is quicker to check than their names, if those are all guarded."""

    def read(self) -> Any:
        return len(dictionary_of(self.owner))

    def guard(self, writer: Writer) -> None:
        names = writer.name(vars(self.owner)) if isinstance(self.owner, type) else _dictionary(writer, self.owner)
        writer.miss_if(f"len({names}) != {self.before}", f"{self.label} changed")

    def has_changed(self) -> bool:
        return False  # one that appears is a place of its own


class Names(Place):
    """Which attributes an object has: all in their order, or if there is a `key`, that it gets none of those."""

    def read(self) -> Any:
        return tuple(dictionary_of(self.owner))

    def has_changed(self) -> bool:
        return self.key is None and super().has_changed()  # one that appears is a place of its own

    def guard(self, writer: Writer) -> None:
        names = _dictionary(writer, self.owner)
        if self.key is None:
            condition = f"tuple({names}) != {writer.name(self.before)}"
        elif len(self.key) > 1:
            condition = f"not {writer.name(self.key.isdisjoint)}({names})"
        else:
            condition = f"{writer.name(*self.key)} in {names}"
        writer.miss_if(condition, f"the attributes of {self.label} changed")


def holds_state(item: object) -> bool:
    """Whether a search for a module's parameters would find anything in a value."""
    if type(item) in (list, tuple) and {*map(type, item)} <= {float, int, str}:  # type: ignore[call-overload]
        return False
    return any(isinstance(one, (Tensor, Holder)) for _, one in walk(item))


class Stateless(Attribute):
    """An attribute that such a search passed over, and that is free to change while it holds no state."""

    def has_changed(self) -> bool:
        return holds_state(self.read())

    def guard(self, writer: Writer) -> None:
        value = self.expression(writer)
        is_new = f"type({value}) is not {writer.name(type(self.before))} and " * is_plain(self.before)
        if not is_new and all(is_plain(one) or isinstance(one, (tuple, Dim)) for _, one in walk(self.before)):
            is_new = f"{value} is not {writer.name(self.before)} and "  # a search takes microseconds
        writer.miss_if(f"{is_new}{writer.name(holds_state)}({value})", f"{self.label} changed")


def contents_of(container: Any, base: Any) -> list[Any]:
    """The items of a built-in container of class `base`, in its order; of a mapping, keys and values in turn."""
    if issubclass(base, dict):
        return list(chain.from_iterable(base.items(container)))
    return list(base.__iter__(container))


def _same_contents(container: Any, base: Any, before: list[Any]) -> bool:
    now = contents_of(container, base)
    return len(now) == len(before) and (all(map(is_, now, before)) or all(map(same, now, before)))


class Contents(Place):
    """All that is in a container, whose built-in class is the `key`."""

    def read(self) -> Any:
        return contents_of(self.owner, self.key)

    def has_changed(self) -> bool:
        return not _same_contents(self.owner, self.key, self.before)

    def guard(self, writer: Writer) -> None:
        name, cause, kind = writer.name, f"{self.label} changed", type(self.owner)
        keys = self.before[::2] if kind is dict else range(len(self.before))
        if kind in (dict, list) and len(keys) <= _LONGEST_UNROLLED and (kind is list or {*map(type, keys)} <= {str}):
            found = f"{'tuple' if kind is dict and len(keys) > 1 else 'len'}({name(self.owner)})"
            writer.miss_if(f"{found} != {name(tuple(keys) if found[0] == 't' else len(keys))}", cause)
            for key, item in zip(keys, self.before[1::2] if kind is dict else self.before):
                Item(self.owner, key, f"{self.label}[{key!r}]", item).guard(writer)
        else:
            writer.miss_if(
                f"not {name(_same_contents)}({name(self.owner)}, {name(self.key)}, {name(self.before)})", cause
            )

    def restore(self) -> None:
        self.key.clear(self.owner)
        if issubclass(self.key, dict):
            for key, item in zip(self.before[::2], self.before[1::2]):
                self.key.__setitem__(self.owner, key, item)
        else:
            (set.update if self.key is set else self.key.extend)(self.owner, self.before)


class Elements(Place):
    """A NumPy array's layout, and if `key` is set its elements."""

    def read(self) -> Any:
        array = np.asarray(self.owner)
        return array.shape, array.dtype, self.key and array.tobytes()

    def has_changed(self) -> bool:
        array, (shape, dtype, data) = np.asarray(self.owner), self.before
        if not (self.key and array.flags.c_contiguous) or array.dtype.hasobject:
            return bool(self.read() != self.before)
        # `startswith` compares without a copy.
        return array.shape != shape or array.dtype != dtype or not data.startswith(array.reshape(-1).view(np.uint8))

    def guard(self, writer: Writer) -> None:
        writer.miss_if(f"{writer.name(self.has_changed)}()", f"{self.label} changed")

    def restore(self) -> None:
        if self.key and not self.owner.dtype.hasobject:
            np.asarray(self.owner)[...] = np.frombuffer(self.before[2], self.before[1]).reshape(self.before[0])


def observed(kind: Callable[..., Place], owner: Any, key: Any, label: str) -> Place:
    """A place, with what it holds now."""
    place = kind(owner, key, label)
    place.before = place.read()
    return place
