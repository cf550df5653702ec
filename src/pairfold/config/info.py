"""The output of `--cfg job` and `--info`."""

import io
import logging
from contextlib import redirect_stdout

from hydra._internal.hydra import Hydra  # `--info` has no public function

from pairfold.config.compose import RUN_KEYS
from pairfold.config.plan import Plan
from pairfold.config.search_path import ConfigSearchPath, format_choice
from pairfold.errors import InputError, format_suggestion
from pairfold.spec import tree
from pairfold.spec.tree import Config
from pairfold.store.run_directory import to_yaml

HYDRA_SECTIONS = ("plugins", "searchpath", "defaults-tree", "defaults")  # the sections of `--info` that Hydra prints


def render_job_configs(plan: Plan, command: str, package: str | None = None) -> str:
    """Return a YAML document for each run of `plan`, whose keys are those of overrides. `package` selects one node."""
    documents = []
    for label in plan.runs:
        config = _build_job_config(plan, label, command)
        if package and not tree.locate_key(config, package):
            raise InputError(f"--package {package} is not in the config. {format_suggestion(package, config)}")
        documents.append(to_yaml(tree.get_value(config, package) if package else config))
    return "---\n".join(documents)


def render_info(section: str, plan: Plan, command: str, search_path: ConfigSearchPath) -> str:
    """Return the `section` of `--info`, or "all" of them. The defaults are those of the first model of `plan`."""
    first_model = next(iter(next(iter(plan.composed_models.values())).values()))
    arguments = [format_choice(group, option) for group, option in first_model.choices.items() if option]
    root_logger = logging.getLogger()
    handlers, level = root_logger.handlers[:], root_logger.level
    with redirect_stdout(io.StringIO()) as output:
        for name in HYDRA_SECTIONS:
            if section in (name, "all"):
                root_logger.handlers = []
                try:
                    Hydra(command, search_path.loader).show_info(name, search_path.config_name, arguments)
                finally:  # Hydra prints through a handler that it adds to the root logger
                    root_logger.handlers = handlers
                    root_logger.setLevel(level)
        if section in ("config", "all"):
            print(f"\nConfig\n******\n{render_job_configs(plan, command)}", end="")
    return output.getvalue()


def _build_job_config(plan: Plan, label: str, command: str) -> Config:
    """Return the resolved config of the run `label`.

    The top level has the run's keys, and each model-level key whose value is the same in all models that read it.
    `models` has each model's config, except for a `train` command with one model, where it would repeat the top level.
    """
    spec = plan.runs[label].merge_duplicate_models()
    run_config: Config = {"tags": []} | spec.to_config()
    config = {key: run_config[key] for key in RUN_KEYS if key in run_config}
    model_configs = {name: plan.composed_models[label][name].config for name in spec.models}
    for key in dict.fromkeys(key for model_config in model_configs.values() for key in model_config):
        values = [model_config[key] for model_config in model_configs.values() if key in model_config]
        if all(value == values[0] for value in values):
            config[key] = values[0]
    return config if command == "train" and len(model_configs) == 1 else config | {"models": model_configs}
