"""Detect free-text columns, as opposed to names, addresses, codes and long labels, and normalize their text."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pairfold.data.io.cells import Column
from pairfold.data.io.column_names import tokenize_name

STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")
SAMPLE_SIZE = 300  # distinct cells
MAX_CHARACTERS = 400  # inspected in each sampled cell
MIN_DISTINCT_TEXTS = 20
LOW_CARDINALITY = 100
# Minimum mean number of words per cell. Capitalized words, or a caseless script, may be a name and so need more.
MIN_WORDS_WITH_TEXT_HEADER = 1.5
MIN_WORDS_LOWER_CASE = 3
MIN_WORDS_DEFAULT = 5
MIN_WORDS_UNCONDITIONAL = 12
# Scripts without spaces, with the fraction of a word that one character counts as.
UNSPACED_SCRIPTS = {r"[\u3040-\u30ff\u3400-\u9fff]": 0.8, r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]": 0.2}
CODE = re.compile(r"[\d/@_\\=]|\w\.\w")
TEXT_HEADER = re.compile(
    r"(answer|body|comment|complaint|desc|description|feedback|headline|memo|message|note|query|question|reason|"
    r"remark|review|sentence|subject|summary|text|title|tweet)s?"
)
NAME_HEADER = re.compile(
    r"(full|first|last|sur|user|file)?name|nom|nombre|nome|author|company|contact|customer|employee|owner|passenger|"
    r"patient|person|id|code|.*(姓名|氏名|名前|名称)"
)
ADDRESS_HEADER = re.compile(r"addr|ad+ress?e?|anschrift|direcci[oó]n|endereço|street|location|адрес|.*(地址|住所)")
STREET = re.compile(
    r"\b(st|street|rd|road|ave|avenue|blvd|boulevard|lane|ln|drive|dr|court|ct|way|apt|suite|box|rue|calle|avenida|rua|"
    r"via|ул|улица)\b|(stra(ss|ß)e|str\.|weg|platz|straat)\s*\d|[市区県].*[路街町号丁]",
    re.IGNORECASE,
)


def parse_texts(column: Column) -> np.ndarray:
    """Return the cells of `column` in NFC form, with straight quotes and single spaces. A blank cell gives ""."""
    texts = pc.utf8_normalize(column.text.fill_null(""), "NFC").to_pylist()
    return np.array([" ".join(text.translate(STRAIGHT_QUOTES).split()) for text in texts], object)


def is_free_text(column: Column) -> bool:
    """Return whether `column` holds free text. Only its name and cells count, so targets never affect the features."""
    if pa.types.is_dictionary(column.values.type) or _has_recurring_labels(column):
        return False
    distinct = column.dictionary_array.dictionary
    cells = pc.utf8_slice_codeunits(distinct[:: len(distinct) // SAMPLE_SIZE + 1], 0, MAX_CHARACTERS).to_pylist()
    joined = " ".join(cells)
    n_unspaced = sum(weight * len(re.findall(script, joined)) for script, weight in UNSPACED_SCRIPTS.items())
    tokens = re.sub("|".join([*UNSPACED_SCRIPTS, "[,;|]"]), " ", joined).split()
    words = [token for token in tokens if _is_word(token)]
    n_words = len(words) + n_unspaced
    mean_words = n_words / len(cells)
    header = tokenize_name(column.name.rstrip("0123456789 _") or "-")[-1]
    if len(set(words)) > 0.95 * n_words:  # words that never recur are codes
        return False
    if mean_words >= MIN_WORDS_UNCONDITIONAL:
        return True
    has_streets = np.mean([bool(STREET.search(cell) and re.search(r"\d", cell)) for cell in cells]) > 0.5
    if has_streets or ADDRESS_HEADER.fullmatch(header):
        return False
    if TEXT_HEADER.fullmatch(header):
        return mean_words >= MIN_WORDS_WITH_TEXT_HEADER
    if 2 * sum(word.islower() for word in words) > n_words:
        return mean_words >= (MIN_WORDS_DEFAULT if NAME_HEADER.fullmatch(header) else MIN_WORDS_LOWER_CASE)
    is_comma_list = np.mean(["," in cell for cell in cells]) > 0.8
    return mean_words >= MIN_WORDS_DEFAULT and not is_comma_list and not NAME_HEADER.fullmatch(header)


def _has_recurring_labels(column: Column) -> bool:
    """Return whether `column` has few distinct values, or its median value recurs as a category would."""
    counts = np.bincount(column.dictionary_array.indices.drop_null().to_numpy())
    min_median_count = 2 if len(counts) <= LOW_CARDINALITY else 10
    return len(counts) < MIN_DISTINCT_TEXTS or bool(np.median(counts) >= min_median_count)


def _is_word(token: str) -> bool:
    """Return whether `token` has a letter and is not a code, URL or email address."""
    return any(map(str.isalpha, token)) and not CODE.search(token)
