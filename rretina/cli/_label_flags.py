"""The flags of every command that reads labels."""

import argparse
from typing import Any, get_args

from rretina.config import DataConfig, parse_pairs
from rretina.datasets.formats.table import FORMATS

_BOX_FORMATS = get_args(get_args(DataConfig.model_fields["box_format"].annotation)[0])


def add_label_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading labels")
    group.add_argument(
        "--label-format",
        choices=sorted(FORMATS),
        metavar="NAME",
        help=f"the labels' format, where the files do not show it: {', '.join(sorted(FORMATS))}",
    )
    group.add_argument(
        "--box-format",
        choices=_BOX_FORMATS,
        metavar="NAME",
        help=f"what a box of five numbers means: {', '.join(_BOX_FORMATS)}",
    )
    group.add_argument("--encoding", metavar="NAME", help="the label files' text encoding, such as gbk or cp1251")
    group.add_argument("--labels", metavar="DIR", help="read labels only from this directory or file")
    group.add_argument("--rename", nargs="+", action="extend", metavar="OLD=NEW", help="rename or merge classes")
    group.add_argument(
        "--ignore-class",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="treat these classes as regions to ignore: neither objects nor background",
    )


def label_settings(args: argparse.Namespace) -> dict[str, Any]:
    """The flags that were given, as dotted config keys."""
    settings = {
        "data.label_format": args.label_format,
        "data.box_format": args.box_format,
        "data.encoding": args.encoding,
        "data.labels": args.labels,
        "data.rename": args.rename and parse_pairs(args.rename),
        "data.ignore_classes": args.ignore_class and tuple(args.ignore_class),
    }
    return {key: value for key, value in settings.items() if value is not None}
