"""An exported function, as ONNX Runtime runs it."""

import numpy as np
import onnx
import onnxruntime

import shapetensor as st

dev = st.Cpu()


class Batch(st.Dim): ...


class Time(st.Dim): ...


class Exported:
    """Checks the file against the standard, and is called with tensors or arrays."""

    def __init__(self, function, path, *examples, **options):
        st.export(function, path, *examples, **options)
        onnx.checker.check_model(path, full_check=True)
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads, settings.log_severity_level = 1, 4
        self.function, self.graph = function, onnx.load(path, load_external_data=False).graph
        self.session = onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])
        self.operators = [node.op_type for node in self.graph.node]
        self.inputs = {one.name: one.shape for one in self.session.get_inputs()}
        self.outputs = {one.name: _declared(one) for one in self.graph.output}

    def __call__(self, *inputs):
        return self.session.run(None, {name: np.array(x) for name, x in zip(self.inputs, inputs, strict=True)})

    def check(self, *arguments, tolerance=1e-5):
        """See that it gives what the function does."""
        assert_agree(self(*st.tree.leaves(arguments)), self.function(*arguments), tolerance)


def _declared(value):
    return [axis.dim_param or axis.dim_value for axis in value.type.tensor_type.shape.dim]


def assert_agree(found, returned, tolerance):
    for one, wanted in zip(found, map(np.asarray, st.tree.leaves(returned)), strict=True):
        if wanted.dtype.kind == "f":
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1.0)
            np.testing.assert_allclose(one, wanted, rtol=0, atol=tolerance * float(scale), strict=True)
        else:
            np.testing.assert_array_equal(one, wanted, strict=True)
