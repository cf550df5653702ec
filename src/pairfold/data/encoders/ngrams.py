"""TF-IDF of word unigrams and bigrams, and of character n-grams, which are robust to inflection and typos.

The values equal those of scikit-learn's `TfidfVectorizer`, but each distinct word is split into n-grams only once.
"""

import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count, pairwise
from typing import Self

import numpy as np
from scipy import sparse

# Chinese and Japanese have no spaces, so each of their characters is a word. Punctuation carries tone.
UNSPACED = r"\u3040-\u30ff\u3400-\u9fff"
WORD_PATTERN = re.compile(rf"[^\W{UNSPACED}]+|\S")
ANALYZERS = ("words", "letters")
CHAR_NGRAM_LENGTHS = range(2, 6)
Texts = Sequence[str] | np.ndarray


class NGramVectorizer:
    """A fitted TF-IDF vectorizer."""

    def __init__(self, terms: Mapping[str, Sequence[str]], weights: Mapping[str, np.ndarray]) -> None:
        """Store the vocabulary `terms` and their inverse document frequencies `weights`, both by analyzer."""
        self.terms, self.weights = terms, weights
        self._term_ids = {analyzer: dict(zip(terms[analyzer], count(1))) for analyzer in ANALYZERS}

    @classmethod
    def learn(cls, texts: Texts, max_terms: int) -> tuple[Self, sparse.csr_matrix]:
        """Learn the `max_terms` most frequent terms per analyzer, and return the vectorizer and encoded `texts`."""
        terms, weights, parts = {}, {}, []
        for analyzer in ANALYZERS:
            term_ids = _make_id_map()
            counts = _count_ngrams(analyzer, texts, term_ids.__getitem__, term_ids)
            all_terms = np.array(sorted(term_ids), object)
            columns = np.array([term_ids[term] - 1 for term in all_terms], int)
            selected = np.sort(
                (-np.bincount(counts.indices, counts.data, len(all_terms))[columns]).argsort()[:max_terms]
            )
            counts = counts[:, columns[selected]]
            terms[analyzer] = all_terms[selected].tolist()
            weights[analyzer] = (
                np.log((1 + len(texts)) / (1 + np.bincount(counts.indices, minlength=len(selected)))) + 1
            )
            parts.append(_apply_tfidf(counts, weights[analyzer]))
        return cls(terms, weights), sparse.hstack(parts, "csr")

    def __call__(self, texts: Texts) -> sparse.csr_matrix:
        """Encode `texts` as a sparse matrix (texts, terms)."""
        counts = {
            analyzer: _count_ngrams(analyzer, texts, term_ids.get, term_ids)
            for analyzer, term_ids in self._term_ids.items()
        }
        return sparse.hstack([_apply_tfidf(counts[analyzer], self.weights[analyzer]) for analyzer in ANALYZERS], "csr")


def _make_id_map() -> dict[str, int]:
    """Return a mapping that assigns each new term the next id, starting at 1."""
    return defaultdict(count(1).__next__)


def _count_ngrams(
    analyzer: str, texts: Iterable[str], get_id: Callable, term_ids: Mapping[str, int]
) -> sparse.csr_matrix:
    """Count the n-grams of `analyzer` in `texts`. `get_id` looks a term up in `term_ids`, and may add it."""
    if analyzer == "words":
        return _count_terms(map(_list_word_ngrams, texts), get_id, term_ids)
    token_ids = _make_id_map()
    token_counts = _count_terms((text.lower().split() for text in texts), token_ids.__getitem__, token_ids)
    return token_counts @ _count_terms(map(_list_char_ngrams, token_ids), get_id, term_ids)


def _count_terms(rows: Iterable[list[str]], get_id: Callable, term_ids: Mapping[str, int]) -> sparse.csr_matrix:
    """Return the counts (rows, term_ids) of those terms in `rows` for which `get_id` returns an id."""
    columns, ends = array("i"), [0]
    for terms in rows:
        columns.extend(filter(None, map(get_id, terms)))
        ends.append(len(columns))
    counts = sparse.csr_matrix((np.ones(len(columns)), np.array(columns) - 1, ends), (len(ends) - 1, len(term_ids)))
    counts.sum_duplicates()
    return counts


def _list_word_ngrams(text: str) -> list[str]:
    """Return the lower-cased words of `text`, followed by its word bigrams."""
    words = WORD_PATTERN.findall(text.lower())
    return [*words, *map(" ".join, pairwise(words))]


def _list_char_ngrams(token: str) -> list[str]:
    """Return the character n-grams of `token`, padded with a space at each end."""
    token = f" {token} "
    return [token[start : start + length] for length in CHAR_NGRAM_LENGTHS for start in range(len(token) - length + 1)]


def _apply_tfidf(counts: sparse.csr_matrix, weights: np.ndarray) -> sparse.csr_matrix:
    """Convert `counts` in place to sublinear TF times the IDF `weights`, with each non-empty row L2-normalised."""
    counts.sort_indices()  # otherwise a row's summation order would depend on the other rows
    counts.data = (1 + np.log(counts.data)) * weights[counts.indices]
    sizes = np.diff(counts.indptr)
    norms = np.sqrt(np.add.reduceat(counts.data**2, counts.indptr[:-1][sizes > 0]))
    counts.data /= norms.repeat(sizes[sizes > 0])
    return counts
