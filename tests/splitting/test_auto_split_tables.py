"""`auto` splitting of tables: each type of dependence between rows, and controls that must keep random folds."""

import shlex

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier

from pairfold.data import load_table
from pairfold.data.reference_datasets import BUNDLED_DIRECTORY
from pairfold.data.splitting import near_duplicates as near
from pairfold.data.splitting.folds import make_folds, split_train_validation
from pairfold.errors import InputError

N = 600
ROW = np.arange(N)
SUBJECT = ROW // 6
DAY = ROW // 5
RANDOM = {"group": None, "time": None}


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


def make_table(x, y, **columns):
    return pd.DataFrame(x).add_prefix("x").assign(y=y, **columns)


def make_dates(days):
    return pd.Timestamp("2021-05-01") + pd.to_timedelta(days, "D")


def make_measurements(rng, spread, subjects=SUBJECT):
    return rng.normal(size=(N, 6))[subjects] + spread * rng.normal(size=(N, 6))


def load_and_verify(frame, **settings):
    """Load `frame`, and check that the resolved settings reproduce the same dataset and resolve nothing more."""
    settings["texts"] = []
    dataset = load_table(path=frame, target="y", **settings)
    reloaded = load_table(path=frame, target="y", **settings | dataset.resolved)
    assert (reloaded.fingerprint, reloaded.schema, reloaded.warnings) == (
        dataset.fingerprint,
        dataset.schema,
        dataset.warnings,
    )
    assert (reloaded.resolved, reloaded.choices) == ({}, [])
    assert len(dataset.choices) == any(dataset.resolved.values())
    return dataset


def is_same_partition(groups, subjects):
    return np.array_equal(pd.factorize(groups)[0], pd.factorize(subjects)[0])


def score_nearest_neighbor(dataset):
    x, scores = dataset.features.filter(like="x").to_numpy(), np.zeros(len(dataset))
    for fold in make_folds(dataset, folds=5, repeats=1, seed=0):
        scores[fold.test] = (
            KNeighborsClassifier(1).fit(x[fold.train], dataset.targets[fold.train]).predict(x[fold.test])
        )
    return roc_auc_score(dataset.targets, scores)


@pytest.mark.parametrize(
    ("names", "group"),
    [
        ([f"k{i}" for i in SUBJECT], "c"),
        (7 * SUBJECT, "c"),
        ([f"lab-{i}-{row % 6}" for row, i in enumerate(SUBJECT)], "trim1:c"),
        ([f"{i:x}f/take{row}.wav" for row, i in enumerate(SUBJECT)], "trim2:c"),
        (None, "near:"),
    ],
)
def test_grouping_removes_the_score_of_a_memorizing_model(rng, names, group):
    frame = make_table(make_measurements(rng, 0.01), (rng.random(N) < 0.5)[SUBJECT], c=names).sample(
        frac=1, random_state=rng
    )
    dataset = load_and_verify(frame)
    assert dataset.resolved["group"].startswith(group) and is_same_partition(dataset.groups, SUBJECT[frame.index])
    assert "c" not in dataset.features and not dataset.warnings
    assert score_nearest_neighbor(dataset) < 0.68

    key, value = shlex.split(dataset.choices[0])[-1].removeprefix("dataset.").split("=")
    ungrouped = load_and_verify(frame, **{key: {"null": None}[value]})
    assert ungrouped.groups is None and score_nearest_neighbor(ungrouped) > 0.95


def test_group_column_is_detected_from_targets_features_or_residuals(rng):
    subject_effect, noise = rng.normal(size=N)[SUBJECT], rng.normal(size=N)
    independent = rng.normal(size=(N, 6))
    for frame in (
        make_table(independent, subject_effect, c=SUBJECT),
        make_table(make_measurements(rng, 0.2), noise, c=SUBJECT),
        make_table(make_measurements(rng, 1), subject_effect + noise / 2, c=SUBJECT),
        make_table(make_measurements(rng, 0.2), SUBJECT >= 50, c=SUBJECT),  # numbered by class
    ):
        assert load_and_verify(frame).resolved == {"group": "c", "time": None}
    assert (
        load_and_verify(make_table(independent, subject_effect + noise / 2, patient=SUBJECT)).resolved["group"]
        == "patient"
    )


def test_dropped_column_is_a_group_candidate_and_keep_exempts_it(rng):
    frame = make_table(make_measurements(rng, 1), rng.normal(size=N)[SUBJECT], c=SUBJECT)
    assert is_same_partition(load_and_verify(frame, drop=["c"]).groups, SUBJECT)
    assert load_and_verify(frame, keep=["c"]).resolved == RANDOM


def test_outermost_group_is_chosen_over_its_attributes(rng):
    session, person = ROW // 3, ROW // 12
    x = rng.normal(size=(N, 6))[person] + make_measurements(rng, 0.5, session) / 3
    y = rng.normal(size=N)[person] + rng.normal(size=N)[session] / 4
    age = rng.integers(50, 75, N)[person]
    frame = make_table(x, y, a=[f"s{i}" for i in session], b=[f"p{i}" for i in person], age=age)
    assert load_and_verify(frame).resolved["group"] == "b"


def test_independent_rows_keep_random_folds(rng):
    x, category, days = rng.normal(size=(N, 6)), rng.integers(25, size=N), rng.integers(2000, size=N)
    y, effect = x[:, 0] + rng.normal(size=N) / 2, 4 * rng.normal(size=N)
    size = rng.integers(60, size=N)
    controls = {
        "names alone": make_table(
            x, y, patient_id=SUBJECT, date=make_dates(DAY), invoice=[f"A-{i}-{r}" for r, i in enumerate(SUBJECT)]
        ),
        "a category with an effect": make_table(x, y + effect[category], c=[f"c{i}" for i in category]),
        "one with small levels": make_table(x, y + effect[SUBJECT] / 2, c=[f"c{i}" for i in SUBJECT]),
        "one with attributes": make_table(
            x, y + effect[category], c=category, a=x[category, 1], b=x[category, 2], d=x[category, 3]
        ),
        "a date's smooth effect": make_table(x, y + days / 400, joined=make_dates(days)),
        "the weekend's": make_table(x, y + 2 * (make_dates(DAY).day_of_week > 4), date=make_dates(DAY)),
        "the hour's": make_table(x, y + effect[ROW % 24], hour=ROW % 24),
        "a measurement": make_table(x + size[:, None], size > 30, size=size),
        "sorted by the target": make_table(x, y).sort_values("y").assign(id=ROW),
        "classes in tight clusters": make_table(
            make_measurements(rng, 0.01, category), [f"c{i}" for i in category], c=category
        ),
    }
    for name, frame in controls.items():
        dataset = load_and_verify(frame)
        assert (dataset.resolved, dataset.groups, dataset.times) == (RANDOM, None, None), name
        assert set(frame) - {"y", "invoice", "id"} == set(dataset.feature_names), name


@pytest.mark.parametrize(("file", "target"), [("adult.csv.gz", "income"), ("wine-quality.csv", "quality")])
def test_reference_tables_keep_random_folds(file, target):
    assert load_table(path=BUNDLED_DIRECTORY / file, target=target).resolved == RANDOM | {"texts": ()}


def test_autocorrelated_residuals_select_a_time_series_split(rng):
    x, noise = rng.normal(size=(N, 3)), rng.normal(size=N) / 3
    daily = x[:, 0] + rng.normal(size=N)[DAY] + noise
    random_walk = rng.normal(size=N).cumsum()
    for name, frame in [
        (
            "on",
            make_table(x, daily, on=make_dates(DAY), idle=make_dates(rng.permutation(ROW))).sample(
                frac=1, random_state=rng
            ),
        ),
        ("day", make_table(x, daily > 0, day=DAY)),
        ("step", make_table(x, random_walk, step=ROW)),
        ("on", make_table(x, ROW / 200 + noise, on=make_dates(ROW))),
        (
            "on",
            make_table(
                x + random_walk[:, None], rng.normal(size=N).cumsum(), on=make_dates(ROW), part=(ROW // 30).astype(str)
            ),
        ),
    ]:
        dataset = load_and_verify(frame)
        assert dataset.resolved == {"group": None, "time": name}
        assert dataset.choices[0].endswith("dataset.time=null")
        for fold in make_folds(dataset, folds=5, repeats=1, seed=0):
            assert frame[name].iloc[np.r_[fold.train, fold.validation]].max() < frame[name].iloc[fold.test].min()
    frame = make_table(x, daily, on=make_dates(DAY))
    assert load_and_verify(frame, time=None).times is None
    assert load_and_verify(frame, drop=["on"]).resolved["time"] == "on"


@pytest.mark.parametrize("common", [0, 1])
@pytest.mark.parametrize("time", ["auto", "week"])
def test_recurring_entity_stays_a_feature_in_a_time_series_split(rng, common, time):
    store, week = np.divmod(ROW, 40)
    changes = rng.normal(size=40)[week] if common else rng.normal(size=(15, 40)).cumsum(1).ravel()
    y = 100 * rng.permutation(15)[store] + 20 * changes / changes.std()
    frame = make_table(
        make_measurements(rng, 0.3, store), y, store=store, area=rng.normal(size=15)[store], week=make_dates(7 * week)
    )
    dataset = load_and_verify(frame, time=time)
    assert dataset.times is not None and dataset.groups is None
    assert "store" in dataset.features and not dataset.warnings
    [leak] = load_and_verify(frame.assign(copy=y), time="week").suspected_leaks
    assert leak["columns"] == ["copy"]


def test_same_day_visits_of_one_subject_do_not_select_a_time_split(rng):
    days = rng.integers(900, size=N)[ROW // 3]
    frame = make_table(
        make_measurements(rng, 0.5), rng.normal(size=N)[SUBJECT], c=[f"k{i}" for i in SUBJECT], on=make_dates(days)
    )
    assert load_and_verify(frame).resolved == {"group": "c", "time": None}
    assert load_and_verify(frame, group="c").times is None
    assert load_and_verify(frame, group=None).times is None


def test_time_is_detected_with_an_explicit_group(rng):
    frame = make_table(
        rng.normal(size=(N, 3)), rng.normal(size=N)[DAY], on=make_dates(DAY), c=rng.integers(200, size=N)
    )
    assert load_and_verify(frame, group="c").resolved == {"time": "on"}


def test_rows_with_missing_times_are_in_no_fold(rng):
    frame = make_table(rng.normal(size=(N, 3)), rng.normal(size=N)[DAY], on=make_dates(DAY).where(ROW % 50 > 0))
    dataset = load_and_verify(frame)
    used = np.concatenate(
        [np.r_[fold.train, fold.validation, fold.test] for fold in make_folds(dataset, folds=5, repeats=1, seed=0)]
    )
    assert set(used) == set(ROW[ROW % 50 > 0]) and any("in no fold: 12 rows" in note for note in dataset.notes)
    assert len(split_train_validation(dataset, ROW, 0)[1]) == pytest.approx(0.15 * N, abs=10)
    with pytest.raises(InputError, match="in 95% of the rows"):
        load_and_verify(frame.assign(on=make_dates(DAY).where(ROW % 10 > 0)), time="on")


def test_approximate_search_finds_all_near_duplicates(rng, monkeypatch):
    monkeypatch.setattr(near, "MAX_EXACT_SEARCH_ROWS", 100)
    source = rng.integers(2500, size=4000)
    x = rng.normal(size=(2500, 12))[source] * 10.0 ** np.arange(-6, 6)
    dataset = load_and_verify(
        make_table(x * (1 + rng.normal(size=x.shape) / 1e4) + 1e6 * x.std(0), rng.normal(size=4000))
    )
    assert is_same_partition(dataset.groups, source)


def test_split_error_names_the_auto_choice(rng):
    dataset = load_and_verify(make_table(make_measurements(rng, 0.5), rng.normal(size=N)[SUBJECT], c=SUBJECT))
    with pytest.raises(InputError, match="100 groups.*dataset.group=null"):
        make_folds(dataset, folds=101, repeats=1, seed=0)


@pytest.mark.parametrize(
    ("group", "cause"), [("near:x", "a distance"), ("near:2", "a distance"), ("trim1:z", "no column 'z'")]
)
def test_invalid_group_setting_is_rejected(group, cause):
    with pytest.raises(InputError, match=cause):
        load_and_verify(make_table(ROW[:, None] / 7, ROW % 2), group=group)


@pytest.mark.parametrize(
    ("template", "group"), [("rec{0}_spk{1:02}.wav", "part2:c"), ("{0}-{1}", "part1:c"), ("t{0}/p{1}/a.png", "part3:c")]
)
def test_group_is_detected_in_any_part_of_an_identifier(rng, template, group):
    names = [template.format(row, subject) for row, subject in enumerate(SUBJECT)]
    dataset = load_and_verify(make_table(make_measurements(rng, 0.5), (rng.random(N) < 0.5)[SUBJECT], c=names))
    assert dataset.resolved["group"] == group and is_same_partition(dataset.groups, SUBJECT)
    assert load_and_verify(make_table(rng.normal(size=(N, 6)), rng.normal(size=N), c=names)).resolved == RANDOM


@pytest.mark.parametrize(("group", "part"), [("trim1:c", "rec0_spk0"), ("part3:c", "0")])
def test_identifier_part_that_groups_no_rows_is_rejected(group, part):
    with pytest.raises(InputError, match=f"every row in a group of its own: 'rec0_spk0.wav' becomes '{part}'"):
        load_and_verify(
            make_table(
                ROW[:, None] / 7, ROW % 2, c=[f"rec{row}_spk{subject}.wav" for row, subject in enumerate(SUBJECT)]
            ),
            group=group,
        )


def test_smooth_effects_and_amounts_are_not_detected_as_time(rng):
    x, t, noise = rng.normal(size=(N, 1)), rng.integers(50, 100, N), rng.normal(size=N)
    for effect in (t, (t - 75) ** 2 / 10, 20 * np.sin(t / 8)):
        assert load_and_verify(make_table(x, effect + noise, t=t)).resolved == RANDOM
    y = rng.normal(size=N)[t] + noise / 3
    assert load_and_verify(make_table(x, y, t=t)).resolved["time"] == "t"
    for template in ("{}°F", "${}"):
        assert load_and_verify(make_table(x, y, t=[template.format(value) for value in t])).times is None


def test_time_column_is_not_reported_as_leakage(rng):
    y = ROW + rng.normal(size=N).cumsum()
    frame = make_table(rng.normal(size=(N, 2)), y, ts=1.6e9 + 3600 * DAY)
    assert load_and_verify(frame).resolved["time"] == "ts" and not load_and_verify(frame).warnings
    assert load_and_verify(frame.assign(copy=y)).warnings[0].endswith("'dataset.drop=[copy]'")
    assert load_and_verify(frame, time=None, group=None).suspected_leaks[0]["columns"] == ["ts"]


def test_integer_codes_do_not_change_near_duplicate_detection(rng):
    manager = rng.integers(1, 100, N)
    frame = make_table(rng.integers(0, 10**4, (N, 1)), rng.normal(size=N), manager_id=manager, level=manager % 7)
    frame.loc[:20, "x0"] = 10**8  # the scale shrinks all other distances along x0
    as_numbers = load_and_verify(frame, numbers=["manager_id"])
    assert load_and_verify(frame).resolved == as_numbers.resolved
    groups = (load_and_verify(frame, group="near:0.05", numbers=numbers).groups for numbers in ([], ["manager_id"]))
    assert is_same_partition(*groups)
