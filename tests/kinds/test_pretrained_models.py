"""Transfer learning, with the real weights of the default backbones."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from pairfold.cli import main
from pairfold.data.kind import get_data_kind
from pairfold.nets import FineTuned
from pairfold.pretrained.frozen import embed, load_frozen_backbone
from pairfold.pretrained.hub import load_model, load_tokenizer

pytestmark = pytest.mark.extended

RESNET, MINILM = get_data_kind("images").backbone, get_data_kind("text").backbone


@pytest.fixture
def text(reviews):
    return ["dataset=text", f"dataset.path={reviews}", "dataset.text=review", "dataset.target=mood"]


@pytest.fixture
def local_backbone(tmp_path):
    """A tiny text model in a local directory."""
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    torch.manual_seed(0)
    transformers.BertModel(transformers.BertConfig(**sizes)).save_pretrained(tmp_path / "my bért")
    load_tokenizer(MINILM).save_pretrained(tmp_path / "my bért")
    return tmp_path / "my bért"


@torch.no_grad()
def test_optimized_embedding_equals_plain_transformers():
    images = np.random.default_rng(0).integers(256, size=(9, 3, 96, 96), dtype=np.uint8)
    inputs = transformers.AutoImageProcessor.from_pretrained(RESNET)(list(images), do_resize=False, return_tensors="pt")
    plain = load_model(RESNET)(**inputs).pooler_output.flatten(1)
    np.testing.assert_allclose(embed(RESNET, "images", images), plain, atol=1e-4)

    texts = ["A much longer sentence than the others.", "Short.", "", "Brief."]
    model, tokenizer = load_model(MINILM), load_tokenizer(MINILM)
    plain = [model(**tokenizer(sentence, return_tensors="pt")).last_hidden_state[0].mean(0) for sentence in texts]
    np.testing.assert_allclose(embed(MINILM, "text", np.array(texts, object)), torch.stack(plain), atol=1e-4)


def test_image_head_supports_probes_timing_and_predict(compare, predict, stripes):
    overrides = ["models=[pretrained_head]", "probes=[shift,size]", "augment=flip", "trainer.max_epochs=15"]
    directory, result = compare("dataset=images", f"dataset.path={stripes}", *overrides)
    head = result["models"]["pretrained_head"]
    assert min(head["mean"], result["probes"]["shift"]["pretrained_head"]["mean"]) > 0.9
    assert "pretrained_head trains without augment" in result["dataset"]["notes"][-1]
    [stored] = map(np.load, directory.glob(".features/*/*.npz"))
    assert stored["features"].shape == (40, 512) and head["seconds"] > stored["seconds"]
    assert set(predict(directory, stripes / "down", "pretrained_head")["prediction"]) == {"down"}


def test_text_head_handles_unseen_words_and_resumes_from_cached_features(compare, predict, text, tmp_path):
    directory, result = compare(*text, "models=[pretrained_head]", "trainer.max_epochs=30")
    assert result["models"]["pretrained_head"]["mean"] > 0.95
    scored = directory / "pretrained_head" / "predictions.parquet"
    before, [features] = pd.read_parquet(scored), directory.glob(".features/*/*.npz")
    written = features.stat().st_mtime_ns
    shutil.rmtree(directory / "pretrained_head")
    assert main(["resume", str(directory), "n_jobs=2"]) == 0
    assert pd.read_parquet(scored).equals(before) and features.stat().st_mtime_ns == written
    (tmp_path / "new.csv").write_text("review\nThe trip was superb.\nThe trip was dreadful.\n")
    assert list(predict(directory, tmp_path / "new.csv", "pretrained_head")["prediction"]) == ["good", "bad"]


def test_fine_tuning_real_weights_on_images(compare, stripes):
    # After so few steps batch norm's running statistics lag, which moves the threshold but not the ranking.
    overrides = ["models=[pretrained_full]", "trainer.max_epochs=6", "batch_size=4", "metric=average_precision"]
    directory, result = compare("dataset=images", f"dataset.path={stripes}", *overrides)
    assert result["models"]["pretrained_full"]["mean"] > 0.9
    tuned = np.load(directory / "pretrained_full" / "pictures.npz")["filters"]
    pretrained = load_model(RESNET).embedder.embedder.convolution.weight[:32].detach().numpy()
    assert 0 < np.abs(tuned - pretrained).max() < 0.01


def test_fine_tuned_local_backbone_predicts(compare, predict, text, local_backbone, reviews):
    overrides = ["models=[pretrained_full]", f"model.backbone={local_backbone}", "optimizer.lr=3e-3"]
    directory, result = compare(*text, *overrides, "trainer.max_epochs=15")
    assert result["models"]["pretrained_full"]["mean"] > 0.9
    table = predict(directory, reviews, "pretrained_full", "--keep", "mood", "--refit")
    assert (table["prediction"] == table["mood"]).all()


def test_each_fold_starts_from_fresh_weights(local_backbone):
    def load_weights():
        return next(FineTuned(backbone=str(local_backbone), kind="text", d_out=2).parameters()).data

    original = load_weights().clone()
    load_weights().add_(1)
    assert torch.equal(load_weights(), original)


def test_wrong_modality_or_missing_tokenizer_is_rejected(compare, text, local_backbone, capsys):
    def get_error(backbone):
        compare(*text, f"model.backbone={backbone}", status=2)
        return capsys.readouterr().err

    assert "does not read text" in get_error(RESNET)
    for path in local_backbone.glob("tokenizer*"):
        path.unlink()
    assert "no tokenizer" in get_error(local_backbone)


def test_backbone_remote_code_never_runs(compare, text, tmp_path, capsys):
    (directory := tmp_path / "custom").mkdir()
    (directory / "config.json").write_text('{"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}')
    (directory / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    compare(*text, f"model.backbone={directory}", status=2)
    assert "custom code" in capsys.readouterr().err and not (tmp_path / "ran").exists()


def test_missing_extra_skips_a_default_model_and_rejects_a_named_one(compare, stripes, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "transformers", None)
    load_frozen_backbone.cache_clear()
    data = ["dataset=images", f"dataset.path={stripes}", "trainer.max_epochs=1"]
    _, result = compare(*data, "model.n_estimators=5")
    assert list(result["models"]) == ["cnn", "logistic", "extra_trees"]
    assert result["dataset"]["notes"][-1].startswith("Skipped pretrained_head")
    capsys.readouterr()
    compare(*data, "models=[pretrained_full]", name="named", status=2)
    assert 'pip install -e ".[pretrained]"' in capsys.readouterr().err


def test_offline_default_run_skips_the_pretrained_head(text, tmp_path):
    overrides = ["cv.folds=2", "cv.repeats=1", "n_jobs=1", "trainer.max_epochs=1", f"output_dir={tmp_path / 'run'}"]
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    command = [sys.executable, "-m", "pairfold", "compare", *text, *overrides]
    process = subprocess.run(command, env=offline, capture_output=True, text=True)
    assert (
        process.returncode == 0
        and "Skipped pretrained_head" in process.stderr
        and "model.backbone=DIRECTORY" in process.stderr
    )


def test_changed_or_incomplete_backbone_is_rejected(compare, text, reviews, local_backbone, capsys):
    overrides = [*text, "models=[pretrained_head]", f"model.backbone={local_backbone}", "trainer.max_epochs=1"]
    directory, _ = compare(*overrides)
    weights = local_backbone / "model.safetensors"
    save_file({f"wrapped.{key}": value.clone() for key, value in load_file(weights).items()}, weights)
    for command in (["predict", str(directory), str(reviews)], ["reproduce", str(directory)]):
        assert main(command) == 2 and "changed since" in capsys.readouterr().err
    shutil.rmtree(directory / "pretrained_head")
    assert main(["resume", str(directory)]) == 2 and "changed since" in capsys.readouterr().err
    load_frozen_backbone.cache_clear()
    compare(*overrides, name="again", status=2)
    assert "lacks" in capsys.readouterr().err


def test_hub_name_with_changed_weights_is_rejected(text, reviews, local_backbone, tmp_path):
    def run(*overrides):
        offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "cache")}
        return subprocess.run(
            [sys.executable, "-m", "pairfold", *overrides], env=offline, capture_output=True, text=True
        )

    cached = tmp_path / "cache" / "models--own--tiny"
    snapshot = shutil.copytree(local_backbone, cached / "snapshots" / ("a" * 40))
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text(snapshot.name)
    overrides = ["models=[pretrained_head]", "model.backbone=own/tiny", "cv.folds=2", "cv.repeats=1", "n_jobs=1"]
    assert run("compare", *text, *overrides, "trainer.max_epochs=1", f"output_dir={tmp_path / 'run'}").returncode == 0
    weights = snapshot / "model.safetensors"
    save_file({key: value + 1 for key, value in load_file(weights).items()}, weights)
    process = run("predict", str(tmp_path / "run"), str(reviews))
    assert process.returncode == 2 and "changed since" in process.stderr
