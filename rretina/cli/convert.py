"""`rretina convert`."""

import argparse
from pathlib import Path

import rretina
from rretina._messages import counted
from rretina.cli._arguments import add_overwrite_flag, call_with_arguments
from rretina.cli._console import say
from rretina.cli._label_flags import add_label_flags, label_settings
from rretina.cli._signals import stop_signals
from rretina.datasets.convert import WRITTEN_FORMATS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, metavar="DATA", help="a data set in any format")
    parser.add_argument("out", type=Path, metavar="OUT", help="a new directory for the labels and copies of the images")
    parser.add_argument("--to", required=True, choices=WRITTEN_FORMATS, help="the format to write")
    parser.add_argument("--split", help="only these splits, such as train,val (default: all)")
    add_overwrite_flag(parser)
    add_label_flags(parser)


def run(args: argparse.Namespace) -> None:
    with stop_signals():  # So that SIGTERM, too, removes the unfinished copy.
        written = call_with_arguments(rretina.convert, args, settings=label_settings(args))
    say(f"Wrote {counted(written.scenes, 'scene')} with {counted(written.objects, 'object')} to {written.path}.")
