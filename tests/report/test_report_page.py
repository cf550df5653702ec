"""The content of the HTML report, for every type of run."""

import base64
import html
import io
import json
import subprocess
import sys

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from pairfold.report.drawing import GREY
from pairfold.report.model_styles import PALETTE


def read_result(run):
    return json.loads((run / "result.json").read_text("utf-8"))


def update_json(path, edit):
    stored = json.loads(path.read_text("utf-8"))
    edit(stored)
    path.write_text(json.dumps(stored))


def update_tables(run, name, edit):
    for path in run.glob(f"*/{name}.parquet"):
        edit(pd.read_parquet(path)).to_parquet(path)


def get_tag_texts(page, tag):
    return [heading.text for heading in page.find_all(tag)]


def find_figure(page, title):
    return next(element for element in page.find_all("figure") if element.h3.text.startswith(title))


def get_svg_texts(element):
    return [text.text for text in element.find_all("text")]


def get_table_cells(element):
    return [[cell.text for cell in row.find_all("td")] for row in element.find_all("tr")[1:]]


def test_page_shows_the_verdict_and_the_sections_in_order(binary_run, render_report):
    page, result = render_report(binary_run), read_result(binary_run)
    assert f"{page.h1.text} {page.h1.find_next('p').text}" == result["verdict"]["sentence"]
    assert page.h1.text in html.unescape((binary_run / "report.html").read_text("utf-8"))
    assert get_tag_texts(page, "h2") == [
        "The comparison",
        "Cost and consistency",
        "Training",
        "Predictions",
        "Feature importance",
        "Probes",
        "The data and the run",
    ]
    scores = {row[1]: row[3] for row in get_table_cells(find_figure(page, "Mean average precision"))}
    entries = result["models"] | {"blend": result["verdict"]["blend"]}
    assert scores == {name: f"{entry['mean']:.3f}" for name, entry in entries.items()}
    assert f"{result['pairs'][0]['diff']:+.3f}" in get_svg_texts(find_figure(page, "Paired differences"))
    assert get_tag_texts(page, "pre") == [result["command"], f"pairfold reproduce '{binary_run}'"]


def test_model_colour_is_stable_across_plots_and_metrics(binary_run, render_report):
    for page in (render_report(binary_run), render_report(binary_run, "metric=log_loss")):
        swatches = {(model.text, model.i["style"]) for model in page.select(".model")}
        assert swatches == {("mlp", f"background:{PALETTE[0]}"), ("logistic", f"background:{PALETTE[1]}")}
        for title, expected in {"mlp: loss": [0], "Fold by fold": [0, 1], "Calibration": [0, 1]}.items():
            svg = str(find_figure(page, title).svg).upper()
            assert [i for i in range(4) if PALETTE[i] in svg] == expected


def test_changed_metric_is_declared_and_curves_keep_the_training_metric(binary_run, render_report):
    page = render_report(binary_run, "metric=roc_auc")
    assert "The metric was chosen afterwards" in page.header.text
    assert "difference in ROC AUC" in get_svg_texts(find_figure(page, "Paired differences"))
    assert "mlp: average precision on the validation set" in get_tag_texts(page, "h3")
    assert get_tag_texts(page, "pre")[-1].endswith("metric=roc_auc")


def test_probe_plots_have_captions_and_size_probe_plots_the_difference(binary_run, render_report):
    page, result = render_report(binary_run), read_result(binary_run)
    noise = find_figure(page, "Probe: noise")
    assert noise.figcaption.text.startswith("With uninformative columns added,")
    assert {f"{entry['change']:+.3f}" for entry in result["probes"]["noise"].values()} <= set(get_svg_texts(noise))
    assert {"25", "50", "100"} <= set(get_svg_texts(find_figure(page, "mlp minus logistic, against training size")))


def test_error_metric_difference_has_the_sign_of_the_stored_pair(regression_run, render_report):
    page, result = render_report(regression_run), read_result(regression_run)
    label, gain, low, high, _ = get_table_cells(find_figure(page, "The difference in RMSE (lower is better)"))[0]
    pair = result["pairs"][0]
    assert label == "mlp minus ridge"
    expected = [pair["diff"], pair["low"], pair["high"]]
    assert [float(gain), float(low), float(high)] == pytest.approx(expected, abs=1e-3)
    assert {"mlp: residuals", "ridge: residuals"} <= set(get_tag_texts(page, "h3"))


def test_tuned_values_are_listed_per_fold(regression_run, render_report):
    tuned = read_result(regression_run)["models"]["mlp"]["tuned"]
    table = find_figure(render_report(regression_run), "mlp: chosen on each fold")
    column = get_tag_texts(table, "th").index("optimizer.lr")
    assert [row[column] for row in get_table_cells(table)] == [f"{fold['optimizer.lr']:.3g}" for fold in tuned]


def test_names_and_labels_are_escaped(multiclass_run, special_labels, render_report):
    page = render_report(multiclass_run)
    assert not page.select("script, b, header i")
    assert "<b>x</b>, ширина" in page.text
    assert all(label in page.text for label in special_labels)
    assert "<i>table" in page.header.text
    assert {"<script…/script>", *special_labels[1:]} <= set(get_svg_texts(find_figure(page, "mlp: confusion matrix")))


def test_confusion_matrix_is_normalized_by_true_class(multiclass_run, render_report):
    table = pd.read_parquet(multiclass_run / "logistic" / "predictions.parquet")
    fractions = pd.crosstab(table["target"], table["prediction"], normalize="index").to_numpy().ravel()
    displayed = [
        text
        for text in get_svg_texts(find_figure(render_report(multiclass_run), "logistic: confusion"))
        if text.isdigit()
    ]
    assert sorted(displayed) == sorted(f"{100 * fraction:.0f}" for fraction in fractions if fraction)


def test_sweep_of_forty_long_jobs_stays_small_and_readable(sweep_run, copy_run, render_report):
    run, noise = copy_run(sweep_run), np.random.default_rng(0).uniform(0.3, 0.7, (3, 3000))
    long_curves = {"fold": np.repeat([0, 1, 2], 1000), "epoch": np.tile(np.arange(1000) + 1, 3)}
    long_curves |= dict(zip(["train_loss", "stop_loss", "stop_score"], noise, strict=True))
    update_tables(run, "curves", lambda _: pd.DataFrame(long_curves))
    page = render_report(run)
    assert "optimistic" in page.header.text
    colours = [model.i["style"] for model in find_figure(page, "Mean").select(".model")]
    assert colours.count(f"background:{GREY}") == 32
    assert len(set(colours[:8])) == 8
    assert {"sgd", "adam"} <= set(get_svg_texts(find_figure(page, "Score against optimizer")))
    rates = get_svg_texts(find_figure(page, "Score against optimizer.lr"))
    assert {"optimizer.lr (log scale)", "0.001", "0.01", "optimizer=sgd, batch_size=64"} <= set(rates)
    assert len(find_figure(page, "Training loss").select("path[clip-path][style*='stroke: #b4b9bf']")) == 32


def test_sweep_clips_a_diverged_job_and_marks_a_failed_job(sweep_run, copy_run, render_report):
    run = copy_run(sweep_run)
    diverged, failed = [*read_result(run)["models"]][:2]
    pd.read_parquet(run / diverged / "curves.parquet").assign(train_loss=1e5).to_parquet(
        run / diverged / "curves.parquet"
    )
    (run / failed / "scores.json").unlink()
    page = render_report(run)
    assert find_figure(page, "Training loss").figcaption.text == "Some lines run above the plot."
    assert max(float(text) for text in get_svg_texts(find_figure(page, "Training loss")) if text[0].isdigit()) < 5
    assert "a model failed" in find_figure(page, "Score against batch_size").figcaption.text


def test_variants_get_sweep_plots_and_leaky_variant_is_always_marked(study_run, render_report):
    page = render_report(study_run)
    assert {"Variants of MLP", "Variants of MLP: curves overlaid"} <= set(get_tag_texts(page, "h2"))
    assert "optimizer.lr (log scale)" in get_svg_texts(find_figure(page, "Score against optimizer.lr"))
    assert "peek_leaky (LEAKY): average precision on the test set" in get_tag_texts(page, "h3")
    for section in page.find_all("section")[:-1]:  # the last one quotes the command
        assert section.text.count("peek") == section.text.count("peek_leaky (LEAKY)")
        assert ("peek" in section.text) == (section.h2.text != "Feature importance")


def test_runs_on_the_same_folds_share_a_page(binary_run, study_run, render_report):
    page = render_report(binary_run, study_run)
    assert {row[1] for row in get_table_cells(find_figure(page, "Mean"))} == {
        "blend",
        "mlp",
        "logistic",
        "slow",
        "fast",
        "peek_leaky (LEAKY)",
    }
    assert get_tag_texts(page, "pre")[1].count("pairfold reproduce") == 2


@pytest.mark.parametrize("failed", [["mlp"], ["logistic"], ["mlp", "logistic"]])
def test_failed_models_are_listed_with_their_errors(failed, binary_run, copy_run, render_report):
    run = copy_run(binary_run)
    for name in failed:
        (run / name / "scores.json").unlink()
        (run / name / "error.txt").write_text("diverged <early>\nTraceback")
    page = render_report(run)
    assert get_tag_texts(page.select_one(".failures"), "p") == [f"{name}: diverged <early>" for name in failed]
    assert page.select_one(".outcome").text == "No verdict"
    assert bool(page.svg) == (len(failed) == 1)


def test_undefined_folds_are_excluded(binary_run, copy_run, render_report):
    run = copy_run(binary_run)
    update_json(run / "data.json", lambda data: data["chance"]["average_precision"].__setitem__(0, None))
    update_json(run / "data.json", lambda data: data["to_beat"].__setitem__(0, [None]))
    for path in run.glob("*/scores.json"):
        update_json(path, lambda stored: stored["scores"]["average_precision"].__setitem__(0, None))
    update_tables(run, "curves", lambda curves: curves.assign(stop_score=np.nan))
    page = render_report(run)
    assert "undefined on 1 of 3 folds" in page.header.text
    assert len(find_figure(page, "Fold by fold").find_all("use")) == 2 * 2
    assert "mlp: average precision on the validation set" not in get_tag_texts(page, "h3")


@pytest.mark.parametrize(
    ("run", "constants"), [("binary_run", {"p_yes": 0.0}), ("regression_run", {"prediction": 1.0, "target": 1.0})]
)
def test_constant_predictions_scores_and_curves_render(run, constants, request, copy_run, render_report):
    run = copy_run(request.getfixturevalue(run))
    update_tables(run, "predictions", lambda table: table.assign(**constants))
    update_tables(run, "curves", lambda curves: curves.assign(train_loss=0.0, stop_loss=0.0, stop_score=0.0))
    zeros = [0.0] * 3
    for path in run.glob("*/scores.json"):
        update_json(
            path, lambda stored: stored.update(scores=dict.fromkeys(stored["scores"], zeros), fold_seconds=zeros)
        )
    assert get_table_cells(find_figure(render_report(run), "The difference in"))[0][1].lstrip("+-") == "0.000"


def test_residual_plot_subsamples_a_million_rows(regression_run, copy_run, render_report):
    run, values = copy_run(regression_run), np.random.default_rng(0).normal(size=(1_000_000, 2))
    update_tables(run, "predictions", lambda _: pd.DataFrame(values, columns=["target", "prediction"]))
    assert "4,000 from 1,000,000" in find_figure(render_report(run), "mlp: residuals").figcaption.text


@pytest.mark.parametrize("n_classes", [100, 1000])
def test_many_classes_get_a_table_of_confusions(n_classes, multiclass_run, copy_run, render_report):
    run, labels = copy_run(multiclass_run), [f"class {i}" for i in range(n_classes)]
    table = pd.DataFrame({"target": labels * 4, "prediction": labels * 4})
    table.loc[7, "prediction"] = "class 9"
    for name in ("data.json", "result.json"):
        update_json(run / name, lambda data: data["dataset"].update(labels=labels))
    update_tables(run, "predictions", lambda _: table)
    assert get_table_cells(find_figure(render_report(run), "mlp: most frequent confusions")) == [
        ["class 7", "class 9", "25%"]
    ]


@pytest.mark.parametrize("n_channels", [1, 3])
def test_filters_and_misclassifications_are_shown(n_channels, multiclass_run, copy_run, render_report):
    run = copy_run(multiclass_run)
    images = np.random.default_rng(0).integers(256, size=(2, n_channels, 8, 6), dtype=np.uint8)
    np.savez(
        run / "mlp" / "pictures.npz",
        filters=np.zeros((5, n_channels, 3, 3)),
        mistake_images=images,
        mistake_rows=["cat/17.png", "row 4"],
        mistake_targets=["cat", '"><dog'],
        mistake_predictions=["dog", "cat"],
        mistake_confidence=[0.99, 0.8],
    )
    page = render_report(run)
    assert len(find_figure(page, "mlp: the first layer's filters").find_all("img")) == 5
    displayed = find_figure(page, "mlp: most confident misclassifications").find_all("img")[1]
    assert displayed["alt"] == 'true: "><dog, predicted: cat, 80%, row 4'
    pixels = np.atleast_3d(Image.open(io.BytesIO(base64.b64decode(displayed["src"].partition(",")[2]))))
    assert np.array_equal(pixels, images[1].transpose(1, 2, 0))


def test_matplotlib_settings_of_the_caller_are_isolated(multiclass_run, render_report):
    with mpl.rc_context({"text.usetex": True, "axes.facecolor": "#123456"}):
        before = dict(dict.items(mpl.rcParams))  # plain access would resolve the backend
        assert "#123456" not in str(render_report(multiclass_run))
        assert dict(dict.items(mpl.rcParams)) == before


def test_report_command_imports_no_training_library(binary_run, copy_run):
    script = (
        "import sys; from pairfold.cli import main; assert main(['report', sys.argv[1]]) == 0; "
        "assert not {'torch', 'lightning', 'sklearn', 'matplotlib.pyplot'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, copy_run(binary_run)], check=True)
