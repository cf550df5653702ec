"""The verdict on nets against baselines, and the choice of models for further repeats.

A positive gain favours the net. docs/method.md defines the five outcomes.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from pairfold.spec.metric_info import MetricInfo
from pairfold.stats.averaging import AverageScorer
from pairfold.stats.blending import Blender, BlendFit
from pairfold.stats.fold_scores import FoldScores
from pairfold.stats.paired import PairedTest

ScoresByModel = dict[str, FoldScores]
GainOutcome = Literal["relevant", "negative", "irrelevant", "undecided"]
POWER_FACTOR = 2  # times the rows at which a gain is just significant gives a power of 80 %
# Two models' unmeasured averaging gains are assumed to differ by at most this times the gain from blending them.
AVERAGING_GAIN_FACTOR = 1.5
# A bound that moves inwards by this fraction of the half-width is still exceeded with a probability below 5 %.
BOUND_TOLERANCE = 0.25


@dataclass(frozen=True)
class Verdict:
    """The outcome, with the gain of `net` over `baseline` and its interval. The field names are stored keys."""

    outcome: str
    net: str
    baseline: str
    margin: float
    gain: float
    low: float
    high: float
    detectable: float  # the smallest estimated gain that would have given `adopt_net`
    at_stake: float = 0.0  # the highest upper bound of any net's gain
    rows_needed: int | None = None

    @property
    def advised_model(self) -> str:
        return self.net if self.outcome == "adopt_net" else self.baseline


@dataclass(frozen=True)
class Gain:
    """A gain in score with its interval. The field names are stored keys."""

    gain: float
    low: float
    high: float


@dataclass(frozen=True)
class Blend(Gain):
    """The blend of all models, with its gain over that of the baselines alone. The field names are stored keys."""

    weights: dict[str, float]
    models: list[str]  # those with a positive weight, largest first
    against: list[str]  # the same for the blend of the baselines alone
    scores: list[float]
    mean: float
    helps: bool
    over_advised: Gain  # its gain over the model that the verdict advises


def classify_gain(gain: float, low: float, high: float, margin: float) -> GainOutcome:
    """Return what the interval from `low` to `high` shows about `gain`, by the rule of the verdict's outcome."""
    if low > 0 and gain >= margin:
        return "relevant"
    if high < max(0, margin):
        return "negative" if high < 0 else "irrelevant"
    return "undecided"


def get_default_margin(metric_info: MetricInfo) -> float | str:
    """Return the value of `margin=auto` for `metric_info`: relative if the metric has units, else absolute."""
    return "1%" if metric_info.has_units else 0.01


def get_repeat_schedule(max_repeats: int) -> list[tuple[int, int]]:
    """Return (repeats finished, repeats to extend to) for each interim check before `max_repeats`."""
    return [(n_finished, 2 * n_finished) for n_finished in (1, 2) if n_finished < max_repeats]


@dataclass
class ModelComparison:
    """The fold scores of a run's nets and baselines, and the decisions that follow from the paired test."""

    test: PairedTest
    nets: ScoresByModel
    baselines: ScoresByModel
    dummy_scores: FoldScores
    margin: float | str  # in the metric's units, or a percentage of each baseline's score
    average_scorer: AverageScorer | None = None
    averaging_gains: dict[str, float] = field(default_factory=dict)  # the cache of `_estimate_averaging_gain`
    seed_gains: dict[str, float] = field(default_factory=dict)  # the cache of `_measure_seed_gain`

    def decide(self) -> Verdict:
        """Return the verdict: the first of the five outcomes whose condition holds."""
        nets, baselines = self.select_contenders(self.nets), self.select_contenders(self.baselines)
        best_net, best_baseline = next(iter(nets)), next(iter(baselines))
        # Selecting the best of several nets biases the gain upwards, and the best of several baselines downwards.
        low_alpha = self.test.compute_adjusted_alpha(list(nets.values()), baselines[best_baseline])
        high_alpha = self.test.compute_adjusted_alpha(list(baselines.values()), nets[best_net])

        def compare_pair(net: str, baseline: str) -> Verdict:
            """Return the gain of `net` over `baseline` as a verdict without an outcome."""
            gain = self.test.compute_gain(self.nets[net], self.baselines[baseline])
            # The interval covers both the fold models that were scored and their average, which `predict` uses.
            shift = self._estimate_averaging_shift(net, baseline) or 0
            shift += self._measure_seed_gain(net) - self._measure_seed_gain(baseline)
            low = max(gain.compute_interval(low_alpha)[0] + min(0, shift), gain.bounds[0])
            high = min(gain.compute_interval(high_alpha)[1] + max(0, shift), gain.bounds[1])
            margin = self._resolve_margin(baseline)
            detectable = max(margin, gain.compute_half_width(low_alpha))
            return Verdict("", net, baseline, margin, gain.diff, low, high, detectable)

        at_stake = max(compare_pair(net, best_baseline).high for net in nets)
        best = replace(compare_pair(best_net, best_baseline), at_stake=at_stake)
        if not self._has_signal():
            return replace(best, outcome="no_signal")
        for net in nets:
            pairs = (compare_pair(net, baseline) for baseline in self.baselines)
            if all(pair.low > 0 and pair.gain >= pair.margin for pair in pairs):
                return replace(compare_pair(net, best_baseline), outcome="adopt_net", at_stake=at_stake)
        if at_stake < max(0, best.margin):
            return replace(best, outcome="baseline_better" if at_stake < 0 else "no_relevant_gain")
        return replace(best, outcome="undecided", rows_needed=self._estimate_rows_needed(best))

    def select_contenders(self, models: ScoresByModel) -> ScoresByModel:
        """Return `models`, best first, without those that are significantly worse than the best."""
        best, *others = self._rank_models(models)
        contenders = [
            name for name in others if self.test.compute_gain(models[name], models[best]).compute_interval()[1] >= 0
        ]
        return {name: models[name] for name in (best, *contenders)}

    def select_models_to_repeat(self, n_repeats: int, max_repeats: int) -> list[str]:
        """Return the contenders if going from `n_repeats` to `max_repeats` could change the outcome, else nothing."""
        verdict = self.decide()
        can_decide = verdict.outcome == "undecided" and self._can_repeats_decide(verdict, n_repeats, max_repeats)
        if can_decide or self.can_averaging_overturn(verdict):
            return [*self.select_contenders(self.nets), *self.select_contenders(self.baselines)]
        return []

    def can_averaging_overturn(self, verdict: Verdict) -> bool:
        """Return whether the averaging gains, which take a second repeat to measure, could overturn `verdict`."""
        design, pair = self.test.design, [verdict.net, verdict.baseline]
        if not self.average_scorer or design.by_time or design.n_splits == 1:
            return False
        if self._estimate_averaging_shift(*pair) is not None:  # measured, and so already part of the interval
            return False
        distance = {
            "adopt_net": verdict.low,
            "baseline_better": -verdict.at_stake,
            "no_relevant_gain": verdict.margin - verdict.at_stake,
        }.get(verdict.outcome)
        if distance is None:
            return False
        # Either model can have a high variance only to the extent that the two disagree, which blending measures.
        blend_scores = self.average_scorer.score_model_average(pair, design.n_splits)
        blend_gain = sum(self.test.compute_gain(blend_scores, self._models[name]).diff for name in pair) / 2
        return bool(distance + BOUND_TOLERANCE * (verdict.high - verdict.low) / 2 < AVERAGING_GAIN_FACTOR * blend_gain)

    def evaluate_blend(self, verdict: Verdict) -> Blend | None:
        """Compare the blend of all models with that of the baselines alone, and with the model that `verdict` advises.

        Return None if the models' predictions are not available.
        """
        if not self.blend_fits:
            return None
        blend, baseline_blend = self.blend_fits

        def compute_gain(reference: FoldScores) -> tuple[float, float, float]:
            """Return the gain of the blend over `reference`, and its bounds."""
            gain = self.test.compute_gain(blend.scores, reference)
            return gain.diff, *gain.compute_interval()

        gain_from_nets = compute_gain(baseline_blend.scores)
        return Blend(
            *gain_from_nets,
            weights=blend.weights,
            models=blend.members,
            against=baseline_blend.members,
            scores=blend.scores.scores.tolist(),
            mean=self.test.compute_mean_score(blend.scores),
            helps=classify_gain(*gain_from_nets, verdict.margin) == "relevant",
            over_advised=Gain(*compute_gain(self._models[verdict.advised_model])),
        )

    @cached_property
    def blend_fits(self) -> tuple[BlendFit, BlendFit] | None:
        """The blends of all models and of the baselines alone, on the folds that all have; None without predictions."""
        if not self.average_scorer:
            return None
        n_folds = min(map(len, self._models.values()))
        blender = Blender(self.average_scorer, self.test.design, [*self._models], n_folds)
        return blender.fit_blend([*self._models]), blender.fit_blend([*self.baselines])

    @property
    def _models(self) -> ScoresByModel:
        return self.nets | self.baselines

    def _measure_seed_gain(self, name: str) -> float:
        """Return what the model `name` gains when `predict` averages its seeds; 0 if it has only one."""
        scores = self._models[name]
        if name not in self.seed_gains and self.average_scorer and scores.seed_scores is not None:
            averaged = self.average_scorer.score_seed_average(name, len(scores))
            change = self.test.compute_mean_score(averaged) - self.test.compute_mean_score(scores)
            self.seed_gains[name] = self.test.metric_info.sign * change
        return self.seed_gains.get(name, 0.0)

    def _estimate_averaging_gain(self, name: str) -> float | None:
        """Estimate what the model `name` gains when `predict` averages its fold models; None with only one repeat.

        It is extrapolated from the gain of averaging the model's repeats: a mean of n models keeps 1/n of the variance.
        """
        scores, n_splits = self._models[name], self.test.design.n_splits
        if name not in self.averaging_gains and self.average_scorer and len(scores) > n_splits:
            averaged = self.average_scorer.score_repeat_average(name, len(scores))
            change = self.test.compute_mean_score(averaged) - self.test.compute_mean_score(scores)
            gain = self.test.metric_info.sign * change - self._measure_seed_gain(name)
            self.averaging_gains[name] = gain * (1 - 1 / n_splits) / (1 - n_splits / len(scores))
        return self.averaging_gains.get(name)

    def _estimate_averaging_shift(self, net: str, baseline: str) -> float | None:
        """Return the averaging gain of `net` minus that of `baseline`, or None if either is unknown."""
        net_gain, baseline_gain = self._estimate_averaging_gain(net), self._estimate_averaging_gain(baseline)
        return None if net_gain is None or baseline_gain is None else net_gain - baseline_gain

    def _can_repeats_decide(self, verdict: Verdict, n_repeats: int, max_repeats: int) -> bool:
        """Return whether going from `n_repeats` to `max_repeats` could plausibly decide an undecided `verdict`."""
        gain = self.test.compute_gain(self.nets[verdict.net], self.baselines[verdict.baseline])
        if gain.compute_half_width() <= gain.min_half_width:  # only more rows can narrow the interval
            return False
        width_ratio = math.sqrt(
            self.test.get_variance_inflation(max_repeats) / self.test.get_variance_inflation(n_repeats)
        )
        drift = gain.standard_error * math.sqrt(1 - width_ratio**2)  # how far further repeats may move the estimate
        can_adopt = verdict.gain + drift >= max(verdict.margin, width_ratio * (verdict.gain - verdict.low))
        can_reject = verdict.gain - drift + width_ratio * (verdict.at_stake - verdict.gain) < verdict.margin
        return bool(can_adopt or can_reject)

    def _has_signal(self) -> bool:
        """Return whether any model scores significantly better than the dummy model."""
        models = list(self._models.values())
        alpha = 2 * self.test.compute_adjusted_alpha(models, self.dummy_scores)  # a one-sided test
        return any(
            self.test.compute_gain(model, self.dummy_scores).compute_interval(alpha)[0] > 0
            or self._is_always_better_than_dummy(model)
            for model in models
        )

    def _is_always_better_than_dummy(self, model: FoldScores) -> bool:
        """Return whether `model` has a lower error than the dummy model in each of five or more data partitions.

        A few very large errors widen the interval and can hide a real signal. A model that fits only noise adds error,
        so it very rarely passes this sign test.
        """
        gains = self.test.compute_partition_gains(model, self.dummy_scores)
        return self.test.metric_info.has_units and len(gains) >= 5 and bool((gains > 0).all())

    def _rank_models(self, models: ScoresByModel) -> list[str]:
        """Return the names of `models`, best mean score first."""
        return sorted(models, key=lambda name: -self.test.metric_info.sign * self.test.compute_mean_score(models[name]))

    def _resolve_margin(self, baseline: str) -> float:
        """Return the margin in the metric's units. A percentage refers to the mean score of `baseline`."""
        if isinstance(self.margin, str):
            return float(self.margin[:-1]) / 100 * abs(self.test.compute_mean_score(self.baselines[baseline]))
        return self.margin

    def _estimate_rows_needed(self, verdict: Verdict) -> int | None:
        """Estimate, to two significant digits, the number of rows that would decide an undecided `verdict`.

        The interval narrows with the square root of the rows. The gain is assumed to stay the same, and to lie at least
        a tenth of the half-width from the bound that it must clear. Return None if the variance across seeds dominates.
        """
        half_width = max(verdict.at_stake - verdict.gain, verdict.gain - verdict.low)
        gain = self.test.compute_gain(self.nets[verdict.net], self.baselines[verdict.baseline])
        if gain.is_seed_dominated or not 0 < half_width < math.inf:
            return None
        distance = max(verdict.gain, verdict.margin - verdict.gain, half_width / 10)
        n_rows = max(map(sum, zip(self.test.design.n_train, self.test.design.n_score, strict=True)))
        return int(float(f"{n_rows * POWER_FACTOR * max(1, half_width / distance) ** 2:.2g}"))
