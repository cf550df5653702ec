"""The body of a worker process, and of a debug run: for each fit, train, predict the test rows, score and store."""

import time
import traceback
import zlib
from bdb import BdbQuit
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pairfold.data.dataset import Rows, Split
from pairfold.errors import ModelError, describe_error, format_traceback, is_disk_full
from pairfold.execution.image_diagnostics import extract_first_filters
from pairfold.execution.model_io import save_fold_model
from pairfold.execution.monitoring.debugging import refuse_debugger
from pairfold.execution.monitoring.run_log import ensure_run_log
from pairfold.execution.run import Run
from pairfold.execution.scheduler import WorkerTask
from pairfold.execution.tuning import fit_with_tuning
from pairfold.execution.worker_pool import block_parent_signals
from pairfold.spec.run import ProbeSpec
from pairfold.store.code_snapshot import use_code_snapshot
from pairfold.store.fits import Fit
from pairfold.store.migrations import map_moved_imports
from pairfold.store.run_directory import LOG_FILE
from pairfold.tracking.spool import Spool
from pairfold.training import create_learner
from pairfold.training.base import FitContext, FitRequest, FitResult, Model


def run_task(task: WorkerTask, device_index: int | None = None, spool: Spool | None = None) -> str:
    """Call `train_fits` in a worker process. If it fails, return the traceback from the user's code, if any."""
    if task.run.spec.models[task.fits[0].model].kind == "net":
        block_parent_signals()  # Lightning installs a SIGTERM handler of its own, which ends the fit
    with ensure_run_log(task.run.directory.path / LOG_FILE):
        try:
            train_fits(task, device_index, spool)
        except Exception as error:
            if is_disk_full(error):
                raise
            return format_traceback(error)
    return ""


def train_fits(task: WorkerTask, device_index: int | None, spool: Spool | None) -> None:
    """Train, score and store each fit of `task`. Record an exception for every unfinished model, and re-raise it."""
    run = task.run
    active_fits: dict[FitRequest, tuple[Fit, Split]] = {}

    def iter_requests() -> Iterator[FitRequest]:
        """Yield a request for each fit whose model has not failed, and register it in `active_fits`."""
        for fit in task.fits:
            if not run.directory.read_error(fit.model):
                split = _make_split(run, fit)
                request = _make_fit_request(run, fit, split, device_index, spool)
                active_fits[request] = fit, split
                yield request

    try:
        # The user may edit their code during the run, and a Lightning checkpoint from an older version may have
        # pickled pairfold's former import paths in its `hyper_parameters`.
        with (
            refuse_debugger(unless=bool(run.spec.debug)),
            use_code_snapshot(run.directory, run.spec),
            map_moved_imports(),
        ):
            learner = create_learner(run.spec.models[task.fits[0].model], run.problem)
            for request, fit_result in fit_with_tuning(learner, iter_requests()):
                fit, split = active_fits.pop(request)
                try:
                    _score_and_store(run, fit, split, request, fit_result)
                except ModelError as error:
                    label = f"fold {fit.fold} of probe {fit.probe}" if fit.probe else f"fold {fit.fold}"
                    run.directory.record_failure(fit.model, f"{label} {error}")
                del request, fit_result  # free this model before the next one is fitted
    except Exception as error:
        if is_disk_full(error) or isinstance(error, BdbQuit):
            raise
        message = describe_error(error)
        probes = {fit.probe for fit, _ in active_fits.values()}
        if len(probes) == 1 and "" not in probes:
            message += f" (in the probe {probes.pop()})"
        fail_unfinished_fits(task, message, traceback.format_exc())
        raise


def fail_unfinished_fits(task: WorkerTask, message: str, details: str = "") -> None:
    """Record `message` and `details` as the error of each model that has an unstored fit in `task`."""
    for fit in task.fits:
        if not fit.path.exists():
            fit.run_directory.record_failure(fit.model, message, details)


def _make_split(run: Run, fit: Fit) -> Split:
    """Return the training, validation and test rows of `fit`, after its probe if it has one."""
    split = run.folds[fit.fold].split(run.dataset)
    if fit.probe:
        split = _apply_probe(run, fit, split, fit.probe, run.expand_probes(refit=True)[fit.probe])
    if run.spec.models[fit.model].is_leaky:  # the only case in which training sees test targets
        truth = run.get_ground_truth(fit.fold)
        split = replace(split, stop=replace(split.score, targets=truth.targets, weights=truth.weights))
    return split


def _apply_probe(run: Run, fit: Fit, split: Split, name: str, probe: ProbeSpec) -> Split:
    """Apply `probe` to `split`, seeded by the fold and the probe's `name`, so that every model gets the same change."""
    rng = np.random.default_rng([run.spec.cv.seed, fit.fold, zlib.crc32(name.partition("@")[0].encode())])
    return probe.change.build(split, task=run.dataset.task, rng=rng)


def _make_fit_request(run: Run, fit: Fit, split: Split, device_index: int | None, spool: Spool | None) -> FitRequest:
    """Return the learner's input for `fit`, which omits the test rows of `split`."""
    spec = run.spec.models[fit.model]
    fit.stem.parent.mkdir(parents=True, exist_ok=True)
    context = FitContext(fit.stem, run.spec.checkpoint_seconds, run.is_trusted, device_index=device_index)
    if not fit.probe:
        output_directory = run.directory.get_model_directory(fit.model) / "lightning" / f"fold_{fit.fold}"
        log = spool.make_log_function(fit) if spool and spec.logger else None
        context = replace(context, output_directory=output_directory.absolute(), log=log)
    train, validation = map(run.feature_caches[fit.model].transform_rows, (split.fit, split.stop))
    resample_features = run.dataset.redraw if train.source is run.dataset.features else None
    return FitRequest(spec, train, validation, fit.fold, context, resample_features=resample_features)


def _score_and_store(run: Run, fit: Fit, split: Split, request: FitRequest, fit_result: FitResult) -> None:
    """Score the model in `fit_result` on the test rows of `split`, and save the record of `fit` and its fold model."""
    if (model := fit_result.model) is None:
        raise ModelError(fit_result.error)
    thresholds = np.array(fit_result.details["cut"]) if "cut" in fit_result.details else None
    start = time.perf_counter()
    predictions = _predict_rows(run, fit, model, split.score)
    seconds = fit_result.seconds + time.perf_counter() - start
    seconds += run.feature_caches[fit.model].embedding_seconds / len(run.folds)
    scores = run.score_predictions(fit.fold, predictions, thresholds)
    if fit.probe:
        fit.save({"probes": {fit.probe: scores}})
        return

    probe_scores = {}
    for name, probe in run.expand_probes(refit=False).items():
        probe_predictions = _predict_rows(run, fit, model, _apply_probe(run, fit, split, name, probe).score)
        probe_scores[name] = run.score_predictions(fit.fold, probe_predictions, thresholds)
    if run.should_save_model(fit):  # before the record, which marks the fit as finished
        learner = create_learner(request.spec, run.problem)
        save_fold_model(run.directory, fit.model, run.spec.cv.folds, learner, request, fit_result)
    record = {
        "scores": scores,
        "seconds": seconds,
        "curves": fit_result.curves,
        "details": fit_result.details,
        "trials": fit_result.trials,
        "probes": probe_scores,
    }
    filters = extract_first_filters(model) if fit.fold == 0 else {}
    fit.save(record, predictions=predictions, **filters)


def _predict_rows(run: Run, fit: Fit, model: Model, rows: Rows) -> np.ndarray:
    """Return the predictions of `model` for `rows`. Raise `ModelError` if any is NaN or infinite."""
    predictions = model.predict(run.feature_caches[fit.model].transform_rows(rows))
    if not np.isfinite(predictions).all():
        raise ModelError("has predictions that are not finite. If it diverged, try a lower learning rate.")
    return predictions
