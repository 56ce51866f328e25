"""What `jit` takes on trust. All other Python code is watched, and all other native code is refused."""

import os
import sys
import threading
from enum import Enum, auto
from functools import lru_cache
from types import BuiltinMethodType, CodeType, FunctionType, MethodDescriptorType, ModuleType, WrapperDescriptorType
from typing import Any, Generic

from ...publication import home_of

# Python code that gives the same result for the same arguments, unless it spells one of `READING`.
_PURE = {"abc", "builtins", "ml_dtypes", "numpy", "re", "scipy", "typing", "typing_extensions"}
# Python code whose work, with all that it calls, is no part of a result.
_ASIDE = (
    *("logging", "absl.logging", "loguru", "structlog", "warnings", "_py_warnings", "bdb", "pdb"),
    *("_frozen_importlib", "_frozen_importlib_external", "importlib._bootstrap", "importlib._bootstrap_external"),
    *("shapetensor.compiler", "shapetensor.devices.cpu", "shapetensor.devices.cuda"),
    "shapetensor.transforms.tracing.changes",
)
# The same, of libraries whose other code may hand on users' values.
_ASIDE_FUNCTIONS = {
    "dataclasses._process_class",
    "shapetensor.tensor.compounds._origin",  # it searches the whole model, only for a node's label
    *("click.termui.secho", "click.utils.echo", "tqdm.std.tqdm.write"),
    *("rich.print", "rich.console.Console.log", "rich.console.Console.print"),
}
_LAYERS = ("shapetensor.nn", "shapetensor.optim", "shapetensor.data")

# Native code that reads only the values that it is given. A leading underscore is not part of a name.
_PURE_NATIVE = {
    *_PURE,
    *("binascii", "bisect", "blake2", "cmath", "codecs", "collections", "contextvars", "datetime", "decimal"),
    *("functools", "hashlib", "heapq", "itertools", "json", "math", "md5", "operator", "sha1", "sha2", "sha3"),
    *("sre", "statistics", "string", "struct", "types", "unicodedata", "warnings", "weakref", "zlib"),
    *("io.BytesIO", "io.StringIO"),
    *("os.fspath", "posix.fspath", "posix.path_normpath", "posix.path_splitroot_ex", "time.sleep"),
    *("nt.fspath", "nt.path_normpath", "nt.path_splitroot", "nt.path_splitroot_ex", "winapi.LCMapStringEx"),
    *("sys.exc_info", "sys.exception", "sys.intern", "sys.getframe", "sys.getframemodulename", "sys.getrecursionlimit"),
    *("thread.RLock", "thread.allocate_lock", "thread.local", "thread.lock"),
    "random.Random",  # once it is given a seed
}
# The exceptions: by these names, code that is otherwise pure reads a file or a clock.
READING = frozenset({"fromfile", "open"})
CHANGING = READING | {"__import__", "datetime64", "getcontext", "input", "now", "today", "utcnow"}
# Native code that is pure too, but reads attributes that no code spells.
_REFLECTIVE = {
    *("builtins.delattr", "builtins.dir", "builtins.getattr", "builtins.hasattr", "builtins.setattr", "builtins.vars"),
    *("operator.attrgetter", "operator.methodcaller", "pickle", "pydantic_core"),
    *("builtins.__delattr__", "builtins.__getattribute__", "builtins.__setattr__"),
}
# Native functions that take nothing and cost little, so that each call asks them again.
QUERIES = (os.cpu_count, os.getcwd, os.getpid, threading.get_ident)

# Homebrew's prefixes are links, by which modules' files do not go.
_PYTHONS_FOLDERS = (sys.base_prefix, sys.base_exec_prefix, os.path.dirname(threading.__file__))
_OWNERS = {BuiltinMethodType: "__self__", MethodDescriptorType: "__objclass__", WrapperDescriptorType: "__objclass__"}
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8  # among the flags of a class


class Origin(Enum):
    """Whose Python code or class something is."""

    WATCHED = auto()
    STANDARD = auto()  # Python's own, which is watched unless it works for code that is not
    LAYERS = auto()  # ours, and reads settings from objects that users can change
    CORE = auto()  # ours, and reads only what it is given
    PURE = auto()
    ASIDE = auto()


@lru_cache(maxsize=4096)
def origin_of(module: object) -> Origin:
    """The origin of what is defined in the module of this name."""
    inside, package = f"{module}.", str(module).partition(".")[0]
    if package == "shapetensor" or package in _PURE:
        origin = Origin.PURE if package in _PURE else Origin.CORE
    else:
        origin = Origin.STANDARD if package in sys.stdlib_module_names else Origin.WATCHED
    # A user's `logging.py` or `profile.py` can take a standard module's name.
    file = getattr(sys.modules.get(package), "__file__", None) or sys.base_prefix
    if package in sys.stdlib_module_names and not file.startswith(_PYTHONS_FOLDERS):
        return Origin.WATCHED
    for names, special in ((_ASIDE, Origin.ASIDE), (_LAYERS, Origin.LAYERS)):
        if inside.startswith(tuple(f"{name}." for name in names)):
            return special
    return origin


def origin_of_code(code: CodeType, namespace: dict[str, Any]) -> Origin:
    """That of a function, given its globals."""
    module = namespace.get("__name__")
    return Origin.ASIDE if f"{module}.{code.co_qualname}" in _ASIDE_FUNCTIONS else origin_of(module)


def only_prints(item: Any) -> bool:
    """Whether this is a function, a module or an object that prints or logs what it is given."""
    if type(item) is FunctionType:
        return origin_of_code(item.__code__, item.__globals__) is Origin.ASIDE
    return (
        item is print or origin_of(item.__name__ if type(item) is ModuleType else type(item).__module__) is Origin.ASIDE
    )


def is_native(kind: type) -> bool:
    """Whether a class itself is written in C, so that its objects may hold more than their attributes."""
    if kind.__flags__ & _IMMUTABLE_TYPE or not kind.__flags__ & _HEAP_TYPE:
        return True
    owners = (getattr(member, _OWNERS[type(member)]) for member in vars(kind).values() if type(member) in _OWNERS)
    return any(owner is kind for owner in owners)


def native_base(kind: type) -> type | None:
    """The class in C that gives objects of this one their layout, if they hold more than their attributes."""
    return next((base for base in kind.__mro__ if is_native(base) and base not in (object, Generic)), None)


def is_hashed_by_value(kind: Any) -> bool:
    """Which by Python's convention holds only of what never changes."""
    return kind.__hash__ not in (None, object.__hash__)


def origin_of_class(kind: type) -> Origin:
    """One that `exec` or `make_dataclass` made names no module of its own."""
    made = kind.__module__ in ("abc", "builtins", "types") and not is_native(kind)
    return Origin.WATCHED if made else origin_of(home_of(kind))


def native_name(item: Any) -> str:
    """A native function's or class's dotted name, or that of an object's class."""
    if not callable(item) or not isinstance(getattr(item, "__name__", None), str):
        item = type(item)
    owner = getattr(item, "__objclass__", getattr(item, "__self__", item))
    home = getattr(item, "__module__", None) or (owner if isinstance(owner, type) else type(owner)).__module__
    home = home if isinstance(home, str) else "unknown"  # a class may have a field of that name for its objects
    return ".".join(part if part.endswith("__") else part.lstrip("_") for part in [*home.split("."), item.__name__])


def is_reflective(name: str) -> bool:
    """Whether the native code of this name reads any attribute of what it is given."""
    return name in _REFLECTIVE or name.partition(".")[0] in _REFLECTIVE


def is_pure(name: str) -> bool:
    """Whether the native code of this name gives the same result for the same arguments."""
    listed = name in _PURE_NATIVE or name.partition(".")[0] in _PURE_NATIVE or is_reflective(name)
    return listed and name.rpartition(".")[2] not in CHANGING
