"""Layers become ONNX's whole operators, in one graph for all sizes."""

import numpy as np
import pytest

import shapetensor as st
from shapetensor import nn
from tests.export.runtime import Batch, Exported, Time, dev


class Height(st.Dim): ...


class Keys(st.Dim): ...


def signals(batch, time):
    return [dev.sample_normal((Batch(batch), 4, Time(time + 4)))]


def images(batch, time):
    return [dev.sample_normal((Batch(batch), 4, Height(batch + 4), Time(time + 4)))]


def volumes(batch, time):
    return [dev.sample_normal((Batch(batch), 4, 5, 4, Time(time + 4)))]


def sequences(batch, time):
    return [dev.sample_normal((Batch(batch), Time(time), 8))]


def tokens(batch, time):
    return [dev.tensor(np.arange(batch * time).reshape(batch, time) % 9, (Batch, Time))]


def padded(batch, time):
    """The last sequence is all padding."""
    return [*sequences(batch, time), dev.tensor(np.arange(time) < np.c_[batch - 1 : -1 : -1] * 2, (Batch, Time))]


def heads(batch, time):
    return [dev.sample_normal((Batch(batch), count, Time(time), 4)) for count in (6, 2, 2)]


def cached(batch, time):
    return [heads(batch, time)[0], *(dev.sample_normal((Batch(batch), 2, Keys(time + batch), 4)) for _ in range(2))]


def grouped(causal):
    return lambda *inputs: nn.attention(*inputs, causal=causal, enable_gqa=True)


def masking(layer):
    return lambda x, real: layer(x, key_mask=real)


def seasoned(layer, inputs):
    layer(inputs(3, 3)[0].trace(train=True) * 2 + 1)
    return layer


def with_skip(x):
    x = x.realize((Batch, 4, int, int))
    return st.concat([nn.interpolate(nn.max_pool2d(x, (2, 1)), scale_factor=(2, 1)), x], 1)


def in_bf16(layer):
    def call(x):
        with st.matmul_precision(st.bf16):
            return layer(x)

    return call


LAYERS = {
    "Conv1d": (lambda: nn.Conv1d(4, 6, 3, stride=2, padding=2, dilation=2, groups=2), signals, "Conv"),
    "Conv2d": (lambda: nn.Conv2d(4, 6, 4, padding="same"), images, "Conv"),
    "reflecting": (lambda: nn.Conv2d(4, 2, 3, padding=1, padding_mode="reflect"), images, "Conv"),
    "Conv3d": (lambda: nn.Conv3d(4, 2, 3, stride=2, padding=1), volumes, "Conv"),
    "ConvTranspose2d": (lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2), images, "ConvTranspose"),
    "ConvTranspose3d": (lambda: nn.ConvTranspose3d(4, 2, 2, stride=2), volumes, "ConvTranspose"),
    "MaxPool2d": (lambda: nn.MaxPool2d(3, stride=2, padding=1), images, "MaxPool"),
    "AvgPool3d": (lambda: nn.AvgPool3d(2), volumes, "AveragePool"),
    "AdaptiveAvgPool2d": (lambda: nn.AdaptiveAvgPool2d(1), images, "GlobalAveragePool"),
    "BatchNorm2d": (lambda: seasoned(nn.BatchNorm2d(4), images), images, "BatchNormalization"),
    "GroupNorm": (lambda: nn.GroupNorm(2, 4), images, "InstanceNormalization"),
    "LayerNorm": (lambda: nn.LayerNorm(8), sequences, "LayerNormalization"),
    "RMSNorm": (lambda: nn.RMSNorm(8), sequences, "RMSNormalization"),
    "Upsample": (lambda: nn.Upsample(scale_factor=2, mode="bilinear"), images, "Gather"),
    "skip": (lambda: with_skip, lambda batch, time: images(2 * batch, time), "Concat"),
    "Linear": (lambda: nn.Linear(8, 3), sequences, "MatMul"),
    "quantized": (lambda: nn.quantize(nn.Sequential(nn.Embedding(9, 8), nn.Linear(8, 3))), tokens, "MatMul"),
    "GELU": (nn.GELU, sequences, "Gelu"),
    "Softmax": (lambda: lambda x: x.softmax(), sequences, "Softmax"),
    "LSTM": (lambda: nn.LSTM(8, 3, num_layers=2, bidirectional=True), sequences, "LSTM"),
    "GRU": (lambda: nn.GRU(8, 3), sequences, "GRU"),
    "RNN": (lambda: nn.RNN(8, 3), sequences, "RNN"),
    "attention": (lambda: masking(nn.MultiheadAttention(8, 2)), padded, "Attention"),
    "encoder": (lambda: nn.TransformerEncoderLayer(8, 2, 16), sequences, "Attention"),
    "grouped": (lambda: grouped(False), heads, "Attention"),
    "causal": (lambda: grouped(True), heads, "Attention"),
    "cached": (lambda: grouped(True), cached, "Attention"),
    "rotary": (lambda: nn.RotaryEmbedding(), sequences, "Cos"),
    "precision": (lambda: in_bf16(nn.TransformerEncoderLayer(8, 2, 16)), sequences, "MatMul"),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_is_its_operator_at_any_size(name, tmp_path):
    make, inputs, kind = LAYERS[name]
    exported = Exported(make(), tmp_path / "layer.onnx", *inputs(1, 3))
    assert kind in exported.operators and not {"If", "ScatterElements"} & {*exported.operators}
    for sizes in (1, 1), (3, 1), (1, 6), (4, 7):
        exported.check(*inputs(*sizes), tolerance=2e-2 if name == "precision" else 1e-5)


@pytest.mark.parametrize("dtype", [st.f16, st.bf16, st.f64])
def test_other_floats(dtype, tmp_path):
    model = nn.Sequential(nn.Embedding(9, 8), nn.TransformerEncoderLayer(8, 2, 16)).to_dtype(dtype)
    exported = Exported(lambda x: model(x).to_dtype(st.f32), tmp_path / "layer.onnx", *tokens(2, 3))
    exported.check(*tokens(3, 5), tolerance=1e-6 if dtype is st.f64 else 3e-2)
