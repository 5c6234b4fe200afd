import cv2
import numpy as np
import pytest
import tensorflow as tf

from rretina.targets.sparse import make_sparse_targets
from rretina.training.data.pipeline import TrainingBatch, pad_positives


@pytest.mark.parametrize(
    ("positive_count", "anchor_count", "length"),
    [(0, 5003, 5003), (5003, 5003, 5003), (16_384, 200_000, 16_384), (16_385, 200_000, 131_072)],
)
def test_pad_positives_keeps_every_positive(positive_count, anchor_count, length):
    matches = tf.constant([0] * positive_count + [-2] * (anchor_count - positive_count))
    example = TrainingBatch(
        tf.zeros((8, 8, 3), tf.uint8), make_sparse_targets(matches, tf.ones((1, 5)), tf.constant([2])), 0.0
    )
    batch = tf.nest.map_structure(lambda field: tf.convert_to_tensor(field)[None, None], example)
    pad = tf.function(lambda batch: pad_positives(batch, anchor_count))
    spec = tf.nest.map_structure(lambda field: tf.TensorSpec([None] * field.shape.rank, field.dtype), batch)
    targets = pad.get_concrete_function(spec)(batch).targets
    assert targets.labels[0, 0].numpy().tolist() == [2] * positive_count + [-1] * (length - positive_count)
    assert targets.boxes.shape == (1, 1, length, 5) and targets.anchors.shape == targets.objects.shape == (1, 1, length)


@pytest.mark.slow
def test_xla_compiles_step_once_per_replica_for_any_object_count(new_run, tmp_path):
    for kind in "images", "labelTxt":
        (tmp_path / "data" / kind).mkdir(parents=True)
    corners = np.array([[0, 0], [20, 0], [20, 12], [0, 12]])
    for index, object_count in enumerate([1, 4, 30, 100]):
        image = np.random.default_rng(index).integers(0, 256, (256, 256, 3), np.uint8)
        cv2.imwrite(str(tmp_path / f"data/images/{index}.png"), image)
        polygons = [corners + 24 * np.array(divmod(cell, 10)) + 4 for cell in range(object_count)]
        rows = [f"{' '.join(map(str, polygon.flat))} ship 0\n" for polygon in polygons]
        (tmp_path / f"data/labelTxt/{index}.txt").write_text("".join(rows))
    data = {"data.root": tmp_path / "data", "data.tile_size": 256, "data.val_split": "none"}
    run = new_run(data | {"train.batch_size": 2, "train.xla": True})

    dump_directory = tmp_path / "dump"
    flags = f"--xla_dump_to={dump_directory} --xla_dump_hlo_as_text"
    run.train("--steps", 6, "--cpu-replicas", 2, env={"XLA_FLAGS": flags})
    positive_counts = [line["positives"] for line in run.metrics()]
    assert max(positive_counts) > 256 and len(set(positive_counts)) > 3
    programs = [path.name for path in dump_directory.glob("*.before_optimizations.txt")]
    assert sum("replica_sums" in name for name in programs) == 2, programs
    assert sum("update" in name for name in programs) == 2, programs
