import os
import signal
import time
from pathlib import Path

import pytest

import rretina
from rretina import UserError
from rretina.training.interrupts import run_until_interrupted

RELEASED = Path(__file__).parents[1] / "released/v1"
SCENES = RELEASED / "scenes"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rretina.train("demo", data="absent", out="run"), "No data in absent"),
        (lambda: rretina.train("demo", steps=0), "steps must be"),
        (lambda: rretina.train("demo", settings={"train.sed": 1}), "train.seed"),
        (lambda: rretina.evaluate({"s4": []}, SCENES), "'s4' has a list"),
        (lambda: rretina.evaluate(RELEASED / "results", SCENES, ap="coco"), "'voc07' or 'area'"),
        (lambda: rretina.evaluate(RELEASED / "results", SCENES, settings={"train.seed": 1}), "no effect here"),
        (lambda: rretina.check("absent"), "absent does not exist"),
        (lambda: rretina.convert(SCENES, "out", to="voc07"), "voc07"),
        (lambda: rretina.crop(SCENES, "out", format="gif"), "'png' or 'jpeg'"),
        (lambda: rretina.merge(RELEASED / "tile_results", iou=30), "between 0 and 1"),
        (lambda: rretina.export("absent", "out"), "absent"),
    ],
)
def test_a_mistake_is_raised_and_nothing_is_printed_or_written(call, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=message):
        call()
    assert capsys.readouterr().out == "" and not list(tmp_path.iterdir())


def test_merged_detections_are_scored_without_a_file():
    scores = rretina.evaluate(rretina.merge(RELEASED / "tile_results"), SCENES, split="val", classes=["plane"])
    assert scores.map50 == scores.classes["plane"]["ap50"] == scores.to_json()["map50"] == 1


def test_an_interrupt_lets_the_step_end():
    def steps(interrupted):
        os.kill(os.getpid(), signal.SIGINT)
        deadline = time.monotonic() + 30
        while not interrupted() and time.monotonic() < deadline:
            time.sleep(0.01)
        return interrupted()

    assert run_until_interrupted(steps)
