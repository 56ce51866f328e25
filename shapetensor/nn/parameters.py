"""Finding, making and changing the parameters and buffers of a model."""

from collections.abc import Iterable
from typing import Any, TypeVar

from ..devices.evaluation import settle
from ..dtypes import FLOATS, HALVES, Dtype, DtypeError, Float
from ..graph.tracer import CONTEXT
from ..primitives.elementwise import F32, cast
from ..primitives.layout import full
from ..primitives.quiet import QUIET
from ..primitives.values import Node, hold
from ..shapes.dims import ShapeError
from ..shapes.sizes import difference, show
from ..tensor import random
from ..tensor.containers import walk
from ..tensor.device import Cpu, Device
from ..tensor.random import generator
from ..tensor.state import Cell, Param, write
from ..tensor.tensor import JitError

Kind = TypeVar("Kind")


def cells_in(root: object, kind: type[Kind]) -> dict[str, Kind]:
    """The cells or modules of one kind in a container, each under its first path."""
    found: dict[int, tuple[str, Kind]] = {}
    for path, item in walk(root):
        if isinstance(item, kind):
            found.setdefault(id(item), (path, item))
    return dict(found.values())


def paired_cells(target: object, source: object) -> dict[str, tuple[Cell, Cell]]:
    """Each cell of the target, under its first path, with the source's there, if the two have one structure."""
    mine, theirs = ({path: item for path, item in walk(root) if isinstance(item, Cell)} for root in (target, source))
    if unmatched := sorted(mine.keys() ^ theirs.keys()):
        raise ValueError(f"cannot copy between models that differ: only one has {', '.join(unmatched)}")
    for path, cell in mine.items():
        other = theirs[path]
        if reason := difference(cell.shape, other.shape):
            raise ShapeError(f"cannot copy {show(other.shape)} to {path} of {show(cell.shape)}: {reason}")
        cell.device.require_same(f"copying {path}", other.device)
    return {path: (cell, theirs[path]) for path, cell in cells_in(target, Cell).items()}


def copy_cells(target: object, source: object) -> None:
    """Give the target's cells the values of the source's, each in its own dtype."""
    pairs = paired_cells(target, source).values()
    QUIET.copy().run(write, ((cell, cast(other.read(), cell.dtype.numpy)) for cell, other in pairs))


def move_cells(cells: Iterable[Cell], device: Device) -> None:
    """Put cells on a device, all of them or none."""
    moving = [cell for cell in cells if cell.device is not device]
    if not moving:
        return
    if CONTEXT.capture is not None:
        raise JitError("state cannot change device under jit: call to_device() before making the optimizer")
    values = []
    for cell in moving:
        value = cell.read()
        values.append(settle(device.place(hold(cell.device.download(value)) if type(value) is Node else value)))
    for cell in moving:
        cell.device = device
    write(zip(moving, values))


def convert_cells(cells: Iterable[Cell], dtype: type[Float], wide: Iterable[Cell]) -> None:
    """Give the cells that hold floats a dtype, all of them or none. The `wide` ones get at least `f32`."""
    if not isinstance(dtype, type) or getattr(dtype, "numpy", None) not in FLOATS:
        raise DtypeError(f"a module's dtype is a float such as st.bf16, not {dtype!r}")
    kept = set(map(id, wide)) if dtype.numpy in HALVES else set()
    wanted = ((cell, F32 if id(cell) in kept else dtype.numpy) for cell in cells if cell.dtype.numpy in FLOATS)
    changing = [(cell, new) for cell, new in wanted if cell.dtype.numpy != new]
    if changing and CONTEXT.capture is not None:
        raise JitError("state cannot change dtype under jit: call to_dtype() before making the optimizer")
    write([(cell, settle(QUIET.copy().run(cast, cell.read(), new))) for cell, new in changing])


def new_parameter(shape: tuple[Any, ...], dtype: type[Dtype], number: float = 0) -> Param[Any, Any, Any]:
    """A parameter with one number everywhere."""
    tensor = Cpu().full(shape, number, dtype=dtype)
    if not issubclass(dtype, Float):
        raise DtypeError(f"a layer's dtype is a float, not {dtype}")
    return Param(tensor)


def fill(number: float, *cells: Cell | None) -> None:
    """Set every element of the cells that exist."""
    write((cell, full(cell.sizes, number, cell.dtype.numpy)) for cell in cells if cell is not None)


def fill_uniform(bound: float, *cells: Cell | None) -> None:
    """Draw every element of the cells that exist from [-bound, bound)."""
    for cell in cells:
        if cell is not None:
            draws = QUIET.copy().run(random.uniform, generator, cell.sizes, F32)
            cell._postpone(cast(draws * (2 * bound) - bound, cell.dtype.numpy))


def fill_by_fan_in(fan_in: int, *cells: Cell | None) -> None:
    """PyTorch's usual initialisation: uniform within 1 / sqrt(fan_in)."""
    fill_uniform(fan_in**-0.5 if fan_in else 0.0, *cells)


def fill_normal(cell: Cell) -> None:
    """Draw every element from the standard normal distribution."""
    cell._postpone(QUIET.copy().run(random.normal, generator, cell.sizes, cell.dtype.numpy))
