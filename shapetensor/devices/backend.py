"""What a device supplies so that graphs can run on it."""

import os
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from ..graph.graph import Graph
from .interrupts import ReentrantLock

# Held while a program runs, since programs share threads and scratch memory and may overwrite state.
RUNNING = ReentrantLock()
os.register_at_fork(before=RUNNING.acquire, after_in_parent=RUNNING.release, after_in_child=RUNNING._at_fork_reinit)  # type: ignore[attr-defined]


class DeviceError(RuntimeError):
    """Tensors on two devices met, or a device cannot be used."""


class Program(Protocol):
    """A compiled graph. The caller holds `RUNNING` around `bind` and `run`."""

    @property
    def remembers(self) -> bool:
        """Whether it keeps what it makes of the states that it does not write, until other arrays are bound."""

    def bind(self, states: Sequence[Any]) -> None:
        """Use these arrays as the states from now on. Those with updates are written in place."""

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
