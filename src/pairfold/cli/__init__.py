"""The entry point of the `pairfold` command."""

import gc
import signal
import sys
from bdb import BdbQuit
from collections.abc import Sequence
from importlib import import_module

from pairfold.errors import InputError, ModelError, UnfinishedRunError, format_traceback
from pairfold.lazy import reduce_gc_frequency

COMMAND_MODULES = {"predict": ".predict", "report": ".report"}  # every other command is in `.commands`


@reduce_gc_frequency()
def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, by default `sys.argv[1:]`, and return its exit status."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        from pairfold.cli.arguments import parse_arguments

        arguments = parse_arguments(list(sys.argv[1:] if argv is None else argv))
        module = import_module(COMMAND_MODULES.get(arguments.command, ".commands"), __name__)
        return getattr(module, arguments.command)(arguments)
    except InputError as error:
        return _report_failure(error, 2)
    except (ModelError, UnfinishedRunError) as error:
        return _report_failure(error, 1)
    except OSError as error:
        return _report_failure(error, 2 if error.filename else 1)
    except KeyboardInterrupt as interrupt:
        print(f"Interrupted. {interrupt}", file=sys.stderr)
        return 130
    except BdbQuit:
        print("Interrupted. The debugger was quit.", file=sys.stderr)
        return 130
    finally:
        gc.freeze()  # otherwise the interpreter would traverse every library's objects at exit


def _report_failure(error: Exception, exit_status: int) -> int:
    """Print the traceback of the user's code, if any, and the message of `error`, and return `exit_status`."""
    print(f"{format_traceback(error)}error: {error}", file=sys.stderr)
    return exit_status
