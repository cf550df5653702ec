"""`predict` uses the saved fold models, which are the models that were scored."""

import errno
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from scipy import sparse

import pairfold as package
from pairfold.baselines.serialized_forest import SerializedForest
from pairfold.baselines.storage import FORESTS, load_estimator, save_estimator
from pairfold.cli import main
from pairfold.execution import model_io
from pairfold.store.manifest import find_damaged_file, write_manifest

pytestmark = pytest.mark.extended

MODELS = ["mlp", "logistic", "extra_trees", "lightgbm"]
FAST_OVERRIDES = ["cv.folds=2", "trainer.max_epochs=3", "model.n_estimators=10", "n_jobs=1"]


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, customers):
    """A directory with a run whose training file has been deleted, and a copy of that file in `rows.csv`."""
    directory = tmp_path_factory.mktemp("made")
    for name in ("gone.csv", "rows.csv"):
        customers[["age", "spend", "plan", "tier"]].to_csv(directory / name, index=False)
    arguments = [
        f"models=[{','.join(MODELS)}]",
        "cv.repeats=2",
        "probes=[noise]",
        *FAST_OVERRIDES,
        f"output_dir={directory}/run",
    ]
    assert main(["compare", f"{directory}/gone.csv", "--target", "tier", *arguments]) == 0
    (directory / "gone.csv").unlink()
    return directory


@pytest.fixture
def run(workspace, tmp_path):
    return Path(shutil.copytree(workspace / "run", tmp_path / "copy"))


def get_probabilities(table):
    return table.filter(like="p_").to_numpy()


@pytest.mark.parametrize("model", MODELS)
def test_predict_averages_the_scored_fold_models(pairfold, workspace, run, model):
    before, stored = sorted(run.rglob("*")), pd.read_parquet(run / model / "predictions.parquet")
    by_fold = [
        get_probabilities(package.load(run).predict(workspace / "rows.csv", model=model, fold=k)) for k in (0, 1)
    ]
    for fold, predicted in enumerate(by_fold):
        scored = stored[stored["fold"] == fold]
        assert predicted[scored["row"]] == pytest.approx(get_probabilities(scored), abs=1e-6)
    output = pairfold("predict", run, workspace / "rows.csv", "--model", model, "--out", "out.csv").out
    assert get_probabilities(pd.read_csv("out.csv")) == pytest.approx(np.mean(by_fold, 0), abs=1e-6)
    assert "2 fold models" in output and sorted(run.rglob("*")) == before
    assert sorted(path.name for path in (run / model / "folds").iterdir()) == ["0", "1"]


def test_fold_model_loads_saved_weights(run):
    result = package.load(run)
    assert not result.fold_model(1, "mlp").net.training
    weights, saved = result.fold_model(1, "mlp").net.state_dict(), load_file(run / "mlp/folds/1/net.safetensors")
    assert weights.keys() == saved.keys() and all(np.array_equal(weights[key], saved[key]) for key in saved)
    with pytest.raises(package.InputError, match="0 to 1"):
        result.fold_model(2, "mlp")


def test_refit_is_used_only_on_request(pairfold, workspace, run):
    arguments = ["predict", run, workspace / "rows.csv", "--model", "logistic"]
    averaged = pairfold(*arguments).out
    assert "dataset.path" in pairfold(*arguments, "--refit", status=2).err
    refitted = pairfold(*arguments, "--refit", f"dataset.path={workspace}/rows.csv").out
    assert pairfold(*arguments, "--refit").out == refitted != averaged == pairfold(*arguments).out


@pytest.mark.parametrize("name", ["mlp/folds/1/net.safetensors", "extra_trees/folds/0/files.json", "logistic/folds/1"])
def test_damaged_fold_model_is_reported_and_restored_by_resume(pairfold, workspace, run, name):
    path, path_override = run / name, f"dataset.path={workspace}/rows.csv"
    arguments = ["predict", run, workspace / "rows.csv", "--model", name.partition("/")[0]]
    expected = pairfold(*arguments).out
    shutil.rmtree(path) if path.is_dir() else path.write_bytes(path.read_bytes()[:-4] + b"\0\1\2\3")
    assert str(path) in pairfold(*arguments, status=2).err
    fallback = pairfold(*arguments, path_override)
    assert str(path) in fallback.err and fallback.out != expected
    pairfold("resume", run, path_override)
    assert pairfold(*arguments).out == expected


def test_manifest_covers_nested_files_and_ignores_hidden_files(tmp_path):
    (weights := tmp_path / "members" / "3" / "weights.bin").parent.mkdir(parents=True)
    weights.write_bytes(b"12")
    write_manifest(tmp_path)
    (tmp_path / ".DS_Store").touch()
    assert find_damaged_file(tmp_path) is None
    weights.write_bytes(b"13")
    assert find_damaged_file(tmp_path) == weights


@pytest.mark.parametrize("cause", ["limit is", "Permission denied"])
def test_unsaved_model_is_scored_and_refitted_for_predict(pairfold, table, monkeypatch, cause):
    def raise_os_error(directory):
        raise OSError(errno.EACCES, "Permission denied")

    expected = pairfold("train", *table(), "model=logistic", "n_jobs=1")
    with monkeypatch.context() as patch:
        patch.setattr(
            model_io, *(("MAX_FOLD_MODEL_BYTES", 100) if cause == "limit is" else ("write_manifest", raise_os_error))
        )
        run = pairfold("train", *table(), "model=logistic", "n_jobs=1")
    assert run.scores() == expected.scores() and not (run.path / "logistic" / "folds").exists()
    fallback = pairfold("predict", run.path, table()[0])
    assert cause in fallback.err and fallback.out == pairfold("predict", expected.path, table()[0], "--refit").out
    assert "Training" not in pairfold("resume", run.path).err


def test_each_sweep_job_saves_its_fold_models(pairfold, table):
    run = pairfold("train", "-m", *table(), "model=logistic", "model.C=0.001,10", "n_jobs=1")
    table()[0].unlink()
    weak, strong = (package.load(run.path).fold_model(2, name).estimator.model_.coef_ for name in run.scores())
    assert np.abs(weak).sum() < np.abs(strong).sum() / 5


def test_pickle_is_not_loaded_without_trust(pairfold, workspace, run):
    directory = run / "logistic" / "folds" / "0"
    (directory / "linear.npz").unlink()
    (directory / "estimator.pkl").write_bytes(b"cos\nmkdir\n(Vloaded\ntR.")
    write_manifest(directory)
    arguments = ["predict", run, workspace / "rows.csv", "--model", "logistic"]
    assert "--trust" in pairfold(*arguments, status=2).err and not Path("loaded").exists()


CUSTOM_MODULE = """
from torch import nn
class Net(nn.Sequential):
    def __init__(self, d_in, d_out):
        super().__init__(nn.Linear(d_in, 8), nn.Tanh(), nn.Linear(8, d_out))
"""
SCRIPT = """
import pairfold, pandas as pd
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from soon_gone import Net
class Mine(GaussianNB): pass
models = {"net": Net, "piped": make_pipeline(FunctionTransformer(lambda table: table[["age"]]), Mine())}
words = ["cv.folds=2", "cv.repeats=1", "trainer.max_epochs=2"]
result = pairfold.compare("churn.csv", "churn", models=models, overrides=words, output_dir="run", n_jobs=1)
for name in models:
    result.predict("churn.csv", model=name).to_csv(name + ".csv")
"""


def test_models_given_as_objects_predict_in_another_process(pairfold, table):
    rows = table()[0]
    Path("soon_gone.py").write_text(CUSTOM_MODULE)
    subprocess.run([sys.executable, "-B", "-c", SCRIPT], check=True)
    Path("soon_gone.py").unlink()
    for name in ("net", "piped"):
        with pytest.raises(package.InputError, match="trust"):
            package.load("run").predict(rows, model=name)
        pairfold("predict", "run", rows, "--model", name, "--trust", "--out", "out.csv")
        expected = get_probabilities(pd.read_csv(f"{name}.csv"))
        assert get_probabilities(pd.read_csv("out.csv")) == pytest.approx(expected, abs=1e-6)
        refitted = get_probabilities(package.load("run", trust=True).predict(rows, model=name, refit=True))
        assert refitted.shape == expected.shape and not np.allclose(refitted, expected)

    versions = Path("run/piped/folds/0/versions.json")
    versions.write_text(json.dumps({"scikit-learn": "0.1"}))
    write_manifest(versions.parent)
    assert "scikit-learn 0.1" in pairfold("predict", "run", rows, "--model", "piped", "--trust").err
    Path("run/net/objects.pkl").write_bytes(b"\x80")
    assert "objects.pkl" in pairfold("predict", "run", rows, "--model", "net", "--trust", status=2).err
    for name in ("net", "piped"):
        Path("run", name, "objects.pkl").unlink()
    assert "<Net> was an object" in pairfold("predict", "run", rows, "--model", "net", "--trust", status=2).err
    pairfold("predict", "run", rows, "--model", "piped", "--trust", "--refit")  # a fitted estimator holds all it needs


def test_launcher_job_saves_fold_models(pairfold, table):
    run = pairfold("train", "-m", *table(), "model=logistic", "hydra/launcher=submitit_local", "n_jobs=1")
    table()[0].rename("new.csv")
    assert "3 fold models" in pairfold("predict", run.path, "new.csv").err


@pytest.mark.parametrize("forest_class", FORESTS)
@pytest.mark.parametrize("seed", range(4))
def test_serialized_forest_matches_scikit_learn(tmp_path, forest_class, seed):
    rng = np.random.default_rng(seed)
    X = (1000 + rng.normal(size=(2500, 4)) / 1000).astype(np.float32)  # adjacent float32 values, which give many ties
    X[rng.random(X.shape) < 0.2] = 0 if seed == 1 else np.nan
    X = sparse.csr_array(X) if seed == 1 else X
    is_classifier = hasattr(forest_class, "predict_proba")
    y = rng.choice([0, 2, 5], 200) if is_classifier else 1e9 + rng.normal(size=200)
    settings = [{}, {"min_samples_leaf": 3}, {"max_leaf_nodes": 9}, {"min_samples_split": 999}][seed]
    forest = forest_class(n_estimators=20, random_state=seed, **settings).fit(X[:200], y)
    save_estimator(forest, tmp_path)
    loaded, method = load_estimator(tmp_path, trust=False), "predict_proba" if is_classifier else "predict"
    assert isinstance(loaded, SerializedForest)
    np.testing.assert_allclose(getattr(loaded, method)(X), getattr(forest, method)(X), rtol=1e-13)
