"""Tests on other platforms, from Linux on x86-64: Windows under Wine, Arm Linux under qemu, and free-threaded Python.

Each is installed in build/platforms when it is first used. That takes micromamba, and Debian's wine, wine64 and
qemu-user-static. Arguments after `--` go to the platform's Python, in place of the usual checks.
"""

import argparse
import os
import shutil
import struct
import subprocess
import sys
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
TESTS = ["tests/test_system.py", "tests/test_table.py", "tests/test_fuzzing.py"]
CHECKS = [["-m", "pytest", "-q", *TESTS], ["examples/demo.py"]]


class Platform(NamedTuple):
    """The programs that it needs, what conda-forge and pip are asked for, and what gives its Python's command."""

    programs: list[str]
    conda: list[str]
    pip: list[str]
    python: Callable[[Path], tuple[list[str | Path], dict[str, str]]]


def forwarding_library(name, target):
    """A DLL with no code, whose one export is another library's function."""
    start, strings = 0x1000, f"{name}\0{target}\0".encode()
    directory = struct.pack("<16x6I", 1, 1, 1, start + 40, start + 44, start + 48)
    exports = directory + struct.pack("<2IH", start + 51 + len(name), start + 50, 0) + strings
    header = struct.pack("<2s58xI4s2H12x2H", b"MZ", 64, b"PE", 0x8664, 1, 240, 0x2022)
    header += struct.pack("<H22xQ2I8xH6x2I4xH38x", 0x20B, 0x180000000, 0x1000, 0x200, 6, 0x2000, 0x200, 3)
    header += struct.pack("<3I120x", 16, start, len(exports))
    header += struct.pack("<8s4I12xI", b".edata", len(exports), start, 0x200, 0x200, 0x40000040)
    return header.ljust(0x200, b"\0") + exports.ljust(0x200, b"\0")


def under_wine(home):
    def path(*folders):
        return ";".join(f"Z:{folder}".replace("/", "\\") for folder in folders)

    variables = {
        "WINEPREFIX": str(home / "wine"),
        "WINEDEBUG": "-all",
        # Nothing is downloaded, no debugger waits after a crash, and the C library is Microsoft's.
        # Wine 8 crashes on the WMI query of `platform.machine`, which can do without it.
        "WINEDLLOVERRIDES": "mscoree,mshtml=;winedbg.exe,wbemprox=d;ucrtbase=n,b",
        "WINEPATH": path(home / "python/Library/bin"),
        "PYTHONPATH": path(ROOT, home / "packages"),
    }
    if not (home / "wine").exists():
        subprocess.run(["wine", "winecfg", "-v", "win10"], env=os.environ | variables, check=True)
    # Wine 8 lacks the library from which Rust's packages take random bytes, and has the function under its older name.
    if not (missing := home / "wine/drive_c/windows/system32/bcryptprimitives.dll").exists():
        missing.write_bytes(forwarding_library("ProcessPrng", "advapi32.SystemFunction036"))
    return ["wine", home / "python/python.exe"], variables


def under_qemu(home):
    """Python takes the script for itself, so the processes that it starts are emulated too."""
    script = home / "python/bin/emulated"
    script.write_text(
        '#!/bin/sh\ntop=${0%/bin/*}\nexec qemu-aarch64-static -cpu "${QEMU_CPU:-neoverse-n1}" -0 "$0" '
        '-L "$top/aarch64-conda-linux-gnu/sysroot" -E LD_LIBRARY_PATH="$top/lib" "$top/bin/python3.11" "$@"\n'
    )
    script.chmod(0o755)
    return [script], {"PYTHONPATH": f"{ROOT}:{home / 'packages'}"}


def without_gil(home):
    return [home / "python/bin/python"], {"PYTHONPATH": f"{ROOT}:{home / 'packages'}", "PYTHON_GIL": "0"}


def manylinux(machine):
    return [f"--platform=manylinux{version}_{machine}" for version in ("_2_28", "_2_27", "2014")]


PLATFORMS = {
    "windows": Platform(
        ["wine"],
        ["--platform=win-64", "python=3.12"],
        ["--platform=win_amd64", "--python-version=3.12", "colorama"],  # pip reads markers as on Linux
        under_wine,
    ),
    "arm": Platform(
        ["qemu-aarch64-static"],
        ["--platform=linux-aarch64", "python=3.11", "sysroot_linux-aarch64=2.28", "libstdcxx"],
        [*manylinux("aarch64"), "--python-version=3.11"],
        under_qemu,
    ),
    "free": Platform(
        [],
        ["python-freethreading=3.14"],
        [*manylinux("x86_64"), "--python-version=3.14", "--abi=cp314t"],
        without_gil,
    ),
}


def requirements():
    """Those of the library and the demo, and the least that tests need."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = (name for extra in ("check", "demo") for name in project["optional-dependencies"][extra])
    others = [name for name in extras if not name.startswith("shapetensor")]
    return [*project["dependencies"], *others, "hypothesis", "mpmath", "pytest"]


def install(platform, home):
    if missing := [name for name in ("micromamba", *platform.programs) if not shutil.which(name)]:
        raise SystemExit(f"{home.name} needs {' and '.join(missing)} on the PATH")
    stamp, wanted = home / "installed", repr([platform.conda, platform.pip, requirements()])
    if stamp.exists() and stamp.read_text() == wanted:
        return
    shutil.rmtree(home, ignore_errors=True)
    conda = ["micromamba", "create", "-qy", "--override-channels", "-c", "conda-forge", "-p", home / "python"]
    systems = {"CONDA_OVERRIDE_GLIBC": "2.28", "CONDA_OVERRIDE_WIN": "10"}
    subprocess.run([*conda, *platform.conda], env=os.environ | systems, check=True)
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-compile", "--only-binary=:all:", "--no-warn-conflicts"]
    subprocess.run([*pip, "--target", home / "packages", *platform.pip, *requirements()], check=True)
    stamp.write_text(wanted)


def failures(name, checks):
    """Run Python with each list of arguments, and give those with which it fails."""
    install(platform := PLATFORMS[name], home := (ROOT / "build/platforms" / name).resolve())
    python, variables = platform.python(home)
    for arguments in checks:
        print(title := f"{name}: python {' '.join(arguments)}", flush=True)
        # Under Wine, Python cannot start with a file for a standard stream.
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen([*python, *arguments], cwd=ROOT, env=os.environ | variables, **streams) as process:
            while output := process.stdout.read1():
                os.write(sys.stdout.fileno(), output)
        if process.returncode:
            yield title


def main():
    words = [*sys.argv[1:], "--"]
    ours, theirs = words[: words.index("--")], words[words.index("--") + 1 : -1]
    parser = argparse.ArgumentParser(prog="python -m tests.platforms", description=__doc__)
    parser.add_argument("platforms", nargs="+", choices=PLATFORMS)
    names = parser.parse_args(ours).platforms
    if failed := [title for name in names for title in failures(name, [theirs] if theirs else CHECKS)]:
        raise SystemExit("\n".join(["These failed:", *failed]))


if __name__ == "__main__":
    main()
