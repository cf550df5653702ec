"""Render a run's result as plain text for the terminal."""

import shutil
import textwrap
from statistics import fmean

from pairfold.data.kind import get_data_kind
from pairfold.report.data_warnings import describe_excluded_rows, describe_suspected_leaks, join_sentences
from pairfold.report.formatting import (
    describe_probe,
    format_backend,
    format_blend_weight,
    format_list,
    format_p_value,
    format_score,
    format_score_label,
    format_std,
    get_blend_name,
    get_display_name,
    has_unequal_fold_counts,
)
from pairfold.report.ranking import rank_models, select_main_pairs
from pairfold.report.result_schema import (
    CvEntry,
    DatasetEntry,
    DesignEntry,
    IntervalEntry,
    RunResult,
    get_settings,
    get_weighted_blend,
)
from pairfold.spec.tree import Config


def render_result(result: RunResult) -> str:
    """Return the terminal report of `result`: the data, scores, pairs, probes, verdict and caveats."""
    blocks = [
        describe_data(result["dataset"], result["cv"], result["design"]),
        _render_models(result),
        _render_pairs(result),
        *(_render_probe(probe, result) for probe in result["probes"]),
    ]
    advised_score = advised["sentence"] if (advised := result.get("advised")) else ""
    if verdict := result["verdict"]:
        lines = [f"Verdict: {verdict['outcome']}. {verdict['sentence']}", advised_score, verdict.get("blend_sentence")]
        blocks.append("\n".join(_wrap_text(line) for line in lines if line))
    else:
        dataset = result["dataset"]
        expects_verdict = len(get_settings(result)) > 1 and not dataset.get("debug")
        reason = "No verdict: that takes both a finished net and a finished baseline." if expects_verdict else ""
        sentences = describe_suspected_leaks(dataset), reason, advised_score, describe_excluded_rows(dataset)
        blocks.append(_wrap_text(join_sentences(*sentences)))
    blocks.append("\n".join(_wrap_text(caveat) for caveat in result["caveats"]))
    return escape_unprintable("\n\n".join(block for block in blocks if block))


def describe_data(dataset: DatasetEntry, cv: CvEntry | Config, design: DesignEntry, *, notes: bool = False) -> str:
    """Summarise `dataset` and its folds in one line. With `notes`, add a line for each of its notes and warnings."""
    kind = get_data_kind(dataset["kind"])
    parts = [f"{dataset['rows']:,} {kind.noun}"]
    if kind.shows_feature_count:
        n_features = len(dataset["features"])
        parts.append(f"{n_features:,} {'features' if n_features > 1 else 'feature'}")
    parts += [_describe_task(dataset), _describe_folds(cv["folds"], design, is_debug=dataset.get("debug", False))]
    lines = [f"{dataset['name']}: {', '.join(parts)}"]
    if notes:
        lines += [f"  {note}" for note in dataset["notes"] + dataset["warnings"]]
    return escape_unprintable("\n".join(lines))


def escape_unprintable(text: str) -> str:
    """Escape the unprintable characters of `text`, so that a column name or label cannot act as a control sequence."""
    return "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in text)


def _describe_task(dataset: DatasetEntry) -> str:
    """Return the task of `dataset`, with its positive class or its classes."""
    if dataset["positive"] is not None:
        return f"{dataset['task']} (positive: {dataset['positive']})"
    if dataset["labels"]:
        return f"{dataset['task']} ({len(dataset['labels'])} classes: {format_list(dataset['labels'])})"
    return dataset["task"]


def _describe_folds(n_folds: int, design: DesignEntry, *, is_debug: bool) -> str:
    """Describe the split of `design`, which has `n_folds` per repeat."""
    if is_debug:
        return f"one test set of {design['n_score'][0]:,}"
    if n_folds == 1:
        return f"your own split, with {design['n_score'][0]:,} in the test set"
    folds = f"{n_folds} x {len(design['n_score']) // n_folds} folds"
    if design["by_time"]:
        return f"{folds} in time order"
    return f"{folds} by group" if design["n_groups"] else folds


def _render_models(result: RunResult) -> str:
    """Return the table of the finished models of `result` and their blend, followed by a line for each failure."""
    names, blend = rank_models(result), get_weighted_blend(result)
    score_label, std_width = (
        format_score_label(result),
        max((len(format_std(name, result)) for name in names), default=0),
    )
    rows = []
    for name in names:
        model = get_settings(result)[name]
        rows.append(
            {
                "model": get_display_name(name, result),
                "kind": model["kind"],
                score_label: format_score(model["mean"], result) + format_std(name, result).ljust(std_width),
                "seconds": f"{model['seconds']:.1f}",
                "epochs": f"{fmean(model['epochs']):.0f}" if "epochs" in model else "",
                "folds": str(len(model["scores"])),
                "seeds": str(len(model.get("models", [name]))),
                "backend": format_backend(name, result),
                "weight": format_blend_weight(name, result),
            }
        )
    if blend:
        score, n_folds = format_score(blend["mean"], result) + " " * std_width, str(len(blend["scores"]))
        rows.append({"model": get_blend_name(result), "kind": "ensemble", score_label: score, "folds": n_folds})
    rows.append({"model": "(chance)", score_label: format_score(result["chance"], result) + " " * std_width})
    optional_columns = {
        "weight": blend,
        "folds": has_unequal_fold_counts(result),
        "seeds": result.get("replicates"),
        "backend": any(row.get("backend") for row in rows),
    }
    header = ["model", "kind", score_label, "seconds", "epochs", *filter(optional_columns.get, optional_columns)]
    table = [header, *([row.get(column, "") for column in header] for row in rows)]
    failures = [
        _wrap_text(f"{name} FAILED: {model['error']}") for name, model in result["models"].items() if "error" in model
    ]
    return "\n".join([render_table(table, n_text_columns=2), *failures])


def _render_pairs(result: RunResult) -> str:
    """Return the table of the main pairs of `result`, or "" if it has none."""
    rows = [
        [
            f"{get_display_name(pair['a'], result)} - {get_display_name(pair['b'], result)}",
            *_format_estimate(pair["diff"], pair, result),
        ]
        for pair in select_main_pairs(result)
    ]
    header = ["pair", f"difference in {result['scale']['label']}", "95 % interval", "p"]
    return render_table([header, *rows]) if rows else ""


def _render_probe(probe: str, result: RunResult) -> str:
    """Return the table of the effects of `probe` in `result`, with a row for each model and level, and a summary."""
    rows = [[f"probe {probe}", "score", "change", "95 % interval", "p"]]
    for model, entry in result["probes"][probe].items():
        name = get_display_name(model, result)
        for level, effect in entry.get("levels", {"": entry}).items():
            cells = [format_score(effect["mean"], result), *_format_estimate(effect["change"], effect, result)]
            rows.append([f"{name} at {level}" if level else name, *cells])
    return f"{render_table(rows)}\n{_wrap_text(describe_probe(probe, result))}"


def _format_estimate(value: float, interval: IntervalEntry, result: RunResult) -> list[str]:
    """Return the table cells for a score difference `value`, its `interval` and its p-value."""
    low, high = (format_score(interval[key], result, signed=True) for key in ("low", "high"))
    return [format_score(value, result, signed=True), f"{low} to {high}", format_p_value(interval["p"])]


def render_table(rows: list[list[str]], n_text_columns: int = 1) -> str:
    """Align `rows` in columns: the first `n_text_columns` to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = [cell.ljust(widths[i]) if i < n_text_columns else cell.rjust(widths[i]) for i, cell in enumerate(row)]
        lines.append("  ".join(cells).rstrip())
    return "\n".join(lines)


def _wrap_text(text: str) -> str:
    """Wrap `text` to the terminal's width, at most 100 columns."""
    width = min(100, shutil.get_terminal_size((100, 0)).columns)
    return textwrap.fill(text, width, break_long_words=False, break_on_hyphens=False)
