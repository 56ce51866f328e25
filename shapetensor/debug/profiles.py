"""What a profile found, as a table and as a trace."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any, NamedTuple

from ..tensor.origins import Origin
from ..tensor.tables import aligned

_PYTHON = "(Python)"
_SHOWN = 25  # rows


class Stretch(NamedTuple):
    """Some of a run's time, with the arithmetic that was done and the bytes that were stored."""

    origin: Origin | None
    seconds: float
    operations: int = 0
    bytes: float = 0


class Row(NamedTuple):
    """A layer without its sublayers, or an operation at a line outside any. Its times are in seconds."""

    layer: str
    kind: str
    forward: float
    backward: float
    operations: int
    bytes: int

    @property
    def seconds(self) -> float:
        return self.forward + self.backward


class Profile:
    """Where the `seconds` of one run went. Printing it gives its `table()`.

    `rows` are the slowest first. Each has a `layer`'s path, its `kind`, the `forward`, `backward` and total `seconds`,
    its arithmetic `operations`, and the `bytes` that its kernels store.
    """

    def __init__(self, stretches: Sequence[Stretch], temporary_bytes: int) -> None:
        self._stretches, self._temporary_bytes = stretches, temporary_bytes
        layers = {one.origin.layer for one in stretches if one.origin and one.origin.layer}
        self._is_one_model = len({layer.model for layer in layers}) == 1
        self._kinds = {self._name(Origin(layer)): layer.kind for layer in layers}
        self.seconds: float = sum(one.seconds for one in stretches)
        self.rows: list[Row] = self._rows(None)

    def _name(self, origin: Origin | None, depth: int | None = None) -> str:
        if origin is None or not (origin.layer or origin.line):
            return _PYTHON
        if origin.layer is None:
            return f"{os.path.basename(origin.file)}:{origin.line}"
        path = ".".join(origin.layer.path.split(".")[:depth])
        return path if path and self._is_one_model else ".".join(filter(None, (origin.layer.model, path)))

    def _label(self, origin: Origin | None, depth: int | None) -> tuple[str, str]:
        name = self._name(origin, depth)
        return name, origin.operation if origin and not origin.layer else self._kinds.get(name, "")

    def _rows(self, depth: int | None) -> list[Row]:
        groups = defaultdict(list)
        for stretch in self._stretches:
            groups[self._label(stretch.origin, depth)].append(stretch)
        rows = []
        for (name, kind), own in groups.items():
            forward, backward = (sum(one.seconds for one in own if _is_backward(one) is way) for way in (False, True))
            stored = round(sum(one.bytes for one in own))
            rows.append(Row(name, kind, forward, backward, sum(one.operations for one in own), stored))
        return sorted(rows, key=lambda row: -row.seconds)

    def table(self, depth: int | None = None, limit: int | None = _SHOWN) -> str:
        """The slowest rows, up to a `limit`. With a `depth`, a layer whose path is that long includes its sublayers."""
        rows = self._rows(depth)
        shown, rest = rows[:limit], rows[len(rows[:limit]) :]
        shown += [_sum(f"{len(rest)} more", rest)] * bool(rest) + [_sum("total", rows)]
        lines = [("layer", "kind", "forward ms", "backward ms", "share", "GFLOP/s", "stored MB")]
        for row in shown:
            times = f"{row.forward * 1e3:.3f}", f"{row.backward * 1e3:.3f}"
            rate = f"{row.operations / row.seconds / 1e9:.1f}" if row.operations and row.seconds else ""
            size = f"{row.bytes / 1e6:.2f}" if row.bytes else ""
            lines.append((row.layer, row.kind, *times, f"{row.seconds / self.seconds:.1%}", rate, size))
        totals = f"{self.seconds * 1e3:.3f} ms a run, {self._temporary_bytes / 1e6:.2f} MB of temporaries"
        return f"{aligned(lines, 2)}\n{totals}"

    def __repr__(self) -> str:
        return self.table()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the run as JSON in Chrome's trace-event format, which Perfetto opens. Layers nest by path."""
        timed = [one for one in self._stretches if one.seconds]
        times = list(accumulate((round(one.seconds * 1e9) for one in timed), initial=0))
        spans = [(self._nesting(one), start, end) for one, start, end in zip(timed, times, times[1:])]
        trace = {"traceEvents": list(self._events(spans, 0)), "displayTimeUnit": "ms"}
        Path(path).write_text(json.dumps(trace), "utf-8")

    def _nesting(self, stretch: Stretch) -> list[tuple[str, str, str]]:
        """The name, the kind and the category of each event that a stretch lies in, the outermost first."""
        origin, way = stretch.origin, "backward" if _is_backward(stretch) else "forward"
        depth = len(origin.layer.path.split(".")) if origin and origin.layer else 1
        return [(*self._label(origin, level + 1), way) for level in range(depth)]

    def _events(self, spans: list[tuple[list[Any], int, int]], level: int) -> Iterator[dict[str, Any]]:
        for label, group in groupby(spans, key=lambda span: span[0][level : level + 1]):
            for name, kind, category in label:
                inside = list(group)  # noqa: B031 (there is at most one)
                start, end = inside[0][1], inside[-1][2]
                times = {"ts": start / 1e3, "dur": (end - start) / 1e3}
                yield {"name": name, "cat": category, "ph": "X", **times, "pid": 0, "tid": 0, "args": {"kind": kind}}
                yield from self._events(inside, level + 1)


def _is_backward(stretch: Stretch) -> bool:
    return stretch.origin is not None and stretch.origin.backward


def _sum(name: str, rows: Sequence[Row]) -> Row:
    forward, backward, operations, stored = (sum(row[column] for row in rows) for column in range(2, 6))  # type: ignore[misc]
    return Row(name, "", forward, backward, operations, stored)
