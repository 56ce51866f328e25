"""Sizes that vary, as arithmetic on the shapes of the inputs."""

import math
import operator as python
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial, reduce
from itertools import groupby
from traceback import walk_stack
from types import FrameType
from typing import Any

from ..compounds import compound
from ..shapes.polynomials import Factor, Polynomial, Variable
from ..shapes.varying import Example, Formula, VaryingRange, formula_of, interval, varies
from ..tensor.origins import Origin, Timeline, is_ours, users_line
from .wires import BOOL, F64, I64, Unsupported, Wire, cast, constant, moving, operator


def floor_divided(x: Wire, y: Wire) -> Wire:
    """Of integers. ONNX's division rounds toward zero."""
    return (x - operator("Mod", x, y)) / y


def _rounded(kind: str, x: Wire) -> Wire:
    return x if x.dtype == I64 else cast(operator(kind, x), I64)


_SAME_DTYPE: list[Any] = [python.add, python.sub, python.mul, python.and_, python.or_, python.xor, python.invert]
_OPERATIONS: dict[Any, Callable[..., Wire]] = {
    **{one: one for one in (*_SAME_DTYPE, python.lt, python.le, python.gt, python.ge)},
    python.eq: Wire.equals,
    python.ne: lambda x, y: ~x.equals(y),
    python.floordiv: lambda x, y: floor_divided(x, y) if x.dtype == I64 else operator("Floor", x / y),
    python.truediv: lambda x, y: cast(x, F64) / cast(y, F64),
    python.pow: lambda x, y: operator("Pow", cast(x, F64), cast(y, F64)),
    min: partial(operator, "Min"),
    max: partial(operator, "Max"),
    math.sqrt: lambda x: operator("Sqrt", cast(x, F64)),
    math.ceil: partial(_rounded, "Ceil"),
    math.floor: partial(_rounded, "Floor"),
    math.trunc: lambda x: cast(x, I64),
    round: partial(_rounded, "Round"),
}
SIGNS = {python.eq: "==", python.ne: "!=", python.lt: "<", python.le: "<=", python.gt: ">", python.ge: ">="}
_SIZES = (__name__, Example.__module__)
_DTYPES = {bool: BOOL, int: I64, float: F64}


class Axes(Example):
    """The dynamic axes of a trace, by name. `measured` gives each as a vector of one element.

    A condition's origin is the `timeline`'s of that moment. `branches` are those that the user's code asked for itself.
    """

    is_exported = True

    def __init__(self, sizes: Mapping[str, int]) -> None:
        super().__init__(sizes.values())
        self.sizes, self.names = tuple(sizes.values()), {formula_of(axis): name for axis, name in zip(self.axes, sizes)}
        self.measured: dict[str, Wire] = {}
        self.timeline: Timeline | None = None
        self.is_traced = False  # from then on the timeline follows the nodes, and not the stack
        self.origins: dict[Formula, Origin] = {}
        self.branches: dict[Formula, None] = {}
        self._wires: dict[Formula, Wire] = {}
        for axis in self.names:  # so that all traces order the terms of a polynomial alike
            axis.polynomial()

    def require(self, formula: Formula) -> Any:
        frames = [frame for frame, _ in walk_stack(sys._getframe()) if frame.f_globals.get("__name__") not in _SIZES]
        if _only_measures(frames):
            return formula.value
        current = (self.timeline and self.timeline.current) or Origin()
        if not is_ours(frames[0]):
            self.branches[formula] = None
            self.origins[formula] = Origin(current.layer, "", frames[0].f_code.co_filename, frames[0].f_lineno)
        elif formula not in self.origins:
            self.origins[formula] = (
                current if current.is_whole or self.is_traced else Origin(current.layer, "", *users_line())
            )
        return super().require(formula)

    def substitution(self, settled: Mapping[str, int | str]) -> Callable[[Any], Any]:
        """What becomes of the sizes in nested tuples and ranges, if some axes are these numbers or other axes."""
        by_name = {name: formula for formula, name in self.names.items()}

        @cache
        def replaced(one: Formula) -> Any:
            if one in self.names:
                other = settled.get(self.names[one])
                return one if other is None else replaced(by_name[other]) if isinstance(other, str) else other
            operands = tuple([replaced(part) if type(part) is Formula else part for part in one.operands])
            return self.apply(one.operation, operands) if Formula in map(type, operands) else one.operation(*operands)

        def substituted(item: Any) -> Any:
            if isinstance(item, VaryingRange):
                return interval(*map(substituted, (item.start, item.stop, item.step)))
            if isinstance(item, tuple):
                return tuple.__new__(type(item), map(substituted, item))
            return _sized(replaced(item.formula)) if varies(item) else item

        return substituted if settled else lambda item: item

    def wire(self, formula: Formula) -> Wire:
        """A formula's value, as such a vector. A polynomial's does not depend on how it was spelled."""
        if formula not in self._wires:
            self._wires[formula] = cast(self._computed(formula), _DTYPES[type(formula.value)])
        return self._wires[formula]

    def _computed(self, formula: Formula) -> Wire:
        if formula in self.names:
            return self.measured[self.names[formula]]
        if formula.operation in (python.add, python.sub, python.mul, python.floordiv) and formula.form is not None:
            return self._sum(formula.form)
        if formula.operation not in _OPERATIONS:
            return vector([_inlined(formula)], _DTYPES[type(formula.value)])
        dtype = F64 if any(type(getattr(one, "value", one)) is float for one in formula.operands) else I64
        return _OPERATIONS[formula.operation](*[vector([_sized(one)], dtype) for one in formula.operands])

    def _sum(self, form: Polynomial) -> Wire:
        terms = []
        for monomial, coefficient in form.terms:
            factors = [*map(self._factor, monomial), *[vector([coefficient])] * (coefficient != 1 or not monomial)]
            terms.append(reduce(python.mul, factors))
        return reduce(python.add, terms)

    def _factor(self, factor: Factor) -> Wire:
        if isinstance(factor, Variable):
            return self.wire(self.forms[Polynomial.of(factor)])
        return floor_divided(self._sum(factor.dividend), self._sum(factor.divisor))

    def spelled(self, one: Any) -> str:
        """A formula in the names of the axes."""
        if type(one) is not Formula or one in self.names:
            return self.names[one] if type(one) is Formula else str(one)
        if one.form is None or one.form.variable:
            parts = [self.spelled(operand) for operand in one.operands]
            sign = SIGNS.get(one.operation)
            return f" {sign} ".join(parts) if sign else f"{one.operation.__name__}({', '.join(parts)})"
        names = {part: Variable(self.spelled(self.forms[Polynomial.of(part)])) for part in one.form.variables}
        return str(one.form.substituted(lambda part: Polynomial.of(names[part])))


def _only_measures(frames: list[FrameType]) -> bool:
    """Whether a condition is asked by a compound's formula, only to learn its results' shapes, which hold without.

    Where the formula is exported it asks again, unless a cache on the way has kept the answer.
    """
    cached = (one for one in frames if hasattr(one.f_globals.get(one.f_code.co_name), "cache_info"))
    return next((one.f_code for one in cached), None) is compound._measured.__wrapped__.__code__


def _sized(one: Any) -> Any:
    return one.size if type(one) is Formula else one


def _inlined(formula: Formula) -> Any:
    """A function of sizes, run on them as they vary. Its branches then are conditions, like any others."""
    if formula.operation is python.getitem:
        return _inlined(formula.operands[0])[formula.operands[1]]
    if not hasattr(formula.operation, "__code__"):
        raise Unsupported(f"for a size that comes from {formula.operation.__name__}()")
    return formula.operation(*map(_sized, formula.operands))


def vector(sizes: Iterable[Any], dtype: Any = I64) -> Wire:
    """Numbers, of which any may vary."""
    pieces: list[Wire] = []
    for is_varying, run in groupby(sizes, varies):
        formulas = list(map(formula_of, run))
        pieces += (
            [cast(one.example.wire(one), dtype) for one in formulas] if is_varying else [constant(formulas, dtype)]
        )
    return operator("Concat", *pieces, axis=0) if len(pieces) > 1 else pieces[0] if pieces else constant([], dtype)


def number(size: Any, dtype: Any = I64) -> Wire:
    """One of them, of rank 0."""
    if not varies(size):
        return constant(size, dtype)
    return moving("Squeeze", vector([size], dtype)).shaped(())


def dimension(size: int | None) -> int | str | None:
    """A size as the file declares it."""
    formula = formula_of(size)
    return formula.example.spelled(formula) if varies(size) else size and int(size)


def same(first: Any, second: Any) -> bool:
    """Whether two sizes, or sequences of them, are equal whatever the axes are. Asking makes no condition."""
    if isinstance(first, Sequence):
        return len(first) == len(second) and all(map(same, first, second))
    return formula_of(first) is formula_of(second) if varies(first, second) else bool(first == second)
