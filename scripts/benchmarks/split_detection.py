"""Measure how often `group=auto` and `time=auto` choose the right split strategy, and what detection costs."""

import time
from collections import Counter
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from benchmarks.printing import print_header, print_row
from pairfold.data import load_table

N_SEEDS = 12  # per table type


class Sampler:
    """Random building blocks of a table. Each seed has its own size, width, task, noise, names and row order."""

    def __init__(self, seed: list[int], n_rows: int | None = None) -> None:
        self.rng = rng = np.random.default_rng(seed)
        self.n_rows = n_rows or int(300 * 20 ** rng.random())
        self.n_features = 20 if n_rows else int(rng.integers(3, 16))
        self.key_column = str(rng.choice(["unit", "code", "ref", "k", "tag"]))

    def sample_noise(self, *shape: int) -> np.ndarray:
        """Sample standard normal values of `shape`, by default one per row."""
        return self.rng.normal(size=shape or self.n_rows)

    def sample_features(self) -> np.ndarray:
        """Sample a standard normal feature matrix."""
        return self.sample_noise(self.n_rows, self.n_features)

    def sample_groups(self, min_size: int, max_size: int) -> np.ndarray:
        """Sample sorted group indices, with a mean group size of about `min_size` to `max_size` rows."""
        n_groups = max(15, self.n_rows // int(self.rng.integers(min_size, max_size)))
        return np.sort(self.rng.integers(n_groups, size=self.n_rows))

    def sample_drift(self, *shape: int) -> np.ndarray:
        """Sample an AR(1) process of unit variance along the last axis of `shape`."""
        autocorrelation = self.rng.uniform(0.7, 0.98)
        return lfilter([(1 - autocorrelation**2) ** 0.5], [1, -autocorrelation], self.sample_noise(*shape))

    def sample_signal(self, x: np.ndarray) -> np.ndarray:
        """Return a nonlinear function of the features `x`, with a random scale."""
        return self.rng.uniform(0.3, 1) * (x[:, 0] + x[:, 1] * x[:, 2] / 2)

    def to_labels(self, codes: np.ndarray) -> np.ndarray:
        """Convert `codes` to integer or string labels, which may be permuted."""
        numbers = self.rng.permutation(codes.max() + 1)[codes] if self.rng.random() < 0.5 else codes
        return numbers + 100 if self.rng.random() < 0.4 else np.char.add("L", numbers.astype(str))

    def make_table(
        self, x: np.ndarray, y: np.ndarray, /, *, keep_order: bool = False, **columns: object
    ) -> pd.DataFrame:
        """Join `x`, `columns` and `y`. At random, bin `y` into classes and, unless `keep_order`, shuffle the rows."""
        n_classes = self.rng.choice([0, 0, 2, 2, 3])
        if n_classes:
            y = np.digitize(y, np.quantile(y, [0.65, 0.85][: n_classes - 1])).astype(str)
        table = pd.DataFrame(x).add_prefix("x").assign(**columns, y=y)
        return table if keep_order or self.rng.random() < 0.5 else table.sample(frac=1, random_state=self.rng)


def to_dates(steps: np.ndarray) -> pd.DatetimeIndex:
    """Convert `steps` to consecutive days, or to hours if there are many."""
    return pd.Timestamp("2019-03-01") + pd.to_timedelta(steps, "h" if steps.max() > 3000 else "D")


def make_group_targets(sampler: Sampler) -> pd.DataFrame:
    """Generate groups whose rows share one target."""
    groups = sampler.sample_groups(3, 12)
    x = sampler.sample_features()[groups] * sampler.rng.choice([0, 1, 5]) + sampler.sample_features()
    y = sampler.sample_noise()[groups]
    return sampler.make_table(x, y, **{sampler.key_column: sampler.to_labels(groups)})


def make_repeated_measures(sampler: Sampler) -> pd.DataFrame:
    """Generate groups with a random effect on both the features and the target."""
    groups = sampler.sample_groups(4, 60)
    x = sampler.sample_features()[groups] + sampler.rng.uniform(0.2, 1) * sampler.sample_features()
    y = sampler.sample_signal(x) + 1.5 * sampler.sample_noise()[groups] + sampler.sample_noise() / 2
    return sampler.make_table(x, y, **{sampler.key_column: sampler.to_labels(groups)})


def make_dated_visits(sampler: Sampler) -> pd.DataFrame:
    """Generate groups whose rows also have nearby dates."""
    groups = sampler.sample_groups(4, 15)
    days = sampler.rng.integers(700, size=sampler.n_rows)[groups] + sampler.rng.integers(60, size=sampler.n_rows)
    x = sampler.sample_features()[groups] + sampler.sample_features() / 2
    y = sampler.sample_noise()[groups] + sampler.sample_noise() / 4
    return sampler.make_table(x, y, seen=to_dates(days), **{sampler.key_column: sampler.to_labels(groups)})


def make_identifier_prefixes(sampler: Sampler) -> pd.DataFrame:
    """Generate groups that appear only as the prefix of a unique identifier."""
    groups = sampler.sample_groups(4, 20)
    template = sampler.rng.choice(["s{}_{}", "A-{:04}-{}", "rec/{}/take{}.wav", "P{}V{}"])
    x = sampler.sample_features()[groups] + sampler.rng.uniform(0.1, 0.8) * sampler.sample_features()
    identifiers = [template.format(group, row) for row, group in enumerate(groups)]
    return sampler.make_table(x, sampler.sample_noise()[groups], **{sampler.key_column: identifiers})


def make_near_duplicates(sampler: Sampler) -> pd.DataFrame:
    """Generate rows of which some are noisy duplicates of one source row."""
    is_duplicate = sampler.rng.random(sampler.n_rows) < sampler.rng.uniform(0.2, 1)
    source = np.where(is_duplicate, sampler.sample_groups(2, 6), np.arange(sampler.n_rows))
    x = sampler.sample_features()[source] + 10 ** sampler.rng.uniform(-5, -2) * sampler.sample_features()
    y = sampler.sample_noise()[source]
    return sampler.make_table(x, y, kind=sampler.rng.choice([*"abcd"], sampler.n_rows)[source])


def make_daily_effects(sampler: Sampler) -> pd.DataFrame:
    """Generate a target with an independent random effect for each day."""
    days, x = sampler.sample_groups(4, 30), sampler.sample_features()
    y = sampler.sample_signal(x) + sampler.sample_noise()[days] + sampler.sample_noise() / 2
    return sampler.make_table(x, y, **{sampler.key_column: to_dates(days)})


def make_drifting_series(sampler: Sampler) -> pd.DataFrame:
    """Generate an autocorrelated target, with a date or a step counter."""
    x, steps = sampler.sample_features(), np.arange(sampler.n_rows)
    time_column = {sampler.key_column: to_dates(steps)} if sampler.rng.random() < 0.7 else {"step": steps}
    y = sampler.sample_signal(x) + 1.5 * sampler.sample_drift(sampler.n_rows) + sampler.sample_noise() / 3
    return sampler.make_table(x, y, **time_column)


def make_trend(sampler: Sampler) -> pd.DataFrame:
    """Generate a target with a linear trend, in time order."""
    x, steps = sampler.sample_features(), np.arange(sampler.n_rows)
    y = sampler.sample_signal(x) + 5 * steps / sampler.n_rows + sampler.sample_noise() / 2
    return sampler.make_table(x, y, keep_order=True, **{sampler.key_column: to_dates(steps)})


def make_panel(sampler: Sampler) -> pd.DataFrame:
    """Generate an autocorrelated weekly series for each of several stores."""
    n_weeks = int(sampler.rng.integers(25, 60))
    store, week = np.divmod(np.arange(sampler.n_rows), n_weeks)
    x = sampler.sample_features()[store] / 2 + sampler.sample_features()
    store_drift = sampler.sample_drift(store.max() + 1, n_weeks)[store, week]
    shared_drift = sampler.rng.choice([0, 1]) * sampler.sample_drift(n_weeks)[week]
    y = sampler.sample_signal(x) / 2 + sampler.sample_noise()[store] + store_drift + shared_drift
    return sampler.make_table(x, y, when=to_dates(7 * week), **{sampler.key_column: sampler.to_labels(store)})


def make_independent_rows(sampler: Sampler) -> pd.DataFrame:
    """Generate independent rows of normal or log-normal features."""
    x = sampler.sample_features()
    features = np.exp(x) if sampler.rng.random() < 0.5 else x
    return sampler.make_table(features, sampler.sample_signal(x) + sampler.sample_noise() / 2)


def make_category_effects(sampler: Sampler) -> pd.DataFrame:
    """Generate a categorical feature that affects only the target."""
    codes, x = sampler.sample_groups(5, 200), sampler.sample_features()
    y = sampler.sample_signal(x) + sampler.rng.uniform(0.5, 3) * sampler.sample_noise()[codes] + sampler.sample_noise()
    return sampler.make_table(x, y, **{sampler.key_column: sampler.to_labels(codes)})


def make_category_attributes(sampler: Sampler) -> pd.DataFrame:
    """Generate a categorical feature that determines three numeric ones."""
    town, x = sampler.sample_groups(20, 200), sampler.sample_features()
    attributes = {name: sampler.sample_noise()[town] for name in ("size", "north", "east")}
    y = sampler.sample_signal(x) + sampler.sample_noise()[town] + sampler.sample_noise() / 2
    return sampler.make_table(x, y, town=sampler.to_labels(town), **attributes)


def make_uninformative_keys(sampler: Sampler) -> pd.DataFrame:
    """Generate a date and a patient identifier that are independent of the other columns."""
    x = sampler.sample_features()
    dates = to_dates(sampler.sample_groups(1, 30))
    patients = sampler.rng.permutation(sampler.to_labels(sampler.sample_groups(3, 12)))
    return sampler.make_table(x, sampler.sample_signal(x) + sampler.sample_noise() / 2, date=dates, patient_id=patients)


def make_date_feature(sampler: Sampler) -> pd.DataFrame:
    """Generate independent rows with a date as an ordinary feature."""
    x, days = sampler.sample_features(), sampler.rng.integers(2000, size=sampler.n_rows)
    dates = to_dates(days)
    y = sampler.sample_signal(x) + days / 700 + (dates.day_of_week > 4) + sampler.sample_noise() / 2
    return sampler.make_table(x, y, joined=dates)


def make_integer_features(sampler: Sampler) -> pd.DataFrame:
    """Generate correlated integer features and a year."""
    x = sampler.sample_features() + sampler.rng.uniform(0, 3) * sampler.sample_noise()[:, None]
    x = x * 10 ** sampler.rng.uniform(0, 1.5, sampler.n_features)
    year = sampler.rng.integers(1995, 2024, sampler.n_rows)
    y = sampler.sample_signal(x / x.std(0)) + np.exp((year - 2024) / 8) * 3 + sampler.sample_noise() / 4
    return sampler.make_table(x.round(), y, year=year)


def make_categorical_features(sampler: Sampler) -> pd.DataFrame:
    """Generate one numeric and several categorical features."""
    rng = sampler.rng
    columns = {f"c{i}": rng.integers(rng.integers(2, 20), size=sampler.n_rows) for i in range(sampler.n_features // 2)}
    y = sum(sampler.sample_noise()[codes] for codes in columns.values()) + sampler.sample_noise() / 2
    x = sampler.sample_noise(sampler.n_rows, 1)
    return sampler.make_table(x, y, **{name: sampler.to_labels(codes) for name, codes in columns.items()})


def make_clusters(sampler: Sampler) -> pd.DataFrame:
    """Generate well-separated clusters, each of which is a class."""
    cluster = sampler.rng.integers(sampler.rng.integers(3, 30), size=sampler.n_rows)
    x = 3 * sampler.sample_features()[cluster] + sampler.sample_features()
    return pd.DataFrame(x).add_prefix("x").assign(y=np.char.add("c", cluster.astype(str)))


def make_sorted_rows(sampler: Sampler) -> pd.DataFrame:
    """Generate independent rows that were sorted by the target and then numbered."""
    x = sampler.sample_features()
    table = sampler.make_table(x, sampler.sample_signal(x) + sampler.sample_noise() / 2).sort_values("y")
    invoices = [f"INV-{sampler.rng.integers(40)}-{row}" for row in range(sampler.n_rows)]
    return table.assign(id=np.arange(sampler.n_rows), invoice=invoices)


# Table type: its generator and the expected strategy. A key is part of the seed, so renaming it changes the tables.
TABLE_TYPES: dict[str, tuple[Callable[[Sampler], pd.DataFrame], str]] = {
    "one_label_each": (make_group_targets, "group"),
    "repeated_measures": (make_repeated_measures, "group"),
    "visits_with_dates": (make_dated_visits, "group"),
    "start_of_identifier": (make_identifier_prefixes, "group"),
    "near_copies": (make_near_duplicates, "group"),
    "level_of_the_day": (make_daily_effects, "time"),
    "drifting_series": (make_drifting_series, "time"),
    "trend": (make_trend, "time"),
    "panel": (make_panel, "time"),
    "plain": (make_independent_rows, "random"),
    "category_with_an_effect": (make_category_effects, "random"),
    "category_with_attributes": (make_category_attributes, "random"),
    "idle_date_and_names": (make_uninformative_keys, "random"),
    "date_as_a_feature": (make_date_feature, "random"),
    "whole_measurements": (make_integer_features, "random"),
    "mostly_categories": (make_categorical_features, "random"),
    "clusters": (make_clusters, "random"),
    "sorted_with_identifiers": (make_sorted_rows, "random"),
}
TIMED_GENERATORS = [
    make_independent_rows,
    make_uninformative_keys,
    make_repeated_measures,
    make_identifier_prefixes,
    make_near_duplicates,
    make_panel,
]


def format_generator_name(generator: Callable) -> str:
    """Return the row label for `generator`, such as "repeated measures"."""
    return generator.__name__.removeprefix("make_").replace("_", " ")


def detect_strategy(table: pd.DataFrame) -> str:
    """Return the split strategy that pairfold chooses for `table`: group, time or random."""
    resolved = load_table(path=table, target="y").resolved
    return next((key for key, value in resolved.items() if value), "random")


def time_loading(table: pd.DataFrame, **settings: None) -> float:
    """Return the seconds that `load_table` takes for `table` with `settings`."""
    start = time.perf_counter()
    load_table(path=table, target="y", **settings)
    return time.perf_counter() - start


def print_detection_rates(title: str, strategies: set[str]) -> None:
    """Print the table `title`, with a row for each table type whose expected strategy is in `strategies`."""
    print_header(title, "tables", "folds changed", "expected strategy")
    totals: Counter[str] = Counter()
    for key, (generator, expected) in TABLE_TYPES.items():
        if expected not in strategies:
            continue
        detected = Counter(detect_strategy(generator(Sampler([seed, *key.encode()]))) for seed in range(N_SEEDS))
        counts = Counter(tables=N_SEEDS, changed=N_SEEDS - detected["random"], correct=detected[expected])
        print_row(format_generator_name(generator), *counts.values())
        totals.update(counts)
    print_row("all", *totals.values())


def run_suite() -> None:
    """Print the detection rates, then the time that detection adds to loading."""
    print_detection_rates("tables with dependent rows", {"group", "time"})
    print_detection_rates("tables with independent rows", {"random"})

    print_header("table of 20 numeric columns and its keys", "rows", "loading with null, s", "added by auto, s")
    for generator in TIMED_GENERATORS:
        for n_rows in (10_000, 1_000_000):
            table = generator(Sampler([0], n_rows))
            base_seconds = time_loading(table, group=None, time=None)
            print_row(format_generator_name(generator), f"{n_rows:,}", base_seconds, time_loading(table) - base_seconds)
