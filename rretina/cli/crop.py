"""`rretina crop`."""

import argparse
from pathlib import Path

import rretina
from rretina._messages import counted
from rretina.cli._arguments import add_overwrite_flag, add_set_flag, call_with_arguments
from rretina.cli._console import say
from rretina.cli._label_flags import add_label_flags, label_settings
from rretina.config import parse_assignments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, metavar="DATA", help="a data set, or images with no labels")
    parser.add_argument("out", type=Path, metavar="OUT", help="a new directory, or one to resume")
    parser.add_argument("--size", type=int, default=800, help="a tile's side in pixels (default: 800)")
    parser.add_argument("--overlap", type=int, default=200, help="pixels that neighbours share (default: 200)")
    parser.add_argument("--scales", type=float, nargs="+", default=[1.0], help="cut each scene at these scales")
    parser.add_argument("--split", help="only these splits, such as train,val (default: all)")
    parser.add_argument("--format", choices=("png", "jpeg"), default="png", help="the tiles' format (default: png)")
    parser.add_argument("--bands", type=int, nargs="+", help="one band, or those for red, green and blue, from 1")
    add_set_flag(parser, "data.value_range=0,4000")
    add_overwrite_flag(parser)
    add_label_flags(parser)


def run(args: argparse.Namespace) -> None:
    for result in call_with_arguments(rretina.crop, args, settings=parse_assignments(args.set) | label_settings(args)):
        reused = f" ({counted(result.reused, 'scene')} already cut)" if result.reused else ""
        say(f"{result.folder}: {counted(result.tiles, 'tile')} of {counted(result.scenes, 'scene')}{reused}.")
