"""Record the model code of this checkout as stock, in `src/pairfold/stock_hashes.txt`.

pairfold's maintainers run this before they commit a new file, or an edit to the code of a file in `MODEL_CODE`. Do not
run it in a fork: the stacked backend would bypass your edits again, and older runs would take them for an upgrade.
"""

import argparse
from pathlib import Path

from pairfold import edits

# Every `_target_` in conf/ is defined in these directories and files, and so is all training.
MODEL_CODE = (
    *("nets/", "baselines/", "probes/", "pretrained/", "training/", "data/encoders/", "data/__init__.py"),
    *("data/audio.py", "data/augment.py", "data/images.py", "data/reference_datasets.py", "data/text.py"),
    *("data/torch_source.py", "data/sequences/load.py", "data/tables/load.py", "data/tables/raw_columns.py"),
)


def main() -> None:
    """Add the current version of each file to the list, or with `--check`, exit 1 if that is necessary."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only report whether the recorded hashes are current")
    arguments = parser.parse_args()
    if not edits.PACKAGE_DIRECTORY.resolve().is_relative_to(Path(__file__).resolve().parents[1]):
        raise SystemExit(f"pairfold is imported from {edits.PACKAGE_DIRECTORY}, which is not this checkout.")
    if arguments.check:
        if names := [name for name, source in edits.read_model_code().items() if edits.is_edited(name, source)]:
            raise SystemExit(f"Not recorded as stock: {', '.join(names)}. Run python scripts/update_stock_hashes.py")
        return

    # Earlier versions stay in the list, so that a run which they made is still recognised as stock.
    lines = {line for line in edits.STOCK_HASHES_PATH.read_text().splitlines() if " " in line}
    for name in edits.list_source_files():
        if name.startswith(MODEL_CODE):
            source = (edits.PACKAGE_DIRECTORY / name).read_bytes()
            lines.add(f"{name} {edits.hash_bytes(source)} {edits.hash_code(source)}")
        else:
            lines.add(name)
    edits.STOCK_HASHES_PATH.write_text("".join(f"{line}\n" for line in sorted(lines)))


if __name__ == "__main__":
    main()
