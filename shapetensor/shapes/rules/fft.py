"""Fourier transforms: each transformed axis is cut or padded to a length, and keeps a run-time name."""

from typing import Any, Literal, TypeAlias

from ..axes import positions
from ..dims import ShapeError
from ..sizes import Dims, is_constant, resized, show, surely_differ, surely_less, unnamed, within_limits
from .layout import vector

# To the spectrum and back: of any signal, and of a real one, which needs only half of it.
Kind: TypeAlias = Literal["fft", "ifft", "rfft", "irfft"]


def signal(kind: Kind, operation: str, x: Dims, s: Any, axes: Any) -> dict[int, Any]:
    """The length of the signal along each transformed axis, by position, in the order given."""
    if axes is None and s is not None:
        axes = tuple(range(-len(s), 0))
    chosen = positions(x, axes)
    if not chosen:
        raise ShapeError(f"{operation} needs an axis of {show(x)} to transform")
    if s is None:
        s = [unnamed(x[axis]) for axis in chosen]
        if kind == "irfft":
            s[-1] = (s[-1] - 1) * 2
    if len(s) != len(chosen):
        raise ShapeError(f"{operation} was given {len(s)} lengths for {len(chosen)} axes")
    for length in s:
        if is_constant(length) and length < 1:
            raise ShapeError(f"{operation} of {show(x)} needs a length of at least 1, not {int(length)}")
    return dict(zip(chosen, s))


def over_axes(kind: Kind, operation: str, x: Dims, s: Any = None, axes: Any = None) -> Dims:
    """The signal's lengths; a real transform keeps half the spectrum along the last of its axes."""
    lengths = signal(kind, operation, x, s, axes)
    if kind == "rfft":
        last = list(lengths)[-1]
        lengths[last] = lengths[last] // 2 + 1
    elif s is None and kind != "irfft":
        return x
    return within_limits(
        tuple(resized(size, lengths[axis]) if axis in lengths else size for axis, size in enumerate(x))
    )


def over_axis(kind: Kind, operation: str, x: Dims, n: Any = None, axis: Any = -1) -> Dims:
    """As `over_axes`, for one."""
    return over_axes(kind, operation, x, None if n is None else (n,), (axis,))


def shifted(x: Dims, axes: Any = None) -> Dims:
    """The shape unchanged, if it has the axes."""
    positions(x, axes)
    return x


def frequencies(operation: str, n: Any) -> Dims:
    """One for each sample."""
    if surely_less(n, 1):
        raise ShapeError(f"{operation} needs at least 1 sample, not {n}")
    return vector(n)


def half_frequencies(operation: str, n: Any) -> Dims:
    """One for each term of half the spectrum."""
    return over_axis("rfft", operation, frequencies(operation, n))


def stft(
    x: Dims,
    n_fft: Any,
    hop_length: Any = None,
    win_length: Any = None,
    window: Dims | None = None,
    center: bool = True,
    onesided: bool = True,
) -> Dims:
    """The last axis becomes the frequencies and then the frames, which keep a run-time name."""
    if not x:
        raise ShapeError("stft needs an axis of () to transform")
    hop = n_fft // 4 if hop_length is None else hop_length
    if window is not None and (len(window) != 1 or (win_length is not None and surely_differ(window[0], win_length))):
        raise ShapeError(f"the window of stft is a vector of win_length elements, not {show(window)}")
    width = window[0] if window else n_fft if win_length is None else win_length
    if surely_less(hop, 1) or surely_less(width, 1) or surely_less(n_fft, width):
        raise ShapeError(
            f"stft needs a hop_length of at least 1 and a window of 1 to n_fft = {n_fft} samples, not {hop} and {width}"
        )
    length = x[-1] + n_fft // 2 * 2 if center else x[-1]
    if surely_less(length, n_fft) or surely_less(x[-1], 1):
        raise ShapeError(f"stft cannot take {show(x)}: it is shorter than a frame of {n_fft}")
    terms = unnamed(n_fft // 2 + 1 if onesided else n_fft)
    return within_limits((*x[:-1], terms, resized(x[-1], (length - n_fft) // hop + 1)))
