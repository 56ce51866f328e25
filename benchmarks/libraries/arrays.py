"""NumPy and SciPy, for values without gradients."""

import numpy as np
import scipy

from ..row import Arrays, Runner, Work, importing, leaves
from ..suites.expressions import Spelling

_NAMES = {"lib": np, "linalg": np.linalg, "fft": np.fft, "scipy": scipy}


class Library:
    def __init__(self, runner: Runner, device: str) -> None:
        self.importing = importing("numpy")

    def expression(self, arrays: Arrays, spelling: Spelling, gradient: bool) -> Work:
        function, inputs = spelling.function("arrays", _NAMES), [arrays[name] for name in spelling.inputs]
        return Work(lambda: function(None, *inputs), lambda result: list(map(np.asarray, leaves(result))))
