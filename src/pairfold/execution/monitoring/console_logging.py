"""The handler that prints the records of the `pairfold` logger on standard error."""

import logging
import sys


class ConsoleHandler(logging.Handler):
    """Print each message on the current `sys.stderr`, unless another handler prints it on the console."""

    def emit(self, record: logging.LogRecord) -> None:
        if _has_console_stream_handler(record):
            return
        try:
            print(self.format(record), file=sys.stderr, flush=True)
        except Exception:
            self.handleError(record)


def install_console_handler() -> None:
    """Add one `ConsoleHandler` to the `pairfold` logger, and enable INFO records unless the caller has set a level.

    No other logger is changed, and records still propagate to the caller's handlers.
    """
    logger = logging.getLogger("pairfold")
    if logger.level == logging.NOTSET:
        logger.setLevel(logging.INFO)
    if not any(isinstance(handler, ConsoleHandler) for handler in logger.handlers):
        logger.addHandler(ConsoleHandler())


def _has_console_stream_handler(record: logging.LogRecord) -> bool:
    """Return whether `record` reaches a handler on stdout or stderr, such as the one from `logging.basicConfig`."""
    console_streams = (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)
    logger: logging.Logger | None = logging.getLogger(record.name)
    while logger:
        for handler in logger.handlers:
            is_console = isinstance(handler, logging.StreamHandler) and handler.stream in console_streams
            if is_console and record.levelno >= handler.level:
                return True
        logger = logger.parent if logger.propagate else None
    return False
