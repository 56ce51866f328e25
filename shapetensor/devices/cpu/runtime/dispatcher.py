"""The native loop that runs a program's steps, and shares their chunks among threads.

Each thread has a run of chunks of its own, so that it meets the same data step after step, and takes from the
others' runs when it is done. Chunks are claimed from counters: the caller finishes alone if no worker comes,
and a result never depends on who computed it. The workers help one caller at a time, and as many of them stand
aside as there are further callers.
"""

import ctypes
from functools import cache
from typing import Any, NamedTuple

from ...llvm import memory
from ...llvm.code import BOOL, I32, I64, POINTER, Integer, Register, Variable
from ...table import ARENA, FAILED
from ..kernels.frame import CpuFrame, Routine
from ..target import Target, host
from .native import compile_routines

# Words of the block that the threads share. What one thread writes and another polls has its own cache lines.
THREADS, SCRATCH = range(2)
# The addresses of functions of CPython's.
FUNCTIONS = {
    (_ACQUIRE := 3): "PyThread_acquire_lock",
    (_RELEASE := 4): "PyThread_release_lock",
    (_LEAVE_PYTHON := 5): "PyEval_SaveThread",
    (_ENTER_PYTHON := 6): "PyEval_RestoreThread",
    (_THREAD_STATE := 7): "PyGILState_GetThisThreadState",
    (_CALL := 8): "PyObject_CallFunction",
    (_DROP := 9): "Py_DecRef",
}
_GENERATION, _KERNEL, _ARGUMENTS, _TABLE, _HELPING = range(16, 21)
_CALLERS, _TAKEN = range(24, 26)
_DONE = 32
# Each thread's words: its counter, whether it is parked, and the lock on which it then waits. The lock is
# CPython's, whose functions work without the GIL.
_COUNTER, PARKED, ALARM = range(48, 51)
WORDS_PER_THREAD = 16
MOST_THREADS = 256
SHARED_WORDS = _COUNTER + WORDS_PER_THREAD * MOST_THREADS

# Words of a program, after which come two for each step: the addresses of its routine and of its arguments.
PROGRAM_SHARED, PROGRAM_STEPS = range(2)

# The word of the threads' scratch memory that says how much each has. So one address says all, and can be replaced.
SCRATCH_SIZE = 1

# A band's arguments, after which come two for each kernel: its address and its arguments. Its kernels get a table
# of their own, in scratch memory, whose first slot is for the private buffers. For each other slot there is a slot
# of the program's table, and for each slice a row of byte offsets from those. One call runs so many slices.
BAND_TABLE, BAND_PRIVATE, BAND_SLOTS, BAND_SOURCES, BAND_OFFSETS, BAND_SLICES, BAND_KERNELS = range(7)

_SPINS_BEFORE_PARKING = 20_000  # about half a millisecond, which spans the Python between two steps
_SPINS_BEFORE_SLEEPING = 8_000


class Dispatcher(NamedTuple):
    """`run(program, (table, scratch, *arrays))` puts the arrays' addresses in the table, from the arena's on, and runs
    the steps.
    `work(shared, thread)` helps for ever, and parks while it is idle.

    The others are addresses of kernels. `band` runs one slice of a band. The arguments of `share`, which runs all
    the chunks of another, are `(shared, kernel, arguments, chunks)`. Those of `python` are `(shared, function)`:
    it calls that with the table's address, and an exception ends the program, which raises it.
    """

    run: Any
    work: Any
    band: int
    share: int
    python: int
    owner: object


@cache
def dispatcher() -> Dispatcher:
    written = routines(host())
    compiled = compile_routines(written, host())
    run, work, band, share, python = (compiled[routine.text].address for routine in written)
    return Dispatcher(
        ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.py_object)(run),  # it releases the GIL itself
        ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(work),
        band,
        share,
        python,
        compiled,
    )


def routines(target: Target) -> list[Routine]:
    return [
        write(_Writer(target)) for write in (_Writer.run, _Writer.work, _Writer.band, _Writer.share, _Writer.python)
    ]


class _Writer:
    def __init__(self, target: Target) -> None:
        self.frame = CpuFrame(target, specialize=True)
        self.code = self.frame.code
        self.shared = self.frame.arguments

    def pointer_at(self, base: Register, word: Integer) -> Register:
        return self.frame.word(base, word).cast("inttoptr", POINTER)

    def read(self, word: Integer) -> Register:
        """A load that only acquires could, on Arm, pass the `exchange` before it."""
        return self.code.emit(f"load atomic i64, {memory.advance(self.shared, I64, word)} seq_cst, align 8", I64)

    def publish(self, word: Integer, value: Integer) -> None:
        place = memory.advance(self.shared, I64, word)
        self.code.line(f"store atomic {self.code.integer(value)}, {place} release, align 8")

    def add(self, word: Integer, amount: Integer) -> Register:
        place = memory.advance(self.shared, I64, word)
        return self.code.emit(f"atomicrmw add {place}, {self.code.integer(amount)} acq_rel", I64)

    def exchange(self, word: Integer, value: Integer) -> Register:
        """Publish a value before anything else is read."""
        place = memory.advance(self.shared, I64, word)
        return self.code.emit(f"atomicrmw xchg {place}, {self.code.integer(value)} seq_cst", I64)

    def leave_python(self) -> None:
        self.code.emit(f"call ptr {self.pointer_at(self.shared, _LEAVE_PYTHON).name}()", POINTER)

    def enter_python(self) -> None:
        state = self.code.emit(f"call ptr {self.pointer_at(self.shared, _THREAD_STATE).name}()", POINTER)
        self.frame.call((self.pointer_at(self.shared, _ENTER_PYTHON), state))

    def fetch_anew(self) -> None:
        """Have an Arm core drop the instructions that it has fetched ahead."""
        self.code.call("llvm.aarch64.isb", None, 1, self.code.constant(15, I32))

    def pause(self) -> None:
        if self.frame.target.is_arm:
            self.fetch_anew()  # its `yield` takes no time
        else:
            self.code.call("llvm.x86.sse2.pause", None, 1)

    def scratch_of(self, thread: Integer) -> Register:
        """A worker's is emptied. The caller's was, and may have served chunks of this kernel since."""
        if isinstance(thread, int):
            return self.frame.parameter("scratch")
        start = self.read(SCRATCH).cast("inttoptr", POINTER)
        scratch = memory.advance(start, BOOL, self.frame.word(start, SCRATCH_SIZE) * thread)
        memory.store(scratch, I64, self.code.constant(-1))
        return scratch

    def drain(self, thread: Integer) -> Register:
        """Run chunks until none is left, and count them. A counter holds its run's end above its next chunk."""
        code, threads = self.code, self.read(_HELPING)
        finished, scratch = Variable(code.constant(0)), Variable(self.shared)
        with code.loop(0, threads) as turn, code.repeat() as leave:
            counter = _COUNTER + code.divide(turn + thread, threads)[1] * WORDS_PER_THREAD
            seen = self.read(counter)
            leave((seen & 0xFFFFFFFF) >= (seen >> 32))
            claim = self.add(counter, 1)
            leave((claim & 0xFFFFFFFF) >= (claim >> 32))
            # Only now is it certain that the kernel, and the scratch memory, stay until this thread is done.
            with code.when(finished.get().equals(0)):
                scratch.set(self.scratch_of(thread))
                if self.frame.target.is_arm:
                    self.fetch_anew()  # another core may just have written the kernel's code
            kernel, arguments, table = (self.pointer_at(self.shared, word) for word in (_KERNEL, _ARGUMENTS, _TABLE))
            self.frame.call((kernel, arguments), table, claim & 0xFFFFFFFF, scratch.get())
            finished.set(finished.get() + 1)
        return finished.get()

    def share(self) -> Routine:
        self.shared, kernel, arguments = (self.pointer_at(self.frame.arguments, word) for word in range(3))
        chunks, table = self.frame.word(self.frame.arguments, 3), self.frame.parameter("table")
        code, scratch, alone = self.code, self.frame.parameter("scratch"), Variable(self.code.constant(0))
        with code.repeat() as leave:  # until the workers are free, and there is something to share
            first, threads = alone.get(), self.read(THREADS) + 1 - self.read(_CALLERS)
            with code.when(first >= chunks):
                code.line("ret void")
                code.start(code.label())
            with code.when((threads > 1) & (first + 1 < chunks)):
                leave(self.exchange(_TAKEN, 1).equals(0))
            self.frame.call((kernel, arguments), table, first, scratch)
            alone.set(first + 1)
        chunks -= first
        for word, pointer in ((_KERNEL, kernel), (_ARGUMENTS, arguments), (_TABLE, table)):
            self.publish(word, pointer.cast("ptrtoint", I64))
        self.publish(_HELPING, threads)
        self.publish(_DONE, 0)
        with code.loop(0, threads) as thread:
            start, stop = (first + (chunks * (thread + edge) + threads - 1) // threads for edge in (0, 1))
            self.publish(_COUNTER + thread * WORDS_PER_THREAD, (stop << 32) | start)
        self.exchange(_GENERATION, self.read(_GENERATION) + 1)
        with code.loop(0, threads) as thread, code.when(self.read(PARKED + thread * WORDS_PER_THREAD).differs(0)):
            self.publish(PARKED + thread * WORDS_PER_THREAD, 0)
            alarm = self.pointer_at(self.shared, ALARM + thread * WORDS_PER_THREAD)
            self.frame.call((self.pointer_at(self.shared, _RELEASE), alarm))
        others, spins = chunks - self.drain(0), Variable(code.constant(0))
        with code.repeat() as leave:
            leave(self.read(_DONE).equals(others))
            self.pause()
            spins.set(spins.get() + 1)
            with code.when(spins.get() > _SPINS_BEFORE_SLEEPING):  # the worker may have lost its core: offer ours
                code.call("usleep", I32, 1, code.constant(1, I32))
        self.publish(_TAKEN, 0)
        return self.frame.finish()

    def python(self) -> Routine:
        code, table = self.code, self.frame.parameter("table")
        self.shared, function = (self.pointer_at(self.frame.arguments, word) for word in range(2))
        formats = code.emit("alloca i64", POINTER)
        memory.store(formats, I64, code.constant(ord("L")))  # one integer of 64 bits
        self.add(_CALLERS, -1)  # it may run programs of its own
        self.enter_python()
        call, address = self.pointer_at(self.shared, _CALL), table.cast("ptrtoint", I64)
        result = code.emit(f"call ptr (ptr, ptr, ...) {call.name}({function}, {formats}, {address})", POINTER)
        failed = result.cast("ptrtoint", I64).equals(0)
        memory.store(memory.advance(table, I64, FAILED), I64, failed.select(1, 0))
        self.frame.call((self.pointer_at(self.shared, _DROP), result))
        self.leave_python()
        self.add(_CALLERS, 1)
        return self.frame.finish()

    def run(self) -> Routine:
        frame, code, program = self.frame, self.code, self.frame.arguments
        self.shared = self.pointer_at(program, PROGRAM_SHARED)
        # Reading the tuple and its arrays here spares Python a slow call for each address.
        arrays, header, items = frame.parameter("arrays"), object.__basicsize__ // 8, tuple.__basicsize__ // 8
        table, scratch = (self.pointer_at(self.pointer_at(arrays, items + number), header) for number in range(2))
        memory.store(memory.advance(table, I64, FAILED), I64, code.constant(0))
        with code.loop(2, frame.word(arrays, header), may_be_empty=True) as number:
            address = frame.word(self.pointer_at(arrays, number + items), header)
            memory.store(memory.advance(table, I64, number + (ARENA - 2)), I64, address)
        self.leave_python()
        self.add(_CALLERS, 1)
        with (
            code.loop(0, frame.word(program, PROGRAM_STEPS), may_be_empty=True) as number,
            code.when(frame.word(table, FAILED).equals(0)),
        ):
            frame.run_entry(memory.advance(program, I64, number * 2 + PROGRAM_STEPS + 1), table, scratch)
        self.add(_CALLERS, -1)
        self.enter_python()
        return frame.finish("ptr %arrays")

    def work(self) -> Routine:
        code, thread = self.code, self.frame.parameter("thread", I64)
        seen, idle = Variable(code.constant(-1)), Variable(code.constant(0))
        with code.repeat():
            # It says that it parks, looks for work once more, and only then waits: so no kernel is missed.
            parking = idle.get() > _SPINS_BEFORE_PARKING
            with code.when(parking):
                self.exchange(PARKED + thread * WORDS_PER_THREAD, 1)
            generation = self.read(_GENERATION)
            with code.when(generation.differs(seen.get()) & (thread < self.read(_HELPING))):
                seen.set(generation)
                idle.set(code.constant(0))
                finished = self.drain(thread)
                with code.when(finished.differs(0)):
                    self.add(_DONE, finished)
                    # If another process wants this core, it should get it now and not while a chunk is held.
                    code.call("sched_yield", I32, 1)
            self.pause()
            idle.set(idle.get() + 1)
            with code.when(parking):
                alarm = self.pointer_at(self.shared, ALARM + thread * WORDS_PER_THREAD)
                code.emit(f"call i32 {self.pointer_at(self.shared, _ACQUIRE).name}({alarm}, i32 1)", I32)
                idle.set(code.constant(0))
        return self.frame.finish("i64 %thread")

    def band(self) -> Routine:
        frame, code, band = self.frame, self.code, self.frame.arguments
        scratch, slots = frame.parameter("scratch"), frame.word(band, BAND_SLOTS)
        table, private = (memory.advance(scratch, BOOL, frame.word(band, word)) for word in (BAND_TABLE, BAND_PRIVATE))
        memory.store(table, I64, private.cast("ptrtoint", I64))
        first = frame.parameter("chunk", I64)
        with code.loop(first, first + frame.word(band, BAND_SLICES)) as number:
            offsets = memory.advance(self.pointer_at(band, BAND_OFFSETS), I64, number * slots)
            with code.loop(0, slots, may_be_empty=True) as slot:
                base = frame.word(frame.parameter("table"), frame.word(self.pointer_at(band, BAND_SOURCES), slot))
                memory.store(memory.advance(table, I64, slot + 1), I64, base + frame.word(offsets, slot))
            with code.loop(0, frame.word(band, BAND_KERNELS)) as kernel:
                frame.run_entry(memory.advance(band, I64, kernel * 2 + BAND_KERNELS + 1), table, scratch)
        return frame.finish()
