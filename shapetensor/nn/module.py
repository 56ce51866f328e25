"""The base of all layers and models, and the rule for when a call of one is recorded."""

from collections.abc import Callable, Sequence
from functools import partial, wraps
from types import FunctionType
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Protocol, Self, TypeVar
from weakref import WeakSet

from ..dtypes import Float
from ..graph.tracer import CONTEXT
from ..primitives.observers import OBSERVERS, observed
from ..primitives.values import TAPED, TRAINING, Tracked
from ..shapes.sizes import show
from ..tensor.containers import Holder, flatten, outside_holders, walk
from ..tensor.device import Device
from ..tensor.state import Buffer, Cell, Param
from ..tensor.tensor import Tensor
from ..tensor.tracebacks import leaving, shorten
from .parameters import cells_in, convert_cells, copy_cells, move_cells

Forward = TypeVar("Forward", covariant=True)


class _HasForward(Protocol[Forward]):
    @property
    def forward(self) -> Forward: ...


if TYPE_CHECKING:
    MYPY = False  # true to mypy alone
    Owner = TypeVar("Owner", covariant=True)
    Parameters = ParamSpec("Parameters")

    class _Call(Generic[Owner]):
        """To a checker, a module's `forward`: whole, where a ParamSpec would lose its type variables."""

        def __get__(self, module: _HasForward[Forward], owner: object = ..., /) -> Forward: ...

        # For signature help, pyright looks here and not at `__get__`.
        def __call__(
            self: "_Call[_HasForward[Callable[Parameters, Forward]]]",
            *arguments: Parameters.args,
            **options: Parameters.kwargs,
        ) -> Forward: ...


def _flags_among(arguments: Sequence[object]) -> int:
    """The union of the flags of the tensors in these arguments and in their containers."""
    flags = 0
    for argument in arguments:
        if type(argument) is Tensor or (isinstance(argument, Tensor) and not isinstance(argument, Cell)):
            if type(value := argument._value) is Tracked:
                flags |= value.flags
        elif argument is not None and outside_holders(argument):
            flags |= _flags_among(
                [part.item for part in flatten(argument, outside_holders) if isinstance(part.item, Tensor)]
            )
    return flags


_RECORDING_METHODS: WeakSet[Callable[..., Any]] = WeakSet()


def _observed_call(method: Callable[..., Any], module: "Module", /, *arguments: Any, **options: Any) -> Any:
    return observed("layer", partial(method, module, *arguments, **options), module, method.__name__)


def _recording(method: Callable[..., Any]) -> Callable[..., Any]:
    """The method, recording everything that it does when it is given a traced tensor. Its errors name their layer."""

    @wraps(method)
    def call(self: "Module", /, *arguments: Any, **options: Any) -> Any:
        context, run = CONTEXT, partial(_observed_call, method) if OBSERVERS else method
        try:
            if context.training:
                return run(self, *arguments, **options)
            flags = _flags_among((*arguments, *options.values()) if options else arguments)
            if not flags & TAPED:
                return run(self, *arguments, **options)
            outer = context.recording
            try:
                context.recording, context.training = True, bool(flags & TRAINING)
                return run(self, *arguments, **options)
            finally:
                context.recording, context.training = outer, False
        except Exception as error:
            leaving(error, self)
            raise

    _RECORDING_METHODS.add(call)
    return call


class Module(Holder):
    """A layer or a model: a plain class, whose parameters and submodules are found in its attributes.

    Calling it calls `forward`. When a method is given a traced tensor, all that it does is recorded.

    >>> class Scale(nn.Module):
    ...     def __init__(self):
    ...         self.log_gain = nn.Param(dev.zeros((2,)))
    ...     def forward(self, x):
    ...         return x * self.log_gain.exp()
    >>> scale = Scale()
    >>> scale(dev.tensor([3.0, 4.0]).trace()).sum().backward().get(scale.log_gain).tolist()
    [3.0, 4.0]
    """

    _frozen = False
    _wide_buffers: tuple[str, ...] = ()  # the attributes that are never in half precision

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        attributes = {name: value for base in reversed(cls.__mro__) for name, value in vars(base).items()}
        for name, method in attributes.items():
            if not isinstance(method, FunctionType) or method is vars(Module).get(name):
                continue
            is_internal = name.endswith("__") or (name[0] == "_" and method.__module__.startswith("shapetensor."))
            if (name == "__call__" or not is_internal) and method not in _RECORDING_METHODS:
                setattr(cls, name, _recording(method))

    if TYPE_CHECKING:
        if MYPY:  # it would solve a descriptor's type for what is expected of the call

            @property
            def __call__(self: _HasForward[Forward]) -> Forward: ...

        else:
            __call__: _Call[Self]

        def forward(self, *arguments: Any, **options: Any) -> Any: ...  # so that a plain `Module` can be called

    else:

        def __call__(self, /, *arguments, **options):
            try:
                return self.forward(*arguments, **options)
            except Exception as error:
                shorten(error)
                raise

    @property
    def training(self) -> bool:
        """Whether the call in progress was given training data, and this module is not frozen."""
        return CONTEXT.training and not self._frozen

    def parameters(self) -> dict[str, Param[Any, Any, Any]]:
        """Every parameter by its dotted path. One that is shared comes once, under its first path."""
        return cells_in(self, Param)

    def buffers(self) -> dict[str, Buffer[Any, Any, Any]]:
        """Every buffer by its dotted path."""
        return cells_in(self, Buffer)

    def modules(self) -> dict[str, "Module"]:
        """This module, under "", and every one inside it by its dotted path."""
        return cells_in(self, Module)

    def freeze(self) -> Self:
        """Make all parameters constants, and pin dropout and batch norm to inference. Gradients still pass."""
        return self._set_frozen(True)

    def unfreeze(self) -> Self:
        """Undo `freeze`."""
        return self._set_frozen(False)

    def _set_frozen(self, frozen: bool) -> Self:
        for _, item in walk(self):
            if isinstance(item, Module):
                item._frozen = frozen
            elif isinstance(item, Param):
                item.frozen = frozen
        return self

    def reset_parameters(self) -> None:
        """Initialise every layer again. A module with parameters of its own extends this to cover them."""
        for _, member in _members(self):
            if isinstance(member, Module):
                member.reset_parameters()

    def copy_from(self, source: Self) -> None:
        """Take the values of another module's parameters and buffers: all of them, or none if one does not fit."""
        copy_cells(self, source)

    def to_device(self, device: Device) -> Self:
        """Move the parameters and buffers, which keep their identity, and return this module."""
        move_cells(cells_in(self, Cell).values(), device)
        return self

    def to_dtype(self, dtype: type[Float]) -> Any:
        """Convert the float parameters and buffers, which keep their identity, and return this module.

        Running statistics stay at least `f32`. Make the optimizer afterwards. Only the plugin knows the result's type.
        """
        wide = [vars(module)[name] for module in self.modules().values() for name in module._wide_buffers]
        convert_cells(cells_in(self, Cell).values(), dtype, wide)
        return self

    def __repr__(self) -> str:
        return "\n".join(_describe(self, ()))


def _members(module: Module) -> list[tuple[str, Module | Cell]]:
    """The cells and submodules that a module holds itself, also inside its lists and dicts."""
    parts = flatten(vars(module), outside_holders, once=lambda item: not isinstance(item, (Module, Cell)))
    return [(part.path, part.item) for part in parts if isinstance(part.item, (Module, Cell))]


def _describe(module: Module, ancestors: tuple[int, ...]) -> list[str]:
    """A line for the module, and indented ones for its submodules."""
    members = _members(module)
    details = [
        f"{name}={value!r}"
        for name, value in vars(module).items()
        if not name.startswith("_") and isinstance(value, (int, float, str, tuple)) and not cells_in(value, Cell)
    ]
    details += [f"{path}: {cell.dtype}{show(cell.shape)}" for path, cell in members if isinstance(cell, Param)]
    count = sum(parameter.size for parameter in module.parameters().values())
    notes = [f"{count:,} parameter{'s' * (count != 1)}"] * bool(count) + ["frozen"] * module._frozen
    lines = [f"{type(module).__name__}({', '.join(details)})" + (f"  # {', '.join(notes)}" if notes else "")]
    ancestors = (*ancestors, id(module))
    for path, member in members:
        if isinstance(member, Module) and id(member) not in ancestors:
            first, *rest = _describe(member, ancestors)
            lines += [f"  {path}: {first}", *(f"  {line}" for line in rest)]
    return lines
