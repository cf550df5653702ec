"""The git commit that a run was made from, and the uncommitted and untracked changes to its source files."""

import difflib
import re
import subprocess
from pathlib import Path

from pairfold.edits import PACKAGE_DIRECTORY
from pairfold.files import atomic_write

# Only source files are recorded, since a run is shared with others and any other file may hold data or a credential.
SOURCE_PATHSPECS = (
    *(f":(top,glob){pattern}" for pattern in ("**/*.py", "**/conf/**/*.yaml", "pyproject.toml")),
    *(f":(top,glob,exclude){pattern}" for pattern in ("**/.*/**", "**/site-packages/**")),
    *(f":(top,glob,exclude,icase)**/*{word}*" for word in ("secret", "credential", "password")),
)
SECRET_PATTERN = re.compile(
    rb"""(?i)(secret|passw(or)?d|token|(api|access|private)[_-]?key)["']?\s*[:=,]\s*(["'][^\s"']{8,}["']|[\w-]{20,})"""
    rb"|://[^\s/:]+:[^\s/@]+@|PRIVATE KEY-----"
)
MAX_FILE_BYTES = 100_000
MAX_PATCH_BYTES = 1_000_000


def describe_commits() -> dict[str, str | None]:
    """Return the commit of the working directory, and that of pairfold's own checkout if it is another repository."""
    commits: dict[str, str | None] = {"git_commit": None}
    for key, root in _find_repositories().items():
        commit = _run_git(root, "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*").decode().strip()
        if commit and not commit.endswith("-dirty") and _list_untracked_sources(root):
            commit += "-dirty"
        commits[f"{key}_commit"] = commit or None
    return commits


def save_uncommitted_changes(directories: list[Path]) -> None:
    """Write a patch of each repository's uncommitted and untracked source files to each of the run `directories`."""
    for key, root in _find_repositories().items():
        if patch := _build_patch(root):
            for directory in directories:
                with atomic_write(directory / "code" / f"{key}.diff") as file:
                    file.write(patch)


def _find_repositories() -> dict[str, Path]:
    """Return the root of the working directory's repository as "git", and of another that holds pairfold's source."""
    directories = {"git": Path.cwd()}
    if ((checkout := PACKAGE_DIRECTORY.parents[1]) / ".git").exists():
        directories["pairfold"] = checkout
    roots: dict[str, Path] = {}
    for key, directory in directories.items():
        output = _run_git(directory, "rev-parse", "--show-toplevel").decode(errors="surrogateescape").rstrip("\n")
        if output and Path(output) not in roots.values():
            roots[key] = Path(output)
    return roots


def _build_patch(root: Path) -> bytes:
    """Return the changes since HEAD in the repository at `root`, for `git apply`. A first line names each omission."""
    options = ("--no-color", "--no-ext-diff", "--no-textconv", "--no-renames", "--src-prefix=a/", "--dst-prefix=b/")
    diffs = re.split(rb"(?m)^(?=diff --git )", _run_git(root, "diff", *options, "HEAD", "--", *SOURCE_PATHSPECS))[1:]
    diffs += [_build_new_file_diff(root, name) for name in _list_untracked_sources(root)]
    included, omissions, size = [], [], 0
    for diff in diffs:
        header = diff.partition(b"\n")[0].removeprefix(b"diff --git ")
        if len(diff) > MAX_FILE_BYTES or size + len(diff) > MAX_PATCH_BYTES:
            omissions.append(b"# omitted for its size: %s\n" % header)
        elif SECRET_PATTERN.search(diff):
            omissions.append(b"# omitted, since it may hold a secret: %s\n" % header)
        else:
            included.append(diff)
            size += len(diff)
    return b"".join(omissions + included)


def _list_untracked_sources(root: Path) -> list[str]:
    """Return the untracked source files below `root` that git does not ignore, without those in stored runs."""
    output = _run_git(root, "ls-files", "-z", "--others", "--exclude-standard", "--", *SOURCE_PATHSPECS)
    names = []
    for name in filter(None, output.decode(errors="surrogateescape").split("\0")):
        path = root / name
        is_snapshot = any(parent.name == "code" and (parent.parent / "data.json").exists() for parent in path.parents)
        if path.is_file() and not path.is_symlink() and not is_snapshot:
            names.append(name)
    return names


def _build_new_file_diff(root: Path, name: str) -> bytes:
    """Return the diff that creates the file `name` below `root`, of which at most `MAX_FILE_BYTES` are read."""
    with (root / name).open("rb") as file:
        lines = file.read(MAX_FILE_BYTES).splitlines(keepends=True)
    path = name.encode(errors="surrogateescape")
    hunks = b"".join(difflib.diff_bytes(difflib.unified_diff, [], lines, b"/dev/null", b"b/" + path))
    ending = b"\n\\ No newline at end of file\n" if hunks and not hunks.endswith(b"\n") else b""
    return b"diff --git a/%s b/%s\nnew file mode 100644\n%s%s" % (path, path, hunks, ending)


def _run_git(directory: Path, *arguments: str) -> bytes:
    """Return the output of git with `arguments` in `directory`. It is empty if git fails or is not installed."""
    try:
        return subprocess.run(["git", "--no-optional-locks", *arguments], cwd=directory, capture_output=True).stdout
    except OSError:
        return b""
