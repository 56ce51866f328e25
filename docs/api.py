"""Write api.md, beside this file, from the docstrings of the public names."""

import inspect
from collections.abc import Iterator
from pathlib import Path
from types import MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

import shapetensor as st
from shapetensor.tensor.declaration import OPERATIONS

PAGE = Path(__file__).with_suffix(".md")
INTRODUCTION = """\
# API reference

`make api` writes this page from the docstrings. `help(st.grad)` shows a docstring with its examples, and your
editor shows the types. `st` is `shapetensor`, `x` a tensor and `dev` a device. The type aliases `L`, `Rank0` to
`Rank6`, `Shape` and `Size` are explained in [Tensors](tensors.md).
"""
MODULES = [st, st.tree, st.linalg, st.fft, st.special, st.nn, st.nn.init, st.optim, st.data, st.distributed, st.debug]
# Classes that have a section of their own, and what an instance is called there.
SECTIONS = {st.Tensor: "x", st.Device: "dev"}
# Methods through which the library's layers call each other.
INTERNAL = {"backend", "download", "place", "read", "recorded", "require_same"}
ALSO_FUNCTIONS = {declared.name for declared in OPERATIONS if declared.exposure == "both"}


class Entry(NamedTuple):
    """A public name with its parameters, and its docstring without the examples."""

    call: str
    text: str


def _entry(name: str, item: Any, skipped: int = 0) -> Entry:
    docstring = vars(item).get("__doc__") if isinstance(item, type) else inspect.getdoc(item)
    made = isinstance(item, type) and inspect.isfunction(item.__init__) and item is not st.Tensor  # type: ignore[misc]
    if inspect.isfunction(item) or (made and not getattr(item, "_is_protocol", False)):
        parameters = list(inspect.signature(item).parameters.values())[skipped:]
        name += str(inspect.Signature([one.replace(annotation=one.empty) for one in parameters]))
    return Entry(name, " ".join((docstring or "").partition(">>>")[0].split()))


def _public(module: ModuleType) -> dict[str, Any]:
    """Its classes, functions and objects, without submodules and type aliases."""
    names = getattr(module, "__all__", None) or [name for name in vars(module) if not name.startswith("_")]
    items = {name: getattr(module, name) for name in sorted(names, key=lambda name: (name.lower(), name))}
    return {name: item for name, item in items.items() if _is_ours(item)}


def _is_ours(item: object) -> bool:
    owner = item if isinstance(item, type) or inspect.isfunction(item) else type(item)
    return owner.__module__.startswith(st.__name__)


def _members(prefix: str, kind: type) -> Iterator[Entry]:
    """Its methods and properties, but for those that a public base class lists. A layer's own text covers `forward`."""
    public = [item for module in MODULES for item in _public(module).values() if isinstance(item, type)]
    listed = {name for base in kind.__mro__[1:] if base in public for name in dir(base)}
    for name in sorted(set(dir(kind)) - listed - INTERNAL):
        member = inspect.getattr_static(kind, name)
        if name.startswith("_") or isinstance(member, MemberDescriptorType):
            continue
        if isinstance(member, property) or inspect.isfunction(member):
            entry = _entry(f"{prefix}.{name}", member, skipped=1)
            if kind is st.Tensor and name in ALSO_FUNCTIONS:
                entry = entry._replace(text=entry.text and f"{entry.text} Also `st.{name}`.")
            if entry.text or name != "forward":
                yield entry


def sections() -> dict[str, list[Entry]]:
    """Every public name, under its heading."""
    found = {kind.__name__: list(_members(prefix, kind)) for kind, prefix in SECTIONS.items()}
    for module in MODULES:
        entries = found[module.__name__] = []
        for name, item in _public(module).items():
            if module is not st or name not in ALSO_FUNCTIONS:
                entries.append(_entry(name, item))
            if isinstance(item, type) and item not in SECTIONS:
                entries += _members(name, item)
    return found


def page() -> str:
    """The text of api.md."""
    lines = [INTRODUCTION]
    for heading, entries in sections().items():
        lines += [f"## {heading}\n", *(f"- `{call}`: {_escaped(text)}" for call, text in entries), ""]
    return "\n".join(lines)


def _escaped(text: str) -> str:
    """Outside code spans, `*` is multiplication and not emphasis."""
    return "`".join(part if index % 2 else part.replace("*", r"\*") for index, part in enumerate(text.split("`")))


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
