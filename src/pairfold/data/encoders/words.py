"""Text encoders for models that train from scratch. Each vocabulary is learned from a fold's training rows."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from pairfold.data.dataset import Rows
from pairfold.data.encoders import Encoder
from pairfold.data.encoders.ngrams import WORD_PATTERN, NGramVectorizer
from pairfold.data.encoders.padding import pad_tokens

UNKNOWN_ID = 1  # 0 is padding


@dataclass
class Words(Encoder):
    """Encodes texts as the ids of their first `max_length` words, zero-padded at the end, and their lengths.

    A word seen only once gets the unknown id, so that the net learns an embedding for unseen words.
    """

    max_words: int = 20_000
    max_length: int = 200
    words: list[str] = field(default_factory=list)

    def fit(self, rows: Rows) -> None:
        counts = Counter(word for text in rows.features for word in self._tokenize(text))
        self.words = [word for word, count in counts.most_common(self.max_words) if count > 1]

    def transform(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        word_ids = {word: word_id for word_id, word in enumerate(self.words, UNKNOWN_ID + 1)}
        return pad_tokens([[word_ids.get(word, UNKNOWN_ID) for word in self._tokenize(text)] for text in features])

    @property
    def sizes(self) -> dict[str, Any]:
        return {"n_tokens": UNKNOWN_ID + 1 + len(self.words)}

    def _tokenize(self, text: str) -> list[str]:
        """Return the first `max_length` lower-cased words of `text`."""
        return WORD_PATTERN.findall(text.lower())[: self.max_length]


@dataclass
class TfIdf(Encoder):
    """Encodes each text as a sparse row of TF-IDF word and character n-grams."""

    max_terms: int = 100_000  # for each of word and character n-grams
    weights: dict[str, dict[str, float]] = field(default_factory=dict)  # IDF by analyzer and term

    def fit(self, rows: Rows) -> None:
        self._ngrams = ngrams = NGramVectorizer.learn(rows.features, self.max_terms)[0]
        self.weights = {
            analyzer: dict(zip(terms, ngrams.weights[analyzer].tolist(), strict=True))
            for analyzer, terms in ngrams.terms.items()
        }

    def transform(self, features: np.ndarray) -> sparse.csr_matrix:
        return self._ngrams(features)

    @cached_property
    def _ngrams(self) -> NGramVectorizer:
        """The vectorizer, rebuilt from `weights` after loading."""
        terms = {analyzer: list(weights) for analyzer, weights in self.weights.items()}
        return NGramVectorizer(
            terms, {analyzer: np.array([*weights.values()]) for analyzer, weights in self.weights.items()}
        )
