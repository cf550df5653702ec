"""The section on out-of-fold predictions: precision-recall and calibration, confusion matrices, or residuals."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.colors import LinearSegmentedColormap, to_rgb

from pairfold.report.blocks import Block, Plot, Section, Swatch, Table
from pairfold.report.drawing import (
    MUTED_COLOUR,
    TEXT_COLOUR,
    new_axes,
    plot,
    select_evenly_spaced,
    set_x_tick_labels,
    truncate_text,
)
from pairfold.report.model_styles import ModelStyles
from pairfold.stats.metrics import apply_thresholds

MAX_MODELS = 4  # with a confusion matrix or a residual plot
MAX_CLASSES = 100  # in a confusion matrix
MAX_CLASS_TICKS = 20
MAX_ANNOTATED_CLASSES = 10  # with more, the cells of a confusion matrix show no numbers
MAX_POINTS = 4000  # in a residual plot


def sections(styles: ModelStyles) -> Iterator[Section]:
    """Yield a section with the plots that suit the task, for the featured models of `styles`."""
    if not styles.ranked:
        return
    builders = {
        "binary": _iter_binary_blocks,
        "multiclass": _iter_multiclass_blocks,
        "regression": _iter_residual_plots,
    }
    task = styles.result["dataset"]["task"]
    legend = styles.legend(styles.featured) if task == "binary" else []  # the other tasks have a plot for each model
    lead = styles.add_seed_note("On the test sets of all folds, pooled.")
    yield Section("Predictions", list(builders[task](styles)), lead, legend)


def compute_precision_at_recalls(recalls: np.ndarray, is_positive: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return the precision at the highest threshold on `probabilities` that reaches each of `recalls`."""
    positives, all_rows = np.sort(probabilities[is_positive]), np.sort(probabilities)
    thresholds = positives[-np.ceil(recalls * len(positives) - 1e-9).astype(int)]
    true_positives = len(positives) - np.searchsorted(positives, thresholds)
    return true_positives / (len(all_rows) - np.searchsorted(all_rows, thresholds))


def compute_binned_means(x: np.ndarray, y: np.ndarray, n_bins: int = 10) -> tuple[np.ndarray, np.ndarray]:
    """Return the means of `x` and `y` in `n_bins` quantile bins of `x`. Equal values share a bin."""
    bins = np.searchsorted(np.quantile(x, np.arange(1, n_bins) / n_bins), x)
    counts = np.bincount(bins)
    non_empty = counts > 0
    return np.bincount(bins, x)[non_empty] / counts[non_empty], np.bincount(bins, y)[non_empty] / counts[non_empty]


def compute_confusion_matrix(table: pd.DataFrame, labels: list[str]) -> pd.DataFrame:
    """Count each (target, prediction) of `table` for the `MAX_CLASSES` most frequent `labels`, in their order."""
    if len(labels) > MAX_CLASSES:
        frequent = set(table["target"].value_counts().index[:MAX_CLASSES])
        labels = [label for label in labels if label in frequent]
    counts = table[table["target"].isin(labels) & table["prediction"].isin(labels)].value_counts()
    return counts.unstack(fill_value=0).reindex(index=labels, columns=labels, fill_value=0)


def _read_predictions(model: str, styles: ModelStyles, column: str = "prediction") -> pd.DataFrame:
    """Read the targets and `column` from the out-of-fold predictions of `model`."""
    path = styles.report_data.model_directories[model] / "predictions.parquet"
    return pd.read_parquet(path, columns=["target", column])


def _iter_binary_blocks(styles: ModelStyles) -> Iterator[Block]:
    """Yield the precision-recall curves, calibration curves and confusion counts of the featured models in `styles`."""
    positive = styles.result["dataset"]["positive"]
    recalls = np.arange(1, 201) / 200
    precision_axes = new_axes("recall", "precision")
    calibration_axes = new_axes("predicted probability", "fraction of positives")
    max_probability = 0.01
    for name in reversed(styles.featured):
        table = _read_predictions(name, styles, f"p_{positive}")
        is_positive = (table["target"] == positive).to_numpy(bool)
        probabilities = table[f"p_{positive}"].to_numpy()
        colour, linestyle = styles.colour(name), styles.get_linestyle(name)
        if is_positive.any():
            precisions = compute_precision_at_recalls(recalls, is_positive, probabilities)
            precision_axes.plot(recalls, precisions, linestyle, color=colour, lw=1.5)
        predicted, observed = compute_binned_means(probabilities, is_positive)
        calibration_axes.plot(predicted, observed, linestyle, color=colour, lw=1.5, marker="o", markersize=4)
        max_probability = max(max_probability, predicted.max(), observed.max())

    precision_axes.axhline(is_positive.mean(), color=MUTED_COLOUR, linestyle=":", linewidth=1)
    precision_axes.set(xlim=(0, 1.01), ylim=(0, 1.03))
    caption = f"The positive class is “{positive}”. The dotted line is its prevalence."
    yield plot(precision_axes, "Precision and recall", caption)

    diagonal = [0, max_probability]
    calibration_axes.plot(diagonal, diagonal, color=MUTED_COLOUR, linestyle=":", linewidth=1, zorder=1)
    caption = "Each point is about a tenth of the rows. The dotted line is perfect calibration."
    yield plot(calibration_axes, "Calibration", caption)

    counts = ["true positives", "false positives", "false negatives", "true negatives"]
    caption = (
        f"A row is predicted as “{positive}” where its probability is above the threshold that predict uses. "
        "Each test row counts once, whatever its weight."
    )
    rows = [_build_confusion_row(name, styles) for name in styles.featured]
    yield Table(
        "Counts at the decision threshold", ["model", "threshold", *counts, "precision", "recall"], rows, caption
    )


def _build_confusion_row(name: str, styles: ModelStyles) -> list[str | Swatch]:
    """Return the confusion counts of the model `name` on the first repeat, whose fold models `predict` uses."""
    path = styles.report_data.model_directories[name]
    directory, model = styles.report_data.sources[styles.report_data.jobs[name][0]]
    table = pd.read_parquet(path / "predictions.parquet", filters=[("fold", "<", directory.spec.cv.folds)])
    thresholds = directory.load_mean_thresholds(model)
    predicted = apply_thresholds(thresholds, directory.task.from_columns(table))
    actual = directory.task.encode(table["target"])
    tn, fp, fn, tp = np.bincount(2 * actual + predicted, minlength=4)
    precision, recall = (f"{tp / total:.1%}" if total else "–" for total in (tp + fp, tp + fn))
    threshold = 0.5 if thresholds is None else thresholds[1]
    counts = [f"{count:,}" for count in (tp, fp, fn, tn)]
    return [styles.make_swatch(name), f"{threshold:.3g}", *counts, precision, recall]


def _iter_multiclass_blocks(styles: ModelStyles) -> Iterator[Block]:
    """Yield a confusion matrix for the first models in `styles`, and with many classes, the most frequent errors."""
    labels = styles.result["dataset"]["labels"]
    for name in styles.featured[:MAX_MODELS]:
        table = _read_predictions(name, styles)
        class_sizes = table["target"].value_counts()
        counts = compute_confusion_matrix(table, labels)
        yield _plot_confusion_matrix(counts.div(class_sizes.reindex(counts.index), axis=0).fillna(0), name, styles)
        errors = table[table["target"] != table["prediction"]].value_counts().head(10)
        if len(labels) > MAX_ANNOTATED_CLASSES and len(errors):
            rows = [
                [target, prediction, f"{count / class_sizes[target]:.0%}"]
                for (target, prediction), count in errors.items()
            ]
            header = ["true class", "predicted", "share of the true class"]
            yield Table(f"{styles.get_display_name(name)}: most frequent confusions", header, rows, text_columns=[0, 1])


def _plot_confusion_matrix(matrix: pd.DataFrame, model: str, styles: ModelStyles) -> Plot:
    """Plot the confusion `matrix` of `model`, which is normalised over each true class."""
    n_classes = len(matrix)
    ticks = select_evenly_spaced(n_classes, MAX_CLASS_TICKS)
    labels = [truncate_text(matrix.index[tick], 16) for tick in ticks]
    axes = new_axes("predicted", "true class", height=3.1 if n_classes <= 3 else 4.2)
    colormap = LinearSegmentedColormap.from_list("", ["white", styles.colour(model)])
    intensities = np.sqrt(matrix.to_numpy())  # on a linear scale, rare errors would be invisible beside the diagonal
    axes.imshow(intensities, colormap, vmin=0, vmax=1, aspect="auto", interpolation="none")
    axes.grid(False)
    axes.spines[:].set_visible(True)
    set_x_tick_labels(axes, ticks, labels, max_width=34)
    axes.set_yticks(ticks, labels)
    axes.tick_params(labelsize=10.5 if n_classes <= MAX_ANNOTATED_CLASSES else 8.5)

    caption = "Each row is one true class; a deeper colour is a larger share of it."
    if n_classes <= MAX_ANNOTATED_CLASSES:
        caption = "Each row is one true class, in percent."
        for row, column in np.argwhere(intensities):
            fraction = matrix.iat[row, column]
            luminance = np.dot(to_rgb(colormap(intensities[row, column])), (0.3, 0.6, 0.1))
            text = f"{100 * fraction:.0f}" if fraction > 0.005 else "<1"
            colour = "white" if luminance < 0.5 else TEXT_COLOUR
            axes.text(column, row, text, ha="center", va="center", color=colour, in_layout=False)
    elif n_classes < len(styles.result["dataset"]["labels"]):
        caption += f" These are the {n_classes} most frequent classes."
    return plot(axes, f"{styles.get_display_name(model)}: confusion matrix", caption)


def _iter_residual_plots(styles: ModelStyles) -> Iterator[Plot]:
    """Yield a residual plot for the first models in `styles`, all with the same y limits."""
    plots = []
    for name in styles.featured[:MAX_MODELS]:
        table = _read_predictions(name, styles)
        predicted, residuals = table["prediction"].to_numpy(), (table["target"] - table["prediction"]).to_numpy()
        sample = np.random.default_rng(0).choice(len(table), min(len(table), MAX_POINTS), replace=False)
        axes = new_axes("predicted", "actual minus predicted")
        colour = (styles.colour(name), 0.6 if len(sample) < 1000 else 0.3)
        axes.plot(predicted[sample], residuals[sample], "o", color=colour, mew=0, ms=3.5, rasterized=True)
        axes.axhline(0, color=MUTED_COLOUR, linestyle=":", linewidth=1)
        axes.plot(*compute_binned_means(predicted, residuals), ".-", color=TEXT_COLOUR, linewidth=1.3)
        caption = "The line is the mean residual in each tenth of the rows."
        if len(sample) < len(table):
            caption += f" The dots are a sample of {len(sample):,} from {len(table):,} predictions."
        plots.append((axes, f"{styles.get_display_name(name)}: residuals", caption))
    y_limit = max(abs(limit) for axes, *_ in plots for limit in axes.get_ylim())
    for axes, title, caption in plots:
        axes.set_ylim(-y_limit, y_limit)
        yield plot(axes, title, caption)
