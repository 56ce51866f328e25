"""Gated activations, rotary embeddings, grouped attention, pools, norms, grids, cells and their losses."""

from itertools import groupby, product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, special

import shapetensor as st
from shapetensor import nn
from tests.table.case import Case, booleans, distinct, integers, positive
from tests.table.networks import attention, convolution, fractions, transposed_convolution


def rotated(x, positions, frequencies, interleaved=False):
    """Each pair as a complex number."""
    n = len(frequencies)
    real, imaginary = (np.s_[0 : 2 * n : 2], np.s_[1 : 2 * n : 2]) if interleaved else (np.s_[:n], np.s_[n : 2 * n])
    turned = (x[..., real] + 1j * x[..., imaginary]) * np.exp(1j * positions[..., None] * frequencies)
    found = x.copy()
    found[..., real], found[..., imaginary] = turned.real, turned.imag
    return found


def grouped(query, key, value, *masks):
    return attention(query, *(one.repeat(query.shape[-3] // key.shape[-3], -3) for one in (key, value)), *masks)


def holding(layer, *names):
    """A layer as a function of these weights, and then of its inputs."""

    def call(*tensors):
        copy = object.__new__(type(layer))
        vars(copy).update(vars(layer), **dict(zip(names, tensors)))
        return copy(*tensors[len(names) :])

    return call


def pool_cases(name, fold, padding, spatial):
    x, axes = distinct(2, *(5, 4, 3)[:spatial]), tuple(range(1, spatial + 1))
    plain, adaptive = f"{name}_pool{spatial}d", f"adaptive_{name}_pool{spatial}d"

    def windows(x):
        padded = np.pad(x, [(0, 0), *[(1, 1)] * spatial], constant_values=padding)
        every = sliding_window_view(padded, (3,) * spatial, axes)
        return fold(every[:, *[np.s_[::2]] * spatial], tuple(range(-spatial, 0)))

    def halves(x):
        for axis in axes:
            parts = np.split(x, [(x.shape[axis] + 1) // 2], axis)[0], np.split(x, [x.shape[axis] // 2], axis)[1]
            x = np.stack([fold(part, axis) for part in parts], axis)
        return x

    yield Case(f"nn.{plain}", lambda x: getattr(nn, plain)(x, 3, 2, 1), windows, x)
    yield Case(f"nn.{adaptive}", lambda x: getattr(nn, adaptive)(x, 2), halves, x)


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def sampling_case(spatial, mode, padding_mode, align_corners):
    def oracle(x, grid):
        sizes = np.array(x.shape[2:])
        points = (grid[..., ::-1] + 1) / 2 * (sizes - align_corners) - (0 if align_corners else 0.5)
        beyond = {"zeros": "grid-constant", "border": "nearest", "reflection": "mirror" if align_corners else "reflect"}
        options = {"order": int(mode == "bilinear"), "mode": beyond[padding_mode]}
        places = np.moveaxis(points, -1, 1)
        return np.array(
            [[ndimage.map_coordinates(one, at, **options) for one in image] for image, at in zip(x, places)]
        )

    def call(x, grid):
        return nn.grid_sample(x, grid, mode, padding_mode, align_corners)

    return Case("nn.grid_sample", call, oracle, (2, 2, *(3, 4, 2)[:spatial]), (2, *(5, 2, 2)[:spatial], spatial))


def spelling_loss(scores, labels, frames, counts):
    """From a list of every path."""

    def loss(rows, wanted):
        paths = product(range(rows.shape[1]), repeat=len(rows))
        fitting = [path for path in paths if [one for one, _ in groupby(path) if one != 1] == list(wanted)]
        return -special.logsumexp([rows[range(len(rows)), path].sum() for path in fitting])

    return np.array([loss(rows[:t], row[:n]) for rows, row, t, n in zip(scores, labels, frames, counts)])


def lstm_step(to_gates, recurrent, x, hidden, cell):
    admit, keep, candidate, show = np.split(x @ to_gates.T + hidden @ recurrent.T, 4, -1)
    cell = special.expit(keep) * cell + special.expit(admit) * np.tanh(candidate)
    return special.expit(show) * np.tanh(cell), cell


def gru_step(to_gates, recurrent, bias, recurrent_bias, x, hidden):
    new, old = np.split(x @ to_gates.T + bias, 3, -1), np.split(hidden @ recurrent.T + recurrent_bias, 3, -1)
    reset, keep = special.expit(new[0] + old[0]), special.expit(new[1] + old[1])
    return (1 - keep) * np.tanh(new[2] + reset * old[2]) + keep * hidden


def elman(to_state, recurrent, x):
    states = [np.zeros((len(x), len(recurrent)))]
    for step in x.swapaxes(0, 1):
        states.append(np.tanh(step @ to_state.T + states[-1] @ recurrent.T))
    return np.stack(states[1:], 1), states[-1][None]


def bag_cases(mode, fold):
    """Row 1 is padding, whose gradient is 0 since no bag has it."""
    call = holding(nn.EmbeddingBag(5, 3, mode=mode, padding_idx=1), "weight")

    def pooled(table, bags):
        return np.array([fold(table[bag[bag != 1]], 0) if (bag != 1).any() else np.zeros(3) for bag in bags])

    def ragged(table, indices):
        return call(table, indices, table.device.tensor([0, 3, 3, 4]))

    indices = np.array([0, 4, 2, 1, 3, 1, 0])
    yield Case("nn.EmbeddingBag", call, pooled, distinct(5, 3), np.array([[0, 4, 2], [1, 1, 1], [3, 1, 0]]))
    yield Case(
        "nn.EmbeddingBag", ragged, lambda table, x: pooled(table, np.split(x, [3, 3, 4])), distinct(5, 3), indices
    )


def padding_case(padding_mode, mode):
    layer = nn.Conv2d(2, 3, (3, 2), (1, 2), (2, 1), bias=False, padding_mode=padding_mode)

    def oracle(weight, x):
        return convolution(np.pad(x, [(0, 0), (0, 0), (2, 2), (1, 1)], mode), weight, stride=(1, 2))

    return Case("nn.Conv2d", holding(layer, "weight"), oracle, (3, 2, 3, 2), (2, 2, 4, 3))


WEIGHTS = "weight_ih", "weight_hh"
LSTM_CELL = holding(nn.LSTMCell(3, 2, False), *WEIGHTS)
WIDE = distinct(13, 11)
CASES = [
    Case("relu6", st.relu6, lambda x: x.clip(0, 6), WIDE),
    Case("hardsigmoid", st.hardsigmoid, lambda x: (x / 6 + 0.5).clip(0, 1), WIDE),
    Case("hardswish", st.hardswish, lambda x: x * (x / 6 + 0.5).clip(0, 1), WIDE),
    Case("mish", st.mish, lambda x: x * np.tanh(np.logaddexp(0, x)), WIDE),
    Case("selu", st.selu, lambda x: np.where(x > 0, 1.0507009873554805 * x, 1.7580993408473766 * np.expm1(x)), WIDE),
    Case("glu", lambda x: x.glu(1), lambda x: x[:, :2] * special.expit(x[:, 2:]), (2, 4, 3)),
    Case(
        "nn.rotary_embedding",
        lambda x, offset: nn.rotary_embedding(x, offset=offset, base=100),
        lambda x, offset: rotated(x, np.arange(3) + offset, np.array([1, 0.1])),
        (2, 3, 4),
        np.array(7),
    ),
    Case(
        "nn.rotary_embedding",
        lambda x, at, rates: nn.rotary_embedding(x, at, offset=2, interleaved=True, rotary_dim=4, frequencies=rates),
        lambda x, at, rates: rotated(x, at + 2, rates, interleaved=True),
        (2, 3, 5),
        integers(0, 5, 2, 3),
        positive(2),
    ),
    Case(
        "nn.attention",
        lambda *inputs: nn.attention(*inputs, causal=True, enable_gqa=True),
        lambda *inputs: grouped(*inputs[:3], np.tri(3, 4, 1, bool), inputs[3]),
        (2, 6, 3, 2),
        (2, 2, 4, 2),
        (2, 2, 4, 3),
        (6, 3, 4),
    ),
    Case(
        "nn.attention",
        lambda *inputs: nn.attention(*inputs, causal=True, enable_gqa=True),
        grouped,
        (6, 1, 2),
        (2, 4, 2),
        (2, 4, 3),
        booleans(6, 1, 4),
    ),
    *(
        case
        for kind in [("max", np.max, -np.inf), ("avg", np.mean, 0)]
        for spatial in (1, 2, 3)
        for case in pool_cases(*kind, spatial)
    ),
    Case(
        "nn.layer_norm",
        lambda x, *affine: nn.layer_norm(x, [3, 2], *affine),
        lambda x, w, b: standardized(x, (1, 2)) * w + b,
        (2, 3, 2),
        (3, 2),
        (3, 2),
    ),
    Case(
        "nn.rms_norm",
        lambda x, w: nn.rms_norm(x, 3, w, 0.1),
        lambda x, w: x / np.sqrt((x * x).mean(1, keepdims=True) + 0.1) * w,
        (2, 3),
        (3,),
    ),
    Case(
        "nn.group_norm",
        lambda x, b: nn.group_norm(x, 2, None, b),
        lambda x, b: standardized(x.reshape(3, 2, -1), 2).reshape(x.shape) + b[:, None],
        (3, 4, 2),
        (4,),
    ),
    Case(
        "nn.instance_norm",
        lambda x, w: nn.instance_norm(x, weight=w),
        lambda x, w: standardized(x, 2) * w[:, None],
        (2, 3, 4),
        (3,),
    ),
    Case(
        "nn.batch_norm",
        lambda x, w: nn.batch_norm(x, None, None, w, training=True),
        lambda x, w: standardized(x, (0, 2)) * w[:, None],
        (2, 3, 4),
        (3,),
    ),
    Case(
        "nn.batch_norm",
        nn.batch_norm,
        lambda x, mean, var, w, b: (x - mean) / np.sqrt(var + 1e-5) * w + b,
        (2, 3),
        (3,),
        positive(3),
        (3,),
        (3,),
    ),
    Case(
        "nn.pixel_shuffle",
        lambda x: nn.pixel_shuffle(x, 2),
        lambda x: sum(np.kron(x[at::4], np.eye(4)[at].reshape(2, 2)) for at in range(4)),
        (8, 2, 3),
    ),
    Case(
        "nn.pixel_unshuffle",
        lambda x: nn.pixel_unshuffle(x, 2),
        lambda x: np.array([one[i::2, j::2] for one in x for i in (0, 1) for j in (0, 1)]),
        (2, 4, 6),
    ),
    sampling_case(2, "bilinear", "zeros", False),
    sampling_case(1, "bilinear", "reflection", True),
    sampling_case(3, "nearest", "border", False),
    Case(
        "nn.affine_grid",
        lambda theta: nn.affine_grid(theta, (2, 1, 3, 4), align_corners=True),
        lambda theta: np.einsum(
            "nij,jhw->nhwi", theta, [*np.meshgrid(np.linspace(-1, 1, 4), [-1, 0, 1]), np.ones((3, 4))]
        ),
        (2, 2, 3),
    ),
    Case(
        "nn.cosine_similarity",
        nn.cosine_similarity,
        lambda x, y: x @ y / np.linalg.norm(x, axis=1) / np.linalg.norm(y),
        (3, 4),
        (4,),
    ),
    Case(
        "nn.binary_cross_entropy",
        lambda x, y, w: nn.binary_cross_entropy(x, y, weight=w),
        lambda x, y, w: -np.mean(w * (y * np.log(x) + (1 - y) * np.log1p(-x))),
        fractions(2, 3),
        fractions(2, 3),
        positive(3),
    ),
    Case(
        "nn.ctc_loss",
        lambda *inputs: nn.ctc_loss(*inputs, blank=1, reduction="none"),
        spelling_loss,
        (3, 4, 3),
        np.array([[2, 2], [0, 2], [0, 0]]),
        np.array([4, 3, 4]),
        np.array([2, 2, 0]),
    ),
    Case(
        "nn.LSTMCell",
        lambda *given: LSTM_CELL(*given[:3], given[3:]),
        lstm_step,
        *[(8, 3), (8, 2), (4, 3), (4, 2), (4, 2)],
    ),
    Case(
        "nn.GRUCell",
        holding(nn.GRUCell(3, 2), *WEIGHTS, "bias_ih", "bias_hh"),
        gru_step,
        *[(6, 3), (6, 2), (6,), (6,), (3,), (2,)],
    ),
    Case(
        "nn.RNNCell",
        holding(nn.RNNCell(3, 2, False, "relu"), *WEIGHTS),
        lambda to_state, recurrent, x, hidden: np.maximum(x @ to_state.T + hidden @ recurrent.T, 0),
        *[(2, 3), (2, 2), (2, 4, 3), (2, 4, 2)],
    ),
    Case("nn.RNN", holding(nn.RNN(3, 2, bias=False), "weight_ih_l0", "weight_hh_l0"), elman, (2, 3), (2, 2), (2, 4, 3)),
    *(case for kind in [("sum", np.sum), ("mean", np.mean), ("max", np.max)] for case in bag_cases(*kind)),
    *(padding_case(*modes) for modes in [("reflect", "reflect"), ("replicate", "edge"), ("circular", "wrap")]),
    Case("nn.conv3d", nn.conv3d, convolution, (1, 2, 3, 4, 2), (3, 2, 2, 3, 1), (3,)),
    *(
        Case(
            f"nn.{function.__name__}",
            lambda x, w, function=function: function(x, w, stride=2, padding=1),
            lambda x, w: transposed_convolution(x, w, 2, 1),
            *shapes,
        )
        for function, shapes in [
            (nn.conv_transpose1d, [(2, 2, 4), (2, 3, 3)]),
            (nn.conv_transpose3d, [(1, 2, 2, 3, 2), (2, 3, 3, 2, 2)]),
        ]
    ),
]
