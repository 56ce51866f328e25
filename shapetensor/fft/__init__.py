"""Fourier transforms, over axes given by position or name. Half precision is transformed as `f32`."""

from .signals import fftfreq as fftfreq, rfftfreq as rfftfreq, stft as stft
from .transforms import (
    fft as fft,
    fftn as fftn,
    fftshift as fftshift,
    ifft as ifft,
    ifftn as ifftn,
    ifftshift as ifftshift,
    irfft as irfft,
    irfftn as irfftn,
    rfft as rfft,
    rfftn as rfftn,
)
