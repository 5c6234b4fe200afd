import shutil

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import rretina
from rretina import Config, Detector, TargetAssigner, UserError, load_config
from rretina.geometry import iou
from rretina.model.coders import CODERS
from rretina.model.fine_tuning import get_inherited_settings, load_for_fine_tuning
from rretina.model.losses import compute_box_loss
from rretina.model.network import build_network
from rretina.model.published import PUBLISHED
from rretina.model.store import load_model, read_config, read_model, save_model
from rretina.training.data.pipeline import make_sample
from rretina.training.run_directory import RunDirectory
from rretina.training.settings import resolve_settings
from tests.model.importers.originals import TILE, assert_same_detections
from tests.model.test_losses import HARD_TILES

IMAGES = np.random.default_rng(0).integers(0, 256, (2, 72, 72, 3), np.uint8)
NARROW = {"model.backbone_width": 1 / 3, "model.fpn_channels": 16, "model.head_channels": 16, "data.classes": "a,b"}


@pytest.mark.parametrize(("size", "millions"), [("tiny", 4.88), ("s", 8.86), ("m", 24.67), ("l", 52.27)])
def test_published_descriptions_have_published_parameter_counts(size, millions):
    shapes = PUBLISHED[f"rtmdet-{size}-dota"].describe().get_shapes()
    duplicates = tuple(f"bbox_head.{tower}_convs.{level}" for tower in ("cls", "reg") for level in (1, 2))
    sizes = [
        np.prod(shape)
        for name, shape in shapes.items()
        if ".running_" not in name and not (name.startswith(duplicates) and ".conv." in name)
    ]
    assert sum(sizes) / 1e6 == pytest.approx(millions, abs=0.006)


@pytest.mark.parametrize("size", ["tiny", "s"])
def test_recipes_have_sizes_of_published_models(size):
    recipe, published = load_config(f"rtmdet_{size}_dota"), PUBLISHED[f"rtmdet-{size}-dota"].describe().config
    assert set(get_inherited_settings(recipe, published)) == {"model.box_coder", "model.pad_value", "anchors.offset"}


@pytest.mark.parametrize(
    ("case", "raw"), [("rtmdet-tiny", True), ("rtmdet-tiny", False), ("rtmdet-oriented-det", True)]
)
def test_export_gives_originals_detections(case, raw, imported, tmp_path, caplog):
    pytest.importorskip("tf2onnx")
    caplog.set_level("INFO", "rretina")
    path = rretina.export(imported(case), tmp_path / "model.onnx", raw=raw)
    assert_same_detections(Detector.load(path).predict(TILE), case)
    assert "Converting with tf2onnx" not in caplog.text


def test_compute_outputs_masks_boxes_with_crossed_sides(imported):
    network, _ = load_model(imported("rtmdet-tiny"))
    logits, deltas, _ = network(IMAGES)
    crossed = np.min(deltas[..., :2] + deltas[..., 2:4], -1) <= -2
    assert 0 < crossed.mean() < 0.5
    np.testing.assert_array_equal(np.max(tf.sigmoid(logits), -1) == 0, crossed)


@pytest.mark.parametrize("case", ["rtmdet-tiny", "rtmdet-oriented-det"])
def test_load_for_fine_tuning_adds_bands_and_headings(case, imported):
    source, source_config = load_model(imported(case))
    changes = {"data.classes": "Plane,ship", "data.heading_classes": "ship", "data.bands": "1,2,3,4,5,6"}
    config = load_config("res50_custom").updated(changes)
    config = config.updated(get_inherited_settings(config, source_config))
    network = build_network(config)
    load_for_fine_tuning(network, config, str(imported(case)))
    tiles = np.asarray(Image.open(TILE))[None]
    actual, expected = network(np.tile(tiles, 2)), source(tiles)
    plane = source_config.data.classes.index("plane")
    np.testing.assert_allclose(actual.logits[..., 0], expected.logits[..., plane], atol=2e-3)
    np.testing.assert_allclose(actual.deltas, expected.deltas, atol=2e-3)
    assert actual.headings.shape == (1, len(network.get_priors(128)), 4)


@pytest.mark.parametrize("coder", ["distances", "log_distances"])
def test_compute_losses_has_finite_gradients_on_empty_and_degenerate_targets(coder):
    changes = {"model.box_coder": coder, "data.heading_classes": "a", "train.crop_size": 128}
    config = load_config("rtmdet_tiny_dota").updated(NARROW | changes)
    network, assigner = build_network(config), TargetAssigner(config)
    variables = [variable for variable in network.parameters.variables.values() if variable.trainable]
    image = np.resize(IMAGES, (1, 128, 128, 3))
    for case, (rows, label) in HARD_TILES.items():
        boxes = np.float32(rows).reshape(-1, 5)
        labels, ignore = np.full(len(boxes), label, np.int32), np.zeros(len(boxes), bool)
        sample = make_sample(assigner, None, *map(tf.constant, (boxes, labels, ignore)))
        targets = tf.nest.map_structure(lambda value: value[None], sample.targets)
        with tf.GradientTape() as tape:
            losses = network.compute_losses(network(image, training=True), targets, tf.constant(assigner.anchors))
            total = tf.add_n(list(losses.sums.values()))
        assert total > 0 and np.isfinite([total, tf.linalg.global_norm(tape.gradient(total, variables))]).all(), case
        if case != "hair-thin":
            assert (losses.positive_count > 0) == (case not in ("no objects", "only padding", "outside")), case


@pytest.mark.parametrize(
    ("name", "coder_name", "start"),
    [("iou", "log_distances", 0), ("kld", "log_distances", 0), ("kld", "distances", -3), ("iou", "distances", -3)],
)
def test_compute_box_loss_leads_adam_to_any_box(name, coder_name, start):
    """At -3, the opposite sides have crossed."""
    config, coder = Config(loss={"box": name}).loss, CODERS[coder_name]
    angles = np.radians(np.arange(-90, 90, 15))
    boxes = np.float32([[53, 48, *sides, angle] for sides in ((40, 40), (90, 12)) for angle in angles])
    anchors = np.float32([[50, 50, 32, 32, 0]] * len(boxes))
    deltas = tf.Variable(np.float32([[start] * 4 + [0]] * len(boxes)))
    optimizer = tf.keras.optimizers.Adam(tf.keras.optimizers.schedules.CosineDecay(0.05, 500), beta_2=0.9)

    @tf.function
    def descend():
        with tf.GradientTape() as tape:
            loss = compute_box_loss(deltas, boxes, anchors, config, coder)
        optimizer.apply([tape.gradient(loss, deltas)], [deltas])

    for _ in range(500):
        descend()
    assert np.diag(iou(coder.decode(deltas, anchors).numpy(), boxes)).min() > 0.95


def test_build_network_rejects_levels_that_backbone_lacks():
    with pytest.raises(UserError, match=r"strides \[8, 16, 32, 64\].*model.max_level"):
        build_network(load_config("rtmdet_tiny_dota").updated({"model.max_level": 6}))


@pytest.mark.parametrize(
    ("recipe", "changes", "replica_count", "expected"),
    [
        ("rtmdet_s_dota", {}, 1, "frozen"),
        ("res50_custom", {}, 1, "frozen"),
        ("rtmdet_s_dota", {"model.backbone_norm": "frozen", "model.frozen_stages": 3}, 1, "frozen"),
        ("rtmdet_s_dota", {"train.init": None}, 1, "batch"),
        ("rtmdet_s_dota", {"model.backbone_norm": "batch"}, 1, "batch"),
        ("rtmdet_s_dota", {"model.backbone_norm": "batch"}, 2, "frozen"),
        ("rtmdet_s_dota", {"model.backbone_norm": "batch", "train.accumulate": 4}, 1, "frozen"),
    ],
)
def test_resolve_settings_freezes_batch_norm_for_fine_tuning(recipe, changes, replica_count, expected, tmp_path):
    save_model(tmp_path / "live", load_config("rtmdet_tiny_dota").updated({"model.weights": None}), {})
    config = load_config(recipe).updated({"train.init": tmp_path / "live"} | changes)
    resolved = config.updated(resolve_settings(config, RunDirectory(tmp_path / "run"), replica_count))
    assert (resolved.model.detector, resolved.model.backbone_norm) == ("rtmdet", expected)


@pytest.mark.slow
def test_train_at_small_batch_keeps_statistics_learns_and_resumes(imported, generated_data, tmp_path):
    model = shutil.copytree(imported("rtmdet-tiny"), tmp_path / "model")
    settings = {"train.init": model, "train.batch_size": 2, "train.log_every": 15, "train.warmup_epochs": 0}
    settings |= {"data.classes": None, "data.tile_size": 256, "train.crop_size": 96, "augment.object_crops": 1}
    settings |= {"train.precision": "float32", "data.val_split": "none", "data.tile_overlap": 96}
    rretina.train("rtmdet_tiny_dota", generated_data, tmp_path / "run", steps=15, settings=settings)
    shutil.rmtree(model)
    run = rretina.train("rtmdet_tiny_dota", generated_data, tmp_path / "run", steps=60, settings=settings)
    first, *_, last = run.metrics
    assert last["box_loss"] < 0.9 * first["box_loss"]
    before, after = read_model(imported("rtmdet-tiny"))[1], read_model(tmp_path / "run")[1]
    for name in before:
        is_frozen = ".bn." in name or ".norm" in name or name.startswith(("backbone.stem", "backbone.stage1"))
        assert np.array_equal(before[name], after[name]) == is_frozen, name
    assert read_config(tmp_path / "run").data.heading_classes == ("plane", "ship")


def test_quantize_keeps_scores_and_headings():
    pytest.importorskip("onnxruntime")
    from rretina.inference.export.quantize import quantize
    from rretina.inference.export.raw import raw_graph
    from rretina.inference.runtimes.sessions import open_session

    config = load_config("rtmdet_tiny_dota").updated(NARROW | {"data.heading_classes": "a", "data.bands": "1,2,3,4"})
    network, tiles = build_network(config), IMAGES[..., [0, 1, 2, 0]]
    for norm in network.parameters.live_norms:
        norm.offset.assign_add(tf.fill(norm.offset.shape, 2.0))  # Centred random layers amplify every rounding error.
    network(tiles, training=True)
    for norm in network.parameters.live_norms:
        for variable, value in zip((norm.mean, norm.variance), norm.batch_statistics, strict=True):
            variable.assign(value)
    expected = network.decode_predictions(network(tiles), tf.constant(network.get_priors(72)))
    graph = raw_graph(network, config)
    _, scores, headings = open_session(graph, "raw", "onnxruntime", ()).run(tiles)
    np.testing.assert_allclose(scores, expected["scores"], rtol=1e-2)
    assert np.mean(np.abs(headings - expected["headings"]) < 1e-2) > 0.98
    quantized = quantize(graph, tiles)
    assert any(node.op_type == "DequantizeLinear" for node in quantized.graph.node)
    _, scores, _ = open_session(quantized, "int8", "onnxruntime", ()).run(tiles)
    assert np.corrcoef(scores.ravel(), expected["scores"].numpy().ravel())[0, 1] > 0.95
