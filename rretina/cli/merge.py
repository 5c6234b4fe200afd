"""rretina merge: per-tile detections in, whole-scene detections out."""

import argparse
from pathlib import Path

import rretina
from rretina.cli._arguments import add_overwrite_flag, call_with_arguments
from rretina.cli._console import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("results", type=Path, metavar="TILE_RESULTS", help="Task 1 files on tiles (a directory or a zip), or our JSON")
    add("out", type=Path, metavar="OUT", help="directory for the merged Task 1 files")
    add(
        "--iou",
        type=_parse_threshold,
        metavar="X",
        help="use the devkit's plain NMS at this IoU, not the seam rule at 0.1",
    )
    add(
        "--class-iou",
        type=_parse_class_threshold,
        nargs="+",
        action="extend",
        default=[],
        metavar="CLASS=X",
        help="another threshold for these classes, under either rule",
    )
    add("--tiles", type=Path, metavar="DIR", help="the directory that `crop` made (default: the one `predict` read)")
    add("--size", type=int, metavar="N", help="tile side, where no manifest or name gives it (default: 800)")
    add_overwrite_flag(parser)


def _parse_threshold(text: str) -> float:
    try:
        if 0 <= float(text) <= 1:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to 1")


def _parse_class_threshold(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"{text!r} is not CLASS=X, such as ship=0.05")
    return name, _parse_threshold(value)


def run(args: argparse.Namespace) -> None:
    call_with_arguments(rretina.merge, args, class_iou=dict(args.class_iou))
    say(f"Results: {args.out}")
