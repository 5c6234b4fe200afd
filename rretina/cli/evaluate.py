"""rretina evaluate: score whole-scene detections against labels."""

import argparse
from pathlib import Path

import rretina
from rretina.cli._arguments import add_overwrite_flag, add_set_flag, call_with_arguments
from rretina.cli._console import print_table, say
from rretina.cli._label_flags import add_label_flags, label_settings
from rretina.config import parse_assignments
from rretina.evaluation.scores import HEADING_LEGEND, Scores, describe_protocol, has_headings, table_columns, table_rows


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("detections", metavar="DETECTIONS", help="an output directory of predict, Task 1 files, or a model to run")
    add("data", type=Path, metavar="LABELS", help="a data set in any format, or a directory of label files")
    add("--split", metavar="NAME", help="the split of LABELS to score against")
    add("--classes", metavar="A,B", help="score only these classes")
    add("--ap", choices=("voc07", "area"), default="voc07", help="11-point AP (default), or the area under the curve")
    add("--count-difficult", action="store_true", help="count difficult objects, as DOTA-v1.5 and v2.0 do")
    add("--heading-classes", metavar="A,B", help="score these classes' headings, where the results do not name them")
    add("--json", type=Path, metavar="FILE", help="write the metrics as JSON")
    add("--report", type=Path, metavar="FILE.html", help="write a page with curves, confusions and the worst errors")
    add_set_flag(parser, "data.bands=3,2,1 for a model")
    add_overwrite_flag(parser)
    add_label_flags(parser)


def run(args: argparse.Namespace) -> None:
    settings = label_settings(args) | {"data.heading_classes": args.heading_classes} | parse_assignments(args.set)
    print_scores(call_with_arguments(rretina.evaluate, args, settings=settings))
    if args.json:
        say(f"Metrics: {args.json}")
    if args.report:
        say(f"Report: {args.report}")


def print_scores(scores: Scores) -> None:
    document = scores.to_json()
    *rows, means = table_rows(document)
    print_table(table_columns(document), rows, total=means)
    say(f"{describe_protocol(document)}.\nP, R and F1 are at the score threshold with the best F1.", style="dim")
    say("Miscount is the sum over scenes of |counted - labelled|, as a fraction of the labelled.", style="dim")
    if has_headings(document):
        say(HEADING_LEGEND, style="dim")
    for note in document["notes"]:
        say(note)
