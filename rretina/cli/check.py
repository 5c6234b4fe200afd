"""`rretina check`."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import rretina
from rretina._log import logger
from rretina._messages import counted
from rretina.cli._arguments import add_overwrite_flag, add_set_flag, call_with_arguments
from rretina.cli._console import print_table, say
from rretina.cli._label_flags import add_label_flags, label_settings
from rretina.config import parse_assignments

_COUNTS = ("objects", "difficult", "ignored")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, metavar="DATA", help="a data set in any format")
    parser.add_argument("--cfg", help="check against this config's classes and tiles, and add its anchors' coverage")
    add_set_flag(parser, "data.tile_size=1024")
    parser.add_argument("--split", help="only these splits, such as train,val (default: all)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the report as JSON")
    parser.add_argument("--draw", type=Path, metavar="FILE", help="draw samples with their labels, as .png or .jpg")
    add_overwrite_flag(parser)
    add_label_flags(parser)


def run(args: argparse.Namespace) -> int:
    report = call_with_arguments(rretina.check, args, settings=parse_assignments(args.set) | label_settings(args))
    _print_report(report.to_json())
    for warning in report.warnings:
        logger.warning(warning)
    for error in report.errors:
        logger.error(error)
    say(f"\n{counted(len(report.errors), 'error')}, {counted(len(report.warnings), 'warning')}.")
    return 2 if report.errors else 0


def _print_report(report: Mapping[str, Any]) -> None:
    say(f"Labels: {', '.join(report['formats']) or 'none'}. Readable images: {report['images']:,}.")
    if report["images"]:
        widths, heights = _format_range(report["image_width"]), _format_range(report["image_height"])
        say(f"Min / median / max: {widths} px wide, {heights} high.")
    print_table(
        ("split", "images", "labelled", "background", "objects"),
        ([name, *(f"{count:,}" for count in row.values())] for name, row in report["splits"].items()),
    )
    print_table(
        ("class", *_COUNTS, "length, px", "width, px"),
        (
            [name, *(f"{row[key]:,}" for key in _COUNTS), _format_range(row["length"]), _format_range(row["width"])]
            for name, row in report["classes"].items()
        ),
    )
    print_table(
        ("class", "sampled", "anchors", "best IoU", f">= {report.get('positive_iou')}", "no anchor"),
        (
            [
                name,
                f"{row['objects']:,}",
                f"{row['median_anchors']:g}",
                f"{row['median_best_iou']:.2f}",
                f"{row['share_above_threshold']:.0%}",
                f"{row['without_anchor']:,}",
            ]
            for name, row in report.get("anchors", {}).items()
        ),
        "Anchor coverage: medians for an object, on a sample of tiles",
    )


def _format_range(values: Mapping[str, float] | None) -> str:
    return " / ".join(f"{value:.0f}" for value in values.values()) if values else "-"
