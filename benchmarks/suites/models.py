"""Training steps and inference of the architectures in `libraries/networks.py`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from ..row import ONEDNN, Array, Arrays, Row

Draw: TypeAlias = Callable[[np.random.Generator], Array]

RATE = 1e-4
_CONVOLUTIONAL = "resnet", "mobilenet_v2", "unet", "wavenet"


def normal(*sizes: int) -> Draw:
    return lambda rng: rng.standard_normal(sizes, np.float32)


def below(count: int, *sizes: int) -> Draw:
    return lambda rng: rng.integers(count, size=sizes)


def _peers(network: str, *onednn: str) -> tuple[str, ...]:
    """Where `Linear` does little of the work, it does not matter which library computes it."""
    others = () if network in _CONVOLUTIONAL else onednn if network == "convnext" else (*onednn, "jax")
    return "torch", "compile", *others


def training(name: str, network: str, data: Draw, labels: tuple[int, ...], **sizes: Any) -> Row:
    """An AdamW step on cross-entropy."""

    def draw(rng: np.random.Generator) -> Arrays:
        return {"data": data(rng), "labels": rng.integers(sizes["classes"], size=labels)}

    peers = _peers(network, *ONEDNN)
    settings = {"network": network, **sizes}
    return Row(
        f"train/{name}",
        "train",
        draw,
        settings,
        ("jit", *peers),
        targets={"jit": 1.5},
        checked=3,
        alone=True,
        seconds=2,
    )


def inference(name: str, network: str, data: Draw, **sizes: Any) -> Row:
    runners = "jit", *_peers(network, "onednn"), "onnxruntime", "openvino"
    settings = {"network": network, **sizes}
    return Row(
        f"serve/{name}", "infer", lambda rng: {"data": data(rng)}, settings, runners, targets={"jit": 1}, alone=True
    )


def in_bf16(row: Row, precision: str, peer: str) -> Row:
    """The row with our "weights" or only our "products" in bf16. A peer has its own way: PyTorch's is autocast."""
    name = row.name.replace("/", f"-bf16-{precision}/")
    settings = row.settings | {"precision": precision}
    return replace(row, name=name, settings=settings, runners=("jit", peer), tolerance=0.05)


def rows() -> list[Row]:
    images, photo = normal(16, 3, 128, 128), normal(1, 3, 224, 224)
    vit = {"classes": 1000, "side": 224, "depth": 12}
    llama = {"classes": 8192, "tokens": 512, "depth": 4, "width": 384, "heads": 6, "groups": 2, "hidden": 1024}
    table = {"classes": 2, "rows": 10**6, "width": 64, "fields": 16, "hidden": 256}
    transformers = [
        training("vit-tiny-224px-b8", "vit", normal(8, 3, 224, 224), (8,), **vit, width=192, heads=3),
        training("llama-4x384-t512-b2", "llama", below(8192, 2, 512), (2, 512), **llama),
    ]
    steps = [
        training("resnet18-128px-b16", "resnet", images, (16,), classes=1000, depths=(2, 2, 2, 2)),
        training("mobilenet-v2-128px-b16", "mobilenet_v2", images, (16,), classes=1000),
        training("convnext-pico-128px-b16", "convnext", images, (16,), classes=1000, depths=(2, 2, 6, 2), width=64),
        training(
            "unet-128px-b4", "unet", normal(4, 3, 128, 128), (4, 128, 128), classes=4, channels=(32, 64, 128, 256)
        ),
        *transformers,
        training("recommender-1m-b2048", "recommender", below(10**6, 2048, 16), (2048,), **table),
        training("gru-256-t400-b32", "gru", below(96, 32, 400), (32, 400), classes=96, width=256),
        training("wavenet-10x64-t4096-b4", "wavenet", normal(4, 1, 4096), (4, 4096), classes=256, depth=10, width=64),
    ]
    served = [
        inference("resnet50-b1", "resnet", photo, classes=1000, depths=(3, 4, 6, 3), bottleneck=True),
        inference("mobilenet-v2-b1", "mobilenet_v2", photo, classes=1000),
        inference("minilm-t128-b1", "minilm", below(30522, 1, 128), vocabulary=30522, depth=6, width=384, heads=12),
        inference("vit-small-b1", "vit", photo, **vit, width=384, heads=6),
    ]
    return [
        *steps,
        *(in_bf16(row, precision, "compile") for precision in ("weights", "products") for row in transformers),
        *served,
        *(in_bf16(row, "products", "openvino") for row in served),
    ]
