"""Rank the models of one run, and select the pairs to show."""

import math

from pairfold.report.result_schema import PairEntry, RunResult, get_settings
from pairfold.stats.paired import ALPHA

MAX_MODELS_FOR_ALL_PAIRS = 4  # with more, each model is compared with one reference model


def rank_models(result: RunResult) -> list[str]:
    """Return the finished models of `result`, best first."""
    means = {name: model["mean"] for name, model in get_settings(result).items() if "mean" in model}
    return sorted(means, key=lambda name: -result["scale"]["sign"] * means[name])


def rank_non_leaky_models(result: RunResult) -> list[str]:
    """Return the finished models of `result` that are not leaky, best first."""
    return [name for name in rank_models(result) if not get_settings(result)[name].get("leaky")]


def find_advised_model(result: RunResult) -> str | None:
    """Return the model that the verdict of `result` advises, or without a verdict, the best one that is not leaky."""
    if verdict := result["verdict"]:
        return verdict["net"] if verdict["outcome"] == "adopt_net" else verdict["baseline"]
    return next(iter(rank_non_leaky_models(result)), None)


def find_best_models(result: RunResult) -> tuple[list[str], list[str]]:
    """Return the non-leaky models of `result` with the best mean, and those that are not significantly worse."""
    means = {name: get_settings(result)[name]["mean"] for name in rank_non_leaky_models(result)}
    best_mean = next(iter(means.values()), math.nan)
    best = [name for name, mean in means.items() if math.isclose(mean, best_mean, rel_tol=1e-12)]
    pairs = compare_with_best(result)
    return best, [name for name in means if name not in best and name in pairs and pairs[name]["p"] >= ALPHA]


def compare_with_best(result: RunResult) -> dict[str, PairEntry]:
    """Return each other model's pair with the best non-leaky model of `result`, which is the pair's `b`."""
    ranked = rank_non_leaky_models(result)
    return _compare_with(ranked[0], result) if ranked else {}


def select_main_pairs(result: RunResult) -> list[PairEntry]:
    """Return all pairs of `result` if it has few models, or else each model against a reference, best first.

    The reference is the verdict's baseline, or without a verdict, the best model.
    """
    ranked = rank_models(result)
    if len(ranked) <= MAX_MODELS_FOR_ALL_PAIRS:
        return result["pairs"]
    reference = result["verdict"]["baseline"] if result["verdict"] else (rank_non_leaky_models(result) or ranked)[0]
    pairs = _compare_with(reference, result)
    return [pairs[name] for name in ranked if name in pairs]


def _compare_with(reference: str, result: RunResult) -> dict[str, PairEntry]:
    """Return each other model's pair in `result` with `reference`, oriented so that `reference` is `b`."""
    pairs = {}
    for pair in result["pairs"]:
        if pair["b"] == reference:
            pairs[pair["a"]] = pair
        elif pair["a"] == reference:
            pairs[pair["b"]] = _invert_pair(pair)
    return pairs


def _invert_pair(pair: PairEntry) -> PairEntry:
    """Return `pair` with its two models swapped."""
    difference = 0 - pair["diff"]  # negation would turn 0.0 into -0.0, which prints as "-0.000"
    return {**pair, "a": pair["b"], "b": pair["a"], "diff": difference, "low": -pair["high"], "high": -pair["low"]}
