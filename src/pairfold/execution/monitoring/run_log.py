"""The log file of a run: every record of the `pairfold` logger, Python warnings, and records for the file alone."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

file_logger = logging.getLogger("pairfold.run_log")  # its records never reach the console
file_logger.propagate = False
file_logger.setLevel(logging.INFO)
file_logger.addHandler(logging.NullHandler())


class RunLogHandler(logging.Handler):
    """Append each record to `path`, or buffer it until `set_path` is called. Forked workers share the file."""

    def __init__(self, path: Path | None) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("[%(asctime)s] %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        self.path = path.absolute() if path else None
        self.unwritten_lines: list[str] = []

    def set_path(self, path: Path) -> None:
        """Write the buffered records and all later ones to `path`."""
        self.path = path.absolute()
        self.flush()

    def emit(self, record: logging.LogRecord) -> None:
        self.unwritten_lines.append(f"{self.format(record)}\n")
        self.flush()

    def flush(self) -> None:
        if self.path and self.unwritten_lines:
            text, self.unwritten_lines = "".join(self.unwritten_lines), []
            # One unbuffered write, so that processes do not interleave. A full disk must not hide the run's own error.
            with suppress(OSError), self.path.open("ab", buffering=0) as file:
                file.write(text.encode(errors="backslashreplace"))


def get_progress_logger(*, quiet: bool) -> logging.Logger:
    """Return the logger for progress messages, which with `quiet` go to the log file alone."""
    return file_logger if quiet else logging.getLogger("pairfold")


@contextmanager
def open_run_log(path: Path | None = None) -> Iterator[RunLogHandler]:
    """Log to `path` within the block, including the exception that ends it, and yield the handler."""
    handler, show_warning = RunLogHandler(path), warnings.showwarning
    loggers = (logging.getLogger("pairfold"), file_logger)

    def log_and_show_warning(
        message: Any, category: Any, filename: str, lineno: int, *args: Any, **kwargs: Any
    ) -> None:
        """Write a Python warning to the log file, and show it as usual."""
        file_logger.warning(warnings.formatwarning(message, category, filename, lineno).rstrip())
        show_warning(message, category, filename, lineno, *args, **kwargs)

    for logger in loggers:
        logger.addHandler(handler)
    warnings.showwarning = log_and_show_warning
    try:
        yield handler
    except KeyboardInterrupt:
        file_logger.warning("Interrupted.")
        raise
    except Exception:
        file_logger.exception("The run stopped.")
        raise
    finally:
        warnings.showwarning = show_warning
        for logger in loggers:
            logger.removeHandler(handler)


@contextmanager
def ensure_run_log(path: Path) -> Iterator[None]:
    """Log to `path` within the block, unless this process has inherited an open log from its parent."""
    if any(isinstance(handler, RunLogHandler) for handler in file_logger.handlers):
        yield
    else:
        with open_run_log(path):
            yield
