"""Looking inside a running model, without editing it."""

from .layers import Seen, watch
from .modes import eager, full_tracebacks
from .nan_checks import nans
from .statements import check, print

__all__ = ["Seen", "check", "eager", "full_tracebacks", "nans", "print", "watch"]
