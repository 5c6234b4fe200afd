"""Predict, correct and fine-tune through each label format. benchmarks/labelling.py uses the tools' libraries."""

import json
import shutil
from pathlib import Path

import pytest

from rretina.cli import main
from rretina.datasets.load import read_dataset
from rretina.geometry.polygons import overlapping_pairs

RELEASED = Path(__file__).parents[1] / "released" / "v1"
MODEL = "model.stages=3 model.backbone_width=0.125 model.fpn_channels=16 model.head_channels=16"
FORMATS = ["dota-labels", "yolo", "coco", "labelme", "cvat", "label-studio"]


def rename_class(folder, old, new):
    """The edit that is the same in every format."""
    for path in folder.rglob("[!.]*"):
        if path.suffix in (".txt", ".json", ".xml", ".yaml"):
            path.write_text(path.read_text().replace(old, new))


@pytest.mark.slow
def test_predict_correct_and_fine_tune(tmp_path):
    images, model = shutil.copytree(RELEASED / "scenes/train/images", tmp_path / "images"), str(RELEASED / "run")
    truth = {scene.name: scene.objects for scene in read_dataset(RELEASED / "scenes", "train").scenes}
    for format in FORMATS:
        labels = tmp_path / "labels" / format
        assert main(["predict", model, str(images), "--out", str(labels), "--format", format]) == 0
        rename_class(labels, "ship", "ferry")
        dataset = read_dataset(labels)
        assert [scene.name for scene in dataset.scenes] == sorted(truth) and "ferry" in dataset.classes
        for scene in dataset.scenes:
            _, _, overlaps = overlapping_pairs(scene.objects.polygons, truth[scene.name].polygons)
            assert (overlaps > 0.5).sum() >= len(truth[scene.name]) / 2
        assert main(["check", str(labels)]) == 0
    # Training sees only what was read, so the last folder stands for all.
    training = ["--data", str(labels), "--init", model, "--out", str(tmp_path / "run"), "--steps", "1"]
    settings = ["--val-split", "none", "--set", "data.classes=none", *MODEL.split()]
    assert main(["train", "--cfg", "demo", *training, *settings]) == 0
    assert "ferry" in json.loads((tmp_path / "run/model/model.json").read_text())["config"]["data"]["classes"]
