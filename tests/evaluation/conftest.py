import pytest

from rretina.datasets.load import read_dataset
from rretina.evaluation.scoring import evaluate
from rretina.results.read import read_detections


def _corners(x, side=20):
    return f"{x} 10 {x + side} 10 {x + side} {10 + side} {x} {10 + side}"


@pytest.fixture
def write_case(tmp_path):
    """Write squares in a row: objects as {scene: [(class, flag, x[, side])]}, detections as
    {class: [(scene, score, x[, side])]}. Gives the two folders."""

    def write(objects, detections):
        found, labels = tmp_path / "found", tmp_path / "val" / "labelTxt"
        found.mkdir(exist_ok=True)
        labels.mkdir(parents=True, exist_ok=True)
        for scene, rows in objects.items():
            lines = (f"{_corners(*place)} {name} {flag}\n" for name, flag, *place in rows)
            (labels / f"{scene}.txt").write_text("".join(lines))
        for name, rows in detections.items():
            lines = (f"{scene} {score} {_corners(*place)}\n" for scene, score, *place in rows)
            (found / f"Task1_{name}.txt").write_text("".join(lines))
        return found, labels.parent

    return write


@pytest.fixture
def score_case(write_case):
    def score(objects, detections, **options):
        found, labels = write_case(objects, detections)
        return evaluate(read_detections(found), read_dataset(labels, need_images=False), **options)

    return score
