"""A scikit-learn script for a table with the text column `note`. Usage: sklearn_text.py FILE {same,default} MODEL"""

import sys

import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

# `same` has pairfold's word and character n-grams; `default` has scikit-learn's unigrams.
VECTORIZERS = {
    "same": [
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, max_features=100_000),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True, max_features=100_000),
    ],
    "default": [TfidfVectorizer()],
}
MODELS = {"logistic": LogisticRegression(max_iter=2000), "lightgbm_stock": LGBMClassifier(n_jobs=1, verbosity=-1)}


def main(filename: str, ngrams: str, model_name: str) -> None:
    """Cross-validate `model_name` on the table `filename` with `VECTORIZERS[ngrams]`, and print its ROC AUC."""
    x = pd.read_csv(filename)
    y = x.pop("y")
    encoder = make_column_transformer(
        (StandardScaler(), make_column_selector(dtype_include="number")),
        (OneHotEncoder(handle_unknown="ignore"), ["shop"]),
        *((vectorizer, "note") for vectorizer in VECTORIZERS[ngrams]),
    )
    splitter = StratifiedKFold(5, shuffle=True, random_state=42)
    scores = cross_val_score(
        make_pipeline(encoder, MODELS[model_name]), x, y, cv=splitter, scoring="roc_auc", n_jobs=-1
    )
    print(f"{model_name} {scores.mean():.4g}")


if __name__ == "__main__":
    main(*sys.argv[1:])
