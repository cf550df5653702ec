"""The exceptions whose messages are shown to the user, and helpers that build those messages and tracebacks."""

import errno
import os
import site
import sysconfig
import traceback
from bdb import BdbQuit
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path

from pairfold.edits import PACKAGE_DIRECTORY, is_edited

MAX_LISTED_OPTIONS = 20


class InputError(ValueError):
    """The data or the config is invalid. The command prints the message and exits with status 2."""


class ModelError(RuntimeError):
    """A model failed. The run's other models continue, and the command exits with status 1."""


class UnfinishedRunError(RuntimeError):
    """The run stopped early and can be resumed. The command exits with status 1."""


def is_disk_full(error: BaseException) -> bool:
    """Return whether `error` reports a full disk, an exceeded quota or a file size limit."""
    return getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def find_closest_match(value: str, options: Iterable[str]) -> str | None:
    """Return the item of `options` that is most similar to `value`, ignoring case, or None if none is close."""
    options_by_casefold = {option.casefold(): option for option in options}
    matches = get_close_matches(value.casefold(), options_by_casefold, n=1)
    return options_by_casefold[matches[0]] if matches else None


def format_suggestion(value: str, options: Iterable[str]) -> str:
    """Return a sentence that suggests the closest of `options` to the invalid `value`, or else lists `options`."""
    names = list({option.casefold(): option for option in options}.values())
    if (match := find_closest_match(value, names)) is not None:
        return f"Did you mean '{match}'?"
    return f"Choose from: {', '.join(names[:MAX_LISTED_OPTIONS])}{', ...' if len(names) > MAX_LISTED_OPTIONS else ''}."


@contextmanager
def error_context(name: str) -> Iterator[None]:
    """Re-raise any exception in the block as an `InputError` whose message starts with `name`."""
    try:
        yield
    except BdbQuit:  # the user quit the debugger
        raise
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    except Exception as error:
        failure = "failed" if _find_user_error(error) else "cannot be built with these settings"
        raise InputError(f"{name} {failure}. {describe_error(error)}") from error


def describe_error(error: BaseException) -> str:
    """Return the message of `error`, with its type unless pairfold wrote it, and its last line in the user's code."""
    message = str(error) if isinstance(error, InputError | ModelError) else f"{type(error).__name__}: {error}"
    user_frames = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_user_file(frame.filename)]
    if user_frames and not isinstance(error, InputError | ModelError):
        message += f" ({Path(user_frames[-1].filename).name}, line {user_frames[-1].lineno})"
    return message


def format_traceback(error: BaseException, *, debug: bool = False) -> str:
    """Return the traceback of `error` from the first frame in the user's code, or "" if it did not pass through any.

    With `HYDRA_FULL_ERROR=1` it has all frames. With `debug` too, unless `error` only reports an invalid setting.
    """
    is_setting_error = all(isinstance(cause, InputError) for cause in _iter_causes(error))
    debug = debug or getattr(error, "is_from_debug_run", False)
    if os.environ.get("HYDRA_FULL_ERROR") == "1" or (debug and not is_setting_error):
        return "".join(traceback.format_exception(error))
    return "".join(user_error.format()) if (user_error := _find_user_error(error)) else ""


@contextmanager
def use_full_tracebacks(debug: bool) -> Iterator[None]:
    """If `debug`, mark an exception that leaves the block, so that `format_traceback` shows all of its frames."""
    try:
        yield
    except Exception as error:
        error.is_from_debug_run = debug  # type: ignore[attr-defined]
        raise


def _iter_causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield `error`, then each exception that it was explicitly raised from."""
    while error is not None:
        yield error
        error = error.__cause__


def _find_user_error(error: BaseException) -> traceback.TracebackException | None:
    """Return the first of `error` and its causes that passed through the user's code, without the frames above it."""
    for cause in _iter_causes(error):
        if isinstance(cause, InputError | ModelError):  # its message is complete
            continue
        summary = traceback.TracebackException.from_exception(cause)
        is_user_frame = [_is_user_file(frame.filename) for frame in summary.stack]
        if any(is_user_frame):
            del summary.stack[: is_user_frame.index(True)]
            return summary
        if isinstance(cause, SyntaxError) and cause.filename and _is_user_file(cause.filename):
            summary.stack.clear()  # a file that does not compile has no frame
            return summary
    return None


def _is_user_file(filename: str) -> bool:
    """Return whether `filename` is the user's code: outside the installed libraries, or a fork's edit to pairfold."""
    path = Path(filename)
    if path.is_relative_to(PACKAGE_DIRECTORY):
        return path.is_file() and is_edited(path.relative_to(PACKAGE_DIRECTORY).as_posix(), path.read_bytes())
    libraries = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))
    is_installed = "site-packages" in path.parts or any(path.is_relative_to(library) for library in libraries)
    # Frozen modules, generated code and compiled extensions have relative names, such as "<string>" or "index.pyx".
    return not is_installed and (path.is_absolute() or path.is_file())
