from pathlib import Path

import numpy as np
import pytest

from rretina import Detector
from rretina.geometry import iou

RELEASED = Path(__file__).parents[1] / "released" / "v1"
SCENES = sorted((RELEASED / "scenes/val/images").iterdir())
ONNX_RUNTIMES = ["onnxruntime", "openvino"]


def detector(model, runtime=None, **options):
    if runtime in ONNX_RUNTIMES:
        pytest.importorskip(runtime)
    return Detector.load(model, runtime=runtime, **options)


def assert_same_boxes(found, boxes, scores, labels, min_iou=0.999, score_error=1e-4):
    """Nearly equal scores may swap places, so each box is matched by overlap."""
    assert len(found) == len(scores) > 0
    for box, score, label in zip(boxes, scores, labels, strict=True):
        overlaps = iou([box], found.boxes)[0] * (found.labels == label)
        assert overlaps.max() > min_iou
        assert abs(found.scores[np.argmax(overlaps)] - score) < score_error


def assert_same_detections(found, expected):
    found, expected = found.candidates, expected.candidates
    assert found.class_names == expected.class_names
    assert_same_boxes(found, expected.boxes, expected.scores, expected.labels)
