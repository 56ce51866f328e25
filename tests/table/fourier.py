"""Cases for `st.fft` and for the parts of complex tensors."""

from functools import partial

import numpy as np

import shapetensor as st

from .case import Case, complex_normal


def case(name, x, **options):
    return Case(f"fft.{name}", partial(getattr(st.fft, name), **options), partial(getattr(np.fft, name), **options), x)


def short_time(x, window, hop, padding, transform):
    frames = np.lib.stride_tricks.sliding_window_view(
        np.pad(x, [(0, 0), (padding, padding)], "reflect"), len(window), -1
    )
    return transform(frames[:, ::hop] * window).mT


CASES = [
    Case(
        "fft.fftfreq",
        lambda x: x * st.fft.fftfreq(5, 0.1, dtype=x.dtype, device=x.device),
        lambda x: x * np.fft.fftfreq(5, 0.1),
        (5,),
    ),
    Case(
        "fft.rfftfreq",
        lambda x: x * st.fft.rfftfreq(6, dtype=x.dtype, device=x.device),
        lambda x: x * np.fft.rfftfreq(6),
        (4,),
    ),
    Case(
        "fft.stft",
        lambda x, window: st.fft.stft(x, 8, window=window),
        lambda x, window: short_time(x, np.pad(window, (1, 2)), 2, 4, np.fft.rfft),
        (2, 11),
        (5,),
    ),
    Case(
        "fft.stft",
        lambda x: st.fft.stft(x, 5, 3, center=False, normalized=True, onesided=False),
        lambda x: short_time(x, np.ones(5), 3, 0, partial(np.fft.fft, norm="ortho")),
        complex_normal(1, 12),
    ),
    case("fft", complex_normal(2, 5)),
    case("fft", (4, 2), n=6, axis=0, norm="ortho"),
    case("ifft", complex_normal(2, 5), n=4, norm="forward"),
    case("rfft", (2, 4)),
    case("rfft", (5, 2), axis=0),
    case("irfft", complex_normal(2, 3)),
    case("irfft", complex_normal(4, 2), n=5, axis=0, norm="ortho"),
    case("fftn", complex_normal(2, 3)),
    case("ifftn", complex_normal(2, 3, 2), s=(3, 1), axes=(2, 0)),
    case("rfftn", (4, 2, 3), axes=(2, 0)),
    case("irfftn", complex_normal(3, 3)),
    case("irfftn", complex_normal(2, 3), s=(2, 5), axes=(1, 0)),
    case("fftshift", (4, 5)),
    case("ifftshift", (4, 5), axes=1),
    *(
        Case(name, getattr(st, name), getattr(np, name), x)
        for name in ("real", "imag", "conj", "angle", "abs")
        for x in (complex_normal(3), (3,))
    ),
    Case("make_complex", st.make_complex, lambda x, y: x + 1j * y, (2, 3), (3,)),
]
