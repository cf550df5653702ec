"""The paired test, the verdict and the blend, on simulated errors."""

from dataclasses import replace

import baycomp
import numpy as np
import pytest
from scipy import stats

from pairfold.stats.averaging import AverageScorer, FoldPredictions
from pairfold.stats.fold_scores import FoldScores, FoldTargets, assign_blocks, score_dummy_with_random_ties, score_fold
from pairfold.stats.metrics import get_metric
from pairfold.stats.paired import FoldDesign, PairedTest
from pairfold.stats.verdict import ModelComparison

N_ROWS = 2000
MAE = get_metric("mae")


class Simulation:
    """Models with given per-row errors on five folds. All targets are 0, so a prediction equals its error."""

    def __init__(self, n_repeats=1, metric=MAE, n_rows=N_ROWS, dummy_error=3.0):
        self.rng, self.metric, self.n_rows, self.predictions = np.random.default_rng(0), metric, n_rows, {}
        self.rows = [part for _ in range(n_repeats) for part in np.split(self.rng.permutation(n_rows), 5)]
        n_folds = len(self.rows)
        self.design = FoldDesign([n_rows * 4 // 5] * n_folds, [n_rows // 5] * n_folds, 5, n_rows, n_rows)
        self.test = PairedTest(self.design, metric, np.ones(n_folds, bool))
        self.average_scorer = AverageScorer(metric, self.get_fold_targets, self.predictions.__getitem__)
        self.dummy_scores = self.add_model("dummy", dummy_error)

    def sample_noise(self, std):
        """Return one normal value for each row, with mean exactly 0 and standard deviation exactly `std`."""
        values = self.rng.normal(size=self.n_rows)
        return std * (values - values.mean()) / values.std()

    def get_fold_targets(self, fold):
        return FoldTargets(np.zeros(self.n_rows // 5), assign_blocks(self.n_rows // 5, 5, None, None, fold), None)

    def add_model(self, name, errors, fold_std=0.0):
        """Score a model with these `errors`, plus independent noise of `fold_std` in each fold."""
        errors = np.broadcast_to(errors, self.n_rows)
        self.predictions[name] = [
            FoldPredictions(rows, errors[rows] + self.rng.normal(0, fold_std, len(rows))) for rows in self.rows
        ]
        return self.average_scorer.score_model_average([name])

    def compare_models(self, nets, baselines, margin=0.01):
        """Return the comparison of `nets` and `baselines`, which map names to per-row errors."""
        scores = [{name: self.add_model(name, errors) for name, errors in side.items()} for side in (nets, baselines)]
        return ModelComparison(self.test, *scores, self.dummy_scores, margin, self.average_scorer)


def test_fold_standard_errors_match_baycomp():
    simulation = Simulation(4)
    a, b = simulation.add_model("a", 1 + simulation.sample_noise(0.1)), simulation.add_model("b", 1.002)
    difference = simulation.test.compute_difference(a, b)
    assert difference.se_plain == pytest.approx(stats.sem(a.scores - b.scores))
    p = 2 * stats.t.sf(abs(difference.diff) / difference.se, 19)
    assert p == pytest.approx(2 * min(baycomp.two_on_single(a.scores, b.scores, runs=4)))


def test_jackknife_of_a_mean_equals_its_standard_error():
    losses = np.random.default_rng(0).exponential(size=60)
    fold_scores = FoldScores([score_fold(MAE, losses, np.zeros(60), np.arange(60))])
    assert np.sqrt((fold_scores.influences**2).sum()) == pytest.approx(stats.sem(losses))


@pytest.mark.parametrize("seed", range(5))
def test_blocks_contain_whole_groups_or_contiguous_periods(seed):
    rng = np.random.default_rng(seed)
    groups, times = rng.integers(rng.integers(2, 90), size=300), rng.integers(40, size=300).astype(float)
    for keys, blocks in (
        (groups, assign_blocks(300, 5, groups, None, 0)),
        (times, assign_blocks(300, 5, None, times, 0)),
    ):
        assert len({*zip(keys, blocks, strict=True)}) == len({*keys})
        assert np.bincount(blocks).all()
    assert (np.diff(blocks[times.argsort()]) >= 0).all()
    assert blocks.max() == 3


def test_interval_of_perfect_scores_is_open_and_within_the_metric_range():
    design, is_defined = FoldDesign([800] * 5, [200] * 5, 5, 1000, 40), np.ones(5, bool)
    perfect = FoldScores([[1.0] * 21] * 5)

    def compute_difference(metric, design=design):
        return PairedTest(design, get_metric(metric), is_defined, 2).compute_difference(perfect, perfect)

    assert compute_difference("accuracy").compute_interval() == pytest.approx((-3 / 1000, 3 / 1000))
    assert compute_difference("roc_auc").compute_interval()[1] == pytest.approx(3 / 40)
    assert compute_difference("roc_auc", replace(design, n_rarest=2)).compute_interval() == (-1, 1)
    assert compute_difference("log_loss").to_json()["p"] == 1


def test_upper_bound_cannot_exceed_the_baseline_error():
    simulation = Simulation()
    outlier_errors = np.where(np.arange(N_ROWS) < 3, 500, 0.1)
    gain = simulation.test.compute_gain(
        simulation.add_model("net", outlier_errors), simulation.add_model("steady", 0.2)
    )
    assert gain.diff + gain.compute_half_width() > 0.2
    assert gain.compute_interval()[1] == pytest.approx(0.2)


def test_fold_with_undefined_metric_is_excluded():
    test = PairedTest(FoldDesign([80] * 5, [20] * 5, 5, 100, 100), MAE, np.arange(5) > 0)
    a, b = FoldScores([[None], [1], [2], [3], [2]]), FoldScores([[None], [1], [1], [1], [1]])
    difference = test.compute_difference(a, b)
    assert (test.compute_mean_score(a), difference.diff, difference.df) == (2, 1, 3)


@pytest.mark.parametrize(
    ("gain", "noise_std", "outcome"),
    [
        (0.03, 0.1, "adopt_net"),
        (-0.03, 0.1, "baseline_better"),
        (0.004, 0.02, "no_relevant_gain"),  # significant, but too small
        (0.009, 0.05, "undecided"),
        (0.012, 0.3, "undecided"),
    ],
)
def test_outcome_follows_the_gain_and_its_interval(gain, noise_std, outcome):
    simulation = Simulation()
    verdict = simulation.compare_models(
        {"net": 2 - gain + simulation.sample_noise(noise_std)}, {"weak": 2.5, "strong": 2}
    ).decide()
    assert (verdict.outcome, verdict.baseline, verdict.gain) == (outcome, "strong", pytest.approx(gain))
    assert (verdict.rows_needed is not None) == (outcome == "undecided")


def test_outcome_is_no_signal_when_no_model_beats_the_dummy():
    simulation = Simulation(dummy_error=1.9)
    assert (
        simulation.compare_models({"net": 2 + simulation.sample_noise(0.1)}, {"worse": 2.5}).decide().outcome
        == "no_signal"
    )
    assert (
        simulation.compare_models({"net": 1.8 + simulation.sample_noise(0.1)}, {"worse": 2.5}).decide().outcome
        == "adopt_net"
    )


def test_single_split_detects_signal_despite_one_outlier():
    rmse, rng = get_metric("rmse"), np.random.default_rng(0)
    targets = np.r_[rng.normal(size=299), 60]
    test = PairedTest(FoldDesign([900], [300], 1, 300, 300), rmse, np.ones(1, bool))

    def get_outcome(predictions):
        blocks = np.arange(300) % 100
        model = FoldScores([score_fold(rmse, predictions, targets, blocks)])
        dummy = FoldScores([score_fold(rmse, 0 * targets, targets, blocks)])
        assert test.compute_gain(model, dummy).compute_interval(0.1)[0] < 0
        return ModelComparison(test, {"net": model}, {"a": model}, dummy, "1%").decide().outcome

    assert get_outcome(0.8 * targets) != "no_signal"
    assert get_outcome(rng.normal(0, 0.2, 300)) == "no_signal"


def test_dummy_score_equals_that_of_a_random_ranking():
    rng, precision = np.random.default_rng(0), get_metric("average_precision")
    targets = (np.arange(40) < 6).astype(int)
    random_score = np.mean([precision(rng.dirichlet([1, 1], 40), targets) for _ in range(500)])
    assert random_score > 0.15 + 0.05
    dummy_score = score_dummy_with_random_ties(precision, np.tile([0.85, 0.15], (40, 1)), targets, None)[0]
    assert dummy_score == pytest.approx(random_score, abs=0.04)


def test_multiplicity_correction_ignores_duplicate_and_much_worse_models():
    simulation = Simulation()
    net = 1.985 + simulation.sample_noise(0.25)
    independent_nets = {f"net{i}": 1.986 + simulation.sample_noise(0.25) for i in range(6)}

    def get_lower_bound(others):
        return simulation.compare_models({"net": net, **others}, {"a": 2}).decide().low

    assert get_lower_bound({}) > 0
    assert get_lower_bound({"much_worse": 2.5 + simulation.sample_noise(0.25)}) == get_lower_bound({})
    assert get_lower_bound({f"copy{i}": net + 1e-6 for i in range(6)}) == pytest.approx(get_lower_bound({}), abs=2e-4)
    assert get_lower_bound(independent_nets) < 0


def test_adoption_requires_beating_every_baseline():
    simulation = Simulation()
    net = {"net": 1.97 + simulation.sample_noise(0.1)}
    assert simulation.compare_models(net, {"a": 2}).decide().outcome == "adopt_net"
    assert (
        simulation.compare_models(net, {"a": 2, "erratic": 2.001 + simulation.sample_noise(0.6)}).decide().outcome
        == "undecided"
    )


def test_percentage_margin_is_relative_to_the_baseline_error():
    simulation = Simulation(dummy_error=300)
    verdict = simulation.compare_models({"net": 199 + simulation.sample_noise(3)}, {"a": 200}, "1%").decide()
    assert (verdict.margin, verdict.outcome) == (pytest.approx(2), "no_relevant_gain")


def test_rows_needed_suffice_to_decide():
    def get_verdict(n_rows):
        simulation = Simulation(n_rows=n_rows)
        return simulation.compare_models({"net": 1.985 + simulation.sample_noise(0.5)}, {"a": 2}).decide()

    initial = get_verdict(N_ROWS)
    assert (initial.outcome, get_verdict(initial.rows_needed).outcome) == ("undecided", "adopt_net")
    assert get_verdict(initial.rows_needed // 4 // 5 * 5).outcome == "undecided"


def test_only_contenders_repeat_and_only_if_the_outcome_can_change():
    simulation = Simulation()

    def select_models(gain, noise_std):
        return simulation.compare_models(
            {"net": 2 - gain + simulation.sample_noise(noise_std)}, {"a": 2, "weak": 2.5}
        ).select_models_to_repeat(1, 4)

    assert select_models(0.014, 0.3) == ["net", "a"]
    assert select_models(0.2, 0.3) == []  # decided
    assert select_models(0.005, 0.5) == []  # too far from either outcome


def test_averaging_gain_keeps_a_high_variance_net_undecided():
    def make_comparison(n_repeats, fold_std):
        simulation = Simulation(n_repeats, get_metric("rmse"))
        noise = simulation.sample_noise(1)
        net = simulation.add_model("net", noise + simulation.sample_noise((0.25 - fold_std**2) ** 0.5), fold_std)
        return ModelComparison(
            simulation.test,
            {"net": net},
            {"a": simulation.add_model("a", noise + simulation.sample_noise(0.35))},
            simulation.dummy_scores,
            "1%",
            simulation.average_scorer,
        )

    first = make_comparison(1, fold_std=0.5)
    assert (first.decide().outcome, first.select_models_to_repeat(1, 4)) == ("baseline_better", ["net", "a"])
    second = make_comparison(2, fold_std=0.5)
    assert second.decide().outcome == "undecided"
    assert second.averaging_gains == pytest.approx({"net": 1.25**0.5 - 1.05**0.5, "a": 0}, abs=0.015)
    assert make_comparison(2, fold_std=0).decide().outcome == "baseline_better"


def test_blend_must_beat_the_average_of_the_baselines():
    simulation = Simulation(metric=get_metric("rmse"))
    net, a = {"net": simulation.sample_noise(1)}, simulation.sample_noise(1)
    comparison = simulation.compare_models(net, {"a": a, "a_scaled": a * 1.01})
    blend = comparison.evaluate_blend(comparison.decide())
    assert (blend.helps, sorted(blend.models), blend.against) == (True, ["a", "net"], ["a"])
    assert blend.gain == pytest.approx(1 - 0.5**0.5, abs=0.02)

    b = simulation.sample_noise(1)  # this net only repeats what the two baselines know together
    comparison = simulation.compare_models({"net": 0.55 * (a + b) + simulation.sample_noise(0.8)}, {"a": a, "b": b})
    blend = comparison.evaluate_blend(comparison.decide())
    assert (blend.helps, sorted(blend.against)) == (False, ["a", "b"])
    assert blend.over_advised.gain == pytest.approx(1 - 0.5**0.5, abs=0.02) and blend.high < 0.01


def test_interval_of_a_score_extends_towards_rare_large_errors():
    simulation = Simulation(metric=get_metric("rmse"))
    ratios = []
    for errors in (simulation.sample_noise(1), np.exp(simulation.sample_noise(1.2))):
        model = simulation.add_model("model", errors)
        low, high = simulation.test.compute_selected_score_interval(model, [model])
        ratios.append((high - model.scores.mean()) / (model.scores.mean() - low))
    assert ratios[0] == pytest.approx(1, abs=0.2) and ratios[1] > 1.5


def test_interval_of_a_selected_score_widens_only_with_contenders():
    simulation = Simulation(metric=get_metric("rmse"))
    best = simulation.add_model("best", simulation.sample_noise(1))

    def compute_width(rival_std):
        rivals = [simulation.add_model(f"rival{index}", simulation.sample_noise(rival_std)) for index in range(10)]
        low, high = simulation.test.compute_selected_score_interval(best, [best, *rivals])
        assert low < 1 < high
        return high - low

    standard_error = (1.4 / (2 * N_ROWS)) ** 0.5  # of a unit normal's RMSE, with the inflation for one repeat
    assert compute_width(2) == pytest.approx(4 * standard_error, rel=0.25)
    assert compute_width(1.001) > 1.3 * compute_width(2)
