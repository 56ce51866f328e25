"""`shapetensor check`, on folders as users lay them out."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.editor import ENVIRONMENT
from shapetensor import commands
from shapetensor.commands.projects import module_at

PRELUDE = "import shapetensor as st\nfrom shapetensor import nn\nclass Batch(st.Dim): ...\ndev = st.Cpu()\n"


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def check(tmp_path, cache):
    """`check(files, *arguments)` gives the status and the output's lines."""

    def run(files, *arguments):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        done = subprocess.run(
            [sys.executable, "-m", "shapetensor", "check", *arguments],
            cwd=tmp_path,
            env=ENVIRONMENT | {"MYPY_CACHE_DIR": str(cache), "PYTHONIOENCODING": "utf-8"},
            capture_output=True,
            encoding="utf-8",
        )
        return done.returncode, (done.stdout + done.stderr).splitlines()

    return run


def test_mistakes_are_found_with_no_configuration_in_any_layout(check):
    status, output = check(
        {
            "one/model.py": PRELUDE + "layer = nn.Linear(3, 4)\n",
            "one/train.py": "from model import dev, layer\ndef main():\n    layer(dev.zeros((5,)))\n",
            "two/model.py": PRELUDE + "layer = nn.Linear(5, 4)\n",
            "two/train.py": "from model import dev, layer\nx = dev.zeros((5,))\nx = layer(x)\nx.sum(1)\n",
            "parts/base.py": PRELUDE + "x = dev.zeros((2,))\n",
            "parts/absolute.py": "from parts.base import x\n",
            "parts/relative.py": "from .base import x\nx.mT\n",
            "src/package/__init__.py": "from parts import base\ny = base.x\n",
            "tests/test_it.py": "import scipy\nfrom package import y\ny.reshape((3,))\nimport misspelt_module\n",
        },
        ".",
    )
    assert status == 1
    assert sorted(line for line in output if "note:" not in line) == [
        "5 errors in 9 files",
        "one/train.py:3: error: Linear of 3 cannot take (5,): 5 is not 3  [shape]",
        "parts/relative.py:2: error: cannot transpose the matrices of (2,): it has fewer than two axes  [shape]",
        "tests/test_it.py:3: error: cannot reshape (2,) to (3,): 2 elements are not 3  [shape]",
        "tests/test_it.py:4: error: Cannot find implementation or library stub for module named "
        '"misspelt_module"  [import-not-found]',
        "two/train.py:4: error: (4,) has no axis 1  [shape]",
    ]


LISTED = """\
from typing import TypeVar
T = TypeVar("T")
x = dev.zeros((Batch(2), 6))
é = "😀"; a, b = x.split(2, 1)
for row in [a, b]:
    pair = (row.sum(), len(row))
kept = x[x > 0]
def untyped(y):
    z = y.relu()
"""


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_shapes_stand_beside_their_assignments_also_when_the_cache_has_the_file(check, encoding, newline):
    files = {"model.py": (PRELUDE + LISTED).replace("\n", newline).encode(encoding)}
    assert check(files, "model.py") == (0, ["No errors in 1 file"])
    status, output = check({}, "--shapes", "model.py")
    assert status == 0
    assert output[6:] == [
        ' 6   T = TypeVar("T")',
        " 7   x = dev.zeros((Batch(2), 6))      # x: (Batch, 6)",
        ' 8   é = "😀"; a, b = x.split(2, 1)     # a: (Batch, 3), b: (Batch, 3)',
        " 9   for row in [a, b]:                # row: (Batch, 3)",
        "10       pair = (row.sum(), len(row))  # pair: tuple[(), int]",
        "11 ? kept = x[x > 0]                   # kept: (?,)",
        "12   def untyped(y):",
        "13 ?     z = y.relu()                  # z: ?",
        "",
        "5 of 7 shapes exact (71%), 1 partly unknown, 1 unknown",
        "No errors in 1 file",
    ]


@pytest.mark.parametrize("page", ["README.md", "docs/editors.md"])
def test_the_manual_shows_what_the_command_prints(check, page):
    text = (Path(__file__).parents[2] / page).read_text("utf-8")
    shown = text.partition("$ shapetensor check --shapes model.py\n")[2].partition("```")[0]
    source = "\n".join(re.findall(r"^\d [ ?] (.*?)(?: +# .*)?$", shown, re.MULTILINE))
    assert check({"model.py": source}, "--shapes", "model.py") == (1, shown.splitlines())


def test_a_project_s_own_settings_hold_too(check):
    files = {"mypy.ini": "[mypy]\nmypy_path = lib\npretty = True\n", "lib/base.py": PRELUDE}
    assert check(files | {"a.py": "from base import dev\ndev.zeros(()).sum(0)\n"}, "a.py") == (
        1,
        ["a.py:2: error: () has no axis 0  [shape]", "1 error in 1 file"],
    )


@pytest.mark.parametrize(
    ("files", "path", "message"),
    [
        ({}, "absent.py", "cannot read absent.py: No such file"),
        ({"notes/a.txt": ""}, "notes", "There are no .py[i] files in directory 'notes'"),
        ({"a.py": "x = 1\n".encode("utf-16")}, "a.py", "cannot read a.py as Python, which is UTF-8 by default"),
        ({"a.py": "x = (\n"}, "a.py", "a.py:1: error: '(' was never closed"),
    ],
)
def test_what_cannot_be_checked_is_no_success(check, files, path, message):
    status, output = check(files, "--shapes", path)
    assert status == 2 and message in output[0]


@pytest.mark.parametrize(("arguments", "package"), [(["check", "a.py"], "mypy"), (["lsp"], "pygls")])
def test_a_missing_extra_is_named(arguments, package, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(SystemExit, match="2"):
        commands.main(arguments)
    command = arguments[0]
    assert capsys.readouterr().err == f'shapetensor {command} needs {package}: pip install "shapetensor[{command}]"\n'


def test_a_folder_that_only_shares_a_library_s_name_is_not_a_package(tmp_path):
    path = Path(tmp_path, "shapetensor", "scripts", "train.py")
    assert module_at(path, PRELUDE) == (path, "train", path.parent)
