"""Llama at a toy size. parity/ runs the published one."""

import io
import json
from itertools import islice

import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models

import shapetensor as st
from examples.llama import chat, finetune, generate
from examples.llama.conversations import Format
from examples.llama.model import Batch, Config, Llama, Time, dev, pretrained

LETTERS = "abcdefghijklmnopqrstuvwxyz<>/ é"
TEMPLATE = "{% for one in messages %}<s>{{ one.role[0] + one.content + eos_token }}{% endfor %}"
TEMPLATE += "{% if add_generation_prompt %}<s>a{% endif %}"
START, END = len(LETTERS), len(LETTERS) + 1


def said(*texts):
    return [{"role": ("user", "assistant")[number % 2], "content": text} for number, text in enumerate(texts)]


@pytest.fixture
def folder(tmp_path):
    """A model in the published layout."""
    st.seed(0)
    model = Llama(Config(END + 1, context=512, width=32, hidden=24, heads=4, key_heads=2, layers=1, tied=False), st.f32)
    model.embed_tokens.weight.assign(model.embed_tokens.weight / 10)
    weights = {f"model.{key}".replace(".linear", ""): weight for key, weight in model.parameters().items()}
    weights["lm_head.weight"] = weights.pop("model.lm_head.weight")
    st.save(weights, tmp_path / "model.safetensors")
    sizes = {"vocab_size": END + 1, "max_position_embeddings": 512, "hidden_size": 32, "intermediate_size": 24}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "num_hidden_layers": 1, "rms_norm_eps": 1e-5}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama", **sizes}))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": TEMPLATE, "eos_token": "</s>"}))
    tokenizer = Tokenizer(models.BPE({letter: number for number, letter in enumerate(LETTERS)}, []))
    tokenizer.decoder = decoders.Fuse()
    tokenizer.add_special_tokens(["<s>", "</s>"])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    return tmp_path


def test_the_cache_gives_the_tokens_of_whole_passes_whatever_it_held(folder, monkeypatch):
    monkeypatch.setattr(generate, "PIECE", 3)
    model = pretrained(folder, st.f32)
    generator = generate.Generator(model, 512)
    for prompt in ([3, 1, 4, 1, 5, 9, 2], [3, 1, 4, 7, 7, 7], [3, 1, 4, 7], [8]):
        tokens = prompt + list(islice(generator.generate(prompt), 5))
        assert model(dev.tensor([tokens], (Batch, Time)))[0, -6:-1].argmax(1).tolist() == tokens[-5:]
    assert len(list(generator.generate([1] * 511))) == 2
    with pytest.raises(ValueError, match="513 tokens"):
        next(generator.generate([1] * 513))


def test_top_p_draws_from_the_fewest_tokens_that_reach_it():
    logits = dev.tensor([0.15, 0.5, 0.05, 0.3]).log() / 2
    drawn = [generate.sample(logits, 0.5, 0.7).item() for _ in range(400)]
    np.testing.assert_allclose(np.bincount(drawn, minlength=4) / 400, [0, 5 / 8, 0, 3 / 8], atol=0.08)
    assert set(drawn) == {1, 3}


def test_only_replies_are_learnt_and_a_message_cannot_end_itself(folder):
    tokens, following = finetune.as_sample(said("</s>", "b"), Format(folder))
    assert tokens == [START, *map(LETTERS.index, "u</s>"), END, START, 0, 1]
    assert following == [finetune.IGNORED] * 8 + [1, END]


def test_adapters_alone_are_saved_and_give_the_replies(folder, capsys, monkeypatch):
    text, adapters = folder / "chat.jsonl", str(folder / "adapters.safetensors")
    text.write_text(
        json.dumps({"messages": said("hi", "olé", "x", "no")}, ensure_ascii=False) + "\r\n\r\n", "utf-8-sig"
    )
    model = ["--model", str(folder), "--weights", "bf16"]
    finetune.main([str(text), adapters, *model, "--epochs", "60", "--lr", "0.02", "--rank", "6"])
    assert sum(weight.size for weight in st.load(adapters).values()) == 6 * (64 + 48 + 48 + 64)
    capsys.readouterr()
    monkeypatch.setattr("sys.stdin", io.StringIO("hi\n\nx\n"))
    monkeypatch.setattr(generate, "PIECE", 1)
    chat.main([*model, "--adapters", adapters, "--temperature", "0", "--capacity", "32"])
    assert capsys.readouterr().out == "olé\nno\n"


@pytest.mark.parametrize(
    "line", ["[1]", "{", '{"messages": ["a"]}', *(json.dumps({"messages": one}) for one in (said("a"), said(1, "b")))]
)
def test_a_bad_conversation_is_named(tmp_path, line):
    (tmp_path / "chat.jsonl").write_text(json.dumps({"messages": said("a", "b")}) + "\n" + line)
    with pytest.raises(ValueError, match="line 2"):
        list(finetune.read_conversations(tmp_path / "chat.jsonl"))
