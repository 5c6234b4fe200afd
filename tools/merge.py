"""The same as `rretina merge`."""

import sys

from rretina.cli import main

if __name__ == "__main__":
    sys.exit(main(["merge", *sys.argv[1:]]))
