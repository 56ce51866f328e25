"""Every layer, combinator and loss."""

from typing import Any, assert_type

import shapetensor as st
from shapetensor import Cpu, L, OwnedTape, Tensor, bool_, c64, f32, f64, i64, nn
from typecheck.tensors import (
    Batch,
    Colour,
    Time,
    Width,
    batch,
    column,
    counts,
    deep,
    dev,
    double,
    filters,
    grid,
    images,
    labels,
    mask,
    row,
    scores,
    sequence,
    signal,
    time,
    tokens,
    traced,
    volumes,
    waves,
    x,
)

assert_type(nn.Linear(4, 6)(x), Tensor[tuple[Batch, L[6]]])
assert_type(nn.Linear(Width(), Colour())(sequence), Tensor[tuple[Batch, Time, Colour]])
assert_type(nn.Linear(4, 2)(deep), Tensor[tuple[Batch, L[2], Time, L[3], Colour, L[2]]])
assert_type(nn.Linear(4, 6, dtype=f64)(double), Tensor[tuple[Batch, L[6]], f64])
assert_type(nn.Linear(4, 6)(traced), Tensor[tuple[Batch, L[6]], f32, Cpu, OwnedTape])
assert_type(nn.Linear(4, 6).weight.detach(), Tensor[tuple[L[6], L[4]], f32, Any])
assert_type(nn.Bias(Colour(), axis=-3)(images), Tensor[tuple[Batch, Colour, L[12], L[10]]])
assert_type(nn.Embedding(10, Width())(tokens.trace()), Tensor[tuple[Batch, Time, Width], f32, Cpu, OwnedTape])
assert_type(nn.ReLU()(traced), Tensor[tuple[Batch, L[4]], f32, Cpu, OwnedTape])
assert_type(nn.ELU()(x), Tensor[tuple[Batch, L[4]]])
assert_type(nn.Sigmoid()(double), Tensor[tuple[Batch, L[4]], f64])
assert_type(nn.Tanh()(x), Tensor[tuple[Batch, L[4]]])
assert_type(nn.SiLU()(x), Tensor[tuple[Batch, L[4]]])
assert_type(nn.Softplus()(x), Tensor[tuple[Batch, L[4]]])
assert_type(nn.Sin()(x), Tensor[tuple[Batch, L[4]]])
assert_type(nn.Cos()(x), Tensor[tuple[Batch, L[4]]])
assert_type(nn.Exp()(waves), Tensor[tuple[Batch, L[4]], c64])
assert_type(nn.Log()(x), Tensor[tuple[Batch, L[4]]])
assert_type(nn.Sqrt()(x), Tensor[tuple[Batch, L[4]]])
assert_type(nn.Square()(counts), Tensor[tuple[Batch, L[4]], i64])
assert_type(nn.Abs()(x), Tensor[tuple[Batch, L[4]]])
assert_type(nn.Identity()(mask), Tensor[tuple[Batch, L[4]], bool_])
assert_type(nn.GELU()(x), Tensor[tuple[Batch, L[4]]])
assert_type(nn.LeakyReLU(0.1)(x), Tensor[tuple[Batch, L[4]]])
assert_type(nn.PReLU(3)(images), Tensor[tuple[Batch, Colour, L[12], L[10]]])
assert_type(nn.Softmax(Time)(sequence), Tensor[tuple[Batch, Time, Width]])
assert_type(nn.LogSoftmax()(x), Tensor[tuple[Batch, L[4]]])
assert_type(nn.Dropout(0.1)(traced), Tensor[tuple[Batch, L[4]], f32, Cpu, OwnedTape])
assert_type(nn.Dropout2d()(images), Tensor[tuple[Batch, Colour, L[12], L[10]]])
assert_type(nn.dropout(x, 0.1), Tensor[tuple[Batch, L[4]]])
assert_type(nn.LayerNorm(Width())(sequence), Tensor[tuple[Batch, Time, Width]])
assert_type(nn.LayerNorm((12, 10))(images), Tensor[tuple[Batch, Colour, L[12], L[10]]])
assert_type(nn.RMSNorm(4)(x), Tensor[tuple[Batch, L[4]]])
assert_type(nn.GroupNorm(1, Colour())(images), Tensor[tuple[Batch, Colour, L[12], L[10]]])
assert_type(nn.BatchNorm1d(4)(x), Tensor[tuple[Batch, L[4]]])
assert_type(nn.BatchNorm2d(Colour())(images), Tensor[tuple[Batch, Colour, L[12], L[10]]])
assert_type(nn.Conv1d(Colour(), 6, 5, stride=2)(signal), Tensor[tuple[Batch, L[6], L[8]]])
assert_type(nn.Conv2d(Colour(), 6, 3)(images), Tensor[tuple[Batch, L[6], L[10], L[8]]])
assert_type(
    nn.Conv2d(Colour(), Width(), (3, 5), stride=(2, 1), padding=1, dilation=2)(images),
    Tensor[tuple[Batch, Width, L[5], L[4]]],
)
assert_type(nn.Conv2d(Colour(), 6, 4, padding="same", groups=3)(images), Tensor[tuple[Batch, L[6], L[12], L[10]]])
assert_type(nn.Conv3d(5, 2, 3)(images.realize((5, 3, 12, 10))), Tensor[tuple[L[2], L[1], L[10], L[8]]])
assert_type(nn.ConvTranspose1d(Colour(), 2, 4, 2, 1)(signal), Tensor[tuple[Batch, L[2], L[40]]])
assert_type(
    nn.ConvTranspose2d(Colour(), 2, 3, stride=2, output_padding=1)(images), Tensor[tuple[Batch, L[2], L[26], L[22]]]
)
assert_type(nn.conv1d(signal, filters[..., 0]), Tensor[tuple[Batch, L[6], L[18]]])
assert_type(nn.conv2d(images, filters, stride=2, padding=1), Tensor[tuple[Batch, L[6], L[6], L[5]]])
assert_type(nn.conv_transpose2d(images, filters.swapaxes(0, 1), stride=2), Tensor[tuple[Batch, L[6], L[25], L[21]]])
assert_type(nn.MaxPool1d(3)(signal), Tensor[tuple[Batch, Colour, L[6]]])
assert_type(nn.MaxPool2d(2)(images), Tensor[tuple[Batch, Colour, L[6], L[5]]])
assert_type(nn.MaxPool2d(3, stride=2, ceil_mode=True)(images), Tensor[tuple[Batch, Colour, L[6], L[5]]])
assert_type(nn.MinPool2d((3, 2))(images), Tensor[tuple[Batch, Colour, L[4], L[5]]])
assert_type(nn.AvgPool1d(2, 1)(signal), Tensor[tuple[Batch, Colour, L[19]]])
assert_type(nn.AvgPool2d(3, 2, 1)(images), Tensor[tuple[Batch, Colour, L[6], L[5]]])
assert_type(nn.AdaptiveAvgPool2d(1)(images), Tensor[tuple[Batch, Colour, L[1], L[1]]])
assert_type(nn.AdaptiveMaxPool2d((3, 2))(images), Tensor[tuple[Batch, Colour, L[3], L[2]]])
assert_type(nn.GlobalAvgPool2d()(images), Tensor[tuple[Batch, Colour]])
assert_type(nn.GlobalMaxPool2d()(images), Tensor[tuple[Batch, Colour]])
assert_type(nn.GlobalMinPool2d()(images), Tensor[tuple[Batch, Colour]])
assert_type(nn.Upsample(scale_factor=2)(images), Tensor[tuple[Batch, Colour, L[24], L[20]]])
assert_type(nn.Upsample(scale_factor=1.5, mode="bilinear")(images), Tensor[tuple[Batch, Colour, L[18], L[15]]])
assert_type(nn.interpolate(images, (6, 5)), Tensor[tuple[Batch, Colour, L[6], L[5]]])
assert_type(nn.interpolate(images, scale_factor=0.5), Tensor[tuple[Batch, Colour, L[6], L[5]]])
assert_type(nn.Flatten()(images), Tensor[tuple[Batch, L[360]]])
assert_type(nn.Flatten(2)(images), Tensor[tuple[Batch, Colour, L[120]]])
assert_type(nn.Reshape((Batch, 2, -1))(x), Tensor[tuple[Batch, L[2], L[2]]])
assert_type(nn.attention(sequence, sequence, sequence[..., :2], causal=True), Tensor[tuple[Batch, Time, L[2]]])
assert_type(
    nn.attention(sequence, sequence, sequence.trace(), scores > 0),
    Tensor[tuple[Batch, Time, Width], f32, Cpu, OwnedTape],
)
assert_type(nn.MultiheadAttention(Width(), 2)(sequence.trace()), Tensor[tuple[Batch, Time, Width], f32, Cpu, OwnedTape])
assert_type(
    nn.MultiheadAttention(Width(), 2, kdim=4, vdim=4)(sequence, x[:, None], x[:, None]),
    Tensor[tuple[Batch, Time, Width]],
)
assert_type(nn.TransformerEncoderLayer(Width(), 2, 16)(sequence, causal=True), Tensor[tuple[Batch, Time, Width]])
assert_type(
    nn.TransformerDecoderLayer(Width(), 2, 16)(sequence, sequence.trace()),
    Tensor[tuple[Batch, Time, Width], f32, Cpu, OwnedTape],
)
assert_type(
    nn.TransformerEncoder(nn.TransformerEncoderLayer(Width(), 2, 16), 2)(sequence), Tensor[tuple[Batch, Time, Width]]
)
assert_type(
    nn.TransformerDecoder(nn.TransformerDecoderLayer(Width(), 2, 16), 2)(sequence, sequence),
    Tensor[tuple[Batch, Time, Width]],
)
assert_type(nn.Transformer(Width(), 2, 1, 1, 16)(sequence, sequence), Tensor[tuple[Batch, Time, Width]])
assert_type(nn.GRU(Width(), 6)(sequence), tuple[Tensor[tuple[Batch, Time, L[6]]], Tensor[tuple[L[1], Batch, L[6]]]])
assert_type(nn.GRU(Width(), 6)(sequence, mask=sequence.isfinite().all(-1))[0], Tensor[tuple[Batch, Time, L[6]]])
nn.init.constant_(nn.Linear(4, 2).bias, 0)
nn.init.orthogonal_(nn.Linear(4, 2).weight)
assert_type(nn.interpolate(images, size=sequence.shape[-2:]), Tensor[tuple[Batch, Colour, Time, Width]])
assert_type(
    nn.GRU(Width(), 4)(sequence, x[None].realize((1, Batch, 4))),
    tuple[Tensor[tuple[Batch, Time, L[4]]], Tensor[tuple[L[1], Batch, L[4]]]],
)
assert_type(nn.Linear(1, 2)(column[:, None]), Tensor[tuple[Batch, L[2]]])
assert_type(
    nn.LSTM(Width(), 6, 2, bidirectional=True)(sequence),
    tuple[Tensor[tuple[Batch, Time, L[12]]], tuple[Tensor[tuple[L[4], Batch, L[6]]], Tensor[tuple[L[4], Batch, L[6]]]]],
)
assert_type(
    nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))(traced), Tensor[tuple[Batch, L[2]], f32, Cpu, OwnedTape]
)
assert_type(
    nn.Sequential(nn.Sequential(nn.Linear(4, 8), st.tanh), nn.Sequential(nn.Sequential(nn.Linear(8, 3))))(x),
    Tensor[tuple[Batch, L[3]]],
)
assert_type(
    nn.Sequential(nn.Conv2d(Colour(), 6, 3), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(120, 10))(images),
    Tensor[tuple[Batch, L[10]]],
)
assert_type(nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 2))(tokens), Tensor[tuple[Batch, Time, L[2]]])
assert_type(nn.Sequential(*[nn.Linear(4, 4) for _ in range(3)], nn.Linear(4, 1))(x), Tensor[tuple[Batch, L[1]]])
assert_type(nn.Sequential(nn.Linear(4, 8), nn.ReLU())[0](x), Tensor[tuple[Batch, L[8]]])
assert_type(nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))[:-1](x), Tensor[tuple[Batch, L[8]]])
assert_type(nn.Residual(nn.Linear(4, 4))(x), Tensor[tuple[Batch, L[4]]])
assert_type(
    nn.ResidualMul(nn.Sequential(nn.Linear(4, 4), nn.Sigmoid()))(traced),
    Tensor[tuple[Batch, L[4]], f32, Cpu, OwnedTape],
)
assert_type(nn.GeneralizedAdd(nn.Linear(4, 2), nn.Linear(4, 2))(x), Tensor[tuple[Batch, L[2]]])
assert_type(nn.GeneralizedMul(nn.Linear(4, 2), nn.Linear(4, 2))(x), Tensor[tuple[Batch, L[2]]])
assert_type(
    nn.SplitInto(nn.Linear(4, 2), nn.Linear(4, 3))(x), tuple[Tensor[tuple[Batch, L[2]]], Tensor[tuple[Batch, L[3]]]]
)
assert_type(nn.AddInto(nn.Linear(4, 2), nn.Linear(Time(7), 2))((x, grid)), Tensor[tuple[Batch, L[2]]])
assert_type(
    nn.Sequential(nn.SplitInto(nn.Linear(4, 2), nn.ReLU()), nn.AddInto(nn.Linear(2, 4), nn.Identity()))(x),
    Tensor[tuple[Batch, L[4]]],
)
assert_type(
    nn.Sequential(nn.Linear(4, 2), nn.SplitInto(nn.ReLU(), nn.Linear(2, 1)))(x),
    tuple[Tensor[tuple[Batch, L[2]]], Tensor[tuple[Batch, L[1]]]],
)
assert_type(nn.mse_loss(traced, x), Tensor[tuple[()], f32, Cpu, OwnedTape])
assert_type(nn.rmse_loss(x, traced), Tensor[tuple[()], f32, Cpu, OwnedTape])
assert_type(nn.l1_loss(x, x, reduction="none"), Tensor[tuple[Batch, L[4]]])
assert_type(nn.huber_loss(x, x, reduction="sum"), Tensor[tuple[()]])
assert_type(nn.smooth_l1_loss(double, double), Tensor[tuple[()], f64])
assert_type(nn.binary_cross_entropy_with_logits(x, x, pos_weight=row), Tensor[tuple[()]])
assert_type(nn.cross_entropy(traced, labels), Tensor[tuple[()], f32, Cpu, OwnedTape])
assert_type(nn.cross_entropy(sequence, tokens, reduction="none"), Tensor[tuple[Batch, Time]])
assert_type(nn.cross_entropy(x, x.softmax(), weight=row), Tensor[tuple[()]])
assert_type(nn.nll_loss(x, labels), Tensor[tuple[()]])
assert_type(nn.kl_div_with_logits(x, x, reduction="none"), Tensor[tuple[Batch]])
assert_type(x.relu6(), Tensor[tuple[Batch, L[4]]])
assert_type(x.hardsigmoid(), Tensor[tuple[Batch, L[4]]])
assert_type(x.hardswish(), Tensor[tuple[Batch, L[4]]])
assert_type(x.mish(), Tensor[tuple[Batch, L[4]]])
assert_type(x.selu(), Tensor[tuple[Batch, L[4]]])
assert_type(x.glu(), Tensor[tuple[Batch, L[2]]])
assert_type(st.relu6(x), Tensor[tuple[Batch, L[4]]])
assert_type(st.hardsigmoid(x), Tensor[tuple[Batch, L[4]]])
assert_type(st.hardswish(x), Tensor[tuple[Batch, L[4]]])
assert_type(st.mish(x), Tensor[tuple[Batch, L[4]]])
assert_type(st.selu(x), Tensor[tuple[Batch, L[4]]])
assert_type(st.glu(images, 2), Tensor[tuple[Batch, Colour, L[6], L[10]]])
assert_type(nn.ReLU6()(x), Tensor[tuple[Batch, L[4]]])
assert_type(nn.Hardsigmoid()(x), Tensor[tuple[Batch, L[4]]])
assert_type(nn.Hardswish()(x), Tensor[tuple[Batch, L[4]]])
assert_type(nn.Mish()(x), Tensor[tuple[Batch, L[4]]])
assert_type(nn.SELU()(x), Tensor[tuple[Batch, L[4]]])
assert_type(nn.GLU()(sequence), Tensor[tuple[Batch, Time, L[4]]])
assert_type(nn.rotary_embedding(sequence, tokens, offset=3), Tensor[tuple[Batch, Time, Width]])
assert_type(nn.rotary_embedding(sequence, offset=labels[0], frequencies=row), Tensor[tuple[Batch, Time, Width]])
assert_type(nn.RotaryEmbedding(4)(sequence, offset=3), Tensor[tuple[Batch, Time, Width]])
assert_type(
    nn.attention(filters, filters[:, :1], filters[:, :1], enable_gqa=True), Tensor[tuple[L[6], Colour, L[3], L[3]]]
)
assert_type(nn.max_pool1d(signal, 2), Tensor[tuple[Batch, Colour, L[10]]])
assert_type(nn.adaptive_max_pool1d(signal, 3), Tensor[tuple[Batch, Colour, L[3]]])
assert_type(nn.AdaptiveMaxPool1d(3)(signal), Tensor[tuple[Batch, Colour, L[3]]])
assert_type(nn.avg_pool1d(signal, 2), Tensor[tuple[Batch, Colour, L[10]]])
assert_type(nn.adaptive_avg_pool1d(signal, 3), Tensor[tuple[Batch, Colour, L[3]]])
assert_type(nn.AdaptiveAvgPool1d(3)(signal), Tensor[tuple[Batch, Colour, L[3]]])
assert_type(nn.max_pool2d(images, 2), Tensor[tuple[Batch, Colour, L[6], L[5]]])
assert_type(nn.adaptive_max_pool2d(images, 3), Tensor[tuple[Batch, Colour, L[3], L[3]]])
assert_type(nn.avg_pool2d(images, 2), Tensor[tuple[Batch, Colour, L[6], L[5]]])
assert_type(nn.adaptive_avg_pool2d(images, 3), Tensor[tuple[Batch, Colour, L[3], L[3]]])
assert_type(nn.max_pool3d(volumes, 2), Tensor[tuple[Batch, Colour, L[2], L[6], L[5]]])
assert_type(nn.adaptive_max_pool3d(volumes, 3), Tensor[tuple[Batch, Colour, L[3], L[3], L[3]]])
assert_type(nn.AdaptiveMaxPool3d(3)(volumes), Tensor[tuple[Batch, Colour, L[3], L[3], L[3]]])
assert_type(nn.MaxPool3d(2)(volumes), Tensor[tuple[Batch, Colour, L[2], L[6], L[5]]])
assert_type(nn.avg_pool3d(volumes, 2), Tensor[tuple[Batch, Colour, L[2], L[6], L[5]]])
assert_type(nn.adaptive_avg_pool3d(volumes, 3), Tensor[tuple[Batch, Colour, L[3], L[3], L[3]]])
assert_type(nn.AdaptiveAvgPool3d(3)(volumes), Tensor[tuple[Batch, Colour, L[3], L[3], L[3]]])
assert_type(nn.AvgPool3d(2)(volumes), Tensor[tuple[Batch, Colour, L[2], L[6], L[5]]])
assert_type(nn.BatchNorm3d(Colour())(volumes), Tensor[tuple[Batch, Colour, L[4], L[12], L[10]]])
assert_type(nn.layer_norm(x, 4, row, row), Tensor[tuple[Batch, L[4]]])
assert_type(nn.rms_norm(images, (12, 10)), Tensor[tuple[Batch, Colour, L[12], L[10]]])
assert_type(nn.group_norm(x, 2, row), Tensor[tuple[Batch, L[4]]])
assert_type(nn.instance_norm(images), Tensor[tuple[Batch, Colour, L[12], L[10]]])
assert_type(nn.batch_norm(x, row, row), Tensor[tuple[Batch, L[4]]])
assert_type(nn.batch_norm(images, None, None, training=True), Tensor[tuple[Batch, Colour, L[12], L[10]]])
assert_type(nn.pixel_shuffle(volumes, 2), Tensor[tuple[Batch, Colour, L[1], L[24], L[20]]])
assert_type(nn.PixelShuffle(2)(volumes), Tensor[tuple[Batch, Colour, L[1], L[24], L[20]]])
assert_type(nn.pixel_unshuffle(images, 2), Tensor[tuple[Batch, L[12], L[6], L[5]]])
assert_type(nn.PixelUnshuffle(2)(images), Tensor[tuple[Batch, L[12], L[6], L[5]]])
assert_type(nn.affine_grid(dev.ones((batch, 2, 3)), images.shape), Tensor[tuple[Batch, L[12], L[10], L[2]]])
assert_type(nn.grid_sample(images, dev.ones((batch, time, 6, 2))), Tensor[tuple[Batch, Colour, Time, L[6]]])
assert_type(
    nn.RNN(Width(), 6, 2, "relu")(sequence), tuple[Tensor[tuple[Batch, Time, L[6]]], Tensor[tuple[L[2], Batch, L[6]]]]
)
assert_type(nn.RNNCell(4, Width())(x), Tensor[tuple[Batch, Width]])
assert_type(nn.GRUCell(4, 4)(x, x), Tensor[tuple[Batch, L[4]]])
assert_type(nn.LSTMCell(4, 4)(x, (x, x)), tuple[Tensor[tuple[Batch, L[4]]], Tensor[tuple[Batch, L[4]]]])
assert_type(nn.cosine_similarity(x, row), Tensor[tuple[Batch]])
assert_type(nn.cosine_similarity(sequence, sequence, Width), Tensor[tuple[Batch, Time]])
assert_type(nn.binary_cross_entropy(x, x, weight=row), Tensor[tuple[()]])
assert_type(nn.ctc_loss(sequence, counts, labels, labels, reduction="none"), Tensor[tuple[Batch]])
assert_type(nn.EmbeddingBag(9, Width())(tokens), Tensor[tuple[Batch, Width]])
assert_type(nn.EmbeddingBag(9, 4, mode="sum")(tokens[0], labels * 0, grid[0]), Tensor[tuple[Batch, L[4]]])
assert_type(nn.EmbeddingBag(9, 4, include_last_offset=True)(counts[0, :3], dev.arange(4)), Tensor[tuple[L[3], L[4]]])
assert_type(
    nn.Conv2d(Colour(), 2, 3, padding=1, padding_mode="reflect")(images), Tensor[tuple[Batch, L[2], L[12], L[10]]]
)
assert_type(nn.ConvTranspose3d(Colour(), 2, 2, 2)(volumes), Tensor[tuple[Batch, L[2], L[8], L[24], L[20]]])
assert_type(nn.conv3d(volumes, filters[..., None]), Tensor[tuple[Batch, L[6], L[2], L[10], L[10]]])
assert_type(nn.conv_transpose1d(signal, filters[0], stride=2), Tensor[tuple[Batch, L[3], L[41]]])
assert_type(
    nn.conv_transpose3d(volumes, dev.ones((Colour(), 2, 1, 2, 3))), Tensor[tuple[Batch, L[2], L[4], L[13], L[12]]]
)
