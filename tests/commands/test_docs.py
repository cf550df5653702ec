"""The examples and links in the documentation."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

pytestmark = pytest.mark.extended

ROOT = Path(__file__).parents[2]


def test_extending_guide_examples_run(pairfold, tmp_path):
    guide = (ROOT / "docs" / "extending.md").read_text()
    for name, content in re.findall(r"`(mine/\S+)`:\n\n```\w+\n(.*?)```", guide, re.DOTALL):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    commands = re.findall(r"^pairfold (.*)", guide, re.MULTILINE)
    net, logged, study = (pairfold(*shlex.split(line)).result for line in commands)
    without_loss, with_loss = (model["scores"] for model in logged["models"].values())
    assert without_loss != with_loss and min(with_loss) > 0.4  # chance is 0.19
    events = EventAccumulator(str(tmp_path / "outputs/watch/model.weight=0.3/tensorboard")).Reload()
    rates, losses = (
        [event.value for event in events.Scalars(f"{key}/fold_0")] for key in ("lr-AdamW", "auxiliary_loss")
    )
    assert rates[0] < rates[1] < rates[-1] and losses[-1] < losses[0] / 2 and events.Scalars("stop_score/fold_0")
    assert net["models"]["residual"]["mean"] > 0.5
    assert all(model["mean"] < study["chance"] for model in study["models"].values())


def test_api_reference_example_runs(pairfold):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "api.md").read_text(), re.DOTALL)
    exec(code, namespace := {})
    assert namespace["result"].models["mean"].min() > 0.95  # chance is 0.63


def test_readme_example_runs(pairfold):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    exec(code, namespace := {})
    assert (
        namespace["result"].verdict["net"] == "my_net" and namespace["result"].models["mean"].max() < 62
    )  # chance is 77


def test_tutorial_runs(pairfold, monkeypatch):
    rng, n_rows = np.random.default_rng(0), 400
    filler = ["we", "ordered", "on", "monday", "and", "the", "parcel", "came", "with", "a", "note", "from", "staff"]
    is_angry, basket = rng.random(n_rows) < 0.4, rng.uniform(10, 60, n_rows).round(1)
    table = pd.DataFrame(
        {
            "written": pd.date_range("2025-01-01", periods=n_rows).strftime("%Y-%m-%d"),
            "review": [
                " ".join([*rng.choice(filler, 7), "late and broken" if is_complaint else "quick and kind"])
                for is_complaint in is_angry
            ],
            "plan": rng.choice(["basic", "plus"], n_rows),
            "basket": basket,
            "accounts": rng.integers(1, 5, n_rows),
            "spend": (100 + basket - 60 * is_angry + rng.normal(0, 5, n_rows)).round(1),
        }
    )
    table[:300].to_csv("reviews.csv", index=False)
    table[300:].to_csv("test.csv", index=False)
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "tutorial.md").read_text(), re.DOTALL)
    assert len(code.splitlines()) < 30
    exec(code, namespace := {})
    result, model, test = namespace["result"], namespace["model"], namespace["test"]
    assert [*result.importance().index[:2]] == ["review", "basket"]
    assert np.array_equal(model.predict(test), result.predict(test)["prediction"])
    recommended_score = result.models["mean"][result.report_data.recommended_model]
    assert recommended_score == pytest.approx(
        np.average(abs(model.predict(test) - test["spend"]), weights=test["accounts"])
    )
    assert model.predict(pd.DataFrame([namespace["row"]]))[0] == pytest.approx(60, abs=20)


def test_relative_links_and_anchors_exist():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for link, anchor in re.findall(r"\]\((?!https:)([^)#]+)#?([^)]*)\)", page.read_text()):
            assert (page.parent / link).exists(), (page.name, link)
            assert not anchor or f"# {anchor.replace('-', ' ')}\n" in (page.parent / link).read_text().lower(), (
                link,
                anchor,
            )
