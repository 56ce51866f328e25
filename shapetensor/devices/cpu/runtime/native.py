"""From routines to machine code in memory. Each distinct one is compiled once, and then kept in the cache folder."""

import sys
import weakref
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple, Self

from ... import cache
from ...backend import DeviceError
from ...interrupts import uninterrupted
from ..kernels.frame import Routine
from ..target import Target
from .object_code import Generation, llvm, new_machine

_MOST_ROUTINES = 768


class _Owner:
    """What keeps an engine's code in memory."""


class Compiled(NamedTuple):
    """A routine's address, and what keeps its code in memory."""

    address: int
    owner: _Owner


_compiled: dict[tuple[Target, str], Compiled] = {}
# Engines are closed while compiling. llvmlite's finalizers would do it at any moment, and swallow a Ctrl-C.
_engines: dict[weakref.ref[_Owner], Any] = {}


class Compilation:
    """Machine code for the routines that are added, from memory, the folder or LLVM. The caller holds `RUNNING`."""

    def __init__(self, target: Target, threads: int = 1) -> None:
        self._target, self._generation, self._place = target, Generation(target, threads), cache.folder()
        self._texts: dict[str, Compiled | None] = {}
        self._keys: dict[str, bytes] = {}
        self._fetched: dict[bytes, cache.Entry] = {}

    def __enter__(self) -> Self:
        # LLVM's thread needs the GIL between its calls, and would wait 5 ms for it each time.
        self._interval = sys.getswitchinterval()
        sys.setswitchinterval(min(self._interval, 2e-4))
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        sys.setswitchinterval(self._interval)
        if kind:
            uninterrupted(partial(self._generation.finish, is_wanted=False))

    def add(self, routines: Iterable[Routine]) -> None:
        """Those that they call are added too."""
        for routine in routines:
            if (text := routine.text) not in self._texts:
                self._texts[text] = _compiled.get((self._target, text))
                if not (self._texts[text] or self._is_in_folder(routine)):
                    self._generation.add(routine)
            self.add(word for word in routine.words if isinstance(word, Routine))

    def finish(self) -> dict[str, Compiled]:
        """Each routine's code, by its text."""
        found = {text: compiled for text, compiled in self._texts.items() if compiled}
        if len(found) < len(self._texts):
            found |= uninterrupted(_loaded, self._objects(), self._target)
        for text, compiled in found.items():  # the most recent come last
            _compiled.pop((self._target, text), None)
            _compiled[self._target, text] = compiled
        while len(_compiled) > _MOST_ROUTINES:
            del _compiled[next(iter(_compiled))]
        return found

    def _is_in_folder(self, routine: Routine) -> bool:
        if self._place is None:
            return False
        key = self._keys[routine.text] = cache.key_of(repr(self._target), *sorted(routine.declarations), routine.text)
        if key not in self._fetched and (entry := cache.fetch(self._place, key)):
            self._fetched = dict.fromkeys(entry.keys, entry) | self._fetched
        return key in self._fetched

    def _objects(self) -> Iterator[tuple[dict[str, int], bytes]]:
        """Pieces of object code, each with the numbers in it of some of the texts."""
        texts = {key: text for text, key in self._keys.items()}
        for entry in {id(entry): entry for entry in self._fetched.values()}.values():
            yield {texts[key]: number for number, key in enumerate(entry.keys) if key in texts}, entry.payload
        for batch, code in self._generation.finish():
            if self._place:
                cache.store(self._place, cache.Entry([self._keys[routine.text] for routine in batch], code))
            yield {routine.text: number for number, routine in enumerate(batch)}, code


def _loaded(objects: Iterable[tuple[dict[str, int], bytes]], target: Target) -> dict[str, Compiled]:
    """Give each piece of object code to an engine that holds nothing else."""
    binding, found = llvm(), {}
    try:
        binding.check_jit_execution()
    except OSError as error:
        raise DeviceError(
            "this system denies the process executable memory, which compiled code needs: allow it, as with "
            "SELinux's execmem, systemd's MemoryDenyWriteExecute=no or Apple's allow-unsigned-executable-memory"
        ) from error
    for unused in [owner for owner in _engines if owner() is None]:
        _engines.pop(unused).close()
    for numbers, code in objects:
        with binding.parse_assembly("") as empty:
            empty.triple = target.triple
            engine, owner = binding.create_mcjit_compiler(empty, new_machine(target)), _Owner()
            engine.remove_module(empty)
        _engines[weakref.ref(owner)] = engine
        engine.add_object_file(binding.ObjectFileRef.from_data(code))
        engine.finalize_object()
        for text, number in numbers.items():
            found[text] = Compiled(engine.get_function_address(f"routine{number}"), owner)
    return found


def compile_routines(routines: Iterable[Routine], target: Target) -> dict[str, Compiled]:
    """Machine code for a few routines, by their texts."""
    (compilation := Compilation(target)).add(routines)
    return compilation.finish()
