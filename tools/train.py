"""The same as `rretina train`."""

import sys

from rretina.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
