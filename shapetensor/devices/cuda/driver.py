"""Every call of CuPy and cuBLAS. All work for one GPU is queued on one stream, so it happens in order."""

import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from ...primitives.values import NumpyDtype, Sizes
from ..backend import DeviceError
from ..turns import RUNNING
from .blas import Gemm
from .frame import BLOCK

_INSTALL = "pip install 'shapetensor[cuda]'"
_BLAS_WORKSPACE = 32 << 20  # what NVIDIA recommends for its largest GPUs
# Members of `cudaDataType`, `cublasComputeType_t` and `cublasGemmAlgo_t`.
_DATA_TYPES = {"float32": 0, "float64": 1, "float16": 2, "bfloat16": 14}
_COMPUTE_TYPES = {"float32": 68, "float64": 70}
_DEFAULT_ALGORITHM = -1


class Driver:
    """One GPU. Its methods are called inside `active()`."""

    def __init__(self, index: int) -> None:
        self.index, self._name = index, f"Cuda({index})"
        try:
            import cupy
        except ImportError as error:
            raise DeviceError(f"{self._name} needs CuPy, which could not be imported: {_INSTALL}") from error
        self._cupy, self._runtime = cupy, cupy.cuda.runtime
        try:
            present = self._runtime.getDeviceCount()
        except self._runtime.CUDARuntimeError as error:
            if "cudaErrorNoDevice" not in str(error):
                raise DeviceError(f"{self._name} needs a working NVIDIA driver for CUDA 13: {error}") from error
            present = 0
        if index >= present:
            raise DeviceError(f"there is no {self._name}: the driver sees {present} GPU{'s' * (present != 1)}")
        self._device, self._process = cupy.cuda.Device(index), os.getpid()
        if int(capability := self._device.compute_capability) < 75:
            raise DeviceError(f"{self._name} has compute capability {int(capability) / 10}, and needs at least 7.5")
        with self._device:
            self._stream = cupy.cuda.Stream(non_blocking=True)
        self._returned: list[object] = []

    @contextmanager
    def active(self) -> Iterator[None]:
        """Make this GPU and its stream CuPy's current ones, for one thread at a time."""
        if os.getpid() != self._process:
            raise DeviceError(f"{self._name} cannot be used after fork: start processes with the 'spawn' method")
        with RUNNING, self._device, self._stream:
            yield

    def allocate(self, size: int) -> Any:
        """Memory at the address `.ptr`. Once dropped it is reused only by work that is later in the stream."""
        try:
            return self._cupy.cuda.alloc(max(size, 1))
        except MemoryError as error:
            free, total = self._runtime.memGetInfo()
            raise MemoryError(
                f"{self._name} is out of memory: {size:,} bytes are needed, and {free:,} of {total:,} are free"
            ) from error

    def copy(self, target: int, source: int, size: int) -> None:
        """Queue a copy to the GPU. A source in host memory has been read when this returns."""
        if size:
            self._runtime.memcpyAsync(target, source, size, self._runtime.memcpyDefault, self._stream.ptr)

    def fetch(self, target: int, source: int, size: int) -> None:
        """Copy to host memory, and wait for it."""
        self.copy(target, source, size)
        self.synchronize()

    def synchronize(self) -> None:
        finished = len(self._returned)
        self._stream.synchronize()
        del self._returned[:finished]

    def load(self, ptx: str, count: int) -> list[Any]:
        """A module's kernels."""
        module = self._cupy.cuda.Module()
        module.load(ptx.encode())
        return [module.get_function(f"kernel{number}") for number in range(count)]

    def launch(self, kernel: Any, blocks: int, words: tuple[np.int64, ...]) -> None:
        kernel((blocks,), (BLOCK,), words, stream=self._stream)

    def capture(self, queue: Callable[[], None]) -> Callable[[], None]:
        """What queues, as one graph, the work that `queue` would. Nothing runs now."""
        self._stream.begin_capture()
        try:
            queue()
        finally:
            graph = self._stream.end_capture()
        return lambda: graph.launch(self._stream)

    @cached_property
    def blas(self) -> tuple[Any, int, object]:
        """The library, a handle, and its workspace. CuPy's own wrappers refuse to run during a capture."""
        workspace = self.allocate(_BLAS_WORKSPACE)  # or the library would allocate one inside each graph
        try:
            from nvmath.bindings import cublas

            handle = cublas.create()
        except Exception as error:
            raise DeviceError(f"{self._name} cannot start cuBLAS ({error}): {_INSTALL}") from error
        cublas.set_stream(handle, self._stream.ptr)  # first, since it resets the workspace
        cublas.set_workspace(handle, workspace.ptr, _BLAS_WORKSPACE)
        return cublas, handle, workspace

    def multiply(self, gemm: Gemm, addresses: Sequence[int]) -> None:
        """Queue a product. Its two factors are read from the host now, also during a capture."""
        cublas, handle, _ = self.blas
        one, zero = np.ones(1, gemm.dtype), np.zeros(1, gemm.dtype)
        first, second, result = (
            (address, _DATA_TYPES[dtype.name], matrices.leading, matrices.stride)
            for address, dtype, matrices in zip(
                addresses, (gemm.operands, gemm.operands, gemm.dtype), (gemm.first, gemm.second, gemm.result)
            )
        )
        cublas.gemm_strided_batched_ex(
            handle, int(gemm.first.transposed), int(gemm.second.transposed), gemm.rows, gemm.columns, gemm.terms,
            one.ctypes.data, *first, *second, zero.ctypes.data, *result, gemm.batches,
            _COMPUTE_TYPES[gemm.dtype.name], _DEFAULT_ALGORITHM,
        )  # fmt: skip

    def lend(self, owner: object, address: int, size: int, shape: Sizes, dtype: NumpyDtype, strides: Sizes) -> Any:
        """A CuPy array on memory that `owner` keeps alive."""
        cuda = self._cupy.cuda
        pointer = cuda.MemoryPointer(cuda.UnownedMemory(address, size, owner, self.index), 0)
        return self._cupy.ndarray(shape, dtype, pointer, strides)

    def borrow(self, producer: object) -> "Borrowed":
        """Another library's memory, on which this stream waits for the work that the library has queued."""
        if self._returned:
            self.synchronize()
        borrowed = Borrowed(self._cupy.from_dlpack(producer))
        # The library would reuse the memory at once, so it gets it back only when the stream is known to be done.
        weakref.finalize(borrowed, self._returned.append, borrowed.array)
        return borrowed


class Borrowed:
    """Keeps a CuPy array alive."""

    def __init__(self, array: Any) -> None:
        self.array = array
