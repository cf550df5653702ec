"""Load audio clips from a directory with one subdirectory per class. Each is decoded once, to mono at 16 kHz."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from fractions import Fraction
from io import BytesIO
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from pairfold.data.class_directories import ClassDirectories, FileListing
from pairfold.data.dataset import Dataset, NewRows
from pairfold.data.io.options import format_list
from pairfold.data.kind import DataKind
from pairfold.data.mel import SAMPLE_RATE, compute_spectrograms
from pairfold.data.mp3 import add_frame_count
from pairfold.data.splitting.row_embedding import N_PATCHES
from pairfold.data.splitting.strategy import AUTO
from pairfold.errors import InputError

MAX_CLIP_MINUTES = 10
MAX_DATASET_HOURS = 24  # 5.5 GB of samples
SECONDS_PER_CHUNK = 2000
FRAMES_PER_BLOCK = 2**18
STREAMED_SIZE = 0x7F000000  # an encoder that writes to a pipe cannot know the data size, and declares one above this


def load_audio(
    *, path: str, group: str | None = AUTO, task: str | None = None, positive: str | None = None, n_jobs: int = 1
) -> Dataset:
    """Load the clips below `path`, labelled by subdirectory. docs/data-types.md describes the settings."""
    directories = ClassDirectories(path, "audio", group=group, task=task, positive=positive)
    durations, sample_rates = _read_headers(directories.paths)
    if (hours := durations.sum() / 3600) > MAX_DATASET_HOURS:
        raise InputError(
            f"{path} holds {hours:,.1f} hours of audio, and the limit is {MAX_DATASET_HOURS}. Use fewer clips."
        )
    clips = _decode_clips(directories.paths, n_jobs)
    source_rates = format_list([f"{rate / 1000:g}" for rate, _ in Counter(sample_rates).most_common()])
    note = (
        f"Clips last {durations.min():.3g} to {durations.max():.3g} s, at {source_rates} kHz. "
        f"They are converted to mono at {SAMPLE_RATE // 1000} kHz"
    )
    if max(sample_rates) > SAMPLE_RATE:
        note += f", which drops frequencies above {SAMPLE_RATE // 2000} kHz"
    return directories.build_dataset(clips, compute_spectrograms(clips, N_PATCHES, N_PATCHES), [f"{note}."], schema={})


def read_new_clips(source: Any, schema: dict[str, Any], keep: Sequence[str] = ()) -> Iterator[NewRows]:
    """Yield the clips in the file or directory `source` for prediction, in chunks of bounded total duration."""
    files = FileListing.from_prediction_source(source, "audio", keep)
    paths = files.paths
    durations, _ = _read_headers(paths)
    chunk_indices = (1 + durations).cumsum() // SECONDS_PER_CHUNK  # the extra second bounds the count of short clips
    chunk_starts = np.unique(chunk_indices, return_index=True)[1]
    for start, end in pairwise([*chunk_starts, len(paths)]):
        yield files.make_new_rows(_decode_clips(paths[start:end], n_jobs=1), slice(start, end))


def _read_headers(paths: list[Path]) -> tuple[np.ndarray, list[int]]:
    """Return the duration in seconds and the sample rate of each of `paths`.

    A truncated or overlong clip raises here, before any clip is decoded.
    """
    durations, sample_rates = [], []
    for path in paths:
        with _open_audio(path) as file:
            _check_not_truncated(file)
            durations.append(file.frames / file.samplerate)
            sample_rates.append(file.samplerate)
        if durations[-1] > 60 * MAX_CLIP_MINUTES:
            raise InputError(
                f"{path} lasts {durations[-1]:,.1f} s, and the limit is {MAX_CLIP_MINUTES} minutes. "
                "Split it into shorter clips."
            )
    return np.array(durations), sample_rates


def _check_not_truncated(file: Any) -> None:
    """Raise ValueError if the open `file` is truncated. libsndfile reports that only in its log, and reads on."""
    sizes = re.findall(r"(?:data|SSND) *: (\d+) \(should be (\d+)\)", file.extra_info)
    is_short = any(int(actual) < int(declared) < STREAMED_SIZE for declared, actual in sizes)
    ends_inside_ogg_page = all(text in file.extra_info for text in ("lacks an end-of-stream", "Junk after the last"))
    has_unknown_length = file.frames == np.iinfo(np.int64).max
    if is_short or ends_inside_ogg_page or has_unknown_length:
        raise ValueError("it is truncated")


def _decode_clips(paths: list[Path], n_jobs: int) -> np.ndarray:
    """Decode `paths` on `n_jobs` threads into an object array, so that no clip is padded."""
    with ThreadPoolExecutor(n_jobs) as pool:
        return np.fromiter(pool.map(_decode_clip, paths), object, len(paths))


def _decode_clip(path: Path) -> np.ndarray:
    """Decode `path` to mono float32 samples, resampled to 16 kHz."""
    from scipy.signal import resample_poly

    with _open_audio(path) as file, np.errstate(all="ignore"):
        blocks = []
        while len(block := file.read(FRAMES_PER_BLOCK, "float32", always_2d=True)):
            blocks.append(block.mean(1))
        if not blocks:
            raise ValueError("it is empty")
        samples = np.concatenate(blocks)
        if len(samples) < 0.9 * file.frames:  # an MP3 header may only estimate the length
            raise ValueError("it is truncated")
        if not np.abs(samples).max() <= 2**31:  # float samples may use the scale of int32
            raise ValueError("it has samples that are NaN or far out of range")
        # Exact for common sample rates, and bounds the length of the resampling filter for others.
        ratio = Fraction(SAMPLE_RATE, file.samplerate).limit_denominator(2000)
        return resample_poly(samples, ratio.numerator, ratio.denominator).astype(np.float32, copy=False)


@contextmanager
def _open_audio(path: Path) -> Iterator[Any]:
    """Open `path` as a `SoundFile`, and convert decoding errors in the block to an InputError that names it."""
    try:
        import soundfile
    except ImportError as error:
        raise InputError('Audio needs the extra pairfold[audio]: pip install -e ".[audio]"') from error
    try:
        if not path.stat().st_size:
            raise ValueError("it is empty")
        with soundfile.SoundFile(path) as file:
            if file.format == "MP3" and (data := add_frame_count(path.read_bytes())):
                with soundfile.SoundFile(BytesIO(data)) as counted_file:
                    yield counted_file
            else:
                yield file
    except (soundfile.SoundFileError, OSError, ValueError) as error:
        reason = str(getattr(error, "error_string", error)).rstrip(".")
        raise InputError(f"{path} cannot be read as audio ({reason}). Replace or remove it.") from error


KIND = DataKind(
    read_new_clips,
    net_encoder="MelSteps",
    baseline_encoder="MelSummaries",
    backbone="openai/whisper-base",
    backbone_class="SpeechBackbone",
    make_thumbnails=lambda clips: compute_spectrograms(clips, 48, 72),
    noun="clips",
    suffixes=(".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff"),
)
