"""Matching tensors against the annotations of a module's or a function's parameters."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from mypy.expandtype import expand_type
from mypy.subtypes import is_same_type, is_subtype
from mypy.typeops import get_all_type_vars
from mypy.types import (
    CallableType,
    TupleType,
    Type,
    TypeVarId,
    TypeVarLikeType,
    TypeVarTupleType,
    TypeVarType,
    UnpackType,
    get_proper_type,
)

from ..dtypes import DtypeError, Integer
from ..shapes.dims import Dim, ShapeError
from ..shapes.polynomials import Polynomial
from ..shapes.sizes import Dims, explain, is_one, name_of, show_size
from ..shapes.symbols import UNKNOWN, UNSIZED, from_polynomial, polynomial_of
from ..tensor.device import DeviceError
from ..tensor.tensor import NoneTape, OwnedTape, TapeError
from . import elements
from .evaluation import Either, Run, has_open_rank
from .reading import Reader
from .structures import ANY_ITEM, aligned, is_bare, joined_tape, paired_dims, sizeless
from .substitution import substituted_size
from .summaries import fits
from .translation import ANY, EXPRESSIONS, TensorType, is_any, is_instance, takes_size, unmarked, variable_of
from .values import is_size


class Pair(NamedTuple):
    """An annotated tensor and the one in its place."""

    path: str
    formal: TensorType
    actual: TensorType


def has_arithmetic(found: Type | None) -> bool:
    """Whether `Add` or its kin occur in a type."""
    spelled = str(found)
    return any(f"{name}[" in spelled for name in EXPRESSIONS)


def show_dims(dims: Dims) -> str:
    parts = [
        "..." if isinstance(size, Either) else f"*{size.variable}" if isinstance(size, Run) else show_size(size)
        for size in dims
    ]
    return f"({', '.join(parts)}{',' if len(dims) == 1 else ''})"


class Matching:
    """The values that one call gives to its signature's type variables."""

    def __init__(self, name: str, variables: Sequence[TypeVarLikeType], reader: Reader, verb: str = "takes") -> None:
        self.name, self.reader, self.verb = name, reader, verb
        self.open = {variable.id: variable for variable in variables}
        self.values: dict[TypeVarId, Type] = {}
        self.pairs: list[Pair] = []
        self.sizes: dict[str, Any] = {}  # of the dims that the annotations leave open, by path
        self.names: dict[type, list[Any]] = {}  # the same, by name
        self.is_refused = False  # whether a value broke a variable's bound

    def pair(self, formal: Type, actual: Type, path: str = "") -> Type:
        """Take in the tensors of a value, and give the annotation with those left for mypy to accept."""

        def visit(wanted: TensorType, given: TensorType, where: str) -> TensorType:
            self.pairs.append(Pair(where, wanted, given))
            self.bind_shape(wanted.shape, given.shape)
            for at, own, size in paired_dims(self.reader.dims(wanted.shape), self.reader.dims(given.shape)):
                if is_bare(own) and ANY_ITEM not in where:
                    self.sizes[f"{where}#{at}"] = UNSIZED if is_one(size) else size  # a One may stretch
                    self.names.setdefault(name_of(own), []).append(size)
            return TensorType()

        return aligned(self.reader, formal, actual, visit, path)

    def require(self) -> None:
        """Raise if one of the tensors that were paired surely does not fit."""
        for _, formal, actual in self.pairs:
            self.solve_arithmetic(formal.shape, actual.shape)
        for _, formal, actual in self.pairs:
            self.require_elements(formal, actual)
            self.require_shape(formal.shape, actual.shape)
            self._require_tape(formal.tape, actual.tape)

    def give_up(self, formals: Iterable[Type]) -> None:
        """Take `Any` for the variables of these types that have no value."""
        for variable in (one for formal in formals for one in get_all_type_vars(formal)):
            if variable.id in self.open and variable.id not in self.values:
                self.values[variable.id] = self._anything(variable)

    def _anything(self, variable: TypeVarLikeType) -> Type:
        return self.reader.instance(tuple, ANY) if isinstance(variable, TypeVarTupleType) else ANY

    def bind(self, formal: Type, actual: Type) -> None:
        """Give a variable of the signature its value, unless it has one or that breaks its bound."""
        formal = get_proper_type(formal)
        if not isinstance(formal, (TypeVarType, TypeVarTupleType)) or formal.id not in self.open:
            return
        if formal.id in self.values and not is_any(self.values[formal.id]):
            return
        bounds = formal.values or [formal.upper_bound] if isinstance(formal, TypeVarType) else []
        if not bounds or any(is_subtype(unmarked(actual), bound, ignore_promotions=True) for bound in bounds):
            self.values[formal.id] = actual
        else:
            self.is_refused = True

    def bind_size(self, formal: Type, value: Any) -> bool:
        """Bind a parameter such as `width: Given[Width]` to an argument that was read; whether that was done."""
        variable = get_proper_type(formal)
        if isinstance(value, type) and issubclass(value, Dim) and value.size is not None:
            value = value()  # the class of a fixed axis does for its size
        if not takes_size(formal) or not is_size(value) or not isinstance(variable, TypeVarType):
            return False
        actual = self.reader.size_type(value)
        self.bind(formal, actual)
        return self.values.get(variable.id) == actual

    def bind_shape(self, formal: Type, actual: Type) -> None:
        """Bind the variables that stand for a whole shape, a dim or a run of dims."""
        formal, actual = get_proper_type(formal), get_proper_type(actual)
        self.bind(formal, actual)
        if not isinstance(formal, TupleType) or not isinstance(actual, TupleType):
            return
        wanted, given = list(formal.items), list(actual.items)
        for end in (0, -1):
            while wanted and given and not any(isinstance(items[end], UnpackType) for items in (wanted, given)):
                self.bind(wanted.pop(end), given.pop(end))
        if len(wanted) == 1 and isinstance(wanted[0], UnpackType):
            self.bind(wanted[0].type, self.reader.tuple_of(given))

    def solve_arithmetic(self, formal: Type, actual: Type) -> None:
        """Bind each variable that stands only inside arithmetic, as `N` in `Mul[L[2], N]`, where that is linear."""
        wanted, given = self.reader.dims(expand_type(formal, self.values)), self.reader.dims(actual)
        if len(wanted) != len(given):
            return
        for size, value in zip(wanted, given):
            expression, total = (polynomial_of(one) if is_size(one) else None for one in (size, value))
            if expression is None or total is None:
                continue
            unbound = [one for one in self.open.values() if one.id not in self.values and takes_size(one)]
            used = [one for one in unbound if variable_of(one) in expression.variables]
            alone = len(used) == 1 and expression == Polynomial.of(variable_of(used[0]))  # its bound has refused it
            if len(used) == 1 and not alone and (root := expression.solved_for(variable_of(used[0]), total)):
                self.bind(used[0], self.reader.size_type(from_polynomial(root)))

    def _wanted(self, formal: Type) -> Dims:
        """The dims that an annotation asks for. A bare name may have any size; arithmetic on it is on that one."""

        def named_size(variable: Any) -> Any:
            found = [sizes[0] for name, sizes in self.names.items() if name and name.variable == variable]  # type: ignore[attr-defined]
            return found[0] if found else None

        def size(own: Any) -> Any:
            return own if not is_size(own) else sizeless(own) if is_bare(own) else substituted_size(own, named_size)

        dims, written = self.reader.dims(self.solved(formal)), self.reader.dims(formal)
        result = list(dims)
        for at, own, _ in paired_dims(written, dims):
            if not get_all_type_vars(self.reader.size_type(own)):
                result[at] = size(own)
        return tuple(result)

    def require_shape(self, formal: Type, actual: Type) -> None:
        """Raise if a shape surely is not the annotated one, with what is bound so far."""
        wanted, given = self._wanted(formal), self.reader.dims(actual)
        if any(isinstance(size, Either) for size in wanted + given):
            fixed = [size for size in wanted if not isinstance(size, Either)]
            is_short = not has_open_rank(given) and len(given) < len(fixed)
            reasons = ["it has too few axes"] * is_short
            reasons += [self._mismatch(size, own) for _, own, size in paired_dims(wanted, given)]
        elif len(wanted) != len(given):
            reasons = ["the ranks differ"]
        else:
            reasons = list(map(self._mismatch, given, wanted))
        if reason := next(filter(None, reasons), ""):
            sizes = {key: one for key, one in self.values.items() if not isinstance(self.open[key], TypeVarTupleType)}
            spelled = self.reader.dims(expand_type(formal, sizes))
            raise ShapeError(f"{self.name} {self.verb} {show_dims(spelled)}, not {show_dims(given)}: {reason}")

    def _mismatch(self, given: Any, wanted: Any) -> str:
        if isinstance(given, Run) or isinstance(wanted, Run):
            return "" if given == wanted or UNKNOWN in (given, wanted) else "the ranks differ"
        return "" if fits(self.reader, given, wanted) else explain(given, wanted)

    def _require_tape(self, formal: Type, actual: Type) -> None:
        if isinstance(formal, TypeVarType) and formal.id in self.open:
            self.values[formal.id] = joined_tape(self.reader, [self.values.get(formal.id, actual), actual])
        elif not is_any(formal) and not is_any(actual) and not is_same_type(formal, actual):
            if is_instance(formal, NoneTape):
                fix = "detach() it, or let a type variable stand for the tape"
            else:
                fix = "compute it from x.trace()" if is_instance(formal, OwnedTape) else "trace_like() gives it that"
            raise TapeError(self._instead(formal, actual, fix))

    def _instead(self, formal: Type, actual: Type, fix: str) -> str:
        return f"{self.name} {self.verb} a tensor of {elements.label(formal)}, not {elements.label(actual)}: {fix}"

    def require_elements(self, formal: TensorType, actual: TensorType) -> None:
        """Bind a tensor's dtype, device and tape, and raise if the dtype or the device is not the annotated one."""
        dtype = get_proper_type(formal.dtype)
        if isinstance(dtype, TypeVarType) and dtype.id in self.open and (kind := elements.dtype_class(dtype)):
            if kind is Integer:
                elements.require_indices(self.name, actual.dtype)
            elements.require_family(self.name, actual.dtype, kind)
        for wanted, given in zip(formal[1:], actual[1:]):
            self.bind(wanted, given)
        try:
            elements.shared_dtype(self.name, [actual.dtype, self._value(formal.dtype)])
            elements.shared_device(self.name, [actual.device, self._value(formal.device)])
        except (DtypeError, DeviceError) as error:
            if self.verb == "takes":
                raise
            at, fix = (1, "convert it with to_dtype()") if isinstance(error, DtypeError) else (2, "use to_device()")
            raise type(error)(self._instead(formal[at], actual[at], fix)) from None

    def _value(self, found: Type) -> Type:
        return self.values.get(found.id, ANY) if isinstance(found, TypeVarType) and found.id in self.open else found

    def solved(self, found: Type) -> Type:
        """A type with each variable of the signature replaced by its value, or else by `Any`."""
        unknown = {
            key: self._anything(variable)
            for key, variable in self.open.items()
            if isinstance(variable, (TypeVarType, TypeVarTupleType))
        }
        return self.reader.normalized(expand_type(found, {**unknown, **self.values}))

    def partly_solved(self, signature: CallableType) -> CallableType:
        """A signature with only the unbound variables left for mypy."""
        solved = expand_type(signature.copy_modified(variables=[]), self.values)
        return solved.copy_modified(
            arg_types=list(map(self.reader.normalized, solved.arg_types)),
            ret_type=self.reader.normalized(solved.ret_type),
            variables=[variable for variable in self.open.values() if variable.id not in self.values],
        )
