"""State the verdict in plain language: the recommendation first, and "higher" or "lower" in place of signs."""

import math

from pairfold.report.data_warnings import describe_excluded_rows, describe_suspected_leaks, join_sentences
from pairfold.report.formatting import format_list, format_score, format_score_label, get_display_name
from pairfold.report.ranking import find_advised_model
from pairfold.report.result_schema import GainEntry, RunResult, VerdictEntry, VerdictText, get_settings
from pairfold.stats.paired import ALPHA
from pairfold.stats.verdict import GainOutcome, classify_gain

MIN_INFORMATIVE_ROC_AUC = 0.65
BLEND_CONCLUSIONS: dict[GainOutcome, str] = {
    "relevant": "The blend helps",
    "negative": "The blend is worse",
    "irrelevant": "The blend shows no gain that matters",
    "undecided": "These data cannot tell whether the blend gains enough to matter",
}
NET_SHARE_CONCLUSIONS: dict[GainOutcome, str] = {
    "relevant": "The nets improve it",
    "negative": "The nets make it worse",
    "irrelevant": "The nets' share is too small to matter",
    "undecided": "Whether the nets' share matters is undecided",
}


def describe_verdict(verdict: VerdictEntry, result: RunResult, *, can_predict_blend: bool = True) -> VerdictText:
    """Return the texts of `verdict`, which belongs to `result`. A suspected leak comes before the recommendation.

    `can_predict_blend` is whether `predict --model blend` uses the blend of `verdict`.
    """
    advice, reasons = _describe_outcome(verdict, result)
    advice = join_sentences(describe_suspected_leaks(result["dataset"]), advice)
    missing = f"Missing from this verdict: {format_list(verdict['missing'])}." if verdict["missing"] else ""
    sentence = join_sentences(advice, reasons, missing, describe_excluded_rows(result["dataset"]))
    blend_sentence = _describe_blend(verdict, result, can_predict=can_predict_blend)
    return {"advice": advice, "sentence": sentence, "blend_sentence": blend_sentence}


def describe_advised_score(name: str, mean: float, low: float, high: float, result: RunResult) -> str:
    """State the `mean` score of the model `name` of `result`, with its interval from `low` to `high`."""
    interval = f"likely {format_score(low, result)} to {format_score(high, result)}"
    if not math.isfinite(high - low):
        interval = "too few rows or groups for an interval"
    metric, score = format_score_label(result, ""), format_score(mean, result)
    return f"The {metric} of {get_display_name(name, result)} is {score} ({interval})."


def _describe_outcome(verdict: VerdictEntry, result: RunResult) -> tuple[str, str]:
    """Return the recommendation for the outcome of `verdict`, and its reasons."""
    target = f"'{name}'" if (name := result["dataset"].get("target")) else "the target"
    qualifier = " that finished" if verdict["missing"] else ""
    if verdict["outcome"] == "no_signal":
        return _describe_no_signal(verdict, result, target, qualifier)

    net, baseline = get_display_name(verdict["net"], result), get_display_name(verdict["baseline"], result)
    baseline_mean = get_settings(result)[verdict["baseline"]]["mean"]
    difference = _describe_gain(verdict, baseline_mean, result, baseline)
    if verdict["outcome"] == "adopt_net":
        reasons = f"It beats every baseline{qualifier}, of which {baseline} is the best. It has {difference}."
        return f"Use the net {net} to predict {target}.", reasons

    advice = f"Use {baseline} to predict {target}"
    comparison = f"The best net, {net}, has {difference}.{_explain_wider_interval(verdict, result)}"
    if verdict["outcome"] == "baseline_better":
        return f"{advice}.", f"Every net{qualifier} is worse. {comparison}"

    max_gain = _format_gain(verdict["at_stake"], baseline_mean, result)
    if verdict["outcome"] == "no_relevant_gain":
        is_worse = verdict["gain"] < 0 and _is_pair_significant(verdict, result)
        summary = "As scored, the net is worse" if is_worse else "No net is better by enough to matter"
        margin = _format_gain(verdict["margin"], baseline_mean, result)
        return f"{advice}.", f"{summary}. {comparison} At best a net gains {max_gain}, and the margin is {margin}."

    return f"{advice} for now.", (
        f"These data cannot tell whether a net is better. {comparison} Going without a net costs at most "
        f"{max_gain} in {result['scale']['label']}.{_describe_rows_needed(verdict, result)}"
    )


def _describe_no_signal(verdict: VerdictEntry, result: RunResult, target: str, qualifier: str) -> tuple[str, str]:
    """Return the recommendation and the reasons for `no_signal`. `qualifier` restricts the word "model"."""
    metric, dummy_score = result["scale"]["label"], format_score(result["chance"], result)
    if (roc_auc := verdict["best_roc_auc"] or 0) >= MIN_INFORMATIVE_ROC_AUC:
        return (
            f"Do not expect a better {metric} for {target} than from always predicting one class.",
            f"That scores {dummy_score}, and no model{qualifier} detectably beats it. Yet the best ROC AUC is "
            f"{roc_auc:.2f}, where chance is 0.5, so another metric may suit these data better.",
        )
    return (
        f"Do not rely on any of these models to predict {target}.",
        f"None{qualifier} detectably beats a dummy prediction that ignores the features, whose {metric} is "
        f"{dummy_score}. The features may be uninformative, or the rows may be too few.",
    )


def _explain_wider_interval(verdict: VerdictEntry, result: RunResult) -> str:
    """Return why the interval of `verdict` includes zero while its pair's in `result` does not, or else ""."""
    if not _is_pair_significant(verdict, result) or not verdict["low"] <= 0 <= verdict["high"]:
        return ""
    better, worse = verdict["net"], verdict["baseline"]
    if verdict["gain"] < 0:
        better, worse = worse, better
    averaging_gains, seed_gains = verdict["lifts"], verdict.get("seed_lifts", {})
    if averaging_gains.get(worse, -math.inf) > averaging_gains.get(better, math.inf):
        reason = f"`predict` averages the folds, which improves {get_display_name(worse, result)} more"
    elif seed_gains.get(worse, 0) > seed_gains.get(better, 0):
        reason = f"`predict` averages the seeds, which improves {get_display_name(worse, result)} more"
    else:
        reason = "several models are in contention"
    return f" That range is wider than the pair's own, since {reason}."


def _describe_blend(verdict: VerdictEntry, result: RunResult, *, can_predict: bool) -> str:
    """Return what the blend of `verdict` gains over the advised model, and how much of that is owed to the nets.

    Return "" if there is no blend or no signal. With `can_predict`, a relevant gain ends with the option that uses it.
    """
    blend, advised = verdict["blend"], find_advised_model(result)
    if not blend or not advised or verdict["outcome"] == "no_signal":
        return ""
    advised_name = get_display_name(advised, result)
    if blend["models"] == [advised]:
        return f"The blend gives all its weight to {advised_name}."

    def classify(entry: GainEntry) -> GainOutcome:
        return classify_gain(entry["gain"], entry["low"], entry["high"], verdict["margin"])

    def describe(entry: GainEntry, reference: str) -> str:
        return _describe_gain(entry, blend["mean"] - result["scale"]["sign"] * entry["gain"], result, reference)

    total = blend["over_advised"]
    if all(get_settings(result)[name]["kind"] == "baseline" for name in blend["models"]):
        net_share = "No net has any weight in it."
    elif blend["against"] == [advised] and math.isclose(blend["gain"], total["gain"]):
        net_share = "All of that difference is owed to the nets."
    else:
        net_share = f"{NET_SHARE_CONCLUSIONS[classify(blend)]}: it has {describe(blend, 'without them')}."
    usage = "`predict --model blend` uses it." if can_predict and classify(total) == "relevant" else ""
    conclusion = f"{BLEND_CONCLUSIONS[classify(total)]}: it has {describe(total, advised_name)}."
    return join_sentences(conclusion, net_share, usage)


def _describe_gain(entry: GainEntry, reference_mean: float, result: RunResult, reference: str) -> str:
    """Describe the gain in `entry` over `reference`, as in "12 % lower RMSE than ridge (likely 8 % to 16 % lower)"."""

    def describe(gain: float) -> tuple[str, str]:
        """Return the magnitude of `gain`, and the direction in which it moves the score."""
        return _format_gain(gain, reference_mean, result), "lower" if result["scale"]["sign"] * gain < 0 else "higher"

    (low, low_direction), (high, high_direction) = describe(entry["low"]), describe(entry["high"])
    if low_direction != high_direction:
        interval = f"{low} {low_direction} to {high} {high_direction}"
    elif abs(entry["low"]) < abs(entry["high"]):
        interval = f"{low} to {high} {high_direction}"
    else:
        interval = f"{high} to {low} {low_direction}"
    magnitude, direction = describe(entry["gain"])
    metric, rounds_to_zero = result["scale"]["label"], not magnitude.strip("0. %")
    comparison = f"about the same {metric} as" if rounds_to_zero else f"{magnitude} {direction} {metric} than"
    return f"{comparison} {reference} (likely {interval})"


def _format_gain(gain: float, reference_mean: float, result: RunResult) -> str:
    """Format the magnitude of `gain`: in the metric's units, or for an error, as a percentage of `reference_mean`.

    An error's units say little, and it cannot fall by more than 100 %.
    """
    if result["scale"]["sign"] < 0 < reference_mean:
        percentage = 100 * abs(min(gain, reference_mean)) / reference_mean
        return f"{percentage:,.{0 if percentage >= 10 else 1}f} %"
    return format_score(abs(gain), result)


def _is_pair_significant(verdict: VerdictEntry, result: RunResult) -> bool:
    """Return whether the paired test in `result` between the net and the baseline of `verdict` is significant."""
    pair = next(pair for pair in result["pairs"] if (pair["a"], pair["b"]) == (verdict["net"], verdict["baseline"]))
    return pair["p"] < ALPHA


def _describe_rows_needed(verdict: VerdictEntry, result: RunResult) -> str:
    """Return a sentence on how many rows would settle `verdict`, or on more seeds if rows would not, or ""."""
    if not verdict["rows_needed"]:
        return " More seeds would narrow that range." if result["replicates"] else ""
    design, condition = result["design"], ""
    if design["by_time"]:
        condition = ", over a longer time,"
    elif design["n_groups"] and 2 * design["n_groups"] < design["n_rows"]:
        condition = ", from new groups,"
    return f" Roughly {verdict['rows_needed']:,} rows{condition} would decide."
