"""The manifest of a saved model's directory: a hash of each file, so that a missing or changed file is detected."""

import hashlib
import json
from pathlib import Path

MANIFEST_FILE = "files.json"


def write_manifest(directory: Path) -> None:
    """Write the manifest of all files in `directory`."""
    (directory / MANIFEST_FILE).unlink(missing_ok=True)
    (directory / MANIFEST_FILE).write_text(json.dumps(_hash_files(directory), indent=1))


def find_damaged_file(directory: Path) -> Path | None:
    """Return the first missing or changed path according to the manifest of `directory`, or None."""
    try:
        expected = dict(json.loads((directory / MANIFEST_FILE).read_bytes()))
    except (OSError, ValueError, TypeError):
        return directory / MANIFEST_FILE if directory.exists() else directory
    actual = _hash_files(directory)
    return next((directory / str(name) for name, digest in expected.items() if actual.get(name) != digest), None)


def list_files(directory: Path) -> list[Path]:
    """Return all files below `directory`, sorted."""
    return sorted(path for path in directory.rglob("*") if path.is_file())


def _hash_files(directory: Path) -> dict[str, str]:
    """Return the hash of each file below `directory`, by relative path."""
    digests = {}
    for path in list_files(directory):
        with path.open("rb") as file:
            digests[path.relative_to(directory).as_posix()] = hashlib.file_digest(file, "sha256").hexdigest()[:16]
    return digests
