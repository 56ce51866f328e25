"""Measurements as Markdown tables, and the check that the runners agree."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

import numpy as np

from .limits import Limits
from .row import ONEDNN, RIVALS, RUNNERS, Row
from .worker import Measurement

_BESIDE = {"jit / PyTorch": ("torch", "compile"), "jit / oneDNN": ONEDNN}


@dataclass
class Result:
    """A row, and what each runner measured."""

    row: Row
    found: dict[str, Measurement]

    def seconds(self, *runners: str) -> float | None:
        """The least time among these runners."""
        return min((one.seconds for name, one in self.found.items() if name in runners and not one.error), default=None)

    def ratio(self, runner: str, rivals: Sequence[str] = ()) -> float | None:
        """How many times as fast one of our runners is as the fastest of these rivals, by default its own."""
        ours, theirs = self.seconds(runner), self.seconds(*rivals or RIVALS[runner])
        return theirs / ours if ours and theirs else None

    def faults(self) -> list[str]:
        """The runners that failed, or whose results differ from the first one's."""
        faults = [f"{self.row.name}: {name} failed: {one.error}" for name, one in self.found.items() if one.error]
        digests = [(name, one.digests) for name, one in self.found.items() if not one.error]
        for name, theirs in digests[1:]:
            if not agree(digests[0][1], theirs, self.row.tolerance):
                faults.append(f"{self.row.name}: {digests[0][0]} and {name} disagree")
        return faults


def agree(first: list[list[float]], second: list[list[float]], tolerance: float) -> bool:
    """Whether digests are of equally large results, which differ by at most this share of their largest element."""
    return len(first) == len(second) and all(
        one[0] == other[0] and np.abs(np.subtract(one, other)).max() <= tolerance * np.abs(one[1:]).max(initial=1e-6)
        for one, other in zip(first, second)
    )


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.9995e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def table(lines: Sequence[Sequence[str]]) -> str:
    """A header and its lines, without the columns that are empty."""
    columns = [column for column in zip(*lines) if any(column[1:])]
    padded = [[cell.ljust(max(map(len, column))) for cell in (column[0], "---", *column[1:])] for column in columns]
    return "".join(f"| {' | '.join(line)} |\n" for line in zip(*padded))


def suite_tables(results: list[Result], limits: Limits | None, others: list[Result]) -> Iterator[str]:
    """The times, and where they apply, first calls with memory and the growth from a reference among `others`."""
    lines = [["Row", *RUNNERS, "jit / fastest peer", "eager / torch", *_BESIDE, "Share of limit"]]
    for result in results:
        least = max(result.row.flops / limits.flops, result.row.bytes / limits.bytes) if limits else 0
        ours = result.seconds("jit")
        times = [duration(result.seconds(runner)) for runner in RUNNERS]
        ratios = [_against(result.ratio(runner), result.row.targets.get(runner)) for runner in RIVALS]
        ratios += [_against(result.ratio("jit", peers), None) for peers in _BESIDE.values()]
        lines.append([result.row.name, *times, *ratios, f"{least / ours:.0%}" if ours and least else ""])
    if len(results) > 1:
        pairs = [*RIVALS.items(), *(("jit", peers) for peers in _BESIDE.values())]
        known = [[ratio for result in results if (ratio := result.ratio(*pair))] for pair in pairs]
        means = [f"{geometric_mean(ratios):.2f}x" if ratios else "" for ratios in known]
        lines += [["Geometric mean", *[""] * len(RUNNERS), *means, ""]] * any(means)
    yield table(lines)
    if results[0].row.alone:
        costs = [[result.row.name, *(_cost(result.found.get(runner)) for runner in RUNNERS)] for result in results]
        yield table([["First call, peak memory", *RUNNERS], *costs])
    references = {other.row.name: other.found for other in others}
    growth = [
        [result.row.name, result.row.reference, runner, *_multiples(result.found[runner], base)]
        for result in results
        for runner, base in references.get(result.row.reference, {}).items()
        if runner in result.found and not base.error
    ]
    if growth:
        yield table([["Growth", "From", "Runner", "Time", "First call", "Peak memory"], *growth])
    if len(results) > 20:
        yield _worst(results, 10)


def _worst(results: list[Result], count: int) -> str:
    ratios = [(ratio, runner, result) for result in results for runner in RIVALS if (ratio := result.ratio(runner))]
    lines = [["Lowest ratios", "Runner", "Time", "Rival", "Ratio"]]
    for ratio, runner, result in sorted(ratios, key=lambda entry: entry[0])[:count]:
        times = map(duration, (result.seconds(runner), result.seconds(*RIVALS[runner])))
        lines.append([result.row.name, runner, *times, f"{ratio:.2f}x"])
    return table(lines)


def _against(ratio: float | None, target: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}x" + (f" < {target:g}x" if target and ratio < target else "")


def _multiples(one: Measurement, base: Measurement) -> list[str]:
    return [f"{getattr(one, cost) / getattr(base, cost):.2f}x" for cost in ("seconds", "first", "memory")]


def _cost(one: Measurement | None) -> str:
    return f"{duration(one.first)}, {one.memory / 2**20:,.0f} MiB" if one and not one.error else ""
