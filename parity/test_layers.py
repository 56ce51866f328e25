"""Each layer against PyTorch's of the same name, made from the same arguments."""

import inspect

import numpy as np
import pytest
import torch

import shapetensor as st
from shapetensor import nn

from .peers import cells, compare, peer_state


def case(name, arguments, *inputs, **options):
    return pytest.param(name, arguments, inputs, options, id=f"{name}{arguments}{options or ''}")


def pair(name, arguments, options, dtype=st.f64):
    """The two layers. PyTorch's parameters are disturbed, so that ones and zeros hide nothing."""
    ours, theirs = getattr(nn, name), getattr(torch.nn, name)
    sequence = (
        {"batch_first": True} if name in ("LSTM", "GRU", "RNN") or name.startswith(("Multihead", "Transformer")) else {}
    )
    peer = theirs(*arguments, **options, **sequence).to(torch.float64 if dtype is st.f64 else torch.float32)
    with torch.no_grad():
        for value in peer_state(peer).values():
            value += torch.rand_like(value) * 0.1
    typed = {"dtype": dtype} if "dtype" in inspect.signature(ours.__init__).parameters else {}
    return ours(*arguments, **options, **typed), peer


IMAGES, VOLUMES = (2, 4, 9, 8), (2, 4, 5, 7, 6)
BAGGED = np.array([0, 5, 5, 2, 2, 0, 1])
LAYERS = [
    case("Linear", (5, 3), (2, 4, 5)),
    case("Linear", (5, 3, False), (5,)),
    case("Embedding", (6, 3), np.array([[0, 5, 5], [2, 0, 1]])),
    case("Embedding", (6, 3, -1), np.array([0, 5, 5, 2])),
    *[
        one
        for mode in ("sum", "mean", "max")
        for one in (
            case("EmbeddingBag", (6, 3), np.array([[0, 5, 5], [2, 0, 1]]), mode=mode),
            case("EmbeddingBag", (6, 3), BAGGED, np.array([0, 0, 3, 4, 7]), mode=mode, padding_idx=-4),
            case("EmbeddingBag", (6, 3), BAGGED, np.array([0, 3, 7]), mode=mode, include_last_offset=True),
        )
    ],
    case("EmbeddingBag", (6, 3), BAGGED, np.array([0, 4]), (7,), mode="sum", padding_idx=2),
    case("Conv1d", (4, 6, 3, 2, 1), (2, 4, 11)),
    case("Conv1d", (4, 6, 2, 5, 3, 2), (4, 11)),
    case("Conv2d", (4, 6, 3), IMAGES),
    case("Conv2d", (4, 6, 1, 2), IMAGES),
    case("Conv2d", (4, 6, (2, 3), (2, 3), 1), IMAGES),
    case("Conv2d", (4, 6, (3, 2), (2, 3), (1, 2), (2, 3), 2), IMAGES),
    case("Conv2d", (4, 4, 3, 2, 1), IMAGES, groups=4, bias=False),
    case("Conv2d", (4, 2, (4, 3)), IMAGES[1:], padding="same", dilation=(1, 2)),
    case("Conv3d", (2, 3, 2, (1, 2, 1), 1), (2, 2, 3, 5, 4)),
    *[
        one
        for mode in ("reflect", "replicate", "circular")
        for one in (
            case("Conv1d", (4, 6, 4, 1, "same", 1, 1, True, mode), (4, 11)),
            case("Conv2d", (4, 6, 3, 2, (2, 3), 1, 2), IMAGES, padding_mode=mode),
            case("Conv3d", (4, 2, 3, 1, (1, 0, 2)), VOLUMES, padding_mode=mode),
        )
    ],
    case("ConvTranspose3d", (4, 6, (2, 3, 4), (2, 1, 3), (0, 1, 1), (1, 0, 2), 2), VOLUMES),
    case("ConvTranspose1d", (4, 2, 3, 4), (2, 4, 5)),
    case("ConvTranspose2d", (4, 6, 4, 2, 1), IMAGES),
    case("ConvTranspose2d", (4, 6, 2, 2, 0, 1), IMAGES),
    case("ConvTranspose2d", (4, 6, (3, 2), (2, 3), (1, 0), (1, 2), 2), IMAGES, dilation=2),
    case("ConvTranspose2d", (4, 2, 3, 1, 1, 1), IMAGES[1:], dilation=2),
    case("MaxPool1d", (3, 2, 1), (2, 3, 10)),
    case("MaxPool2d", (2,), IMAGES),
    case("MaxPool2d", (3, 2, 1), IMAGES),
    case("MaxPool2d", ((2, 3), (1, 2), (1, 0), (2, 1)), IMAGES[1:]),
    case("MaxPool2d", (2, 2, 1), IMAGES, ceil_mode=True),
    case("MaxPool2d", (3, 2), IMAGES, ceil_mode=True),
    case("AvgPool1d", (2,), (2, 3, 9)),
    case("AvgPool2d", (3, 2, 1), IMAGES),
    case("AvgPool2d", (3, 2, 1, True), IMAGES),
    case("AvgPool2d", ((2, 3), None, 1, True, False), IMAGES),
    case("AdaptiveAvgPool2d", (1,), IMAGES),
    case("AdaptiveAvgPool2d", ((4, 11),), IMAGES),
    case("AdaptiveMaxPool2d", ((3, 5),), IMAGES),
    case("MaxPool3d", (3, 2, 1), VOLUMES),
    case("MaxPool3d", ((2, 3, 2),), VOLUMES[1:], ceil_mode=True),
    case("AvgPool3d", (2,), VOLUMES),
    case("AvgPool3d", (3, (1, 2, 3), 1, True, False), VOLUMES),
    case("AdaptiveAvgPool1d", (4,), (2, 3, 10)),
    case("AdaptiveMaxPool1d", (1,), (3, 10)),
    case("AdaptiveAvgPool3d", ((2, 1, 4),), VOLUMES),
    case("AdaptiveMaxPool3d", (3,), VOLUMES),
    case("PixelShuffle", (2,), (2, 3, 8, 3, 4)),
    case("PixelUnshuffle", (3,), (2, 6, 9)),
    case("Upsample", (None, 2), IMAGES),
    case("Upsample", ((5, 13),), IMAGES),
    case("Upsample", (None, (1.5, 0.7)), IMAGES),
    case("Upsample", (None, 1.5, "bilinear"), IMAGES),
    case("Upsample", ((4, 19), None, "bilinear"), IMAGES),
    case("Upsample", ((1, 19), None, "bilinear", True), IMAGES),
    case("Upsample", (7, None, "linear"), (2, 3, 4)),
    case("Upsample", (None, 2, "trilinear"), (1, 2, 3, 2, 3)),
    case("LayerNorm", (8,), IMAGES),
    case("LayerNorm", ((9, 8), 1e-3), IMAGES, bias=False),
    case("LayerNorm", (8, 1e-5, False), (8,)),
    case("RMSNorm", (8,), IMAGES),
    case("RMSNorm", ((9, 8), 0.1), IMAGES),
    case("GroupNorm", (2, 4), IMAGES),
    case("GroupNorm", (2, 6), (3, 6), affine=False),
    case("Dropout", (), IMAGES),
    case("Dropout2d", (), IMAGES),
    case("Flatten", (), IMAGES),
    case("Flatten", (0, -2), IMAGES),
    *[
        case(name, (), (3, 5))
        for name in ("ReLU", "ELU", "GELU", "SiLU", "Sigmoid", "Tanh", "Softplus", "LeakyReLU", "PReLU")
    ],
    *[case(name, (), np.linspace(-9, 9, 37)) for name in ("ReLU6", "Hardswish", "Mish", "SELU")],
    case("GLU", (), IMAGES),
    case("GLU", (1,), IMAGES),
    case("Identity", (), (3,)),
    case("GELU", ("tanh",), (3, 5)),
    case("PReLU", (4,), IMAGES),
    case("Softmax", (-1,), (3, 5)),
    case("LogSoftmax", (0,), (3, 5)),
    case("LSTM", (3, 4), (2, 5, 3)),
    case("LSTM", (3, 4, 2, False), (1, 3)),
    case("LSTM", (3, 4, 2), (2, 3, 3), bidirectional=True),
    case("GRU", (3, 4), (2, 5, 3), (1, 2, 4)),
    case("GRU", (3, 4, 2), (3, 3), (4, 4), bidirectional=True),
    case("RNN", (3, 4), (2, 5, 3), (1, 2, 4)),
    case("RNN", (3, 4, 2, "relu", False), (5, 3), bidirectional=True),
    case("RNNCell", (3, 4), (2, 3), (2, 4)),
    case("RNNCell", (3, 4, False, "relu"), (3,), (4,)),
    case("GRUCell", (3, 4), (2, 3), (2, 4)),
    case("GRUCell", (3, 4, False), (3,)),
    case("LSTMCell", (3, 4), (2, 3)),
    case("TransformerEncoderLayer", (8, 2, 12), (2, 5, 8)),
    case("TransformerEncoderLayer", (8, 2, 12, 0.0, "gelu"), (5, 8), norm_first=True, bias=False),
    case("TransformerDecoderLayer", (8, 2, 12), (2, 5, 8), (2, 3, 8)),
    case("TransformerDecoderLayer", (8, 2, 12), (2, 5, 8), (2, 3, 8), norm_first=True),
    case("Transformer", (8, 2, 2, 1, 12), (2, 5, 8), (2, 3, 8)),
]
BATCH_NORMS = [
    case("BatchNorm1d", (4,), (5, 4)),
    case("BatchNorm1d", (4, 1e-3, 0.3, False), (3, 4, 5)),
    case("BatchNorm2d", (4,), IMAGES),
    case("BatchNorm3d", (4,), VOLUMES),
]
# Large enough to be compiled outside jit too.
LARGE = [
    case("Linear", (300, 129), (130, 300)),
    case("Embedding", (700, 65), np.arange(1200).reshape(30, 40) % 700),
    case("Conv2d", (6, 10, 3, 2, 1), (8, 6, 33, 31)),
    case("Conv2d", (6, 6, 3, 1, 1), (8, 6, 33, 31), groups=6),
    case("ConvTranspose2d", (6, 10, 4, 2, 1), (8, 6, 33, 31)),
    case("MaxPool2d", (3, 2, 1), (8, 6, 33, 31)),
    case("AvgPool2d", (2,), (8, 6, 33, 31)),
    case("Upsample", (None, 2, "bilinear"), (8, 6, 33, 31)),
    case("BatchNorm2d", (6,), (8, 6, 33, 31)),
    case("Conv2d", (16, 16, 3, 1, 1), (8, 16, 33, 31), padding_mode="reflect"),
    case("ConvTranspose3d", (6, 10, 4, 2, 1), (4, 6, 9, 13, 15)),
    *[
        case("EmbeddingBag", (700, 65), np.arange(4000) ** 2 % 700, np.arange(63) ** 2, mode=mode)
        for mode in ("mean", "max")
    ],
    case("BatchNorm3d", (6,), (4, 6, 9, 13, 15)),
    case("MaxPool3d", (3, 2, 1), (4, 6, 9, 13, 15)),
    case("AvgPool3d", (2,), (4, 6, 9, 13, 15)),
    case("PixelShuffle", (3,), (4, 18, 33, 31)),
    case("RNN", (33, 96), (130, 4, 33)),
    case("Hardsigmoid", (), np.linspace(-9, 9, 40_000)),
    case("GRUCell", (33, 96), (400, 33), (400, 96)),
    case("GroupNorm", (3, 6), (8, 6, 33, 31)),
    case("LayerNorm", (129,), (300, 129)),
    case("LSTM", (33, 96), (100, 4, 33)),
    case("GRU", (33, 96), (130, 4, 33)),
    case("TransformerEncoderLayer", (64, 4, 96, 0.0, "gelu"), (9, 65, 64)),
]


@pytest.mark.parametrize(("name", "arguments", "inputs", "options"), LAYERS + BATCH_NORMS)
def test_in_inference(name, arguments, inputs, options, run):
    module, peer = pair(name, arguments, options)
    compare(module, peer, inputs, run, module=module, peer=peer)


@pytest.mark.parametrize(("name", "arguments", "inputs", "options"), BATCH_NORMS)
def test_in_training(name, arguments, inputs, options, run):
    module, peer = pair(name, arguments, options)
    compare(module, peer, inputs, run, module=module, peer=peer, train=True)


@pytest.mark.parametrize(("name", "arguments", "inputs", "options"), LARGE)
def test_large_in_single_precision(name, arguments, inputs, options, run):
    module, peer = pair(name, arguments, options, st.f32)
    compare(module, peer, inputs, run, module=module, peer=peer, train=True, dtype=st.f32)


@pytest.mark.parametrize(
    ("name", "arguments", "inputs"),
    [("LSTM", (3, 4, 2), [(2, 5, 3), (2, 2, 4), (2, 2, 4)]), ("LSTMCell", (3, 4), [(2, 3), (2, 4), (2, 4)])],
)
def test_lstm_from_a_given_state(name, arguments, inputs, run):
    module, peer = pair(name, arguments, {})
    compare(lambda x, *state: module(x, state), lambda x, *state: peer(x, state), inputs, run, module=module, peer=peer)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (nn.MinPool2d(3, 2, 1), lambda x: -torch.nn.functional.max_pool2d(-x, 3, 2, 1)),
        (nn.GlobalAvgPool2d(), lambda x: x.mean((-2, -1))),
        (nn.GlobalMaxPool2d(), lambda x: x.amax((-2, -1))),
        (nn.GlobalMinPool2d(), lambda x: x.amin((-2, -1))),
        (nn.Reshape((-1, 8)), lambda x: x.reshape(-1, 8)),
        (nn.Sequential(nn.Sin(), nn.Exp(), nn.Sqrt(), nn.Log()), lambda x: x.sin().exp().sqrt().log()),
        (nn.Residual(nn.Cos()), lambda x: x + x.cos()),
        (nn.ResidualMul(nn.Abs()), lambda x: x * x.abs()),
        (nn.GeneralizedAdd(nn.Square(), nn.Tanh()), lambda x: x.square() + x.tanh()),
        (nn.GeneralizedMul(nn.Square(), nn.Tanh()), lambda x: x.square() * x.tanh()),
        (
            nn.Sequential(nn.SplitInto(nn.Sin(), nn.Cos()), nn.AddInto(nn.Exp(), nn.Abs())),
            lambda x: x.sin().exp() + x.cos().abs(),
        ),
    ],
)
def test_layers_that_pytorch_spells_as_formulas(ours, theirs, run):
    compare(ours, theirs, [IMAGES], run)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("Linear", (300, 400)),
        ("Embedding", (300, 40)),
        ("Conv2d", (40, 400, 3, 1, 0, 1, 2)),
        ("ConvTranspose2d", (40, 400, 3, 1, 0, 0, 2)),
        ("BatchNorm2d", (4,)),
        ("GroupNorm", (2, 4)),
        ("PReLU", ()),
        ("LSTM", (30, 100)),
        ("GRU", (30, 128)),
        ("RNN", (30, 400)),
        ("LSTMCell", (30, 100)),
        ("TransformerDecoderLayer", (400, 2, 500)),
        ("Transformer", (400, 2, 1, 1, 500)),
    ],
)
def test_initialisation(name, arguments):
    ours = cells(getattr(nn, name)(*arguments))
    for path, theirs in peer_state(getattr(torch.nn, name)(*arguments)).items():
        for statistic in (lambda x: np.quantile(x, 0.02), lambda x: np.quantile(x, 0.98), np.std):
            assert statistic(ours[path].numpy()) == pytest.approx(statistic(theirs.numpy()), rel=0.12), path
