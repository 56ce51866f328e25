import numpy as np
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers.models.gptj import modeling_gptj
from transformers.models.llama import modeling_llama

import shapetensor as st
from shapetensor import nn
from shapetensor.compiler.expand import attention as blocks

from .peers import compare
from .test_layers import pair


def some_of(*shape):
    """A mask that leaves every query its first key."""
    mask = np.random.default_rng(1).random(shape) < 0.6
    mask[..., 0] = True
    return mask


def aligned_at_the_end(queries, keys):
    return torch.ones(queries, keys, dtype=torch.bool).tril(keys - queries)


@pytest.fixture(params=["whole", "blocks"])
def _either_way(request, monkeypatch):
    if request.param == "blocks":
        monkeypatch.setattr(blocks, "MOST_SCORES", 0)
        monkeypatch.setattr(blocks, "BLOCK", 2)


@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize("masks", [[], [some_of(5, 7)], [some_of(2, 3, 5, 7)], [(3, 5, 7)]])
def test_attention(masks, run):
    compare(nn.attention, scaled_dot_product_attention, [(2, 3, 5, 4), (2, 3, 7, 4), (2, 3, 7, 6), *masks], run)


@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize("keys", [3, 5, 8])
def test_causal_attention(keys, run):
    compare(
        lambda *inputs: nn.attention(*inputs, causal=True, scale=0.3),
        lambda *inputs: scaled_dot_product_attention(*inputs, aligned_at_the_end(5, keys), scale=0.3),
        [(2, 5, 4), (2, keys, 4), (2, keys, 6)],
        run,
    )


@pytest.mark.parametrize("options", [{}, {"bias": False}, {"kdim": 3, "vdim": 6}])
def test_multihead_attention_with_masks(options, run):
    module, peer = pair("MultiheadAttention", (8, 2), options)
    compare(
        lambda q, k, v, mask, padding: module(q, k, v, mask=mask, key_mask=padding),
        lambda q, k, v, mask, padding: peer(q, k, v, ~padding, attn_mask=~mask.repeat_interleave(2, 0))[0],
        [(2, 5, 8), (2, 7, options.get("kdim", 8)), (2, 7, options.get("vdim", 8)), some_of(2, 5, 7), some_of(2, 7)],
        run,
        module=module,
        peer=peer,
    )


def test_causal_self_attention_with_a_bias_for_each_head(run):
    module, peer = pair("MultiheadAttention", (8, 2), {})
    compare(
        lambda x, bias: module(x, mask=bias, causal=True),
        lambda x, bias: peer(x, x, x, attn_mask=bias.flatten(0, 1).masked_fill(~aligned_at_the_end(5, 5), -np.inf))[0],
        [(3, 5, 8), (3, 2, 5, 5)],
        run,
        module=module,
        peer=peer,
    )


def test_transformer_with_masks(run):
    module, peer = pair("Transformer", (8, 2, 1, 1, 12), {})

    def theirs(source, target, of_source, of_target):
        padding = {"src_key_padding_mask": ~of_source, "memory_key_padding_mask": ~of_source}
        return peer(source, target, tgt_mask=~aligned_at_the_end(4, 4), tgt_key_padding_mask=~of_target, **padding)

    compare(
        lambda x, y, of_x, of_y: module(x, y, source_key_mask=of_x, target_key_mask=of_y, causal=True),
        theirs,
        [(2, 6, 8), (2, 4, 8), some_of(2, 6), some_of(2, 4)],
        run,
        module=module,
        peer=peer,
    )


@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize("steps", [1, 5])
@pytest.mark.parametrize("mask", [(), (2, 1, 1), (6, 1), (2, 6, 5), (5,)])
@pytest.mark.parametrize("causal", [False, True])
def test_grouped_attention(steps, mask, causal, run):
    def theirs(query, key, value, bias):
        bias = bias + torch.where(aligned_at_the_end(steps, 7) | (not causal), 0.0, -np.inf)
        return scaled_dot_product_attention(query, key, value, bias, enable_gqa=True)

    inputs = [(2, 6, steps, 4), (2, 2, 7, 4), (2, 2, 7, 3), (*[steps if size == 5 else size for size in mask], 7)]
    compare(
        lambda *inputs: nn.attention(*inputs[:3], stretching(inputs[3]), causal=causal, enable_gqa=True),
        theirs,
        inputs,
        run,
    )


def stretching(mask):
    """With a `One` for each axis of size 1."""
    return mask.reshape(tuple(st.One() if size == 1 else size for size in mask.sizes))


@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary_embeddings_are_those_of_llama_and_gpt_j(interleaved, run):
    def theirs(x, positions):
        angles = (positions[..., None] + 3) * 500.0 ** (-torch.arange(4, dtype=x.dtype) / 4)
        if interleaved:
            return modeling_gptj.apply_rotary_pos_emb(x.swapaxes(1, 2), angles.sin(), angles.cos()).swapaxes(1, 2)
        return modeling_llama.apply_rotary_pos_emb(x, x, angles.cos().tile(2), angles.sin().tile(2))[0]

    layer = nn.RotaryEmbedding(base=500, interleaved=interleaved)
    positions = np.array([[0, 1, 2, 3, 4], [7, 0, 1, 900, 100_000]])
    compare(lambda x, at: layer(x, at[:, None], offset=3), theirs, [(2, 3, 5, 8), positions], run)
