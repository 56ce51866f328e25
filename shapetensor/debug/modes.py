"""Switches for the length of a `with`, in the thread that enters it."""

from contextlib import AbstractContextManager

from ..primitives.observers import Observer
from ..tensor.tracebacks import FullTracebacks


class _Eager(Observer):
    as_written = True


def eager() -> AbstractContextManager[object, None]:
    """Inside the `with`, jitted functions, loops and `remat` run as plain Python, so tensors have values in them.

    >>> first = st.jit(lambda x: x.tolist()[0])
    >>> with st.debug.eager():
    ...     first(dev.tensor([1.0, 2.0]))
    1.0
    """
    return _Eager()


def full_tracebacks() -> AbstractContextManager[object, None]:
    """Inside the `with`, errors from modules and jitted functions keep the library's frames in their tracebacks."""
    return FullTracebacks()
