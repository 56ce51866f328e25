"""A program as lines of Python, each with its oracle; running one, and shrinking one that fails."""

import traceback
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

import shapetensor as st
from shapetensor.dtypes import from_numpy

from . import oracle
from .oracle import Variable, is_exact

HEADER = """\
import math
import shapetensor as st
from shapetensor import One, nn
from tests.fuzzing.machines import Machine
from tests.fuzzing.programs import draw, having
"""


def draw(seed, shape, dtype, bounds=None):
    """The elements of an input. `bounds` are those of an index."""
    rng, stored = np.random.default_rng(seed), dtype.numpy
    if stored.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if is_exact(stored):
        return np.asarray(rng.integers(*bounds or (-20, 20), shape)).astype(stored)
    parts = rng.standard_normal((2, *shape))
    return np.asarray(parts[0] + 1j * parts[1] if stored.kind == "c" else parts[0]).astype(stored)


def having(layer, **weights):
    """A copy of a layer with values of the program in place of its parameters."""
    vars(layer := copy(layer)).update(weights)
    return layer


@dataclass(frozen=True)
class Line:
    """`name = text`, where `compute` takes the operands' variables. An input has no operands.

    `setup` is a statement that runs once, outside the program.
    """

    name: str
    text: str
    operands: tuple
    compute: object
    setup: str = ""


def input_line(name, seed, shape, dtype, bounds=None, view=("", lambda a: a)):
    """`view` is the method calls, and the NumPy function, that make the input from what is drawn."""
    text = f"dev.tensor(draw({seed}, {shape}, st.{from_numpy(dtype)}{f', {bounds}' if bounds else ''})){view[0]}"
    return Line(name, text, (), lambda: Variable(view[1](draw(seed, shape, from_numpy(dtype), bounds)), dtype))


@dataclass(frozen=True)
class Program:
    """It returns its `outputs`, and then the gradients of the sum of its scalar `losses`, if it has any."""

    lines: tuple
    outputs: tuple
    losses: tuple

    def pruned(self):
        needed, kept = {*self.outputs, *self.losses}, []
        for line in reversed(self.lines):
            if line.name in needed:
                needed.update(line.operands)
                kept.append(line)
        return replace(self, lines=tuple(reversed(kept)))

    def variables(self):
        known = {}
        for line in self.lines:
            known[line.name] = line.compute(*map(known.get, line.operands))
        return known

    def _free(self, known):
        inputs = [line.name for line in self.lines if not line.operands]
        return [name for name in inputs if self.losses and not is_exact(known[name].dtype)]

    def expected(self, known):
        """What each result is called, with its ball and its dtype."""
        results = [(name, known[name].value, known[name].dtype) for name in self.outputs]
        if free := self._free(known):
            loss = reduce(oracle.add, [oracle.convert(known[name], np.float64) for name in self.losses])
            found = oracle.gradients(loss, [known[name] for name in free])
            results += [(f"the gradient of {name}", ball, known[name].dtype) for name, ball in zip(free, found)]
        return results

    def source(self, known, numbers=()):
        """Python that defines `program` and `inputs`, given a device `dev`. It takes some named `numbers` last."""
        inputs, free = [line for line in self.lines if not line.operands], self._free(known)
        names = ", ".join([*(line.name for line in inputs), *dict(numbers)])
        body = [f"{name} = {name}.trace()" for name in free]
        body += [f"{line.name} = {line.text}" for line in self.lines if line.operands]
        if free:
            terms = [f"{name}.to_dtype(st.f64)" for name in self.losses]
            body.append(f"g = ({' + '.join(terms)}).trace().backward()")
        returned = [*(f"{name}.detach()" for name in self.outputs), *(f"g.get({name})" for name in free)]
        body.append(f"return [{', '.join(returned)}]")
        made = [f"    {line.text},  # {line.name}" for line in inputs]
        made += [f"    {number},  # {name}" for name, number in numbers]
        head = [*(line.setup for line in self.lines if line.setup), f"def program({names}):"]
        return "\n".join([*head, *(f"    {line}" for line in body), "inputs = [", *made, "]"])

    def mismatch(self, machine):
        with machine.in_use():
            return mismatch(self, st.Cpu())

    def shrunk(self, machine):
        """The smallest program found that still fails."""
        for candidate in map(Program.pruned, simpler(self)):
            with suppress(oracle.InDoubt):
                if 0 < size_of(candidate) < size_of(self) and candidate.mismatch(machine):
                    return candidate.shrunk(machine)
        return self

    def reproducer(self, machine, problem):
        """A script that prints the program's results both ways."""
        with np.errstate(all="ignore"):
            source = self.source(self.variables())
        run = "print(program(*inputs), st.jit(program)(*inputs), sep='\\n')"
        return f"{commented(problem)}{HEADER}dev = st.Cpu()\n{source}\nwith {machine}.in_use():\n    {run}"


def commented(text):
    return "".join(f"# {line}\n" for line in text.splitlines())


def mismatch(program, device):
    """What is wrong with the program's results, or None."""
    with np.errstate(all="ignore"):
        known = program.variables()
        expected = program.expected(known)
    scope = {"dev": device}
    exec(HEADER + program.source(known), scope)
    for mode, function in (("eager", scope["program"]), ("jit", st.jit(scope["program"]))):
        try:
            results = [tensor.numpy() for tensor in function(*scope["inputs"])]
        except Exception:
            return f"{mode}: {traceback.format_exc(-3)}"
        if problem := difference(results, expected):
            return f"{mode}: {problem}"
    return None


def difference(results, expected):
    """How some arrays are not what the oracle expects, or None."""
    for found, (name, ball, dtype) in zip(results, expected, strict=True):
        if (found.shape, found.dtype) != (ball.mid.shape, dtype):
            return f"{name} is {found.dtype}{found.shape}, not {dtype}{ball.mid.shape}"
        with np.errstate(all="ignore"):
            wrong = found != ball.mid if is_exact(dtype) else ball.excludes(found)
        if wrong.any():
            at = tuple(np.argwhere(wrong)[0].tolist())
            return (
                f"{name} at {at} is {found[at]}, not {ball.mid[at]} ± {ball.radius[at]:.1e} "
                f"({wrong.sum()} of {wrong.size} elements are wrong)"
            )
    return None


def simpler(program):
    """Programs with fewer results, and then with an intermediate turned into an input."""
    with np.errstate(all="ignore"):
        known = program.variables()
    for line in program.lines:
        yield replace(program, outputs=(line.name,), losses=())
    for name in (*program.outputs, *program.losses):
        outputs, losses = (tuple(one for one in names if one != name) for names in (program.outputs, program.losses))
        yield replace(program, outputs=outputs, losses=losses)
    for place, line in reversed(list(enumerate(program.lines))):
        variable, before, after = known[line.name], program.lines[:place], program.lines[place + 1 :]
        if line.operands and not is_exact(variable.dtype):
            yield replace(
                program, lines=(*before, input_line(line.name, place, variable.shape, variable.dtype), *after)
            )
            if variable.dtype.kind != "c":
                loss = Line(
                    "loss", f"{line.name}.sum()", (line.name,), lambda x: oracle.total(x, tuple(range(x.mid.ndim)))
                )
                yield Program((*before, line, loss), (), ("loss",))


def size_of(program):
    return sum(bool(line.operands) for line in program.lines) + len(program.outputs) + 2 * len(program.losses)
