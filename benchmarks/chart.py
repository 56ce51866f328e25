"""The README's chart."""

from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

from .report import Result, duration
from .row import RIVALS

_BARS = [
    ("shapetensor, jit", ("jit",), "#0b6fb8"),
    ("PyTorch, the faster of eager and compiled", ("torch", "compile"), "#e08a3c"),
    ("The fastest of JAX, ONNX Runtime and OpenVINO", ("jax", "onnxruntime", "openvino"), "#9aa3ab"),
]


def draw(results: list[Result], place: str, path: Path) -> None:
    """Each library's speed on the models, relative to the fastest peer's."""
    shown = [result for result in results if result.row.suite in ("train", "serve") and result.ratio("jit")]
    if not shown:
        raise SystemExit("the chart needs a row of train/ or serve/, timed under jit and in a peer")
    figure = Figure(figsize=(8.5, 1.2 + 0.62 * len(shown)), layout="constrained")
    axes = figure.subplots()
    for offset, (label, runners, colour) in enumerate(_BARS, -1):
        times = [result.seconds(*runners) for result in shown]
        peers = [result.seconds(*RIVALS["jit"]) for result in shown]
        speeds = [peer / time if peer and time else 0 for peer, time in zip(peers, times)]
        bars = axes.barh([row + 0.28 * offset for row in range(len(shown))], speeds, 0.26, color=colour, label=label)
        axes.bar_label(bars, list(map(duration, times)), padding=3, fontsize=8)
    names = [result.row.name.replace("train/", "AdamW step, ").replace("serve/", "Inference, ") for result in shown]
    axes.set_yticks(range(len(shown)), names, fontsize=9)
    axes.set_xlabel(f"Speed relative to the fastest peer {place}, float32 (longer is faster)")
    axes.invert_yaxis()
    axes.margins(x=0.1, y=0.02)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", frameon=False, fontsize=9)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):  # small files that change only with the data
        figure.savefig(path, metadata={"Date": None})
