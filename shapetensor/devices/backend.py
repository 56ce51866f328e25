"""What a device supplies so that graphs can run on it."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from ..graph.graph import Graph
from .turns import Claim


class DeviceError(RuntimeError):
    """Tensors on two devices met, or a device cannot be used."""


class Program(Protocol):
    """A compiled graph. The caller holds `RUNNING` around `bind` and `run`."""

    @property
    def remembers(self) -> bool:
        """Whether it keeps what it makes of the states that it does not write, until other arrays are bound."""

    def bind(self, states: Sequence[Any], claim: Claim | None = None) -> None:
        """Use these arrays as the states from now on. Those with updates are written in place.

        With a claim, for which the caller waits before each run, a long run may be a turn of its own.
        """

    @property
    def run(self) -> Callable[..., Sequence[Any]]:
        """From the inputs' arrays to new ones for the outputs. If it raises, no state has changed."""

    @property
    def at(self) -> Callable[[tuple[int, ...]], Callable[..., Sequence[Any]] | None]:
        """In place of `run`, if the graph has an example: from its axes' sizes to a `run`, if the program holds."""

    def describe(self) -> str:
        """The fused program, for people to read."""


class Backend(Protocol):
    """A kind of processor."""

    def compile(self, graph: Graph) -> Program:
        """Make a graph runnable."""
