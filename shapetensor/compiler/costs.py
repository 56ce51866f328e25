"""Rough prices of operations, in units of one addition."""

from collections.abc import Iterable

from .ir import Instruction

_FREE = ("constant", "reshape", "permute", "broadcast", "slice", "windows", "fresh", "iota", "position", "size")
_COSTS = {
    **dict.fromkeys(_FREE, 0),
    **dict.fromkeys(("real_part", "imaginary_part", "make_complex"), 0),
    **dict.fromkeys(("divide", "chain_over", "sqrt", "gather"), 6),
    **dict.fromkeys(("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "tanh"), 16),
    **dict.fromkeys(("erf", "normal_cdf", "sin", "cos"), 30),
    **dict.fromkeys(("erfc", "erfinv", "ndtr", "ndtri", "hazard"), 40),
    **dict.fromkeys(("log_gamma", "digamma", "log_ndtr"), 60),
    "log_beta": 200,
    **dict.fromkeys(("power", "arctan2", "floor_divide", "remainder"), 80),
}


def cost_of(operation: str) -> int:
    """The price of a primitive or an instruction."""
    return _COSTS.get(operation, 1)


def total_cost(code: Iterable[Instruction]) -> int:
    """The price of running each instruction once."""
    return sum(cost_of(instruction.operation) for instruction in code)
