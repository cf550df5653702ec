"""`Result`, which `pairfold.compare` returns and `pairfold.load` opens."""

import logging
from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Union

import numpy as np
import pandas as pd

from pairfold.config.saved_runs import open_saved_run
from pairfold.data.dataset import Dataset
from pairfold.data.io.options import as_list
from pairfold.data.tables.ground_truth import get_original_labels
from pairfold.errors import InputError
from pairfold.files import is_valid_file, make_damaged_file_error
from pairfold.inference.fold_models import FoldModels
from pairfold.inference.predictor import Predictor
from pairfold.inference.scoring import has_table_rows, read_new_ground_truth, score_new_predictions
from pairfold.inference.sklearn_estimator import Classifier, Regressor
from pairfold.report.data_warnings import describe_suspected_leaks
from pairfold.report.formatting import has_unequal_fold_counts
from pairfold.report.report_data import ReportData
from pairfold.report.result_schema import VerdictEntry
from pairfold.report.terminal import escape_unprintable, render_result
from pairfold.spec.run import RunSpec

if TYPE_CHECKING:
    from pairfold.training.estimator import EstimatorModel
    from pairfold.training.net_learner import NetModel

logger = logging.getLogger(__name__)

# `Any` stands for the member that only the run determines. Jedi cannot infer a `|` that includes it, but can a `Union`.
FittedEstimator = Union[Classifier, Regressor, Any]  # noqa: UP007
FittedModel = Union["NetModel", "EstimatorModel", Any]


class Result:
    """The scores, the verdict and the fitted models of one run.

    Get one from `pairfold.compare` or `pairfold.load`; the constructor is internal. Its `repr` is the terminal report,
    and a notebook shows the HTML report.

    Examples
    --------
    >>> result = pairfold.compare("customers.csv", "churn")
    >>> result.verdict["sentence"]
    >>> result.predict("new_customers.csv")
    """

    def __init__(
        self,
        report_data: ReportData,
        spec: RunSpec | None = None,
        dataset: Dataset | None = None,
        *,
        trust: bool = True,
    ) -> None:
        self._report_data = report_data
        self._directory = report_data.directories[0]
        # A run made in this process keeps its spec and dataset, which may hold objects that were not saved.
        self._spec = spec
        self._dataset = dataset
        self._trust = trust
        self._predictors: dict[tuple[str, ...], Predictor] = {}
        self._has_warned_of_leaks = False

    @property
    def path(self) -> Path:
        """The run directory."""
        return self._directory.path

    @property
    def report_data(self) -> ReportData:
        """What the reports are drawn from.

        Its `result` is the contents of `result.json`, which `RunResult` describes. `recommended_model` is the name
        that `predict` defaults to, and `model_directories` has the path of each compared model's files.
        """
        return self._report_data

    @property
    def verdict(self) -> VerdictEntry | None:
        """The verdict as stored in `result.json`, or None without both a finished net and a finished baseline.

        Its keys include `outcome`, `sentence`, `net`, `baseline`, and the net's `gain` with its bounds `low` and
        `high`. `VerdictEntry` describes them all.
        """
        return self.report_data.result["verdict"]

    @property
    def models(self) -> pd.DataFrame:
        """One row per model, with its `kind`, `mean` score and `seconds`, and `leaky` and `error` if any has one.

        If the means are over different numbers of folds, `folds` has those numbers.
        """
        table = pd.DataFrame.from_dict(self.report_data.result["models"], orient="index").rename_axis("model")
        if has_unequal_fold_counts(self.report_data.result):
            table["folds"] = table["scores"].str.len()
        return table[[key for key in ("kind", "mean", "seconds", "folds", "leaky", "error") if key in table]]

    @property
    def replicates(self) -> pd.DataFrame:
        """One row per setting of a sweep over `seed`, with its `kind`, `models`, and their `mean` and `std`.

        `verdict` and `pairs` then name these settings. Without such a sweep, the table has no rows.
        """
        table = pd.DataFrame.from_dict(self.report_data.result.get("replicates", {}), orient="index")
        return table.reindex(columns=["kind", "models", "mean", "std"]).rename_axis("setting")

    @property
    def scores(self) -> pd.DataFrame:
        """The test scores, with one row per fold and one column per finished model.

        The column of a model with fewer repeats than another ends in NaN.
        """
        models = self.report_data.result["models"]
        columns = {name: pd.Series(model["scores"], dtype=float) for name, model in models.items() if "scores" in model}
        return pd.DataFrame(columns).rename_axis("fold")

    @property
    def pairs(self) -> pd.DataFrame:
        """The paired tests, with one row per pair of finished models.

        `diff` is the mean score of `a` minus that of `b`, `low` and `high` bound its 95 % interval, and `p` is the
        p-value. `se` and `se_plain` are standard errors from the fold scores alone.
        """
        return pd.DataFrame(self.report_data.result["pairs"])

    @property
    def errors(self) -> dict[str, str]:
        """The error message of each failed or unfinished model, by name."""
        return {name: model["error"] for name, model in self.report_data.result["models"].items() if "error" in model}

    @property
    def predictions(self) -> pd.DataFrame:
        """The out-of-fold predictions, with one row per finished model, repeat and test row.

        The columns are `model`, `fold`, `target`, `prediction` and, for classification, `p_<label>`. The index is
        that of the DataFrame given to `compare`, or else the row number.
        """
        if self.scores.empty:
            raise InputError(f"{self.path} has no finished model, and so no predictions; see `pairfold resume`.")
        tables = {}
        for name in self.scores:
            path = self.report_data.get_job_directory(name) / "predictions.parquet"
            if not is_valid_file(path):
                raise make_damaged_file_error(path)
            tables[name] = pd.read_parquet(path).sort_values(["row", "fold"])
        table = pd.concat(tables, names=["model"]).reset_index("model").set_index("row")
        if (index := self._get_original_index()) is not None:
            table = table.set_axis(index[table.index])
        return self._restore_labels(table, ["target", "prediction"])

    def predict(
        self,
        data: Any,
        *,
        model: str | None = None,
        keep: str | Sequence[str] = (),
        refit: bool = False,
        fold: int | None = None,
        interval: float | None = None,
        threshold: float | None = None,
        header: bool | None = None,
        separator: str | None = None,
        quotes: bool | None = None,
        sheet: str | None = None,
        skip_lines: int | Sequence[int] | None = None,
        decimal: Literal[".", ","] | None = None,
        date_format: str | None = None,
        encoding: str | None = None,
    ) -> pd.DataFrame:
        """Predict the target of new rows, by default with the average of the recommended model's fold models.

        The parameters from `header` on describe how `data` is written. Each one that is None is inferred from
        `data` and from the training data.

        Parameters
        ----------
        data : path, DataFrame, array-like or torch Dataset
            The new rows, with the raw columns that the run was given.
        model : str, optional
            A model's name, or "blend" for the weighted ensemble. By default, the model that the verdict recommends.
            The name of a setting in `replicates` selects the average of its seeds.
        keep : str or sequence of str, default ()
            Columns of `data` to copy to the output, such as an identifier.
        refit : bool, default False
            Use one model fitted on all rows. It is trained on first use.
        fold : int, optional
            Use only the model of this fold. Cannot be combined with `refit`.
        interval : float, optional
            For regression, the coverage of a prediction interval, such as 0.9.
        threshold : float, optional
            For binary classification, the decision threshold on the probability of the positive class.
        header : bool, optional
            Whether the first line holds the column names.
        separator : str, optional
            The field separator: one character, "tab" or "space".
        quotes : bool, optional
            Whether double quotes enclose fields.
        sheet : str, optional
            The sheet of an Excel workbook.
        skip_lines : int or sequence of int, optional
            Line numbers to skip, counted from 1.
        decimal : {".", ","}, optional
            The decimal separator.
        date_format : str, optional
            A `strptime` pattern, such as "%d/%m/%Y".
        encoding : str, optional
            The text encoding, such as "cp1251".

        Returns
        -------
        DataFrame
            One row per row of `data`, under its index if it is a DataFrame. The columns are those in `keep`,
            `prediction`, `p_<label>` for each class, and with `interval` the bounds `low` and `high`.

        Raises
        ------
        InputError
            If `data` cannot be read as the training data was, or `model` cannot predict.
        """
        reading = _drop_unset(
            header=header,
            separator=separator,
            quotes=quotes,
            sheet=sheet,
            skip_lines=skip_lines,
            decimal=decimal,
            date_format=date_format,
            encoding=encoding,
        )
        predictor = self._get_predictor(model)
        self._warn_of_leaks()
        source = predictor.inference_spec.as_source(data)
        keep = [keep] if isinstance(keep, str) else list(keep)
        chunks = predictor.predict(
            source, keep, refit=refit, fold=fold, interval=interval, threshold=threshold, **reading
        )
        table = self._restore_labels(pd.concat(chunks, ignore_index=True), ["prediction"])
        if isinstance(source, pd.DataFrame) and len(source) == len(table):
            return table.set_axis(source.index)
        return table

    def score(
        self,
        data: Any,
        *,
        model: str | None = None,
        refit: bool = False,
        fold: int | None = None,
        threshold: float | None = None,
        header: bool | None = None,
        separator: str | None = None,
        quotes: bool | None = None,
        sheet: str | None = None,
        skip_lines: int | Sequence[int] | None = None,
        decimal: Literal[".", ","] | None = None,
        date_format: str | None = None,
        encoding: str | None = None,
    ) -> float:
        """Compute the run's metric on new labelled rows.

        Parameters
        ----------
        data : path or DataFrame
            The new rows, including the target column. If the run had sample weights and `data` has their column,
            the score is weighted.
        model, refit, fold, threshold
            Which predictions to score, as in `predict`.
        header, separator, quotes, sheet, skip_lines, decimal, date_format, encoding
            How `data` is written, as in `predict`.

        Returns
        -------
        float
            The score. An error metric such as RMSE is not negated, so lower is better.

        Raises
        ------
        InputError
            If `data` has no target column, a target is not in the training unit, over 5 % of the rows have a class that
            training lacked, or the metric is undefined on its rows.
        """
        reading = _drop_unset(
            header=header,
            separator=separator,
            quotes=quotes,
            sheet=sheet,
            skip_lines=skip_lines,
            decimal=decimal,
            date_format=date_format,
            encoding=encoding,
        )
        predictor = self._get_predictor(model)
        source = predictor.inference_spec.as_source(data)
        table = self.predict(source, model=model, refit=refit, fold=fold, threshold=threshold, **reading)
        ground_truth = read_new_ground_truth(predictor, source, **reading)
        if not ground_truth:
            raise InputError("A score needs a table that has the run's target column.")
        score = score_new_predictions(predictor, ground_truth, predictor.task.from_columns(table), threshold)
        if score.excluded_row_count:
            logger.warning(score.sentence)
        return score.value

    def estimator(self, model: str | None = None, *, refit: bool = False) -> FittedEstimator:
        """Return the model that `predict` uses, as a fitted scikit-learn estimator.

        Parameters
        ----------
        model, refit
            Which model to return, as in `predict`.

        Returns
        -------
        Classifier or Regressor
            An estimator that takes raw rows, and needs no file of the run.
        """
        self._warn_of_leaks()
        return self._get_predictor(model).build_estimator(refit=refit)

    def importance(self, model: str | None = None, *, rows: int | None = None) -> pd.DataFrame:
        """Return the permutation importance of each source column, measured on held-out rows.

        Parameters
        ----------
        model : str, optional
            A model's name, or "blend". By default, the model that the verdict recommends. A setting stands for its
            first seed.
        rows : int, optional
            The number of held-out rows to use. The default depends on the table's size.

        Returns
        -------
        DataFrame
            One row per column. `drop` is how much the score worsens when that column is shuffled, and `low` and
            `high` bound its 95 % interval.
        """
        from pairfold.inference.importance import load_or_compute_importance

        if self.report_data.is_blend(model):
            fold_models = self._get_predictor(model).fold_models
            weights = self.report_data.resolve_prediction_models(model)
            members = {fold_models[job]: weight for job, weight in weights.items()}
        else:
            members = {self._get_fold_models(model): 1.0}
        columns = load_or_compute_importance(members, rows)["columns"]
        return pd.DataFrame.from_dict(columns, orient="index").rename_axis("column")

    def fold_model(self, fold: int, model: str | None = None) -> FittedModel:
        """Load the fitted model that was scored on one fold.

        Parameters
        ----------
        fold : int
            The index of a fold of the first repeat, from 0.
        model : str, optional
            A model's name. By default, the model that the verdict recommends. A setting stands for its first seed.

        Returns
        -------
        NetModel or EstimatorModel
            An object with the fitted `encoder`, and the `net` or the `estimator`.
        """
        return self._get_fold_models(model).load_fold_model(fold)

    def _get_predictor(self, model: str | None) -> Predictor:
        """Return the predictor of `model`. It is cached, so that repeated calls load the fitted models once."""
        weights = self.report_data.resolve_prediction_models(model)
        if (names := tuple(weights)) not in self._predictors:
            spec = self._spec or open_saved_run(self._directory, [], trust=self._trust)
            self._predictors[names] = Predictor(
                self._directory,
                spec,
                list(names),
                trust=self._trust,
                dataset=self._dataset,
                weights=tuple(weights.values()),
            )
        return self._predictors[names]

    def _get_fold_models(self, model: str | None) -> FoldModels:
        """Return the fold models of `model`, or of its first seed. It must not be the blend."""
        if self.report_data.is_blend(model):
            names = ", ".join(self.report_data.resolve_prediction_models(model))
            raise InputError(f"The blend is several models. Name one of them: {names}.")
        job = self.report_data.resolve_jobs(model)[0]
        return self._get_predictor(model).fold_models[job]

    def _warn_of_leaks(self) -> None:
        """Log the suspected leaks of the training data, on the first call only."""
        if not self._has_warned_of_leaks and (warning := describe_suspected_leaks(self._directory.data["dataset"])):
            logger.warning(escape_unprintable(warning))
        self._has_warned_of_leaks = True

    def _restore_labels(self, table: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
        """Replace the string labels in `columns` of `table` with the user's original values, in place."""
        labels = self._directory.data["dataset"]["labels"]
        if not labels:
            return table
        original_labels = get_original_labels(self._directory.data["schema"], labels)
        codes = {label: code for code, label in enumerate(labels)}
        for name in columns:
            table[name] = original_labels[np.fromiter(map(codes.__getitem__, table[name].tolist()), int, len(table))]
        return table

    def _get_original_index(self) -> pd.Index | None:
        """Return the index of the training DataFrame followed by the test DataFrame's, or None for other sources."""
        settings = self._spec.dataset.arguments if self._spec else {}
        frames = [settings[key] for key in ("path", "test") if settings.get(key) is not None]
        if not frames or not all(isinstance(frame, pd.DataFrame) for frame in frames):
            return None
        skipped = [int(line) - 1 for line in as_list(settings.get("skip_lines")) if int(line) <= len(frames[0])]
        index = frames[0].index.delete(skipped).append([frame.index for frame in frames[1:]])
        return index if has_table_rows(self._directory.data["schema"]) else None

    def __repr__(self) -> str:
        return render_result(self.report_data.result)

    def _repr_html_(self) -> str:
        page = escape((self.path / "report.html").read_text("utf-8"))
        return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:720px;border:0"></iframe>'


def _drop_unset(**options: Any) -> dict[str, Any]:
    """Return the `options` that are not None, so that the others keep the values inherited from training."""
    return {key: value for key, value in options.items() if value is not None}
