"""The programs in typecheck/ and examples/, under each checker and at run time."""

import ast
import inspect
import re
from typing import Any, get_args, get_origin

import pytest

import shapetensor as st
from shapetensor.mypy_plugin.declared import NAMESPACES, exposed_as, functions_of
from shapetensor.shapes.sizes import name_of
from shapetensor.shapes.targets import Open, read_size
from tests.checking import checkers
from tests.checking.checkers import CORRECT, EXAMPLES, MISTAKES, mistakes_in, type_assertions

PLANTED = [mistake for path in MISTAKES for mistake in mistakes_in(path)]


def test_there_are_enough_distinct_mistakes():
    assert len({mistake.message for mistake in PLANTED}) >= 250
    assert sum(mistake.everywhere for mistake in PLANTED) >= 150


def test_the_plugin_gives_each_mistake_one_line_and_nothing_else(tmp_path):
    checkers.configure(tmp_path)
    output = checkers.run([*checkers.COMMANDS["mypy"].split(), *checkers.copy_programs(tmp_path)], tmp_path)
    coded = {mistake: re.search(r"  \[[a-z-]+\]$", mistake.message) for mistake in PLANTED}
    expected = [
        f"{one.path}:{one.line}: error: {one.message}{'' if code else '  [shape]'}" for one, code in coded.items()
    ]
    assert sorted(output.splitlines()[:-1]) == sorted(expected)


@pytest.mark.parametrize("checker", checkers.COMMANDS)
def test_a_checker_without_the_plugin_catches_its_share_and_reports_nothing_false(checker, tmp_path):
    checkers.configure(tmp_path, plugin=False)
    errors = checkers.check(checker, tmp_path, *checkers.copy_programs(tmp_path, checkers.loosened))
    places = {mistake[:2] for mistake in PLANTED}
    assert [error for error in errors if error[:2] not in places] == []
    caught = {error[:2] for error in errors}
    assert [mistake for mistake in PLANTED if mistake.everywhere and mistake[:2] not in caught] == []


def assert_type_at_run_time(value, kind):
    if get_origin(kind) is tuple:
        assert len(value) == len(get_args(kind))
        for pair in zip(value, get_args(kind)):
            assert_type_at_run_time(*pair)
    elif get_origin(kind) is st.Tensor:
        shape, dtype, _, tape = get_args(kind)
        if dtype in (st.f32, st.f64, st.c64, st.c128, st.i64, st.bool_):
            assert (value.dtype, value.tape) == (dtype, tape)
        for size, wanted in zip(value.shape, map(read_size, get_args(shape)), strict=True) if get_args(shape) else ():
            assert wanted.fits(size) if isinstance(wanted, Open) else (name_of(size), size) == (name_of(wanted), wanted)
    else:
        assert isinstance(value, kind)
    return value


@pytest.mark.parametrize("path", CORRECT, ids=lambda path: path.stem)
def test_the_asserted_types_are_those_of_the_run_time(path, monkeypatch):
    source = path.read_text("utf-8")
    if checkers.without_new_syntax(source) != source:
        pytest.skip("this Python cannot run it")
    monkeypatch.setattr("typing.assert_type", assert_type_at_run_time)
    exec(compile(source, path, "exec"), {"__name__": __name__})


@pytest.mark.parametrize("path", MISTAKES, ids=lambda path: path.stem)
def test_the_run_time_raises_in_the_same_words(path):
    planted, names = {mistake.line: mistake.message for mistake in mistakes_in(path)}, {"__name__": __name__}
    for statement in ast.parse(path.read_text("utf-8")).body:
        code = compile(ast.Module([statement], []), path, "exec")
        if statement.lineno not in planted:
            exec(code, names)
            continue
        with pytest.raises((st.ShapeError, st.DtypeError, st.TapeError)) as raised:
            exec(code, names)
        assert str(raised.value).lower() == planted[statement.lineno].lower()  # Sigmoid speaks as sigmoid


OPERATORS = {
    **{
        getattr(ast, name): name.lower()
        for name in ("Add", "Sub", "FloorDiv", "Mod", "Pow", "Invert", "LShift", "RShift", "Eq", "Lt", "Gt")
    },
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.MatMult: "matmul",
    ast.USub: "neg",
    ast.Subscript: "getitem",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.NotEq: "ne",
    ast.LtE: "le",
    ast.GtE: "ge",
}


def outermost_call(node):
    """The public name of the operation or layer that gives an expression its value."""
    match node:
        case ast.BinOp(left, operator):
            return f"__{'r' * isinstance(left, ast.Constant)}{OPERATORS[type(operator)]}__"
        case ast.UnaryOp(operator) | ast.Compare(_, [operator]):
            return f"__{OPERATORS[type(operator)]}__"
        case ast.Call(ast.Name("abs")) | ast.Call(ast.Name("next"), [ast.Call(ast.Name("iter"))]):
            return "__abs__" if node.func.id == "abs" else "__iter__"
        case ast.Subscript(ast.Call(ast.Attribute(_, "split" | "nonzero" | "meshgrid" as name))):
            return name
        case ast.Subscript():
            return "__getitem__"
        case ast.Call(function):
            return outermost_call(function)
        case ast.Attribute(ast.Name("nn" | "fft" | "linalg" | "special" as module), name):
            return f"{module}.{name}"
        case ast.Attribute(_, name):
            return name


def test_every_operation_and_layer_has_a_case_with_an_exact_type():
    calls = [node.value for path in CORRECT for node in type_assertions(path.read_text("utf-8"))]
    covered = {outermost_call(call.args[0]) for call in calls if Any.__name__ not in ast.unparse(call.args[1])}
    public = {*exposed_as("method", "both", "property", "constructor")}
    for module in NAMESPACES:
        prefix = module.__name__.rpartition(".")[2].replace("functions", "")
        public |= {f"{prefix}.{name}".lstrip(".") for name in functions_of(module)}
    layers = inspect.getmembers(st.nn, lambda item: isinstance(item, type) and issubclass(item, st.nn.Module))
    public |= {f"nn.{name}" for name, _ in layers if name != "Module"}
    assert len(public) > 200
    assert public - covered == set()


def test_the_examples_need_no_escapes():
    assert [path for path in EXAMPLES if re.search(r"\bAny\b|\bcast\(|type: *ignore", path.read_text("utf-8"))] == []
