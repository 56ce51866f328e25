"""Pickling what a transform gives. Pickle knows a function only by its name, which may be the original's."""

import copy
import inspect
import sys
from collections.abc import Callable
from functools import partial, reduce, update_wrapper
from types import FunctionType, MethodType
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


def _is_named(function: object) -> bool:
    """Whether its module has it under its own name."""
    module = sys.modules.get(getattr(function, "__module__", ""))
    names = getattr(function, "__qualname__", "").split(".")
    return reduce(lambda owner, name: inspect.getattr_static(owner, name, None), names, module) is function


class Transformed(partial[Any]):
    """Calls `func`, and is pickled as its `recipe`: the transform, and what that was given. No trace goes along."""

    __slots__ = ("recipe",)
    recipe: tuple[Callable[..., Any], tuple[Any, ...]]

    def __reduce__(self) -> Any:
        return vars(self)["__qualname__"] if _is_named(self) else self.recipe

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        """Itself, as for a function; but a copy of an object gets its own transformed method."""
        transform, (original, *settings) = self.recipe
        own = copy.deepcopy(original, memo) if isinstance(original, (MethodType, Transformed)) else original
        return self if own is original else transform(own, *settings)

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self if instance is None or type(self.func) is MethodType else MethodType(self, instance)

    def __set_name__(self, owner: type, name: str) -> None:
        setattr(owner, name, self.func)  # a method like any other, for those who wrap a class's methods

    def __repr__(self) -> str:
        return repr(self.func)


def picklable(function: F, transform: Callable[..., Any], original: Any, *settings: Any) -> F:
    """`function`, which is what `transform(original, *settings)` has made, in a form that can be pickled."""
    if type(original) is FunctionType and not _is_named(original):  # it is being decorated, and so takes that name
        return function
    made = Transformed(function)
    update_wrapper(made, original, updated=())
    made.recipe = transform, (original, *settings)
    return made  # type: ignore[return-value]


def unwrapped(function: Any) -> Any:
    """The function behind what `picklable` gave, and anything else as it is."""
    return function.func if type(function) is Transformed else function
