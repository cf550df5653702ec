"""Detection and encoding of free-text columns, and grouping of rows with duplicate text."""

import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from pairfold.data import Categories, Embeddable, OneHot, Ordinal, load_table, read_new_rows
from pairfold.data.dataset import Rows, Split
from pairfold.data.encoders.ngrams import WORD_PATTERN, NGramVectorizer
from pairfold.errors import InputError
from pairfold.probes.tables import monotone, smooth

N = 400
COMMON_WORDS = "the a parcel came on time but box was open and we had to wait for it again after two days not very good"
FIRST_NAMES = ["Anna", "Jon", "Mary Ann", "Luis", "Wei", "Omar", "Petra", "Jean Paul", "Ines", "Tom", "Ada", "Raj"]
LAST_NAMES = [
    "Smith",
    "de la Cruz",
    "Novak",
    "van der Berg",
    "Okafor",
    "Lee",
    "Rossi",
    "Khan",
    "Meyer",
    "Silva",
    "Dahl",
]


def make_phrases(rng, words=COMMON_WORDS, low=6, high=14, separator=" ", n=N):
    words = words.split() if " " in words else list(words)
    return [separator.join(rng.choice(words, rng.integers(low, high))) for _ in range(n)]


def fill_template(rng, pattern):
    return [
        pattern.format(
            first=rng.choice(FIRST_NAMES),
            last=rng.choice(LAST_NAMES),
            other=rng.choice(LAST_NAMES),
            n=rng.integers(9999),
        )
        for _ in range(N)
    ]


def load_columns(rng, **columns):
    settings = {key: columns.pop(key) for key in ("texts", "group", "categories", "drop") if key in columns}
    frame = pd.DataFrame({"x": rng.normal(size=N), "y": rng.normal(size=N)} | columns)
    return load_table(path=frame, target="y", **settings)


TEXTS = {
    "prose": ("c", make_phrases),
    "short": ("c", lambda rng: make_phrases(rng, low=3, high=5)),
    "capitals": ("c", lambda rng: [text.upper() for text in make_phrases(rng)]),
    "titles": ("job title", lambda rng: [text.title() for text in make_phrases(rng, low=2, high=4)]),
    "prose called a name": ("name", make_phrases),
    "mostly blank": ("c", lambda rng: np.where(rng.random(N) < 0.8, "", make_phrases(rng))),
    "mostly one phrase": ("c", lambda rng: np.where(rng.random(N) < 0.8, "No comment", make_phrases(rng))),
    "with numbers": ("c", lambda rng: [f"{text} on {i} May, order #{i}" for i, text in enumerate(make_phrases(rng))]),
    "Russian": ("c", lambda rng: make_phrases(rng, "заказ пришёл очень быстро но коробка была открыта и не работает")),
    "Chinese": ("c", lambda rng: make_phrases(rng, "这个产品很好用但是快递太慢了我不喜欢", 8, 20, "")),
    "Thai": ("c", lambda rng: make_phrases(rng, "สินค้า ดีมาก ส่งช้า กล่อง ไม่ชอบ ราคา คุณภาพ บริการ", separator="")),
}
NON_TEXTS = {
    "names": ("c", lambda rng: fill_template(rng, "{last}, Mrs. {first} ({other})")),
    "names in lower case": ("Full Name", lambda rng: [name.lower() for name in fill_template(rng, "{first} {last}")]),
    "Chinese names": ("c", lambda rng: make_phrases(rng, "王李张刘陈伟芳娜敏静丽强", 2, 5, "")),
    "addresses": ("c", lambda rng: fill_template(rng, "{n} North {last} Street Apt 4 {other} Springs")),
    "addresses in lower case": (
        "c",
        lambda rng: [a.lower() for a in fill_template(rng, "{n} {last} road, {other} town")],
    ),
    "addresses without a street": ("c", lambda rng: fill_template(rng, "{first} House, Little {last}, {other} County")),
    "Chinese addresses": ("c", lambda rng: fill_template(rng, "北京市朝阳区建国路{n}号")),
    "links": ("c", lambda rng: fill_template(rng, "https://example.org/a/long/path/to/{n}?from=the-shop")),
    "codes": ("c", lambda rng: fill_template(rng, "SC/Paris {n} A/5 x{n}")),
    "codes of letters": ("c", lambda rng: [" ".join(make_phrases(rng, "abcdefghijkl", 5, 6, "", 4)) for _ in range(N)]),
    "a few long labels": ("comment", lambda rng: rng.choice(make_phrases(rng, n=8), N)),
    "many long labels": ("c", lambda rng: rng.choice(make_phrases(rng, n=60), N)),
    "a declared category": ("c", lambda rng: pd.Categorical(make_phrases(rng))),
}


@pytest.mark.parametrize("case", [*TEXTS, *NON_TEXTS])
def test_free_text_is_distinguished_from_names_addresses_codes_and_labels(case):
    name, make = (TEXTS | NON_TEXTS)[case]
    for rng in map(np.random.default_rng, range(2)):
        dataset = load_columns(rng, **{name: make(rng)}, group=None)
        assert dataset.resolved["texts"] == ((name,) if case in TEXTS else ())
        assert (dataset.features.dtypes.get(name) == "str") == (case in TEXTS)


def test_texts_setting_overrides_detection_and_is_validated():
    def load(**settings):
        rng = np.random.default_rng(0)
        return load_columns(rng, note=make_phrases(rng), who=fill_template(rng, "{first} {last} {n}"), **settings)

    assert load().fingerprint == load(texts=("note",)).fingerprint == load(texts=["auto"]).fingerprint
    assert load(texts=["WHO"]).feature_names == ["x", "who"]
    assert load(texts=[]).feature_names == load(texts=["note"], drop=["note"]).feature_names == ["x"]
    assert load(categories=["note"]).features["note"].dtype == "category"
    assert "'dataset.texts=[note,who]'" in " ".join(load().notes)
    for settings, cause in (
        ({"texts": ["notes"]}, "dataset.texts: There is no column 'notes'"),
        ({"texts": ["y"]}, "both dataset.target and dataset.texts"),
        ({"texts": ["note"], "categories": ["note"]}, "both dataset.categories and dataset.texts"),
        ({"group": "near:0.1:who"}, "one of dataset.texts"),
    ):
        with pytest.raises(InputError, match=cause):
            load(**settings)


def test_text_in_new_rows_is_normalized_as_in_training(save):
    rng = np.random.default_rng(0)
    schema = load_columns(rng, note=make_phrases(rng)).schema
    [new] = read_new_rows(save('note;x\n" it’s  cafe\u0301\n time";1\n;2\n42;3\n'), schema)
    assert new.features["note"].fillna("<missing>").tolist() == ["it's café time", "<missing>", "42"]


@pytest.mark.parametrize("max_terms", [40, 10_000])
def test_ngrams_match_scikit_learn(max_terms):
    rng = np.random.default_rng(max_terms)
    known, new = ([*make_phrases(rng, f"{COMMON_WORDS} I É! 很好 don't", 0, 9, n=60), ""] for _ in range(2))
    vectorizers = [
        TfidfVectorizer(sublinear_tf=True, max_features=max_terms, **options).fit(known)
        for options in (
            {"token_pattern": WORD_PATTERN.pattern, "ngram_range": (1, 2)},
            {"analyzer": "char_wb", "ngram_range": (2, 5)},
        )
    ]
    ngrams, encoded = NGramVectorizer.learn(known, max_terms)
    for actual, texts in ((encoded, known), (ngrams([*new, "unseen"]), [*new, "unseen"])):
        np.testing.assert_allclose(
            actual.toarray(), sparse.hstack([vectorizer.transform(texts) for vectorizer in vectorizers]).toarray()
        )


def to_dense(encoded):
    encoded = encoded[0] if isinstance(encoded, tuple) else encoded
    return encoded.toarray() if sparse.issparse(encoded) else np.asarray(encoded, float)


@pytest.mark.parametrize("make", [Categories, Ordinal, Embeddable, OneHot, lambda: OneHot(all_ngrams=True)])
@pytest.mark.parametrize("n_rows", [1, 3, 80])
def test_encoder_round_trips_through_json_and_encodes_rows_independently(make, n_rows):
    rng = np.random.default_rng(n_rows)
    texts = {"note": make_phrases(rng, low=0, n=90), "blank": [None] * 85 + ["late"] * 5}
    features = pd.DataFrame(texts, dtype="str").assign(**{"x": rng.normal(size=90)} if n_rows > 1 else {})
    rows = Rows(features, np.arange(n_rows), features["note"].str.count("box").to_numpy(int)[:n_rows].clip(max=2))
    encoder, restored = make(), make()
    encoder.fit(rows)
    vars(restored).update(json.loads(json.dumps(asdict(encoder))))
    all_rows = to_dense(encoder.transform(features))
    assert np.isfinite(all_rows).all() and to_dense(encoder.transform_known(rows)).shape == (n_rows, all_rows.shape[1])
    for row in (0, 89):
        np.testing.assert_allclose(
            to_dense(restored.transform(features[row : row + 1])), all_rows[row : row + 1], atol=1e-6
        )


def compute_text_score(texts, y, x=0.0, **split_keys):
    """Return the text score of the training rows, as a forest receives it."""
    encoder, features = Ordinal(n_directions=0), pd.DataFrame({"note": texts, "x": x})
    encoder.fit(rows := Rows(features, np.arange(N), y, **split_keys))
    return encoder.transform_known(rows)[:, -1]


def test_training_text_score_is_out_of_fold_and_out_of_group():
    rng = np.random.default_rng(0)
    texts, y = np.array(make_phrases(rng, " ".join(f"w{i}" for i in range(900)))), rng.normal(size=N)
    groups = np.arange(N) // 4
    assert not compute_text_score(texts, y).any()
    assert not compute_text_score(texts[groups], y[groups], groups=groups).any()
    assert (
        np.corrcoef(compute_text_score(texts[groups], y[groups]), y[groups])[0, 1] > 0.8
    )  # ungrouped duplicates leak the target


def test_uninformative_text_gives_all_zero_forest_features():
    rng = np.random.default_rng(0)
    features = pd.DataFrame({"note": make_phrases(rng)})
    for y, is_used in ((rng.normal(size=N), False), (features["note"].str.count("box").to_numpy(float), True)):
        (encoder := Ordinal()).fit(Rows(features, np.arange(N), y))
        assert (encoder.transform(features).any(0) == is_used).all()


def test_small_text_effect_is_detected_beside_a_strong_feature():
    rng = np.random.default_rng(0)
    texts, x = pd.Series(make_phrases(rng)), rng.normal(size=N)
    effect = texts.str.contains("box").to_numpy(float)
    assert np.corrcoef(compute_text_score(texts, 30 * x + effect, x), effect)[0, 1] > 0.7


def test_probes_do_not_modify_text_columns():
    rng = np.random.default_rng(0)
    dataset = load_columns(rng, note=make_phrases(rng), group=None)
    rows = Rows(dataset.features, np.arange(N), dataset.targets)
    split = Split(rows[:200], rows[200:300], rows[300:])
    stretched, smoothed = monotone(split, strength=1), smooth(split, task=dataset.task, rng=rng, neighbours=9)
    assert stretched.fit.source["note"].equals(dataset.features["note"]) and stretched.fit.source["x"].min() > 0
    assert smoothed.fit.targets.std() < split.fit.targets.std() / 2


def make_long_texts(rng, n=N):
    return np.array(make_phrases(rng, " ".join(f"w{i}x" for i in range(500)), 25, 40, n=n))


@pytest.mark.parametrize("duplicated", ["text", "text alone", "most of the text", "numbers", "numbers, nearly"])
def test_duplicates_in_text_or_numbers_share_a_group(duplicated):
    rng, origin = np.random.default_rng(0), np.arange(N) // 2
    frame = (
        pd.DataFrame(rng.normal(size=(N, 6))).add_prefix("x").assign(note=make_long_texts(rng), y=rng.normal(size=N))
    )
    columns = ["note"] if "text" in duplicated else list(frame.columns[:6])
    frame[columns] = frame[columns].iloc[origin].reset_index(drop=True)
    if duplicated == "most of the text":
        frame["note"] += np.tile([" thanks", ""], N // 2)
    elif duplicated == "numbers, nearly":
        frame[columns] += rng.normal(0, 0.005, (N, 6))
    frame = frame[["note", "y"]] if duplicated == "text alone" else frame
    dataset = load_table(path=frame, target="y", texts=["note"])
    assert np.mean(dataset.groups[::2] == dataset.groups[1::2]) > 0.97 and len(set(dataset.groups)) < 0.52 * N
    assert load_table(path=frame, target="y", texts=["note"], **dataset.resolved).fingerprint == dataset.fingerprint


def test_text_that_identifies_an_entity_is_both_group_and_feature():
    rng, product = np.random.default_rng(0), np.arange(N) // 4
    frame = pd.DataFrame(
        {"about": np.array(make_phrases(rng, n=N))[np.arange(2 * N) // 4], "x": rng.normal(size=2 * N)}
    )
    frame["y"] = rng.normal(size=N)[np.r_[product, product + N // 4]]
    dataset = load_table(path=frame, target="y")
    assert dataset.resolved["group"] == "about" and dataset.feature_names == ["about", "x"]
    assert load_table(path=frame, target="y", **dataset.resolved).fingerprint == dataset.fingerprint


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("case", ["prose", "mostly blank", "mostly one phrase", "Chinese", "a template"])
def test_independent_rows_with_text_are_not_grouped(case, seed):
    rng = np.random.default_rng(seed)
    texts = (
        fill_template(rng, "we asked {first} about the parcel of {last}")
        if case == "a template"
        else TEXTS[case][1](rng)
    )
    y = (pd.Series(texts).str.contains("box|Anna|好") + rng.normal(0, 0.5, N)).to_numpy()
    assert load_columns(rng, note=texts, y=y, texts=["note"]).groups is None
