"""The frequencies of a spectrum, and the spectra of a signal's frames."""

from typing import Literal

from ..dtypes import COMPLEXES, Dtype, DtypeError, Float, Inexact, f32, f64
from ..primitives.elementwise import cast, where, widen
from ..primitives.layout import embed, iota, move_axis, narrow, reshape, whole, windows
from ..primitives.values import NumpyDtype, Sizes, Value
from ..shapes.dims import Size
from ..shapes.rules import fft as rules
from ..shapes.sizes import Dims
from ..shapes.varying import interval, smaller
from ..tensor.constructors import create, full, ones
from ..tensor.declaration import operation
from ..tensor.device import Cpu, Device
from ..tensor.operands import operands, sizes_of, tensor_shape
from ..tensor.operations.arrays.repeats import pad
from ..tensor.tensor import AnyTensor, Tensor, result
from .transforms import fft, rfft

_CPU = Cpu()


def _frequencies(dims: Dims, n: Size, d: float, dtype: type[Dtype], device: Device, signed: bool) -> AnyTensor:
    if not isinstance(d, Tensor) and not d:
        raise ValueError("the spacing d of the samples cannot be 0")

    def formula(sizes: Sizes, stored: NumpyDtype) -> Value:
        cycles, length = iota(sizes[0]), sizes_of((n,))[0]
        if signed:
            cycles = where(cycles * 2 < length, cycles, cycles - length)
        return cast(cast(cycles, f64.numpy) / (full(device, (), d, dtype=f64)._value * length), stored)

    return create(device, dims, dtype, formula, Float)


@operation(rules.frequencies, accepts=Float, dtype="argument", exposure="function", script=False)
def fftfreq(n: Size, d: float = 1.0, *, dtype: type[Dtype] = f32, device: Device = _CPU) -> AnyTensor:
    """The frequency of each term of the `fft` of `n` samples that are `d` apart, in cycles per unit of `d`.

    >>> st.fft.fftfreq(4, 0.5).tolist()
    [0.0, 0.5, -1.0, -0.5]
    """
    return _frequencies(rules.frequencies("fftfreq", n), n, d, dtype, device, signed=True)


@operation(rules.half_frequencies, accepts=Float, dtype="argument", exposure="function", script=False)
def rfftfreq(n: Size, d: float = 1.0, *, dtype: type[Dtype] = f32, device: Device = _CPU) -> AnyTensor:
    """As `fftfreq`, for the `n // 2 + 1` terms of `rfft`."""
    return _frequencies(rules.half_frequencies("rfftfreq", n), n, d, dtype, device, signed=False)


def _frames(signal: Value, size: int, hop: int, count: int) -> Value:
    """Windows over whole hops. The derivative of a window has a piece for each of its steps, so those are few."""
    (*leading, length), hops, last = signal.shape, -(-size // hop), signal.ndim - 1
    wanted = (count + hops - 1) * hop
    used = narrow(signal, last, interval(0, smaller(length, wanted)))
    blocks = reshape(embed(used, whole(used.shape), (*leading, wanted)), (*leading, count + hops - 1, hop))
    joined = move_axis(windows(blocks, axis=last, size=hops, step=1, dilation=1), -1, -2)
    return narrow(reshape(joined, (*leading, count, hops * hop)), last + 1, range(size))


@operation(rules.stft, accepts=Inexact, dtype="complex", exposure="function")
def stft(
    x: AnyTensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: AnyTensor | None = None,
    center: bool = True,
    pad_mode: Literal["constant", "edge", "reflect", "symmetric", "wrap"] = "reflect",
    normalized: bool = False,
    onesided: bool = True,
) -> AnyTensor:
    """PyTorch's short-time Fourier transform of the last axis, which becomes (frequencies, frames).

    Frames of `n_fft` samples begin `hop_length` apart, by default a quarter of that. Each is multiplied by the
    `window`, or by `win_length` ones, in its middle. With `center` the signal is first padded by half a frame.
    A complex signal needs `onesided=False`.

    >>> st.fft.stft(dev.ones((2, 1000)), 256).shape
    (2, 129, 16)
    """
    taper = None if window is None else tensor_shape("stft", window)
    dims = rules.stft(tensor_shape("stft", x), n_fft, hop_length, win_length, taper, center, onesided)
    if onesided and x.dtype.numpy in COMPLEXES:
        raise DtypeError(f"a {x.dtype} signal has no one-sided spectrum: give stft onesided=False")
    if window is None:
        window = ones(x.device, (win_length or n_fft,), dtype=x.dtype)
    signal, weights = map(widen, operands("stft", x, window)[1])
    if center:
        signal = pad(result(signal, x.shape, x), n_fft // 2, pad_mode, axis=-1)._value
    start = (n_fft - weights.size) // 2
    frames = _frames(signal, n_fft, hop_length or n_fft // 4, sizes_of(dims)[-1])
    frames = frames * embed(weights, (range(start, start + weights.size),), (n_fft,))
    spectra = (rfft if onesided else fft)(
        Tensor(frames, frames.shape, x.device), norm="ortho" if normalized else "backward"
    )
    return result(move_axis(spectra._value, -1, -2), dims, x)
