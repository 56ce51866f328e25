"""The type of an operation's result, from its declaration alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args, get_origin

from mypy.nodes import Context
from mypy.types import Instance, Type, get_proper_type

from .. import dtypes
from ..dtypes import DtypeError, bool_, f32, i64
from ..shapes.dims import ShapeError
from ..shapes.sizes import MAX_RANK, difference, name_of, show
from ..shapes.symbols import UNKNOWN, Symbol, Undecided
from ..tensor.declaration import Operation
from ..tensor.operations.tapes import UNTRACED_LOSS
from ..tensor.tensor import NoneTape, OwnedTape, TapeError
from . import elements
from .calling import call_type
from .declared import TENSOR_ROLES, Parameter, parameters_of, returned_by, tensor_role
from .evaluation import Answer, Either, Opaque, has_open_rank, unknown_axes
from .reading import Reader, instance_of_class, leaves, tensor_of
from .structures import joined_tape
from .summaries import evaluated
from .translation import ANY, TensorType, Typed, as_tensor, is_any, is_instance
from .unions import for_each_member, union_of


@dataclass
class OperationCall:
    """One call of an operation, with its arguments as they were read, by parameter name."""

    operation: Operation
    arguments: dict[str, Any]
    reader: Reader
    context: Context

    def __post_init__(self) -> None:
        self.parameters = parameters_of(self.operation)
        self.name = self.operation.name
        if self.name.startswith("__"):
            stem = self.name.strip("_")
            self.name = stem[1:] if stem.startswith("r") and stem != "rshift" else stem

    def result(self, declared: Type) -> Type:
        """The result's type, given the one in the stub. Raises what the run time would."""

        def of_members(arguments: dict[str, Any]) -> Type:
            return replace(self, arguments=arguments)._result(declared)

        return union_of(self.reader, for_each_member(self.reader, self.arguments, of_members, self.context))

    def _result(self, declared: Type) -> Type:
        mapped = self._mapped()
        dtype = self._dtype(mapped)
        joined = self._tensors("operand", "mask", "indices", "target", "any dtype", "data", "index") + mapped
        device = elements.shared_device(self.name, self._own_device() + [tensor.device for tensor in joined])
        try:
            answer: Answer | None = evaluated(self.reader, self.operation.rule, self._rule_arguments())
        except Undecided:
            answer = None
        tape = self._tape([tensor.tape for tensor in joined])
        if self.operation.exposure != "constructor" and isinstance(target := self.arguments.get("device"), Typed):
            device = target.type
        return self._shaped(returned_by(self.operation), answer, TensorType(ANY, dtype, device, tape), declared)

    def _given(self, *roles: str) -> Iterator[tuple[Parameter, Any]]:
        for parameter in self.parameters:
            if parameter.role in roles and parameter.name in self.arguments:
                for leaf in leaves(self.arguments[parameter.name]):
                    yield parameter, leaf

    def _tensors(self, *roles: str) -> list[TensorType]:
        """The tensors in these roles. Data and indices of unknown type are not taken for tensors."""
        return [
            tensor
            for parameter, leaf in self._given(*roles)
            if (tensor := tensor_of(leaf)) and (parameter.role in TENSOR_ROLES or not is_any(leaf.type))
        ]

    def _own_device(self) -> list[Type]:
        receiver = self.arguments.get("device") if self.operation.exposure == "constructor" else None
        for parameter in self.parameters:
            if parameter.role == "device" and not parameter.required and parameter.name not in self.arguments:
                return [self.reader.instance(type(parameter.declared.default))]
        return [receiver.type] if isinstance(receiver, Typed) else []

    def _mapped(self) -> list[TensorType]:
        """The result of a reduction's `f`, if it has one."""
        results = []
        for _, function in self._given("map"):
            if isinstance(function, Typed):
                x = self._tensors("operand")[0]
                result = as_tensor(call_type(self.reader, function.type, [self.reader.tensor(x)], self.context))
                results.append(result or TensorType())
                before, after = self.reader.dims(x.shape), self.reader.dims(results[-1].shape)
                if not has_open_rank(before + after) and difference(before, after):
                    raise ShapeError(
                        f"the f of {self.name} must be element-wise, but took {show(before)} to {show(after)}"
                    )
        return results

    def _dtype(self, mapped: list[TensorType]) -> Type:
        """The operands' dtype, checked; or the one that the `dtype` argument names."""
        operation, operands = self.operation, self._tensors("operand")
        constructor = operation.exposure == "constructor"
        for parameter, leaf in self._given("mask"):
            if tensor := tensor_of(leaf):
                elements.require_family(f"the {parameter.name} of {self.name}", tensor.dtype, bool_)
        for tensor in self._tensors("index"):
            if not is_instance(tensor.dtype, bool_):
                elements.require_indices("indexing", tensor.dtype)
        if not constructor:
            for tensor in (operands or self._tensors(*TENSOR_ROLES))[:1] + mapped:
                elements.require_family(self.name, tensor.dtype, operation.accepts)
        indices = self._tensors("indices")
        for target in self._tensors("target"):
            shapes = [self.reader.dims(tensor.shape) for tensor in (target, operands[0])] if operands else []
            if shapes and not any(isinstance(size, Either) for dims in shapes for size in dims):
                (operands if len(shapes[0]) == len(shapes[1]) else indices).append(target)
        for tensor in indices:
            elements.require_indices(self.name, tensor.dtype)
        dtype = elements.shared_dtype(self.name, [tensor.dtype for tensor in mapped or operands])
        scalars = [leaf for _, leaf in self._given("operand") if leaf is not None and not tensor_of(leaf)]
        if operation.dtype == "argument":
            dtype, before = self._named_dtype(dtype if operands else None), dtype
            if not constructor:
                elements.require_conversion(before, dtype)
            if constructor and (made := elements.dtype_class(dtype)) and not issubclass(made, operation.accepts):
                raise DtypeError(dtypes.cannot_make(elements.label(dtype), operation.accepts))
        elif scalars and not operands:
            dtype = elements.dtype_of_data(self.reader, scalars)
        elif indices and all(leaf is None for _, leaf in self._given("operand")):  # counts, where no weights are given
            dtype = self.reader.instance(i64)
        for scalar in scalars:
            elements.require_fit(self.name, scalar, dtype)
        return dtype

    def _named_dtype(self, of_operands: Type | None) -> Type:
        given = self.arguments.get("dtype")
        if given is not None:
            return (isinstance(given, Typed) and instance_of_class(given.type)) or ANY
        for parameter in self.parameters:
            if parameter.role == "dtype" and isinstance(parameter.declared.default, type):
                return self.reader.instance(parameter.declared.default)
        for parameter in self.parameters:
            if parameter.role == "data":
                return elements.dtype_of_data(self.reader, self.arguments[parameter.name])
        return of_operands or self.reader.instance(f32)

    def _tape(self, tapes: Sequence[Type]) -> Type:
        if not self.operation.taped or self.operation.tape == "owned":
            return self.reader.instance(OwnedTape if self.operation.taped else NoneTape)
        tape = joined_tape(self.reader, tapes)
        if self.operation.tape == "needed" and not is_any(tape) and not is_instance(tape, OwnedTape):
            raise TapeError(UNTRACED_LOSS)
        return tape

    def _rule_arguments(self) -> dict[str, Any]:
        arguments: dict[str, Any] = {"operation": self.name}
        for parameter in self.parameters:
            value = self.arguments.get(parameter.name, parameter.declared.default)
            is_missing = parameter.required and parameter.name not in self.arguments
            if is_missing or (parameter.annotation is str and not isinstance(value, str)):
                value = Opaque()
            elif parameter.role in TENSOR_ROLES:
                value = self.reader.shapes(value)
            elif parameter.role == "data":
                value = self.reader.data_shape(value)
            elif parameter.role == "shape":
                value = self.reader.written_shape(value)
            elif parameter.role == "index":
                value = self.reader.index(value)
            elif parameter.name == "axis" and isinstance(value, Symbol) and value is not UNKNOWN and not name_of(value):
                value = Either(tuple(range(MAX_RANK)))
            arguments[parameter.name] = value
        return arguments

    def _shaped(self, annotation: Any, answer: Answer | None, parts: TensorType, declared: Type) -> Type:
        """The type of a result that has this annotation."""
        if role := tensor_role(annotation):
            dims = answer if isinstance(answer, tuple) else (unknown_axes(),)
            return self.reader.tensor(self._in_role(role, parts)._replace(shape=self.reader.shape_type(dims)))
        items = get_args(annotation)
        if not items or not tensor_role(items[0]):
            return declared
        if get_origin(annotation) is tuple and (isinstance(answer, list) or ... not in items):
            answers: Sequence[Answer | None] = answer if isinstance(answer, list) else [None] * len(items)
            items = items[:1] * len(answers) if ... in items else items
            return self.reader.tuple_of(self._shaped(item, one, parts, ANY) for item, one in zip(items, answers))
        if isinstance(answer, list):
            answer = answer[0] if len(set(answer)) == 1 else None
        container = get_proper_type(declared)
        item = self._shaped(items[0], answer, parts, ANY)
        return container.copy_modified(args=[item]) if isinstance(container, Instance) else declared

    def _in_role(self, role: str, parts: TensorType) -> TensorType:
        if role in ("mask", "indices"):
            dtype = self.reader.instance(bool_ if role == "mask" else i64)
            return parts._replace(dtype=dtype, tape=self.reader.instance(NoneTape))
        wanted = "real" if role == "reals" else self.operation.dtype
        if isinstance(wanted, type):
            return parts._replace(dtype=self.reader.instance(wanted))
        if wanted in ("real", "complex"):
            return parts._replace(dtype=elements.counterpart(self.reader, parts.dtype, wanted))
        return parts
