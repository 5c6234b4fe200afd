import json
from pathlib import Path

import numpy as np
import pytest

from rretina import UserError
from rretina.inference.runtimes.probiou import probiou_nms
from tests.inference.onnx_helpers import ONNX_RUNTIMES, assert_same_boxes, detector

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

CASE = Path(__file__).parent / "ultralytics_case"


@pytest.mark.parametrize("runtime", ONNX_RUNTIMES)
def test_a_tile_gives_ultralytics_own_detections(runtime):
    found = detector(CASE / "model.onnx", runtime).predict(CASE / "tile.png", score=0.25)
    assert found.class_names == ("plane", "storage tank") and 20 < len(found) < 200  # Of 256 anchors.
    assert_same_boxes(found, **json.loads((CASE / "detections.json").read_text()))


def brightness_model(path, shape, rows, dtype=np.float32, **entries):
    """A model with final rows [K,7], whose first score is the brightest value of its input's first channel."""
    helper, element = onnx.helper, onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    mask = np.zeros_like(rows, dtype)
    mask[0, 4] = 1
    constants = {"rows": np.array(rows, dtype), "mask": mask, "zero": np.array([0])}
    nodes = [
        helper.make_node("Gather", ["images", "zero"], ["first"], axis=1),
        helper.make_node("ReduceMax", ["first"], ["peak"], axes=[2, 3]),
        helper.make_node("Squeeze", ["peak", "last"], ["column"]),
        helper.make_node("Mul", ["column", "mask"], ["score"]),
        helper.make_node("Add", ["score", "rows"], ["output0"]),
    ]
    graph = helper.make_graph(
        nodes,
        "brightness",
        [helper.make_tensor_value_info("images", element, shape)],
        [helper.make_tensor_value_info("output0", element, [shape[0], *np.shape(rows)])],
        [onnx.numpy_helper.from_array(value, name) for name, value in (constants | {"last": np.array([3])}).items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, {"task": "obb", "imgsz": "[64, 64]", "names": "{0: 'a', 1: 'b'}"} | entries)
    onnx.save(model, path)
    return path


ROWS = [[20, 10, 16, 8, 0, 1, 0.5], [20, 11, 16, 8, 0.25, 1, 0.5], [0] * 7]


@pytest.mark.parametrize(
    ("shape", "dtype", "brightest"),
    [
        ([1, 3, 64, 64], np.float32, 255),
        ([4, 3, 64, 96], np.float16, 255),
        (["batch", 3, "height", "width"], np.float32, 255),
        ([1, 1, 64, 64], np.float32, 0.299 * 255 + 0.587 * 128),
    ],
)
def test_final_rows_are_kept_as_they_are_whatever_the_input(tmp_path, shape, dtype, brightest):
    orange = np.full((40, 50, 3), (255, 128, 0), np.uint8)
    model = detector(brightness_model(tmp_path / "m.onnx", shape, ROWS, dtype))
    for found in model.predict([orange] * 3, score=0):
        boxes = [[20, 10, 16, 8, 0.5], [20, 11, 16, 8, 0.5]]
        assert_same_boxes(found.candidates, boxes, [brightest / 255, 0.25], [1, 1], score_error=3e-3)
        assert len(found) == 1  # The two rows are nearly the same box, so they are one object.


def test_a_large_scene_is_tiled_and_merged(tmp_path):
    model = detector(brightness_model(tmp_path / "m.onnx", [1, 3, 64, 64], ROWS))
    found = model.predict(np.full((64, 160, 3), 255, np.uint8))
    assert sorted(found.boxes[:, 0].round()) == [20, 68, 116] and set(found.scores) == {1}


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"task": "detect"}, "Ultralytics 'detect' model"),
        ({"names": "__import__('pathlib').Path('ran').touch()"}, "'names' metadata is not a plain value"),
        ({"names": "[" * 5000}, "'names' metadata is not a plain value"),
        ({"names": "0" * 600_000}, "characters long"),
        ({"names": "{0: 'a', 2: 'b'}"}, "does not number the classes"),
        ({"names": "{0: 'a', 1: 'a'}"}, "distinct"),
        ({"names": "{}"}, "data.classes"),
        ({"names": "{0: 'a'}"}, "classes beyond the 1"),
        ({"imgsz": "[10000, 10000]"}, "over the limit"),
        ({"imgsz": "[-5, 64]"}, "tile_size"),
        ({"imgsz": "'big'"}, "not a height and a width"),
    ],
)
def test_bad_metadata_is_refused_by_name(tmp_path, monkeypatch, entries, message):
    monkeypatch.chdir(tmp_path)
    path = brightness_model(tmp_path / "m.onnx", ["b", 3, "h", "w"], ROWS, **entries)
    with pytest.raises(UserError, match=message):
        detector(path).predict(np.zeros((64, 64, 3), np.uint8))
    assert not (tmp_path / "ran").exists()


def test_outputs_that_do_not_fit_the_names_are_refused(tmp_path):
    with pytest.raises(UserError, match="outputs have the shapes"):
        detector(brightness_model(tmp_path / "m.onnx", [1, 3, 64, 64], np.ones((6, 21)))).predict(
            np.zeros((64, 64), "u1")
        )


def test_a_box_yields_to_a_better_one_even_if_that_yields_too():
    # Along its length, a box reaches ProbIoU 0.7 at a shift of 0.2507 lengths.
    boxes = np.array([[x, 0, 100, 10, 0] for x in (0, 25, 50, 75.2, 75.2)] + [[0, 0, 0, 0, 0]] * 2, np.float32)
    labels = np.array([0, 0, 0, 0, 1, 0, 0])
    assert probiou_nms(boxes, labels).tolist() == [True, False, False, True, True, True, True]
    assert probiou_nms(boxes[:0], labels[:0]).shape == (0,)
