"""The same as `rretina predict`."""

import sys

from rretina.cli import main

if __name__ == "__main__":
    sys.exit(main(["predict", *sys.argv[1:]]))
