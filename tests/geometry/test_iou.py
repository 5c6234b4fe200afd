import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from rretina import UserError, geometry
from tests.geometry import oracle

CASES = json.loads(Path(__file__).with_name("iou_pairs.json").read_text())
HARD_PAIRS = oracle.hard_pairs(seed=0)
GOOD = [10, 10, 8, 4, 0.3]


@pytest.mark.parametrize("case", CASES, ids=[case["what"] for case in CASES])
def test_pairs_from_public_bug_reports(backend, case):
    overlap = geometry.iou([case["a"]], [case["b"]], backend)[0, 0]
    assert overlap == pytest.approx(case["iou"], abs=1e-12 if case["iou"] else 0)


@pytest.mark.parametrize("kind", HARD_PAIRS)
def test_hard_pairs_match_shapely_and_are_symmetric(backend, kind):
    a, b = HARD_PAIRS[kind]
    matrix = geometry.iou(a, b, backend)
    assert ((matrix >= 0) & (matrix <= 1)).all()
    np.testing.assert_allclose(matrix.diagonal(), oracle.paired_iou(a, b), rtol=0, atol=1e-7)
    np.testing.assert_allclose(matrix, geometry.iou(b, a, backend).T, rtol=0, atol=0 if backend == "native" else 1e-12)


def test_a_whole_matrix_matches_shapely_and_disjoint_boxes_give_exactly_zero(backend):
    random = np.random.default_rng(1)
    a, b = oracle.random_boxes(random, 30, 200), oracle.random_boxes(random, 600, 200)
    expected = oracle.paired_iou(np.repeat(a, 600, axis=0), np.tile(b, (30, 1))).reshape(30, 600)
    found = geometry.iou(a, b, backend)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-12)
    assert (expected == 0).any() and (found[expected == 0] == 0).all()


def test_a_call_large_enough_for_threads_equals_its_rows():
    boxes = oracle.random_boxes(np.random.default_rng(2), 900, 300)
    rows = [geometry.iou(box[None], boxes, "native") for box in boxes]
    np.testing.assert_array_equal(geometry.iou(boxes, boxes, "native"), np.concatenate(rows))


def test_invalid_boxes_overlap_nothing(backend):
    faults = [(i, value) for i in range(5) for value in (np.nan, np.inf, -np.inf)] + [(2, 0), (3, 0), (2, -8), (3, -4)]
    boxes = np.array([GOOD] + [[*GOOD[:i], value, *GOOD[i + 1 :]] for i, value in faults] + [[10, 10, -8, -4, 0.3]])
    overlaps = geometry.iou(boxes, boxes, backend).ravel()
    assert overlaps[0] == pytest.approx(1)
    assert (overlaps[1:] == 0).all()


@pytest.mark.parametrize("scale", [1e-140, 1e100, 1e300])
def test_the_unit_of_length_does_not_matter(backend, scale):
    a, b = (boxes[:20] for boxes in HARD_PAIRS["ordinary"])
    units = np.array([scale] * 4 + [1])
    np.testing.assert_allclose(geometry.iou(a * units, b * units, backend), geometry.iou(a, b, backend), atol=1e-12)


@pytest.mark.parametrize("name", ["native", "portable"])
@given(boxes=arrays(np.float64, (6, 5), elements=st.floats()))
def test_any_floats_give_a_share(name, boxes):
    overlaps = geometry.iou(boxes, boxes, name)
    assert ((overlaps >= 0) & (overlaps <= 1)).all()


def test_any_layout_and_type_of_array_is_read(backend):
    boxes = np.array([[4, 4, 4, 2, 0], [0] * 5, [5, 4, 4, 2, 0]])
    for form in (boxes[::2], np.asfortranarray(boxes[::2], np.float32), boxes[::2].astype(">f8"), boxes[::2].tolist()):
        np.testing.assert_allclose(geometry.iou(form, form, backend), [[1, 0.6], [0.6, 1]])
    assert geometry.iou([], boxes, backend).shape == (0, 3)
    assert geometry.iou(boxes, np.zeros((0, 5)), backend).shape == (3, 0)


@pytest.mark.parametrize("wrong", [GOOD, [GOOD[:4]], [[GOOD]], 3, [GOOD, [1]], "boxes", None])
def test_a_wrong_shape_is_refused(wrong):
    with pytest.raises(UserError, match=r"b must .*shape \[N, 5\]"):
        geometry.iou([GOOD], wrong)


def test_an_unknown_back_end_is_refused():
    with pytest.raises(UserError, match="'cuda'"):
        geometry.iou([GOOD], [GOOD], "cuda")
