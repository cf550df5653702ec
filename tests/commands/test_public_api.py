"""The public API as `dir`, editors and type checkers see it."""

import ast
import inspect
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import jedi
import pytest
import yaml

import pairfold
from pairfold import api
from pairfold.config.search_path import BUILT_IN_CONFIG_DIR

PACKAGE_DIRECTORY = Path(pairfold.__file__).parent
LAZY_PACKAGES = ["pairfold", *(f"pairfold.{name}" for name in ("baselines", "data", "nets", "pretrained", "probes"))]


@pytest.mark.parametrize("package_name", LAZY_PACKAGES)
def test_static_and_lazy_exports_agree(package_name):
    package = import_module(package_name)
    statements = ast.parse(inspect.getsource(package)).body
    static_imports = {
        alias.name: node.module
        for block in statements
        if isinstance(block, ast.If)
        for node in block.body
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
    assert static_imports.items() >= {(name, package_name + module) for name, module in package.EXPORTS.items()}
    assert set(static_imports) <= set(package.__all__) & set(dir(package))
    assert all(hasattr(package, name) for name in package.__all__)


def test_import_and_dir_load_no_heavy_library():
    code = "import sys, pairfold; dir(pairfold); print({'numpy', 'pydantic', 'hydra'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_every_table_setting_is_an_explicit_parameter():
    table_keys = set(yaml.safe_load((BUILT_IN_CONFIG_DIR / "dataset" / "table.yaml").read_text())["dataset"])
    assert set(api.TABLE_SETTINGS) == table_keys - {"_target_", "path", "target"}
    parameters = inspect.signature(pairfold.compare).parameters.values()
    keyword_only = {parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY}
    not_config_keys = {"models", "callbacks", "overrides", "config_dir", "quiet"}
    assert keyword_only == {*api.RUN_SETTINGS, *api.TABLE_SETTINGS, *not_config_keys}


@pytest.mark.parametrize("function_name", ["compare", "load"])
def test_docstring_describes_every_parameter(function_name):
    function = getattr(pairfold, function_name)
    entries = re.findall(r"^([\w, ]+) : |^\*\*(\w+)$", inspect.getdoc(function), re.MULTILINE)
    documented = {name for entry in entries for name in "".join(entry).split(", ")}
    assert documented >= set(inspect.signature(function).parameters)


class PlanCaptured(Exception):
    """Stops `compare` before training, and carries the run's spec."""


@pytest.fixture
def get_spec(monkeypatch):
    """A function that returns the spec that `compare` would train for its arguments."""

    def raise_with_spec(run_plan, *args, **kwargs):
        raise PlanCaptured(run_plan.runs[""])

    def get_spec(*args, **kwargs):
        with pytest.raises(PlanCaptured) as captured:
            pairfold.compare(*args, **kwargs)
        return captured.value.args[0]

    monkeypatch.setattr("pairfold.workflow.start_runs", raise_with_spec)
    return get_spec


def test_none_disables_detection_and_otherwise_keeps_the_default(get_spec):
    keys = ["group", "time", "split", "texts", "header"]
    omitted = get_spec("table.csv", "y").dataset.arguments
    assert [omitted[key] for key in keys] == ["auto", "auto", "auto", "auto", True]
    given = get_spec("table.csv", "y", **dict.fromkeys(keys)).dataset.arguments
    assert [given[key] for key in keys] == [None, None, None, (), True]


def test_omitted_settings_keep_the_experiments_values(get_spec):
    assert get_spec(experiment="wine") == get_spec(overrides=["experiment=wine"])


def test_keys_of_other_datasets_are_accepted(get_spec):
    spec = get_spec(overrides=["dataset=text", "dataset.target=stars"], path="reviews.csv", text="review", group=None)
    assert [spec.dataset.arguments[key] for key in ("path", "text", "group")] == ["reviews.csv", "review", None]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("pairfold.", {"compare", "load", "Result", "Results", "Classifier", "InputError"}),
        ("pairfold.compare(X, y, ", {"metric=", "cv=", "seed=", "group="}),
        ("pairfold.compare(X, y).", {"predict", "verdict", "estimator"}),
        ("pairfold.compare(X, y).estimator().pred", {"predict", "predict_proba"}),
        ("pairfold.compare(X, y).fold_model(0).", {"net", "estimator", "encoder"}),
        ("pairfold.load('run').", {"predict", "ranks"}),
    ],
)
def test_jedi_completes_the_api(expression, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(jedi.settings, "cache_directory", str(tmp_path))
    project = jedi.Project(tmp_path, added_sys_path=[str(PACKAGE_DIRECTORY.parent)])
    script = jedi.Script(f"import pairfold\n{expression}", project=project, environment=jedi.InterpreterEnvironment())
    assert {completion.name for completion in script.complete()} >= expected
