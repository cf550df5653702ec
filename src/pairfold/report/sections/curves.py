"""The sections on learning curves: the folds of each net, and the means of several nets overlaid."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow.parquet as pq
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from pairfold.report.blocks import Plot, Section
from pairfold.report.drawing import TEXT_COLOUR, draw_points, new_axes, plot, select_evenly_spaced, set_log_scale
from pairfold.report.model_styles import ModelStyles
from pairfold.spec.metric_info import MetricInfo
from pairfold.spec.model import NetSpec

MAX_FOLDS, MAX_EPOCHS = 10, 100  # drawn for one net; more would enlarge the page without visible change
MAX_OVERLAID_NETS = 200
MAX_EXPANDED_NETS = 3  # the plots of further nets are in a collapsed section
TRAINING_COLOUR, TRAINING_LINESTYLE = "#7D858F", (0, (2, 1))
TRAIN_LOSS, VALIDATION_LOSS, VALIDATION_SCORE = "train_loss", "stop_loss", "stop_score"  # columns of curves.parquet


@dataclass
class LearningCurves:
    """The losses and the validation score of one net, for each fold and epoch."""

    values: dict[str, np.ndarray]  # by column, of shape (folds, epochs); a stopped fold repeats its last value
    n_epochs: np.ndarray  # of each fold
    best_epochs: np.ndarray  # of each fold, from 1
    metric: MetricInfo  # of the validation score: the training metric, even if the report shows another

    @classmethod
    def load_for_model(cls, name: str, styles: ModelStyles) -> "LearningCurves | None":
        """Load the curves of the model `name`, or return None if it is unfinished or has none."""
        path = styles.report_data.model_directories[name] / "curves.parquet"
        if name not in styles.ranked or not path.exists():
            return None
        table = pq.ParquetFile(path).read(use_threads=False)
        n_epochs = np.bincount(table["fold"].to_numpy())
        starts = n_epochs.cumsum() - n_epochs
        rows = starts[:, None] + np.minimum(np.arange(n_epochs.max()), n_epochs[:, None] - 1)
        values = {
            key: table[key].to_numpy().astype(float)[rows] for key in (TRAIN_LOSS, VALIDATION_LOSS, VALIDATION_SCORE)
        }
        run = next(directory for directory in styles.report_data.directories if directory.path == path.parent.parent)
        return cls(
            values, n_epochs, np.array(styles.report_data.get_first_job(name)["best_epochs"]), run.spec.metric_info
        )

    def has_finite_values(self, key: str) -> bool:
        """Return whether the column `key` has a finite value. A score can be undefined on every validation set."""
        return bool(np.isfinite(self.values[key]).any())

    def average_folds(self, key: str) -> np.ndarray:
        """Average the column `key` over the folds where it is defined, up to the epoch when half have stopped."""
        values = np.ma.masked_invalid(self.values[key][:, : int(np.median(self.n_epochs))])
        return values.mean(0).filled(np.nan)


def sections(styles: ModelStyles) -> Iterator[Section]:
    """Yield the sections with the learning curves of each featured net in `styles`."""
    nets = _list_finished_nets(styles)
    curves_by_net = _load_curves([name for name in nets if name in styles.featured], styles)
    lead = "A line for each fold, and a dot on the best epoch, whose weights were restored."
    if any(len(curves.n_epochs) > MAX_FOLDS for curves in curves_by_net.values()):
        lead += f" The first {MAX_FOLDS} folds are drawn."
    if len(curves_by_net) < len(nets):
        lead += f" {len(curves_by_net)} of the {len(nets)} nets get plots of their own, best first."
    plots = [list(_iter_net_plots(name, curves, styles)) for name, curves in curves_by_net.items()]
    yield Section("Training", list(chain(*plots[:MAX_EXPANDED_NETS])), styles.add_seed_note(lead))
    yield Section("The curves of the next best nets", list(chain(*plots[MAX_EXPANDED_NETS:])), folded=True)


def build_overlay_section(title: str, names: Sequence[str], styles: ModelStyles) -> Section:
    """Return a section under `title` that overlays the mean curves of the nets among `names`."""
    lead = "Each line is one net's mean over the folds, until half have stopped. A dot marks the median best epoch."
    nets = [name for name in _list_finished_nets(styles) if name in names]
    if len(nets) > MAX_OVERLAID_NETS:
        nets = nets[:MAX_OVERLAID_NETS]
        lead += f" The best {MAX_OVERLAID_NETS} are drawn."
    if any(styles.models[name].get("leaky") for name in nets):
        lead += " A dashed line is LEAKY: its validation set is the test set."
    lead = styles.add_seed_note(lead)
    return Section(f"{title}: curves overlaid", list(_iter_overlay_plots(nets, styles)), lead, styles.legend(nets))


def _list_finished_nets(styles: ModelStyles) -> list[str]:
    """Return the finished nets of `styles`, best first."""
    return [name for name in styles.ranked if isinstance(styles.report_data.specs[name], NetSpec)]


def _load_curves(names: Sequence[str], styles: ModelStyles) -> dict[str, LearningCurves]:
    """Load the curves of those models in `names` that have any."""
    return {name: curves for name in names if (curves := LearningCurves.load_for_model(name, styles))}


def _iter_net_plots(name: str, curves: LearningCurves, styles: ModelStyles) -> Iterator[Plot]:
    """Yield the plots of the losses and the validation score in `curves`, which belong to the net `name`."""
    colour, spec, display_name = styles.colour(name), styles.report_data.specs[name], styles.get_display_name(name)
    monitored_set = "test set" if spec.is_leaky else "validation set"
    last_epoch, best_epoch = np.median(curves.n_epochs), np.median(curves.best_epochs)
    caption = f"Medians over the folds: training ended at epoch {last_epoch:.0f}, and epoch {best_epoch:.0f} was best."
    if isinstance(spec, NetSpec) and not spec.holdout:
        caption += " This net also trains on the validation set, so its curve does not show overfitting."

    axes = _create_epoch_axes("loss")
    _draw_folds(axes, curves, TRAIN_LOSS, TRAINING_COLOUR)
    _draw_folds(axes, curves, VALIDATION_LOSS, colour)
    _scale_loss_axis(axes, [curves.values[key][:MAX_FOLDS] for key in (TRAIN_LOSS, VALIDATION_LOSS)])
    handles = [Line2D([], [], color=TRAINING_COLOUR, linestyle=TRAINING_LINESTYLE), Line2D([], [], color=colour)]
    labels = ["training set", monitored_set]
    axes.legend(handles, labels, loc="lower right", bbox_to_anchor=(1, 0.97), ncols=2, borderaxespad=0)
    yield plot(axes, f"{display_name}: loss", caption)

    if curves.has_finite_values(VALIDATION_SCORE):
        axes = _create_epoch_axes(curves.metric.label)
        _draw_folds(axes, curves, VALIDATION_SCORE, colour)
        yield plot(axes, f"{display_name}: {curves.metric.label} on the {monitored_set}")


def _iter_overlay_plots(names: Sequence[str], styles: ModelStyles) -> Iterator[Plot]:
    """Yield the overlaid losses of the nets in `names`, and their validation scores if they share a metric."""
    curves_by_net = _load_curves(styles.sort_for_drawing(names), styles)
    if len(curves_by_net) < 2:
        return
    # For each plot: the column, the title, the y label, and whether lower is better.
    layouts = [(TRAIN_LOSS, "Training loss", "training loss", True), (VALIDATION_LOSS, "Validation loss", "loss", True)]
    metric, *other_metrics = {curves.metric for curves in curves_by_net.values()}
    if not other_metrics:
        layouts.append((VALIDATION_SCORE, f"Validation {metric.label}", metric.label, metric.is_error))
    for key, title, y_label, is_loss in layouts:
        means = {
            name: curves.average_folds(key) for name, curves in curves_by_net.items() if curves.has_finite_values(key)
        }
        if not means:
            continue
        axes = _create_epoch_axes(y_label)
        _draw_mean_curves(axes, means, curves_by_net, styles)
        is_clipped = is_loss and _scale_loss_axis(axes, list(means.values()))
        yield plot(axes, title, "Some lines run above the plot." if is_clipped else "")


def _draw_mean_curves(
    axes: Axes, means: dict[str, np.ndarray], curves_by_net: dict[str, LearningCurves], styles: ModelStyles
) -> None:
    """Draw each net's curve in `means` on `axes`, with a point at its median best epoch."""
    max_points = MAX_EPOCHS if len(means) <= 40 else MAX_EPOCHS // 3
    axes.add_collection(
        LineCollection(
            [_subsample_curve(mean, max_points) for mean in means.values()],
            colors=[styles.colour(name) for name in means],
            linewidths=[1.8 if name in styles.featured else 0.7 for name in means],
            linestyles=[styles.get_linestyle(name) for name in means],
        )
    )
    best_epochs = {name: int(np.median(curves_by_net[name].best_epochs)) for name in means if name in styles.plotted}
    values = [means[name][epoch - 1] for name, epoch in best_epochs.items()]
    draw_points(axes, list(best_epochs.values()), values, [styles.colour(name) for name in best_epochs], 36)


def _create_epoch_axes(y_label: str) -> Axes:
    """Create axes with integer epochs on x, and `y_label`."""
    axes = new_axes("epoch", y_label, height=2.8)
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    return axes


def _subsample_curve(values: np.ndarray, max_points: int, required_index: int = 0) -> np.ndarray:
    """Return (epoch, value) for `max_points` evenly spaced `values`, and for the one at `required_index`."""
    indices = np.union1d(select_evenly_spaced(len(values), max_points), required_index)
    return np.column_stack([indices + 1, values[indices]])


def _draw_folds(axes: Axes, curves: LearningCurves, key: str, colour: str) -> None:
    """Draw the column `key` of `curves` in `colour`, with a line for each fold."""
    values, best_epochs = curves.values[key][:MAX_FOLDS], curves.best_epochs[:MAX_FOLDS]
    lines = [
        _subsample_curve(curve[: curves.n_epochs[fold]], MAX_EPOCHS, best_epochs[fold] - 1)
        for fold, curve in enumerate(values)
    ]
    linestyles = [TRAINING_LINESTYLE] if key == TRAIN_LOSS else "-"
    axes.add_collection(LineCollection(lines, colors=colour, linewidths=1, alpha=0.7, linestyles=linestyles))
    if key != TRAIN_LOSS or values.shape[1] == 1:  # a single epoch makes no line, so it needs its point
        best_values = values[np.arange(len(values)), best_epochs - 1]
        axes.plot(best_epochs, best_values, "o", color=colour, markersize=5, mec=TEXT_COLOUR, mew=0.8)


def _scale_loss_axis(axes: Axes, losses: Sequence[np.ndarray]) -> bool:
    """Choose the y scale and limits of `axes` for `losses`. Return whether some of them are clipped at the top.

    Neither a steep start nor a few diverged jobs should flatten the other curves.
    """
    losses = [loss for loss in losses if np.isfinite(loss).any()] or [np.ones(1)]  # a trainer flag may skip validation
    low, peaks = min(np.nanmin(loss) for loss in losses), np.array([np.nanmax(loss) for loss in losses])
    high = peaks[peaks <= 5 * np.median(peaks)].max(initial=low)
    is_log = low > 0 and high > 10 * low
    if is_log:
        set_log_scale(axes, "y", [low, high])
    axes.autoscale_view()
    is_clipped = low < high < peaks.max()
    if is_clipped:
        axes.set_ylim(low * 0.9 if is_log else low - (high - low) / 20, high * 1.05)
    return bool(is_clipped)
