"""What an operation's annotations say about its parameters and results, and where users find it."""

import inspect
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, NamedTuple, get_args, get_origin, get_type_hints

from .. import fft, linalg, nn, special
from ..dtypes import DtypeError
from ..shapes.dims import ShapeError
from ..tensor import functions
from ..tensor.declaration import OPERATIONS, Operation
from ..tensor.device import Device, DeviceError
from ..tensor.tensor import TapeError, Tensor

# The modules whose stubs are generated, since they export operations as functions.
NAMESPACES: tuple[ModuleType, ...] = (functions, linalg, fft, special, nn)
TENSOR_ROLES = ("operand", "mask", "indices", "target", "any dtype", "template")
MISTAKES = (ShapeError, DtypeError, DeviceError, TapeError)
PACKAGE = Path(__file__).parent.parent
SHADOWS = PACKAGE / "mypy_plugin" / "shadows"


class Parameter(NamedTuple):
    """One parameter. Its role is one of `TENSOR_ROLES`, or data, map, shape, index, dtype, device or value."""

    declared: inspect.Parameter
    annotation: Any
    role: str

    @property
    def name(self) -> str:
        return self.declared.name

    @property
    def required(self) -> bool:
        return self.declared.default is inspect.Parameter.empty


def tensor_role(annotation: Any) -> str | None:
    """The role that an annotation gives a tensor, or None if it is not that of one."""
    if get_origin(annotation) is Annotated:
        return str(get_args(annotation)[1])
    return "operand" if (get_origin(annotation) or annotation) is Tensor else None


def roles_in(annotation: Any) -> Iterator[str]:
    """The role of each tensor in an annotation, at any depth."""
    if role := tensor_role(annotation):
        yield role
    elif get_origin(annotation) is Callable:
        yield "map"
    else:
        for part in get_args(annotation):
            yield from roles_in(part)


@cache
def annotations_of(function: Callable[..., Any]) -> dict[str, Any]:
    """A function's annotations, resolved."""
    return get_type_hints(function, localns={"Device": Device}, include_extras=True)


@cache
def parameters_of(operation: Operation) -> tuple[Parameter, ...]:
    """The parameters, starting with the receiver if it has one."""
    annotations = annotations_of(operation.function)

    def describe(declared: inspect.Parameter) -> Parameter:
        annotation = annotations.get(declared.name, Any)
        by_name = declared.name if declared.name in ("shape", "index", "dtype", "device") else "value"
        return Parameter(declared, annotation, next(roles_in(annotation), by_name))

    return tuple(map(describe, inspect.signature(operation.function).parameters.values()))


def returned_by(operation: Operation) -> Any:
    """The annotation of the result."""
    return annotations_of(operation.function).get("return", Any)


def exposed_as(*exposures: str) -> dict[str, Operation]:
    """The operations that have one of these exposures, by name."""
    return {declared.name: declared for declared in OPERATIONS if declared.exposure in exposures}


def functions_of(namespace: ModuleType) -> dict[str, Operation]:
    """The operations that a module exports, by name."""
    by_identity = {id(declared.function): declared for declared in OPERATIONS}
    return {
        name: by_identity[id(item)]
        for name in exports_of(namespace)
        if id(item := getattr(namespace, name)) in by_identity
    }


def stub_of(module: str) -> Path:
    """Where a module's stub is."""
    path = PACKAGE.joinpath(*module.split(".")[1:])
    return path / "__init__.pyi" if path.is_dir() else path.with_suffix(".pyi")


def shadow_of(module: str) -> Path:
    """The stub that mypy reads in place of a module's own: no overloads, since the plugin computes the results."""
    return SHADOWS / f"{'_'.join(module.split('.')[1:])}.pyi"


def exports_of(namespace: ModuleType) -> list[str]:
    """A module's public names."""
    public = [name for name, item in vars(namespace).items() if name[0] != "_" and not isinstance(item, ModuleType)]
    return sorted(getattr(namespace, "__all__", public))
