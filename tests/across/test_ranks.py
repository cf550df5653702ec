"""Mean ranks and their significance tests over several datasets."""

from itertools import combinations

import numpy as np
import pytest
from scipy.stats import rankdata, wilcoxon

from pairfold.stats.ranks import count_datasets_needed, rank_models

SCORES = (
    np.array(
        [
            [91, 75, 64, 99, 83, 58, 77, 88, 70, 95, 67, 81, 73, 90],
            [88, 75, 69, 97, 80, 51, 79, 81, 64, 96, 60, 76, 73, 82],
            [85, 70, 60, 98, 83, 55, 68, 86, 61, 89, 62, 79, 73, 77],
            [80, 61, 62, 90, 70, 52, 66, 85, 63, 84, 49, 72, 73, 78],
        ]
    ).T
    / 128
)


def rank_scores(scores, has_units=False):
    scores = np.array(scores, float)
    return rank_models([*"abcdefgh"][: scores.shape[1]], scores, np.broadcast_to(has_units, len(scores)))


def enumerate_wilcoxon_p(gains):
    """Return the exact two-sided p-value of the signed-rank test, by trying every sign of the nonzero `gains`."""
    gains = gains[gains != 0]
    ranks = rankdata(abs(gains))
    signs = 1 - 2 * (np.arange(2 ** len(gains))[:, None] >> np.arange(len(gains)) & 1)
    return np.mean(abs(signs @ ranks) >= abs(np.sign(gains) @ ranks))


def test_ranks_match_autorank_and_pairs_match_the_exact_test():
    """The ranks and Friedman's p-value are what autorank 1.3.0 gives for these scores."""
    ranking = rank_scores(SCORES)
    assert ranking.ranks == pytest.approx({"a": 1.392857143, "b": 2.357142857, "c": 2.714285714, "d": 3.535714286})
    assert (ranking.test, ranking.p) == ("friedman", pytest.approx(7.435923821e-05))
    exact = [enumerate_wilcoxon_p(a - b) for a, b in combinations(SCORES.T, 2)]
    assert [pair.p for pair in ranking.pairs] == pytest.approx(exact)
    holm = [min(1, max(q * sum(r >= q for r in exact) for q in exact if q <= p)) for p in exact]
    assert [pair.p_holm for pair in ranking.pairs] == pytest.approx(holm)
    assert ranking.groups == [["b", "c"]]


@pytest.mark.parametrize("n", [5, 6, 7, 8, 16])
def test_two_models_use_the_exact_wilcoxon_test_with_or_without_ties(n):
    rng = np.random.default_rng(n)
    for scores in (rng.uniform(size=(n, 2)), rng.integers(4, size=(n, 2)) / 4):
        ranking = rank_scores(scores)
        assert (ranking.test, ranking.p) == ("wilcoxon", pytest.approx(enumerate_wilcoxon_p(scores @ [1, -1])))


@pytest.mark.parametrize("n", [20, 50, 51, 80])
def test_many_datasets_match_scipy(n):
    scores = np.random.default_rng(n).uniform(size=(n, 2))
    assert rank_scores(scores).p == pytest.approx(wilcoxon(*scores.T).pvalue)


@pytest.mark.parametrize("n_ties", [0, 8, 9, 60])
def test_five_wins_are_not_significant_beside_any_number_of_ties(n_ties):
    [pair] = rank_scores([[0.6 + index / 100, 0.5] for index in range(5)] + [[0.5, 0.5]] * n_ties).pairs
    assert (pair.wins, pair.ties, pair.p, pair.better) == (5, n_ties, 0.0625, None)


def test_equal_differences_tie_despite_rounding_error():
    n_correct = np.random.default_rng(0).integers(140, 150, size=(16, 2))
    assert rank_scores(n_correct / 150).p == pytest.approx(enumerate_wilcoxon_p(n_correct @ [1, -1]))


def test_ranking_is_invariant_to_units_and_dataset_order():
    rng = np.random.default_rng(0)
    units = 10.0 ** rng.integers(-9, 9, size=(len(SCORES), 1))
    errors = SCORES + rng.uniform(0, 1e-3, SCORES.shape) - 1
    assert rank_scores(errors, True) == rank_scores(rng.permutation(errors * units), True)
    assert rank_scores(errors).pairs != rank_scores(errors * units).pairs


def test_failed_model_ranks_last_and_rounding_error_keeps_ties():
    ranking = rank_scores([[0.1 + 0.2, 0.3, np.nan], [np.nan, np.nan, -1e9], *[[0.9, 0.5, np.nan]] * 3])
    assert ranking.ranks == pytest.approx({"a": 7 / 5, "b": 10 / 5, "c": 13 / 5})
    assert [(pair.wins, pair.ties, pair.losses) for pair in ranking.pairs] == [(3, 2, 0), (4, 0, 1), (4, 0, 1)]


@pytest.mark.parametrize("shape", [(6, 2), (6, 3), (30, 3)])
def test_models_that_always_tie_do_not_differ(shape):
    ranking = rank_scores(np.ones(shape))
    assert ranking.p == 1 and ranking.groups == [[*ranking.ranks]] and {pair.p_holm for pair in ranking.pairs} == {1}


@pytest.mark.parametrize("n_models", [2, 3, 4, 8])
def test_count_datasets_needed_is_the_minimum_for_a_significant_pair(n_models):
    n_datasets = count_datasets_needed(n_models)
    scores = np.tile(np.arange(n_models), (n_datasets, 1))
    assert all(pair.better == pair.a for pair in rank_scores(scores).pairs) and rank_scores(scores).groups == []
    assert not any(pair.better for pair in rank_scores(scores[1:]).pairs)
    assert rank_scores(scores[:4]).p is None and rank_scores(scores[:4]).ranks == rank_scores(scores).ranks


def test_false_positive_rate_is_at_most_five_percent():
    rng = np.random.default_rng(0)
    rankings = [rank_scores(rng.normal(size=(9, 3))) for _ in range(150)]
    assert np.mean([any(pair.better for pair in ranking.pairs) for ranking in rankings]) <= 0.05
