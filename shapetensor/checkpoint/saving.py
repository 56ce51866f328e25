"""`save`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from .. import dtypes, system
from ..devices.turns import EVERYTHING, RUNNING, wait_for
from ..graph.tracer import CONTEXT
from ..primitives.layout import compact
from ..tensor.state import Cell
from ..tensor.tensor import JitError, Tensor
from . import formats
from .contents import CheckpointError, Contents, encode
from .places import places_in


def save(obj: object, path: str | os.PathLike[str]) -> None:
    """Write a tensor, module or optimizer, or a dict of all that a run needs to resume, all or nothing.

    The name's ending chooses the format: `.safetensors`, `.npz`, or `.npy` for one tensor.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     st.save({"weight": dev.ones((2,)), "epoch": 3}, pathlib.Path(folder, "run.safetensors"))
    ...     st.load(pathlib.Path(folder, "run.safetensors"))
    {'weight': Tensor([1., 1.], shape=(2,), dtype=f32)}
    """
    if isinstance(obj, (str, os.PathLike)):
        raise TypeError("save takes the object first, and then the path")
    refuse_under_jit("save")
    path = Path(path)
    kind = formats.format_of(path)
    contents = gather(obj, path.stem)
    if kind is formats.NPY and (len(contents.arrays) != 1 or contents.values or contents.shared):
        raise CheckpointError(f"an npy file holds one tensor: save this as {path.stem}.safetensors")
    with replacing(path) as temporary:
        kind.write(temporary, *encode(contents, kind.lacking))


def refuse_under_jit(operation: str) -> None:
    """Raise if `jit` is tracing, since it would do the operation only once."""
    if CONTEXT.capture is not None:
        raise JitError(f"jit cannot {operation} a checkpoint: call {operation}() outside the jitted function")


def gather(obj: object, name: str) -> Contents:
    """The object's state of this moment. A lone tensor has no key of its own, and gets `name`."""
    contents = Contents()
    first_keys: dict[int, str] = {}
    with RUNNING:  # so that no other thread's step falls between two parameters
        wait_for(EVERYTHING)
        for key, place in places_in(obj).items():
            key, item = key or name, place.get()
            if key == formats.METADATA or "\0" in key:
                raise CheckpointError(f"a checkpoint cannot have the key {key!r}: rename it")
            if place.is_tally and not item.item():
                continue
            if not place.is_array:
                contents.values[key] = place.value()
            elif place.is_unstepped(contents.arrays) and not compact(item.numpy()).any():
                contents.version = 2
            elif isinstance(item, Cell) and first_keys.setdefault(id(item), key) != key:
                contents.shared[key] = first_keys[id(item)]
            else:
                array = item.numpy() if isinstance(item, Tensor) else np.asarray(item)
                if (native := array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")) not in _STORABLE:
                    raise TypeError(f"{key} has the dtype {array.dtype}, which a checkpoint cannot hold")
                contents.arrays[key] = array if array.dtype.isnative else array.astype(native)
    return contents


_STORABLE = dtypes.family(dtypes.Dtype)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write, which takes the place of `path` only once it is whole and on the disk."""
    from shutil import rmtree

    path = path.resolve()  # a symbolic link stays one
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.parent / f".saving-{os.urandom(6).hex()}" / path.name
    temporary.parent.mkdir(system.STAGING_MODE)
    try:
        temporary.touch()
        mode = (path if path.exists() else temporary).stat().st_mode
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.chmod(mode)
        system.replace(temporary, path)
    finally:
        rmtree(temporary.parent, ignore_errors=True)
