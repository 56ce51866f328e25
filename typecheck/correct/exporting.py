"""Modules, methods and jitted functions are exported alike."""

from pathlib import Path
from tempfile import TemporaryDirectory

import shapetensor as st
from shapetensor import Dim, nn


class Batch(Dim): ...


model, x = nn.Linear(4, 2), st.Cpu().ones((Batch(3), 4))
with TemporaryDirectory() as folder:
    st.export(model, Path(folder, "module.onnx"), x)
    st.export(model.forward, f"{folder}/method.onnx", x)
    st.export(st.jit(model), Path(folder, "jitted.onnx"), x)
