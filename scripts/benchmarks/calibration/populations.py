"""Populations, and ways to sample from them. A model's true score is its score on the whole population."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.special import expit, softmax

import pairfold.data
from pairfold.data import Binary, Dataset, Multiclass, Regression
from pairfold.data.splitting.folds import Fold

POPULATION_SIZE = 5_000
BINARY_TASK = Binary(("no", "yes"))


@dataclass
class Sample:
    """The data of one simulated run, and the populations that give its true scores."""

    dataset: Dataset
    get_test_population: Callable[[Fold], Dataset]  # the population from which a fold's test set was drawn
    future_population: Dataset  # the population to which `predict` would be applied


Sampler = Callable[[np.random.Generator], Sample]
PopulationFactory = Callable[[], Dataset]


def sample_rows(factory: PopulationFactory, n_rows: int, rng: np.random.Generator, n_test: int = 0) -> Sample:
    """Draw `n_rows` rows with replacement from the population of `factory`; the first `n_test` are a fixed test set."""
    population = factory()
    dataset = _select_rows(population, rng.integers(len(population), size=n_rows))
    dataset.is_test = np.arange(n_rows) < n_test if n_test else None
    return Sample(dataset, lambda fold: population, population)


def sample_groups(factory: PopulationFactory, n_groups: int, rng: np.random.Generator) -> Sample:
    """Draw `n_groups` whole groups with replacement from the population of `factory`."""
    population = factory()
    groups = np.asarray(population.groups)
    rows_by_group = [np.flatnonzero(groups == group) for group in rng.integers(groups.max() + 1, size=n_groups)]
    dataset = _select_rows(population, np.concatenate(rows_by_group))
    dataset.groups = np.repeat(np.arange(n_groups), [*map(len, rows_by_group)])
    return Sample(dataset, lambda fold: population, population)


def sample_time_series(n_days: int, drift: float, rng: np.random.Generator) -> Sample:
    """Draw 12 rows for each of `n_days` days.

    The coefficients follow a random walk whose standard deviation reaches `drift`, and each day has a shock that
    decays over a few days.
    """
    n_total_days = n_days * 7 // 6  # includes the period after the sample
    coefficients = 0.4 + rng.normal(0, drift / np.sqrt(n_days), (n_total_days, 8)).cumsum(0)

    def generate_rows(days: np.ndarray, n_histories: int) -> Dataset:
        """Generate a row for each of `days`, under any of `n_histories` independent series of shocks."""
        shocks = lfilter([0.35], [1, -0.6], rng.normal(size=(2, n_histories, n_total_days)))
        intercept_shock, slope_shock = shocks[:, rng.integers(n_histories, size=len(days)), days]
        x = rng.normal(size=(len(days), 8))
        y = (coefficients[days] * x).sum(1) + 0.6 * _compute_interactions(x) + intercept_shock + slope_shock * x[:, 0]
        return Dataset("", x, y + rng.normal(size=len(days)), Regression(), times=days.astype(float))

    sample_days = np.arange(n_days).repeat(12)
    dataset = generate_rows(sample_days, 1)
    test_populations: dict[int, Dataset] = {}  # by a fold's first test row

    def get_test_population(fold: Fold) -> Dataset:
        """Return many rows from the days on which `fold` is tested."""
        if fold.test[0] not in test_populations:
            test_populations[fold.test[0]] = generate_rows(rng.choice(sample_days[fold.test], POPULATION_SIZE), 400)
        return test_populations[fold.test[0]]

    return Sample(dataset, get_test_population, generate_rows(rng.integers(n_days, n_total_days, POPULATION_SIZE), 400))


@cache
def load_wine() -> Dataset:
    """Load the bundled Wine Quality data."""
    return pairfold.data.load_wine()


@cache
def load_wine_alcohol() -> Dataset:
    """Load Wine Quality as a regression on `alcohol`."""
    table = load_wine().features
    return Dataset("", table.drop(columns="alcohol"), table["alcohol"].to_numpy(), Regression())


@cache
def load_adult() -> Dataset:
    """Load the first `POPULATION_SIZE` rows of the bundled Adult data."""
    return _select_rows(pairfold.data.load_adult(), np.arange(POPULATION_SIZE))


@cache
def load_weighted_adult() -> Dataset:
    """Load Adult with the column `fnlwgt` as sample weights."""
    adult = load_adult()
    return replace(adult, features=adult.features.drop(columns="fnlwgt"), weights=adult.features["fnlwgt"].to_numpy())


@cache
def encode_features(factory: PopulationFactory) -> Dataset:
    """One-hot encode, standardise and clip the table of `factory`, without its rare categories."""
    table = pd.get_dummies(factory().features).astype(float)
    table = table.loc[:, (table != 0).mean() > 0.04]
    return replace(factory(), features=((table - table.mean()) / table.std()).clip(-4, 4).to_numpy())


@cache
def to_table(factory: PopulationFactory) -> Dataset:
    """Convert the feature array of `factory` to a DataFrame."""
    return replace(factory(), features=pd.DataFrame(factory().features).rename(columns="x{}".format))


@cache
def make_symmetric(factory: PopulationFactory) -> Dataset:
    """Append to the population of `factory` a copy with its column halves swapped, so both are equally informative."""
    original = factory()
    groups = None if original.groups is None else np.r_[original.groups, original.groups + original.groups.max() + 1]
    features = np.r_[original.features, np.roll(original.features, 4, 1)]
    return Dataset("", features, np.tile(original.targets, 2), original.task, groups=groups)


@cache
def make_binary(strength: float = 1, offset: float = 0, interaction: float = 0.6) -> Dataset:
    """Generate two classes with the logits `strength * (linear terms + interaction * products) + offset`."""
    rng, x = _make_features()
    logits = strength * (x.sum(1) / 2 + interaction * _compute_interactions(x)) + offset
    return Dataset("", x, (rng.random(POPULATION_SIZE) < expit(logits)).astype(int), BINARY_TASK)


@cache
def make_multiclass() -> Dataset:
    """Generate four imbalanced classes."""
    rng, x = _make_features()
    logits = x[:, :4] + 0.7 * x[:, 4:] * np.roll(x[:, :4], 1, 1) + [2.5, 1, -0.5, -1.5]
    targets = (rng.random((POPULATION_SIZE, 1)) > softmax(logits, 1).cumsum(1)).sum(1)
    return Dataset("", x, targets, Multiclass(tuple("abcd")))


@cache
def make_regression(noise_df: float = 100, is_weighted: bool = False) -> Dataset:
    """Generate a target with Student's t noise of `noise_df` degrees of freedom, and weights if `is_weighted`."""
    rng, x = _make_features()
    y = x.sum(1) / 2 + 0.6 * _compute_interactions(x) + rng.standard_t(noise_df, POPULATION_SIZE)
    return Dataset("", x, y, Regression(), weights=rng.lognormal(0, 1, POPULATION_SIZE) if is_weighted else None)


@cache
def make_skewed() -> Dataset:
    """Generate a roughly log-normal target."""
    return replace(make_regression(), targets=np.exp(make_regression().targets / 2))


@cache
def make_grouped(mean_size: int, is_binary: bool) -> Dataset:
    """Generate groups of about `mean_size` rows, each with its own feature means, intercept and slope."""
    rng, x = _make_features()
    n_groups = POPULATION_SIZE // mean_size
    assignments = rng.choice(n_groups, POPULATION_SIZE, p=rng.dirichlet([4] * n_groups))
    groups = np.unique(assignments, return_inverse=True)[1]
    x = 0.8 * x + 0.6 * rng.normal(size=(n_groups, 8))[groups]
    intercept, slope = rng.normal(0, 0.6, (2, n_groups))[:, groups]
    y = x.sum(1) / 2 + 0.6 * _compute_interactions(x) + intercept + slope * x[:, 0] + rng.normal(size=POPULATION_SIZE)
    if is_binary:
        return Dataset("", x, (y > 0.5).astype(int), BINARY_TASK, groups=groups)
    return Dataset("", x, y, Regression(), groups=groups)


def _make_features() -> tuple[np.random.Generator, np.ndarray]:
    """Return a seeded generator, and eight standard normal features drawn from it."""
    rng = np.random.default_rng(0)
    return rng, rng.normal(size=(POPULATION_SIZE, 8))


def _compute_interactions(x: np.ndarray) -> np.ndarray:
    """Sum one product of two features from each half of `x`: a signal that a linear model cannot fit."""
    return x[:, 0] * x[:, 1] + x[:, 4] * x[:, 5]


def _select_rows(dataset: Dataset, rows: np.ndarray) -> Dataset:
    """Return the features, targets and weights of `dataset` at the indices `rows`."""
    features = dataset.features.iloc[rows].reset_index(drop=True) if dataset.has_columns else dataset.features[rows]
    weights = None if dataset.weights is None else dataset.weights[rows]
    return Dataset("sample", features, dataset.targets[rows], dataset.task, weights=weights)
