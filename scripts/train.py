"""Run `pairfold train` with the arguments of this script."""

import sys

from pairfold.cli import main

if __name__ == "__main__":
    raise SystemExit(main(["train", *sys.argv[1:]]))
