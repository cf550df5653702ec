"""Support for debuggers and the profiler, which need a run with `debug=default` or `debug=profiler`."""

import cProfile
import io
import logging
import os
import pstats
import sys
from bdb import BdbQuit
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pairfold.errors import InputError
from pairfold.files import write_text

logger = logging.getLogger(__name__)

DEBUG_HINT = "Folds train in worker processes, which have no terminal. Add debug=default to train one in this process."
PRINTED_FUNCTION_COUNT = 25


@contextmanager
def refuse_debugger(*, unless: bool) -> Iterator[None]:
    """Make `breakpoint()` and `pdb.set_trace()` raise an `InputError` that recommends `debug=default`.

    `unless` is true in a debug run, where this does nothing. `breakpoint()` is also left alone if PYTHONBREAKPOINT
    disables it or selects another debugger, such as a remote one.
    """

    def raise_debug_hint(*args: Any, **kwargs: Any) -> None:
        """Raise the error, with the location of the `breakpoint()` call."""
        frame = sys._getframe(1)
        raise InputError(
            f"reached breakpoint() at {Path(frame.f_code.co_filename).name}:{frame.f_lineno}. {DEBUG_HINT}"
        )

    if unless:
        yield
        return
    previous_hook = sys.breakpointhook
    if not os.environ.get("PYTHONBREAKPOINT"):
        sys.breakpointhook = raise_debug_hint
    try:
        yield
    except BdbQuit:  # pdb read the end of its input
        raise InputError(f"pdb was started. {DEBUG_HINT}") from None
    finally:
        sys.breakpointhook = previous_hook


@contextmanager
def profile_model(model: str, directory: Path) -> Iterator[None]:
    """Run the block under cProfile, save the profile of `model` in `directory`, and log its costliest functions."""
    with cProfile.Profile() as profile:
        yield
    profile.dump_stats(directory / "profile.prof")
    write_text(directory / "profile.txt", _format_profile(profile, 1.0))
    summary = _format_profile(profile, PRINTED_FUNCTION_COUNT)
    logger.info(f"Profile of {model}, saved in {directory / 'profile.txt'} and profile.prof:\n{summary}")


def _format_profile(profile: cProfile.Profile, limit: int | float) -> str:
    """Return the functions of `profile` by cumulative time. `limit` is their count, or as a float their fraction."""
    pstats.Stats(profile, stream=(text := io.StringIO())).strip_dirs().sort_stats("cumulative").print_stats(limit)
    return text.getvalue().rstrip() + "\n"
