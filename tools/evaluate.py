"""The same as `rretina evaluate`."""

import sys

from rretina.cli import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
