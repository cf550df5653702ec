"""Audio encoders for models that train from scratch: a log-mel spectrogram as an image, a sequence or a flat row."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pairfold.data.dataset import Rows
from pairfold.data.encoders import Encoder
from pairfold.data.encoders.sequences import Steps
from pairfold.data.encoders.standardised import Standardised
from pairfold.data.mel import RANGE_DB, compute_log_mel, compute_spectrograms, resample_frames, trim_silence
from pairfold.errors import InputError

# More than 100 mel bands would be narrower than the FFT bins.
MAX_VALUES = {"bands": 100, "width": 4096, "parts": 256, "trim": RANGE_DB}


@dataclass
class Spectrogram(Encoder):
    """Encodes a clip as an image (1, bands, width) with values from 0 to 1, resampled in time to `width`."""

    bands: int = 32
    width: int = 32
    trim: int | None = 30  # decibels below its peak at which a clip's ends count as silence

    def fit(self, rows: Rows) -> None:
        _check_settings(bands=self.bands, width=self.width, trim=self.trim)

    def transform(self, features: np.ndarray) -> np.ndarray:
        return compute_spectrograms(features, self.bands, self.width, self.trim)


@dataclass
class MelSteps(Steps):
    """Encodes a clip as a sequence with a step every 10 ms. Its channels are the mel bands and the clip's loudness."""

    bands: int = 40

    def fit(self, rows: Rows) -> None:
        _check_settings(bands=self.bands)
        super().fit(Rows.from_features(self._to_sequences(rows.features)))

    def transform(self, features: np.ndarray) -> Any:
        return super().transform(self._to_sequences(features))

    def _to_sequences(self, clips: np.ndarray) -> np.ndarray:
        """Convert `clips` to an object array of (frames, bands + 1) sequences."""
        spectra = (compute_log_mel(clip, self.bands) for clip in clips)
        steps = (np.pad(frames, ((0, 0), (0, 1)), constant_values=level) for frames, level in spectra)
        return np.fromiter(steps, object, len(clips))


@dataclass
class MelSummaries(Standardised):
    """Encodes a clip as statistics of each mel band, followed by its loudness and log length.

    The statistics are the mean, standard deviation, maximum, mean absolute change, contour over `parts` segments, and
    background level.
    """

    bands: int = 40
    parts: int = 4
    trim: int | None = 30  # as for `Spectrogram`

    def fit(self, rows: Rows) -> None:
        _check_settings(bands=self.bands, parts=self.parts, trim=self.trim)
        self.fit_scale(self._summarize_clips(rows.features))

    def transform(self, features: np.ndarray) -> np.ndarray:
        return self.standardize(self._summarize_clips(features))

    def _summarize_clips(self, clips: np.ndarray) -> np.ndarray:
        """Return the unscaled statistics of `clips`, one row each."""
        return np.array([self._summarize_clip(clip) for clip in clips], np.float32)

    def _summarize_clip(self, clip: np.ndarray) -> np.ndarray:
        """Return the unscaled statistics of `clip`."""
        all_frames, level = compute_log_mel(clip, self.bands)
        frames = trim_silence(all_frames, self.trim)
        mean, change = frames.mean(0), np.abs(np.diff(frames, axis=0, prepend=frames[:1])).mean(0)
        contour = resample_frames(frames, self.parts) - mean  # centred, to depend less on speaker and microphone
        background = np.quantile(all_frames, 0.1, axis=0)  # untrimmed, since quiet frames may carry the class
        return np.r_[
            mean, frames.std(0), frames.max(0), change, contour.ravel(), background, level, np.log(len(frames))
        ]


def _check_settings(**settings: Any) -> None:
    """Raise `InputError` unless each of `settings` is an integer from 1 to its entry in `MAX_VALUES`."""
    for name, value in settings.items():
        if (name, value) != ("trim", None) and not (type(value) is int and 1 <= value <= MAX_VALUES[name]):
            raise InputError(
                f"the encoder's `{name}` is {value!r}, but must be an integer from 1 to {MAX_VALUES[name]}."
            )
