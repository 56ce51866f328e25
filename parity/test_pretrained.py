"""Published weights, downloaded by name, give PyTorch's results in the examples."""

from itertools import islice
from pydoc_data.topics import topics

import numpy as np
import pytest
import torch
import torch.nn.functional as functional
from safetensors.torch import load_file
from transformers import AutoTokenizer, GPT2LMHeadModel, LlamaForCausalLM

import shapetensor as st
from examples import resnet
from examples.gpt2 import generate, model as gpt2
from examples.llama import conversations, model as llama, options
from examples.llama.generate import Generator

dev = st.Cpu()
GPT2 = "distilbert/distilgpt2"


def reference_resnet(weights, x):
    def stage(x, conv, norm, stride=1):
        kernel = weights[f"{conv}.weight"]
        statistics = [weights[f"{norm}.{name}"] for name in ("running_mean", "running_var", "weight", "bias")]
        return functional.batch_norm(functional.conv2d(x, kernel, None, stride, kernel.shape[-1] // 2), *statistics)

    x = functional.max_pool2d(stage(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{layer}.{index}" for layer in range(1, 5) for index in range(2)):
        shrinks = f"{block}.downsample.0.weight" in weights
        shortcut = stage(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if shrinks else x
        x = stage(x, f"{block}.conv1", f"{block}.bn1", 2 if shrinks else 1).relu()
        x = (stage(x, f"{block}.conv2", f"{block}.bn2") + shortcut).relu()
    return functional.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])


def assert_logits_match(ours, theirs):
    difference = np.abs(ours.numpy() - theirs.detach().numpy()).max()
    print(f"largest difference {difference:.1e}")
    assert ours.sizes == theirs.shape and difference < 1e-3


@pytest.mark.parametrize("compiled", [False, True])
def test_resnet18_logits(compiled):
    model, path = resnet.ResNet18(), resnet.download()
    st.load(path, into=model)
    images = torch.randn((2, 3, 224, 224), generator=torch.Generator().manual_seed(0))
    forward = st.jit(model.forward) if compiled else model
    logits = forward(dev.tensor(images, (resnet.Batch, 3, int, int)))
    assert_logits_match(logits, reference_resnet(load_file(path), images))


@pytest.fixture(scope="module")
def models():
    return gpt2.pretrained(generate.download(GPT2)), GPT2LMHeadModel.from_pretrained(GPT2).eval()


@pytest.fixture(scope="module")
def prompt():
    return AutoTokenizer.from_pretrained(GPT2)("A tensor library whose shapes are checked", return_tensors="pt")


@pytest.mark.parametrize("compiled", [False, True])
def test_gpt2_logits(models, prompt, compiled):
    ours, theirs = models
    forward = st.jit(ours.forward) if compiled else ours
    assert_logits_match(forward(dev.tensor(prompt.input_ids, (gpt2.Batch, gpt2.Time))), theirs(**prompt).logits)


def test_gpt2_generates_the_same_tokens(models, prompt):
    ours, theirs = models
    start = prompt.input_ids[0].tolist()
    expected = theirs.generate(**prompt, max_new_tokens=30, do_sample=False)[0].tolist()
    assert start + list(generate.generate(ours, start, 30)) == expected


MESSAGES = [
    {"role": "user", "content": "\n Wie heißt du? 🙂"},
    {"role": "assistant", "content": "SmolLM. "},
    {"role": "user", "content": "Why is the sky blue?"},
]


@pytest.fixture(scope="module")
def smollm():
    folder = llama.download(options.MODEL)
    return llama.pretrained(folder, st.f32), LlamaForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()


@pytest.fixture(scope="module")
def question():
    return conversations.Format(llama.download(options.MODEL)).encode(MESSAGES, ask=True)


def test_a_conversation_has_the_same_tokens(question):
    tokenizer = AutoTokenizer.from_pretrained(options.MODEL)
    assert question == tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True, return_dict=False)


@pytest.mark.parametrize("compiled", [False, True])
def test_smollm_logits(smollm, question, compiled):
    ours, theirs = smollm
    forward = st.jit(ours.forward) if compiled else ours
    logits = forward(dev.tensor([question], (llama.Batch, llama.Time)))
    assert_logits_match(logits, theirs(torch.tensor([question])).logits)


def test_smollm_generates_the_same_tokens(smollm, question):
    ours, theirs = smollm
    expected = theirs.generate(torch.tensor([question]), max_new_tokens=80, do_sample=False)[
        0, len(question) :
    ].tolist()
    assert list(islice(Generator(ours, 8192).generate(question), len(expected))) == expected


def test_narrow_weights_keep_the_perplexity():
    """On some of Python's language reference."""
    folder, text = llama.download(options.MODEL), "".join(topics[name] for name in ("execmodel", "objects", "import"))
    tokens = np.reshape(AutoTokenizer.from_pretrained(options.MODEL)(text).input_ids[:2048], (4, 1, 512))

    def perplexity(model):
        @st.jit
        def loss(row):
            return st.nn.cross_entropy(model(row)[:, :-1].to_dtype(st.f32), row[:, 1:])

        return np.exp(np.mean([loss(dev.tensor(row, (llama.Batch, llama.Time))).item() for row in tokens]))

    found = {weights: perplexity(options.load(folder, weights)) for weights in options.WEIGHTS}
    print(found)
    assert found == pytest.approx(dict.fromkeys(found, found["f32"]), rel=0.01)
