"""End-to-end CLI runs for each data kind, with models that train from scratch."""

import numpy as np
import pandas as pd
import pytest

from pairfold.cli import main
from pairfold.data import Augment, load_digits

pytestmark = pytest.mark.extended


def get_mean_scores(result):
    return {name: model["mean"] for name, model in result["models"].items()}


def test_digits_match_the_reference_baseline_and_store_diagnostics(compare):
    run_directory, result = compare("experiment=digits", "cv.folds=5", "models=[cnn,logistic]", "trainer.max_epochs=4")
    assert (
        get_mean_scores(result)["logistic"] == pytest.approx(0.970, abs=0.001) and get_mean_scores(result)["cnn"] > 0.85
    )
    assert result["probes"]["shift"]["logistic"]["mean"] == pytest.approx(0.423, abs=0.001)

    diagnostics = np.load(run_directory / "cnn" / "pictures.npz")
    assert diagnostics["filters"].shape == (16, 1, 3, 3)
    assert "filters" not in np.load(run_directory / "logistic" / "pictures.npz")
    table = pd.read_parquet(run_directory / "cnn" / "predictions.parquet")
    wrong = table.assign(p=table.filter(like="p_").max(axis=1)).query("target != prediction").nlargest(16, "p")
    assert list(diagnostics["mistake_rows"]) == [f"row {row}" for row in wrong["row"]]
    for key, column in {"targets": "target", "predictions": "prediction", "confidence": "p"}.items():
        assert list(diagnostics[f"mistake_{key}"]) == list(wrong[column])
    assert (diagnostics["mistake_images"] == (255 * load_digits().features[wrong["row"]]).round()).all()


@pytest.mark.slow
def test_digits_match_the_reference_table_and_augmentation_resists_shifts(compare):
    _, result = compare("experiment=digits", "cv.folds=5")
    assert get_mean_scores(result) == pytest.approx({"cnn": 0.979, "mlp": 0.964, "logistic": 0.970}, abs=0.012)
    _, result = compare("experiment=digits", "cv.folds=5", "models=[cnn]", "augment=shift", name="shifted")
    assert result["probes"]["shift"]["cnn"]["mean"] >= 0.95


def test_images_train_reproduce_and_predict(compare, predict, stripes, tmp_path):
    overrides = ["models=[cnn,extra_trees]", "augment=flip_crop", "trainer.max_epochs=20", "model.n_estimators=30"]
    run_directory, result = compare("dataset=images", f"dataset.path={stripes}", *overrides)
    assert min(get_mean_scores(result).values()) > 0.9
    assert main(["reproduce", str(run_directory), "n_jobs=2", f"output_dir={tmp_path / 'again'}"]) == 0
    table = predict(run_directory, stripes, "cnn")
    assert list(table["prediction"]) == [file.split("/")[0] for file in table["file"]] and len(table) == 40
    single = predict(run_directory, stripes / "down" / "19.png", "cnn").iloc[0]
    assert (single["file"], single["p_down"]) == ("19.png", pytest.approx(table["p_down"].iloc[-1], abs=1e-6))


def test_only_training_rows_are_augmented(compare, stripes, monkeypatch, tmp_path):
    def record_batch_size(self, images):
        with (tmp_path / "seen").open("a") as file:
            print(len(images), file=file)
        return images

    monkeypatch.setattr(Augment, "__call__", record_batch_size)
    overrides = ["models=[mlp]", "augment=shift", "trainer.max_epochs=3"]
    run_directory, _ = compare("dataset=images", f"dataset.path={stripes}", *overrides)
    n_fit = (pd.read_parquet(run_directory / "folds.parquet")["role"] == "fit").sum()
    _dry_run, *batches = map(int, (tmp_path / "seen").read_text().split())
    assert sum(batches) == 3 * n_fit


def test_sequences_train_and_predict(compare, predict, slopes):
    overrides = ["models=[conv1d,gru,attention,mlp,logistic]", "trainer.max_epochs=30", "batch_size=8"]
    run_directory, result = compare("dataset=sequences", f"dataset.path={slopes}", *overrides)
    assert min(get_mean_scores(result).values()) > 0.8
    table = predict(run_directory, slopes, "gru", "--keep", "label")
    assert list(table["id"]) == [f"s{i}" for i in range(48)] and (table["prediction"] == table["label"]).all()


def test_texts_train_by_group_and_predict(compare, predict, reviews, tmp_path):
    data = ["dataset=text", f"dataset.path={reviews}", "dataset.text=review", "dataset.target=mood"]
    overrides = ["dataset.group=thing", "models=[gru,attention,logistic,extra_trees]", "trainer.max_epochs=30"]
    run_directory, result = compare(*data, *overrides, "model.n_estimators=30")
    assert min(get_mean_scores(result).values()) > 0.8
    (tmp_path / "new.csv").write_text("review\nA wonderful day\nJust awful\n")
    for model in ("gru", "logistic"):
        assert list(predict(run_directory, tmp_path / "new.csv", model)["prediction"]) == ["good", "bad"]


def test_unsupported_model_error_lists_supported_models(compare, slopes, capsys):
    run_directory, _ = compare("dataset=sequences", f"dataset.path={slopes}", "models=[pretrained_head]", status=2)
    message, _, supported = capsys.readouterr().err.partition("These do:")
    assert "pretrained_head does not suit sequences" in message and not run_directory.exists()
    assert "conv1d" in supported and "cnn" not in supported


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ("dataset.group=folder", "no such subdirectories"),
        ("augment=shift augment.shift=32", "out of view"),
        ("probes=[shift] probes.shift.pixels=32", "out of view"),
    ],
)
def test_inapplicable_image_settings_are_rejected(compare, stripes, capsys, overrides, cause):
    compare("dataset=images", f"dataset.path={stripes}", "models=[cnn]", *overrides.split(), status=2)
    assert cause in capsys.readouterr().err


def test_subject_channel_is_detected_as_the_group(compare, slopes, tmp_path):
    table = pd.read_csv(slopes)
    table.assign(subject=table["id"].str[1:].astype(int) % 8).to_csv(tmp_path / "subjects.csv", index=False)
    _, result = compare("dataset=sequences", f"dataset.path={tmp_path}/subjects.csv", "models=[logistic]")
    assert (result["design"]["n_groups"], result["dataset"]["warnings"]) == (8, [])
