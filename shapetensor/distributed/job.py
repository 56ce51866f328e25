"""This process's part in an MPI job: exchanges of host arrays, and ending the job when a rank fails."""

import atexit
import os
import sys
import time
import zlib
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import accumulate
from math import prod
from types import TracebackType
from typing import Any

import numpy as np

from ..devices.cpu.runtime.threads import available_cpus, set_threads, thread_count
from ..primitives.layout import compact, expanded
from ..primitives.values import Array
from ..system import usable_cores
from ..tensor.random import generator

_EXITING = -1  # no checksum is negative
_LONGEST_MESSAGE = 1 << 27  # elements. Before version 4, MPI counts them in 32 bits


class DistributedError(RuntimeError):
    """The processes of a job were not joined, or did not make the same call."""


class Job:
    """MPI's own collectives hang or corrupt memory when ranks disagree, so each of these starts with `agree`."""

    def __init__(self) -> None:
        # Open MPI's launcher joins only its own library, and mpi4py would prefer the MPICH beside it.
        if folder := os.environ.get("OMPI_LIBDIR_LOC"):
            os.environ.setdefault("MPI4PY_LIBMPI", folder + os.pathsep)
        from mpi4py import MPI

        if MPI.COMM_WORLD.Get_size() == 1 and (sign := sign_of_others(os.environ)):
            raise DistributedError(
                f"this process is one of several ({sign}), but {MPI.get_vendor()[0]} has not joined them, so each "
                "would train alone: start them with that library's mpiexec, or with srun and its --mpi option"
            )
        self._communicator = MPI.COMM_WORLD.Dup()  # so that the program's own messages cannot match ours
        self.rank, self.size = self._communicator.Get_rank(), self._communicator.Get_size()
        self._process, self._report = os.getpid(), sys.excepthook
        self._has_left = False
        # A program's own `MPI.Finalize()` starts by deleting this attribute, while messages still pass.
        MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=lambda *_: self._leave()), None)
        if self.size > 1:
            sys.excepthook = self._fail
            atexit.register(self._leave)
            generator.use_stream(self.rank)
            machine: Any = self._communicator.Split_type(MPI.COMM_TYPE_SHARED)
            cores = usable_cores()
            set_threads(min(thread_count(), share_of_cores(cores, machine.allgather(cores), available_cpus())))
            machine.Free()

    def agree(self, call: str, number: int = 0) -> list[int]:
        """Wait for all ranks and give each one's `number`, or raise on all of them if they are in other calls."""
        if self._has_left:
            raise DistributedError(f"{call} needs MPI, which has been finalized")
        checksums, numbers = self._announce(zlib.crc32(call.encode()), number)
        if _EXITING in checksums:
            raise DistributedError(f"rank {checksums.index(_EXITING)} exited while rank {self.rank} is in {call}")
        if len(set(checksums)) > 1:
            calls = self._communicator.allgather(call)
            other = next(rank for rank, one in enumerate(calls) if one != calls[0])
            raise DistributedError(
                f"ranks must make the same calls: rank 0 is in {calls[0]}, rank {other} in {calls[other]}"
            )
        return numbers

    def sum(self, call: str, array: Array) -> Array:
        """The element-wise sum over the ranks."""
        self.agree(call)
        total = np.empty(array.shape, array.dtype)
        for mine, summed in zip(_messages(np.ascontiguousarray(array)), _messages(total)):
            if array.dtype.kind in "iu" and array.itemsize < 4:  # Open MPI's vector loops saturate these
                self._communicator.Allreduce(mine.astype(np.int32), wide := np.empty(len(mine), np.int32))
                summed[:] = wide
            else:
                self._communicator.Allreduce(mine, summed)
        return total

    def gather(self, call: str, array: Array, *, even: bool = False) -> Array:
        """The ranks' arrays end to end along the first axis."""
        lengths = self.agree(call, len(array))
        if even and len(set(lengths)) > 1:
            raise DistributedError(f"under jit, {call} needs one size on all ranks, not {lengths}: call it outside")
        joined = np.empty((sum(lengths), *array.shape[1:]), array.dtype)
        row = prod(array.shape[1:]) * array.itemsize
        if joined.nbytes <= _LONGEST_MESSAGE:
            self._communicator.Allgatherv(_bytes(array), (_bytes(joined), [length * row for length in lengths]))
            return joined
        parts = np.split(joined, list(accumulate(lengths[:-1])))
        parts[self.rank][...] = array
        for rank, part in enumerate(parts):
            self._spread(part, rank)
        return joined

    def broadcast(self, call: str, array: Array) -> Array:
        """Rank 0's array."""
        sent = compact(array)
        size = self.agree(call, sent.size)[0]
        received = sent if self.rank == 0 else np.empty(size, array.dtype)
        self._spread(received, 0)
        return expanded(received, array.shape)

    def _spread(self, array: Array, root: int) -> None:
        """Fill the other ranks' row-major arrays from the root's."""
        for message in _messages(_bytes(array)):
            self._communicator.Bcast(message, root)

    def _announce(self, checksum: int, number: int) -> tuple[list[int], list[int]]:
        announced = np.empty((self.size, 2), np.int64)
        self._communicator.Allgather(np.array([checksum, number], np.int64), announced)
        return announced[:, 0].tolist(), announced[:, 1].tolist()

    def _fail(self, kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        self._report(kind, error, traceback)
        self._abort(f"rank {self.rank} raised {kind.__name__}")

    def _leave(self) -> None:
        """A rank that returns early or calls `sys.exit` would leave the others waiting for ever."""
        if os.getpid() == self._process and not self._has_left:
            if set(self._announce(_EXITING, 0)[0]) != {_EXITING}:
                self._abort(f"rank {self.rank} exited before the others")
            self._has_left = True

    def _abort(self, reason: str) -> None:
        if os.getpid() == self._process and not self._has_left:  # a forked child is no rank
            print(f"{reason}: ending the job", file=sys.stderr, flush=True)
            sys.stdout.flush()
            time.sleep(0.2)  # mpiexec drops the output that it has not yet passed on
            self._communicator.Abort(1)


@cache
def job() -> Job:
    """The job that this process is a rank of; without `mpiexec`, the only one."""
    return Job()


def sign_of_others(environment: Mapping[str, str]) -> str | None:
    """The variable by which the nearest launcher says that it started more processes than this one.

    Slurm's count for a whole job is no such sign: a batch script has it, and may well run one process.
    """
    alone = {"OMPI_COMM_WORLD_SIZE": "1", "PMI_SIZE": "1", "SLURM_STEP_NUM_TASKS": "1", "SLURM_PROCID": "0"}
    name = next((name for name in alone if environment.get(name)), None)
    return f"{name}={environment[name]}" if name and environment[name] != alone[name] else None


def share_of_cores(mine: set[int], machine: list[set[int]], available: int) -> int:
    """A rank's share of the CPUs available to it, given the cores that it and each rank on its machine may use."""
    return max(1, available // sum(1 for cores in machine if cores & mine))


def _messages(array: Array) -> Iterator[Array]:
    """Views of a row-major array's elements, each few enough for one call."""
    flat = array.reshape(-1)
    return (flat[start : start + _LONGEST_MESSAGE] for start in range(0, flat.size, _LONGEST_MESSAGE))


def _bytes(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
