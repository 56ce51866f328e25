"""The choice of a model and its precision, which the programs share."""

import argparse
from pathlib import Path

from examples.llama.model import Llama, pretrained
from shapetensor import Float, bf16, f32, nn

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WEIGHTS: dict[str, type[Float]] = {"f32": f32, "bf16": bf16, "i8": bf16}  # with the dtype of the activations


def parser_with_model(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--model", default=MODEL, help="a folder, or a name on the Hugging Face hub")
    parser.add_argument("--weights", choices=WEIGHTS, default="bf16")
    return parser


def load(folder: Path, weights: str) -> Llama[Float]:
    """A model with one of the `WEIGHTS`."""
    model = pretrained(folder, WEIGHTS[weights])
    return nn.quantize(model) if weights == "i8" else model
