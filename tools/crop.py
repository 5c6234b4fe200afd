"""The same as `rretina crop`."""

import sys

from rretina.cli import main

if __name__ == "__main__":
    sys.exit(main(["crop", *sys.argv[1:]]))
