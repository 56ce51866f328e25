"""The names that each line of some code spells.

Attributes and closure variables are known by name alone, whichever object has them. Little is asked of the bytecode:
what is not recognised counts as a use of the whole value, which guards more and never less.
"""

import dis
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby
from types import CodeType
from typing import Any, NamedTuple, TypeAlias


class Step(NamedTuple):
    """A "global", "local", "shared" variable or "constant"; or an "attribute" or "item" of what precedes it."""

    kind: str
    key: Any = None


# What is done with a value: the steps that are taken from it. What they lead to is used whole, unless they end in:
Path: TypeAlias = tuple[Step, ...]
WHOLE: Path = ()
LENGTH: Path = (Step("length"),)
UNREAD: Path = (Step("unread"),)  # it is only replaced, or its call is understood
NAMED: Path = (Step("named"),)  # a class that is not called
PERHAPS: Path = (Step("perhaps"),)  # no code names it, but it is inside something that is used whole

ROOTS = ("constant", "global", "local", "shared")  # the steps that have a value of their own

_BY_NAME = {"delattr", "getattr", "hasattr", "setattr"}
# With the number of arguments by which a call of one names its object, as `object.__setattr__(x, "k", 1)` does.
_REFLECTING = {"__dict__": None, "__delattr__": 2, "__getattribute__": 2, "__setattr__": 3}
_UNDERSTOOD = {
    "global": {"callable", "dir", "id", "isinstance", "issubclass", "len", "type", "vars", *_BY_NAME},
    "attribute": {"get", *_REFLECTING},
}
_TEXT = {"ascii", "format", "repr", "str"}


class Inspection(NamedTuple):
    """A look at an object itself, as `type` or `getattr` takes. An expression is a path, or None if it is computed.

    `name` is that of the attribute that is looked up: `UNREAD` if there is none, and `WHOLE` for all its own.
    Of an f-string, only a "fragment" is known.
    A computed subject comes from the paths `within` it, or if that is None from any on the line.
    One that `is_direct`, as `type` is, does not ask the object, and so can tell a size from its stand-in.
    """

    subject: Path | None
    name: Path | None
    within: tuple[Path, ...] | None = None
    is_direct: bool = False


@dataclass(slots=True)
class Line:
    """`paths` start at each name and constant. A line `identifies` if it tells objects apart by identity, and
    `compares` if it may compare two of them or make text of one."""

    paths: list[Path] = field(default_factory=list)
    inspections: list[Inspection] = field(default_factory=list)
    imports: list[str] = field(default_factory=list)
    identifies: bool = False
    compares: bool = False
    seeds: bool = False  # a `RandomState`, which first asks for entropy even so


class _Instruction(NamedTuple):
    name: str
    step: Step
    growth: int | None  # of the stack, unless it jumps
    line: int | None
    column: int | None


def lines_of(code: CodeType) -> dict[int | None, Line]:
    """By number. Under None are the instructions that belong to no line."""
    return _lines_of(code, code.co_firstlineno, code.co_linetable)


@lru_cache(maxsize=1024)
def _lines_of(code: CodeType, *_position: object) -> dict[int | None, Line]:
    instructions = list(_instructions(code))
    steps = [instruction.step for instruction in instructions]
    lines = defaultdict[int | None, Line](Line)
    endings: dict[int, Path] = {}  # what a call that is understood does with the value of an instruction
    for index, instruction in enumerate(instructions):
        endings |= _understand(instructions, steps, index, lines[instruction.line])
    for index, (name, step, _, number, _) in enumerate(instructions):
        line, (path, end) = lines[number], _path_from(steps, index)
        if step.kind in (*ROOTS, "attribute"):
            stored = instructions[end].name.startswith(("STORE", "DELETE"))
            line.paths.append(path + (UNREAD if stored else endings.get(end, WHOLE)))
        with_constant = "CONST" in instructions[index - 1].name or steps[index - 1].kind == "constant"
        if name == "IS_OP" and not with_constant:
            right = _operand(instructions, index)
            left = _operand(instructions, right[0]) if right else []
            line.inspections += [
                _inspection(instructions, one, UNREAD)._replace(is_direct=True) for one in (left, right)
            ]
            line.identifies = True
        if step == ("attribute", "RandomState") or step == ("global", "RandomState"):
            is_null = instructions[index + 1].name == "PUSH_NULL"
            line.seeds = not any("CALL" in one.name for one in instructions[index + 1 : index + 2 + is_null])
        line.imports += [step.key] * (name == "IMPORT_NAME")
        line.compares |= name in ("COMPARE_OP", "CONTAINS_OP") and not with_constant
        line.compares |= "FORMAT" in name or (step.kind in ("global", "attribute") and step.key in _TEXT)
    return dict(lines)


def _instructions(code: CodeType) -> Iterator[_Instruction]:
    for one in dis.get_instructions(code):
        name, key, (line, _, column, _) = one.opname, one.argval, one.positions or dis.Positions()
        if one.opcode in dis.hasname and name != "IMPORT_NAME":
            kind = "global" if name.endswith(("GLOBAL", "GLOBALS", "NAME")) else "attribute"
        elif one.opcode in dis.haslocal or one.opcode in dis.hasfree:
            kind = "shared" if name.endswith("DEREF") else "local"
        elif name.endswith("_SUBSCR") or one.argrepr == "[]":
            kind, key = "subscript", None
        else:
            kind = "constant" if name in ("LOAD_CONST", "LOAD_SMALL_INT") else "other"
        if kind == "local" and type(key) is tuple:  # several in one
            for verb, variable in zip(re.findall("LOAD|STORE", name), key, strict=True):
                yield _Instruction(verb, Step(kind, variable), 1 if verb == "LOAD" else -1, line, column)
        elif name not in ("EXTENDED_ARG", "NOP"):
            straight = one.opcode not in dis.hasjrel and name != "KW_NAMES"
            growth = dis.stack_effect(one.opcode, one.arg) if straight else None
            yield _Instruction(name, Step(kind, key), growth, line, column)


def _understand(instructions: list[_Instruction], steps: list[Step], index: int, line: Line) -> dict[int, Path]:
    """Note an instruction that inspects. Give what its call does with the values of other instructions, if known."""
    kind, name = steps[index]
    if instructions[index].name == "MATCH_CLASS":  # whose subject is on some earlier line
        line.paths += [_path_from(steps, at)[0] for at in range(index) if steps[at].kind == "local"]
        line.inspections.append(Inspection(None, None))
    if kind not in _UNDERSTOOD or name not in _UNDERSTOOD[kind]:
        return {}
    arguments = _arguments(instructions, index)
    paths = [_whole_path(instructions, argument) for argument in arguments]
    if name in _REFLECTING:
        start = next(at for at in range(index - 1, -1, -1) if steps[at].kind != "attribute")
        owner = Inspection(tuple(steps[start:index]), WHOLE if name == "__dict__" else None)
        line.inspections.append(Inspection(paths[0], paths[1]) if len(paths) == _REFLECTING[name] else owner)
        return {index: UNREAD}
    if not arguments:
        return {}
    if name == "len":
        return {arguments[0][-1]: LENGTH}
    if name == "get":
        key = steps[arguments[0][0]]
        return {index - 1: (Step("item", key.key),)} if key.kind == "constant" and len(arguments[0]) == 1 else {}
    looked_up = paths[1] if name in _BY_NAME and len(paths) > 1 else {"dir": None, "vars": WHOLE}.get(name, UNREAD)
    if looked_up is None and len(arguments) > 1:
        looked_up = _fragment(instructions, arguments[1][-1])
    is_direct = name in ("dir", "id", "type")
    line.inspections.append(_inspection(instructions, arguments[0], looked_up)._replace(is_direct=is_direct))
    line.identifies |= name == "id"
    tested = arguments[-1] if name in ("isinstance", "issubclass") else []  # a class that is named here is not called
    if any(steps[at].kind == "other" and instructions[at].name != "BUILD_TUPLE" for at in tested):
        tested = []
    return {index: UNREAD} | dict.fromkeys(tested, NAMED)


def _path_from(steps: list[Step], index: int) -> tuple[Path, int]:
    """A step with the attributes and constant items that are taken straight after it, and where they end."""
    path = [steps[index]]
    while index + 2 < len(steps):
        kind, key = steps[index + 1]
        if kind == "attribute" and key != "get":
            path, index = [*path, steps[index + 1]], index + 1
        elif kind == "constant" and type(key) in (int, str) and steps[index + 2].kind == "subscript":
            path, index = [*path, Step("item", key)], index + 2
        else:
            break
    return tuple(path), index


def _whole_path(instructions: list[_Instruction], expression: list[int]) -> Path | None:
    """The path that these instructions compute, if any. `type(x)` is `x.__class__`, and `x.get("k")` is `x["k"]`."""
    steps = [instructions[at].step for at in expression] + [Step("other")] * 2
    path, end = _path_from(steps, 0)
    if end == len(expression) - 1:
        return path
    if (argument := _only_argument(instructions, expression, 0)) and path == (Step("global", "type"),):
        inner = _whole_path(instructions, argument)
        return inner and (*inner, Step("attribute", "__class__"))
    if steps[end + 1] == ("attribute", "get") and len(_only_argument(instructions, expression, end + 1)) == 1:
        kind, key = steps[end + 2]
        return (*path, Step("item", key)) if kind == "constant" else None
    return None


def _only_argument(instructions: list[_Instruction], expression: list[int], position: int) -> list[int]:
    """Its instructions, if an expression ends by calling what it loads at this position with one argument."""
    arguments = _arguments(instructions, expression[position])
    rest = expression[position + 1 + len(arguments[0]) :] if len(arguments) == 1 else []
    return arguments[0] if [instructions[at].name for at in rest] in (["CALL"], ["PRECALL", "CALL"]) else []


def _inspection(instructions: list[_Instruction], expression: list[int], name: Path | None) -> Inspection:
    """A look at what these instructions compute."""
    steps = [instructions[at].step for at in expression] + [Step("other")] * 2
    if steps[0].kind not in ROOTS:
        return Inspection(None, name)
    within = (_path_from(steps, at)[0] for at in range(len(expression)) if steps[at].kind in ROOTS)
    return Inspection(_whole_path(instructions, expression), name, tuple(within))


def _operand(instructions: list[_Instruction], index: int) -> list[int]:
    """The instructions that compute the top of the stack before `index`, or none if there is a jump among them."""
    depth = 0
    for at in range(index - 1, -1, -1):
        if (growth := instructions[at].growth) is None:
            break
        if (depth := depth + growth) > 0:
            return list(range(at, index))
    return []


def _fragment(instructions: list[_Instruction], index: int) -> Path | None:
    """Constant text that is part of the f-string that this instruction builds."""
    name, (_, pieces), *_ = instructions[index]
    for _ in range(pieces if name == "BUILD_STRING" else 0):
        if not (piece := _operand(instructions, index)):
            break
        kind, text = instructions[index := piece[0]].step
        if len(piece) == 1 and kind == "constant":
            return (Step("fragment", text),)
    return None


def callee_at(code: CodeType, offset: int) -> Path:
    """The start of the innermost call whose text includes that of an instruction, or no path."""
    spans = [((one[0], one[2]), (one[1], one[3])) if None not in one else None for one in code.co_positions()]
    here: Any = spans[offset // 2]
    calls: list[Any] = [spans[one.offset // 2] for one in dis.get_instructions(code) if one.opname.startswith("CALL")]
    call = next((one for one in calls if one and here and one[0] <= here[0] and here[1] <= one[1]), None)
    instructions = list(_instructions(code))
    steps = [instruction.step for instruction in instructions]
    starts = (at for at, one in enumerate(instructions) if call and (one.line, one.column) == call[0])
    return next((_path_from(steps, at)[0] for at in starts if steps[at].kind in ROOTS), ())


def _arguments(instructions: list[_Instruction], index: int) -> list[list[int]]:
    """The instructions that compute each argument, if what `index` loads is called there and then.

    Only the depth of the stack is followed: an instruction belongs to the lowest argument that is still to change.
    """
    if instructions[index].growth != (2 if instructions[index].step.kind == "global" else 1):
        return []
    depths = [0]
    while (last := instructions[index + len(depths)]).growth is not None and depths[-1] + last.growth > 0:
        depths.append(depths[-1] + last.growth)
    owners = groupby(range(index + 1, index + len(depths)), lambda at: min(depths[at - index :]))
    arguments = [list(group) for _, group in owners]
    return arguments if last.name in ("CALL", "PRECALL") and len(arguments) == depths[-1] else []
