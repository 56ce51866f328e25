"""What the file calls the inputs, the outputs, the axes and the weights."""

import inspect
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count
from types import FunctionType, MethodType
from typing import Any

from ..tensor.containers import Holder, walk
from ..tensor.tensor import Tensor


def unique(name: str, taken: Collection[str]) -> str:
    """The name, or failing that the name with a number."""
    return name if name not in taken else next(one for n in count(2) if (one := f"{name}_{n}") not in taken)


def of_arguments(function: Callable[..., Any], given: int) -> list[str]:
    """Those of the first positional parameters."""
    function = getattr(function, "forward", function) if isinstance(function, Holder) else function
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # native code may have no signature
        parameters = []
    names = [one.name for one in parameters if one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)]
    return [*names, *(f"input_{position}" for position in range(len(names), given))][:given]


def of_output(path: str) -> str:
    """A key or a field is a name by itself, and a position is not."""
    return f"output.{path}".rstrip(".") if not path or path[0].isdigit() else path


def _reached(label: str, item: Any, seen: set[int]) -> Iterator[tuple[str, object]]:
    """An object, or if it is a function all that it is bound to, closes over and names."""
    if id(item) in seen:
        return
    seen.add(id(item))
    inside: Mapping[str, object] = {}
    if isinstance(item, MethodType):
        inside = {label: item.__self__, "function": item.__func__}
    elif isinstance(item, partial):
        inside = {**dict(zip(of_arguments(item.func, len(item.args)), item.args)), **item.keywords, label: item.func}
    elif isinstance(item, FunctionType) and not str(item.__globals__.get("__name__")).startswith("shapetensor."):
        variables = inspect.getclosurevars(item)
        inside = {**variables.nonlocals, **variables.globals}
    elif isinstance(item, FunctionType):
        inside = {label: getattr(item, "__wrapped__", None)}
    else:
        yield label, item
    for name, one in inside.items():
        yield from _reached(name, one, seen)


def of_weights(used: Collection[int], roots: Sequence[tuple[str, object]]) -> Iterable[tuple[str, Any]]:
    """The tensors under these labelled roots, by their dotted paths. The label is left out if one module has all
    the cells whose ids are `used`.
    """
    seen: set[int] = set()
    held = [
        (label, root, [(path, item) for path, item in walk(root) if isinstance(item, Tensor)])
        for given in roots
        for label, root in _reached(*given, seen)
    ]
    for _, root, tensors in held:
        if isinstance(root, Holder) and {id(item) for _, item in tensors} >= {*used}:
            return tensors
    return [(f"{label}.{path}".rstrip("."), item) for label, _, tensors in held for path, item in tensors]
