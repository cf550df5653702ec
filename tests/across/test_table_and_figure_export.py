"""`pairfold report --table` and `--figures`."""

import base64
import csv
import io
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt
from PIL import Image

from pairfold import load
from pairfold.report import markup
from pairfold.report.across.aggregate import AcrossReportData
from pairfold.report.across.page import build_across_sections
from pairfold.report.blocks import Cell, Gallery, Section, Table
from pairfold.report.figures import save_figures
from pairfold.report.ranking import find_best_models
from pairfold.store.run_directory import RunDirectory

SPECIAL_NAMES = ["a_b 5% R&D", "_x_ **y**", r"\input{z} $1 #2", "[1] <b>|~^", "*a--b `c` \"d\" 'e'", "&amp; R² año"]
TABLE = Table(
    "", ["name", SPECIAL_NAMES[0]], [[name, Cell("-1.5", i == 0, i == 1)] for i, name in enumerate(SPECIAL_NAMES)]
)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_table_with_special_characters_compiles(pairfold, sweep, tmp_path):
    tables = [
        markup.render_latex(TABLE),
        *(pairfold("report", run, "--table", "latex").out for run in (sweep, sweep / "copy")),
    ]
    assert r"r\&d\_50\%" in tables[1] and all(table.startswith(r"\begin{tabular}") for table in tables)
    body = "\n\n".join(tables)
    (tmp_path / "paper.tex").write_text(rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}")
    process = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, capture_output=True, input=b"")
    assert process.returncode == 0, process.stdout.decode(errors="replace")


def test_markdown_table_escapes_special_characters():
    html = BeautifulSoup(
        MarkdownIt().enable(["table", "strikethrough"]).render(markup.render_markdown(TABLE)), "html.parser"
    )
    names, scores = zip(*(row.find_all("td") for row in html.tbody.find_all("tr")), strict=True)
    assert [name.text for name in names] == SPECIAL_NAMES and not any(name.find() for name in names)
    assert scores[0].strong.text == "-1.5" and [score.text for score in scores[1:3]] == ["-1.5†", "-1.5"]


def test_csv_table_has_the_stored_numbers_and_escapes_formulas(pairfold, sweep):
    modification_times = {path: path.stat().st_mtime_ns for path in sweep.rglob("*")}
    *rows, ranks = csv.DictReader(io.StringIO(pairfold("report", sweep, "--table", "csv").out))
    assert rows[3]["dataset"] == "'=1+1" and float(ranks["weak"]) == 2 and {row["best"] for row in rows} == {"logistic"}
    best, other = csv.DictReader(io.StringIO(pairfold("report", sweep / "copy", "--table", "csv").out))
    assert (best["mean"], best["mark"]) == (rows[-1]["logistic"], "best")
    assert float(other["diff"]) == pytest.approx(float(other["mean"]) - float(best["mean"]))
    assert modification_times == {path: path.stat().st_mtime_ns for path in sweep.rglob("*")}


def test_find_best_models_returns_ties_and_skips_leaky_models(sweep):
    means = {"leaky": 0.99, "best": 0.9, "equal": 0.9, "near": 0.89, "far": 0.8}
    p_values = {"leaky": 0.5, "equal": 1, "near": 0.06, "far": 0.04}
    result = load(sweep / "copy").report_data.result | {
        "models": {name: {"mean": mean, "leaky": name == "leaky"} for name, mean in means.items()},
        "pairs": [{"a": "best", "b": name, "diff": 0, "low": 0, "high": 0, "p": p} for name, p in p_values.items()],
    }
    assert find_best_models(result) == (["best", "equal"], ["near"])


def test_every_figure_is_saved_with_its_legend(pairfold, sweep):
    run = pairfold("report", sweep / "copy", "--figures", "svg", "--table", "markdown", "output_dir=paper")
    assert all(line.startswith("|") for line in run.out.splitlines())
    assert len([*run.path.glob("figures/*.svg")]) == (run.path / "report.html").read_text().count("<svg") > 3
    assert {"logistic", "weak"} <= {*ElementTree.parse(run.path / "figures/calibration.svg").getroot().itertext()}


def test_diagram_and_galleries_are_saved_as_pdf(sweep, tmp_path):
    png = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(256, size=(3, 3), dtype=np.uint8)).save(png, "png")
    gallery = Gallery(
        "../cnn: filters", [(f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}", [])] * 2
    )
    sections = [
        *build_across_sections(AcrossReportData.from_sweep(RunDirectory(sweep))),
        Section("", [gallery, gallery]),
    ]
    files = save_figures(sections, tmp_path / "report.html", "pdf")
    assert files[0].name == "critical-difference.pdf" and sorted(files) == sorted((tmp_path / "figures").iterdir())
    assert len(files) == 3 and all(file.read_bytes().startswith(b"%PDF") for file in files)
    assert b"/Type3" not in files[0].read_bytes()
