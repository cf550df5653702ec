"""The numbers behind the plots, against independent implementations."""

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import calibration_curve
from sklearn.metrics import average_precision_score

from pairfold.report.drawing import truncate_text
from pairfold.report.model_styles import ModelStyles
from pairfold.report.page import render_page
from pairfold.report.report_data import ReportData
from pairfold.report.sections.curves import LearningCurves
from pairfold.report.sections.hyperparameters import find_model_families
from pairfold.report.sections.predictions import compute_binned_means, compute_precision_at_recalls
from pairfold.store.run_directory import RunDirectory


@pytest.mark.parametrize("decimals", [0, 1, 9])
def test_precision_curve_averages_to_average_precision_with_or_without_ties(decimals):
    rng = np.random.default_rng(0)
    probabilities = rng.random(500).round(decimals)
    is_positive = rng.random(500) < 0.1 + probabilities / 2
    recalls = np.arange(1, is_positive.sum() + 1) / is_positive.sum()
    expected = average_precision_score(is_positive, probabilities)
    assert compute_precision_at_recalls(recalls, is_positive, probabilities).mean() == pytest.approx(expected)


def test_calibration_bins_match_scikit_learn():
    rng = np.random.default_rng(0)
    probabilities = rng.beta(1, 4, 1000).round(2)
    is_positive = rng.random(1000) < probabilities
    observed, predicted = calibration_curve(is_positive, probabilities, n_bins=10, strategy="quantile")
    np.testing.assert_allclose(compute_binned_means(probabilities, is_positive), [predicted, observed])


def test_mean_curve_pads_stopped_folds_and_ends_at_the_median_epoch(binary_run, copy_run):
    run = copy_run(binary_run)
    losses = [9.0, 6.0, 3.0, 0.0, 3.0, 3.0, 3.0, 3.0]
    table = {"fold": [0, 1, 1, 1, 2, 2, 2, 2], "train_loss": losses, "stop_loss": losses, "stop_score": losses}
    pd.DataFrame(table).to_parquet(run / "mlp" / "curves.parquet")
    assert LearningCurves.load_for_model(
        "mlp", ModelStyles(ReportData.from_directories([RunDirectory(run)]))
    ).average_folds("stop_loss").tolist() == [6, 5, 4]


def test_model_family_holds_only_the_varying_settings(study_run, binary_run):
    assert find_model_families(ReportData.from_directories([RunDirectory(binary_run)])) == {}
    assert find_model_families(ReportData.from_directories([RunDirectory(study_run)])) == {
        "Variants of MLP": {
            "slow": {"leaky": False, "optimizer.lr": 1e-4},
            "fast": {"leaky": False, "optimizer.lr": 1e-2},
            "peek_leaky": {"leaky": True, "optimizer.lr": 1e-2},
        }
    }


def test_variants_with_different_keys_are_not_connected(study_run):
    report_data = ReportData.from_directories([RunDirectory(study_run)])
    report_data.specs["fast"] = report_data.specs["fast"].with_settings({"optimizer.amsgrad": True})
    assert find_model_families(report_data)["Variants of MLP"]["fast"]["optimizer.amsgrad"] is True
    page = render_page(report_data)
    assert "differ in nothing else" not in page
    assert "Score against optimizer.amsgrad" not in page


def test_truncate_text_keeps_both_ends_and_escapes_control_characters():
    assert truncate_text("optimizer=adam,optimizer.lr=0.01", 21) == "optimizer=…er.lr=0.01"
    assert truncate_text("a\x00b\nc", 20) == "a\\x00b c"
