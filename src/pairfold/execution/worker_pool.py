"""Run each task in a separate single-threaded process, so that a crash or a memory leak affects only that task."""

import errno
import gc
import multiprocessing
import os
import pickle
import re
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection, wait
from pathlib import Path
from types import ModuleType
from typing import Any, Generic, TypeVar

import cloudpickle
import numpy as np
from threadpoolctl import ThreadpoolController

from pairfold.errors import is_disk_full

TaskType = TypeVar("TaskType")
POLL_SECONDS = 0.2
PRELOADED_MODULES = ["pairfold.execution.worker", "pairfold.training.lightning_backend", "torch._dynamo"]
# A terminal or Slurm sends these signals to every process, and only the parent should handle them.
PARENT_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2)
# For libraries that are not loaded yet, and for those that get the core count from joblib.
SINGLE_THREAD_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "LOKY_MAX_CPU_COUNT": "1"}
RANK_VARIABLES = ("RANK", "LOCAL_RANK", "SLURM_PROCID", "JSM_NAMESPACE_RANK")  # those that Lightning reads
POLARS_THREAD_PATTERN = re.compile(r"polars-\d|async-executor")


def resolve_n_jobs(n_jobs: int | str | None) -> int:
    """Return `n_jobs` if it is a positive integer, and otherwise the number of usable cores."""
    from joblib import cpu_count  # respects CPU affinity and container limits

    return n_jobs if isinstance(n_jobs, int) and n_jobs > 0 else cpu_count()


class WorkerError(RuntimeError):
    """The failure of a task: an exception in its worker process, or the exit of that process without a result.

    `type_name` and `traceback` are empty if the process exited. `exception` is the original exception, or None if
    it cannot be pickled and unpickled.
    """

    def __init__(self, message: str, type_name: str = "", traceback: str = "", is_disk_full: bool = False) -> None:
        super().__init__(message, type_name, traceback, is_disk_full)
        self.message, self.type_name, self.traceback, self.is_disk_full = message, type_name, traceback, is_disk_full
        self.exception: Exception | None = None

    def __str__(self) -> str:
        return f"{self.type_name}: {self.message}" if self.type_name else self.message

    def raise_if_disk_full(self) -> None:
        """Raise `OSError` if the task ran out of disk space, since the remaining tasks would fail too."""
        if self.is_disk_full:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from self


@dataclass(frozen=True)
class TaskOutcome(Generic[TaskType]):
    """A finished task with its return value, or with `error` if it failed."""

    task: TaskType
    result: Any = None
    error: WorkerError | None = None


@dataclass(eq=False)
class _Worker(Generic[TaskType]):
    """A running task, its process, and the pipe on which the process sends its outcome."""

    task: TaskType
    device_index: int | None
    process: Any
    receiver: Connection
    payload: bytes | None = None

    def receive_payload(self) -> None:
        """Read the pickled outcome if it has arrived. The worker blocks on a large one until it is read."""
        if not self.receiver.closed and self.receiver.poll():
            with self.receiver, suppress(EOFError, OSError):  # the process exited before or while sending
                self.payload = self.receiver.recv_bytes()

    def collect_outcome(self) -> TaskOutcome[TaskType]:
        """Reap the process, which must have exited, and unpickle what it sent."""
        self.process.join()
        self.receive_payload()
        self.receiver.close()
        if self.payload is None:
            return TaskOutcome(self.task, error=WorkerError(_describe_exit(self.process.exitcode)))
        try:
            result, error, pickled_exception = pickle.loads(self.payload)
        except Exception as unpickling_error:
            return TaskOutcome(self.task, error=_wrap_exception(unpickling_error))
        if pickled_exception:
            with suppress(Exception):  # for example, its constructor has several required arguments
                error.exception = pickle.loads(pickled_exception)
        return TaskOutcome(self.task, result, error)


def run_tasks(
    function: Callable[[TaskType, int | None], Any],
    tasks: Iterable[TaskType],
    n_workers: int,
    get_devices: Callable[[TaskType], Sequence[int]] = lambda task: (),
    *,
    is_built_in: bool = False,
) -> Generator[TaskOutcome[TaskType] | None, None, None]:
    """Call `function(task, device_index)` for each of `tasks`, in at most `n_workers` processes at a time.

    Yield each task's outcome when it finishes, and None at least every `POLL_SECONDS`. Closing the generator kills
    the remaining workers. A task for which `get_devices` lists GPUs waits until one of them is free.
    `is_built_in` states that the tasks run none of the user's code.
    """
    allow_fork = is_built_in or not _has_polars_threads()
    pending = list(tasks)
    workers: list[_Worker[TaskType]] = []
    threadpools = ThreadpoolController()
    gc.freeze()  # otherwise each forked worker's garbage collector would touch, and so copy, all of the parent's pages
    try:
        while pending or workers:
            while len(workers) < n_workers and (ready := _pop_ready_task(pending, workers, get_devices)):
                receiver, sender = multiprocessing.Pipe(duplex=False)
                with _defer_interrupts(), sender:  # closed before the next fork, so that only this worker holds it
                    process = start_worker(
                        function, *ready, sender=sender, threadpools=threadpools, allow_fork=allow_fork
                    )
                    workers.append(_Worker(*ready, process, receiver))
            for worker in _wait_for_exits(workers):
                workers.remove(worker)
                yield worker.collect_outcome()
            yield None
    finally:
        for worker in workers:
            worker.process.kill()
            worker.process.join()
            worker.receiver.close()
        gc.unfreeze()


def call_in_worker(function: Callable[[], Any], *, is_built_in: bool = False) -> Any:
    """Return `function()`, computed in a worker. Raise `WorkerError` if it fails. See `run_tasks` for `is_built_in`."""
    [outcome] = filter(
        None, run_tasks(lambda task, device_index: task(), [function], n_workers=1, is_built_in=is_built_in)
    )
    if outcome.error:
        raise outcome.error
    return outcome.result


def start_worker(
    function: Callable[..., Any],
    *arguments: Any,
    sender: Connection | None = None,
    threadpools: ThreadpoolController | None = None,
    allow_fork: bool = True,
) -> Any:
    """Start a single-threaded process that calls `function(*arguments)` and sends the outcome to `sender`.

    Without `allow_fork`, it inherits no library's state from this process.
    """
    call = partial(function, *arguments)
    if allow_fork and _can_fork():
        process: Any = multiprocessing.get_context("fork").Process(target=_run_worker, args=(call, sender, threadpools))
        process.start()
        return process
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED_MODULES)
    process = context.Process(target=_run_worker, args=(cloudpickle.dumps(call), sender, None))
    with _hide_main_module():
        process.start()
    return process


@contextmanager
def use_single_thread() -> Iterator[None]:
    """Limit this process to one thread within the block, as in a worker."""
    previous_values = {name: os.environ.get(name) for name in SINGLE_THREAD_ENVIRONMENT}
    torch = sys.modules.get("torch")
    with ExitStack() as stack:
        if torch:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        stack.enter_context(ThreadpoolController().limit(limits=1))
        for name, value in previous_values.items():
            if value is None:
                stack.callback(os.environ.pop, name)
            else:
                stack.callback(os.environ.update, {name: value})
        os.environ.update(SINGLE_THREAD_ENVIRONMENT)
        yield


def block_parent_signals() -> set[Any]:
    """Block `PARENT_SIGNALS` in the calling thread, and return its previous signal mask."""
    return signal.pthread_sigmask(signal.SIG_BLOCK, PARENT_SIGNALS)


@contextmanager
def _defer_interrupts() -> Iterator[None]:
    """Deliver a SIGINT or SIGTERM that arrives within the block after it.

    Python discards a `KeyboardInterrupt` that is raised in a fork handler, and one just after the fork would leave a
    worker that nobody kills. A signal mask cannot prevent that, since any other thread may receive the signal.
    """
    received: list[int] = []
    is_main_thread = threading.current_thread() is threading.main_thread()  # only it runs signal handlers
    numbers = [n for n in (signal.SIGINT, signal.SIGTERM) if is_main_thread and callable(signal.getsignal(n))]
    handlers = {number: signal.signal(number, lambda number, _: received.append(number)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for received_number in received:
            signal.raise_signal(received_number)


def _pop_ready_task(
    pending: list[TaskType], workers: list[_Worker[TaskType]], get_devices: Callable[[TaskType], Sequence[int]]
) -> tuple[TaskType, int | None] | None:
    """Remove the first task of `pending` that needs no GPU or has a free one, and return it with its device index."""
    busy_devices = {worker.device_index for worker in workers}
    for index, task in enumerate(pending):
        devices = get_devices(task)
        free_devices = set(devices) - busy_devices
        if free_devices or not devices:
            return pending.pop(index), min(free_devices, default=None)
    return None


def _wait_for_exits(workers: list[_Worker[TaskType]]) -> list[_Worker[TaskType]]:
    """Wait up to `POLL_SECONDS` for activity, read any outcome that arrived, and return the `workers` that exited."""
    receivers = [worker.receiver for worker in workers if not worker.receiver.closed]
    ready = wait([*receivers, *(worker.process.sentinel for worker in workers)], POLL_SECONDS)
    for worker in workers:
        worker.receive_payload()
    return [worker for worker in workers if worker.process.sentinel in ready]


def _can_fork() -> bool:
    """Return whether workers may be forked, which starts them at once and shares the parent's imports and data.

    Forking is unsafe on macOS and when an accelerator is available.
    """
    if sys.platform != "linux" or multiprocessing.get_start_method(allow_none=True) not in (None, "fork"):
        return False
    torch = sys.modules.get("torch")
    return not (torch and torch.accelerator.is_available())


def _has_polars_threads() -> bool:
    """Return whether polars has started its thread pool, for which a forked process would wait forever."""
    thread_names = []
    for path in Path("/proc/self/task").glob("*/comm") if "polars" in sys.modules else ():
        with suppress(OSError):  # the thread has exited
            thread_names.append(path.read_text(errors="replace"))
    return any(map(POLARS_THREAD_PATTERN.match, thread_names))


@contextmanager
def _hide_main_module() -> Iterator[None]:
    """Replace `__main__` with an empty module, so that a new worker does not rerun the caller's script.

    cloudpickle sends by value whatever the worker needs from that script.
    """
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def _run_worker(
    call: Callable[[], Any] | bytes, sender: Connection | None, threadpools: ThreadpoolController | None
) -> None:
    """Run `call`, which may be pickled, as the main function of a worker process, and send its outcome to `sender`."""
    _configure_process(threadpools)
    try:
        function = cloudpickle.loads(call) if isinstance(call, bytes) else call
        signal.pthread_sigmask(signal.SIG_UNBLOCK, PARENT_SIGNALS)  # last, so that libraries' threads keep them blocked
        payload = cloudpickle.dumps((function(), None, None))
    except Exception as error:
        if sender is None:
            raise
        pickled_exception = None
        with suppress(Exception):
            pickled_exception = cloudpickle.dumps(error)
        payload = pickle.dumps((None, _wrap_exception(error), pickled_exception))
    if sender:
        sender.send_bytes(payload)


def _wrap_exception(error: Exception) -> WorkerError:
    """Copy the message, type and traceback of `error` into a `WorkerError`, which can always be pickled."""
    formatted_traceback = "".join(traceback.format_exception(error))
    return WorkerError(str(error), type(error).__name__, formatted_traceback, is_disk_full(error))


def _configure_process(threadpools: ThreadpoolController | None) -> None:
    """Set up the signals, output and memory management of a worker process, and limit it to one thread."""
    _ignore_parent_signals()
    # Each worker trains alone, so it is rank 0. Lightning's loggers and `rank_zero_only` do nothing at another rank.
    os.environ.update({name: "0" for name in RANK_VARIABLES if name in os.environ})
    if rank_zero := sys.modules.get("lightning.fabric.utilities.rank_zero"):
        rank_zero.rank_zero_only.rank = 0
    gc.set_threshold(2000)  # a finished fit leaves large arrays in reference cycles
    sys.stdout = sys.stderr  # standard output is reserved for results
    os.environ.update(SINGLE_THREAD_ENVIRONMENT)
    (threadpools or ThreadpoolController()).limit(limits=1)
    if torch := sys.modules.get("torch"):  # a run of baselines never imports it
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)  # weight decay produces denormals, which are slow
    if lightgbm := sys.modules.get("lightgbm"):
        # LightGBM retains the thread count of the parent's last call, and would deadlock on it after a fork.
        lightgbm.Dataset(np.zeros((1, 1)), params={"num_threads": 1, "verbosity": -1}).construct()
    # Freeing one large block raises glibc's mmap threshold, so that smaller blocks are reused without page faults.
    np.empty(30 * 2**20, np.uint8)


def _ignore_parent_signals() -> None:
    """Make this worker ignore `PARENT_SIGNALS` and end with its parent, while SIGTERM still ends its own children.

    An empty handler is used, since a child process would inherit SIG_IGN or a blocked signal. The signals are blocked
    on return, and the caller unblocks them.
    """
    block_parent_signals()
    threading.Thread(target=_wait_for_parent_exit, daemon=True).start()
    for signal_number in PARENT_SIGNALS:
        signal.signal(signal_number, lambda *_: None)
        signal.siginterrupt(signal_number, False)
    thread_state = threading.local()

    def restore_default_sigterm() -> None:
        """Let SIGTERM end the forked child, including one that arrived while it was blocked for the fork."""
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])

    os.register_at_fork(
        before=lambda: setattr(thread_state, "mask", block_parent_signals()),
        after_in_parent=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, thread_state.mask),
        after_in_child=restore_default_sigterm,
    )


def _wait_for_parent_exit() -> None:
    """Block until the parent process exits, then terminate this process."""
    multiprocessing.parent_process().join()  # type: ignore[union-attr]
    os._exit(1)


def _describe_exit(exit_code: int) -> str:
    """Return the error message for a worker that exited with `exit_code` without sending an outcome."""
    if exit_code == -signal.SIGKILL:
        return "its worker process was killed (SIGKILL), possibly for lack of memory; try a lower n_jobs"
    if exit_code:
        return f"its worker process exited with status {exit_code}"
    return "its worker process ended before it returned a result"
