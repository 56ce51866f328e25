"""`jacobian` and `hessian`: a derivative along every vector of a basis, as one batch."""

from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any, ParamSpec, TypeAlias

import numpy as np

from ..batching.basis import basis_vector, picking
from ..devices.evaluation import settle
from ..dtypes import FLOATS, DtypeError
from ..graph.tracer import CONTEXT, JitError
from ..primitives.elementwise import cast
from ..primitives.indexing import INDEX
from ..primitives.layout import concatenate, counting, full, move_axis, narrow, reshape
from ..primitives.quiet import QUIET
from ..primitives.transfer import moved
from ..primitives.values import Value, as_node, hold
from ..shapes.sizes import within_limits
from ..tensor.tensor import AnyTensor, Scalar, Tensor
from .derivatives import Loss, Positions, grad, record
from .maps import ElementTracer, call_mapped
from .recording import Recording, as_tensor, leaves_of, like, with_leaves
from .tangents import Pushforward
from .tracing.pickling import picklable

P = ParamSpec("P")
# From a vector at one end of a function to a value for each leaf at the other.
_Linear: TypeAlias = Callable[[Value], list[Value]]

_FEW = 12  # outside `jit`, this many walks of a tape take less time than tracing one
_MOST_AT_ONCE = 1 << 26  # elements of an intermediate, beyond which the basis is taken in parts


def _one_by_one(linear: _Linear, space: AnyTensor) -> list[list[Value]]:
    vectors = (
        hold(np.eye(1, space.size, index, space.dtype.numpy).reshape(space.sizes)) for index in range(space.size)
    )
    return [[reshape(one, (1, *one.shape)) for one in linear(space.device.place(vector))] for vector in vectors]


def _in_batches(linear: _Linear, space: AnyTensor) -> list[list[Value]]:
    tracer, params = ElementTracer(), dict[str, Any](size=space.size, dtype=INDEX)
    # A program computes the basis where it is used. From an array of indices, tracing would compute and store it.
    indices = counting(**params) if CONTEXT.capture is None else counting.node((), params)
    index = tracer.element(indices)
    with tracer.active():
        vector = basis_vector(moved(index, space.device.backend), space.sizes, space.dtype.numpy)
        closure = tracer.finish(linear(vector))
    closure = closure._replace(graph=picking(closure.graph, as_node(vector), as_node(index)))
    sizes = {id(index): 1}
    for node in closure.graph.nodes():
        if not sizes.keys().isdisjoint(map(id, node.operands)):
            sizes[id(node)] = node.size
    count = max(_MOST_AT_ONCE // max(sizes.values()), 1)
    parts = [range(space.size)[start : start + count] for start in range(0, max(space.size, 1), count)]
    mapped = [True, *[False] * len(closure.captured)]
    return [call_mapped(closure, [narrow(indices, 0, part), *closure.captured], mapped, len(part)) for part in parts]


def _matrices(linear: _Linear, space: AnyTensor, is_opaque: bool) -> list[Value]:
    """What a linear function gives for each basis vector of a tensor's space, along a new first axis."""
    if 0 < space.size <= (_FEW if CONTEXT.capture is None else 1):
        parts = _one_by_one(linear, space)
    else:
        try:
            parts = _in_batches(linear, space)
        except JitError:
            if not is_opaque:
                raise
            parts = _one_by_one(linear, space)  # a user's pullback reads elements, or writes state
    return [concatenate(pieces, 0) for pieces in zip(*parts)]


def _blocks(recording: Recording, outputs: Sequence[AnyTensor]) -> list[Sequence[Value]]:
    """For each output, its derivative in each leaf, by whichever mode takes fewer vectors."""
    leaves, values = list(map(as_tensor, recording.leaves)), [output._value for output in outputs]
    varied = [leaf for leaf, entry in zip(leaves, recording.entries) if entry is not None]
    is_opaque = recording.is_opaque(values)
    is_tall = sum(leaf.size for leaf in varied) < sum(output.size for output in outputs) > _FEW
    # A user's pullback need not be linear, and a complex leaf's gradient is that of two real ones.
    if is_opaque or not is_tall or any(leaf.dtype.numpy not in FLOATS for leaf in varied):
        pulls = [partial(lambda value, vector: recording.pull([(value, vector)]), value) for value in values]
        return [_matrices(pull, output, is_opaque) for pull, output in zip(pulls, outputs)]
    push, columns = Pushforward(recording, outputs), []
    for position, (leaf, entry) in enumerate(zip(leaves, recording.entries)):
        if entry is None:
            columns.append([recording.release(full((leaf.size, *y.shape), 0, y.dtype)) for y in values])
        else:
            columns.append(_matrices(partial(lambda at, vector: push({at: vector}), position), leaf, False))
    rows = [[move_axis(column[index], 0, -1) for column in columns] for index in range(len(outputs))]
    return [[cast(block, leaf.dtype.numpy) for block, leaf in zip(row, leaves)] for row in rows]


def jacobian(f: Callable[P, Any], wrt: Positions = 0) -> Callable[P, Any]:
    """The derivative of each element of the result in each element of an argument: the result's axes come first.

    With containers, each leaf of the result holds the structure of the argument. It is one batch of derivatives:
    forward ones if the argument has fewer elements than the result, and otherwise reverse ones.

    >>> st.jacobian(st.square)(dev.tensor([1.0, 2.0])).tolist()
    [[2.0, 0.0], [0.0, 4.0]]
    """

    @wraps(f, updated=())
    def derivatives(*arguments: Any, **options: Any) -> Any:
        recording, returned = record("jacobian", f, wrt, arguments, options)
        outputs, leaves = list(map(as_tensor, leaves_of(returned))), list(map(as_tensor, recording.leaves))
        if not outputs:
            raise TypeError(f"jacobian needs a function that returns tensors or floats, not {type(returned).__name__}")
        for output in outputs:
            if output.dtype.numpy not in FLOATS:
                raise DtypeError(f"jacobian needs real float results, not {output.dtype}")
            for leaf in leaves:
                within_limits((*output.shape, *leaf.shape))
        found = [
            with_leaves(recording.inputs, map(partial(_block, output), recording.leaves, blocks))
            for output, blocks in zip(outputs, QUIET.copy().run(_blocks, recording, outputs))
        ]
        recording.close()
        return with_leaves(returned, found)

    return picklable(derivatives, jacobian, f, wrt)


def _block(output: AnyTensor, leaf: AnyTensor | float, value: Value) -> Any:
    tensor = as_tensor(leaf)
    shape, device = (*output.shape, *tensor.shape), (output if type(tensor) is Scalar else tensor).device
    value = settle(device.place(reshape(value, (*output.sizes, *tensor.sizes))))
    return Tensor(value, shape, device) if output.shape else like(leaf, value)


def hessian(f: Callable[P, Loss], wrt: Positions = 0) -> Callable[P, Any]:
    """The second derivatives of a scalar function, with the argument's axes twice.

    >>> st.hessian(lambda x: x.prod())(dev.tensor([2.0, 3.0])).tolist()
    [[0.0, 1.0], [1.0, 0.0]]
    """
    return jacobian(grad(f, wrt), wrt)
