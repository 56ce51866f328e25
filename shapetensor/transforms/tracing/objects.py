"""The places that each kind of Python object has, and the names under which it offers them."""

import logging
import re
import sys
import threading
from collections import OrderedDict, defaultdict, deque
from functools import partial
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from ...tensor.containers import Holder, walk
from ...tensor.tensor import JitError, Tensor
from . import natives
from .constants import is_plain
from .lines import LENGTH, NAMED, PERHAPS, WHOLE, Path, Step
from .natives import EVERYTHING
from .pickling import Transformed
from .places import (
    Attribute,
    Contents,
    Count,
    Elements,
    Item,
    Names,
    Place,
    Query,
    Slot,
    Stateless,
    contents_of,
    dictionary_of,
    holds_state,
    observed,
    slots_of,
)
from .reach import Reach
from .trust import Origin, is_native, is_pure, native_base, native_name, origin_of, origin_of_class, origin_of_code

COMPARED = Step("compared")  # spelled by a line that may compare objects or make text of them
OPTIONAL = Step("optional")  # and by one that may cope with a missing attribute

_WATCHED = (Origin.WATCHED, Origin.STANDARD)
_CONTAINERS = (dict, OrderedDict, defaultdict, list, tuple, deque, set, frozenset, bytearray)
_TRANSPARENT = (SimpleNamespace, threading.local)  # native, but all that they hold is in their attributes
_LAYOUT = {*LENGTH, *(Step("attribute", name) for name in ("dtype", "ndim", "shape", "size"))}
# The methods that Python calls without any code spelling them.
_SPECIAL = {name for kind in (int, dict, list, property, partial) for name in dir(kind) if name.startswith("__")}
_SPECIAL -= {"__class_getitem__", "__dict__", "__doc__", "__init_subclass__", "__module__", "__subclasshook__"}
_SPECIAL |= {"__getattr__", "__matmul__", "__missing__", "__rmatmul__"}
_CONTENTS = vars(CellType)["cell_contents"]
_STARTS_FROM = ("__code__", "__defaults__", "__kwdefaults__")
_FORMAT_FIELD = re.compile(r"\{\w*([.\[][^{}]*)\}")


def _is_ours(kind: type) -> bool:
    """Whether our layers' code reads the attributes of such objects."""
    return any(origin_of_class(base) is Origin.LAYERS for base in kind.__mro__)


def _subclasses(kind: type) -> tuple[type, ...]:
    return tuple(type.__subclasses__(kind))


def _watched_code(member: Any) -> CodeType | None:
    """That of a method or a property, unless it is trusted."""
    function = member.fget if type(member) is property else member
    if type(function) is FunctionType and origin_of_code(function.__code__, function.__globals__) in _WATCHED:
        return function.__code__
    return None


class Objects:
    """The objects that a trace has reached, by id. `keyed` says whether a tensor is a key of one of them."""

    def __init__(self) -> None:
        self.reach = Reach(self._visit)
        self.found: dict[int, Any] = {}
        self.keyed = False
        self.namespaces: set[int] = set()  # of the watched functions among them
        self.codes: dict[int, list[Place]] = {}  # of the watched functions among them, with their closure variables
        self._attributes: dict[int, tuple[str, dict[Any, Place]]] = {}
        self._searched: set[int] = set()
        self._tables: set[int] = set()  # private dicts of our layers, which nothing changes once they are made
        self.reach.add(Tensor, NAMED, "Tensor")  # for the methods that users give it

    def run(self, code: CodeType) -> None:
        """Count what a function starts from, its code and defaults, and offer its closure variables."""
        self.reach.spell(Step("code", id(code)))
        for place in self.codes.get(id(code), ()):
            self.reach.offer(place, Step("shared", place.label))
        self.codes[id(code)] = []

    def expose(self, item: object, *, inherited: bool) -> None:
        """Count all the attributes of an object, and of the others of its class, of which it may be a copy."""
        is_class = issubclass(type(item), type)
        kind: Any = item if is_class else type(item)
        self.reach.spell(Step("own", id(item if issubclass(kind, ModuleType) else kind)), PERHAPS)
        for base in kind.__mro__ if inherited or is_class else ():
            self.reach.spell(Step("members", id(base)), PERHAPS)

    def expose_some(self, item: object, fragment: str) -> None:
        """Count which attributes an object has, and those whose names contain this text."""
        if issubclass(type(item), (type, ModuleType)) or native_base(type(item)) not in (None, *_TRANSPARENT):
            return self.expose(item, inherited=True)
        self.reach.spell(Step("parts", id(type(item))), PERHAPS)
        for base in type(item).__mro__:
            self.reach.spell(Step("members", id(base)), PERHAPS)
        for name in (*dictionary_of(item), *(slot.__name__ for slot in slots_of(type(item)))):
            if fragment in str(name):
                self.reach.spell(Step("attribute", name))

    def search(self, item: object) -> None:
        """Count what a search for tensors depends on in a module or a dataclass."""
        if id(item) not in self._attributes or id(item) in self._searched:
            return
        self._searched.add(id(item))
        for key, place in self._attributes[id(item)][1].items():
            if holds_state(place.before) or not isinstance(item, Holder):
                self.reach.follow(place, PERHAPS)
            elif type(place) is Attribute:
                self.reach.places[Stateless, id(place)] = Stateless(item, key, place.label, place.before)

    def changed(self) -> list[Place]:
        """The places that hold something else than they did, now that the function has run."""
        self._count_absences()
        return [place for place in self.reach.places.values() if place.has_changed()]

    def _count_absences(self) -> None:
        """Count the absence of the attributes that were spelled. One that has appeared is a place that changed."""
        spelled, places = self.reach.spelled, self.reach.places
        theirs, ours = ({name.key for name in spelled if name.kind == kind} for kind in ("attribute", "ours"))
        for key, (label, attributes) in self._attributes.items():
            item = self.found[key]
            is_class, present = issubclass(type(item), type), dictionary_of(item).keys()
            kind = item if is_class else type(item)
            is_whole = key in self._searched or not spelled.keys().isdisjoint(_exposing(item))
            is_whole |= Step("parts", id(type(item))) in spelled
            names = theirs | (ours if _is_ours(kind) else set()) | (_SPECIAL if is_class else set())
            names = (present if is_whole else names) - attributes.keys()
            places |= {(key, name): Attribute(item, name, f"{label}.{name}") for name in names & present}
            if not (type(item).__dictoffset__ or isinstance(item, threading.local)):
                continue
            if not (is_class or OPTIONAL in spelled or hasattr(kind, "__getattr__")):  # only one that hides matters
                names = {name for name in names if any(name in vars(base) for base in kind.__mro__)}
            if is_whole:
                before = tuple(name for name, place in attributes.items() if type(place) is Attribute)
                places[Names, key] = Names(item, None, label, before)
            elif origin_of_class(kind) is Origin.LAYERS and (
                is_class or places.keys() >= {*map(id, attributes.values())}
            ):
                places[Names, key] = observed(Count, item, None, f"the attributes of {label}")
            elif names:
                places[Names, key] = Names(item, frozenset(names), label)

    def _visit(self, item: Any, path: Path, label: str) -> None:
        kind, reach = type(item), self.reach
        if kind is str:  # a format names attributes too
            for name in re.findall(r"\w+", " ".join(_FORMAT_FIELD.findall(item))):
                reach.spell(Step("attribute", name), PERHAPS)
        if is_plain(item) and is_native(kind) and kind is not frozenset:
            return
        is_new, base = id(item) not in self.found, native_base(kind)
        self.found[id(item)] = item
        if issubclass(kind, ModuleType):
            self._module(item, path, label)
        elif issubclass(kind, type):
            self._class(item, path, label, is_new)
        elif base in _CONTAINERS:
            self._container(item, base, path, label)
        elif kind is CellType:
            reach.count(Slot, item, _CONTENTS, label, WHOLE)
        elif origin_of_class(kind) is Origin.CORE:
            if kind is Transformed:
                reach.add(item.func, path, label)
            return
        elif kind is FunctionType:
            if not (is_new and self._function(item, label)):
                return
        elif issubclass(kind, (np.ndarray, np.void)):  # a record is a view of its array
            is_read = not (path and path[0] in _LAYOUT)
            reach.count(Elements, item, is_read, label)
            for element in item.flat if is_read and item.dtype.hasobject else ():
                reach.add(element, PERHAPS, label)
        elif issubclass(kind, threading.Condition):  # which queues, events and futures are made of
            natives.refuse(reach, kind, path, label, natives.another_thread(label))
            return
        elif base is not None and base not in _TRANSPARENT and not is_plain(item):
            natives.visit_object(reach, item, base, path, label)
        elif issubclass(kind, logging.Logger):
            natives.visit_logger(reach, item, label)
        elif hasattr(kind, "__dlpack__") and not issubclass(kind, Tensor):
            raise JitError(f"jit cannot see changes to {label}: convert it with dev.tensor() outside")
        if issubclass(kind, (type, ModuleType)):
            return
        if is_new and (not is_native(kind) or kind in (*_TRANSPARENT, FunctionType, partial)):
            self._instance(item, label)
        if base is SimpleNamespace and path in (WHOLE, PERHAPS):  # whose `==` and `repr` are native
            for place in self._attributes[id(item)][1].values():
                reach.offer(place, COMPARED)

    def _offer(self, item: object, label: str) -> dict[Any, Place]:
        """Offer what is in an object's dict under its own name."""
        attributes = dict(dictionary_of(item))
        places: dict[Any, Place] = {key: Attribute(item, key, f"{label}.{key}", one) for key, one in attributes.items()}
        places |= {
            slot.__name__: observed(Slot, item, slot, f"{label}.{slot.__name__}") for slot in slots_of(type(item))
        }
        self._attributes[id(item)] = label, places
        kinds = ["attribute", *["ours"] * _is_ours(item if isinstance(item, type) else type(item))]
        is_our_class = isinstance(item, type) and origin_of_class(item) is Origin.LAYERS
        for key, place in places.items():
            if not (is_our_class and key[0] == "_" != key[1]):  # nobody patches our private methods
                self.reach.offer(place, *(Step(kind, key) for kind in kinds))
        return places

    def _instance(self, item: object, label: str) -> None:
        kind = type(item)
        if not is_native(kind):
            self.reach.count(Query, item, type, f"the class of {label}", NAMED)
        for key, place in self._offer(item, label).items():
            self.reach.offer(place, *_exposing(item))
            if _is_ours(kind) and (place.before is None or callable(place.before) or holds_state(place.before)):
                self.reach.offer(place, Step("parts", id(kind)))  # what our layers look up by computed names
            if (
                type(place.before) is dict
                and origin_of_class(kind) is Origin.LAYERS
                and "_" in (key[0], kind.__name__[0])
            ):
                self._tables.update(id(one) for _, one in walk(place.before) if type(one) is dict)
        if any(origin_of_class(base) is Origin.PURE and base.__module__ not in _BASES for base in kind.__mro__):
            self.expose(item, inherited=False)  # nobody watches which attributes its code reads

    def _class(self, kind: type, path: Path, label: str, is_new: bool) -> None:
        reach, origin = self.reach, origin_of_class(kind)
        if (base := native_base(kind)) is not None:
            natives.visit_class(reach, base, path, label)
        if kind is threading.Condition and path == WHOLE:
            raise JitError(natives.another_thread("a queue, a future or an event"))
        if not is_new or is_native(kind) or (base is not None and not is_pure(native_name(base))):
            return
        for other in (*kind.__mro__[1:], type(kind)):
            reach.add(other, NAMED, other.__name__)
        if origin in _WATCHED:
            reach.count(Slot, kind, vars(type)["__mro__"], f"the bases of {label}")
            subclasses = observed(Query, kind, _subclasses, f"the subclasses of {label}")
            reach.offer(subclasses, Step("attribute", "__subclasses__"))
        for key, member in vars(kind).items() if origin is Origin.CORE else ():
            if (code := _watched_code(member)) is not None:
                reach.offer(Attribute(kind, key, f"{label}.{key}", member), Step("code", id(code)))
        for key, place in self._offer(kind, kind.__name__).items() if origin in (*_WATCHED, Origin.LAYERS) else ():
            if not str(key).startswith(("__", "_abc_")):
                reach.offer(place, *_exposing(kind))
                if (code := _watched_code(place.before)) is not None:  # code that is not watched may call it
                    reach.offer(place, Step("code", id(code)))
            elif type(place.before) is FunctionType:
                reach.offer(place, Step("code", id(place.before.__code__)))
            elif key in _SPECIAL:
                reach.follow(place, WHOLE)

    def _module(self, module: ModuleType, path: Path, label: str) -> None:
        if "__getattr__" in vars(module):
            self.reach.add(vars(module)["__getattr__"], WHOLE, label)
        if type(module) is not ModuleType:
            self.reach.add(type(module), NAMED, label)
        if path and path[0].kind == "attribute":
            self.reach.count(Attribute, module, path[0].key, f"{label}.{path[0].key}", path[1:])
        elif id(module) not in self._attributes:
            for key, place in self._offer(module, label).items():
                self.reach.offer(place, *_exposing(module) * (not key.startswith("__")))
            if module.__name__ == "numpy.random":
                natives.reach_global_generator(self.reach)

    def _function(self, function: FunctionType, label: str) -> bool:
        """Whether it is watched. Of another, only what it wraps matters, as with `grad` or a decorator."""
        code, origin = function.__code__, origin_of_code(function.__code__, function.__globals__)
        cells = zip(code.co_freevars, function.__closure__ or ())
        variables = [observed(Slot, cell, _CONTENTS, name) for name, cell in cells]
        if origin not in _WATCHED:
            for wrapped in (place.before for place in variables if origin is not Origin.ASIDE):
                if callable(wrapped) and type(wrapped) not in (BuiltinFunctionType, natives.CACHED):
                    self.reach.add(wrapped, PERHAPS, label)
            return False
        for name in (*_STARTS_FROM, "__closure__", "__globals__", "__name__"):
            place = observed(Slot, function, vars(FunctionType)[name], f"{label}.{name}")
            starts_from = place.before is not None and name in _STARTS_FROM
            self.reach.offer(place, Step("attribute", name), *[Step("code", id(code))] * starts_from)
        self.namespaces.add(id(function.__globals__))
        self.codes.setdefault(id(code), []).extend(variables)
        if Step("code", id(code)) in self.reach.spelled:
            self.run(code)
        return True

    def _container(self, container: Any, base: Any, path: Path, label: str) -> None:
        reach, kind, step = self.reach, type(container), path[0] if path else Step("")
        if kind is base and path == LENGTH:
            reach.count(Query, container, len, f"the length of {label}")
        elif step.kind == "item" and (kind is dict or (kind in (list, tuple) and type(step.key) is int)):
            reach.count(Item, container, step.key, f"{label}[{step.key!r}]", path[1:])
        elif container is sys.modules:  # installed ones would lead everywhere
            for name, module in list(container.items()):
                if origin_of(name) is Origin.WATCHED and "-packages" not in str(getattr(module, "__spec__", None)):
                    reach.count(Item, container, name, name, PERHAPS)
        else:
            is_fixed = base in (tuple, frozenset) or id(container) in self._tables
            items = contents_of(container, base) if is_fixed else reach.count(Contents, container, base, label)
            keys, values = (items[::2], items[1::2]) if issubclass(base, dict) else (range(len(items)), items)
            for key, value in zip(keys, values):
                if type(value) not in (int, float):
                    reach.add(value, PERHAPS, f"{label}[{key!r}]" if type(key) in (int, str) else f"{label}[...]")
            for key in keys if issubclass(base, dict) else values if base in (set, frozenset) else ():
                self.keyed |= issubclass(type(key), Tensor)
                reach.add(key, NAMED if issubclass(type(key), type) else PERHAPS, label)
            if base is defaultdict:
                reach.count(Slot, container, vars(defaultdict)["default_factory"], f"the factory of {label}", WHOLE)


_BASES = ("abc", "builtins", "typing", "typing_extensions")  # whose classes are bases that read nothing


def _exposing(item: object) -> list[Step]:
    """The names by which code reaches all of an object's own attributes."""
    if isinstance(item, type):
        return [Step("members", id(item)), *[EVERYTHING] * (origin_of_class(item) is Origin.WATCHED)]
    if issubclass(type(item), ModuleType):
        return [Step("own", id(item)), EVERYTHING] * (origin_of(vars(item).get("__name__")) in _WATCHED)
    return [Step("own", id(type(item))), *[EVERYTHING] * (origin_of_class(type(item)) is not Origin.ASIDE)]
