"""The same as `pairfold compare`."""

import sys

from pairfold.cli import main

if __name__ == "__main__":
    raise SystemExit(main(["compare", *sys.argv[1:]]))
