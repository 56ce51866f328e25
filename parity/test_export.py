"""Published models, exported, give our results in ONNX Runtime at other sizes than the example's."""

import numpy as np
import pytest

from benchmarks.exporting import MODELS
from tests.export.runtime import Exported, dev


@pytest.mark.parametrize("name", MODELS)
def test_the_file_gives_our_results(name, tmp_path):
    network, inputs = MODELS[name].ours(), MODELS[name].inputs()
    example, *others = (dev.tensor(array, MODELS[name].axes) for array in inputs)
    exported = Exported(network, tmp_path / "model.onnx", example)
    assert "If" not in exported.operators
    assert set(network.parameters()) <= {one.name for one in exported.graph.initializer}
    for x in others:
        ours = network(x).numpy()
        difference, largest = np.abs(exported(x)[0] - ours).max(), np.abs(ours).max()
        print(f"{name} at {x.sizes}: largest difference {difference:.1e}, largest result {largest:.3g}")
        assert difference < 1e-4 * max(largest / 10, 1)  # GPT-2's logits reach 100, where f32's steps are 8e-6
