"""Layers whose weights are 8-bit integers, with a scale for each row."""

import copy
from functools import cache
from typing import Any, TypeVar

from ..dtypes import i8
from ..graph.tracer import CONTEXT
from ..primitives import elementwise as op
from ..primitives.indexing import gather
from ..primitives.layout import full, reshape
from ..primitives.quiet import quiet
from ..primitives.reductions import reduce_max
from ..primitives.values import Value
from ..shapes.rules import layers as rules
from ..tensor.operands import positions_in, require_tensors, values_of
from ..tensor.precision import as_for
from ..tensor.scripts import scripted
from ..tensor.state import Buffer, Param
from ..tensor.tensor import AnyTensor, JitError, result
from .arguments import float_values
from .attention_layers import MultiheadAttention
from .linear import Embedding, Linear, affine
from .module import Module

Quantizable = TypeVar("Quantizable", bound=Module)

_LARGEST = 127


class Matrix(Module):
    """A frozen weight. Each row is its `integers` over 127, times its largest magnitude, which is in `scales`."""

    def __init__(self, weight: AnyTensor, path: str) -> None:
        rows = op.widen(weight._value)
        largest = reduce_max(abs(rows), (1,), False) if rows.size else full(rows.shape[:1], 0, rows.dtype)
        scales = result(op.cast(largest, weight.dtype.numpy), weight.shape[:1], weight)
        if not scales.isfinite().all().item():
            raise ValueError(f"cannot quantize {path}, which has infinities or NaN")
        divisors = reshape(op.widen(scales._value), (rows.shape[0], 1))
        steps = op.rint(rows / op.where(divisors == 0, 1, divisors) * _LARGEST)
        self.integers: Buffer = Buffer(result(op.cast(steps, i8.numpy), weight.shape, weight))
        self.scales: Buffer = Buffer(scales)

    def tensor(self) -> AnyTensor:
        """The weight as floats."""
        return result(_scaled(self.integers._value, self.scales._value), self.integers.shape, self.scales)


def _steps(scales: Value) -> Value:
    return op.widen(scales) / _LARGEST


def _scaled(integers: Value, scales: Value) -> Value:
    steps = reshape(_steps(scales), (*scales.shape, 1))
    return op.cast(op.cast(integers, steps.dtype) * steps, scales.dtype)


def _as_floats(name: str) -> Any:
    """An attribute that holds a `Matrix`, which is found and saved under that name, but reads as a tensor."""

    def read(layer: Module) -> object:
        held = vars(layer)[name]
        return held.tensor() if isinstance(held, Matrix) else held

    def refuse(layer: Module, _: object) -> None:
        raise AttributeError(f"a quantized layer's {name} cannot be replaced: change the original, and quantize again")

    return property(read, refuse)


class QuantizedLinear(Linear[Any, Any, Any]):
    """The scales are applied to the product, which so reads the integers as they are."""

    weight = _as_floats("weight")

    @scripted
    def forward(self, x: AnyTensor) -> AnyTensor:
        matrix: Matrix = vars(self)["weight"]
        value, scales, bias = float_values("Linear", x, matrix.scales, self.bias)
        shape = rules.linear(x.shape, self.in_features, self.out_features)
        steps = _steps(scales)
        with as_for(value.dtype):
            product = affine(op.widen(value), op.cast(matrix.integers._value, steps.dtype), None) * steps
        return result(op.cast(product if bias is None else product + op.widen(bias), value.dtype), shape, x)


class QuantizedEmbedding(Embedding[Any, Any, Any]):
    """Only the rows that are looked up become floats."""

    weight = _as_floats("weight")

    @scripted
    def forward(self, x: AnyTensor) -> AnyTensor:
        require_tensors("Embedding", x)
        matrix: Matrix = vars(self)["weight"]
        indices, integers, scales = values_of("Embedding", x, matrix.integers, matrix.scales)
        rows = positions_in("Embedding", indices, integers.shape[0], wrap=False)
        vectors = _scaled(gather(integers, rows), gather(scales, rows))
        return result(vectors, rules.embedding(x.shape, self.embedding_dim), x)


class QuantizedMultiheadAttention(MultiheadAttention[Any, Any, Any]):
    """Its projections read their weights as floats."""

    in_proj_weight, q_proj_weight, k_proj_weight, v_proj_weight = (
        _as_floats(f"{part}_proj_weight") for part in ("in", "q", "k", "v")
    )


_KINDS: dict[type, type] = {
    Linear: QuantizedLinear,
    Embedding: QuantizedEmbedding,
    MultiheadAttention: QuantizedMultiheadAttention,
}


@cache
def _quantized_class(kind: type, base: type) -> type:
    """A user's subclass keeps its own methods, and finds the quantized layer's through `super()`."""
    if kind is base:
        return _KINDS[base]
    return type(kind.__name__, (kind, _KINDS[base]), {"__module__": kind.__module__})


@quiet
def quantize(module: Quantizable) -> Quantizable:
    """A frozen copy, whose linear, embedding and attention weights are `i8`, with a scale for each row.

    It is called as the module is, passes gradients to its input, and saves and loads. Tied weights stay tied.

    >>> layer = nn.quantize(nn.Linear(3, 2))
    >>> {path: buffer.dtype for path, buffer in layer.buffers().items()}
    {'weight.integers': i8, 'weight.scales': f32}
    """
    if not isinstance(module, Module):
        raise TypeError(f"quantize takes a module, not {type(module).__name__}")
    if CONTEXT.capture is not None:
        raise JitError("a module cannot be quantized under jit: do that once, outside")
    quantized, matrices = copy.deepcopy(module).freeze(), dict[object, Matrix]()
    for path, layer in quantized.modules().items():
        base = next((base for base in _KINDS if isinstance(layer, base)), None)
        if base is None:
            continue
        names = [name for name, member in vars(_KINDS[base]).items() if isinstance(member, property)]
        weights = {name: weight for name in names if isinstance(weight := vars(layer).get(name), Param)}
        for name, weight in weights.items():
            if weight._source not in matrices:
                matrices[weight._source] = Matrix(weight, f"{path}.{name}".lstrip("."))
            vars(layer)[name] = matrices[weight._source]
        if weights:
            kind: type = type(layer)
            layer.__class__ = _quantized_class(kind, base)
    return quantized.freeze()
