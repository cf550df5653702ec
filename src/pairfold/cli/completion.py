"""Tab completion in bash, with Hydra's interface: `-sc install=bash`, `-sc uninstall=bash` and `-sc query=bash`."""

import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pairfold.cli.arguments import COMMANDS, build_parser
from pairfold.config.search_path import ConfigSearchPath
from pairfold.config.suite import is_override
from pairfold.errors import InputError
from pairfold.spec import tree

SCRIPT_COMMANDS = {"train.py": "train", "sweep.py": "compare"}
# Bash replaces only the text after the last `=` of a word, if `=` is one of its word breaks.
INSTALL_SCRIPT = """_pairfold_complete() {{
    local line=${{COMP_LINE:0:COMP_POINT}}
    COMPREPLY=($(COMP_LINE=$line {python} -P -m pairfold -sc query=bash 2>/dev/null))
    if [[ $COMP_WORDBREAKS == *=* && ${{line##* }} == *=* ]]; then COMPREPLY=("${{COMPREPLY[@]##*=}}"); fi
    if [[ ${{#COMPREPLY[@]}} == 1 && ${{COMPREPLY[0]}} == *[.=] ]]; then compopt -o nospace 2>/dev/null; fi
    return 0
}}
complete -o default -F _pairfold_complete {program}"""


def print_completion_output(action: str) -> None:
    """Print the shell code that installs or uninstalls completion, or the completions of `$COMP_LINE`, by `action`."""
    program = "python" if Path(sys.argv[0]).name in SCRIPT_COMMANDS else "pairfold"
    if action == "install=bash":
        print(INSTALL_SCRIPT.format(python=shlex.quote(sys.executable), program=program))
    elif action == "uninstall=bash":
        print(f"complete -r {program}")
    elif action == "query=bash":
        with suppress(InputError):  # the line is still being typed
            print("\n".join(list_completions(os.environ.get("COMP_LINE", ""))))
    else:
        raise InputError('-sc takes install=bash, uninstall=bash or query=bash: eval "$(pairfold -sc install=bash)"')


def list_completions(line: str) -> list[str]:
    """Return the completions of the last word of the command `line`. Without any, bash completes file names."""
    *words, prefix = [*line.split(), ""] if line.endswith(" ") or not line else line.split()
    words = [SCRIPT_COMMANDS.get(Path(word).name, word.strip("'\"")) for word in words]
    index = next((index for index, word in enumerate(words[:4]) if word in COMMANDS), None)
    if index is None:
        candidates = list(COMMANDS) if words and Path(words[-1]).name == "pairfold" else []
    else:
        candidates = list(_iter_candidates(words[index], words[index + 1 :], prefix))
    return sorted({candidate for candidate in candidates if candidate.startswith(prefix)})


def _iter_candidates(command: str, arguments: list[str], prefix: str) -> Iterator[str]:
    """Yield the flags, flag values, group options or keys that could complete `prefix` after `arguments`."""
    parser = build_parser(command)
    flags = parser._option_string_actions
    if arguments and arguments[-1] in flags and flags[arguments[-1]].nargs != 0:
        yield from flags[arguments[-1]].choices or ()
    elif prefix.startswith("-"):
        yield from flags
    elif command in ("compare", "train"):
        options = parser.parse_known_intermixed_args(arguments)[0]
        search_path = ConfigSearchPath(options.config_dir, options.config_name)
        yield from _iter_overrides(search_path, options.positionals, prefix)


def _iter_overrides(search_path: ConfigSearchPath, positionals: list[str], prefix: str) -> Iterator[str]:
    """Yield the overrides that could complete `prefix`, in the config that `positionals` select."""
    choices = {"dataset": "table"} if not all(map(is_override, positionals)) else {}
    for argument in positionals:
        group, _, option = argument.lstrip("+").partition("=")
        if group in search_path.groups and group != "suite" and option in search_path.list_options(group):
            choices[group] = option
    config = search_path.compose(choices)[0]
    key, equals, value = prefix.partition("=")
    if equals:
        group = {"models": "model", "probes": "probe"}.get(key.lstrip("+"), key.lstrip("+"))
        options = search_path.list_options(group) if group in search_path.groups else []
        variants = config.get("variants", ()) if group == "model" else ()
        earlier_items = value[: max(value.rfind(","), value.rfind("[")) + 1]
        yield from (f"{key}={earlier_items}{option}" for option in [*options, *variants])
        return
    yield from (f"{group}=" for group in search_path.groups if group != "probe")
    for leaf_key, _ in tree.iter_leaves(config):
        end = leaf_key.find(".", len(prefix))  # one component at a time, as in Hydra
        yield f"{leaf_key}=" if end < 0 else leaf_key[: end + 1]
