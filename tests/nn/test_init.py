"""The initialisers, by their distributions."""

import numpy as np
import pytest
from scipy import stats

import shapetensor as st
from shapetensor import nn

FAN_IN, FAN_OUT = 20 * 9, 30 * 9


def centred(variance):
    return stats.uniform(-((3 * variance) ** 0.5), 2 * (3 * variance) ** 0.5)


@pytest.mark.parametrize(
    ("name", "arguments", "distribution"),
    [
        ("uniform_", (-1, 3), stats.uniform(-1, 4)),
        ("normal_", (2, 0.5), stats.norm(2, 0.5)),
        ("xavier_uniform_", (3,), centred(9 * 2 / (FAN_IN + FAN_OUT))),
        ("xavier_normal_", (), stats.norm(0, (2 / (FAN_IN + FAN_OUT)) ** 0.5)),
        ("kaiming_uniform_", (5**0.5,), centred(1 / 3 / FAN_IN)),
        ("kaiming_normal_", (0, "fan_out", "relu"), stats.norm(0, (2 / FAN_OUT) ** 0.5)),
    ],
)
def test_distributions(name, arguments, distribution):
    weight = nn.Conv2d(20, 30, 3, dtype=st.f16).weight
    getattr(nn.init, name)(weight, *arguments)
    assert stats.kstest(weight.numpy().ravel().astype(float), distribution.cdf).pvalue > 1e-3


@pytest.mark.parametrize("shape", [(3, 5), (5, 3), (4, 2, 3)])
def test_orthogonal(shape):
    weight, corners = nn.Param(st.Cpu().zeros(shape, dtype=st.f64)), []
    for _ in range(20):
        nn.init.orthogonal_(weight, 2)
        np.testing.assert_allclose(np.linalg.svdvals(weight.numpy().reshape(shape[0], -1)), 2)
        corners.append(weight.numpy().flat[0])
    assert min(corners) < 0 < max(corners)


def test_initialising_by_kind_of_layer():
    class Width(st.Dim, size=2): ...

    model = nn.Sequential(nn.Linear(2, Width()), nn.Residual(nn.Linear(2, 2, bias=False)))
    assert list(model.modules())[:3] == ["", "0", "1"]
    for layer in model.modules().values():
        if isinstance(layer, nn.Linear):
            nn.init.constant_(layer.weight, 2)
            nn.init.constant_(layer.bias, 1)
    assert [one.mean().item() for one in model.parameters().values()] == [2, 1, 2]


def test_mistakes():
    layer = nn.Linear(2, 2)
    with pytest.raises(TypeError, match="immutable"):
        nn.init.normal_(layer.weight[0])
    with pytest.raises(st.ShapeError, match="two axes"):
        nn.init.orthogonal_(layer.bias)
    with pytest.raises(ValueError, match="'fan_in' or 'fan_out'"):
        nn.init.kaiming_normal_(layer.weight, mode="fan")
    with pytest.raises(ValueError, match="b must be"):
        nn.init.uniform_(layer.weight, 1, 0)
