"""What Ctrl-C must not cut short: taking a lock, and calls into LLVM."""

import _thread
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGALRM", "SIGBREAK") if hasattr(signal, name)]

if sys.version_info[:2] == (3, 14):

    class ReentrantLock(_thread.RLock):  # type: ignore[misc]
        """In this release, `with` handles signals after an `__enter__` in C, before it is bound to call `__exit__`.

        It does not after one in Python, nor does reading a property.
        """

        __slots__ = ()
        _acquired = property(_thread.RLock.acquire)

        def __enter__(self) -> Any:
            return self._acquired

else:
    ReentrantLock = _thread.RLock


def uninterrupted(work: Callable[..., Result], *arguments: Any) -> Result:
    """Do some work, and only then handle the signals that came meanwhile.

    llvmlite takes its lock and passes on the ownership of memory in Python, where an exception can fall in between.
    """
    if threading.current_thread() is not threading.main_thread():  # only that one handles signals
        return work(*arguments)
    handlers = {number: handler for number in _SIGNALS if callable(handler := signal.getsignal(number))}
    postponed: list[tuple[int, Any]] = []
    is_working = True

    def handle(number: int, frame: Any) -> None:
        if is_working:
            postponed.append((number, frame))
        else:  # also for good, if another signal kept its handler from being put back
            handlers[number](number, frame)

    try:
        for number in handlers:
            signal.signal(number, handle)
        return work(*arguments)
    finally:
        is_working = False
        for number, handler in handlers.items():
            signal.signal(number, handler)
        while postponed:
            handle(*postponed.pop(0))
