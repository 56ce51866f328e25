"""Tracing the function to export at some sizes of its dynamic axes."""

import traceback
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from ..dtypes import DtypeError
from ..graph.tracer import Closure, JitError
from ..primitives.layout import full
from ..primitives.observers import Proceed
from ..primitives.values import Node, Value, detached, flags_of, placeholder
from ..shapes.dims import ShapeError
from ..shapes.sizes import name_of
from ..shapes.varying import typical, varies
from ..tensor.containers import Part
from ..tensor.origins import Timeline
from ..tensor.random import generator
from ..tensor.state import Cell
from ..transforms.bodies import Body as Watched, Untraceable
from ..transforms.callbacks import TURN
from ..transforms.nestings import Nesting, is_number, leaf_like
from . import names
from .errors import ExportError, origin_in, place_of
from .lowering import Lowering
from .sizes import Axes
from .wires import Body, Wire, constant, given, shape_of


class Raised(Exception):
    """The function itself raises this `cause`, at the sizes that it was traced for."""

    def __init__(self, cause: BaseException) -> None:
        self.cause = cause


class _Timeline(Timeline):
    """Also keeps the modules that were called, whatever led to them."""

    def __init__(self) -> None:
        super().__init__()
        self.models: dict[int, object] = {}

    def layer(self, proceed: Proceed, module: Any, method: str) -> Any:
        if self.current is not None and self.current.layer is None:
            self.models[id(module)] = module
        return super().layer(proceed, module, method)


class Call:
    """A function and its examples. `sizes` has those of the dynamic axes, by name."""

    def __init__(self, function: Callable[..., Any], examples: Sequence[object], options: Mapping[str, object]) -> None:
        self.function, self._positional = function, len(examples)
        self.arguments: dict[str, object] = {}
        for name, example in zip(names.of_arguments(function, len(examples)), examples):
            self.arguments[names.unique(name, [*self.arguments, *options])] = example
        self.arguments |= options
        self.nesting = Nesting("", self.arguments, numbers=False)
        for part in self.nesting.parts:
            if isinstance(part.item, np.ndarray) and not part.is_setting:
                raise TypeError(f"the example {part.path} is a NumPy array: make it a tensor, with dev.tensor()")
        # A module's tensors are weights.
        self.nesting.tensors = {part: x for part, x in self.nesting.tensors.items() if not part.is_setting}
        self.labels: dict[Part, str] = {}
        self._axes: dict[tuple[type, int], str] = {}
        for part, x in self.nesting.tensors.items():
            if flags_of(x._value):
                raise ExportError(f"the example {part.path} is traced, but a file is for inference: detach() it")
            self.labels[part] = names.unique(part.path, self.labels.values())
            for size in x.shape:
                if (axis := name_of(size)) and axis.size is None and (axis, int(size)) not in self._axes:
                    self._axes[axis, int(size)] = names.unique(axis.__name__, self._axes.values())
        self.sizes = {name: size for (_, size), name in self._axes.items()}

    def shapes(self, axes: Axes) -> list[tuple[Any, ...]]:
        """Those of the inputs, with these axes varying and any other as in the example."""
        varying = dict(zip(axes.names.values(), axes.axes))

        def sized(size: Any) -> Any:
            name = self._axes.get((name_of(size), int(size)))
            return type(size)(varying[name]) if name in varying else size

        return [tuple(map(sized, x.shape)) for x in self.nesting.tensors.values()]

    def __call__(self, shapes: Sequence[tuple[Any, ...]], values: Sequence[Value]) -> Any:
        tensors = zip(self.nesting.tensors.items(), values, shapes)
        pairs = list(
            self.nesting.holding(leaf_like(part, value, shape, x.device) for (part, x), value, shape in tensors).items()
        )
        return self.function(*[one for _, one in pairs[: self._positional]], **dict(pairs[self._positional :]))


class Trace:
    """What a call does wherever its `axes` meet their conditions. `outputs` are the names of its results."""

    def __init__(self, call: Call, axes: Axes) -> None:
        self.axes, self.outputs, self._call, self._timeline = axes, list[str](), call, _Timeline()
        axes.timeline = self._timeline
        with axes:
            self._shapes = call.shapes(axes)
        types = [(tuple([+size for size in shape]), x) for shape, x in zip(self._shapes, call.nesting.tensors.values())]
        self.inputs = [given(name, x.dtype.numpy, shape, name) for name, (shape, x) in zip(call.labels.values(), types)]
        # For each axis, its size wherever an input has it.
        self.measures: dict[str, list[Wire]] = {name: [] for name in axes.names.values()}
        for wire in self.inputs:
            for position, size in enumerate(wire.shape):
                if varies(size):
                    self.measures[axes.names[size.formula]].append(shape_of(wire, start=position, end=position + 1))
        axes.measured = {name: found[0] for name, found in self.measures.items()}
        examples = [placeholder(shape, x.dtype.numpy, None, None, x.device.backend) for shape, x in types]
        with axes, self._timeline:
            self._closure = self._traced(examples)
        self._weights, axes.is_traced = self._named_weights(), True
        self._usual = repr(self.lowered(self.inputs))  # which may add conditions

    def _traced(self, examples: Sequence[Value]) -> Closure:
        try:
            return Watched("export", self._call.function, self._call.arguments)(self._run, examples)
        except (ShapeError, DtypeError) as error:
            raise Raised(error) from None
        except Untraceable as error:
            cause = error.__cause__
        assert cause is not None
        if isinstance(cause, JitError):
            origin = origin_in(traceback.extract_tb(cause.__traceback__))
            raise ExportError(f"export traces as jit does, and {cause}{place_of(origin)}") from cause
        raise cause if isinstance(cause, ExportError) else Raised(cause)

    def _run(self, *values: Value) -> list[Value]:
        result = Nesting("", self._call(self._shapes, values), numbers=False, cells=True)
        self.outputs, found = [], []
        for part in result.parts:
            if part in result.tensors:
                found.append(detached(part.item._value))
            elif is_number(part) or name_of(part.item) is not None:
                found.append(full((), part.item, np.asarray(typical(part.item)).dtype))
            elif part.children is None and part.item is not None and not part.is_setting:
                kind = type(part.item).__name__
                raise ExportError(f"cannot export {names.of_output(part.path)}, which is a {kind} and no tensor")
            else:
                continue
            self.outputs.append(names.unique(names.of_output(part.path), [*self._call.labels.values(), *self.outputs]))
        if not found:
            raise ExportError("there is nothing to export: the function returns no tensor")
        return found

    def _named_weights(self) -> dict[int, str]:
        """By the ids of cells, and of the arrays of other tensors. It refuses state that changes."""
        graph, captured, cells = self._closure
        if captured:
            raise ExportError("a tensor from a trace that has ended was used: return it from that function instead")
        models = [(type(one).__name__, one) for one in self._timeline.models.values()]
        roots = [("model", self._call.function), *self._call.arguments.items(), *models]
        found: dict[int, str] = {}
        taken = {*self._call.labels.values(), *self.outputs}
        unnamed = [(type(cell).__name__.lower(), cell) for cell in cells]
        for path, x in (*names.of_weights([id(cell) for cell in cells if cell is not generator], roots), *unnamed):
            value = x if isinstance(x, Cell) else detached(x._value)
            if (key := id(value.array if type(value) is Node else value)) not in found:
                taken.add(found.setdefault(key, names.unique(path, taken)))
        cell_of = dict(zip(map(id, graph.states), cells))
        for state, new in sorted(graph.updates, key=lambda update: cell_of[id(update[0])] is not generator):
            origin, cell = self._timeline.origin_at(new.serial), cell_of[id(state)]
            name = origin.operation if origin and origin.operation else "the function"
            if cell is generator:
                reason = f"{name}, since it draws random numbers: pass them as an input"
            elif cell is TURN:
                reason = f"{name}, since it calls back into Python"
            else:
                reason = f"a function that changes {found[id(cell)]}: take that as an input, and return its new value"
            raise ExportError(f"cannot export {reason}{place_of(origin)}")
        return found

    def fingerprint(self, settled: Mapping[str, int | str]) -> str:
        """What is equal for traces that compute the same, if these axes are these numbers or other axes."""
        return repr(self.lowered(self.inputs, settled)) if settled else self._usual

    def lowered(self, inputs: Sequence[Wire], settled: Mapping[str, int | str] = MappingProxyType({})) -> Body:
        """The outputs and the effects, for these inputs."""
        graph, _, cells = self._closure
        weights = [constant(cell.numpy(), label=self._weights[id(cell)]) for cell in cells]  # type: ignore[attr-defined]
        lowering = Lowering(self._timeline.origin_at, self._weights, self.axes.substitution(settled))
        with self.axes, self._timeline, np.errstate(all="ignore"):
            found = lowering.whole(graph, [*inputs, *weights])
        return Body((), found[: len(graph.outputs)], found[len(graph.outputs) :])
