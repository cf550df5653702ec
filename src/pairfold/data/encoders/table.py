"""The base of the table encoders. It encodes text columns; a subclass encodes the numeric and categorical ones."""

from abc import abstractmethod
from base64 import b64decode, b64encode
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import sparse

from pairfold.data.dataset import Rows
from pairfold.data.encoders import Encoder
from pairfold.data.encoders.column_types import drop_text_columns, get_embeddings, list_text_columns, to_text_array
from pairfold.data.encoders.ngrams import NGramVectorizer
from pairfold.data.encoders.one_hot_columns import OneHotColumns
from pairfold.data.encoders.reduction import apply_reduction, build_reduction_targets, fit_reduction
from pairfold.errors import InputError


@dataclass(kw_only=True)
class TableEncoder(Encoder):
    """Encodes a text as ridge scores of its n-grams, `n_directions` SVD components and `n_words` word flags.

    The flags are for the most frequent words and bigrams. If the rows have sentence embeddings, those give scores too,
    and the components are theirs.
    """

    is_noise_sensitive: ClassVar[bool] = False  # whether its model is hurt by uninformative columns

    max_terms: int = 20_000  # for each of word and character n-grams
    n_directions: int = 16
    n_words: int = 0
    texts: dict[str, dict[str, Any]] = field(default_factory=dict)  # by column: `_TextEncoding.to_json()`

    def __post_init__(self) -> None:
        for key, minimum in (("max_terms", 1), ("n_directions", 0), ("n_words", 0)):
            if type(value := getattr(self, key)) is not int or value < minimum:
                raise InputError(f"its encoder's {key} is {value!r}, but must be an integer of at least {minimum}.")

    @abstractmethod
    def fit_columns(self, rows: Rows) -> None:
        """Learn the encoding of the numeric and categorical columns of `rows`."""

    @abstractmethod
    def encode_columns(self, features: pd.DataFrame) -> Any:
        """Encode `features`, which has only numeric and categorical columns."""

    def encode_known_columns(self, features: pd.DataFrame, index: np.ndarray) -> Any:
        """Encode the training rows `features`, at `index` in the source, without leaking their targets."""
        return self.encode_columns(features)

    def append_text_features(self, columns: Any, texts: list[Any]) -> Any:
        """Concatenate the encoded `columns` with `texts`, the features of each text column."""
        return np.hstack([columns, *texts], dtype=np.float32)

    @property
    def reduces_texts(self) -> bool:
        """Whether a text becomes a few dense columns, as opposed to all its n-grams."""
        return True

    def count_text_directions(self, features: pd.DataFrame) -> int:
        """Return the number of SVD components for each text column of `features`."""
        return self.n_directions

    def fit(self, rows: Rows) -> None:
        self.fit_columns(rows)
        names = list_text_columns(rows.source)
        y = build_reduction_targets(rows, _encode_one_hot) if names and self.reduces_texts else None
        fitted = {name: self._fit_text(name, rows, y) for name in names}
        self.texts = {name: text.to_json() for name, (text, _) in fitted.items()}
        self._train_index, self._train_text_features = rows.index, [encoded for _, encoded in fitted.values()]
        vars(self).pop("_text_encodings", None)

    def transform(self, features: pd.DataFrame) -> Any:
        if not self.texts:
            return self.encode_columns(features)
        texts = [text.encode(features, name) for name, text in self._text_encodings.items()]
        return self.append_text_features(self.encode_columns(drop_text_columns(features)), texts)

    def transform_known(self, rows: Rows) -> Any:
        if not self.texts:
            return self.encode_known_columns(rows.features, rows.index)
        if not np.isin(rows.index, self._train_index).all():  # such as the validation rows of a single net
            return self.transform(rows.features)
        order = self._train_index.argsort()
        positions = order[self._train_index.searchsorted(rows.index, sorter=order)]
        columns = self.encode_known_columns(drop_text_columns(rows.features), rows.index)
        return self.append_text_features(columns, [encoded[positions] for encoded in self._train_text_features])

    @property
    def n_text_features(self) -> int:
        """The number of output columns that come from texts, after `fit`."""
        return sum(text["width"] for text in self.texts.values())

    @cached_property
    def _text_encodings(self) -> dict[str, "_TextEncoding"]:
        return {name: _TextEncoding.from_json(state) for name, state in self.texts.items()}

    def _fit_text(self, name: str, rows: Rows, y: np.ndarray | None) -> tuple["_TextEncoding", Any]:
        """Fit the text column `name` of `rows`, reduced against the targets `y` if given; also return it encoded."""
        texts, vectors = (
            to_text_array(rows.source[name].iloc[rows.index]),
            get_embeddings(rows.source, name, rows.index),
        )
        ngrams, x = NGramVectorizer.learn(texts, self.max_terms)
        if y is None:
            return _TextEncoding(ngrams, x.shape[1], {}, []), x
        n_directions = self.count_text_directions(rows.source)
        fitted = {"ngrams": fit_reduction(x, y, rows, n_directions if vectors is None else 0, self.is_noise_sensitive)}
        if vectors is not None:
            fitted["vectors"] = fit_reduction(vectors, y, rows, n_directions, self.is_noise_sensitive)
        words = ngrams.weights["words"].argsort(kind="stable")[: self.n_words].tolist()
        encoded = _stack_text_features(x, [known for _, known in fitted.values()], words)
        return _TextEncoding(
            ngrams, encoded.shape[1], {key: matrix for key, (matrix, _) in fitted.items()}, words
        ), encoded


@dataclass
class _TextEncoding:
    """The fitted encoding of one text column."""

    ngrams: NGramVectorizer
    width: int
    reductions: dict[str, np.ndarray]  # empty if the model takes all n-grams
    words: list[int]

    def encode(self, features: pd.DataFrame, name: str) -> Any:
        """Encode the text column `name` of `features`."""
        x = self.ngrams(to_text_array(features[name]))
        if not self.reductions:
            return x
        inputs = {"ngrams": x, "vectors": get_embeddings(features, name)}
        if inputs["vectors"] is None and "vectors" in self.reductions:
            raise InputError(f"This model also needs a sentence model's embeddings of '{name}', which `predict` adds.")
        return _stack_text_features(
            x, [apply_reduction(inputs[key], matrix) for key, matrix in self.reductions.items()], self.words
        )

    def to_json(self) -> dict[str, Any]:
        """Return the state as a few long strings, since JSON is slow with many numbers."""
        return {
            "terms": {sort: "\n".join(terms) for sort, terms in self.ngrams.terms.items()},
            "weights": {sort: _encode_array(weights) for sort, weights in self.ngrams.weights.items()},
            "width": self.width,
            "reductions": {key: _encode_array(matrix) for key, matrix in self.reductions.items()},
            "words": self.words,
        }

    @classmethod
    def from_json(cls, state: dict[str, Any]) -> "_TextEncoding":
        """Rebuild an encoding from `state`, the result of `to_json`."""
        terms = {sort: joined.splitlines() for sort, joined in state["terms"].items()}
        weights, reductions = (
            {k: _decode_array(*v) for k, v in state[part].items()} for part in ("weights", "reductions")
        )
        return cls(NGramVectorizer(terms, weights), state["width"], reductions, state["words"])


def _encode_one_hot(rows: Rows) -> np.ndarray:
    """Fit `OneHotColumns` on `rows`, and return their non-text columns encoded."""
    encoder = OneHotColumns()
    encoder.fit_columns(rows)
    return encoder.encode_columns(rows.features)


def _stack_text_features(x: sparse.csr_matrix, parts: list[np.ndarray], words: list[int]) -> np.ndarray:
    """Concatenate the reduced `parts` with a presence flag for each of the columns `words` of the n-grams `x`."""
    flags = [x[:, words].astype(bool).toarray()] if words else []
    return np.hstack([*parts, *flags], dtype=np.float32)


def _encode_array(values: np.ndarray) -> list[Any]:
    """Return `values` as base64 float32 and a shape."""
    return [b64encode(values.astype("<f4").tobytes()).decode(), list(values.shape)]


def _decode_array(encoded: str, shape: list[int]) -> np.ndarray:
    """Rebuild an array from the base64 string `encoded` and its `shape`."""
    return np.frombuffer(b64decode(encoded), "<f4").reshape(shape).astype(np.float64)
