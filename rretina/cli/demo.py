"""`rretina demo`: generated scenes, run through the same commands as DOTA."""

import argparse
import os
import shlex
from pathlib import Path

from rretina._errors import UserError
from rretina._outputs import OutputDirectory, OutputFile
from rretina.cli import run_command
from rretina.cli._arguments import add_overwrite_flag
from rretina.cli._console import say
from rretina.config import load_config

_TRAIN_SCENES, _VAL_SCENES = 48, 16
_SIGNATURE = "Made by `rretina demo`."
_NOTICE = "These scenes are generated, not photographed: their score shows that rretina works, not how it does on DOTA."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default=Path("runs/demo"), metavar="DIR", help="default: runs/demo")
    add_overwrite_flag(parser)


def _run_logged_command(*words: object) -> None:
    texts = [str(word) for word in words]
    say(f"\n$ rretina {shlex.join(texts)}")
    run_command(texts)


def run(args: argparse.Namespace) -> None:
    from rretina.datasets.synthetic import generate_dataset
    from rretina.results.names import PICTURES
    from rretina.results.read import read_detections

    out, data = args.out, load_config("demo").data
    directories = [out / name for name in ("scenes", "tiles", "run", "tile_results", "results", PICTURES)]
    scenes, tiles, model, tile_results, results, pictures = directories
    marker, scores, report = files = [out / name for name in ("ABOUT.txt", "evaluation.json", "report.html")]
    is_demo_directory = marker.is_file() and marker.read_bytes().startswith(_SIGNATURE.encode())
    if not (is_demo_directory or args.overwrite) and (
        existing_names := [path.name for path in (*directories, *files) if path.exists()]
    ):
        raise UserError(
            f"{out} holds {', '.join(existing_names)}, which the demo did not make. "
            "Choose another --out, or pass --overwrite."
        )
    if not is_demo_directory:
        with OutputFile(marker, "demo", args.overwrite).stage() as path:
            path.write_text(f"{_SIGNATURE} {_NOTICE}\n")
    # One GPU is plenty, and the demo's batch does not divide among every number of them.
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]

    flags = ["--overwrite"] * args.overwrite
    say(f"Generating {_TRAIN_SCENES} scenes to train on and {_VAL_SCENES} to score, in {scenes}.")
    with OutputDirectory(scenes, "demo", args.overwrite) as output:
        generate_dataset(output.staging_directory, _TRAIN_SCENES, _VAL_SCENES)
        output.commit()
    _run_logged_command("crop", scenes, tiles, "--size", data.tile_size, "--overlap", data.tile_overlap, *flags)
    _run_logged_command("train", "--cfg", "demo", "--data", tiles, "--val-split", "none", "--out", model, *flags)
    _run_logged_command("predict", model, tiles / "val" / "images", "--out", tile_results, *flags)
    _run_logged_command("merge", tile_results, results, "--tiles", tiles / "val", *flags)
    _run_logged_command("evaluate", results, scenes / "val", "--json", scores, "--report", report, *flags)

    confident = {name: scene[scene.scores >= 0.3] for name, scene in read_detections(results).items()}
    name = max(confident, key=lambda name: (len(set(confident[name].labels)), len(confident[name])))
    with OutputFile(pictures / f"{name}.jpg", "demo", args.overwrite).stage() as path:
        confident[name].plot(scenes / "val" / "images" / f"{name}.png").save(path, quality=95)
    say(f"{_NOTICE}\nPicture of the detections: {pictures / f'{name}.jpg'}")
