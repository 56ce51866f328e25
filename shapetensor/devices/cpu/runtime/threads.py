"""The worker threads, and how many of them there are."""

import ctypes
import math
import os
import re
import threading
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ....system import at_fork, usable_cores
from ...turns import RUNNING
from .allocator import aligned
from .dispatcher import (
    ALARM,
    FUNCTIONS,
    MOST_THREADS,
    PARKED,
    SCRATCH,
    SCRATCH_SIZE,
    SHARED_WORDS,
    THREADS,
    WORDS_PER_THREAD,
    dispatcher,
)


def available_cpus() -> int:
    """The CPUs that this process may use: those that it can be scheduled on, within its container's quota."""
    return min(len(usable_cores()), *cpu_quotas(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")), MOST_THREADS)


def cpu_quotas(membership: Path, root: Path) -> Iterator[int]:
    """The limits, in whole CPUs, of the control groups that a process is in, and of those around them."""
    lines = (line.split(":", 2) for line in _text_of(membership).splitlines())  # a path may have colons too
    paths = [fields[2] for fields in lines if len(fields) == 3 and (not fields[1] or "cpu" in fields[1].split(","))]
    for group in (Path(path.lstrip("/")) for path in [*paths, ""]):
        for folder in (group, *group.parents):
            first_version = (root / "cpu" / folder / f"cpu.cfs_{name}_us" for name in ("quota", "period"))
            for text in (_text_of(root / folder / "cpu.max"), " ".join(map(_text_of, first_version))):
                if limit := re.fullmatch(r"([1-9]\d*)\s+([1-9]\d*)", text.strip()):
                    yield math.ceil(int(limit[1]) / int(limit[2]))


def _text_of(file: Path) -> str:
    """Empty where the system has no such file, or hides it."""
    try:
        return os.fsdecode(file.read_bytes())
    except OSError:
        return ""


def _fence() -> None:
    """Have running workers see earlier stores before later ones, which Arm does not promise.

    There, nothing passes a lock's release that is followed by its acquisition.
    """
    lock = threading.Lock()
    for _ in range(2):
        with lock:
            pass


class Pool:
    """Workers spin in native code while work keeps coming, and otherwise wait on a lock, using no CPU.

    Change it under `RUNNING`. The first part of `scratch` is for a caller who holds that. One who does not keeps
    `in_use`, which leads to all the scratch memory that the workers may be given meanwhile.
    """

    def __init__(self) -> None:
        self.shared = aligned(8 * SHARED_WORDS).view(np.int64)
        self.shared[:] = 0
        for word, name in FUNCTIONS.items():
            self.shared[word] = ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0
        self.threads = 0  # not decided until it is first needed
        self.started = 1  # the caller is one
        self.scratch = aligned(0)
        self.scratch_size = 4096
        self.in_use: list[object] = []

    def resize(self, threads: int) -> None:
        """Use this many threads, the caller among them."""
        self.reserve(0, threads)
        _fence()
        self.shared[THREADS] = self.threads = threads

    def reserve(self, scratch_bytes: int, threads: int = 0) -> None:
        """Give every thread, also one that is about to stop, at least this much scratch memory."""
        size = max(self.scratch_size, -(-scratch_bytes // 4096) * 4096)
        total = size * max(threads, self.threads, self.started)
        if total > self.scratch.size or size > self.scratch_size:
            scratch = aligned(total)
            scratch.view(np.int64)[SCRATCH_SIZE] = size
            self.in_use.append(in_use := list[object]([scratch]))
            _fence()
            # No call comes between these, so Ctrl-C cannot leave the threads with the address of freed memory.
            self.shared[SCRATCH] = scratch.ctypes.data
            self.scratch, self.scratch_size, self.in_use = scratch, size, in_use

    def start_workers(self) -> None:
        new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
        while self.started < self.threads:
            thread, alarm = self.started, new_lock()
            ctypes.pythonapi.PyThread_acquire_lock(ctypes.c_void_p(alarm), 1)
            self.shared[ALARM + thread * WORDS_PER_THREAD] = alarm
            self.started += 1  # first, so that Ctrl-C cannot leave two threads with one number
            arguments = self.shared.ctypes.data, thread
            threading.Thread(target=dispatcher().work, args=arguments, name="shapetensor", daemon=True).start()

    def forget_workers(self) -> None:
        """In a forked child, which has none of its parent's threads."""
        self.started = 1
        self.shared[PARKED::WORDS_PER_THREAD] = 0


POOL = Pool()
at_fork(after_in_child=POOL.forget_workers)


def thread_count() -> int:
    """How many threads compiled code runs on: by default, as many as the CPUs that the process may use."""
    if not POOL.threads:
        set_threads(available_cpus())
    return POOL.threads


def set_threads(count: int) -> None:
    """Run compiled code on this many threads. Results do not depend on the number.

    >>> before = st.thread_count()
    >>> st.set_threads(1); st.thread_count()
    1
    >>> st.set_threads(before)
    """
    if type(count) is not int or not 1 <= count <= MOST_THREADS:
        raise ValueError(f"the number of threads is an int from 1 to {MOST_THREADS}, not {count!r}")
    with RUNNING:
        POOL.resize(count)
