"""LLVM's part: from the text of routines to object code, on several cores where there is much."""

import ctypes
import threading
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from ....system import native_functions
from ..kernels.frame import Routine
from ..target import Target

# LLVM would otherwise split 512-bit vectors in two on some processors.
_ATTRIBUTES = 'attributes #0 = { nounwind "prefer-vector-width"="512" "min-legal-vector-width"="512" }'
_LEAST_BATCH = 10_000  # characters, which take LLVM four times as long as starting on a module does
_MOST_GENERATORS = 8

_idle_machines = defaultdict[Target, list[Any]](list)


@cache
def llvm() -> Any:
    """llvmlite's binding, ready for every target."""
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    for name, address in native_functions().items():
        binding.add_symbol(name, address)
    return binding


def new_machine(target: Target) -> Any:
    """LLVM's description of a target."""
    return llvm().Target.from_triple(target.triple).create_target_machine(target.processor, target.features, jit=True)


@contextmanager
def _generator(target: Target) -> Iterator[Any]:
    """A machine that no other thread is using. Each is kept, since its first code has it make a megabyte of tables."""
    try:
        machine = _idle_machines[target].pop()
    except IndexError:
        machine = new_machine(target)
    yield machine
    _idle_machines[target].append(machine)


@cache
def _passes() -> Any:
    """The loops arrive vectorised and hoisted, so the optimiser has only to put variables in registers."""
    passes = llvm().create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_dead_code_elimination_pass()
    return passes


@contextmanager
def _module(routines: Sequence[Routine], target: Target, machine: Any) -> Iterator[Any]:
    """A module that defines `routine0`, `routine1`, ..."""
    binding = llvm()
    declarations = sorted({line for routine in routines for line in routine.declarations})
    definitions = (f"define void @routine{number}{routine.text}" for number, routine in enumerate(routines))
    text = "\n".join([*declarations, *definitions, _ATTRIBUTES])
    # A context of its own, since LLVM frees types and constants only with their context.
    with binding.create_context() as context, binding.parse_assembly(text, context) as module:
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        _passes().run(module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))
        yield module


def assembly(routines: Sequence[Routine], target: Target) -> str:
    """The routines in the target's assembly language; it need not be the host's."""
    with _generator(target) as machine, _module(routines, target, machine) as module:
        module.verify()
        return str(machine.emit_assembly(module))


@cache
def _unlocked_emitter() -> Any:
    """What `emit_object` calls, without llvmlite's one lock: LLVM needs none between contexts and machines."""
    library = llvm().ffi.lib
    locked = library.LLVMPY_TargetMachineEmitToMemory
    return ctypes.CFUNCTYPE(locked.restype, *locked.argtypes)(("LLVMPY_TargetMachineEmitToMemory", library))


def _object_code(routines: Sequence[Routine], target: Target, machine: Any) -> bytes:
    ffi = llvm().ffi
    with _module(routines, target, machine) as module, ffi.OutputString() as error:
        if not (buffer := _unlocked_emitter()(machine, module, True, error)):
            raise RuntimeError(str(error))
    code = ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
    return code


class Generation:
    """Makes object code on other cores while the caller is still writing routines, and then with its help."""

    def __init__(self, target: Target, threads: int) -> None:
        self._target, self._threads = target, min(threads, _MOST_GENERATORS)
        self._waiting, self._left, self._lock = deque[Routine](), 0, threading.Lock()
        self._helpers: list[threading.Thread] = []
        self._errors: list[BaseException] = []
        self._done: list[tuple[list[Routine], bytes]] = []

    def add(self, routine: Routine) -> None:
        with self._lock:
            self._waiting.append(routine)
            self._left += len(routine.text)
        self._helpers = [helper for helper in self._helpers if helper.is_alive()]
        if len(self._helpers) + 1 < min(self._threads, self._left // _LEAST_BATCH):
            with suppress(RuntimeError):  # no more threads can start, as while the interpreter exits
                (helper := threading.Thread(target=self._work, name="shapetensor compiler")).start()
                self._helpers.append(helper)

    def finish(self, *, is_wanted: bool = True) -> list[tuple[list[Routine], bytes]]:
        """The routines in batches, each with its object code."""
        if not is_wanted:
            with self._lock:
                self._waiting.clear()
        self._work()
        while self._helpers:
            self._helpers.pop().join()
        if self._errors and is_wanted:
            raise self._errors[0]
        return self._done

    def _batch(self) -> list[Routine]:
        """A share of what is left, so that batches get smaller, and the threads finish together."""
        with self._lock:
            share = self._left if self._threads == 1 else max(_LEAST_BATCH, self._left // (2 * self._threads))
            batch = []
            while self._waiting and (share > 0 or self._left < _LEAST_BATCH):
                batch.append(routine := self._waiting.popleft())
                share, self._left = share - len(routine.text), self._left - len(routine.text)
        return batch

    def _work(self) -> None:
        try:
            while not self._errors and (batch := self._batch()):
                with _generator(self._target) as machine:
                    self._done.append((batch, _object_code(batch, self._target, machine)))
        except BaseException as error:
            self._errors.append(error)
