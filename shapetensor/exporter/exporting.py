"""`export`, which loads the rest of this package only when it is called."""

import os
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..graph.tracer import CONTEXT, JitError


def export(function: Callable[..., Any], path: str | os.PathLike[str], /, *examples: Any, **options: Any) -> None:
    """Write a module or a function for inference as an ONNX file, all or nothing. It needs `shapetensor[onnx]`.

    The tensors among the examples become the inputs, and their run-time names dynamic axes. Any other argument is a
    constant. What the file could not do, at any size, is an `ExportError` that names the line.

    >>> import onnx, pathlib, tempfile
    >>> class Batch(st.Dim): ...
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     st.export(nn.Linear(4, 2), pathlib.Path(folder, "model.onnx"), dev.zeros((Batch(1), 4)))
    ...     [node.op_type for node in onnx.load(pathlib.Path(folder, "model.onnx")).graph.node]
    ['Gemm']
    """
    if not callable(function) or not isinstance(path, (str, os.PathLike)):
        raise TypeError("export takes a module or a function, then the path, and then examples of the arguments")
    if CONTEXT.capture is not None:
        raise JitError("jit cannot export a model: call export() outside the jitted function")
    if find_spec("onnx") is None:
        raise ModuleNotFoundError('export needs the onnx package: pip install "shapetensor[onnx]"', name="onnx")
    from . import file, models, traces

    file.write(Path(path), *models.model(traces.Call(function, examples, options)))
