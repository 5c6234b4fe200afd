"""`rretina predict`."""

import argparse
from collections import Counter
from inspect import signature
from pathlib import Path
from typing import Any

from rretina.api.predict import ImagesFailed, PredictResult, predict
from rretina.cli._arguments import add_overwrite_flag, add_set_flag, parse_gpus
from rretina.cli._console import print_table
from rretina.config import parse_assignments
from rretina.inference.inputs import Score
from rretina.inference.runtimes.load import RUNTIMES
from rretina.results.names import PICTURES, SUBMISSION_NAME
from rretina.results.writers import WRITERS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a run or model directory, an ONNX file, or a name from `rretina models`")
    add("images", metavar="IMAGES", type=Path, nargs="+", help="image files, and directories of them")
    add(
        "--out", metavar="DIR", type=Path, required=True, help="the directory for the results; the same command resumes"
    )
    add(
        "--format",
        choices=tuple(WRITERS),
        metavar="NAME",
        help="dota (the default) or json for scoring; geojson, gpkg or csv for maps; dota-labels, yolo, coco, "
        "labelme, cvat or label-studio for labels to correct",
    )
    existing_results = parser.add_mutually_exclusive_group()
    existing_results.add_argument("--append", action="store_true", help="add these scenes to the results in DIR")
    add_overwrite_flag(existing_results)
    add("--draw", action="store_true", help=f"draw the objects that are counted into DIR/{PICTURES}")
    add("--zip", action="store_true", help=f"also write DIR/{SUBMISSION_NAME} for the DOTA server")
    add(
        "--score",
        metavar="X|best",
        type=_parse_score,
        help="the lowest score to keep, or each class's best from validation (default: best, but dota and json "
        "files keep low scores for mAP)",
    )
    add("--classes", metavar="A,B", type=_parse_names, help="keep only these classes")
    add("--split", metavar="NAME", help="IMAGES is a data set: predict only this split of it")
    add("--gsd", metavar="METRES", type=float, help="the images' metres a pixel (default: what a raster states)")
    add(
        "--scales",
        metavar="S",
        type=float,
        nargs="+",
        help="resize scenes by these factors (default: to fit the model)",
    )
    add("--aoi", metavar="FILE", type=Path, help="look only inside the polygons of this vector file")
    add(
        "--mosaic",
        action=argparse.BooleanOptionalAction,
        help="count each object once across rasters that adjoin or overlap (default: unless they are two dates)",
    )
    add("--flip", action="store_true", help="also look at both mirror images: three times the work")
    add_set_flag(parser, "data.bands=3,2,1")
    add("--runtime", choices=RUNTIMES, help="what runs the network (default: tensorflow, or onnxruntime for ONNX)")
    add("--gpus", metavar="0,1", help="the GPUs to use, or none (default: the first, or else the CPU)")


def _parse_score(text: str) -> Score:
    try:
        return "best" if text == "best" else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected a number from 0 to 1, or best, but got {text!r}") from None


def _parse_names(text: str) -> list[str]:
    if names := [name.strip() for name in text.split(",") if name.strip()]:
        return names
    raise argparse.ArgumentTypeError("expected class names, such as ship,plane")


def run(args: argparse.Namespace) -> None:
    values: dict[str, Any] = vars(args) | {"settings": parse_assignments(args.set), "gpus": parse_gpus(args.gpus)}
    try:
        _print_counts(predict(**{name: values[name] for name in signature(predict).parameters}))
    except KeyboardInterrupt:
        raise KeyboardInterrupt("Interrupted. The same command resumes from here.") from None
    except ImagesFailed as error:
        _print_counts(error.result)
        raise


def _print_counts(result: PredictResult) -> None:
    totals = Counter[str]()
    for _, name, count in result.count_rows:
        totals[name] += count
    rows = [(name, f"{totals[name]:,}", f"{score:.2f}") for name, score in result.thresholds.items() if totals[name]]
    print_table(("class", "count", "from score"), rows, total=("total", f"{totals.total():,}", ""))
