"""Losses, convolutions, resampling and attention."""

import numpy as np
from scipy import ndimage, special

from shapetensor import nn
from tests.table.case import Case, booleans, distinct, integers, positive


def convolution(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    """Of (batch, channels, ...), one tap at a time."""
    spatial = weight.ndim - 2
    stride, padding, dilation = (np.broadcast_to(option, spatial) for option in (stride, padding, dilation))
    x = np.pad(x, [(0, 0), (0, 0), *zip(padding, padding)])
    lengths = (np.array(x.shape[2:]) - dilation * (np.array(weight.shape[2:]) - 1) - 1) // stride + 1
    total = np.zeros((len(x), len(weight), *lengths))
    for tap in np.ndindex(weight.shape[2:]):
        seen = x[:, :, *map(slice, dilation * tap, dilation * tap + stride * (lengths - 1) + 1, stride)]
        parts = zip(np.split(seen, groups, 1), np.split(weight[:, :, *tap], groups))
        total += np.concatenate([np.einsum("nc...,oc->no...", part, filters) for part, filters in parts], 1)
    return total if bias is None else total + bias.reshape(-1, *[1] * spatial)


def transposed_convolution(x, weight, stride, padding):
    """Each element adds a copy of the kernel."""
    space, kernel = np.array(x.shape[2:]), np.array(weight.shape[2:])
    total = np.zeros((len(x), weight.shape[1], *(space - 1) * stride + kernel))
    for place in map(np.array, np.ndindex(*space)):
        total[..., *map(slice, place * stride, place * stride + kernel)] += np.tensordot(x[..., *place], weight, 1)
    return total[..., *[slice(padding, -padding)] * len(space)]


def attention(query, key, value, visible=True, bias=0.0):
    scores = np.where(visible, query @ key.mT / np.sqrt(query.shape[-1]) + bias, -np.inf)
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(special.softmax(scores, -1)) @ value


def surprises(logits, indices):
    return -np.take_along_axis(special.log_softmax(logits, -1), indices[..., None], -1)[..., 0]


def huber(error, delta):
    return np.where(abs(error) < delta, error**2 / 2, delta * (abs(error) - delta / 2))


def fractions(*shape):
    return lambda rng: rng.uniform(0.1, 0.9, shape)


ERRORS = distinct(4, 5), np.zeros((4, 5))
CONVOLVING = {"stride": (2, 3), "padding": (1, 2), "dilation": (2, 1), "groups": 2}

CASES = [
    Case("nn.mse_loss", nn.mse_loss, lambda x, y: np.mean((x - y) ** 2), (3, 4), (3, 4)),
    Case("nn.rmse_loss", nn.rmse_loss, lambda x, y: np.sqrt(np.mean((x - y) ** 2)), (3, 4), (3, 4)),
    Case("nn.l1_loss", lambda x, y: nn.l1_loss(x, y, reduction="none"), lambda x, y: abs(x - y), *ERRORS),
    Case("nn.huber_loss", lambda x, y: nn.huber_loss(x, y, delta=0.5), lambda x, y: huber(x - y, 0.5).mean(), *ERRORS),
    Case(
        "nn.smooth_l1_loss",
        lambda x, y: nn.smooth_l1_loss(x, y, beta=0.5, reduction="sum"),
        lambda x, y: 2 * huber(x - y, 0.5).sum(),
        *ERRORS,
    ),
    Case(
        "nn.binary_cross_entropy_with_logits",
        lambda x, y, w: nn.binary_cross_entropy_with_logits(x, y, pos_weight=w),
        lambda x, y, w: -np.mean(w * y * special.log_expit(x) + (1 - y) * special.log_expit(-x)),
        np.array([[0.0, 1.0, -2.0], [30.0, -30.0, 0.5]]),
        fractions(2, 3),
        positive(3),
    ),
    Case("nn.cross_entropy", nn.cross_entropy, lambda x, y: surprises(x, y).mean(), (2, 3, 5), integers(0, 5, 2, 3)),
    Case(
        "nn.cross_entropy",
        lambda x, y: nn.cross_entropy(x, y, ignore_index=1, label_smoothing=0.25),
        lambda x, y: (0.75 * surprises(x, y) - 0.25 * special.log_softmax(x, -1).mean(-1))[y != 1].mean(),
        (4, 3),
        np.array([0, 1, 2, 2]),
    ),
    Case(
        "nn.cross_entropy",
        nn.cross_entropy,
        lambda x, y: -(y * special.log_softmax(x, -1)).sum(-1).mean(),
        (4, 3),
        fractions(4, 3),
    ),
    Case(
        "nn.nll_loss",
        lambda x, y, w: nn.nll_loss(x, y, weight=w),
        lambda x, y, w: -np.average(x[np.arange(4), y], weights=w[y]),
        (4, 3),
        integers(0, 3, 4),
        positive(3),
    ),
    Case(
        "nn.kl_div_with_logits",
        nn.kl_div_with_logits,
        lambda x, y: special.rel_entr(y, special.softmax(x, -1)).sum(-1).mean(),
        (4, 3),
        fractions(4, 3),
    ),
    Case(
        "nn.conv1d",
        lambda x, w: nn.conv1d(x, w, stride=2),
        lambda x, w: convolution(x, w, stride=2),
        (2, 3, 7),
        (2, 3, 2),
    ),
    Case(
        "nn.conv2d",
        lambda *all: nn.conv2d(*all, **CONVOLVING),
        lambda *all: convolution(*all, **CONVOLVING),
        (2, 4, 6, 5),
        (2, 2, 2, 2),
        (2,),
    ),
    Case(
        "nn.conv_transpose2d",
        lambda x, w: nn.conv_transpose2d(x, w, stride=2, padding=1),
        lambda x, w: transposed_convolution(x, w, 2, 1),
        (2, 2, 3, 4),
        (2, 3, 3, 2),
    ),
    Case(
        "nn.interpolate",
        lambda x: nn.interpolate(x, scale_factor=2),
        lambda x: x.repeat(2, -1).repeat(2, -2),
        (2, 3, 2),
    ),
    Case(
        "nn.interpolate",
        lambda x: nn.interpolate(x, (6, 2), mode="bilinear"),
        lambda x: ndimage.zoom(x, (1, 1.5, 0.4), order=1, mode="nearest", grid_mode=True),
        (2, 4, 5),
    ),
    Case("nn.dropout", lambda x: (nn.dropout(x, 0.0), nn.dropout(x, 1.0)), lambda x: (x, 0 * x), (3, 4)),
    Case("nn.attention", nn.attention, attention, (2, 3, 4), (2, 5, 4), (2, 5, 2), booleans(3, 5)),
    Case(
        "nn.attention",
        lambda *inputs: nn.attention(*inputs, causal=True),
        lambda query, key, value, bias: attention(query, key, value, np.tri(3, 5, 2, bool), bias),
        (2, 3, 4),
        (5, 4),
        (5, 2),
        (3, 5),
    ),
]
