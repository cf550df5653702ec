"""The verdict's text, on synthetic results."""

import pytest

from pairfold.report.verdict_text import describe_verdict
from pairfold.spec.metric_info import get_metric_info


def render_verdict(metric, outcome, baseline_mean, gains, p=0.5, **verdict_fields):
    metric_info = get_metric_info(metric)
    verdict = {"outcome": outcome, "net": "net", "baseline": "trees", "margin": 0.01, "at_stake": gains[2]}
    verdict |= dict(zip(("gain", "low", "high"), gains, strict=True))
    verdict |= {"missing": [], "lifts": {}, "blend": None, "rows_needed": 900, "best_roc_auc": None} | verdict_fields
    result = {
        "verdict": verdict,
        "scale": metric_info.to_json(),
        "chance": 0.8,
        "dataset": {"target": "y"},
        "design": {"n_groups": None, "n_rows": 100, "by_time": False},
        "models": {
            "net": {"kind": "net", "mean": baseline_mean + metric_info.sign * gains[0]},
            "trees": {"kind": "baseline", "mean": baseline_mean},
            "linear": {"kind": "baseline", "mean": baseline_mean},
        },
        "pairs": [{"a": "net", "b": "trees", "p": p}],
    }
    text = describe_verdict(verdict, result)
    return f"{text['sentence']} {text['blend_sentence']}"


def test_error_reduction_is_capped_at_100_percent():
    text = render_verdict("log_loss", "undecided", 0.01, (-0.001, -0.02, 0.025))
    assert "10 % higher log loss than trees (likely 200 % higher to 100 % lower)" in text
    assert "costs at most 100 % in log loss. Roughly 900 rows would decide" in text


@pytest.mark.parametrize(
    ("gain", "text"), [(1e-4, "about the same accuracy as"), (0.001, "0.001 higher accuracy than")]
)
def test_difference_that_rounds_to_zero_has_no_direction(gain, text):
    assert f"has {text} trees" in render_verdict("accuracy", "undecided", 0.9, (gain, -0.012, 0.014))


def test_significantly_worse_net_and_widened_interval_are_explained():
    text = render_verdict("rmse", "no_relevant_gain", 1, (-0.07, -0.13, 0.005), p=0.01, lifts={"net": 0.03, "trees": 0})
    assert "the net is worse" in text and "improves net more" in text
    assert "wider" not in render_verdict("rmse", "no_relevant_gain", 1, (-0.001, -0.007, 0.005))


@pytest.mark.parametrize(("auc", "cause"), [(0.79, "another metric may suit"), (0.52, "features may be uninformative")])
def test_no_signal_suggests_another_metric_if_roc_auc_is_high(auc, cause):
    assert cause in render_verdict("f1", "no_signal", 0.8, (0, -0.1, 0.1), best_roc_auc=auc)


def render_blend(over_advised, net_share, models=("net", "trees"), outcome="undecided"):
    blend = {"models": [*models], "against": ["trees"], "mean": 0.85, "helps": False}
    blend |= dict(zip(("gain", "low", "high"), net_share, strict=True))
    blend["over_advised"] = dict(zip(("gain", "low", "high"), over_advised, strict=True))
    return render_verdict("accuracy", outcome, 0.8, (0, -0.1, 0.1), blend=blend)


@pytest.mark.parametrize(
    ("gains", "conclusion", "net_conclusion"),
    [
        ((0.03, 0.01, 0.05), "The blend helps", "The nets improve it"),
        ((0.03, -0.01, 0.07), "cannot tell whether the blend", "share matters is undecided"),
        ((0.008, 0.001, 0.015), "cannot tell whether the blend", "share matters is undecided"),
        ((0.002, -0.004, 0.008), "no gain that matters", "too small to matter"),
        ((-0.02, -0.03, -0.01), "The blend is worse", "make it worse"),
    ],
)
def test_blend_line_is_worded_from_its_intervals(gains, conclusion, net_conclusion):
    text = render_blend(gains, (0.1, -0.1, 0.3))
    assert conclusion in text
    assert ("no gain that matters" in text) == (0 < gains[2] < 0.01)
    assert ("--model blend" in text) == (conclusion == "The blend helps")
    assert net_conclusion in render_blend((0.1, -0.1, 0.3), gains)


def test_blend_line_names_the_advised_model_and_any_side_without_weight():
    gains = (0.03, 0.01, 0.05)
    assert "helps: it has 0.030 higher accuracy than net" in render_blend(gains, (0.2, 0.1, 0.3), outcome="adopt_net")
    assert "All of that difference is owed to the nets." in render_blend(gains, gains)
    assert render_blend(gains, gains, ["trees"]).endswith("The blend gives all its weight to trees.")
    assert "No net has any weight" in render_blend(gains, (0, 0, 0), ["trees", "linear"])


@pytest.mark.parametrize(
    ("gains", "interval"),
    [
        ((-0.03, -0.09, 0.02), "0.090 lower to 0.020 higher"),
        ((0.03, -0.02, 0.09), "0.020 lower to 0.090 higher"),
        ((-0.05, -0.09, -0.02), "0.020 to 0.090 lower"),
        ((0.05, 0.02, 0.09), "0.020 to 0.090 higher"),
    ],
)
def test_interval_starts_at_the_worse_bound_or_at_the_bound_nearer_to_zero(gains, interval):
    assert f"(likely {interval})" in render_verdict("accuracy", "undecided", 0.8, gains)
