"""`World`: the ranks that train one model together."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, TypeVar

import numpy as np

from .. import checkpoint, dtypes
from ..checkpoint.saving import refuse_under_jit
from ..data import Batches
from ..dtypes import COMPLEXES, INEXACT, DtypeError, bool_, i64
from ..graph.tracer import CONTEXT
from ..nn.parameters import cells_in
from ..primitives import elementwise as op
from ..primitives.layout import concatenate, move_axis, narrow, reshape
from ..primitives.primitive import Inferred, Kind, primitive
from ..primitives.quiet import quiet
from ..primitives.values import Array, NumpyDtype, Sizes, Value, detached, double, hold, marks_of
from ..shapes.axes import position
from ..shapes.dims import Dim, ShapeError
from ..shapes.options import one_of
from ..shapes.sizes import name_of, show, show_size
from ..tensor.device import Cpu, Device
from ..tensor.gradients import Gradients
from ..tensor.marks import marked
from ..tensor.random import generator
from ..tensor.state import Buffer, Cell, Param, write
from ..tensor.tensor import AnyTensor, D, E, JitError, NoneTape, S, Tensor, result
from .job import job

Item = TypeVar("Item")


# The token is state that each exchange takes and passes on. So a compiled program neither drops, merges nor
# reorders its exchanges, and does not do one on constants while it is traced, when other ranks may be running.
@primitive("exchange", Kind.EXTERNAL, lambda x, token, action, shape: (action(x), np.array(token)))
def exchange(x: Value, token: Value, /, *, action: Callable[[Array], Array], shape: Sizes) -> list[Inferred]:
    return [(shape, x.dtype), ((), token.dtype)]


_token: Buffer[Any, Any, Any] = Buffer(Cpu().zeros((), dtype=i64))


class World:
    """The processes that `mpiexec` started, or this one alone. All ranks must make the same calls in order.

    Making it gives every rank the parameters and buffers of rank 0's `model`, a module or a container of
    them; random numbers of its own; and its share of the machine's cores.

    >>> model = nn.Linear(2, 1)
    >>> world = st.distributed.World(model)
    >>> x = dev.ones((4, 2))
    >>> gradients = world.average(model(x.trace(train=True)).mean().backward(), samples=len(x))
    >>> world.rank, world.size, gradients.get(model.weight).tolist()
    (0, 1, [[1.0, 1.0]])
    """

    def __init__(self, model: object = None) -> None:
        self.rank: int = job().rank
        self.size: int = job().size
        self._model = model
        # With one state and a stream each, what rank 0 saves of the generator resumes every rank.
        self.broadcast({"model": model, "generator": generator})

    def broadcast(self, obj: object) -> None:
        """Give every rank the values of rank 0's parameters, buffers and optimizer state."""
        if CONTEXT.capture is not None:
            raise JitError("jit cannot broadcast state: call broadcast() outside the jitted function")
        cells = cells_in(obj, Cell)
        job().agree(f"broadcast of {len(cells)} tensors")
        if self.size > 1:
            write(
                (cell, hold(job().broadcast(f"broadcast of {path}, {_describe(cell)}", cell.numpy())))
                for path, cell in cells.items()
            )

    def shard(self, batches: Batches[Item]) -> Batches[Item]:
        """Have the batches give this rank's share of each, in rank 0's order. `batch_size` counts all ranks."""
        settings = f"{batches._position.length} samples in {len(batches)} batches of {batches.batch_size}"
        seed = np.array([batches._position.seed], np.uint64)
        batches._position.seed = job().broadcast(f"shard of {settings}", seed).item()
        batches._rank, batches._ranks = self.rank, self.size
        return batches

    @quiet
    def average(self, gradients: Gradients, *, samples: float | Tensor[tuple[()], Any, Any, Any]) -> Gradients:
        """The model's gradients for the joined batch, from each rank's for its mean loss over `samples`.

        They travel in one all-reduce, or in one for each dtype if the model mixes them.
        """
        if not isinstance(gradients, Gradients):
            raise TypeError(f"average takes the Gradients that backward() returns, not {type(gradients).__name__}")
        parameters = {
            path: parameter
            for path, parameter in cells_in(self._model, Param).items()
            if parameter._source in gradients._by_source
        }
        if not parameters:
            raise ValueError("these gradients are not of the model that World() was given")
        weight = _weight(samples)
        buckets: dict[NumpyDtype, dict[str, Any]] = {}
        for path, parameter in parameters.items():
            buckets.setdefault(parameter.dtype.numpy, {})[path] = parameter
        averaged: dict[Any, Any] = {}
        for bucket in buckets.values():
            sources, device = [one._source for one in bucket.values()], next(iter(bucket.values())).device
            local = [gradients._by_source[source] for source in sources]
            averaged.update(zip(sources, self._means(f"average of {', '.join(bucket)}", local, weight, device)))
        # Any other gradient is this rank's alone. Marked, it raises where it would have let the ranks drift apart.
        return Gradients._of(averaged, gradients._marks | (gradients._by_source.keys() - averaged.keys()))

    @quiet
    def mean(
        self, x: Tensor[S, E, D, NoneTape], *, samples: float | Tensor[tuple[()], Any, Any, Any]
    ) -> Tensor[S, E, D, NoneTape]:
        """The mean over the joined batch, from each rank's mean over its `samples`, such as a loss."""
        value = _untraced("mean", x)
        if value.dtype not in INEXACT:
            raise DtypeError(dtypes.wrong_family("mean", x.dtype, dtypes.Inexact))
        (mean,) = self._means(f"mean of {_describe(x)}", [value], _weight(samples), x.device)
        return _result(mean, x.shape, x)

    @quiet
    def all_reduce(
        self, x: Tensor[S, E, D, NoneTape], reduction: Literal["sum", "max", "min"] = "sum"
    ) -> Tensor[S, E, D, NoneTape]:
        """The element-wise sum, maximum or minimum of the ranks' tensors, on every rank."""
        value, call = _untraced("all_reduce", x), f"all_reduce ({reduction}) of {_describe(x)}"
        one_of("a reduction", reduction, "sum", "max", "min")
        if x.dtype is bool_ if reduction == "sum" else value.dtype in COMPLEXES:
            kind = dtypes.Number if reduction == "sum" else dtypes.Ordered
            raise DtypeError(dtypes.wrong_family(f"all_reduce ({reduction})", x.dtype, kind))
        action = partial(job().sum, call) if reduction == "sum" else partial(_extreme, call, reduction)
        return _result(op.cast(_exchanged(op.widen(value), action, x.sizes, x.device), value.dtype), x.shape, x)

    @quiet
    def all_gather(self, x: Tensor[S, E, D, NoneTape], axis: type[Dim]) -> Tensor[S, E, D, NoneTape]:
        """The ranks' tensors joined along a named axis, in rank order. Its size may differ, except under `jit`."""
        if name_of(axis) is None or axis.size is not None:
            raise ShapeError(f"all_gather joins along a named axis of run-time size, not {show_size(axis)}")
        index, dims = position(x.shape, axis), list(x.shape)
        dims[index] = axis
        value = move_axis(_untraced("all_gather", x), index, 0)
        call = f"all_gather of {x.dtype}{show(tuple(one if one is axis else int(one) for one in dims))}"
        action = partial(job().gather, call, even=CONTEXT.capture is not None)
        joined = _exchanged(value, action, (value.shape[0] * self.size, *value.shape[1:]), x.device)
        dims[index] = axis(joined.shape[0])
        return _result(move_axis(joined, 0, index), tuple(dims), x)

    def save(self, obj: object, path: str | os.PathLike[str]) -> None:
        """`st.save` on rank 0. All ranks return once the file is whole, so any of them may `st.load` it."""
        refuse_under_jit("save")
        job().agree("save")  # no checkpoint of a step that another rank did not finish
        if self.rank == 0:
            checkpoint.save(obj, path)
        job().agree("the end of save")

    def _means(self, call: str, values: list[Value], weight: Value, device: Device) -> list[Value]:
        """Weighted means over the ranks of values of one dtype, sent as one array that ends in the weight."""
        if self.size == 1:
            return values
        wide = [reshape(op.widen(value), (value.size,)) for value in values]
        factor = op.cast(weight, wide[0].dtype)
        # The mean of an empty share is NaN, and must count for nothing.
        bucket = concatenate([*(op.where(weight > 0, one * factor, 0) for one in wide), reshape(factor, (1,))], 0)
        call += f" ({bucket.size - 1} {dtypes.from_numpy(bucket.dtype)} elements)"
        totals = _exchanged(bucket, partial(job().sum, call), bucket.shape, device)
        total_weight = reshape(narrow(totals, 0, range(bucket.size - 1, bucket.size)), ())
        total_weight = op.where(total_weight == 0, 1, total_weight)
        means, start = [], 0
        for value in values:
            total = reshape(narrow(totals, 0, range(start, start := start + value.size)), value.shape)
            means.append(op.cast(total / total_weight, value.dtype))
        return means

    def __repr__(self) -> str:
        return f"World(rank={self.rank}, size={self.size})"


def _exchanged(value: Value, action: Callable[[Array], Array], shape: Sizes, device: Device) -> Value:
    """The result of a collective on the value's elements: now, or in each run of the function being traced."""
    if CONTEXT.capture is None:
        return device.place(hold(action(Tensor(value, value.shape, device).numpy())))
    received, token = exchange(value, _token.read(), action=action, shape=shape)
    write([(_token, token)])
    return received


def _extreme(call: str, reduction: str, array: Array) -> Array:
    """Not MPI's own maximum and minimum, which lose NaN."""
    return np.asarray(getattr(job().gather(call, array[None]), reduction)(axis=0))


def _untraced(operation: str, x: AnyTensor) -> Value:
    if not isinstance(x, Tensor):
        raise TypeError(f"{operation} takes a tensor, not {type(x).__name__}")
    x._refuse_if_taped(operation, "average() for gradients,")
    return detached(x._value)


def _result(value: Value, shape: Any, x: AnyTensor) -> AnyTensor:
    """What a collective gives for a tensor, which keeps its marks."""
    return result(marked(value, marks_of(x._value)), shape, x)


def _weight(samples: float | AnyTensor) -> Value:
    if isinstance(samples, Tensor):
        if samples.shape:
            raise ShapeError(f"samples is one number, not a tensor of shape {show(samples.shape)}")
        return op.cast(detached(samples._value), np.dtype(np.float64))
    if not 0 <= samples < np.inf:
        raise ValueError(f"samples is a count, not {samples}")
    return double(samples)


def _describe(x: AnyTensor) -> str:
    return f"{x.dtype}{x.sizes}"
