"""A bank of Gabor filters, applied in the frequency domain."""

from functools import lru_cache

import cv2
import numpy as np

FREQUENCIES = (0.25, 0.125, 0.0625, 0.03125)  # cycles a pixel, an octave apart
ORIENTATIONS = 6
# The envelope's standard deviation times the frequency, for a bandwidth of one octave.
_ENVELOPE = 3 / np.pi * np.sqrt(np.log(2) / 2)


def magnitudes(grey: np.ndarray) -> np.ndarray:
    """Response magnitudes, (24, pixels), frequency slowest. The picture wraps at its edges.

    The mean is removed first, so brightness does not leak in and a flat picture gives zeros.
    """
    spectrum = cv2.dft(grey - np.float32(grey.mean(dtype=np.float64)), flags=cv2.DFT_COMPLEX_OUTPUT)
    responses = [cv2.idft(spectrum * gain, flags=cv2.DFT_SCALE) for gain in _bank(*grey.shape)]
    return np.stack([np.abs(response.view(np.complex64)).ravel() for response in responses])


def gabor_amplitude(responses: np.ndarray) -> np.ndarray:
    """Mean magnitude for each filter."""
    return responses.mean(axis=1)


def gabor_energy(responses: np.ndarray) -> np.ndarray:
    """Mean squared magnitude for each filter."""
    return np.square(responses).mean(axis=1)


@lru_cache(maxsize=4)
def _bank(rows: int, columns: int) -> list[np.ndarray]:
    down, right = np.fft.fftfreq(rows)[:, None], np.fft.fftfreq(columns)
    bank = []
    for frequency in FREQUENCIES:
        for angle in np.arange(ORIENTATIONS) * np.pi / ORIENTATIONS:
            centre_down, centre_right = frequency * np.sin(angle), frequency * np.cos(angle)
            squared = (down - centre_down) ** 2 + (right - centre_right) ** 2
            gain = np.exp(-2 * (np.pi * _ENVELOPE / frequency) ** 2 * squared)
            gain[gain < 1e-12] = 0  # denormal numbers would slow every transform
            bank.append(np.dstack([gain, gain]).astype(np.float32))
    return bank
