"""New sequences are parsed with the training format, and one long sequence does not inflate memory use."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from pairfold.data import Steps, Summaries, load_sequences, read_new_sequences
from pairfold.data.dataset import Rows
from pairfold.data.encoders.padding import Ragged
from pairfold.errors import InputError
from pairfold.nets import GRU, Attention, Conv1D

ROWS = [["k", "1", "1,500", "a"], ["k", "2", "2,5", "a"], ["m", "1", "3,250", "b"]]
HEADER = ["id", "time", "x", "label"]
BY_NUMBER = {"header": False, "id": "1", "time": "2", "target": "4"}


def write_rows(path, rows, separator=";"):
    path.write_text("".join(separator.join(row) + "\n" for row in rows), "utf-8")
    return str(path)


def read_values(source, schema, **settings):
    [new] = read_new_sequences(source, schema, **settings)
    return Ragged.from_features(new.features).values.ravel().tolist()


def write_ts_file(path, sequences):
    lines = [",".join(map(str, steps)) + f":{'ab'[i % 2]}\n" for i, steps in enumerate(sequences)]
    path.write_text("@classLabel true a b\n@data\n" + "".join(lines))
    return str(path)


@pytest.mark.parametrize("separator", [";", "\t", "#", " "])
@pytest.mark.parametrize("header", [True, False])
def test_new_table_inherits_separator_decimal_mark_and_header(tmp_path, separator, header):
    top, settings = ([HEADER], {}) if header else ([], BY_NUMBER)
    path = write_rows(tmp_path / "old.txt", top + ROWS, separator)
    schema = load_sequences(path=path, **settings, separator=separator if separator in "# " else None).schema
    unlabelled = [row[:3] for row in top] + [["n", "2", "4,125"], ["n", "1", "1,250"]]  # no cell shows the mark
    assert read_values(write_rows(tmp_path / "new.txt", unlabelled, separator), schema) == [1.25, 4.125]


def test_new_table_format_is_detected_or_set_explicitly(tmp_path):
    schema = load_sequences(path=write_rows(tmp_path / "old.csv", [HEADER, *ROWS])).schema
    assert read_values(
        write_rows(tmp_path / "new.csv", [HEADER[:3], ["n", "1", "1.250"], ["n", "2", "2"]], ","), schema
    ) == [1.25, 2]
    assert read_values(pd.DataFrame({"id": "n", "time": [1, 2], "x": [1.25, 2]}), schema) == [1.25, 2]
    bare = write_rows(tmp_path / "new.csv", [["n", "1", "1,250"], ["n", "2", "2"]], "|")
    assert read_values(bare, schema, header=False, separator="|", decimal=".") == [1250, 2]
    with pytest.raises(InputError, match="dataset.decimal"):
        read_values(bare, schema, header=False, separator="|")


def test_incompatible_new_table_error_names_the_cause(tmp_path):
    schema = load_sequences(path=write_rows(tmp_path / "old.csv", ROWS), **BY_NUMBER).schema
    with pytest.raises(InputError, match="dataset.separator=';'"):
        read_values(write_rows(tmp_path / "new.csv", [["n", "1", "1.5"]], ","), schema)
    with pytest.raises(InputError, match="dataset.header=False"):
        read_values(write_rows(tmp_path / "new.csv", [HEADER, *ROWS]), schema)
    with pytest.raises(InputError, match="'3' is written with %"):
        read_values(write_rows(tmp_path / "new.csv", [["n", "1", "15%"], ["n", "2", "9%"]]), schema)


def test_unlabelled_ts_lines_may_end_in_a_colon(tmp_path):
    (path := tmp_path / "new.ts").write_text("@classLabel false\n@data\n1,2:3,4:\n5:6\n")
    assert read_values(path, {"channels": ["a", "b"]}) == [1, 3, 2, 4, 5, 6]
    with pytest.raises(InputError, match="dataset.decimal does not apply"):
        read_values(path, {"channels": ["a", "b"]}, decimal=",")


def test_long_sequence_does_not_pad_the_others_in_memory(tmp_path):
    rng = np.random.default_rng(0)
    path = write_ts_file(tmp_path / "x.ts", [rng.normal(size=n).round(3) for n in [20_000] + [20] * 999])
    tracemalloc.start()
    dataset = load_sequences(path=path)
    [new] = read_new_sequences(path, dataset.schema)
    assert dataset.fingerprint
    for encoder in (Summaries(), Steps()):
        encoder.fit(Rows.from_features(dataset.features))
        encoded = encoder.transform(new.features)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6  # padded, one copy takes 80 MB
    assert encoded[0].shape == (1000, 20_000, 1) and encoded[0][np.array([5, 9])].shape == (2, 20, 1)


@pytest.mark.parametrize("seed", range(3))
def test_ragged_and_padded_sequences_encode_equally(tmp_path, seed):
    rng = np.random.default_rng(seed)
    sequences = [rng.integers(99, size=n) for n in rng.permutation([300, *rng.integers(1, 12, 20)])]
    ragged, padded = (load_sequences(path=write_ts_file(tmp_path / "x.ts", sequences), padded=p) for p in (False, True))
    assert (ragged.features.shape, padded.features.shape) == ((21,), (21, 300, 1))
    for encoder in (Summaries(), Steps(max_steps=2)):
        encoder.fit(Rows.from_features(padded.features))
        first, second = (encoder.transform(dataset.features) for dataset in (ragged, padded))
        np.testing.assert_allclose(*(x[0][:] if isinstance(x, tuple) else x for x in (first, second)), atol=1e-6)
    max(sequences, key=len)[150] += 1
    assert load_sequences(path=write_ts_file(tmp_path / "x.ts", sequences)).fingerprint != ragged.fingerprint


@pytest.mark.parametrize("net_class", [GRU, Attention, Conv1D])
def test_windowed_net_reads_every_step_at_linear_cost(net_class):
    torch.manual_seed(0)
    net = net_class(d_out=1, n_channels=1, d_model=8, window=16).eval()

    def run(lengths):
        steps = torch.randn(len(lengths), max(lengths), 1, requires_grad=True)
        with FlopCounterMode(display=False) as counter:
            outputs = net(steps, torch.tensor(lengths))
        return steps, outputs, counter.get_total_flops()

    lengths = [1000] + [13] * 31
    steps, outputs, cost = run(lengths)
    assert 0 < cost <= 1.2 * run([16] * 94)[2]
    alone = [net(steps[i : i + 1, :n], torch.tensor([n])) for i, n in enumerate(lengths[:2])]
    torch.testing.assert_close(torch.cat(alone), outputs[:2])
    outputs[0].backward()
    assert (steps.grad[0] != 0).float().mean() > 0.99 and not steps.grad[1:].any()
