"""Interpolation, the `debug` group, tags, `--cfg job`, `--info`, shell completion and the joblib launcher."""

import inspect
import json
import logging
import os
import pty
import random
import select
import shutil
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import pytest
import yaml
from omegaconf import OmegaConf

import pairfold as package
from pairfold.cli import main
from pairfold.cli.completion import list_completions
from pairfold.config.interpolation import Interpolator, escape
from pairfold.config.launcher import _divide_cores
from pairfold.config.overrides import parse_override
from pairfold.config.plan import plan_runs
from pairfold.config.search_path import ConfigSearchPath
from pairfold.execution.executor import LauncherJob
from pairfold.spec import tree

pytestmark = pytest.mark.extended


@pytest.fixture
def compose(capfd, tmp_path, monkeypatch):
    """A function that returns the documents which `--cfg job` prints for a command line."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DATA", "/data/año")

    def compose_line(line):
        status = main([*line.split(), "--cfg", "job"])
        out, err = capfd.readouterr()
        assert status == 0, err
        return list(yaml.safe_load_all(out))

    return compose_line


def read_config(path):
    return yaml.safe_load(Path(path, "config.yaml").read_text())


@pytest.mark.parametrize(
    ("arguments", "key", "expected"),
    [
        ("seed=3 output_dir=outputs/${seed}", "output_dir", "outputs/3"),
        ("output_dir=${seed}", "output_dir", "0"),
        ("model=tabm output_dir=${hydra:runtime.choices.model}/${optimizer.lr}", "output_dir", "tabm/0.01"),
        ("+name=a hydra.run.dir=${hydra.job.name}/${name}", "output_dir", "train/a"),
        ("output_dir=${now:%Y}", "output_dir", "{year}"),
        (r"output_dir=a/\${seed}", "output_dir", "a/${{seed}}"),
        ("output_dir=${hydra:runtime.output_dir}/b hydra.run.dir=a", "output_dir", "a/b"),
        ("${x}.csv --target ${y} output_dir=${dataset.target}/${dataset.path}", "output_dir", "${{y}}/${{x}}.csv"),
        ("dataset=table dataset.target=y dataset.path=${oc.env:DATA}/a.csv", "dataset.path", "/data/año/a.csv"),
        ("-m a.csv --target y dataset.test=${oc.env:NO_SUCH,b}.csv", "dataset.test", "b.csv"),
        ("a.csv --target y dataset.test=${hydra:runtime.cwd}/b.csv", "dataset.test", "{cwd}/b.csv"),
        ("output_dir=a +trainer.default_root_dir=${hydra:runtime.output_dir}", "trainer.default_root_dir", "{cwd}/a"),
        ("seed=4 cv.seed=${seed} tags=[s${cv.seed}]", "tags.0", "s4"),
    ],
)
def test_paths_are_interpolated(compose, tmp_path, arguments, key, expected):
    [config] = compose(f"train {arguments}")
    assert tree.get_value(config, key) == expected.format(cwd=tmp_path, year=datetime.now().year)


def test_yaml_files_interpolate_keys_of_the_command_line(compose, tmp_path):
    (tmp_path / "paper.yaml").write_text(
        "defaults: [config, {override /dataset: table}, _self_]\nroot: here\nwidth: 4\ntags: [paper, 1]\n"
        "dataset: {path: '${root}/a.csv', target: '\\${y}'}\nvariants: {sized: 'model=mlp model.hidden=[${width}]'}\n"
        "trainer: {default_root_dir: '${hydra:runtime.output_dir}/x'}\n"
    )
    [config] = compose("compare -m -cd . -cn paper models=[sized] root=there width=5,6")
    assert (config["dataset"]["path"], config["dataset"]["target"]) == ("there/a.csv", "${y}")
    assert [model["model"]["hidden"] for model in config["models"].values()] == [[5], [6]]
    assert config["tags"] == ["paper", "1"] and config["output_dir"].startswith("outputs/")
    assert config["trainer"]["default_root_dir"] == str(tmp_path / config["output_dir"] / "x")


def test_swept_key_that_the_dataset_interpolates_separates_runs(compose):
    configs = compose("compare -m dataset=table dataset.target=y dataset.path=${city}.csv +city=a,b models=[logistic]")
    assert [(config["dataset"]["path"], *config["models"]) for config in configs] == [
        ("a.csv", "logistic"),
        ("b.csv", "logistic"),
    ]
    [config] = compose("train -m seed=0,1 tags=[all,s${seed}] output_dir=${now:%H%M%S%f}")
    assert config["tags"] == ["all", "s0", "s1"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-m seed=0,1 output_dir=outputs/${seed}", "'outputs/0' in one job and to 'outputs/1'"),
        ("output_dir=${sed}", "'sed' not found"),
        ("output_dir=${oc.env:NO_SUCH_VARIABLE}", "NO_SUCH_VARIABLE"),
        ("output_dir=${hydra:job.num}", "runtime.cwd"),
        ("output_dir=${model}", "${hydra:runtime.choices.model}"),
        ("output_dir=a${", "Cannot resolve output_dir"),
        ("--cfg job --package optimiser", "'optimizer'"),
    ],
)
def test_invalid_interpolation_is_refused(pairfold, tmp_path, line, message):
    assert message in pairfold("train", *line.split(), status=2).err
    assert not list(tmp_path.iterdir())


def test_escaped_text_survives_interpolation():
    rng = random.Random(0)
    for _ in range(200):
        text = "".join(rng.choices(["\\", "$", "{", "}", "${", "${seed}", "a", "'", ":"], k=6))
        config = {"seed": 1, "text": escape(text), "copy": "${text}", "longer": "<${text}>"}
        assert Interpolator().resolve(config, config) == {"seed": 1, "text": text, "copy": text, "longer": f"<{text}>"}


def test_python_arguments_and_saved_configs_stay_literal(pairfold, customers, tmp_path, monkeypatch):
    customers[["age", "plan", "churn"]].rename(columns={"churn": "${y}"}).to_csv("${oc.env:HOME}.csv", index=False)
    result = package.compare(
        "${oc.env:HOME}.csv",
        "${y}",
        models={"${seed}": "logistic"},
        output_dir="${seed}",
        overrides=["seed=5", "tags=[s${seed}]"],
        cv=2,
        importance=False,
        quiet=True,
    )
    assert list(result.models.index) == ["${seed}"] and result.path.name == "${seed}"
    monkeypatch.setenv("COPIES", "copies")
    assert "identical" in pairfold("reproduce", "${seed}", "output_dir=${oc.env:COPIES}/${seed}${dataset.target}").out
    assert read_config("copies/5${y}")["tags"] == ["s5"]
    pairfold("report", "${seed}", "output_dir=${oc.env:COPIES}/report")
    assert (tmp_path / "copies" / "report" / "report.html").exists()


@pytest.mark.parametrize("command", ["train model=tabm", "compare models=[tabm,lightgbm]"])
def test_every_key_of_cfg_job_can_be_overridden(compose, command):
    [config] = compose(f"{command} optimizer.lr=0.5")
    assert config["optimizer"]["lr"] == 0.5 and "format" not in config
    arguments = [
        f"{key}={json.dumps(value, separators=(',', ':'))}"
        for key, value in tree.iter_leaves(config)
        if value != {} and key != "output_dir" and "regularization" not in key
    ]
    [overridden] = compose(" ".join([command, *arguments]))
    assert len(arguments) > 40 and dict(tree.iter_leaves(overridden)).items() <= dict(tree.iter_leaves(config)).items()


def test_debug_keys_apply_between_variants_and_the_command_line(compose):
    [config] = compose("train experiment=wine debug=profiler")
    assert config["debug"]["profiler"] and config["trainer"]["max_epochs"] == 3
    assert config["stack"] is config["importance"] is False
    assert compose("train debug=default trainer.max_epochs=9")[0]["trainer"]["max_epochs"] == 9
    assert compose("train debug=null") == compose("train")


def test_info_shows_the_source_of_the_config(pairfold):
    handlers = logging.getLogger().handlers[:]
    run = pairfold("train", "model=tabm", "callbacks=[ema,swa]", "--info")
    assert all(text in run.out for text in ("Config search path", "optimizer/adamw", "callbacks/swa", "n_heads: 8"))
    assert "n_heads" not in pairfold("train", "model=tabm", "--info", "defaults").out
    assert not run.path.exists() and logging.getLogger().handlers == handlers


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("pairfold comp", ["compare"]),
        ("pairfold train optim", ["optimizer.", "optimizer="]),
        ("pairfold train optimizer=ad", ["optimizer=adam", "optimizer=adamw"]),
        ("pairfold train model=tabm model.n_h", ["model.n_heads="]),
        ("pairfold compare a.csv --target y dataset.gr", ["dataset.group="]),
        ("pairfold compare experiment=optimizers models=[sgd,adam_", ["models=[sgd,adam_fast"]),
        ("python scripts/train.py -m optimizer=adam,sg", ["optimizer=adam,sgd"]),
        ("pairfold report RUN --table la", ["latex"]),
        ("pairfold predict --thr", ["--threshold"]),
        ("pairfold train dataset.path=", []),
        ("python other.py ", []),
    ],
)
def test_completions(line, expected):
    assert list_completions(line) == expected


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_tab_completes_in_bash(tmp_path):
    (tmp_path / "zebra.csv").touch()
    controller, terminal = pty.openpty()
    environment = os.environ | {"INPUTRC": os.devnull, "HISTFILE": os.devnull}
    options = {"stdin": terminal, "stdout": terminal, "stderr": terminal, "cwd": tmp_path, "env": environment}
    with subprocess.Popen(["bash", "--norc", "-i"], start_new_session=True, **options) as bash:
        lines = [
            f'eval "$({sys.executable} -m pairfold -sc install=bash)"',
            'pairfold() { echo "$@" > typed; }',
            "pairfold train zeb\tschedu\tcos\t",
            "exit\n",
        ]
        os.write(controller, "\n".join(lines).encode())
        try:
            while bash.poll() is None and select.select([controller], [], [], 60)[0]:
                if b"exit\r\n" in os.read(controller, 65536) and (tmp_path / "typed").exists():
                    break
        finally:
            bash.kill()
            os.close(controller)
            os.close(terminal)
    assert (tmp_path / "typed").read_text() == "train zebra.csv scheduler=cosine\n"


@pytest.mark.parametrize(
    ("n_jobs", "n_models", "launcher_jobs", "expected"), [(8, 4, 2, (2, 4)), (8, 2, 4, (2, 4)), (1, 3, -1, (1, 1))]
)
def test_local_launcher_divides_the_cores(n_jobs, n_models, launcher_jobs, expected):
    search_path = ConfigSearchPath()
    spec = plan_runs("train", [parse_override(f"n_jobs={n_jobs}", search_path)], search_path).runs[""]
    launcher_config = OmegaConf.create({"n_jobs": launcher_jobs})
    jobs = _divide_cores([LauncherJob(Path(), spec, True)] * n_models, launcher_config)
    assert [(launcher_config.n_jobs, job.spec.n_jobs) for job in jobs] == [expected] * n_models


def test_joblib_jobs_share_the_cores(spawn, table, tmp_path):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    arguments = ["model=logistic", "model.C=1.0,0.1", "n_jobs=2", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    process = spawn("train", "-m", *table(), *arguments, r"output_dir=\${run}")
    out, err = process.communicate(timeout=300)
    assert process.returncode == 0, err
    assert (out + err).count("on 1 core") == 2, out + err
    assert all(
        "mean" in model for model in json.loads((tmp_path / "${run}/result.json").read_text())["models"].values()
    )


def test_compare_signature_is_readable():
    assert "numpy._typing" not in str(inspect.signature(package.compare))


def test_compare_names_the_parameter_that_was_meant(customers):
    with pytest.raises(package.InputError, match="`cut`"):
        package.compare(customers, "churn", tune_threshold=True)


def test_target_without_data_is_applied_or_refused(table, tmp_path):
    with pytest.raises(package.InputError, match="dataset.target"):
        package.compare(target="y")
    with pytest.raises(package.InputError, match="needs `data`"):
        package.compare(target=[0, 1])
    overrides = ["dataset=table", f"dataset.path={table()[0]}"]
    settings = {"models": ["logistic"], "cv": 2, "importance": False, "output_dir": tmp_path / "run"}
    assert package.compare(target="plan", overrides=overrides, **settings).predictions["target"].nunique() == 3


def test_an_override_reaches_a_key_inside_a_list_item(compose):
    groups = "optimizer.parameter_groups"
    line = f"train {groups}=[{{pattern:'*.bias',lr:1}}] {groups}.0.lr=0.5 +{groups}.0.weight_decay=0"
    [config] = compose(line)
    assert config["optimizer"]["parameter_groups"] == [{"pattern": "*.bias", "lr": 0.5, "weight_decay": 0}]
    assert main([*line.split(), f"+{groups}.1.lr=0.5", "--cfg", "job"]) == 2
