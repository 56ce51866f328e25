"""The shared networks, made of PyTorch's layers."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from ..row import Array
from ..suites.weights import named_weight
from . import networks


class Block(nn.Module):
    def __init__(self, formula: Callable[..., Any], **members: Any) -> None:
        super().__init__()
        self.formula = formula
        for name, member in members.items():
            if isinstance(member, np.ndarray):
                self.register_buffer(name, torch.from_numpy(member), persistent=False)
            else:
                setattr(self, name, nn.ModuleList(member) if isinstance(member, list) else member)

    def forward(self, *inputs: Any) -> Any:
        return self.formula(self, *inputs)


class OneDnnLinear(nn.Linear):
    """A 1×1 convolution, which oneDNN computes in all three directions. `Linear` goes to MKL, which is slow on AMD."""

    def forward(self, x: Tensor) -> Tensor:
        image = x.reshape(1, -1, 1, self.in_features).permute(0, 3, 1, 2)
        product = functional.conv2d(image, self.weight[..., None, None], self.bias)
        return product.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


class PackedLinear(nn.Module):
    """For inference, oneDNN's product with a weight that is laid out once."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach()), layer.bias

    def forward(self, x: Tensor) -> Any:
        return torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, "none", [], "")


def _sequential(*members: Any) -> nn.Module:
    return nn.Sequential(*(one if isinstance(one, nn.Module) else Block(lambda _, x, f=one: f(x)) for one in members))


def _attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, causal: bool) -> Tensor:
    grouped = key.shape[1] < query.shape[1]
    return functional.scaled_dot_product_attention(query, key, value, mask, is_causal=causal, enable_gqa=grouped)


_LAYERS = vars(nn) | {
    "Block": Block,
    "Sequential": _sequential,
    "Residual": lambda body: Block(lambda self, x: self.get_submodule("0")(x) + x, **{"0": body}),
    "ReLU": partial(nn.ReLU, inplace=True),
    "ReLU6": partial(nn.ReLU6, inplace=True),
    "GRU": partial(nn.GRU, batch_first=True),
    "parameter": lambda *sizes: nn.Parameter(torch.empty(sizes)),
    "concat": torch.cat,
    "split": torch.chunk,
    "broadcast_to": torch.broadcast_to,
    "like": Tensor.type_as,
    "attention": _attention,
}


def build(network: str, onednn: bool = False, **sizes: Any) -> Any:
    """The network with its seeded weights, and channels last."""
    layers = SimpleNamespace(**_LAYERS | {"Linear": OneDnnLinear if onednn else nn.Linear})
    model = getattr(networks, network)(layers, **sizes)
    for name, weight in model.state_dict().items():
        if weight.is_floating_point():
            weight.copy_(torch.from_numpy(named_weight(name, weight.shape)))
    return model.to(memory_format=torch.channels_last)


def deployed(module: Any, onednn: bool = False) -> Any:
    """The module for inference, with each batch norm folded into its convolution."""
    module.eval()
    if isinstance(module, nn.Sequential) and isinstance(module[-1], nn.BatchNorm2d):
        return fuse_conv_bn_eval(*module)
    if onednn and isinstance(module, nn.Linear):
        return PackedLinear(module)
    for name, child in module.named_children():
        setattr(module, name, deployed(child, onednn))
    return module


def export(path: Path, data: Array, **settings: Any) -> None:
    model = deployed(build(**settings)).to(memory_format=torch.contiguous_format)
    torch.onnx.export(model, (torch.from_numpy(data),), path, input_names=["data"], external_data=False, verbose=False)
