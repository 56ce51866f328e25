"""`load`."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypeAlias, overload

import numpy as np

from .. import dtypes
from ..devices.cpu.runtime.allocator import give_back
from ..dtypes import COMPLEXES, FLOATS, INTEGERS
from ..primitives.values import Array, NumpyDtype, Value, hold
from ..shapes.dims import Shape
from ..shapes.sizes import MAX_RANK
from ..tensor import dlpack
from ..tensor.device import Cpu
from ..tensor.state import Cell, StandIn, write
from ..tensor.tensor import Tensor
from . import formats
from .contents import CheckpointError, Unread, Unreadable, decode
from .places import Place, places_in
from .saving import refuse_under_jit
from .shards import entries_at

Source: TypeAlias = str | os.PathLike[str] | Mapping[str, object]

_DTYPES = dtypes.family(dtypes.Dtype)
_BLOCK = 1 << 16  # elements that are compared at a time, so that doing so takes no memory to speak of


@overload
def load(source: str | os.PathLike[str], *, ignore: Iterable[str] = ()) -> dict[str, Tensor[Any, Any]]: ...
@overload
def load(source: Source, *, into: object, ignore: Iterable[str] = ()) -> None: ...
def load(source: Source, *, into: object = None, ignore: Iterable[str] = ()) -> dict[str, Tensor[Any, Any]] | None:
    """Restore what `save` wrote `into` an object of the same structure, or else give the file's tensors by key.

    Nothing changes unless everything fits. Keys that match a pattern in `ignore`, such as `"head.*"`, are
    left out on both sides. The source may be a folder or a shard index as the Hugging Face hub has them, or a dict
    of tensors or arrays, for weights that need renaming.

    >>> weight = nn.Param(dev.zeros((2,)))
    >>> st.load({"weight": np.array([1.0, 2.0])}, into={"weight": weight})
    >>> weight.tolist()
    [1.0, 2.0]
    """
    refuse_under_jit("load")
    patterns = [ignore] if isinstance(ignore, str) else list(ignore)

    def without_ignored(entries: Mapping[str, Any]) -> dict[str, Any]:
        return {key: one for key, one in entries.items() if not any(fnmatchcase(key, rule) for rule in patterns)}

    try:
        with ExitStack() as opened:
            if isinstance(source, Mapping):
                entries = _copied(without_ignored(source))
            else:
                give_back()  # the readers do not survive running out of memory
                entries = without_ignored(entries_at(Path(source), lambda path: decode(*formats.read(path, opened))))
            places = {} if into is None else places_in(into)
            if len(places) == len(entries) == 1 and ("" in places or _is_npy(source)):
                entries = dict(zip(places, entries.values()))  # a lone array has no key to match
            _read_in(entries, places)
        if into is None:
            return _tensors(entries)
        _restore(entries, without_ignored(places))
        return None
    except CheckpointError as error:
        name = "these tensors" if isinstance(source, Mapping) else f"'{os.fspath(source)}'"
        raise CheckpointError(f"cannot load {name}: {error}") from error.__cause__


def _is_npy(source: Source) -> bool:
    return not isinstance(source, Mapping) and Path(source).suffix.lower() == ".npy"


def _read_in(entries: dict[str, Any], places: dict[str, Place]) -> None:
    """Turn each array into the very one that its cell will hold, if it fits. Tied cells get one, if theirs are equal.

    The largest come first, so that none is in memory in two forms beside all the others.
    """
    keys_of: dict[int, list[str]] = {}
    sizes = {key: entry.size if isinstance(entry, (np.ndarray, Unread)) else 0 for key, entry in entries.items()}
    for key in sorted(sizes, key=sizes.__getitem__, reverse=True):
        keys_of.setdefault(id(entries[key]), []).append(key)
    held: dict[int, Array] = {}
    for keys in keys_of.values():
        entry = entries[keys[0]]
        entry = _checked(entry.read() if isinstance(entry, Unread) else entry)
        for key in keys:
            entries[key] = entry
            if isinstance(entry, np.ndarray) and key in places and isinstance(cell := places[key].get(), Cell):
                with suppress(TypeError, ValueError):  # `_restore` meets it again, and reports it
                    entries[key] = _fitted(entry, cell.shape, cell.dtype.numpy)
                    if _everywhere(_same_bits, held.setdefault(id(cell), entries[key]), entries[key]):
                        entries[key] = held[id(cell)]


def _same_bits(first: Array, second: Array) -> bool:
    return first.tobytes() == second.tobytes()


def _everywhere(holds: Callable[[Array, Array], Any], first: Array, second: Array) -> bool:
    """Whether something that is true of equal arrays is true of all blocks of these."""
    starts = range(0, 0 if first is second else first.size, _BLOCK)
    return all(np.all(holds(*(one.reshape(-1)[at : at + _BLOCK] for one in (first, second)))) for at in starts)


def _copied(source: Mapping[str, Any]) -> dict[str, Any]:
    """The caller's arrays as ones that nobody can write."""

    def copied(item: Any) -> Any:
        if isinstance(item, Tensor):
            if type(item) is StandIn or not isinstance(item, Cell):
                item._refuse_if_taped("loading", "numpy()")
            return item.numpy()
        item = dlpack.imported(item)
        return np.asarray(item).copy() if hasattr(item, "__array__") else item

    return {key: copied(item) for key, item in source.items()}


def _checked(entry: Any) -> Any:
    """An array in the form that kernels take, if a tensor can hold it."""
    if not isinstance(entry, np.ndarray):
        return entry
    native = entry.dtype if entry.dtype.isnative else entry.dtype.newbyteorder("=")
    if native not in _DTYPES:
        return Unreadable(f"has the dtype {entry.dtype}")
    if entry.ndim > MAX_RANK:
        return Unreadable(f"has {entry.ndim} axes, and a tensor at most {MAX_RANK}")
    if native.kind == "b":
        return np.asarray(entry.view(np.uint8) != 0, order="C")  # kernels count on True being 1
    return np.require(entry, native, ("C", "A"))


def _unreadable(entries: dict[str, Any]) -> list[str]:
    return [f"{key} {entry.reason}" for key, entry in entries.items() if isinstance(entry, Unreadable)]


def _tensors(entries: dict[str, Any]) -> dict[str, Tensor[Any, Any]]:
    if problems := _unreadable(entries):
        raise CheckpointError("; ".join(problems))
    return {key: Tensor(hold(one), one.shape, Cpu()) for key, one in entries.items() if isinstance(one, np.ndarray)}


def _restore(entries: dict[str, Any], places: dict[str, Place]) -> None:
    problems = _unreadable(entries)
    cells: dict[int, tuple[str, Cell, Array]] = {}
    actions: list[Callable[[], None]] = []
    for key, place in places.items():
        if place.is_unstepped(entries) and _is_blank(entries.get(key), cell := place.get()):
            entries[key] = np.broadcast_to(cell.dtype.numpy.type(0), cell.sizes)  # which takes no memory
        if place.is_tally:
            entries.setdefault(key, np.zeros((), np.int64))
        if key not in entries or isinstance(entry := entries[key], Unreadable):
            continue
        item = place.get()
        if type(item) in (int, float) and isinstance(entry, np.ndarray) and not entry.ndim:
            entry = entry.item()  # `best = min(best, loss)` starts as a number and goes on as a tensor
        try:
            if place.is_array != isinstance(entry, np.ndarray):
                raise TypeError(f"it is a tensor only {'here' if place.is_array else 'in the file'}")
            if isinstance(item, Cell):
                array = _fitted(entry, item.shape, item.dtype.numpy)
                first, _, earlier = cells.setdefault(id(item), (key, item, array))
                if not _everywhere(_same_bits, earlier, array):
                    raise ValueError(f"it is tied to {first} here, and differs from it in the file")
            else:
                actions.append(place.replacing(_like(item, entry)) if place.is_array else place.prepare(entry))
        except (KeyError, TypeError, ValueError) as error:
            problems.append(f"{key or 'the tensor'}: {error}")

    given = {id(places[key].get()) for key in places.keys() & entries.keys() if isinstance(places[key].get(), Cell)}
    missing = [key for key, place in places.items() if key not in entries and id(place.get()) not in given]
    # PyTorch's batch norm counts its batches, which nothing reads.
    extra = [key for key in entries if key not in places and key.rpartition(".")[2] != "num_batches_tracked"]
    lists = [f"{label} keys: {', '.join(keys)}" for label, keys in (("missing", missing), ("extra", extra)) if keys]
    if lists or problems:
        raise CheckpointError("; ".join(lists + problems))

    changes: list[tuple[Cell, Value]] = [(cell, hold(array)) for _, cell, array in cells.values()]
    write(changes)
    for action in actions:
        action()


def _is_blank(entry: Any, cell: Cell) -> bool:
    """Whether an optimizer's state is left out, or is the zeros that version 1 has in its place."""
    return entry is None or (isinstance(entry, np.ndarray) and entry.shape == cell.shape and not entry.any())


def _like(item: Any, entry: Array) -> Any:
    """The stored array as the kind of thing that it replaces."""
    if isinstance(item, Tensor):
        value = item.device.place(hold(_fitted(entry, item.shape, item.dtype.numpy)))
        return Tensor(value, item.shape, item.device)
    old = np.asarray(item)
    array = _fitted(entry, old.shape, old.dtype).copy()
    return array if isinstance(item, np.ndarray) else type(item)(array[()])


def _fitted(array: Array, shape: Shape, dtype: NumpyDtype) -> Array:
    """The array in a dtype of its family. It may be rounded, but no element may overflow."""
    if array.shape != shape:
        raise ValueError(f"its shape is {array.shape} in the file, and {tuple(map(int, shape))} here")
    if array.dtype == dtype:
        return array
    stored, wanted = dtypes.from_numpy(array.dtype), dtypes.from_numpy(dtype.newbyteorder("="))
    if not any(stored.numpy in family and wanted.numpy in family for family in (FLOATS, COMPLEXES, INTEGERS)):
        raise TypeError(f"its dtype is {stored} in the file, and {wanted} here")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        survives = np.equal if wanted.numpy in INTEGERS else lambda new, old: np.isfinite(new) == np.isfinite(old)
        is_wider = wanted.numpy not in INTEGERS and dtype.itemsize > array.itemsize
        if not is_wider and not _everywhere(survives, converted, array):
            raise ValueError(f"its {stored} values overflow {wanted}")
    return converted
