"""Derivatives, written in primitives so that they serve every order, device and the compiler.

Importing a module attaches its rules. A rule is `rule(g, out, *operands, **params)`, where `g` is the
cotangent of the result `out`. A complex cotangent is d/dRe + i·d/dIm.
"""

from . import (
    compounds as compounds,
    elementwise as elementwise,
    reductions as reductions,
    special as special,
    structure as structure,
    transfer as transfer,
)
