"""ONNX Runtime and OpenVINO, with all their optimisations, on the file that PyTorch exports."""

import hashlib
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from ..row import Array, Arrays, Runner, Work
from . import networks

_THREADS = len(os.sched_getaffinity(0))

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


class Library:
    def __init__(self, runner: Runner, device: str) -> None:
        self.open = {"onnxruntime": in_onnxruntime, "openvino": _openvino}[runner.variant]

    def infer(self, arrays: Arrays, precision: str = "", **settings: Any) -> Work:
        data = arrays["data"]
        key = repr((Path(networks.__file__).read_text(), data.shape, settings))
        path = Path(os.environ["PEERS_CACHE"], f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.onnx")
        if not path.exists():  # by another process, so that PyTorch's memory and threads are not the engine's
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                pool.submit(_export, path, data, settings).result()
        run = self.open(path, "bf16" if precision else "f32")
        return Work(lambda: run(data), lambda result: [result[0]])


def _export(path: Path, data: Array, settings: dict[str, Any]) -> None:
    from .pytorch_networks import export

    path.parent.mkdir(parents=True, exist_ok=True)
    export(partial := path.with_suffix(".partial"), data, **settings)
    partial.replace(path)


def in_onnxruntime(path: Path, dtype: str, settings: dict[str, str] | None = None) -> Callable[[Array], Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = _THREADS
    options.log_severity_level = 3  # it warns at each run of PyTorch's LSTM, whose file misstates a size
    for key, value in {"session.set_denormal_as_zero": "1", **(settings or {})}.items():
        options.add_session_config_entry(key, value)
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda data: session.run(None, {"data": data})


def _openvino(path: Path, dtype: str) -> Callable[[Array], Any]:
    if find_spec("openvino_telemetry"):
        raise RuntimeError("importing OpenVINO would send usage data: run `pip uninstall openvino-telemetry` first")
    import openvino

    hints = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": dtype, "INFERENCE_NUM_THREADS": _THREADS}
    request = openvino.Core().compile_model(path, "CPU", hints).create_infer_request()
    return lambda data: request.infer(data, share_inputs=True, share_outputs=True)
