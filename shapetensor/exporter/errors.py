"""What cannot be exported, and where the user's code asked for it."""

import linecache
import traceback
from pathlib import Path

from ..tensor.origins import Origin

_PACKAGE, _STANDARD = Path(__file__).parents[1], Path(traceback.__file__).parent


class ExportError(RuntimeError):
    """A function does something that an ONNX file cannot."""


def origin_in(stack: traceback.StackSummary) -> Origin:
    """The last line of the user's in a stack."""
    for frame in reversed(stack):
        path = Path(frame.filename)
        is_standard = path.is_relative_to(_STANDARD) and "site-packages" not in path.parts
        if not (
            path.is_relative_to(_PACKAGE)
            or is_standard
            or frame.filename.startswith(("<quiet>", "<primitive>", "<frozen "))
        ):
            return Origin(file=frame.filename, line=frame.lineno or 0)
    return Origin()


def place_of(origin: Origin | None) -> str:
    """The end of a message: the user's line, and the layer."""
    if origin is None or not origin.file:
        return ""
    layer = f", in {origin.layer}" if origin.layer else ""
    return (
        f"\n  at {origin.file}:{origin.line}{layer}\n    {linecache.getline(origin.file, origin.line).strip()}".rstrip()
    )
