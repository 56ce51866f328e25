"""`@operation`: one declaration gives a function its place in the API, its dtype check and its static type."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeAlias

from typing_extensions import TypeVar

from .. import dtypes
from ..dtypes import Dtype, DtypeError
from ..primitives.quiet import Guard, quiet
from .device import Device
from .operands import tensor_shape
from .scripts import scripted
from .tensor import AnyTensor, Tensor

Body = TypeVar("Body", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)

# The result's dtype: that of the operands, their real or complex counterpart, that named by the `dtype`
# argument, or always the same one.
ResultDtype: TypeAlias = Literal["same", "real", "complex", "argument"] | type[Dtype]
# Where users find it. A plain "function" is exported by the module that defines it, or by `shapetensor`.
Exposure: TypeAlias = Literal["method", "function", "both", "property", "constructor"]
# The result's tape is that of the operands "joined", or always "owned"; or an operand's tape is "needed".
Taping: TypeAlias = Literal["joined", "owned", "needed"]

# In an operation's annotations, tensors that do not share the dtype of the other operands.
Mask: TypeAlias = Annotated[AnyTensor, "mask"]  # bool_
Indices: TypeAlias = Annotated[AnyTensor, "indices"]  # any integers, and i64 as a result
AnyDtype: TypeAlias = Annotated[AnyTensor, "any dtype"]
Target: TypeAlias = Annotated[AnyTensor, "target"]  # an operand if it has the first one's rank, or else indices
Template: TypeAlias = Annotated[AnyTensor, "template"]  # only its shape is used
Reals: TypeAlias = Annotated[AnyTensor, "reals"]  # a result in the operands' real counterpart
Data: TypeAlias = Annotated[Any, "data"]  # a number, an array, or nested lists

# A layer's last type parameter, in which the plugin keeps the constructor's arguments that its rule reads.
Settings = TypeVar("Settings", default=Any)


@dataclass(frozen=True)
class Operation:
    """What the stub generator and the mypy plugin know of an operation."""

    name: str
    function: Callable[..., Any]
    rule: Callable[..., Any]
    accepts: type[Dtype]
    dtype: ResultDtype
    taped: bool
    tape: Taping
    exposure: Exposure


OPERATIONS: list[Operation] = []
LAYER_RULES: dict[type, Callable[..., Any]] = {}
COMBINATOR_FLOWS: dict[type, Callable[..., Any]] = {}


def operation(
    rule: Callable[..., Any],
    *,
    accepts: type[Dtype] = Dtype,
    dtype: ResultDtype = "same",
    taped: bool = True,
    tape: Taping = "joined",
    exposure: Exposure = "method",
    name: str | None = None,
    script: bool = True,
    computes: bool = True,
) -> Callable[[Body], Body]:
    """Declare a public operation, whose body must get its result's shape from `rule`.

    `accepts` is the family of dtypes that the first tensor argument may have, or that a constructor makes.
    Without `taped` the result has no tape, whatever the operands have. A trailing underscore is dropped from
    the function's name. Small tensors take the body as a `script`, which does not pay if it is a single step.
    One that `computes` nothing, and takes any dtype, needs no wrapper at all.
    """
    allowed = dtypes.family(accepts)

    def declare(body: Any) -> Any:
        public = name or (body.__name__ if body.__name__.startswith("__") else body.__name__.rstrip("_"))

        def check(*arguments: Any) -> None:
            for argument in arguments:
                if isinstance(argument, Tensor):
                    if argument.dtype.numpy not in allowed:
                        raise DtypeError(dtypes.wrong_family(public.strip("_"), argument.dtype, accepts))
                    return
            if arguments and (exposure == "both" or len(arguments) == body.__code__.co_argcount == 1):
                tensor_shape(public, arguments[0])

        is_constructor = exposure == "constructor"
        guard = None if accepts is Dtype or is_constructor else Guard(Tensor, allowed, check)
        wrap = scripted if script and not is_constructor else quiet
        function = wrap(body, guard) if computes else body
        function.__name__ = function.__qualname__ = public
        OPERATIONS.append(Operation(public, function, rule, accepts, dtype, taped, tape, exposure))
        if exposure == "constructor":
            setattr(Device, public, function)
        elif exposure != "function":
            setattr(Tensor, public, property(function) if exposure == "property" else function)
        return function

    return declare


def layer(rule: Callable[..., Any]) -> Callable[[Class], Class]:
    """Declare the shape rule of a module's `forward`, for the class and its subclasses.

    The rule's parameters are named after those of `forward` or of the constructor, or after a class attribute.
    """
    return _registering(LAYER_RULES, rule)


def combinator(flow: Callable[..., Any]) -> Callable[[Class], Class]:
    """Declare a module whose type arguments are its layers, and whose `forward` is `flow(layers, x)`.

    The plugin runs `flow` on types, so it may only call the layers, add or multiply results, and handle tuples.
    """
    return _registering(COMBINATOR_FLOWS, flow)


def at_layer(position: object, container: str, message: object) -> str:
    """The message for a mistake inside a combinator."""
    return f"layer {position} of {container}: {message}"


def _registering(registry: dict[type, Callable[..., Any]], function: Callable[..., Any]) -> Callable[[Class], Class]:
    def register(cls: Class) -> Class:
        registry[cls] = function
        return cls

    return register
