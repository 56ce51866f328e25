"""Imports run one way through the package, and what is optional or slow to load is imported on first use."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import shapetensor as st

PACKAGE = Path(st.__file__).parent
# A part may import only those before it.
LAYERS = [
    *("publication", "system"),
    *("shapes", "dtypes", "primitives", "graph", "compounds", "batching", "compiler", "devices", "autodiff", "tensor"),
    *("linalg", "fft", "special", "transforms", "tree", "nn", "optim", "data", "checkpoint", "distributed", "debug"),
    *("exporter", "mypy_plugin", "commands", "__main__"),
]


def imports(path):
    """The absolute name of everything that a file imports, also inside functions."""
    package = ".".join(path.relative_to(PACKAGE.parent).parent.parts)
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def test_no_part_imports_a_later_one():
    upward = []
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        allowed = LAYERS[: LAYERS.index(path.relative_to(PACKAGE).parts[0].removesuffix(".py")) + 1]
        ours = [name for name in imports(path) if name.startswith("shapetensor.")]
        upward += [f"{path} imports {name}" for name in ours if name.split(".")[1] not in allowed]
    assert upward == []


def test_no_files_import_each_other_even_for_a_checker():
    paths = {".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}
    paths = {name.removesuffix(".__init__"): path for name, path in paths.items()}
    needs = {
        module: {name if name in paths else name.rpartition(".")[0] for name in imports(path)} - {module}
        for module, path in paths.items()
    }
    for part in ("expressions", "substitution", "values"):  # of one recursion, which `reading` begins
        needs[f"shapetensor.mypy_plugin.{part}"].discard("shapetensor.mypy_plugin.reading")
    order = list(TopologicalSorter(needs).static_order())  # which raises with the files of a cycle
    assert order.index("shapetensor.tensor.device") < order.index("shapetensor.tensor.tensor")


def test_the_shape_rules_need_only_python():
    packages = {name.partition(".")[0] for path in PACKAGE.glob("shapes/**/*.py") for name in imports(path)}
    assert packages - sys.stdlib_module_names <= {"shapetensor", "typing_extensions"}


def test_importing_the_package_loads_no_optional_or_slow_dependency():
    loaded = subprocess.check_output([sys.executable, "-c", "import sys, shapetensor; print(*sys.modules)"], text=True)
    assert "shapetensor.nn" in loaded.split() and "shapetensor.exporter.models" not in loaded.split()
    assert not {"cupy", "jax", "mpi4py", "mypy", "onnx", "pygls", "scipy", "torch"} & set(loaded.split())


def test_generated_python_runs_in_one_place():
    def runs_text(path):
        calls = (node.func for node in ast.walk(ast.parse(path.read_text("utf-8"))) if isinstance(node, ast.Call))
        return any(isinstance(function, ast.Name) and function.id in ("exec", "eval") for function in calls)

    assert [path.name for path in PACKAGE.rglob("*.py") if runs_text(path)] == ["generated.py"]


def test_public_classes_print_under_their_public_names():
    for package in (st, st.nn, st.optim, st.linalg, st.distributed):
        ours = [kind for name, kind in vars(package).items() if isinstance(kind, type) and name[0] != "_"]
        for kind in (kind for kind in ours if kind.__module__.startswith("shapetensor")):
            assert kind.__module__.count(".") <= 1 and getattr(sys.modules[kind.__module__], kind.__name__) is kind
    assert repr(st.ShapeError) == "<class 'shapetensor.ShapeError'>"
