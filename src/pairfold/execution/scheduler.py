"""Group the pending fits into worker tasks, ordered so that the workers finish at about the same time."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import cast

import psutil

from pairfold.execution.run import Run
from pairfold.spec.model import NetSpec
from pairfold.store.fits import Fit
from pairfold.training.base import MAX_STACK_BYTES, MAX_STACK_SIZE, StackCost

STEP_OVERHEAD = 4e6  # the fixed cost of an optimizer step, as an equivalent number of multiplications
MAX_SPLIT_MODELS_PER_WORKER = 8  # with more models than this, one task per model already balances the load
MEMORY_FRACTION = 0.25  # of the available memory, for all stacks together
LINEAR_COST_RANK = 3  # the `DryRunResult.cost_rank` of the fastest models


@dataclass(frozen=True)
class WorkerTask:
    """The fits that one worker process trains. They belong to one run and share one learner."""

    run: Run
    fits: list[Fit]


def make_tasks(pending_fits: dict[tuple[Run, str], list[Fit]], n_workers: int) -> list[WorkerTask]:
    """Split `pending_fits`, keyed by run and model, into tasks for `n_workers` workers, in starting order.

    GPU tasks and stacks come first, since they are long and indivisible. Short tasks then balance the load.
    """
    gpu_groups: dict[tuple, list[Fit]] = defaultdict(list)
    stack_groups: dict[tuple, list[Fit]] = defaultdict(list)
    unstacked_models = []
    for (run, model), fits in pending_fits.items():
        spec = cast(NetSpec, run.spec.models[model])
        if devices := run.get_model_devices(model):
            group_key = spec.stack_key if run.dry_run_results[model].stack_cost else model
            gpu_groups[run, group_key, tuple(devices)] += fits
        elif cost := run.dry_run_results[model].stack_cost:
            stack_key = spec.stack_key
            for fit in fits:
                stack_groups[cost, run, stack_key, fit.probe].append(fit)
        elif fits:
            unstacked_models.append((run.dry_run_results[model].cost_rank, run, fits))

    # A worker takes seconds to initialize a GPU, so each GPU gets one task.
    gpu_tasks = [
        WorkerTask(run, chunk)
        for (run, _, devices), fits in gpu_groups.items()
        for chunk in _split_evenly(fits, len(devices))
    ]
    # A small stack is bound by the step overhead, so other work gets cores before a stack is split.
    n_spare_cores = n_workers - min(n_workers // 2, sum(len(fits) for *_, fits in unstacked_models))
    stack_tasks = _make_stack_tasks(stack_groups, n_workers, n_spare_cores)
    return gpu_tasks + stack_tasks + _make_unstacked_tasks(unstacked_models, n_workers)


def _make_stack_tasks(stack_groups: dict[tuple, list[Fit]], n_workers: int, n_spare_cores: int) -> list[WorkerTask]:
    """Return one task per stack, the costliest first. The keys of `stack_groups` start with a stack cost and a run."""
    tasks = []
    groups = [(cost, run, fits) for (cost, run, *_), fits in stack_groups.items()]
    for cost, run, fits in sorted(groups, key=lambda group: -group[0].step_multiplications * len(group[2])):
        n_nets = sum(cast(NetSpec, run.spec.models[fit.model]).n_nets for fit in fits)
        n_stacks = _choose_stack_count(n_nets, len(run.dataset), cost, n_workers, n_spare_cores // len(groups))
        tasks += [WorkerTask(run, chunk) for chunk in _split_evenly(fits, n_stacks)]
    return tasks


def _make_unstacked_tasks(models: list[tuple[int, Run, list[Fit]]], n_workers: int) -> list[WorkerTask]:
    """Return the tasks for `models`, each given as its cost rank, run and fits, the slowest first."""
    tasks = []
    for cost_rank, run, fits in sorted(models, key=lambda model: model[0]):
        if len(models) > MAX_SPLIT_MODELS_PER_WORKER * n_workers:
            tasks.append(WorkerTask(run, fits))
        else:
            split_fits = _split_evenly if cost_rank == LINEAR_COST_RANK else _split_decreasing
            tasks += [WorkerTask(run, chunk) for chunk in split_fits(fits, n_workers)]
    return tasks


def _choose_stack_count(n_nets: int, n_rows: int, cost: StackCost, n_workers: int, n_spare_cores: int) -> int:
    """Return how many stacks to split `n_nets` nets into: enough to fit in memory and to use the idle cores."""
    budget_bytes = min(MAX_STACK_BYTES, psutil.virtual_memory().available * MEMORY_FRACTION / n_workers)
    net_bytes = 2 * n_rows * max(64, cost.row_bytes)  # the rows are held twice while a stack is built
    n_for_memory = math.ceil(n_nets / max(1, min(MAX_STACK_SIZE, budget_bytes // net_bytes)))
    if n_for_memory > 1:
        n_for_memory = math.ceil(n_for_memory / n_workers) * n_workers
    n_for_compute = min(n_workers, int(n_nets * cost.step_multiplications / STEP_OVERHEAD / 2))
    return max(n_for_memory, n_for_compute, min(n_spare_cores, n_nets // 2), 1)


def _split_evenly(fits: list[Fit], n_chunks: int) -> Iterable[list[Fit]]:
    """Split `fits` into at most `n_chunks` contiguous chunks of nearly equal size."""
    n_chunks = min(n_chunks, len(fits))
    return [fits[i * len(fits) // n_chunks : (i + 1) * len(fits) // n_chunks] for i in range(n_chunks)]


def _split_decreasing(fits: list[Fit], n_workers: int) -> Iterable[list[Fit]]:
    """Split `fits` into chunks of decreasing size. Large ones save forks, and small ones keep `n_workers` busy."""
    while fits:
        size = math.ceil(len(fits) / (n_workers + 1))
        yield fits[:size]
        fits = fits[size:]
