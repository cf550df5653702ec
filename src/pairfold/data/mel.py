"""Log-mel spectrograms. Each depends only on its own clip, so nothing here is fitted."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

SAMPLE_RATE = 16_000  # in Hz; the rate that speech models are trained at
WINDOW, HOP, N_FFT = 400, 160, 512  # in samples: a 25 ms window every 10 ms
RANGE_DB = 80
FRAMES_PER_BLOCK = 2048


def compute_log_mel(clip: np.ndarray, n_bands: int) -> tuple[np.ndarray, float]:
    """Return the log-mel spectrogram of `clip`, with shape (frames, n_bands), and its peak level in decibels.

    Values run from 0 at `RANGE_DB` below the peak to 1 at the peak. The spectrogram is therefore invariant to gain, and
    the level is returned separately.
    """
    frames = sliding_window_view(np.pad(clip, WINDOW // 2), WINDOW)[::HOP]
    window, filters = np.hanning(WINDOW), _make_mel_filters(n_bands)
    blocks = (frames[start : start + FRAMES_PER_BLOCK] for start in range(0, len(frames), FRAMES_PER_BLOCK))
    power = np.concatenate([np.abs(np.fft.rfft(block * window, N_FFT)) ** 2 @ filters for block in blocks])
    decibels = 10 * np.log10(power + 1e-14)
    level = max(float(decibels.max()), RANGE_DB - 140.0)  # so that silence is 0 throughout
    return (1 + (decibels - level) / RANGE_DB).clip(0).astype(np.float32), level


def trim_silence(frames: np.ndarray, decibels: float | None) -> np.ndarray:
    """Drop the leading and trailing `frames` that are more than `decibels` below the peak. None keeps all."""
    if decibels is None:
        return frames
    peaks = frames.max(1)
    audible = np.flatnonzero(peaks >= peaks.max() - decibels / RANGE_DB)
    return frames[audible[0] : audible[-1] + 1]


def resample_frames(frames: np.ndarray, n_parts: int) -> np.ndarray:
    """Average `frames` over `n_parts` equal segments, repeating frames if there are too few."""
    starts = np.arange(n_parts) * len(frames) // n_parts
    return np.add.reduceat(frames, starts) / np.diff(starts, append=len(frames)).clip(1)[:, None]


def compute_spectrograms(clips: np.ndarray, n_bands: int, width: int, trim: float | None = None) -> np.ndarray:
    """Return the spectrograms of `clips` as images (clips, 1, n_bands, width), low frequencies at the bottom."""
    images = np.empty((len(clips), 1, n_bands, width), np.float32)
    for image, clip in zip(images, clips, strict=True):
        image[0] = resample_frames(trim_silence(compute_log_mel(clip, n_bands)[0], trim), width).T[::-1]
    return images


@cache
def _make_mel_filters(n_bands: int) -> np.ndarray:
    """Return a (frequencies, n_bands) filter bank of overlapping triangles, evenly spaced on the mel scale."""
    corners = 700 * np.expm1(np.linspace(0, np.log1p(SAMPLE_RATE / 2 / 700), n_bands + 2))
    frequencies = np.fft.rfftfreq(N_FFT, 1 / SAMPLE_RATE)
    return np.stack([np.interp(frequencies, corners[i : i + 3], [0, 1, 0]) for i in range(n_bands)], axis=1)
