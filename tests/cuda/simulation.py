"""Stand-ins for the parts of CuPy and cuBLAS that the device calls, with the rules that their documents state.

Loading a module assembles its PTX with NVIDIA's `ptxas`, and launching a kernel runs it on `processor.py`.
"""

import ctypes
import os
import subprocess
import threading
import weakref
from collections import Counter, defaultdict
from functools import partial
from types import SimpleNamespace

import ml_dtypes
import numpy as np

from shapetensor.devices.cuda import ptx
from shapetensor.tensor import dlpack

from . import processor
from .processor import HEAP, LIVE

COUNTS = Counter()  # of the calls that a test may want to know about
_BASE = HEAP.ctypes.data
_sources = {}
_to_ptx = ptx.to_ptx


def remembering_to_ptx(text):
    """What takes the place of `to_ptx`, so that a module that is loaded can be traced back to its IR."""
    assembly = _to_ptx(text)
    _sources[assembly] = text
    return assembly


def assemble(assembly, architecture="sm_90"):
    command = [ptx.toolkit_file("nvidia-cuda-nvcc", "bin/ptxas"), f"-arch={architecture}", "-v", "-o", os.devnull, "-"]
    done = subprocess.run(command, input=assembly, capture_output=True, text=True)
    assert done.returncode == 0 and "warning" not in done.stderr, done.stderr
    return done.stderr


class _Current(threading.local):
    def __init__(self):
        self.devices, self.streams = [], []


_current = _Current()


class Device:
    compute_capability = "90"

    def __init__(self, index):
        self.index = index

    def __enter__(self):
        _current.devices.append(self.index)

    def __exit__(self, *_):
        _current.devices.pop()


class Stream:
    """Work runs as it is queued, unless it is captured. Only a copy to the host waits for `synchronize`."""

    def __init__(self, non_blocking):
        self.device, self.ptr, self.captured, self.arriving = _current.devices[-1], id(self), None, []
        _streams[self.ptr] = self

    def __enter__(self):
        assert _current.devices[-1] == self.device
        _current.streams.append(self)

    def __exit__(self, *_):
        _current.streams.pop()

    def queue(self, work):
        assert _current.devices[-1] == self.device
        POOL.release()
        if self.captured is None:
            work()
        else:
            self.captured.append(work)

    def synchronize(self):
        assert self.captured is None, "a stream cannot be waited for during a capture"
        COUNTS["waits"] += 1
        for target, data in self.arriving:
            ctypes.memmove(target, data, len(data))
        self.arriving.clear()

    def begin_capture(self):
        assert self.captured is None
        COUNTS["captures"] += 1
        self.captured = []

    def end_capture(self):
        nodes, self.captured = self.captured, None

        def launch(stream):
            COUNTS["graph launches"] += 1
            for work in nodes:
                stream.queue(work)

        return SimpleNamespace(launch=launch)


_streams = {}


class _Pool:
    """Hands freed memory out again at once, filled with NaN, and leaves a gap behind each allocation."""

    def __init__(self):
        self.free, self.top, self.limit = defaultdict(list), 256, processor.HEAP_BYTES
        self.dropped = []

    def alloc(self, size):
        assert _current.streams[-1].captured is None
        self.release()
        room = 512 << (size // 256).bit_length()
        if size > self.limit or (not self.free[room] and self.top + room > processor.HEAP_BYTES):
            raise MemoryError(f"Out of memory allocating {size} bytes")
        if not self.free[room]:
            self.free[room].append(self.top)
            self.top += room
        start = self.free[room].pop()
        HEAP[start : start + size], LIVE[start : start + size] = 255, 1
        memory = MemoryPointer(SimpleNamespace(ptr=_BASE + start), 0)
        weakref.finalize(memory, self.dropped.append, (start, size, room))  # runs no code that jit would watch
        return memory

    def release(self):
        while self.dropped:
            start, size, room = self.dropped.pop()
            HEAP[start : start + size], LIVE[start : start + size] = 255, 0
            self.free[room].append(start)


POOL = _Pool()


class MemoryPointer:
    def __init__(self, memory, offset):
        self.mem, self.ptr = memory, memory.ptr + offset


def _on_device(address, size):
    POOL.release()
    inside = 0 <= address - _BASE < processor.HEAP_BYTES
    assert not inside or LIVE[address - _BASE :][:size].all(), "the memory is not allocated"
    return inside


def _memcpy_async(target, source, size, kind, stream):
    stream = _streams[stream]
    assert kind == 4 and stream.captured is None
    from_device, to_device = _on_device(source, size), _on_device(target, size)
    COUNTS["copies on the GPU" if from_device and to_device else "uploads" if to_device else "downloads"] += 1
    if to_device:
        COUNTS["bytes uploaded"] += 0 if from_device else size
        ctypes.memmove(target, source, size)
    else:
        assert from_device
        stream.arriving.append((target, ctypes.string_at(source, size)))


class Module:
    def load(self, image):
        assert type(image) is bytes
        assemble(image.decode())
        self.device, self.kernels = _current.devices[-1], processor.kernels_of(_sources.pop(image.decode()))
        COUNTS["kernels assembled"] += len(self.kernels)

    def get_function(self, name):
        def function(grid, block, arguments, *, stream):
            assert block == (processor.BLOCK,) and stream.device == self.device
            assert all(type(argument) is np.int64 for argument in arguments)
            COUNTS["launches"] += 1
            stream.queue(partial(self.kernels[name].launch, *grid, np.array(arguments)))

        return function


def _strided(address, shape, dtype, strides):
    """A NumPy array on the memory at an address."""
    return np.ndarray(shape, dtype, HEAP, address - _BASE, strides)


class Array:
    """`cupy.ndarray`. Its capsules are NumPy's, on the simulated memory."""

    def __init__(self, shape, dtype, memptr, strides):
        self.shape, self.dtype, self.data, self.strides = shape, np.dtype(dtype), memptr, strides
        self.device = _current.devices[-1]

    @property
    def __array_interface__(self):
        described = {"shape": self.shape, "typestr": self.dtype.str, "strides": self.strides}
        return {**described, "data": (self.data.ptr, False), "version": 3}

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        return np.asarray(self).__dlpack__(max_version=max_version)


def _from_dlpack(producer):
    assert producer.__dlpack_device__() == (dlpack.CUDA, _current.devices[-1])
    array = np.from_dlpack(producer)
    pointer = MemoryPointer(SimpleNamespace(ptr=array.ctypes.data, owner=array), 0)
    return Array(array.shape, array.dtype, pointer, array.strides)


# The combinations of `cublasComputeType_t` and the `cudaDataType`s of A, B and C that we may use, as cuBLAS lists them.
_GEMM_TYPES = {
    (68, 0, 0, 0): (np.float32, np.float32),
    (68, 2, 2, 0): (np.float16, np.float32),
    (68, 14, 14, 0): (ml_dtypes.bfloat16, np.float32),
    (70, 1, 1, 1): (np.float64, np.float64),
}


def _gemm(
    handle, transa, transb, m, n, k, alpha, a, type_a, lda, step_a, b, type_b, ldb, step_b, beta, c, type_c, ldc,
    step_c, count, compute, algorithm,
):  # fmt: skip
    """`cublasGemmStridedBatchedEx`: C = alpha op(A) op(B) + beta C, on column-major matrices."""
    narrow, wide = _GEMM_TYPES[compute, type_a, type_b, type_c]
    scalar = np.ctypeslib.as_ctypes_type(wide)
    assert algorithm == -1
    assert (scalar.from_address(alpha).value, scalar.from_address(beta).value) == (1, 0) and handle.workspace

    def matrices(address, transposed, rows, columns, leading, step, dtype=narrow):
        size = np.dtype(dtype).itemsize
        rows, columns = (columns, rows) if transposed else (rows, columns)
        assert leading >= rows and _on_device(address, ((count - 1) * step + (columns - 1) * leading + rows) * size)
        stored = _strided(address, (count, rows, columns), dtype, (step * size, size, leading * size))
        return stored.swapaxes(1, 2) if transposed else stored

    def work():
        first, second = matrices(a, transa, m, k, lda, step_a), matrices(b, transb, k, n, ldb, step_b)
        matrices(c, 0, m, n, ldc, step_c, wide)[...] = first.astype(wide) @ second.astype(wide)

    COUNTS["cuBLAS calls"] += 1
    handle.stream.queue(work)


class CUDARuntimeError(RuntimeError):
    pass


runtime = SimpleNamespace(
    getDeviceCount=lambda: 2,
    memGetInfo=lambda: (POOL.limit, processor.HEAP_BYTES),
    memcpyAsync=_memcpy_async,
    memcpyDefault=4,
    CUDARuntimeError=CUDARuntimeError,
)
cuda = SimpleNamespace(
    runtime=runtime,
    Device=Device,
    Stream=Stream,
    Module=Module,
    alloc=POOL.alloc,
    MemoryPointer=MemoryPointer,
    UnownedMemory=lambda ptr, size, owner, device_id: SimpleNamespace(ptr=ptr, owner=owner),
)
cublas = SimpleNamespace(
    create=SimpleNamespace,
    set_stream=lambda handle, stream: vars(handle).update(stream=_streams[stream], workspace=None),
    set_workspace=lambda handle, address, size: vars(handle).update(workspace=_on_device(address, size)),
    gemm_strided_batched_ex=_gemm,
)
MODULES = {
    "cupy": SimpleNamespace(cuda=cuda, ndarray=Array, from_dlpack=_from_dlpack),
    "nvmath.bindings": SimpleNamespace(cublas=cublas),
}
