"""`Results`, which `pairfold.load` returns for a directory of several runs."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import pandas as pd

from pairfold.report.across.aggregate import AcrossReportData
from pairfold.report.result_schema import AcrossResult
from pairfold.result import Result
from pairfold.store.run_directory import RunDirectory


class Results(Mapping[str, Result]):
    """A mapping from each run's name to its `Result`, with the comparison of the models across the runs.

    Get one from `pairfold.load`; the constructor is internal. Its `repr` is the terminal report.

    Examples
    --------
    >>> results = pairfold.load("outputs/RUN")
    >>> results.ranks
    >>> results["churn"].predict("new_customers.csv")
    """

    def __init__(self, root: RunDirectory, *, trust: bool = False) -> None:
        self._root = root
        self._across = AcrossReportData.from_sweep(root)
        self._runs = {name: Result(report_data, trust=trust) for name, report_data in self._across.runs.items()}

    @property
    def path(self) -> Path:
        """The directory that holds the runs."""
        return self._root.path

    @property
    def across(self) -> AcrossResult:
        """The value of `across` in the top-level `result.json`. `AcrossResult` describes its keys."""
        return self._across.result

    @property
    def ranks(self) -> pd.Series:
        """Each ranked model's mean rank over the datasets, best first. The best possible rank is 1."""
        return pd.Series(self.across["ranks"], dtype=float, name="mean rank").rename_axis("model")

    @property
    def p(self) -> float | None:
        """The p-value of the hypothesis that all models are equally good, or None with too few datasets.

        It comes from Friedman's test, or for two models from Wilcoxon's signed-rank test.
        """
        return self.across["p"]

    @property
    def pairs(self) -> pd.DataFrame:
        """Wilcoxon's signed-rank tests, with one row per pair of ranked models.

        The columns are the models `a` and `b`, the `wins`, `ties` and `losses` of `a`, `p`, `p_holm` after Holm's
        correction, and the `better` model where the difference is significant.
        """
        return pd.DataFrame(self.across["pairs"])

    @property
    def scores(self) -> pd.DataFrame:
        """The mean scores, each in its run's metric, with one row per run and one column per model."""
        means = [run["means"] for run in self.across["runs"].values()]
        index = pd.Index(list(self), name="dataset")
        return pd.DataFrame(means, index=index, columns=list(self._across.display_names), dtype=float)

    @property
    def verdicts(self) -> pd.Series:
        """The outcome of each run's verdict, missing where a run has none."""
        outcomes = {name: run["outcome"] for name, run in self.across["runs"].items()}
        return pd.Series(outcomes, name="outcome").rename_axis("dataset")

    def __getitem__(self, name: str) -> Result:
        return self._runs[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._runs)

    def __len__(self) -> int:
        return len(self._runs)

    def __repr__(self) -> str:
        from pairfold.report.across.terminal import render_across_result

        return render_across_result(self._across)
