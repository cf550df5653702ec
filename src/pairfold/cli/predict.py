"""The `predict` command."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from tempfile import SpooledTemporaryFile
from typing import TYPE_CHECKING, Any

from pairfold.cli.positionals import parse_overrides, require_allowed_keys, split_positionals
from pairfold.config.overrides import FILE_KEYS, Override, split_names
from pairfold.config.saved_runs import open_saved_run
from pairfold.errors import InputError
from pairfold.store.run_directory import RunDirectory

if TYPE_CHECKING:
    import pandas as pd

    from pairfold.inference.predictor import Predictor
    from pairfold.report.result_schema import VerdictEntry

# For `predict`, these keys of `dataset` describe the format of the new file.
READING_KEYS = ("header", "separator", "quotes", "sheet", "skip_lines", "decimal", "date_format", "encoding")
MAX_SPOOL_MEMORY_BYTES = 64_000_000  # more predictions wait for their score in a temporary file


def predict(arguments: Namespace) -> int:
    """Write predictions for the file named in `arguments`, and score them if it has the target. Return 0."""
    directory, source, path_overrides, reading = _parse_positionals(arguments.positionals)
    spec = open_saved_run(directory, path_overrides, trust=arguments.trust)
    from pairfold.cli.csv_output import check_destination, write_csv
    from pairfold.data.io.options import format_count
    from pairfold.inference.prediction_spool import PredictionSpool
    from pairfold.inference.predictor import Predictor
    from pairfold.inference.scoring import read_new_ground_truth, score_new_predictions
    from pairfold.report.data_warnings import describe_suspected_leaks
    from pairfold.report.report_data import ReportData
    from pairfold.report.terminal import escape_unprintable

    output_path = check_destination(arguments.out, [source, *map(spec.dataset.arguments.get, ("path", "test"))])
    report_data = ReportData.from_directories([directory])
    models = report_data.resolve_prediction_models(arguments.model)
    predictor = Predictor(directory, spec, list(models), trust=arguments.trust, weights=tuple(models.values()))
    keep = [name for names in arguments.keep for name in split_names(names)]
    options = {key: getattr(arguments, key) for key in ("refit", "interval", "threshold")}
    ground_truth = None

    def iter_chunks(spool: PredictionSpool) -> Iterator["pd.DataFrame"]:
        """Yield the output in chunks. Predictions are added to `spool` only if the file has the target."""
        nonlocal ground_truth
        for index, chunk in enumerate(predictor.predict(source, keep, **options, **reading)):
            if index == 0:
                ground_truth = read_new_ground_truth(predictor, source, **reading)
            if ground_truth:
                spool.append(predictor.task.from_columns(chunk))
            yield chunk

    spool_directory = str(output_path.parent) if output_path else None  # the default directory may be in memory
    with SpooledTemporaryFile(MAX_SPOOL_MEMORY_BYTES, dir=spool_directory) as spool_file:
        spool = PredictionSpool(spool_file)
        n_rows = write_csv(iter_chunks(spool), output_path)
        description = predictor.model_description
        if len(models) > 1:
            description = f"the {'blend' if report_data.is_blend(arguments.model) else 'average'} of {description}"
        messages = [
            escape_unprintable(describe_suspected_leaks(directory.data["dataset"])),
            f"Wrote {format_count(n_rows, 'row')} to {output_path or 'standard output'} with {description}.",
            *_describe_output(predictor, report_data.result["verdict"], arguments),
        ]
        if ground_truth:
            try:
                messages.append(score_new_predictions(predictor, ground_truth, spool, arguments.threshold).sentence)
            except InputError as error:  # the predictions are valid without a score
                messages.append(f"There is no score: {error}")
    print(" ".join(filter(None, messages)), file=sys.stdout if output_path else sys.stderr)
    return 0


def _parse_positionals(positionals: list[str]) -> tuple[RunDirectory, str, list[Override], dict[str, Any]]:
    """Split `positionals` into the run, the new file, overrides of the training files' paths, and reading options."""
    paths, override_arguments, hydra_arguments = split_positionals(positionals)
    if len(paths) != 2:
        raise InputError("predict needs a run and a file: pairfold predict RUN FILE --out FILE.csv")
    overrides = require_allowed_keys(
        parse_overrides(override_arguments + hydra_arguments), *FILE_KEYS, *(f"dataset.{key}" for key in READING_KEYS)
    )
    path_overrides = [override for override in overrides if override.key in FILE_KEYS]
    reading = {
        override.key.removeprefix("dataset."): override.value for override in overrides if override.key not in FILE_KEYS
    }
    return RunDirectory(paths[0]), paths[1], path_overrides, reading


def _describe_output(predictor: "Predictor", verdict: "VerdictEntry | None", arguments: Namespace) -> list[str]:
    """Return sentences that explain the output columns of `predictor`, with a warning if `verdict` found no signal."""
    sentences = [f"`prediction` is {predictor.describe_decision_rule(arguments.threshold)}."]
    if verdict and verdict["outcome"] == "no_signal":
        sentences.append("Warning: no model of this run detectably beat chance.")
    if arguments.interval:
        sentences.append(f"About {100 * arguments.interval:g} % of such rows' targets lie between `low` and `high`.")
    return sentences
