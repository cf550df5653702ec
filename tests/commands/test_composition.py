"""Override parsing, config composition and validation."""

import subprocess
import sys

import pytest
import yaml

from pairfold.config.overrides import parse_override
from pairfold.config.search_path import ConfigSearchPath
from pairfold.spec import tree


@pytest.fixture
def compose(pairfold):
    """A function that returns the config which a command line composes."""
    return lambda line: yaml.safe_load(pairfold(*line.split(), "--cfg", "job").out)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("regularization=none", {"mlp.model.dropout": 0, "mlp.optimizer.weight_decay": 0, "mlp.patience": 25}),
        ("optimizer=sgd", {"mlp.optimizer.lr": 0.01, "mlp.model.hidden": [64, 32], "mlp.model.dropout": 0.2}),
        (
            "optimizer.lr=0.5 models.mlp.optimizer=sgd",
            {"mlp.optimizer.lr": 0.5, "mlp.optimizer._target_": "torch.optim.SGD"},
        ),
        ("models.mlp.seed=2 seed=1", {"mlp.seed": 2, "extra_trees.seed": 1}),
        ("models.lightgbm.model.num_leaves=7", {"lightgbm.model.num_leaves": 7, "lightgbm.model.n_estimators": 100}),
        ("model.n_estimators=9", {"lightgbm.model.n_estimators": 9, "extra_trees.model.n_estimators": 9}),
        (
            "+models.lightgbm.model.max_bin=63 ~optimizer.betas",
            {"lightgbm.model.max_bin": 63, "mlp.optimizer.betas": None},
        ),
        (
            "models=[mlp,random_forest] model.hidden.0=8",
            {"mlp.model.hidden": [8, 32], "lightgbm": None, "mlp.model.max_depth": None},
        ),
    ],
)
def test_later_override_layer_takes_precedence(compose, arguments, expected):
    models = compose(f"compare experiment=wine {arguments}")["models"]
    assert {key: tree.get_value(models, key) for key in expected} == expected


def test_train_selects_the_experiments_first_model_or_named_variant(compose):
    optimizer = compose("train experiment=optimizers")["optimizer"]
    assert optimizer["_target_"] == "torch.optim.SGD" and not optimizer.get("momentum")
    assert compose("train experiment=wine model=extra_trees")["model"]["n_estimators"] == 300


def test_sweep_labels_jobs_by_relevant_overrides_and_merges_duplicates(compose):
    swept = compose("train -m model=mlp,lightgbm optimizer=sgd,momentum optimizer.momentum=0.5,0.9")
    assert list(swept["models"]) == [
        "model=mlp,optimizer=sgd",
        "model=mlp,optimizer=momentum,optimizer.momentum=0.5",
        "model=mlp,optimizer=momentum,optimizer.momentum=0.9",
        "model=lightgbm",
    ]
    assert list(compose("compare -m models=[mlp,logistic] batch_size=range(8,17,8)")["models"]) == [
        "mlp,batch_size=8",
        "logistic",
        "mlp,batch_size=16",
    ]
    assert len(compose("train -m optimizer=glob(adam*)")["models"]) == 2


def test_experiment_does_not_leak_into_the_next_job(pairfold):
    swept = yaml.safe_load_all(pairfold("compare", "-m", "experiment=digits,wine,optimizers", "--cfg", "job").out)
    for job, name in zip(swept, ("digits", "wine", "optimizers"), strict=True):
        single_job = yaml.safe_load(pairfold("compare", f"experiment={name}", "--cfg", "job").out)
        assert job | {"output_dir": None} == single_job | {"output_dir": None}


@pytest.mark.parametrize(
    "text", ["año", "~/x", ">50K", "a (b)", "a=b", "1.10", "true", "${x}", "a,b", "it's", r"C:\x", "007"]
)
def test_text_values_are_taken_literally(pairfold, text):
    arguments = [f"dataset.{key}={text}" for key in ("target", "positive", "group")]
    arguments.append("dataset.path=" + text.replace("${", r"\${"))  # only a path is interpolated
    dataset = yaml.safe_load(pairfold("compare", "dataset=table", *arguments, "--cfg", "job").out)["dataset"]
    assert [dataset[key] for key in ("path", "target", "positive", "group")] == [text] * 4


def test_text_lists_are_taken_literally():
    (override,) = parse_override(
        r"""dataset.drop=[Yr Sold, 1.10,"a,b",'c,d',it's,"say \"hi\"",${x}]""", ConfigSearchPath()
    )
    assert override.value == ["Yr Sold", "1.10", "a,b", "c,d", "it's", 'say "hi"', "${x}"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("compre", "'compare'"),
        ("train optimizer=adamm", "Did you mean 'adam'"),
        ("train optimizer.lrr=1", "'optimizer.lr'"),
        ("train optimiser=sgd", "'optimizer'"),
        ("train experiment=win", "'wine'"),
        ("compare models=[mlp,lightgmb]", "'lightgbm'"),
        ("compare experiment=wine models.mpl.seed=1", "'mlp'"),
        ("compare experiment=wine models.mlp.cv.folds=3", "share"),
        ("compare experiment=wine models.logistic.optimizer=sgd", "applies to no"),
        ("train model=lightgbm optimizer.lr=0.1", "applies to no"),
        ("train -m optimizer=sgd,adam optimizer.momentum=0.5", "applies to no"),
        ("train -m optimizer=sgd,adam optimizer.lr=0.1,-1", "above 0"),
        ("train -m optimizer=sgd,adma", "'adam'"),
        ("train optimizer=sgd,adam", "-m"),
        ("train +trainer.gradient_clip_val=1 clip_norm=1", "both clip"),
        ("train +trainer.acumulate_grad_batches=2", "'accumulate_grad_batches'"),
        ("train +trainer.strategy=ddp", "one process"),
        ("train trainer.precision=17", "17"),
        ("train +mixup=0.2", "'mixup'"),
        ("train model=logistic +mixup=0.2", "'mixup'"),
        ("train +precision=16", "'trainer.precision'"),
        ("train +cv.stratify=false", "'cv.stratify'"),
        ("train -m +regularization.l1=0,10", "'regularization.l1'"),
        ("train +tune.sampler=random", "'tune.sampler'"),
        ("train +dataset.colour=red", "'colour'"),
        ("train probes=[noise] +probes.noise.colums=3", "'columns'"),
        ("train regularization=none patience=5", "stops early"),
        ("train holdout=false monitor=score", "stops early"),
        ("train experiment=wine step_budget=100", "max_epochs"),
        ("train regularization.weight_decay=0.1 optimizer.weight_decay=0", "regularization.weight_decay"),
        ("train model.encoder.images.size=8", "not the one for table"),
        ("train model.space.optimizer.lr.low=0.1", "applies to no"),
        ("train stack=true callbacks=ema", "the callback 'ema'"),
        ("train stack=true scheduler=plateau", "ReduceLROnPlateau"),
        ("train dataset=digits stack=true", "Conv2d"),
        ("train model=logistic stack=false", "applies to no"),
        ("train stack=false bfloat16=false", "Lightning backend"),
        ("train model=lightgbm model.patience=null model.early_stopping_min_delta=0.1", "does not stop early"),
        ("train +optimizer.amsgrad=no", "optimizer.amsgrad must be true or false"),
        ("train optimizer=momentum +optimizer.nesterov=1", "optimizer.nesterov must be true or false"),
        ("train model=lightgbm +model.refit=No", "model.refit must be true or false"),
        ("train callbacks=emma", "'ema'"),
        ("train -m hydra/sweeper=optuna", "tune.trials"),
        ("train --config-name nothing", "'nothing'"),
        ("train trainer.devices=2", "trainer.devices"),
        ("train regularization.dropout=1.5", "dropout"),
        ("train cv.folds=1", "cv.folds"),
        ("train cv.folds=5000", "4256 rows"),
        ("train batch_size=0", "batch_size"),
        ("train seed=-1", "seed"),
        ("train margin=-1", "margin"),
        ("train metric=auc_roc", "roc_auc"),
        ("train metric=rmse", "binary"),
        ("train loss=huber", "binary"),
        ("train probes=[nois]", "'noise'"),
        ("train +model.hiden=[3]", "'hidden'"),
        ("train optimizer.betas=[2,2]", "beta"),
        ("train model=extra_trees model.n_estimators=0", "n_estimators"),
        ("train model=lightgbm model.num_leaves=1", "num_leaves"),
        ("train model=lightgbm +model.max_bins_=1", "max_bin"),
        ("train model=logistic model.C=-1", "C"),
        ("train model=estimator model._target_=sklearn.linear_model.Lasso", "predict_proba"),
        ("train model=module model._target_=torch.nn.Identity", "d_out"),
        ("train model=module model._target_=no.such.Net", "no.such.Net"),
        ("train +callbacks.stop._target_=torch.nn.ReLU", "must be a Callback"),
        ("train dataset=table", "dataset.path"),
        ("train hydra.job.chdir=true", "no effect"),
        ("train --multirn", "--multirun"),
        ("compare data.csv", "--target"),
    ],
)
def test_invalid_input_is_reported_before_training(pairfold, line, message):
    run = pairfold(*line.split(), status=2)
    assert message in run.err
    assert not run.path.exists() and not run.out


def test_optimizer_accepts_extra_boolean_and_numeric_arguments(pairfold):
    arguments = ["train", "cv=2", "trainer.max_epochs=2", "optimizer=adamw", "+optimizer.eps=1", "importance=false"]
    plain, foreach = (
        pairfold(*arguments, *extra).result["models"]["mlp"] for extra in ([], ["+optimizer.foreach=true"])
    )
    assert foreach["stacked"] and foreach["scores"] == pytest.approx(plain["scores"], abs=1e-3)


@pytest.mark.parametrize(
    "arguments", [["--help"], ["compare", "--help"], ["train", "optimizer.lrr=1"], ["train", "-c", "job"]]
)
def test_help_and_typos_import_no_heavy_library(arguments):
    code = f"""
import atexit, sys
from pairfold.cli import main
atexit.register(lambda: print("loaded:", sorted({{"torch", "sklearn", "pandas", "numpy"}} & set(sys.modules))))
main({arguments})"""
    out = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "loaded: []" in out
    assert "--help" not in arguments or "adam, adamw, momentum, muon, sgd" in out
