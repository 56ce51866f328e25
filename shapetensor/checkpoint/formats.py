"""Reading and writing safetensors, npz and npy files."""

import io
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from math import prod
from pathlib import Path
from typing import TypeAlias

import numpy as np

from ..dtypes import bf16, c128
from ..primitives.values import Array, NumpyDtype
from ..system import command_line
from .contents import CheckpointError, Unread, Unreadable

METADATA = "__metadata__"  # safetensors reserves this key, and our npz files use it likewise
_OURS = "shapetensor"
_SAFETENSORS_DTYPES = {"BOOL", "BF16", "F16", "F32", "F64", "C64", *(f"{s}{n}" for s in "IU" for n in (8, 16, 32, 64))}

Stored: TypeAlias = tuple[dict[str, Array | Unread | Unreadable], str | None]


@dataclass(frozen=True)
class Format:
    """A kind of file, with the dtypes that it cannot hold. What `read` leaves open, it puts on the stack."""

    read: Callable[[Path, ExitStack], Stored]
    write: Callable[[Path, dict[str, Array], str], None]
    lacking: tuple[NumpyDtype, ...]


def _read_safetensors(path: Path, opened: ExitStack) -> Stored:
    from safetensors import SafetensorError, safe_open

    @contextmanager
    def reading() -> Iterator[None]:
        try:
            yield
        except SafetensorError as error:
            raise CheckpointError(f"it is truncated or damaged ({error})") from error

    def entry(key: str) -> Unread | Unreadable:
        if (dtype := (header := file.get_slice(key)).get_dtype()) not in _SAFETENSORS_DTYPES:
            return Unreadable(f"has the dtype {dtype}")
        return Unread(prod(header.get_shape()), reading()(partial(file.get_tensor, key)))

    with reading():  # A mapped file would be a second copy in memory.
        file = opened.enter_context(safe_open(path, framework="np", backend="pread"))
        return {key: entry(key) for key in sorted(file.offset_keys())}, (file.metadata() or {}).get(_OURS)


def _write_safetensors(path: Path, arrays: dict[str, Array], metadata: str) -> None:
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    try:
        save_file(arrays, path, {_OURS: metadata})
    except SafetensorError as error:
        raise OSError(f"cannot write {path.name}: {error}") from error


def _parse_npy(data: bytes) -> Array | Unreadable:
    """An array from bytes that are really there, so that no header can have memory allocated."""
    from tokenize import TokenError

    file = io.BytesIO(data)
    try:
        major, _ = np.lib.format.read_magic(file)
        read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
        shape, fortran, dtype = read_header(file)
        if dtype.hasobject:
            return Unreadable("holds pickled Python objects, which could run code and are never loaded")
        claimed, held = prod(shape) * dtype.itemsize, len(data) - file.tell()
        if not 0 <= claimed <= held:
            raise ValueError(f"the header claims {claimed} bytes of data, and {held} follow")
        return np.ndarray(shape, dtype, data, file.tell(), order="F" if fortran else "C")
    except (ValueError, TypeError, SyntaxError, TokenError) as error:
        raise CheckpointError(f"it is truncated or damaged ({str(error).splitlines()[0]})") from error


def _read_npz(path: Path, _: ExitStack) -> Stored:
    import zipfile
    import zlib

    try:
        with zipfile.ZipFile(path) as archive:
            members = {name: archive.read(name) if name.endswith(".npy") else None for name in archive.namelist()}
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError, UnicodeDecodeError) as error:
        raise CheckpointError(f"it is truncated or damaged ({error})") from error
    if any(name.endswith("/data.pkl") for name in members):
        raise _pickle_error(path, "a PyTorch pickle")
    arrays: dict[str, Array | Unread | Unreadable] = {
        name.removesuffix(".npy"): Unreadable("is not an npy array") if data is None else _parse_npy(data)
        for name, data in members.items()
    }
    metadata = arrays.pop(METADATA, None)
    return arrays, None if metadata is None else str(metadata)


def _write_npz(path: Path, arrays: dict[str, Array], metadata: str) -> None:
    import zipfile

    # Not np.savez, whose keywords `file` and `allow_pickle` cannot be keys.
    with zipfile.ZipFile(path, "w") as archive:
        for key, array in {**arrays, METADATA: np.array(metadata)}.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def _write_npy(path: Path, arrays: dict[str, Array], metadata: str) -> None:
    (array,) = arrays.values()
    with path.open("wb") as file:
        np.save(file, array, allow_pickle=False)


_FORMATS = {
    ".safetensors": Format(_read_safetensors, _write_safetensors, (c128.numpy,)),
    ".npz": Format(_read_npz, _write_npz, (bf16.numpy,)),
    ".npy": Format(lambda path, _: ({path.stem: _parse_npy(path.read_bytes())}, None), _write_npy, (bf16.numpy,)),
}
NPY = _FORMATS[".npy"]

PYTORCH_SUFFIXES = (".bin", ".ckpt", ".pt", ".pth")
# Tied weights are cloned, since `save_file` refuses shared memory.
_CONVERSION = (
    'import sys, torch, safetensors.torch as s; w = torch.load(sys.argv[1], "cpu", weights_only=True); '
    's.save_file({k: v.contiguous().clone() for k, v in w.get("state_dict", w).items()}, sys.argv[2])'
)


def _pickle_error(path: Path, kind: str) -> CheckpointError:
    converted = path.with_suffix(".converted" * (path.suffix.lower() == ".safetensors") + ".safetensors")
    line = command_line(["python", "-c", _CONVERSION, str(path), str(converted)])
    return CheckpointError(
        f"it is {kind}, which could run code and is never loaded. Where PyTorch is installed, this converts "
        f"a state dict: {line}"
    )


def format_of(path: Path) -> Format:
    """The format that a file's name stands for."""
    if (found := _FORMATS.get(path.suffix.lower())) is None:
        raise CheckpointError(f"a checkpoint's name ends in .safetensors, .npz or .npy, unlike '{path}'")
    return found


def read(path: Path, opened: ExitStack) -> Stored:
    """The arrays and metadata of a file, which must be what its name says."""
    if path.suffix.lower() in (*PYTORCH_SUFFIXES, ".pkl"):
        raise _pickle_error(path, f"a {path.suffix} file, and so is a pickle")
    if not path.suffix:
        path.stat()  # so that a folder that is not there is reported as missing
    named = format_of(path)
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(b"\x93NUMPY"):
        suffix = ".npy"
    elif start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        suffix = ".npz"
    elif start[5:9] == b"\0\0\0{":
        suffix = ".safetensors"
    elif start.startswith((b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")) and start[2:8].strip(b"\0"):
        raise _pickle_error(path, "a pickle")
    else:
        raise CheckpointError(f"it is {_guess(start)}")
    if _FORMATS[suffix] is named:
        return named.read(path, opened)
    if b"/data.pkl" in start:
        raise _pickle_error(path, "a PyTorch pickle")
    raise CheckpointError(f"it is a {suffix} file: rename it")


def _guess(start: bytes) -> str:
    if start.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer: fetch the file itself with `git lfs pull`"
    if len(start) < 9:
        return f"truncated to {len(start)} bytes"
    return f"not a safetensors, npz or npy file: it starts with {start[:16]!r}"
