"""The transforms, and their derivative: each is the adjoint of its inverse, but for a scale."""

from functools import partial
from typing import Literal, TypeAlias

from ..autodiff.tape import derivative
from ..devices.cpu.runtime.threads import thread_count
from ..dtypes import Float, Inexact
from ..primitives.elementwise import cast, real_dtype, widen
from ..primitives.fourier import fourier
from ..primitives.layout import concatenate, embed, iota, narrow, reshape, whole
from ..primitives.values import Value
from ..shapes.axes import positions
from ..shapes.dims import Axes, Axis
from ..shapes.options import one_of
from ..shapes.rules import fft as rules
from ..shapes.varying import as_size, interval
from ..tensor.declaration import operation
from ..tensor.operands import tensor_shape
from ..tensor.tensor import AnyTensor, result

# Which direction divides by the length: the inverse, both by its root, or the forward one.
Norm: TypeAlias = Literal["backward", "ortho", "forward"]
Lengths: TypeAlias = tuple[int, ...] | None

_OPPOSITE_KIND = {"fft": "ifft", "ifft": "fft", "rfft": "irfft", "irfft": "rfft"}
_OPPOSITE_NORM = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _multiplicity(spectrum: Value, axis: int, length: int) -> Value:
    """How many terms of the whole spectrum each term of the half spectrum stands for."""
    index = reshape(iota(spectrum.shape[axis]), (spectrum.shape[axis], *[1] * (spectrum.ndim - axis - 1)))
    return cast((index > 0) & (index * 2 < length), real_dtype(spectrum.dtype)) + 1


def _adjoint(g: Value, out: Value, x: Value, kind: str, axis: int, length: int, norm: str, threads: int = 1) -> Value:
    if kind == "rfft":
        g = g * cast(1 / _multiplicity(g, axis, length), g.dtype)
    back = fourier(g, kind=_OPPOSITE_KIND[kind], axis=axis, length=length, norm=_OPPOSITE_NORM[norm], threads=threads)
    return back * cast(_multiplicity(back, axis, length), back.dtype) if kind == "irfft" else back


derivative(fourier, _adjoint)


def _transform(kind: rules.Kind, name: str, x: AnyTensor, s: Lengths, axes: Axes, norm: Norm) -> AnyTensor:
    one_of(f"the norm of {name}", norm, *_OPPOSITE_NORM)
    if s is not None:
        s = tuple(map(as_size, s))
    shape = rules.over_axes(kind, name, tensor_shape(name, x), s, axes)
    lengths, value = rules.signal(kind, name, x.shape, s, axes), widen(x._value)
    last, length = list(lengths.items())[-1]
    sizes = [lengths.get(axis, size) for axis, size in enumerate(value.shape)]
    if kind == "irfft":
        sizes[last] = length // 2 + 1
    if tuple(sizes) != value.shape:
        for axis in lengths:
            value = narrow(value, axis, interval(0, min(sizes[axis], value.shape[axis])))
        value = embed(value, whole(value.shape), tuple(sizes))
    for axis in lengths if kind == "irfft" else reversed(lengths):  # only the last is real
        own = kind if axis == last else kind.replace("r", "")
        value = fourier(value, kind=own, axis=axis, length=lengths[axis], norm=norm, threads=thread_count())
    return result(cast(value, real_dtype(x.dtype.numpy)) if kind == "irfft" else value, shape, x)


def _along(kind: rules.Kind, x: AnyTensor, n: int | None, axis: Axis, norm: Norm) -> AnyTensor:
    return _transform(kind, kind, x, None if n is None else (n,), (axis,), norm)


@operation(partial(rules.over_axis, "fft"), accepts=Inexact, dtype="complex", exposure="function")
def fft(x: AnyTensor, n: int | None = None, axis: Axis = -1, norm: Norm = "backward") -> AnyTensor:
    """The discrete Fourier transform along an axis, which is first cut or padded with zeros to `n`.

    >>> st.fft.fft(dev.tensor([1.0, 2.0, 0.0, -1.0])).real().tolist()
    [2.0, 1.0, 0.0, 1.0]
    """
    return _along("fft", x, n, axis, norm)


@operation(partial(rules.over_axis, "ifft"), accepts=Inexact, dtype="complex", exposure="function")
def ifft(x: AnyTensor, n: int | None = None, axis: Axis = -1, norm: Norm = "backward") -> AnyTensor:
    """The inverse of `fft`."""
    return _along("ifft", x, n, axis, norm)


@operation(partial(rules.over_axis, "rfft"), accepts=Float, dtype="complex", exposure="function")
def rfft(x: AnyTensor, n: int | None = None, axis: Axis = -1, norm: Norm = "backward") -> AnyTensor:
    """The first `n // 2 + 1` terms of the `fft` of a real signal; the others are their conjugates."""
    return _along("rfft", x, n, axis, norm)


@operation(partial(rules.over_axis, "irfft"), accepts=Inexact, dtype="real", exposure="function")
def irfft(x: AnyTensor, n: int | None = None, axis: Axis = -1, norm: Norm = "backward") -> AnyTensor:
    """The real signal of length `n` with this half spectrum. Without `n` the length is taken to be even.

    >>> st.fft.irfft(st.fft.rfft(dev.tensor([1.0, 2.0, 0.0, -1.0]))).tolist()
    [1.0, 2.0, 0.0, -1.0]
    """
    return _along("irfft", x, n, axis, norm)


@operation(partial(rules.over_axes, "fft"), accepts=Inexact, dtype="complex", exposure="function")
def fftn(x: AnyTensor, s: Lengths = None, axes: Axes = None, norm: Norm = "backward") -> AnyTensor:
    """`fft` along several axes, of lengths `s`. The default axes are the last `len(s)`, or all."""
    return _transform("fft", "fftn", x, s, axes, norm)


@operation(partial(rules.over_axes, "ifft"), accepts=Inexact, dtype="complex", exposure="function")
def ifftn(x: AnyTensor, s: Lengths = None, axes: Axes = None, norm: Norm = "backward") -> AnyTensor:
    """The inverse of `fftn`."""
    return _transform("ifft", "ifftn", x, s, axes, norm)


@operation(partial(rules.over_axes, "rfft"), accepts=Float, dtype="complex", exposure="function")
def rfftn(x: AnyTensor, s: Lengths = None, axes: Axes = None, norm: Norm = "backward") -> AnyTensor:
    """`fftn` of a real signal, with half the spectrum along the last of `axes`."""
    return _transform("rfft", "rfftn", x, s, axes, norm)


@operation(partial(rules.over_axes, "irfft"), accepts=Inexact, dtype="real", exposure="function")
def irfftn(x: AnyTensor, s: Lengths = None, axes: Axes = None, norm: Norm = "backward") -> AnyTensor:
    """The inverse of `rfftn`, for a signal of lengths `s`."""
    return _transform("irfft", "irfftn", x, s, axes, norm)


def _shift(x: AnyTensor, axes: Axes, rounding: int) -> AnyTensor:
    shape, value = tensor_shape("a shift", x), x._value
    for axis in positions(shape, axes):
        size = value.shape[axis]
        cut = (size + rounding) // 2
        value = concatenate([narrow(value, axis, interval(cut, size)), narrow(value, axis, interval(0, cut))], axis)
    return result(value, x.shape, x)


@operation(rules.shifted, exposure="function")
def fftshift(x: AnyTensor, axes: Axes = None) -> AnyTensor:
    """A spectrum rolled so that frequency zero is in the middle of each of the axes."""
    return _shift(x, axes, 1)


@operation(rules.shifted, exposure="function")
def ifftshift(x: AnyTensor, axes: Axes = None) -> AnyTensor:
    """The inverse of `fftshift`."""
    return _shift(x, axes, 0)
