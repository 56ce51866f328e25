"""Who may work when. `RUNNING` guards all that threads share, but a long jitted call lets go of it while it computes.

That call then has a *turn*, which claims its cells. Whoever is about to touch a cell's memory first waits for the turns
that conflict, in the order of asking.
"""

from collections.abc import Callable
from operator import call
from threading import get_ident
from typing import Any, NamedTuple

from ..system import at_fork
from .interrupts import ReentrantLock

RUNNING: Any = ReentrantLock()

# Claimed besides cells. Every call uses the first, and those that call users' code write the second: two such calls
# could otherwise wait for each other.
PRESENT, CALLING_BACK = range(2)


class Claim(NamedTuple):
    """The ids of the cells that are `used`, and of those among them that are `written`."""

    used: frozenset[int]
    written: frozenset[int]

    def conflicts(self, other: "Claim") -> bool:
        return not (self.written.isdisjoint(other.used) and other.written.isdisjoint(self.used))


EVERYTHING = Claim(frozenset([PRESENT]), frozenset([PRESENT]))


class _Turn(NamedTuple):
    claim: Claim
    thread: int
    has_begun: bool


# Each is under a lock that is held for as long as it lasts. So one that Ctrl-C left here holds nobody up.
TURNS: dict[Any, _Turn] = {}


def wait_for(claim: Claim) -> None:
    """Return when no turn conflicts. The caller holds `RUNNING`, which it gives to others until then."""
    thread = get_ident()
    # A callback or a signal's handler goes before those who wait, since they may be waiting for its own call.
    earlier = () if any(turn.thread == thread for turn in TURNS.values()) else set(TURNS)
    with (own := ReentrantLock()):
        try:
            TURNS[own] = _Turn(claim, thread, False)
            while ahead := [
                lock
                for lock, turn in list(TURNS.items())
                if turn.thread != thread and (turn.has_begun or lock in earlier) and claim.conflicts(turn.claim)
            ]:
                _unlocked(_outlast, ahead[0])
                TURNS.pop(ahead[0], None)
        finally:
            TURNS.pop(own, None)


def in_turn(claim: Claim, work: Callable[..., object], *arguments: Any) -> None:
    """Do some work without `RUNNING`, which the caller has held since it waited for this claim."""
    with (own := ReentrantLock()):
        try:
            TURNS[own] = _Turn(claim, get_ident(), True)
            _unlocked(work, *arguments)
        finally:
            TURNS.pop(own, None)


def _outlast(lock: Any) -> None:
    with lock:
        pass


def _unlocked(work: Callable[..., object], *arguments: Any) -> None:
    """As `threading.Condition` does, let go of the lock however often it is held, and take it back despite signals."""
    held: list[object] = []
    try:
        held.extend(map(call, [RUNNING._release_save]))  # one call into C, which Ctrl-C cannot cut in two
        work(*arguments)
    finally:
        if held:
            RUNNING._acquire_restore(held[0])


def _before_fork() -> None:
    RUNNING.acquire()
    wait_for(EVERYTHING)


def _in_child() -> None:
    RUNNING._at_fork_reinit()
    TURNS.clear()


at_fork(before=_before_fork, after_in_parent=RUNNING.release, after_in_child=_in_child)
