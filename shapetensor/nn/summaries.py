"""`summary`: a model's layers with their shapes, parameters and work, from a trace that computes nothing."""

import re
from collections import Counter
from typing import Any, NamedTuple

from ..compiler.attribution import arithmetic_in
from ..graph.graph import in_order
from ..graph.tracer import JitError, Tracer
from ..primitives.observers import Proceed
from ..primitives.values import as_node
from ..shapes.sizes import show
from ..tensor.containers import Holder, flatten, outside_holders, unflatten
from ..tensor.origins import Layer, Timeline
from ..tensor.state import Cell
from ..tensor.tables import aligned
from ..tensor.tensor import AnyTensor, Scalar, Tensor
from ..tensor.tracebacks import shorten
from .module import Module


class Row(NamedTuple):
    """A layer with its sublayers. `shapes` are those of the tensors that it gives, which `result` has as text."""

    layer: str
    kind: str
    result: str
    shapes: list[tuple[Any, ...]]
    parameters: int
    operations: int


class Summary:
    """A model's `rows`, in the order in which its layers are first called. Printing it gives its `table()`.

    Each has a `layer`'s path, its `kind`, the `shapes` of its result, and its `parameters` and arithmetic `operations`
    with those of its sublayers. The model's own `parameters` and `operations` are the totals.
    """

    def __init__(self, rows: list[Row], model: Module) -> None:
        self.rows = rows
        self.parameters: int = rows[0].parameters
        self.operations: int = rows[0].operations
        own = model.parameters().values()
        self._trainable = sum(one.size for one in own if not one.frozen)
        self._bytes = sum(one.size * one.dtype.numpy.itemsize for one in (*own, *model.buffers().values()))

    def table(self, depth: int | None = None) -> str:
        """A line for each layer, or for those whose paths are at most `depth` long."""
        lines = [("layer", "kind", "result", "parameters", "operations")]
        for row in self.rows:
            if depth is None or not row.layer or row.layer.count(".") < depth:
                counts = (f"{count:,}" if count else "" for count in (row.parameters, row.operations))
                lines.append((row.layer or "(model)", row.kind, row.result, *counts))  # type: ignore[arg-type]
        totals = f"{self._trainable:,} of {self.parameters:,} parameters are trained"
        return f"{aligned(lines, 3)}\n{totals}, and with the buffers they take {self._bytes / 1e6:,.2f} MB"

    def __repr__(self) -> str:
        return self.table()


class _Calls(Timeline):
    """Notes each layer's module, and each different result that it gives."""

    def __init__(self) -> None:
        super().__init__()
        self.layers: dict[Layer, tuple[Module, dict[str, list[Any]]]] = {}

    def layer(self, proceed: Proceed, module: Any, method: str) -> Any:
        is_inner = bool(self._modules) and self._modules[-1] is module  # as a call of `super().forward` is

        def noted() -> Any:
            assert self.current is not None and self.current.layer is not None
            _, results = self.layers.setdefault(self.current.layer, (module, {}))
            returned = proceed()
            tensors = _tensors_in(returned)
            results.setdefault(", ".join(f"{x.dtype}{show(x.shape)}" for x in tensors), [x.shape for x in tensors])
            return returned

        return super().layer(proceed if is_inner else noted, module, method)


def _tensors_in(root: object) -> list[AnyTensor]:
    return [part.item for part in flatten(root, outside_holders) if isinstance(part.item, Tensor)]


def summary(model: Module, /, *inputs: object, **options: object) -> Summary:
    """Each layer's result, parameters and arithmetic for these inputs, whose elements are never read.

    Nothing is computed and nothing changes, but a shape or a dtype that does not fit raises as in a run.

    >>> nn.summary(nn.Sequential(nn.Linear(4, 8), nn.ReLU()), dev.zeros((100, 4)))
    layer    kind        result       parameters  operations
    (model)  Sequential  f32(100, 8)          40       8,000
    0        Linear      f32(100, 8)          40       7,200
    1        ReLU        f32(100, 8)                     800
    40 of 40 parameters are trained, and with the buffers they take 0.00 MB
    """
    if not isinstance(model, Module):
        raise TypeError(f"summary takes a module and then its inputs, not {type(model).__name__}")
    tracer = Tracer()

    def stand_in(x: AnyTensor) -> AnyTensor:
        return (Scalar if type(x) is Scalar else Tensor)(tracer.stand_in(x._value), x.shape, x.device)

    # A copy around the same cells, so that whatever a layer keeps of this call goes with it.
    parts = flatten((model, inputs, options), once=lambda item: isinstance(item, Holder))
    plain = (part for part in parts if isinstance(part.item, Tensor) and not isinstance(part.item, Cell))
    made = {part: stand_in(part.item) for part in plain if not part.is_setting}
    copy, given, named = unflatten(parts[0], made)
    try:
        with _Calls() as calls, tracer.active():
            returned = copy(*given, **named)
    except Exception as error:
        if type(error) is JitError:
            error.args = (re.sub(r"\b(while|under) jit\b", r"\1 summary", str(error)),)
        shorten(error)
        raise
    work = Counter[str]()
    roots = [*(as_node(x._value) for x in _tensors_in(returned)), *map(as_node, tracer.after.values()), *tracer.effects]
    for node, count in arithmetic_in(in_order(roots)):
        if (origin := calls.origin_at(node.serial)) and origin.layer:
            names = origin.layer.path.split(".")
            work.update(dict.fromkeys((".".join(names[:depth]) for depth in range(len(names) + 1)), count))
    rows = [
        Row(
            layer.path,
            layer.kind,
            "; ".join(results),
            next(iter(results.values()), []),
            _size(module),
            work[layer.path],
        )
        for layer, (module, results) in calls.layers.items()
    ]
    return Summary(rows, model)


def _size(module: Module) -> int:
    return sum(parameter.size for parameter in module.parameters().values())
