from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import shapely
import tensorflow as tf

from rretina import Config, TargetAssigner
from rretina.geometry import boxes_to_polygons
from rretina.images.georeference import SquareGrid
from rretina.structures import Objects
from rretina.tiles.labels import Tile
from rretina.training.data.augment import Choice, recolour, sample_views, warp_pixels
from rretina.training.data.pipeline import load_samples, make_sample
from rretina.training.data.sampling import Sampler

CONFIG = Config(data={"classes": "a,b", "tile_size": 128, "tile_overlap": 0})
STILL = CONFIG.updated({"augment.flip": False, "augment.rotate": 0, "augment.scale": (1, 1), "augment.colour": 0})
BLACK = np.zeros((128, 128, 3), np.uint8)


def tile(boxes, flags=0, best_view=True, labels=0, name="tile", path=None):
    polygons = boxes_to_polygons(np.reshape(boxes, (-1, 5)).astype(float))
    labels, flags, best_view = (np.broadcast_to(values, len(polygons)) for values in (labels, flags, best_view))
    return Tile(name, path, "scene", 1.0, 0, 0, 128, 128, Objects(polygons, labels, flags), best_view)


def augment(image, source, focus, config, random):
    views = sample_views([Choice(source, focus, random)], config)
    out = np.empty((1, config.input_size, config.input_size, image.shape[2]), np.uint8)
    warp_pixels(image, views.warps[0], config.input.pad_value, out[0])
    if views.colours is not None:
        recolour(out, views.colours)
    return SimpleNamespace(image=out[0], **views._asdict())


def test_sample_views_makes_pixels_square():
    source = replace(tile([64, 64, 20, 40, 0]), grid=SquareGrid(2.0, 0.0, 0.5))
    boxes = augment(BLACK, source, 0, STILL, np.random.default_rng(0)).boxes
    np.testing.assert_allclose(boxes[:, 2:], [[40, 20, 0]], atol=1e-4)


def test_without_augmentation_a_sample_is_its_tile():
    image = np.random.default_rng(0).integers(0, 256, (128, 128, 3), np.uint8)
    sample = augment(image, tile([60, 70, 30, 10, 0.5]), None, STILL, np.random.default_rng(0))
    np.testing.assert_array_equal(sample.image, image)
    np.testing.assert_allclose(sample.boxes, [[60, 70, 30, 10, 0.5]], atol=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_boxes_stay_on_their_pixels_to_a_tenth_of_a_pixel(seed):
    image = BLACK.copy()
    image[50:60, 40:70] = 255
    config = CONFIG.updated({"augment.rotate": 0.7, "augment.colour": 0, "train.crop_size": 96})
    sample = augment(image, tile([55, 55, 30, 10, 0]), 0, config, np.random.default_rng(seed))
    (box,) = sample.boxes
    grey = sample.image[..., 0] * (sample.image[..., 0] == sample.image[..., 2])  # The padding is not grey.
    near = np.hypot(*(np.indices(grey.shape)[::-1] - box[:2, None, None])) < 24
    moments = cv2.moments((grey * near).astype(float))
    np.testing.assert_allclose(np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5, box[:2], atol=0.1)
    assert moments["m00"] / 255 == pytest.approx(box[2] * box[3], rel=0.03)
    angle = np.arctan2(2 * moments["mu11"], moments["mu20"] - moments["mu02"]) / 2
    assert abs(np.sin(angle - box[4])) < 0.02


def test_flips_reach_all_eight_orientations_and_colour_varies():
    config = STILL.updated({"augment.flip": True, "augment.colour": 0.2})
    samples = [
        augment(BLACK + 100, tile([40, 20, 30, 10, 0]), None, config, np.random.default_rng(seed)) for seed in range(60)
    ]
    assert len({tuple(sample.boxes[0, :2]) for sample in samples}) == 8
    assert 5 < np.std([sample.image.mean() for sample in samples]) < 20


def test_slivers_and_flags_decide_what_is_ignored():
    boxes = [[64, 64, 20, 10, 0]] * 3 + [[0, 30, 20, 10, 0]] * 2 + [[900, 0, 20, 10, 0]]
    source = tile(boxes, flags=[0, 1, 2, 0, 0, 0], best_view=[True, True, False, False, True, False])
    for difficult in True, False:
        config = STILL.updated({"data.train_difficult": difficult})
        ignore = augment(BLACK, source, None, config, np.random.default_rng(0)).ignore
        assert ignore.tolist() == [False, not difficult, True, True, False]


def test_visibility_is_judged_after_augmentation():
    config, seen = CONFIG.updated({"train.crop_size": 64, "augment.rotate": 1}), set()
    source = tile([[x, y, 20, 10, 0.3] for x in (25, 64, 100) for y in (25, 64, 100)])
    for seed in range(20):
        sample = augment(BLACK, source, None, config, np.random.default_rng(seed))
        shapes = shapely.polygons(boxes_to_polygons(sample.boxes))
        shown = shapely.area(shapely.clip_by_rect(shapes, 0, 0, 64, 64)) / shapely.area(shapes)
        np.testing.assert_array_equal(sample.ignore, shown < 0.7)
        seen |= set(sample.ignore.tolist())
    assert seen == {True, False}


def test_an_object_longer_than_the_view_still_trains():
    config = STILL.updated({"train.crop_size": 64})
    assert augment(BLACK, tile([64, 64, 400, 12, 0]), 0, config, np.random.default_rng(0)).ignore.tolist() == [False]


@pytest.mark.parametrize("seed", range(10))
def test_a_box_faces_its_front_after_any_flip_and_turn(seed):
    image = BLACK.copy()
    image[59:61, 50:60, 2] = 255  # On the box's first edge, which is a long one.
    config = CONFIG.updated({"augment.colour": 0, "model.pad_value": (0, 0, 0), "data.heading_classes": "b"})
    source = tile([[55, 65, 30, 10, 0]] * 2, labels=[0, 1])
    sample = augment(image, source, 0, config, np.random.default_rng(seed))
    (plain, box), moments = sample.boxes, cv2.moments(sample.image[..., 2].astype(float))
    mark = np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5
    np.testing.assert_allclose(box[:2] + box[2] / 2 * np.array([np.cos(box[4]), np.sin(box[4])]), mark, atol=0.2)
    assert plain[2] == box[3] > box[2] == plain[3]


def test_a_crop_can_keep_its_object_whole_as_far_as_the_zoom_allows():
    config = CONFIG.updated({"train.crop_size": 64, "augment.scale": (0.5, 2), "augment.whole_objects": True})
    for seed in range(40):
        (box,) = augment(BLACK, tile([70, 60, 100, 12, 0.3]), 0, config, np.random.default_rng(seed)).boxes
        corners = boxes_to_polygons([box])
        assert corners.min() > 1 and corners.max() < 63 and box[2] >= 50
        (box,) = augment(BLACK, tile([64, 64, 400, 12, 0]), 0, config, np.random.default_rng(seed)).boxes
        assert box[2] == pytest.approx(200)


@pytest.mark.parametrize("bands", [2, 4, 5, 9])
def test_every_band_is_warped_padded_and_recoloured(bands):
    config = CONFIG.updated(
        {"data.bands": tuple(range(1, bands + 1)), "augment.rotate": 1, "augment.scale": (0.7, 0.7)}
    )
    image = np.random.default_rng(0).integers(60, 180, (128, 128, bands), np.uint8)
    plain, source = config.updated({"augment.colour": 0}), tile([64, 64, 20, 10, 0])
    sample = augment(image, source, None, plain, np.random.default_rng(1))
    for band, pad in enumerate(([124, 116, 104] * 3)[:bands]):
        expected = cv2.warpAffine(image[..., band].copy(), sample.warps[0], (128, 128), borderValue=pad)
        np.testing.assert_allclose(sample.image[..., band], expected, atol=3)  # Two channels are warped more coarsely.
    coloured = augment(image, source, None, config, np.random.default_rng(1))
    matrix = coloured.colours[0]
    expected = sample.image @ matrix[:, :-1].T + matrix[:, -1] * sample.image.mean()
    np.testing.assert_allclose(coloured.image, expected, atol=1)
    assert np.abs(coloured.image - sample.image.astype(int)).mean() > 2


def test_an_epoch_shows_each_full_tile_once_and_a_fresh_share_of_the_empty():
    tiles = [tile([[64, 64, 20, 10, 0]] * (n < 6), name=f"{'full' if n < 6 else 'empty'}{n}") for n in range(26)]
    sampler = Sampler(tiles, CONFIG.updated({"data.empty_share": 0.2, "train.batch_size": 10}))
    first, second = sampler.get_tile_names(0), sampler.get_tile_names(1)
    assert sampler.epoch_size == 10 and set(first) != set(second)
    assert all(len(set(names)) == 10 and sum("full" in name for name in names) == 6 for names in (first, second))


@pytest.mark.parametrize(("balance", "share"), [(0, 0.1), (1, 0.5)])
def test_object_crops_can_favour_rare_classes(balance, share):
    tiles = [tile([[64, 64, 20, 10, 0]] * 9, name="common"), tile([64, 64, 20, 10, 0], labels=1, name="rare")]
    config = CONFIG.updated({"augment.object_crops": 1, "augment.class_balance": balance, "train.batch_size": 1000})
    assert Counter(Sampler(tiles, config).get_tile_names(0))["rare"] / 1000 == pytest.approx(share, abs=0.05)


def test_an_unreadable_tile_is_reported_once_and_weighs_nothing(tmp_path, caplog):
    good = tile([64, 64, 30, 20, 0], path=tmp_path / "good.png")
    cv2.imwrite(str(good.path), BLACK)
    (tmp_path / "cut.png").write_bytes(good.path.read_bytes()[:-30])
    sampler = Sampler(
        [good, replace(good, name="cut", path=tmp_path / "cut.png")], STILL.updated({"train.batch_size": 20})
    )
    examples = load_samples(tf.data.Dataset.range(20), sampler, TargetAssigner(STILL), threads=1)
    for name, (_, targets, _) in zip(sampler.get_tile_names(0), examples, strict=True):
        assert targets.counted.numpy().any() == (targets.labels.numpy() >= 0).any() == (name != "cut")
    assert caplog.text.count("without tile cut") == 1


def test_a_sample_does_not_depend_on_those_that_are_read_with_it(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), np.random.default_rng(0).integers(0, 256, BLACK.shape, np.uint8))
    tiles = [tile([[20 + 25 * n, 64, 20, 10, 0] for n in range(count)], path=tmp_path / "a.png") for count in range(4)]
    sampler, assigner = Sampler(tiles, CONFIG), TargetAssigner(CONFIG)
    together = load_samples(tf.data.Dataset.range(11), sampler, assigner, threads=2)
    for index, found in zip(range(11), together, strict=True):
        images, _, _, *objects = sampler.samples([index])
        expected = make_sample(assigner, *map(tf.constant, (images[0], *objects)))
        tf.nest.map_structure(np.testing.assert_array_equal, found, expected)
