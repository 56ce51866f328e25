"""Time shapetensor beside its peers, each in its own process on the same cores, weights and data.

A ratio above 1 means that shapetensor is faster, and `<` marks one below its target. The exit status is 1 if a
runner fails or results disagree. To use fewer cores, run it under `taskset`.
"""

import argparse
import json
import os
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

from .limits import measure_limits
from .report import Result, suite_tables
from .row import ONEDNN, RUNNERS
from .running import Session
from .suites import select
from .suites.training import with_gpu_target
from .worker import Measurement


def _runners(text: str) -> list[str]:
    if unknown := set(text.split(",")) - set(RUNNERS):
        raise argparse.ArgumentTypeError(f"{unknown.pop()!r} is not one of {', '.join(RUNNERS)}")
    return text.split(",")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("patterns", nargs="*", help="parts of rows' names, with * and ? wild; 'wide' is the wide table")
    parser.add_argument("--only", type=_runners, default=list(RUNNERS), help=f"some of {','.join(RUNNERS)}")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--seed", type=int, help="add 'drawn' and 'drawn-loops', at sizes drawn from this seed")
    parser.add_argument("--rounds", type=int, default=1, help="of which the median counts, for a noisy machine")
    parser.add_argument("--list", action="store_true", help="print the rows' names and stop")
    parser.add_argument("--cache", type=Path, help="keep torch.compile's code and the ONNX files here")
    parser.add_argument("--avx2", action="store_true", help="hold every library to AVX2, and leave out ONNX Runtime")
    parser.add_argument(
        "--record", type=Path, help="a JSON file that keeps measurements, and supplies runners left out"
    )
    parser.add_argument("--chart", type=Path, help="draw the models' rows in this SVG or PNG file")
    options = parser.parse_args(arguments)
    left_out = {"onnxruntime"} if options.avx2 else set()
    left_out |= set() if options.device == "cpu" else {"numpy", "onnxruntime", "openvino", *ONEDNN}
    runners = [runner for runner in options.only if runner not in left_out]
    recorded = json.loads(options.record.read_text()) if options.record and options.record.exists() else {}
    rows = select(options.patterns, options.seed)
    rows = [row for row in rows if set(row.runners) & set(runners) or row.name in recorded]
    if options.device == "cuda":
        rows = list(map(with_gpu_target, rows))
    if not rows:
        parser.error("no row has such a name and runner: --list shows the names")
    if options.list:
        return print(*(row.name for row in rows), sep="\n")

    place = f"{len(os.sched_getaffinity(0))} cores" if options.device == "cpu" else "the GPU"
    results: list[Result] = []
    with TemporaryDirectory() as empty:
        cache = (options.cache or Path(empty)).absolute()
        session = Session(runners, options.device, options.seed, cache, max(options.rounds, 1), options.avx2)
        for suite in (list(group) for _, group in groupby(rows, lambda row: row.suite)):
            # Measured for each suite, since what a virtual machine gets changes from minute to minute.
            limits = measure_limits(options.device) if any(row.flops or row.bytes for row in suite) else None
            if limits:
                print(f"Limits of {place}: {limits.flops / 1e9:,.0f} GFLOP/s, {limits.bytes / 1e9:,.0f} GB/s.\n")
            found = session.measure(suite)
            for row in suite:
                earlier = {runner: Measurement(**one) for runner, one in recorded.get(row.name, {}).items()}
                results.append(Result(row, earlier | found[row.name]))
            print(*suite_tables(results[-len(suite) :], limits, results), sep="\n", flush=True)
    if options.record:
        recorded |= {one.row.name: {name: asdict(found) for name, found in one.found.items()} for one in results}
        options.record.write_text(json.dumps(recorded))
    if options.chart:
        from .chart import draw

        draw(results, f"on {place}", options.chart)
    if faults := [fault for result in results for fault in result.faults()]:
        raise SystemExit("\n".join(faults))


if __name__ == "__main__":
    main()
