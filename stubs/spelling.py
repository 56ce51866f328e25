"""Annotations, dims and imports as the text of a stub."""

import re
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from shapetensor import dtypes
from shapetensor.mypy_plugin.declared import tensor_role
from shapetensor.mypy_plugin.evaluation import Run
from shapetensor.shapes.polynomials import Variable
from shapetensor.shapes.sizes import MAX_RANK, ONE, Dims, name_of
from shapetensor.shapes.symbols import UNKNOWN, static_name, symbol_named

DTYPES = {
    name: item for name, item in vars(dtypes).items() if isinstance(item, type) and issubclass(item, dtypes.Dtype)
}
FAMILIES = [name for name, item in DTYPES.items() if not hasattr(item, "numpy")]

# What the generated stubs share. No tape is called T, which is the name of a property.
SHARED = {
    **{f"A{at}": f'A{at} = TypeVar("A{at}")' for at in range(MAX_RANK)},
    **{f"N{at}": f'N{at} = TypeVar("N{at}", bound=Size, default=Any)' for at in range(MAX_RANK)},
    **{f"Some{name}": f'Some{name} = TypeVar("Some{name}", bound={name})' for name in FAMILIES},
    **{f"New{name}": f'New{name} = TypeVar("New{name}", bound={name})' for name in FAMILIES},
    **{name: f'{name} = TypeVar("{name}", bound=Shape)' for name in ("S", "S2")},
    **{name: f'{name} = TypeVar("{name}", bound=Device)' for name in ("D", "D2")},
    "T1": 'T1 = TypeVar("T1", bound=Tape)',
    **{f"Own{name}": f'Own{name} = TypeVar("Own{name}")' for name in ("Shape", "Dtype", "Device", "Tape")},
    "Family": 'Family = TypeVar("Family", covariant=True)',
    "Bs": 'Bs = TypeVarTuple("Bs")',
    "Whole": "Whole: TypeAlias = int | Dim | integer[Any]",
    "Fractional": "Fractional: TypeAlias = Whole | float | floating[Any]",
    "Numeric": "Numeric: TypeAlias = Fractional | complex | complexfloating[Any, Any]",
    "Plain": "Plain: TypeAlias = Numeric | ndarray[Any, Any] | Sequence[Plain]",
    "Unknown": 'class Unknown:\n    """As a dim, only `Any` matches it."""',
    "UnknownShape": f"UnknownShape: TypeAlias = tuple[{', '.join(['Unknown'] * (MAX_RANK + 1))}]",
    "NoSuchAxis": 'class NoSuchAxis:\n    """The result of a call with an axis that the tensor lacks."""',
    "AmbiguousAxes": 'class AmbiguousAxes:\n    """The result of a reduction that two choices of axes would give."""',
}
SHARED_MODULE = "shapetensor.tensor.variables"
_HOMES = {
    "collections.abc": "Callable Iterator Sequence",
    "types": "EllipsisType",
    "typing": "Any Generic Literal TypeAlias overload",
    "numpy": "complexfloating floating integer ndarray",
    "typing_extensions": "TypeForm TypeVar TypeVarTuple",
    "shapetensor.dtypes": " ".join(DTYPES),
    "shapetensor.shapes.dims": "Dim One Shape Size",
    "shapetensor.tensor.device": "Cpu Device",
    "shapetensor.tensor.gradients": "Gradients",
    "shapetensor.tensor.operations.arrays.indexing": "At",
    "shapetensor.tensor.random": "Generator",
    "shapetensor.tensor.tensor": "AnyTensor NoneTape OwnedTape Tape Tensor",
    SHARED_MODULE: " ".join(SHARED),
}


def imports_for(text: str, module: str) -> str:
    """The imports of the names that a module's text uses."""
    used = set(re.findall(r"\w+", re.sub(r'""".*?"""', "", text, flags=re.DOTALL)))
    wanted = {home: [name for name in names.split() if name in used] for home, names in _HOMES.items()}
    return "".join(
        f"from {home} import {', '.join(names)}\n" for home, names in wanted.items() if names and home != module
    )


def spelled(annotation: Any, tensor: Callable[[str], str] = lambda role: "AnyTensor") -> str:
    """An annotation's text, with `tensor(role)` for each tensor in it."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if role := tensor_role(annotation):
        return "Any" if role == "data" else tensor(role)
    if origin in (Union, UnionType):
        members = [spelled(part, tensor) for part in parts]
        return " | ".join(member for member in members if member != "Literal[0]")
    if origin is Literal:
        return literal(*parts)
    if isinstance(annotation, list):
        return f"[{', '.join(spelled(part, tensor) for part in annotation)}]"
    if origin is not None:
        return f"{origin.__name__}[{', '.join(spelled(part, tensor) for part in parts)}]"
    return {NoneType: "None", ...: "..."}.get(annotation) or str(annotation.__name__)


def literal(*values: Any) -> str:
    """The type of just these values."""
    return f"Literal[{', '.join(map(repr, values))}]"


def tuple_of(items: list[str]) -> str:
    """The type of a tuple of these items."""
    return f"tuple[{', '.join(items) or '()'}]"


def shape_text(pattern: str) -> str:
    """The type of a shape that is written as in `*Bs A0 One`.

    `...` is any axes, a lone `S` or `S2` a whole shape, and `?` any shape.
    """
    return {"?": "Any", "S": "S", "S2": "S2", "UnknownShape": pattern}.get(pattern) or tuple_of(
        ["*tuple[Any, ...]" if dim == "..." else dim for dim in pattern.split()]
    )


def dims_of(pattern: str) -> Dims:
    """The symbols that a rule takes for such a shape."""

    def size(word: str) -> Any:
        if word[0] in "*S.":
            return Run(Variable(word, word))
        return {"Any": UNKNOWN, "Unknown": UNKNOWN, "One": ONE}.get(
            word, symbol_named(static_name(Variable(word), generic=True))
        )

    return tuple(map(size, pattern.split()))


def pattern_of(dims: Dims) -> str:
    """A rule's answer as a pattern. A size that was computed is `Any`, which causes no false errors.

    So is a `One`: beside an `Any`, which matches it, it would pass for the size that it stretches to.
    """
    words = [
        str(size.variable) if isinstance(size, Run) else getattr(name_of(size), "__name__", "Any").replace("One", "Any")
        for size in dims
    ]
    return "?" if len(words) > 1 and {"S", "S2", "..."} & set(words) else " ".join(words)
