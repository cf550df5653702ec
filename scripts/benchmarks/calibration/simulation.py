"""Simulate a default run on one sample, and compare its verdict with the true scores."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, product

import numpy as np
from scipy.special import stdtrit

from benchmarks.calibration.models import Learner
from benchmarks.calibration.populations import Sampler
from pairfold.data import Dataset
from pairfold.data.splitting.folds import Fold, get_fold_design, get_test_targets, make_folds
from pairfold.stats.averaging import AverageScorer, FoldPredictions
from pairfold.stats.blending import BlendFit
from pairfold.stats.fold_scores import FoldScores, score_dummy_with_random_ties, score_fold
from pairfold.stats.metrics import Metric, get_metric
from pairfold.stats.paired import PairedTest
from pairfold.stats.verdict import (
    Gain,
    ModelComparison,
    Verdict,
    classify_gain,
    get_default_margin,
    get_repeat_schedule,
)

# They estimate a setting's true score. All settings share them, so two equal settings have a true difference of 0.
REFERENCE_SEEDS = range(4)


@dataclass
class SeededLearner:
    """A setting that is trained with `n_seeds` seeds. `make` takes a seed."""

    make: Callable[[int], Learner]
    n_seeds: int


@dataclass
class Scenario:
    """A source of samples, and the models and metrics to compare on them."""

    name: str
    sampler: Sampler
    metrics: list[str]
    nets: Mapping[str, Learner | SeededLearner]
    baselines: Mapping[str, Learner | SeededLearner]
    custom_metrics: dict[str, Metric] = field(default_factory=dict)
    varies_margin: bool = True  # also evaluate with the true gain as the margin


@dataclass
class RepeatResult:
    """One model's predictions and scores in one cross-validation repeat. Each dict is keyed by metric."""

    predictions: list[np.ndarray] = field(default_factory=list)  # for each fold's test set
    test_scores: dict[str, list[list[float]]] = field(default_factory=dict)  # each fold's, with its jackknife scores
    true_scores: dict[str, list[float]] = field(default_factory=dict)  # each fold model's, on its population
    delivered_predictions: np.ndarray | None = None  # of what `predict` would use, on the future population


@dataclass
class Evaluation:
    """How one verdict and its interval relate to the true scores."""

    outcome: str
    covers: bool  # the true gain of the fold models
    covers_delivered: bool
    is_wrong: bool
    n_repeats: int
    half_width: float  # of the pair's interval after one repeat
    corrected_t_half_width: float  # of Nadeau and Bengio's interval for the same pair
    delivered_gain: float


@dataclass
class GainEvaluation:
    """How one clause of the blend's line relates to the true scores."""

    covers: bool  # the true gain of the fold models, with the weights that they were scored with
    is_wrong: bool  # about what `predict` would use


@dataclass
class BlendEvaluation:
    """How the blend's line, and the interval of the advised model's score, relate to the true scores."""

    over_advised: GainEvaluation
    net_share: GainEvaluation
    covers_advised_score: bool


class SimulatedRun:
    """A default run on one sample of a scenario. A repeat is trained when it is first needed."""

    def __init__(self, scenario: Scenario, seed: int) -> None:
        self.scenario = scenario
        self.sample = scenario.sampler(np.random.default_rng(seed))
        self.dataset = dataset = self.sample.dataset
        self.n_splits = 5 if dataset.is_test is None else 1
        self.max_repeats = 4 if dataset.times is None and dataset.is_test is None else 1
        self.folds = make_folds(dataset, folds=self.n_splits, repeats=self.max_repeats, seed=42)
        self.design = get_fold_design(dataset, self.folds, self.n_splits)
        self.metrics = {
            name: scenario.custom_metrics.get(name) or get_metric(name, len(dataset.task.labels))
            for name in scenario.metrics
        }
        self.learners: dict[str, Learner] = {}  # by job
        self.jobs: dict[str, list[str]] = {}  # by setting: those that the run trains
        self.reference_jobs: dict[str, list[str]] = {}  # by setting: those whose mean true score is the setting's
        for name, learner in {**scenario.nets, **scenario.baselines}.items():
            learners, n_seeds = [learner], 1
            if isinstance(learner, SeededLearner):
                n_seeds, rng = learner.n_seeds, np.random.default_rng([seed, len(self.jobs)])
                learners = [*map(learner.make, [*rng.integers(2**31, size=n_seeds).tolist(), *REFERENCE_SEEDS])]
            jobs = [f"{name},seed={index}" for index in range(len(learners))]
            self.learners |= dict(zip(jobs, learners, strict=True))
            self.jobs[name], self.reference_jobs[name] = jobs[:n_seeds], jobs[n_seeds:] or jobs
        # By job and fold. Only `evaluate_blend` needs them, and None stops recording them.
        self.population_predictions: dict[tuple[str, int], np.ndarray] | None = {}
        self._get_targets = cache(lambda index: get_test_targets(dataset, self.folds[index], self.n_splits, index))
        self._get_dummy_scores = cache(self._score_dummy)
        self._get_repeat = cache(self._train_repeat)
        self._get_delivered_score = cache(self._score_delivered_model)

    def evaluate(self, metric: str, margin: float | None = None) -> Evaluation:
        """Reach a verdict for `metric` and `margin` as `cv.repeats=auto` does, and check it against the true scores."""
        if margin is None:
            margin = get_default_margin(self.metrics[metric])
        first, last, n_repeats = self._run_repeats(metric, margin)
        verdict, test, sign = last.decide(), last.test, self.metrics[metric].sign

        n_shared = min(n_repeats[verdict.net], n_repeats[verdict.baseline])
        net_scores, baseline_scores = (
            self._get_true_scores(name, metric, n_shared) for name in (verdict.net, verdict.baseline)
        )
        true_gain = sign * (net_scores - baseline_scores)[test.is_defined[: len(net_scores)]].mean()
        delivered = {name: sign * self._get_delivered_score(name, metric) for name in n_repeats}
        delivered_gain = delivered[verdict.net] - delivered[verdict.baseline]
        pair = test.compute_gain(first.nets[verdict.net], first.baselines[verdict.baseline])
        corrected_t_half_width = max(stdtrit(4, 0.975) * pair.se, test.min_half_width) if self.n_splits > 1 else np.nan
        return Evaluation(
            outcome=verdict.outcome,
            covers=verdict.low <= true_gain <= verdict.high,
            covers_delivered=verdict.low <= delivered_gain <= verdict.high,
            is_wrong=self._is_wrong(verdict, delivered),
            n_repeats=max(n_repeats.values()),
            half_width=pair.compute_half_width(),
            corrected_t_half_width=corrected_t_half_width,
            delivered_gain=delivered_gain,
        )

    def evaluate_blend(self, metric: str) -> BlendEvaluation:
        """Check the blend's line and the advised model's interval for `metric`, at the default margin."""
        _, comparison, n_repeats = self._run_repeats(metric, get_default_margin(self.metrics[metric]))
        verdict, test, sign = comparison.decide(), comparison.test, self.metrics[metric].sign
        blend, advised = comparison.evaluate_blend(verdict), verdict.advised_model
        assert blend and comparison.blend_fits
        true_blend, true_baselines = (self._get_true_blend_scores(fit, metric) for fit in comparison.blend_fits)
        true_advised = self._get_true_scores(advised, metric, n_repeats[advised])

        def evaluate_gain(gain: Gain, true_scores: np.ndarray, weights: dict[str, float]) -> GainEvaluation:
            """Check `gain` over a reference that has the `true_scores` by fold, and that predicts with `weights`."""
            true_gain = sign * (true_blend - true_scores[: len(true_blend)])[test.is_defined[: len(true_blend)]].mean()
            delivered, reference = (
                self._score_delivered_blend(by_name, metric) for by_name in (blend.weights, weights)
            )
            delivered_gain = sign * (delivered - reference)
            is_wrong = {
                "relevant": delivered_gain <= 0,
                "negative": delivered_gain > 0,
                "irrelevant": delivered_gain >= verdict.margin,
            }.get(classify_gain(gain.gain, gain.low, gain.high, verdict.margin), False)
            return GainEvaluation(gain.low - 1e-12 <= true_gain <= gain.high + 1e-12, is_wrong)

        models = comparison.nets | comparison.baselines
        low, high = test.compute_selected_score_interval(models[advised], [*models.values()])
        return BlendEvaluation(
            over_advised=evaluate_gain(blend.over_advised, true_advised, {advised: 1.0}),
            net_share=evaluate_gain(blend, true_baselines, comparison.blend_fits[1].weights),
            covers_advised_score=low <= true_advised[test.is_defined[: len(true_advised)]].mean() <= high,
        )

    def _run_repeats(self, metric: str, margin: float) -> tuple[ModelComparison, ModelComparison, dict[str, int]]:
        """Add repeats as `cv.repeats=auto` does. Return the first and the last comparison, and each model's repeats."""
        n_repeats = dict.fromkeys([*self.scenario.nets, *self.scenario.baselines], 1)
        first = last = self._compare_models(metric, margin, n_repeats)
        for n_finished, n_next in get_repeat_schedule(self.max_repeats):
            if not (names := last.select_models_to_repeat(n_finished, self.max_repeats)):
                break
            n_repeats |= dict.fromkeys(names, n_next)
            last = self._compare_models(metric, margin, n_repeats)
        return first, last, n_repeats

    def _get_true_blend_scores(self, fit: BlendFit, metric: str) -> np.ndarray:
        """Return the true `metric` of the blend `fit` on each fold, averaged over its parts and the reference seeds."""
        assert self.population_predictions is not None
        jobs_by_model = [self.reference_jobs[name] for name in fit.weights]
        n_seeds, scores = max(map(len, jobs_by_model)), []
        for job in chain(*jobs_by_model):
            self._get_repeats(job, len(fit.fold_weights) // self.n_splits)
        for index, part_weights in enumerate(fit.fold_weights):
            population, fold_scores = self.sample.get_test_population(self.folds[index]), []
            for seed, weights in product(range(n_seeds), part_weights):
                predictions = [self.population_predictions[jobs[seed % len(jobs)], index] for jobs in jobs_by_model]
                fold_scores.append(self._score_population(metric, np.average(predictions, 0, weights), population))
            scores.append(np.mean(fold_scores))
        return np.array(scores)

    def _compare_models(self, metric: str, margin: float, n_repeats: dict[str, int]) -> ModelComparison:
        """Build the comparison for `metric` and `margin` from the first `n_repeats` repeats of each model."""
        repeats = {job: self._get_repeats(job, n_repeats[name]) for name, jobs in self.jobs.items() for job in jobs}

        def get_scores(name: str) -> FoldScores:
            """Return the test scores of the setting `name`."""
            folds_by_job = (
                [fold for repeat in repeats[job] for fold in repeat.test_scores[metric]] for job in self.jobs[name]
            )
            return FoldScores.from_replicates([*map(FoldScores, folds_by_job)])

        def get_predictions(job: str) -> list[FoldPredictions]:
            """Return the test predictions of `job`."""
            arrays = [array for repeat in repeats[job] for array in repeat.predictions]
            thresholds = self._get_thresholds(metric)
            return [FoldPredictions(self.folds[index].test, array, thresholds) for index, array in enumerate(arrays)]

        n_folds = self.n_splits * max(n_repeats.values())
        dummy = FoldScores([self._get_dummy_scores(metric, index) for index in range(n_folds)])
        test = PairedTest(self.design, self.metrics[metric], np.isfinite(dummy.scores), len(self.dataset.task.labels))
        nets = {name: get_scores(name) for name in self.scenario.nets}
        baselines = {name: get_scores(name) for name in self.scenario.baselines}
        scorer = AverageScorer(self.metrics[metric], self._get_targets, get_predictions, self.jobs)
        return ModelComparison(test, nets, baselines, dummy, margin, scorer)

    def _is_wrong(self, verdict: Verdict, delivered: dict[str, float]) -> bool:
        """Return whether the `delivered` scores contradict `verdict`. `undecided` and `no_signal` claim nothing."""
        best_net = max(delivered[name] for name in self.scenario.nets)
        best_baseline = max(delivered[name] for name in self.scenario.baselines)
        return {
            "adopt_net": delivered[verdict.net] <= best_baseline,
            "baseline_better": best_net > delivered[verdict.baseline],
            "no_relevant_gain": best_net - delivered[verdict.baseline] >= verdict.margin,
        }.get(verdict.outcome, False)

    def _get_true_scores(self, name: str, metric: str, n_repeats: int) -> np.ndarray:
        """Return the true `metric` of the setting `name` on each fold of `n_repeats`, from its reference jobs."""
        scores = [
            [repeat.true_scores[metric] for repeat in self._get_repeats(job, n_repeats)]
            for job in self.reference_jobs[name]
        ]
        return np.mean(scores, 0).ravel()

    def _get_repeats(self, job: str, n_repeats: int) -> list[RepeatResult]:
        """Return the first `n_repeats` repeats of `job`."""
        return [self._get_repeat(job, index) for index in range(n_repeats)]

    def _score_dummy(self, metric: str, fold_index: int) -> list[float]:
        """Score the dummy prediction by `metric` on the fold `fold_index`."""
        fold = self.folds[fold_index]
        train_targets = self.dataset.targets[np.r_[fold.train, fold.validation]]
        predictions = self.dataset.task.predict_dummy(train_targets, len(fold.test))
        return score_dummy_with_random_ties(self.metrics[metric], predictions, *self._get_targets(fold_index))

    def _train_repeat(self, job: str, repeat_index: int) -> RepeatResult:
        """Fit `job` on each fold of the repeat `repeat_index`, and score it on the test set and the population."""
        learner = self.learners[job]
        start = repeat_index * self.n_splits
        folds = {index: self.folds[index] for index in range(start, start + self.n_splits)}
        result, population_predictions = RepeatResult(), []
        for (index, fold), predict in zip(folds.items(), learner(self.dataset, folds), strict=True):
            population = self.sample.get_test_population(fold)
            predictions = predict(fold.split(self.dataset).score.features)
            result.predictions.append(predictions)
            population_predictions.append(predict(population.features))
            if self.population_predictions is not None:
                self.population_predictions[job, index] = population_predictions[-1]
            for name, metric in self.metrics.items():
                scores = score_fold(metric, predictions, *self._get_targets(index), self._get_thresholds(name))
                result.test_scores.setdefault(name, []).append(scores)
                true_score = self._score_population(name, population_predictions[-1], population)
                result.true_scores.setdefault(name, []).append(true_score)
        if repeat_index == 0:  # `predict` uses only the first repeat
            result.delivered_predictions = self._predict_delivered(learner, population_predictions)
        return result

    def _predict_delivered(self, learner: Learner, fold_predictions: list[np.ndarray]) -> np.ndarray:
        """Predict as `predict` would: the mean of `fold_predictions` or, in time order, a refit of `learner`."""
        if self.dataset.times is None:
            return np.mean(fold_predictions, 0)
        rows = np.arange(len(self.dataset))
        [predict] = learner(self.dataset, {self.n_splits: Fold(rows, rows[:0], rows[:0])})
        return predict(self.sample.future_population.features)

    def _score_delivered_model(self, name: str, metric: str) -> float:
        """Return the true `metric` of what `predict` would use for the setting `name`: the average of its seeds."""
        return self._score_delivered_blend({name: 1.0}, metric)

    def _score_delivered_blend(self, weights: dict[str, float], metric: str) -> float:
        """Return the true `metric` of what `predict` would use for the settings in `weights`, averaged by weight."""
        by_setting = [
            np.mean([self._get_repeat(job, 0).delivered_predictions for job in self.jobs[name]], 0) for name in weights
        ]
        predictions = np.average(by_setting, 0, [*weights.values()])
        return self._score_population(metric, predictions, self.sample.future_population)

    def _score_population(self, metric: str, predictions: np.ndarray, population: Dataset) -> float:
        """Score `predictions` by `metric` on all of `population`."""
        return self.metrics[metric](predictions, population.targets, population.weights, self._get_thresholds(metric))

    def _get_thresholds(self, metric: str) -> np.ndarray | None:
        """Return fixed decision thresholds for `metric`, since choosing them is part of a model and not of the test."""
        if not self.metrics[metric].needs_threshold:
            return None
        return np.bincount(self.sample.future_population.targets) ** (0.5 if metric == "f1" else 1.0)
