"""Published architectures, each written once for shapetensor, PyTorch and JAX.

`nn` is a library's layers, under the names that PyTorch has for them, and these:

| Name | Gives |
|---|---|
| `Block(forward, **members)` | A module whose members are layers, lists of layers, parameters or NumPy constants |
| `parameter(*sizes)` | A parameter |
| `concat(parts, axis)`, `split(x, count, axis)`, `broadcast_to(x, sizes)` | As in NumPy |
| `like(x, other)` | `x` in the other's dtype |
| `attention(query, key, value, mask, causal)` | Keys and values may have fewer heads than queries |
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np


def _unit(nn: Any, inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> Any:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride=stride, padding=kernel // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


def _pooled(x: Any) -> Any:
    return x.mean((2, 3))


def _channels_last(x: Any) -> Any:
    return x.permute((0, *range(2, x.ndim), 1))


def _channels_first(x: Any) -> Any:
    return x.permute((0, 3, 1, 2))


def resnet(nn: Any, classes: int, depths: Sequence[int], width: int = 64, bottleneck: bool = False) -> Any:
    def forward(self: Any, x: Any) -> Any:
        y = self.body(x)
        y += self.shortcut(x)
        return self.relu(y)

    layers, inputs = [_unit(nn, 3, width, 7, 2), nn.ReLU(), nn.MaxPool2d(3, stride=2, padding=1)], width
    for stage, depth in enumerate(depths):
        for index in range(depth):
            inner, stride = width << stage, 2 if stage and not index else 1
            outputs = 4 * inner if bottleneck else inner
            if bottleneck:
                body = [_unit(nn, inputs, inner, 1), nn.ReLU(), _unit(nn, inner, inner, 3, stride)]
            else:
                body = [_unit(nn, inputs, inner, 3, stride)]
            body += [nn.ReLU(), _unit(nn, inner, outputs, 1 if bottleneck else 3)]
            shortcut = nn.Identity() if inputs == outputs else _unit(nn, inputs, outputs, 1, stride)
            layers.append(nn.Block(forward, body=nn.Sequential(*body), shortcut=shortcut, relu=nn.ReLU()))
            inputs = outputs
    return nn.Sequential(*layers, _pooled, nn.Linear(inputs, classes))


def mobilenet_v2(nn: Any, classes: int, stages: int = 7) -> Any:
    # Each stage's expansion, channels, blocks and stride.
    plan = (1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)
    layers, inputs = [_unit(nn, 3, 32, 3, 2), nn.ReLU6()], 32
    for expansion, outputs, count, stride in plan[:stages]:
        for index in range(count):
            hidden = inputs * expansion
            body = [_unit(nn, inputs, hidden, 1), nn.ReLU6()] if expansion > 1 else []
            body += [_unit(nn, hidden, hidden, 3, 1 if index else stride, hidden), nn.ReLU6()]
            block = nn.Sequential(*body, _unit(nn, hidden, outputs, 1))
            layers.append(nn.Residual(block) if index else block)
            inputs = outputs
    return nn.Sequential(*layers, _unit(nn, inputs, 4 * inputs, 1), nn.ReLU6(), _pooled, nn.Linear(4 * inputs, classes))


def convnext(nn: Any, classes: int, depths: Sequence[int], width: int) -> Any:
    def forward(self: Any, x: Any) -> Any:
        return x + _channels_first(self.mlp(_channels_last(self.mix(x))) * self.scale)

    def block(width: int) -> Any:
        mlp = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        mix = nn.Conv2d(width, width, 7, padding=3, groups=width)
        return nn.Block(forward, mix=mix, mlp=mlp, scale=nn.parameter(width))

    layers = [nn.Conv2d(3, width, 4, stride=4)]
    for stage, depth in enumerate(depths):
        layers += [_channels_last, nn.LayerNorm(width), _channels_first]
        if stage:
            layers.append(nn.Conv2d(width, 2 * width, 2, stride=2))
            width *= 2
        layers += [block(width) for _ in range(depth)]
    return nn.Sequential(*layers, _pooled, nn.LayerNorm(width), nn.Linear(width, classes))


def unet(nn: Any, classes: int, channels: Sequence[int]) -> Any:
    """With group norm and SiLU, as diffusion models have it."""

    def double(inputs: int, outputs: int) -> Any:
        units = [
            (nn.Conv2d(one, outputs, 3, padding=1), nn.GroupNorm(8, outputs), nn.SiLU()) for one in (inputs, outputs)
        ]
        return nn.Sequential(*units[0], *units[1])

    def forward(self: Any, x: Any) -> Any:
        skips = [self.downs[0](x)]
        for down in list(self.downs)[1:]:
            skips.append(down(self.pool(skips[-1])))
        x = skips.pop()
        for up, merge in zip(self.ups, self.merges):
            x = merge(nn.concat([up(x), skips.pop()], 1))
        return _channels_last(self.head(x))

    return nn.Block(
        forward,
        downs=[double(*pair) for pair in pairwise([3, *channels])],
        ups=[nn.ConvTranspose2d(*pair, 2, stride=2) for pair in pairwise(channels[::-1])],
        merges=[double(2 * width, width) for width in channels[-2::-1]],
        pool=nn.MaxPool2d(2),
        head=nn.Conv2d(channels[0], classes, 1),
    )


def wavenet(nn: Any, classes: int, depth: int, width: int) -> Any:
    """Gated 1-D convolutions whose dilation doubles with each layer."""

    def gated(x: Any) -> Any:
        signal, gate = nn.split(x, 2, 1)
        return signal.tanh() * gate.sigmoid()

    def block(dilation: int) -> Any:
        wide = nn.Conv1d(width, 2 * width, 3, padding=dilation, dilation=dilation)
        return nn.Residual(nn.Sequential(wide, gated, nn.Conv1d(width, width, 1)))

    blocks = [block(1 << index) for index in range(depth)]
    return nn.Sequential(nn.Conv1d(1, width, 1), *blocks, _channels_last, nn.Linear(width, classes))


def _heads(x: Any, width: int) -> Any:
    return x.reshape((*x.shape[:2], -1, width)).swapaxes(1, 2)


def _joined(x: Any) -> Any:
    return x.swapaxes(1, 2).reshape((x.shape[0], x.shape[2], -1))


def _encoder_layer(nn: Any, width: int, heads: int, norm_first: bool) -> Any:
    def attend(self: Any, x: Any, mask: Any) -> Any:
        parts = [_heads(part, width // heads) for part in nn.split(self.packed(x), 3, -1)]
        return self.out(_joined(nn.attention(*parts, mask, False)))

    def forward(self: Any, x: Any, mask: Any = None) -> Any:
        if norm_first:
            x = x + attend(self, self.norm1(x), mask)
            return x + self.mlp(self.norm2(x))
        x = self.norm1(x + attend(self, x, mask))
        return self.norm2(x + self.mlp(x))

    return nn.Block(
        forward,
        packed=nn.Linear(width, 3 * width),
        out=nn.Linear(width, width),
        mlp=nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)),
        norm1=nn.LayerNorm(width),
        norm2=nn.LayerNorm(width),
    )


def vit(nn: Any, classes: int, side: int, depth: int, width: int, heads: int) -> Any:
    def forward(self: Any, images: Any) -> Any:
        patches = self.patches(images).reshape((images.shape[0], width, -1)).swapaxes(1, 2)
        token = nn.broadcast_to(nn.like(self.token, patches), (patches.shape[0], 1, width))
        x = self.layers(nn.concat([token, patches], 1) + self.positions)
        return self.head(self.norm(x)[:, 0])

    return nn.Block(
        forward,
        patches=nn.Conv2d(3, width, 16, stride=16),
        token=nn.parameter(width),
        positions=nn.parameter(1 + (side // 16) ** 2, width),
        layers=nn.Sequential(*(_encoder_layer(nn, width, heads, True) for _ in range(depth))),
        norm=nn.LayerNorm(width),
        head=nn.Linear(width, classes),
    )


def minilm(nn: Any, vocabulary: int, depth: int, width: int, heads: int) -> Any:
    """BERT's encoder, and the mean over a sentence's tokens. Token 0 is padding."""

    def forward(self: Any, tokens: Any) -> Any:
        real = tokens != 0
        x = self.norm(self.embedding(tokens) + self.positions[: tokens.shape[1]])
        for layer in self.layers:
            x = layer(x, real[:, None, None])
        shares = nn.like(real, x)[..., None]
        return (x * shares).sum(1) / shares.sum(1)

    return nn.Block(
        forward,
        embedding=nn.Embedding(vocabulary, width),
        positions=nn.parameter(512, width),
        norm=nn.LayerNorm(width),
        layers=[_encoder_layer(nn, width, heads, False) for _ in range(depth)],
    )


def llama(nn: Any, classes: int, tokens: int, depth: int, width: int, heads: int, groups: int, hidden: int) -> Any:
    """Grouped-query attention with rotary positions, and a gated MLP."""
    half = width // heads // 2

    def linear(inputs: int, outputs: int) -> Any:
        return nn.Linear(inputs, outputs, bias=False)

    def rotated(x: Any, cos: Any, sin: Any) -> Any:
        first, second = nn.split(x, 2, -1)
        return x * nn.like(cos, x) + nn.concat([-second, first], -1) * nn.like(sin, x)

    def through_block(self: Any, x: Any, cos: Any, sin: Any) -> Any:
        y = self.norm1(x)
        query, key, value = (_heads(layer(y), 2 * half) for layer in (self.query, self.key, self.value))
        x = x + self.out(_joined(nn.attention(rotated(query, cos, sin), rotated(key, cos, sin), value, None, True)))
        y = self.norm2(x)
        return x + self.down(self.gate(y) * self.up(y))

    def block() -> Any:
        return nn.Block(
            through_block,
            query=linear(width, width),
            key=linear(width, 2 * half * groups),
            value=linear(width, 2 * half * groups),
            out=linear(width, width),
            gate=nn.Sequential(linear(width, hidden), nn.SiLU()),
            up=linear(width, hidden),
            down=linear(hidden, width),
            norm1=nn.RMSNorm(width, eps=1e-5),
            norm2=nn.RMSNorm(width, eps=1e-5),
        )

    def forward(self: Any, tokens: Any) -> Any:
        x = self.embedding(tokens)
        for block in self.blocks:
            x = block(x, self.cos[: x.shape[1]], self.sin[: x.shape[1]])
        return self.head(self.norm(x))

    angles = np.tile(np.outer(np.arange(tokens), np.logspace(0, -4, half, endpoint=False)), 2).astype(np.float32)
    return nn.Block(
        forward,
        embedding=nn.Embedding(classes, width),
        blocks=[block() for _ in range(depth)],
        norm=nn.RMSNorm(width, eps=1e-5),
        head=linear(width, classes),
        cos=np.cos(angles),
        sin=np.sin(angles),
    )


def recommender(nn: Any, classes: int, rows: int, width: int, fields: int, hidden: int) -> Any:
    """Whether a user clicks, from one row of a large table for each field."""
    layers = nn.Linear(fields * width, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU()
    table = nn.Embedding(rows, width)
    return nn.Sequential(table, lambda x: x.reshape((x.shape[0], -1)), *layers, nn.Linear(hidden, classes))


def gru(nn: Any, classes: int, width: int) -> Any:
    """A model of characters."""
    return nn.Sequential(
        nn.Embedding(classes, width), nn.GRU(width, width), lambda pair: pair[0], nn.Linear(width, classes)
    )
