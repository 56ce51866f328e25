"""`callback`: a call of Python on NumPy arrays, from code that may be compiled."""

import gc
from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any, NamedTuple, NoReturn, TypeVar, cast

import numpy as np

from ..batching.batch import Step, batches
from ..devices.evaluation import settle_all
from ..dtypes import INEXACT, DtypeError, from_numpy, i64
from ..graph.answers import CALLBACK, REPEATING
from ..graph.tracer import CONTEXT, TURNS, JitError
from ..primitives.layout import reshape
from ..primitives.observers import as_transform
from ..primitives.primitive import Inferred, Kind, Primitive
from ..primitives.values import Array, Node, NumpyDtype, Sizes, is_symbolic, without_gradient
from ..shapes.dims import ShapeError
from ..shapes.sizes import show
from ..tensor.containers import walk
from ..tensor.device import Cpu
from ..tensor.operands import values_of
from ..tensor.state import Buffer
from ..tensor.tensor import Scalar, TapeError, Tensor
from .recording import as_tensor, leaf_parts, leaves_of, like as as_leaf, with_leaves

Result = TypeVar("Result")

# State that each callback in a graph takes and passes on, so that none is dropped, merged or run out of turn.
TURN: Buffer[Any, Any, Any] = Buffer(Cpu().zeros((), dtype=i64))
TURNS.add(id(TURN))
_BLANK = Cpu().zeros(())
# The kinds of NumPy array that a result of each kind takes, besides the floats'. `bf16` is of the kind "V".
_KINDS = {"b": "b", "i": "biu", "u": "biu", "c": "biufVc"}


class _Expected(NamedTuple):
    """One result for one element: what it is called in a message, its shape and its dtype."""

    label: str
    shape: Sizes
    dtype: NumpyDtype


def _run(
    turn: Array, active: Array, *arrays: Array, function: Callable[..., Sequence[Array]], results: Sequence[_Expected]
) -> tuple[Array, ...]:
    """Call the function for each element that is `active`. That and every array have the axes of a batch first."""
    found = [np.zeros((*active.shape, *one.shape), one.dtype) for one in results]
    for index in np.ndindex(active.shape):
        if active[index] and turn[index] == REPEATING:
            if results:
                raise TapeError(
                    "this derivative would call a callback again, which might give another answer. A while_loop "
                    "does not keep the answers: use scan, or a Python loop"
                )
        elif active[index]:
            for stack, array in zip(found, function(results, *[np.array(array[index]) for array in arrays])):
                stack[index] = array
    return np.array(turn), *found


def _infer(turn: Node, active: Node, *_: Node, results: Sequence[_Expected], **__: Any) -> list[Inferred]:
    return [(turn.shape, turn.dtype), *[((*active.shape, *one.shape), one.dtype) for one in results]]


def _refuse(*_: object) -> NoReturn:
    raise TapeError("a callback has no derivative: give it one with custom_vjp, or detach() the tensors that it gets")


host_call = Primitive(CALLBACK, Kind.EXTERNAL, _run, _infer, grows=True)
host_call.pullback = _refuse


@batches(host_call)
def _for_each(step: Step) -> Any:
    turn, active, *arrays = step.whole()
    if step.active is not None:
        active = active & reshape(step.active, (step.size, *[1] * (active.ndim - 1)))
    return step.again(turn, active, *arrays)


def _conformed(returned: object, expected: _Expected) -> Array:
    array = np.asarray(returned)
    if array.dtype.kind not in _KINDS.get(expected.dtype.kind, "biufV"):
        what = type(returned).__name__ if array.dtype.kind in "OSU" else array.dtype
        raise DtypeError(f"callback got {what} for {expected.label}, which is {from_numpy(expected.dtype)}")
    if array.shape != expected.shape:
        raise ShapeError(f"callback got {show(array.shape)} for {expected.label}, which is {show(expected.shape)}")
    converted = array.astype(expected.dtype)
    if expected.dtype not in INEXACT and not np.array_equal(converted, array):
        raise OverflowError(f"callback got numbers for {expected.label} that {from_numpy(expected.dtype)} cannot hold")
    return converted


def _closes_over_symbol(function: object) -> bool:
    """Only its own variables count: an object that it holds may well have traced tensors that it never reads."""
    variables = gc.get_referents(*getattr(function, "__closure__", None) or ())  # which skips those not yet assigned
    return any(type(one) in (Tensor, Scalar) and is_symbolic(one._value) for one in variables)


def callback(f: Callable[..., Any], like: Result, *tensors: object) -> Result:
    """Call `f` with a NumPy array for each tensor: at every call, also under `jit`, in loops and for each element of
    a `vmap`. It returns arrays with the shapes of `like`, which is a tensor, a container of them, or None.

    The result has `like`'s names, dtypes and devices. It has a derivative only through `custom_vjp`.

    >>> import numpy as np
    >>> median = st.jit(lambda x: st.callback(np.median, x.sum(), x))
    >>> median(dev.tensor([1.0, 9.0, 2.0])).item()
    2.0
    """
    if not callable(f):
        raise TypeError(f"callback takes a function, not {type(f).__name__}")
    tracer = CONTEXT.capture
    if tracer and _closes_over_symbol(f):
        raise JitError("a callback's function closes over a traced tensor or float: pass that to it as an argument")
    parts, leaves = leaf_parts(like), leaves_of(tensors)
    if like is not None and not parts:
        raise TypeError(f"callback's `like` is a tensor, a container of tensors or None, not {type(like).__name__}")
    paths, examples = [part.path for part in parts], [as_tensor(part.item) for part in parts]
    labels = [f"result.{path}" if path else "its result" for path in paths]
    results = tuple([_Expected(label, x.sizes, x.dtype.numpy) for label, x in zip(labels, examples)])
    structure = with_leaves(tensors, repeat(_BLANK))  # a copy, which later changes to a container do not reach

    def function(expected: Sequence[_Expected], *arrays: Array) -> list[Array]:
        returned = dict(walk(f(*with_leaves(structure, arrays))))
        return [_conformed(returned.get(path), result) for path, result in zip(paths, expected)]

    values = settle_all(values_of("callback", *map(as_tensor, leaves)))
    turn = TURN.read() if tracer else np.int64(0)
    call = as_transform("callback", lambda: host_call(turn, np.True_, *values, function=function, results=results))
    turn, *found = settle_all(call)
    if tracer:
        TURN._value = turn
        for value in (turn, *found):  # even one that only a user's pullback will read is among the graph's answers
            tracer.keep(value)
    found = [value if value.dtype in INEXACT else without_gradient(value) for value in found]
    made = [as_leaf(part.item, value) for part, value in zip(parts, found)]
    return cast(Result, with_leaves(like, made))
