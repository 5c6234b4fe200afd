import functools

import numpy as np
import pytest
import tensorflow as tf

from rretina import Config, TargetAssigner, UserError, geometry, load_config
from rretina.targets.rules import BACKGROUND, IGNORED_ANCHOR
from tests.geometry.oracle import random_boxes
from tests.targets.dense_reference import dense_matches

SIZE = 150
SMALL = {"data": {"classes": ("a", "b", "c")}, "train": {"crop_size": SIZE}}
ROTATED = {"scales": (1, 1.4), "ratios": (1, 3), "angles": (-90, -45, -15)}
CONFIGS = {
    "atss": Config(**SMALL),
    "max_iou": Config(**SMALL, anchors=ROTATED, assigner={"method": "max_iou"}),
    "atss, rotated": Config(**SMALL, anchors=ROTATED, assigner={"candidates": 5}),
    "max_iou, square": Config(**SMALL, assigner={"method": "max_iou", "positive_iou": 0.31, "negative_iou": 0.11}),
    "atss, corners": Config(**SMALL, anchors={"offset": 0}),
    "max_iou, corners": Config(**SMALL, anchors={"ratios": (1, 2, 0.5), "offset": 0}, assigner={"method": "max_iou"}),
    "task_aligned": Config(**SMALL, assigner={"method": "task_aligned"}),
    "task_aligned, rotated": Config(**SMALL, anchors=ROTATED, assigner={"method": "task_aligned", "candidates": 20}),
    "task_aligned, 800 px": Config(assigner={"method": "task_aligned"}),
    "res50_dota": load_config("res50_dota"),
    "ancestor": load_config("res50_dota_rotated_anchors"),
}
METHODS = "atss", "max_iou", "task_aligned"
GOOD = np.array([[40, 50, 45, 20, 0.4], [100, 90, 16, 8, -1]])
INVALID = np.array(
    [[40, 50, 0, 0, 0], [40, 50, 45, -20, 0], [np.nan] * 5, [40, 50, np.inf, 20, 0], [40, 50, 45, 20, np.nan]]
)
on_both_back_ends = pytest.mark.parametrize("backend", ["native", "portable"])


@functools.cache
def assigner_for(name, backend="native"):
    return TargetAssigner(CONFIGS[name], backend)


@pytest.fixture(params=[(name, backend) for name in METHODS for backend in ("native", "portable")], ids=str)
def assigner(request):
    return assigner_for(*request.param)


def assign(assigner, boxes, ignore=None):
    return assigner(boxes, np.zeros(len(boxes), int), ignore)


def matched_rows(targets):
    return np.unique(targets.matches[targets.matches >= 0]).tolist()


def awkward_tile(seed):
    """Objects of all sizes, a dense row, duplicates, exact ties and invalid boxes, some of them ignore regions."""
    random = np.random.default_rng(seed)
    anywhere = random_boxes(random, 14, SIZE + 60) - [30, 30, 0, 0, 0]
    anywhere[:, 2:4] = np.exp(random.uniform(0, 5.5, (14, 2)))
    row = [[60 + 2.5 * i, 70, 2, 9, 0] for i in range(8)]
    on_the_grid = np.pad(random.integers(1, 16, (4, 4)) * 8.0, ((0, 0), (0, 1)))
    extremes = [[70, 70, 3000, 2000, 1], [5000, 0, 9, 9, 0], [33.3, 90.1, 0.01, 0.01, 0], [80, 80, 400, 0.5, 0.7]]
    usual = random_boxes(random, 8, SIZE, (20, 60))
    boxes = random.permutation(np.concatenate([anywhere, row, on_the_grid, extremes, usual, usual[:2], INVALID[:2]]))
    return boxes, random.random(len(boxes)) < 0.15 * (seed % 2)


@pytest.mark.parametrize(
    "name", [*METHODS, "task_aligned, rotated", "atss, rotated", "max_iou, square", "atss, corners", "max_iou, corners"]
)
@pytest.mark.parametrize(("backend", "tiles"), [("native", 24), ("portable", 4)])
def test_matches_equal_the_dense_reference(name, backend, tiles):
    assigner = assigner_for(name, backend)
    for seed in range(tiles):
        boxes, ignore = awkward_tile(seed)
        targets = assign(assigner, boxes, ignore)
        np.testing.assert_array_equal(targets.matches, dense_matches(CONFIGS[name], assigner.anchors, boxes, ignore))
        valid_objects = ((boxes[:, 2:4] > 0).all(axis=1) & ~ignore).sum()
        assert (targets.invalid, targets.unmatched) == (2, valid_objects - len(matched_rows(targets)))


@on_both_back_ends
def test_matches_equal_the_dense_reference_at_1681218_anchors(backend):
    assigner = assigner_for("ancestor", backend)
    boxes = np.array([[401, 300, 16, 8, 0.3], [403, 301, 16, 8, 0.3], [200, 600, 90, 30, -1], [790, 30, 70, 60, 0.2]])
    ignore = np.array([False, False, False, True])
    expected = dense_matches(CONFIGS["ancestor"], assigner.anchors, boxes, ignore)
    np.testing.assert_array_equal(assign(assigner, boxes, ignore).matches, expected)


@on_both_back_ends
def test_regression_empty_ground_truth_at_1681218_anchors(backend):
    for boxes, labels in (([], []), (np.zeros((7, 5)), [-1] * 7)):
        matches, invalid, unmatched = assigner_for("ancestor", backend)(boxes, labels)
        assert matches.shape == (1_681_218,) and matches.dtype == np.int32
        assert (matches == BACKGROUND).all() and (invalid, unmatched) == (0, 0)


@on_both_back_ends
def test_regression_degenerate_overlaps_at_1681218_anchors(backend):
    assigner = assigner_for("ancestor", backend)
    clean, mixed = assign(assigner, GOOD), assign(assigner, np.concatenate([INVALID, GOOD]))
    assert matched_rows(clean) == [0, 1] and mixed.invalid == len(INVALID)
    np.testing.assert_array_equal(mixed.matches, np.where(clean.matches < 0, clean.matches, clean.matches + 5))


@on_both_back_ends
def test_regression_near_identical_boxes_overrun_no_buffer_at_1681218_anchors(backend):
    assigner = assigner_for("ancestor", backend)
    chosen = np.linspace(0, 1_681_217, 9).astype(int)
    chosen[7] = 1_488_817  # The row in the ancestor's IndexError.
    twins = assigner.anchors[chosen] + np.random.default_rng(0).normal(0, 1e-7, (9, 5))
    matches = assign(assigner, twins).matches
    assert matches[chosen].tolist() == list(range(9))
    assert (matches.min(), matches.max()) == (IGNORED_ANCHOR, 8)


def test_of_many_tied_anchors_the_nearest_wins():
    assigner = assigner_for("ancestor")
    (anchor,) = assigner.anchors[assign(assigner, [[401, 299, 16, 8, 0.3]]).matches == 0]
    assert anchor[:2].tolist() == [404, 300]


def test_duplicates_and_dense_rows_each_get_an_anchor(assigner):
    boxes = [GOOD[0]] * 5 + [[70 + 2 * i, 100, 2, 2, 0] for i in range(20)] + [[75, 75, 900, 700, 0.5]]
    targets = assign(assigner, boxes)
    assert matched_rows(targets) == list(range(26)) and targets.unmatched == 0


def test_an_object_beyond_every_anchor_is_counted(assigner):
    targets = assign(assigner, [[-1e4, 0, 10, 10, 0], [1e300, 1e300, 10, 10, 0], GOOD[0]])
    assert matched_rows(targets) == [2] and targets.unmatched == 2


@pytest.mark.parametrize("name", ["res50_dota", "ancestor", "task_aligned, 800 px"])
def test_no_cap_drops_any_of_5000_objects(name):
    targets = assign(assigner_for(name), random_boxes(np.random.default_rng(0), 5000, 800, (2, 30)))
    assert matched_rows(targets) == list(range(5000))


def test_anchors_on_an_ignore_region_are_neither_positive_nor_background(assigner):
    for region in ([148, 20, 60, 30, 1.2], [1, 141, 3, 2, 0]):
        as_object = assign(assigner, [*GOOD, region]).matches
        by_mask = assign(assigner, [*GOOD, region], [False, False, True])
        overlap = geometry.iou([region], assigner.anchors)[0]
        assert (as_object == 2).any() and (by_mask.matches[as_object == 2] == IGNORED_ANCHOR).all()
        np.testing.assert_array_equal(by_mask.matches[overlap == 0], assign(assigner, GOOD).matches[overlap == 0])
        np.testing.assert_array_equal(assign(assigner, GOOD, [region]).matches, by_mask.matches)
        assert matched_rows(by_mask) == [0, 1] and by_mask.unmatched == 0


@pytest.mark.parametrize("label", [3, -1, 2**31 - 1])
def test_a_class_index_out_of_range_is_named(assigner, label):
    message = f"Class index {label} of box 1 is out of range: it must be 0 to 2"
    with pytest.raises(UserError, match=message):
        assigner(GOOD, [0, label])
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        assigner.in_graph(GOOD, [0, label], [False, False])


@pytest.mark.parametrize(
    ("labels", "ignore", "message"),
    [([0], None, "labels"), ([0, 0.5], None, "0.5"), ([0, 0], [True], "mask"), ([0, 0], [[1, 2, 3]], "regions")],
)
def test_bad_arguments_are_named(labels, ignore, message):
    with pytest.raises(UserError, match=message):
        assigner_for("atss")(GOOD, labels, ignore)


def test_tf_data_gets_the_same_targets_with_no_python_callback(assigner):
    boxes, ignore = awkward_tile(1)
    tile = np.float32(boxes), np.zeros(len(boxes), np.int32), ignore

    def first_rows(count):
        return assigner.in_graph(*(tf.constant(values)[:count] for values in tile))

    counts = [len(boxes), 0, 3]
    dataset = tf.data.Dataset.from_tensor_slices(counts).map(first_rows, num_parallel_calls=2)
    assert dataset.element_spec.matches.shape == [len(assigner.anchors)]
    for count, targets in zip(counts, dataset.as_numpy_iterator(), strict=True):
        np.testing.assert_equal(tuple(targets), tuple(assigner(*(values[:count] for values in tile))))

    graph = tf.function(first_rows).get_concrete_function(tf.TensorSpec([], tf.int32)).graph.as_graph_def()
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    assert not any("PyFunc" in node.op for node in nodes)
    assert any(node.op == "RretinaAssign" for node in nodes) == (assigner._backend == "native")


def test_the_native_op_places_anchors_by_their_offset():
    assigner, (boxes, ignore) = assigner_for("atss, corners"), awkward_tile(1)
    found = assigner.in_graph(boxes, np.zeros(len(boxes), np.int32), ignore).matches
    np.testing.assert_array_equal(found, dense_matches(CONFIGS["atss, corners"], assigner.anchors, boxes, ignore))
    assert assigner.anchors[:2, :2].tolist() == [[0, 0], [8, 0]]
