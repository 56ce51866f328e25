"""The folder in which compiled code outlasts its process. Whatever is wrong with it only makes entries missing.

An entry is a file: a checksum, the number of its keys, the keys, and the payload. It has a name for each key.
"""

import os
import re
import stat
import sys
import time
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np

from ..system import changed_at, is_private

_MOST_BYTES = 1 << 29
_BLOCK = 4096  # what a name is taken to cost at the least
_DIGEST, _COUNT = sha256().digest_size, 4  # bytes
_OURS = re.compile(r"[0-9a-f]{64}\.compiled(\.[0-9a-f]{16})?")
_IMPORTED = time.time()


class Entry(NamedTuple):
    """A payload, and all the keys that lead to it."""

    keys: list[bytes]
    payload: bytes


def folder() -> Path | None:
    """Where entries are, unless the cache is off or another user could have put them there."""
    if (named := os.environ.get("SHAPETENSOR_CACHE")) is None:
        from platformdirs import user_cache_dir

        with suppress(RuntimeError):  # a user without a home
            named = user_cache_dir("shapetensor", appauthor=False)
    if not named or not _installation():
        return None
    path = Path(os.path.expanduser(named))
    try:
        if not path.is_dir():
            path.mkdir(0o700, parents=True, exist_ok=True)
        return path if is_private(path.stat()) else None
    except OSError:
        return None


def key_of(*parts: str) -> bytes:
    """The key of what this installation makes of these texts."""
    digest = sha256(_installation())
    for part in parts:
        digest.update(sha256(part.encode()).digest())
    return digest.digest()


def fetch(place: Path, key: bytes) -> Entry | None:
    """What was stored under a key, if it is whole."""
    path = _path(place, key)
    try:
        if not stat.S_ISREG(path.lstat().st_mode):
            return None
        with path.open("rb") as file:
            # Whoever can write to a folder above this one could have swapped it since it was checked.
            if not is_private(status := os.fstat(file.fileno())) or status.st_size > _MOST_BYTES:
                return None
            checksum, body = file.read(_DIGEST), file.read()
    except OSError:
        return None
    if checksum != sha256(body).digest():
        return None
    end = _COUNT + _DIGEST * int.from_bytes(body[:_COUNT])
    keys = [body[start : start + _DIGEST] for start in range(_COUNT, end, _DIGEST)]
    with suppress(OSError):
        os.utime(path)  # the longest unused go first
    return Entry(keys, body[end:]) if key in keys else None


def store(place: Path, entry: Entry) -> None:
    """Keep an entry, if that can be done. Other processes see all of it or nothing."""
    body = b"".join([len(entry.keys).to_bytes(_COUNT), *entry.keys, entry.payload])
    checksum, (first, *others) = sha256(body).digest(), (_path(place, key) for key in entry.keys)
    temporary = Path(f"{first}.{os.urandom(8).hex()}")
    # Counting the folder takes long. So it is done by lot, about once in each 64th of the limit that is written.
    if int.from_bytes(os.urandom(8)) % _MOST_BYTES < 64 * (len(body) + _BLOCK * len(entry.keys)):
        _trim(place)
    try:
        with suppress(OSError):
            with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, 0o644)) as file:
                file.write(checksum + body)
            temporary.replace(first)
            for other in others:
                other.unlink(missing_ok=True)
                other.hardlink_to(first)
    finally:
        with suppress(OSError):
            temporary.unlink()


def _path(place: Path, key: bytes) -> Path:
    return place / f"{key.hex()}.compiled"


def _trim(place: Path) -> None:
    """Delete the entries beyond the most recently used, which may fill three quarters of the limit."""
    found = []
    with suppress(OSError):
        for name in filter(_OURS.fullmatch, os.listdir(place)):
            with suppress(OSError):  # another process may be trimming too
                status = os.lstat(os.path.join(place, name))
                found.append((status.st_mtime_ns, name, _BLOCK + status.st_size // max(status.st_nlink, 1)))
    room = _MOST_BYTES * 3 // 4
    for _, name, size in sorted(found, reverse=True):
        if (room := room - size) < 0:
            with suppress(OSError):
                (place / name).unlink()


@cache
def _installation() -> bytes:
    """A digest of the code that compiles. It is empty if that is not on the disk, or not as it was imported."""
    import llvmlite.binding

    versions = sys.version, np.__version__, ml_dtypes.__version__, llvmlite.__version__
    digest, package = sha256(repr((versions, llvmlite.binding.llvm_version_info)).encode()), Path(__file__).parents[1]
    sources = sorted(
        os.path.join(top, name) for top, _, names in os.walk(package) for name in names if name[-3:] == ".py"
    )
    try:
        for source in sources:
            with open(source, "rb", buffering=0) as file:
                digest.update(sha256(file.read()).digest())
                if _IMPORTED < changed_at(os.fstat(file.fileno())) < time.time() + 1:
                    return b""
    except OSError:
        return b""
    return digest.digest() if sources else b""
