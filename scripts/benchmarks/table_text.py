"""Time a table with a free-text column against a ColumnTransformer with TfidfVectorizer."""

import numpy as np
import pandas as pd

from benchmarks.printing import print_comparison_header, print_comparison_row
from benchmarks.synthetic import to_frame, write_table
from benchmarks.timing import time_pairfold, time_peer

SIZES = (1_500, 15_000)
VOCABULARY_SIZE = 3_000
MATCHING_OVERRIDES = {"logistic": ["model.C=1.0"], "lightgbm_stock": []}  # give each model the peer's settings


def make_text_table(n_rows: int) -> pd.DataFrame:
    """Generate `n_rows` rows with a `note` of 5 to 20 Zipf-distributed words, of which a tenth affect the class."""
    rng = np.random.default_rng(0)
    syllables = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
    vocabulary = np.array(["".join(rng.choice(syllables, rng.integers(1, 4))) for _ in range(VOCABULARY_SIZE)])
    effects = rng.normal(0, 2, VOCABULARY_SIZE) * (rng.random(VOCABULARY_SIZE) < 0.1)
    frequencies = 1 / np.arange(5, VOCABULARY_SIZE + 5)
    lengths = rng.integers(5, 21, n_rows)
    tokens = rng.choice(VOCABULARY_SIZE, lengths.sum(), p=frequencies / frequencies.sum())
    notes = np.split(tokens, lengths.cumsum()[:-1])
    x, shop = rng.normal(size=(n_rows, 5)).round(4), rng.integers(8, size=n_rows)
    signal = np.array([effects[note].sum() for note in notes]) + x[:, 0] + x[:, 1] * x[:, 2] + shop % 2
    frame = to_frame(x, (signal + rng.logistic(size=n_rows) > np.median(signal)).astype(int))
    return frame.assign(shop=np.char.add("s", shop.astype(str)), note=[" ".join(vocabulary[note]) for note in notes])


def run_suite() -> None:
    """Time each model and table size against both n-gram settings of the peer."""
    print_comparison_header()
    for n_rows in SIZES:
        arguments = write_table(make_text_table(n_rows), f"notes{n_rows}.csv")
        for name, overrides in MATCHING_OVERRIDES.items():
            run = time_pairfold("train", *arguments, f"model={name}", *overrides, "cv.repeats=1", "metric=roc_auc")
            for ngrams, label in (("same", "the same n-grams"), ("default", "single words only")):
                peer = time_peer("sklearn_text", arguments[0], ngrams, name)
                print_comparison_row(f"{n_rows:,} rows, peer on {label}", run, peer)
