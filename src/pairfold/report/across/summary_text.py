"""The summary sentence and the caveats of the result across datasets."""

from collections.abc import Iterator

from pairfold.report.caveats import has_warnings
from pairfold.report.data_warnings import describe_excluded_rows
from pairfold.report.formatting import format_list
from pairfold.report.report_data import ReportData
from pairfold.report.result_schema import AcrossResult
from pairfold.stats.paired import ALPHA
from pairfold.stats.ranks import MAX_PAIRED_MODELS, MIN_DATASETS, count_datasets_needed

TEST_NAMES = {"friedman": "Friedman's test", "wilcoxon": "Wilcoxon's test"}


def describe_ranking(result: AcrossResult) -> str:
    """State which models have the best mean rank in `result`, and what the tests show."""
    ranks, n_datasets, p = result["ranks"], result["n_datasets"], result["p"]
    if not ranks:
        return "There are no ranks: that takes two models that every dataset has, and a dataset that has finished."
    leaders = [name for name in ranks if ranks[name] == min(ranks.values())]
    best = leaders[0]
    summary = (
        f"{format_list(leaders)} {'has' if len(leaders) == 1 else 'share'} the best mean rank, "
        f"{ranks[best]:.2f} of {len(ranks)}, over {n_datasets} {'datasets' if n_datasets > 1 else 'dataset'}."
    )
    if p is None or result["test"] is None:
        return f"{summary} That is too few for any test, which takes {MIN_DATASETS}, so the ranks prove nothing."
    test = f"{TEST_NAMES[result['test']]}, " + ("p < 0.001" if p < 0.001 else f"p = {p:.3f}")
    if p >= ALPHA:
        return f"{summary} No difference between the models is significant ({test})."
    beaten = [pair["b"] for pair in result["pairs"] if pair["a"] == pair["better"] == best]
    if not beaten:
        return f"{summary} The models differ ({test}), but no pairwise test shows {best} to be the better one."
    return f"{summary} The models differ ({test}), and {best} is significantly better than {format_list(beaten)}."


def describe_verdict_counts(result: AcrossResult) -> str:
    """State how many datasets in `result` have each outcome."""
    return f"Verdicts: {', '.join(f'{count} {outcome}' for outcome, count in result['verdicts'].items())}."


def collect_across_caveats(result: AcrossResult, runs: dict[str, ReportData]) -> list[str]:
    """Return the caveats of `result`, which was built from `runs`."""
    return [*_iter_ranking_caveats(result, runs), *_iter_run_caveats(runs)]


def _iter_ranking_caveats(result: AcrossResult, runs: dict[str, ReportData]) -> Iterator[str]:
    """Yield the caveats on the power of the tests in `result`, and on how datasets and models were counted."""
    ranks = result["ranks"]
    if len(ranks) > MAX_PAIRED_MODELS:
        yield f"Pairs are tested only among up to {MAX_PAIRED_MODELS} models."
    elif ranks and result["n_datasets"] < (n_needed := count_datasets_needed(len(ranks))):
        yield (
            f"Too few datasets for any pair to differ significantly: among {len(ranks)} models that takes {n_needed}, "
            "even if one wins on all of them."
        )
    ranked_runs = []
    for name, dataset in result["datasets"].items():
        if len(dataset["runs"]) > 1:
            counted = "them all" if dataset["counted"] == dataset["runs"] else format_list(dataset["counted"])
            names = format_list(dataset["runs"], separator="; ")
            yield f"These are one dataset, and count once, with the mean scores of {counted}: {names}."
        if name not in result["left_out"]:
            ranked_runs += dataset["counted"]
    for name, reason in result["left_out"].items():
        yield f"{name} is left out of the ranks: {reason}."
    if result["unranked"]:
        yield f"Not ranked, because only some of the datasets have it: {format_list(result['unranked'])}."
    failures = [f"{model} on {name}" for name in ranked_runs for model in runs[name].failed_models if model in ranks]
    if failures:
        yield f"A model that failed ranks last there, and loses to each that finished: {format_list(failures)}."


def _iter_run_caveats(runs: dict[str, ReportData]) -> Iterator[str]:
    """Yield the caveats that carry over from the results of `runs`."""
    results = {name: run.result for name, run in runs.items()}
    for name, result in results.items():
        if excluded_rows := describe_excluded_rows(result["dataset"]):
            yield f"{name}: {excluded_rows}"
    if names := [name for name, result in results.items() if "logistic" in result["dataset"].get("shown_as", {})]:
        yield f"logistic stands for ridge regression on the regression tasks: {format_list(names)}."
    if any(model.get("leaky") for result in results.values() for model in result["models"].values()):
        yield "A LEAKY model selected its epoch on the test set, and is not ranked."
    if changed_settings := sorted({key for result in results.values() for key in result["chosen_afterwards"]}):
        yield f"Chosen afterwards, with the scores already known: the {' and '.join(changed_settings)}."
    if names := [name for name, result in results.items() if has_warnings(result)]:
        yield f"Read the warnings in the reports of: {format_list(names, 12)}."
