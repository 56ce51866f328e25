"""Small nested models with something planted in them."""

import inspect

import numpy as np

import shapetensor as st
from shapetensor import nn

dev = st.Cpu()


def draw(*shape, seed=0):
    return dev.tensor(np.random.default_rng(seed).normal(size=shape).astype(np.float32))


def line_of(function, text):
    """`file:line` of the line of a function that holds the text."""
    function = inspect.unwrap(function)
    lines, first = inspect.getsourcelines(function)
    return f"{inspect.getsourcefile(function)}:{first + next(at for at, line in enumerate(lines) if text in line)}"


class Spread(nn.Module):
    """Of equal numbers its result is finite, and its gradient is the difference of two infinities."""

    def forward(self, x):
        variance = x.square().mean(-1, keepdims=True) - x.mean(-1, keepdims=True).square()
        return x + variance.sqrt()


class Logarithm(nn.Module):
    def forward(self, x):
        return (x - 1e3).log()


class Block(nn.Module):
    def __init__(self, width, middle=None, inner=None):
        self.up = nn.Linear(width, inner or width)
        self.middle = middle or nn.Tanh()
        self.down = nn.Linear(inner or width, width)

    def forward(self, x):
        return self.down(self.middle(self.up(x))) + x


class Network(nn.Module):
    def __init__(self, width=4, middle=None, inner=None):
        self.blocks = [Block(width), Block(width, middle, inner)]
        self.head = nn.Linear(width, 2)

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return self.head(x)


def collapsed(width=4):
    """A network whose `Spread` is given only ones."""
    network = Network(width, Spread())
    network.blocks[1].up.weight.assign(dev.zeros((width, width)))
    network.blocks[1].up.bias.assign(dev.ones((width,)))
    return network


def looped(network, x):
    return st.scan(lambda total, row: (total + network(row), None), dev.zeros((2,)).trace_like(x), x)[0]


# Ways to run a network on a batch, each of which gives results with the same sum.
WAYS = {
    "plain": lambda network, x: network(x),
    "jitted module": lambda network, x: st.jit(network)(x),
    "remat": lambda network, x: st.remat(network)(x),
    "vmap": lambda network, x: st.vmap(network)(x),
    "scan": looped,
}
