"""Writing wires as an ONNX file. Only this module uses the `onnx` package."""

import glob
from collections import ChainMap, Counter
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..checkpoint.saving import replacing
from ..primitives.values import Array
from .sizes import dimension
from .wires import Body, Wire

if TYPE_CHECKING:
    from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto

OPSET = 23  # the first with Attention and RMSNormalization
MOST_BYTES = (1 << 31) - (1 << 20)  # protobuf reads no message of 2 GiB
_INLINE_BYTES = 1024  # shape inference reads small constants, and only from the file itself
_ALIGNMENT = 1 << 16  # at which every system can map a file


class _Writer:
    """Makes the messages of one model. Its initializers are left without their elements, which are in `arrays`."""

    def __init__(self, reserved: Iterable[str]) -> None:
        import onnx

        self._onnx, self._helper = onnx, onnx.helper
        self._taken, self._counts = set(reserved), Counter[str]()
        self._constants: dict[bytes, str] = {}
        self.arrays: dict[str, Array] = {}

    def _fresh(self, stem: str, *, numbered: bool = True) -> str:
        name = stem
        while name in self._taken or (numbered and name == stem):
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name

    def _declared(self, name: str, wire: Wire) -> "ValueInfoProto":
        shape = None if wire.shape is None else list(map(dimension, wire.shape))
        return self._helper.make_tensor_value_info(name, self._helper.np_dtype_to_tensor_dtype(wire.dtype), shape)

    def _name(self, wire: Wire | None, known: ChainMap[bytes, list[str]]) -> str:
        if wire is None or wire.kind != "constant":
            return known[wire.key][wire.index] if wire else ""
        if wire.key not in self._constants:
            self._constants[wire.key] = name = self._fresh(wire.label or "constant", numbered=not wire.label)
            self.arrays[name] = wire.array
        return self._constants[wire.key]

    def _node(self, wire: Wire, results: list[str], known: ChainMap[bytes, list[str]]) -> "NodeProto":
        def converted(setting: Any) -> Any:
            if isinstance(setting, Body):
                return self.graph(setting, known.new_child())
            return self._helper.np_dtype_to_tensor_dtype(setting) if isinstance(setting, np.dtype) else setting

        operands = [self._name(one, known) for one in wire.operands]
        attributes = {name: converted(setting) for name, setting in wire.attributes.items()}
        name = self._fresh(wire.label or wire.kind, numbered=False)
        return self._helper.make_node(wire.kind, operands, results, name, **attributes)

    def graph(self, body: Body, known: ChainMap[bytes, list[str]], names: Sequence[str] = ()) -> "GraphProto":
        """A graph of the operators that are not `known` from those around it. `names` are those of its outputs."""
        names = names or [self._fresh("result") for _ in body.outputs]
        graph = self._onnx.GraphProto(name=self._fresh("graph"))
        for wire in body.inputs:
            known[wire.key] = [wire.label or self._fresh("input")]
            graph.input.append(self._declared(known[wire.key][0], wire))
        wanted = {repr(wire): name for wire, name in zip(body.outputs, names)}
        for wire in _in_order([*body.effects, *body.outputs], known):
            places = (f"{wire.key.hex()}.{index}" for index in range(wire.results))
            results = [wanted.get(place) or self._fresh(wire.kind.lower()) for place in places]
            graph.node.append(self._node(wire, results, known))
            known[wire.key] = results
            if wire.shape is not None and repr(wire) not in wanted:
                graph.value_info.append(self._declared(results[wire.index], wire))
        for wire, name in zip(body.outputs, names):
            if (own := self._name(wire, known)) != name:
                graph.node.append(self._helper.make_node("Identity", [own], [name], self._fresh("Identity")))
            graph.output.append(self._declared(name, wire))
        return graph


def _in_order(roots: Sequence[Wire], known: Iterable[bytes]) -> list[Wire]:
    """A result of each operator behind the roots, after those of its operands."""
    ordered, seen = [], set(known)
    stack: list[tuple[Wire | None, bool]] = [(root, False) for root in reversed(roots)]
    while stack:
        wire, is_ready = stack.pop()
        if wire is None or wire.kind == "constant":
            continue
        if is_ready:
            ordered.append(wire)
        elif wire.key not in seen:
            seen.add(wire.key)
            shared = [one for body in wire.attributes.values() if isinstance(body, Body) for one in body.shared]
            stack += [(wire, True), *((one, False) for one in reversed([*wire.operands, *shared]))]
    return ordered


def write(path: Path, body: Body, outputs: Sequence[str]) -> None:
    """Replace the file, all or nothing. What it cannot hold goes into a second one beside it."""
    from onnx import helper

    writer = _Writer([*(wire.label for wire in body.inputs), *outputs])
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model_gen_version(
        writer.graph(body, ChainMap(), outputs), opset_imports=opsets, producer_name="shapetensor"
    )
    tensors = [
        (model.graph.initializer.add(name=name, dims=x.shape, data_type=helper.np_dtype_to_tensor_dtype(x.dtype)), x)
        for name, x in writer.arrays.items()
    ]
    is_large = model.ByteSize() + sum(array.nbytes + 8 for _, array in tensors) > MOST_BYTES
    outside = [(tensor, array) for tensor, array in tensors if is_large and array.nbytes > _INLINE_BYTES]
    path = path.resolve()
    # No weights are written over: an earlier model needs its own until it is replaced, or for good if it was renamed.
    beside = (path.with_name(f"{path.name}{f'.{number}' * bool(number)}.data") for number in count())
    stale, data = _data_of(path), next(one for one in beside if not one.exists())
    try:
        with replacing(path) as temporary:
            if outside:
                data.touch(path.stat().st_mode if path.exists() else 0o666)  # as private as the model
                _write_beside(data, outside)
            for tensor, array in tensors:
                if not tensor.external_data:
                    tensor.raw_data = array.tobytes()
            temporary.write_bytes(model.SerializeToString())
    finally:
        for unused in {*stale, data} - {*_data_of(path)}:
            unused.unlink(missing_ok=True)


def _data_of(path: Path) -> list[Path]:
    """The files of weights that the model at a path names, if they are called after it."""
    present = list(path.parent.glob(f"{glob.escape(path.name)}*.data"))
    text = path.read_bytes() if present and path.is_file() else b""
    return [one for one in present if one.name.encode() in text]


def _write_beside(path: Path, tensors: list[tuple["TensorProto", Array]]) -> None:
    """Not by `onnx.save`, which needs a copy of all the weights in memory."""
    with replacing(path) as temporary, temporary.open("wb") as file:
        for tensor, array in tensors:
            offset = file.seek(-file.tell() % (_ALIGNMENT if array.nbytes > _ALIGNMENT else 64), 1)
            length = file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            tensor.data_location = tensor.EXTERNAL
            for key, value in (("location", path.name), ("offset", offset), ("length", length)):
                tensor.external_data.add(key=key, value=str(value))
