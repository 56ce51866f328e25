"""Starting a process for each runner, and collecting what they measure."""

import json
import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import median

from . import avx2
from .row import RUNNERS, Row
from .worker import Measurement

# The peers take their memory from malloc, and fresh pages can cost more than the arithmetic on them.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 34)}


@dataclass
class Session:
    """What all processes of one run share. `cache` is the folder for `torch.compile`'s code and ONNX files."""

    runners: list[str]
    device: str
    seed: int | None
    cache: Path
    rounds: int
    avx2: bool

    def measure(self, rows: list[Row]) -> dict[str, dict[str, Measurement]]:
        """By row and runner: the median time of the rounds, and otherwise what the first one found."""
        times = defaultdict[tuple[str, str], list[float]](list)
        found: dict[str, dict[str, Measurement]] = {row.name: {} for row in rows}
        groups = [[row] for row in rows] if rows[0].alone else [rows]
        for _, group, runner in product(range(self.rounds), groups, self.runners):
            if names := [row.name for row in group if runner in row.runners]:
                _show_progress(f"{names[0]}: {runner}")
                with _busy_core() if group[0].busy else nullcontext():
                    for name, new in zip(names, self._run(runner, names)):
                        kept = found[name].setdefault(runner, new)
                        times[name, runner].append(new.seconds)
                        kept.seconds, kept.error = median(times[name, runner]), kept.error or new.error
        _show_progress("")
        return found

    def _run(self, runner: str, names: list[str]) -> list[Measurement]:
        job = {"runner": runner, "device": self.device, "seed": self.seed, "avx2": self.avx2, "rows": names}
        environment = os.environ | dict.fromkeys(["TORCHINDUCTOR_CACHE_DIR", "PEERS_CACHE"], str(self.cache))
        environment |= {"SHAPETENSOR_CACHE": ""} | (avx2.ENVIRONMENT if self.avx2 else {})
        if RUNNERS[runner].library != "ours":
            environment |= _KEEP_FREED_MEMORY
        command = [sys.executable, "-m", f"{__package__}.worker"]
        done = subprocess.run(command, input=json.dumps(job), env=environment, text=True, capture_output=True)
        found = [Measurement(**json.loads(line)) for line in done.stdout.splitlines() if line.startswith("{")]
        cause = done.stderr.strip().rpartition("\n")[2]
        lost = Measurement(error=f"the process ended with status {done.returncode}: {cause}")
        return found + [lost] * (len(names) - len(found))


@contextmanager
def _busy_core() -> Iterator[None]:
    # It ends by itself if this process is killed.
    with subprocess.Popen([sys.executable, "-c", f"import os\nwhile os.getppid() == {os.getpid()}: pass"]) as spinner:
        os.sched_setaffinity(spinner.pid, [max(os.sched_getaffinity(0))])
        try:
            yield
        finally:
            spinner.kill()


def _show_progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)
