"""The command must run outside the checkout, with `conf/` and the data inside the package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import jedi
import pytest

pytestmark = pytest.mark.extended

ROOT = Path(__file__).parents[2]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index", "--quiet"]


def run_command(*arguments, **options):
    """Run the command `arguments`, assert that it succeeds, and return its standard output."""
    process = subprocess.run([str(argument) for argument in arguments], capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_runs_and_resolves_in_an_editor(source, tmp_path, monkeypatch):
    project = tmp_path / "project"
    for directory in ("src", "conf"):
        shutil.copytree(ROOT / directory, project / directory, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, project)
    if source == "wheel":
        run_command(sys.executable, "-m", "pip", "wheel", *OFFLINE, "--wheel-dir", tmp_path, project)
        requirement = next(tmp_path.glob("*.whl"))
    else:
        for arguments in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-m", "."],
        ):
            run_command("git", *arguments, cwd=project)
        requirement = f"git+file://{project}"
    site = tmp_path / "site"
    run_command(sys.executable, "-m", "pip", "install", *OFFLINE, "--target", site, requirement)
    shutil.rmtree(project)

    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    code = "from pairfold.config.search_path import BUILT_IN_CONFIG_DIR; print(BUILT_IN_CONFIG_DIR)"
    config_dir = run_command(sys.executable, "-c", code, **options)
    assert Path(config_dir.strip()) == site / "pairfold" / "conf"
    arguments = ["experiment=wine", "models=[mlp,logistic]", "cv.folds=2", "cv.repeats=1", "trainer.max_epochs=2"]
    assert "Verdict:" in run_command(site / "bin" / "pairfold", "compare", *arguments, **options)
    assert "<svg" in next(tmp_path.glob("outputs/*/report.html")).read_text()

    assert (site / "pairfold" / "py.typed").exists()  # without it, mypy ignores an installed package's annotations
    monkeypatch.setattr(jedi.settings, "cache_directory", str(tmp_path / "jedi"))
    script = jedi.Script("import pairfold; pairfold.compare().predict", project=jedi.Project(site, sys_path=[site]))
    assert [definition.module_path for definition in script.goto()] == [site / "pairfold" / "result.py"]
