"""Tell a fork's edits from pairfold's own *stock* code, by the hashes in `stock_hashes.txt`.

That file lists every version that each file of the *model code* has had upstream: the nets, baselines, encoders,
probes, dataset loaders and training. A file with another hash was edited in a fork, and an unlisted file was added
there. Both are the user's code. The remaining files are listed without a hash, and are not checked.
`scripts/update_stock_hashes.py` maintains the list. File names are relative to `PACKAGE_DIRECTORY`.
"""

import hashlib
import io
import os
import tokenize
from functools import cache
from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).parent
STOCK_HASHES_PATH = PACKAGE_DIRECTORY / "stock_hashes.txt"
MODULE_FILE = "training/module.py"
# The stacked backend replaces all or part of these files, so an edit to one of them selects the Lightning backend.
LIGHTNING_FILES = (
    *(MODULE_FILE, "training/datamodule.py", "training/callbacks.py", "training/lightning_backend.py"),
    *("training/optimizers.py", "training/muon.py"),
)


def is_model_code(name: str) -> bool:
    """Return whether the file `name` is listed with a hash or was added, so that a run saves and checks it."""
    return _load_stock_hashes().get(name) != set()


def is_stock(name: str, source: bytes) -> bool:
    """Return whether `source` is an upstream version of the file `name` to the byte, so that it needs no trust."""
    return hash_bytes(source) in _load_stock_hashes().get(name, ())


def is_edited(name: str, source: bytes) -> bool:
    """Return whether `source`, of the file `name`, is model code that differs from stock in more than comments."""
    stock_hashes = _load_stock_hashes().get(name, ())
    return is_model_code(name) and not is_stock(name, source) and hash_code(source) not in stock_hashes


def find_edited_lightning_files() -> list[str]:
    """Return those of `LIGHTNING_FILES` that are edited in the code that this process runs, without importing them."""
    return [name for name in LIGHTNING_FILES if is_edited(name, get_active_sources()[name])]


@cache
def get_active_sources() -> dict[str, bytes]:
    """Return the model code that this process runs. `store/module_swap.py` updates it when it replaces a module."""
    return read_model_code()


def read_model_code() -> dict[str, bytes]:
    """Read each file of the model code from disk."""
    return {name: (PACKAGE_DIRECTORY / name).read_bytes() for name in list_source_files() if is_model_code(name)}


def list_source_files() -> list[str]:
    """Return the name of each importable Python file of the installed package."""
    names = []
    for directory, subdirectories, files in os.walk(PACKAGE_DIRECTORY):
        subdirectories[:] = [name for name in subdirectories if name.isidentifier() and name != "__pycache__"]
        prefix = "".join(f"{part}/" for part in Path(directory).relative_to(PACKAGE_DIRECTORY).parts)
        names += [prefix + file for file in files if file.endswith(".py") and file[:-3].isidentifier()]
    return sorted(names)


@cache
def hash_bytes(source: bytes) -> str:
    """Hash `source`, ignoring only the difference between CRLF and LF."""
    return hashlib.sha256(source.replace(b"\r\n", b"\n")).hexdigest()[:32]


@cache
def hash_code(source: bytes) -> str:
    """Hash `source` without its comments, docstrings, blank lines and line endings.

    The text is hashed, since tokens and syntax trees differ between Python versions.
    """
    lines = source.decode(errors="replace").replace("\r\n", "\n").split("\n")
    try:
        tokens = list(tokenize.generate_tokens(io.StringIO("\n".join(lines)).readline))
    except (tokenize.TokenError, SyntaxError):  # importing the file reports the error
        tokens = []
    code_tokens = [token for token in tokens if token.type not in (tokenize.COMMENT, tokenize.NL)]
    docstrings = [
        token
        for index, token in enumerate(code_tokens)
        if token.type == tokenize.STRING
        and (index == 0 or code_tokens[index - 1].type == tokenize.INDENT)
        and code_tokens[index + 1].type == tokenize.NEWLINE
    ]
    for token in (*docstrings, *(token for token in tokens if token.type == tokenize.COMMENT)):
        (first_line, column), (last_line, _) = token.start, token.end
        lines[first_line - 1 : last_line] = [lines[first_line - 1][:column], *[""] * (last_line - first_line)]
    return hashlib.sha256("\n".join(filter(None, map(str.rstrip, lines))).encode()).hexdigest()[:16]


@cache
def _load_stock_hashes() -> dict[str, set[str]]:
    """Return, for each listed file, the `hash_bytes` and the `hash_code` of all of its upstream versions."""
    hashes: dict[str, set[str]] = {}
    for name, *digests in map(str.split, STOCK_HASHES_PATH.read_text().splitlines()):
        hashes.setdefault(name, set()).update(digests)
    return hashes
