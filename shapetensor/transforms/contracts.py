"""`@checked`: annotations held to at run time."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, wraps
from types import FrameType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, Optional, TypeVar

from typing_extensions import get_annotations, get_type_hints

from ..tensor.tensor import Tensor
from .annotations import DEVICES, Unreadable, unpacked
from .bindings import MISMATCHES, Bindings
from .tracing.pickling import unwrapped

Target = TypeVar("Target", bound=Callable[..., Any])

# An object's attribute for the sizes that its constructor bound: triples of a class, a variable and a size.
_SIZES = "_checked_sizes"
_TYPING = ("types", "typing", "typing_extensions")


def checked(target: Target) -> Target:
    """Hold the tensors of a function, or of a class's methods, to their annotations at each call.

    A name or a type variable has one size in all the arguments and the result. An annotation of tensors that cannot
    be checked is a `TypeError`.

    >>> class Batch(st.Dim): ...
    >>> @st.checked
    ... def first(x: st.Tensor[st.Rank1[Batch]]) -> st.Tensor[st.Rank1[Batch]]:
    ...     return x[:1]
    >>> first(dev.ones((Batch(3),)))
    Traceback (most recent call last):
    shapetensor...ShapeError: first: Batch is 3 in x, but 1 in the result
    """
    scope, target = _local_types(sys._getframe(1)), unwrapped(target)
    if isinstance(target, type):
        scope |= {target.__name__: target, **_type_parameters(target)}
        for name, member in list(vars(target).items()):
            if not name.startswith("__annotate") and (held := _member(member, scope)) is not member:
                setattr(target, name, held)
        return target
    if not isinstance(target, (FunctionType, staticmethod, classmethod, property, cached_property)):
        raise TypeError(f"checked takes a function or a class, not a {type(target).__name__}: decorate its definition")
    return _member(target, scope)  # type: ignore[no-any-return]


def _local_types(frame: FrameType | None) -> dict[str, Any]:
    """What annotations in strings may name in the classes and functions around a definition. No data is kept alive."""
    found: dict[str, Any] = {}
    while frame is not None and frame.f_locals is not frame.f_globals:
        for name, value in frame.f_locals.items():
            if type(value) is int or issubclass(type(value), (type, ModuleType)) or type(value).__module__ in _TYPING:
                found.setdefault(name, value)
        frame = None if frame.f_code.co_flags & inspect.CO_OPTIMIZED else frame.f_back
    return found


def _type_parameters(owner: object) -> dict[str, Any]:
    return {parameter.__name__: parameter for parameter in getattr(owner, "__type_params__", ())}


def _member(member: Any, scope: dict[str, Any]) -> Any:
    """A function or a descriptor of one, checked. Anything else is given back."""
    if isinstance(member, (staticmethod, classmethod)):
        return type(member)(_member(member.__func__, scope))
    if type(member) is property:
        return member.getter(_member(member.fget, scope)).setter(_member(member.fset, scope))
    if type(member) is cached_property:
        member.func = _member(member.func, scope)
    if not isinstance(member, FunctionType) or hasattr(member, "_contract"):
        return member
    contract = _Contract(member, scope)

    @wraps(member)
    def call(*arguments: Any, **options: Any) -> Any:
        bindings = contract.before(arguments, options)
        result = member(*arguments, **options)
        contract.after(bindings, result, arguments[0] if arguments else None)
        return result

    call._contract = contract  # type: ignore[attr-defined]
    return call


class _Contract:
    """A function's annotations. They are read at the first call, when all that they name is defined."""

    def __init__(self, function: FunctionType, scope: dict[str, Any]) -> None:
        self._function, self._scope = function, scope | _type_parameters(function)
        self._name = function.__qualname__.rpartition("<locals>.")[2]
        self._read: tuple[inspect.Signature, dict[str, Any]] | None = None

    def before(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> Bindings:
        """Match the arguments, under the sizes that their object was built with."""
        owner = self._owner(arguments[0]) if arguments else None
        known = {}
        if owner and self._function.__name__ != "__init__":
            variables = {variable.__name__: variable for variable in getattr(owner, "__parameters__", ())}
            sizes = getattr(arguments[0], "__dict__", {}).get(_SIZES, ())
            known = {
                variables[name]: (size, "the constructor") for key, name, size in sizes if key == owner.__qualname__
            }
        bindings = Bindings(known)
        with self._reporting():
            signature, hints = self._read = self._read or self._annotations(owner)
            given = signature.bind(*arguments, **options).arguments
            for name, parameter in signature.parameters.items():
                if name in given or issubclass(type(parameter.default), (int, Tensor)):
                    bindings.match(hints[name], given.get(name, parameter.default), name)
            bindings.settle(last=False)
        return bindings

    def after(self, bindings: Bindings, result: Any, receiver: Any) -> None:
        """Match the result. That of a constructor is its object, whose attributes the class may annotate."""
        assert self._read is not None
        bindings.is_result = True
        owner = self._owner(receiver) if self._function.__name__ == "__init__" else None
        with self._reporting():
            bindings.match(self._read[1]["return"], result, "the result")
            for name, annotation in self._resolved(owner, owner).items() if owner else ():
                if hasattr(receiver, name):
                    bindings.match(annotation, getattr(receiver, name), f"self.{name}")
            bindings.settle(last=True)
        # Dtypes and devices are left out, since a module changes them in place.
        sizes = [
            (owner.__qualname__, variable.__name__, bindings.known[variable][0])
            for variable in getattr(owner, "__parameters__", ())
            if owner and variable in bindings.known and not isinstance(bindings.known[variable][0], type)
        ]
        if sizes and hasattr(receiver, "__dict__"):
            vars(receiver)[_SIZES] = (*vars(receiver).get(_SIZES, ()), *sizes)

    def _owner(self, receiver: object) -> type | None:
        """The class that defines this method, if that is what it is."""
        home = self._function.__module__, self._function.__qualname__.rpartition(".")[0]
        kinds = reversed(type(receiver).__mro__)  # `jit` gives a module a subclass of the same name
        return next((kind for kind in kinds if (kind.__module__, kind.__qualname__) == home), None)

    def _annotations(self, owner: type | None) -> tuple[inspect.Signature, dict[str, Any]]:
        hints = self._resolved(self._function, owner)
        signature = inspect.signature(self._function)
        whole = {name: _whole(hints.get(name, Any), parameter) for name, parameter in signature.parameters.items()}
        return signature, {"return": hints.get("return", Any), **whole}

    def _resolved(self, annotated: Any, owner: type | None) -> dict[str, Any]:
        scope: Mapping[str, Any] = self._scope | ({owner.__name__: owner, **_type_parameters(owner)} if owner else {})
        module = getattr(inspect.unwrap(self._function), "__globals__", {})
        try:
            written = SimpleNamespace(__annotations__=get_annotations(annotated))
            return get_type_hints(written, DEVICES | module, scope)
        except (NameError, AttributeError, SyntaxError) as error:
            raise Unreadable(f"in its annotations, {error}") from None

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except Unreadable as reason:
            raise TypeError(f"cannot check {self._name}: {reason}") from None
        except MISMATCHES as mismatch:
            mismatch.args = (f"{self._name}: {mismatch}",)
            raise


def _whole(annotation: Any, parameter: inspect.Parameter) -> Any:
    """The annotation of all that a parameter receives."""
    if parameter.kind is parameter.VAR_POSITIONAL:
        return tuple[annotation, ...] if unpacked(annotation) is None else tuple[annotation]
    if parameter.kind is parameter.VAR_KEYWORD:
        return unpacked(annotation) or dict[str, annotation]
    return Optional[annotation] if parameter.default is None else annotation  # noqa: UP045
