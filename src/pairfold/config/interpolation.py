"""Resolution of `${...}`, with the values that Hydra's `now` and `hydra` resolvers would give inside `@hydra.main`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from hydra.core.utils import setup_globals
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from pairfold.errors import InputError
from pairfold.spec import tree
from pairfold.spec.calls import SCALAR_TYPES
from pairfold.spec.tree import Config
from pairfold.store.run_directory import to_directory_name

Dependents = dict[str, set[str]]  # for each interpolated key, the keys whose values refer to it
HYDRA_KEYS = ("runtime.output_dir", "runtime.cwd", "runtime.choices.GROUP", "job.name", "run.dir", "sweep.dir")


class Interpolator:
    """Resolves the configs of one command, `job_name`. All of them get the same `${now:...}` and output directory."""

    def __init__(self, job_name: str = "pairfold") -> None:
        self.job_name = job_name
        self.started_at = datetime.now()
        # Set once an interpolation needs the output directory and `output_dir` is null. The command must then use it.
        self.default_output_dir: str | None = None

    def resolve(
        self, config: Config, keys: Iterable[str], choices: Config | None = None, run_label: str = ""
    ) -> Config:
        """Return those top-level `keys` that `config` has, with every `${...}` resolved against all of `config`.

        `choices` is `${hydra:runtime.choices}`. `run_label` names the subdirectory of `output_dir` that
        `${hydra:runtime.output_dir}` refers to.
        """
        values = {key: config[key] for key in keys if key in config}
        unresolved_keys = [key for key, value in values.items() if has_interpolation(value)]
        if not unresolved_keys:
            return values
        try:
            root = OmegaConf.create(config | self._build_hydra_keys(config, choices or {}))
            with self._register_resolvers(root, run_label):
                for key in unresolved_keys:
                    node = root[key]
                    values[key] = OmegaConf.to_container(node, resolve=True) if OmegaConf.is_config(node) else node
        except OmegaConfBaseException as error:
            hint = r"Write \${ for a literal ${."
            raise InputError(f"Cannot resolve {error.full_key}: {str(error).splitlines()[0]}. {hint}") from error
        if "output_dir" in unresolved_keys and values["output_dir"] is not None:
            values["output_dir"] = str(values["output_dir"])  # `${seed}` alone resolves to a number
        return values

    def _build_hydra_keys(self, config: Config, choices: Config) -> Config:
        """Return the `hydra` node for `config`, and an `output_dir` that is set and does not refer to itself."""
        run_dir = tree.get_value(config, "hydra.run.dir") or "${hydra:default_dir}"
        output_dir = config.get("output_dir") or run_dir
        if isinstance(output_dir, str):
            for key in re.findall(r"(?<!\\)\$\{(\w+)\}", output_dir):
                if key in choices:
                    hint = f"For its option's name, write ${{hydra:runtime.choices.{key}}}."
                    raise InputError(f"output_dir interpolates ${{{key}}}, which is a whole config node. {hint}")
            output_dir = re.sub(r"(?<!\\)\$\{hydra:(runtime\.output_dir|\w+\.dir)\}", lambda _: run_dir, output_dir)
        hydra_node = {
            "run": {"dir": "${output_dir}"},
            "sweep": {"dir": "${output_dir}"},
            "job": {"name": self.job_name},
            "runtime": {"cwd": escape(str(Path.cwd())), "choices": choices},
        }
        return {"output_dir": output_dir, "hydra": hydra_node}

    @contextmanager
    def _register_resolvers(self, root: DictConfig, run_label: str) -> Iterator[None]:
        """Replace the `now` and `hydra` resolvers in the block. Hydra's own `hydra` resolver needs `@hydra.main`."""

        def get_hydra_value(key: str) -> Any:
            if key == "default_dir":
                self.default_output_dir = f"outputs/{self.started_at:%Y-%m-%d_%H-%M-%S_%f}"
                return self.default_output_dir
            if key == "runtime.output_dir":
                subdirectory = to_directory_name(run_label) if run_label else ""
                return str(Path(str(root.output_dir), subdirectory).expanduser().absolute())
            if tree.locate_key(hydra_node, key) is None:
                raise LookupError(f"hydra:{key} is not available. These are: {', '.join(HYDRA_KEYS)}")
            return OmegaConf.select(root.hydra, key)

        hydra_node: Any = OmegaConf.to_container(root.hydra)
        OmegaConf.register_new_resolver("hydra", get_hydra_value, replace=True)
        OmegaConf.register_new_resolver("now", lambda pattern: self.started_at.strftime(pattern), replace=True)
        try:
            yield
        finally:
            setup_globals()


def escape(value: Any) -> Any:
    """Return a copy of `value` that interpolation turns back into `value`. A Python object in it becomes None."""
    if isinstance(value, str):
        return re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
    if isinstance(value, dict):
        return {key: escape(item) for key, item in value.items()}
    if isinstance(value, list):
        return [escape(item) for item in value]
    return value if isinstance(value, SCALAR_TYPES) else None


def has_interpolation(value: Any) -> bool:
    """Return whether a string in `value` contains `${`, escaped or not."""
    if isinstance(value, dict | list):
        return any(map(has_interpolation, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and "${" in value


def find_interpolated_keys(text: str) -> list[str]:
    """Return each key that a `${...}` in `text` may refer to, directly or as the argument of a resolver."""
    expressions = re.findall(r"(?<!\\)\$\{([^{}]*)", text.replace("${hydra:runtime.choices.", "${"))
    return [key for expression in expressions for key in re.findall(r"[^\W\d][\w.]*", expression)]


def find_dependents(config: Config) -> Dependents:
    """Return, for each key that `config` interpolates, the keys whose values refer to it."""
    dependents = defaultdict(set)
    for key, value in tree.iter_leaves(config):
        for interpolated_key in find_interpolated_keys(str(value)):
            dependents[interpolated_key].add(key)
    return dependents


def find_affected_keys(key: str, dependents: Dependents) -> set[str]:
    """Return `key` and every key that interpolates it or one of its parents, transitively through `dependents`."""
    affected_keys, previous_count = {key}, 0
    while previous_count < len(affected_keys):
        previous_count = len(affected_keys)
        for interpolated_key, dependent_keys in dependents.items():
            if any(tree.is_under_prefix(affected_key, interpolated_key) for affected_key in affected_keys):
                affected_keys |= dependent_keys
    return affected_keys
