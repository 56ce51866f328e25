"""The calls that get an overload, for the rules that relate several tensors or take a written shape or an index.

The rules give the results. A case states one only to leave it open, to mark a mistake, or to pass on a whole shape.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import combinations, permutations, product
from typing import Any

from cases import BEYOND, NUMBER, RANKS, Case, Choice, axis_choice, dims, holding, of_one_tensor
from spelling import dims_of, literal, shape_text, tuple_of

from shapetensor.mypy_plugin.declared import TENSOR_ROLES, parameters_of
from shapetensor.shapes.rules import (
    arrangements,
    einsum,
    elementwise,
    fft,
    indexing,
    joins,
    layers,
    layout,
    linalg,
    losses,
    products,
    reductions,
    searches,
    sequences,
    spatial,
)
from shapetensor.shapes.sizes import MAX_RANK
from shapetensor.shapes.symbols import UNKNOWN
from shapetensor.tensor.declaration import Operation

Cases = Callable[[Operation], Iterator[Case]]


def related(*rows: str, **samples: Any) -> Cases:
    """A case for each row of the tensors' patterns, as in `A0 A1, A1`."""

    def cases(operation: Operation) -> Iterator[Case]:
        names = [one.name for one in parameters_of(operation) if one.role in TENSOR_ROLES]
        return (Case(dict(zip(names, map(str.strip, row.split(",")))), samples=samples) for row in rows)

    return cases


def _either_way(rows: Iterable[str]) -> list[str]:
    return [both for row in rows for both in (row, ", ".join(row.split(", ")[::-1]))]


def _broadcast(operation: Operation) -> Iterator[Case]:
    rows = [f"S, {NUMBER}", *[f"{NUMBER}, S"] * (operation.exposure == "function")]
    # Between two tensors, the left one's method is the one that runs.
    if not operation.name.startswith("__r") or operation.name == "__rshift__":
        suffixes = (" ".join(dims(rank)) for rank in range(1, MAX_RANK))
        rows += ["S, S", *_either_way(["S, ", *(f"*Bs {suffix}, {suffix}" for suffix in suffixes)])]
        rows += _either_way(f"{pattern}, ?" for pattern in holding("One"))
    return related(*rows)(operation)


def _sizes(rank: int) -> list[Choice]:
    """Sizes that are written as values, and keep their names."""
    return [Choice(f"N{at} | type[N{at}] | int", dims_of(f"N{at}")) for at in range(rank)]


def _written(operation: Operation) -> Iterator[Case]:
    for sizes in map(_sizes, range(MAX_RANK + 1)):
        shape = tuple(size.values[0] for size in sizes)
        choice = Choice(tuple_of([size.text for size in sizes]), (shape,))
        yield Case({"shape": choice}, samples={"x": shape, "data": shape, "axis": None})
    yield Case({"shape": Choice("TypeForm[S2]")}, "S2")
    yield Case({"shape": Choice("Sequence[Any]" + " | None" * (operation.name == "tensor"), (None,))}, "?")


def _full(operation: Operation) -> Iterator[Case]:
    return (case.with_given(value=value) for case in _written(operation) for value in (NUMBER, ""))


def _from_data(operation: Operation) -> Iterator[Case]:
    yield from (case.with_given(data=Choice("Plain")) for case in _written(operation))
    yield Case({"data": Choice("AnyTensor | Sequence[Any]")})


def _sized(operation: Operation) -> Iterator[Case]:
    case = Case({"n": _sizes(1)[0]})
    yield from [case.with_given(x="*Bs")] * (operation.exposure != "constructor")
    yield case


def _counted(_: Operation) -> Iterator[Case]:
    yield Case({"n": _sizes(1)[0], "stop": None, "step": None})
    yield Case({}, "Any")


def _ambiguous(rank: int) -> list[tuple[str, str]]:
    """The shapes with repeated dims that can be reduced to a target in two ways, with that target."""
    found = set()
    for count in range(1, rank):
        for one, other in combinations(combinations(range(rank), count), 2):
            shape = dims(rank)
            for first, second in zip(one, other):
                kept, merged = sorted((shape[first], shape[second]))
                shape = [kept if dim == merged else dim for dim in shape]
            found.add((" ".join(shape), " ".join(shape[at] for at in one)))
    return sorted(found)


def _reduce_to(operation: Operation) -> Iterator[Case]:
    plain = {one.name: None for one in parameters_of(operation) if one.role == "map"}

    def case(shape: str, target: str, gives: str | None = None) -> Case:
        return Case(
            {"x": shape, "shape": Choice(f"TypeForm[{shape_text(target)}]", (dims_of(target),)), **plain}, gives
        )

    yield case("S", "")
    # `Any` would count as a repeated dim, and `int` would match the target's constants.
    yield from (case(pattern, "S2", "S2") for pattern in (*holding("int"), BEYOND))
    for shape in map(dims, RANKS[1:]):
        yield from (case(*pair, "AmbiguousAxes") for pair in _ambiguous(len(shape)))
        yield from (case(" ".join(shape), kept) for kept in _selections(shape))
    yield Case({"shape": Choice("tuple[Any, ...]")})
    if plain:
        yield Case({"shape": Choice("TypeForm[S2]"), "f": Choice("")}, "S2")


def _selections(shape: list[str]) -> list[str]:
    """Each choice of some axes, in their order. The last is all of them."""
    return [" ".join(kept) for count in range(1, len(shape) + 1) for kept in combinations(shape, count)]


def _broadcast_like(operation: Operation) -> Iterator[Case]:
    yield from (Case({"x": shape, "other": "S2"}, "S2") for shape in ("", *holding("One")))
    exact = (f"{kept}, {' '.join(shape)}" for shape in map(dims, RANKS[2:]) for kept in _selections(shape)[:-1])
    guards = (f"?, {shape}" for shape in holding("Unknown"))
    yield from related(*guards, "S2, S2", *exact, "*Bs, *Bs A0", "A0, *Bs A0", f"?, {BEYOND}", axis=None)(operation)


def _permute(operation: Operation) -> Iterator[Case]:
    for shape in map(dims, RANKS):
        for order in permutations(range(len(shape))):
            positions = tuple_of([literal(at, at - len(shape)) for at in order])
            yield Case({"x": " ".join(shape), "axes": Choice(positions, (order,))})
        # An `Any` dim matches every name, so the overloads by name would pick the wrong order.
        for at in range(len(shape)):
            guard = " ".join("Unknown" if place == at else "Any" for place in range(len(shape)))
            yield Case({"x": guard, "axes": Choice(tuple_of(["int | type[Dim]"] * len(shape)), (order,))})
        for order in permutations(range(len(shape))) if shape else ():
            names = tuple_of([axis_choice(shape, [at]).text for at in order])
            yield Case({"x": " ".join(shape), "axes": Choice(names, (order,))})
        wrong = [tuple_of(["int"] * count) for count in RANKS if count != len(shape)]
        yield Case({"x": " ".join(["Any"] * len(shape)), "axes": Choice(" | ".join(wrong))}, "NoSuchAxis")
    yield Case({"axes": Choice("tuple[int, ...]")})
    yield Case({"x": BEYOND})


def _subscript(operation: Operation) -> Iterator[Case]:
    items = {"Whole": UNKNOWN, "slice": slice(UNKNOWN), "None": None}
    for count in (1, 2, 3):
        for kinds in product(items, repeat=count):
            taken, values = dims(count - kinds.count("None")), tuple(items[kind] for kind in kinds)
            written = tuple_of(list(kinds)) if count > 1 else kinds[0]
            yield Case({"x": " ".join([*taken, "*Bs"]), "index": Choice(written, (values,))})
            if count < 3:
                index = Choice(tuple_of(["EllipsisType", *kinds]), ((..., *values),))
                yield Case({"x": " ".join(["*Bs", *taken]), "index": index})
    for rank in RANKS[:-1]:
        many = [tuple_of(["Whole | slice"] * count) for count in RANKS[rank + 1 :]] + ["Whole | slice"] * (not rank)
        yield Case({"x": " ".join(["Any"] * rank), "index": Choice(" | ".join(many))}, "NoSuchAxis")
    yield Case()


def _joined(*rows: tuple[str, int]) -> Cases:
    cases = [Case({"tensors": shape, "axis": Choice(literal(axis), (axis,))}) for shape, axis in rows]
    return lambda operation: iter([*cases, Case({"tensors": "S"})])


def _systems(matrix: str) -> Cases:
    rows = [f"*Bs {matrix}, A0", f"*Bs {matrix}, A0 A2", f"*Bs {matrix}, *Bs A0 A2", f"{matrix}, *Bs A0 A2"]
    return related(*rows, *_either_way(["*Bs Any Any Any, Any Any Any", f"{BEYOND}, ?", "... One Any Any, ?"]))


def _convolution(axes: int) -> Cases:
    """With groups the weight does not tell the input's channels, so only ranks and the output's are kept."""
    return related(f"*Bs Any{' Any' * axes}, A0 Any{' Any' * axes}", stride=1, padding=0, dilation=1, output_padding=0)


def _pool(axes: int, **samples: Any) -> Cases:
    return related(f"*Bs A0{' Any' * axes}", **samples)


_LEADING = [" ".join(dims(rank)) for rank in RANKS[:-1]]


def _on_either_device(_: Operation) -> Iterator[Case]:
    return (Case({"n": _sizes(1)[0], "device": device}) for device in (None, "?"))


TABLE: dict[Callable[..., Any], Cases] = {
    elementwise.broadcast: _broadcast,
    elementwise.first_of_two: related("S, ?", other=()),
    elementwise.where: related(
        "S, S, S",
        f"S, S, {NUMBER}",
        f"S, {NUMBER}, S",
        *(f"?, {pair}" for pair in ("?, ?", f"?, {NUMBER}", f"{NUMBER}, ?", f"{NUMBER}, {NUMBER}")),
    ),
    products.matmul: related(
        *("*Bs A0, A0", "*Bs A0, A0 A1", "*Bs A0 A1, *Bs A1 A2", "A0, *Bs A0 A1", "A0 A1, *Bs A1 A2"),
        *("*Bs A3 A0 A1, A3 A1 A2", "A3 A0 A1, *Bs A3 A1 A2"),
        *_either_way(f"{shape}, ?" for shape in (*holding("One"), BEYOND)),
    ),
    einsum.dot: related("*Bs A0, A0", "*Bs A0, A0 A1", "?, *Bs Any Any Any"),
    einsum.outer: related("A0, A1"),
    **dict.fromkeys((layout.create, layout.realize, layout.reshape, layout.broadcast_to), _written),
    layout.fill: _full,
    layout.from_data: _from_data,
    layout.counted: _counted,
    **dict.fromkeys((layout.vector, layout.square_matrix, indexing.one_hot), _sized),
    layout.broadcast_like: _broadcast_like,
    layout.permute: _permute,
    **dict.fromkeys((reductions.reduce_to, reductions.reduce_nonempty_to), _reduce_to),
    reductions.scalar_loss: related(""),
    indexing.subscript: _subscript,
    indexing.select: related(*(f"{lead} A5 *Bs, {lead}" for lead in _LEADING), "*Bs A0, *Bs", f"{BEYOND}, ?"),
    indexing.gather: related(*(f"{lead} A5 *Bs, {lead} A4" for lead in _LEADING), "*Bs A0, *Bs A1", f"{BEYOND}, ?"),
    joins.concat: _joined(("Any *Bs", 0), ("*Bs Any", -1)),
    joins.stack: _joined(("*Bs", 0), ("*Bs", -1)),
    joins.split: partial(of_one_tensor, sections=2),
    arrangements.repeat: partial(of_one_tensor, repeats=UNKNOWN),
    **dict.fromkeys((linalg.solve, linalg.cho_solve), _systems("A0 A0")),
    linalg.cross: related("S, S", "?, ?", axis=-1),
    **dict.fromkeys((einsum.tensordot, arrangements.meshgrid), lambda _: iter([Case(gives="?")])),
    searches.bincount: lambda _: (Case({"weights": weights}, "?") for weights in (None, "?")),
    searches.searchsorted: related("Any, S", f"Any, {NUMBER}", "*Bs Any, *Bs A0", "?, ?"),
    searches.interp: related("S, A0, A0", f"{NUMBER}, A0, A0", left=None, right=None),
    **dict.fromkeys((fft.frequencies, fft.half_frequencies), _on_either_device),
    linalg.least_squares: _systems("A0 A1"),
    **dict.fromkeys((losses.pointwise, losses.binary, losses.weighted, losses.distributions), related("S, S")),
    losses.classes: related("*Bs A0, *Bs", "*Bs A0, *Bs A0"),
    sequences.attention: related(
        "*Bs A0 A1, *Bs A2 A1, *Bs A2 A3",
        *(f"*Bs A0 A1, {lead} A2 A1, {lead} A2 A3" for lead in ("", "One")),
        *(f"*Bs A4 A5 A0 A1, {lead} A2 A1, {lead} A2 A3" for lead in ("One Any", "Any One")),
        "*Bs A4 A0 A1, A4 A2 A1, A4 A2 A3",
        "*Bs A4 A0 A1, *Bs A5 A2 A1, *Bs A5 A2 A3",
        f"{BEYOND}, ?, ?",
    ),
    sequences.rotary: related("*Bs A0 A1", positions=None, offset=(), rotary_dim=None, frequencies=None),
    losses.ctc: related("*Bs A0 A1, *Bs A2", blank=0),
    layers.similarity: related("?, ?"),
    layers.trailing_norm_by: related("*Bs A0", normalized_shape=UNKNOWN),
    layers.channel_norm_by: related("A0 A1 *Bs", num_groups=1, running_mean=None, running_var=None),
    **{rule: _pool(axes, kernel_size=2, stride=None, padding=0, dilation=1) for axes, rule in spatial.POOLS.items()},
    **{rule: _pool(axes, output_size=UNKNOWN) for axes, rule in spatial.ADAPTIVE_POOLS.items()},
    spatial.pixel_shuffle: related("*Bs Any Any Any", upscale_factor=2),
    spatial.pixel_unshuffle: related("*Bs Any Any Any", downscale_factor=2),
    spatial.grid_sample: related(
        "A0 A1 Any, A0 A2 Any", "A0 A1 Any Any, A0 A2 A3 Any", "A0 A1 Any Any Any, A0 A2 A3 A4 Any"
    ),
    spatial.affine_grid: related("A0 Any Any"),
    **{
        rule: _convolution(axes)
        for axes, rule in (*spatial.CONVOLUTIONS.items(), *spatial.TRANSPOSED_CONVOLUTIONS.items())
    },
}
