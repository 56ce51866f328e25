"""Watching a function as it is traced, to tell `Objects` what each line spells before that line runs."""

import abc
import gc
import logging
import operator
import random
import sys
import threading
from collections.abc import Callable, Iterable
from inspect import getattr_static
from types import CodeType, FrameType, MemberDescriptorType
from typing import Any, TypeVar

from ...primitives.values import Node
from ...shapes.varying import Varying, number_in
from ...tensor.containers import Holder, children, walk
from ...tensor.tensor import JitError, Scalar, Tensor
from ...tensor.tracebacks import is_raised_by_us
from . import natives
from .lines import PERHAPS, ROOTS, UNREAD, WHOLE, Inspection, Line, Path, Step, callee_at, lines_of
from .objects import COMPARED, OPTIONAL, Objects
from .places import ABSENT, Item, Query, Slot, dictionary_of
from .sizes import NeedsNumbers, Sizes
from .trust import READING, Origin, only_prints, origin_of, origin_of_code

Result = TypeVar("Result")

MOST_OPERATIONS = 100_000

_UNKNOWN: Any = object()
_ANY = Inspection(None, UNREAD, None, True)
_HASH, _NUMBER = Varying.__hash__.__code__, number_in.__code__
_ASKS_REGISTRY = (abc.ABCMeta.__instancecheck__.__code__, abc.ABCMeta.__subclasscheck__.__code__)
_NEW_NODE = Node.__init__.__code__
# The methods through which Python looks at a float's stand-in, and whether each only makes text of it.
_LOOKS = {
    id(Scalar.__hash__.__code__): False,
    id(vars(Scalar)["__class__"].fget.__code__): False,
    id(Tensor.__repr__.__code__): True,
    id(Tensor.__format__.__code__): True,
}


class _Watching(threading.local):
    watch: "Watch | None" = None  # the one that is following this thread


WATCHING = _Watching()


class Watch:
    """Follows the calls of this thread. Only code that is not trusted is followed line by line.

    `look(value, for_text)` is told of each stand-in for a float whose type, hash, text or identity Python asks for.
    Where it could tell one for a size from the number, the trace `NeedsNumbers`.
    """

    def __init__(self, look: Callable[[Scalar, bool], None], has_floats: bool, sizes: Sizes | None = None) -> None:
        self._sizes = sizes if sizes and sizes.example else None
        self.pinned = ""  # where a varying size was first turned into its number
        self.has_doubts = False  # whether something was raised that a number might not have raised
        self.objects = Objects()
        self.identifies = False  # whether a line told objects apart by identity
        self.interrupted = False  # by a debugger, so that what ran is not known
        self._reach, self._look, self._has_floats = self.objects.reach, look, has_floats
        # Of each code in each namespace: its lines, and of those that have run, whether they depend on variables.
        self._lines: dict[tuple[int, int], tuple[CodeType, dict[int | None, Line], dict[int | None, bool]]] = {}
        self._error: BaseException | None = None

    def run(self, function: Callable[[], Result]) -> Result:
        """Call a function. An error of ours is raised even if the function catches it."""
        ignored: dict[int, CodeType] = {}
        aside: list[FrameType] = []
        operations = 0

        def until_return(frame: FrameType, event: str, result: object) -> Any:
            if event == "return":
                aside.clear()
                if frame.f_code.co_name == "_gcd_import" and _origin_of_caller(frame) is Origin.WATCHED:
                    self._safely(self._import, frame.f_locals["name"])
                elif issubclass(type(result), logging.Logger):
                    self._safely(self._reach.add, result, PERHAPS, "a logger")
            return until_return

        def on_call(frame: FrameType, event: str, _: object) -> Any:
            nonlocal operations
            code = frame.f_code
            if id(code) in ignored or aside:
                return None
            if code is _HASH:
                caller = frame.f_back or frame
                is_ours = origin_of(caller.f_globals.get("__name__")) in _OURS or _origin_of_caller(frame) in _OURS
                return None if is_ours else self._safely(self._tells, [frame.f_locals["self"]])
            if code is _NUMBER:
                if not self.pinned and isinstance(frame.f_locals["size"], Varying):
                    self.pinned = _whereabouts(frame) or " "
                return None
            if code is _NEW_NODE:
                operations += 1
                return self._safely(_refuse_size) if operations > MOST_OPERATIONS else None
            origin = origin_of_code(code, frame.f_globals)
            if origin is Origin.ASIDE:
                aside.append(frame)
                frame.f_trace_lines = False
                return until_return
            if origin is Origin.WATCHED or (origin is Origin.STANDARD and self._is_watched(frame)):
                return self._safely(self._enter, frame)
            if origin is not Origin.STANDARD and self._safely(self._pass, frame, origin):
                ignored[id(code)] = code
            return None

        def watched() -> Result:
            sys.settrace(on_call)
            _canary()
            if id(_canary.__code__) not in ignored:
                raise JitError(
                    "jit cannot watch the function here, as Python reports no calls: call it elsewhere first"
                )
            return function()

        outer, collecting, earlier = sys.gettrace(), gc.isenabled(), WATCHING.watch
        try:
            WATCHING.watch = self
            gc.disable()  # or finalizers that have nothing to do with the function would be taken for part of it
            self._reach.explore()
            return sys.call_tracing(watched, ())  # which has Python report events at a debugger's prompt too
        finally:
            current, WATCHING.watch = sys.gettrace(), earlier
            sys.settrace(outer if current in (on_call, None) else current)
            self.interrupted |= current is not on_call
            if collecting:
                gc.enable()
            if self._error is not None and self._error is not sys.exception():
                raise self._error

    def close(self) -> None:
        """Let go of all that was found, which cycles would otherwise keep alive until the next collection."""
        vars(self.objects).clear()
        vars(self).clear()

    def _safely(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """Work inside a trace function, which Python drops for good if it raises."""
        try:
            found = work(*arguments)
            self._reach.explore()
            return found
        except BaseException as error:
            if type(error) is JitError:
                error.args = (f"{error}{_whereabouts(sys._getframe())}",)
            self._error = self._error or error
            raise

    def _is_watched(self, frame: FrameType) -> bool:
        """Whether standard code draws, is an object's own, or works for watched code."""
        caller = frame.f_back or frame
        if frame.f_code is random.SystemRandom.getrandbits.__code__ and (line := self._line_of(caller)).seeds:
            return any(_value_at(caller, path) is None for path in line.paths)
        if frame.f_globals is vars(random) or id(frame.f_code) in self.objects.codes:
            return True
        return _origin_of_caller(frame) is Origin.WATCHED

    def _pass(self, frame: FrameType, origin: Origin) -> bool:
        """Note a call of trusted code, and say whether its later calls can be ignored."""
        code = frame.f_code
        if code in _ASKS_REGISTRY:
            if _origin_of_caller(frame) is Origin.WATCHED:
                self._reach.count(Query, abc.get_cache_token, operator.call, "the registry of an abstract class")
            return False
        if origin is Origin.PURE:
            if not READING.isdisjoint(code.co_names):
                raise JitError(natives.called_once(f"{code.co_name}, which opens a file,"))
            if str(frame.f_globals["__name__"]).startswith("scipy"):
                natives.reach_global_generator(self._reach)
        elif origin is Origin.LAYERS:
            if Step("code", id(code)) not in self._reach.spelled:
                self.objects.run(code)
                for name in code.co_names:
                    self._reach.spell(Step("ours", name), PERHAPS)
            if ("vars" in code.co_names or "getattr" in code.co_names) and "self" in frame.f_locals:
                self._reach.spell(Step("parts", id(type(frame.f_locals["self"]))), PERHAPS)
                return False
        elif code is children.__code__:
            self.objects.search(frame.f_locals["container"])
            return False
        elif id(code) in _LOOKS:
            stand_in, is_text = frame.f_locals["self"], _LOOKS[id(code)]
            is_theirs = type(stand_in) is Scalar and _origin_of_caller(frame) not in _OURS
            if is_theirs and not (is_text and _is_printed(frame)):
                self._look(stand_in, is_text)
            return False
        else:
            self._reach.spell(Step("code", id(code)))  # as a jitted method's wrapper, it may be a class's member
        return True

    def _enter(self, frame: FrameType) -> Callable[..., Any]:
        """The trace function for a call of watched code."""
        code = frame.f_code
        is_unseeded = code is random.Random.seed.__code__ and frame.f_locals["a"] is None
        if is_unseeded or code is random.SystemRandom.getrandbits.__code__:
            raise JitError(natives.repeated_draws("a generator without a seed"))
        if (key := (id(code), id(frame.f_globals))) not in self._lines:
            self._lines[key] = code, lines_of(code), {}
            self.objects.run(code)
        _, lines, spelled = self._lines[key]
        pending: Line | None = None

        def advance(frame: FrameType, number: int | None) -> None:
            nonlocal pending
            if pending is not None:  # it may have bound variables, or imported, since it began
                self._inspect(frame, pending)
            line = lines.get(number) or Line()
            if number not in spelled:
                self._spell(frame, line)
            spelled[number] = bool(line.inspections or line.imports or self._has_floats)
            if pending := line if spelled[number] else None:
                self._inspect(frame, line)

        def on_event(frame: FrameType, event: str, argument: Any) -> Any:
            if event == "exception":
                self._safely(self._raised, frame, BaseException.with_traceback(*argument[1:]))
            elif event == "return" and type(argument) is Scalar:
                self._safely(self._returned, frame, argument)
            if pending is not None or spelled.get(frame.f_lineno, True):
                self._safely(advance, frame, frame.f_lineno)
            return on_event

        advance(frame, None)
        advance(frame, frame.f_lineno)  # a generator resumes in the middle of a line
        return on_event

    def _spell(self, frame: FrameType, line: Line) -> None:
        for path in line.paths:
            kind, name = path[0]
            if kind == "constant" and type(name) is str:
                self._reach.add(name, WHOLE, "")
            elif kind == "global":
                self._global(frame, line, name, path[1:])
            elif kind in ("attribute", "shared") and (name != "__globals__" or path[1:]):
                self._reach.spell(path[0], path[1:])
                if name == "__annotations__":  # which a class keeps under another name from Python 3.14 on
                    self._reach.spell(Step(kind, "__annotations_cache__"), path[1:])
        if line.compares:
            self._reach.spell(COMPARED, PERHAPS)
        self.identifies |= line.identifies

    def _global(self, frame: FrameType, line: Line, name: str, path: Path) -> None:
        reach, namespace = self._reach, frame.f_globals
        reach.spell(Step("global", name))
        module = sys.modules.get(str(namespace.get("__name__")))
        is_known = id(namespace) in self.objects.namespaces or id(namespace) in self.objects.found
        if is_known or getattr(module, "__dict__", None) is namespace:
            value = reach.count(Item, namespace, name, name, path)
        else:  # made for `exec` during this call
            reach.add(value := namespace.get(name, ABSENT), path, name)
        builtin = reach.count(Item, frame.f_builtins, name, name, path) if value is ABSENT else None
        if builtin is globals:
            reach.count(Query, namespace, len, "the number of globals")
            for other in [other for other in namespace if not other.startswith("__")]:
                reach.count(Item, namespace, other, other, PERHAPS)
        elif (builtin is type or builtin is isinstance) and not path and _ANY not in line.inspections:
            line.inspections.append(_ANY)  # it is handed on, as to `map`

    def _inspect(self, frame: FrameType, line: Line) -> None:
        """What depends on the values of a line's variables."""
        for imported in line.imports:
            package = str(frame.f_globals.get("__package__") or "").split(".")
            relative = [".".join([*package[:depth], imported]).strip(".") for depth in range(1, len(package) + 1)]
            for module in {imported, imported.partition(".")[0], *relative} & sys.modules.keys():
                self._import(module)
        for subject, name, within, is_direct in line.inspections:
            item = _value_at(frame, subject)
            if is_direct and self._sizes:
                self._tells(_sizes_at(frame, line.paths if within is None else within) if item is _UNKNOWN else [item])
            for one in self._values(frame, line.paths if within is None else within) if item is _UNKNOWN else [item]:
                if type(one) is Scalar:
                    self._look(one, False)
            if name and name[0].kind == "fragment" and item is not _UNKNOWN and item is not ABSENT:
                self._reach.spell(OPTIONAL)
                self.objects.expose_some(item, name[0].key)
            elif name != UNREAD and item is not ABSENT:
                self._reflect(item, _value_at(frame, name), inherited=name != WHOLE)
        for path in line.paths if self._has_floats else ():
            for index, step in enumerate(path):
                if index and step.kind == "attribute" and type(one := _value_at(frame, path[:index])) is Scalar:
                    self._look(one, False)

    def _tells(self, items: Iterable[Any]) -> None:
        """Python looks at these in a way that no stand-in for a size can answer."""
        if (found := [one for one in items if issubclass(type(one), Varying)]) and self._sizes:
            raise NeedsNumbers(self._sizes.behind(*found), _whereabouts(sys._getframe()))

    def _import(self, module: str) -> None:
        self._reach.count(Item, sys.modules, module, module, WHOLE)

    def _reflect(self, item: object, name: object, inherited: bool) -> None:
        """Count an attribute that is looked up by a name that the line does not spell as one."""
        self._reach.spell(OPTIONAL)
        if type(name) is str and name != "__dict__":
            self._reach.spell(Step("attribute", name), UNREAD if name == "__globals__" else WHOLE)  # as `inspect` asks
        elif item is _UNKNOWN and name is not ABSENT:
            self._reach.spell(natives.EVERYTHING, PERHAPS)
        elif name is not ABSENT:
            self.objects.expose(item, inherited=inherited)

    def _values(self, frame: FrameType, paths: Iterable[Path]) -> list[Any]:
        """What the paths lead to, with what is in it, if a float's stand-in may be among them."""
        named = [_value_at(frame, path) for path in paths] if self._has_floats else []
        return [one for _, one in walk([one for one in named if not isinstance(one, Holder)])]

    def _raised(self, frame: FrameType, error: BaseException) -> None:
        if self._sizes and not isinstance(error, (AttributeError, KeyError, StopIteration)):
            self.has_doubts |= is_raised_by_us(error)
            if type(error) is TypeError and (
                Varying.__name__ in str(error) or _sizes_at(frame, self._line_of(frame).paths)
            ):
                self.has_doubts = True
        if isinstance(error, JitError):
            self._error = self._error or error
        elif isinstance(error, (AttributeError, TypeError)):  # which the float itself might not have raised
            self._reach.spell(OPTIONAL)
            for one in self._values(frame, self._line_of(frame).paths):
                if type(one) is Scalar:
                    self._look(one, True)

    def _returned(self, frame: FrameType, stand_in: Scalar) -> None:
        caller = frame.f_back or frame
        if any(_value_at(caller, one.subject) is _UNKNOWN for one in self._line_of(caller).inspections):
            self._look(stand_in, False)

    def _line_of(self, frame: FrameType) -> Line:
        """The line that a frame is running, which is empty unless the frame is watched."""
        _, lines, _ = self._lines.get((id(frame.f_code), id(frame.f_globals)), (None, {}, None))
        return lines.get(frame.f_lineno) or Line()


_OURS = (Origin.CORE, Origin.LAYERS)


def _sizes_at(frame: FrameType, paths: Iterable[Path]) -> list[Varying]:
    """The varying sizes in all that the paths pass through, and in the shapes of the tensors there."""
    named = [_value_at(frame, path[:end]) for path in paths for end in range(1, len(path) + 1)]
    inside: list[Any] = [one for _, one in walk([one for one in named if not issubclass(type(one), Holder)])]
    inside += [size for one in inside if issubclass(type(one), Tensor) for size in one.shape]
    return [one for one in inside if issubclass(type(one), Varying)]


def _canary() -> None:
    """A call that the watcher must see."""


def _refuse_size() -> None:
    raise JitError(
        f"the traced graph has more than {MOST_OPERATIONS:,} operations: "
        "jit the body of the loop, and leave the loop in Python"
    )


def _origin_of_caller(frame: FrameType | None) -> Origin:
    """That of the nearest caller that is not Python's own."""
    while frame is not None and (frame := frame.f_back) is not None:
        origin = origin_of(module := frame.f_globals.get("__name__"))
        if origin is not Origin.STANDARD and module != "abc":
            return origin
    return Origin.WATCHED


def _is_printed(frame: FrameType) -> bool:
    """Whether the text that a tensor's method is making goes straight to `print` or a logger, and needs no value."""
    caller = frame.f_back
    if caller is None or frame.f_locals.get("spec"):
        return False
    path = callee_at(caller.f_code, caller.f_lasti)
    return any(only_prints(_value_at(caller, path[:length])) for length in range(1, len(path) + 1))


def _whereabouts(frame: FrameType | None) -> str:
    """The innermost line of the user's that is running."""
    while frame is not None:
        if origin_of(frame.f_globals.get("__name__")) is Origin.WATCHED and "-packages" not in frame.f_code.co_filename:
            return f" (at {frame.f_code.co_filename}:{frame.f_lineno})"
        frame = frame.f_back
    return ""


def _value_at(frame: FrameType, path: Path | None) -> Any:
    """What a path leads to without running any code: `ABSENT` if nothing is there yet, or else `_UNKNOWN`."""
    if not path or path[0].kind not in ROOTS:
        return _UNKNOWN
    (kind, key), *rest = path
    value = key if kind == "constant" else frame.f_locals.get(key, ABSENT)
    if kind == "global" and value is ABSENT:
        value = frame.f_globals.get(key, frame.f_builtins.get(key, ABSENT))
    for kind, key in rest:
        if value is ABSENT or kind not in ("attribute", "item"):
            break
        if kind == "item":
            if type(value) not in (dict, list, tuple) or (type(value) is not dict and type(key) is not int):
                return _UNKNOWN
            value = Item(value, key, "").read()
        elif key == "__class__":
            value = type(value)
        else:
            found = getattr_static(value, key, _UNKNOWN)
            if type(found) is MemberDescriptorType and not isinstance(value, type):
                found = Slot(value, found, "").read()
            elif found is _UNKNOWN or (hasattr(type(found), "__get__") and found is not dictionary_of(value).get(key)):
                return _UNKNOWN
            value = found
    return value
