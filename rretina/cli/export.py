"""`rretina export`."""

import argparse
from pathlib import Path

import rretina
from rretina._log import logger
from rretina.cli._arguments import add_overwrite_flag, call_with_arguments
from rretina.cli._console import print_table, say
from rretina.cli._label_flags import add_label_flags, label_settings
from rretina.evaluation.scores import Scores, format_fraction

_MAX_EXPECTED_AP_LOSS = 0.02


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="RUN", help="a run directory, a model directory such as RUN/best, or a published name"
    )
    parser.add_argument("out", metavar="OUT", type=Path, help="the SavedModel's directory, or the ONNX file")
    parser.add_argument(
        "--format",
        choices=("savedmodel", "onnx"),
        help="default: onnx when OUT ends in .onnx or with --raw, or else savedmodel",
    )
    parser.add_argument("--raw", action="store_true", help="leave NMS out, and take any batch and tile size")
    parser.add_argument(
        "--int8",
        metavar="DATA",
        type=Path,
        help="quantize, calibrating on some scenes of DATA and reporting the AP on others; implies --raw",
    )
    add_overwrite_flag(parser)
    add_label_flags(parser)


def run(args: argparse.Namespace) -> None:
    result = call_with_arguments(rretina.export, args, settings=label_settings(args))
    if result.float_scores and result.int8_scores:
        _print_comparison(result.float_scores, result.int8_scores)
    say(f"Wrote {result.path}")


def _print_comparison(before: Scores, after: Scores) -> None:
    rows = [
        [name, *map(format_fraction, (scores.map50, scores.map75, scores.map50_95))]
        for name, scores in (("float", before), ("int8", after))
    ]
    print_table(("model", "AP50", "AP75", "AP50:95"), rows, title="On scenes that did not calibrate it:")
    if (loss := (before.map50 or 0) - (after.map50 or 0)) > _MAX_EXPECTED_AP_LOSS:
        logger.warning(f"int8 costs this model {loss:.3f} AP50. An export with --raw alone loses nothing.")
