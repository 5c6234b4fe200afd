"""`rretina calibrate`."""

import argparse
import shlex
from pathlib import Path

import rretina
from rretina._names import class_key
from rretina.cli._arguments import add_overwrite_flag, add_set_flag, call_with_arguments, parse_gpus
from rretina.cli._console import print_table, say
from rretina.cli._label_flags import add_label_flags, label_settings
from rretina.config import parse_assignments
from rretina.evaluation.scores import format_fraction


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a run or model directory, an ONNX file, or a name from `rretina models`")
    add("data", metavar="DATA", type=Path, help="labelled scenes that the model did not train on")
    add("--out", metavar="NEW", type=Path, help="a directory for the same model with the fitted thresholds")
    add("--split", metavar="NAME", help="the split of DATA to fit to (default: val if there is one, or else all)")
    add("--gpus", metavar="0,1", help="the GPUs to use, or none (default: the first, or else the CPU)")
    add_set_flag(parser, "data.bands=3,2,1")
    add_overwrite_flag(parser)
    add_label_flags(parser)


def run(args: argparse.Namespace) -> None:
    settings, gpus = label_settings(args) | parse_assignments(args.set), parse_gpus(args.gpus)
    result = call_with_arguments(rretina.calibrate, args, settings=settings, gpus=gpus)
    model_names, rows = {class_key(name): name for name in result.thresholds}, []
    for label_name, row in result.scores.classes.items():
        if row["objects"] and (name := model_names.get(class_key(label_name))):
            errors = result.previous_scores.classes[label_name]["count_error"], row["count_error"]
            values = result.previous_thresholds[name], result.thresholds[name], *errors
            rows.append([name, f"{row['objects']:,}", *map(format_fraction, values)])
    print_table(["class", "objects", "old score", "new score", "old miscount", "new miscount"], rows)
    say("The new miscounts are on the scenes that were fitted, so expect higher ones on others.", style="dim")
    if result.path:
        say(f"Model: {result.path}")
    else:
        pairs = ",".join(f"{name}={value:g}" for name, value in result.thresholds.items())
        say(f"Add --out to save the model, or predict with: --set {shlex.quote(f'predict.class_scores={pairs}')}")
