"""TabICL's real loading and inference, on tiny checkpoints with random weights."""

import sys

import numpy as np
import pandas as pd
import pytest
import torch
from huggingface_hub import constants
from tabicl._model import TabICL  # the library has no public way to build an untrained model

import pairfold as package


def write_checkpoint(path, max_classes=10, seed=0):
    """Save a tiny random checkpoint at `path`, and return the overrides that select it."""
    config = {"max_classes": max_classes, "num_quantiles": 9, "embed_dim": 8, "col_num_inds": 4, "zero_init": False}
    config |= {f"{part}_{key}": 1 for part in ("col", "row", "icl") for key in ("num_blocks", "nhead")}
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        torch.save({"config": config, "state_dict": TabICL(**config).state_dict()}, path)
    return [f"model.model_path={path}", "model.n_estimators=2", "n_jobs=1"]


@pytest.mark.parametrize(("target", "column"), [("tier", "p_top"), ("value", "prediction")])
def test_tabicl_counts_as_a_net_and_fold_model_matches_its_test_predictions(
    pairfold, table, customers, tmp_path, target, column
):
    max_classes = 0 if target == "value" else 10
    overrides = write_checkpoint(tmp_path / "tiny.ckpt", max_classes)
    run = pairfold("compare", *table(target), "models=[tabicl,logistic]", *overrides)
    assert run.result["verdict"]["net"] == "tabicl" and run.result["models"]["tabicl"]["kind"] == "net"
    assert "Training" not in pairfold("resume", run.path).err
    table(target)[0].unlink()
    scored = pd.read_parquet(run.path / "tabicl" / "predictions.parquet").query("fold == 1")
    rows, result = customers.iloc[scored["row"]], package.load(run.path)
    predicted = result.predict(rows, model="tabicl", fold=1)[column]
    assert predicted.to_numpy() == pytest.approx(scored[column].to_numpy(), rel=1e-4) and predicted.nunique() > 40
    row_with_nan = rows[rows["spend"].isna()][:1]
    single_prediction = result.predict(row_with_nan, model="tabicl", fold=1)[column]
    assert np.allclose(single_prediction, predicted[row_with_nan.index], rtol=1e-4)

    write_checkpoint(tmp_path / "tiny.ckpt", max_classes, seed=1)
    with pytest.raises(package.InputError, match="changed"):
        result.predict(rows, model="tabicl")


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("model.max_rows=239", "239 rows, and the data has 240"),
        ("model.max_classes=2", "2 classes, and the data has 3"),
        ("model.max_columns=2", "2 columns, and the data has 3"),
        ("model.model_path=absent.ckpt", "no file"),
        ("model.model_path=regressor.ckpt", "not a checkpoint for a multiclass"),
        ("model.model_path=null", "model.model_path=FILE"),
    ],
)
def test_invalid_setting_is_rejected_before_training(pairfold, table, tmp_path, monkeypatch, override, cause):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "empty"))
    write_checkpoint(tmp_path / "regressor.ckpt", max_classes=0)
    run = pairfold("compare", *table("tier"), "models=[logistic,tabicl]", override, status=2)
    assert cause in run.err and not run.path.exists()


def test_missing_library_error_names_the_extra(pairfold, table, monkeypatch):
    monkeypatch.setitem(sys.modules, "tabicl", None)
    monkeypatch.delitem(sys.modules, "pairfold.baselines.tabicl", raising=False)
    assert '".[tabicl]"' in pairfold("train", *table(), "model=tabicl", status=2).err
