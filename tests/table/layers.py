"""Gated activations, rotary embeddings and grouped attention."""

import numpy as np
from scipy import special

import shapetensor as st
from shapetensor import nn
from tests.table.case import Case, booleans, distinct, integers, positive
from tests.table.networks import attention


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
]
