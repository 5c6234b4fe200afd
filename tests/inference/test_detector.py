"""A stand-in network that measures green squares exactly shows where tiles, scales and flips put each box."""

import threading
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import shapely
import tensorflow as tf

from rretina import Config, Detector, UserError
from rretina.images.io import open_scene, write_image
from rretina.images.reader import ArrayReader
from rretina.inference.runtimes.protocol import Candidates
from rretina.inference.runtimes.tensorflow import TensorFlowRuntime
from rretina.inference.scenes import SceneJob
from rretina.model.network import HeadOutputs, build_network

TILE, SIDE = 128, 12
CONFIG = Config(
    data={"classes": ("nothing", "square"), "tile_size": TILE, "tile_overlap": 32},
    model={"backbone": "resnet18", "backbone_width": 0.1, "stages": 3, "min_level": 3, "max_level": 3, "head_depth": 0},
    predict={"batch_size": 4},
)


class SquareFinder:
    """Fires at the cell nearest to each green patch. A smaller patch scores higher, so a cut one beats a whole one."""

    def __init__(self, largest_batch=100):
        self.shapes, self.traces, self.largest_batch = [], 0, largest_batch

    def _note(self, shape):
        if shape[0] > self.largest_batch:
            raise MemoryError  # TensorFlow turns this into its own out-of-memory error.
        self.shapes.append(tuple(shape[:3]))

    def __call__(self, tiles, precision):
        self.traces += 1
        tf.numpy_function(self._note, [tf.shape(tiles)], [])
        pixels = tf.cast(tiles, tf.float32) / 255
        green = tf.nn.relu(pixels[..., 1:2] - pixels[..., :1])
        x, y = np.meshgrid(np.arange(24) - 11.5, np.arange(24) - 11.5)
        kernels = np.stack([np.ones_like(x), x, y], axis=-1)[:, :, None].astype(np.float32)
        moments = tf.reshape(tf.nn.conv2d(green, kernels, 8, "SAME"), [tf.shape(tiles)[0], -1, 3])
        mass = moments[..., :1] + 1e-6
        offset = moments[..., 1:] / mass
        fires = (mass > 8) & (tf.reduce_max(tf.abs(offset), -1, keepdims=True) < 4.01)
        logits = tf.concat([mass * 0 - 20, tf.where(fires, 3 - mass / 200, -20.0)], -1)
        deltas = tf.concat([offset / 8, tf.math.log(tf.sqrt(mass) / 32), tf.tile(mass * 0, [1, 1, 4])], -1)
        return HeadOutputs(logits, deltas, None)


def detector_of(network, config):
    real = build_network(config)
    network.parameters, network.get_priors = real.parameters, real.get_priors
    network.decode_predictions = real.decode_predictions
    return Detector(TensorFlowRuntime(network, config))


@pytest.fixture(scope="module")
def detector():
    return detector_of(SquareFinder(), CONFIG)


def scene_with(centres, width, height):
    scene = np.zeros((height, width, 3), np.uint8)
    for x, y in centres:
        scene[y - SIDE // 2 : y + SIDE // 2, x - SIDE // 2 : x + SIDE // 2, 1] = 255
    return scene


def assert_squares_at(found, centres, tolerance=0.01):
    assert len(found) == len(centres)
    for centre in centres:
        assert np.abs(found.boxes[:, :4] - (*centre, SIDE, SIDE)).max(axis=1).min() < tolerance


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize(("scales", "tolerance"), [(None, 0.01), ([0.5], 0.05), ([0.7, 1, 1.25], 0.5)])
def test_each_object_is_found_once_and_whole_across_seams(detector, scales, tolerance, flip):
    centres = [(x, y) for x in (20, 96, 128 + 32, 225, 300) for y in (30, 127, 194)]
    found = detector.predict(scene_with(centres, 331, 245), scales=scales, flip=flip)
    assert_squares_at(found, centres, tolerance)
    assert [found.class_names[label] for label in found.labels] == ["square"] * len(centres)
    assert found.polygons.dtype == np.float64 and (np.diff(found.scores) <= 0).all()
    assert shapely.is_ccw(shapely.linearrings(found.polygons)).all()


@pytest.mark.parametrize(("width", "height"), [(30, 21), (500, 21), (30, 300), (TILE, TILE), (TILE + 1, TILE)])
def test_scenes_smaller_than_a_tile_in_either_direction(detector, width, height):
    centre = width - 8, height - 9
    assert_squares_at(detector.predict(scene_with([centre], width, height), flip=True), [centre])


def test_one_pixel_gives_empty_arrays_of_the_usual_shapes(detector):
    found = detector.predict(np.zeros((1, 1, 3), np.uint8), scales=[0.3, 1])
    assert (found.boxes.shape, found.polygons.shape, found.scores.shape) == ((0, 5), (0, 4, 2), (0,))
    assert found.class_names == CONFIG.data.classes


def test_the_default_scales_are_the_models():
    network = SquareFinder()
    found = detector_of(network, CONFIG.updated({"data.scales": 0.5})).predict(scene_with([(200, 60)], 256, 256))
    assert_squares_at(found, [(200, 60)], 0.05)
    assert network.shapes == [(1, TILE, TILE)]


def test_a_coarse_pass_adds_only_long_objects_and_skips_small_scenes():
    class WideView:
        """Sees a long box and a short one in a tile that holds both of the scene's marks."""

        config, batch_size, fixed_size, own_nms = CONFIG.updated({"predict.coarse_scales": 0.25}), 1, False, False

        def __call__(self, tiles, min_score):
            found = Candidates(np.array([[30.0, 30, 50, 8, 0], [30, 50, 20, 8, 0]]), np.ones(2), np.ones(2, int))
            return [found.take(np.full(2, (tiles == 200).any() and (tiles == 250).any()))]

    detector, scene = Detector(WideView()), np.zeros((512, 512, 3), np.uint8)
    scene[:8, :8], scene[400:408, 400:408] = 200, 250
    np.testing.assert_allclose(detector.predict(scene).boxes, [[120, 120, 200, 32, 0]])
    assert len(detector.predict(scene, scales=[1, 0.25])) == 2
    assert not len(detector.predict(scene[:480, :480]))


def test_batches_span_scenes_and_hold_no_filler_with_one_trace():
    network = SquareFinder()
    sizes = [(TILE, TILE)] * 6 + [(40, 60), (64, 50), (20, 20)]
    scenes = [scene_with([(8 + n, 10)], *size) for n, size in enumerate(sizes[:-1])] + [scene_with([], 20, 20)]
    found = detector_of(network, CONFIG).predict(scenes)
    assert network.shapes == [(4, TILE, TILE), (2, TILE, TILE), (2, 64, 64), (1, 32, 32)] and network.traces == 1
    for n in range(8):
        assert_squares_at(found[n], [(8 + n, 10)])
    assert len(found) == 9 and len(found[8]) == 0


def test_a_batch_that_does_not_fit_in_memory_is_split():
    centres = [(x, 50) for x in range(20, 600, 70)]
    assert_squares_at(detector_of(SquareFinder(largest_batch=1), CONFIG).predict(scene_with(centres, 600, 99)), centres)
    with pytest.raises(UserError, match="no memory left"):
        detector_of(SquareFinder(largest_batch=0), CONFIG).predict(scene_with([], 50, 50))


def test_score_and_the_limit_on_candidates_keep_the_best(detector):
    scene = scene_with([(20, 20), (84, 84)], TILE, TILE)
    scene[14:26, 14:26, 1] = 128  # Fainter, so it scores higher.
    best, second = detector.predict(scene).scores
    assert detector.predict(scene, score=(best + second) / 2).scores.tolist() == [best]
    assert len(detector.predict(scene, score=1)) == 0
    assert detector_of(SquareFinder(), CONFIG.updated({"predict.candidates": 1})).predict(scene).scores.tolist() == [
        best
    ]


def test_boxes_in_the_padding_are_dropped(detector):
    found = detector.predict(np.zeros((10, 100, 3), np.uint8), score=0)
    assert len(found) and found.boxes[:, 1].max() <= 10


def test_files_folders_and_lists(detector, tmp_path):
    for name, x in ("b.png", 20), ("a.v2.bmp", 60):
        write_image(tmp_path / name, scene_with([(x, 30)], 90, 70))
    assert_squares_at(detector.predict(str(tmp_path / "b.png")), [(20, 30)])
    by_name = detector.predict(tmp_path)
    assert list(by_name) == ["a.v2", "b"]
    assert_squares_at(by_name["a.v2"], [(60, 30)])
    assert [len(found) for found in detector.predict([tmp_path / "b.png", scene_with([], 9, 9)])] == [1, 0]
    assert detector.predict([]) == []
    assert_squares_at(detector.predict(tf.constant(scene_with([(20, 30)], 90, 70))), [(20, 30)])

    write_image(tmp_path / "b.jpg", scene_with([], 9, 9))
    with pytest.raises(UserError, match="both be the scene 'b'"):
        detector.predict(tmp_path)


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        ("absent.png", {}, "absent.png"),
        (None, {}, "numeric array"),
        (np.zeros((5, 5, 3), np.uint8).tolist(), {}, "several images"),
        (np.zeros((0, 5, 3), np.uint8), {}, "numeric array"),
        (np.zeros((5, 5, 3), np.uint8), {"score": 30}, "between 0 and 1"),
        (np.zeros((5, 5, 3), np.uint8), {"score": float("nan")}, "between 0 and 1"),
        (np.zeros((5, 5, 3), np.uint8), {"scales": []}, "Scales"),
        (np.zeros((5, 5, 3), np.uint8), {"scales": [1024]}, "Scales"),
    ],
)
def test_mistakes_are_named(detector, image, options, message):
    with pytest.raises(UserError, match=message):
        detector.predict(image, **options)


def test_a_scene_that_fails_half_way_leaves_nothing_in_the_next(detector):
    def failing():
        scene = open_scene(scene_with([(20, 20)], 400, 100))
        scene.is_empty = lambda left, *_: left > 100 and open("absent")  # noqa: SIM115
        return scene

    good = partial(open_scene, scene_with([(70, 70)], 100, 100))
    first, second = detector.run_jobs([SceneJob(failing, [1]), SceneJob(good, [1])])
    assert isinstance(first, FileNotFoundError)
    assert_squares_at(second, [(70, 70)])


def test_reading_runs_a_bounded_way_ahead_and_stops_with_its_consumer(detector):
    readers = []

    def opener():
        readers.append(threading.current_thread())
        return open_scene(scene_with([], 20, 20))

    results = detector.run_jobs(SceneJob(opener, [1]) for _ in range(10_000))
    next(results)
    results.close()
    assert 0 < len(readers) < 100 and not any(reader.is_alive() for reader in readers)


def test_empty_tiles_of_a_geotiff_are_skipped(tmp_path):
    rasterio = pytest.importorskip("rasterio")
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(1, 0, 500_000, 0, -1, 0), "nodata": 0}
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 1000, 1000, 3, dtype="uint8", **place) as raster:
        raster.write(scene_with([(640, 448)], 1000, 1000).transpose(2, 0, 1))
    network = SquareFinder()
    assert_squares_at(detector_of(network, CONFIG).predict(tmp_path / "a.tif"), [(640, 448)])
    assert network.shapes == [(1, TILE, TILE)]


def test_run_jobs_finds_nothing_under_transparent_pixels(detector):
    scene = np.dstack([scene_with([(20, 20), (58, 20), (100, 20)], 120, 90), np.full((90, 120), 255, np.uint8)])
    scene[:, 64:, 3] = 0
    job = SceneJob(partial(ArrayReader, "scene", scene, CONFIG.data.radiometry, alpha=True), [1])
    (found,) = detector.run_jobs([job])
    assert_squares_at(found, [(20, 20), (58, 20)])


def test_only_the_tiles_that_touch_an_area_are_read():
    network = SquareFinder()
    area = SimpleNamespace(in_pixels=lambda scene: shapely.box(320, 320, 380, 380))
    scene = scene_with([(20, 20), (350, 350), (300, 350)], 1000, 1000)
    (found,) = detector_of(network, CONFIG).run_jobs([SceneJob(partial(open_scene, scene), [1], area)])
    assert_squares_at(found, [(350, 350)])
    assert network.shapes == [(4, TILE, TILE)]


@pytest.mark.parametrize(("gsd", "side"), [(None, 64), (0.29, 64), (1.1, 64), (0.25, 32), (1.2, 128)])
def test_a_scene_is_resampled_only_clearly_outside_the_range_that_the_model_saw(gsd, side):
    network = SquareFinder()
    detector = detector_of(network, CONFIG.updated({"data.gsd": 0.6, "data.gsd_range": (0.4, 0.8)}))
    detector.predict(scene_with([], 64, 64), gsd=gsd)
    assert network.shapes == [(1, side, side)]
    with pytest.raises(UserError, match="too far from the model's"):
        detector.predict(scene_with([], 64, 64), gsd=10)


@pytest.mark.parametrize(("gsd", "notes"), [(0.5, 0), (1.0, 1), (0.3, 1)])
def test_a_resolution_that_the_model_saw_but_seldom_is_pointed_out_once(gsd, notes, caplog):
    detector = detector_of(SquareFinder(), CONFIG.updated({"data.gsd": 0.6, "data.gsd_range": (0.3, 1.0)}))
    with caplog.at_level("INFO", "rretina"):
        detector.predict([scene_with([], 64, 64)] * 2, gsd=gsd)
    assert caplog.text.count("add --set data.gsd=0.6") == notes


def test_an_absurd_number_of_tiles_is_refused_before_any_is_read():
    network, scene = SquareFinder(), np.broadcast_to(np.uint8(0), (20_000, 20_000, 3))
    with pytest.raises(UserError, match="the limit for one scene is 10,000,000"):
        detector_of(network, CONFIG.updated({"data.tile_overlap": TILE - 1})).predict(scene)
    assert not network.shapes


def test_a_long_scene_says_how_far_it_is(detector, monkeypatch, caplog):
    monkeypatch.setattr("rretina.inference.tiles._REPORT_SECONDS", -1)
    with caplog.at_level("INFO", "rretina"):
        detector.predict(scene_with([], TILE + 1, TILE))
    assert "At tile 1 of this scene's 2." in caplog.text
