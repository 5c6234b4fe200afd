"""How `v1/` was made. It needs commit ea86e75, whose files and private names it uses:

    git worktree add ../released ea86e75 && pip install -e "../released[onnx]"
    python tests/released/make_v1.py EMPTY_FOLDER

The files stand for what users have on their disks, so they are never made again with newer code.
"""

import inspect
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np

import rretina
from rretina import cli, config, geometry

TRAIN = (
    "train --cfg demo --data scenes --out run --epochs 200 --val-split none --set model.stages=3 "
    "model.backbone_width=0.125 model.fpn_channels=16 model.head_channels=16 train.log_every=50"
)
STOPPED_AT, RESUMED_TO = 900, 903
WIDTH, HEIGHT = 400, 320


def run(command):
    subprocess.run([sys.executable, "-m", "rretina", *command.split()], check=True)


def write_scenes():
    from rretina.scenes.generated import generate_scene  # make_99d236a.py imports this file on a commit without it.

    for seed, split in enumerate(["train"] * 4 + ["val"] * 2):
        picture, objects = generate_scene(np.random.default_rng(seed))
        picture, origin = picture[100 : 100 + HEIGHT, 100 : 100 + WIDTH], 100
        lines = [
            f"{' '.join(f'{value:.1f}' for value in (corners - origin).flat)} {name} 0\n"
            for corners, name in objects
            if (np.abs(corners.mean(axis=0) - origin - (WIDTH / 2, HEIGHT / 2)) < (WIDTH / 2, HEIGHT / 2)).all()
        ]
        for kind in "images", "labelTxt":
            Path("scenes", split, kind).mkdir(parents=True, exist_ok=True)
        cv2.imwrite(f"scenes/{split}/images/s{seed}.jpg", picture[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 75])
        Path(f"scenes/{split}/labelTxt/s{seed}.txt").write_text("".join(lines))


def parameters(function):
    described = []
    for item in inspect.signature(function).parameters.values():
        described.append([item.name, item.kind.name, None if item.default is item.empty else repr(item.default)])
    return described


def arguments(command):
    parser = cli._parser(command)._subparsers._group_actions[0].choices[command]
    return [
        {"flags": action.option_strings, "nargs": action.nargs, "choices": action.choices, "required": action.required}
        for action in parser._actions
    ]


def surface():
    names = ["load_config", "Config.updated", "Detector.load", "Detector.predict", "TargetAssigner"]
    names += ["TargetAssigner.__call__", "TargetAssigner.in_graph", *(f"geometry.{name}" for name in geometry.__all__)]
    functions = {}
    for name in names:
        owner, _, member = name.partition(".")
        functions[name] = parameters(getattr(getattr(rretina, owner), member) if member else getattr(rretina, owner))
    return {
        "names": rretina.__all__,
        "functions": functions,
        "commands": {command: arguments(command) for command in cli._COMMANDS},
        "settings": config.flat_settings(rretina.Config()),
        "recipes": list(config._built_in_configs()),
    }


def main():
    os.chdir(sys.argv[1])
    os.environ["RRETINA_CACHE"] = tempfile.mkdtemp()
    Path("surface.json").write_text(json.dumps(surface()) + "\n")
    write_scenes()
    run("crop scenes tiles --size 256 --overlap 96 --format jpeg")
    run(f"{TRAIN} --steps {STOPPED_AT}")
    for path in sorted(Path("run/checkpoints").iterdir())[:-1]:
        path.unlink()
    shutil.rmtree("run/tensorboard")
    run("predict run scenes/val/images --out results --format json --score 0.2")
    run("evaluate results scenes --split val --json evaluation.json")
    run("predict run tiles/val/images --out tile_results --score 0.2")
    run("export run model.onnx")

    shutil.copytree("run", "stopped")
    run(f"{TRAIN} --steps {RESUMED_TO}")
    resumed = json.loads(Path("run/metrics.jsonl").read_text().splitlines()[-1])
    shutil.rmtree("run")
    Path("stopped").rename("run")
    for path in [*Path("tiles").glob("*/manifest.json"), Path("tile_results/.rretina-results")]:
        path.write_text(path.read_text().replace(os.getcwd(), "/moved"))  # As after a copy to another machine.
    for path in Path().rglob(".lock"):
        path.unlink()
    Path("command.json").write_text(json.dumps({"command": TRAIN, "resumed": resumed}, indent=1) + "\n")


if __name__ == "__main__":
    main()
