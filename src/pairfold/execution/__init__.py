"""Scheduling and running fits: defaults, the worker pool, tuning, repeats and progress.

Start at `executor.py`, then read `worker.py`.
"""

from pairfold.execution.monitoring.console_logging import install_console_handler

install_console_handler()  # here, since training, prediction and every worker process import this package
