"""The work of a row, which is one iteration of a kernel's kept loops, as passes over the reduced loops."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from .ir import Access, Kernel, Store, sources


class Pass(NamedTuple):
    """One walk over a row's terms: its reductions, its stores, and the instructions that they need."""

    folds: list[int]
    stores: list[Store]
    wanted: list[int]


class Row(NamedTuple):
    """A pass for each depth of reductions, and then the `checks` and `stores` that happen once."""

    passes: list[Pass]
    checks: list[int]
    stores: list[Store]


def as_bits(loops: Iterable[int]) -> int:
    """A set of loops as a number."""
    return sum(1 << loop for loop in loops)


def variations(kernel: Kernel) -> list[int]:
    """For each instruction, the loops that it varies with, `as_bits`."""
    varies: list[int] = []
    for instruction in kernel.code:
        bits = 0
        for source in sources(instruction):
            bits |= varies[source]
        if type(instruction.detail) is Access:
            bits |= as_bits([loop for loop, stride in enumerate(instruction.detail.strides) if stride])
        varies.append(as_bits(kernel.kept_loops) if instruction.operation == "reduce" else bits)
    return varies


def has_doubles(kernel: Kernel) -> bool:
    """Whether its loops work in double precision, and so on fewer lanes. A scalar, such as a size, does not count."""
    doubles = [at for at, one in enumerate(kernel.code) if one.dtype == np.float64 and one.operation != "reduce"]
    return bool(doubles) and any(map(variations(kernel).__getitem__, doubles))


def plan_row(kernel: Kernel) -> Row:
    """Each piece of work in the first pass that comes after all the reductions behind it."""
    depths: list[int] = []
    for one in kernel.code:
        depths.append(max([depths[source] for source in sources(one)], default=0) + (one.operation == "reduce"))
    varies, inside, passes = variations(kernel), as_bits(kernel.reduced_loops), []
    for depth in range(max(depths) + 1):
        folds = [at for at, one in enumerate(kernel.code) if one.operation == "reduce" and depths[at] == depth + 1]
        stores = [store for store in kernel.inner_stores if depths[store.value] == depth]
        wanted = [kernel.code[at].arguments[0] for at in folds] + [store.value for store in stores]
        wanted += [at for at in kernel.checks if depths[at] == depth and varies[at] & inside]
        if wanted:
            passes.append(Pass(folds, stores, wanted))
    return Row(passes, [at for at in kernel.checks if not varies[at] & inside], kernel.outer_stores)
