"""The process in which one runner times some rows. It reads a job as JSON, and writes a line for each row."""

import gc
import importlib
import json
import re
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean
from time import perf_counter
from typing import Any

import numpy as np

from .avx2 import hold_us_to_avx2
from .row import RUNNERS, Array, Row, Work
from .suites import all_rows

_RUNS = 20  # that a row's seconds are divided into
_SAMPLES = 64


@dataclass
class Measurement:
    """Seconds a call, seconds of the first call, the process's peak bytes, and a digest of each result."""

    seconds: float = 0
    first: float = 0
    memory: int = 0
    digests: list[list[float]] = field(default_factory=list)
    error: str = ""


def library_of(runner: str, device: str) -> Any:
    return importlib.import_module(f"{__package__}.libraries.{RUNNERS[runner].library}").Library(
        RUNNERS[runner], device
    )


def measure(library: Any, row: Row) -> Measurement:
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    work: Work = getattr(library, row.builder)(row.arrays(), **row.settings)
    start = perf_counter()
    results = work.read(work.call())
    first = perf_counter() - start
    results += [one for _ in range(row.checked - 1) for one in work.read(work.call())]
    digests = list(map(_digest, results))
    del results
    runs = _time(work, row.seconds)
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    # Stalls are noise on an idle machine, and the whole point on a busy one.
    return Measurement(fmean(runs) if row.busy else min(runs), first, 1024 * int(peak), digests)


def _time(work: Work, seconds: float) -> list[float]:
    """The seconds a call in each of several runs of calls."""
    call, calls, runs = work.call, 1, list[float]()
    end = perf_counter() + seconds
    while len(runs) < 3 or perf_counter() < end:
        start = perf_counter()
        for _ in range(calls - 1):
            call()
        work.wait(call())
        runs.append((perf_counter() - start) / calls)
        calls = max(1, int(seconds / _RUNS / min(runs)))
    return runs


def _digest(array: Array) -> list[float]:
    """The size, and elements from seeded places."""
    places = np.random.default_rng(0).integers(array.size, size=min(array.size, _SAMPLES))
    picked = array.flat[places if array.size > _SAMPLES else slice(None)]
    return [array.size, *picked.astype(complex).view(float).tolist()]


def main() -> None:
    job = json.load(sys.stdin)
    rows = {row.name: row for row in all_rows(job["seed"])}
    library = library_of(job["runner"], job["device"])
    if job["avx2"] and RUNNERS[job["runner"]].library == "ours":
        hold_us_to_avx2()
    for name in job["rows"]:
        gc.freeze()  # or a full collection would walk all that the imports and earlier rows made
        try:
            found = measure(library, rows[name])
        except Exception as error:
            found = Measurement(error=f"{type(error).__name__}: {error}".splitlines()[0])
        print(json.dumps(asdict(found)), flush=True)
        gc.collect()


if __name__ == "__main__":
    main()
