"""The paired test: a confidence interval and a p-value for the score difference between two models.

The variance combines a block jackknife over the test rows with the variance across folds, and adds the variance
across seeds. See docs/method.md.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import ndtr, stdtr, stdtrit

from pairfold.spec.metric_info import MetricInfo
from pairfold.stats.fold_scores import FoldScores

ALPHA = 0.05
# Each fold's test rows train the other folds' models, so a mean over folds varies more than its rows indicate. Its
# variance is multiplied by BASE_INFLATION + REPEAT_INFLATION / n_repeats. The calibration benchmark checks both.
BASE_INFLATION, REPEAT_INFLATION = 0.9, 0.5
# A single split has no such overlap, but it also has no other folds to reveal a rare, very large loss.
SINGLE_SPLIT_INFLATION = 1.6
# The weight of the jackknife variance, in degrees of freedom, when it is pooled with the variance across folds.
JACKKNIFE_DF = 10
JACKKNIFE_DF_IN_TIME_ORDER = 4  # lower, because there the variance across folds measures the drift
# A score's interval is extended by these multiples of its estimated bias, and of its skewness times the half-width.
# Each is twice the first-order term, since small samples underestimate both. The calibration benchmark checks them.
BIAS_FACTOR, SKEWNESS_FACTOR = 2, 1.5


@dataclass(frozen=True)
class FoldDesign:
    """The sizes and the structure of a run's folds. The field names are stored keys of `data.json`."""

    n_train: list[int]  # training plus validation rows of each fold
    n_score: list[int]  # test rows of each fold
    n_splits: int  # folds in one repeat
    n_rows: int  # rows that are a test row at least once
    n_rarest: int  # of those, rows in the rarest class
    n_groups: int | None = None
    by_time: bool = False


@dataclass(frozen=True)
class ScoreDifference:
    """The mean difference `diff` between two models' fold scores, with its uncertainty."""

    diff: float
    se_plain: float  # the standard error across folds; reported only for comparison with published tables
    se: float  # Nadeau and Bengio's corrected standard error; likewise only reported
    standard_error: float  # the one that the interval and the p-value use
    df: float
    min_half_width: float
    bounds: tuple[float, float] = (-math.inf, math.inf)  # the differences that the metric's range allows
    is_seed_dominated: bool = False  # whether most of the variance is that across seeds

    def compute_interval(self, alpha: float = ALPHA) -> tuple[float, float]:
        """Return the two-sided `1 - alpha` confidence interval, clipped to `bounds`."""
        half_width = self.compute_half_width(alpha)
        return max(self.diff - half_width, self.bounds[0]), min(self.diff + half_width, self.bounds[1])

    def compute_half_width(self, alpha: float = ALPHA) -> float:
        """Return the half-width of Student's `1 - alpha` interval, or `min_half_width` if that is larger."""
        return max(float(stdtrit(self.df, 1 - alpha / 2)) * self.standard_error, self.min_half_width)

    @property
    def p(self) -> float:
        """The two-sided p-value. It is derived from the 95 % half-width, so it also reflects `min_half_width`."""
        standard_error = self.compute_half_width() / stdtrit(self.df, 1 - ALPHA / 2)
        if not standard_error:
            return float(self.diff == 0)
        return float(2 * stdtr(self.df, -abs(self.diff) / standard_error))

    def to_json(self) -> dict[str, float]:
        """Return the statistics that `result.json` stores for a pair of models."""
        low, high = self.compute_interval()
        return {"diff": self.diff, "se_plain": self.se_plain, "se": self.se, "low": low, "high": high, "p": self.p}


class PairedTest:
    """The paired test for one metric on one set of folds.

    `is_defined` has one entry for each fold. A fold on which the metric is undefined is excluded for every model.
    """

    def __init__(self, design: FoldDesign, metric_info: MetricInfo, is_defined: np.ndarray, n_classes: int = 0) -> None:
        self.design, self.metric_info, self.is_defined = design, metric_info, is_defined
        self._get_score_interval = cache(self._compute_score_interval)  # a sweep has far more pairs than models
        # The rule of three: n rows may miss a case of frequency 3 / n, so near-perfect scores resolve nothing finer.
        n_rows = design.n_rows if metric_info.name == "accuracy" else design.n_rarest
        if n_classes > 2 and metric_info.name != "accuracy":
            n_rows = min(design.n_rows, n_classes * max(n_rows, design.n_splits))
        self.min_half_width = 3 / n_rows if n_classes and not metric_info.has_units else 0.0

    def compute_mean_score(self, model: FoldScores) -> float:
        """Return the mean score of `model` over the folds on which the metric is defined."""
        return float(model.scores[self.is_defined[: len(model)]].mean())

    def compute_gain(self, a: FoldScores, b: FoldScores) -> ScoreDifference:
        """Return the score difference, signed so that it is positive if `a` is better than `b`."""
        return self.compute_difference(b, a) if self.metric_info.is_error else self.compute_difference(a, b)

    def compute_difference(self, a: FoldScores, b: FoldScores) -> ScoreDifference:
        """Run the paired test on the scores of `a` minus those of `b`, over the folds that both models have."""
        folds = np.flatnonzero(self.is_defined[: min(len(a), len(b))])
        differences, n_folds = a.scores[folds] - b.scores[folds], len(folds)
        row_error, df = self._estimate_standard_error(
            differences, _subtract_influences(a, b, folds), np.minimum(a.n_blocks[folds], b.n_blocks[folds])
        )
        standard_error, df = _add_seed_variance(row_error, df, [a, b], folds)
        se_plain = se_corrected = standard_error
        if n_folds > 1:
            n_test, n_train = np.array(self.design.n_score)[folds], np.array(self.design.n_train)[folds]
            test_ratio = float((n_test / n_train).max() if self.design.by_time else n_test.sum() / n_train.sum())
            fold_std = float(differences.std(ddof=1))
            se_plain, se_corrected = fold_std / math.sqrt(n_folds), fold_std * math.sqrt(1 / n_folds + test_ratio)
        bounds = self._compute_bounds(a, b, folds)
        mean, is_seed_dominated = float(differences.mean()), standard_error**2 > 2 * row_error**2
        return ScoreDifference(
            mean, se_plain, se_corrected, standard_error, df, self.min_half_width, bounds, is_seed_dominated
        )

    def compute_selected_score_interval(self, model: FoldScores, candidates: list[FoldScores]) -> tuple[float, float]:
        """Return the confidence interval of the mean score of `model`, which was selected among `candidates`.

        The best of several scores is optimistic, so the level is corrected for those that are not significantly worse.
        One end is also extended for bias and skewness, which largely cancel in a pair but not in a single score: on
        small folds average precision is too high, and RMSE is too low in a sample that lacks the rare, large errors.
        """
        contenders = [other for other in candidates if self.compute_gain(other, model).compute_interval()[1] >= 0]
        zero_scores = FoldScores([[0.0] * len(fold) for fold in model.folds])
        low, high = self._compute_score_interval(
            model, len(model), self.compute_adjusted_alpha(contenders, zero_scores)
        )
        if not math.isfinite(high - low):
            return low, high
        folds = np.flatnonzero(self.is_defined[: len(model)])
        influences, n_repeats = model.influences[folds], math.ceil(len(folds) / self.design.n_splits)
        standardized = -influences / (np.linalg.norm(influences) or 1)  # removing a block reverses its effect
        skewness = (standardized**3).sum() * math.sqrt(n_repeats)  # repeats add no rows
        shift = SKEWNESS_FACTOR * skewness * (high - low) / 2 - BIAS_FACTOR * model.biases[folds].mean()
        return max(low + min(0, shift), self.metric_info.min_value), min(
            high + max(0, shift), self.metric_info.max_value
        )

    def compute_adjusted_alpha(self, candidates: list[FoldScores], reference: FoldScores) -> float:
        """Return the significance level, corrected for picking the best of `candidates` to compare with `reference`.

        The correction simulates the maximum of correlated normal statistics, so it lies between none, for identical
        candidates, and Bonferroni's.
        """
        if len(candidates) < 2:
            return ALPHA
        folds = np.flatnonzero(self.is_defined[: min(len(reference), *map(len, candidates))])
        n_blocks = min(model.influences.shape[1] for model in (*candidates, reference))

        def compute_deviations(candidate: FoldScores) -> np.ndarray:
            """Return the block influences and the centred fold values of `candidate` minus `reference`."""
            differences = candidate.scores[folds] - reference.scores[folds]
            influences = _subtract_influences(candidate, reference, folds)[:, :n_blocks]
            return np.r_[influences.ravel(), differences - differences.mean()]

        deviations = np.stack([compute_deviations(candidate) for candidate in candidates])
        deviations /= np.linalg.norm(deviations, axis=1, keepdims=True).clip(1e-300)
        factors = np.linalg.qr(deviations.T, mode="r")  # their inner products are the differences' correlations
        maxima = (_sample_normals(len(factors)) @ factors).max(1)
        return float(np.clip(2 * ndtr(-np.quantile(maxima, 1 - ALPHA / 2)), ALPHA / len(candidates), ALPHA))

    def compute_partition_gains(self, a: FoldScores, b: FoldScores) -> np.ndarray:
        """Return the gain of `a` over `b` in each fold of the first repeat, or in each fifth of a single split."""
        sign, n_splits, n_blocks = self.metric_info.sign, self.design.n_splits, a.n_blocks[0]
        gains = sign * (a.scores[:n_splits] - b.scores[:n_splits])
        if len(gains) > 1 or n_blocks < 5:
            return gains
        influences = _subtract_influences(a, b, np.arange(1))[0]
        pseudovalues = gains - sign * math.sqrt(n_blocks * (n_blocks - 1)) * influences
        return np.array([part.mean() for part in np.array_split(pseudovalues, 5)])

    def get_variance_inflation(self, n_repeats: float) -> float:
        """Return the factor that corrects the variance of a mean over `n_repeats` repeats for dependent folds."""
        return SINGLE_SPLIT_INFLATION if self.design.n_splits == 1 else BASE_INFLATION + REPEAT_INFLATION / n_repeats

    def _estimate_standard_error(
        self, fold_values: np.ndarray, influences: np.ndarray, n_blocks: np.ndarray
    ) -> tuple[float, float]:
        """Return the standard error of the mean of `fold_values`, and its degrees of freedom.

        Two estimates of one fold's variance are pooled: the jackknife's, from `influences` of shape (folds, blocks),
        and the variance across folds. `n_blocks` is each fold's number of blocks.
        """
        n_folds = len(fold_values)
        n_repeats = math.ceil(n_folds / self.design.n_splits)
        squares = influences**2
        jackknife_variance = squares.sum() / max(1, (n_blocks > 1).sum())
        max_jackknife_df = JACKKNIFE_DF_IN_TIME_ORDER if self.design.by_time else JACKKNIFE_DF
        jackknife_df = min(max_jackknife_df, (n_blocks - 1).sum() / n_repeats)
        variance = math.inf
        if jackknife_df + n_folds > 1:
            variance = (jackknife_df * jackknife_variance + n_folds * fold_values.var()) / (jackknife_df + n_folds - 1)
        standard_error = math.sqrt(variance * n_repeats / n_folds * self.get_variance_inflation(n_repeats))

        # Satterthwaite: if a few blocks hold most of the variance, it has only as many degrees of freedom as they do.
        is_block = np.arange(squares.shape[1]) < n_blocks[:, None]
        dispersion = squares[is_block].var() * n_blocks.sum()
        satterthwaite_df = 2 * squares.sum() ** 2 / dispersion / n_repeats if dispersion else math.inf
        block_df = (n_blocks.sum() / n_repeats - 1) / 2  # halved, because blocks train each other's models
        return standard_error, float(max(min(block_df, satterthwaite_df), n_folds / n_repeats - 1, 1))

    def _compute_bounds(self, a: FoldScores, b: FoldScores, folds: np.ndarray) -> tuple[float, float]:
        """Return the lowest and the highest difference `a - b` that the metric's range allows on `folds`.

        They start from each model's confidence interval. Bounds from the observed scores would be too tight near a
        perfect score, and the interval would lose coverage.
        """
        (a_low, a_high), (b_low, b_high) = (self._get_score_interval(model, folds[-1] + 1) for model in (a, b))
        minimum, maximum = self.metric_info.min_value, self.metric_info.max_value
        return float(max(minimum - b_high, a_low - maximum)), float(min(maximum - b_low, a_high - minimum))

    def _compute_score_interval(self, model: FoldScores, n_folds: int, alpha: float = ALPHA) -> tuple[float, float]:
        """Return the `1 - alpha` interval of the mean score of `model` on the first `n_folds` folds."""
        folds = np.flatnonzero(self.is_defined[:n_folds])
        scores = model.scores[folds]
        standard_error, df = self._estimate_standard_error(scores, model.influences[folds], model.n_blocks[folds])
        standard_error, df = _add_seed_variance(standard_error, df, [model], folds)
        low, high = ScoreDifference(scores.mean(), 0, 0, standard_error, df, self.min_half_width).compute_interval(
            alpha
        )
        return max(low, self.metric_info.min_value), min(high, self.metric_info.max_value)


def _add_seed_variance(
    standard_error: float, df: float, models: list[FoldScores], folds: np.ndarray
) -> tuple[float, float]:
    """Return `standard_error` and `df` after adding the variance of each of `models`' mean over its seeds on `folds`.

    The degrees of freedom are Welch and Satterthwaite's, but at most `df`, so that seeds never narrow an interval.
    """
    components = [(standard_error**2, df)]
    for model in models:
        if model.seed_scores is not None and (std := model.compute_seed_std(folds)):
            components.append((std**2 / len(model.seed_scores), len(model.seed_scores) - 1))
    variances, dfs = np.array(components).T
    if len(components) == 1 or not 0 < variances.sum() < math.inf:
        return standard_error, df
    return math.sqrt(variances.sum()), min(df, float(1 / ((variances / variances.sum()) ** 2 / dfs).sum()))


def _subtract_influences(a: FoldScores, b: FoldScores, folds: np.ndarray) -> np.ndarray:
    """Return the block influences of `a` minus those of `b` on `folds`; 0 where either was stored without blocks."""
    n_blocks = min(a.influences.shape[1], b.influences.shape[1])
    is_paired = a.n_blocks[folds] == b.n_blocks[folds]
    return (a.influences[folds, :n_blocks] - b.influences[folds, :n_blocks]) * is_paired[:, None]


@cache
def _sample_normals(n_factors: int) -> np.ndarray:
    """Return a fixed sample of standard normal vectors of length `n_factors`."""
    return np.random.default_rng(0).standard_normal((20_000, n_factors))
