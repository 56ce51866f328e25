"""NVIDIA GPUs as devices."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, Self

from .. import dtypes
from ..devices.backend import DeviceError
from ..devices.turns import RUNNING
from ..primitives.values import leaf
from ..shapes.rules.layout import from_data
from ..shapes.sizes import within_limits
from ..shapes.targets import read_shape
from . import dlpack
from .device import Device
from .tensor import Tensor

if TYPE_CHECKING:
    from ..devices.cuda.arrays import DeviceArray
    from ..devices.cuda.backend import CudaBackend


class Cuda(Device):
    """An NVIDIA GPU, by the driver's number for it. Every `Cuda(0)` is the same device.

    Raises `DeviceError` where CuPy, the driver or that GPU is missing.
    """

    backend: CudaBackend
    index: int
    _instances: ClassVar[dict[int, Any]] = {}

    def __new__(cls, index: int = 0) -> Self:
        from ..devices.cuda.backend import CudaBackend

        if type(index) is not int or index < 0:
            raise DeviceError(f"a GPU's index is an int from 0 on, not {index!r}")
        with RUNNING:
            if index not in cls._instances:
                device = super().__new__(cls)
                device.index, device.backend = index, CudaBackend(index)
                cls._instances[index] = device
        found: Self = cls._instances[index]
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        return Cuda, (self.index,)

    def __repr__(self) -> str:
        return f"Cuda({self.index})"

    @property
    def dlpack_device(self) -> tuple[int, int]:
        return dlpack.CUDA, self.index

    def synchronize(self) -> None:
        with self.backend.driver.active():
            self.backend.driver.synchronize()

    def from_dlpack(self, data: Any, shape: Any = None) -> Tensor[Any, Any, Self]:
        """A tensor on the very memory of another library's array on this GPU, which must not change from now on.

        `tensor(data)` makes a copy instead. `shape` names the axes, as it does there.
        """
        array = self._borrowed(data)
        dims = from_data(within_limits(array.shape), None if shape is None else read_shape(shape))
        return Tensor(leaf(array, self.backend), dims, self)

    def adopt(self, data: Any) -> Any:
        if isinstance(data, Tensor) or dlpack.device_of(data)[0] != dlpack.CUDA:
            return data
        array = self._borrowed(data).copy()
        self.synchronize()  # the caller may now write to the original
        return Tensor(leaf(array, self.backend), within_limits(array.shape), self)

    def _borrowed(self, data: Any) -> DeviceArray:
        if dlpack.device_of(data) != self.dlpack_device:
            raise DeviceError(f"this {type(data).__name__} is not in the memory of {self}")
        array: DeviceArray = dlpack.consumed(data, self.backend.borrow)
        dtypes.from_numpy(array.dtype)
        return array
