"""The config search path, and Hydra's composition of the YAML files on it."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import yaml
from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import CachingConfigRepository
from hydra._internal.defaults_list import create_defaults_list
from hydra._internal.utils import create_config_search_path
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from pairfold.config.interpolation import find_interpolated_keys
from pairfold.errors import InputError, format_suggestion
from pairfold.spec.tree import Config, iter_leaves

PACKAGE_DIR = Path(__file__).parents[1]
# `conf/` is inside the package in a wheel, and at the repository root in a checkout.
BUILT_IN_CONFIG_DIR = PACKAGE_DIR / "conf" if (PACKAGE_DIR / "conf").is_dir() else PACKAGE_DIR.parents[1] / "conf"
NULLABLE_GROUPS = ("experiment", "debug")  # no option is selected by default


class _CopyingRepository(CachingConfigRepository):
    """A config cache that returns copies. Composition mutates its inputs, which would leak into the next job."""

    def load_config(self, config_path: str) -> Any:
        return copy.deepcopy(super().load_config(config_path))


class ConfigSearchPath:
    """The user's `config_dir`, followed by the built-in `conf/`. `config_name` is the primary config."""

    def __init__(self, config_dir: str | Path | None = None, config_name: str | None = None) -> None:
        if not version.VersionBase.instance().getbase() or not version.base_at_least("1.2"):
            version.setbase("1.3")
        setup_globals()
        # Hydra's public entry points put the user's directory last, where a built-in file would shadow theirs.
        hydra_search_path = create_config_search_path(f"file://{BUILT_IN_CONFIG_DIR}")
        self.config_dir = Path(config_dir).expanduser().resolve() if config_dir else None
        if self.config_dir:
            if not self.config_dir.is_dir():
                raise InputError(f"--config-dir {config_dir} is not a directory.")
            if (self.config_dir / "data.json").exists():
                raise InputError(f"{config_dir} is a run. To repeat it: pairfold reproduce {config_dir}")
            hydra_search_path.prepend("user", f"file://{self.config_dir}")
        self.loader = ConfigLoaderImpl(hydra_search_path)
        self.repository = _CopyingRepository(self.loader.repository)
        self.groups = sorted(set(self.loader.list_groups("")) - {"hydra", "__pycache__"})
        self.config_name = config_name or "config"
        if not self.repository.config_exists(self.config_name):
            raise InputError(f"There is no config '{config_name}'. Name its directory with --config-dir.")
        self._cache: dict[tuple[str, ...], tuple[Config, dict[str, str]]] = {}

    def list_options(self, group: str) -> list[str]:
        """Return the names of the options of the config group `group`."""
        return self.repository.get_group_options(group)

    def compose(self, choices: dict[str, Any]) -> tuple[Config, dict[str, str]]:
        """Compose the primary config with `choices`, a mapping from config groups to an option or a list of options.

        Return the config, not yet interpolated, and the selected option of every group.
        """
        arguments = tuple(format_choice(group, choice) for group, choice in sorted(choices.items()))
        if arguments not in self._cache:
            for group, choice in choices.items():
                for option in choice if isinstance(choice, list) else [choice]:
                    self._require_option(group, option)
            self._cache[arguments] = self._compose_without_hydra_node(self.config_name, list(arguments))
        return copy.deepcopy(self._cache[arguments])

    def compose_option(self, group: str, option: str) -> Config:
        """Return the config that the file `group/option.yaml` gives on its own, without the primary config."""
        self._require_option(group, option)
        return self._compose_without_hydra_node(None, [f"+{group}={option}"])[0]

    def load_option(self, group: str, option: str) -> Config:
        """Return the node `group` that the file `group/option.yaml` defines."""
        config = self.compose_option(group, option)
        if not isinstance(config.get(group), dict):
            raise InputError(f"{group}/{option}.yaml must hold the keys of one {group}, without a `# @package` line.")
        return config[group]

    @cached_property
    def interpolated_keys(self) -> set[str]:
        """The keys that an interpolation in any of the user's files refers to."""
        if not self.config_dir:
            return set()
        texts = (file.read_text("utf-8", "replace") for file in self.config_dir.rglob("*.yaml"))
        return {key for text in texts for key in find_interpolated_keys(text)}

    @cached_property
    def primary_keys(self) -> set[str]:
        """The keys that a `--config-name` file sets itself, and the config groups that it overrides."""
        if self.config_name == "config":
            return set()
        file = self.repository.load_config(self.config_name)
        overridden_groups = {default.group for default in file.defaults_list if default.is_override()}
        return overridden_groups | {key for key, _ in iter_leaves(cast(Config, OmegaConf.to_container(file.config)))}

    def compose_hydra_config(self, arguments: list[str]) -> DictConfig:
        """Compose a config that holds only the `hydra` node, which launchers need, with the overrides `arguments`."""
        with _translate_hydra_errors(arguments):
            return self.loader.load_configuration(None, arguments, RunMode.RUN)

    def _compose_without_hydra_node(
        self, config_name: str | None, arguments: list[str]
    ) -> tuple[Config, dict[str, Any]]:
        """Compose `config_name` with the group overrides `arguments`; return it and each group's selected option.

        `hydra.compose` always builds the `hydra` node, which would take most of the time for every model of every job.
        So this calls Hydra's private functions, and pyproject.toml bounds Hydra's version.
        """
        with _translate_hydra_errors(arguments):
            overrides = OverridesParser.create().parse_overrides(arguments)
            defaults_list = create_defaults_list(
                self.repository, config_name, overrides, prepend_hydra=False, skip_missing=False
            )
            config = self.loader._compose_config_from_defaults_list(defaults_list.defaults, self.repository)
        return cast(Config, OmegaConf.to_container(config)), defaults_list.overrides.known_choices

    def _require_option(self, group: str, option: str) -> None:
        """Raise `InputError` unless `option` exists in the config group `group`."""
        if option not in self.list_options(group) and not (group in NULLABLE_GROUPS and option == "null"):
            raise InputError(f"There is no {group} '{option}'. {format_suggestion(option, self.list_options(group))}")


def format_choice(group: str, choice: str | list[str]) -> str:
    """Return Hydra's override that selects `choice` for `group`, or for "null", removes it from the defaults list."""
    if isinstance(choice, list):
        return f"{group}=[{','.join(choice)}]"
    return f"~{group}" if choice == "null" else f"{group}={choice}"


@contextmanager
def _translate_hydra_errors(arguments: list[str]) -> Iterator[None]:
    """Re-raise a failure to compose with the overrides `arguments` as an `InputError`."""
    try:
        yield
    except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError, OSError) as error:
        cause = str(error).split("Config search path")[0].strip() or str(error.__cause__)
        raise InputError(f"Cannot compose {' '.join(arguments) or 'the config'}: {cause}") from error
