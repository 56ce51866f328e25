"""From a seed to a program."""

from contextlib import suppress

import numpy as np

from . import algebra, arithmetic, functions, movement, networks, readers
from .growing import Growing, Unsuitable
from .oracle import InDoubt, is_exact
from .programs import Program

_FAMILIES = (arithmetic, movement, networks, algebra, functions, readers)
WEIGHTS = {step: weight for family in _FAMILIES for step, weight in family.WEIGHTS.items()}


def generate(seed, *resize):
    """Every value that nothing else uses is a result, as are some that are used."""
    p = Growing(seed, *resize)
    # Each program leaves some kinds of step out, so that the rest meet each other more often.
    steps = [step for step in WEIGHTS if p.chance(0.7)] or list(WEIGHTS)
    remaining = p.rng.choice([1, 2, 3, 4, 5, 6, 8, 10, 14])
    with np.errstate(all="ignore"):
        for step in p.rng.choices(steps, [WEIGHTS[step] for step in steps], k=5 * remaining):
            with suppress(Unsuitable, InDoubt):
                step(p)
                remaining -= 1
            if not remaining:
                break
        used = {name for line in p.lines for name in line.operands}
        computed = [line.name for line in p.lines if line.operands] or [p.lines[0].name]
        ends = [name for name in computed if name not in used]
        outputs = [name for name in computed if p.chance(0.8 if name in ends else 0.1)]
        losses = []
        for name in ends * p.chance(0.75):
            with suppress(Unsuitable):
                if not is_exact(p[name].dtype):
                    losses.append(arithmetic.loss(p, name))
    return Program(tuple(p.lines), tuple(outputs + losses[:1] if losses else outputs or ends), tuple(losses)).pruned()
