"""One program at several sizes, through one jitted function.

A seed is grown again with other sizes. Where that gives the same text but for some ints, it is the same program: each
of those ints becomes a formula of its line's operands' sizes, or failing that an argument.
"""

import random
import re
import traceback
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

import shapetensor as st
from shapetensor.transforms.tracing.decorator import Cache

from .generating import generate
from .growing import Growing, Unsuitable
from .oracle import InDoubt
from .programs import HEADER, commented, difference, simpler, size_of

SERVED = Counter()  # its "calls" ran a program with varying sizes that had been traced for other sizes
OTHER_BITS = "are not those of an exact program"

_INT = re.compile(r"(?<![\w.])(\d+)(?![\w.])")
_MEMBERS, _ATTEMPTS = 4, 9


def _outline(program):
    """All of a program but its inputs and its ints."""
    lines = [(one.name, one.setup, one.operands and _INT.sub("#", one.text)) for one in program.lines]
    return lines, program.outputs, program.losses


def generate_family(seed):
    rng, members = random.Random(f"sizes {seed}"), [generate(seed)]
    growing = Growing(seed)
    sizes = sorted({*growing.sizes, *growing.first} - {0, 1})
    varying = [size for size in sizes if rng.random() < 0.7]
    for attempt in range(_ATTEMPTS):
        new = {size: max(size + rng.randint(-size // 4 - 2, size // 4 + 4), 2) for size in varying}
        if varying and len(members) == _MEMBERS - 1 and rng.random() < 0.4:
            new[rng.choice(varying)] = rng.randrange(2)
        with suppress(Unsuitable):
            other = generate(seed, lambda size, new=new: new.get(size, size))
            members += [other] * (_outline(other) == _outline(members[0]) and other.lines != members[0].lines)
        if len(members) == _MEMBERS or not varying:
            break
        if attempt % 3 == 2 and len(members) == 1:
            varying.remove(rng.choice(varying))
    return Family(tuple(members))


def _formula(column, operands, knowns):
    """Text that gives this int in each member."""
    axes = [(name, axis) for name in operands for axis in range(min(len(one[name].shape) for one in knowns))]
    found = {f"{name}.shape[{axis}]": np.array([one[name].shape[axis] for one in knowns]) for name, axis in axes}
    found |= {f"{a} * {b}": found[a] * found[b] for a, b in combinations(found, 2)}
    found |= {f"{name}.size": np.array([one[name].mid.size for one in knowns]) for name in operands}
    for text, sizes in found.items():
        if len(gaps := set((column - sizes).tolist())) == 1:
            return f"({text} + {gap})" if (gap := gaps.pop()) else f"({text})"
    return None


@dataclass(frozen=True)
class Family:
    members: tuple

    def _sources(self):
        """For each member, Python that defines the one `program` and its own `inputs`; and what it should give."""
        with np.errstate(all="ignore"):
            knowns = [member.variables() for member in self.members]
            expected = [member.expected(known) for member, known in zip(self.members, knowns)]
        texts, numbers = {}, {}
        for lines in zip(*(member.lines for member in self.members)):
            if operands := lines[0].operands:
                texts[lines[0].name] = ""
                for parts in zip(*(_INT.split(line.text) for line in lines)):
                    if len(set(parts)) > 1:
                        column = tuple(map(int, parts))
                        formula = _formula(np.array(column), operands, knowns)
                        parts = [formula or numbers.setdefault(column, f"k{len(numbers)}")]
                    texts[lines[0].name] += parts[0]
        for place, (member, known) in enumerate(zip(self.members, knowns)):
            shared = replace(member, lines=[replace(one, text=texts.get(one.name, one.text)) for one in member.lines])
            yield shared.source(known, [(name, column[place]) for column, name in numbers.items()]), expected[place]

    def mismatch(self, machine):
        with machine.in_use():
            cache = None
            for place, (source, expected) in enumerate(self._sources()):
                exec(HEADER + source, scope := {"dev": st.Cpu()})
                cache = cache or Cache(scope["program"])
                if problem := _problem(cache, tuple(scope["inputs"]), expected, eagerly=not place):
                    return f"call {place}, {problem}"
        return None

    def shrunk(self, machine):
        """The smallest family found that fails in the same way: a wrong result must not shrink to a rounding."""
        is_rounding = OTHER_BITS in (self.mismatch(machine) or "")
        fewer = (
            self.members[:at] + self.members[at + 1 :] for at in range(len(self.members) * (len(self.members) > 1))
        )
        smaller = (tuple(one.pruned() for one in members) for members in zip(*map(simpler, self.members)))
        for members in (members for group in (fewer, smaller) for members in group):
            is_less = len(members) < len(self.members) or 0 < size_of(members[0]) < size_of(self.members[0])
            with suppress(InDoubt):
                is_family = all(_outline(one) == _outline(members[0]) for one in members)
                problem = is_less and is_family and Family(members).mismatch(machine)
                if problem and (OTHER_BITS in problem) == is_rounding:
                    return Family(members).shrunk(machine)
        return self

    def reproducer(self, machine, problem):
        """A script that prints each call's results: eagerly, from the one jitted function, and from a new one."""
        first, *others = [source for source, _ in self._sources()]
        calls = "".join(f"inputs = {source.partition('inputs = ')[2]}\nshow()\n" for source in others)
        show = f"def show():\n    with {machine}.in_use():\n"
        show += "        print(*[one(*inputs) for one in (program, jitted, st.jit(program))], sep='\\n')"
        return f"{commented(problem)}{HEADER}dev = st.Cpu()\n{first}\njitted = st.jit(program)\n{show}\nshow()\n{calls}"


def _problem(cache, inputs, expected, eagerly):
    earlier, results = set(cache.traces), {}
    runs = {"eager": cache.function} if eagerly else {}
    runs |= {"jit": lambda *given: cache.call(given, {}), "exact": st.jit(cache.function)}
    for mode, function in runs.items():
        if mode == "exact" and not cache.traces[0].sizes.example:
            return None
        try:
            results[mode] = [tensor.numpy() for tensor in function(*inputs)]
        except Exception:
            return f"{mode}: {traceback.format_exc(-3)}"
        if problem := difference(results[mode], expected):
            return f"{mode}: {problem}"
    SERVED["calls"] += cache.traces[0] in earlier
    for found, exact, (name, _, _) in zip(results["jit"], results["exact"], expected):
        # A derivative's zero may lose its sign where the compiler does not know the other factor.
        if not ((found == exact) | ((found != found) & (exact != exact))).all():
            return f"the bits of {name} {OTHER_BITS}"
    return None
