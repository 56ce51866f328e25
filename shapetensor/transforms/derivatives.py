"""Derivatives of functions: `grad`, `value_and_grad` and `vjp`."""

from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any, Concatenate, Literal, ParamSpec, TypeAlias, TypeVar, TypeVarTuple, overload

from ..dtypes import FLOATS, INEXACT, DtypeError
from ..primitives.elementwise import cast
from ..primitives.quiet import QUIET
from ..primitives.values import Value
from ..shapes.dims import ShapeError
from ..shapes.sizes import difference, show
from ..tensor.containers import children
from ..tensor.tensor import AnyTensor, Scalar, Tensor
from .recording import Recording, as_tensor, leaves_of, like, with_leaves
from .tracing.pickling import picklable

P = ParamSpec("P")
Inputs = TypeVarTuple("Inputs")
First = TypeVar("First")
Result = TypeVar("Result")
Loss: TypeAlias = Tensor[tuple[()], Any, Any, Any] | float
LossT = TypeVar("LossT", bound=Loss)
Positions: TypeAlias = int | tuple[int, ...]


def record(
    name: str, f: Callable[..., Any], wrt: Positions, arguments: Sequence[Any], options: dict[str, Any]
) -> tuple[Recording, Any]:
    """Call `f` with the arguments at `wrt` traced."""
    positions = (wrt,) if isinstance(wrt, int) else tuple(wrt)
    if not all(0 <= position < len(arguments) for position in positions) or len(set(positions)) < len(positions):
        raise TypeError(f"{name} cannot take wrt={wrt} from a call with {len(arguments)} positional arguments")
    chosen = tuple(arguments[position] for position in positions)
    for argument in chosen:
        if isinstance(argument, Tensor) and argument.dtype.numpy not in INEXACT:
            raise DtypeError(f"{name} needs a float or complex tensor, not {argument.dtype}: use to_dtype()")
        if not isinstance(argument, (Tensor, float)) and children(argument) is None:
            raise TypeError(f"{name} needs a tensor, a float or a container of them, not {type(argument).__name__}")
    recording = Recording(chosen[0] if isinstance(wrt, int) else chosen)
    taped = dict(zip(positions, [recording.arguments] if isinstance(wrt, int) else recording.arguments))
    output = recording.call(f, [taped.get(position, one) for position, one in enumerate(arguments)], options)
    recording.finish([as_tensor(leaf)._value for leaf in leaves_of(output)], (arguments, options))
    return recording, output


def released(recording: Recording, output: object) -> Any:
    """A function's result as its caller gets it."""
    return with_leaves(output, [like(leaf, recording.release(as_tensor(leaf)._value)) for leaf in leaves_of(output)])


def _value_and_grad(
    name: str,
    f: Callable[..., Any],
    wrt: Positions,
    arguments: Sequence[Any],
    options: dict[str, Any],
    has_aux: bool = False,
) -> tuple[Any, Any]:
    recording, returned = record(name, f, wrt, arguments, options)
    if has_aux and not (isinstance(returned, tuple) and len(returned) == 2):
        raise TypeError(f"{name} with has_aux needs a function that returns a pair, not {type(returned).__name__}")
    output = returned[0] if has_aux else returned
    if not isinstance(output, (Tensor, float, int)):
        raise TypeError(f"{name} needs a function that returns a scalar, not {type(output).__name__}")
    loss = as_tensor(output)
    if loss.shape:
        raise ShapeError(f"{name} needs a scalar result, not {show(loss.shape)}: reduce it, or use jacobian")
    if loss.dtype.numpy not in FLOATS:
        raise DtypeError(f"{name} needs a real float result, not {loss.dtype}")
    gradients = recording.gradients([(loss._value, loss.dtype.numpy.type(1))])
    recording.close()
    return released(recording, (loss, returned[1]) if has_aux else loss), gradients


@overload
def grad(f: Callable[Concatenate[First, P], LossT]) -> Callable[Concatenate[First, P], First]: ...
@overload
def grad(f: Callable[P, Loss], wrt: Positions) -> Callable[P, Any]: ...
def grad(f: Callable[..., Any], wrt: Positions = 0) -> Callable[..., Any]:
    """The gradient of a scalar function in its first argument, or in those at the positions `wrt`.

    An argument is a tensor, a float, or any nesting of dicts, lists, tuples, dataclasses and modules, and its
    gradient has the same structure. The gradient is recorded if anything that went in was traced.

    >>> st.grad(lambda x: x.square().sum())(dev.tensor([1.0, 2.0])).tolist()
    [2.0, 4.0]
    >>> st.grad(st.grad(lambda x: x**3))(2.0)
    12.0
    """

    @wraps(f, updated=())
    def gradient(*arguments: Any, **options: Any) -> Any:
        return _value_and_grad("grad", f, wrt, arguments, options)[1]

    return picklable(gradient, grad, f, wrt)


@overload
def value_and_grad(
    f: Callable[Concatenate[First, P], LossT],
) -> Callable[Concatenate[First, P], tuple[LossT, First]]: ...
@overload
def value_and_grad(
    f: Callable[Concatenate[First, P], tuple[LossT, Result]], *, has_aux: Literal[True]
) -> Callable[Concatenate[First, P], tuple[tuple[LossT, Result], First]]: ...
@overload
def value_and_grad(
    f: Callable[P, Result], wrt: Positions, *, has_aux: bool = False
) -> Callable[P, tuple[Result, Any]]: ...
def value_and_grad(
    f: Callable[..., Any], wrt: Positions = 0, *, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """Like `grad`, but the function that it gives returns the value too.

    With `has_aux`, `f` returns a pair of the scalar and anything else, and the value is that pair.

    >>> st.value_and_grad(lambda a, b: a * b, wrt=(0, 1))(2.0, 5.0)
    (10.0, (5.0, 2.0))
    """

    @wraps(f, updated=())
    def both(*arguments: Any, **options: Any) -> tuple[Any, Any]:
        return _value_and_grad("value_and_grad", f, wrt, arguments, options, has_aux)

    return picklable(both, partial(value_and_grad, has_aux=has_aux), f, wrt)


def _noun(name: str) -> str:
    return "tangent" if name == "jvp" else "gradient"


def cotangent_for(name: str, primal: AnyTensor | float, given: AnyTensor | float) -> Value:
    """The value of a cotangent that a user gave, if it fits the tensor that it belongs to."""
    primal, given = as_tensor(primal), as_tensor(given)
    if reason := difference(primal.shape, given.shape):
        raise ShapeError(f"{name} got a {_noun(name)} of {show(given.shape)} for {show(primal.shape)}: {reason}")
    if given.dtype is not primal.dtype and Scalar not in (type(given), type(primal)):
        raise DtypeError(f"{name} got a {_noun(name)} of {given.dtype} for {primal.dtype}: convert it with to_dtype()")
    return QUIET.copy().run(cast, given._value, primal.dtype.numpy)


def vjp(f: Callable[[*Inputs], Result], *inputs: *Inputs) -> tuple[Result, Callable[[Result], tuple[*Inputs]]]:
    """`f(*inputs)`, and a function from a cotangent of that result to the gradient of each input.

    >>> y, pullback = st.vjp(st.square, dev.tensor([1.0, 2.0]))
    >>> pullback(dev.tensor([1.0, 10.0]))[0].tolist()
    [2.0, 40.0]
    """
    recording, output = record("vjp", f, tuple(range(len(inputs))), inputs, {})
    outputs = leaves_of(output)
    values = [as_tensor(leaf)._value for leaf in outputs]

    def pullback(cotangent: Any) -> Any:
        given = matching_leaves("vjp", output, cotangent)
        seeds = zip(values, outputs, given)
        return recording.gradients(
            [(value, cotangent_for("vjp", leaf, seed)) for value, leaf, seed in seeds if seed is not None]
        )

    return released(recording, output), pullback


def matching_leaves(name: str, primal: object, given: object) -> list[Any]:
    """For each leaf of `primal`, what stands at the same place in `given`; None there stands for zeros."""
    leaves = leaves_of(primal)
    if given is None or not leaves:
        return [None] * len(leaves)
    if isinstance(primal, (Tensor, float)):
        if not isinstance(given, (Tensor, float, int)):
            raise TypeError(f"{name} needs a tensor or a float as a {_noun(name)}, not {type(given).__name__}")
        return [given]
    if type(given) is type(primal) and not isinstance(primal, (dict, list, tuple)):
        found = leaves_of(given)
        if len(found) == len(leaves):
            return found
    pairs, theirs = children(primal) or [], dict(children(given) or [])
    if {key for key, _ in pairs} != set(theirs):
        raise TypeError(f"{name} needs {_noun(name)}s for {[key for key, _ in pairs]}, but got them for {list(theirs)}")
    return [leaf for key, child in pairs for leaf in matching_leaves(name, child, theirs[key])]
