"""Errors that say in which layer they arose, with tracebacks that leave the library out."""

import dis
from collections.abc import Iterator
from types import TracebackType

from ..dtypes import DtypeError
from ..primitives.observers import Observer, own_observers
from ..shapes.dims import ShapeError
from .origins import is_ours, layer_of

# Attributes of an error: whether we raised it, once its traceback no longer shows that, and its `_Place`.
_SHORTENED = "_shapetensor_raised"
_PLACE = "_shapetensor_place"
_DEPENDENCIES = ("numpy.", "scipy.", "llvmlite.")


class FullTracebacks(Observer):
    """While one is in use, no traceback is shortened."""


def _entries(error: BaseException) -> Iterator[TracebackType]:
    entry = error.__traceback__
    while entry is not None:
        yield entry
        entry = entry.tb_next


def is_from_program(error: BaseException) -> bool:
    """Whether no line of the user's lies between where the error is being handled and where it arose."""
    return _SHORTENED not in vars(error) and all(is_ours(entry.tb_frame) for entry in _entries(error))


def is_our_fault(error: BaseException) -> bool:
    """Whether it came from a line of ours that is no `raise`, and so is no message to the user."""
    *_, last = _entries(error)
    return _is_fault(error, last)


def is_raised_by_us(error: BaseException) -> bool:
    """Whether it arose in the library, as a message or as a fault."""
    entries = list(_entries(error))
    return bool(vars(error).get(_SHORTENED, entries and is_ours(entries[-1].tb_frame)))


def _is_fault(error: BaseException, last: TracebackType) -> bool:
    is_raise = dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    is_explained = is_raise or _SHORTENED in vars(error) or isinstance(error, RecursionError)  # as a traced one is
    return is_ours(last.tb_frame) and not is_explained


def shorten(error: Exception) -> None:
    """Drop our frames from the traceback of the error that is being handled. A bare `raise` then adds none."""
    entries, kept = list(_entries(error)), None
    # Without the first, which handles it: an error in that frame is from calling with the wrong arguments.
    inner = [one for one in entries[1:] if not str(one.tb_frame.f_globals.get("__name__")).startswith(_DEPENDENCIES)]
    if (inner and _is_fault(error, inner[-1])) or any(isinstance(one, FullTracebacks) for one in own_observers()):
        return
    vars(error).setdefault(_SHORTENED, is_ours(entries[-1].tb_frame))
    for entry in reversed([entry for entry in entries if not is_ours(entry.tb_frame)]):
        kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    BaseException.with_traceback(error, kept)


def leaving(error: Exception, module: object) -> None:
    """Have an error that leaves a call of a module name its layer, by the path from that module.

    The library's errors have that at the end of their messages. Others' stay as they are, and get a note. So does a
    mistake in a model of only our layers, since mypy reports that in the same words.
    """
    is_plain = type(error).__str__ is BaseException.__str__ and [*map(type, error.args)] == [str]
    place = vars(error).setdefault(_PLACE, _Place(is_plain and is_raised_by_us(error)))
    if not place.modules or place.modules[0] is not module:
        place.modules.insert(0, module)
    layer = layer_of(place.modules, {})
    old, place.text = place.text, f"in {layer}" * bool(layer.path)
    notes, is_told = [note for note in vars(error).pop("__notes__", ()) if note != old], not place.text
    if place.in_message:
        message = str(error).removesuffix(f"\n{old}")
        is_told = place.text in message
        is_checked = isinstance(error, (ShapeError, DtypeError)) and all(map(_is_our_layer, place.modules[:-1]))
        if not (is_told or is_checked):
            message, is_told = f"{message}\n{place.text}", True
        error.args = (message,)
    if notes := notes + [place.text] * (not is_told):
        vars(error)["__notes__"] = notes
    shorten(error)


def _is_our_layer(module: object) -> bool:
    return type(module).__module__.startswith("shapetensor.")


class _Place:
    """The modules that an error has left so far, the outermost first, and what it says of them."""

    def __init__(self, in_message: bool, text: str = "") -> None:
        self.in_message, self.text = in_message, text
        self.modules: list[object] = []

    def __reduce__(self) -> tuple[object, ...]:
        return _Place, (self.in_message, self.text)
