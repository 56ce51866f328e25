"""All that differs between Linux, macOS and Windows."""

import ctypes
import os
import shlex
import stat
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

_COLLAPSE = 25  # Linux's advice to move a range into huge pages, at the same addresses
_AT_HWCAP2, _HWCAP2_BF16 = 26, 1 << 14  # of Linux's auxiliary vector

# What compiled code calls by name. LLVM turns the last five into calls on a processor that lacks their instructions.
_MATH = ("atan2", "cos", "exp", "fmod", "log", "pow", "sin", "ceil", "floor", "trunc", "rint", "fma")
C_FUNCTIONS = ("memcpy", "memmove", "memset", *_MATH, *(f"{name}f" for name in _MATH))
_PATIENCE = (0.01, 0.03, 0.1, 0.3, 1.0, 1.5, 2.0)  # seconds between tries to replace a file

# On Windows, Python makes a folder of mode 0o700 private, and a file stays so when it is moved out.
STAGING_MODE = 0o777 if sys.platform == "win32" else 0o700


def at_fork(**hooks: Callable[[], object]) -> None:
    """`os.register_at_fork`, where processes can fork."""
    if sys.platform != "win32":
        os.register_at_fork(**hooks)


def usable_cores() -> set[int]:
    """Those that this process can be scheduled on."""
    if sys.platform == "linux":
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def reports_arm_bf16() -> bool:
    """Whether the system says that an Arm processor has the dot product of `bf16`, which LLVM does not ask it."""
    return sys.platform == "linux" and bool(ctypes.CDLL(None).getauxval(_AT_HWCAP2) & _HWCAP2_BF16)


def move_to_huge_pages(addresses: range) -> None:
    """Only Linux can, and it may decline."""
    if sys.platform == "linux":
        ctypes.CDLL(None).madvise(ctypes.c_void_p(addresses.start), ctypes.c_size_t(len(addresses)), _COLLAPSE)


def native_functions() -> dict[str, int]:
    """The addresses of those functions of compiled code that LLVM would not find by their names.

    On Windows it would search all loaded libraries, of which several have a `pow` or a `memcpy` of their own.
    """
    functions: dict[str, Any] = {}
    if sys.platform == "win32":
        runtime, kernel = ctypes.CDLL("ucrtbase"), ctypes.CDLL("kernel32")
        functions = {name: runtime[name] for name in C_FUNCTIONS}
        functions["__chkstk"] = ctypes.CDLL("ntdll")["__chkstk"]  # it touches each page of a large frame in turn
        functions["sched_yield"] = functions["usleep"] = kernel.SwitchToThread  # the shortest sleep takes 15 ms
    return {name: ctypes.cast(function, ctypes.c_void_p).value or 0 for name, function in functions.items()}


def is_private(status: os.stat_result) -> bool:
    """Whether only this user and the administrator can write to something. Windows does not say in the status."""
    if sys.platform == "win32":
        return True
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def changed_at(status: os.stat_result) -> float:
    """When a file was last written or replaced."""
    return max(status.st_ctime, status.st_mtime) if sys.platform == "win32" else status.st_ctime


def replace(new: Path, old: Path) -> None:
    """Put a file in the place of another in one step.

    Windows refuses while any program has either open, as a virus scanner briefly does. If that lasts, both are kept.
    """
    if sys.platform != "win32":
        return os.replace(new, old)
    for pause in _PATIENCE:
        try:
            return os.replace(new, old)
        except PermissionError as error:
            refusal = error
        time.sleep(pause)
    kept = new.rename(old.with_stem(f"{old.stem}-{os.urandom(4).hex()}"))
    raise PermissionError(
        f"cannot replace '{old}', which is open in some program or is read-only: the new file is '{kept}'"
    ) from refusal


def command_line(words: list[str]) -> str:
    """A command, quoted for the system's shell."""
    from subprocess import list2cmdline

    return list2cmdline(words) if sys.platform == "win32" else shlex.join(words)
