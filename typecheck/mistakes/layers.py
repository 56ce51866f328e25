"""Layers, combinators and losses that are given the wrong shape."""

from shapetensor import f64, nn
from typecheck.tensors import (
    Colour,
    Time,
    Width,
    column,
    counts,
    filters,
    grid,
    images,
    labels,
    mask,
    matrix,
    row,
    scalar,
    sequence,
    signal,
    tokens,
    volumes,
    x,
)

# plugin: Linear of 5 cannot take (Batch, 4): 4 is not 5
nn.Linear(5, 2)(x)

# plugin: Linear of 8 cannot take (Batch, Time, Width): Width is not 8; a name matches only itself, and realize() renames
nn.Linear(8, 2)(sequence)

# every checker: Linear of Colour cannot take (Batch, Time, Width): Width is not Colour
nn.Linear(Colour(), 2)(sequence)

# every checker: Linear of 4 cannot take (): it has too few axes
nn.Linear(4, 2)(scalar)

# plugin: Linear of 6 cannot take (Batch, 8): 8 is not 6
nn.Linear(6, 2)(nn.Linear(4, 8)(x))

# plugin: Bias of Colour cannot take (Batch, Colour, 12, 10): 10 is not Colour
nn.Bias(Colour())(images)

# every checker: LayerNorm of Width cannot take (Batch, 4): 4 is not Width
nn.LayerNorm(Width())(x)

# plugin: LayerNorm of 10 cannot take (Batch, Colour, 12, 10): 12 is not 10
nn.LayerNorm((10, 12))(images)

# plugin: RMSNorm of 5 cannot take (Batch, 4): 4 is not 5
nn.RMSNorm(5)(x)

# every checker: GroupNorm of Width cannot take (Batch, Colour, 12, 10): Colour is not Width
nn.GroupNorm(2, Width())(images)

# every checker: BatchNorm1d takes (batch, channels) or (batch, channels, length), not (4,)
nn.BatchNorm1d(4)(row)

# every checker: BatchNorm2d of Width cannot take (Batch, Colour, 12, 10): Colour is not Width
nn.BatchNorm2d(Width())(images)

# plugin: PReLU of 4 cannot take (Batch, Colour, 12, 10): Colour is not 4
nn.PReLU(4)(images)

# plugin: (Batch, 4) has no axis Time
nn.Softmax(Time)(x)

# plugin: Dropout2d cannot take (Batch, 4): it needs channels and then 2 more axes
nn.Dropout2d()(x)

# every checker: Conv2d of Width cannot take (Batch, Colour, 12, 10): Colour is not Width
nn.Conv2d(Width(), 6, 3)(images)

# plugin: Conv2d cannot take (Batch, Colour, 12, 10): its kernel spans 11, and a padded axis only 10
nn.Conv2d(Colour(), 6, 11)(images)

# every checker: Conv2d of 4 cannot take (Batch, 4): it has too few axes
nn.Conv2d(4, 6, 3)(x)

# every checker: Conv1d of Width cannot take (Batch, Colour, 20): Colour is not Width
nn.Conv1d(Width(), 6, 3)(signal)

# every checker: ConvTranspose2d of Width cannot take (Batch, Colour, 12, 10): Colour is not Width
nn.ConvTranspose2d(Width(), 6, 3)(images)

# plugin: conv2d of 2 cannot take (Batch, Colour, 12, 10): Colour is not 2
nn.conv2d(images, filters[:, :2])

# plugin: conv2d needs a bias of shape (6,), not (4,): 4 is not 6
nn.conv2d(images, filters, row)

# every checker: conv1d needs a weight with 3 axes, not (6, Colour, 3, 3)
nn.conv1d(signal, filters)

# plugin: MaxPool2d cannot take (Batch, Colour, 12, 10): its kernel spans 16, and a padded axis only 12
nn.MaxPool2d(16)(images)

# every checker: AvgPool2d cannot take (4,): it needs channels and then 2 more axes
nn.AvgPool2d(2)(row)

# plugin: GlobalAvgPool2d cannot take (Batch, 4): it needs channels and then 2 more axes
nn.GlobalAvgPool2d()(x)

# plugin: (Batch, 4) has no axis 2
nn.Flatten(2)(x)

# plugin: cannot reshape (4, 6) to (5, 5): 24 elements are not 25
nn.Reshape((5, 5))(matrix)

# plugin: attention cannot match (Batch, Time, Width) with (Batch, Time, 4): Width is not 4
nn.attention(sequence, sequence[..., :4], sequence)

# plugin: attention cannot broadcast the mask (Batch, 4) to (Batch, Time, Time): 4 is not Time
nn.attention(sequence, sequence, sequence, mask)

# every checker: attention takes (..., time, features), not (4,)
nn.attention(row, row, row)

# every checker: MultiheadAttention of Colour cannot take (Batch, Time, Width): Width is not Colour
nn.MultiheadAttention(Colour(), 1)(sequence)

# plugin: MultiheadAttention cannot broadcast the key_mask (Batch, 4) to (Batch, Time): 4 is not Time
nn.MultiheadAttention(Width(), 2)(sequence, key_mask=mask)

# every checker: a transformer layer of Colour cannot take (Batch, Time, Width): Width is not Colour
nn.TransformerEncoderLayer(Colour(), 1, 16)(sequence)

# plugin: a transformer layer of 4 cannot take (Batch, Time, Width): Width is not 4
nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 1, 16), 2)(sequence)

# plugin: MultiheadAttention of Width cannot take (Batch, Colour, 20): 20 is not Width
nn.TransformerDecoderLayer(Width(), 1, 16)(sequence, signal)

# every checker: GRU of Colour cannot take (Batch, Time, Width): Width is not Colour
nn.GRU(Colour(), 6)(sequence)

# plugin: LSTM takes (..., time, features), not (4,)
nn.LSTM(4, 6)(row)

# plugin: LSTM needs a state of shape (1, Batch, 4), not (Batch, 4): rank 2 is not rank 3
nn.LSTM(Width(), 4)(sequence, (x, x))

# plugin: GRU needs a state of shape (1, Batch, 6), not (Batch, 4): rank 2 is not rank 3
nn.GRU(Width(), 6)(sequence, x)

# plugin: GRU cannot broadcast the mask (Batch, 4) to (Batch, Time): 4 is not Time
nn.GRU(Width(), 6)(sequence, mask=x > 0)

# plugin: MultiheadAttention cannot broadcast the mask (Batch, 4) to (Batch, Time, Time): 4 is not Time
nn.TransformerEncoderLayer(Width(), 1, 16)(sequence, mask=mask)

# plugin: layer 2 of Sequential: Linear of 9 cannot take (Batch, 8): 8 is not 9
nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(9, 2))(x)

# plugin: layer 1 of Sequential: layer 2 of Sequential: Linear of 4 cannot take (Batch, 3): 3 is not 4
nn.Sequential(nn.Linear(4, 8), nn.Sequential(nn.ReLU(), nn.Linear(8, 3), nn.Linear(4, 2)))(x)

# plugin: layer 3 of Sequential: Linear of 180 cannot take (Batch, 120): 120 is not 180
nn.Sequential(nn.Conv2d(Colour(), 6, 3), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(180, 10))(images)

# plugin: layer 1 of Sequential: Linear cannot mix f32 and f64: convert one with to_dtype()
nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 2, dtype=f64))(x)

# plugin: cannot add (Batch, 5) and (Batch, 4): 5 is not 4; broadcast_like() adds axes, and only a One stretches
nn.Residual(nn.Linear(4, 5))(x)

# plugin: cannot multiply (Batch, 2) and (Batch, 3): 2 is not 3; broadcast_like() adds axes, and only a One stretches
nn.GeneralizedMul(nn.Linear(4, 2), nn.Linear(4, 3))(x)

# plugin: layer 1 of SplitInto: Linear of 3 cannot take (Batch, 4): 4 is not 3
nn.SplitInto(nn.Linear(4, 2), nn.Linear(3, 2))(x)

# plugin: cannot add (Batch, 2) and (Batch, 3): 2 is not 3; broadcast_like() adds axes, and only a One stretches
nn.AddInto(nn.Linear(4, 2), nn.Linear(4, 3))((x, x))

# every checker: mse_loss needs a target of shape (Batch, 4), not (4,): rank 1 is not rank 2
nn.mse_loss(x, row)

# every checker: mse_loss needs a target of shape (Batch, 1), not (Batch,): rank 1 is not rank 2
nn.mse_loss(nn.Linear(4, 1)(x), column)

# every checker: huber_loss needs a target of shape (Batch, 4), not (Batch, Time): Time is not 4
nn.huber_loss(x, grid)

# every checker: cross_entropy needs a target of shape (Batch,), not (Time,): Time is not Batch
nn.cross_entropy(x, tokens[0])

# every checker: cross_entropy needs a target of shape (Batch, Time), not (Batch,): rank 1 is not rank 2
nn.cross_entropy(sequence, labels)

# plugin: cross_entropy needs a weight of shape (4,), not (Batch,): Batch is not 4
nn.cross_entropy(x, labels, weight=column)

# plugin: binary_cross_entropy_with_logits needs a pos_weight of shape (4,), not (Batch,): Batch is not 4
nn.binary_cross_entropy_with_logits(x, x, pos_weight=column)

# every checker: kl_div_with_logits needs a target of shape (Batch, 4), not (Batch, Time): Time is not 4
nn.kl_div_with_logits(x, grid)

# every checker: cross_entropy takes classes on the last axis of (Batch, Colour, 12, 10): put them there with moveaxis(1, -1)
nn.cross_entropy(images, images.argmax(1))

# plugin: 3 features do not divide into 2 halves
nn.GLU(1)(images)

# plugin: 3 query heads do not divide into 2 groups
nn.attention(filters, filters[:, :2], filters[:, :2], enable_gqa=True)

# plugin: RotaryEmbedding cannot turn 16 features of (Batch, Time, Width)
nn.RotaryEmbedding(16)(sequence)

# plugin: rotary_embedding cannot broadcast the positions (Batch,) to (Batch, Time): Batch is not Time
nn.rotary_embedding(sequence, labels)

# plugin: max_pool3d cannot take (Batch, Colour, 20): it needs channels and then 3 more axes
nn.max_pool3d(signal, 2)

# plugin: avg_pool2d cannot take (Batch, Colour, 12, 10): its kernel spans 11, and a padded axis only 10
nn.avg_pool2d(images, 11)

# plugin: AdaptiveAvgPool3d cannot take (Batch, Colour, 20): it needs channels and then 3 more axes
nn.AdaptiveAvgPool3d(2)(signal)

# plugin: BatchNorm3d of 4 cannot take (Batch, Colour, 4, 12, 10): Colour is not 4
nn.BatchNorm3d(4)(volumes)

# plugin: layer_norm of 5 cannot take (Batch, 4): 4 is not 5
nn.layer_norm(x, 5)

# plugin: rms_norm needs a weight of shape (4,), not (Batch,): Batch is not 4
nn.rms_norm(x, 4, column)

# plugin: 3 channels do not divide into 2 groups
nn.group_norm(images, 2)

# plugin: instance_norm takes (batch, channels, *space), not (Batch, 4)
nn.instance_norm(x)

# plugin: batch_norm needs a running_var of shape (4,), not (Batch,): Batch is not 4
nn.batch_norm(x, row, column)

# plugin: 3 channels do not divide into 4 pixels
nn.PixelShuffle(2)(images)

# plugin: 10 pixels do not divide into 4 equal parts
nn.pixel_unshuffle(images, 4)

# plugin: grid_sample of (Batch, Colour, 12, 10) needs a grid of (batch, size, size, 2), not (Batch, Colour, 12, 10)
nn.grid_sample(images, images)

# plugin: grid_sample needs a grid of shape (Batch, Colour, 3, 2), not (6, Colour, 3, 2): 6 is not Batch
nn.grid_sample(images, filters[..., :2])

# plugin: affine_grid needs a theta of (Batch, 2, 3), not (Batch, Colour, 20)
nn.affine_grid(signal, images.shape)

# plugin: RNN of 4 cannot take (Batch, Time, Width): Width is not 4
nn.RNN(4, 6)(sequence)

# plugin: GRUCell needs a state of shape (Batch, 6), not (Batch, 4): 4 is not 6
nn.GRUCell(4, 6)(x, x)

# plugin: LSTMCell of 5 cannot take (Batch, 4): 4 is not 5
nn.LSTMCell(5, 6)(x)

# plugin: cannot apply cosine_similarity to (Batch, 4) and (Batch, Time): 4 is not Time; broadcast_like() adds axes, and only a One stretches
nn.cosine_similarity(x, grid)

# plugin: binary_cross_entropy cannot broadcast the weight (Batch,) to (Batch, 4): Batch is not 4
nn.binary_cross_entropy(x, x, weight=column)

# plugin: ctc_loss takes (..., time, classes) and a target of (..., length), not (Time, Batch, Width) and (Batch, 4): Batch is not Time
nn.ctc_loss(sequence.swapaxes(0, 1), counts)

# plugin: the blank of ctc_loss, 8, is not among the classes of (Batch, Time, Width)
nn.ctc_loss(sequence, counts, blank=8)

# plugin: EmbeddingBag takes (..., bags, length), or a vector and a vector of offsets, not (Batch,)
nn.EmbeddingBag(9, 4)(labels)

# plugin: EmbeddingBag takes (..., bags, length), or a vector and a vector of offsets, not (Batch, Time) and (Batch,)
nn.EmbeddingBag(9, 4)(tokens, labels)

# plugin: EmbeddingBag needs per_sample_weights of shape (Batch, Time), not (Batch, 4): 4 is not Time
nn.EmbeddingBag(9, 4, mode="sum")(tokens, None, x)

# plugin: ConvTranspose3d of 4 cannot take (Batch, Colour, 4, 12, 10): Colour is not 4
nn.ConvTranspose3d(4, 2, 2)(volumes)

# plugin: conv3d needs a weight with 5 axes, not (6, Colour, 3, 3)
nn.conv3d(volumes, filters)
