"""An operation's signatures: each of its cases with the dtypes and tapes that it takes."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

from cases import NUMBER, Case, Choice, guarded, of_one_tensor, solved
from spelling import shape_text, spelled
from table import TABLE

from shapetensor import dtypes
from shapetensor.dtypes import Complex, Dtype, Float, Inexact, Real
from shapetensor.mypy_plugin.declared import TENSOR_ROLES, Parameter, parameters_of, returned_by, roles_in
from shapetensor.shapes.rules.elementwise import unchanged
from shapetensor.tensor.declaration import Operation

_FEW_CASES = 16  # up to here, every dtype and every pair of tapes is spelled out


@dataclass(frozen=True)
class Elements:
    """The dtypes of one signature: its operands', its result's, their real counterpart, and that of a number."""

    operand: str
    result: str
    real: str = "Any"
    number: str = "Numeric"
    argument: bool = False


def written(operation: Operation, types: dict[str, str | None], required: set[str], result: str) -> Iterator[str]:
    """The signatures with these parameters' types. A parameter whose type is None is left out."""
    parameters = parameters_of(operation)
    # A required parameter after an optional one is given either by keyword or with all that come before it.
    late = next(
        (
            at
            for at, one in enumerate(parameters)
            if one.name in required
            and any(
                not other.required and other.name not in required and types[other.name] for other in parameters[:at]
            )
            and one.declared.kind is one.declared.POSITIONAL_OR_KEYWORD
        ),
        None,
    )
    if late is not None:
        yield from written(operation, types, required | {one.name for one in parameters[:late]}, result)
    parts, by_keyword = [], False
    for at, one in enumerate(parameters):
        if not by_keyword and (at == late or types[one.name] is None or one.declared.kind is one.declared.KEYWORD_ONLY):
            by_keyword = True
            parts.append("*")
        if types[one.name] is not None:
            stars = {one.declared.VAR_POSITIONAL: "*", one.declared.VAR_KEYWORD: "**"}.get(one.declared.kind, "")
            default = "" if one.required or one.name in required else " = ..."
            parts.append(f"{stars}{one.name}: {types[one.name]}{default}")
            by_keyword |= bool(stars)
    if only := sum(one.declared.kind is one.declared.POSITIONAL_ONLY for one in parameters):
        parts.insert(only, "/")
    yield f"({', '.join(parts).removesuffix(', *')}) -> {result}"


def lenient_signatures(operation: Operation) -> list[str]:
    """The signature that mypy reads with the plugin, which leaves all checks to it."""
    if operation.name in ("__iter__", "__abs__"):  # builtins reach these through protocols, past the plugin
        return overloads(operation)

    def annotation(parameter: Parameter) -> str:
        if parameter.role == "map":
            return "Callable[[Tensor[S, SomeDtype, D, T1]], AnyTensor] | None"
        if parameter.role == "data":  # as `Any`, it would be expected of an array, whose dtype would then be lost
            return "object"
        if parameter.role == "shape":
            return "Sequence[Any] | TypeForm[Any]" + " | None" * (not parameter.required)
        text = spelled(parameter.annotation)
        return text.replace("complex", "Numeric").replace("float", "Numeric") if parameter.role == "operand" else text

    parameters = parameters_of(operation)
    types: dict[str, str | None] = {one.name: annotation(one) for one in parameters}
    result = spelled(returned_by(operation))
    # Passed around as a value, where no hook sees its calls, such a function still keeps its argument's type.
    keeps = operation.rule is unchanged and operation.dtype == "same" and operation.exposure == "both"
    if keeps or any(one.role == "map" for one in parameters):
        types[parameters[0].name] = "Tensor[S, SomeDtype, D, T1]"
    return list(written(operation, types, set(), "Tensor[S, SomeDtype, D, T1]" if keeps else result))


def overloads(operation: Operation) -> list[str]:
    """The signatures that every checker reads without the plugin."""
    cases = list(solved(operation, TABLE.get(operation.rule, of_one_tensor)(operation)))
    few = len(cases) <= _FEW_CASES
    cases = guarded(parameters_of(operation)[0].name, cases)
    found = [
        signature
        for case in cases
        for elements, tapes in product(
            _elements(operation, case, few), _tapes(operation, case, few or case.gives == "S")
        )
        for signature in _signatures(operation, case, elements, *tapes)
    ]
    if any("Sequence[AnyTensor" in spelled(one.annotation) for one in parameters_of(operation)):
        found += lenient_signatures(operation)  # mypy infers nothing from a list of tensors that differ in shape
    return list(dict.fromkeys(found))


def _common(first: type[Dtype], second: type[Dtype]) -> str | None:
    """The type variable for the dtypes that two families share."""
    shared = dtypes.family(first) & dtypes.family(second)
    families = (first, second, Float, Real)
    return next((f"Some{kind.__name__}" for kind in families if shared and dtypes.family(kind) == shared), None)


def _tensors(operation: Operation, case: Case) -> list[Parameter]:
    """The parameters that are tensors in this case and that pass their tape on, with a main operand first."""
    found = [
        one
        for one in parameters_of(operation)
        if one.role in TENSOR_ROLES and one.role != "template" and case.given.get(one.name, "") not in (NUMBER, None)
    ]
    return sorted(found, key=lambda one: (not one.required, one.role != "operand"))


def _elements(operation: Operation, case: Case, few: bool) -> Iterator[Elements]:
    accepts, wanted = operation.accepts, operation.dtype
    own = f"Some{accepts.__name__}"
    by_role = {one.role: one for one in parameters_of(operation)}
    has_operand = any(one.role == "operand" for one in _tensors(operation, case))
    if "map" in by_role and case.given.get(by_role["map"].name, "") is not None:
        yield Elements(own, "Any")
    elif wanted == "argument":
        made = accepts.__name__ if operation.exposure == "constructor" else "Dtype"
        yield Elements(own, f"New{made}", argument=True)
        if not by_role["dtype"].required:
            default = by_role["dtype"].declared.default
            yield Elements(
                own, default.__name__ if default else own if has_operand else "Any" if "data" in by_role else "f32"
            )
    elif wanted == "complex":
        yield from (Elements(real, pair) for real, pair in [("f32", "c64"), ("f64", "c128")] * few)
        yield from (Elements(kept, kept) for kept in [_common(accepts, Complex)] * few if kept)
        yield Elements(own, "Any")
    elif wanted == "real" or "reals" in roles_in(returned_by(operation)):
        kept = _common(accepts, Real) or "Any"
        for operand, real in [*[("c64", "f32"), ("c128", "f64")] * few, (kept, kept), (own, "Any")]:
            yield Elements(operand, real if wanted == "real" else operand, real)
    else:
        fixed = wanted.__name__ if isinstance(wanted, type) else None
        if not has_operand:
            yield Elements(own, fixed or "Any")
        elif NUMBER in case.given.values():
            for kind, number in ((Dtype, "Whole"), (Inexact, "Fractional"), (Complex, "Numeric")):
                if operand := _common(accepts, kind):
                    yield Elements(operand, fixed or operand, number=number)
        else:
            yield Elements(own, fixed or own)


def _tapes(operation: Operation, case: Case, few: bool) -> Iterator[tuple[list[list[str]], str]]:
    """The tapes that each tensor may have, and the result's."""
    count = len(_tensors(operation, case))
    repeated = any(
        "[AnyTensor" in spelled(one.annotation) or one.declared.kind is one.declared.VAR_POSITIONAL
        for one in parameters_of(operation)
        if one.role == "operand"
    )
    hidden = any(
        one.role in ("map", "index", "data") and not _surely_plain(one, case) for one in parameters_of(operation)
    )
    anything = [["Any"]] * count
    if operation.tape == "needed":
        yield [["OwnedTape"]], "OwnedTape"
    elif not operation.taped or operation.tape == "owned":
        yield anything, "OwnedTape" if operation.taped else "NoneTape"
    elif hidden:
        yield [["T1"]] * count, "Any"
    elif not count:
        yield [], "NoneTape"
    else:
        leading = min(2, sum(one.required for one in _tensors(operation, case)))
        rest = [["T1", "NoneTape"]] * (count - leading)
        pairs = [[["T1"], ["T1", "NoneTape"]], [["NoneTape"], ["T1"]]]
        if operation.exposure == "function":  # with no `self` to settle T1 first, mypy infers nothing from a union
            # Few of them, since pyright evaluates an argument anew for each overload that it tries.
            pairs = [[["T1"], ["NoneTape"]], [["T1"], ["T1"]], pairs[1]][: 3 if few else 1]
        yield from (([*tapes, *rest], "T1") for tapes in (pairs if leading == 2 else [[["T1"]] * leading]))
        for at in range(2) if few and leading == 2 else ():
            yield [["OwnedTape" if place == at else "Any"] for place in range(count)], "OwnedTape"
        if count > 1 or repeated:
            yield anything, "Any"


def _surely_plain(parameter: Parameter, case: Case) -> bool:
    """Whether a function, an index or data is left out or holds no tensor."""
    given = case.given.get(parameter.name, Choice(""))
    return given is None or (parameter.role != "map" and given.text != "" and "Tensor" not in given.text)


def _signatures(
    operation: Operation, case: Case, elements: Elements, tapes: list[list[str]], tape: str
) -> Iterator[str]:
    tapes_by_name = {one.name: allowed for one, allowed in zip(_tensors(operation, case), tapes)}
    parameters = parameters_of(operation)
    mapped = any(one.role == "map" and case.given.get(one.name, "") is not None for one in parameters)

    def annotation(parameter: Parameter) -> str | None:
        given = case.given.get(parameter.name, "?")
        if given is None or (parameter.role == "dtype" and not elements.argument):
            return None
        if parameter.role == "map":
            return f"Callable[[Tensor[Any, {elements.operand}, D, T1]], AnyTensor] | None"
        if isinstance(given, Choice):
            return given.text
        if parameter.role in ("dtype", "device"):
            return (
                f"type[{elements.result}]" if parameter.role == "dtype" else "D" if parameter is parameters[0] else "D2"
            )
        if given == NUMBER:
            return elements.number + " | None" * (parameter.declared.default is None)

        def tensor(role: str) -> str:
            if role == "target":
                role = "operand" if given == case.given[parameters[0].name] else "indices"
            dtype = {"operand": elements.operand, "mask": "bool_", "indices": "NewInteger"}.get(role, "Any")
            device = "Any" if role == "template" else "D"
            allowed = tapes_by_name.get(parameter.name, ["Any"])
            return " | ".join(f"Tensor[{shape_text(given)}, {dtype}, {device}, {one}]" for one in allowed)

        text = spelled(parameter.annotation, tensor)
        exactly = parameter.name in case.given and parameter.required
        return text.removesuffix(" | complex").removesuffix(" | float") if exactly else text

    def is_required(parameter: Parameter) -> bool:
        given = case.given.get(parameter.name)
        if isinstance(given, Choice):
            default = parameter.declared.default
            return not given.optional or not any(
                type(value) is type(default) and value == default for value in given.values
            )
        return given == "?" or (parameter.role == "dtype" and elements.argument)

    shapes = iter(case.gives) if isinstance(case.gives, list) else None
    moved = [case.given.get(one.name, "?") for one in parameters[1:] if one.role == "device"]
    device = "D" if not moved else "Cpu" if moved == [None] else "D2"

    def result(role: str) -> str:
        shape: Any = next(shapes) if shapes else case.gives
        dtype = {"indices": "i64", "mask": "bool_", "reals": elements.real}.get(role, elements.result)
        kept = "NoneTape" if role in ("indices", "mask") else "Any" if mapped else tape
        return f"Tensor[{shape_text(shape)}, {dtype}, {device}, {kept}]"

    returned = (
        str(case.gives) if case.gives in ("NoSuchAxis", "AmbiguousAxes") else spelled(returned_by(operation), result)
    )
    required = {one.name for one in parameters if not one.required and is_required(one)}
    return written(operation, {one.name: annotation(one) for one in parameters}, required, returned)
