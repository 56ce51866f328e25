"""Steps whose Python reads a size. Each adds lines to a `Growing`."""

import math

import numpy as np

from . import oracle
from .oracle import Variable

# Numbers of moderate size. The first few only compute with the size, and the others branch on it or need its number.
_NUMBERS = [
    *["n / 16", "(n + 1) ** -0.5", "1 / (n + 2)", "n % 5 - 2", "(n * 3 + 1) // (n + 1)", "math.ceil(n / 9) / 8"] * 2,
    *["min(n, 7)", "2 if n > 9 else 0.5", "1.5 if n % 2 else -1", "n.bit_length()", "isinstance(n, int) + 1"],
    *["math.log(n + 2)", "len(range(0, n, 9)) / 8", "len(str(n))", "int(n) / 32", "[1, 2, 3][n % 3]"],
    *["{3: 2, 8: 3, 17: 4}.get(n, 1)", "(n in {2, 5, 16}) + 1", "(type(n) is int) + 1"],
]


def number(p):
    x = p.pick("f", rank=1)
    axis, text = p.axis(x), p.rng.choice(_NUMBERS)
    sign, apply = p.rng.choice([("*", oracle.multiply), ("+", oracle.add)])

    def compute(a):
        return apply(a, oracle.constant(eval(text, {"math": math, "n": a.shape[axis]}), a))

    p.add(f"{{0}} {sign} (lambda n: {text.replace('{', '{{').replace('}', '}}')})({{0}}.shape[{axis}])", compute, x)


def share(p):
    x = p.pick("f")
    p.add("{0} / ({0}.size + 1)", lambda a: oracle.divide(a, oracle.constant(a.mid.size + 1, a)), x)


def table(p):
    """A value that depends on a size alone, for later steps to work on."""
    x = p.pick(rank=1)
    axis = p.axis(x)
    text, make = p.rng.choice(
        [
            ("dev.arange({n})", np.arange),
            ("dev.ones(({n},))", lambda n: np.ones(n, np.float32)),
            ("dev.arange({n}, dtype=st.f32) % 7", lambda n: np.arange(n, dtype=np.float32) % 7),
            ("(dev.arange({n}) % 9).to_dtype(st.f32) / 4", lambda n: (np.arange(n) % 9).astype(np.float32) / 4),
        ]
    )
    p.add(text.format(n=f"{{0}}.shape[{axis}]"), lambda a: Variable(made := make(a.shape[axis]), made.dtype), x)


WEIGHTS = {number: 8, share: 2, table: 4}
