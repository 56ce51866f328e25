"""The choice of a model and its precision, which the programs share."""

import argparse
from pathlib import Path

from examples.llama.model import Llama, pretrained
from shapetensor import bf16, f32, nn

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WEIGHTS = "f32", "bf16", "i8"


def parser_with_model(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--model", default=MODEL, help="a folder, or a name on the Hugging Face hub")
    parser.add_argument("--weights", choices=WEIGHTS, default="bf16")
    return parser


def load(folder: Path, weights: str) -> Llama[f32] | Llama[bf16]:
    """A model with one of the `WEIGHTS`. With those in `i8`, the activations and the cache are in `bf16`."""
    if weights == "f32":
        return pretrained(folder, f32)
    return nn.quantize(pretrained(folder, bf16)) if weights == "i8" else pretrained(folder, bf16)
