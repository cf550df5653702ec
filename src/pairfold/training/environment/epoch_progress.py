"""A net's training progress. Its worker writes it to a file, which the main process reads for display."""

import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

PROGRESS_FILE = "pace.txt"
WRITE_INTERVAL_SECONDS = 3.0


@dataclass
class ProgressEstimator:
    """Writes a net's current epoch and its remaining time, if it trains all `n_epochs`, into `directory`."""

    directory: Path
    n_epochs: int
    first_record: tuple[int, float] | None = None  # the first epoch that this process finished, and when
    last_write_time: float = 0.0

    def record_epoch(self, epoch: int) -> None:
        """Record that `epoch` has finished, and rewrite the progress file at most every `WRITE_INTERVAL_SECONDS`."""
        now = time.monotonic()
        if self.first_record is None:
            self.first_record, self.last_write_time = (epoch, now), now
        elif now - self.last_write_time >= WRITE_INTERVAL_SECONDS:
            self.last_write_time = now
            first_epoch, first_time = self.first_record
            remaining_seconds = (self.n_epochs - epoch) * (now - first_time) / (epoch - first_epoch)
            text = f"epoch {epoch} of at most {self.n_epochs}, up to {format_duration(remaining_seconds)} more"
            (self.directory / PROGRESS_FILE).write_text(text)


def read_progress(directory: Path) -> str:
    """Return the progress text in `directory`, or "" if there is none."""
    with suppress(FileNotFoundError):
        return (directory / PROGRESS_FILE).read_text()
    return ""


def format_duration(seconds: float) -> str:
    """Format `seconds` as whole seconds, or from 90 on as whole minutes."""
    return f"{seconds:.0f} s" if seconds < 90 else f"{seconds / 60:.0f} min"
