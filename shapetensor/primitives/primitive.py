"""The one dispatch point: a primitive runs in NumPy, joins a graph, or is recorded on a tape."""

from collections.abc import Callable, Sequence
from functools import cache
from inspect import CO_VARARGS
from textwrap import indent
from typing import Any, Generic, Protocol, TypeAlias, overload

import numpy as np
from typing_extensions import ParamSpec, TypeVar

from ..shapes.varying import VARYING, Varying, holds_varying
from .generated import generated
from .values import (
    LARGE,
    LIVE,
    NO_MARKS,
    SIZED,
    Kind as Kind,
    Node,
    NumpyDtype,
    Pullback,
    Sizes,
    Term,
    Tracked,
    Value,
    hold,
)

Inferred: TypeAlias = tuple[Sizes, NumpyDtype]
P = ParamSpec("P", default=...)
R = TypeVar("R", default=Any, covariant=True)

# A primitive's `__call__`. It is written out for each signature, since a loop over operands and a dict of params
# take longer than NumPy does on a small array.
_CALL = """
def dispatcher(primitive, kernel, work, grows, broadcasts, joins_graphs):
    def call({parameters}):
        flags = 0
        marks = NO_MARKS
        tracked = deferred = False
        {unwrapping}
        if VARYING and joins_graphs and not deferred and holds_varying(({values}, {params})):
            value = primitive.node({values}, {params})
        elif (deferred and joins_graphs) or (grows and work and work({arguments}) >= LARGE):
            value = primitive._choose({values}, {params})
        elif grows:
            value = _held(kernel({arguments}))
        else:
            value = kernel({arguments})
            if broadcasts and value.size >= LARGE:
                value = hold(value)
        if not tracked:
            return value
        if flags & LIVE and (pullback := primitive.pullback) is not None and type(value) is not tuple:
            return Tracked(value, flags, marks, pullback, {operands}, {values}, {params})
        return primitive._track(value, flags, marks, {operands}, {values}, {params})
    return call
"""
_UNWRAPPING = """
        {value} = {operand}
        if type({operand}) is Tracked:
            {value} = {operand}.value
            tracked = True
            flags |= {operand}.flags
            if {operand}.marks and not {operand}.flags & LIVE:
                marks = _union(marks, {operand}.marks)
        if type({value}) is Node:
            deferred = True
"""
_UNWRAPPING_ALL = """
        values = []
        for operand in operands:
{}
            values.append(value)
        values = tuple(values)
""".format(indent(_UNWRAPPING.format(operand="operand", value="value"), "    "))


@cache
def _dispatcher(arity: int | None, names: tuple[str, ...]) -> Any:
    """`_CALL` for this many operands and these params, or for any."""
    if arity is None:
        parts = {"parameters": "*operands, **params", "arguments": "*values, **params", "unwrapping": _UNWRAPPING_ALL}
        parts |= {name: name for name in ("operands", "values", "params")}
    else:
        operands, values = ([f"{stem}_{index}" for index in range(arity)] for stem in ("operand", "value"))
        parts = {
            "parameters": ", ".join([*operands, *names]),
            "arguments": ", ".join([*values, *names]),
            "unwrapping": "".join(_UNWRAPPING.format(operand=one, value=own) for one, own in zip(operands, values)),
            "operands": f"({''.join(f'{operand}, ' for operand in operands)})",
            "values": f"({''.join(f'{value}, ' for value in values)})",
            "params": f"{{{', '.join(f'{name!r}: {name}' for name in names)}}}",
        }
    return generated("primitive", _CALL.format_map(parts), globals())


class Primitive(Generic[P, R]):
    """An operation on values, called as `primitive(*operands, **params)` with hashable params.

    `kernel` computes it on arrays. `infer` gives its shape and dtype from nodes. `work` counts the elements
    that a call on arrays would touch. It is asked only about large operands, unless the primitive `grows`: its
    work or its result can be large although the operands are small.
    `pullback` is the derivative, which `autodiff.rules` attaches; without one the result is a constant.
    `arity` makes calls quicker. It is the number of operands, where the kernel's other parameters are the params.
    `prepare` may give, for nodes and params, a kernel of the operands alone that has no more to decide.
    """

    __slots__ = ("__call__", "grows", "infer", "kernel", "kind", "name", "prepare", "pullback", "work")
    __call__: Callable[P, R]

    def __init__(
        self,
        name: str,
        kind: Kind,
        kernel: Callable[..., Any],
        infer: Callable[..., Any] | None = None,
        work: Callable[..., int] | None = None,
        *,
        grows: bool = False,
        arity: int | None = None,
    ) -> None:
        self.name, self.kind, self.kernel, self.infer, self.work = name, kind, kernel, infer, work
        self.grows = grows
        self.pullback: Pullback | None = None
        self.prepare: Callable[..., Any] | None = None
        code = getattr(kernel, "__code__", None)
        names = code.co_varnames[arity : code.co_argcount] if code and arity is not None else ()
        broadcasts = kind is Kind.ELEMENTWISE and (arity or 0) > 1  # asking for its work beforehand would take too long
        self.__call__ = _dispatcher(arity, names)(self, kernel, work, grows, broadcasts, kind is not Kind.COMPOSITE)

    def __repr__(self) -> str:
        return self.name

    def _choose(self, values: Sequence[Value], params: dict[str, Any]) -> Any:
        """Run now if the work is small or is not the compiler's, and otherwise join a graph."""
        if self.kind is _ELEMENTWISE or self.kind is _REDUCTION:
            return self.node(values, params)
        arrays = []
        for value in values:
            if type(value) is Node:
                if value.array is None or value.backend is not None:
                    return self.node(values, params)
                value = value.array
            arrays.append(value)
        if (VARYING and holds_varying(params)) or (self.work and self.work(*arrays, **params) >= LARGE):
            return self.node(values, params)
        return _held(self.kernel(*arrays, **params))

    def node(self, values: Sequence[Value], params: dict[str, Any]) -> Any:
        """This operation as a graph node, or as a tuple of them if it has several results."""
        assert self.infer is not None
        operands = tuple([value if type(value) is Node else _as_node(value, values) for value in values])
        inferred = self.infer(*operands, **params)
        is_several = type(inferred) is list
        node = Node(self, operands, params, *(((), np.dtype(object)) if is_several else inferred))
        if VARYING and node.trace is None and holds_varying(params):
            node.trace = SIZED
        if not is_several:
            return node
        return tuple(Node(pick, (node,), {"index": index}, *one) for index, one in enumerate(inferred))

    def _track(
        self,
        value: Any,
        flags: int,
        marks: frozenset[object],
        operands: tuple[Value, ...],
        values: tuple[Value, ...],
        params: dict[str, Any],
    ) -> Any:
        if self.pullback is None:
            flags, marks = flags & ~LIVE, NO_MARKS
        if type(value) is tuple:
            return results_of(Tracked(value, flags, marks, self.pullback, operands, values, params))
        return Tracked(value, flags, marks) if flags or marks else value


def _union(first: frozenset[object], second: frozenset[object]) -> frozenset[object]:
    return first | second if first and first is not second else second


def _held(result: Any) -> Any:
    if type(result) is tuple:
        return tuple(map(hold, result))
    return result if result.size < LARGE else hold(result)


_ELEMENTWISE, _REDUCTION = Kind.ELEMENTWISE, Kind.REDUCTION

pick = Primitive("pick", Kind.EXTERNAL, lambda results, index: results[index])


def results_of(entry: Tracked) -> tuple[Value, ...]:
    """The separate results of a tape entry that has several."""
    if entry.flags & LIVE:
        return tuple([result_of(entry, index, entry.flags, NO_MARKS) for index in range(len(entry.value))])
    if entry.flags or entry.marks:
        return tuple(Tracked(value, entry.flags, entry.marks) for value in entry.value)
    return tuple(entry.value)


def result_of(entry: Tracked, index: int, flags: int, marks: frozenset[object]) -> Tracked:
    """One of those results, as an entry of its own."""
    return Tracked(entry.value[index], flags, marks, _to_whole, (entry,), (index,))


def _to_whole(result: Tracked, cotangent: Value, walk: Any) -> None:
    walk.send_part(result.operands[0], result.values[0], cotangent)


def _arity(signature: Any) -> int | None:
    """How many operands a function has, unless it has any number of them, or takes its params only by name."""
    code, annotations = signature.__code__, signature.__annotations__
    if code.co_flags & CO_VARARGS or code.co_kwonlyargcount:
        return None
    return sum(annotations[name] in (Value, Term) for name in code.co_varnames[: code.co_argcount])


class _Declaration(Protocol):
    @overload
    def __call__(self, infer: Callable[P, Inferred], /) -> Primitive[P, Value]: ...
    @overload
    def __call__(self, infer: Callable[P, list[Inferred]], /) -> Primitive[P, tuple[Value, ...]]: ...


def primitive(
    name: str, kind: Kind, kernel: Callable[..., Any], work: Callable[..., int] | None = None, *, grows: bool = False
) -> _Declaration:
    """Declare a primitive by its `infer`, whose parameters it takes. Those annotated as `Value` are its operands."""

    def declare(infer: Any, /) -> Any:
        return Primitive(name, kind, kernel, infer, work, grows=grows, arity=_arity(infer))

    return declare


def composite(formula: Callable[P, R]) -> Primitive[P, R]:
    """A formula that is one entry of the tape, for when its derivative is better stated than derived.

    Its operands are the parameters that are annotated as `Value` or `Term`.
    """
    return Primitive(formula.__name__, Kind.COMPOSITE, formula, arity=_arity(formula))


class _Caller(Protocol):
    def __call__(self, primitive: Primitive[P, R], /, *operands: P.args, **params: P.kwargs) -> R: ...


def passes_on(function: Callable[..., Any]) -> _Caller:
    """Have a checker match the other arguments of a function with the primitive that is its first."""
    return function


@primitive("size", Kind.STRUCTURED, lambda size, dtype: np.array(size, dtype)[()])
def size_of(size: float, dtype: NumpyDtype) -> Inferred:
    """A varying size, or a number that is computed from such, as a scalar."""
    return (), dtype


def _as_node(value: Value, beside: Sequence[Value]) -> Node:
    """An array as a leaf; a Python scalar takes the dtype of the last operand that has one."""
    if isinstance(value, (np.ndarray, np.generic)) and not isinstance(value, Varying):
        array = np.asarray(value)
    else:
        dtype = [other.dtype for other in beside if hasattr(other, "dtype")][-1]
        if isinstance(value, Varying):
            return size_of.node((), {"size": +value, "dtype": dtype})
        array = np.array(value, dtype)
    return Node(None, (), {}, array.shape, array.dtype, array)
