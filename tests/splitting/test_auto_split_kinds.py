"""Group detection and duplicate merging for texts, images and sequences."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from pairfold.data import load_images, load_sequences, load_text
from pairfold.data.splitting.duplicates import group_duplicates

SOURCE = np.arange(120) // 3


@pytest.fixture(params=range(3))
def rng(request):
    return np.random.default_rng(request.param)


def load_and_verify(loader, **settings):
    """Call `loader`, and check that its resolved settings reproduce the same dataset."""
    dataset = loader(**settings)
    reloaded = loader(**settings | dataset.resolved)
    assert (reloaded.fingerprint, reloaded.resolved, reloaded.choices) == (dataset.fingerprint, {}, [])
    return dataset


def get_group_codes(dataset):
    return None if dataset.groups is None else pd.factorize(dataset.groups)[0].tolist()


def test_auto_groups_texts_by_near_duplicate_or_column(rng):
    def load_texts(words, **columns):
        frame = pd.DataFrame({"t": [" ".join(f"w{i}" for i in row) for row in words], "y": SOURCE % 2, **columns})
        return load_and_verify(load_text, path=frame, text="t", target="y")

    words = rng.integers(5000, size=(120, 40))
    assert get_group_codes(load_texts(words, shop=rng.integers(30, size=120))) is None
    assert get_group_codes(load_texts(np.c_[words[SOURCE], words[:, :1]])) == SOURCE.tolist()
    by_writer = load_texts(words, by=[f"a{i}" for i in SOURCE])
    assert (by_writer.resolved, get_group_codes(by_writer)) == ({"group": "by"}, SOURCE.tolist())


def test_auto_groups_images_by_near_duplicate_or_subdirectory(rng, tmp_path):
    def load_image_set(directory, source, name):
        for row, i in enumerate(source):
            path = tmp_path / directory / "ab"[row >= 60] / name.format(row=row, set=SOURCE[row])
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels[i]).resize((32, 32)).save(path, quality=70 + 10 * (row % 3))
        return load_and_verify(load_images, path=str(tmp_path / directory))

    pixels = rng.integers(256, size=(120, 4, 4, 3), dtype=np.uint8)
    assert get_group_codes(load_image_set("distinct", range(120), "{row:03}.jpg")) is None
    assert get_group_codes(load_image_set("recompressed", SOURCE, "{row:03}.jpg")) == SOURCE.tolist()
    by_subdirectory = load_image_set("folders", range(120), "p{set:02}/{row:03}.jpg")
    assert (by_subdirectory.resolved, get_group_codes(by_subdirectory)) == ({"group": "folder"}, SOURCE.tolist())


def test_auto_groups_sequences_by_near_duplicate_id_or_column(rng):
    def load_sequence_table(values, **columns):
        frame = pd.DataFrame({"id": np.arange(120), "label": SOURCE % 2, **columns})
        return load_and_verify(load_sequences, path=frame.loc[frame.index.repeat(20)].assign(v=values.ravel()))

    values = rng.normal(size=(120, 20))
    assert get_group_codes(load_sequence_table(values)) is None
    assert get_group_codes(load_sequence_table(values[SOURCE] + values / 100)) == SOURCE.tolist()
    assert (
        get_group_codes(load_sequence_table(values, id=[f"s{i}_{row}" for row, i in enumerate(SOURCE)]))
        == SOURCE.tolist()
    )
    by_column = load_sequence_table(values, c=SOURCE)
    assert (by_column.resolved, by_column.feature_names, get_group_codes(by_column)) == (
        {"group": "c"},
        ["v"],
        SOURCE.tolist(),
    )


@pytest.mark.parametrize(("n_groups", "n_merged"), [(4, 4), (8, 8), (9, 8)])
def test_duplicates_merge_groups_by_the_same_rule_for_all_kinds(n_groups, n_merged):
    groups, keys = np.arange(72) % n_groups, [str(max(i, 1)) for i in range(72)]
    for rows in (keys, pd.DataFrame({"a": keys, "b": keys})):
        assert len(set(group_duplicates(rows, groups)[0])) == n_merged
