"""Property tests: random tables written in random file formats are read back with the same values."""

import csv
import gzip
import io
import tempfile
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pairfold.data.tables import Reading, load_table, read_cells, read_new_rows
from pairfold.errors import InputError

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)

WORDS = st.sampled_from(["red", "Né", "a,b", "x;y", 'say "hi"', "NA", "None", "5 €", "a|b", "two\nlines", None])
CENTS = st.none() | st.integers(-(10**9), 10**9)
TIMESTAMPS = st.datetimes(datetime(1971, 1, 1), datetime(2060, 1, 1)).map(lambda m: m.replace(microsecond=0))
ROWS = st.lists(st.tuples(CENTS, WORDS, TIMESTAMPS), min_size=1, max_size=12)
FIRST_ROW = (123456, "blue", datetime(2024, 1, 31))  # determines the order of day and month
FILE_FORMATS = st.fixed_dictionaries(
    {
        "separator": st.sampled_from(",;\t|"),
        "marks": st.sampled_from([("", "."), (",", "."), ("", ","), (".", ","), ("\u00a0", ","), ("'", ".")]),
        "date": st.sampled_from(["%Y-%m-%dT%X", "%d/%m/%Y %X", "%m/%d/%y %I:%M:%S %p", "%a, %d %b %Y %X"]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
        "newline": st.sampled_from(["\n", "\r\n", "\r"]),
        "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        "title": st.sampled_from([[], [["Sales, by day"], []]]),
        "padding": st.sampled_from(["", " "]),
        "trailing": st.sampled_from([[], ["", ""]]),
        "empty_rows": st.booleans(),
        "gzip": st.booleans(),
    }
)


def serialize_table(rows, file_format):
    marks = str.maketrans(dict(zip(",.", file_format["marks"], strict=True)))
    lines = [*file_format["title"], ["amount", "word", "at", "Y"]]
    for i, (cents, word, timestamp) in enumerate(rows):
        amount = "" if cents is None else f"{cents / 100:,.2f}".translate(marks)
        lines.append([amount, word or "", timestamp.strftime(file_format["date"]), ["no", "yes"][i % 2]])
        if file_format["empty_rows"]:
            lines.append(["", "", "", ""])
    text = io.StringIO()
    writer = csv.writer(text, delimiter=file_format["separator"], quoting=file_format["quoting"], lineterminator="\n")
    writer.writerows([cell + file_format["padding"] for cell in line] + file_format["trailing"] for line in lines)
    data = text.getvalue().replace("\n", file_format["newline"]).encode(file_format["encoding"])
    return gzip.compress(data) if file_format["gzip"] else data


@seeded
@given(ROWS, FILE_FORMATS, FILE_FORMATS)
def test_values_round_trip_in_any_file_format(rows, file_format, new_format):
    rows = [FIRST_ROW, *rows]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.csv")
        path.write_bytes(serialize_table(rows, file_format))
        dataset = load_table(path=path, target="y", keep=["amount", "word", "at"])
        path.write_bytes(serialize_table(rows, new_format))
        [new] = read_new_rows(path, dataset.schema)

    cents, words, timestamps = zip(*rows, strict=True)
    np.testing.assert_array_equal(dataset.features["amount"], np.array(cents, float) / 100)
    assert [None if pd.isna(word) else word for word in dataset.features["word"]] == list(words)
    days = [(timestamp - datetime(1970, 1, 1)).total_seconds() / 86400 for timestamp in timestamps]
    np.testing.assert_allclose(dataset.features["at"], days, rtol=1e-12)
    assert dataset.targets.tolist() == [i % 2 for i in range(len(rows))]
    pd.testing.assert_frame_equal(new.features, dataset.features)


@settings(seeded, max_examples=300)
@given(st.lists(st.tuples(st.text('ab" ', max_size=3), st.text('ab" ', max_size=3)), min_size=1, max_size=6))
@example([("", '"'), ('"', "")])
@example([("", '"'), ('"', '"'), ("", '"')])
def test_unbalanced_quotes_never_drop_rows_silently(rows):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.csv")
        path.write_text("y,a,b\n" + "".join(f"{i},{a},{b}\n" for i, (a, b) in enumerate(rows)))
        assert len(read_cells(path, ["y"], Reading(quotes=False))) == len(rows)
        try:
            cells = read_cells(path, ["y"], Reading())
        except InputError as error:
            assert "line " in str(error).lower()
        else:
            assert len(cells) == len(rows)
